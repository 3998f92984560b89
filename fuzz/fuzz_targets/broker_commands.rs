#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::broker_commands());
