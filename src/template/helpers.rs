//! The helpers that templates can call.
//!
//! To add one:
//!
//! 1. Give it a variant of [`Helper`], and a row in [`SIGNATURES`] with its name and its arity.
//! 2. Give it an arm in [`Helper::call`], which hands its [`Arguments`] to a function below.
//! 3. If it reads numbers or edits text, name it in [`Helper::takes_numbers`] or
//!    [`Helper::edits_text`], so that it works with the input's decimal mark.
//! 4. List it in `docs/templates.md`.
//!
//! Only `time` is elsewhere, in `time.rs`, because it has options that are checked at load.

use std::cmp::Ordering;
use std::fmt;

use bumpalo::Bump;

use super::compare::{equal, is_true, order};
use crate::avro::{decode_base64, decode_hex};
use crate::value::{Checked, Context, Problem, Quoted, Value, check_room};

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
    FromBase64,
    FromHex,
}

pub(super) const SIGNATURES: &[Signature] = &[
    Signature::new("eq", Helper::Eq, Arity::Exactly(2)),
    Signature::new("ne", Helper::Ne, Arity::Exactly(2)),
    Signature::new("lt", Helper::Lt, Arity::Exactly(2)),
    Signature::new("lte", Helper::Lte, Arity::Exactly(2)),
    Signature::new("gt", Helper::Gt, Arity::Exactly(2)),
    Signature::new("gte", Helper::Gte, Arity::Exactly(2)),
    Signature::new("and", Helper::And, Arity::AtLeast(2)),
    Signature::new("or", Helper::Or, Arity::AtLeast(2)),
    Signature::new("not", Helper::Not, Arity::Exactly(1)),
    Signature::new("default", Helper::Default, Arity::AtLeast(2)),
    Signature::new("lower", Helper::Lower, Arity::Exactly(1)),
    Signature::new("upper", Helper::Upper, Arity::Exactly(1)),
    Signature::new("trim", Helper::Trim, Arity::Exactly(1)),
    Signature::new("replace", Helper::Replace, Arity::Exactly(3)),
    Signature::new("first", Helper::First, Arity::Exactly(1)),
    Signature::new("len", Helper::Len, Arity::Exactly(1)),
    Signature::new("from_base64", Helper::FromBase64, Arity::Exactly(1)),
    Signature::new("from_hex", Helper::FromHex, Arity::Exactly(1)),
];

impl Helper {
    /// There are as many arguments as its [`Signature`] allows.
    pub(super) fn call<'a>(self, arguments: &impl Arguments<'a>) -> Checked<Value<'a>> {
        let arena = arguments.context().arena;
        Ok(match self {
            Helper::Eq => Value::bool(are_equal(arguments)?),
            Helper::Ne => Value::bool(!are_equal(arguments)?),
            Helper::Lt => Value::bool(are_ordered(arguments, Ordering::is_lt)?),
            Helper::Lte => Value::bool(are_ordered(arguments, Ordering::is_le)?),
            Helper::Gt => Value::bool(are_ordered(arguments, Ordering::is_gt)?),
            Helper::Gte => Value::bool(are_ordered(arguments, Ordering::is_ge)?),
            Helper::And => Value::bool(all_hold(arguments)?),
            Helper::Or => Value::bool(any_holds(arguments)?),
            Helper::Not => Value::bool(!arguments.holds(0)?),
            Helper::Default => first_given(arguments, 0)?,
            Helper::Lower => tidy_text(arguments, |text| arena.alloc_str(&text.to_lowercase()))?,
            Helper::Upper => tidy_text(arguments, |text| arena.alloc_str(&text.to_uppercase()))?,
            Helper::Trim => tidy_text(arguments, str::trim)?,
            Helper::Replace => replace(arguments)?,
            Helper::First => first(arguments)?,
            Helper::Len => len(arguments)?,
            Helper::FromBase64 => decode(arguments, "base64", decode_base64)?,
            Helper::FromHex => decode(arguments, "hex", decode_hex)?,
        })
    }

    /// Whether a quoted decimal among its arguments, such as `'1.5'`, is a number.
    pub(super) fn takes_numbers(self) -> bool {
        self.orders() || self == Helper::Default
    }

    /// Whether it asks which of its arguments is the greater.
    pub(super) fn orders(self) -> bool {
        matches!(self, Helper::Lt | Helper::Lte | Helper::Gt | Helper::Gte)
    }

    /// Whether its value is the text of its first argument, edited.
    pub(super) fn edits_text(self) -> bool {
        matches!(
            self,
            Helper::Lower | Helper::Upper | Helper::Trim | Helper::Replace
        )
    }
}

