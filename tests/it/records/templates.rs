//! The template language, rule by rule.

use avropub::{Header, Priority};
use serde_json::json;

use super::rig::{ANY, DATE, Rig, TIMESTAMP, file, parse, record, templates_give};
use crate::support::json_lines;

const RECORD: &str = r#"{"s": " Oak <&> ", "n": 17.60, "z": null, "len": 3, "uuid": "u",
    "code": "{{n}}", "l": [4, 5], "o": {"p": {"q": 1}}, "Sample Name": "x"}"#;

#[test]
fn one_expression_keeps_its_type_and_anything_more_gives_text() {
    let cases = [
        ("{{n}}", "17.6"),
        ("{{n}} ", r#""17.60 ""#),
        ("{{l}}", "[4,5]"),
        ("{{s}}|{{code}}", r#"" Oak <&> |{{n}}""#),
        ("\\{{n}}", r#""{{n}}""#),
        ("{{len}}{{uuid}}", r#""3u""#),
        ("{{o.p.q}}{{l.[1]}}{{this.len}}", r#""153""#),
        ("{{sample_name}}{{[Sample Name]}}", r#""xx""#),
        ("{{z.p.q}}", "null"),
        ("{{s.p}}", "dead: expected an object"),
        ("a{{z}}", r#"dead: {{default z ""}}"#),
        ("a{{gone}}", r#"dead: no key "gone""#),
        ("a{{l}}", "dead: a value to put into the text"),
        ("a{{default gone z ''}}", r#""a""#),
        (
            "{{#if z}}a{{else if l}}b{{else}}c{{/if}}{{#unless n}}d{{/unless}}",
            r#""b""#,
        ),
        ("{{#if gone}}a{{/if}}", "dead: which a condition reads"),
    ];
    templates_give(ANY, RECORD, &cases);
}

#[test]
fn each_helper_does_its_job() {
    let cases = [
        ("{{eq n '17.6'}}", "true"),
        ("{{ne z null}}", "false"),
        ("{{eq l [4, 5]}}", "true"),
        ("{{lt n 17.61}}", "true"),
        ("{{lte '10' '9'}}", "false"),
        ("{{gt 'b' 'a'}}", "true"),
        ("{{gte z 0}}", "false"),
        (
            "{{gt '2026-08-25T12:00:00+02:00' '2026-08-25T11:00:00Z'}}",
            "false",
        ),
        ("{{gt s 1}}", "dead: cannot be compared"),
        ("{{and z gone}}", "false"),
        ("{{or z 0 l}}", "true"),
        ("{{not l}}", "false"),
        ("{{default z gone 0}}", "0"),
        ("{{default z 1.50}}!", r#""1.50!""#),
        ("{{lower (trim s)}}{{upper uuid}}", r#""oak <&>U""#),
        ("{{upper z}}", "null"),
        ("{{replace s ' ' '_'}}", r#""_Oak_<&>_""#),
        ("{{first l}}", "4"),
        ("{{first []}}", "null"),
        ("{{first s}}", "dead: a list"),
        ("{{len l}}{{len 'é'}}{{len z}}", r#""210""#),
    ];
    templates_give(ANY, RECORD, &cases);
}

#[test]
fn time_reads_a_format_a_zone_or_a_unit() {
    let record = r#"{"t": "25|08|2026 1200", "w": "2026-08-25 12:00",
        "s": 1787659200.5, "x": 46259.5, "ms": 1787659200000}"#;
    let cases = [
        (
            "{{time t format='%d|%m|%Y %H%M' zone='Europe/London'}}",
            r#""2026-08-25T11:00:00Z""#,
        ),
        ("{{time t format='%d|%m|%Y %H%M'}}", "dead: input.timezone"),
        (
            "{{time w format='%d|%m|%Y'}}",
            "dead: a time written as %d|%m|%Y",
        ),
        ("{{time w zone='-05:00'}}", r#""2026-08-25T17:00:00Z""#),
        ("{{time s unit='s'}}", r#""2026-08-25T12:00:00.500Z""#),
        ("{{time ms unit='s'}}", "dead: the years 1 to 9999"),
        (
            "{{time x unit='spreadsheet' zone='UTC'}}",
            r#""2026-08-25T12:00:00Z""#,
        ),
    ];
    templates_give(TIMESTAMP, record, &cases);
    templates_give(
        DATE,
        record,
        &[(
            "{{time ms unit='ms' zone='Pacific/Auckland'}}",
            r#""2026-08-26""#,
        )],
    );
}

#[test]
fn the_message_id_is_the_messages_own_and_each_uuid_is_new() {
    let rig = Rig::field("string", r#""{{@message_id}} {{@uuid}} {{@uuid}}""#);
    let message = rig.messages("{}").remove(0);
    let text = String::from_utf8_lossy(&message.body()[7..]).into_owned();
    let ids: Vec<_> = text.split(' ').collect();
    assert_eq!(ids[0], message.id().to_string());
    assert!(
        ids[0] != ids[1] && ids[1] != ids[2] && ids[2].len() == 36,
        "{text}"
    );
}

#[test]
fn an_absent_key_takes_the_default_unless_it_looks_like_a_typo() {
    let nullable = r#"["null", "int"], "default": null"#;
    Rig::field(nullable, r#""{{insert_size}}""#)
        .gives(r#"{"other": 1}"#, &["null"])
        .gives(
            r#"{"insert_sise": 1}"#,
            &[r#"dead: but it has "insert_sise""#],
        )
        .gives(r#"{"insertSize": 1, "Insert Size": 2}"#, &["dead: both"])
        .gives(r#"{"insertSize": 1, "insert_size": 2}"#, &["2"])
        .gives("other\n1\n", &["stop: no column insert_size"]);
    Rig::field(nullable, r#""{{default insert_size null}}""#)
        .gives("other\n1\n", &["stop: no column insert_size"]);
    Rig::field(r#"["null", "int"]"#, r#""{{n}}""#).gives("{}", &[r#"dead: no key "n""#]);
    Rig::field(nullable, r#""{{tube.volume}}""#)
        .gives("tube.volume\n1\n", &["1"])
        .gives("tube,x\n\"{\"\"volmue\"\": 1}\",1\n", &["dead: volmue"]);
}

/// Asserts whether a condition on `x` holds, for a JSON value and for the cell that spells it.
#[track_caller]
fn holds(condition: &str, cases: &[(&str, &str, bool)]) {
    let rig = Rig::new(
        &record("R", &[("v", "int")]),
        &format!("when: {}\nfields: {{v: 1}}", json!(condition)),
    );
    for (json, cell, expected) in cases {
        let expected = [if *expected { "1" } else { "skip" }];
        rig.reads(file(format!(r#"{{"x": {json}}}"#)), &expected)
            .reads(file(format!("k,x\n1,{cell}\n")), &expected);
    }
}

#[test]
fn conditions_give_the_same_answer_for_json_and_for_a_table() {
    holds(
        "{{x}}",
        &[
            ("null", "", false),
            ("null", "NULL", false),
            ("false", "FALSE", false),
            ("false", "no", false),
            ("0", "0.00", false),
            (r#""""#, "", false),
            ("[]", "[]", false),
            ("0.1", "0.1", true),
        ],
    );
    holds(
        "{{eq x 1}}",
        &[
            ("1.0", "1.0", true),
            (r#""1""#, "1", true),
            ("true", "TRUE", true),
            ("null", "", false),
        ],
    );
    holds(
        "{{eq x '17.60'}}",
        &[("17.6", "17.6", true), ("17.7", "17.7", false)],
    );
    holds(
        "{{eq x '007'}}",
        &[(r#""007""#, "007", true), (r#""7""#, "7", false)],
    );
    holds("{{eq x '12000'}}", &[(r#""12E3""#, "12E3", false)]);
    holds(
        "{{eq x true}}",
        &[
            ("true", "True", true),
            ("1", "1", true),
            ("0", "0", false),
            ("false", "f", false),
        ],
    );
    holds("{{eq x 'true'}}", &[("true", "TRUE", true)]);
    holds("{{ne x null}}", &[("null", "", false), ("0", "0", true)]);
    holds("{{gt x 9}}", &[("10", "10", true), ("null", "", false)]);
}

#[test]
fn a_condition_refuses_what_it_cannot_tell() {
    Rig::new(
        &record("R", &[("v", "int")]),
        "when: '{{x}}'\nfields: {v: 1}",
    )
    .gives("x\nf\n", &["dead: may be false or a letter"])
    .gives("{}", &["dead: in `when`: the record has no key \"x\""]);
}

#[test]
fn match_picks_the_equal_case_or_else() {
    let cases = concat!(
        r#"$match: "{{x}}", "#,
        r#"$cases: {1: one, "2.10": ten, "2.1": "{{x}}!", null: none, Pool: pool}"#
    );
    Rig::field("string", &format!("{{{cases}, $else: other}}"))
        .gives(
            "k,x\n1,1.0\n1,2.1\n1,\n1,z\n1,pool\n",
            &[
                r#""one""#,
                r#""2.1!""#,
                r#""none""#,
                r#""other""#,
                "dead: letter case",
            ],
        )
        .gives(
            "{\"x\": \"1\"}\n{\"x\": null}\n{}",
            &[r#""one""#, r#""none""#, "dead: no key"],
        );
    Rig::field("string", &format!("{{{cases}}}"))
        .gives("x\nz\npool\n", &["dead: one of the cases 1,", r#""pool""#]);
}

#[test]
fn each_filters_maps_dedupes_and_joins() {
    let record = r#"{"p": "P", "z": null,
        "l": [{"n": 2, "m": [1]}, {"n": 0, "m": []}, {"n": 2, "m": [3, null]}]}"#;
    for (template, expected) in [
        (r#""{{l}}", $item: "{{n}}""#, "[2,0,2]"),
        (
            r#""{{l}}", $item: "{{n}}", $where: "{{n}}", $unique: true"#,
            "[2]",
        ),
        (
            r#""{{l}}", $item: "{{../p}}{{@index}}", $join: ": ""#,
            r#""P0: P1: P2""#,
        ),
        (
            concat!(
                r#""{{l}}", $item: {$each: "{{m}}", $where: "{{this}}", "#,
                r#"$item: "{{../../p}}{{../n}}{{this}}", $join: ""}"#
            ),
            r#"["P21","","P23"]"#,
        ),
        (r#""{{l}}", $item: "{{p}}""#, r#"dead: no key "p""#),
        (r#""{{l.[2].m}}", $join: ",""#, "dead: got null"),
        (r#""{{z}}""#, "null"),
        (r#""{{p}}""#, "dead: expected a list"),
    ] {
        Rig::field(ANY, &format!("{{$each: {template}}}")).reads(file(record), &[expected]);
    }
}

#[test]
fn rules_refuse_what_is_beyond_them_and_let_null_by() {
    Rig::field(
        r#"["null", "double"]"#,
        r#"{$value: "{{x}}", $min: 0, $max: 0.3}"#,
    )
    .gives(
        "x\n0\n0.3\nNULL\n-1e-9\n0.30000000000000001\n",
        &[
            "0.0",
            "0.3",
            "null",
            "dead: at least 0",
            "dead: at most 0.3",
        ],
    );
    Rig::field("string", r#"{$value: "{{x}}", $max_length: 2}"#)
        .gives("x\néé\nabc\n", &[r#""éé""#, "dead: at most 2"]);
    Rig::field(DATE, r#"{$value: "{{x}}", $min: 2020-01-01}"#)
        .gives("x\n2019-12-31\n", &["dead: at least"]);
}

#[test]
fn maps_and_lists_nest_and_a_null_builder_skips() {
    let wells = format!(
        r#"{{"type": "array", "items": {}}}"#,
        record("Well", &[("n", "int"), ("d", r#""int", "default": 7"#)])
    );
    let schema = record(
        "R",
        &[
            ("wells", &wells),
            ("tags", r#"["null", {"type": "map", "values": "string"}]"#),
        ],
    );
    let fields = r#"{wells: [{n: "{{n}}"}, {n: 2, d: "{{gone}}"}], tags: {a: "{{n}}", b: 1.50}}"#;
    Rig::new(
        &schema,
        &format!("fields: {{$match: '{{{{n}}}}', $cases: {{0: null}}, $else: {fields}}}"),
    )
    .gives(
        "{\"n\": 1}\n{\"n\": 0}\n{\"n\": \"x\"}",
        &[
            r#"{"wells":[{"n":1,"d":7},{"n":2,"d":7}],"tags":{"a":"1","b":"1.50"}}"#,
            "skip",
            "dead: wells[0].n",
        ],
    );
}

#[test]
fn any_version_serves_only_versions_with_no_builder() {
    let rig = Rig::field("string", "any");
    rig.project
        .write("schemas/s/2.avsc", rig.project.read("schemas/s/1.avsc"));
    rig.project.write(
        "config/pipelines/p.yml",
        "k: {any_version: {fields: {v: any}}, avro_schema_version_1: {fields: {v: own}}}",
    );
    assert_eq!(parse(&rig.outcomes(file("{}"))[0])["v"], "own");
    rig.set("amqp.schemas.subjects.k.version", "latest")
        .gives("{}", &[r#""any""#]);
}

#[test]
fn the_routing_key_headers_and_priority_may_be_templates() {
    let subject = r#"{subject: s, version: 1, routing_key: "tube.{{kind}}",
        correlation_id: "{{kind}}", expiration: "{{life}}",
        priority: {$match: "{{kind}}", $cases: {a: critical}, $else: 5},
        headers: {n: "{{n}}", z: "{{default z null}}", site: uk}}"#;
    let rig = Rig::field("int", "1").set("amqp.schemas.subjects.k", subject);
    let sent = rig.messages(json_lines([
        json!({"kind": "a", "n": 2, "life": "30s"}),
        json!({"kind": "b", "n": "x", "life": null}),
    ]));
    assert_eq!([sent[0].topic(), sent[1].topic()], ["tube.a", "tube.b"]);
    assert_eq!(
        [sent[0].priority(), sent[1].priority()],
        [Priority::CRITICAL, Priority::LOW]
    );
    let header = |name| sent[0].headers().get(name).cloned();
    assert_eq!(
        [header("n"), header("z"), header("site")],
        [Some(Header::Int(2)), None, Some("uk".into())]
    );
    rig.gives(
        json!({"kind": "x".repeat(251), "n": 1, "life": 1}).to_string(),
        &["dead: routing_key: expected at most 255"],
    )
    .gives(
        r#"{"kind": "a", "n": 1, "life": "soon"}"#,
        &["dead: expiration (from life)"],
    )
    .gives("kind,life\na,1\n", &["stop: no column n"]);
    rig.set("amqp.schemas.subjects.k.headers", "{version: 9}")
        .gives("{}", &["stop: subjects.k.headers.version"]);
}

#[test]
fn cells_that_are_written_as_identifiers_are_equal_only_as_text() {
    Rig::field("boolean", "'{{eq a b}}'").gives(
        "a,b\n12E3,120E2\n12E3456,1\n−007,-7\n12E3,12E3\n1.5,1.50\n",
        &["false", "false", "false", "true", "true"],
    );
}

#[test]
fn a_cell_for_a_string_is_as_long_as_its_text_even_if_it_looks_like_a_list() {
    let rule = "{$value: '{{v}}', $max_length: 5}";
    Rig::field("string", rule).gives(
        "v\n[1234]\n[123]\n",
        &["dead: a length of at most 5", r#""[123]""#],
    );
    Rig::field(r#"{"type": "array", "items": "int"}"#, rule).gives("v\n[1234]\n", &["[1234]"]);
}
