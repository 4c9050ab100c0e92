#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| spinwire_fuzz::lanes::run(data));
