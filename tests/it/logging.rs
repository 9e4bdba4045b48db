//! What the command writes to standard error.

use serde_json::Value;

use crate::support::{Project, aliquot, json_lines};

const SUMMARY: &str = "1 read: 0 confirmed, 0 held, 1 dead";

/// Publishes one record that is refused, and returns the log.
fn log_of_a_dead_letter(rust_log: &str, arguments: &str) -> String {
    let mut project = Project::shipped();
    project.set_variable("RUST_LOG", rust_log);
    let mut record = aliquot(0);
    record["volume"] = (-1).into();
    let command = format!("publish-volumes {arguments}");
    project.pipe(&command, json_lines([record])).exits(1).err
}

#[test]
fn a_text_line_is_its_label_and_its_message_with_no_span_or_field() {
    let log = log_of_a_dead_letter("", "");
    let lines: Vec<&str> = log.lines().collect();
    assert!(
        lines[0].starts_with("error: standard input line 1"),
        "{log}"
    );
    assert!(lines[0].ends_with("got -1"), "{log}");
    assert!(lines[1].starts_with(SUMMARY), "{log}");
}

#[test]
fn the_summary_is_shown_at_any_log_level() {
    assert!(log_of_a_dead_letter("off", "").starts_with(SUMMARY));
    let debug = log_of_a_dead_letter("debug", "");
    assert!(debug.contains(SUMMARY), "{debug}");
    assert!(debug.contains("event=\"dead_lettered\""), "{debug}");
}

#[test]
fn a_json_line_has_its_time_level_message_and_fields_and_no_span() {
    let log = log_of_a_dead_letter("", "--log-format json");
    let line: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    let mut keys: Vec<&String> = line.as_object().unwrap().keys().collect();
    keys.sort();
    assert_eq!(
        keys,
        [
            "event",
            "key",
            "level",
            "message",
            "message_id",
            "timestamp"
        ]
    );
    assert_eq!(line["key"], "volume_tracking");
    let time = line["timestamp"].as_str().unwrap();
    assert!(time.parse::<jiff::Timestamp>().is_ok(), "{time}");
}
