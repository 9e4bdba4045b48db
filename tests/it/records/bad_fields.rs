//! A dead letter gives every bad field of its record.

use avropub::Encoded;
use avropub::model::DeadLetter;
use serde_json::json;

use super::rig::{DATE, Rig, THROUGH, file, record};

fn plate_schema() -> String {
    let well = record("Well", &[("row", "int"), ("volume", "double")]);
    let wells = format!(r#"["null", {{"type": "array", "items": {well}}}]"#);
    let tags = r#"{"type": "map", "values": "int"}"#;
    record("Plate", &[("id", "int"), ("wells", &wells), ("tags", tags)])
}

fn letter(rig: &Rig, text: &str) -> DeadLetter {
    match rig.encode(file(text)).0.remove(0) {
        Encoded::Invalid(letter) => *letter,
        other => panic!("{other:?}"),
    }
}

/// The fields that a letter's error names, in its order.
fn named_fields(letter: &DeadLetter) -> Vec<&str> {
    let problems = letter.error.split("; ");
    let named = problems.filter_map(|problem| problem.strip_prefix("field "));
    named
        .flat_map(|rest| rest.split([' ', ':']).next())
        .collect()
}

const PLATE: &str = r#"{"id": "x", "tags": {"a": 1, "b": "x"}, "wells": [
    {"row": 1, "volume": 1}, {"row": "x", "volume": -1}, {"row": 3, "volume": "x"}]}"#;

#[test]
fn a_record_that_is_passed_through_names_every_bad_field_and_unknown_key() {
    let rig = Rig::new(&plate_schema(), THROUGH);
    let dead = letter(&rig, PLATE);
    assert_eq!(dead.cause.field.as_deref(), Some("id"));
    assert_eq!(
        named_fields(&dead),
        ["id", "wells[1].row", "wells[2].volume", "tags.b"]
    );

    let dead = letter(&rig, r#"{"colour": 1, "size": 1, "id": 1, "wells": null}"#);
    assert_eq!(dead.error.matches("has no field").count(), 2, "{dead}");
    assert_eq!(named_fields(&dead), ["tags"]);
}

#[test]
fn broken_rules_and_misfits_are_named_together_however_the_list_is_built() {
    for extra in [
        "",
        "$where: '{{row}}',",
        "$unique: true,",
        "$max_length: 9,",
    ] {
        let item = "{row: '{{row}}', volume: {$value: '{{volume}}', $min: 0}}";
        let wells = format!("{{$each: '{{{{wells}}}}', {extra} $item: {item}}}");
        let builder = format!("fields: {{id: '{{{{id}}}}', wells: {wells}, tags: '{{{{tags}}}}'}}");
        let dead = letter(&Rig::new(&plate_schema(), &builder), PLATE);
        let expected = [
            "id",
            "wells[1].row",
            "wells[1].volume",
            "wells[2].volume",
            "tags.b",
        ];
        assert_eq!(named_fields(&dead), expected, "with {extra}: {dead}");
    }
}

#[test]
fn a_bad_property_is_named_beside_the_bad_fields() {
    let subject = "{subject: s, version: 1, message_id: '{{key}}', expiration: '{{life}}'}";
    let rig = Rig::field("int", "'{{n}}'").set("amqp.schemas.subjects.k", subject);
    let dead = letter(&rig, r#"{"key": " ", "n": "x", "life": "soon"}"#);
    assert_eq!(named_fields(&dead), ["message_id", "v", "expiration"]);
}

#[test]
fn one_bad_field_is_named_once_and_many_are_cut_short() {
    let rig = Rig::new(&plate_schema(), THROUGH);
    let dead = letter(&rig, r#"{"id": 1, "wells": [], "tags": {"a": "x"}}"#);
    assert_eq!(named_fields(&dead), ["tags.a"]);

    let wells = vec![json!({"row": "x", "volume": "x"}); 5000];
    let dead = letter(&rig, &json!({"id": 1, "wells": wells}).to_string());
    assert_eq!(named_fields(&dead).len(), 20);
    assert!(dead.error.ends_with("there may be more"), "{dead}");
}

#[test]
fn the_later_fields_of_a_bad_record_prove_nothing_about_the_others() {
    Rig::through(&[("n", "int"), ("day", DATE)]).gives(
        "n,day\nx,08/25/2026\n1,25/08/2026\n2,01/02/2026\n",
        &[
            "dead: field n",
            r#"{"n":1,"day":"2026-08-25"}"#,
            r#"{"n":2,"day":"2026-02-01"}"#,
        ],
    );
}
