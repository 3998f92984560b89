#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::service_url());
