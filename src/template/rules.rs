//! Checks a value against `$min`, `$max` and `$max_length`.

use std::cmp::Ordering;

use super::compare::order;
use super::helpers::length;
use super::node::{Node, Rules};
use super::scope::Scope;
use crate::value::{Checked, Problem, Value};

#[derive(Clone, Copy)]
enum Side {
    Min,
    Max,
}

impl<'a> Scope<'a, '_> {
    /// A missing value passes every rule. It is for the schema to allow or refuse it.
    pub(super) fn check_rules(&self, value: Value<'a>, rules: &'a Rules) -> Checked<()> {
        if value.is_missing() {
            return Ok(());
        }
        if let Some(bound) = &rules.min {
            self.check_bound(value, Side::Min, bound)?;
        }
        if let Some(bound) = &rules.max {
            self.check_bound(value, Side::Max, bound)?;
        }
        if let Some(most) = rules.max_length {
            let measured = if rules.is_text {
                value
            } else {
                self.unpacked(value)
            };
            if length(measured, self.context.arena) > most {
                return Err(Problem::expected(
                    format_args!("a length of at most {most}"),
                    value,
                ));
            }
        }
        Ok(())
    }

    /// A value that cannot be compared with the bound fails too.
    #[inline]
    fn check_bound(&self, value: Value<'a>, side: Side, bound: &'a Node) -> Checked<()> {
        let amount = value.unquoted();
        if amount.is_missing() {
            return Ok(());
        }
        let bound = self.eval(bound)?;
        let relation = match (side, order(amount, bound, self.context)?) {
            (Side::Min, None | Some(Ordering::Less)) => "at least",
            (Side::Max, None | Some(Ordering::Greater)) => "at most",
            _ => return Ok(()),
        };
        let kind = match bound {
            Value::Number(_) => "a number",
            _ => "a time",
        };
        let wanted = format!("{kind} of {relation} {}", bound.excerpt());
        Err(Problem::expected(wanted, value))
    }
}
