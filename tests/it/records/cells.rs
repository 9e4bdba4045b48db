//! What a cell means: quotes, null words, a database's escapes and a spreadsheet's damage.

use super::rig::{Rig, TIMESTAMP, file, record};

const TEXT: &str = r#"["null", "string"]"#;
const NUMBER: &str = r#"["null", "int"]"#;
const MONEY: &str = r#"{"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}"#;

/// Reads the column `v` of a table into a field of this type.
fn column(ty: &str) -> Rig {
    Rig::field(ty, r#""{{v}}""#)
}

#[test]
fn a_quoted_cell_is_text_where_text_can_stand() {
    let table = "k,v\n1,\"\"\n2,\n3,\"NULL\"\n4,NULL\n";
    column(TEXT).gives(table, &[r#""""#, "null", r#""NULL""#, "null"]);
    column(NUMBER).gives(table, &["null"; 4]);
    column(r#""int", "default": 7"#).gives("k,v\n1,\"\"\n", &["7"]);
    column(r#"["null", "bytes"]"#).gives("k,v\n1,\"\"\n2,\n", &[r#""""#, "null"]);
    column(r#"["null", {"type": "enum", "name": "Region", "symbols": ["EU", "NA"]}]"#)
        .set("input.null_values", "[NA]")
        .gives(
            "k,v\n1,\"NA\"\n2,NA\n3,\"\"\n",
            &[r#""NA""#, "null", "null"],
        );
}

#[test]
fn quotes_mean_nothing_in_a_table_that_quotes_every_cell() {
    column(TEXT)
        .gives(
            "\"k\",\"v\"\n\"1\",\"\"\n\"\",\"\"\n\"2\",\"NULL\"\n",
            &["null", "null"],
        )
        .gives(
            "\"k\",\"v\"\r\n\"1\",\"\"\r\n\"2\",\r\n",
            &[r#""""#, "null"],
        )
        .gives("k,v\n\"1\",\"\"\n\"\",\"\"\n", &[r#""""#, r#""""#]);
}

#[test]
fn a_template_reads_a_quoted_cell_as_its_field_would() {
    for (ty, template, expected) in [
        (TEXT, r#""{{default v 'none'}}""#, r#""""#),
        (TEXT, r#""<{{v}}>""#, r#""<>""#),
        (TEXT, r#""{{upper v}}""#, r#""""#),
        (
            TEXT,
            r#"{$match: "{{v}}", $cases: {null: missing, "": empty}}"#,
            r#""empty""#,
        ),
        (NUMBER, r#""{{default v 7}}""#, "7"),
        (NUMBER, r#""{{trim v}}""#, "null"),
        (NUMBER, r#"{$value: "{{v}}", $min: 0}"#, "null"),
        (NUMBER, r#""{{v.inner}}""#, "null"),
        ("boolean", r#""{{lt v 5}}""#, "false"),
        (
            &format!(r#"["null", {TIMESTAMP}]"#),
            r#""{{time v unit='s'}}""#,
            "null",
        ),
        (
            r#"["null", {"type": "array", "items": "int"}]"#,
            r#"{$each: "{{v}}"}"#,
            "null",
        ),
    ] {
        Rig::field(ty, template).gives("k,v\n1,\"\"\n", &[expected]);
    }
}

#[test]
fn a_table_that_shows_how_it_writes_null_has_text_in_the_other_spellings() {
    let (empty, word) = (r#""""#, r#""NULL""#);
    column(TEXT)
        .gives(
            "k,v\n1,NULL\n2,\\N\n3,\n4,\"\"\n",
            &[word, r#""\\N""#, "null", empty],
        )
        .gives("k,v\n1,NULL\n2,\"NULL\"\n3,\n", &["null", word, empty])
        .gives("k\tv\n1\t\n2\tNULL\n", &[empty, "null"])
        .gives(
            "k\tv\n1\t\n2\tNULL\n3\t\\N\n4\t\\\\N\n",
            &[empty, word, "null", r#""\\N""#],
        )
        .gives("k\tv\n\t\n1\t\\N\n", &[empty, "null"])
        .gives("k\tv\n1\t\n\t\n2\tx\n", &["null", r#""x""#]);
    column(NUMBER).gives("k\tv\n1\t\n2\tNULL\n3\t\\N\n", &["null"; 3]);
    column(TEXT)
        .set("input.backslash", "escape")
        .gives("k\tv\n1\t\n", &[empty]);
    column(TEXT)
        .set("input.null_values", "[NULL_, 'NULL']")
        .gives("k,v\n1,NULL\n2,\n3,\"\"\n", &["null", "null", empty]);
}

#[test]
fn a_databases_text_format_has_escapes_and_no_quotes() {
    column(TEXT)
        .gives(
            "k\tv\n1\t\\b\\f\\n\\r\\t\\v\\\\\n2\t\\N\n",
            &[r#""\b\f\n\r\t\u000b\\""#, "null"],
        )
        .gives("k\tv\n1\ta\r\\nb\\0\n", &[r#""a\r\nb\u0000""#])
        .gives(
            "k\tv\n1\t\"big\n2\tNULL\n3\t5\"\n",
            &[r#""\"big""#, "null", r#""5\"""#],
        )
        .gives("k\tv\n1\t\"\"\n2\t\\N\n", &[r#""\"\"""#, "null"])
        .gives(
            "v\ntwo\\nlines\nSmith, J\n\\N\n\n",
            &[r#""two\nlines""#, r#""Smith, J""#, "null", r#""""#],
        );
    column(MONEY).reads(file("k\tv\nNULL\t1.500\n"), &[r#""1.50""#]);
}

#[test]
fn a_table_that_may_be_a_databases_or_not_stops_the_run_and_names_the_setting() {
    for table in [
        "v\ntwo\\nlines\n",
        "k\tv\n1\tC:\\files\n2\tNULL\n",
        "k\tv\r\n1\ttwo\\nlines\r\n2\tNULL\r\n",
        "k,v\n1,two\\\nlines\n2,\\N\n",
        "k\tv\n1\ttwo\\\nlines\n2\t\\N\n",
        "k\tv\n1\t\"big\n2\t5\"\n",
        "k\tv\n1\tends\r\n2\tNULL\n",
        "k\tv\nNULL\ttwo\nlines\n",
        "k\tv\n\\N\t\"a\"\"b\"\n",
        "k\tv\n1\t\"\"\n2\tNULL\n",
    ] {
        column(TEXT).gives(table, &["stop: input.backslash"]);
    }
    column(TEXT)
        .set("input.backslash", "escape")
        .gives("k\tv\n1\tends\r\n", &[r#""ends\r""#]);
    column(TEXT).set("input.backslash", "text").gives(
        "k\tv\n1\tends\r\n2\t\"a\n3\tb\"\n",
        &[r#""ends""#, r#""a\n3\tb""#],
    );
}

#[test]
fn postgresqls_arrays_are_lists() {
    let tags = format!(r#"{{"type": "array", "items": {TEXT}}}"#);
    let table = "k\tv\n\\N\t{a,\"b c\",NULL,\"NULL\",\"\",\"q\\\\\"\\\\\\\\\"}\n2\t{}\n3\t{a,b\n4\t[0:1]={a,b}\n";
    let first = r#"["a","b c",null,"NULL","","q\"\\"]"#;
    column(&tags).gives(
        table,
        &[
            first,
            "[]",
            "dead: expected a list",
            "dead: expected a list",
        ],
    );
    column(r#"["null", "int", {"type": "array", "items": {"type": "array", "items": "int"}}]"#)
        .gives("k;v\n1;{{1,2},{3,4}}\n2;{}\n", &["[[1,2],[3,4]]", "[]"]);
    Rig::field("string", r#"{$each: "{{v}}", $join: "+"}"#)
        .gives("k;v\n1;{a,b}\n2;{}\n", &[r#""a+b""#, r#""""#]);
    column("string").gives("k;v\n1;{a,b}\n", &[r#""{a,b}""#]);
}

#[test]
fn a_number_that_lost_its_digits_fits_only_a_float() {
    for cell in [
        "9.91214E+15",
        "\"9.91214E+15\"",
        "9,91214E+15",
        "-1E+11",
        " 1.23456789012346E+017",
        "1.23457e+06",
    ] {
        let table = format!("k;v\n1;{cell}\n");
        for ty in [
            "long",
            "string",
            MONEY,
            TIMESTAMP,
            TEXT,
            r#"["long", "double"]"#,
        ] {
            column(ty).gives(&table, &["dead: was rounded by a spreadsheet"]);
        }
    }
    column("long").gives(
        "v\n1e+05\n1.2e+07\n1.5E+3\n1.23456789012E+11\n",
        &["100000", "12000000", "1500", "123456789012"],
    );
    column("string").gives(
        "v\n12E3\nLINE+15\n#1\n",
        &[r#""12E3""#, r#""LINE+15""#, r##""#1""##],
    );
    Rig::field(
        r#"["null", "double"]"#,
        r#"{$value: "{{trim v}}", $min: 0}"#,
    )
    .gives("v\n6.02214E+23\n", &["6.02214e+23"]);
    column("long").gives(r#"{"v": "9.91214E+15"}"#, &["9912140000000000"]);
}

#[test]
fn a_spreadsheets_error_is_refused_by_whatever_reads_it() {
    for cell in [
        "#N/A",
        "\"#REF!\"",
        "#DIV/0!",
        "#NAME?",
        "#WERT!",
        "########",
        "Err:502",
    ] {
        column("string").gives(
            format!("k,v\n1,{cell}\n"),
            &["dead: is a spreadsheet's error"],
        );
    }
    for template in [
        r#""x-{{v}}""#,
        r#""{{lower v}}""#,
        r#""{{replace v '/' ''}}""#,
        r#""{{default v 'x'}}""#,
        r#""{{len v}}""#,
        r#""{{#if v}}a{{else}}b{{/if}}""#,
        r#""{{eq v 'a'}}""#,
        r#"{$match: "{{v}}", $cases: {a: b}, $else: c}"#,
    ] {
        Rig::field("string", template)
            .gives("k,v\n1,#N/A\n", &["dead: #N/A is a spreadsheet's error"]);
    }
    column("double").gives("k,v\n1,#N/A\n", &["dead: is a spreadsheet's error"]);
    column("string")
        .gives("k,v\n#N/A,a\n", &[r#""a""#])
        .gives(r##"{"v": "#N/A"}"##, &[r##""#N/A""##]);
    column(TEXT)
        .set("input.null_values", "['#N/A']")
        .gives("k,v\n1,#N/A\n", &["null"]);
}

#[test]
fn an_empty_cell_in_a_required_field_says_so() {
    for ty in [
        "float",
        TIMESTAMP,
        r#"["int", "boolean"]"#,
        &record("Inner", &[("a", "int")]),
    ] {
        column(ty).gives(
            "k,v\n1,\n2,\"\"\n",
            &["dead: field v: the field is required, but its cell is empty"; 2],
        );
    }
}
