//! The named types that a schema's text defines, and those that it needs from another.

use std::collections::BTreeSet;

use serde_json::Value;

use super::dialect::{Dialect, Role, undefined};
use crate::error::{Error, Result};

/// All its names are full names.
pub(crate) struct Outline {
    /// The name of its outermost type, if that has one.
    pub root: Option<String>,
    pub defined: BTreeSet<String>,
    /// The types that it uses and does not define.
    pub lacking: BTreeSet<String>,
}

impl Outline {
    pub fn of(text: &str) -> Result<Outline> {
        let mut dialect = Dialect::default();
        dialect.add(text, Role::Schema)?;
        let defined: BTreeSet<String> = dialect.definitions.keys().cloned().collect();
        let mut used = BTreeSet::new();
        let shapes = dialect.definitions.values().map(|each| &each.shape);
        for shape in shapes.chain(&dialect.roots) {
            add_uses(shape, &mut used);
        }
        let root = dialect.roots.first().and_then(|root| root["ref"].as_str());
        Ok(Outline {
            root: root.map(str::to_owned),
            lacking: used.difference(&defined).cloned().collect(),
            defined,
        })
    }

    /// The error for a name that is none of the `known` ones.
    pub fn undefined<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
        undefined(name, known)
    }
}

fn add_uses(shape: &Value, used: &mut BTreeSet<String>) {
    if let Some(name) = shape["ref"].as_str() {
        used.insert(name.to_owned());
    } else if let Value::Array(items) = shape {
        items.iter().for_each(|item| add_uses(item, used));
    } else if let Value::Object(members) = shape {
        members.values().for_each(|value| add_uses(value, used));
    }
}
