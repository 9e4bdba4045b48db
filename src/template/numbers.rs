//! Finds the text in a template that is meant as a number, so that its decimal point does not
//! depend on the input's decimal mark.
//!
//! `"1.500"` in a template is one and a half, even beside a file that writes `1.500` for 1500. So
//! is the JSON number `1.500` after it has been spliced into text or trimmed. Constant text becomes
//! a [`Node::Number`] here. Other text is wrapped in a [`Node::Amount`], which `amount.rs` decides
//! for each record.

use super::helpers::Helper;
use super::node::Node;
use crate::avro::{BinaryKind, Schema, Type, TypeId};
use crate::value::Number;

/// Whether the text is a JSON number with a decimal point.
pub(super) fn is_decimal(text: &str) -> bool {
    text.contains('.') && is_json_number(text)
}

fn is_json_number(text: &str) -> bool {
    matches!(Number::parse(text), Ok(Some(_)))
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Marks a node that is read as a number, if it joins or edits text.
pub(super) fn mark_amount(node: &mut Node) {
    let makes_text = match node {
        Node::Call(Helper::Default, arguments) => {
            for argument in arguments {
                mark_amount(argument);
            }
            false
        }
        Node::Call(helper, _) => helper.edits_text(),
        Node::Each(each) => each.join.is_some(),
        Node::Splice(_) => true,
        _ => false,
    };
    if makes_text {
        let inner = std::mem::replace(node, Node::Null);
        *node = Node::Amount(Box::new(inner));
    }
}

/// Goes through a template beside the type that it is written as, and marks the text that a type
/// other than `string` will read. It also tells each set of rules whether its value is a string.
pub(super) fn mark_for_type(node: &mut Node, schema: &Schema, ty: TypeId) {
    if let Node::Map(entries) = node
        && let [(tag, content)] = &mut entries[..]
        && let Some(branch) = numeric_branch_tagged(schema, ty, tag)
    {
        return mark_for_type(content, schema, branch);
    }
    let Some(ty) = likely_branch(node, schema, ty) else {
        return;
    };
    let mark = |inner: &mut Node, ty: TypeId| mark_for_type(inner, schema, ty);
    match (&mut *node, &schema[ty]) {
        (Node::Ruled(inner, rules), target) => {
            rules.is_text = matches!(target, Type::String);
            mark(inner, ty);
        }
        (Node::Match(_, results), _) => {
            for result in results {
                mark(result, ty);
            }
        }
        (_, Type::String) => {}
        (Node::Text(text), target) if is_number_for(text, target) => {
            *node = Node::Number(std::mem::take(text));
        }
        // Text of one part is just that part, which can then be a number.
        (Node::Splice(parts), _) if matches!(parts[..], [Node::Text(_) | Node::If(_)]) => {
            *node = parts.remove(0);
            mark(node, ty);
        }
        (Node::If(block), _) => {
            mark(&mut block.if_true, ty);
            mark(&mut block.if_false, ty);
        }
        (Node::Call(Helper::Default, arguments), _) => {
            for argument in arguments {
                mark(argument, ty);
            }
        }
        (Node::List(items), Type::Array(item_type)) => {
            for item in items {
                mark(item, *item_type);
            }
        }
        (Node::Each(each), Type::Array(item_type)) => mark(&mut each.item, *item_type),
        (Node::Map(entries), Type::Map(value_type)) => {
            for (_, value) in entries {
                mark(value, *value_type);
            }
        }
        (Node::Map(entries), Type::Record(record)) => {
            for (key, value) in entries {
                if let Some(position) = record.index.exact(key) {
                    mark(value, record.fields[position].ty);
                }
            }
        }
        (_, target) if is_numeric(target) => mark_amount(node),
        _ => {}
    }
}

/// Whether constant text for this type must be made a number.
fn is_number_for(text: &str, ty: &Type) -> bool {
    match ty {
        // Under `input.bytes`, even the text of an integer would spell the decimal's bytes.
        Type::Binary(_, kind) if kind.is_decimal() => is_json_number(text),
        _ => is_decimal(text),
    }
}

/// The branch of a union that a tag names, if that branch is numeric.
fn numeric_branch_tagged(schema: &Schema, ty: TypeId, tag: &str) -> Option<TypeId> {
    let Type::Union(branches) = &schema[ty] else {
        return None;
    };
    let branch = branches[schema.tagged(branches, tag)?];
    if is_numeric(&schema[branch]) {
        Some(branch)
    } else {
        None
    }
}

/// The branch of a type that the node's value will go to, if that is known without a record.
fn likely_branch(node: &Node, schema: &Schema, ty: TypeId) -> Option<TypeId> {
    let branches = schema.branches(ty);
    let find = |test: fn(&Type) -> bool| branches.iter().copied().find(|id| test(&schema[*id]));
    let found = if node.builds_list() {
        find(|ty| matches!(ty, Type::Array(_)))
    } else if find(|ty| matches!(ty, Type::String)).is_none() {
        // Text that spells a number will go to one of the numeric branches, and any will do here.
        find(is_numeric)
    } else {
        None
    };
    found.or_else(|| schema.only_branch(ty))
}

fn is_numeric(ty: &Type) -> bool {
    matches!(
        ty,
        Type::Int
            | Type::Long
            | Type::Float
            | Type::Double
            | Type::Binary(_, BinaryKind::Decimal { .. } | BinaryKind::BigDecimal)
    )
}
