//! `docs/tutorial.md`, followed from top to bottom against a real broker.

use std::path::Path;
use std::process::Command;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;

use crate::support::broker::{Topology, shared_port, url};
use crate::support::{Project, repository};

/// The only thing in the tutorial that the test changes.
const BROKER_URL: &str = "amqp://guest:guest@localhost:5672";

/// The contents of the page's fenced blocks in this language, joined.
fn blocks(page: &str, language: &str) -> String {
    let mut joined = String::new();
    for rest in page.split(&format!("```{language}\n")).skip(1) {
        joined += rest.split_once("```").unwrap().0;
    }
    joined
}

/// Runs a script that stops at its first failure. Returns its output and errors, in their order.
fn run(project: &Project, script: &str) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_avropub")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let output = Command::new("sh")
        .args(["-ec", &format!("exec 2>&1\n{script}")])
        .current_dir(project.path(""))
        .env_clear()
        .env("PATH", path)
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}");
    printed
}

/// `…` in the line that the page shows stands for any text.
fn is_shown_as(line: &str, shown: &str) -> bool {
    match shown.split_once('…') {
        Some((start, end)) => line.starts_with(start) && line.ends_with(end),
        None => line == shown,
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_tutorial_prints_what_it_shows_and_ends_with_messages_on_the_broker() {
    let page = std::fs::read_to_string(repository("docs/tutorial.md")).unwrap();
    let script = blocks(&page, "sh");
    assert!(script.contains(BROKER_URL));
    let project = Project::empty();
    let printed = run(&project, &script.replace(BROKER_URL, &url(shared_port())));
    let queue = Topology {
        name: "orders".to_owned(),
        ..Topology::named(shared_port())
    };
    let deliveries = queue.drain();

    let mut lines = printed.lines();
    for shown in blocks(&page, "text").lines() {
        assert!(
            lines.any(|line| is_shown_as(line, shown)),
            "expected {shown} in:\n{printed}"
        );
    }

    assert_eq!(deliveries.len(), 2);
    let schema = Schema::parse_str(&project.read("order.avsc")).unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    // The marker and the schema's fingerprint, as fastavro computes it.
    let header = [0xc3, 0x01, 74, 147, 14, 113, 190, 146, 230, 116];
    let mut datum = deliveries[0].data.strip_prefix(&header).unwrap();
    let first = reader.read_value(&mut datum);
    let expected = Avro::Record(vec![
        ("id".into(), Avro::Long(1001)),
        ("customer".into(), Avro::String("Harbour Cafe".into())),
        ("quantity".into(), Avro::Int(3)),
        ("placedAt".into(), Avro::TimestampMillis(1_772_442_900_000)),
    ]);
    assert_eq!(first.unwrap(), expected);
}
