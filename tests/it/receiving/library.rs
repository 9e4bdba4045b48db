//! When a Rust program's messages are acknowledged.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use avropub::{Consumer, Delivery, Done, ErrorKind, Job, Worker};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use super::{Queue, number, range};
use crate::support::bus::{Bus, Kind, on_each_bus};
use crate::support::{block_on, wait_until};

on_each_bus! {
    a_buffered_stream_acknowledges_no_message_that_is_in_hand,
    a_buffered_stream_acknowledges_all_that_it_has_finished,
    a_loop_over_a_stream_does_not_acknowledge_the_message_that_ends_it,
    deliveries_are_acknowledged_rejected_or_requeued_one_by_one,
    collected_deliveries_can_be_acknowledged_after_the_end,
}

/// Takes all that the queue holds, once it holds `count`. A subscription that is dropped ends in the background.
fn left_in_queue(bus: &Bus, count: usize) -> Vec<u64> {
    let mut left = Vec::new();
    wait_until("the messages are back", || {
        left.extend(bus.numbers("@in"));
        left.len() >= count
    });
    left.sort_unstable();
    left
}

fn a_buffered_stream_acknowledges_no_message_that_is_in_hand(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..6);
    block_on(async {
        let subscription = bus
            .consumer()
            .queue(&bus.named("@in"))
            .limit(6)
            .start()
            .await
            .unwrap();
        let mut handling = subscription
            .into_stream()
            .map(async |delivery| {
                let delivery = delivery.unwrap();
                if number(&delivery) % 2 == 1 {
                    std::future::pending::<()>().await;
                }
            })
            .buffer_unordered(10);
        assert_eq!(handling.by_ref().take(3).count().await, 3);
        // Meanwhile the stream asks for more and comes to its end, with three messages in hand.
        assert!(
            tokio::time::timeout(Duration::from_secs(4), handling.next())
                .await
                .is_err()
        );
    });
    assert_eq!(left_in_queue(&bus, 3), [1, 3, 5]);
}

fn a_buffered_stream_acknowledges_all_that_it_has_finished(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..301);
    // No message is finished until more are in hand than the first prefetch allows.
    let barrier = tokio::sync::Barrier::new(100);
    let handled: Vec<u64> = block_on(async {
        let subscription = bus
            .consumer()
            .queue(&bus.named("@in"))
            .limit(300)
            .start()
            .await?;
        let handle = async |delivery| {
            barrier.wait().await;
            Ok(number(&delivery))
        };
        subscription
            .into_stream()
            .map_ok(handle)
            .try_buffered(100)
            .try_collect()
            .await
    })
    .unwrap();
    assert_eq!((handled, bus.numbers("@in")), (range(0..300), vec![300]));
}

fn a_loop_over_a_stream_does_not_acknowledge_the_message_that_ends_it(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..1);
    block_on(async {
        let mut stream = bus
            .consumer()
            .queue(&bus.named("@in"))
            .start()
            .await
            .unwrap()
            .into_stream();
        drop(stream.next().await.unwrap().unwrap());
    });
    assert_eq!(left_in_queue(&bus, 1), [0]);
}

fn deliveries_are_acknowledged_rejected_or_requeued_one_by_one(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..4);
    block_on(async {
        let mut subscription = bus
            .consumer()
            .queue(&bus.named("@in"))
            .manual_ack()
            .start()
            .await
            .unwrap();
        let mut taken = Vec::new();
        for _ in 0..4 {
            taken.push(subscription.next().await.unwrap().unwrap());
        }
        taken[3].ack().await.unwrap();
        taken[3].ack().await.unwrap();
        assert_eq!(
            taken[3].requeue().await.unwrap_err().kind(),
            ErrorKind::Config
        );
        taken[1].reject("too warm").await.unwrap();
        taken[2].requeue().await.unwrap();
        let again = subscription.next().await.unwrap().unwrap();
        assert!(number(&again) == 2 && again.redelivered());
        again.ack().await.unwrap();
        subscription.close().await.unwrap();
        assert_eq!(taken[0].ack().await.unwrap_err().kind(), ErrorKind::Closed);
    });
    assert_eq!(left_in_queue(&bus, 1), [0]);
    let letters = bus.run("dlq list --json").lines();
    assert_eq!(
        letters
            .iter()
            .map(|letter| &letter["error"])
            .collect::<Vec<_>>(),
        ["too warm"]
    );
    bus.run("dlq retry --all").exits(0);
    assert_eq!(bus.numbers("@in"), [1]);
}

