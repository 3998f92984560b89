#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::pulsar_names());
