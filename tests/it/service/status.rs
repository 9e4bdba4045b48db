//! The status, the metrics, and the service's start and end.

use std::io::{Read, Write};

use serde_json::json;

use super::client::{Answer, Service};
use super::{PUBLISH, arrived, negative, with_broker_down};
use crate::support::{KEY, Project, SUBJECT, aliquot, aliquots, json_lines, wait_until};

#[test]
fn the_status_and_the_metrics_count_what_was_published() {
    let project = Project::shipped();
    project.configure(
        "amqp.schemas.subjects.unbuilt",
        "{subject: s, version: latest}",
    );
    let service = Service::start(&project);
    service
        .post(PUBLISH, json_lines([aliquot(0), aliquot(1), negative(2)]))
        .gives(422);
    service
        .get("/a-path-of-the-callers")
        .gives(404)
        .says("/openapi.json");
    assert_eq!(
        service.get(PUBLISH).gives(405).says("GET").header("allow"),
        Some("POST")
    );

    wait_until("the confirms are shown", || {
        service.status()["confirmed"] == 2
    });
    let status = service.status();
    assert_eq!(
        status["answered"],
        json!({"read": 3, "confirmed": 2, "held": 0, "dead": 1, "skipped": 0})
    );
    assert_eq!(status["circuit"], json!("closed"));
    assert_eq!(status["dead_letters"], json!(1));
    let [unbuilt, built] = [0, 1].map(|index| &status["schema_keys"][index]);
    assert_eq!(
        [&built["key"], &built["subject"], &built["version"]],
        [&json!(KEY), &json!(SUBJECT), &json!(2)]
    );
    assert_eq!(
        [&unbuilt["version"], &unbuilt["problem"]],
        ["latest", "no pipeline has a builder for unbuilt"]
    );

    let metrics = service.get("/metrics").gives(200).body;
    for line in [
        "avropub_delivered_total{key=\"volume_tracking\"} 2",
        "avropub_held_total{key=\"volume_tracking\"} 0",
        "avropub_broker_connected 1",
        "avropub_delivery_latency_seconds_bucket{le=\"+Inf\"} 2",
        "avropub_http_requests_total{route=\"/v1/publish/{key}\",status=\"422\"} 1",
        "avropub_http_requests_total{route=\"other\",status=\"404\"} 1",
    ] {
        assert!(
            metrics.lines().any(|shown| shown == line),
            "expected {line} in:\n{metrics}"
        );
    }
}

#[test]
fn a_broker_that_is_down_shows_before_any_call() {
    let (project, _proxy) = with_broker_down();
    project.configure(
        "circuit_breaker",
        "{failure_threshold: 1, recovery_timeout: 1h}",
    );
    let service = Service::start(&project);
    wait_until("the circuit opens", || {
        service.status()["circuit"] == "open"
    });
    assert!(service.status()["connected"] == false && service.status()["trouble"].is_string());
}

#[test]
fn a_stop_answers_the_call_that_is_under_way_and_waits_for_no_idle_connection() {
    let project = Project::shipped();
    project.configure("server", "{client_timeout: 1h}");
    let service = Service::start(&project);
    let _idle = service
        .get("/healthz")
        .without("Connection")
        .begin(0)
        .unwrap();
    let body = aliquots(0..3);
    let mut stream = service
        .post(PUBLISH, &body)
        .with("Expect", "100-continue")
        .begin(body.len())
        .unwrap();
    stream
        .read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .unwrap();

    service.process.signal("TERM");
    service.process.wait_for_log("stopping");
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(Answer::read(stream).unwrap().is(200).counts(), [3, 0, 0, 0]);
    service.process.wait().exits(0).says("3 confirmed");
    assert_eq!(arrived(&project).len(), 3);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let project = Project::shipped();
    let first = Service::start(&project);
    let address = format!("127.0.0.1:{}", first.port);
    project
        .run(&format!("serve --listen {address}"))
        .exits(2)
        .says(&format!("cannot listen on {address}"));
    first.get("/healthz").gives(200);
}

#[test]
fn the_status_says_which_version_is_the_latest() {
    let project = Project::shipped();
    project.configure("amqp.schemas.subjects.volume_tracking.version", "latest");
    let service = Service::start(&project);
    wait_until("it is resolved", || {
        service.status()["schema_keys"][0]["resolved_version"] == 2
    });
    assert_eq!(service.status()["schema_keys"][0]["version"], "latest");
}
