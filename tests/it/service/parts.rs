//! Records with several parts, and groups of rows, over HTTP.

use serde_json::{Value, json};

use super::client::Service;
use super::each;
use crate::fanout::{Shop, assert_distinct, ids, order, row};
use crate::support::json_lines;

#[test]
fn each_part_has_an_outcome_that_names_its_record() {
    let shop = Shop::local();
    let service = Service::start(&shop.project);
    let body = json!([order("a", &[1, 101]), {"type": "ping"}, {"type": "noted", "id": "b"}]);
    let call = service.post("/v1/publish/events", body);
    let call = call.with("Idempotency-Key", "one");
    let answer = call.gives(422);
    assert_eq!(answer.counts(), [3, 0, 1, 1]);
    let answer = answer.json();
    assert_eq!(each(&answer["records"], "record"), [0, 0, 0, 1, 2]);
    assert_ne!(answer["destination"], "nowhere");
    assert_eq!(call.gives(422).json(), answer);

    let arrived = ids(&shop.take());
    assert_distinct(&arrived);
    let records = answer["records"].as_array().unwrap().iter();
    let confirmed: Vec<Value> = records
        .filter(|record| record["outcome"] == "confirmed")
        .cloned()
        .collect();
    assert_eq!(arrived.len(), 3);
    assert!(ids(&confirmed).iter().all(|id| arrived.contains(id)));

    let single = service.post("/v1/publish/line", order("c", &[1, 2]));
    assert_eq!(single.gives(200).counts(), [2, 0, 0, 0]);
    service.stop();
}

#[test]
fn a_body_is_a_whole_input_for_group_by() {
    let shop = Shop::local();
    let service = Service::start(&shop.project);
    let rows = [
        row("P1", "A1"),
        row("P1", "A2"),
        row("P2", "A1"),
        row("P1", "A3"),
    ];
    let unsorted = service.post("/v1/publish/labware", json!(rows));
    unsorted.gives(400).says("comes back");
    let lone = service.post("/v1/publish/labware", &rows[0]);
    lone.gives(400).says("in one array");
    assert!(shop.take().is_empty() && shop.letters().is_empty());

    lone.with("Content-Type", "application/x-ndjson").gives(200);
    let listed = service.post("/v1/publish/labware", json!(rows[2..3]));
    listed.gives(200);
    assert_eq!(shop.texts(), ["P1", "P2"]);

    let answer = service
        .post("/v1/publish/labware", json!(rows[..3]))
        .gives(200);
    assert_eq!(each(&answer.json()["records"], "record"), [0, 2]);
    assert_eq!(shop.texts(), ["P1", "P2"]);
}

#[test]
fn a_dry_run_shows_as_many_messages_as_it_is_told() {
    let shop = Shop::local();
    shop.set("line", "app_id", "till");
    let service = Service::start(&shop.project);
    let call =
        |query: &str| service.post(&format!("/v1/publish/line?{query}"), order("a", &[1; 12]));
    let preview = |query| call(query).gives(200).json()["preview"].take();
    assert_eq!(preview("dry_run=true").as_array().unwrap().len(), 10);
    let shown = preview("dry_run=true&show=11");
    assert_eq!(each(&shown, "routing_key"), ["shop.line"; 11]);
    assert_eq!(shown[0]["properties"]["app_id"], "till");
    call("show=1").gives(400).says("dry_run");
    assert!(shop.take().is_empty());
}

#[test]
fn a_body_whose_parts_outgrow_the_limit_is_refused_whole() {
    let shop = Shop::local();
    shop.project.configure("server.max_body_mib", "1");
    let service = Service::start(&shop.project);
    let record = order(&"x".repeat(100_000), &[1; 50]);
    let call = service.post("/v1/publish/line", record);
    call.gives(413).says("server.max_body_mib");
    assert!(shop.take().is_empty());
}

#[test]
fn a_batch_whose_first_hundred_records_fail_gets_every_outcome() {
    let shop = Shop::local();
    let service = Service::start(&shop.project);
    let payment = |number| json!({"id": "a", "amount": if number < 150 { 101 } else { 1 }});
    let batch = json_lines((0..152).map(payment));
    let answer = service.post("/v1/publish/payment", batch).gives(422);
    assert_eq!(answer.counts(), [2, 0, 150, 0]);
    assert_eq!(shop.letters().len(), 150);
}
