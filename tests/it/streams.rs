//! What is particular to streams. `faults` and `scenarios` run on them too.

use serde_json::json;

use crate::support::broker::{Node, Protocol, Topology, shared_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, SUBJECT, aliquots, wait_until};

#[test]
fn a_subject_that_asks_for_routing_is_refused() {
    for (key, value) in [("exchange", "x"), ("routing_key", "a.b"), ("priority", "0")] {
        let project = Project::shipped();
        project.configure("amqp.broker.url", "rabbitmq-stream://127.0.0.1:1?stream=s");
        project.configure(
            &format!("amqp.schemas.subjects.volume_tracking.{key}"),
            value,
        );
        project
            .run("check")
            .exits(2)
            .says(&format!("volume_tracking.{key}: a stream has no"));
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn setup_creates_the_stream_and_consume_reads_it_from_an_offset() {
    let topology = Topology {
        protocol: Protocol::Stream,
        ..Topology::named(shared_port())
    };
    let project = topology.project();
    project.run("doctor").exits(2);
    (0..2).for_each(|_| drop(project.run("setup").exits(0)));
    project.run("doctor").exits(0);
    project
        .pipe("publish-volumes", aliquots(0..3000))
        .exits(0)
        .says(&format!("stream {:?}", topology.name));

    let read = |arguments: &str| {
        project
            .run(&format!("consume {} {arguments}", topology.name))
            .exits(0)
            .lines()
    };
    let all = read("--offset first --limit 3000");
    assert!(
        all.iter()
            .zip(0..)
            .all(|(message, number)| message["value"]["insertSize"] == number
                && message["message_id"] == message["value"]["messageUuid"])
    );
    assert_eq!(
        all[7]["headers"],
        json!({"subject": SUBJECT, "version": 2, "encoder_type": "binary", "x-stream-offset": 7})
    );
    assert_eq!(read("--offset 1234 --limit 2"), all[1234..1236]);
    assert_eq!(read("--offset 2020-01-01T00:00:00Z --limit 1"), all[..1]);
    assert!(read("--offset next --timeout 200ms").is_empty());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn messages_go_to_the_node_that_leads_the_stream() {
    let leader = Node::start("");
    let (other, topology) = (leader.join(), Topology::of(Protocol::Stream, leader.port));
    let proxy = Proxy::to(other.port + 10_000);
    // If the messages went by way of the node that is named, this would cut them off for good.
    proxy.set_after(10_000, Mode::Down);
    assert_eq!(
        topology
            .project_via(proxy.port)
            .pipe("publish-volumes --json --wait 20s", aliquots(0..2000))
            .exits(0)
            .counts(),
        [2000, 0, 0, 0]
    );
    assert_eq!(topology.first_arrivals(), (0..2000).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_reader_goes_on_from_where_it_was_after_a_lost_connection() {
    let topology = Topology::of(Protocol::Stream, shared_port());
    let (proxy, publishing, reading) = (
        Proxy::to(topology.port),
        topology.project(),
        topology.project(),
    );
    // Nothing in this config says that the queue is a stream.
    reading.configure("amqp.broker.url", &crate::support::broker::url(proxy.port));
    let running = reading.start(&format!("consume {}", topology.name));
    wait_until("it reads", || {
        !publishing
            .pipe("publish-volumes", aliquots(0..1))
            .exits(0)
            .err
            .is_empty()
            && !running.out().is_empty()
    });
    proxy.set(Mode::Down);
    running.wait_for_log("trying again");
    publishing.pipe("publish-volumes", aliquots(1..4)).exits(0);
    proxy.set(Mode::Pass);
    wait_until("it has the rest", || {
        (1..4).all(|number| running.out().contains(&format!("sample {number}")))
    });
}
