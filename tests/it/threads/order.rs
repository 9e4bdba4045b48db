//! What depends on the order of a file's records: lines, evidence, errors that end it, and resumes.

use std::io::Write;

use avropub::{Input, Publisher};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Trace;
use crate::fanout::{Shop, texts};
use crate::records::random::seeded;
use crate::records::rig::{DATE, Rig, TIMESTAMP, record};
use crate::support::{block_on, json_lines};

const ROWS: usize = 3000;
const COLUMNS: [&str; 6] = ["n", "x", "day", "at", "note", "pad"];

type Row = [String; 6];

fn rig() -> Rig {
    let fields = [
        ("id", "string"),
        ("n", "int"),
        ("x", "double"),
        ("day", DATE),
        ("at", TIMESTAMP),
        ("note", "string"),
    ];
    let builder = r#"fields:
  {id: "{{@uuid}}", n: "{{n}}", x: "{{x}}", day: "{{day}}", at: "{{at}}", note: "{{note}}"}"#;
    Rig::new(&record("R", &fields), builder).set("input.timezone", "Europe/London")
}

/// The proofs of both conventions come long after the survey, and values that need or contradict
/// them come right after those. One late time has no zone.
fn rows(seed: u64) -> Vec<Row> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let [comma_from, day_from, zoneless] = [(); 3].map(|()| rng.usize(1500..ROWS - 100));
    let mut rows = Vec::new();
    for number in 0..ROWS {
        let n = match rng.usize(..60) {
            0 => "many".to_owned(),
            _ => number.to_string(),
        };
        let x = match number.checked_sub(comma_from) {
            Some(since) => ["1,5", "1,500", "1.5"][since.saturating_sub(9) % 3],
            None => "7",
        };
        let day = match number.checked_sub(day_from) {
            Some(since) => ["25/01/2026", "02/01/2026", "01/25/2026"][since.saturating_sub(9) % 3],
            None => "2026-01-02",
        };
        let at = match number.checked_sub(zoneless) {
            Some(0..10) => "2026-07-01 10:00:00",
            _ => "2026-07-01T10:00:00Z",
        };
        let note = ["plain", "two\nlines", "a \"quote\";\r\nand é"][rng.usize(..3)];
        let pad = "p".repeat(rng.usize(1..900));
        rows.push([&n, x, day, at, note, &pad].map(str::to_owned));
    }
    rows
}

fn object(row: &Row) -> Value {
    COLUMNS.into_iter().zip(row.clone()).collect()
}

/// With blank lines, lines that are no JSON, and lines that are no UTF-8.
fn as_lines(rows: &[Row]) -> Vec<u8> {
    let mut text = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        writeln!(text, "{}", object(row)).unwrap();
        match number % 211 {
            50 => text.extend(b"\r\n\n"),
            100 => text.extend(b"{\"n\": \n"),
            150 => text.extend(b"{\"n\": \"\xff\"}\n"),
            _ => {}
        }
    }
    text
}

/// With line breaks in quotes, and repeats of the header.
fn as_table(rows: &[Row]) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(b';')
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    for (number, row) in rows.iter().enumerate() {
        if number % 401 == 0 {
            writer.write_record(COLUMNS).unwrap();
        }
        writer.write_record(row).unwrap();
    }
    writer.into_inner().unwrap()
}

fn as_array(rows: &[Row]) -> String {
    serde_json::to_string_pretty(&rows.iter().map(object).collect::<Vec<_>>()).unwrap()
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    packer.write_all(text).unwrap();
    packer.finish().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded(2) })]

    #[test]
    fn bad_records_line_breaks_and_late_evidence_give_what_one_thread_gives(seed: u64) {
        let rows = rows(seed);
        let (lines, table, array) = (as_lines(&rows), as_table(&rows), as_array(&rows));
        // Each file settles its own conventions.
        let files = [&table[..], &lines, array.as_bytes()];
        let trace = Trace::on_any_threads(&rig().config(), "k", &files);
        prop_assert_eq!(&trace.stop, &None);
        prop_assert!(trace.results.len() > 3 * ROWS);
        prop_assert!(trace.count("this input is read with a decimal comma") > 30);
        prop_assert!(trace.count("this input is read with the day first") > 30);
        prop_assert!(trace.lines_passed_over > 20 && trace.zone_applied);
    }
}

