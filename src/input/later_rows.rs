//! Stops the run at a row that contradicts the style which a table's first rows showed.
//!
//! The style never changes once it is decided, since records have been sent in it. Later rows
//! still add to the evidence, and the run goes on for as long as every cell so far would be read
//! in the same way if the decision were made again.

use super::buffer::{Buffer, without_line_end};
use super::evidence::Evidence;
use super::row::Dialect;
use super::style;
use super::table::Table;
use crate::error::Result;

pub(super) struct LaterRows {
    seen: Evidence,
    /// The position in the input up to which rows have been checked.
    checked_until: u64,
    /// The position up to which `may_have_news` holds.
    searched_until: u64,
    may_have_news: bool,
}

impl LaterRows {
    pub fn new(seen: Evidence, position: u64) -> LaterRows {
        LaterRows {
            seen,
            checked_until: position,
            searched_until: position,
            may_have_news: false,
        }
    }

    /// How rows are split in the table's style.
    pub fn dialect(&self, table: &Table) -> Dialect {
        Dialect {
            separator: table.separator,
            has_quotes: !table.is_database_text(),
            ends_at_cr: !(table.is_database_text() && self.seen.plain_header),
        }
    }

    /// Checks the row that is the buffer's next `length` bytes, with its line end. Returns false
    /// if that takes a byte which has not arrived.
    #[inline]
    pub fn check(&mut self, table: &Table, buffer: &Buffer, length: usize) -> Result<bool> {
        let end = buffer.position() + length as u64;
        if end <= self.checked_until {
            return Ok(true);
        }
        // One search of all the bytes at hand is much quicker than splitting each row twice.
        let rest = buffer.rest();
        if end > self.searched_until {
            self.searched_until = buffer.position() + rest.len() as u64;
            self.may_have_news = self.seen.may_learn_from(table, rest);
        }
        let (line, after) = rest.split_at(length);
        if self.may_have_news || (!self.seen.empty.bare && has_empty_end(table, line)) {
            let may_end_in_cell = self.seen.may_be_database_text() && line.ends_with(b"\r");
            if may_end_in_cell && after.is_empty() && !buffer.at_end() {
                return Ok(false);
            }
            let is_cut_at_cr = may_end_in_cell && after.first().is_some_and(|byte| *byte != b'\n');
            self.learn(table, line, is_cut_at_cr)?;
        }
        self.checked_until = end;
        Ok(true)
    }

    /// Nothing is kept after an error, so a reader that goes back meets the same error again.
    fn learn(&mut self, table: &Table, line: &[u8], is_cut_at_cr: bool) -> Result<()> {
        let mut seen = self.seen;
        seen.add_row(table, line.strip_suffix(b"\n").unwrap_or(line));
        seen.cr_in_cell |= is_cut_at_cr;
        // A short row is a dead letter of its own.
        seen.short_row = self.seen.short_row;
        if seen == self.seen {
            return Ok(());
        }
        // The row was ended as if quotes were text, and no earlier row has shown that they are.
        let is_database_text = seen.may_be_database_text() && table.is_database_text();
        if is_database_text && seen.unclosed_quote && !self.seen.loose_quote {
            return Err(style::in_doubt(style::JOINING_QUOTES));
        }
        let mut revised = table.clone();
        style::decide(&seen, &mut revised)?;
        style::check_revision(&seen, table, &revised)?;
        self.seen = seen;
        Ok(())
    }
}

/// Whether the first or the last cell of a row is empty.
#[inline]
fn has_empty_end(table: &Table, line: &[u8]) -> bool {
    match without_line_end(line) {
        [first, .., last] => *first == table.separator || *last == table.separator,
        _ => true,
    }
}
