//! Running the same command again.

use std::collections::HashSet;

use avropub::{Input, Publisher};

use super::{arrived, dead_letters, execute, held, move_to_local_bus, numbers, with_broker_down};
use crate::support::project::Running;
use crate::support::{KEY, Project, QUEUE, aliquots, block_on, wait_until};

const HOLD: &str = "publish-volumes a.jsonl --json --wait 0";

/// Starts a slow run over the files, and waits until `count` messages have arrived.
fn start_slowly(project: &Project, files: &str, count: usize) -> Running {
    let running = project.start(&format!("publish-volumes {files} --json --rate 10"));
    wait_until("messages arrive", || {
        project
            .run(&format!("consume {QUEUE} --peek --limit {count}"))
            .lines()
            .len()
            == count
    });
    running
}

fn interrupt(running: Running) {
    running.signal("TERM");
    running.wait().exits(2);
}

#[test]
fn after_a_kill_the_copies_have_the_same_ids_and_bodies() {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..2000));
    drop(start_slowly(&project, "a.jsonl", 30));
    let first = arrived(&project);
    let settled = super::stored_number(&project, "SELECT settled FROM checkpoints");

    project.run("publish-volumes a.jsonl").exits(0);
    let second = arrived(&project);
    assert_eq!(numbers(&second), Vec::from_iter(settled as u64..2000));
    for (original, copy) in first[settled as usize..].iter().zip(&second) {
        assert_eq!(original["message_id"], copy["message_id"]);
        assert_eq!(original["value"], copy["value"]);
    }
    let times = first
        .iter()
        .chain(&second)
        .map(|message| message["value"]["messageCreateDateUtc"].as_str().unwrap());
    assert_eq!(
        times.collect::<HashSet<_>>().len(),
        1,
        "every record of the file has the first run's @now"
    );
}

#[test]
fn a_rerun_of_a_held_file_waits_for_its_messages_and_adds_none() {
    let (project, _broker) = with_broker_down();
    project.write("a.jsonl", aliquots(0..3));
    assert_eq!(project.run(HOLD).exits(75).counts(), [0, 3, 0, 0]);
    let before = held(&project);
    assert_eq!(
        project
            .run(HOLD)
            .exits(75)
            .says("only its held messages are sent")
            .says("--restart")
            .counts(),
        [0; 4]
    );
    assert_eq!(held(&project), before);

    move_to_local_bus(&project);
    assert_eq!(
        project
            .run(HOLD)
            .exits(0)
            .says("3 held message(s) have now been confirmed")
            .counts(),
        [0; 4]
    );
    assert_eq!(numbers(&arrived(&project)), [0, 1, 2]);
    assert_eq!(
        project.run(HOLD).exits(0).counts(),
        [3, 0, 0, 0],
        "a delivered file is sent again"
    );
}

#[test]
fn a_file_is_not_sent_again_because_its_own_publisher_was_quick_to_drain_it() {
    let (project, _broker) = with_broker_down();
    project.write("a.jsonl", aliquots(0..3));
    project.run(HOLD).exits(75);
    move_to_local_bus(&project);

    let publisher = block_on(Publisher::open(project.config())).unwrap();
    wait_until("the outbox has drained", || publisher.status().held == 0);
    let run = || {
        block_on(
            publisher
                .run(KEY, vec![Input::file(project.path("a.jsonl")).unwrap()])
                .finish(),
        )
    };
    let summary = run();
    assert_eq!(
        (
            summary.counts.read,
            summary.resumed_after,
            summary.still_held
        ),
        (0, 3, false)
    );
    assert_eq!(run().counts.confirmed, 3);
}

#[test]
fn the_held_messages_of_another_input_do_not_count_for_a_file() {
    let (project, _broker) = with_broker_down();
    project.write("a.jsonl", aliquots(0..2));
    project.run(HOLD).exits(75);
    project
        .pipe("publish-volumes --wait 0", aliquots(2..3))
        .exits(75);
    project.run(HOLD).exits(75);
    // This is what a drain of the file's own messages leaves.
    execute(
        &project,
        "DELETE FROM outbox WHERE id <= 2; UPDATE lanes SET depth = 1",
    );
    assert_eq!(project.run(HOLD).exits(75).counts(), [0, 2, 0, 0]);
}

