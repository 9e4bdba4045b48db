//! Real RabbitMQ under each fault. What arrived is compared with what was given: nothing may be
//! missing, first arrivals must be in order, and the counts must be true.

use serde_json::json;

use crate::support::broker::{
    Node, Protocol, Topology, first_arrivals, for_each_protocol, shared_port, text,
};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, aliquot, aliquots, json_lines, wait_until};

const SUBJECT_KEY: &str = "amqp.schemas.subjects.volume_tracking";
const PUBLISH: &str = "publish-volumes in.jsonl --json";
const COUNT: usize = 6000;
/// Well into a run of `COUNT` messages.
const MIDWAY: usize = 700_000;

for_each_protocol! {
    a_healthy_broker_gets_each_message_once,
    a_broker_killed_and_restarted_mid_run_loses_nothing,
    a_cut_connection_is_made_again,
    a_peer_that_goes_silent_is_given_up,
    the_next_broker_of_a_list_takes_over,
    a_missing_or_deleted_destination_stops_the_run_and_holds,
    one_oversized_body_or_header_is_dead_and_the_rest_arrive,
    a_killed_publisher_resumes_with_the_same_ids,
    a_flush_that_is_killed_loses_nothing,
    two_flushes_at_once_send_each_message_once,
    a_signal_settles_what_was_read,
    a_refused_login_stops_before_anything_is_read,
}

fn all(count: usize) -> Vec<usize> {
    (0..count).collect()
}

/// A project with `COUNT` aliquots in `in.jsonl`, which publishes through a proxy.
fn proxied(protocol: Protocol) -> (Topology, Proxy, Project) {
    let topology = Topology::of(protocol, shared_port());
    let proxy = Proxy::to(topology.publishing_port());
    let project = topology.project_via(proxy.port);
    project.configure("producer.max_in_flight", "500");
    project.write("in.jsonl", aliquots(0..COUNT));
    (topology, proxy, project)
}

fn hold_all(proxy: &Proxy, project: &Project) {
    proxy.set(Mode::Down);
    assert_eq!(
        project
            .run(&format!("{PUBLISH} --wait 0"))
            .exits(75)
            .counts(),
        [0, COUNT, 0, 0]
    );
    proxy.set(Mode::Pass);
}

fn a_healthy_broker_gets_each_message_once(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    assert_eq!(
        project.run(PUBLISH).exits(0).says(&topology.name).counts(),
        [COUNT, 0, 0, 0]
    );
    let arrived = topology.drain();
    assert_eq!(
        (arrived.len(), first_arrivals(&arrived), proxy.connections()),
        (COUNT, all(COUNT), 1)
    );
}

fn a_broker_killed_and_restarted_mid_run_loses_nothing(protocol: Protocol) {
    let node = Node::start("");
    let topology = Topology::of(protocol, node.port);
    node.save_declarations();
    let proxy = Proxy::to(topology.publishing_port());
    let project = topology.project_via(proxy.port);
    project.configure("producer.max_in_flight", "500");
    project.write("in.jsonl", aliquots(0..COUNT));
    proxy.set_after(MIDWAY, Mode::Silent);
    let running = project.start(&format!("{PUBLISH} --wait 2m"));
    proxy.wait_for(Mode::Silent);
    node.kill();
    proxy.set(Mode::Pass);
    node.restart();
    assert_eq!(running.wait().exits(0).counts(), [COUNT, 0, 0, 0]);
    assert_eq!(topology.first_arrivals(), all(COUNT));
}

fn a_cut_connection_is_made_again(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    proxy.set_after(MIDWAY, Mode::Down);
    let running = project.start(PUBLISH);
    running.wait_for_log("is open");
    proxy.set(Mode::Pass);
    assert_eq!(
        running.wait().exits(0).says("closed again").counts(),
        [COUNT, 0, 0, 0]
    );
    let arrived = topology.drain();
    assert!(
        arrived.len() <= COUNT + 500,
        "confirmed messages were sent again"
    );
    assert_eq!(first_arrivals(&arrived), all(COUNT));
}

