//! Walks two schemas side by side, and names places and types for a report on them.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use super::schema::{Schema, Type, TypeId};

/// The path from a schema's root to a type, such as `wells[].volume`.
#[derive(Clone, Default)]
pub(super) struct Place(String);

impl Place {
    pub fn field(&self, name: &str) -> Place {
        let Place(path) = self;
        if path.is_empty() {
            Place(name.to_owned())
        } else {
            Place(format!("{path}.{name}"))
        }
    }

    /// The place of an array's items or a map's values.
    pub fn entries(&self) -> Place {
        let Place(path) = self;
        Place(format!("{path}[]"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Place(path) = self;
        f.write_str(if path.is_empty() { "the schema" } else { path })
    }
}

/// The types that two schemas have at one place.
pub(super) struct TypePair {
    pub place: Place,
    /// The type in the older schema, or in the writer's.
    pub from: TypeId,
    /// The type in the newer schema, or in the reader's.
    pub to: TypeId,
}

/// Visits the roots of two schemas, and then, depth first, the pairs that `visit` returns. No two
/// types are visited together twice, so the walk of a recursive type ends.
pub(super) fn walk(from: &Schema, to: &Schema, mut visit: impl FnMut(&TypePair) -> Vec<TypePair>) {
    let mut stack = vec![TypePair {
        place: Place::default(),
        from: from.root,
        to: to.root,
    }];
    let mut seen = HashSet::new();
    while let Some(pair) = stack.pop() {
        if seen.insert((pair.from, pair.to)) {
            stack.extend(visit(&pair).into_iter().rev());
        }
    }
}

/// A type in a few words. Types with the same label differ at most in their fields, symbols or
/// entries.
pub(super) fn label(schema: &Schema, id: TypeId) -> String {
    let name = schema[id].name();
    match &schema[id] {
        Type::Union(branches) => {
            let labels: Vec<String> = branches.iter().map(|id| label(schema, *id)).collect();
            format!("[{}]", labels.join(", "))
        }
        Type::Time(kind, unit) => {
            let unit = Duration::from_nanos(unit.unsigned_abs());
            format!("{name} ({kind:?}, in units of {unit:?})")
        }
        Type::Binary(None, kind) => format!("{name} ({kind:?})"),
        Type::Binary(Some(fixed), kind) => format!("{name} ({kind:?}, size {})", fixed.size),
        Type::UuidText => "string (Uuid)".into(),
        _ => name.to_owned(),
    }
}
