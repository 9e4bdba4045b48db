//! Picks the case of a `$match`.

use super::compare::equal;
use super::node::{Node, Selector};
use super::scope::Scope;
use crate::support::names;
use crate::value::{Checked, Problem, Value};

impl<'a> Scope<'a, '_> {
    /// The position of the result that a `$match` picks. The one after the last case is `$else`.
    pub(super) fn select(&self, selector: &'a Selector) -> Checked<usize> {
        let with_source = |problem: Problem| problem.read_from(selector.value.source());
        let value = match self.present(&selector.value)? {
            Value::Quoted(quoted) => Value::Text(quoted.text),
            other => other.undamaged().map_err(with_source)?,
        };
        match self.equal_case(&selector.cases, value)? {
            Some(position) => Ok(position),
            None => self.near_case_or_else(selector, value).map_err(with_source),
        }
    }

    fn equal_case(&self, cases: &'a [Node], value: Value<'a>) -> Checked<Option<usize>> {
        // An empty cell equals both null and "", and null comes first.
        if let Value::Cell("") = value
            && let Some(null) = cases.iter().position(|case| matches!(case, Node::Null))
        {
            return Ok(Some(null));
        }
        for (position, case) in cases.iter().enumerate() {
            if !equal(value, self.eval(case)?, self.context)? {
                continue;
            }
            // The cell 1.1 equals both "1.10" and "1.1", and takes the one with its own digits.
            if let Value::Cell(cell) = value
                && let Some(offset) = cases[position..]
                    .iter()
                    .position(|case| is_written(case, cell))
            {
                return Ok(Some(position + offset));
            }
            return Ok(Some(position));
        }
        Ok(None)
    }

    /// Decides for a value that equals no case. A case is near if it differs from the value only in
    /// letter case or outer spaces.
    fn near_case_or_else(&self, selector: &'a Selector, value: Value<'a>) -> Checked<usize> {
        let cases = &selector.cases;
        let mut near_positions =
            (0..cases.len()).filter(|position| is_near(&cases[*position], value));
        let first_near = near_positions.next();
        match first_near {
            None if selector.has_else => Ok(cases.len()),
            // It may be meant for the case or for `$else`, and either guess could be wrong.
            Some(position) if selector.has_else => Err(Problem::new(format!(
                "{} differs from the case {} only in letter case or spaces; \
                 correct it or give it a case of its own",
                value.excerpt(),
                self.eval(&cases[position])?.excerpt()
            ))),
            Some(position) if near_positions.next().is_none() => Ok(position),
            _ => {
                let mut shown = Vec::new();
                for case in cases {
                    shown.push(self.eval(case)?.excerpt());
                }
                let wanted = format!("one of the cases {}", names::list(shown));
                Err(Problem::expected(wanted, value))
            }
        }
    }
}

fn is_written(case: &Node, cell: &str) -> bool {
    matches!(case, Node::Text(text) | Node::Number(text) if text == cell)
}

fn is_near(case: &Node, value: Value<'_>) -> bool {
    match (case, value) {
        (Node::Text(case), Value::Text(text) | Value::Cell(text)) => {
            case.eq_ignore_ascii_case(text.trim())
        }
        _ => false,
    }
}
