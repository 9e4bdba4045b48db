//! No line of data vanishes, and no layout for the screen passes for a table.

use super::rig::{Rig, THROUGH, file, record};

const MAP: &str = r#"{"type": "map", "values": "string"}"#;

fn pairs() -> Rig {
    Rig::through(&[("id", "string"), ("note", "string")])
}

#[test]
fn a_layout_for_the_screen_is_refused_before_any_record_and_the_right_export_is_named() {
    for (layout, export) in [
        (" id | note \n----+------\n  1 | a\n", r"\copy"),
        (" id │ note \n────┼──────\n  1 │ a\n", r"\copy"),
        ("id|note\n1|a\n(1 row)\n", r"\copy"),
        ("id|note\n1|a\n2|b\n(2 Zeilen)\nid|note\n3|c\n", r"\copy"),
        ("-[ RECORD 1 ]\nid   | 1\nnote | a\n", r"\copy"),
        (
            "+----+------+\n| id | note |\n+----+------+\n|  1 | a    |\n+----+------+\n",
            "mysql --batch",
        ),
        (
            "*************************** 1. row ***************************\n  id: 1\nnote: a\n",
            "mysql --batch",
        ),
        ("id,note\r\n--,----\r\n1,a\r\n", "FOR JSON"),
        (
            "id         ,note \n-----------,-----\n          1,a    \n",
            "FOR JSON",
        ),
        (
            "id          note\n----------- ----\n          1 a\n",
            "FOR JSON",
        ),
    ] {
        let refusal = format!("stop: {export}");
        pairs().gives(layout, &[&refusal]);
        Rig::new(MAP, THROUGH).gives(layout, &[&refusal]);
    }
}

#[test]
fn a_row_count_at_the_end_of_a_long_file_is_found_before_any_record() {
    let table = format!("id,note\n{}\n(5000 rows affected)\n", "1,a\n".repeat(5000));
    let rig = pairs();
    rig.reads(file(&table), &["stop: sqlcmd"]);
    rig.project.write("long.csv", &table);
    assert!(
        rig.project
            .run("encode k long.csv")
            .exits(2)
            .says("(5000 rows affected)")
            .bytes
            .is_empty()
    );
    rig.project
        .pipe("encode k", &table)
        .exits(2)
        .says("(5000 rows affected)");
}

