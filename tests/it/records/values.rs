//! How a value becomes each Avro type.

use avropub::{Encoded, Encoder};
use serde_json::json;

use super::rig::{DATE, Rig, THROUGH, TIMESTAMP, datum, file, hex, parse, record};
use crate::support::{block_on, repository};

/// Asserts what each JSON value is decoded as, once it has been encoded as the type.
#[track_caller]
fn converts(ty: &str, cases: &[(&str, &str)]) {
    let rig = Rig::through(&[("v", ty)]);
    for (value, expected) in cases {
        rig.reads(file(format!(r#"{{"v": {value}}}"#)), &[expected]);
    }
}

fn logical(carrier: &str, name: &str) -> String {
    json!({"type": carrier, "logicalType": name}).to_string()
}

#[test]
fn each_conversion_gives_fastavros_bytes_or_names_its_fault() {
    let cases = std::fs::read_to_string(repository("tests/fixtures/conversions.jsonl")).unwrap();
    for case in cases.lines().map(parse) {
        let rig = Rig::new(&case["schema"].to_string(), THROUGH);
        let record = case["record"].as_str().unwrap();
        match case["error_names"].as_array() {
            None => assert_eq!(
                hex(datum(&rig.messages(record)[0])),
                case["datum"],
                "{}",
                case["case"]
            ),
            Some(names) => {
                for name in names {
                    rig.reads(
                        file(record),
                        &[&format!("dead: {}", name.as_str().unwrap())],
                    );
                }
            }
        }
    }
}

#[test]
fn integers_are_exact_or_refused() {
    converts(
        "int",
        &[
            ("-2147483648", "-2147483648"),
            ("-2147483649", "dead: whole number"),
            ("1.5e2", "150"),
            (r#"" 007 ""#, "7"),
            (r#""1 234""#, "1234"),
            (r#""−5""#, "-5"),
            ("1e-400", "dead: whole"),
        ],
    );
    for refused in [
        "true",
        "null",
        r#""""#,
        r#""0x10""#,
        r#""12 3""#,
        r#""5%""#,
        r#""--5""#,
        "[1]",
    ] {
        converts(
            "int",
            &[(refused, "dead: field v: expected a whole number")],
        );
    }
    converts(
        "long",
        &[
            ("9223372036854775807", "9223372036854775807"),
            ("9223372036854775808", "dead: 64 bits"),
        ],
    );
}

#[test]
fn floats_round_but_are_always_finite() {
    converts(
        "float",
        &[
            ("16777217", "16777216.0"),
            ("3.5e38", "dead: float"),
            ("1e-60", "0.0"),
            ("-0.0", "-0.0"),
        ],
    );
    converts(
        "double",
        &[
            ("1e309", "dead: double"),
            (r#""1e3""#, "1000.0"),
            (r#"".5""#, "0.5"),
        ],
    );
    for word in ["NaN", "inf", "-Infinity"] {
        converts("double", &[(&json!(word).to_string(), "dead: double")]);
    }
}

#[test]
fn a_callers_nan_does_not_become_null() {
    let rig = Rig::through(&[("v", r#"["null", "double"]"#)]);
    let encoder = Encoder::open(rig.config()).unwrap();
    for value in [f64::NAN, f64::INFINITY] {
        let record = std::collections::BTreeMap::from([("v", Some(value))]);
        let encoded = block_on(encoder.encode("k", &record)).unwrap();
        assert!(matches!(encoded, Encoded::Invalid(_)), "{encoded:?}");
    }
}

#[test]
fn text_keeps_the_spelling_of_any_scalar() {
    converts(
        "string",
        &[
            (r#"" 007""#, r#"" 007""#),
            ("1.0E3", r#""1.0E3""#),
            ("true", r#""true""#),
            ("null", "dead: got null"),
            ("{}", "dead: text"),
            (r#""\ud800""#, "dead: surrogate"),
        ],
    );
}

#[test]
fn booleans_take_their_usual_spellings_and_no_others() {
    converts(
        "boolean",
        &[
            ("0", "false"),
            (r#""TRUE""#, "true"),
            (r#""no""#, "false"),
            (r#""t""#, "true"),
            ("2", "dead: true or false"),
            (r#""""#, "dead: true or false"),
        ],
    );
}

#[test]
fn decimals_are_exact_or_refused() {
    let money = r#"{"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}"#;
    converts(
        money,
        &[
            ("99.99", r#""99.99""#),
            ("100", "dead: 4 digits"),
            ("1.2300", r#""1.23""#),
            ("-0.0", r#""0.00""#),
            ("5e-2", r#""0.05""#),
            ("5e-3", "dead: 2 of them"),
        ],
    );
    converts(
        &logical("bytes", "big-decimal"),
        &[("-1.500", r#""-1.500""#), ("12e3", r#""12e3""#)],
    );
}

#[test]
fn binary_types_take_text_or_base64_of_the_right_size() {
    let pair = r#"{"type": "fixed", "name": "Pair", "size": 2}"#;
    converts(
        pair,
        &[
            (r#""é""#, r#""é""#),
            (r#""a""#, "dead: exactly 2"),
            (r#"{"$base64": "!"}"#, "dead: exactly"),
        ],
    );
    converts("bytes", &[(r#""\u0000""#, r#"{"$base64":"AA=="}"#)]);
    Rig::field("bytes", r#"{$base64: "{{b}}"}"#).gives("b\n/wA=\n", &[r#"{"$base64":"/wA="}"#]);
    let span = r#"{"type": "fixed", "name": "Span", "size": 12, "logicalType": "duration"}"#;
    converts(
        span,
        &[
            (r#"{"days": 2}"#, r#"{"months":0,"days":2,"millis":0}"#),
            (r#"{"weeks": 2}"#, "dead: duration"),
        ],
    );
    let plain = r#""de2df598-9948-4988-b00a-a41c0e287398""#;
    converts(
        &logical("string", "uuid"),
        &[(r#""DE2DF59899484988B00AA41C0E287398""#, plain)],
    );
}

#[test]
fn a_symbol_may_differ_in_case_while_only_one_is_meant() {
    let ty = r#"{"type": "enum", "name": "E", "symbols": ["IN_USE", "mM", "Mm", "A"]}"#;
    converts(
        ty,
        &[
            (r#""in use""#, r#""IN_USE""#),
            (r#""Mm""#, r#""Mm""#),
            (r#""mm""#, "dead: one of"),
            (r#""A-""#, "dead: one of"),
            ("0", "dead: one of"),
        ],
    );
}

#[test]
fn a_time_fits_only_a_type_that_holds_all_of_it() {
    converts(
        DATE,
        &[
            (r#""2026-08-25 00:00:00""#, r#""2026-08-25""#),
            (r#""2026-08-25 09:00""#, "dead: a date"),
        ],
    );
    converts(
        TIMESTAMP,
        &[
            (r#""09:00Z""#, "dead: a timestamp"),
            (r#""0000-00-00 00:00:00""#, "dead: a timestamp"),
            (
                r#""1969-12-31T23:59:59.9999Z""#,
                r#""1969-12-31T23:59:59.999Z""#,
            ),
        ],
    );
    let local = logical("long", "local-timestamp-micros");
    converts(
        &local,
        &[
            (r#""2026-08-25 9:00""#, r#""2026-08-25T09:00:00""#),
            (r#""2026-08-25 9:00Z""#, "dead: no zone"),
        ],
    );
    converts(
        &logical("int", "time-millis"),
        &[
            (r#""12:05 am""#, r#""00:05:00""#),
            ("86400000", "dead: time of day"),
        ],
    );
    converts(
        &logical("long", "timestamp-nanos"),
        &[(r#""2300-01-01T00:00:00Z""#, "dead: a timestamp")],
    );
}

#[test]
fn a_number_that_is_plainly_in_another_unit_is_refused() {
    converts(
        TIMESTAMP,
        &[
            ("0", r#""1970-01-01T00:00:00Z""#),
            ("1611598212212000", "dead: like microseconds"),
            ("20260825", "dead: digits of a date"),
            ("46259.5", "dead: spreadsheet"),
        ],
    );
    converts(
        &logical("long", "timestamp-micros"),
        &[("1611598212212", "dead: like milliseconds")],
    );
    converts(
        DATE,
        &[
            ("19782", r#""2024-02-29""#),
            ("1611598212", "dead: like seconds"),
        ],
    );
    Rig::through(&[("v", DATE)]).gives("v\n46259\n", &["dead: spreadsheet"]);
}

#[test]
fn a_union_takes_the_branch_of_the_values_own_kind_that_holds_it() {
    converts(
        r#"["string", "int"]"#,
        &[("7", "7"), (r#""7""#, r#""7""#), ("7.5", r#""7.5""#)],
    );
    converts(
        r#"["double", "long"]"#,
        &[("7", "7"), ("7.0", "7.0"), (r#"{"double": 7}"#, "7.0")],
    );
    converts(
        r#"["float", "double"]"#,
        &[("0.1", "0.1"), (r#"{"float": 0.1}"#, r#"{"float":0.1}"#)],
    );
    converts(
        r#"["int", "long"]"#,
        &[
            (r#"{"long": 1}"#, r#"{"long":1}"#),
            (r#"{"int": 3e9}"#, "dead: (int)"),
        ],
    );
    converts(
        r#"["null", "int"]"#,
        &[
            (r#"{"null": null}"#, "null"),
            (r#""""#, "dead: whole number"),
        ],
    );
    converts(
        r#"["boolean", "string"]"#,
        &[(r#""true""#, r#""true""#), ("true", "true")],
    );
    let map = r#"["string", {"type": "map", "values": "string"}]"#;
    converts(
        map,
        &[
            (r#"{"a": "b"}"#, r#"{"a":"b"}"#),
            (r#"{"map": {"string": "b"}}"#, r#"{"map":{"string":"b"}}"#),
        ],
    );
}

#[test]
fn of_two_records_the_one_that_needs_no_conversion_wins() {
    let ty = format!(
        "[{}, {}]",
        record("n.A", &[("x", "string")]),
        record("n.B", &[("x", "int")])
    );
    converts(
        &ty,
        &[
            (r#"{"x": 1}"#, r#"{"x":1}"#),
            (r#"{"A": {"x": 1}}"#, r#"{"x":"1"}"#),
            (r#"{"n.B": {"x": "1"}}"#, r#"{"x":1}"#),
            (r#"{"y": 1}"#, "dead: no field \"y\""),
        ],
    );
}

#[test]
fn a_key_that_only_one_record_has_picks_that_record() {
    let placed = record("Placed", &[("id", "long"), ("total", "double")]);
    let paid = record("Paid", &[("id", "long"), ("paidAt", "string")]);
    let settled = record("Settled", &[("id", "long"), ("paid_at", "long")]);
    converts(
        &format!("[{placed}, {paid}, {settled}]"),
        &[
            (r#"{"id": 1, "total": 2}"#, r#"{"id":1,"total":2.0}"#),
            (r#"{"total": 2, "id": 1}"#, r#"{"id":1,"total":2.0}"#),
            (r#"{"id": 1, "total": "x"}"#, "dead: v.total"),
            (r#"{"ip": 1, "total": 2}"#, "dead: no field \"ip\""),
            // Both spellings name a field of both records, so the value decides.
            (r#"{"id": 1, "paidAt": 5}"#, r#"{"id":1,"paid_at":5}"#),
            (r#"{"id": 1, "paid_at": "x"}"#, r#"{"id":1,"paidAt":"x"}"#),
        ],
    );
}

#[test]
fn a_passed_through_key_is_matched_loosely_and_never_dropped_or_doubled() {
    let rig = Rig::through(&[("sampleName", "string"), ("n", r#""int", "default": 7"#)]);
    rig.gives(r#"{"Sample Name": "a"}"#, &[r#"{"sampleName":"a","n":7}"#])
        .gives(
            r#"{"sampleName": "a", "n": null}"#,
            &["dead: field n: expected a whole number"],
        )
        .gives(
            r#"{"sampleName": "a", "sample_name": "b"}"#,
            &["dead: both"],
        )
        .gives(
            r#"{"sampleName": "a", "sampleName": "b"}"#,
            &["dead: twice"],
        )
        .gives(
            "sample_name,colour\na,red\n",
            &["stop: no field for the column colour"],
        );
}

#[test]
fn an_empty_cell_is_null_else_empty_text_else_absent() {
    for (ty, expected) in [
        (
            r#"["string", "null"], "default": "d""#,
            r#"{"k":1,"v":null}"#,
        ),
        (r#""string", "default": "d""#, r#"{"k":1,"v":""}"#),
        (r#""int", "default": 7"#, r#"{"k":1,"v":7}"#),
        ("int", "dead: the field is required"),
    ] {
        Rig::through(&[("k", "int"), ("v", ty)]).gives("k,v\n1,\n", &[expected]);
    }
}

#[test]
fn a_cell_may_spell_null_or_hold_json() {
    let rig = Rig::through(&[("v", r#"["null", "string"]"#)]);
    for word in ["NULL", "\\N"] {
        let table = format!("v\r\n{word}\r\nNA\r\n[1]\r\n");
        rig.gives(table, &["null", r#""NA""#, r#""[1]""#]);
    }
    rig.set("input.null_values", "[NA]")
        .gives("v\nNULL\nNA\n", &[r#""NULL""#, "null"]);
    Rig::through(&[("v", r#"{"type": "array", "items": "int"}"#)])
        .gives("v\n\"[1,2]\"\n1\n", &["[1,2]", "dead: a list"]);
}

#[test]
fn a_schema_need_not_be_a_record() {
    Rig::new(r#"{"type": "array", "items": "int"}"#, THROUGH)
        .gives("[1, 2]\n[]\n", &["[1,2]", "[]"]);
    Rig::new(r#"["int", "string"]"#, THROUGH).gives("1\n\"a\"\n", &["1", r#""a""#]);
    assert_eq!(
        datum(&Rig::new(r#""bytes""#, THROUGH).messages(r#""abc""#)[0]),
        b"abc"
    );
}

#[test]
fn the_digits_of_a_date_or_a_year_are_no_count_of_any_unit() {
    for unit in ["millis", "micros", "nanos"] {
        let ty = format!(r#"{{"type": "long", "logicalType": "timestamp-{unit}"}}"#);
        converts(&ty, &[("20260825122930", "dead: the digits of a date")]);
    }
    Rig::through(&[("v", DATE)]).gives("v\n2026\n", &["dead: looks like a year"]);
}

#[test]
fn a_null_value_that_yaml_would_respell_needs_quotes() {
    let rig =
        Rig::through(&[("v", r#"["null", "string"]"#)]).set("input.null_values", "[NA, null]");
    rig.project.run("check").exits(2).says("put it in quotes");
    rig.set("input.null_values", "[NA, 'null']")
        .gives("v\nnull\nNULL\n", &["null", r#""NULL""#]);
}

#[test]
fn only_an_offset_that_a_real_zone_has_is_taken() {
    let rig = Rig::through(&[("v", TIMESTAMP)]).set("input.timezone", "UTC");
    let gives = |text: &str, expected: &str| {
        rig.reads(file(json!({"v": text}).to_string()), &[expected]);
    };
    for zone in [
        "-17:00",
        "+15:00",
        "+01:17",
        "+00:30",
        "+1",
        " junk+1",
        " JUNK +01:00",
        " EST+5",
        "Z+01:00",
        " BST",
    ] {
        gives(
            &format!("2026-08-25 09:00:00{zone}"),
            "dead: expected a timestamp",
        );
    }
    for (zone, utc) in [
        ("+05:45", "03:15"),
        ("-12", "21:00"),
        (" GMT+1", "08:00"),
        (" CEST +0200", "07:00"),
    ] {
        gives(
            &format!("2026-08-25 09:00:00{zone}"),
            &format!(r#""2026-08-25T{utc}:00Z""#),
        );
    }
    for range in [
        "25/08/2026 09:00-11:00",
        "2026-08-25 22:00-06:00",
        "2026-08-25 9:00-11",
        "2026-08-25 9:00 am -11:00",
    ] {
        gives(range, "dead: a range of hours");
    }
    for offset in [
        "2026-08-25T09:00-05:00",
        "2026-08-25 09:00 -0500",
        "2026-08-25 09:00 -05:00",
        "2026-08-25 09:00:00-05",
    ] {
        gives(offset, r#""2026-08-25T14:00:00Z""#);
    }
}

#[test]
fn the_last_instant_of_9999_is_a_count_in_its_own_unit_and_in_no_other() {
    let micros = logical("long", "timestamp-micros");
    converts(
        TIMESTAMP,
        &[
            ("253402300799999", r#""9999-12-31T23:59:59.999Z""#),
            ("253402300800000", "dead: looks like"),
            ("253402214400000", r#""9999-12-31T00:00:00Z""#),
            ("253402300799", "dead: like seconds"),
        ],
    );
    converts(
        &micros,
        &[
            ("253402300799999999", r#""9999-12-31T23:59:59.999999Z""#),
            ("253402300799999", "dead: like milliseconds"),
        ],
    );
    converts(DATE, &[("2932896", r#""9999-12-31""#)]);
}

#[test]
fn loose_matching_never_joins_or_regroups_digits() {
    let ty = r#"{"type": "enum", "name": "E", "symbols": ["V1_1", "V20"]}"#;
    converts(
        ty,
        &[
            (r#""v1-1""#, r#""V1_1""#),
            (r#""V11""#, "dead: one of"),
            (r#""V2 0""#, "dead: one of"),
        ],
    );
    Rig::through(&[("well_1_12", "int")])
        .gives("Well 1 12\n5\n", &[r#"{"well_1_12":5}"#])
        .gives("well_11_2\n5\n", &["stop: no column well_1_12"])
        .gives(r#"{"well112": 5}"#, &["dead: no field"]);
}