#[test]
fn restart_sends_a_held_file_again_with_new_ids() {
    let (project, _broker) = with_broker_down();
    project.write("a.jsonl", aliquots(0..3));
    project.run(HOLD).exits(75);
    assert_eq!(
        project
            .run(&format!("{HOLD} --restart"))
            .exits(75)
            .says("are still held")
            .counts(),
        [0, 3, 0, 0]
    );
    assert_eq!(
        held(&project)
            .iter()
            .map(|held| held["message_id"].to_string())
            .collect::<HashSet<_>>()
            .len(),
        6
    );
    project.run(&format!("{HOLD} --restart --resume")).exits(2);
}

#[test]
fn a_rerun_passes_over_the_files_that_its_unfinished_run_delivered() {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..2));
    project.write("b.jsonl", aliquots(2..2000));
    project.write("c.jsonl", aliquots(2000..2002));
    let files = "a.jsonl b.jsonl c.jsonl";
    interrupt(start_slowly(&project, files, 4));
    project
        .run(&format!("publish-volumes {files}"))
        .exits(0)
        .says("a.jsonl was delivered")
        .says("goes on from there");
    assert_eq!(numbers(&arrived(&project)), Vec::from_iter(0..2002));
    assert_eq!(
        project
            .run(&format!("publish-volumes {files} --json"))
            .exits(0)
            .counts(),
        [2002, 0, 0, 0]
    );
}

#[test]
fn a_changed_file_or_other_settings_start_over_and_say_so() {
    let (project, _broker) = with_broker_down();
    project.write("a.jsonl", aliquots(0..3));
    project.run(HOLD).exits(75);
    project.write("a.jsonl", aliquots(3..5));
    assert_eq!(
        project
            .run(HOLD)
            .exits(75)
            .says("the file has changed")
            .counts(),
        [0, 2, 0, 0]
    );
    let with_zone = project.run(&format!("{HOLD} --timezone Europe/London"));
    assert_eq!(
        with_zone.exits(75).says("settings have changed").counts(),
        [0, 2, 0, 0]
    );
}

#[test]
fn a_file_starts_over_once_the_last_of_its_held_messages_is_purged() {
    let (project, _broker) = with_broker_down();
    project.write("a.jsonl", aliquots(0..3));
    project.run(HOLD).exits(75);
    project.run("outbox purge 2").exits(0);
    assert_eq!(project.run(HOLD).exits(75).counts(), [0; 4]);

    project.configure("producer", "{max_outbox_mib: 1, max_in_flight: 200}");
    project.write("a.jsonl", aliquots(0..6000));
    project.run(HOLD).exits(2).says("the outbox is full");
    project.run("outbox purge --all").exits(0);
    project.configure("producer.max_outbox_mib", "100");
    assert_eq!(
        project.run(HOLD).exits(75).says("were purged").counts(),
        [0, 6000, 0, 0]
    );
}

#[test]
fn a_second_run_does_not_take_over_a_file_that_is_being_sent() {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..2000));
    let first = start_slowly(&project, "a.jsonl", 1);
    for flag in ["", "--resume"] {
        let second = project.run(&format!("publish-volumes a.jsonl --json {flag}"));
        assert_eq!(
            second
                .exits(2)
                .says("another run is sending a.jsonl")
                .counts(),
            [0; 4]
        );
    }
    interrupt(first);
    project.run("publish-volumes a.jsonl").exits(0);
    assert_eq!(numbers(&arrived(&project)), Vec::from_iter(0..2000));
}

#[test]
fn the_wrong_file_is_refused_again_and_sent_whole_once_the_template_is_mended() {
    let project = Project::shipped();
    project.write("a.jsonl", aliquots(0..300).replace("1.5", "-3"));
    for _ in 0..2 {
        project
            .run("publish-volumes a.jsonl")
            .exits(2)
            .says("wrong file");
        assert_eq!(dead_letters(&project).len(), 100);
    }
    let template = "config/pipelines/volumes.yml";
    project.write(
        template,
        project.read(template).replace("$min: 0", "$min: -9"),
    );
    assert_eq!(
        project
            .run("publish-volumes a.jsonl --json")
            .exits(0)
            .counts(),
        [300, 0, 0, 0]
    );
}

#[test]
fn a_pipe_is_not_read_while_the_outbox_is_full_and_the_broker_down() {
    let (project, _broker) = with_broker_down();
    project
        .pipe("publish-volumes --wait 0", aliquots(0..4000))
        .exits(75);
    project.configure("producer.max_outbox_mib", "1");
    let refused = project.pipe("publish-volumes --json --wait 0", aliquots(0..3));
    assert_eq!(
        refused
            .exits(2)
            .says("the outbox is full")
            .says("nothing was read")
            .counts(),
        [0; 4]
    );
}