#[test]
fn dashes_are_a_rule_only_just_below_the_header() {
    let row = r#"{"id":"1","note":"a"}"#;
    pairs()
        .gives(
            "id,note\n---,---\n1,a\n===,===\n",
            &[row, r#"{"id":"===","note":"==="}"#],
        )
        .gives(
            "id,note\n-,-\n1,a\n--,----\n",
            &[
                r#"{"id":"-","note":"-"}"#,
                row,
                r#"{"id":"--","note":"----"}"#,
            ],
        )
        .gives("id,note\n1,a\n-------\n", &[row, "dead: expected 2 cells"]);
}

#[test]
fn lines_that_look_like_rows_are_never_taken_for_a_title() {
    let refusal = ["stop: may be part of the table"];
    pairs()
        .gives("1,a\n2,b\nid,note\n3,c\n", &refusal)
        .gives(
            "1,a,x\n\nid,note,\n3,c,\n",
            &["{\"id\":\"3\",\"note\":\"c\"}"],
        )
        .gives(
            "Operator,Ada\n\nid,note\n1,a\n",
            &[r#"{"id":"1","note":"a"}"#],
        );
    Rig::field("string", r#""{{v}}""#)
        .gives("a\nv\nb\n", &refusal)
        .gives("1,,a\n\nk,n,v\n2,,b\n", &refusal);
    Rig::new(MAP, THROUGH)
        .gives("name\nx\ny\nSmith, J\n", &refusal)
        .gives(
            "a,b\nx,y\nSmith, J,z\n",
            &[r#"{"a":"x","b":"y"}"#, "dead: got 3"],
        )
        .gives("Report\n\na,b\nx,y\n", &[r#"{"a":"x","b":"y"}"#]);
}

#[test]
fn a_first_line_that_names_none_of_the_templates_columns_is_no_header() {
    Rig::field("string", r#""{{default note 'none'}}""#)
        .gives("1,a\n2,b\n", &["stop: no column note"])
        .gives("a\nb\n", &["stop: no column note"]);
    Rig::field("string", r#""{{default note id 'none'}}""#).gives("id,x\n1,a\n", &[r#""1""#]);
}

#[test]
fn a_template_that_names_no_column_takes_no_id_or_date_for_a_header() {
    let refusal = ["stop: looks like a row"];
    Rig::new(MAP, THROUGH)
        .gives("1,a\n2,b\n", &refusal)
        .gives("2026-08-25;a\n2026-08-26;b\n", &refusal)
        .gives("\"1\",a\n2,b\n", &[r#"{"1":"2","a":"b"}"#]);
    Rig::field("string", "constant")
        .gives("1,a\n2,b\n", &refusal)
        .gives("name\nx\nSmith, J\n", &["stop: may be part of the table"]);
}

#[test]
fn in_a_table_of_one_column_a_blank_line_before_a_value_is_an_empty_cell() {
    Rig::through(&[("v", r#"["null", "string"]"#)])
        .gives(
            "v\n\na\n\n\nb\n\n\n",
            &["null", r#""a""#, "null", "null", r#""b""#],
        )
        .gives("v\r\na\r\n\r\nb\r\n", &[r#""a""#, "null", r#""b""#])
        .gives(
            "v\nv\n\"v\"\n",
            &["dead: may be a value or the header again", r#""v""#],
        );
}

#[test]
fn a_databases_row_of_empty_cells_is_a_record_if_it_can_be_one() {
    let table = "id\tnote\n\t\n1\tNULL\n";
    let note = ("note", r#"["null", "string"]"#);
    Rig::through(&[("id", "string"), note]).gives(
        table,
        &[r#"{"id":"","note":""}"#, r#"{"id":"1","note":null}"#],
    );
    Rig::through(&[("id", "int"), note])
        .project
        .pipe("encode k", table)
        .exits(0)
        .says("1 read")
        .says("passed over 1 line");
}

#[test]
fn json_lines_of_plain_values_are_records() {
    Rig::field("string", r#""{{this}}""#).gives("\"a\"\n\"b\"\n", &[r#""a""#, r#""b""#]);
    Rig::field("double", r#""{{this}}""#).gives("1.5\n2\n", &["1.5", "2.0"]);
    let either = format!(r#"["int", {}]"#, record("R", &[("id", "int")]));
    Rig::new(&either, THROUGH)
        .gives("1\n{\"id\": 2}\n3\n", &["1", r#"{"id":2}"#, "3"])
        .gives("id\n4\n", &[r#"{"id":4}"#]);
    Rig::new(MAP, THROUGH)
        .gives("1\n2\n", &["dead: an object"; 2])
        .gives("\"a\"\n\"b\"\n", &[r#"{"a":"b"}"#]);
}

#[test]
fn the_summary_counts_the_lines_that_held_no_record() {
    let rig = pairs();
    let table = "Report\r\n\r\nid,note\r\n---,---\r\n1,a\r\n,\r\nid,note\r\n2,b\r\n\r\n";
    rig.project.write("in.csv", table);
    rig.project.run("setup").exits(0);
    for command in [
        "encode k in.csv",
        "publish k in.csv --dry-run",
        "publish k in.csv",
    ] {
        rig.project
            .run(command)
            .exits(0)
            .says("2 read")
            .says("passed over 6 lines");
    }
    rig.project
        .pipe("publish k", table)
        .exits(0)
        .says("passed over 6 lines");
    assert!(
        !rig.project
            .pipe("encode k", "id,note\r\n1,a\r\n")
            .exits(0)
            .err
            .contains("passed over")
    );
}
