//! Keeps the decimal points of templates and of JSON numbers apart from the input's decimal mark.
//!
//! `"1.500"` in a template is one and a half, also beside a file that writes `1.500` for 1500.
//! So is the JSON number `1.500` after it has been spliced into text or trimmed.

use super::helpers::Helper;
use super::{Node, Scope};
use crate::avro::{Holds, Schema, Type, TypeId};
use crate::value::{Checked, Number, Value};

pub(super) fn is_decimal(text: &str) -> bool {
    text.contains('.')
        && matches!(Number::parse(text), Ok(Some(_)))
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Marks a node that is read as a number, if it works on text.
pub(super) fn mark_amount(node: &mut Node) {
    match node {
        Node::Call(Helper::Default, arguments) => arguments.iter_mut().for_each(mark_amount),
        Node::Call(helper, _) if !helper.changes_text() => {}
        Node::Call(..) | Node::Splice(_) => *node = Node::Amount(Box::new(std::mem::replace(node, Node::Null))),
        _ => {}
    }
}

impl<'a> Scope<'a, '_> {
    pub(super) fn amount(&self, node: &'a Node) -> Checked<Value<'a>> {
        let value = self.eval(node)?;
        let (Value::Text(text) | Value::Cell(text)) = value else { return Ok(value) };
        let has_point = text.contains('.') && matches!(Number::parse(text.trim()), Ok(Some(_)));
        Ok(if has_point && !self.has_inputs_point(node)? { Value::Number(text.trim()) } else { value })
    }

    /// Whether its text has a point from the record's own text, which may be one that groups digits.
    fn has_inputs_point(&self, node: &'a Node) -> Checked<bool> {
        let any = |parts: &'a [Node]| parts.iter().try_fold(false, |has, part| Ok(has || self.has_inputs_point(part)?));
        match node {
            Node::Text(_) => Ok(false),
            Node::Splice(parts) => any(parts),
            Node::If(parts) => self.has_inputs_point(&parts[if self.holds(&parts[0])? { 1 } else { 2 }]),
            Node::Call(Helper::Replace, arguments) if matches!(&arguments[1], Node::Text(old) if old == ".") => {
                any(&arguments[2..])
            }
            Node::Call(helper, arguments) if helper.changes_text() => any(arguments),
            Node::Call(Helper::Default, arguments) => {
                let is_given = |argument: &&'a Node| !self.eval(argument).is_ok_and(Value::is_missing);
                arguments.iter().find(is_given).map_or(Ok(false), |given| self.has_inputs_point(given))
            }
            _ => Ok(matches!(self.eval(node)?, Value::Text(text) | Value::Cell(text) if text.contains('.'))),
        }
    }
}

fn is_numeric(ty: &Type) -> bool {
    matches!(
        ty,
        Type::Int
            | Type::Long
            | Type::Float
            | Type::Double
            | Type::Binary(_, Holds::Decimal { .. } | Holds::BigDecimal)
    )
}

/// Turns such text into a number wherever the node can give it to a type that is not text.
pub(super) fn settle(node: &mut Node, schema: &Schema, ty: TypeId) {
    let branches = schema.branches(ty);
    if let (Node::Map(entries), Type::Union(_)) = (&mut *node, &schema[ty])
        && let [(tag, value)] = &mut entries[..]
        && let Some(tagged) = schema.tagged(&branches, tag).map(|at| branches[at]).filter(|ty| is_numeric(&schema[*ty]))
    {
        return settle(value, schema, tagged);
    }
    // Where every branch is a number, any of them stands for all.
    let is_number_or_null = |ty: &TypeId| is_numeric(&schema[*ty]) || matches!(schema[*ty], Type::Null);
    let number =
        branches.iter().copied().find(|ty| is_numeric(&schema[*ty])).filter(|_| branches.iter().all(is_number_or_null));
    let Some(ty) = number.or_else(|| schema.only_branch(ty)) else { return };
    match (&mut *node, &schema[ty]) {
        (Node::Ruled(inner, rules), of) => {
            rules.is_text = matches!(of, Type::String);
            settle(inner, schema, ty);
        }
        (Node::Match(_, results), _) => results.iter_mut().for_each(|result| settle(result, schema, ty)),
        (_, Type::String) => {}
        (Node::Text(text), _) if is_decimal(text) => *node = Node::Number(std::mem::take(text)),
        (Node::Splice(parts), _) if matches!(parts[..], [Node::Text(_) | Node::If(_)]) => {
            *node = parts.remove(0);
            settle(node, schema, ty);
        }
        (Node::If(block), _) => block[1..].iter_mut().for_each(|branch| settle(branch, schema, ty)),
        (Node::Call(Helper::Default, arguments), _) => {
            arguments.iter_mut().for_each(|argument| settle(argument, schema, ty))
        }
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
        (_, of) if is_numeric(of) => mark_amount(node),
        _ => {}
    }
}
