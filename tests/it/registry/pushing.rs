//! `schema push` against a registry that numbers, withdraws and checks versions.

use serde_json::{Value, json};
use wiremock::matchers::{method, path, path_regex};
use wiremock::{Mock, ResponseTemplate};

use super::confluent::{Confluent, ints};
use crate::support::Project;

/// A registry with the first `registered` of these schemas, and a project with a file for each.
fn with_files(registered: usize, schemas: &[Value]) -> (Confluent, Project) {
    let registry = Confluent::start();
    let project = registry.project("s", "1");
    for (index, schema) in schemas.iter().enumerate() {
        project.write(&format!("schemas/s/{}.avsc", index + 1), schema.to_string());
        if index < registered {
            registry.add("s", schema);
        }
    }
    (registry, project)
}

/// Asserts that a push fails with these words, with and without `--dry-run`, and registers nothing at all.
#[track_caller]
fn is_refused(registry: &Confluent, project: &Project, words: &str) {
    project.write("schemas/a-sound-one/1.avsc", r#""int""#);
    let before = registry.state().versions.len();
    for command in ["schema push --dry-run", "schema push"] {
        let out = project.run(command).exits(1).out;
        assert!(out.contains(words), "{out}");
    }
    assert_eq!(registry.state().versions.len(), before);
}

#[test]
fn a_withdrawn_version_is_not_brought_back() {
    let (registry, project) = with_files(2, &[ints(&["a"]), ints(&["a", "b?"])]);
    registry.soft_delete("s", 2);
    assert!(
        project
            .run("schema push")
            .exits(0)
            .out
            .contains("has withdrawn this version")
    );
    assert_eq!(registry.live_versions("s"), [1]);

    project.write("schemas/s/3.avsc", ints(&["a", "c?"]).to_string());
    assert!(
        project
            .run("schema push")
            .exits(0)
            .out
            .contains("s version 3: registered")
    );
    assert_eq!(registry.live_versions("s"), [1, 3]);
}

#[test]
fn a_file_must_have_the_number_that_the_registry_would_give() {
    let (registry, project) = with_files(1, &[ints(&["a"])]);
    project.write("schemas/s/3.avsc", ints(&["a", "b?"]).to_string());
    is_refused(&registry, &project, "the registry would number it 2");

    let (registry, project) = with_files(1, &[ints(&["a"]), ints(&["a", "b?"])]);
    registry.add("s", &ints(&["a", "mistake?"]));
    registry.soft_delete("s", 2);
    is_refused(&registry, &project, "save yours as version 3");
}

#[test]
fn a_copy_of_an_earlier_version_is_refused() {
    for registered in [0, 2] {
        let (registry, project) = with_files(
            registered,
            &[ints(&["a"]), ints(&["a", "b?"]), ints(&["a"])],
        );
        is_refused(&registry, &project, "the same schema as version 1");
    }
}

#[test]
fn compatibility_is_checked_first_also_between_files_that_are_both_new() {
    let schemas = [ints(&["a"]), ints(&["a", "b?"]), ints(&["a", "b?", "c"])];
    let (registry, project) = with_files(2, &schemas);
    is_refused(&registry, &project, "READER_FIELD_MISSING_DEFAULT_VALUE");

    let (registry, project) = with_files(1, &schemas);
    is_refused(
        &registry,
        &project,
        "incompatible with version 2 at the level BACKWARD",
    );
    registry.state().level = "NONE";
    project.run("schema push").exits(0);
    assert_eq!(registry.live_versions("s"), [1, 2, 3]);
}

#[test]
fn compatibility_is_checked_on_karapace_and_behind_a_proxy_that_allows_only_get() {
    let schemas = [ints(&["a"]), ints(&["a", "b"])];
    let (registry, project) = with_files(1, &schemas);
    let not_found = ResponseTemplate::new(404).set_body_json("Not Found");
    registry.wire.mount(
        Mock::given(path_regex("^/compatibility/.*/versions$"))
            .respond_with(not_found)
            .with_priority(1),
    );
    is_refused(&registry, &project, "READER_FIELD_MISSING_DEFAULT_VALUE");

    let (registry, project) = with_files(1, &schemas);
    registry.wire.mount(
        Mock::given(method("POST"))
            .respond_with(ResponseTemplate::new(405))
            .with_priority(1),
    );
    is_refused(
        &registry,
        &project,
        "b: it is not written, and has no default",
    );
}

#[test]
fn a_reference_to_a_withdrawn_version_and_a_file_that_is_not_avro_stop_everything() {
    let (registry, project) = with_files(1, &[ints(&["a"])]);
    registry.soft_delete("s", 1);
    project.write("schemas/user/1.avsc", r#"["null", "R"]"#);
    project.write(
        "schemas/user/1.json",
        json!({"references": [{"name": "R", "subject": "s", "version": 1}]}).to_string(),
    );
    is_refused(
        &registry,
        &project,
        "it refers to s version 1, which the registry has withdrawn",
    );

    let (registry, project) = with_files(0, &[json!("nothing")]);
    is_refused(&registry, &project, "not valid Avro");
}

#[test]
fn what_was_registered_is_listed_when_a_later_one_fails() {
    for status in [403, 503] {
        let (registry, project) = with_files(0, &[ints(&["a"])]);
        project.write("schemas/t/1.avsc", r#""int""#);
        project.write("schemas/u/1.avsc", r#""int""#);
        let failing = Mock::given(method("POST")).and(path("/subjects/t/versions"));
        registry.wire.mount(
            failing
                .respond_with(ResponseTemplate::new(status))
                .with_priority(1),
        );
        let findings = project.run("schema push --json").exits(1).lines();
        assert_eq!(
            findings[0],
            json!({"name": "s version 1: registered", "problem": null, "skipped": null})
        );
        assert!(
            findings[1]["problem"]
                .as_str()
                .unwrap()
                .contains(&status.to_string())
        );
        assert!(findings[2]["skipped"].is_string());
        assert_eq!(registry.state().versions.len(), 1);
    }
}

#[test]
fn a_schema_that_got_another_number_is_still_listed_as_registered() {
    let (registry, project) = with_files(1, &[ints(&["a"]), ints(&["a", "b?"])]);
    // The registry remembers a version that it shows in no reply.
    registry.add("s", &ints(&["a", "hidden?"]));
    registry.soft_delete("s", 2);
    let gone = ResponseTemplate::new(404).set_body_json(json!({"error_code": 40402}));
    registry.wire.mount(
        Mock::given(path("/subjects/s/versions/2"))
            .respond_with(gone)
            .with_priority(1),
    );
    let list = Mock::given(method("GET")).and(path("/subjects/s/versions"));
    registry.wire.mount(
        list.respond_with(ResponseTemplate::new(200).set_body_json([1]))
            .with_priority(1),
    );

    let finding = &project.run("schema push --json").exits(0).lines()[1];
    assert_eq!(
        (&finding["name"], &finding["problem"]),
        (&json!("s version 2: registered"), &Value::Null)
    );
    assert!(
        finding["warning"]
            .as_str()
            .unwrap()
            .contains("another version number")
    );
}

#[test]
fn files_that_are_passed_over_are_named() {
    let (registry, project) = with_files(0, &[ints(&["a"])]);
    let strays = [
        "order.avsc",
        "s/02.avsc",
        "s/2.json",
        "s/v2.avsc",
        "t/latest.avsc",
    ];
    for name in strays.iter().chain(&[".gitkeep"]) {
        project.write(&format!("schemas/{name}"), r#""int""#);
    }
    let findings = project.run("schema push --json").exits(0).lines();
    let skipped = findings
        .iter()
        .filter(|finding| finding["skipped"].is_string());
    let names: Vec<&str> = skipped
        .map(|finding| finding["name"].as_str().unwrap())
        .collect();
    assert_eq!(
        names,
        strays.map(|name| format!("config/../schemas/{name}"))
    );
    assert_eq!(registry.state().versions.len(), 1);
}
