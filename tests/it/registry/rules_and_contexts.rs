//! Confluent's contexts, and the rules that it attaches to schemas.

use avropub::{Encoder, ErrorKind};
use serde_json::{Value, json};

use super::confluent::{Confluent, ints};
use super::consuming::read;
use super::{Clock, body};

fn refers_to(subject: &str) -> Value {
    json!({"references": [{"name": subject, "subject": subject, "version": 1}]})
}

/// `sample` refers to `result`, which refers to `status`. The two contexts order its symbols differently.
fn with_two_contexts() -> Confluent {
    let registry = Confluent::start();
    let record = |name, inner| json!({"type": "record", "name": name, "fields": [{"name": "v", "type": inner}]});
    for (context, symbols) in [("", ["PASS", "FAIL"]), (":.prod:", ["FAIL", "PASS"])] {
        registry.add(
            &format!("{context}status"),
            &json!({"type": "enum", "name": "Status", "symbols": symbols}),
        );
        registry.add_with(
            &format!("{context}result"),
            &record("Result", "Status"),
            refers_to("status"),
        );
        registry.add_with(
            &format!("{context}sample"),
            &record("Sample", "Result"),
            refers_to("result"),
        );
    }
    registry
}

const FAILED: &str = r#"{"v":{"v":"FAIL"}}"#;

#[test]
fn a_reference_resolves_in_its_parents_context() {
    let registry = with_two_contexts();
    assert_eq!(
        body(&registry.project("sample", "1"), "k", FAILED),
        [0, 0, 0, 0, 3, 2]
    );
    let project = registry.project(":.prod:sample", "1");
    let sent = body(&project, "k", FAILED);
    assert_eq!(sent, [0, 0, 0, 0, 3, 0]);
    for headers in [
        json!({"subject": ":.prod:sample", "version": 1}),
        json!({"subject": ":.prod:sample"}),
        json!({"subject": ":.prod:sample", "version": "1.4.2"}),
    ] {
        assert_eq!(read(&project, headers, &sent).unwrap().json, FAILED);
    }
}

#[test]
fn a_reference_that_names_a_context_keeps_it() {
    let registry = with_two_contexts();
    registry.add_with(
        ":.test:sample",
        &json!("Status"),
        refers_to(":.prod:status"),
    );
    assert_eq!(
        body(&registry.project(":.test:sample", "1"), "k", r#"["FAIL"]"#)[5..],
        [0]
    );
}

#[test]
fn contexts_survive_a_pull_and_a_push() {
    let source = with_two_contexts();
    let project = source.project(":.prod:sample", "1");
    project.run("schema pull sample :.prod:sample").exits(0);
    project.configure("amqp.schemas.registry_url", "null");
    let sent = body(&project, "k", FAILED);
    assert_eq!(sent[5..], [0]);
    assert_eq!(
        read(&project, json!({}), &[0, 0, 0, 0, 3, 2]).unwrap().json,
        FAILED
    );

    let target = Confluent::start();
    target.wire.serve(&project);
    project.run("schema push :.prod:sample").exits(0);
    assert_eq!(body(&project, "k", FAILED), sent);
    assert!(target.live_versions("status").is_empty());
}

fn rule(list: &str, executor: &str, mode: &str) -> Value {
    json!({"ruleSet": {list: [{"name": "protect", "kind": "TRANSFORM", "type": executor, "mode": mode}]}})
}

#[test]
fn a_schema_is_refused_wherever_one_of_its_rules_would_have_to_run() {
    let mut disabled = rule("domainRules", "ENCRYPT", "WRITEREAD");
    disabled["ruleSet"]["domainRules"][0]["disabled"] = true.into();
    for (extras, can_write, can_read) in [
        (rule("domainRules", "ENCRYPT", "WRITEREAD"), false, false),
        (
            rule("encodingRules", "ENCRYPT_PAYLOAD", "WRITEREAD"),
            false,
            false,
        ),
        (rule("domainRules", "CEL", "WRITE"), false, true),
        (rule("domainRules", "CEL_FIELD", "READ"), true, false),
        (rule("migrationRules", "JSONATA", "UPGRADE"), true, true),
        (disabled, true, true),
        (json!({"ruleSet": {"domainRules": []}}), true, true),
    ] {
        let registry = Confluent::start();
        let id = registry.add_with("s", &ints(&["ssn"]), extras.clone());
        let project = registry.project("s", "1");
        let published = project.pipe("publish k --json", r#"{"ssn": 1}"#);
        if can_write {
            published.exits(0);
        } else {
            assert_eq!(
                published
                    .exits(2)
                    .says(r#"rule "protect", which avropub does not run"#)
                    .counts(),
                [0; 4]
            );
        }
        let decoded = read(&project, json!({}), &[0, 0, 0, 0, id, 2])
            .map(drop)
            .map_err(|cause| cause.kind());
        assert_eq!(
            decoded,
            if can_read {
                Ok(())
            } else {
                Err(ErrorKind::Schema)
            },
            "{extras}"
        );
    }
}

#[test]
fn a_migration_rule_stops_a_read_as_another_version() {
    let registry = Confluent::start();
    registry.add("s", &ints(&["a"]));
    registry.add_with(
        "s",
        &ints(&["b?"]),
        rule("migrationRules", "JSONATA", "UPGRADE"),
    );
    let project = registry.project("s", "1");
    let envelope = project.pipe("encode k", r#"{"a": 1}"#).exits(0).bytes;
    project
        .pipe("decode --reader-version 2", envelope)
        .exits(1)
        .says("JSONATA");
}

#[test]
fn a_rule_is_not_escaped_by_latest_the_cache_or_the_directory() {
    let registry = Confluent::start();
    registry.add("s", &ints(&["ssn"]));
    registry.add_with(
        "s",
        &ints(&["ssn"]),
        rule("domainRules", "ENCRYPT", "WRITEREAD"),
    );
    let project = registry.project("s", "latest");
    let refuses = || {
        drop(
            project
                .pipe("publish k", r#"{"ssn": 1}"#)
                .exits(2)
                .says("ENCRYPT"),
        )
    };
    refuses();
    project.run("schema pull").exits(0);
    let outage = registry.wire.outage();
    refuses();
    drop(outage);
    project.configure("amqp.schemas.registry_url", "null");
    refuses();

    let target = Confluent::start();
    target.wire.serve(&project);
    assert!(
        project
            .run("schema push")
            .exits(1)
            .out
            .contains("it has rules")
    );
    assert!(target.live_versions("s").is_empty());
}

#[test]
fn a_rule_that_is_added_later_stops_a_running_encoder_and_its_open_input() {
    let registry = Confluent::start();
    registry.add("s", &ints(&["ssn"]));
    let project = registry.project("s", "latest");
    let (clock, encoder) = (Clock::new(), Encoder::open(project.config()).unwrap());
    let input = avropub::Input::bytes("in", br#"{"ssn": 1}"#.to_vec());
    let mut open = clock.run(encoder.read("k", vec![input])).unwrap();

    registry.add_with(
        "s",
        &ints(&["ssn"]),
        rule("domainRules", "ENCRYPT", "WRITEREAD"),
    );
    clock.pass_minutes();
    crate::support::wait_until("it refuses", || {
        clock.run(encoder.encode("k", &json!({"ssn": 1}))).is_err()
    });
    assert!(
        open.next()
            .unwrap()
            .is_err_and(|cause| cause.to_string().contains("ENCRYPT"))
    );
}
