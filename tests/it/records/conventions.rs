//! One decision per input for date order, decimal mark and backslashes, and the zone of times.

use super::rig::{DATE, Rig, TIMESTAMP, file, record};

#[test]
fn a_later_record_proves_the_date_order_of_an_earlier_one() {
    Rig::through(&[("v", DATE)])
        .gives(
            "v\n12/08/2024\n25/08/2024\n",
            &[r#""2024-08-12""#, r#""2024-08-25""#],
        )
        .gives(
            "v\n12/08/2024\n08/25/2024\n",
            &[r#""2024-12-08""#, r#""2024-08-25""#],
        )
        .gives(
            "v\n08/08/2024\n2024-08-25\n",
            &[r#""2024-08-08""#, r#""2024-08-25""#],
        );
}

#[test]
fn an_unproved_or_contradicted_date_order_stops_the_run_and_names_the_setting() {
    let rig = Rig::through(&[("v", DATE)]);
    rig.gives("v\n12/08/2024\n2024-08-25\n", &["stop: input.date_order"])
        .gives(
            "v\n25/08/2024\n25/08/2024\n08/25/2024\n12/08/2024\n",
            &["stop: line 5"],
        )
        .gives("v\n26/08/25\n", &["stop: the day or the year first"])
        .gives(
            format!("v\n{}25/08/2024\n", "12/08/2024\n".repeat(1000)),
            &["stop: input.date_order"],
        );
    let last_in_time = rig.outcomes(file(format!(
        "v\n{}25/08/2024\n",
        "12/08/2024\n".repeat(999)
    )));
    assert_eq!(
        (last_in_time.len(), last_in_time[0].as_str()),
        (1000, r#"{"v":"2024-08-12"}"#)
    );
}

#[test]
fn a_setting_outranks_what_the_input_shows() {
    let dates = Rig::through(&[("v", DATE)]).set("input.date_order", "mdy");
    dates.gives(
        "v\n12/08/2024\n25/08/2024\n",
        &[r#""2024-12-08""#, "dead: read with the month first"],
    );
    let numbers = Rig::through(&[("v", "double")]).set("input.decimal_mark", "comma");
    numbers.gives(
        "v\n\"13,258\"\n13.258\n1.5\n",
        &["13.258", "13258.0", "dead: read with a decimal comma"],
    );
    numbers.gives(r#"{"v": 13.258}"#, &["13.258"]);
}

#[test]
fn any_number_of_the_input_proves_its_decimal_mark() {
    let rig = Rig::field("double", r#""{{v}}""#);
    rig.gives("v;x\n13,258;\n2,5;\n", &["13.258", "2.5"])
        .gives("v;x\n13,258;\n2.5;\n", &["13258.0", "2.5"])
        .gives("v;x\n13.258;\n1.234,5;\n", &["13258.0", "1234.5"])
        .gives(
            "v;x\n13.258;\n0.125;\n1'234.5;\n12,34,567;\n",
            &["13.258", "0.125", "1234.5", "1234567.0"],
        )
        .gives("v;x\n13,258;1.5\n", &["stop: input.decimal_mark"])
        .gives("v;x\n13.258;\n", &["stop: input.decimal_mark"]);
}

#[test]
fn a_proof_is_found_behind_a_field_that_needs_it() {
    Rig::through(&[("n", "int"), ("x", "double")])
        .gives("n;x\n13.258;2,5\n", &[r#"{"n":13258,"x":2.5}"#]);
}

#[test]
fn text_that_a_union_takes_as_text_proves_nothing() {
    let either = format!(
        "[{}, {}]",
        record("A", &[("x", "double")]),
        record("B", &[("x", "string")])
    );
    Rig::through(&[("u", &either), ("n", "double")]).gives(
        r#"{"u": {"x": "2,5"}, "n": "1.250"}"#,
        &[r#"{"u":{"x":"2,5"},"n":1.25}"#],
    );
}

#[test]
fn a_point_that_was_assumed_is_not_overturned_later() {
    let outcomes = Rig::field("double", r#""{{v}}""#).outcomes(file(format!(
        "v,x\n{}\"2,5\",\n1.250,\n",
        "1.250,\n".repeat(1000)
    )));
    assert!(
        outcomes[1000].contains("read with a decimal point"),
        "{}",
        outcomes[1000]
    );
    assert_eq!([&outcomes[0], &outcomes[1001]], [r#"{"v":1.25}"#; 2]);
}

#[test]
fn a_templates_own_numbers_do_not_follow_the_inputs_mark() {
    let doubles = r#"{"type": "array", "items": "double"}"#;
    for (ty, template, expected) in [
        ("double", r#""1.500""#, "1.5"),
        ("double", r#""{{default x '1.500'}}""#, "1.5"),
        ("double", r#""{{#if k}}1.500{{else}}2{{/if}}""#, "1.5"),
        (
            "double",
            r#"{$match: "{{k}}", $cases: {a: "1.500"}, $max: 2}"#,
            "1.5",
        ),
        (doubles, r#"["1.500", "{{n}}"]"#, "[1.5,1500.0]"),
    ] {
        Rig::field(ty, template)
            .set("input.decimal_mark", "comma")
            .gives("k;x;n\na;;1.500\n", &[expected]);
    }
}

#[test]
fn a_time_with_no_zone_needs_the_setting_and_one_reading() {
    let rig = Rig::through(&[("v", TIMESTAMP)]);
    rig.gives("v\n2026-08-25 12:00\n", &["dead: input.timezone"]);
    rig.set("input.timezone", "Europe/London").gives(
        "v\n2026-08-25 12:00\n2026-01-25\n2026-08-25 12:00 UTC\n2026-03-29 01:30\n2026-10-25 01:30\n",
        &[
            r#""2026-08-25T11:00:00Z""#,
            r#""2026-01-25T00:00:00Z""#,
            r#""2026-08-25T12:00:00Z""#,
            "dead: never happened",
            "dead: happened twice",
        ],
    );
}

#[test]
fn a_backslash_is_an_escape_only_in_what_a_database_wrote() {
    let rig = Rig::field("string", r#""{{v}}""#);
    rig.gives("v\tx\na\\tb\t1\nc\tNULL\n", &[r#""a\tb""#, r#""c""#])
        .gives(
            "v\tx\nC:\\temp\t1\nC:\\data\tNULL\n",
            &[r#""C:\\temp""#, r#""C:\\data""#],
        )
        .gives("v,x\nC:\\temp,NULL\n", &[r#""C:\\temp""#])
        .gives("v\tx\nC:\\temp\t1\n", &["stop: input.backslash"]);
    rig.set("input.backslash", "text")
        .gives("v\tx\nC:\\temp\tNULL\n", &[r#""C:\\temp""#]);
}

#[test]
fn a_json_numbers_point_is_a_decimal_point_also_after_it_has_passed_through_text() {
    for (template, expected) in [
        ("{{trim n}}", "1.234"),
        ("{{#if n}}{{n}}{{else}}0{{/if}}", "1.234"),
        ("-{{n}}", "-1.234"),
        ("{{default z (lower n)}}", "1.234"),
        ("{{whole}}.500", "2.5"),
        (r#"{{replace comma "," "."}}"#, "1.234"),
        ("{{#if (lt (trim n) 2)}}1{{else}}0{{/if}}", "1.0"),
        ("+{{n}} ", "1.234"),
        ("-{{default z (trim n)}}", "-1.234"),
        ("{{#if (eq (trim n) 1234)}}1{{else}}0{{/if}}", "0.0"),
        (
            "{{#if (gt (default (trim n) 0) 2)}}1{{else}}0{{/if}}",
            "0.0",
        ),
        (r#"{{replace (replace both "." "") "," "."}}"#, "1234.5"),
        (r#"{{replace "X" "X" grouped}}"#, "1234.0"),
        ("{{trim grouped}}", "1234.0"),
        ("{{#if n}}-{{grouped}}{{else}}0{{/if}}", "-1234.0"),
    ] {
        let rig = Rig::field("double", &format!("'{template}'")).set("input.decimal_mark", "comma");
        rig.gives(
            r#"{"n": 1.234, "z": null, "whole": 2, "comma": "1,234", "grouped": "1.234", "both": "1.234,500"}"#,
            &[expected],
        );
    }
    for (ty, template, expected) in [
        (r#"["null", "long", "double"]"#, "'{{trim n}}'", "1.234"),
        (r#"["string", "double"]"#, "{double: '{{trim n}}'}", "1.234"),
        (r#"["string", "double"]"#, "'{{trim n}}'", r#""1.234""#),
        (
            TIMESTAMP,
            r#"'{{time (trim n) unit="s"}}'"#,
            r#""1970-01-01T00:00:01.234Z""#,
        ),
    ] {
        Rig::field(ty, template)
            .set("input.decimal_mark", "comma")
            .gives(r#"{"n": 1.234}"#, &[expected]);
    }
}

#[test]
fn inch_marks_in_a_databases_rows_never_join_them() {
    let rig = Rig::through(&[
        ("a", "string"),
        ("b", "string"),
        ("c", r#"["null", "int"]"#),
    ]);
    let table = "a\tb\tc\nw\tok\tNULL\nx\t\"big\tNULL\ny\tok\t2\nz\t5\"\t3\n";
    let rows = [
        r#"{"a":"w","b":"ok","c":null}"#,
        r#"{"a":"x","b":"\"big","c":null}"#,
        r#"{"a":"y","b":"ok","c":2}"#,
        r#"{"a":"z","b":"5\"","c":3}"#,
    ];
    rig.gives(table, &rows);
}

#[test]
fn a_json_number_keeps_its_point_through_join() {
    for (ty, template, expected) in [
        ("double", r#"{$each: "{{numbers}}", $join: ""}"#, "1.234"),
        (
            "double",
            r#"{$each: "{{numbers}}", $item: "-{{trim this}}", $join: "", $max: 0}"#,
            "-1.234",
        ),
        ("double", r#"{$each: "{{parts}}", $join: "."}"#, "1.234"),
        (
            "double",
            r#"{$each: "{{numbers}}", $item: {$each: "{{../numbers}}", $join: ""}, $join: ""}"#,
            "1.234",
        ),
        (
            "double",
            r#"{$each: {$each: "{{numbers}}", $item: "{{trim this}}"}, $join: ""}"#,
            "1.234",
        ),
        ("double", r#"{$each: "{{texts}}", $join: ""}"#, "1234.0"),
        (
            r#"["boolean", "double"]"#,
            r#"{$each: "{{numbers}}", $join: ""}"#,
            "1.234",
        ),
        (
            r#"["double", {"type": "array", "items": "double"}]"#,
            r#"{$each: "{{numbers}}", $item: "+{{this}}"}"#,
            "[1.234]",
        ),
    ] {
        Rig::field(ty, template)
            .set("input.decimal_mark", "comma")
            .gives(
                r#"{"numbers": [1.234], "parts": [1, 234], "texts": ["1.234"]}"#,
                &[expected],
            );
    }
}
