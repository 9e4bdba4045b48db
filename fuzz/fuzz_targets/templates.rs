#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| avropub_fuzz::templates::run(text));
