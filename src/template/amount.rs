//! Evaluates a [`Node::Amount`]: text that is joined or edited, and then read as a number.
//!
//! `{{whole}}.{{fraction}}` gives text with a decimal point, whatever the input's decimal mark is,
//! because the template put the point there. A point that came from the record's own text may group
//! digits instead. So the text becomes a number only if no such point came from the record.

use super::helpers::{Call, Gives, replacement_of_points};
use super::node::{Each, Node, Total};
use super::scope::Scope;
use crate::value::{BytesEncoding, Checked, Number, Value};

/// What would leave the number in doubt if it came from the record's own text.
#[derive(Clone, Copy, PartialEq)]
enum Doubt {
    /// A point, which may be one that groups digits.
    Point,
    /// Any text at all, which under `input.bytes` may spell a decimal's bytes.
    AnyText,
}

impl<'a> Scope<'a, '_> {
    /// It gives a number if there is no doubt, and otherwise text for the input's settings to read.
    pub(super) fn amount(&self, node: &'a Node) -> Checked<Value<'a>> {
        let value = self.eval(node)?;
        let (Value::Text(text) | Value::Cell(text)) = value else {
            return Ok(value);
        };
        let doubt = if text.contains('.') {
            Doubt::Point
        } else if self.context.conventions.bytes != BytesEncoding::Text {
            Doubt::AnyText
        } else {
            return Ok(value);
        };
        let digits = text.trim();
        let is_number = matches!(Number::parse(digits), Ok(Some(_)));
        if is_number && !self.comes_from_record(doubt, node)? {
            return Ok(Value::Number(digits));
        }
        Ok(value)
    }

    /// Whether the node's value takes what is in doubt from text in the record, as opposed to a
    /// JSON number or the template.
    fn comes_from_record(&self, doubt: Doubt, node: &'a Node) -> Checked<bool> {
        match node {
            Node::Text(_) => Ok(false),
            Node::Splice(parts) | Node::List(parts) => self.comes_through_any(doubt, parts),
            Node::Ruled(inner, _) | Node::Amount(inner) => self.comes_from_record(doubt, inner),
            Node::If(block) => self.comes_from_record(doubt, self.branch(block)?),
            Node::Match(selector, results) => {
                self.comes_from_record(doubt, &results[self.select(selector)?])
            }
            Node::Each(each) if matches!(each.total, Some(Total::Sum)) => Ok(false),
            Node::Each(each) => self.comes_through_items(doubt, each),
            Node::Call(call) if call.gives().reuses_text() => self.comes_through_edit(doubt, call),
            Node::Call(call) if call.gives() == Gives::OneOfArguments => {
                for argument in &call.arguments {
                    if !self.eval(argument).is_ok_and(Value::is_missing) {
                        return self.comes_from_record(doubt, argument);
                    }
                }
                Ok(false)
            }
            _ => match self.eval(node)? {
                Value::Text(text) | Value::Cell(text) => {
                    Ok(doubt == Doubt::AnyText || text.contains('.'))
                }
                _ => Ok(false),
            },
        }
    }

    fn comes_through_edit(&self, doubt: Doubt, call: &'a Call) -> Checked<bool> {
        match replacement_of_points(call) {
            // Once the points have been replaced, only the replacement can bring one back.
            Some(new) if doubt == Doubt::Point => self.comes_from_record(doubt, new),
            _ => self.comes_through_any(doubt, &call.arguments),
        }
    }

    fn comes_through_any(&self, doubt: Doubt, nodes: &'a [Node]) -> Checked<bool> {
        for node in nodes {
            if self.comes_from_record(doubt, node)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn comes_through_items(&self, doubt: Doubt, each: &'a Each) -> Checked<bool> {
        let Value::List(list) = self.list_of(each)? else {
            return Ok(false);
        };
        // A list that the template builds has the record's text only where the template put it.
        let is_built = matches!(each.list, Node::List(_) | Node::Each(_));
        if is_built && is_this(&each.item) {
            return self.comes_from_record(doubt, &each.list);
        }
        let mut found = false;
        self.visit_items(each, list, |item_scope| {
            found |= item_scope.comes_from_record(doubt, &each.item)?;
            Ok(())
        })?;
        Ok(found)
    }
}

fn is_this(node: &Node) -> bool {
    matches!(node, Node::Path(path) if path.levels_up == 0 && path.keys.is_empty())
}
