#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::nats_reply());
