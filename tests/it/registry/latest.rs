//! `version: latest` when someone else adds a version that no builder fits.

use avropub::{Encoded, Encoder};
use serde_json::json;

use super::confluent::{Confluent, ints};
use super::{Clock, body};
use crate::support::{Project, wait_until};

const RECORD: &str = r#"{"a": 1, "b": 2}"#;
const PASSED_OVER: &str = "version 3 is passed over, and version 2 is used";

/// Versions 1 and 2 have the field `b`, and version 3 drops it, which is backward compatible.
fn with_newer_version(builder: &str) -> (Confluent, Project) {
    let registry = Confluent::start();
    for fields in [&["a", "b"][..], &["a", "b", "c?"], &["a"]] {
        registry.add("s", &ints(fields));
    }
    let project = registry.project("s", "latest");
    project.write(
        "config/pipelines/p.yml",
        format!("k: {{{builder}: {{fields: {{a: '{{{{a}}}}', b: '{{{{b}}}}'}}}}}}"),
    );
    (registry, project)
}

#[test]
fn latest_is_the_newest_version_whose_builder_fits() {
    for (builder, reason) in [
        ("any_version", r#"has no field "b""#),
        ("avro_schema_version_2", "no builder for version 3"),
    ] {
        let (registry, project) = with_newer_version(builder);
        assert_eq!(body(&project, "k", RECORD), [0, 0, 0, 0, 2, 2, 4, 0]);
        project
            .pipe("publish k", RECORD)
            .exits(0)
            .says(PASSED_OVER)
            .says(reason);
        assert!(project.run("check").exits(0).out.contains(PASSED_OVER));

        assert!(project.run("doctor").exits(0).out.contains(PASSED_OVER));

        let _outage = registry.wire.outage();
        project.pipe("publish k", RECORD).exits(0).says(PASSED_OVER);
    }
}

#[test]
fn a_withdrawn_version_is_not_fallen_back_on() {
    let (registry, project) = with_newer_version("any_version");
    registry.soft_delete("s", 2);
    assert_eq!(body(&project, "k", RECORD), [0, 0, 0, 0, 1, 2, 4]);
    registry.soft_delete("s", 1);
    project
        .pipe("publish k", RECORD)
        .exits(2)
        .says("does not fit version 3");
}

#[test]
fn a_pinned_version_never_falls_back() {
    let (_registry, project) = with_newer_version("any_version");
    project.configure("amqp.schemas.subjects.k.version", "3");
    project
        .pipe("publish k", RECORD)
        .exits(2)
        .says("does not fit version 3");
}

#[test]
fn a_running_encoder_goes_on_when_a_version_with_no_builder_appears() {
    let (registry, project) = with_newer_version("avro_schema_version_2");
    let newest = registry.state().versions.pop().unwrap();
    let (clock, encoder) = (Clock::new(), Encoder::open(project.config()).unwrap());
    let encodes = || {
        matches!(
            clock.run(encoder.encode("k", &json!({"a": 1, "b": 2}))),
            Ok(Encoded::Message(_))
        )
    };
    assert!(encodes() && encoder.passed_over("k").is_none());

    registry.state().versions.push(newest);
    clock.pass_minutes();
    wait_until("it has seen version 3", || {
        encodes() && encoder.passed_over("k").is_some()
    });
    assert!(encodes());

    registry.soft_delete("s", 3);
    clock.pass_minutes();
    wait_until("version 2 is the newest again", || {
        encodes() && encoder.passed_over("k").is_none()
    });
}

#[test]
fn a_new_version_applies_to_the_records_of_a_file_that_were_encoded_ahead() {
    let (registry, project) = with_newer_version("any_version");
    registry.state().versions.pop();
    let second = registry.state().versions.pop().unwrap();
    project.configure("producer.threads", "8");
    let (clock, encoder) = (Clock::new(), Encoder::open(project.config()).unwrap());
    let text: String = (0..10_000)
        .map(|a| format!("{{\"a\": {a}, \"b\": 2}}{:200}\n", ""))
        .collect();
    let inputs = vec![avropub::Input::bytes("in", text)];
    let mut batches = clock.run(encoder.read("k", inputs)).unwrap();
    let version_of = |encoded: &Encoded| match encoded {
        Encoded::Message(message) => message.body()[4],
        other => panic!("{other:?}"),
    };
    let mut versions = Vec::new();
    while versions.len() < 5000 {
        let batch = batches.next().unwrap().unwrap();
        versions.extend(batch.records.iter().map(version_of));
    }
    let given_before = versions.len();

    registry.state().versions.push(second);
    clock.pass_minutes();
    wait_until("it has seen version 2", || {
        let encoded = clock.run(encoder.encode("k", &json!({"a": 1, "b": 2})));
        version_of(&encoded.unwrap()) == 2
    });
    for batch in batches {
        versions.extend(batch.unwrap().records.iter().map(version_of));
    }
    assert!(versions.len() == 10_000 && versions.is_sorted());
    // Only the piece whose turn had begun keeps the old version.
    let old = versions.iter().filter(|version| **version == 1).count();
    assert!((given_before..given_before + 1000).contains(&old), "{old}");
}
