//! Finds the text in a template that is meant as a number, so that its decimal point does not
//! depend on the input's decimal mark.
//!
//! `"1.500"` in a template is one and a half, even beside a file that writes `1.500` for 1500. So
//! is the JSON number `1.500` after it has been spliced into text or trimmed. Constant text becomes
//! a [`Node::Number`] here. Other text is wrapped in a [`Node::Amount`], which `amount.rs` decides
//! for each record.
//!
//! It also finds the bytes that are meant as text, as when `from_base64` fills a string.

use super::helpers::Gives;
use super::node::Node;
use crate::avro::{Schema, Type, TypeId};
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
    match node {
        Node::Call(call) if call.gives() == Gives::OneOfArguments => {
            call.arguments.iter_mut().for_each(mark_amount);
        }
        Node::Ruled(inner, _) => mark_amount(inner),
        Node::Match(_, results) => results.iter_mut().for_each(mark_amount),
        Node::Text(text) if is_decimal(text) => *node = Node::Number(std::mem::take(text)),
        Node::Amount(_) => {}
        _ => {
            if node.gives().reuses_text() {
                let inner = std::mem::replace(node, Node::Null);
                *node = Node::Amount(Box::new(inner));
            }
        }
    }
}

/// Marks a node that stands where only text can, so that any bytes which it decodes are read as
/// UTF-8. The record's own raw bytes never are.
pub(super) fn read_as_text(node: &mut Node) {
    match node {
        Node::Call(call) if call.gives() == Gives::OneOfArguments => {
            call.arguments.iter_mut().for_each(read_as_text);
        }
        Node::Call(call) if call.gives() == Gives::Bytes => call.is_read_as_text = true,
        Node::Ruled(inner, _) => read_as_text(inner),
        Node::Match(_, results) => results.iter_mut().for_each(read_as_text),
        _ => {}
    }
}

/// Goes through a template beside the type that it is written as, and marks the text that a type
/// other than `string` will read. It also tells each set of rules how its value is written.
pub(super) fn mark_for_type(node: &mut Node, schema: &Schema, ty: TypeId) {
    let branches = schema.branches(ty);
    let has = |test: fn(&Type) -> bool| branches.iter().any(|id| test(&schema[*id]));
    if !has(|ty| matches!(ty, Type::Binary(..))) {
        read_as_text(node);
    }
    match node {
        Node::Ruled(inner, rules) => {
            let has_string = has(|ty| matches!(ty, Type::String));
            rules.is_text = has_string && !inner.builds_list();
            rules.empty_cell_is_missing = !has_string || has(|ty| matches!(ty, Type::Null));
            mark_for_type(inner, schema, ty);
        }
        Node::Match(_, results) => {
            for result in results {
                mark_for_type(result, schema, ty);
            }
        }
        _ => mark_value(node, schema, ty),
    }
}

fn mark_value(node: &mut Node, schema: &Schema, ty: TypeId) {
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
        (Node::Call(call), _) if call.gives() == Gives::OneOfArguments => {
            for argument in &mut call.arguments {
                mark(argument, ty);
            }
        }
        (Node::List(items), Type::Array(item_type)) => {
            for item in items {
                mark(item, *item_type);
            }
        }
        (Node::Each(each), Type::Array(item_type)) if each.total.is_none() => {
            mark(&mut each.item, *item_type)
        }
        (Node::Map(entries), Type::Map(value_type)) => {
            for (_, value) in entries {
                mark(value, *value_type);
            }
        }
        (Node::KeyedMap(entries), Type::Map(value_type)) => {
            for entry in entries {
                mark(&mut entry.value, *value_type);
            }
        }
        (Node::Map(entries), Type::Record(record)) => {
            for (key, value) in entries {
                if let Some(position) = record.index.exact(key) {
                    mark(value, record.fields[position].ty);
                }
            }
        }
        (_, target) if target.is_numeric() => mark_amount(node),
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
    if schema[branch].is_numeric() {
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
    } else if let Node::KeyedMap(_) = node {
        find(|ty| matches!(ty, Type::Map(_)))
    } else if find(|ty| matches!(ty, Type::String)).is_none() {
        // Text that spells a number will go to one of the numeric branches, and any will do here.
        find(Type::is_numeric)
    } else {
        None
    };
    found.or_else(|| schema.only_branch(ty))
}
