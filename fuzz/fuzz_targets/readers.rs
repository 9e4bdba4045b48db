//! Any bytes as a file of records, and as a pipe that delivers them a few at a time.
#![no_main]

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use avropub::{Encoder, Input};
use avropub_fuzz::{config, encode};

const PIPELINE: &str = r#"
v1: {any_version: {fields: "{{this}}"}}
v2: {any_version: {fields: {s: "{{s}}", d: "{{default d 0}}", at: "{{default at null}}", any: "{{default a.b null}}"}}}
"#;

struct Trickle(Cursor<Vec<u8>>);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let most = 1 + self.0.position() % 7;
        (&mut self.0).take(most).read(buffer)
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static ENCODER: LazyLock<Encoder> = LazyLock::new(|| Encoder::open(config(PIPELINE)).unwrap());
    let key = if bytes.len().is_multiple_of(2) {
        "v1"
    } else {
        "v2"
    };
    encode(&ENCODER, key, Input::bytes("file", bytes.to_vec()));
    encode(
        &ENCODER,
        key,
        Input::reader("pipe", Trickle(Cursor::new(bytes.to_vec()))),
    );
});
