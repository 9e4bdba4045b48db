//! Random later versions of a schema. They can read most of its values, but not all.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::schemas::tag;

/// Every union, enum and record is rearranged. One type in three also changes further.
pub fn later_version(ty: &Value) -> BoxedStrategy<Value> {
    let ty = ty.clone();
    let changes = proptest::bool::weighted(1.0 / 3.0);
    changes
        .prop_flat_map(move |changes| evolve(&ty, changes))
        .boxed()
}

fn evolve(ty: &Value, changes: bool) -> BoxedStrategy<Value> {
    match ty {
        Value::Array(branches) => union(branches, changes),
        Value::String(name) if changes => promoted(name),
        _ => match ty["type"].as_str() {
            Some("enum") => Just(enumeration(ty.clone(), changes)).boxed(),
            Some("array") => with_member(ty, "items", later_version(&ty["items"])),
            Some("map") => with_member(ty, "values", later_version(&ty["values"])),
            Some("record") => with_member(
                ty,
                "fields",
                fields(ty["fields"].as_array().unwrap(), changes),
            ),
            _ => Just(ty.clone()).boxed(),
        },
    }
}

fn with_member(
    ty: &Value,
    key: &'static str,
    member: BoxedStrategy<Value>,
) -> BoxedStrategy<Value> {
    let ty = ty.clone();
    let set = move |member| {
        let mut later = ty.clone();
        later[key] = member;
        later
    };
    member.prop_map(set).boxed()
}

fn promoted(primitive: &str) -> BoxedStrategy<Value> {
    select(match primitive {
        "int" => vec![json!("long"), json!("double")],
        "long" | "float" => vec![json!("double")],
        "string" => vec![json!("bytes")],
        "boolean" => vec![json!(["null", "boolean"])],
        other => vec![json!(other)],
    })
    .boxed()
}

/// The branches are reversed. A change drops the first.
fn union(mut branches: &[Value], changes: bool) -> BoxedStrategy<Value> {
    if changes && branches.len() > 1 {
        branches = &branches[1..];
    }
    let mut later = Vec::new();
    for branch in branches.iter().rev() {
        // A boolean would be promoted to a union, which cannot be a branch.
        if branch == "boolean" {
            later.push(Just(branch.clone()).boxed());
        } else {
            later.push(later_version(branch));
        }
    }
    later.prop_map(Value::Array).boxed()
}

/// One symbol is dropped. Unless the enum changes further, a default stands in for it.
fn enumeration(mut ty: Value, changes: bool) -> Value {
    if changes {
        ty["symbols"] = json!(["true", "a"]);
    } else {
        ty["symbols"] = json!(["new", "A", "a"]);
        ty["default"] = json!("new");
    }
    ty
}

/// A field is added, some are renamed, and all are shuffled. A change drops the first field, and
/// narrows each double to a float, which cannot read it.
fn fields(mut fields: &[Value], changes: bool) -> BoxedStrategy<Value> {
    if changes {
        fields = &fields[1..];
    }
    let added = json!({"name": "added", "type": ["long", "null"], "default": 7});
    let mut later = vec![Just(added).boxed()];
    for field in fields {
        let name = tag(field).to_owned();
        let new_name = select(vec![name.clone(), format!("{name}2")]);
        let ty = if changes && field["type"] == "double" {
            Just(json!("float")).boxed()
        } else {
            later_version(&field["type"])
        };
        let build = move |(new_name, ty)| json!({"name": new_name, "aliases": [name], "type": ty});
        later.push((new_name, ty).prop_map(build).boxed());
    }
    later.prop_shuffle().prop_map(Value::Array).boxed()
}
