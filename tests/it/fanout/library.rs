//! Parts and groups through the library's calls and through workers.

use std::io::Read;
use std::sync::mpsc;

use avropub::model::{Counts, MessageId};
use avropub::publisher::{BlockingPublisher, Options};
use avropub::{Encoder, ErrorKind, Input, Outcome, Publisher, Report};
use serde_json::json;

use super::{Shop, assert_distinct, assert_holds, ids, order, row};
use crate::support::{block_on, json_lines};

fn names(report: &Report) -> Vec<&'static str> {
    report.outcomes.iter().map(Outcome::name).collect()
}

#[test]
fn publish_returns_the_outcome_that_most_needs_attention() {
    let shop = Shop::local();
    let publisher = BlockingPublisher::open(shop.project.config()).unwrap();
    let publish = |record| publisher.publish("events", &record).unwrap();
    let dead = publish(order("a", &[1, 101, 3]));
    assert!(dead.reason().unwrap().contains("item 2 of 3"), "{dead}");
    assert!(publish(order("b", &[])).is_confirmed());
    assert_eq!(publish(json!({"type": "ping"})).name(), "skipped");
    assert_eq!(shop.take().len(), 4);

    let all = publisher.publish_all("line", [order("c", &[1, 101]), order("d", &[])]);
    assert_eq!(names(&all.unwrap()), ["confirmed", "dead", "skipped"]);
}

#[test]
fn a_repeated_call_gives_each_part_the_same_id_and_the_options() {
    let shop = Shop::local();
    let publisher = BlockingPublisher::open(shop.project.config()).unwrap();
    let ids_for = |id: &str, record| {
        let id: MessageId = id.parse().unwrap();
        let options = Options::new().message_id(id).header("tenant", "north");
        let report = publisher.publish_parts("events", record, options).unwrap();
        let id_of = |outcome: &Outcome| outcome.message_id().unwrap().to_string();
        report.outcomes.iter().map(id_of).collect::<Vec<_>>()
    };
    let record = order("a", &[1, 101]);
    let random = "7d444840-9dc0-41d1-b245-5ffdce74fad2";
    // Consumers drop duplicates by these ids, so every release must draw the same ones.
    let first = ids_for(random, &record);
    assert_eq!(
        first,
        [
            "cdf9c3a1-3439-41d1-b245-5ffdce74fad2",
            "8d8579d2-eb00-41d1-b245-5ffdce74fad2",
            "073ef91d-6715-41d1-b245-5ffdce74fad2"
        ]
    );
    assert_eq!(ids_for(random, &record), first);
    assert_eq!(shop.letters().len(), 1);

    // These two differ only where the ids of parts do.
    let earlier = ids_for("7d444840-9dc0-11d1-b245-5ffdce74fad2", &record);
    let later = ids_for("7d444841-9dc0-11d1-b245-5ffdce74fad2", &record);
    assert_ne!(earlier[0][14..], later[0][14..]);
    assert_distinct(&[first, earlier, later].concat());

    // A record with one part keeps its id.
    let noted = json!({"type": "noted", "id": "b"});
    assert_eq!(ids_for(random, &noted), [random]);

    shop.raise_limits();
    shop.project.run("dlq retry --all").exits(0);
    let messages = shop.take();
    assert_eq!(messages.len(), 12);
    assert!(
        messages
            .iter()
            .all(|message| message["headers"]["tenant"] == "north")
    );
}

#[test]
fn encode_refuses_to_drop_parts() {
    let shop = Shop::local();
    let encoder = Encoder::open(shop.project.config()).unwrap();
    let record = order("a", &[1, 2]);
    let refusal = block_on(encoder.encode("line", &record)).unwrap_err();
    assert!(
        refusal.to_string().contains("use encode_parts"),
        "{refusal}"
    );
    assert_eq!(
        block_on(encoder.encode_parts("line", &record))
            .unwrap()
            .len(),
        2
    );

    let encoded = shop.project.pipe("encode events", record.to_string());
    let envelopes = encoded.exits(0).says("3 read: 3 encoded").bytes;
    assert_eq!(
        shop.project
            .pipe("decode", envelopes)
            .exits(0)
            .lines()
            .len(),
        3
    );
}

#[test]
fn a_call_must_give_whole_groups() {
    let shop = Shop::local();
    let publisher = BlockingPublisher::open(shop.project.config()).unwrap();
    let rows = [
        row("P1", "A1"),
        row("P1", "A2"),
        row("P2", "A1"),
        row("P1", "A3"),
    ];
    let publish = |record| publisher.publish("labware", &record).unwrap();
    assert!(publish(json!(rows[..2])).is_confirmed());
    for (record, reason) in [
        (
            json!(rows[0]),
            "expected a list of all the rows of one group",
        ),
        (json!([]), "expected a list of all the rows of one group"),
        (
            json!(rows[..3]),
            "in row 3 of the group: `group_by` gives \"P2\"",
        ),
    ] {
        let outcome = publish(record);
        assert!(outcome.reason().unwrap().contains(reason), "{outcome}");
    }
    assert_eq!(shop.texts(), ["P1"]);

    let refusal = publisher.publish_all("labware", &rows).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Input);
    assert!(shop.take().is_empty());

    let by_rows = publisher.publish_all("labware", &rows[..3]).unwrap();
    let by_groups = publisher.publish_all("labware", [&rows[..2], &rows[2..3]]);
    assert_eq!(names(&by_rows), ["confirmed"; 2]);
    assert_eq!(names(&by_groups.unwrap()), ["confirmed"; 2]);
    assert_eq!(shop.texts(), ["P1", "P2", "P1", "P2"]);
}

