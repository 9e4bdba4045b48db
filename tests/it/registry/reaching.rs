//! Lists of URLs, and extra headers.

use serde_json::json;
use wiremock::matchers::any;
use wiremock::{Mock, ResponseTemplate};

use super::confluent::{Confluent, ints};
use crate::support::registry::Registry;

const RECORD: &str = r#"{"a": 1}"#;

fn with_one_schema() -> Confluent {
    let registry = Confluent::start();
    registry.add("s", &ints(&["a"]));
    registry
}

#[test]
fn a_list_of_urls_fails_over_at_once_and_stays_with_the_one_that_answers() {
    let (down, up) = (Registry::empty(), with_one_schema());
    let _outage = down.outage();
    let mut project = up.project("s", "1");
    project.configure(
        "amqp.schemas.registry_url",
        &json!([down.url(), up.wire.url()]).to_string(),
    );
    project.write("schemas/s/1.avsc", ints(&["a"]).to_string());
    project.write("schemas/s/2.avsc", ints(&["a", "b?"]).to_string());
    project.write("schemas/s/3.avsc", ints(&["a", "c?"]).to_string());
    project.run("schema push").exits(0);
    assert_eq!(
        (down.requests().len(), up.live_versions("s")),
        (1, vec![1, 2, 3])
    );

    project.configure("amqp.schemas.registry_url", "null");
    project.set_variable(
        "SCHEMA_REGISTRY_URL",
        &format!("{}, {}", down.url(), up.wire.url()),
    );
    project.pipe("publish k", RECORD).exits(0);
    assert_eq!(down.requests().len(), 2);

    let out = project.run("doctor").exits(2).out;
    assert!(
        out.contains(&format!("FAILED  registry {}", down.url())),
        "{out}"
    );
    assert!(
        out.contains(&format!("ok      registry {}", up.wire.url())),
        "{out}"
    );

    let _both = up.wire.outage();
    project.set_variable(
        "SCHEMA_REGISTRY_URL",
        &format!("{},{}", up.wire.url(), down.url()),
    );
    project
        .pipe("publish k", RECORD)
        .exits(0)
        .says("using the cached copy");
}

#[test]
fn an_answer_of_one_url_is_not_hidden_by_the_outage_of_the_next() {
    let (up, down) = (with_one_schema(), Registry::empty());
    let _outage = down.outage();
    let project = up.project("s", "2");
    project.configure(
        "amqp.schemas.registry_url",
        &json!([up.wire.url(), down.url()]).to_string(),
    );
    project
        .pipe("publish k", RECORD)
        .exits(2)
        .says("no such version");
    assert!(down.requests().is_empty());
}

#[test]
fn extra_headers_reach_the_registry_and_no_other_host_or_log() {
    let registry = with_one_schema();
    let mut project = registry.project("s", "1");
    project.set_variable("RUST_LOG", "trace");
    project.configure(
        "amqp.schemas.headers",
        "{target-sr-cluster: lsrc-1, X-Api-Key: hunter2}",
    );
    assert!(
        !project
            .pipe("publish k", RECORD)
            .exits(0)
            .err
            .contains("hunter2")
    );
    assert!(!format!("{:?}", project.config()).contains("hunter2"));
    let sent = &registry.wire.requests()[0].headers;
    assert_eq!(
        [&sent["target-sr-cluster"], &sent["x-api-key"]],
        ["lsrc-1", "hunter2"]
    );

    let front = Registry::empty();
    front.mount(
        Mock::given(any()).respond_with(
            ResponseTemplate::new(307).insert_header("location", registry.wire.url()),
        ),
    );
    front.serve(&project);
    project
        .pipe("publish k", RECORD)
        .exits(2)
        .says("which is not followed");
    assert_eq!(registry.wire.requests().len(), 1);
}

#[test]
fn mistakes_in_urls_and_headers_are_errors_at_load() {
    let registry = with_one_schema();
    let with_login = |login: &str| registry.wire.url().replace("://", &format!("://{login}@"));
    for (key, value, words) in [
        (
            "registry_url",
            json!([with_login("a:hunter2"), with_login("b:hunter2")]),
            "the same username",
        ),
        (
            "registry_url",
            json!([registry.wire.url(), "localhost:1"]),
            "registry_url[1]",
        ),
        (
            "headers",
            json!({"X-Key:hunter2": null}),
            "not the name of an HTTP header",
        ),
        ("headers", json!({"X-Key": "hunter2\nmore"}), "line break"),
        ("headers", json!({"X-Key": "a", "x-key": "b"}), "twice"),
    ] {
        let project = registry.project("s", "1");
        project.configure(&format!("amqp.schemas.{key}"), &value.to_string());
        assert!(
            !project
                .run("check")
                .exits(2)
                .says(words)
                .err
                .contains("hunter2")
        );
    }
}
