//! The fuzz targets. The binaries in `fuzz_targets/` only hand them libFuzzer's input, so all that
//! uses avropub can be checked without building libFuzzer.

pub mod decoder;
pub mod readers;
mod setup;
pub mod templates;
