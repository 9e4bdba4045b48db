//! What `/v1/status` and `/metrics` say in each kind of trouble.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::client::Service;
use super::{PUBLISH, each, negative, with_broker_down};
use crate::registry::confluent::{Confluent, ints};
use crate::support::broker::{Topology, shared_port, text};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, aliquot, aliquots, json_lines, wait_until};

#[track_caller]
fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

/// Waits for a status of which this holds, and returns it.
#[track_caller]
fn status_when(service: &Service, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut status = Value::Null;
    wait_until(what, || {
        status = service.get("/v1/status?chart=true").gives(200).json();
        holds(&status)
    });
    status
}

fn charted(status: &Value, name: &str) -> u64 {
    let counts = each(&status["chart"], name).into_iter();
    counts.map(|count| count.as_u64().unwrap()).sum()
}

#[test]
fn an_outage_has_its_start_the_oldest_held_message_and_a_chart() {
    let (project, _broker) = with_broker_down();
    let service = Service::start(&project);
    let first = status_when(&service, "it is down", |status| {
        status["trouble_kind"] == "outage"
    });
    assert_eq!(first["oldest_held_at"], Value::Null);
    service.post(PUBLISH, aliquots(0..2)).gives(202);
    let between = time(&service.status()["now"]);
    service.post(PUBLISH, aliquot(2)).gives(202);

    let later = status_when(&service, "the chart has them", |status| {
        charted(status, "held") == 3
    });
    assert_eq!(later["trouble_since"], first["trouble_since"]);
    assert!(time(&later["trouble_since"]) <= time(&first["now"]));
    let oldest = time(&later["oldest_held_at"]);
    assert!(time(&first["now"]) <= oldest && oldest <= between);
    let last = later["chart"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&last["outbox"], &last["connected"]],
        [&json!(3), &json!(false)]
    );
    assert_eq!(charted(&later, "confirmed"), 0);
    assert_eq!(later["refusing"], Value::Null);
    assert!(service.status().get("chart").is_none());
}

#[test]
fn a_full_outbox_is_refusing_until_it_has_room() {
    let (project, _broker) = with_broker_down();
    project.configure("producer.max_outbox_mib", "1");
    let service = Service::start(&project);
    let mut large = aliquot(0);
    large["sample_name"] = "x".repeat(600_000).into();
    service.post(PUBLISH, &large).gives(202);
    assert_eq!(service.status()["refusing"], Value::Null);
    service.post(PUBLISH, &large).gives(503);
    let refusing = service.status()["refusing"].clone();
    assert!(refusing["reason"].as_str().unwrap().contains("is full"));

    // The service calls itself ready again after a while, but the outbox is as full as it was.
    wait_until("the failure has lapsed", || {
        service.get("/readyz").send().unwrap().status == 200
    });
    let status = service.status();
    assert_eq!(status["refusing"], refusing);
    assert_eq!(status["totals"]["refused_calls"], 1);

    project.run("outbox purge --all").exits(0);
    status_when(&service, "it has room", |status| {
        status["refusing"].is_null()
    });
    service.post(PUBLISH, &large).gives(202);
}

#[test]
fn a_store_that_is_gone_is_refusing_before_any_call() {
    let project = Project::shipped();
    let service = Service::start(&project);
    std::fs::remove_dir_all(project.path("config/.avropub")).unwrap();
    let status = service.status();
    assert_eq!(status["trouble_kind"], "store");
    assert_eq!(status["refusing"]["reason"], status["trouble"]);
    assert_eq!(status["refusing"]["since"], status["trouble_since"]);
}

#[test]
fn refused_calls_and_skipped_and_dead_records_are_counted() {
    let project = Project::shipped();
    let pipeline = "config/pipelines/volumes.yml";
    let with_condition = project.read(pipeline).replacen(
        "    fields:",
        "    when: '{{insert_size}}'\n    fields:",
        1,
    );
    project.write(pipeline, with_condition);
    let service = Service::start(&project);
    let mut skipped = aliquot(1);
    skipped["insert_size"] = Value::Null;
    service
        .post(PUBLISH, json_lines([aliquot(1), skipped, negative(2)]))
        .gives(422);
    service.post(PUBLISH, "").gives(400);
    service
        .post(&format!("{PUBLISH}?dry_run=true"), "")
        .gives(400);
    for _ in 0..3 {
        service.post("/v1/publish/unknown", aliquot(0)).gives(404);
    }
    assert_eq!(
        service.status()["totals"],
        json!({"confirmed": 1, "held": 0, "dead": 1, "skipped": 1, "refused_calls": 4})
    );

    let metrics = service.get("/metrics").gives(200).body;
    assert!(!metrics.contains("unknown"), "{metrics}");
    for line in [
        r#"avropub_published_total{key="volume_tracking"} 1"#,
        r#"avropub_dropped_total{key="volume_tracking"} 0"#,
        r#"avropub_dead_lettered_total{key="volume_tracking",stage="encode"} 1"#,
        r#"avropub_dead_lettered_total{key="volume_tracking",stage="send"} 0"#,
        r#"avropub_http_refused_total{key="volume_tracking"} 1"#,
        r#"avropub_http_refused_total{key="other"} 3"#,
        r#"avropub_outbox_depth{key="volume_tracking"} 0"#,
        "avropub_skipped_total 1",
        "avropub_events_dropped_total 0",
    ] {
        let is_shown = metrics.lines().any(|shown| shown == line);
        assert!(is_shown, "expected {line} in:\n{metrics}");
    }
    let log = service.stop().err;
    assert_eq!(log.matches("skipping unknown").count(), 1, "{log}");
}

