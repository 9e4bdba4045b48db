//! The helpers that compare values, combine conditions, and replace what is missing.

use std::cmp::Ordering;

use super::arguments::Arguments;
use super::declaration::Declaration;
use super::gives::Gives;
use super::kind::Kind;
use crate::template::compare::{equal, order};
use crate::value::{Checked, Problem, Quoted, Value};

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        condition("eq", are_equal, "whether they are equal").takes_two(Kind::Compared),
        condition("ne", differ, "whether they differ").takes_two(Kind::Compared),
        comparison("lt", Ordering::is_lt, "whether `a` is less than `b`"),
        comparison("lte", Ordering::is_le, "whether `a` is at most `b`"),
        comparison("gt", Ordering::is_gt, "whether `a` is more than `b`"),
        comparison("gte", Ordering::is_ge, "whether `a` is at least `b`"),
        condition("and", all_hold, "whether all hold").takes_two_or_more(Kind::Condition),
        condition("or", any_holds, "whether any holds").takes_two_or_more(Kind::Condition),
        condition("not", fails, "whether it does not hold").takes("a", Kind::Condition),
        Declaration::new("default", |arguments| first_given(arguments, 0))
            .takes_two_or_more(Kind::Fallback)
            .gives(
                Gives::OneOfArguments,
                "the first that is not absent, null or an empty cell; else the last",
            ),
    ]
}

/// Declares a helper that gives true or false.
pub(super) fn condition(
    name: &str,
    holds: impl Fn(&Arguments<'_, '_>) -> Checked<bool> + Send + Sync + 'static,
    summary: &'static str,
) -> Declaration {
    Declaration::new(name, move |arguments| Ok(Value::bool(holds(arguments)?)))
        .gives(Gives::Boolean, summary)
}

fn comparison(name: &str, is_wanted: fn(Ordering) -> bool, summary: &'static str) -> Declaration {
    condition(
        name,
        move |arguments| are_ordered(arguments, is_wanted),
        summary,
    )
    .takes_two(Kind::Ordered)
}

fn differ(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    Ok(!are_equal(arguments)?)
}

fn fails(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    Ok(!arguments.holds(0)?)
}

fn are_equal(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    equal(
        arguments.present(0)?,
        arguments.present(1)?,
        arguments.context(),
    )
}

/// A missing value is in no order with anything.
fn are_ordered(arguments: &Arguments<'_, '_>, is_wanted: fn(Ordering) -> bool) -> Checked<bool> {
    let left = arguments.present(0)?.unquoted();
    let right = arguments.present(1)?.unquoted();
    if left.is_missing() || right.is_missing() {
        return Ok(false);
    }
    match order(left, right, arguments.context())? {
        Some(ordering) => Ok(is_wanted(ordering)),
        None => Err(Problem::new(format!(
            "{} cannot be compared with {}",
            left.excerpt(),
            right.excerpt()
        ))),
    }
}

fn all_hold(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    for position in 0..arguments.count() {
        if !arguments.holds(position)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn any_holds(arguments: &Arguments<'_, '_>) -> Checked<bool> {
    for position in 0..arguments.count() {
        if arguments.holds(position)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The first argument from `start` on that is not missing, or else the last.
fn first_given<'a>(arguments: &Arguments<'a, '_>, start: usize) -> Checked<Value<'a>> {
    let last = arguments.count() - 1;
    for position in start..last {
        match arguments.evaluate(position)? {
            // This cell is text where text can stand. Elsewhere the later arguments replace it.
            Value::Quoted(quoted) if quoted.otherwise.is_missing() => {
                let otherwise = first_given(arguments, position + 1)?.unquoted();
                let arena = arguments.context().arena;
                return Ok(Value::Quoted(arena.alloc(Quoted {
                    otherwise,
                    ..*quoted
                })));
            }
            value if value.is_missing() => {}
            value => return Ok(value),
        }
    }
    arguments.evaluate(last)
}
