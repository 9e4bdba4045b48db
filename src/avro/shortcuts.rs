//! What a union's branches alone say about the branch that a value takes.
//!
//! Most values then need no ranking and no trial. A shortcut never picks another branch than those
//! would, and gives none where that depends on more than it looks at.

use foldhash::HashMap;

use super::distance::{DOUBLE_DIGITS, Distance, distance, is_written_as_integer};
use super::schema::{Schema, Type, TypeId};
use crate::support::names::fold;
use crate::value::{Member, Value};

/// Branches are given by their positions in the union.
#[derive(Debug)]
pub(super) struct Shortcuts {
    // The nearest branch for each kind of scalar.
    null: Option<usize>,
    boolean: Option<usize>,
    short_integer: Option<usize>,
    short_fraction: Option<usize>,
    text: Option<usize>,
    /// The keys that only one branch can take.
    own_keys: HashMap<String, usize>,
    /// Whether each branch has such a key.
    has_own_key: Vec<bool>,
}

impl Schema {
    /// The shortcuts of the union `id`, which has these branches.
    #[inline]
    pub(super) fn shortcuts(&self, id: TypeId, branches: &[TypeId]) -> &Shortcuts {
        self.shortcuts[id].get_or_init(|| {
            let types: Vec<&Type> = branches.iter().map(|branch| &self[*branch]).collect();
            Box::new(Shortcuts::new(&types))
        })
    }
}

impl Shortcuts {
    fn new(branches: &[&Type]) -> Shortcuts {
        // Short numbers of one kind differ only in whether a float holds them exactly.
        let nearest_to_both = |exact: &str, inexact: &str| {
            let position = nearest_primitive(branches, Value::Number(exact))?;
            nearest_primitive(branches, Value::Number(inexact)).filter(|other| *other == position)
        };
        let has_enum = branches.iter().any(|ty| matches!(ty, Type::Enum(_)));
        let own_keys = own_keys(branches);
        let mut has_own_key = vec![false; branches.len()];
        for position in own_keys.values() {
            has_own_key[*position] = true;
        }
        Shortcuts {
            null: nearest_primitive(branches, Value::Null),
            boolean: nearest_primitive(branches, Value::bool(true)),
            short_integer: nearest_to_both("1", "16777217"),
            short_fraction: nearest_to_both("0.5", "0.1"),
            text: if has_enum {
                None
            } else {
                nearest_primitive(branches, Value::Text(""))
            },
            own_keys,
            has_own_key,
        }
    }

    /// The branch that a scalar is tried against first, and so takes if it fits.
    #[inline(always)]
    pub fn nearest(&self, value: Value<'_>) -> Option<usize> {
        match value {
            Value::Null => self.null,
            Value::Bool(_) => self.boolean,
            Value::Number(digits) if digits.len() > DOUBLE_DIGITS => None,
            Value::Number(digits) if is_written_as_integer(digits) => self.short_integer,
            Value::Number(_) => self.short_fraction,
            Value::Cell("") => None,
            Value::Text(_) | Value::Cell(_) => self.text,
            _ => None,
        }
    }

    /// The only branch that could take an object with these keys, if one of the keys shows that.
    #[inline]
    pub fn owner(&self, members: &[Member<'_>]) -> Option<usize> {
        // The keys that records share, such as an id, usually come first.
        let mut keys = members.iter().rev().map(|(key, _)| *key);
        keys.find_map(|key| self.own_keys.get(key).copied())
    }

    /// Whether the branch is a record, and no other could take an object with all its fields.
    #[inline]
    pub fn has_own_key(&self, position: usize) -> bool {
        self.has_own_key[position]
    }
}

/// The nearest branch, if it is a primitive in which the value keeps its kind. Writing such a value
/// costs a trial nothing, and proves nothing about the input's conventions.
fn nearest_primitive(branches: &[&Type], value: Value<'_>) -> Option<usize> {
    let ranked = branches
        .iter()
        .enumerate()
        .filter_map(|(position, ty)| Some((distance(ty, value)?, position)));
    let (Distance::Kept(_), position) = ranked.min()? else {
        return None;
    };
    let is_primitive = matches!(
        branches[position],
        Type::Null
            | Type::Boolean
            | Type::Int
            | Type::Long
            | Type::Float
            | Type::Double
            | Type::String
    );
    is_primitive.then_some(position)
}

/// The names of the fields that no other branch has, in any case or spacing.
fn own_keys(branches: &[&Type]) -> HashMap<String, usize> {
    let mut fields_by_folded_name: HashMap<String, Vec<(&str, usize)>> = HashMap::default();
    for (position, ty) in branches.iter().enumerate() {
        match ty {
            Type::Record(record) => {
                for field in &record.fields {
                    let alike = fields_by_folded_name.entry(fold(&field.name)).or_default();
                    alike.push((&field.name, position));
                }
            }
            // These may take an object whatever its keys are.
            Type::Map(_) | Type::Binary(..) => return HashMap::default(),
            _ => {}
        }
    }
    let mut own_keys = HashMap::default();
    for alike in fields_by_folded_name.values() {
        if let [(name, position)] = alike[..] {
            own_keys.insert(name.to_owned(), position);
        }
    }
    own_keys
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;
    use crate::support::seeded_cases;

    const BRANCHES: [&str; 11] = [
        r#""null""#,
        r#""boolean""#,
        r#""int""#,
        r#""long""#,
        r#""float""#,
        r#""double""#,
        r#""string""#,
        r#"{"type": "enum", "name": "E", "symbols": ["a"]}"#,
        r#"{"type": "fixed", "name": "F", "size": 1}"#,
        r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#,
        r#"{"type": "map", "values": "int"}"#,
    ];

    proptest! {
        #![proptest_config(seeded_cases(1000))]

        #[test]
        fn a_shortcut_gives_the_branch_that_is_ranked_first(
            branches in subsequence(&BRANCHES, 1..6).prop_shuffle(),
            digits in "-?[0-9]{1,18}([.][0-9]{1,3})?(e[0-9]{1,2})?",
            text in "[ab1]?",
        ) {
            let schema = Schema::parse(&format!("[{}]", branches.join(",")), &[]).unwrap();
            let branches = schema.branches(schema.root);
            let shortcuts = schema.shortcuts(schema.root, &branches);
            let values = [
                Value::Null,
                Value::bool(false),
                Value::Number(&digits),
                Value::Text(&text),
                Value::Cell(&text),
            ];
            for value in values {
                let Some(position) = shortcuts.nearest(value) else {
                    continue;
                };
                let first = (0..branches.len())
                    .filter_map(|other| Some((distance(&schema[branches[other]], value)?, other)))
                    .min();
                prop_assert_eq!(first.map(|(_, other)| other), Some(position));
            }
        }
    }
}
