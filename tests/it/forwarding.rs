//! `work --to` with no command, and `Worker::forward`.

use std::time::Duration;

use avropub::{Consumer, Headers, Publisher, Worker};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::records::random::{Purpose, record_schema, sample, seeded};
use crate::records::rig::{THROUGH, record};
use crate::support::bus::{Bus, Kind, on_each_bus};
use crate::support::{Project, aliquot, block_on, json_lines};

on_each_bus! {
    json_becomes_avro_and_a_bad_message_holds_up_no_other,
}

/// The key `k` sends version 1 to the queue `old`, and the key `next` sends version 2 to `new`.
fn two_versions(old_schema: &str, new_schema: &str, builder: &str) -> Project {
    let project = Project::custom(old_schema, THROUGH);
    project.write("schemas/s/2.avsc", new_schema);
    project.write(
        "config/pipelines/next.yml",
        format!("next: {{any_version: {{{builder}}}}}"),
    );
    project.configure("amqp.schemas.subjects.next", "{subject: s, version: 2}");
    let queues = "{old: {bind: {headers: {version: 1}}}, new: {bind: {headers: {version: 2}}}}";
    project.configure("amqp.queues", queues);
    project
}

fn take(project: &Project, queue: &str) -> Vec<Value> {
    project
        .run(&format!("consume {queue} --timeout 0"))
        .exits(0)
        .lines()
}

/// The Avro data of all that a queue holds, without their frames.
fn data(project: &Project, queue: &str) -> Vec<Vec<u8>> {
    let consumer = Consumer::open(project.config()).unwrap();
    block_on(async {
        let subscribe = consumer.queue(queue).raw().timeout(Duration::ZERO);
        let mut subscription = subscribe.start().await.unwrap();
        let mut data = Vec::new();
        while let Some(delivery) = subscription.next().await.unwrap() {
            data.push(delivery.body()[5..].to_vec());
        }
        data
    })
}

fn json_becomes_avro_and_a_bad_message_holds_up_no_other(kind: Kind) {
    let bus = Bus::new(kind, "@json: {bind: {topic: json}}");
    bus.project
        .configure("circuit_breaker.failure_threshold", "1");
    let mut bad = aliquot(1);
    bad["volume"] = (-1).into();
    let publisher = bus.publisher();
    for body in [
        aliquot(0).to_string(),
        bad.to_string(),
        "{oops".into(),
        aliquot(2).to_string(),
    ] {
        let sent = publisher.publish_bytes("json", Headers::new(), None, body.into_bytes());
        assert!(block_on(sent).unwrap().is_confirmed());
    }
    let worked = bus
        .run("work @json --to volume_tracking --timeout 0")
        .exits(1);
    let log = worked
        .says("2 finished, 2 dead")
        .says("does not fit volume_tracking")
        .err;
    assert!(!log.contains("try 1") && !log.contains("circuit"), "{log}");
    assert_eq!(bus.numbers("@in"), [0, 2]);

    let pipeline = bus.project.read("config/pipelines/volumes.yml");
    bus.project.write(
        "config/pipelines/volumes.yml",
        pipeline.replace("$min: 0", "$min: -1"),
    );
    bus.run("dlq retry --stage handle").exits(0);
    bus.run("work @json --to volume_tracking --timeout 0")
        .exits(0);
    assert_eq!(bus.numbers("@in"), [1]);
}

