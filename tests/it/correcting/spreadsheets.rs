//! `dlq export --csv`, and what comes back from an editor or a spreadsheet.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::{arrived, each, letters, samples};
use crate::fanout::Shop;
use crate::support::project::Ran;
use crate::support::{Project, json_lines};

/// Texts that a spreadsheet would run, convert or take for null.
const AT_RISK: [&str; 24] = [
    "=1+1",
    "+1",
    "-1+1",
    "@SUM(A1)",
    "\t=1",
    " =1",
    "007",
    "1.50",
    "12.5",
    "1e5",
    "12345678901234567890",
    "03/04/2026",
    "SEPT2",
    "10:30",
    "TRUE",
    "true",
    "'quoted",
    "''",
    "",
    "\"\"",
    "NULL",
    "two\nlines",
    "a,b;c",
    "Müller 日本",
];

/// An export, read by the csv crate.
struct Sheet(Vec<Vec<String>>);

impl Sheet {
    fn export(project: &Project) -> Sheet {
        Sheet::read(&project.run("dlq export --csv").exits(0).bytes)
    }

    fn read(bytes: &[u8]) -> Sheet {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .from_reader(bytes);
        Sheet(reader.into_deserialize().map(Result::unwrap).collect())
    }

    fn set(&mut self, row: usize, name: &str, cell: &str) {
        let column = self.0[0].iter().position(|known| known == name).unwrap();
        self.0[row][column] = cell.to_owned();
    }

    fn set_all(&mut self, name: &str, cell: &str) {
        for row in 1..self.0.len() {
            self.set(row, name, cell);
        }
    }

    fn text(&self, separator: u8) -> String {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(separator)
            .from_writer(Vec::new());
        for row in &self.0 {
            writer.write_record(row).unwrap();
        }
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    }

    fn send(&self, project: &Project, separator: u8) -> Ran {
        project.pipe("dlq retry --from - --json", self.text(separator))
    }
}

/// Makes a dead letter of each record, and gives the values that they have once `count` is 1.
fn bury(project: &Project, records: &[Value]) -> Vec<Value> {
    let with_count = |count: Value| {
        let mut lines = vec![json!({"count": 0})];
        for record in records {
            lines.push(record.clone());
            lines.last_mut().unwrap()["count"] = count.clone();
        }
        json_lines(lines)
    };
    project.pipe("publish k", with_count(json!(1))).exits(0);
    let expected = each(&arrived(project)[1..], "value");
    project.pipe("publish k", with_count(json!("x"))).exits(1);
    arrived(project);
    expected
}

fn records_at_risk() -> Vec<Value> {
    let mut records: Vec<Value> = AT_RISK
        .map(|text| json!({"name": text, "either": text}))
        .into();
    records.extend([
        json!({"name": null, "either": 7, "big": 9_007_199_254_740_993_u64, "size": 0.00001}),
        json!({"either": true, "size": -12.5, "day": "2026-03-04", "tags": ["=1", "007", ""]}),
    ]);
    records
}

#[test]
fn no_cell_is_a_formula_and_what_is_left_alone_comes_back_as_it_was() {
    let project = samples();
    let mut records = records_at_risk();
    let mut runner = TestRunner::deterministic();
    for _ in 0..300 {
        let text = "[-=+@'\",;0-9.eEé \t\r\n\\\\N#]{0,6}"
            .new_tree(&mut runner)
            .unwrap();
        records.push(json!({"name": text.current()}));
    }
    let expected = bury(&project, &records);

    let mut sheet = Sheet::export(&project);
    assert_eq!(sheet.0[0][0], "_dead_letter");
    for cell in sheet.0.iter().flatten() {
        let may_run = cell.trim_start().starts_with(['=', '+', '-', '@']);
        assert!(!may_run || cell.parse::<f64>().is_ok(), "{cell:?}");
    }
    sheet.set_all("count", "1");
    sheet.send(&project, b',').exits(0);
    assert_eq!(each(&arrived(&project), "value"), expected);
}

