//! The shipped pipelines, on the sample data and on files as people save them.

use std::fs;

use serde_json::{Value, json};

use super::rig::{Rig, file, parse, pipe};
use crate::support::{KEY, Project, aliquot, json_lines, repository};

fn shipped() -> Rig {
    Rig {
        project: Project::shipped(),
        key: KEY,
    }
}

/// The message, less the fields that differ from run to run.
fn stable(outcome: String) -> Value {
    let mut message = parse(&outcome);
    message
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !key.starts_with("message"));
    message
}

#[test]
fn every_saved_file_gives_the_messages_of_the_clean_one() {
    let rig = shipped();
    let folder = repository("tests/fixtures/files");
    let messages = |input| {
        rig.outcomes(input)
            .into_iter()
            .map(stable)
            .collect::<Vec<_>>()
    };
    let clean = messages(file(fs::read(folder.join("clean.jsonl")).unwrap()));
    let sample_names: Vec<_> = clean.iter().map(|message| &message["sampleName"]).collect();
    assert_eq!(sample_names, ["Müller; fern, 7", "007", "moss & lichen"]);
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let bytes = fs::read(&path).unwrap();
        assert_eq!(messages(file(&bytes)), clean, "{}", path.display());
        assert_eq!(
            messages(pipe(&bytes)),
            clean,
            "{} as a pipe",
            path.display()
        );
    }
}

#[test]
fn the_pacbio_pipeline_maps_each_kind_of_source_and_use() {
    let rig = shipped().set("amqp.schemas.subjects.volume_tracking.pipeline", "pacbio");
    let mut outcomes = rig.outcomes(file(rig.project.read("examples/pacbio-aliquots.jsonl")));
    assert_eq!(outcomes.pop().unwrap(), "skip");
    let fields = [
        "aliquotType",
        "sourceType",
        "sourceBarcode",
        "sampleName",
        "usedByType",
        "usedByBarcode",
        "recordedAt",
    ];
    let row = |message: Value| {
        fields
            .map(|field| message[field].as_str().unwrap())
            .join("|")
    };
    assert_eq!(
        outcomes
            .into_iter()
            .map(stable)
            .map(row)
            .collect::<Vec<_>>(),
        [
            "primary|library|TRAC-2-1041|Quercus robur 12|none||2026-09-14T08:15:00Z",
            "derived|library|TRAC-2-1041|Quercus robur 12|pool|TRAC-2-1077|2026-09-14T10:42:30Z",
            "derived|pool|TRAC-2-1077|Quercus robur 12: Bombus 007|\
             run|RUN-318:1:A1|2026-09-15T13:05:10Z",
            "derived|request|GEN-88213|Bombus 007|library|TRAC-2-1052|2026-09-13T16:20:00Z",
        ]
    );
}

#[test]
fn the_shipped_pipelines_pass_check_and_their_own_tests() {
    let project = Project::shipped();
    project.run("check").exits(0).says("0 failed, 0 skipped");
    assert!(project.run("test").exits(0).out.contains("pacbio.yml"));
}

#[test]
fn a_dry_run_lists_every_bad_row_and_shows_the_first_messages() {
    let mut records = [1, 2, 3].map(aliquot);
    records[0]["volume"] = json!(-1);
    records[2]["source_type"] = json!("tube");
    let ran = Project::shipped()
        .pipe("publish-volumes --dry-run", json_lines(records))
        .exits(1);
    let ran = ran
        .says("line 1: field volume")
        .says("line 3: field sourceType (from source_type)");
    assert!(ran.out.contains("sample 2"), "{}", ran.out);
}
