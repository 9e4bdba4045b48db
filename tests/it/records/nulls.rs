//! Tables that leave open how they write null and quotes, or that show it only late.

use super::rig::{Rig, file, pipe, record};

const TEXT: &str = r#"["null", "string"]"#;
const NUMBER: &str = r#"["null", "int"]"#;

fn notes() -> Rig {
    Rig::field(TEXT, r#""{{v}}""#)
}

#[test]
fn two_spellings_of_null_are_refused_where_a_cell_may_be_text() {
    for table in [
        "k,v\n1,NULL\n2,\n",
        "k,v\n1,\\N\n2,\n",
        "k,v\n1,NULL\n2,\\N\n",
        "k,v\n,NULL\n",
        "k,v\nNULL,\n",
        "k\tv\r\n1\tNULL\r\n2\t\r\n",
    ] {
        notes().gives(table, &["stop: input.null_values"]);
    }
    for template in [r#""{{v}}""#, r#""{{default v 'none'}}""#] {
        Rig::field("string", template).gives("k,v\n,NULL\n", &["stop: input.null_values"]);
    }
}

#[test]
fn two_spellings_of_null_need_no_setting_where_both_readings_give_one_message() {
    let table = "name,n\n,NULL\nb,\n";
    Rig::through(&[("name", "string"), ("n", NUMBER)]).gives(
        table,
        &[r#"{"name":"","n":null}"#, r#"{"name":"b","n":null}"#],
    );
    Rig::field("int", r#""{{default n 7}}""#).gives(table, &["7", "7"]);
    let schema = record("R", &[("id", "string"), ("n", NUMBER)]);
    let with_ids = Rig::new(&schema, r#"fields: {id: "{{@uuid}}", n: "{{n}}"}"#);
    assert_eq!(with_ids.messages(table).len(), 2);
}

#[test]
fn the_setting_says_which_spelling_is_null() {
    for (setting, expected) in [
        ("['NULL']", ["null", r#""""#]),
        ("['']", [r#""NULL""#, "null"]),
        ("[]", [r#""NULL""#, "null"]),
        ("['NULL', '']", ["null", "null"]),
    ] {
        let rig = notes().set("input.null_values", setting);
        rig.gives("k,v\n1,NULL\n2,\n", &expected);
    }
    let flagged = notes()
        .project
        .pipe("encode k --null-values=", "k,v\n1,NULL\n2,\n");
    assert!(
        flagged
            .exits(0)
            .bytes
            .windows(4)
            .any(|text| text == b"NULL")
    );
}

#[test]
fn csvs_quotes_beside_mysqls_null_are_refused_unless_the_rows_need_them() {
    let doubled = "k\tv\n1\t\"a\"\"b\"\n2\tNULL\n";
    notes()
        .gives(doubled, &["stop: input.backslash"])
        .gives("v\n\"a\"\nNULL\n", &["stop: input.backslash"])
        .gives("k\tv\n1\t\"a\tb\"\n2\tNULL\n", &[r#""a\tb""#, "null"])
        .gives("k\tv\n1\t\"a\"\"b\"\n", &[r#""a\"b""#]);
    notes()
        .set("input.backslash", "escape")
        .gives(doubled, &[r#""\"a\"\"b\"""#, "null"]);
    notes()
        .set("input.backslash", "text")
        .gives(doubled, &[r#""a\"b""#, "null"]);
}

#[test]
fn a_pipe_stops_if_it_has_sent_an_empty_cell_as_null_and_then_shows_a_null_word() {
    for table in ["k,v\n1,\n2,\\N\n", "k,v\n1,\nNULL,a\n"] {
        notes().reads(pipe(table), &["null", "stop: input.null_values"]);
    }
}

/// A table with so many rows of filling that `late` is neither in the first rows nor in the first
/// bytes that are read.
fn long_table(start: &str, late: &str) -> String {
    let filling = match start.as_bytes() {
        [b'"', ..] => format!("\"{}\",\"x\"\n", "k".repeat(150)),
        [_, b'\t', ..] => format!("{}\tx\n", "k".repeat(150)),
        _ => format!("{},x\n", "k".repeat(150)),
    };
    format!("{start}{}{late}", filling.repeat(1100))
}

#[test]
fn a_late_row_that_contradicts_the_first_rows_stops_the_run() {
    let rig = notes();
    for (start, late, advice) in [
        ("k,v\n1,\n", "2,\\N\n", "input.null_values"),
        ("k,v\n1,\n", "NULL,a\n", "input.null_values"),
        ("k,v\n1,NULL\n", "2,\n", "input.null_values"),
        ("k,v\n1,NULL\n", ",a\n", "input.null_values"),
        ("k,v\n1,NULL\n", "2,\\N\n", "input.null_values"),
        ("k,v\n1,a\\nb\n", "2,\\N\n", "input.backslash"),
        ("k\tv\n1\t\n", "2\tNULL\n", "input.backslash"),
        ("k\tv\n1\t\"a\"\n", "2\t\\N\n", "input.backslash"),
        ("k\tv\n1\tNULL\n", "2\t\\N\n", "input.null_values"),
        ("k\tv\n1\tNULL\n", "2\t\"a\"\"b\"\n", "input.backslash"),
        ("k\tv\n1\tNULL\n", "2\t\"two\nlines\"\n", "input.backslash"),
        ("k\tv\n1\tNULL\n", "2\tC:\\files\n", "input.backslash"),
        ("k\tv\n1\ta\n", "2\t\"big\n3\t5\"\n", "input.backslash"),
        ("k\tv\n1\ta\n", "2\ta\rb\n", "input.backslash"),
        ("\"k\",\"v\"\n\"1\",\"\"\n", "\"2\",\n", "to the top"),
    ] {
        let table = long_table(start, late);
        let piped = avropub::Input::reader("in", std::io::Cursor::new(table.clone()));
        for input in [file(&table), piped] {
            let outcomes = rig.outcomes(input);
            let last = outcomes.last().unwrap();
            let is_stop = last.starts_with("stop: in line 1103") && last.contains(advice);
            assert!(is_stop, "{start:?} and {late:?} gave {last}");
        }
    }
}

#[test]
fn two_late_rows_that_contradict_each_other_stop_the_run() {
    for late in ["1,\n2,NULL\n", "1,NULL\n2,\n"] {
        let outcomes = notes().outcomes(file(long_table("k,v\n", late)));
        assert!(outcomes[1101].contains("input.null_values"), "{late:?}");
    }
}

#[test]
fn a_late_row_that_changes_no_cells_meaning_is_read() {
    let rig = notes();
    for (start, late, expected) in [
        ("k,v\n1,a\n", "2,NULL\n", "null"),
        ("k,v\n1,\n", "2,\"\"\n", r#""""#),
        ("k,v\n1,\n", "2,NULLABLE\n", r#""NULLABLE""#),
        ("k,v\n,\"\"\n", "2,NULL\n", r#""NULL""#),
        ("k\tv\n1\ta\n", "2\t\\N\n", "null"),
        ("k\tv\n1\ta\n", "2\ta\r\n", r#""a""#),
        ("k\tv\n1\t\\N\n", "2\tNULL\n", r#""NULL""#),
        ("k\tv\n1\tNULL\n", "2\t5\" disk\n", r#""5\" disk""#),
        ("\"k\",\"v\"\n\"1\",\"a\"\n", "\"2\",\n", "null"),
    ] {
        let outcomes = rig.outcomes(file(long_table(start, late)));
        assert_eq!(outcomes.len(), 1102, "{start:?} and {late:?}");
        assert_eq!(outcomes[1101], format!(r#"{{"v":{expected}}}"#));
    }
}
