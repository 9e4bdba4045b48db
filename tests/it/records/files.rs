//! The forms in which records are saved, each read as a file and as a pipe.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::random::seeded;
use super::rig::{Rig, file, pipe, record};

const TWO: [&str; 2] = [r#"{"name":"é","n":1}"#, r#"{"name":"b","n":2}"#];

fn rig() -> Rig {
    let schema = record("R", &[("name", "string"), ("n", "int")]);
    Rig::new(&schema, r#"fields: {name: "{{sample_name}}", n: "{{n}}"}"#)
}

#[test]
fn every_form_of_json_gives_the_same_records() {
    let rig = rig();
    for form in [
        "A\nB",
        "\u{feff}A\r\n\r\nB\r\n",
        "[A,B]",
        " [\n A,\n B\n]\n",
        "AB",
        "A B\n",
        "[A]\n[B]",
        "\nA\rB\r",
    ] {
        let lines = form
            .replace('A', r#"{"sample_name": "é", "n": 1}"#)
            .replace('B', r#"{"n": 2, "sample_name": "b"}"#);
        rig.gives(&lines, &TWO)
            .gives(lines.replace(", ", ",\n  "), &TWO);
    }
    rig.gives("", &[])
        .gives("[]", &[])
        .gives("sample_name,n\n", &[]);
}

#[test]
fn a_broken_line_is_one_dead_record_and_other_broken_json_stops_the_run() {
    let (good, fine) = (r#"{"sample_name": "b", "n": 2}"#, TWO[1]);
    rig()
        .gives(
            format!("{good}\n{{\"n\": \n{good}\n"),
            &[fine, "dead: in line 2: broken JSON", fine],
        )
        .gives(
            format!("{{\"n\": oops}}\n{good}\n"),
            &["dead: in line 1: broken JSON", fine],
        )
        .gives(
            format!("[{good},\n{{\"n\": oops}},\n{good}]"),
            &[fine, "stop: in line 2: broken JSON"],
        )
        .gives(
            format!("[{good},\n{good}"),
            &[fine, fine, "stop: ends before"],
        )
        .gives(format!("[{good}, 5]"), &[fine, "dead: expected an object"])
        .gives(
            format!("// export\n[\n{good}\n]"),
            &["stop: in line 1: broken JSON"],
        );
}

#[test]
fn every_form_of_table_gives_the_same_records() {
    let rig = rig();
    for form in [
        "sample_name,n\né,1\nb,2",
        "\u{feff}N;Sample Name\r\n1;é\r\n\r\n;\r\n2;b\r\n",
        "sample_name\tn\ré\t1\rb\t2\r",
        "sep=^\nsample_name^n\né^1\nb^2\n",
        "Report, August\n[draft]\n\nextra,SAMPLE-NAME,n\nx,é,1\n,b,2\n",
        "\"sample_name\",\"n\"\n\"é\",\"1\"\n\"b\",\"2\"\n",
        "\"Sample\nName\",n\né,1\nb,2\n",
        "sample_name, n\né, 1\n b, 2\n",
        "sample_name,n\r\né,1,\r\nb,2,\r\n",
        "sample_name,n,\né,1,\nsample_name,n,\nb,2,\n",
        "| sample_name | n |\n|---|---|\n| é | 1 |\n| b | 2 |\n",
    ] {
        let utf16 = form
            .trim_start_matches('\u{feff}')
            .encode_utf16()
            .flat_map(u16::to_be_bytes);
        rig.gives(form, &TWO).gives(
            [0xfe, 0xff].into_iter().chain(utf16).collect::<Vec<u8>>(),
            &TWO,
        );
    }
}

#[test]
fn a_row_that_does_not_fit_its_header_is_dead_and_the_next_is_read() {
    let rig = rig();
    for (row, why) in [
        ("a,b,3", "got 3; a cell that holds"),
        ("a", "expected 2 cells"),
        ("\"a,3", "not closed"),
    ] {
        rig.gives(
            format!("sample_name,n\n{row}\nb,2\n"),
            &[&format!("dead: {why}"), TWO[1]],
        );
    }
    let after_two_lines = "sample_name,n\r\n\"a\r\nb\",1\r\nc,x\r\n";
    rig.gives(
        after_two_lines,
        &[r#"{"name":"a\r\nb","n":1}"#, "dead: in line 4: field n"],
    );
}

#[test]
fn a_shifted_first_row_is_not_taken_for_one_with_a_spare_separator() {
    rig().gives(
        "n,sample_name,note\n1,Smith, John,\n2,b,\n",
        &["dead: got 4", TWO[1]],
    );
}

#[test]
fn a_databases_table_keeps_the_quotes_in_its_text() {
    rig().gives(
        "sample_name\tn\tx\n\"a\"\t1\tNULL\n\"b\" c\t2\t\n",
        &[r#"{"name":"\"a\"","n":1}"#, r#"{"name":"\"b\" c","n":2}"#],
    );
}

#[test]
fn a_missing_or_doubled_column_is_one_error_before_any_record() {
    rig()
        .gives(
            "sample_nmae,n\na,1\n",
            &[r#"stop: no column sample_name (did you mean "sample_nmae"?)"#],
        )
        .gives("sample_name,n,n\na,1,2\n", &["stop: columns 2 and 3"]);
    let rig = rig();
    rig.project.write("good.csv", "sample_name,n\na,1\n");
    rig.project.write("bad.csv", "sample_name\na\n");
    assert!(
        rig.project
            .run("encode k good.csv bad.csv")
            .exits(2)
            .says("bad.csv line 1")
            .bytes
            .is_empty()
    );
}

#[test]
fn another_encoding_is_named_and_never_guessed() {
    let latin = b"sample_name,n\n\xe9,1\nb,2\n";
    rig()
        .gives(latin, &["dead: input.encoding", TWO[1]])
        .gives(b"PK\x03\x04rest", &["stop: workbook"]);
    rig()
        .set("input.encoding", "windows-1252")
        .gives(latin, &TWO);
}

#[test]
fn an_input_whose_first_hundred_records_fail_is_the_wrong_file() {
    let outcomes = rig().outcomes(file("{}\n".repeat(150)));
    assert_eq!(outcomes.len(), 101);
    assert!(
        outcomes[100].contains("the wrong file"),
        "{}",
        outcomes[100]
    );
}

/// A short cell, mostly of characters that mean something in a table.
fn awkward_cell() -> impl Strategy<Value = String> {
    let alphabet: Vec<char> = "ab é,;|\t\"\"\r\n\\'-={[#".chars().collect();
    vec(select(alphabet), 0..6).prop_map(String::from_iter)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn tables_are_read_as_the_csv_crate_wrote_them(
        delimiter in select(b",;|\t".to_vec()),
        quotes in select(vec![csv::QuoteStyle::Necessary, csv::QuoteStyle::Always]),
        line_end in select(vec![csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]),
        rows in vec((awkward_cell(), awkward_cell()), 1..6),
    ) {
        let rig = Rig::through(&[("id", "int"), ("a", "string"), ("b", "string")])
            .set("input.backslash", "text");
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .quote_style(quotes)
            .terminator(line_end)
            .from_writer(Vec::new());
        writer.write_record(["id", "a", "b"]).unwrap();
        let mut expected = Vec::new();
        for (id, (a, b)) in rows.iter().enumerate() {
            writer.write_record([&id.to_string(), a, b]).unwrap();
            expected.push(format!(r#"{{"id":{id},"a":{},"b":{}}}"#, json!(a), json!(b)));
        }
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        prop_assert_eq!(&rig.outcomes(file(&text)), &expected, "{:?}", text);
        prop_assert_eq!(&rig.outcomes(pipe(&text)), &expected, "{:?}", text);
    }
}

#[test]
fn rows_above_a_later_and_fuller_header_are_not_taken_for_a_title() {
    let rig = Rig::through(&[("a", "string"), ("b", "int"), ("c", "int")]);
    rig.gives(
        "a,b\nx,1\ny,2\na,b,c\nw,4,5\n",
        &["stop: line 1: the table has no column c"],
    );
    rig.gives(
        "A,plate 1,B,7\n\na,b,c\nw,4,5\n",
        &[r#"{"a":"w","b":4,"c":5}"#],
    );
}

#[test]
fn a_record_that_is_read_whole_loses_no_column() {
    let schema = record(
        "R",
        &[
            ("id", "string"),
            ("all", r#"{"type": "map", "values": "string"}"#),
        ],
    );
    Rig::new(&schema, r#"fields: {id: "{{id}}", all: "{{this}}"}"#)
        .gives(
            "id,note,note\n1,a,b\n",
            &[r#"stop: two columns are named "note""#],
        )
        .gives(
            "id,,note\n1,,b\n2,a,b\n",
            &[
                r#"{"id":"1","all":{"id":"1","note":"b"}}"#,
                "dead: column 2 has no name",
            ],
        );
}