#[test]
#[ignore = "needs Gnumeric"]
fn a_file_that_a_real_spreadsheet_has_saved_comes_back_as_it_was() {
    let project = samples();
    let expected = bury(&project, &records_at_risk());
    project.write("export.csv", project.run("dlq export --csv").exits(0).bytes);
    for (from, to) in [("export.csv", "book.xlsx"), ("book.xlsx", "saved.csv")] {
        let mut gnumeric = std::process::Command::new("ssconvert");
        gnumeric
            .current_dir(project.path(""))
            .env("LC_ALL", "C.UTF-8");
        let output = gnumeric.args([from, to]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let mut sheet = Sheet::read(project.read("saved.csv").as_bytes());
    sheet.set_all("count", "1");
    sheet.send(&project, b',').exits(0);
    assert_eq!(each(&arrived(&project), "value"), expected);
}

#[test]
fn a_spreadsheets_own_spellings_and_file_forms_change_nothing() {
    let project = samples();
    let record = json!({"name": "é\nb", "size": 1.234, "either": true, "big": 12_345_678_901_u64});
    let expected = bury(&project, &[record]);
    let mut sheet = Sheet::export(&project);
    for (name, cell) in [
        ("count", "1"),
        ("name", "é\r\nb"),
        ("size", "1,234"),
        ("either", "TRUE"),
        ("big", "12345678901"),
    ] {
        sheet.set(1, name, cell);
    }
    let text = format!("\u{feff}{}", sheet.text(b';'));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.pipe("dlq retry --from -", utf16).exits(0);
    assert_eq!(each(&arrived(&project), "value"), expected);
}

#[test]
fn a_spreadsheets_damage_is_refused_by_name_and_changes_no_letter() {
    let cases = [
        ("name", json!("007"), "7"),
        ("name", json!("1.50"), "1.5"),
        ("name", json!("1e5"), "100000"),
        ("name", json!("true"), "TRUE"),
        ("name", json!("03/04/2026 08:15:30"), "3/4/2026 8:15"),
        ("name", json!("日本 1"), "?? 1"),
        ("name", json!("=A1"), "#NAME?"),
        ("big", json!(9_007_199_254_740_993_u64), "9007199254740990"),
        ("big", json!(9_007_199_254_740_993_u64), "9.0072E+15"),
        ("size", json!(2), "1,250"),
        ("size", json!(14_200), "14.200"),
    ];
    let project = samples();
    let records = cases.clone().map(|(name, value, _)| json!({name: value}));
    bury(&project, &records);
    let before = letters(&project);
    let mut sheet = Sheet::export(&project);
    sheet.set_all("count", "1");
    for (index, (name, _, cell)) in cases.iter().enumerate() {
        sheet.set(index + 1, name, cell);
    }
    let mut ran = sheet.send(&project, b';').exits(1);
    assert_eq!(ran.counts(), [0, 0, cases.len(), 0]);
    for (index, (name, ..)) in cases.iter().enumerate() {
        ran = ran.says(&format!(
            "row {}: dead letter {}: field {name}: ",
            index + 2,
            index + 1
        ));
    }
    assert_eq!(letters(&project), before);

    sheet.set(1, "name", "'7");
    sheet.send(&project, b';').exits(1);
    assert_eq!(arrived(&project)[0]["value"]["name"], "7");
    let latin1 = b"_dead_letter,name\n2,M\xfcller\n";
    project
        .pipe("dlq retry --from -", latin1)
        .exits(2)
        .says("save it as CSV UTF-8");
}

#[test]
fn empty_columns_are_passed_over_and_no_edit_is_lost_under_a_respelt_name() {
    let project = samples();
    bury(&project, &[json!({"name": "old"})]);
    let send = |table: &str| project.pipe("dlq retry --from -", table);
    send("_dead_letter,count, Name\n1,1,new\n")
        .exits(1)
        .says(r#"the column " Name" looks like its key "name""#);
    send("_dead_letter,count,\n1,1,new\n")
        .exits(2)
        .says("row 2: column 3 has a value and no name");
    assert_eq!(arrived(&project).len(), 0);

    send("_dead_letter,,count,name,\n  \n1,,1,new,\n").exits(0);
    assert_eq!(arrived(&project)[0]["value"]["name"], "new");
}

#[test]
fn new_cells_are_read_with_the_first_runs_date_order_and_decimal_mark() {
    let project = samples();
    let table = "name;count;size;day;either\na;1;0,5;25/12/2026;x\n\"\";x;1.250;03/04/2026;x\n;x;9;01/02/2026;x\n";
    project.write("rows.csv", table);
    project.run("publish k rows.csv").exits(1);
    arrived(&project);
    let mut sheet = Sheet::export(&project);
    sheet.set_all("count", "1");
    sheet.set(1, "either", "");
    sheet.set(2, "either", "\"\"");
    sheet.set(2, "size", "1,250");
    sheet.set(2, "day", "05/06/2026");
    sheet.send(&project, b',').exits(0);
    let values = each(&arrived(&project), "value");
    assert_eq!(each(&values, "name"), [json!(""), json!(null)]);
    assert_eq!(each(&values, "either"), [json!(null), json!("")]);
    assert_eq!(each(&values, "size"), [1250.0, 1.25]);
    assert_eq!(each(&values, "day"), ["2026-04-03", "2026-06-05"]);
}

#[test]
fn a_groups_rows_may_come_back_in_any_order_but_must_all_come_back() {
    let shop = Shop::local();
    let rows = "plate,well,volume\nP1,A1,1\nP1,A2,555\nP1,A3,3\n";
    shop.project.pipe("publish labware", rows).exits(1);
    let mut sheet = Sheet::export(&shop.project);
    assert_eq!(sheet.0[2][..5], ["1", "2 of 3", "P1", "A2", "555"]);
    sheet.set(2, "volume", "2");

    let first = sheet.0.remove(1);
    sheet
        .send(&shop.project, b',')
        .exits(1)
        .says("its row 1 of 3 is missing");
    sheet.0.push(first);
    sheet.send(&shop.project, b',').exits(0);
    let wells = shop.take()[0]["value"]["wells"].as_array().unwrap().clone();
    assert_eq!(each(&wells, "volume"), [1.0, 2.0, 3.0]);
}
