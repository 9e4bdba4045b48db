//! Any bytes as a datum of each version: decoded as written, and as the other version.
#![no_main]

use std::sync::{LazyLock, Mutex};

use avropub::config::Version;
use avropub::{Decoder, Encoded, Encoder, Headers, Input};
use avropub_fuzz::{block_on, config, encode};

const PIPELINE: &str = r#"{v1: &through {any_version: {fields: "{{this}}"}}, v2: *through}"#;

libfuzzer_sys::fuzz_target!(|datum: &[u8]| {
    static ENCODER: LazyLock<Encoder> = LazyLock::new(|| Encoder::open(config(PIPELINE)).unwrap());
    static DECODERS: LazyLock<Mutex<[Decoder; 3]>> = LazyLock::new(|| {
        let open = |reader: Option<u32>| {
            Decoder::open(&config(""))
                .unwrap()
                .reader_version(reader.map(Version::Number))
        };
        Mutex::new([None, Some(2), Some(1)].map(open))
    });
    let mut decoders = DECODERS.lock().unwrap();
    let mut decode =
        |with: usize, body: &[u8]| block_on(decoders[with].decode(&Headers::new(), body));
    for (id, key) in [(1, "v1"), (2, "v2")] {
        let body = [&[0, 0, 0, 0, id], datum].concat();
        let Ok(decoded) = decode(0, &body) else {
            continue;
        };
        let _ = decode(id.into(), &body);
        // Some datums have no record, such as NaN. One that has must come back as itself.
        if let [Encoded::Message(message)] =
            &encode(&ENCODER, key, Input::bytes("json", decoded.json.clone()))[..]
        {
            assert_eq!(decode(0, message.body()).unwrap().json, decoded.json);
        }
    }
});
