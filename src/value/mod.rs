//! Values as records hold them, before a schema gives them a type.
//!
//! A value borrows its text from the input and its structure from an arena that is reset for each
//! record, so reading a record allocates next to nothing.

mod cell;
mod conventions;
pub(crate) mod json;
mod moment;
mod number;
mod print;
mod problem;
pub(crate) mod scan;
mod serialize;
mod settings;
mod spelled_time;
mod zone;

use bumpalo::Bump;

pub(crate) use cell::{EMPTY_TEXT, Quoted, is_damaged, may_be_damaged};
pub(crate) use conventions::{Conventions, Evidence, Guess, Lean};
pub(crate) use moment::{Moment, NANOS_PER_DAY, NANOS_PER_SECOND};
pub(crate) use number::{Number, SmallNumber, is_non_finite_word, non_finite_word, with_point};
pub(crate) use print::write_text;
pub(crate) use problem::{Checked, Problem, Problems};
pub(crate) use serialize::to_json;
pub use settings::{Backslash, BytesEncoding, DateOrder, DecimalMark, InputSettings};
pub(crate) use zone::{is_real_offset, time_zone};

use crate::limits;

/// A key of an object with its value.
pub(crate) type Member<'a> = (&'a str, Value<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    /// What a template finds at a key that the record lacks. It holds the path that was read.
    Absent(&'a str),
    Null,
    /// A reference, so that every variant is made of whole words. With a lone byte among them, each
    /// copy of a value is done in odd pieces, which makes encoding a fifth slower.
    Bool(&'static bool),
    /// A number, with the digits it was written with. A typed record's float may also be one of the
    /// words of [`non_finite_word`].
    Number(&'a str),
    Text(&'a str),
    /// A table's cell: text that may spell any other kind, and may stand for null when empty.
    Cell(&'a str),
    /// A cell that is text where text can stand, and missing elsewhere.
    Quoted(&'a Quoted<'a>),
    /// A cell that a spreadsheet has spoilt: an error such as `#N/A`, or a number that has lost
    /// digits. It has no text, so that whatever reads it refuses it. Only a float takes such a
    /// number. In a typed record it may also be the reason that a value cannot be read.
    Damaged(&'a str),
    Time(&'a Moment),
    /// Raw bytes, such as a database's BLOB. They have no text, and `input.bytes` does not apply.
    Bytes(&'a [u8]),
    List(&'a [Value<'a>]),
    Object(&'a [Member<'a>]),
}

/// What is needed to read the values of one record.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub arena: &'a Bump,
    pub conventions: &'a Conventions,
}

impl<'a> Value<'a> {
    pub fn bool(value: bool) -> Self {
        Value::Bool(if value { &true } else { &false })
    }

    /// Absent, null or an empty cell.
    #[inline]
    pub fn is_missing(self) -> bool {
        matches!(self, Value::Absent(_) | Value::Null | Value::Cell(""))
    }

    /// The value where no text can stand, as in a number, a time or a list.
    #[inline]
    pub fn unquoted(self) -> Value<'a> {
        match self {
            Value::Quoted(quoted) => quoted.otherwise,
            _ => self,
        }
    }

    /// The value where an approximate number will do, as in a float or beside a bound.
    #[inline]
    pub fn approximate(self) -> Value<'a> {
        match self {
            Value::Damaged(text) if cell::is_number(text) => Value::Cell(text),
            _ => self,
        }
    }

    /// Refuses a damaged cell, for a reader that would otherwise take it for just another value.
    #[inline]
    pub fn undamaged(self) -> Checked<Value<'a>> {
        match self {
            Value::Damaged(text) => Err(cell::damage(text)),
            _ => Ok(self),
        }
    }

    /// The text of a scalar. Null, bytes, lists and objects have none.
    #[inline]
    pub fn text(self, arena: &'a Bump) -> Option<&'a str> {
        match self {
            Value::Number(text) | Value::Text(text) | Value::Cell(text) => Some(text),
            Value::Quoted(quoted) => Some(quoted.text),
            Value::Bool(true) => Some("true"),
            Value::Bool(false) => Some("false"),
            Value::Time(moment) => Some(moment.text(arena)),
            Value::Absent(_)
            | Value::Null
            | Value::Damaged(_)
            | Value::Bytes(_)
            | Value::List(_)
            | Value::Object(_) => None,
        }
    }

    /// The boolean that the value is or spells.
    pub fn boolean(self) -> Option<bool> {
        let text = match self {
            Value::Bool(value) => return Some(*value),
            Value::Number(text) | Value::Text(text) | Value::Cell(text) => text.trim(),
            _ => return None,
        };
        let is_one_of = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        if is_one_of(["true", "1", "yes", "t", "y"]) {
            Some(true)
        } else if is_one_of(["false", "0", "no", "f", "n"]) {
            Some(false)
        } else {
            None
        }
    }

    /// The number that the value is or spells.
    #[inline(always)]
    pub fn number(self, context: Context<'a>) -> Checked<Option<Number<'a>>> {
        match self {
            Value::Number(text) => Number::parse(text),
            Value::Text(text) | Value::Cell(text) => Number::spelled(text, context),
            _ => Ok(None),
        }
    }

    /// The usual number, which is quicker to read than a [`Number`]. Text gives `None`, as it
    /// depends on the input's decimal mark.
    #[inline(always)]
    pub fn small_number(self) -> Option<SmallNumber> {
        match self {
            Value::Number(digits) => SmallNumber::parse(digits),
            _ => None,
        }
    }

    /// The integer that the value is or spells exactly.
    #[inline(always)]
    pub fn integer(self, context: Context<'a>) -> Checked<Option<i64>> {
        if let Value::Number(text) | Value::Text(text) | Value::Cell(text) = self
            && text.len() <= limits::DIGITS
            && let Ok(integer) = text.parse()
        {
            return Ok(Some(integer));
        }
        self.integer_in_any_form(context)
    }

    #[inline(never)]
    fn integer_in_any_form(self, context: Context<'a>) -> Checked<Option<i64>> {
        Ok(self.number(context)?.and_then(Number::to_i64))
    }

    /// The date or time that the value is or spells.
    #[inline(always)]
    pub fn moment(self, context: Context<'a>) -> Checked<Option<Moment>> {
        match self {
            Value::Time(moment) => Ok(Some(*moment)),
            Value::Text(text) | Value::Cell(text) => spelled_time::parse(text, context.conventions),
            _ => Ok(None),
        }
    }

    /// The list or object that a cell holds, as JSON or as a PostgreSQL array. Any other value is
    /// returned as it is.
    #[inline]
    pub fn unpacked(self, arena: &'a Bump) -> Value<'a> {
        match self {
            Value::Cell(text) if text.starts_with(['[', '{']) => match json::parse(text, arena) {
                Ok(value) => value,
                Err(_) => cell::postgres_array(text, arena).unwrap_or(self),
            },
            _ => self,
        }
    }

    /// The value where a list is wanted. There, the cell `{}` is PostgreSQL's empty array.
    #[inline]
    pub fn for_list(self) -> Value<'a> {
        match self.unquoted() {
            Value::Cell("{}") => Value::List(&[]),
            other => other,
        }
    }
}

/// Refuses to go on once one record has taken all the working memory that it may.
#[inline]
pub(crate) fn check_room(arena: &Bump, more: usize) -> Checked<()> {
    if arena.allocated_bytes().saturating_add(more) > limits::ARENA_BYTES {
        return Err(out_of_room());
    }
    Ok(())
}

#[cold]
fn out_of_room() -> Problem {
    let most = limits::ARENA_BYTES / limits::MIB;
    Problem::too_large(format!("it needs more than {most} MiB of memory"))
}
