//! A message keeps its properties and headers: for its consumer, and through the dead letters.

use serde_json::{Value, json};

use crate::support::broker::{Topology, shared_port};
use crate::support::bus::{Bus, Kind, numbers, on_each_bus};
use crate::support::pika::bytes;
use crate::support::{Project, aliquot, block_on, json_lines};

on_each_bus!(critical_overtakes_normal_on_a_queue_of_the_default_type);

fn every_property() -> Value {
    json!({
        "content_type": "text/plain", "content_encoding": "gzip", "delivery_mode": 1, "priority": 200,
        "correlation_id": "request-7", "reply_to": "replies", "message_id": "id-7", "type": "order.placed",
        "timestamp": 1_790_000_000_123_456_789_u64, "user_id": "guest", "app_id": "lims", "cluster_id": "c",
        "headers": {
            "binary": bytes(&[0xff, 0, 1]), "list": [1, "two", bytes(&[0xfe])], "table": {"inner": {"$decimal": "0.05"}},
            "time": {"$time": 1_790_000_000}, "decimal": {"$decimal": "-1.5"}, "small": 7, "nothing": null,
        },
    })
}

/// Sends a message that cannot be decoded through the dead letters twice, and gives the properties that it then has.
fn after_retries(properties: Value) -> Value {
    let topology = Topology::new(shared_port());
    let project = topology.project();
    topology.publish(&topology.name, b"not Avro", properties);
    for _ in 0..2 {
        project
            .run(&format!("consume {} --limit 1", topology.name))
            .exits(1);
        assert_eq!(
            project.run("dlq retry --all --json").exits(0).counts(),
            [1, 0, 0, 0]
        );
    }
    let retried = topology.drain().remove(0);
    assert_eq!(
        (retried.data, retried.routing_key),
        (b"not Avro".to_vec(), topology.name)
    );
    let mut properties = retried.properties;
    let headers = properties["headers"].as_object_mut().unwrap();
    headers.retain(|name, _| !["avropub-retries", "avropub-routing-key"].contains(&name.as_str()));
    properties
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_retried_message_has_the_properties_and_headers_that_it_came_with() {
    assert_eq!(after_retries(every_property()), every_property());
    let bare = json!({"message_id": "only", "headers": {}});
    assert_eq!(after_retries(bare.clone()), bare);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_retried_message_keeps_ids_that_are_not_utf8() {
    let binary = json!({"message_id": bytes(b"id\xff"), "correlation_id": bytes(&[0xfe; 16]), "app_id": "fe", "headers": {}});
    assert_eq!(after_retries(binary.clone()), binary);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_retried_message_cannot_expire_unseen() {
    let retried = after_retries(json!({"message_id": "a", "expiration": "600000"}));
    assert_eq!(
        retried,
        json!({"message_id": "a", "headers": {"avropub-expiration": "600000"}})
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_consumer_is_shown_the_true_value_of_every_header() {
    let topology = Topology::new(shared_port());
    topology.publish(&topology.name, b"not Avro", every_property());
    let printed = topology
        .project()
        .run(&format!("consume {} --peek --limit 1", topology.name))
        .lines()
        .remove(0);
    let headers = json!({
        "binary": "ff0001", "list": r#"[1,"two","fe"]"#, "table": r#"{"inner":"0.05"}"#,
        "time": 1_790_000_000, "decimal": "-1.5", "small": 7,
    });
    assert_eq!(printed["headers"], headers);
}

/// Publishes 19 normal messages and then a critical one, and gives the number of the one that the queue hands out first.
fn first_out(project: &Project, queue: &str) -> u64 {
    project.configure(
        "amqp.schemas.subjects.volume_tracking.priority",
        "'{{urgency}}'",
    );
    let mut records: Vec<Value> = (0..20).map(aliquot).collect();
    for (number, record) in records.iter_mut().enumerate() {
        record["urgency"] = json!(if number == 19 { "critical" } else { "normal" });
    }
    project
        .pipe("publish-volumes", json_lines(records))
        .exits(0);
    numbers(
        &project
            .run(&format!("consume {queue} --limit 1"))
            .exits(0)
            .lines(),
    )[0]
}

fn critical_overtakes_normal_on_a_queue_of_the_default_type(kind: Kind) {
    let bus = Bus::new(kind, "@urgent: {bind: {topic: '#'}, priorities: true}");
    assert_eq!(first_out(&bus.project, &bus.named("@urgent")), 19);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn critical_overtakes_normal_on_a_quorum_queue_unless_setup_says_that_it_cannot() {
    let topology = Topology::named(shared_port());
    let project = topology.project();
    let queue = "{type: quorum, priorities: true, bind: {headers: {}}}";
    project.configure("amqp.queues", &format!("{{{}: {queue}}}", topology.name));
    let has_priorities = !project
        .run("setup")
        .exits(0)
        .out
        .contains("no priorities before RabbitMQ 4");
    assert_eq!(
        first_out(&project, &topology.name),
        if has_priorities { 19 } else { 0 }
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_consumer_is_told_each_of_the_ten_priorities() {
    let bus = Bus::new(Kind::RabbitMq, "");
    bus.project.configure(
        "amqp.schemas.subjects.volume_tracking.priority",
        "'{{insert_size}}'",
    );
    bus.publish(0..10);
    let priorities = block_on(async {
        let mut subscription = bus
            .consumer()
            .queue(&bus.named("@in"))
            .limit(10)
            .start()
            .await
            .unwrap();
        let mut priorities = Vec::new();
        while let Some(delivery) = subscription.next().await.unwrap() {
            priorities.push(delivery.priority().get());
        }
        priorities
    });
    assert_eq!(priorities, (0..10).collect::<Vec<_>>());
}
