//! A quorum queue deletes a message that is given back too often. Nothing that avropub does may lose one that way.

use std::time::Duration;

use avropub::{Consumer, Done, Job, Priority, Worker};
use serde_json::Value;

use super::{Queue, range};
use crate::support::block_on;
use crate::support::broker::{Node, url};
use crate::support::bus::numbers;
use crate::support::proxy::{Mode, Proxy};
use crate::support::registry::Registry;

/// The default of RabbitMQ 4.
const DEFAULT_LIMIT: i64 = 20;

#[test]
#[ignore = "needs RabbitMQ"]
fn a_failing_worker_with_many_in_flight_loses_nothing() {
    for limit in [DEFAULT_LIMIT, 1] {
        let queue = Queue::quorum(limit);
        queue.publish(0..200);
        let mut config = queue.project.config();
        config.consumer.max_in_flight = 50;
        config.consumer.retries = 0;
        config.circuit_breaker.recovery_timeout = Duration::from_millis(30);
        let worker = Worker::new(queue.name())
            .limit(130)
            .idle_timeout(Duration::from_secs(10));
        let worked = block_on(worker.run(config, async |_: Job<Value>| {
            Err::<Done, _>("no luck".into())
        }))
        .unwrap();
        assert_eq!(queue.recover(), range(0..200));
        assert_eq!(worked.dead, 130);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn runs_with_the_registry_down_leave_every_message_in_the_queue() {
    let (queue, registry) = (Queue::quorum(DEFAULT_LIMIT), Registry::start());
    queue.publish(0..20);
    registry.serve(&queue.project);
    let outage = registry.outage();
    for _ in 0..23 {
        assert_eq!(
            queue
                .project
                .run(&queue.named("consume @ --timeout 300ms"))
                .exits(2)
                .out,
            ""
        );
    }
    drop(outage);
    assert_eq!(queue.take(), range(0..20));
    assert_eq!(queue.dead_letters(), Vec::<Value>::new());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn repeated_peeks_leave_every_message_in_the_queue() {
    for limit in [DEFAULT_LIMIT, 2] {
        let queue = Queue::quorum(limit);
        queue.publish(0..20);
        let peek = || queue.project.run(&queue.named("consume @ --peek"));
        assert_eq!(numbers(&peek().exits(0).lines()), range(0..20));
        let later: Vec<_> = (1..23).map(|_| peek()).collect();
        let mut left = queue.take();
        left.sort_unstable();
        assert_eq!(left, range(0..20));
        for ran in later {
            ran.exits(2).says("delivery limit");
        }
        assert_eq!(queue.dead_letters(), Vec::<Value>::new());
        peek().exits(0);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_peek_that_is_allowed_keeps_a_quorum_queue_in_order() {
    let queue = Queue::quorum(DEFAULT_LIMIT);
    queue
        .project
        .configure("amqp.queues", &queue.named("{@: {type: quorum}}"));
    queue.publish(0..100);
    let peeked = queue
        .project
        .run(&queue.named("consume @ --peek --limit 80"));
    if Node::shared().control("version").starts_with("3.") {
        peeked.exits(2).says("a limit of 1");
    } else {
        assert_eq!(numbers(&peeked.exits(0).lines()), range(0..80));
    }
    assert_eq!(queue.take(), range(0..100));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_limit_takes_no_message_beyond_it() {
    // With a limit of 0, a message that is given back even once is gone.
    let queue = Queue::quorum(0);
    queue.project.configure("consumer.max_in_flight", "4");
    queue.publish(0..1500);
    let mut printed = Vec::new();
    for limit in [1, 3, 20, 100, 1200] {
        let ran = queue
            .project
            .run(&queue.named(&format!("consume @ --limit {limit} --timeout 10s")));
        printed.extend(numbers(&ran.exits(0).lines()));
    }
    assert_eq!(printed, range(0..1324));
    queue
        .project
        .run(&queue.named("work @ --limit 10 --exec true"))
        .exits(0)
        .says("10 finished");
    assert_eq!(queue.take(), range(1334..1500));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_closed_output_loses_nothing() {
    let queue = Queue::quorum(1);
    queue.publish(0..40);
    for _ in 0..4 {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = queue.project.command();
        command
            .args(["consume", queue.name(), "--timeout", "1s"])
            .stdout(writer)
            .output()
            .unwrap();
    }
    assert_eq!(queue.recover(), range(0..40));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_priority_filter_loses_nothing_that_it_passes_over() {
    let queue = Queue::quorum(1);
    queue.publish(0..10);
    let consumer = Consumer::open(queue.project.config()).unwrap();
    for _ in 0..3 {
        let critical = consumer
            .queue(queue.name())
            .priorities([Priority::CRITICAL])
            .timeout(Duration::ZERO);
        assert_eq!(
            block_on(critical.for_each(async |_| Ok::<_, String>(()))),
            Ok(0)
        );
    }
    assert_eq!(queue.recover(), range(0..10));
}

/// A command that says that it has begun, and then lasts as long as its project.
const ENDLESS: &str = "echo begun >&2; while [ -d config ]; do sleep 0.2; done";

#[test]
#[ignore = "needs RabbitMQ"]
fn a_worker_that_is_killed_again_and_again_loses_nothing() {
    let queue = Queue::quorum(2);
    queue.project.configure("consumer.max_in_flight", "5");
    queue.publish(0..30);
    for _ in 0..5 {
        let running = queue
            .project
            .start(&queue.named(&format!("work @ --exec '{ENDLESS}'")));
        running.wait_for_log("begun");
        drop(running);
        queue.wait_for_consumers(0);
    }
    assert_eq!(queue.recover(), range(0..30));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn signals_and_lost_connections_lose_nothing_that_waits_for_the_registry() {
    let (queue, registry) = (Queue::quorum(1), Registry::start());
    queue.publish(0..10);
    registry.serve(&queue.project);
    let proxy = Proxy::to(queue.topology.port);
    queue.project.configure("amqp.broker.url", &url(proxy.port));
    let outage = registry.outage();

    let running = queue.project.start(&queue.named("consume @"));
    running.wait_for_log("cannot reach the registry");
    running.signal("INT");
    running.wait().exits(0);

    let running = queue.project.start(&queue.named("consume @"));
    running.wait_for_log("cannot reach the registry");
    proxy.set(Mode::Down);
    queue.wait_for_consumers(0);
    drop(running);
    proxy.set(Mode::Pass);

    drop(outage);
    assert_eq!(queue.recover(), range(0..10));
}
