//! How a consumer finds the schema of a message.

use avropub::consumer::Decoded;
use avropub::{Decoder, ErrorKind, Header, Headers};
use serde_json::{Value, json};
use wiremock::matchers::{any, path_regex};
use wiremock::{Mock, ResponseTemplate};

use super::confluent::{Confluent, ints};
use crate::support::{Project, block_on, wait_until};

fn headers(json: Value) -> Headers {
    let header = |value: &Value| {
        value
            .as_i64()
            .map_or_else(|| Header::from(value.as_str().unwrap()), Header::Int)
    };
    json.as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| (name.clone(), header(value)))
        .collect()
}

pub fn read(project: &Project, named: Value, body: &[u8]) -> avropub::Result<Decoded> {
    block_on(
        Decoder::open(&project.config())
            .unwrap()
            .decode(&headers(named), body),
    )
}

/// A body whose one `int` is 1.
fn framed(id: u8) -> [u8; 6] {
    [0, 0, 0, 0, id, 2]
}

fn with_one_schema() -> (Confluent, Project) {
    let registry = Confluent::start();
    registry.add("s", &ints(&["a"]));
    let project = registry.project("s", "1");
    (registry, project)
}

#[test]
fn a_soft_deleted_version_is_read_but_not_written() {
    let (registry, project) = with_one_schema();
    project.pipe("publish k", r#"{"a": 1}"#).exits(0);
    registry.soft_delete("s", 1);
    let received = project.run("consume q --limit 1").exits(0).lines();
    assert_eq!(
        (&received[0]["version"], &received[0]["value"]),
        (&json!(1), &json!({"a": 1}))
    );
    project
        .pipe("publish k", r#"{"a": 1}"#)
        .exits(2)
        .says("no such subject");
}

#[test]
fn the_frame_decides_when_the_headers_are_another_applications() {
    let (_registry, project) = with_one_schema();
    for foreign in [
        json!({"subject": "Your order has shipped", "version": 3}),
        json!({"subject": "Your order has shipped", "version": "1.4.2"}),
        json!({"subject": "Your order has shipped"}),
        json!({"subject": 42, "version": 1}),
        json!({"subject": "", "version": 1}),
        json!({"subject": "x".repeat(2000), "version": 1}),
        json!({"subject": "s", "version": 2026}),
        json!({"version": "v2"}),
    ] {
        let decoded = read(&project, foreign.clone(), &framed(1))
            .unwrap_or_else(|cause| panic!("{foreign}: {cause}"));
        assert_eq!(
            (decoded.json.as_str(), decoded.subject, decoded.version),
            (r#"{"a":1}"#, None, None)
        );
    }
}

#[test]
fn a_fingerprint_decides_too() {
    let project = Project::custom(&ints(&["a"]).to_string(), r#"fields: "{{this}}""#);
    project.configure("amqp.schemas.subjects.k.framing", "single-object");
    let body = super::body(&project, "k", r#"{"a": 1}"#);
    let decoded = read(&project, json!({"subject": "Hello", "version": 3}), &body).unwrap();
    assert_eq!(
        (decoded.json.as_str(), decoded.subject.as_deref()),
        (r#"{"a":1}"#, Some("s"))
    );
}

#[test]
fn headers_that_are_about_the_schema_must_agree_with_the_frame() {
    let (registry, project) = with_one_schema();
    let other = registry.add("other", &ints(&["b"]));
    let kind = |headers, id| read(&project, headers, &framed(id)).unwrap_err().kind();
    assert_eq!(
        kind(json!({"subject": "s", "version": 1}), other),
        ErrorKind::Decode
    );
    assert_eq!(
        kind(
            json!({"subject": "elsewhere", "version": 1, "encoder_type": "binary"}),
            1
        ),
        ErrorKind::Schema
    );
}

#[test]
fn a_403_for_one_id_is_that_messages_trouble_and_a_403_for_everything_is_not() {
    let (registry, project) = with_one_schema();
    let forbidden = || {
        ResponseTemplate::new(403).set_body_json(json!({"error_code": 403, "message": "Forbidden"}))
    };
    let unknown = path_regex("^/schemas/ids/99$|^/subjects/Hello");
    registry.wire.mount(
        Mock::given(unknown)
            .respond_with(forbidden())
            .with_priority(2),
    );

    let publisher = block_on(avropub::Publisher::open(project.config())).unwrap();
    for (named, id) in [
        (json!({}), 99),
        (json!({"subject": "Hello", "version": 1}), 1),
    ] {
        let outcome =
            block_on(publisher.publish_bytes("t", headers(named), None, framed(id).to_vec()))
                .unwrap();
        assert!(matches!(outcome, avropub::Outcome::Confirmed { .. }));
    }
    let received = project
        .run("consume q --limit 2")
        .exits(1)
        .says("1 dead")
        .lines();
    assert_eq!(received[0]["value"], json!({"a": 1}));
    assert!(
        project.run("dlq list --json").lines()[0]["error"]
            .as_str()
            .unwrap()
            .contains("schema id 99")
    );

    registry.wire.mount(
        Mock::given(any())
            .respond_with(forbidden())
            .with_priority(1),
    );
    assert_eq!(
        read(&project, json!({}), &framed(1)).unwrap_err().kind(),
        ErrorKind::Config
    );
}

#[test]
fn a_schema_that_changes_under_a_known_id_is_reported() {
    const REPORT: &str = "schema id 1 has changed";
    let (registry, project) = with_one_schema();
    let replace =
        |schema: Value| registry.state().versions[0].body["schema"] = schema.to_string().into();
    assert!(
        !project
            .pipe("publish k", r#"{"a": 1}"#)
            .exits(0)
            .err
            .contains(REPORT)
    );

    let mut documented = ints(&["a"]);
    documented["doc"] = "Only the text differs.".into();
    replace(documented);
    assert!(
        !project
            .pipe("publish k", r#"{"a": 1}"#)
            .exits(0)
            .err
            .contains(REPORT)
    );

    replace(ints(&["b"]));
    project.run("consume q --limit 2").exits(0).says(REPORT);
}

#[test]
fn a_running_decoder_asks_again_for_an_id_whose_bodies_no_longer_fit() {
    let (registry, project) = with_one_schema();
    let mut running = project.start("decode");
    let envelope = |record| project.pipe("encode k", record).exits(0).bytes;
    running.feed(envelope(r#"{"a": 1}"#));
    wait_until("it has decoded the first", || {
        running.out().contains(r#"{"a":1}"#)
    });

    registry.state().versions[0].body["schema"] = ints(&["a", "b"]).to_string().into();
    let changed = envelope(r#"{"a": 1, "b": 2}"#);
    wait_until("it decodes the new schema", || {
        running.feed(&changed);
        running.out().contains(r#"{"a":1,"b":2}"#)
    });
    running.wait_for_log("schema id 1 has changed");
}
