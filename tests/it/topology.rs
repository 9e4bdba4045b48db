//! What `setup` declares on a broker, and what `doctor` says of one.

use serde_json::{Value, json};

use crate::support::broker::{Node, Protocol, Topology, for_each_protocol, shared_port, text};
use crate::support::bus::{Kind, numbers, on_each_bus};
use crate::support::pika::try_call;
use crate::support::{Project, aliquot, aliquots, json_lines, wait_until};

on_each_bus!(a_binding_on_an_x_header_takes_only_its_own_messages);
for_each_protocol!(
    doctor_passes_an_account_that_may_only_write_and_fails_one_that_may_not,
    setup_leaves_what_exists
);

/// A project whose `amqp.queues` is `queues`, where `@` stands for the topology's name.
fn with_queues(topology: &Topology, queues: &str) -> Project {
    let project = topology.project();
    project.configure("amqp.queues", &queues.replace('@', &topology.name));
    project
}

fn publish_for_tenants(project: &Project, tenants: &[&str]) {
    project.configure(
        "amqp.schemas.subjects.volume_tracking.headers",
        "{x-tenant: '{{tenant}}'}",
    );
    let mut records: Vec<Value> = (0..tenants.len()).map(aliquot).collect();
    for (record, tenant) in records.iter_mut().zip(tenants) {
        record["tenant"] = json!(tenant);
    }
    project
        .pipe("publish-volumes", json_lines(records))
        .exits(0);
}

