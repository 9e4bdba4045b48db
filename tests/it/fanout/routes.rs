//! A key's `route`.

use serde_json::json;

use super::{Shop, assert_distinct, assert_holds, ids, order, texts};
use crate::support::bus::{Kind, on_each_bus};
use crate::support::json_lines;

on_each_bus!(a_record_counts_once_for_each_key_and_a_dead_branch_is_retried_alone);

fn a_record_counts_once_for_each_key_and_a_dead_branch_is_retried_alone(kind: Kind) {
    let shop = Shop::on(kind);
    let events = json_lines([
        order("a", &[1, 101]),
        json!({"type": "paid", "id": "b", "amount": 5}),
        json!({"type": "paid", "id": "c", "amount": 500}),
        json!({"type": "ping"}),
        json!({"type": "refunded", "id": "d", "amount": 5}),
    ]);
    let ran = shop.project.pipe("publish events --json", events).exits(1);
    assert_eq!(ran.counts(), [5, 0, 3, 1]);
    let first = shop.take();
    let mut sent = texts(&first);
    sent.sort();
    assert_eq!(
        sent,
        ["a/0/s0", "audit b", "audit c", "order a", "payment b"]
    );

    let letters = shop.letters();
    let keys: Vec<_> = letters.iter().map(|letter| &letter["key"]).collect();
    assert_eq!(keys, ["line", "payment", "events"]);
    assert_holds(&letters[1]["error"], "for payment: field number");
    assert_holds(&letters[2]["error"], "got \"refunded\"");
    assert_distinct(&[ids(&first), ids(&letters)].concat());

    shop.raise_limits();
    shop.edit_pipeline("ping: null", "refunded: [payment, audit]");
    let retried = shop.project.run("dlq retry --all --json").exits(0);
    assert_eq!(retried.counts(), [4, 0, 0, 0]);
    let retried = shop.take();
    let mut sent = texts(&retried);
    sent.sort();
    assert_eq!(sent, ["a/1/s1", "audit d", "payment c", "payment d"]);
    assert!(
        ids(&letters[..2])
            .iter()
            .all(|id| ids(&retried).contains(id))
    );
    assert!(shop.letters().is_empty());
}

#[test]
fn a_route_may_lead_to_another_and_a_key_gets_a_record_once() {
    let shop = Shop::local();
    let outer =
        "all: {route: [audit, events, {$match: '{{id}}', $cases: {b: order}, $else: null}]}";
    shop.project.write("config/pipelines/outer.yml", outer);
    let paid = json!({"type": "paid", "id": "b", "amount": 5}).to_string();
    shop.project.pipe("publish all", paid).exits(0);
    let mut sent = shop.texts();
    sent.sort();
    assert_eq!(sent, ["audit b", "order b", "payment b"]);
}

#[test]
fn a_table_needs_only_the_columns_of_its_own_kinds_of_record() {
    let shop = Shop::local();
    let table = "Type,ID,Amount\nnoted,a,\npaid,b,5\n";
    let ran = shop.project.pipe("publish events --json", table).exits(0);
    assert_eq!(ran.counts(), [3, 0, 0, 0]);
}

#[test]
fn a_route_that_cannot_be_followed_stops_everything_before_a_record_is_read() {
    for (case, error) in [
        (
            "ping: audti",
            "events cannot route to audti: amqp.schemas.subjects has no schema key",
        ),
        ("ping: events", "goes in a circle, from events to events"),
        ("ping: labware", "it has `group_by`"),
        (
            "ping: '{{kind}}'",
            "a route gives a schema key, a list of them or null",
        ),
    ] {
        let shop = Shop::local();
        shop.edit_pipeline("ping: null", case);
        let noted = json!({"type": "noted", "id": "a"}).to_string();
        shop.project
            .pipe("publish events", noted)
            .exits(2)
            .says(error);
        for command in ["check", "doctor"] {
            let ran = shop.project.run(command).exits(2);
            assert!((ran.out + &ran.err).contains(error), "{command} {case}");
        }
    }
}

#[test]
fn a_circle_through_several_routes_is_named() {
    let shop = Shop::local();
    shop.edit_pipeline("ping: null", "ping: other");
    shop.project.write(
        "config/pipelines/other.yml",
        "other: {route: [audit, events]}",
    );
    let ran = shop.project.pipe("encode events", "{}").exits(2);
    ran.says("from events to other to events");
}

#[test]
fn a_route_takes_its_keys_from_its_own_pipeline_first() {
    let shop = Shop::local();
    let other = "events: {route: audit}\n\
        audit: {any_version: {fields: {text: other, id: '{{@message_id}}'}}}";
    shop.project.write("config/pipelines/other.yml", other);
    let noted = json!({"type": "noted", "id": "a"}).to_string();
    let unclear = shop.project.pipe("publish events", &noted).exits(2);
    unclear.says("several pipelines have the key events");
    for pipeline in ["other", "shop"] {
        let publish = format!("publish events --pipeline {pipeline}");
        shop.project.pipe(&publish, &noted).exits(0);
    }
    assert_eq!(shop.texts(), ["other", "audit a"]);
}

#[test]
fn the_summary_names_every_destination_of_a_route() {
    let shop = Shop::local();
    let project = &shop.project;
    project.configure("amqp.broker.url", "amqp://127.0.0.1:1");
    shop.set("audit", "exchange", "audit-log");
    let ran = project.pipe("publish events --dry-run", r#"{"type": "ping"}"#);
    ran.exits(0).says(&shop.queue).says("audit-log");
}