#[test]
fn an_error_that_ends_a_file_comes_after_the_same_records() {
    let rows = rows(1);
    let mut two_readings = rows.clone();
    two_readings[1450][0] = "1450".to_owned();
    two_readings[1450][2] = "03/04/2026".to_owned();
    let array = as_array(&rows);
    let middle = array.len() / 2;
    let broken = |with: &str| array[..middle].to_owned() + &array[middle..].replacen("},", with, 1);
    let packed = gzip(&as_lines(&rows));
    for (text, error) in [
        (as_lines(&two_readings), "may have the day first"),
        (broken(",},").into_bytes(), "file 0"),
        (broken("}").into_bytes(), "expected `,` or `]`"),
    ] {
        let trace = Trace::on_any_threads(&rig().config(), "k", &[&text, b"{}"]);
        assert!(trace.stop.expect(error).contains(error), "{error}");
        assert!((1400..1700).contains(&trace.results.len()));
    }
    let cut_short = &packed[..packed.len() * 3 / 4];
    let trace = Trace::on_any_threads(&rig().config(), "k", &[cut_short]);
    assert!(trace.stop.is_some() && trace.results.is_empty());
    let trace = Trace::on_any_threads(&rig().config(), "k", &[&packed]);
    assert!(trace.stop.is_none() && trace.results.len() > ROWS);
}

#[test]
fn a_large_file_whose_first_hundred_records_fail_is_the_wrong_file() {
    let mut rows = rows(2);
    for row in &mut rows[..100] {
        row[0] = "many".to_owned();
        row[5] = "p".repeat(20_000);
    }
    let trace = Trace::on_any_threads(&rig().config(), "k", &[&as_table(&rows)]);
    assert!(trace.stop.unwrap().contains("first 100 records all failed"));
    assert_eq!(trace.results.len(), 100);
}

/// Publishes payments until so many have outcomes, and returns how many had when it ended.
fn publish_payments(shop: &Shop, stop_after: u64) -> u64 {
    let publisher = block_on(Publisher::open(shop.project.config())).unwrap();
    let file = Input::file(shop.project.path("in.jsonl")).unwrap();
    let enough = tokio::sync::Notify::new();
    let run = publisher.run("payment", vec![file]).resume(true);
    let run = run.until(enough.notified()).watch(|progress| {
        if progress.counts.read >= stop_after {
            enough.notify_one();
        }
    });
    let summary = block_on(run.finish());
    block_on(publisher.close()).unwrap();
    assert!(summary.stop.is_none(), "{:?}", summary.stop);
    summary.resumed_after + summary.counts.read
}

#[test]
fn a_stopped_run_resumes_at_the_first_record_with_no_outcome() {
    const COUNT: u64 = 7000;
    let shop = Shop::local();
    let settings = "{threads: 8, max_in_flight: 1000}";
    shop.project.configure("producer", settings);
    let is_bad = |id: &u64| id % 500 == 499;
    let payment = |id| {
        let amount = if is_bad(&id) { 101 } else { 1 };
        json!({"id": id, "amount": amount, "pad": "p".repeat(600)})
    };
    let payments = json_lines((0..COUNT).map(payment));
    shop.project.write("in.jsonl", payments);

    assert!((2000..COUNT).contains(&publish_payments(&shop, 2000)));
    assert_eq!(publish_payments(&shop, u64::MAX), COUNT);

    let good = (0..COUNT).filter(|id| !is_bad(id));
    let expected: Vec<String> = good.map(|id| format!("payment {id}")).collect();
    assert!(texts(&shop.take()) == expected);
    let line_of = |letter: &Value| -> u64 {
        let source = letter["source"].as_str().unwrap();
        source.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let mut lines: Vec<u64> = shop.letters().iter().map(line_of).collect();
    lines.sort_unstable();
    assert_eq!(lines, (500..=COUNT).step_by(500).collect::<Vec<_>>());
}

#[test]
fn every_record_before_a_damaged_block_is_given() {
    const MARKER: [u8; 16] = [7; 16];
    let mut file = [&b"Obj\x01\x02\x16avro.schema\x10\"string\"\0"[..], &MARKER].concat();
    for number in 0..25_000 {
        // A block of one text of 60 bytes.
        file.extend([2, 122, 120]);
        write!(file, "{number:060}").unwrap();
        file.extend(if number == 23_456 { [8; 16] } else { MARKER });
    }
    let rig = Rig::field("string", "'{{this}}'");
    let trace = Trace::on_any_threads(&rig.config(), "k", &[&file]);
    assert!(trace.stop.unwrap().contains("is damaged"));
    assert_eq!(trace.results.len(), 23_456);
}