fn a_binding_on_an_x_header_takes_only_its_own_messages(kind: Kind) {
    let topology = Topology::named(if kind == Kind::Local {
        0
    } else {
        shared_port()
    });
    let queues =
        "{@a: {bind: {headers: {x-tenant: a, version: 2}}}, @b: {bind: {headers: {x-tenant: b}}},
                   @any: {bind: {headers: {x-match: any, x-tenant: b, version: 1}}}}";
    let project = with_queues(&topology, queues);
    if kind == Kind::Local {
        project.configure("amqp.broker.url", "'local:'");
    }
    project.run("setup").exits(0);
    publish_for_tenants(&project, &["a", "b", "a"]);
    let take = |queue| {
        numbers(
            &project
                .run(&format!("consume {}{queue} --timeout 0", topology.name))
                .exits(0)
                .lines(),
        )
    };
    assert_eq!(
        [take("a"), take("b"), take("any")],
        [vec![0, 2], vec![1], vec![1]]
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn setup_replaces_a_binding_whose_x_header_the_broker_ignores() {
    let topology = Topology::named(shared_port());
    topology.declare(&[], &[("x-tenant", text("a"))]);
    let queues = "{@: {bind: {headers: {subject: create-aliquot-in-mlwh, x-tenant: a}}}, @all: {bind: {headers: {}}}}";
    let project = with_queues(&topology, queues);
    project.run("setup").exits(0);
    publish_for_tenants(&project, &["b", "a"]);
    assert_eq!(topology.first_arrivals(), [1]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_queue_is_a_quorum_queue_that_deletes_no_message_however_often_it_is_given_back() {
    let topology = Topology::named(shared_port());
    let project = with_queues(&topology, "{@: {bind: {headers: {}}}}");
    assert!(project.run("setup").exits(0).out.contains("(quorum"));
    let as_classic =
        json!({"queue": topology.name, "durable": true, "arguments": {"x-queue-type": "classic"}});
    assert!(
        try_call(topology.port, "queue_declare", as_classic)
            .unwrap_err()
            .contains("quorum")
    );

    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    for _ in 0..25 {
        wait_until("the message is back", || {
            topology.call("take_and_give_back", json!({"queue": topology.name})) == true
        });
    }
    wait_until("the message is back", || topology.depth() == 1);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_arguments_of_a_queue_and_of_the_exchange_reach_the_broker() {
    let (topology, alternate) = (Topology::named(shared_port()), Topology::new(shared_port()));
    let queue = "{type: classic, bind: {headers: {x-tenant: a}}, arguments: {x-max-length: 1}}";
    let project = with_queues(&topology, &format!("{{@: {queue}}}"));
    project.configure(
        "amqp.broker.exchange_arguments",
        &format!("{{alternate-exchange: {}}}", alternate.name),
    );
    project.run("setup").exits(0);
    publish_for_tenants(&project, &["a", "b", "a"]);
    assert_eq!(
        [topology.first_arrivals(), alternate.first_arrivals()],
        [[2], [1]]
    );
}

fn setup_leaves_what_exists(protocol: Protocol) {
    let topology = Topology {
        protocol,
        ..Topology::named(shared_port())
    };
    topology.declare(&[("x-max-length-bytes", json!(1_000_000_000))], &[]);
    let project = with_queues(&topology, "{@: {bind: {headers: {version: 2}}}}");
    project.configure(
        "amqp.broker.exchange_arguments",
        "{alternate-exchange: other}",
    );
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    let out = project.run("setup").exits(0).out;
    assert!(
        !out.is_empty() && out.lines().all(|line| line.contains("left as it is")),
        "{out}"
    );
    assert_eq!(topology.first_arrivals(), [0]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn setup_refuses_an_exchange_that_would_ignore_the_bindings() {
    for (kind, binding) in [("fanout", "headers: {a: b}"), ("headers", "topic: a.b")] {
        let topology = Topology::named(shared_port());
        topology.call(
            "exchange_declare",
            json!({"exchange": topology.name, "exchange_type": kind, "durable": true}),
        );
        let project = with_queues(&topology, &format!("{{@: {{bind: {{{binding}}}}}}}"));
        project.run("setup").exits(2).says("by headers");
        project
            .pipe("publish-volumes", aliquots(0..1))
            .exits(1)
            .says("unroutable");
    }
}

#[test]
fn arguments_and_bindings_that_cannot_work_are_refused_at_load() {
    for (queue, complaint) in [
        ("{arguments: {x-queue-type: quorum}}", "`type`"),
        (
            "{arguments: {x-max-length: [1]}}",
            "arguments.x-max-length: expected",
        ),
        ("{bind: {headers: {x-match: some}}}", "all or any"),
    ] {
        with_queues(&Topology::named(0), &format!("{{q: {queue}}}"))
            .run("check")
            .exits(2)
            .says(complaint);
    }
}

fn doctor_passes_an_account_that_may_only_write_and_fails_one_that_may_not(protocol: Protocol) {
    let (allowed, forbidden) = (
        Topology::of(protocol, shared_port()),
        Topology::of(protocol, shared_port()),
    );
    let user = &allowed.name;
    Node::shared().control(&format!("add_user {user} secret"));
    Node::shared().control(&format!("set_permissions {user} ^$ ^{user}$ ^$"));
    let doctor = |topology: &Topology| {
        let mut project = with_queues(topology, &format!("{{{}: {{}}}}", forbidden.name));
        project.set_variable("RABBITMQ_USER", user);
        project.set_variable("RABBITMQ_PASSWORD", "secret");
        project.run("doctor")
    };
    doctor(&allowed).exits(0);
    assert!(allowed.drain().is_empty());
    assert!(doctor(&forbidden).exits(2).out.contains("refused"));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_disk_alarm_is_named_as_such_on_a_stream() {
    let node = Node::start("");
    let topology = Topology::of(Protocol::Stream, node.port);
    let project = topology.project();
    node.control("set_disk_free_limit 1000000GB");
    wait_until("doctor fails", || {
        project.run("doctor").out.contains("FAIL")
    });
    let out = project.run("doctor").exits(2).out;
    assert!(out.contains("disk alarm") && !out.contains("TLS"), "{out}");
    project
        .pipe("publish-volumes --wait 0", aliquots(0..1))
        .exits(75)
        .says("disk alarm");
}
