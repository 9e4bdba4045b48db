//! Any text as a builder, or as one template string: compiled, then run on JSON and on a table.
#![no_main]

use avropub::{Encoder, Input};
use avropub_fuzz::{block_on, config, encode};

const JSON: &str = r#"{"s": "Text é", "n": -17.60, "big": 1e900, "z": null, "t": true, "at": "2026-10-25 01:30:00", "l": [1, {"a": [2, "x"]}, null], "o": {"a": {"b": 0}}}"#;
const TABLE: &str = "s;n;big;z;t;at;l;o\n007;1.234,5;99999999999999999999999999;;yes;25/08/2026;[1,[2]];{\"a\":1}\n";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let builder = match text.starts_with("{{") {
        true => format!("fields: {{any: {}}}", serde_json::json!(text)),
        false => text.replace('\n', "\n    "),
    };
    let Ok(encoder) = Encoder::open(config(&format!("v1:\n  any_version:\n    {builder}"))) else {
        return;
    };
    for records in [JSON, TABLE] {
        encode(&encoder, "v1", Input::bytes("records", records));
    }
    if text.contains("tests") {
        block_on(encoder.test());
    }
});
