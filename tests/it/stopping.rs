//! The ways in which a run stops early. Every record that it has taken must still get an outcome.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use avropub::{Input, Publisher};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::broker::{Topology, shared_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, aliquots, block_on, wait_until};

const RECORDS: usize = 30_000;
const WELL: &str = r#"{"type": "record", "name": "Well", "fields": [
    {"name": "well", "type": "string"}, {"name": "reads", "type": "int"}]}"#;

/// `publish-volumes` on a pipe that is fed `RECORDS` records. The test keeps a reading end, to see
/// what is left.
struct PipedRun {
    child: Child,
    rest: std::io::PipeReader,
}

impl PipedRun {
    fn start(project: &Project, options: &[&str]) -> PipedRun {
        let (rest, mut writer) = std::io::pipe().unwrap();
        let mut command = project.command();
        command.args(["publish-volumes", "--json"]).args(options);
        let child = command
            .stdin(rest.try_clone().unwrap())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::spawn(move || writer.write_all(aliquots(0..RECORDS).as_bytes()));
        PipedRun { child, rest }
    }

    /// Checks that the run stopped, and that the pipe has exactly the records that it did not
    /// count. Returns its summary.
    fn stops_and_leaves_the_rest(mut self) -> Value {
        let output = self.child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
        let read = summary["read"].as_u64().unwrap() as usize;
        let mut rest = String::new();
        self.rest.read_to_string(&mut rest).unwrap();
        assert!(read < RECORDS, "it did not stop reading");
        assert_eq!(
            read + rest.lines().count(),
            RECORDS,
            "records left the pipe and got no outcome"
        );
        assert!(rest == aliquots(read..RECORDS), "a record was cut in two");
        summary
    }
}

fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

fn held(project: &Project) -> usize {
    project.run("outbox list --json").lines().len()
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_signal_settles_every_record_that_has_left_a_pipe() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    proxy.set_after(200_000, Mode::Silent);
    let run = PipedRun::start(&project, &[]);
    proxy.wait_for(Mode::Silent);
    signal(&run.child, Signal::TERM);
    let read = run.stops_and_leaves_the_rest()["read"].as_u64().unwrap() as usize;

    proxy.set(Mode::Pass);
    project.run("outbox flush").exits(0);
    assert_eq!(topology.first_arrivals(), (0..read).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_missing_exchange_holds_every_record_that_has_left_a_pipe() {
    let project = Topology::named(shared_port()).project();
    let summary = PipedRun::start(&project, &[]).stops_and_leaves_the_rest();
    assert_eq!(
        (&summary["read"], &summary["held"]),
        (&held(&project).into(), &held(&project).into())
    );
}

#[test]
fn a_full_outbox_still_takes_the_records_that_have_left_a_pipe() {
    let broker = Proxy::down();
    let project = Topology::named(broker.port).project();
    project.configure("producer.max_outbox_mib", "1");
    let summary = PipedRun::start(&project, &["--wait", "0"]).stops_and_leaves_the_rest();
    assert_eq!(summary["held"], held(&project));
}

#[test]
fn a_signal_after_the_input_has_ended_holds_the_records() {
    let broker = Proxy::down();
    let project = Topology::named(broker.port).project();
    project.write("in.jsonl", aliquots(0..3));
    let running = project.start("publish-volumes in.jsonl --json --wait 10m");
    running.wait_for_log("is open");
    running.signal("INT");
    assert_eq!(running.wait().exits(75).counts(), [0, 3, 0, 0]);
}

#[test]
fn a_row_that_a_signal_cuts_short_is_a_dead_letter_and_never_a_message() {
    let project = Project::custom(WELL, "fields: '{{this}}'");
    let mut running = project.start("publish k --json");
    running.feed("well,reads\nA1,1200\nB1,13");
    wait_until("the first row has arrived", || {
        !project.run("consume q --timeout 0").out.is_empty()
    });
    running.signal("INT");
    assert_eq!(
        running.wait_with_input_open().exits(2).counts(),
        [1, 0, 1, 0]
    );
    assert_eq!(project.run("dlq list --json").lines()[0]["record"], "B1,13");
    project
        .run("dlq retry --all")
        .exits(1)
        .says("before the rest of this record arrived");
    assert_eq!(project.run("consume q --timeout 0").out, "");
}

#[test]
fn a_row_is_not_taken_for_whole_when_its_writer_dies_just_before_the_signal() {
    let project = Project::custom(WELL, "fields: '{{this}}'");
    let (reader, mut writer) = std::io::pipe().unwrap();
    let mut command = project.command();
    let child = command
        .args(["publish", "k"])
        .stdin(reader)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    writer.write_all(b"well,reads\nA1,1200\nB1,13").unwrap();
    wait_until("the first row has arrived", || {
        !project.run("consume q --timeout 0").out.is_empty()
    });
    // The end of the pipe and the signal are both waiting when it wakes.
    signal(&child, Signal::STOP);
    drop(writer);
    signal(&child, Signal::TERM);
    signal(&child, Signal::CONT);
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(2));
    assert_eq!(project.run("consume q --timeout 0").out, "");
}

#[test]
fn a_signal_settles_the_records_that_wait_behind_an_ambiguous_date() {
    let schema = r#"{"type": "record", "name": "Run", "fields": [
        {"name": "id", "type": "int"}, {"name": "day", "type": {"type": "int", "logicalType": "date"}}]}"#;
    let project = Project::custom(schema, "fields: '{{this}}'");
    let mut running = project.start("publish k --json");
    running.feed("id,day\n1,2026-04-01\n");
    wait_until("the first row has arrived", || {
        !project.run("consume q --timeout 0").out.is_empty()
    });
    running.feed("2,03/04/2026\n3,2026-04-05\n");
    wait_until("the other rows have left the pipe", || {
        running.unread_input() == 0
    });
    running.signal("INT");
    assert_eq!(
        running
            .wait_with_input_open()
            .exits(2)
            .says("date_order")
            .counts(),
        [2, 0, 1, 0]
    );
}

#[test]
fn a_publisher_sends_a_file_again_once_it_has_flushed_its_held_messages() {
    let broker = Proxy::down();
    let project = Topology::named(broker.port).project();
    project.write("in.jsonl", aliquots(0..3));
    project.run("publish-volumes in.jsonl --wait 0").exits(75);
    project.configure("amqp.broker.url", "'local:'");
    project.configure("amqp.queues", "{q: {bind: {topic: '#'}}}");
    project.run("outbox retarget").exits(0);
    let summary = block_on(async {
        let publisher = Publisher::open(project.config()).await.unwrap();
        assert_eq!(
            publisher
                .flush(std::time::Duration::MAX)
                .await
                .unwrap()
                .confirmed,
            3
        );
        publisher
            .run(KEY, vec![Input::file(project.path("in.jsonl")).unwrap()])
            .finish()
            .await
    });
    assert_eq!(summary.counts.confirmed, 3);
}

#[test]
fn a_run_on_a_reader_that_never_returns_can_be_stopped() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(aliquots(0..3).as_bytes()).unwrap();
    let project = Project::shipped();
    let summary = block_on(async {
        let publisher = Publisher::open(project.config()).await.unwrap();
        let all_confirmed = tokio::sync::Notify::new();
        let run = publisher.run(KEY, vec![Input::reader("a socket", reader)]);
        let run = run.watch(|progress| {
            if progress.counts.confirmed == 3 {
                all_confirmed.notify_one();
            }
        });
        run.until(all_confirmed.notified()).finish().await
    });
    assert_eq!((summary.counts.confirmed, summary.interrupted), (3, true));
}