fn collected_deliveries_can_be_acknowledged_after_the_end(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..50);
    block_on(async {
        let subscription = bus
            .consumer()
            .queue(&bus.named("@in"))
            .manual_ack()
            .limit(40)
            .start()
            .await
            .unwrap();
        let all: Vec<Delivery> = subscription.into_stream().try_collect().await.unwrap();
        for delivery in &all[1..] {
            delivery.ack().await.unwrap();
        }
    });
    assert_eq!(left_in_queue(&bus, 11), [vec![0], range(40..50)].concat());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_is_requeued_until_its_queue_deletes_it_is_a_dead_letter() {
    let queue = Queue::quorum(3);
    queue.publish(0..1);
    let subscribe = Consumer::open(queue.project.config())
        .unwrap()
        .queue(queue.name());
    let requeue = async |delivery: Delivery| delivery.requeue().await;
    assert_eq!(
        block_on(subscribe.timeout(Duration::from_secs(2)).for_each(requeue)),
        Ok(4)
    );
    assert_eq!(queue.dead_letters().len(), 1);
    assert_eq!(queue.recover(), [0]);
}

#[test]
fn a_peek_settles_nothing() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..1);
    let acknowledge = async |delivery: Delivery| delivery.ack().await;
    assert!(
        block_on(
            bus.consumer()
                .queue(&bus.named("@in"))
                .peek()
                .for_each(acknowledge)
        )
        .is_err()
    );
    assert_eq!(bus.numbers("@in"), [0]);
}

/// Records the fields of the span that each event of a handler is in.
struct SpanFields(Arc<Mutex<Vec<Value>>>);

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for SpanFields {
    fn on_new_span(
        &self,
        span: &tracing::span::Attributes<'_>,
        id: &tracing::Id,
        context: Context<'_, S>,
    ) {
        let mut fields = json!({"name": span.metadata().name()});
        span.record(
            &mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
                fields[field.name()] = json!(format!("{value:?}").trim_matches('"'));
            },
        );
        context.span(id).unwrap().extensions_mut().insert(fields);
    }

    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        if event.metadata().target() == "handler" {
            let fields = context
                .event_span(event)
                .and_then(|span| span.extensions().get::<Value>().cloned());
            self.0.lock().unwrap().push(fields.unwrap_or_default());
        }
    }
}

#[test]
fn a_handler_runs_in_a_span_that_names_its_message() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..2);
    let messages = bus.run("consume @in --peek").lines();
    let (queue, spans) = (bus.named("@in"), Arc::default());
    let _guard = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(SpanFields(Arc::clone(&spans))),
    );
    // With a second subscriber alive, other tests' threads cannot mark the span as one that nobody wants.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let callback = async |_| {
                tracing::info!(target: "handler", "called");
                Ok::<_, String>(())
            };
            bus.consumer()
                .queue(&queue)
                .limit(1)
                .for_each(callback)
                .await
                .unwrap();
            let handler = async |_: Job<Value>| {
                tracing::info!(target: "handler", "called");
                Ok(Done::default())
            };
            Worker::new(&queue)
                .limit(1)
                .run(bus.project.config(), handler)
                .await
                .unwrap();
        });
    let expected = messages.iter().map(|message| {
        json!({
            "name": "handle", "queue": queue, "message_id": message["message_id"], "routing_key": "aliquot.pool",
            "subject": message["subject"], "redelivered": "true",
        })
    });
    assert_eq!(*spans.lock().unwrap(), expected.collect::<Vec<_>>());
}

#[test]
fn a_locked_bus_does_not_block_the_runtime() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..1);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut subscription = runtime
        .block_on(bus.consumer().queue(&bus.named("@in")).start())
        .unwrap();
    runtime.block_on(subscription.next()).unwrap().unwrap();

    let other_process =
        rusqlite::Connection::open(bus.project.config().state_dir.join("bus.db")).unwrap();
    other_process.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (unlock, told_to_unlock) = mpsc::channel();
    let locker = std::thread::spawn(move || {
        let was_told = told_to_unlock.recv_timeout(Duration::from_secs(20)).is_ok();
        drop(other_process);
        was_told
    });
    // The acknowledgement waits for the lock. Timers must go on firing meanwhile.
    for _ in 0..3 {
        let waited = runtime.block_on(async {
            tokio::time::timeout(Duration::from_millis(50), subscription.next()).await
        });
        assert!(waited.is_err());
    }
    let _ = unlock.send(());
    assert!(
        locker.join().unwrap(),
        "the runtime stood still until the lock was released"
    );
}
