//! `$pattern`, `$min_length`, and maps whose keys are templates.

use crate::records::rig::Rig;

const NULLABLE: &str = r#"["null", "string"]"#;

#[test]
fn a_pattern_must_match_the_whole_text() {
    let rule = r"{$value: '{{v}}', $pattern: 'A\d|B\d\d'}";
    Rig::field(NULLABLE, rule).gives(
        r#"{"v": "A1"} {"v": "B12"} {"v": null} {"v": "A12"} {"v": "xB12"} {"v": "A1\n"}"#,
        &[
            r#""A1""#,
            r#""B12""#,
            "null",
            r#"dead: field v: expected text that matches A\d|B\d\d, got "A12""#,
            "dead: matches",
            "dead: matches",
        ],
    );
}

#[test]
fn an_empty_cell_is_held_to_the_rules_for_text_unless_it_becomes_null() {
    for rule in ["$min_length: 1", "$pattern: '.+'"] {
        let plain = format!("{{$value: '{{{{v}}}}', {rule}}}");
        let matched = format!("{{$match: '{{{{k}}}}', $cases: {{1: {plain}}}}}");
        for template in [plain, matched] {
            Rig::field("string", &template)
                .gives("k,v\n1,\n1,é\n", &["dead: got an empty cell", r#""é""#])
                .gives(r#"{"k": 1, "v": ""}"#, &[r#"dead: got """#]);
            Rig::field(NULLABLE, &template)
                .gives("k,v\n1,\n1,\"\"\n", &["null", r#"dead: got """#]);
            Rig::field(r#""int", "default": 3"#, &template).gives("k,v\n1,\n", &["3"]);
        }
    }
    Rig::field(
        r#"{"type": "array", "items": "int"}"#,
        "{$each: '{{l}}', $min_length: 1}",
    )
    .gives(
        r#"{"l": []} {"l": [1]}"#,
        &["dead: a length of at least 1", "[1]"],
    );
}

#[test]
fn a_maps_keys_may_be_templates_and_none_may_repeat() {
    let map = r#"["null", {"type": "map", "values": ["null", "long"]}]"#;
    Rig::field(map, "{'{{lower a}}': '{{n}}', 'x_{{b}}': 2, total: 3}").gives(
        r#"{"a": "FR", "b": 1, "n": 1} {"a": "Total", "b": 1, "n": 1} {"a": "x_1", "b": 1, "n": 1}
           {"a": null, "b": 1, "n": 1} {"a": "FR", "b": 1, "n": "x"}"#,
        &[
            r#"{"fr":1,"x_1":2,"total":3}"#,
            r#"dead: field v: two of the map's keys are "total""#,
            r#"dead: two of the map's keys are "x_1""#,
            "dead: expected text for a key, got null",
            "dead: field v.fr",
        ],
    );
    // A key from the record is never a union's tag.
    let rig = Rig::field(map, "{'{{a}}': null}");
    let messages = rig.messages(r#"{"a": "null"}"#);
    assert!(messages[0].body().ends_with(b"\x02\x02\x08null\0\0"));
    rig.gives("b\n1\n", &["stop: no column a"]);
}
