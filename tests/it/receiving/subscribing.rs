//! Subscribing again, to change the prefetch or after a fault, must not disturb the queue or skip a message.

use serde_json::json;

use super::{Queue, range};
use crate::support::broker::{Node, shared_port, url};
use crate::support::bus::numbers;
use crate::support::proxy::{Mode, Proxy};
use crate::support::{aliquots, wait_until};

/// A declaration counts neither a stream's readers nor a quorum queue's standbys, so this asks the node itself.
fn wait_for_subscriptions(queue: &Queue, count: usize) {
    wait_until("the queue has that many subscriptions", || {
        Node::shared()
            .control("eval ets:tab2list(consumer_created).")
            .matches(queue.name())
            .count()
            == count
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_single_active_consumer_stays_active() {
    for kind in ["classic", "quorum"] {
        let queue = Queue::declare(
            shared_port(),
            kind,
            &[("x-single-active-consumer", json!(true))],
        );
        let active = queue.project.start(&queue.named("consume @"));
        wait_for_subscriptions(&queue, 1);
        let standby = queue.project.start(&queue.named("consume @"));
        wait_for_subscriptions(&queue, 2);
        queue.publish(0..500);
        wait_until("all are printed", || {
            (active.out() + &standby.out()).matches('\n').count() >= 500
        });
        assert_eq!(standby.out(), "", "{kind}");
        active.signal("TERM");
        assert_eq!(
            numbers(&active.wait().exits(0).lines()),
            range(0..500),
            "{kind}"
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_stream_reader_keeps_its_position_while_its_node_refuses_it() {
    let first = Node::start("");
    let (second, third) = (first.join(), first.join());
    let queue = Queue::declare(first.port, "stream", &[]);
    let proxy = Proxy::to(third.port);
    let reader = queue.topology.project_via(proxy.port);
    // The reader gives no offset, and its config does not say that this is a stream.
    let running = reader.start(&queue.named("consume @"));
    wait_until("it reads", || {
        queue.publish(0..1);
        !running.out().is_empty()
    });
    proxy.set(Mode::Down);
    running.wait_for_log("trying again");
    queue.publish(1..100);

    // A node refuses readers while it has no running replica, as it does for a moment in each election.
    // Taking its replica away makes that moment last until the test has seen the refusal.
    let replica = |verb: &str| {
        let node = format!("node{}@localhost", third.port);
        let call = format!(
            "eval rabbit_stream_queue:{verb}_replica(<<\"/\">>,<<\"{}\">>,'{node}').",
            queue.name()
        );
        wait_until("the replica is changed", || {
            second.control(&call).trim() == "ok"
        });
    };
    replica("delete");
    proxy.set(Mode::Pass);
    running.wait_for_log("PRECONDITION_FAILED");
    replica("add");
    wait_until("it has caught up", || {
        queue.publish(100..101);
        running.out().contains("sample 100")
    });

    // The first node leads the stream, so this starts a real election.
    first.kill();
    queue
        .topology
        .project_via(second.port)
        .pipe("publish-volumes --wait 100s", aliquots(101..200))
        .exits(0);
    wait_until("it has the last", || running.out().contains("sample 199"));
    running.signal("TERM");
    let mut read = numbers(&running.wait().exits(0).lines());
    read.sort_unstable();
    read.dedup();
    assert_eq!(read, range(0..200));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_stream_reader_that_has_had_no_message_yet_misses_none_in_an_outage() {
    let queue = Queue::declare(shared_port(), "stream", &[]);
    let proxy = Proxy::to(queue.topology.port);
    let reader = queue.topology.project_via(proxy.port);
    let running = reader.start(&queue.named("consume @ --limit 5"));
    wait_for_subscriptions(&queue, 1);
    proxy.set(Mode::Down);
    running.wait_for_log("trying again");
    queue.publish(0..3);
    wait_for_subscriptions(&queue, 0);
    proxy.set(Mode::Pass);
    wait_for_subscriptions(&queue, 1);
    queue.publish(3..8);
    assert_eq!(numbers(&running.wait().exits(0).lines()), range(0..5));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_copied_out_of_a_stream_does_not_make_its_queue_a_stream() {
    let queue = Queue::declare(shared_port(), "classic", &[]);
    let proxy = Proxy::to(queue.topology.port);
    queue.project.configure("amqp.broker.url", &url(proxy.port));
    let publish = |body: &str| {
        let properties =
            json!({"content_type": "application/json", "headers": {"x-stream-offset": 7}});
        queue
            .topology
            .publish(queue.name(), body.as_bytes(), properties);
    };
    let running = queue.project.start(&queue.named("consume @"));
    publish(r#""before""#);
    wait_until("the first is printed", || running.out().contains("before"));
    proxy.set(Mode::Down);
    running.wait_for_log("trying again");
    publish(r#""after""#);
    proxy.set(Mode::Pass);
    wait_until("the second is printed", || running.out().contains("after"));
}