#[test]
fn values_go_from_one_version_to_the_next_whatever_the_input_settings_say() {
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 40, "scale": 2}"#;
    let nanos = r#"{"type": "long", "logicalType": "timestamp-nanos"}"#;
    let fields = [
        ("blob", "bytes"),
        ("price", decimal),
        ("at", nanos),
        ("either", r#"["string", "bytes"]"#),
        ("wide", r#"["int", "long"]"#),
    ];
    let old = record("R", &[&fields[..], &[("name", "string")]].concat());
    let new = record("R", &[&fields[..], &[("label", "string")]].concat());
    let copied = fields
        .map(|(name, _)| format!("{name}: '{{{{{name}}}}}'"))
        .join(", ");
    let project = two_versions(
        &old,
        &new,
        &format!("fields: {{{copied}, label: 'x{{{{name}}}}'}}"),
    );
    let mut value = json!({
        "blob": "cafe", "price": "12345678901234567890123456789012345678.90",
        "at": "2026-08-25T12:29:30.123456789Z", "either": {"$base64": "YQ=="},
        "wide": {"long": 5}, "name": "\0\t",
    });
    project.pipe("publish k", value.to_string()).exits(0);
    project.configure(
        "input",
        "{bytes: hex, timezone: Asia/Tokyo, decimal_mark: comma}",
    );
    project.run("work old --to next --timeout 0").exits(0);

    value["either"] = json!({"bytes": {"$base64": "YQ=="}});
    value["label"] = "x\0\t".into();
    value.as_object_mut().unwrap().remove("name");
    assert_eq!(take(&project, "new")[0]["value"], value);
}

#[test]
fn a_float_that_is_not_finite_is_forwarded() {
    let schema = record("R", &[("v", r#"["string", "double"]"#)]);
    let project = two_versions(&schema, &schema, THROUGH);
    let frame = project.pipe("encode k", r#"{"v": 1.5}"#).exits(0).bytes;
    let frame = &frame[frame.len() - 14..frame.len() - 9];
    let datum = [&[2][..], &f64::NEG_INFINITY.to_le_bytes()].concat();
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    let headers = serde_json::from_value(json!({"subject": "s", "version": 1})).unwrap();
    let sent = publisher.publish_bytes("t", headers, None, [frame, &datum].concat());
    assert!(block_on(sent).unwrap().is_confirmed());
    project.run("work old --to next --timeout 0").exits(0);
    assert_eq!(data(&project, "new"), [datum]);
}

#[test]
fn an_output_that_comes_back_to_its_queue_does_not_go_round_again() {
    let schema = record("R", &[("v", "int")]);
    let project = two_versions(&schema, &schema, THROUGH);
    project.configure("amqp.queues.old.bind", "{headers: {subject: s}}");
    project.pipe("publish k", r#"{"v": 1}"#).exits(0);
    let worked = project.run("work old --to next --limit 2").exits(1);
    worked.says("1 finished, 1 dead").says("has come back");
    assert_eq!(take(&project, "new").len(), 1);
}

#[test]
fn one_row_is_never_forwarded_as_a_whole_group() {
    let old = record("R", &[("v", "int")]);
    let project = two_versions(&old, &old, "group_by: '{{v}}', fields: {v: '{{v}}'}");
    project.pipe("publish k", r#"{"v": 1}"#).exits(0);
    project
        .run("work old --to next --timeout 0")
        .exits(1)
        .says("group");
    assert!(take(&project, "new").is_empty());
    project.run("work old").exits(2).says("--exec");
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn any_value_arrives_with_the_bytes_that_it_had(
        (schema, samples) in record_schema(Purpose::RoundTrip).prop_flat_map(|schema| {
            (Just(schema.json.to_string()), vec(sample(&schema), 10))
        }),
    ) {
        let project = two_versions(&schema, &schema, THROUGH);
        project.configure("amqp.queues.copy", "{bind: {headers: {version: 1}}}");
        project.configure("consumer.max_in_flight", "10");
        let records = json_lines(samples.iter().map(|sample| sample.json.clone()));
        project.pipe("publish k", records).exits(0);
        let worked = block_on(async {
            let publisher = Publisher::open(project.config()).await.unwrap();
            let worked = Worker::new("old").to("next").limit(10).forward(&publisher).await;
            publisher.close().await.unwrap();
            worked.unwrap()
        });
        prop_assert_eq!(worked.finished, 10, "{}", project.run("dlq list").out);
        let (mut sent, mut arrived) = (data(&project, "copy"), data(&project, "new"));
        sent.sort();
        arrived.sort();
        prop_assert_eq!(sent.len(), 10);
        prop_assert_eq!(arrived, sent);
    }
}
