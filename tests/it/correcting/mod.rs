//! Finding dead letters, exporting them, and sending them back corrected.

mod finding;
mod json_lines;
mod spreadsheets;

use serde_json::Value;

use crate::support::Project;

const SCHEMA: &str = r#"{"type": "record", "name": "Sample", "fields": [
    {"name": "name", "type": ["null", "string"], "default": null},
    {"name": "count", "type": "int"},
    {"name": "big", "type": ["null", "long"], "default": null},
    {"name": "size", "type": ["null", "double"], "default": null},
    {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}], "default": null},
    {"name": "either", "type": ["null", "boolean", "long", "string"], "default": null},
    {"name": "tags", "type": ["null", {"type": "array", "items": "string"}], "default": null}]}"#;

/// Its key `k` takes a record as it is. A `count` that is no whole number makes a dead letter.
fn samples() -> Project {
    Project::custom(SCHEMA, "fields: '{{this}}'")
}

#[track_caller]
fn letters(project: &Project) -> Vec<Value> {
    project.run("dlq list --json").exits(0).lines()
}

/// Takes what has reached the queue.
#[track_caller]
fn arrived(project: &Project) -> Vec<Value> {
    project.run("consume q --timeout 0").exits(0).lines()
}

fn each(items: &[Value], name: &str) -> Vec<Value> {
    items.iter().map(|item| item[name].clone()).collect()
}
