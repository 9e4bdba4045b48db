//! What the config's `enabled`, `server.token` and `version: latest` mean for the service.

use super::client::Service;
use super::{PUBLISH, negative};
use crate::registry::confluent::{Confluent, ints};
use crate::support::{Project, aliquots, wait_until};

#[test]
fn a_dry_run_validates_when_the_config_is_not_enabled() {
    let project = Project::shipped();
    project.configure("enabled", "false");
    let service = Service::start(&project);
    let dry_run = format!("{PUBLISH}?dry_run=true");
    assert_eq!(
        service.post(&dry_run, aliquots(0..2)).gives(200).json()["valid"],
        2
    );
    let refused = service.post(&dry_run, negative(0)).gives(422).json();
    assert!(
        refused["records"].to_string().contains("volume"),
        "{refused}"
    );
}

#[test]
fn the_service_never_starts_with_an_empty_token() {
    for enabled in ["true", "false"] {
        for token in [
            "''",
            "null",
            "'${EMPTY}'",
            "'${UNSET:-}'",
            "'${EMPTY:?required}'",
        ] {
            let mut project = Project::shipped();
            project.set_variable("EMPTY", "");
            project.configure("enabled", enabled);
            project.configure("server.token", token);
            project
                .run("serve --listen 127.0.0.1:0")
                .exits(2)
                .says("server.token")
                .says("empty");
        }
    }
}

#[test]
fn a_newer_version_that_no_builder_fits_is_passed_over_and_shown_in_the_status() {
    let registry = Confluent::start();
    registry.add("s", &ints(&["a", "b"]));
    registry.add("s", &ints(&["a"]));
    let project = registry.project("s", "latest");
    project.write(
        "config/pipelines/p.yml",
        "k: {any_version: {fields: {a: '{{a}}', b: 2}}}",
    );
    let service = Service::start(&project);
    assert_eq!(
        service
            .post("/v1/publish/k", r#"{"a": 1}"#)
            .gives(200)
            .counts(),
        [1, 0, 0, 0]
    );
    wait_until("it is resolved", || {
        service.status()["schema_keys"][0]["resolved_version"] == 1
    });
    let passed_over = &service.status()["schema_keys"][0]["passed_over"];
    assert_eq!(passed_over["version"], 2);
    assert!(
        passed_over["reason"]
            .as_str()
            .unwrap()
            .contains(r#"has no field "b""#)
    );
}