fn a_peer_that_goes_silent_is_given_up(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    proxy.set_after(MIDWAY, Mode::Silent);
    let [confirmed, held, ..] = project
        .run(&format!("{PUBLISH} --wait 1s"))
        .exits(75)
        .says("confirmed nothing")
        .counts();
    assert!(confirmed > 0 && confirmed + held == COUNT);
    let mut arrived = topology.drain();
    assert!(first_arrivals(&arrived).len() >= confirmed);

    proxy.set(Mode::Pass);
    assert_eq!(
        project.run("outbox flush --json").exits(0).counts(),
        [held, 0, 0, 0]
    );
    arrived.extend(topology.drain());
    assert_eq!(first_arrivals(&arrived), all(COUNT));
}

fn the_next_broker_of_a_list_takes_over(protocol: Protocol) {
    let (topology, first, project) = proxied(protocol);
    let (down, last) = (Proxy::down(), Proxy::to(topology.publishing_port()));
    project.configure(
        "amqp.broker.url",
        &json!([first.port, down.port, last.port].map(|port| topology.url_via(port))).to_string(),
    );
    first.set_after(MIDWAY, Mode::Down);
    assert_eq!(project.run(PUBLISH).exits(0).counts(), [COUNT, 0, 0, 0]);
    assert_eq!(
        (topology.first_arrivals(), last.connections()),
        (all(COUNT), 1)
    );
}

fn a_missing_or_deleted_destination_stops_the_run_and_holds(protocol: Protocol) {
    let topology = Topology {
        protocol,
        ..Topology::named(shared_port())
    };
    let project = topology.project();
    // A stream is looked up on connecting, so there no record is read.
    let held = if protocol == Protocol::Amqp { 3 } else { 0 };
    assert_eq!(
        project
            .pipe("publish-volumes --json", aliquots(0..3))
            .exits(2)
            .says(&topology.name)
            .counts(),
        [0, held, 0, 0]
    );

    topology.declare(&[], &[]);
    let mut running = project.start("publish-volumes --json");
    running.feed(aliquots(held..5));
    let mut arrived = Vec::new();
    wait_until("the first messages arrive", || {
        arrived.extend(topology.drain());
        first_arrivals(&arrived).len() == 5
    });
    match protocol {
        Protocol::Amqp => {
            drop(topology.call("exchange_delete", json!({"exchange": topology.name})))
        }
        Protocol::Stream => topology.delete_queue(),
    }
    running.feed(aliquots(5..9));
    assert_eq!(
        running.wait().exits(2).says(&topology.name).counts(),
        [5 - held, 4, 0, 0]
    );

    topology.declare(&[], &[]);
    project.run("outbox flush").exits(0);
    arrived.extend(topology.drain());
    assert_eq!(first_arrivals(&arrived), all(9));
}

fn one_oversized_body_or_header_is_dead_and_the_rest_arrive(protocol: Protocol) {
    let (topology, _proxy, project) = proxied(protocol);
    project.configure(
        &format!("{SUBJECT_KEY}.headers"),
        "{note: '{{default note null}}'}",
    );
    let mut records: Vec<_> = (0..2000).map(aliquot).collect();
    let oversized = [
        (300, "sample_name", 1_200_000),
        (310, "sample_name", 1_100_000),
        (900, "note", 200_000),
        (1500, "sample_name", 3_000_000),
    ];
    oversized
        .iter()
        .for_each(|(number, key, size)| records[*number][key] = json!("x".repeat(*size)));
    records[1700]["sample_name"] = json!("large, but not too large ".repeat(30_000));
    assert_eq!(
        project
            .pipe("publish-volumes --json", json_lines(records))
            .exits(1)
            .counts(),
        [1996, 0, 4, 0]
    );
    assert_eq!(
        topology.first_arrivals(),
        (0..2000)
            .filter(|number| oversized.iter().all(|(other, ..)| other != number))
            .collect::<Vec<_>>()
    );
    assert!(
        project
            .run("dlq list --json")
            .lines()
            .iter()
            .all(|letter| letter["error"].as_str().unwrap().contains("large"))
    );
}

fn a_killed_publisher_resumes_with_the_same_ids(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    proxy.set_after(MIDWAY, Mode::Silent);
    let running = project.start(PUBLISH);
    proxy.wait_for(Mode::Silent);
    drop(running);
    proxy.set(Mode::Pass);
    let [resent, ..] = project
        .run(&format!("{PUBLISH} --resume"))
        .exits(0)
        .says("resumed after")
        .counts();
    let arrived = topology.drain();
    assert!(
        resent < COUNT && arrived.len() <= COUNT + 2 * 500,
        "the checkpoint was more than two windows behind"
    );
    assert_eq!(first_arrivals(&arrived), all(COUNT));
}

