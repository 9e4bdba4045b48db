//! What `check` finds in the use of helpers.

use serde_json::json;

use crate::records::rig::{DATE, Rig, record};

#[track_caller]
fn check_finds(ty: &str, template: &str, words: &str) {
    let ran = Rig::field(ty, template).project.run("check").exits(2);
    let printed = ran.out + &ran.err;
    assert!(printed.contains(words), "{template}: {printed}");
}

#[test]
fn a_wrong_call_is_found_with_no_record() {
    for (template, words) in [
        ("{{rund a 2}}", r#"did you mean "round""#),
        ("{{sha265 a}}", r#"did you mean "sha256""#),
        ("{{sub a b c}}", "sub takes 2 arguments, not 3: `sub a b`"),
        ("{{add a}}", "add takes 2 or more arguments"),
        ("{{slice a}}", "slice takes 2 or 3 arguments"),
        (
            "{{div a b scal=2}}",
            "div has no option scal; it has scale, mode",
        ),
        ("{{abs a scale=2}}", "abs takes no options"),
        ("{{round a 2 mode='up'}}", "'away' or 'even'"),
        ("{{div a b mode='even'}}", "only if it has a scale"),
        ("{{round a 1.5}}", "round's places: expected a whole number"),
        ("{{add a '1,500'}}", "add's b: expected a number"),
        (
            "{{add a (split b ',')}}",
            "expected a number, but the template gives a list",
        ),
        (
            "{{last (sha256 a)}}",
            "expected a list, but the template gives hex text",
        ),
        (
            "{{matches a '('}}",
            "( is not a regex (error: unclosed group)",
        ),
        (
            "{{matches a b}}",
            "matches's regex: it must be text in quotes",
        ),
        (
            "{{matches a '((a{1000}){1000}){1000}'}}",
            "more than 10 MiB",
        ),
        ("{{capture a 'x'}}", "needs a group"),
        ("{{regex_replace a '(x)' '$2'}}", "no group 2"),
        (r"{{regex_replace a '(x)' '\1'}}", "writes a group as $1"),
        (
            "{{uuid5 a namespace='web'}}",
            "url, dns, oid, x500 or a UUID",
        ),
        ("{{format_time a 'yyyy-MM-dd'}}", "has no part of a time"),
        ("{{time a format='DD/MM/YYYY'}}", "has no part of a time"),
        ("{{sum a}}", "`$each` with `$sum: true`"),
        ("{{format_time a '%'}}", "format_time's format"),
        ("{{format_time a '%Y' zone='Mars'}}", "a time zone"),
    ] {
        check_finds("string", &json!(template).to_string(), words);
    }
    for (template, words) in [
        (
            "{$value: a, $pattern: 'a)|(b'}",
            "$pattern: a)|(b is not a regex",
        ),
        (
            "{$value: a, $min_length: 3, $max_length: 2}",
            "more than $max_length",
        ),
        (
            "{$each: '{{a}}', $sum: true, $join: x}",
            "$join or $sum, not both",
        ),
        (
            "{$each: '{{a}}', $item: '{{eq a b}}', $sum: true}",
            "expected a number",
        ),
        ("{$each: '{{add a b}}', $join: x}", "expected a list"),
    ] {
        check_finds("string", template, words);
    }
}

#[test]
fn a_result_that_cannot_fit_its_field_is_found_with_no_record() {
    let list = r#"{"type": "array", "items": "int"}"#;
    let money = r#"{"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}"#;
    let inner = record("Inner", &[("a", "int")]);
    for (ty, template, given) in [
        ("string", r#""{{split a ','}}""#, "a list"),
        (r#"["null", "long"]"#, "'{{contains a b}}'", "true or false"),
        ("long", "'{{sha256 a}}'", "hex text"),
        ("bytes", "'{{sha256 a}}'", "hex text"),
        (DATE, "'{{uuid5 a}}'", "a UUID"),
        ("boolean", "'{{add a b}}'", "a number"),
        ("int", "'{{default a (time b)}}'", "a time"),
        (money, "'{{from_hex a}}'", "bytes"),
        (list, "{$each: '{{a}}', $sum: true}", "a number"),
        (
            list,
            "{$each: '{{a}}', $item: '{{eq a b}}'}",
            "true or false",
        ),
        (&inner, "'{{concat a b}}'", "text"),
        (&inner, "{'{{a}}': 1}", "a map"),
    ] {
        check_finds(ty, template, &format!("but the template gives {given}"));
    }
    for (ty, template) in [
        (money, "'{{round a 2}}'"),
        ("bytes", "'{{from_hex (sha256 a)}}'"),
        (
            r#"{"type": "string", "logicalType": "uuid"}"#,
            "'{{uuid5 a}}'",
        ),
        ("int", r#""{{format_time a '%Y'}}""#),
        (list, "'{{trim a}}'"),
    ] {
        Rig::field(ty, template).project.run("check").exits(0);
    }
}
