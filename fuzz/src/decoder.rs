//! Decodes any bytes as a datum of each version, both as it was written and as the other version.

use std::sync::{LazyLock, Mutex};

use avropub::config::Version;
use avropub::{Decoder, Encoded, Encoder, Headers, Input};

use crate::setup::{block_on, config, encode};

const PIPELINE: &str = r#"{v1: &through {any_version: {fields: "{{this}}"}}, v2: *through}"#;

static ENCODER: LazyLock<Encoder> = LazyLock::new(|| Encoder::open(config(PIPELINE)).unwrap());
static TRIALS: LazyLock<Mutex<[Trial; 2]>> =
    LazyLock::new(|| Mutex::new([Trial::new(1, 2), Trial::new(2, 1)]));

pub fn run(datum: &[u8]) {
    for trial in TRIALS.lock().unwrap().iter_mut() {
        trial.run(datum);
    }
}

/// Takes datums for those of one version.
struct Trial {
    /// The version, which is also its schema's id.
    version: u8,
    as_written: Decoder,
    as_other_version: Decoder,
}

impl Trial {
    fn new(version: u8, other_version: u32) -> Trial {
        let open = || Decoder::open(&config("")).unwrap();
        Trial {
            version,
            as_written: open(),
            as_other_version: open().reader_version(Some(Version::Number(other_version))),
        }
    }

    fn run(&mut self, datum: &[u8]) {
        let body = [&[0, 0, 0, 0, self.version], datum].concat();
        let Some(json) = decode(&mut self.as_written, &body) else {
            return;
        };
        // The other version may refuse it, but must not panic.
        decode(&mut self.as_other_version, &body);

        // Some datums have no record, such as NaN. One that has must come back as itself.
        let key = format!("v{}", self.version);
        let encoded = encode(&ENCODER, &key, Input::bytes("json", json.clone()));
        if let [Encoded::Message(message)] = &encoded[..] {
            assert_eq!(decode(&mut self.as_written, message.body()), Some(json));
        }
    }
}

fn decode(decoder: &mut Decoder, body: &[u8]) -> Option<String> {
    let decoded = block_on(decoder.decode(&Headers::new(), body)).ok()?;
    Some(decoded.json)
}
