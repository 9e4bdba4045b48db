//! Splits a table into the texts of its cells, with no opinion on what they mean.

use super::row::{self, Dialect, Quoting};
use crate::value::{Checked, Problem};

/// The rows of a table. A blank line is a row of one empty cell.
pub(crate) struct PlainRows<'a> {
    rest: &'a str,
    dialect: Dialect,
}

impl<'a> PlainRows<'a> {
    pub fn new(table: &'a str, separator: u8) -> PlainRows<'a> {
        PlainRows {
            rest: table,
            dialect: Dialect::csv(separator),
        }
    }
}

impl Iterator for PlainRows<'_> {
    type Item = Checked<Vec<String>>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        let mut has_stray_quote = false;
        let length = row::split(self.rest.as_bytes(), self.dialect, |_, quoting| {
            has_stray_quote |= quoting == Quoting::Stray;
        });
        let (text, rest) = self.rest.split_at(length);
        self.rest = match rest.strip_prefix('\n') {
            Some(after_crlf) if text.ends_with('\r') => after_crlf,
            _ => rest,
        };
        if has_stray_quote {
            return Some(Err(Problem::new(
                "a quote is not closed at the end of its cell",
            )));
        }
        Some(Ok(row::texts(text.as_bytes(), self.dialect)))
    }
}
