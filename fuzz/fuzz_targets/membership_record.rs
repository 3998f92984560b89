#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::membership_record());
