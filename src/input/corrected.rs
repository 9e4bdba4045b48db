//! Reads a corrected record, so that each value that was left alone is what it was.
//!
//! People see and correct a record as JSON, which cannot say that a value is a table's cell, a time
//! or a spreadsheet's error. So the first record is kept, and gives every value that has not changed.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::table::Reading;
use crate::value::{Checked, EMPTY_TEXT, Member, Value, is_damaged};

/// How a correction's JSON is read. Dead letters store it, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Corrected {
    /// The record before any correction, unless it had no value to give.
    pub first_text: Option<String>,
    pub first_layout: Layout,
    /// The record or a correction came from a table, so a field's new text is a cell.
    pub has_cells: bool,
}

/// A value of the first record.
#[derive(Clone, Copy)]
struct First<'a> {
    /// As people were shown it.
    shown: Value<'a>,
    /// As it is read.
    read: Value<'a>,
}

/// Where a value is in its record. Only a field can be a cell.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Record,
    /// An item of a record that is a list, such as a group's row.
    Row,
    Field,
    InField,
}

impl Corrected {
    pub(super) fn parse<'a>(
        &'a self,
        reading: Reading,
        json: &'a [u8],
        arena: &'a Bump,
    ) -> Checked<Value<'a>> {
        let first = match self.first_text.as_deref().map(str::as_bytes) {
            Some(text) => Some(First {
                shown: self.first_layout.fields(text, arena)?,
                read: self.first_layout.parse_as(reading, text, arena)?,
            }),
            None => None,
        };
        let new = Layout::Json.parse_as(reading, json, arena)?;
        Ok(self.merge(new, first, Place::Record, arena))
    }

    fn merge<'a>(
        &self,
        new: Value<'a>,
        first: Option<First<'a>>,
        place: Place,
        arena: &'a Bump,
    ) -> Value<'a> {
        if let Some(first) = first
            && is_shown_as(first.shown, new)
        {
            return first.read;
        }
        match new {
            Value::Object(members) => {
                let inner = match place {
                    Place::Record | Place::Row => Place::Field,
                    Place::Field | Place::InField => Place::InField,
                };
                let known = first.map(First::members).unwrap_or_default();
                let merged = members.iter().map(|&(key, value)| {
                    (
                        key,
                        self.merge(value, known.get(key).copied(), inner, arena),
                    )
                });
                Value::Object(arena.alloc_slice_fill_iter(merged))
            }
            Value::List(items) => {
                let inner = match place {
                    Place::Record => Place::Row,
                    _ => Place::InField,
                };
                let merged = items.iter().enumerate().map(|(index, &item)| {
                    self.merge(item, first.and_then(|list| list.item(index)), inner, arena)
                });
                Value::List(arena.alloc_slice_fill_iter(merged))
            }
            Value::Text(text) if self.has_cells && place == Place::Field => cell(text),
            _ => new,
        }
    }
}

impl<'a> First<'a> {
    fn members(self) -> HashMap<&'a str, First<'a>> {
        let mut members = HashMap::default();
        if let (Value::Object(shown), Value::Object(read)) = (self.shown, self.read) {
            for (&(key, shown), &(_, read)) in shown.iter().zip(read) {
                members.insert(key, First { shown, read });
            }
        }
        members
    }

    fn item(self, index: usize) -> Option<First<'a>> {
        let (Value::List(shown), Value::List(read)) = (self.shown, self.read) else {
            return None;
        };
        Some(First {
            shown: *shown.get(index)?,
            read: *read.get(index)?,
        })
    }
}

/// Lists and objects are compared a member at a time instead.
fn is_shown_as(shown: Value<'_>, new: Value<'_>) -> bool {
    !matches!(shown, Value::List(_) | Value::Object(_)) && shown.to_json() == new.to_json()
}

fn cell(text: &str) -> Value<'_> {
    if text.is_empty() {
        EMPTY_TEXT
    } else if is_damaged(text) {
        Value::Damaged(text)
    } else {
        Value::Cell(text)
    }
}

impl Layout {
    /// A record as people see and correct it. There an empty cell is null, and so differs from
    /// empty text.
    pub fn fields<'a>(&'a self, record: &'a [u8], arena: &'a Bump) -> Checked<Value<'a>> {
        let value = self.parse_as(Reading::First, record, arena)?;
        if *self == Layout::Json {
            return Ok(value);
        }
        Ok(with_nulls(value, arena))
    }

    /// How to read a correction of `record`, which has this layout.
    pub fn of_correction(&self, record: &[u8], is_from_table: bool) -> Layout {
        let mut corrected = match self {
            Layout::Corrected(earlier) => Corrected::clone(earlier),
            // JSON loses nothing when it is shown.
            Layout::Json if !is_from_table => return Layout::Json,
            _ => {
                let is_readable = self.fields(record, &Bump::new()).is_ok();
                Corrected {
                    first_text: is_readable.then(|| String::from_utf8_lossy(record).into_owned()),
                    first_layout: self.clone(),
                    has_cells: self.has_cells(),
                }
            }
        };
        corrected.has_cells |= is_from_table;
        Layout::Corrected(Box::new(corrected))
    }

    fn has_cells(&self) -> bool {
        match self {
            Layout::Table(_) => true,
            Layout::Typed(typed) => typed.is_sheet,
            Layout::Group(group) => group.rows.has_cells(),
            _ => false,
        }
    }
}

fn with_nulls<'a>(value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    match value {
        Value::Cell("") => Value::Null,
        Value::List(items) => {
            let items = items.iter().map(|&item| with_nulls(item, arena));
            Value::List(arena.alloc_slice_fill_iter(items))
        }
        Value::Object(members) => {
            let mut shown: ArenaVec<Member<'a>> = ArenaVec::with_capacity_in(members.len(), arena);
            for &(key, member) in members {
                shown.push((key, with_nulls(member, arena)));
            }
            Value::Object(shown.into_bump_slice())
        }
        _ => value,
    }
}
