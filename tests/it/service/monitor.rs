//! A worker as an operator sees it: its probes, its reload, and what it passes on.

use avropub::publisher::Options;
use avropub::{Publisher, TraceContext};
use serde_json::{Value, json};

use super::client::Service;
use super::traces::{PARENT, STATE, context_of};
use super::{PUBLISH, TOKEN};
use crate::support::broker::{Topology, shared_port};
use crate::support::bus::{Bus, Kind, on_each_bus};
use crate::support::project::Running;
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, QUEUE, aliquot, block_on, wait_until};
use crate::workers::ECHO;

on_each_bus! {
    outputs_and_feedback_continue_their_inputs_trace_and_correlation_id,
}

/// Waits for the port of a command that was started with `--listen 0`.
fn listening(process: Running) -> Service {
    const SAID: &str = "listening on http://127.0.0.1:";
    let mut port = None;
    wait_until("it listens", || {
        let log = process.err();
        assert!(!log.starts_with("error"), "{log}");
        let rest = log
            .split_once(SAID)
            .and_then(|(_, rest)| rest.split_once('\n'));
        port = rest.map(|(port, _)| port.parse().unwrap());
        port.is_some()
    });
    Service {
        process,
        port: port.unwrap(),
    }
}

fn wait_for_readiness(worker: &Service, status: u16) {
    wait_until(&format!("/readyz gives {status}"), || {
        worker.get("/readyz").send().unwrap().status == status
    });
}

fn outputs_and_feedback_continue_their_inputs_trace_and_correlation_id(kind: Kind) {
    let queues = "@copies: {bind: {topic: copy}}, @spares: {bind: {topic: spare}}, @feedback: {}";
    let bus = Bus::new(kind, queues);
    bus.project
        .configure("amqp.schemas.subjects.spare.correlation_id", "its-own");
    let publisher = bus.publisher();
    let traced = publisher.with_trace(TraceContext::parse(PARENT, Some(STATE)));
    block_on(async {
        let options = Options::new().correlation_id("order-7");
        let first = traced.publish_with(KEY, &aliquot(0), options).await;
        let options = Options::new().header("traceparent", "garbage");
        let second = publisher.publish_with(KEY, &aliquot(1), options).await;
        assert!(first.unwrap().is_confirmed() && second.unwrap().is_confirmed());
    });
    bus.run(&format!(
        "work @in --exec '{ECHO}' --to copy --to spare --feedback @feedback --limit 2"
    ))
    .exits(0);

    let inherited = |message: &Value| {
        let correlation_id = &message["properties"]["correlation_id"];
        json!([context_of(&message["headers"]), correlation_id])
    };
    let copies = bus.take("@copies");
    assert_eq!(inherited(&copies[0]), json!([[PARENT, STATE], "order-7"]));
    assert_eq!(inherited(&copies[1]), json!([[null, null], null]));
    assert_eq!(inherited(&bus.take("@feedback")[0]), inherited(&copies[0]));
    let spare = &bus.take("@spares")[0];
    assert_eq!(inherited(spare), json!([[PARENT, STATE], "its-own"]));
}

#[test]
fn a_worker_reloads_and_serves_probes_and_metrics_but_takes_no_records() {
    let bus = Bus::new(Kind::Local, "@copies: {bind: {topic: copy}}");
    let project = &bus.project;
    let worker = listening(bus.start(&format!("work @in --exec '{ECHO}' --to copy --listen 0")));
    wait_for_readiness(&worker, 200);
    worker.get("/healthz").gives(200);
    worker.post(PUBLISH, aliquot(0)).gives(404);
    worker.get("/v1/dead-letters").gives(404);
    bus.publish(0..1);
    wait_until("it is handled", || worker.status()["confirmed"] == 1);

    project.configure("amqp.schemas.subjects.copy.headers", "{edition: 2}");
    worker.process.signal("HUP");
    worker.process.wait_for_log("reloaded the config");
    bus.publish(1..2);
    let handled = bus.named(r#"avropub_handled_total{queue="@in",outcome="finished"} 2"#);
    wait_until("it is counted", || {
        worker.get("/metrics").gives(200).body.contains(&handled)
    });
    let copies = bus.take("@copies");
    assert_eq!(copies[0]["headers"]["edition"], Value::Null);
    assert_eq!(copies[1]["headers"]["edition"], 2);

    project.configure("amqp.schemas.subjects", "{}");
    worker
        .post("/v1/reload", "")
        .gives(422)
        .says("the worker's outputs go to it");
    worker.stop().says("2 finished");
}

#[test]
fn a_worker_whose_handler_keeps_failing_is_not_ready_and_logs_each_message() {
    let project = Project::shipped();
    project.configure("consumer.retries", "1");
    project.configure(
        "circuit_breaker",
        "{failure_threshold: 1, recovery_timeout: 1h}",
    );
    project.configure("server.token", TOKEN);
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    let outcome = block_on(publisher.publish(KEY, &aliquot(0))).unwrap();
    let worker = listening(project.start(&format!("work {QUEUE} --exec false --listen 0")));
    wait_until("the circuit opens", || {
        let answer = worker.get("/readyz").send().unwrap();
        answer.status == 503 && answer.body.contains("keeps failing")
    });
    worker.get("/metrics").gives(401);

    let named = format!(
        "key=\"{QUEUE}\" message_id=\"{}\"",
        outcome.message_id().unwrap()
    );
    let log = worker.process.err();
    assert_eq!(log.matches(&named).count(), 2, "{log}");
}

#[test]
fn a_token_sees_a_workers_counts_only_if_it_lists_the_queue() {
    let project = Project::shipped();
    let tokens = format!(
        "[{{name: own, token: own-{TOKEN}, may: [read], keys: [{QUEUE}]}},
          {{name: other, token: other-{TOKEN}, may: [read], keys: [{KEY}]}}]"
    );
    project.configure("server.tokens", &tokens);
    project
        .pipe("publish-volumes", aliquot(0).to_string())
        .exits(0);
    let worker = listening(project.start(&format!("work {QUEUE} --exec true --listen 0")));
    let sees_queue = |name: &str| {
        let call = worker.get("/metrics");
        let call = call.with("Authorization", format!("Bearer {name}-{TOKEN}"));
        call.gives(200).body.contains(&format!("queue=\"{QUEUE}\""))
    };
    wait_until("the worker has counts", || sees_queue("own"));
    assert!(!sees_queue("other"));
}

#[test]
fn a_workers_port_is_on_loopback_unless_there_is_a_token() {
    Project::shipped()
        .run(&format!("work {QUEUE} --exec true --listen 0.0.0.0:0"))
        .exits(2)
        .says("set server.token");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_worker_is_ready_only_while_it_is_subscribed() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(shared_port());
    let project = topology.project_via(proxy.port);
    let queue = &topology.name;
    let worker = listening(project.start(&format!("work {queue} --exec true --listen 0")));
    wait_for_readiness(&worker, 200);
    proxy.set(Mode::Down);
    wait_for_readiness(&worker, 503);
    worker.get("/healthz").gives(200);
    proxy.set(Mode::Pass);
    wait_for_readiness(&worker, 200);
}
