//! Input that exceeds a limit is refused with the limit named, and input within it is read.

use serde_json::json;

use super::rig::{ANY, Rig, THROUGH, file, record};
use crate::support::block_on;

#[test]
fn an_outsize_record_is_dead_and_the_next_is_read() {
    let rig = Rig::through(&[("v", "string")]);
    let long = "x".repeat(17 << 20);
    for form in [
        "{\"v\": \"a\"}\n{\"v\": \"X\"}\n{\"v\": \"b\"}",
        r#"[{"v": "a"}, {"v": "X"}, {"v": "b"}]"#,
        "v\na\nX\nb",
    ] {
        rig.reads(
            file(form.replace('X', &long)),
            &[r#""a""#, "dead: larger than 16 MiB", r#""b""#],
        );
    }
}

#[test]
fn a_number_has_a_limit_on_its_digits_and_exponent() {
    let rig = Rig::through(&[("v", r#"{"type": "bytes", "logicalType": "big-decimal"}"#)]);
    let digits = "9".repeat(1000);
    let text = format!("v\n{digits}\n{digits}9\n1e1001\n1e99999999999999999999\n");
    rig.reads(
        file(text),
        &[
            &format!("\"{digits}\""),
            "dead: 1000 digits",
            "dead: ±1000",
            "dead: a decimal",
        ],
    );
}

#[test]
fn nested_unions_of_records_are_read_to_the_depth_limit() {
    let b = record("B", &[("n", r#"["null", "A", "B"]"#), ("last", "boolean")]);
    let rig = Rig::new(
        &record(
            "A",
            &[("n", &format!(r#"["null", "A", {b}]"#)), ("last", "int")],
        ),
        THROUGH,
    );
    let nest =
        |depth: usize, core: &str| r#"{"n":"#.repeat(depth) + core + &r#","last":5}"#.repeat(depth);
    rig.reads(file(nest(128, "null")), &[&nest(128, "null")])
        .reads(file(nest(128, "7")), &["dead: got 7"])
        .reads(file(nest(100_000, "null")), &["dead: more than 128 levels"]);
}

#[test]
fn a_wide_record_is_matched_by_the_same_rules_as_a_narrow_one() {
    let names: Vec<String> = (0..200)
        .map(|n| format!("well_{n}"))
        .chain(["volume".to_owned()])
        .collect();
    let fields: Vec<_> = names
        .iter()
        .map(|name| (name.as_str(), r#""int", "default": -1"#))
        .collect();
    let template: Vec<_> = names
        .iter()
        .map(|name| format!("{name}: '{{{{{name}}}}}'"))
        .collect();
    let rig = Rig::new(
        &record("R", &fields),
        &format!("fields: {{{}}}", template.join(", ")),
    );
    let wells: String = (0..200)
        .step_by(2)
        .rev()
        .map(|n| format!(r#""Well {n}": {n}, "#))
        .collect();
    let read: String = (0..200)
        .map(|n| format!(r#""well_{n}":{},"#, if n % 2 == 0 { n } else { -1 }))
        .collect();
    for (more, expected) in [
        (r#""other": 1"#, format!(r#"{{{read}"volume":-1}}"#)),
        (
            r#""Volume": 1, "volume": 2"#,
            format!(r#"{{{read}"volume":2}}"#),
        ),
        (r#""Volume": 1, "VOLUME": 2"#, "dead: both".to_owned()),
        (r#""volmue": 1"#, "dead: volmue".to_owned()),
    ] {
        rig.reads(file(format!("{{{wells}{more}}}")), &[&expected]);
    }
}

#[test]
fn a_template_has_limits_on_its_length_and_nesting() {
    let nested = |open: &str, depth: usize| {
        format!("{{{{not {}a{}}}}}", open.repeat(depth), ")".repeat(depth))
    };
    for (template, expected) in [
        (nested("(not ", 100), "false"),
        (
            "{{#if a}}".repeat(64) + "x" + &"{{/if}}".repeat(64),
            r#""x""#,
        ),
        (
            nested(r#"(eq ")" "#, 5000),
            "stop: at most 100 opening brackets",
        ),
        ("{{#if a}}".repeat(5000), "stop: at most 64 blocks"),
        (
            "{{a}}".to_owned() + &"\\".repeat(30_000),
            "stop: at most 100 backslashes",
        ),
        ("{{a}}".repeat(20_000), "stop: at most 64 KiB"),
    ] {
        Rig::field(ANY, &json!(template).to_string()).reads(file(r#"{"a": 1}"#), &[expected]);
    }
}

#[test]
fn a_record_that_runs_out_of_working_memory_does_not_harm_the_next() {
    let rig = Rig::field("string", r#""{{replace s 'x' s}}""#);
    rig.reads(
        file(format!("s\n{}\nx\n", "x".repeat(100_000))),
        &["dead: MiB of memory", r#""x""#],
    );

    let copies = json!({"s": "x".repeat(8 << 20), "l": vec![0; 100]});
    Rig::field(
        "string",
        r#"{$each: "{{l}}", $item: "{{lower ../s}}", $join: ""}"#,
    )
    .reads(
        file(format!("{copies}\n{}", json!({"s": "X", "l": [0]}))),
        &["dead: MiB of memory", r#""x""#],
    );
}

#[test]
fn unique_refuses_an_item_that_is_vast_once_written_out() {
    let cubed = r#"{$each: "{{l}}", $item: {$each: "{{../l}}", $item: "{{@root}}"}}"#;
    let rig = Rig::field(
        "string",
        &format!("{{$each: [{cubed}], $unique: true, $item: '{{{{this}}}}', $join: ''}}"),
    );
    rig.reads(
        file(json!({"l": vec!["x".repeat(1000); 100]}).to_string()),
        &["dead: too large for $unique"],
    );
}

#[test]
fn a_schema_has_a_limit_on_its_nesting() {
    let schema = r#"{"type": "array", "items": "#.repeat(50_000) + r#""int""# + &"}".repeat(50_000);
    Rig::new(&schema, THROUGH).reads(file("[]"), &["stop: 128 levels"]);
}

#[test]
fn a_chain_of_references_has_limits_on_its_depth_and_length() {
    for (length, expected) in [
        (100, "null"),
        (200, "stop: 256 levels"),
        (501, "stop: more than 500 schemas"),
    ] {
        let rig = Rig::through(&[("v", &format!(r#"["null", "R{length}"]"#))]);
        let refer = |to: usize| {
            json!({"references": [{"name": "r", "subject": "r", "version": to}]}).to_string()
        };
        rig.project.write("schemas/s/1.json", refer(length));
        rig.project.write("schemas/r/1.avsc", record("R1", &[]));
        for link in 2..=length {
            let inner = format!(r#"["null", "R{}"]"#, link - 1);
            rig.project.write(
                &format!("schemas/r/{link}.avsc"),
                record(&format!("R{link}"), &[("a", &inner), ("b", &inner)]),
            );
            rig.project
                .write(&format!("schemas/r/{link}.json"), refer(link - 1));
        }
        rig.reads(file(r#"{"v": null}"#), &[expected]);
    }
}

#[test]
fn a_short_body_cannot_claim_an_endless_value() {
    for (ty, record, datum, why) in [
        (
            r#"{"type": "array", "items": "null"}"#,
            "[]",
            &[0xfe, 0xff, 0xff, 0xff, 0x7f][..],
            "more values than",
        ),
        (r#"["null", "R"]"#, "null", &[2; 1000], "levels deep"),
        (
            "string",
            r#""""#,
            &[0xfe, 0xff, 0xff, 0xff, 0x7f],
            "ends too soon",
        ),
    ] {
        let rig = Rig::through(&[("v", ty)]);
        let message = rig.messages(format!(r#"{{"v": {record}}}"#)).remove(0);
        let mut decoder = avropub::Decoder::open(&rig.config()).unwrap();
        let frame = &message.body()[..5];
        let body = [frame, datum].concat();
        let error = block_on(decoder.decode(message.headers(), &body))
            .unwrap_err()
            .to_string();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn a_json_cell_is_parsed_once_however_many_items_read_it() {
    let each = "{$each: '{{plate.wells}}', $item: '{{../plate.name}}', $unique: true, $join: ','}";
    let plate = json!({"name": "P1", "wells": vec![json!({"v": 1}); 6000]});
    Rig::field("string", each).reads(file(format!("id\tplate\n1\t{plate}\n")), &[r#""P1""#]);
}
