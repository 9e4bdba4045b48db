//! The options of one call, its span, and the blocking publisher.

use std::sync::{Arc, Mutex};

use avropub::model::{CauseKind, MessageId, Stage};
use avropub::publisher::{BlockingPublisher, Options};
use avropub::{ErrorKind, Filter, Header, Input, Outcome, Publisher};
use serde_json::json;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::support::broker::{Topology, shared_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, QUEUE, aliquot, aliquots, block_on, wait_until};

const ID: &str = "3f2b8c1e-5d47-4a09-9c6e-0b1a2c3d4e5f";

fn options() -> Options {
    Options::new()
        .header("tenant", "sanger")
        .header("attempt", Header::Int(2))
        .message_id(ID.parse().unwrap())
        .correlation_id("request-7")
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_calls_options_reach_the_broker_through_the_outbox_and_stay_off_the_next_call() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    proxy.set(Mode::Down);
    let publisher = BlockingPublisher::open(project.config()).unwrap();
    let outcome = publisher.publish_with(KEY, &aliquot(0), options()).unwrap();
    assert_eq!(
        (outcome.name(), outcome.message_id()),
        ("held", ID.parse().ok())
    );
    assert_eq!(publisher.publish(KEY, &aliquot(1)).unwrap().name(), "held");

    // No call is under way, and the outbox still drains.
    proxy.set(Mode::Pass);
    wait_until("the outbox has drained", || publisher.status().held == 0);
    let arrived = topology.drain();
    let [with, without] = &arrived[..] else {
        panic!("{arrived:?}")
    };
    assert_eq!(with.properties["message_id"], ID);
    assert_eq!(with.properties["correlation_id"], "request-7");
    assert_eq!(with.properties["headers"]["tenant"], "sanger");
    assert_eq!(with.properties["headers"]["attempt"], 2);
    assert_eq!(without.properties["headers"].get("tenant"), None);
}

#[test]
fn a_dead_record_names_its_field_and_keeps_its_options_for_the_retry() {
    let project = Project::shipped();
    let mut record = aliquot(0);
    record["volume"] = json!(-1);
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    let outcome = block_on(publisher.publish_with(KEY, &record, options())).unwrap();
    let Outcome::Dead { stage, cause, .. } = outcome else {
        panic!("{outcome}")
    };
    assert_eq!(
        (stage, cause.kind),
        (Stage::Encode, CauseKind::InvalidValue)
    );
    assert_eq!(cause.field.as_deref(), Some("volume"));
    let retried = block_on(publisher.retry_dead_letters(&Filter::default())).unwrap();
    assert_eq!(retried.counts.dead, 1);

    let pipeline = project.read("config/pipelines/volumes.yml");
    project.write(
        "config/pipelines/volumes.yml",
        pipeline.replace("$min: 0", "$min: -9"),
    );
    project.run("dlq retry --all").exits(0);
    let message = &project.run(&format!("consume {QUEUE} --timeout 0")).lines()[0];
    assert_eq!(message["value"]["messageUuid"], ID);
    assert_eq!(message["headers"]["tenant"], "sanger");
    assert_eq!(message["properties"]["correlation_id"], "request-7");
}

#[test]
fn two_bad_records_with_one_id_are_two_dead_letters() {
    let project = Project::shipped();
    let publisher = BlockingPublisher::open(project.config()).unwrap();
    for volume in [1, 2] {
        let outcome = publisher.publish_with(KEY, &json!({"volume": volume}), options());
        assert_eq!(outcome.unwrap().name(), "dead");
    }
    assert_eq!(project.run("dlq list --json").lines().len(), 2);
}

#[test]
fn options_that_could_never_be_sent_are_refused() {
    let project = Project::shipped();
    let publisher = BlockingPublisher::open(project.config()).unwrap();
    for options in [
        Options::new().header("version", Header::Int(1)),
        Options::new().header("", "x"),
        Options::new().header("level", Header::Float(f64::NAN)),
        Options::new().correlation_id("x".repeat(256)),
    ] {
        let error = publisher
            .publish_with(KEY, &aliquot(0), options)
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
    }
    assert!("order-7".parse::<MessageId>().is_err());
    assert_eq!(publisher.status().confirmed, 0);
}

#[test]
fn a_blocking_publisher_serves_several_threads_and_whole_files() {
    let project = Project::shipped();
    let publisher = BlockingPublisher::open(project.config()).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let publisher = publisher.clone();
            scope.spawn(move || {
                let records = (thread * 300..(thread + 1) * 300).map(aliquot);
                assert_eq!(
                    publisher
                        .publish_all(KEY, records)
                        .unwrap()
                        .counts()
                        .confirmed,
                    300
                );
            });
        }
    });
    let summary = publisher.run(KEY, vec![Input::bytes("more", aliquots(1200..1300))]);
    assert_eq!(summary.counts.confirmed, 100);
    publisher.close().unwrap();
    assert_eq!(
        publisher.publish(KEY, &aliquot(0)).unwrap_err().kind(),
        ErrorKind::Closed
    );
    assert_eq!(
        project
            .run(&format!("consume {QUEUE} --timeout 0"))
            .lines()
            .len(),
        1300
    );
}

/// Notes the name of each span, and each field that a span is given.
#[derive(Clone, Default)]
struct SpanLog(Arc<Mutex<Vec<String>>>);

impl SpanLog {
    fn note(&self, field: &Field, value: &dyn std::fmt::Debug) {
        self.0.lock().unwrap().push(format!("{field}={value:?}"));
    }
}

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for SpanLog {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        self.0
            .lock()
            .unwrap()
            .push(span.metadata().name().to_owned());
        span.record(&mut |field: &Field, value: &dyn std::fmt::Debug| self.note(field, value));
    }

    fn on_record(&self, _: &Id, values: &Record<'_>, _: Context<'_, S>) {
        values.record(&mut |field: &Field, value: &dyn std::fmt::Debug| self.note(field, value));
    }
}

#[test]
fn a_call_and_a_run_have_spans() {
    let project = Project::shipped();
    let publisher = BlockingPublisher::open(project.config()).unwrap();
    let log = SpanLog::default();
    // With a second subscriber alive, tracing asks each thread's own whether a span is wanted.
    // With one, it would cache the answer of whichever test reached the span first.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    tracing::subscriber::with_default(tracing_subscriber::registry().with(log.clone()), || {
        assert!(
            publisher
                .publish_with(KEY, &aliquot(0), options())
                .unwrap()
                .is_confirmed()
        );
        assert_eq!(
            publisher
                .run(KEY, vec![Input::bytes("one", aliquots(0..1))])
                .counts
                .confirmed,
            1
        );
    });
    let key = format!("key={KEY:?}");
    let expected = [
        "publish",
        &key,
        &format!("message_id={ID}"),
        "outcome=\"confirmed\"",
        "run",
        &key,
    ];
    assert_eq!(*log.0.lock().unwrap(), expected);
}
