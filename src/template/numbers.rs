//! Keeps the numbers that a template writes as text apart from the input's decimal mark.
//!
//! `"1.500"` in a template is one and a half, also beside a file that writes `1.500` for 1500.

use super::Node;
use crate::avro::{Schema, Type, TypeId};
use crate::value::Number;

pub(super) fn is_decimal(text: &str) -> bool {
    text.contains('.')
        && matches!(Number::parse(text), Ok(Some(_)))
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Turns such text into a number wherever the node can give it to a type that is not text.
pub(super) fn settle(node: &mut Node, schema: &Schema, ty: TypeId) {
    let Some(ty) = schema.only_branch(ty) else { return };
    match (&mut *node, &schema[ty]) {
        (_, Type::String) => {}
        (Node::Text(text), _) if is_decimal(text) => *node = Node::Number(std::mem::take(text)),
        (Node::Splice(parts), _) if matches!(parts[..], [Node::Text(_) | Node::If(_)]) => {
            *node = parts.remove(0);
            settle(node, schema, ty);
        }
        (Node::If(block), _) => block[1..].iter_mut().for_each(|branch| settle(branch, schema, ty)),
        (Node::Match(_, results), _) => results.iter_mut().for_each(|result| settle(result, schema, ty)),
        (Node::Ruled(inner, _), _) => settle(inner, schema, ty),
        (Node::List(items), Type::Array(inner)) => items.iter_mut().for_each(|item| settle(item, schema, *inner)),
        (Node::Each(each), Type::Array(inner)) => settle(&mut each.item, schema, *inner),
        (Node::Map(entries), Type::Map(inner)) => {
            entries.iter_mut().for_each(|(_, value)| settle(value, schema, *inner))
        }
        (Node::Map(entries), Type::Record(record)) => {
            for (key, value) in entries {
                if let Some(position) = record.index.exact(key) {
                    settle(value, schema, record.fields[position].ty);
                }
            }
        }
        _ => {}
    }
}
