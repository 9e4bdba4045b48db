//! The spellings of bytes and decimals.

use super::rig::{Rig, datum, hex};

const MONEY: &str = r#"{"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}"#;
const FIXED_MONEY: &str = r#"{"type": "fixed", "name": "Money", "size": 2, "logicalType": "decimal", "precision": 4, "scale": 2}"#;
const BEEF: &str = r#"{"$base64":"3q2+7w=="}"#;

fn through(ty: &str) -> Rig {
    Rig::through(&[("v", ty)])
}

#[test]
fn the_setting_says_how_text_spells_bytes_and_decimals() {
    for (encoding, bytes, money) in [
        ("base64", r"3q2+\n7w==", "Dzw="),
        ("hex", "DEADbeef", "0x0f3c"),
        ("hex", r"\\xdeadbeef", "0f3c"),
        ("latin1", r"\u00de\u00ad\u00be\u00ef", r"\u000f<"),
    ] {
        let gives = |ty: &str, text: &str, expected: &str| {
            through(ty)
                .set("input.bytes", encoding)
                .gives(format!(r#"{{"v": "{text}"}}"#), &[expected]);
        };
        gives("bytes", bytes, BEEF);
        gives(
            r#"{"type": "fixed", "name": "Word", "size": 4}"#,
            bytes,
            BEEF,
        );
        gives(MONEY, money, r#""39.00""#);
        gives(FIXED_MONEY, money, r#""39.00""#);
        gives(MONEY, bytes, "dead: at most 6 digits");
        gives(MONEY, "", "dead: at most 6 digits");
        gives("bytes", "€", "dead: as input.bytes says");
        gives("string", "0f3c", r#""0f3c""#);
    }
    let rig = through("bytes");
    assert!(
        rig.project
            .pipe("encode k --bytes hex", "v\ndeadbeef\n")
            .exits(0)
            .bytes
            .ends_with(b"\x08\xde\xad\xbe\xef")
    );
}

#[test]
fn a_number_stays_a_number_under_the_setting() {
    for (template, expected) in [
        ("{{n}}", "1234.00"),
        ("{{trim n}}", "1234.00"),
        ("-{{n}}", "-1234.00"),
        ("{{default z '10'}}", "10.00"),
        ("10", "10.00"),
    ] {
        Rig::field(MONEY, &format!(r#""{template}""#))
            .set("input.bytes", "hex")
            .gives(r#"{"n": 1234, "z": null}"#, &[&format!(r#""{expected}""#)]);
    }
    Rig::field(MONEY, r#""{{trim n}}""#)
        .set("input.bytes", "hex")
        .gives(r#"{"n": " 1234"}"#, &[r#""46.60""#]);
}

#[test]
fn a_number_is_never_written_into_bytes() {
    for ty in [
        "bytes",
        r#"["null", "bytes"]"#,
        r#"["boolean", "bytes"]"#,
        r#"{"type": "fixed", "name": "F", "size": 4}"#,
    ] {
        through(ty).gives(r#"{"v": 12.5}"#, &["dead: got 12.5"]);
    }
    let invalid = r#"["null", "boolean", {"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 9}]"#;
    through(invalid).gives("v\n12.5\n", &["dead: decimal is not valid"]);
    through(invalid)
        .set("input.bytes", "hex")
        .gives("v\ndeadbeef\n", &[BEEF]);
}

#[test]
fn a_cell_may_be_postgresqls_bytea_and_other_spellings_are_not_taken_for_text() {
    through("bytes")
        .gives(
            "v\n\\xdeadbeef\n\\x\nC:\\data\n",
            &[BEEF, r#""""#, r#""C:\\data""#],
        )
        .gives(
            "v\n0xDEADBEEF\n\\336\\255\n",
            &["dead: input.bytes", "dead: bytea_output"],
        )
        .gives(r#"{"v": "\\x00"}"#, &[r#""\\x00""#]);
}

#[test]
fn text_under_a_tag_is_refused_where_avro_json_would_mean_another_value() {
    let nullable = |ty: &str| through(&format!(r#"["null", {ty}]"#));
    nullable(r#""bytes""#)
        .gives(r#"{"v": {"bytes": "é"}}"#, &["dead: input.bytes"])
        .gives(r#"{"v": {"bytes": "abc"}}"#, &[r#""abc""#]);
    nullable(FIXED_MONEY).gives(r#"{"v": {"Money": "09"}}"#, &["dead: input.bytes"]);
    nullable(MONEY)
        .gives(r#"{"v": {"bytes": "09"}}"#, &["dead: input.bytes"])
        .gives(r#"{"v": {"bytes": 9}}"#, &[r#""9.00""#])
        .gives(r#"{"v": {"bytes": {"$decimal": "9"}}}"#, &[r#""9.00""#]);
    nullable(MONEY)
        .set("input.bytes", "latin1")
        .gives(r#"{"v": {"bytes": "09"}}"#, &[r#""123.45""#]);
    through(r#"["bytes", {"type": "map", "values": "int"}]"#)
        .gives(r#"{"v": {"bytes": "é"}}"#, &["dead: input.bytes"]);
}

#[test]
fn decoding_never_prints_text_under_a_tag_of_bytes() {
    for (ty, printed, bytes) in [
        (
            r#"["string", "bytes"]"#.to_owned(),
            r#"{"bytes":{"$base64":"w6k="}}"#,
            "0204c3a9",
        ),
        (
            format!(r#"["string", {MONEY}]"#),
            r#"{"bytes":{"$decimal":"123.45"}}"#,
            "02043039",
        ),
        (
            format!(r#"["string", {FIXED_MONEY}]"#),
            r#"{"Money":{"$decimal":"0.09"}}"#,
            "020009",
        ),
    ] {
        let record = format!(r#"{{"v": {printed}}}"#);
        through(&ty).gives(&record, &[printed]);
        assert_eq!(
            hex(datum(
                &through(&ty).set("input.bytes", "latin1").messages(&record)[0]
            )),
            bytes
        );
    }
}

#[test]
fn raw_bytes_are_written_as_they_are_and_never_taken_for_a_decimal() {
    let word = r#"{"type": "fixed", "name": "Word", "size": 4}"#;
    let uuid = r#"{"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}"#;
    let rig = |ty: &str| Rig::field(ty, r#""{{from_hex h}}""#);
    // These bytes are the ASCII of "3q2+", which is also base64.
    let record = r#"{"h": "3371322b"}"#;
    for setting in ["text", "base64", "hex", "latin1"] {
        for (ty, expected) in [
            ("bytes".to_owned(), "083371322b"),
            (word.to_owned(), "3371322b"),
            (r#"["null", "string", "bytes"]"#.to_owned(), "04083371322b"),
            (format!("[{FIXED_MONEY}, {uuid}, {word}]"), "043371322b"),
        ] {
            let messages = rig(&ty).set("input.bytes", setting).messages(record);
            assert_eq!(hex(datum(&messages[0])), expected, "{ty} under {setting}");
        }
    }
    rig(word).gives(r#"{"h": "0f3c"}"#, &["dead: got raw bytes (2 of them)"]);
    rig(&format!("[{MONEY}, {word}]")).gives(r#"{"h": "0f3c"}"#, &["dead: got raw bytes"]);
    rig(uuid).gives(
        r#"{"h": "6ba7b8119dad11d180b400c04fd430c8"}"#,
        &[r#""6ba7b811-9dad-11d1-80b4-00c04fd430c8""#],
    );
}
