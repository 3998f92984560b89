#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::message_id());
