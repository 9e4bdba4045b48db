#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| avropub_fuzz::decoder::run(bytes));
