//! When a message is sent again, when it is not, and what reason is given meanwhile.

use std::error::Error as _;
use std::time::Duration;

use avropub::model::{CauseKind, Circuit, Stage};
use avropub::publisher::TroubleKind;
use avropub::{ErrorKind, Outcome, Publisher};
use serde_json::json;

use crate::support::broker::{
    Protocol, Topology, first_arrivals, for_each_protocol, shared_port, text, url,
};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, SUBJECT, aliquot, aliquots, block_on, json_lines, wait_until};

for_each_protocol! {
    a_large_message_on_a_slow_link_is_confirmed_at_the_first_try,
}

fn a_large_message_on_a_slow_link_is_confirmed_at_the_first_try(protocol: Protocol) {
    let topology = Topology::of(protocol, shared_port());
    let proxy = Proxy::to(topology.publishing_port());
    proxy.set(Mode::Slow);
    let mut large = aliquot(0);
    large["sample_name"] = json!("x".repeat(800_000));
    let project = topology.project_via(proxy.port);
    assert_eq!(
        project
            .pipe("publish-volumes --json", json_lines([large]))
            .exits(0)
            .counts(),
        [1, 0, 0, 0]
    );
    assert_eq!((topology.drain().len(), proxy.connections()), (1, 1));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn messages_that_are_held_while_in_flight_are_not_sent_twice() {
    const RECORDS: usize = 3000;
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    block_on(publisher.connect()).unwrap();
    let encode = |number| block_on(publisher.encoder().encode(KEY, &aliquot(number))).unwrap();
    let records = (0..RECORDS).map(encode).collect();

    // A healthy broker, behind a link that is too slow for the deadline.
    proxy.set(Mode::Slow);
    let outcomes =
        block_on(publisher.publish_encoded(records, Some(Duration::from_millis(300)))).unwrap();
    assert_eq!(outcomes.last().unwrap().as_ref().unwrap().name(), "held");
    proxy.set(Mode::Pass);
    assert_eq!(block_on(publisher.flush(Duration::MAX)).unwrap().left, 0);
    let arrived = topology.drain();
    assert_eq!(
        (arrived.len(), first_arrivals(&arrived)),
        (RECORDS, (0..RECORDS).collect())
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_full_queue_puts_few_duplicates_into_its_neighbour() {
    let full = Topology::named(shared_port());
    full.declare(
        &[
            ("x-max-length", json!(1)),
            ("x-overflow", text("reject-publish")),
        ],
        &[],
    );
    let neighbour = Topology::new(shared_port());
    let binding = json!({"queue": neighbour.name, "exchange": full.name, "routing_key": "", "arguments": {"subject": SUBJECT}});
    full.call("queue_bind", binding);
    let project = full.project();
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    neighbour.drain();

    // In eight seconds there is time for the first try and two more.
    assert_eq!(
        project
            .pipe("publish-volumes --json --wait 8s", aliquots(1..101))
            .exits(75)
            .counts(),
        [0, 100, 0, 0]
    );
    assert!(neighbour.drain().len() <= 102);
    // A new process tries one message before it sends the others.
    project.run("outbox flush --wait 0").exits(75);
    assert_eq!(neighbour.drain().len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn after_a_reconnect_the_missing_exchange_is_the_reason() {
    let proxy = Proxy::to(shared_port());
    let topology = Topology::named(shared_port());
    let project = topology.project_via(proxy.port);
    proxy.set(Mode::Down);
    let mut running = project.start("publish-volumes --json --wait 10m");
    running.feed(aliquots(0..3));
    running.wait_for_log("is open");
    proxy.set(Mode::Pass);
    let ran = running.wait().exits(2);
    let held_because = ran.err.lines().find(|line| line.contains("held:")).unwrap();
    assert!(held_because.contains(&topology.name), "{}", ran.err);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_refused_login_is_not_an_outage() {
    let project = Topology::new(shared_port()).project();
    project.configure(
        "circuit_breaker",
        "{failure_threshold: 1, recovery_timeout: 1h}",
    );
    project.configure(
        "amqp.broker.url",
        &url(shared_port()).replace(":guest@", ":wrong@"),
    );
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    assert_eq!(
        block_on(publisher.connect()).unwrap_err().kind(),
        ErrorKind::Login
    );
    let status = publisher.status();
    assert_eq!(
        (status.trouble_kind, status.circuit),
        (Some(TroubleKind::Login), Circuit::Closed)
    );
}

#[test]
fn an_outage_has_its_kind_and_its_source() {
    let broker = Proxy::down();
    let project = Topology::named(broker.port).project();
    let mut config = project.config();
    config.producer.wait = Duration::MAX;
    config.circuit_breaker.recovery_timeout = Duration::MAX;
    let publisher = block_on(Publisher::open(config)).unwrap();
    let error = block_on(publisher.connect()).unwrap_err();
    assert_eq!(
        (error.kind(), error.source().is_some()),
        (ErrorKind::Broker, true)
    );
    assert_eq!(
        block_on(publisher.publish(KEY, &aliquot(0)))
            .unwrap()
            .name(),
        "held"
    );
    wait_until("the circuit opens", || {
        publisher.status().circuit == Circuit::Open
    });
    assert_eq!(publisher.status().trouble_kind, Some(TroubleKind::Outage));
}

#[test]
fn a_dead_outcome_gives_its_cause_as_a_value() {
    let project = crate::support::Project::shipped();
    project.configure("amqp.queues", "{}");
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    let Outcome::Dead { stage, cause, .. } = block_on(publisher.publish(KEY, &aliquot(0))).unwrap()
    else {
        panic!("a message with no queue was not dead");
    };
    assert_eq!((stage, cause.kind), (Stage::Send, CauseKind::Unroutable));
}