fn a_flush_that_is_killed_loses_nothing(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    hold_all(&proxy, &project);
    proxy.set_after(MIDWAY, Mode::Silent);
    let running = project.start("outbox flush");
    proxy.wait_for(Mode::Silent);
    drop(running);
    proxy.set(Mode::Pass);
    // The next run sends what is held before its own records.
    assert_eq!(
        project
            .pipe("publish-volumes --json", aliquots(COUNT..COUNT + 10))
            .exits(0)
            .says("held message(s) have now been confirmed")
            .counts(),
        [10, 0, 0, 0]
    );
    assert_eq!(topology.first_arrivals(), all(COUNT + 10));
    assert_eq!(project.run("outbox list").exits(0).out, "");
}

fn two_flushes_at_once_send_each_message_once(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    hold_all(&proxy, &project);
    let flushes = [(); 2].map(|()| project.start("outbox flush --json"));
    assert_eq!(
        flushes
            .map(|flush| flush.wait().exits(0).counts()[0])
            .iter()
            .sum::<usize>(),
        COUNT
    );
    let arrived = topology.drain();
    assert_eq!(
        (arrived.len(), first_arrivals(&arrived)),
        (COUNT, all(COUNT))
    );
}

fn a_signal_settles_what_was_read(protocol: Protocol) {
    let (topology, proxy, project) = proxied(protocol);
    proxy.set_after(MIDWAY, Mode::Silent);
    let running = project.start(PUBLISH);
    proxy.wait_for(Mode::Silent);
    running.signal("INT");
    let [confirmed, held, ..] = running.wait().exits(2).says("input left unread").counts();
    assert_eq!(
        (project.run("outbox list --json").lines().len(), held > 0),
        (held, true)
    );

    proxy.set(Mode::Pass);
    assert_eq!(
        project
            .run(&format!("{PUBLISH} --resume"))
            .exits(0)
            .counts(),
        [COUNT - confirmed - held, 0, 0, 0]
    );
    assert_eq!(topology.first_arrivals(), all(COUNT));
}

