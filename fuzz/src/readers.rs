//! Reads any bytes as a file of records, and as a pipe that delivers them a few at a time.

use std::io::{Cursor, Read};
use std::sync::LazyLock;

use avropub::{Encoder, Input};

use crate::setup::{config, encode};

const PIPELINE: &str = r#"
v1:
  any_version:
    fields: "{{this}}"
v2:
  any_version:
    fields:
      s: "{{s}}"
      d: "{{default d 0}}"
      at: "{{default at null}}"
      any: "{{default a.b null}}"
"#;

static ENCODER: LazyLock<Encoder> = LazyLock::new(|| Encoder::open(config(PIPELINE)).unwrap());

pub fn run(bytes: &[u8]) {
    let key = if bytes.len().is_multiple_of(2) {
        "v1"
    } else {
        "v2"
    };
    encode(&ENCODER, key, Input::bytes("file", bytes.to_vec()));
    let pipe = SlowPipe {
        bytes: Cursor::new(bytes.to_vec()),
    };
    encode(&ENCODER, key, Input::reader("pipe", pipe));
}

/// Gives 1 to 7 bytes at each read.
struct SlowPipe {
    bytes: Cursor<Vec<u8>>,
}

impl Read for SlowPipe {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let most = 1 + self.bytes.position() % 7;
        self.bytes.by_ref().take(most).read(buffer)
    }
}
