//! Parts and groups in `check`, `test` and dry runs.

use serde_json::Value;

use super::{Shop, order};

#[test]
fn a_dry_run_shows_as_many_parts_as_it_is_told_with_their_properties() {
    let shop = Shop::local();
    shop.set("line", "type", "line.added");
    shop.set("line", "headers", "{sku: '{{sku}}'}");
    let record = order("a", &[1, 2, 3, 4, 101]).to_string();
    let dry_run = |more: &str| {
        let publish = format!("publish line --dry-run --json {more}");
        let ran = shop.project.pipe(&publish, &record).exits(1);
        assert_eq!(ran.counts(), [0, 0, 1, 4]);
        let summary: Value = serde_json::from_str(&ran.out).unwrap();
        summary["preview"].as_array().unwrap().clone()
    };
    assert_eq!(dry_run("").len(), 3);
    assert!(dry_run("--show 0").is_empty());
    let shown = dry_run("--show 9");
    assert_eq!(shown.len(), 4);
    assert_eq!(shown[3]["routing_key"], "shop.line");
    assert_eq!(shown[3]["headers"]["sku"], "s3");
    assert_eq!(shown[3]["properties"]["type"], "line.added");

    let not_dry = shop.project.pipe("publish line --show 1", &record);
    not_dry.exits(2).says("--dry-run");
    assert!(shop.take().is_empty() && shop.letters().is_empty());
}

#[test]
fn mistakes_in_each_and_group_by_are_found_when_the_pipeline_is_loaded() {
    for (old, new, error) in [
        (
            "each: \"{{lines}}\"",
            "each: lines",
            "each: expected an expression",
        ),
        (
            "group_by: \"{{plate}}\"",
            "group_by: plate",
            "group_by: expected an expression",
        ),
        (
            "group_by: \"{{plate}}\"",
            "",
            "@rows is the rows of a group",
        ),
        ("each: \"{{lines}}\"", "", "too few $each"),
        (
            "when: \"{{ne sku 'gift'}}\"",
            "group_by: '{{id}}'",
            "not both",
        ),
        (
            "events:\n",
            "events:\n  any_version: {fields: {}}\n",
            "not both",
        ),
    ] {
        let shop = Shop::local();
        shop.edit_pipeline(old, new);
        shop.project.run("check").exits(2).says(error);
    }
    let shop = Shop::local();
    shop.project.run("check").exits(0);
    shop.project.run("doctor").exits(0);
    shop.set("audit", "routing_key", "'{{../id}}'");
    shop.project.run("check").exits(2).says("audit.routing_key");
}

#[test]
fn tests_state_what_each_item_each_group_and_each_route_gives() {
    let two_lines = "{id: a, lines: [{sku: x, quantity: 1}, {sku: y, quantity: 101}]}";
    let plate = "[{plate: P1, well: A1, volume: 1}, {plate: P1, well: A2, volume: 1}]";
    let each = "    each: \"{{lines}}\"\n";
    let group_by = "    group_by: \"{{plate}}\"\n";
    let route = "events:\n";
    for (place, record, expectation, failure) in [
        (
            each,
            two_lines,
            "items: [{fields: {text: a/0/x}, routing_key: shop.line}, {error: '100'}]",
            "",
        ),
        (each, two_lines, "error: item 2", ""),
        (each, "{lines: []}", "skip: true", ""),
        (
            each,
            two_lines,
            "items: [{fields: {text: b}}, {error: true}]",
            "items[0]: text: expected",
        ),
        (
            each,
            two_lines,
            "items: [{fields: {}}]",
            "expected 1 items, got 2",
        ),
        (each, two_lines, "fields: {text: a/0/x}", "under `items`"),
        (
            group_by,
            plate,
            "fields: {number: 2, wells: [{position: A1}, {position: A2}]}",
            "",
        ),
        (
            group_by,
            plate,
            "fields: {number: 1}",
            "number: expected 1, got 2",
        ),
        (group_by, plate, "type: plate", "type: expected"),
        (route, "{type: paid}", "keys: [payment, audit]", ""),
        (route, "{type: ping}", "skip: true", ""),
        (route, "{type: other}", "error: one of the cases", ""),
        (route, "{type: paid}", "keys: payment", "keys: expected"),
        (route, "{type: paid}", "skip: true", "keys: expected []"),
    ] {
        let shop = Shop::local();
        let indent = if place == route { "  " } else { "    " };
        let tests = format!("{place}{indent}tests: [{{record: {record}, {expectation}}}]\n");
        shop.edit_pipeline(place, &tests);
        let ran = shop
            .project
            .run("test")
            .exits(i32::from(!failure.is_empty()));
        assert!((ran.out + &ran.err).contains(failure), "{expectation}");
    }
}
