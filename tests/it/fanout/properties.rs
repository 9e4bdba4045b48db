//! A subject's `message_id`, `type` and `app_id`.

use avropub::publisher::{BlockingPublisher, Options};
use avropub::{Filter, Store};
use serde_json::{Value, json};

use super::{Shop, assert_distinct, assert_holds, ids, order, texts};
use crate::support::broker::{Protocol, Topology, for_each_protocol, shared_port};
use crate::support::bus::{Kind, on_each_bus};
use crate::support::proxy::Mode;
use crate::support::{aliquots, block_on, json_lines};

/// What Python's `uuid.uuid5(uuid.NAMESPACE_URL, "payment-7")` gives.
const PAYMENT_7: &str = "08392a78-1f1d-53fb-afcb-44fdcadc5db7";

fn payment(id: &str, amount: u32) -> Value {
    json!({"id": id, "amount": amount})
}

fn name_payments(shop: &Shop) {
    shop.set("payment", "message_id", "'payment-{{id}}'");
    shop.set("payment", "type", "'paid.{{amount}}'");
    shop.set("payment", "app_id", "till");
}

on_each_bus!(
    consumers_and_outcomes_have_the_business_id,
    messages_with_one_id_die_and_are_retried_one_by_one,
);

fn consumers_and_outcomes_have_the_business_id(kind: Kind) {
    let shop = Shop::on(kind);
    name_payments(&shop);
    let publisher = BlockingPublisher::open(shop.project.config()).unwrap();
    for amount in [5, 101, 102] {
        let outcome = publisher.publish("payment", &payment("7", amount)).unwrap();
        assert_eq!(outcome.message_id().unwrap().to_string(), PAYMENT_7);
    }
    let messages = shop.take();
    assert_eq!(ids(&messages), [PAYMENT_7]);
    assert_eq!(messages[0]["properties"]["type"], "paid.5");
    assert_eq!(messages[0]["properties"]["app_id"], "till");

    shop.project.run("dlq retry --all").exits(1);
    assert_eq!(ids(&shop.letters()), [PAYMENT_7; 2]);
    let store = block_on(Store::open(&shop.project.config())).unwrap();
    let stored = block_on(store.dead_letters(&Filter::default(), 1)).unwrap();
    assert_eq!(stored[0].message_id.to_string(), PAYMENT_7);

    shop.raise_limits();
    shop.project.run("dlq retry --all").exits(0);
    assert_eq!(ids(&shop.take()), [PAYMENT_7; 2]);
}

