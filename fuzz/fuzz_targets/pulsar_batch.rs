#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| pulsix::pulsar_fuzz::batch(data));
