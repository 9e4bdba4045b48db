//! A builder's `each`.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Shop, assert_distinct, assert_holds, ids, order, texts};
use crate::support::bus::{Kind, on_each_bus};
use crate::support::proxy::Mode;
use crate::support::{json_lines, wait_until};

on_each_bus!(each_item_counts_as_a_record_and_a_dead_one_is_retried_alone);

fn each_item_counts_as_a_record_and_a_dead_one_is_retried_alone(kind: Kind) {
    let shop = Shop::on(kind);
    let records = json_lines([
        order("a", &[1, 101, 3, 102]),
        order("empty", &[]),
        json!({"id": "null", "lines": null}),
        json!({"id": "b", "lines": [{"sku": "gift"}, {"sku": "x", "quantity": 5}]}),
        json!({"id": "absent"}),
        json!({"id": "text", "lines": "none"}),
    ]);
    let ran = shop.project.pipe("publish line --json", records).exits(1);
    assert_eq!(ran.counts(), [3, 0, 4, 3]);
    let first = shop.take();
    assert_eq!(texts(&first), ["a/0/s0", "a/2/s2", "b/1/x"]);

    let letters = shop.letters();
    assert_holds(&letters[0]["error"], "item 2 of 4: field number");
    assert_eq!(letters[0]["source"], "standard input line 1");
    assert_holds(&letters[2]["error"], "in `each`: expected a list");
    assert_distinct(&[ids(&first), ids(&letters)].concat());

    // A letter that fails again is still the same letter.
    let again = shop.project.run("dlq retry --all --json").exits(1);
    assert_eq!(again.counts(), [0, 0, 4, 0]);
    assert_eq!(ids(&shop.letters()), ids(&letters));

    shop.raise_limits();
    let mended = shop.project.run("dlq retry --all --json").exits(1);
    assert_eq!(mended.counts(), [2, 0, 2, 0]);
    let retried = shop.take();
    assert_eq!(texts(&retried), ["a/1/s1", "a/3/s3"]);
    assert_eq!(ids(&retried), ids(&letters[..2]));
    assert_eq!(shop.letters().len(), 2);
}

#[test]
fn a_dead_item_keeps_the_other_items_only_if_its_message_reads_them() {
    let kept_lines = |letter: &Value| {
        let record: Value = serde_json::from_str(letter["record"].as_str().unwrap()).unwrap();
        record["lines"].as_array().unwrap().len()
    };
    let reads_all = "{{../id}}/{{@index}} of {{len ../lines}}";
    let shop = Shop::local();
    let record = order("a", &[1, 101, 3]).to_string();
    shop.project.pipe("publish line", &record).exits(1);
    shop.edit_pipeline("{{../id}}/{{@index}}/{{sku}}", reads_all);
    shop.project.pipe("publish line", &record).exits(1);
    shop.take();
    assert_eq!(
        shop.letters().iter().map(kept_lines).collect::<Vec<_>>(),
        [1, 3]
    );

    // The first letter would now give "1 of 1", which is wrong.
    shop.raise_limits();
    shop.project
        .run("dlq retry --all")
        .exits(1)
        .says("publish the whole record again");
    assert_eq!(shop.texts(), ["a/1 of 3"]);
}

#[test]
fn a_dead_item_is_not_sent_as_a_whole_record_once_its_builder_has_no_each() {
    let shop = Shop::local();
    let record = order("a", &[1, 101]).to_string();
    shop.project.pipe("publish line", record).exits(1);
    shop.take();
    let flat = "line: {any_version: {fields: {text: '{{id}}', id: '{{@message_id}}'}}}";
    shop.project.write("config/pipelines/shop.yml", flat);
    let retried = shop.project.run("dlq retry --all").exits(1);
    retried.says("no longer has `each`");
    assert!(shop.take().is_empty());
}

#[test]
fn a_record_whose_list_could_not_be_read_gives_all_its_items_on_a_retry() {
    let shop = Shop::local();
    shop.edit_pipeline("each: \"{{lines}}\"", "each: \"{{parts}}\"");
    let record = order("a", &[1, 101, 3]).to_string();
    shop.project.pipe("publish line", record).exits(1);
    shop.edit_pipeline("{{parts}}", "{{lines}}");
    let retried = shop.project.run("dlq retry --all --json").exits(1);
    assert_eq!(retried.counts(), [2, 0, 1, 0]);
    assert_eq!(shop.texts(), ["a/0/s0", "a/2/s2"]);

    // Only the item that died is left, so the others are not sent again.
    assert_eq!(shop.letters().len(), 1);
    shop.raise_limits();
    shop.project.run("dlq retry --all").exits(0);
    assert_eq!(shop.texts(), ["a/1/s1"]);
    assert!(shop.letters().is_empty());
}

