//! Our messages as pika and fastavro read them, and theirs as we do.

use serde_json::{Value, json};

use crate::support::broker::{Protocol, Topology, for_each_protocol, shared_port};
use crate::support::registry::Registry;
use crate::support::{SUBJECT, aliquots, python, repository};

for_each_protocol!(pika_and_fastavro_read_our_messages);

fn peer(verb: &str, topology: &Topology, last: &str) -> Vec<Value> {
    let mut command = python();
    command.arg(repository("tests/peers/peer.py")).args([
        verb,
        &topology.port.to_string(),
        &topology.name,
    ]);
    let output = command
        .arg(repository(&format!("schemas/{SUBJECT}/2.avsc")))
        .arg(last)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn pika_and_fastavro_read_our_messages(protocol: Protocol) {
    let (registry, topology) = (Registry::start(), Topology::of(protocol, shared_port()));
    let (project, subject) = (topology.project(), "amqp.schemas.subjects.volume_tracking");
    registry.serve(&project);
    project.pipe("publish-volumes", aliquots(0..300)).exits(0);
    project.configure(&format!("{subject}.framing"), "single-object");
    project.configure(&format!("{subject}.correlation_id"), "'{{source_barcode}}'");
    project.configure(
        &format!("{subject}.headers"),
        "{size: '{{insert_size}}', fresh: true, lab: Müller}",
    );
    if protocol == Protocol::Amqp {
        [("routing_key", "'v.{{source_type}}'"), ("expiration", "1h")]
            .iter()
            .for_each(|(key, value)| project.configure(&format!("{subject}.{key}"), value));
    }
    project.pipe("publish-volumes", aliquots(300..301)).exits(0);

    let mut read = peer(
        "read",
        &topology,
        if protocol == Protocol::Stream {
            "stream"
        } else {
            "queue"
        },
    );
    assert_eq!(
        read.iter()
            .map(|message| message["value"]["insertSize"].clone())
            .collect::<Vec<_>>(),
        (0..301).collect::<Vec<_>>()
    );
    read.iter_mut().for_each(|message| {
        drop(
            message["headers"]
                .as_object_mut()
                .unwrap()
                .remove("x-stream-offset"),
        )
    });
    let (first, last) = (&read[0], &read[300]);
    assert_eq!(
        first["headers"],
        json!({"subject": SUBJECT, "version": 2, "encoder_type": "binary"})
    );
    assert_eq!(
        [&first["frame"], &first["content_type"], &first["priority"]],
        [&json!("000000000f"), &json!("avro/binary"), &Value::Null]
    );
    assert_eq!(first["message_id"], first["value"]["messageUuid"]);
    assert!(
        first["timestamp"]
            .as_i64()
            .unwrap()
            .abs_diff(jiff::Timestamp::now().as_second())
            < 3600
    );
    let values = [
        "sourceType",
        "sampleName",
        "volume",
        "concentration",
        "recordedAt",
    ]
    .map(|name| first["value"][name].clone());
    assert_eq!(
        json!(values),
        json!(["pool", "sample 0", 1.5, null, "2026-08-25 12:29:30+00:00"])
    );

    assert!(last["frame"].as_str().unwrap().starts_with("c301"));
    assert_eq!(
        json!([
            last["correlation_id"],
            last["headers"]["size"],
            last["headers"]["fresh"],
            last["headers"]["lab"]
        ]),
        json!(["TRAC-2-1", 300, true, "Müller"])
    );
    if protocol == Protocol::Amqp {
        assert_eq!(
            json!([
                first["delivery_mode"],
                last["routing_key"],
                last["expiration"]
            ]),
            json!([2, "v.pool", "3600000"])
        );
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn we_read_messages_of_pika_with_fastavro_and_of_confluents_serializer() {
    let (registry, topology) = (Registry::start(), Topology::new(shared_port()));
    let project = topology.project();
    registry.serve(&project);
    peer("write", &topology, &registry.url());
    let read = project
        .run(&format!("consume {} --limit 5", topology.name))
        .exits(0)
        .lines();
    for (number, message) in read.iter().enumerate() {
        let values = [
            "insertSize",
            "sourceType",
            "sampleName",
            "volume",
            "recordedAt",
        ]
        .map(|name| message["value"][name].clone());
        assert_eq!(
            json!(values),
            json!([number, "pool", "Müller", 17.6, "2026-08-25T12:29:30.125Z"])
        );
    }
    assert_eq!(
        (read.len(), &read[1]["headers"]["nested"], topology.depth()),
        (5, &json!(r#"{"list":[1,null]}"#), 0)
    );
    assert_eq!(
        [&read[4]["message_id"], &read[4]["headers"]["6ee46d65"]],
        ["6964ff", "plain"]
    );
    assert_eq!(read[4]["headers"]["version"], 2);
}
