#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| spinwire_fuzz::tcp_stream::run(data));
