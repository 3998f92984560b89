#![no_main]

pulsix_fuzz::run!(pulsix::fuzz::trace_context());
