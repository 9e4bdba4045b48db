//! Checks a value against `$min`, `$max`, `$min_length`, `$max_length` and `$pattern`.

use std::cmp::Ordering;

use super::compare::order;
use super::helpers::length;
use super::node::{Node, Rules, WholePattern};
use super::scope::Scope;
use crate::support::names::excerpt;
use crate::value::{Checked, Problem, Value};

#[derive(Clone, Copy)]
enum Side {
    Min,
    Max,
}

impl<'a> Scope<'a, '_> {
    /// A missing value passes every rule. It is for the schema to allow or refuse it.
    #[inline(always)]
    pub(super) fn check_rules(&self, value: Value<'a>, rules: &'a Rules) -> Checked<()> {
        if let Some(bound) = &rules.min {
            self.check_bound(value, Side::Min, bound)?;
        }
        if let Some(bound) = &rules.max {
            self.check_bound(value, Side::Max, bound)?;
        }
        if rules.min_length.is_some() || rules.max_length.is_some() {
            self.check_length(value, rules)?;
        }
        if let Some(pattern) = &rules.pattern
            && !is_written_as_missing(value, rules)
        {
            self.check_pattern(value, pattern)?;
        }
        Ok(())
    }

    fn check_pattern(&self, value: Value<'a>, pattern: &WholePattern) -> Checked<()> {
        let text = value.text(self.context.arena);
        if text.is_some_and(|text| pattern.compiled.regex.is_match(text)) {
            return Ok(());
        }
        let wanted = format!("text that matches {}", excerpt(&pattern.written));
        Err(Problem::expected(wanted, value))
    }

    #[inline]
    fn check_length(&self, value: Value<'a>, rules: &Rules) -> Checked<()> {
        if is_written_as_missing(value, rules) {
            return Ok(());
        }
        let measured = if rules.is_text {
            value
        } else {
            self.unpacked(value)
        };
        let length = length(measured, self.context.arena);
        let wanted = match (rules.min_length, rules.max_length) {
            (Some(least), _) if length < least => format!("a length of at least {least}"),
            (_, Some(most)) if length > most => format!("a length of at most {most}"),
            _ => return Ok(()),
        };
        Err(Problem::expected(wanted, value))
    }

    /// A value that cannot be compared with the bound fails too, for another cause.
    #[inline]
    fn check_bound(&self, value: Value<'a>, side: Side, bound: &'a Node) -> Checked<()> {
        let amount = value.unquoted();
        if amount.is_missing() {
            return Ok(());
        }
        let bound = self.eval(bound)?;
        let kind = match bound {
            Value::Number(_) => "a number",
            _ => "a time",
        };
        let relation = match (side, order(amount, bound, self.context)?) {
            (_, None) => return Err(Problem::expected(kind, value)),
            (Side::Min, Some(Ordering::Less)) => "at least",
            (Side::Max, Some(Ordering::Greater)) => "at most",
            _ => return Ok(()),
        };
        let wanted = format!("{kind} of {relation} {}", bound.excerpt());
        Err(Problem::expected(wanted, value))
    }
}

/// An empty cell that becomes the text `""` is held to the rules for text.
#[inline]
fn is_written_as_missing(value: Value<'_>, rules: &Rules) -> bool {
    match value {
        Value::Cell("") => rules.empty_cell_is_missing,
        Value::Quoted(quoted) => {
            rules.empty_cell_is_missing && !rules.is_text && quoted.otherwise.is_missing()
        }
        _ => value.is_missing(),
    }
}