#[test]
fn bytes_in_which_a_value_comes_back_are_refused_as_a_file_is() {
    let shop = Shop::local();
    let publisher = BlockingPublisher::open(shop.project.config()).unwrap();
    let run = |rows: &[&str]| {
        let rows = json_lines(rows.iter().map(|plate| row(plate, "A1")));
        publisher.run("labware", vec![Input::bytes("rows", rows)])
    };
    let refused = run(&["P1", "P2", "P1"]);
    assert_eq!(refused.stop.unwrap().kind(), ErrorKind::Input);
    assert_eq!(refused.counts.read, 0);
    assert_eq!(run(&["P1", "P1", "P2"]).counts.confirmed, 2);
}

/// Ends at once, and lets the run be stopped at the same moment.
struct EndsWithStop(Option<tokio::sync::oneshot::Sender<()>>);

impl Read for EndsWithStop {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        self.0.take().map(|stop| stop.send(()));
        Ok(0)
    }
}

#[test]
fn the_last_group_of_a_writer_that_dies_of_the_same_signal_is_not_sent() {
    let shop = Shop::local();
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let rows = json_lines([row("P1", "A1"), row("P1", "A2")]);
    let reader = std::io::Cursor::new(rows).chain(EndsWithStop(Some(stop)));
    let publisher = block_on(Publisher::open(shop.project.config())).unwrap();
    let run = publisher.run("labware", vec![Input::reader("rows", reader)]);
    let summary = block_on(run.until(async { stopped.await.unwrap() }).finish());
    assert_eq!((summary.counts.read, summary.counts.dead), (1, 1));
}

/// Says when it is read, and then waits for as long as the test lives.
struct Stuck {
    reached: Option<tokio::sync::oneshot::Sender<()>>,
    released: mpsc::Receiver<()>,
}

impl Read for Stuck {
    fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
        self.reached.take().map(|reached| reached.send(()));
        let _ = self.released.recv();
        Ok(0)
    }
}

#[test]
fn the_open_group_of_a_reader_that_never_returns_is_stored() {
    let shop = Shop::local();
    let (reached, is_reached) = tokio::sync::oneshot::channel();
    let (_release, released) = mpsc::channel();
    let rows = json_lines([row("P1", "A1"), row("P2", "A1"), row("P2", "A2")]);
    let reader = std::io::Cursor::new(rows).chain(Stuck {
        reached: Some(reached),
        released,
    });
    let publisher = block_on(Publisher::open(shop.project.config())).unwrap();
    let run = publisher.run("labware", vec![Input::reader("rows", reader)]);
    let summary = block_on(run.until(async { is_reached.await.unwrap() }).finish());
    let Counts {
        confirmed,
        held,
        dead,
        ..
    } = summary.counts;
    assert_eq!((confirmed + held, dead, summary.interrupted), (1, 1, true));
    assert_eq!(shop.letters()[0]["source"], "rows lines 2 to 3");
}

#[test]
fn a_worker_routes_and_groups_its_outputs_and_a_bad_part_fails_the_job() {
    let shop = Shop::local();
    let project = &shop.project;
    project.configure("consumer.retries", "0");
    shop.set("audit", "routing_key", "jobs");
    project.configure("amqp.queues.jobs", "{bind: {topic: jobs}}");
    let work = |key: &str, outputs: String| {
        project.write("outputs.jsonl", outputs);
        project.pipe("publish audit", r#"{"id": "job"}"#).exits(0);
        project.run(&format!(
            "work jobs --to {key} --timeout 0 --exec 'cat outputs.jsonl'"
        ))
    };
    work(
        "events",
        json_lines([order("a", &[1, 2]), order("b", &[3])]),
    )
    .exits(0);
    let messages = shop.take();
    assert_eq!(messages.len(), 5);
    assert_distinct(&ids(&messages));

    work(
        "labware",
        json_lines([row("P1", "A1"), row("P1", "A2"), row("P2", "A1")]),
    )
    .exits(0);
    assert_eq!(shop.texts(), ["P1", "P2"]);

    work("events", json_lines([order("c", &[1, 101])])).exits(1);
    work(
        "labware",
        json_lines([row("P1", "A1"), row("P2", "A1"), row("P1", "A2")]),
    )
    .exits(1);
    assert!(shop.take().is_empty());
    let letters = shop.letters();
    assert_holds(
        &letters[0]["error"],
        "output 1 does not fit events: for line: item 2 of 2",
    );
    assert_holds(&letters[1]["error"], "comes back");
}
