//! Arithmetic and hashes agree with Python's. One process answers all the cases of a test.

use std::fs::File;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::records::random::seeded;
use crate::records::rig::{Rig, datum, file, hex, parse, record};
use crate::support::{json_lines, python, repository};

fn cases(count: u32, strategy: impl Strategy<Value = Value>) -> Vec<Value> {
    let mut runner = TestRunner::new(seeded(count));
    let draw = |_| strategy.new_tree(&mut runner).unwrap().current();
    (0..count).map(draw).collect()
}

fn pythons_answers(rig: &Rig, lines: &str) -> Vec<Value> {
    rig.project.write("cases.jsonl", lines);
    let output = python()
        .arg(repository("tests/peers/computer.py"))
        .stdin(File::open(rig.project.path("cases.jsonl")).unwrap())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let answers: Vec<Value> = String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(parse)
        .collect();
    assert_eq!(answers.len(), lines.lines().count());
    answers
}

/// Amounts, halves, divisors that end, the edges of a machine word, and numbers far beyond one.
fn number() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => r"-?[0-9]{1,4}(\.[0-9]{1,4})?",
        3 => r"-?[0-9]{1,2}\.[0-9]{0,3}50?",
        3 => r"-?(0\.0?)?(0|1|2|4|5|8|16|25|125|1024|100)",
        2 => r"-?[0-9]{8,10}(\.[0-9]{7,10})?",
        2 => r"-?(999999999999999999|922337203685477580[6-9]|0\.00000000000000001|303700049[89])",
        2 => r"-?[0-9]{1,38}\.[0-9]{1,38}",
        1 => r"-?[0-9](\.[0-9]{1,3})?e-?[0-9]{1,3}",
    ]
}

const OPERATIONS: [(&str, &str); 12] = [
    ("add", r#""{{add a b}}""#),
    ("sub", r#""{{sub a b}}""#),
    ("mul", r#""{{mul a b}}""#),
    ("div", r#""{{div a b}}""#),
    ("div_away", r#""{{div a b scale=places}}""#),
    ("div_even", r#""{{div a b scale=places mode='even'}}""#),
    ("round_away", r#""{{round a places}}""#),
    ("round_even", r#""{{round a places mode='even'}}""#),
    ("abs", r#""{{abs a}}""#),
    ("min", r#""{{min a b}}""#),
    ("max", r#""{{max a b}}""#),
    ("sum", r#"{$each: ["{{a}}", "{{b}}", "{{a}}"], $sum: true}"#),
];

#[test]
#[ignore = "needs Python"]
fn arithmetic_agrees_with_pythons_decimal_in_value_and_in_places() {
    let templates = OPERATIONS.map(|(name, template)| format!("{name}: {template}"));
    let selection = format!(
        "{{$match: '{{{{op}}}}', $cases: {{{}}}}}",
        templates.join(", ")
    );
    let rig = Rig::field("string", &selection).set("input.decimal_mark", "point");
    let operation = select(OPERATIONS.map(|(name, _)| name).to_vec());
    let places = prop_oneof![4 => 0..4, 1 => -3..45];
    let strategy = (operation, number(), number(), places)
        .prop_map(|(op, a, b, places)| json!({"op": op, "a": a, "b": b, "places": places}));
    let cases = cases(20_000, strategy);
    let lines = json_lines(cases.clone());

    let ours = rig.outcomes(file(&lines));
    assert_eq!(ours.len(), cases.len());
    let mut refused = 0;
    for ((case, ours), theirs) in cases.iter().zip(ours).zip(pythons_answers(&rig, &lines)) {
        if theirs.is_null() {
            assert!(ours.starts_with("dead: "), "{case} gave {ours}");
            refused += 1;
        } else {
            assert_eq!(ours, json!({"v": theirs}).to_string(), "{case}");
        }
    }
    assert!((100..3000).contains(&refused), "{refused} were refused");
}

#[test]
#[ignore = "needs Python"]
fn hashes_agree_with_pythons_hashlib_hmac_and_uuid() {
    let fields = ["sha", "raw", "mac", "url", "dns", "own"].map(|name| (name, "string"));
    let builder = r#"
fields:
  sha: "{{sha256 text}}"
  raw: "{{sha256 (from_hex hex)}}"
  mac: "{{hmac_sha256 key text}}"
  url: "{{uuid5 text}}"
  dns: "{{uuid5 text namespace='dns'}}"
  own: "{{uuid5 text namespace=namespace}}""#;
    let rig = Rig::new(&record("R", &fields), builder);
    let strategy = (".{0,150}", ".{1,100}", "([0-9a-f]{2}){0,70}", "[0-9a-f]{32}").prop_map(
        |(text, key, hex, namespace)| {
            json!({"text": text, "key": key, "hex": hex, "namespace": namespace})
        },
    );
    let lines = json_lines(cases(1000, strategy));
    let ours: Vec<Value> = rig
        .outcomes(file(&lines))
        .iter()
        .map(|json| parse(json))
        .collect();
    assert_eq!(ours, pythons_answers(&rig, &lines));
}

#[test]
#[ignore = "needs Python"]
fn a_decimal_of_any_size_is_stored_in_the_bytes_that_python_gives_it() {
    let decimal = r#""logicalType": "decimal", "precision": 28, "scale": 2"#;
    let in_bytes = Rig::field(
        &format!(r#"{{"type": "bytes", {decimal}}}"#),
        "'{{amount}}'",
    );
    let fixed = format!(r#"{{"type": "fixed", "name": "F", "size": 12, {decimal}}}"#);
    let in_fixed = Rig::field(&fixed, "'{{amount}}'");
    let amount = prop_oneof![
        r"-?[1-9][0-9]{0,21}(\.[0-9]{1,2})?",
        r"-?(0|1\.2[6-9]|327\.6[6-9])"
    ];
    let lines = json_lines(cases(
        2000,
        amount.prop_map(|amount| json!({"amount": amount})),
    ));

    let messages = in_bytes
        .messages(&lines)
        .into_iter()
        .zip(in_fixed.messages(&lines));
    for ((bytes, fixed), theirs) in messages.zip(pythons_answers(&in_bytes, &lines)) {
        let theirs = theirs.as_str().unwrap();
        assert_eq!(hex(&datum(&bytes)[1..]), theirs);
        let sign = if theirs < "80" { "00" } else { "ff" };
        let padding = sign.repeat(12 - theirs.len() / 2);
        assert_eq!(hex(datum(&fixed)), padding + theirs);
    }
}
