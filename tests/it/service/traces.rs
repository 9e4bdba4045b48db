//! Trace context, from a call to the headers of its messages.

use avropub::{Filter, Publisher, TraceContext};
use serde_json::{Value, json};

use super::client::Service;
use super::{PUBLISH, arrived, negative};
use crate::support::broker::{Topology, shared_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, aliquot, aliquots, block_on, wait_until};

/// The examples of the W3C recommendation.
pub const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
pub const STATE: &str = "rojo=00f067aa0ba902b7,congo=t61rcWkgMzE";

pub fn context_of(headers: &Value) -> Value {
    json!([headers["traceparent"], headers["tracestate"]])
}

fn allow_negative_volumes(project: &Project) {
    let pipeline = "config/pipelines/volumes.yml";
    project.write(
        pipeline,
        project.read(pipeline).replace("$min: 0", "$min: -9"),
    );
}

#[test]
fn a_traceparent_is_valid_as_w3c_says() {
    let later_version = PARENT.replacen("00", "cc", 1);
    for valid in [
        PARENT,
        &later_version,
        &format!("{later_version}-more-fields"),
    ] {
        let context = TraceContext::parse(&format!(" {valid}\t"), None).unwrap();
        assert_eq!(context.traceparent(), valid);
    }
    for invalid in [
        String::new(),
        PARENT.to_uppercase(),
        PARENT.replacen("00", "ff", 1),
        PARENT.replacen("00", "0", 1),
        PARENT.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
        PARENT.replace("b7ad6b7169203331", &"0".repeat(16)),
        PARENT.replace("b7ad", "b7a"),
        PARENT.replace("-01", "-0g"),
        PARENT.replace("-01", "-é"),
        format!("{PARENT}-more"),
        format!("{later_version}.more"),
        format!("{later_version}-{}", "x".repeat(1000)),
    ] {
        assert_eq!(
            TraceContext::parse(&invalid, Some(STATE)),
            None,
            "{invalid}"
        );
    }
}

#[test]
fn a_tracestate_that_is_not_valid_is_left_out() {
    let state_of = |text: &str| {
        let context = TraceContext::parse(PARENT, Some(text)).unwrap();
        context.tracestate().map(str::to_owned)
    };
    let members = |count| {
        let members: Vec<String> = (0..count).map(|n| format!("k{n}=v")).collect();
        members.join(",")
    };
    assert_eq!(state_of("a=1 , ,\t1t@b= x y").unwrap(), "a=1,1t@b= x y");
    assert_eq!(state_of(&members(32)).unwrap(), members(32));
    let long_value = format!("a={}", "x".repeat(257));
    for invalid in [
        "",
        "a",
        "a=",
        "A=1",
        "a=1=2",
        "a=é",
        "a=1,a=2",
        &long_value,
        &members(33),
    ] {
        assert_eq!(state_of(invalid), None, "{invalid}");
    }
}

#[test]
fn each_message_has_the_valid_context_of_its_own_call() {
    let project = Project::shipped();
    let service = Service::start(&project);
    let call = |body: String| service.post(PUBLISH, body);
    call(aliquots(0..2))
        .with("Traceparent", PARENT)
        .with("tracestate", "rojo=00f067aa0ba902b7")
        .with("Tracestate", "congo=t61rcWkgMzE")
        .gives(200);
    call(aliquots(2..3)).gives(200);
    call(aliquots(3..4))
        .with("traceparent", "garbage")
        .with("tracestate", STATE)
        .gives(200);
    call(aliquots(4..5))
        .with("traceparent", PARENT)
        .with("Traceparent", PARENT)
        .gives(200);

    let messages = arrived(&project);
    let contexts: Vec<Value> = messages.iter().map(|m| context_of(&m["headers"])).collect();
    let (whole, none) = ([PARENT, STATE], [Value::Null, Value::Null]);
    assert_eq!(json!(contexts), json!([whole, whole, none, none, none]));
}

#[test]
fn a_dead_record_keeps_its_context_through_retries() {
    let project = Project::shipped();
    let service = Service::start(&project);
    service
        .post(PUBLISH, negative(0))
        .with("traceparent", PARENT)
        .with("tracestate", STATE)
        .gives(422);
    let retry = service.post("/v1/dead-letters/retry", json!({"all": true}));
    retry.gives(422);
    allow_negative_volumes(&project);
    service.post("/v1/reload", "").gives(200);
    retry.gives(200);
    let message = &arrived(&project)[0];
    assert_eq!(context_of(&message["headers"]), json!([PARENT, STATE]));
}

#[test]
fn a_library_call_carries_a_context() {
    let project = Project::shipped();
    block_on(async {
        let publisher = Publisher::open(project.config()).await.unwrap();
        let traced = publisher.with_trace(TraceContext::parse(PARENT, Some(STATE)));
        let outcome = traced.publish(KEY, &aliquot(0)).await.unwrap();
        assert!(outcome.is_confirmed());
        let records = [aliquot(1), negative(2)];
        let report = traced.publish_all(KEY, records).await.unwrap();
        assert_eq!(report.counts().dead, 1);

        allow_negative_volumes(&project);
        publisher.reload().await.unwrap();
        let everything = Filter::default();
        publisher.retry_dead_letters(&everything).await.unwrap();
        let outcome = publisher.publish(KEY, &aliquot(3)).await.unwrap();
        assert!(outcome.is_confirmed());
    });
    let messages = arrived(&project);
    let contexts: Vec<Value> = messages.iter().map(|m| context_of(&m["headers"])).collect();
    let whole = [PARENT, STATE];
    assert_eq!(json!(contexts), json!([whole, whole, whole, [null, null]]));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_held_message_keeps_its_context_across_a_restart() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(shared_port());
    proxy.set(Mode::Down);
    let project = topology.project_via(proxy.port);
    let service = Service::start(&project);
    service
        .post(PUBLISH, aliquot(0))
        .with("traceparent", PARENT)
        .with("tracestate", STATE)
        .gives(202);
    service.stop();

    proxy.set(Mode::Pass);
    let service = Service::start(&project);
    wait_until("the outbox drains", || service.status()["confirmed"] == 1);
    let headers = &topology.drain()[0].properties["headers"];
    assert_eq!(context_of(headers), json!([PARENT, STATE]));
}
