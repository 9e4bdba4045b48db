//! Keeps the decimal points of templates and of JSON numbers apart from the input's decimal mark.
//!
//! `"1.500"` in a template is one and a half, also beside a file that writes `1.500` for 1500.
//! So is the JSON number `1.500` after it has been spliced into text or trimmed.

use super::helpers::Helper;
use super::node::Each;
use super::{Node, Scope};
use crate::avro::{BinaryKind, Schema, Type, TypeId};
use crate::value::{BytesEncoding, Checked, Number, Value};

pub(super) fn is_decimal(text: &str) -> bool {
    text.contains('.') && is_json_number(text)
}

fn is_json_number(text: &str) -> bool {
    matches!(Number::parse(text), Ok(Some(_)))
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Marks a node that is read as a number, if it works on text.
pub(super) fn mark_amount(node: &mut Node) {
    match node {
        Node::Call(Helper::Default, arguments) => arguments.iter_mut().for_each(mark_amount),
        Node::Call(helper, _) if !helper.changes_text() => {}
        Node::Each(each) if each.join.is_none() => {}
        Node::Call(..) | Node::Splice(_) | Node::Each(_) => {
            *node = Node::Amount(Box::new(std::mem::replace(node, Node::Null)));
        }
        _ => {}
    }
}

/// What to look for in the record's own text.
#[derive(Clone, Copy, PartialEq)]
enum Sought {
    /// A point, which in the record's text may be one that groups digits.
    Point,
    /// Any text at all, which under `input.bytes` spells a decimal's bytes.
    Text,
}

impl<'a> Scope<'a, '_> {
    /// The value of a marked node: a number if its digits come from JSON numbers and the template, else text.
    pub(super) fn amount(&self, node: &'a Node) -> Checked<Value<'a>> {
        let value = self.eval(node)?;
        let (Value::Text(text) | Value::Cell(text)) = value else {
            return Ok(value);
        };
        let sought = match self.context.conventions.bytes {
            _ if text.contains('.') => Sought::Point,
            BytesEncoding::Text => return Ok(value),
            _ => Sought::Text,
        };
        let is_number = matches!(Number::parse(text.trim()), Ok(Some(_)))
            && !self.takes_from_record(node, sought)?;
        Ok(if is_number {
            Value::Number(text.trim())
        } else {
            value
        })
    }

    /// Whether the node's value has what is sought from text of the record, as opposed to a number or the template.
    fn takes_from_record(&self, node: &'a Node, sought: Sought) -> Checked<bool> {
        let any_of = |parts: &'a [Node]| {
            for part in parts {
                if self.takes_from_record(part, sought)? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match node {
            Node::Text(_) => Ok(false),
            Node::Splice(parts) | Node::List(parts) => any_of(parts),
            Node::Ruled(inner, _) | Node::Amount(inner) => self.takes_from_record(inner, sought),
            Node::If(parts) => {
                self.takes_from_record(&parts[if self.holds(&parts[0])? { 1 } else { 2 }], sought)
            }
            Node::Match(selector, results) => {
                self.takes_from_record(&results[self.select(selector)?], sought)
            }
            Node::Each(each) => self.items_take_from_record(each, sought),
            Node::Call(Helper::Replace, arguments)
                if sought == Sought::Point
                    && matches!(&arguments[1], Node::Text(old) if old == ".") =>
            {
                any_of(&arguments[2..])
            }
            Node::Call(helper, arguments) if helper.changes_text() => any_of(arguments),
            Node::Call(Helper::Default, arguments) => {
                let is_given =
                    |argument: &&'a Node| !self.eval(argument).is_ok_and(Value::is_missing);
                arguments
                    .iter()
                    .find(is_given)
                    .map_or(Ok(false), |given| self.takes_from_record(given, sought))
            }
            _ => match self.eval(node)? {
                Value::Text(text) | Value::Cell(text) => {
                    Ok(sought == Sought::Text || text.contains('.'))
                }
                _ => Ok(false),
            },
        }
    }

    fn items_take_from_record(&self, each: &'a Each, sought: Sought) -> Checked<bool> {
        let Value::List(list) = self.list_of(each)? else {
            return Ok(false);
        };
        // The items of a list that the template builds are the record's text only if it put that into them.
        let is_built = matches!(each.list, Node::List(_) | Node::Each(_));
        let is_item_itself =
            matches!(&each.item, Node::Path(path) if path.up == 0 && path.keys.is_empty());
        if is_built && is_item_itself {
            return self.takes_from_record(&each.list, sought);
        }
        let mut takes = false;
        self.visit_items(each, list, |inner| {
            takes |= inner.takes_from_record(&each.item, sought)?;
            Ok(())
        })?;
        Ok(takes)
    }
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

/// Turns such text into a number wherever the node can give it to a type that is not text.
pub(super) fn settle(node: &mut Node, schema: &Schema, ty: TypeId) {
    let branches = schema.branches(ty);
    if let (Node::Map(entries), Type::Union(_)) = (&mut *node, &schema[ty])
        && let [(tag, value)] = &mut entries[..]
        && let Some(tagged) = schema
            .tagged(&branches, tag)
            .map(|at| branches[at])
            .filter(|ty| is_numeric(&schema[*ty]))
    {
        return settle(value, schema, tagged);
    }
    // Where no branch is a string, text that spells a number goes to a numeric one, and any stands for all.
    let has_string = branches
        .iter()
        .any(|ty| matches!(schema[*ty], Type::String));
    let number = branches
        .iter()
        .copied()
        .find(|ty| !has_string && is_numeric(&schema[*ty]));
    let array = branches
        .iter()
        .copied()
        .find(|ty| matches!(schema[*ty], Type::Array(_)));
    let gives_list =
        matches!(node, Node::List(_)) || matches!(node, Node::Each(each) if each.join.is_none());
    let branch = if gives_list { array } else { number };
    let Some(ty) = branch.or_else(|| schema.only_branch(ty)) else {
        return;
    };
    match (&mut *node, &schema[ty]) {
        (Node::Ruled(inner, rules), of) => {
            rules.is_text = matches!(of, Type::String);
            settle(inner, schema, ty);
        }
        (Node::Match(_, results), _) => results
            .iter_mut()
            .for_each(|result| settle(result, schema, ty)),
        (_, Type::String) => {}
        (Node::Text(text), _) if is_decimal(text) => *node = Node::Number(std::mem::take(text)),
        // Under `input.bytes`, text would spell the decimal's bytes.
        (Node::Text(text), Type::Binary(_, holds))
            if holds.is_decimal() && is_json_number(text) =>
        {
            *node = Node::Number(std::mem::take(text));
        }
        (Node::Splice(parts), _) if matches!(parts[..], [Node::Text(_) | Node::If(_)]) => {
            *node = parts.remove(0);
            settle(node, schema, ty);
        }
        (Node::If(block), _) => block[1..]
            .iter_mut()
            .for_each(|branch| settle(branch, schema, ty)),
        (Node::Call(Helper::Default, arguments), _) => arguments
            .iter_mut()
            .for_each(|argument| settle(argument, schema, ty)),
        (Node::List(items), Type::Array(inner)) => items
            .iter_mut()
            .for_each(|item| settle(item, schema, *inner)),
        (Node::Each(each), Type::Array(inner)) => settle(&mut each.item, schema, *inner),
        (Node::Map(entries), Type::Map(inner)) => entries
            .iter_mut()
            .for_each(|(_, value)| settle(value, schema, *inner)),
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
