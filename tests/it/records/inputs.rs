//! Small inputs as other programs write them, each with the bytes that it must give or a refusal.

use avropub::{Config, Encoded, Encoder, Input};
use serde_json::{Value, json};

use super::rig::{datum, file, hex, parse, pipe};
use crate::support::{Project, block_on, repository};

/// The datums that an input gave, and the reason for each refusal.
#[derive(Debug, Default)]
struct Read {
    datums: Vec<String>,
    refusals: Vec<String>,
}

fn read(project: &Project, input: Input) -> Read {
    let mut read = Read::default();
    let run = || -> avropub::Result<()> {
        let encoder = Encoder::open(Config::load(project.path("config/avropub.yml"))?)?;
        for batch in block_on(encoder.read("k", vec![input]))? {
            for record in batch?.records {
                match record {
                    Encoded::Message(message) => read.datums.push(hex(datum(&message))),
                    Encoded::Invalid(letter) => read.refusals.push(letter.error),
                    Encoded::Skipped(skip) => panic!("{}", skip.reason()),
                }
            }
        }
        Ok(())
    };
    let stop = run().err();
    read.refusals.extend(stop.map(|cause| cause.to_string()));
    read
}

fn project(case: &Value) -> Project {
    let schema = case["schema"]
        .as_str()
        .map_or_else(|| case["schema"].to_string(), str::to_owned);
    let fields = case.get("fields").cloned().unwrap_or(json!("{{this}}"));
    let project = Project::custom(&schema, &format!("fields: {fields}"));
    if let Some(settings) = case.get("settings") {
        project.configure("input", &settings.to_string());
    }
    project
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|item| item.as_str().unwrap())
        .collect()
}

fn is_right(case: &Value, read: &Read) -> bool {
    let datums = strings(&case["datums"]);
    let is_exact = read.refusals.is_empty() && read.datums == datums;
    let names_cause = strings(&case["error_names"])
        .iter()
        .all(|name| read.refusals.concat().contains(name));
    let is_refused = !read.refusals.is_empty() && names_cause;
    match case["want"].as_str().unwrap() {
        "exact" => is_exact,
        "refused" => is_refused && read.datums == datums,
        "exact or refused" => {
            is_exact || (is_refused && read.datums.iter().all(|sent| datums.contains(&&**sent)))
        }
        other => panic!("a case wants {other:?}"),
    }
}

#[test]
fn each_input_gives_its_bytes_or_is_refused() {
    let cases = std::fs::read_to_string(repository("tests/fixtures/inputs.jsonl")).unwrap();
    assert_eq!(cases.lines().count(), 40);
    let mut wrong = Vec::new();
    for case in cases.lines().map(parse) {
        let (project, text) = (project(&case), case["input"].as_str().unwrap());
        for input in [file(text), pipe(text)] {
            let read = read(&project, input);
            if !is_right(&case, &read) {
                wrong.push(format!("{}: {read:?}", case["case"]));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
