#![no_main]

pulsix_fuzz::run!(pulsix_fuzz::INPUT);
