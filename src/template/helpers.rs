//! The helpers that templates can call.

use std::cmp::Ordering;

use super::compare::{equal, order};
use super::{Node, Scope};
use crate::value::{Checked, Problem, Quoted, Value, check_room};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Helper {
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
    And,
    Or,
    Not,
    Default,
    Lower,
    Upper,
    Trim,
    Replace,
    First,
    Len,
}

impl Helper {
    /// Each with its name, and the least and the most arguments that it takes.
    pub(super) const ALL: [(&str, Helper, usize, usize); 16] = [
        ("eq", Helper::Eq, 2, 2),
        ("ne", Helper::Ne, 2, 2),
        ("lt", Helper::Lt, 2, 2),
        ("lte", Helper::Lte, 2, 2),
        ("gt", Helper::Gt, 2, 2),
        ("gte", Helper::Gte, 2, 2),
        ("and", Helper::And, 2, usize::MAX),
        ("or", Helper::Or, 2, usize::MAX),
        ("not", Helper::Not, 1, 1),
        ("default", Helper::Default, 2, usize::MAX),
        ("lower", Helper::Lower, 1, 1),
        ("upper", Helper::Upper, 1, 1),
        ("trim", Helper::Trim, 1, 1),
        ("replace", Helper::Replace, 3, 3),
        ("first", Helper::First, 1, 1),
        ("len", Helper::Len, 1, 1),
    ];

    pub(super) fn takes_numbers(self) -> bool {
        matches!(
            self,
            Helper::Lt | Helper::Lte | Helper::Gt | Helper::Gte | Helper::Default
        )
    }

    pub(super) fn changes_text(self) -> bool {
        matches!(
            self,
            Helper::Lower | Helper::Upper | Helper::Trim | Helper::Replace
        )
    }

    /// `arguments` are as many as [`Helper::ALL`] says.
    pub(super) fn call<'a>(
        self,
        arguments: &'a [Node],
        scope: &Scope<'a, '_>,
    ) -> Checked<Value<'a>> {
        let (arena, first) = (scope.context.arena, &arguments[0]);
        let same = || {
            equal(
                scope.present(first)?,
                scope.present(&arguments[1])?,
                scope.context,
            )
        };
        let ordered = |wanted: fn(Ordering) -> bool| {
            let (a, b) = (
                scope.present(first)?.unquoted(),
                scope.present(&arguments[1])?.unquoted(),
            );
            if a.is_missing() || b.is_missing() {
                return Ok(false);
            }
            let found = order(a, b, scope.context)?.map(wanted);
            found.ok_or_else(|| {
                Problem::new(format!(
                    "{} cannot be compared with {}",
                    a.excerpt(),
                    b.excerpt()
                ))
            })
        };
        // Stops at the first argument that settles the answer, so later ones may rely on earlier ones.
        let any_is = |wanted: bool| {
            for argument in arguments {
                if scope.holds(argument)? == wanted {
                    return Ok(true);
                }
            }
            Checked::Ok(false)
        };
        let text = |node: &'a Node| {
            let value = scope.eval(node)?;
            value
                .text(arena)
                .ok_or_else(|| Problem::expected("text", value))
        };
        let change = |change: &dyn Fn(&'a str) -> Checked<&'a str>| match scope.eval(first)? {
            missing if missing.is_missing() => Ok(missing),
            Value::Cell(cell) => change(cell).map(Value::Cell),
            Value::Quoted(quoted) => match change(quoted.text)? {
                text if quoted.text.is_empty() || text.eq_ignore_ascii_case(quoted.text) => {
                    Ok(Value::Quoted(arena.alloc(Quoted { text, ..*quoted })))
                }
                text => Ok(Value::Cell(text)),
            },
            Value::Damaged(cell) if self != Helper::Replace => Ok(Value::Damaged(cell)),
            value => change(
                value
                    .text(arena)
                    .ok_or_else(|| Problem::expected("text", value))?,
            )
            .map(Value::Text),
        };
        match self {
            Helper::Eq => same().map(Value::bool),
            Helper::Ne => same().map(|same| Value::bool(!same)),
            Helper::Lt => ordered(Ordering::is_lt).map(Value::bool),
            Helper::Lte => ordered(Ordering::is_le).map(Value::bool),
            Helper::Gt => ordered(Ordering::is_gt).map(Value::bool),
            Helper::Gte => ordered(Ordering::is_ge).map(Value::bool),
            Helper::And => any_is(false).map(|any| Value::bool(!any)),
            Helper::Or => any_is(true).map(Value::bool),
            Helper::Not => any_is(false).map(Value::bool),
            Helper::Default => first_given(arguments, scope),
            Helper::Lower => change(&|text| Ok(arena.alloc_str(&text.to_lowercase()))),
            Helper::Upper => change(&|text| Ok(arena.alloc_str(&text.to_uppercase()))),
            Helper::Trim => change(&|text| Ok(text.trim())),
            Helper::Replace => change(&|whole| {
                let (old, new) = (text(&arguments[1])?, text(&arguments[2])?);
                if old.is_empty() {
                    return Ok(whole);
                }
                check_room(
                    arena,
                    whole
                        .len()
                        .saturating_add(whole.matches(old).count().saturating_mul(2 * new.len())),
                )?;
                Ok(arena.alloc_str(&whole.replace(old, new)))
            }),
            Helper::First => match scope.unpacked(scope.eval(first)?.for_list()) {
                Value::List(items) => Ok(items.first().copied().unwrap_or(Value::Null)),
                missing if missing.is_missing() => Ok(missing),
                other => Err(Problem::expected("a list", other)),
            },
            Helper::Len => Ok(match scope.eval(first)? {
                absent @ Value::Absent(_) => absent,
                value => scope.count(scope.length(value.undamaged()?)),
            }),
        }
    }
}

/// The first argument that is not missing, or else the last.
fn first_given<'a>(arguments: &'a [Node], scope: &Scope<'a, '_>) -> Checked<Value<'a>> {
    let mut value = Value::Null;
    for (position, argument) in arguments.iter().enumerate() {
        value = scope.eval(argument)?;
        let later = &arguments[position + 1..];
        // A quoted cell is missing where no text can stand, and there the later arguments stand in for it.
        if let Value::Quoted(quoted) = value
            && !later.is_empty()
            && quoted.otherwise.is_missing()
        {
            let otherwise = first_given(later, scope)?.unquoted();
            return Ok(Value::Quoted(scope.context.arena.alloc(Quoted {
                text: quoted.text,
                otherwise,
            })));
        }
        if !value.is_missing() {
            break;
        }
    }
    Ok(value)
}