#[test]
fn a_dead_letters_log_line_has_its_key_and_id() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let answer = service.post(PUBLISH, negative(0)).gives(422).json();
    let id = &answer["records"][0]["message_id"];
    service
        .stop()
        .says(&format!("got -1 key=\"{KEY}\" message_id={id}"));
}

#[test]
fn a_latest_key_clears_once_the_registry_has_a_version_for_it() {
    let registry = Confluent::start();
    registry.add("s", &ints(&["a"]));
    let project = registry.project("s", "latest");
    project.write(
        "config/pipelines/p.yml",
        "k: {avro_schema_version_2: {fields: {a: '{{a}}'}}}",
    );
    let service = Service::start(&project);
    let broken = status_when(&service, "it is resolved", |status| {
        status["schema_keys"][0]["problem_kind"] == "config"
    });
    assert_eq!(broken["usable_keys"], 0);
    service.post("/v1/publish/k", json!({"a": 1})).gives(404);

    registry.add("s", &ints(&["a", "b?"]));
    let mended = status_when(&service, "it is mended", |status| {
        status["usable_keys"] == 1
    });
    assert_eq!(mended["schema_keys"][0]["problem"], Value::Null);
    assert_eq!(mended["schema_keys"][0]["resolved_version"], 2);
    service.post("/v1/publish/k", json!({"a": 1})).gives(200);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_missing_exchange_shows_with_its_key_while_nothing_is_published() {
    let topology = Topology::named(shared_port());
    let project = topology.project();
    let service = Service::start(&project);
    let status = status_when(&service, "it is found missing", |status| {
        status["trouble_kind"] == "destination"
    });
    let reason = status["trouble"].as_str().unwrap();
    assert!(reason.contains(KEY) && reason.contains(&topology.name));
    assert_eq!(status["schema_keys"][0]["trouble"]["reason"], reason);
    assert_eq!(status["connected"], true);

    topology.declare(&[], &[]);
    let status = status_when(&service, "it is found", |status| {
        status["trouble"].is_null()
    });
    assert_eq!(status["schema_keys"][0]["trouble"], Value::Null);
    assert_eq!(topology.depth(), 0);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_circuit_closes_when_an_idle_broker_comes_back() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(shared_port());
    let project = topology.project_via(proxy.port);
    project.configure("circuit_breaker.failure_threshold", "1");
    let service = Service::start(&project);
    let up = status_when(&service, "it connects", |status| {
        status["connected"] == true
    });
    proxy.set(Mode::Down);
    let down = status_when(&service, "the circuit opens", |status| {
        status["circuit"] != "closed"
    });
    assert!(time(&down["trouble_since"]) >= time(&up["now"]));

    proxy.set(Mode::Pass);
    let back = status_when(&service, "the circuit closes", |status| {
        status["circuit"] == "closed"
    });
    assert_eq!(back["trouble_since"], Value::Null);
    assert_eq!(back["confirmed"], 0);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn held_messages_that_die_are_counted_as_dead() {
    let topology = Topology::named(shared_port());
    topology.declare(&[], &[("never", text("sent"))]);
    let proxy = Proxy::to(shared_port());
    proxy.set(Mode::Down);
    let project = topology.project_via(proxy.port);
    let service = Service::start(&project);
    service.post(PUBLISH, aliquots(0..3)).gives(202);
    let metrics = service.get("/metrics").gives(200).body;
    assert!(metrics.contains(r#"avropub_held_total{key="volume_tracking"} 3"#));

    proxy.set(Mode::Pass);
    let status = status_when(&service, "they die", |status| charted(status, "dead") == 3);
    assert_eq!(
        [&status["totals"]["dead"], &status["dead_from_outbox"]],
        [3, 3]
    );
    assert_eq!(status["oldest_held_at"], Value::Null);
}
