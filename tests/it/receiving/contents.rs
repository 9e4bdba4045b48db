//! What a consumer makes of other producers' messages, and what it shows of them.

use serde_json::json;

use super::Queue;
use crate::support::broker::shared_port;
use crate::support::bus::{Bus, Kind};

#[test]
fn one_unknown_schema_never_holds_up_a_queue() {
    let bus = Bus::new(Kind::Local, "");
    bus.project
        .configure("circuit_breaker.recovery_timeout", "1h");
    bus.inject(vec![(json!({}), vec![0, 0, 0, 0, 99, 0]); 20]);
    bus.publish(0..1);
    let ran = bus
        .run("consume @in --limit 21 --timeout 5s")
        .exits(1)
        .says("20 dead");
    assert_eq!(ran.lines().len(), 1);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn consumers_and_workers_get_the_routing_key_and_the_properties() {
    let queue = Queue::declare(shared_port(), "classic", &[]);
    let properties = json!({"content_type": "application/json", "reply_to": "answers", "type": "order", "app_id": "shop"});
    let mut sent = properties.clone();
    // This header is the other application's own, and names no schema.
    sent["headers"] = json!({"subject": "Your order"});
    for command in ["consume @ --limit 1", "work @ --limit 1 --exec cat"] {
        queue.topology.publish(queue.name(), b"[1]", sent.clone());
        let line = &queue.project.run(&queue.named(command)).exits(0).lines()[0];
        assert_eq!(line["routing_key"], queue.name());
        assert_eq!(line["properties"], properties);
        assert_eq!(line["value"], json!([1]));
    }
}

#[test]
fn a_printed_message_keeps_its_routing_key_and_properties_in_file_mode() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..1);
    let printed = bus.run("consume @in --limit 1").exits(0);
    bus.project.write("in.json", &printed.out);
    bus.run("work --input in.json --output out.json --exec cat")
        .exits(0);
    assert_eq!(printed.lines()[0]["routing_key"], "aliquot.pool");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&bus.project.read("out.json")).unwrap(),
        json!(printed.lines())
    );
}