#[test]
fn a_cell_may_hold_the_list_and_the_subject_reads_the_item() {
    let shop = Shop::local();
    shop.set("line", "routing_key", "'shop.{{sku}}'");
    shop.set(
        "line",
        "headers",
        "{order: '{{../id}}', place: '{{@index}}'}",
    );
    let table = "id,lines\n\
        a,\"[{\"\"sku\"\":\"\"x\"\",\"\"quantity\"\":101},{\"\"sku\"\":\"\"y\"\",\"\"quantity\"\":2}]\"\n";
    shop.project.pipe("publish line", table).exits(1);
    let messages = shop.take();
    assert_eq!(messages[0]["routing_key"], "shop.y");
    assert_eq!(messages[0]["headers"]["order"], "a");
    assert_eq!(messages[0]["headers"]["place"], 1);
    shop.raise_limits();
    shop.project.run("dlq retry --all").exits(0);
    assert_eq!(shop.texts(), ["a/0/x"]);

    let without_id = shop.project.pipe("publish line", "name,lines\na,[]\n");
    without_id.exits(2).says("no column id");
}

#[test]
fn a_record_past_a_limit_is_one_dead_letter_and_none_of_it_is_sent() {
    let shop = Shop::local();
    let many = json!({"id": "a", "lines": vec![0; 100_001]});
    let mut large = order("b", &[1; 200]);
    large["id"] = "x".repeat(1 << 20).into();
    let ran = shop
        .project
        .pipe("publish line --json", json_lines([many, large]));
    let ran = ran
        .exits(1)
        .says("more than 100000")
        .says("more than 128 MiB");
    assert_eq!(ran.counts(), [0, 0, 2, 0]);
    assert!(shop.take().is_empty());
}

#[test]
fn the_letters_of_a_long_list_of_bad_items_grow_with_the_list() {
    let shop = Shop::local();
    let record = order("a", &[101; 2000]).to_string();
    let ran = shop.project.pipe("publish line --json", &record).exits(1);
    assert_eq!(ran.counts(), [0, 0, 2000, 0]);
    let size = |letter: &Value| letter["record"].as_str().unwrap().len();
    assert!(shop.letters().iter().map(size).sum::<usize>() < 4 * record.len());
}

#[test]
fn a_run_that_is_killed_goes_on_with_the_same_ids() {
    let shop = Shop::local();
    shop.project.configure("producer.max_in_flight", "8");
    let orders = (0..40).map(|number| order(&number.to_string(), &[1; 7]));
    shop.project.write("orders.jsonl", json_lines(orders));
    let slow = shop.project.start("publish events orders.jsonl --rate 20");
    let mut arrived = Vec::new();
    wait_until("two orders have arrived", || {
        arrived.extend(shop.take());
        arrived.len() > 20
    });
    slow.signal("KILL");
    slow.wait();

    let resumed = shop.project.run("publish events orders.jsonl --resume");
    resumed.exits(0).says("resumed after");
    arrived.extend(shop.take());
    let mut id_of = HashMap::new();
    for (text, id) in texts(&arrived).into_iter().zip(ids(&arrived)) {
        assert_eq!(id_of.entry(text).or_insert(id.clone()), &id);
    }
    assert_eq!(id_of.len(), 40 * 8);
    assert_distinct(&id_of.into_values().collect::<Vec<_>>());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_rerun_knows_the_held_parts_of_its_file_and_sends_them_once() {
    let shop = Shop::on(Kind::RabbitMq);
    let proxy = shop.cut_off();
    let project = &shop.project;
    project.write(
        "orders.jsonl",
        json_lines([order("a", &[1, 2]), order("b", &[3])]),
    );
    let held = project.run("publish events orders.jsonl --json").exits(75);
    assert_eq!(held.counts(), [0, 5, 0, 0]);

    proxy.set(Mode::Pass);
    project.configure("producer.wait", "60s");
    let rerun = project.run("publish events orders.jsonl --json").exits(0);
    assert_eq!(rerun.counts(), [0, 0, 0, 0]);
    let mut arrived = shop.texts();
    arrived.sort();
    assert_eq!(
        arrived,
        ["a/0/s0", "a/1/s1", "b/0/s0", "order a", "order b"]
    );
}
