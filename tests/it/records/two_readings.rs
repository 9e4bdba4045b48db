//! Input that could pass for something else. It gives the value that was meant, or a refusal.

use super::rig::{Rig, file, record};

const MONEY: &str = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#;
const NULLABLE_TEXT: &str = r#"["null", "string"]"#;

#[test]
fn a_union_tag_anywhere_shows_that_a_decimals_text_may_be_its_bytes() {
    let rig = Rig::through(&[("p", MONEY), ("n", NULLABLE_TEXT)]);
    rig.gives(r#"{"p": "19", "n": {"string": "x"}}"#, &["dead: latin1"]);
    rig.gives(r#"{"p": "09", "n": null}"#, &["dead: latin1"]);
    rig.gives(r#"{"p": "19", "n": "x"}"#, &[r#"{"p":"19.00","n":"x"}"#]);
    // These five bytes are too many for the decimal, so there is only one reading.
    rig.gives(
        r#"{"p": "12.50", "n": {"string": "x"}}"#,
        &[r#"{"p":"12.50","n":"x"}"#],
    );

    let list = format!(r#"["null", {{"type": "array", "items": {MONEY}}}]"#);
    Rig::through(&[("v", &list)]).gives(r#"{"v": {"array": ["19"]}}"#, &["dead: latin1"]);
    let inner = format!(r#"["null", {}]"#, record("P", &[("b", "bytes")]));
    Rig::through(&[("v", &inner)]).gives(r#"{"v": {"P": {"b": "ÿ"}}}"#, &["dead: latin1"]);
}

#[test]
fn a_decoded_record_with_a_tag_cannot_be_mistaken_for_avro_json() {
    let explicit = r#"{"p":{"$decimal":"1.50"},"n":{"long":1}}"#;
    Rig::through(&[("p", MONEY), ("n", r#"["int", "long"]"#)]).gives(explicit, &[explicit]);
}

#[test]
fn a_clock_time_without_colons_is_not_a_count_of_milliseconds() {
    let time = r#"{"type": "int", "logicalType": "time-millis"}"#;
    Rig::through(&[("v", time)])
        .gives("v\n0930\n143000\n", &["dead: clock time"; 2])
        .gives("v\n34200000\n", &[r#""09:30:00""#])
        .gives(r#"{"v": 930}"#, &[r#""00:00:00.930""#]);
}

#[test]
fn a_postgres_array_keeps_its_points_beside_a_decimal_comma() {
    let doubles = r#"{"type": "array", "items": "double"}"#;
    Rig::through(&[("a", doubles), ("b", "double")])
        .gives("a,b\n{1.234},\"1,5\"\n", &[r#"{"a":[1.234],"b":1.5}"#]);
}

#[test]
fn a_first_row_of_dashes_is_data_unless_it_can_only_be_a_rule() {
    let rig = Rig::through(&[("a", "string"), ("b", "string")]);
    rig.gives("a,b\n---,\n", &[r#"{"a":"---","b":""}"#]);
    rig.gives("a,b\n\"---\",\"---\"\n", &[r#"{"a":"---","b":"---"}"#]);
    rig.gives("a,b\n===,:::\n", &[r#"{"a":"===","b":":::"}"#]);
    Rig::through(&[("v", "string")]).gives("v\n---\nx\n", &[r#""---""#, r#""x""#]);
}

#[test]
fn rows_and_headers_are_not_taken_for_a_title() {
    let above = ["stop: may be part of the table"];
    Rig::field("string", "\"{{name}}\"").gives("name\nname, first\nSmith, J\n", &above);
    Rig::through(&[("a", "string"), ("b", "string")]).gives("x,y\nz,w\n\na,b\nx,y\n", &above);
}

#[test]
fn a_row_of_nulls_is_a_record_in_postgres_csv() {
    Rig::through(&[("a", NULLABLE_TEXT), ("b", NULLABLE_TEXT)]).reads(
        file("a,b\nx,\"\"\n,\ny,\n"),
        &[
            r#"{"a":"x","b":""}"#,
            r#"{"a":null,"b":null}"#,
            r#"{"a":"y","b":null}"#,
        ],
    );
}

#[test]
fn psqls_layout_is_refused_in_unicode_and_in_other_languages() {
    let rig = Rig::through(&[("note", "string")]);
    rig.reads(file(" note \n──────\n a\n"), &["stop: for the screen"]);
    rig.reads(file("note\na\n(1 строка)\n"), &["stop: for the screen"]);
}

#[test]
fn one_column_of_json_or_arrays_is_a_table() {
    let tags = r#"{"type": "array", "items": "string"}"#;
    Rig::through(&[("v", tags)]).gives("v\n{}\n{a}\n", &["[]", r#"["a"]"#]);
}

#[test]
fn a_boolean_is_not_written_into_bytes_as_text() {
    Rig::through(&[("v", "bytes")]).gives(r#"{"v": true}"#, &["dead: field v"]);
}
