//! Compiles any text as a builder or as one template string, and runs it on JSON and on a table.

use std::sync::LazyLock;

use avropub::{Encoder, Input};
use serde_json::json;

use crate::setup::{block_on, config, encode};

const JSON: &str = r#"{"s": "Text é", "n": -17.60, "big": 1e900, "z": null, "t": true,
    "at": "2026-10-25 01:30:00", "l": [1, {"a": [2, "x"]}, null], "o": {"a": {"b": 0}},
    "word": -999999999999999999, "json": "[0.10, {\"a\": 1}]", "b64": "w6k=", "long": "LONG"}"#;
const TABLE: &str = r#"s;n;big;z;t;at;l;o;word;json;b64;long
007;1.234,5;99999999999999999999999999;;yes;25/08/2026;[1,[2]];{"a":1};0,000000001;#N/A;00ff;""
"#;

/// `JSON`, with a text so long that a regex's searches are counted.
static RECORD: LazyLock<String> = LazyLock::new(|| JSON.replace("LONG", &"aé 1".repeat(900)));

pub fn run(text: &str) {
    let builder = if text.starts_with("{{") {
        format!("fields: {{any: {}}}", json!(text))
    } else {
        text.replace('\n', "\n    ")
    };
    let pipeline = format!("v1:\n  any_version:\n    {builder}");
    let Ok(encoder) = Encoder::open(config(&pipeline)) else {
        return;
    };
    for records in [RECORD.as_str(), TABLE] {
        encode(&encoder, "v1", Input::bytes("records", records));
    }
    if text.contains("tests") {
        block_on(encoder.test());
    }
}
