//! Checkpoints and `--resume`.

use crate::support::{Project, QUEUE, aliquots};

/// Interrupts a slow run over two files early in the first. Returns how many records it settled.
fn interrupted() -> (Project, usize) {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..3000));
    project.write("b.jsonl", aliquots(3000..3005));
    project.run("publish-volumes b.jsonl").exits(0);
    project
        .run(&format!("consume {QUEUE} --timeout 0"))
        .exits(0);
    let running = project.start("publish-volumes a.jsonl b.jsonl --json --rate 20");
    crate::support::wait_until("a message arrives", || {
        !project
            .run(&format!("consume {QUEUE} --peek --limit 1"))
            .out
            .is_empty()
    });
    running.signal("TERM");
    let [confirmed, held, ..] = running.wait().exits(2).says("--resume").counts();
    (project, confirmed + held)
}

#[test]
fn a_resumed_run_sends_exactly_the_rest_and_then_nothing() {
    let (project, settled) = interrupted();
    assert_eq!(
        project
            .run("publish-volumes a.jsonl b.jsonl --json --resume")
            .exits(0)
            .counts(),
        [3005 - settled, 0, 0, 0]
    );
    assert_eq!(
        project
            .run("publish-volumes a.jsonl b.jsonl --json --resume")
            .exits(0)
            .counts(),
        [0; 4]
    );
    let arrived = project.run(&format!("consume {QUEUE} --timeout 0")).lines();
    assert_eq!(
        arrived
            .iter()
            .map(|message| message["value"]["insertSize"].clone())
            .collect::<Vec<_>>(),
        (0..3005).collect::<Vec<_>>()
    );
}

#[test]
fn a_changed_file_and_a_pipe_cannot_be_resumed() {
    let (project, _) = interrupted();
    project.write(
        "a.jsonl",
        aliquots(0..3000).replace("sample 2999", "sample 9992"),
    );
    assert_eq!(
        project
            .run("publish-volumes a.jsonl --json --resume")
            .exits(2)
            .says("has changed")
            .counts(),
        [0; 4]
    );
    project
        .pipe("publish-volumes --resume", aliquots(0..1))
        .exits(2)
        .says("only a file");
}

#[test]
fn with_restart_a_run_says_that_one_is_unfinished_and_starts_over() {
    let (project, _) = interrupted();
    assert_eq!(
        project
            .run("publish-volumes a.jsonl --json --restart")
            .exits(0)
            .says("an unfinished run of a.jsonl")
            .counts(),
        [3000, 0, 0, 0]
    );
}

#[test]
fn records_skipped_for_missing_config_are_not_taken_for_settled() {
    let project = Project::shipped();
    project.configure("amqp.schemas.subjects.volume_tracking.version", "null");
    project
        .run("publish-volumes examples/aliquots.jsonl")
        .exits(3);
    project.configure("amqp.schemas.subjects.volume_tracking.version", "2");
    assert_eq!(
        project
            .run("publish-volumes examples/aliquots.jsonl --resume --json")
            .exits(0)
            .counts(),
        [3, 0, 0, 0]
    );
}

#[test]
fn resuming_a_finished_file_that_has_grown_says_that_all_of_it_is_sent() {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..3));
    project.run("publish-volumes a.jsonl").exits(0);
    project.write("a.jsonl", aliquots(0..4));
    assert_eq!(
        project
            .run("publish-volumes a.jsonl --json --resume")
            .exits(0)
            .says("has changed")
            .counts(),
        [4, 0, 0, 0]
    );
}
