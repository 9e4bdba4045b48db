//! Arithmetic as templates meet it: cells, literals, null and refusals.

use crate::records::rig::{Rig, file, record, templates_give};

const TEXT: &str = r#"["null", "string"], "default": null"#;

#[test]
fn arithmetic_is_exact_and_keeps_its_places() {
    let record = r#"{"cents": 1999, "price": 17.60, "float": 44.980000000000004, "text": "2.5",
        "big": 99999999999999999999999999999999999999, "min": 1, "round": 2, "last": 3}"#;
    let cases = [
        ("{{add 0.1 0.2}}", r#""0.3""#),
        ("{{mul 2 17.60}}", r#""35.20""#),
        ("{{mul price '1.10' 3}}", r#""58.0800""#),
        ("{{div cents 100}}", r#""19.99""#),
        ("{{div 10 3 scale=2}}", r#""3.33""#),
        ("{{round float 2}}", r#""44.98""#),
        ("{{round text}} {{round text mode='even'}}", r#""3 2""#),
        ("{{round -0.004 2}} {{round cents -2}}", r#""0.00 2000""#),
        (
            "{{add big 0.01}}",
            r#""99999999999999999999999999999999999999.01""#,
        ),
        (
            "{{add 1 0.10000000000000000000001}}",
            r#""1.10000000000000000000001""#,
        ),
        (
            "{{add 1 18446744073709551617}}",
            r#""18446744073709551618""#,
        ),
        (
            "{{min}}{{round}}{{last}}{{max min round last}}",
            r#""1233""#,
        ),
        (
            "{{add 1.5 1.50}}",
            "stop: in quotes, so that it keeps its digits",
        ),
    ];
    templates_give(TEXT, record, &cases);
}

#[test]
fn what_cannot_be_calculated_is_a_dead_record_that_names_its_field() {
    let record = r#"{"n": 10, "zero": 0.00, "word": "ten", "huge": 1e600, "yes": true, "l": [1]}"#;
    let cases = [
        ("{{div n zero}}", "dead: field v: division by zero"),
        ("{{div n zero scale=2}}", "dead: field v: division by zero"),
        (
            "{{div n 3}}",
            "dead: field v (from n): 10 divided by 3 has digits without end",
        ),
        (
            "{{mul huge huge}}",
            "dead: field v: the result would have more than 1000 digits",
        ),
        (
            "{{add n word}}",
            r#"dead: field v (from word): expected a number, got "ten""#,
        ),
        ("{{add null word}}", "dead: expected a number"),
        ("{{add n yes}}", "dead: expected a number, got true"),
        ("{{abs l}}", "dead: expected a number, got [1]"),
        ("{{round n huge}}", "dead: a whole number within ±1000"),
    ];
    templates_give(TEXT, record, &cases);
    Rig::field("double", "'{{mul a 2}}'").gives("a\n9.91214E+15\n", &["dead: lost digits"]);
}

#[test]
fn cells_follow_the_inputs_decimal_mark_and_the_templates_numbers_do_not() {
    let table = "a;b;n\n1.234,5;2.000;3\n0,5;1,25;4\n";
    for (template, expected) in [
        ("{{add a b}}", [r#""3234.5""#, r#""1.75""#]),
        ("{{mul n '1.500'}}", [r#""4.500""#, r#""6.000""#]),
        (
            "{{mul n (default gone '1.500')}}",
            [r#""4.500""#, r#""6.000""#],
        ),
        (
            "{{add a (concat n '.' '250')}}",
            [r#""1237.750""#, r#""4.750""#],
        ),
        (
            "{{add (div a 1000 scale=3) 0}}",
            [r#""1.235""#, r#""0.001""#],
        ),
    ] {
        Rig::field(TEXT, &format!(r#""{template}""#)).gives(table, &expected);
    }
    Rig::field(TEXT, "{$each: ['{{a}}', '1.500'], $sum: true}")
        .gives(table, &[r#""1236.000""#, r#""2.000""#]);
    Rig::field("double", r#""{{div a 500}}""#).gives(table, &["2.469", "0.001"]);
    Rig::field(TEXT, "'{{add a 1}}'").gives("a;b\n1,500;x\n", &["stop: input.decimal_mark"]);
}

#[test]
fn null_passes_through_and_an_absent_term_never_becomes_a_default() {
    let cases = [
        ("{{add n z}}", "null"),
        ("{{round (mul z n) 2}}", "null"),
        ("{{max n z}}", "null"),
        ("{{div gone 100}}", "null"),
        ("{{default (sub n gone) 7}}", r#""7""#),
        ("{{sub n gone}}", r#"dead: no key "gone", which sub needs"#),
    ];
    templates_give(TEXT, r#"{"n": 1, "z": null}"#, &cases);
    let with_default = r#""long", "default": 5"#;
    Rig::field(with_default, "'{{mul a 2}}'").gives("a,b\n,1\n", &["5"]);
    Rig::field(with_default, "'{{sub b a}}'").gives("a,b\n,1\n", &["dead: got null"]);
}

#[test]
fn sum_adds_up_the_results_of_an_each() {
    let money = r#"{"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}"#;
    let sum = "{$each: '{{lines}}', $where: '{{gt n 0}}', $item: '{{mul n price}}', $sum: true}";
    Rig::field(&format!(r#"["null", {money}]"#), sum).gives(
        r#"{"lines": [{"n": 3, "price": 0.1}, {"n": 0}, {"n": 1, "price": "19.99"}]}
           {"lines": []}
           {"lines": null}
           {"lines": [{"n": 1, "price": 1}, {"n": 1, "price": null}]}
           {"lines": [{"n": 1000, "price": 10}]}"#,
        &[
            r#""20.29""#,
            r#""0.00""#,
            "null",
            "dead: field v[1]: expected a number to add up, got null",
            "dead: at most 6 digits",
        ],
    );
}

#[test]
fn an_orders_lines_are_written_as_they_are_made() {
    let line = record(
        "Line",
        &[("total", "string"), ("note", r#""string", "default": "-""#)],
    );
    let lines = format!(r#"[{{"type": "array", "items": {line}}}, "null"]"#);
    Rig::field(
        &lines,
        "{$each: '{{l}}', $item: {total: '{{mul this ../rate}}'}}",
    )
    .reads(
        file(r#"{"rate": 1.5, "l": [1, 2]} {"rate": 1, "l": []} {"l": null} {"l": 4}"#),
        &[
            r#"[{"total":"1.5","note":"-"},{"total":"3.0","note":"-"}]"#,
            "[]",
            "null",
            "dead: expected a list",
        ],
    );
    let root = Rig::new(
        r#"{"type": "array", "items": "int"}"#,
        "fields: {$each: '{{l}}'}",
    );
    root.reads(file(r#"{"l": [1]} {"l": null}"#), &["[1]", "skip"]);
}
