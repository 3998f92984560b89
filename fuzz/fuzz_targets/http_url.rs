#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::http_url());