/// The messages differ in nothing but their routing keys, and half of those have no queue.
fn messages_with_one_id_die_and_are_retried_one_by_one(kind: Kind) {
    let shop = Shop::on(kind);
    name_payments(&shop);
    shop.set("payment", "routing_key", "'{{to}}.payment'");
    let record = |to: &&str| json!({"id": "7", "amount": 1, "to": to});
    let records = ["shop", "bank"].iter().cycle().take(200).map(record);
    let ran = shop
        .project
        .pipe("publish payment --json", json_lines(records));
    assert_eq!(ran.exits(1).says(PAYMENT_7).counts(), [100, 0, 100, 0]);
    assert_eq!(ids(&shop.take()), [PAYMENT_7; 100]);
    shop.project.run("dlq retry --all").exits(1);
    let letters = shop.letters();
    assert_eq!(ids(&letters), [PAYMENT_7; 100]);
    assert!(
        letters
            .iter()
            .all(|letter| letter["routing_key"] == "bank.payment")
    );

    let binding = format!("amqp.queues.{}.bind", shop.queue);
    shop.project.configure(&binding, "{topic: 'bank.*'}");
    shop.project.run("setup").exits(0);
    shop.project.run("dlq retry --all").exits(0);
    let retried = shop.take();
    assert_eq!(ids(&retried), [PAYMENT_7; 100]);
    assert_eq!(retried[0]["properties"]["type"], "paid.1");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn held_messages_keep_their_properties_and_their_file() {
    let shop = Shop::on(Kind::RabbitMq);
    name_payments(&shop);
    let proxy = shop.cut_off();
    let project = &shop.project;
    project.write(
        "payments.jsonl",
        json_lines([payment("7", 1), payment("7", 2)]),
    );
    project.run("publish payment payments.jsonl").exits(75);
    let publisher = BlockingPublisher::open(project.config()).unwrap();
    let held = publisher.publish("payment", &payment("7", 3)).unwrap();
    assert_eq!(held.name(), "held");
    assert_eq!(held.message_id().unwrap().to_string(), PAYMENT_7);
    drop(publisher);

    proxy.set(Mode::Pass);
    project.configure("producer.wait", "60s");
    project.run("publish payment payments.jsonl").exits(0);
    project.run("outbox flush").exits(0);
    let messages = shop.take();
    assert_eq!(ids(&messages), [PAYMENT_7; 3]);
    assert_eq!(messages[1]["properties"]["type"], "paid.2");
    assert_eq!(messages[1]["properties"]["app_id"], "till");
}

for_each_protocol!(another_client_reads_the_properties);

fn another_client_reads_the_properties(protocol: Protocol) {
    let topology = Topology::of(protocol, shared_port());
    let project = topology.project();
    for (key, template) in [
        ("message_id", "'{{aliquot_uuid}}'"),
        ("type", "'aliquot.{{source_type}}'"),
        ("app_id", "traction"),
    ] {
        project.configure(
            &format!("amqp.schemas.subjects.volume_tracking.{key}"),
            template,
        );
    }
    project.pipe("publish-volumes", aliquots(7..8)).exits(0);
    let delivery = topology.drain().remove(0);
    assert_eq!(
        delivery.message_id(),
        "00000000-0000-4000-8000-000000000007"
    );
    assert_eq!(delivery.properties["type"], "aliquot.pool");
    assert_eq!(delivery.properties["app_id"], "traction");
}

#[test]
fn a_blank_key_is_refused_and_null_leaves_the_drawn_id() {
    let shop = Shop::local();
    shop.set("audit", "message_id", "'{{key}}'");
    shop.set("audit", "type", "'{{default kind null}}'");
    let records = json_lines([
        json!({"id": "a", "key": null}),
        json!({"id": "b", "key": null}),
        json!({"id": "c", "key": " "}),
        json!({"id": "d"}),
        json!({"id": "e", "key": 1, "kind": "x".repeat(256)}),
    ]);
    shop.project.pipe("publish audit", records).exits(1);
    let messages = shop.take();
    assert_eq!(texts(&messages), ["audit a", "audit b"]);
    assert_distinct(&ids(&messages));
    let letters = shop.letters();
    assert_holds(
        &letters[0]["error"],
        "field message_id (from key): expected text",
    );
    assert_holds(&letters[1]["error"], "no key \"key\"");
    assert_holds(&letters[2]["error"], "at most 255 bytes");
}

#[test]
fn an_id_that_the_caller_gives_comes_first_even_on_a_retry() {
    let shop = Shop::local();
    name_payments(&shop);
    let chosen = "7d444840-9dc0-41d1-b245-5ffdce74fad2";
    let options = Options::new().message_id(chosen.parse().unwrap());
    let publisher = BlockingPublisher::open(shop.project.config()).unwrap();
    let dead = publisher.publish_with("payment", &payment("7", 101), options);
    assert_eq!(dead.unwrap().message_id().unwrap().to_string(), chosen);
    shop.raise_limits();
    shop.project.run("dlq retry --all").exits(0);
    assert_eq!(ids(&shop.take()), [chosen]);
}

#[test]
fn each_item_has_a_business_id_of_its_own() {
    let shop = Shop::local();
    shop.set("line", "message_id", "'{{../id}}-{{quantity}}'");
    let record = order("payment", &[6, 7]).to_string();
    shop.project.pipe("publish line", record).exits(0);
    let ids = ids(&shop.take());
    assert_distinct(&ids);
    assert_eq!(ids[1], PAYMENT_7);
}

#[test]
fn an_id_that_many_messages_would_share_is_a_config_error() {
    for (key, template, error) in [
        ("order", "id", "all messages would have one id"),
        ("order", "'at-{{@now}}'", "all messages would have one id"),
        ("line", "'{{../id}}'", "items of a record would have one"),
    ] {
        let shop = Shop::local();
        shop.set(key, "message_id", template);
        shop.project.run("check").exits(2).says(error);
    }
    let shop = Shop::local();
    shop.set("line", "message_id", "'{{../id}}-{{@index}}'");
    shop.project.run("check").exits(0);
}
