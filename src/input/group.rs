//! Reads the text of a group: the rows that `group_by` made one record of.

use std::borrow::Cow;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::row::{self, Dialect};
use super::table::Reading;
use crate::value::{Checked, Problem, Value};

/// How a group is read. Its text is its rows with an LF between each two. Dead letters store it,
/// so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GroupLayout {
    /// How each row is read.
    pub rows: Layout,
    /// Its input stopped before its end was seen, so it is sent only once someone has corrected it.
    pub is_cut: bool,
}

impl GroupLayout {
    /// Gives the list of its rows.
    pub(super) fn parse<'a>(
        &'a self,
        reading: Reading,
        text: &'a [u8],
        arena: &'a Bump,
    ) -> Checked<Value<'a>> {
        let mut rows = ArenaVec::new_in(arena);
        for (index, row) in self.split(text).into_iter().enumerate() {
            let row = self.rows.parse_as(reading, row, arena);
            let place = || format!("row {} of the group", index + 1);
            rows.push(row.map_err(|problem| Problem::within(&place(), problem))?);
        }
        Ok(Value::List(rows.into_bump_slice()))
    }

    /// The group as users see it: its own text, or for typed rows a JSON list.
    pub(super) fn shown<'a>(&self, text: &'a [u8]) -> Cow<'a, str> {
        if !matches!(self.rows, Layout::Typed(_)) {
            return String::from_utf8_lossy(text);
        }
        let rows = self.split(text).into_iter();
        let rows: Vec<_> = rows.map(|row| self.rows.shown(row)).collect();
        Cow::Owned(format!("[{}]", rows.join(",")))
    }

    /// The text of each row.
    pub fn split<'a>(&self, mut text: &'a [u8]) -> Vec<&'a [u8]> {
        let mut rows = Vec::new();
        while !text.is_empty() {
            let (row, rest) = text.split_at(self.first_row_length(text));
            rows.push(row.strip_suffix(b"\n").unwrap_or(row));
            text = rest;
        }
        rows
    }

    /// The length includes the row's LF. Only a table's row can hold one of its own, in quotes.
    fn first_row_length(&self, text: &[u8]) -> usize {
        let Layout::Table(table) = &self.rows else {
            return memchr::memchr(b'\n', text).map_or(text.len(), |end| end + 1);
        };
        let dialect = Dialect {
            separator: table.separator,
            has_quotes: !table.is_database_text(),
            ends_at_cr: false,
        };
        row::split(text, dialect, |_, _| {})
    }
}
