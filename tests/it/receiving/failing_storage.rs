//! What happens to received messages when the state directory fails or is tampered with.

use std::sync::Arc;
use std::time::Duration;

use avropub::{Done, ErrorKind, Job, Worker};
use rusqlite::Connection;
use serde_json::{Value, json};
use tokio::sync::Notify;
use wiremock::matchers::path;
use wiremock::{Mock, Request, ResponseTemplate};

use super::number;
use crate::support::block_on;
use crate::support::bus::{Bus, Kind};
use crate::support::registry::Registry;

#[test]
fn a_message_that_was_acknowledged_early_is_a_dead_letter_if_its_outputs_cannot_be_kept() {
    let bus = Bus::new(Kind::Local, "@copies: {bind: {topic: copy}}");
    bus.project.configure("consumer.late_ack", "false");
    bus.publish(0..1);
    // From now on neither the bus nor the outbox takes a message.
    let state_dir = bus.project.config().state_dir;
    let queues = Connection::open(state_dir.join("bus.db")).unwrap();
    let store = Connection::open(state_dir.join("state.db")).unwrap();
    refuse_inserts(&queues, "messages");
    refuse_inserts(&store, "outbox");

    let copy = async |job: Job<Value>| Ok(Done::default().output(&job.value));
    let worker = Worker::new(&bus.named("@in")).to("copy").limit(1);
    let worked = block_on(worker.run(bus.project.config(), copy)).unwrap();
    assert_eq!(worked.stop.unwrap().kind(), ErrorKind::Store);
    assert_eq!(worked.dead, 1);

    queues.execute_batch("DROP TRIGGER refuse").unwrap();
    bus.run("dlq retry --all").exits(0);
    assert_eq!(bus.numbers("@in"), [0]);
}

fn refuse_inserts(database: &Connection, table: &str) {
    let trigger = format!(
        "CREATE TRIGGER refuse BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'refused'); END"
    );
    database.execute_batch(&trigger).unwrap();
}

#[test]
fn a_stop_is_not_forgotten_when_a_dead_letter_cannot_be_stored() {
    let registry = Registry::start();
    let bus = Bus::new(Kind::Local, "");
    registry.serve(&bus.project);
    bus.publish(0..1);
    let undecodable = b"not Avro".to_vec();
    let of_schema_999 = vec![0, 0, 0, 3, 231];
    bus.inject([(json!({}), undecodable), (json!({}), of_schema_999)]);

    // The stop comes while the third message waits for its schema.
    let was_asked = Arc::new(Notify::new());
    let notifier = Arc::clone(&was_asked);
    let stall = move |_: &Request| {
        notifier.notify_one();
        ResponseTemplate::new(404).set_delay(Duration::from_secs(60))
    };
    registry.mount(
        Mock::given(path("/schemas/ids/999"))
            .respond_with(stall)
            .with_priority(1),
    );
    let store = Connection::open(bus.project.config().state_dir.join("state.db")).unwrap();
    refuse_inserts(&store, "dead_letters");

    block_on(async {
        let stop = async move { was_asked.notified().await };
        let subscribe = bus.consumer().queue(&bus.named("@in")).until(stop);
        let mut subscription = subscribe.start().await.unwrap();
        assert_eq!(number(&subscription.next().await.unwrap().unwrap()), 0);
        assert_eq!(
            subscription.next().await.unwrap_err().kind(),
            ErrorKind::Store
        );
    });
}

#[test]
fn a_subscriber_that_was_taken_for_dead_acknowledges_no_other_message() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..1);
    let subscribe = bus.consumer().queue(&bus.named("@in")).manual_ack();
    let mut subscription = block_on(subscribe.start()).unwrap();
    let delivery = block_on(subscription.next()).unwrap().unwrap();

    // Without its lock file it looks dead, so another consumer takes its message. The next message
    // then gets the same row id.
    std::fs::remove_dir_all(bus.project.config().state_dir.join("subscriptions")).unwrap();
    assert_eq!(bus.numbers("@in"), [0]);
    bus.publish(1..2);

    block_on(delivery.ack()).unwrap();
    assert_eq!(bus.numbers("@in"), [1]);
}