/// How a template calls a helper.
pub(super) struct Signature {
    pub name: &'static str,
    pub helper: Helper,
    pub arity: Arity,
}

impl Signature {
    const fn new(name: &'static str, helper: Helper, arity: Arity) -> Signature {
        Signature {
            name,
            helper,
            arity,
        }
    }
}

/// How many arguments a helper takes.
#[derive(Clone, Copy)]
pub(super) enum Arity {
    Exactly(usize),
    AtLeast(usize),
}

impl Arity {
    pub fn allows(self, count: usize) -> bool {
        match self {
            Arity::Exactly(wanted) => count == wanted,
            Arity::AtLeast(least) => count >= least,
        }
    }
}

impl fmt::Display for Arity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Arity::Exactly(1) => f.write_str("1 argument"),
            Arity::Exactly(wanted) => write!(f, "{wanted} arguments"),
            Arity::AtLeast(least) => write!(f, "{least} or more arguments"),
        }
    }
}

/// The arguments of one call, by position. Each is evaluated only when it is asked for, so a later
/// one may rely on an earlier one, as in `(and a (gt a 0))`.
pub(super) trait Arguments<'a> {
    fn count(&self) -> usize;

    /// Its value, which may be absent.
    fn value(&self, position: usize) -> Checked<Value<'a>>;

    /// Its value for a decision to rest on. It is an error if that is absent.
    fn present(&self, position: usize) -> Checked<Value<'a>>;

    /// The list or object that a cell holds. Any other value is returned as it is.
    fn unpacked(&self, value: Value<'a>) -> Value<'a>;

    fn context(&self) -> Context<'a>;

    /// Whether it is true as a condition.
    fn holds(&self, position: usize) -> Checked<bool> {
        is_true(self.present(position)?)
    }

    fn text(&self, position: usize) -> Checked<&'a str> {
        text_of(self.value(position)?, self.context().arena)
    }
}

fn are_equal<'a>(arguments: &impl Arguments<'a>) -> Checked<bool> {
    equal(
        arguments.present(0)?,
        arguments.present(1)?,
        arguments.context(),
    )
}

/// A missing value is in no order with anything.
fn are_ordered<'a>(
    arguments: &impl Arguments<'a>,
    is_wanted: fn(Ordering) -> bool,
) -> Checked<bool> {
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

fn all_hold<'a>(arguments: &impl Arguments<'a>) -> Checked<bool> {
    for position in 0..arguments.count() {
        if !arguments.holds(position)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn any_holds<'a>(arguments: &impl Arguments<'a>) -> Checked<bool> {
    for position in 0..arguments.count() {
        if arguments.holds(position)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The first argument from `start` on that is not missing, or else the last.
fn first_given<'a>(arguments: &impl Arguments<'a>, start: usize) -> Checked<Value<'a>> {
    let last = arguments.count() - 1;
    for position in start..last {
        match arguments.value(position)? {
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
    arguments.value(last)
}

/// Changes the case or spacing of the first argument. That cannot mend a damaged cell, so one is
/// passed on for the field to judge.
fn tidy_text<'a>(
    arguments: &impl Arguments<'a>,
    tidy: impl FnOnce(&'a str) -> &'a str,
) -> Checked<Value<'a>> {
    match arguments.value(0)? {
        damaged @ Value::Damaged(_) => Ok(damaged),
        value => edit_text(value, arguments.context().arena, |text| Ok(tidy(text))),
    }
}

fn replace<'a>(arguments: &impl Arguments<'a>) -> Checked<Value<'a>> {
    let arena = arguments.context().arena;
    edit_text(arguments.value(0)?, arena, |text| {
        let old = arguments.text(1)?;
        let new = arguments.text(2)?;
        if old.is_empty() {
            return Ok(text);
        }
        // The result takes its room twice when it is copied into the arena.
        let growth = text.matches(old).count().saturating_mul(2 * new.len());
        check_room(arena, text.len().saturating_add(growth))?;
        Ok(arena.alloc_str(&text.replace(old, new)))
    })
}