fn a_refused_login_stops_before_anything_is_read(protocol: Protocol) {
    let (topology, _proxy, mut project) = proxied(protocol);
    project.set_variable("RUST_LOG", "trace");
    project.set_variable("RABBITMQ_PASSWORD", "hunter2");
    let ran = project.run(PUBLISH).exits(2).says("refused the login");
    assert_eq!(
        (
            ran.counts(),
            ran.err.contains("hunter2"),
            ran.err.contains("104, 117, 110")
        ),
        ([0; 4], false, false)
    );
    project
        .run("dlq retry --all")
        .exits(2)
        .says("refused the login");
    project.set_variable("RABBITMQ_PASSWORD", "guest");
    project.set_variable("RABBITMQ_VHOST", "elsewhere");
    project.run(PUBLISH).exits(2).says("elsewhere");
    assert!(topology.drain().is_empty());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn every_tenth_message_unroutable_is_found_even_with_acks_merged() {
    for mode in [Mode::MergeAcks, Mode::Pass] {
        let topology = Topology::named(shared_port());
        topology.declare(&[], &[("used", text("run"))]);
        let proxy = Proxy::to(topology.port);
        proxy.set(mode);
        let project = topology.project_via(proxy.port);
        project.configure(
            &format!("{SUBJECT_KEY}.headers"),
            "{used: '{{used_by_type}}'}",
        );
        let mut records: Vec<_> = (0..5000).map(aliquot).collect();
        records
            .iter_mut()
            .skip(9)
            .step_by(10)
            .for_each(|record| record["used_by_type"] = json!("none"));
        assert_eq!(
            project
                .pipe("publish-volumes --json", json_lines(records))
                .exits(1)
                .says("unroutable")
                .counts(),
            [4500, 0, 500, 0]
        );
        assert_eq!(
            topology.first_arrivals(),
            (0..5000)
                .filter(|number| number % 10 != 9)
                .collect::<Vec<_>>()
        );

        // The dead letters are exactly the others.
        topology.declare(&[], &[]);
        assert_eq!(
            project.run("dlq retry --all --json").exits(0).counts(),
            [500, 0, 0, 0]
        );
        assert_eq!(
            topology.first_arrivals(),
            (9..5000).step_by(10).collect::<Vec<_>>()
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn nacks_from_a_full_queue_are_held_and_hold_up_no_other_key() {
    let (full, free) = (Topology::named(shared_port()), Topology::new(shared_port()));
    full.declare(
        &[
            ("x-max-length", json!(100)),
            ("x-overflow", text("reject-publish")),
        ],
        &[],
    );
    let project = full.project();
    let [confirmed, held, ..] = project
        .pipe("publish-volumes --json --wait 300ms", aliquots(0..300))
        .exits(75)
        .says("nack")
        .counts();
    assert_eq!((confirmed, held, full.depth()), (100, 200, 100));

    project.configure(
        "amqp.schemas.subjects.other",
        &format!(
            "{{subject: create-aliquot-in-mlwh, version: 2, exchange: {}}}",
            free.name
        ),
    );
    project.write(
        "config/pipelines/other.yml",
        project
            .read("config/pipelines/volumes.yml")
            .replace("volume_tracking:", "other:"),
    );
    assert_eq!(
        project
            .pipe("publish other --json", aliquots(0..50))
            .exits(0)
            .counts(),
        [50, 0, 0, 0]
    );

    let (flush, mut arrived) = (project.start("outbox flush --json"), Vec::new());
    wait_until("all have arrived", || {
        arrived.extend(full.first_arrivals());
        arrived.len() >= 300
    });
    assert_eq!(flush.wait().exits(0).counts(), [200, 0, 0, 0]);
    arrived.sort_unstable();
    assert_eq!(arrived, all(300));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_memory_alarm_is_waited_for_and_then_held() {
    let node = Node::start("");
    let (topology, stream) = (
        Topology::new(node.port),
        Topology::of(Protocol::Stream, node.port),
    );
    let project = topology.project();
    project.run("doctor").exits(0);
    node.control("set_vm_memory_high_watermark 0.0001");
    wait_until("doctor sees the alarm", || {
        project
            .run("doctor")
            .out
            .contains("alarm blocks publishing")
    });
    assert_eq!(
        project
            .pipe("publish-volumes --json --wait 500ms", aliquots(0..COUNT))
            .exits(75)
            .says("alarm")
            .counts(),
        [0, COUNT, 0, 0]
    );
    // Memory alarms do not block streams.
    assert_eq!(
        stream
            .project()
            .pipe("publish-volumes --json", aliquots(0..10))
            .exits(0)
            .counts(),
        [10, 0, 0, 0]
    );

    project.write("in.jsonl", aliquots(COUNT..COUNT + 100));
    let running = project.start(&format!("{PUBLISH} --wait 2m"));
    running.wait_for_log("alarm");
    node.control("set_vm_memory_high_watermark 0.6");
    assert_eq!(running.wait().exits(0).counts(), [100, 0, 0, 0]);
    assert_eq!(topology.first_arrivals(), all(COUNT + 100));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_write_only_account_publishes_and_is_told_where_it_may_not() {
    let topologies = [Protocol::Amqp, Protocol::Stream]
        .map(|protocol| [(); 2].map(|()| Topology::of(protocol, shared_port())));
    let shared = Node::shared();
    let user = &topologies[0][0].name;
    shared.control(&format!("add_user {user} secret"));
    shared.control(&format!(
        "set_permissions {user} ^$ ^({user}|{})$ ^$",
        topologies[1][0].name
    ));
    for [allowed, forbidden] in &topologies {
        let publish = |topology: &Topology| {
            let mut project = topology.project();
            [
                ("RABBITMQ_USER", user.as_str()),
                ("RABBITMQ_PASSWORD", "secret"),
            ]
            .iter()
            .for_each(|(name, value)| project.set_variable(name, value));
            project.pipe("publish-volumes --json", aliquots(0..20))
        };
        assert_eq!(
            (publish(allowed).exits(0).counts(), allowed.first_arrivals()),
            ([20, 0, 0, 0], all(20))
        );
        assert_eq!(
            publish(forbidden)
                .exits(2)
                .says("refused")
                .says(&forbidden.name)
                .counts()[0],
            0
        );
    }
}
