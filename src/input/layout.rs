//! Turns the text of one record into a value, whatever the format of its input.

use std::borrow::Cow;

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::corrected::Corrected;
use super::group::GroupLayout;
use super::table::{NullStyle, Reading, Table};
use super::typed::Typed;
use crate::limits;
use crate::support::names::excerpt;
use crate::value::{Checked, Lean, Problem, Value, json};

pub(super) const NOT_UTF8: &str = "is not UTF-8; if the file has another encoding, \
    such as windows-1252, set input.encoding or --encoding";

/// How the text of one record is read. It is stored with a dead letter, for its retry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layout {
    #[default]
    Json,
    Table(Table),
    Typed(Typed),
    Group(Box<GroupLayout>),
    Corrected(Box<Corrected>),
    /// Only the start of a record that was too large to keep.
    Truncated,
    /// Text that is not the caller's record, for the reason given.
    Unfaithful(String),
}

impl Layout {
    #[inline]
    pub fn parse_as<'a>(
        &'a self,
        reading: Reading,
        record: &'a [u8],
        arena: &'a Bump,
    ) -> Checked<Value<'a>> {
        match self {
            Layout::Json => {
                let text = utf8(record)?;
                json::parse(text, arena).map_err(|error| error.into_problem(text))
            }
            Layout::Table(table) => table.parse(utf8(record)?, reading, arena),
            Layout::Typed(typed) => typed.parse(utf8(record)?, arena),
            Layout::Group(group) => group.parse(reading, record, arena),
            Layout::Corrected(corrected) => corrected.parse(reading, record, arena),
            Layout::Truncated => Err(Problem::new(format!(
                "the record is larger than {} MiB",
                limits::RECORD_BYTES / limits::MIB
            ))),
            Layout::Unfaithful(reason) => Err(Problem::new(reason)),
        }
    }

    /// Whether a record may be sent only if both readings give the same message.
    #[inline]
    pub fn has_two_readings(&self) -> bool {
        match self {
            Layout::Table(table) => matches!(table.null_style, NullStyle::Unclear),
            Layout::Group(group) => group.rows.has_two_readings(),
            Layout::Corrected(corrected) => corrected.first_layout.has_two_readings(),
            _ => false,
        }
    }

    /// Why a record is refused when its two readings differ.
    #[cold]
    pub fn two_readings_problem(&self, record: &[u8]) -> Problem {
        Problem::undecided(format!(
            "the table spells null in more than one way, so a cell of `{}` may be null or text; \
             set input.null_values or --null-values to the spelling that is null: \
             NULL, \\N, or '' for an empty cell",
            excerpt(&String::from_utf8_lossy(record))
        ))
    }

    /// The record as users see it: its own text, or for a typed record its fields as JSON.
    pub fn shown<'a>(&self, record: &'a [u8]) -> Cow<'a, str> {
        if let Layout::Group(group) = self {
            return group.shown(record);
        }
        let text = String::from_utf8_lossy(record);
        let Layout::Typed(typed) = self else {
            return text;
        };
        let lenient = Typed {
            all_named: false,
            ..typed.clone()
        };
        let json = lenient.parse(&text, &Bump::new()).map(Value::to_json);
        json.map_or(text, Cow::Owned)
    }

    /// The names of a table's columns.
    pub fn columns(&self) -> Option<&[String]> {
        match self {
            Layout::Table(table) => Some(&table.names),
            Layout::Group(group) => group.rows.columns(),
            _ => None,
        }
    }

    /// The decimal mark to assume if the input's numbers do not show one.
    pub fn lean(&self) -> Lean {
        match self {
            Layout::Table(table) if table.separator != b',' && !table.is_database_text() => {
                Lean::Neither
            }
            Layout::Typed(typed) if typed.is_sheet => Lean::Sheet,
            Layout::Group(group) => group.rows.lean(),
            Layout::Corrected(corrected) => corrected.first_layout.lean(),
            _ => Lean::Point,
        }
    }
}

#[inline]
fn utf8(record: &[u8]) -> Checked<&str> {
    simdutf8::basic::from_utf8(record).map_err(|_| Problem::new(format!("the text {NOT_UTF8}")))
}
