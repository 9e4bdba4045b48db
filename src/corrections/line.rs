//! One dead record as a line of an export: its own keys, and those that the export adds.

use bumpalo::Bump;

use crate::input::Layout;
use crate::value::{Checked, Member, Problem, Value};

/// The number of the dead letter.
pub(super) const ID: &str = "_dead_letter";
/// In a table, why it is dead. It is not read back.
pub(super) const ERROR: &str = "_error";
/// In a table, which of its record's rows this is, as in `2 of 96`.
pub(super) const ROW: &str = "_row";
/// A record that is not an object, or that has one of these keys itself.
const RECORD: &str = "_record";
/// The text of a record that cannot be read.
const TEXT: &str = "_text";

/// What a line stands for.
pub(super) enum Content<'a> {
    Record(Value<'a>),
    Text(&'a str),
}

impl<'a> Content<'a> {
    pub fn of(text: &'a [u8], layout: &'a Layout, arena: &'a Bump) -> Content<'a> {
        match layout.fields(text, arena) {
            Ok(record) => Content::Record(record),
            Err(_) => Content::Text(arena.alloc_str(&layout.shown(text))),
        }
    }

    /// The members of its line, less the id.
    pub fn members(&self, arena: &'a Bump) -> &'a [Member<'a>] {
        match *self {
            Content::Record(record) => match plain_members(record) {
                Some(members) => members,
                None => arena.alloc([(RECORD, record)]),
            },
            Content::Text(text) => arena.alloc([(TEXT, Value::Text(text))]),
        }
    }

    /// The members of each row, if it is a list of objects such as a group. A table gives each a
    /// line.
    pub fn rows(&self) -> Option<Vec<&'a [Member<'a>]>> {
        match *self {
            Content::Record(Value::List(rows)) if !rows.is_empty() => {
                rows.iter().copied().map(plain_members).collect()
            }
            _ => None,
        }
    }

    /// The reverse of [`members`](Self::members).
    pub fn from_members(members: &[Member<'a>], arena: &'a Bump) -> Checked<Content<'a>> {
        let mut own = Vec::new();
        let mut whole = None;
        for &(key, value) in members {
            match (key, value) {
                (ID | ERROR | ROW, _) | (TEXT, Value::Null) => {}
                (RECORD | TEXT, _) if whole.is_none() => whole = Some((key, value)),
                _ => own.push((key, value)),
            }
        }
        match (whole, own.first()) {
            (None, _) => Ok(Content::Record(Value::Object(arena.alloc_slice_copy(&own)))),
            (Some((RECORD, Value::Null)), Some(_)) => {
                Ok(Content::Record(Value::Object(arena.alloc_slice_copy(&own))))
            }
            (Some((key, _)), Some((other, _))) => Err(Problem::new(format!(
                "{key} stands for the whole record, so it cannot go with {other:?}; empty one of them"
            ))),
            (Some((RECORD, record)), None) => Ok(Content::Record(record)),
            (Some((_, text)), None) => match text.text(arena) {
                Some(text) => Ok(Content::Text(text)),
                None => Err(Problem::expected("text", text).in_field(TEXT)),
            },
        }
    }
}

/// The members of an object that has none of the export's keys.
fn plain_members(value: Value<'_>) -> Option<&[Member<'_>]> {
    let Value::Object(members) = value else {
        return None;
    };
    let is_reserved = |(key, _): &Member<'_>| [ID, ERROR, ROW, RECORD, TEXT].contains(key);
    (!members.iter().any(is_reserved)).then_some(members)
}
