//! Stored rows that have been damaged on disk.

use serde_json::json;

use super::{
    STATE_DB, arrived, dead_letters, execute, held, move_to_local_bus, numbers, with_broker_down,
};
use crate::support::{Project, aliquots};

/// Flips one bit in the database file, in the last byte of the first place that holds `text`.
fn flip_bit(project: &Project, text: &str) {
    execute(project, "PRAGMA wal_checkpoint(TRUNCATE)");
    let mut bytes = std::fs::read(project.path(STATE_DB)).unwrap();
    let start = bytes
        .windows(text.len())
        .position(|window| window == text.as_bytes())
        .unwrap();
    bytes[start + text.len() - 1] ^= 4;
    project.write(STATE_DB, bytes);
}

/// What `doctor` finds wrong with the state directory.
fn diagnosis(project: &Project) -> Option<String> {
    let findings = crate::support::block_on(avropub::Publisher::doctor(&project.config()));
    findings
        .into_iter()
        .find(|finding| finding.name.starts_with("state directory"))
        .unwrap()
        .problem
}

#[test]
fn a_held_message_with_a_flipped_bit_is_set_aside_and_never_sent() {
    let (project, _broker) = with_broker_down();
    project
        .pipe("publish-volumes --wait 0", aliquots(0..3))
        .exits(75);
    flip_bit(&project, "sample 1");
    // This rewrites each route and its checksum, which must not make the damage look sound.
    move_to_local_bus(&project);

    let flushed = project.run("outbox flush --json");
    assert_eq!(numbers(&arrived(&project)), [0, 2]);
    assert_eq!(flushed.exits(1).says("damaged").counts(), [2, 0, 1, 0]);
    assert_eq!(dead_letters(&project)[0]["cause"], "damaged");
    assert_eq!(
        project
            .run("dlq retry --all --json")
            .exits(1)
            .says("is damaged")
            .counts(),
        [0, 0, 1, 0]
    );
    assert_eq!(arrived(&project).len(), 0);
    project.run("dlq purge --all").exits(0).says("purged 1");
    assert_eq!(diagnosis(&project), None);
}

#[test]
fn a_row_that_cannot_be_read_holds_up_none_behind_it() {
    let damages = [
        "route = '{'",
        "route = CAST(x'ff' AS TEXT)",
        "message_id = x'00'",
        "time = 'soon'",
        "body = 7",
    ];
    let (project, _broker) = with_broker_down();
    project
        .pipe("publish-volumes --wait 0", aliquots(0..6))
        .exits(75);
    for (damage, id) in damages.iter().zip(1..) {
        execute(
            &project,
            &format!("UPDATE outbox SET {damage} WHERE id = {id}"),
        );
    }
    let flags: Vec<bool> = held(&project)
        .iter()
        .map(|held| held["damaged"] == true)
        .collect();
    assert_eq!(flags, [true, true, true, true, true, false]);
    assert!(
        diagnosis(&project)
            .unwrap()
            .contains("5 held message(s) and 0 dead letter(s) are damaged")
    );

    move_to_local_bus(&project);
    assert_eq!(
        project.run("outbox flush --json").exits(1).counts(),
        [1, 0, 5, 0]
    );
    assert_eq!(numbers(&arrived(&project)), [5]);
    assert_eq!(dead_letters(&project).len(), 5);
}

#[test]
fn a_damaged_count_hides_no_held_message() {
    let (project, _broker) = with_broker_down();
    project
        .pipe("publish-volumes --wait 0", aliquots(0..3))
        .exits(75);
    move_to_local_bus(&project);
    execute(&project, "UPDATE lanes SET depth = 0");
    project.run("outbox flush").exits(0);
    assert_eq!(numbers(&arrived(&project)), [0, 1, 2]);
}

#[test]
fn a_damaged_dead_letter_is_listed_and_not_retried() {
    let project = Project::shipped();
    project
        .pipe("publish-volumes", aliquots(0..3).replace("1.5", "-3"))
        .exits(1);
    flip_bit(&project, "sample 0");
    execute(
        &project,
        "UPDATE dead_letters SET first_run = '{' WHERE id = 2",
    );
    let template = "config/pipelines/volumes.yml";
    project.write(
        template,
        project.read(template).replace("$min: 0", "$min: -9"),
    );

    assert_eq!(
        project.run("dlq retry --all --json").exits(1).counts(),
        [1, 0, 2, 0]
    );
    assert_eq!(numbers(&arrived(&project)), [2]);
    let causes: Vec<_> = dead_letters(&project)
        .iter()
        .map(|letter| letter["cause"].clone())
        .collect();
    assert_eq!(causes, [json!("damaged"), json!("damaged")]);
    assert!(
        diagnosis(&project)
            .unwrap()
            .contains("2 dead letter(s) are damaged")
    );
}

#[test]
fn a_damaged_checkpoint_skips_no_record() {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..3));
    project.run("publish-volumes a.jsonl").exits(0);
    execute(&project, "UPDATE checkpoints SET settled = 2, finished = 0");
    project
        .run("publish-volumes a.jsonl --resume")
        .exits(2)
        .says("its checkpoint is damaged");
    assert_eq!(
        project
            .run("publish-volumes a.jsonl --json")
            .exits(0)
            .says("is damaged")
            .counts(),
        [3, 0, 0, 0]
    );
}

#[test]
fn doctor_finds_an_index_that_does_not_match_its_table() {
    let project = Project::shipped();
    project.write("only-here.jsonl", aliquots(0..1));
    project.run("publish-volumes only-here.jsonl").exits(0);
    assert_eq!(diagnosis(&project), None);
    // The path is in the table of checkpoints and in its index.
    execute(&project, "VACUUM");
    flip_bit(&project, "only-here");
    assert!(diagnosis(&project).unwrap().contains("the file is damaged"));
}