/// Edits a value's text. A missing value stays missing, and a cell stays a cell, so that it can
/// still spell a number or a time.
fn edit_text<'a>(
    value: Value<'a>,
    arena: &'a Bump,
    edit: impl FnOnce(&'a str) -> Checked<&'a str>,
) -> Checked<Value<'a>> {
    match value {
        missing if missing.is_missing() => Ok(missing),
        Value::Cell(cell) => Ok(Value::Cell(edit(cell)?)),
        Value::Quoted(quoted) => {
            let text = edit(quoted.text)?;
            // Unless it has become another word, it is still missing where no text can stand.
            if quoted.text.is_empty() || text.eq_ignore_ascii_case(quoted.text) {
                Ok(Value::Quoted(arena.alloc(Quoted { text, ..*quoted })))
            } else {
                Ok(Value::Cell(text))
            }
        }
        other => Ok(Value::Text(edit(text_of(other, arena)?)?)),
    }
}

fn text_of<'a>(value: Value<'a>, arena: &'a Bump) -> Checked<&'a str> {
    value
        .text(arena)
        .ok_or_else(|| Problem::expected("text", value))
}

fn first<'a>(arguments: &impl Arguments<'a>) -> Checked<Value<'a>> {
    match arguments.unpacked(arguments.value(0)?.for_list()) {
        Value::List([]) => Ok(Value::Null),
        Value::List([first, ..]) => Ok(*first),
        missing if missing.is_missing() => Ok(missing),
        other => Err(Problem::expected("a list", other)),
    }
}

fn len<'a>(arguments: &impl Arguments<'a>) -> Checked<Value<'a>> {
    let arena = arguments.context().arena;
    match arguments.value(0)?.undamaged()? {
        absent @ Value::Absent(_) => Ok(absent),
        value => Ok(count_value(length(arguments.unpacked(value), arena), arena)),
    }
}

fn decode<'a>(
    arguments: &impl Arguments<'a>,
    encoding: &str,
    decode: fn(&str) -> Option<Vec<u8>>,
) -> Checked<Value<'a>> {
    let arena = arguments.context().arena;
    let value = arguments.value(0)?;
    if value.is_missing() {
        return Ok(value);
    }
    match decode(text_of(value, arena)?) {
        Some(bytes) => Ok(Value::Bytes(arena.alloc_slice_copy(&bytes))),
        None => Err(Problem::expected(encoding, value)),
    }
}

/// The number of a list's items, an object's keys, raw bytes, or anything else's characters.
pub(super) fn length<'a>(value: Value<'a>, arena: &'a Bump) -> usize {
    match value {
        Value::List(items) => items.len(),
        Value::Object(members) => members.len(),
        Value::Bytes(bytes) => bytes.len(),
        other => other.text(arena).unwrap_or_default().chars().count(),
    }
}

pub(super) fn count_value(count: usize, arena: &Bump) -> Value<'_> {
    Value::Number(arena.alloc_str(itoa::Buffer::new().format(count)))
}
