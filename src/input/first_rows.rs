//! Looks ahead at a table's first rows, and decides its style from them.
//!
//! A file's first rows are all looked at before any is read as a record. A pipe's rows flow until
//! one arrives whose meaning depends on the others.

use super::buffer::Buffer;
use super::evidence::Evidence;
use super::header::Header;
use super::later_rows::LaterRows;
use super::row::{self, Dialect, Scan};
use super::table::Table;
use super::{screen, style};
use crate::error::Result;
use crate::limits;
use crate::value::{Backslash, InputSettings};

/// How many rows of a pipe must be too wide before that is taken for the table's style. One such
/// row alone is more likely shifted by a separator that lacks its quotes.
const WIDE_ROWS: usize = 10;

pub(super) struct FirstRows {
    seen: Evidence,
    /// The evidence of just those rows that the reader has been allowed to read.
    released: Evidence,
    /// The position in the input of the next row to look at.
    position: u64,
    scan: Scan,
    is_after_cr: bool,
    /// A table of one column has had blank lines, which are empty cells if a value follows them.
    has_blank_lines: bool,
    count: usize,
    /// No more rows may be read until the style is decided.
    must_wait: bool,
}

impl FirstRows {
    /// Gives the table the style that the settings alone call for. The buffer is at the first row.
    pub fn new(header: &mut Header, buffer: &Buffer, settings: &InputSettings) -> FirstRows {
        let table = &mut header.table;
        let has_tabs = table.separator == b'\t' || table.has_one_column();
        let seen = Evidence {
            backslash_setting: settings.backslash,
            has_null_setting: settings.null_values.is_some(),
            plain_header: has_tabs && header.ends_in_lf && !table.header.contains('"'),
            ..Evidence::default()
        };
        if seen.plain_header && settings.backslash == Some(Backslash::Escape) {
            table.separator = b'\t';
        }
        table.null_style = style::null_style(&seen, table);
        FirstRows {
            seen,
            released: seen,
            position: buffer.position(),
            scan: Scan::default(),
            is_after_cr: buffer.is_after_cr(),
            has_blank_lines: false,
            count: 0,
            // Only the row count at its end shows that a table with bars is a layout of psql's.
            must_wait: !buffer.is_pipe() || table.separator == b'|',
        }
    }

    /// How rows are split until the style is decided.
    pub fn dialect(&self, table: &Table) -> Dialect {
        self.seen.dialect(table)
    }

    /// Looks at the rows that have arrived since the last call. Returns true once it has seen all
    /// that it will.
    pub fn look(&mut self, table: &mut Table, buffer: &Buffer) -> Result<bool> {
        while self.count < limits::SURVEY_RECORDS {
            let offset = self.position.saturating_sub(buffer.position()) as usize;
            let rest = &buffer.rest()[offset..];
            let dialect = self.dialect(table);
            let Some(extent) = row::measure(rest, dialect, buffer.at_end(), &mut self.scan) else {
                return Ok(buffer.is_exhausted());
            };
            let line = &rest[..extent.length];
            let is_lf_of_crlf = self.is_after_cr && line == b"\n";
            if !is_lf_of_crlf {
                self.look_at_row(table, line.strip_suffix(b"\n").unwrap_or(line))?;
            }
            self.scan = Scan::default();
            self.is_after_cr = line.ends_with(b"\r");
            self.position += extent.length as u64;
        }
        Ok(true)
    }

    fn look_at_row(&mut self, table: &mut Table, line: &[u8]) -> Result<()> {
        screen::check_row_count(line)?;
        if table.has_one_column() && matches!(line, b"" | b"\r") {
            self.has_blank_lines = true;
            self.must_wait |= self.seen.may_be_database_text();
            return Ok(());
        }
        self.seen.empty.bare |= self.has_blank_lines;
        self.seen.bare_cell |= self.has_blank_lines;

        let width = self.seen.add_row(table, line);
        table.has_bare_cells |= self.seen.bare_cell;
        self.must_wait = self.must_wait || style::is_open(&self.seen, table);
        if let Some(width) = width {
            let spare_cells = width.saturating_sub(table.names.len());
            if self.count == 0 || spare_cells < table.spare_cells {
                table.spare_cells = spare_cells;
            }
            self.count += 1;
        }
        Ok(())
    }

    /// Returns whether the rows that have been looked at may be read before the style is decided.
    pub fn release(&mut self, table: &Table) -> bool {
        let may_be_shifted = table.spare_cells > 0 && self.count < WIDE_ROWS;
        if self.must_wait || may_be_shifted {
            return false;
        }
        self.released = self.seen;
        true
    }

    /// Decides the style. It is an error if rows that have been read meant something else in it.
    pub fn decide(&self, table: &mut Table) -> Result<LaterRows> {
        let used = table.clone();
        style::decide(&self.seen, table)?;
        style::check_revision(&self.released, &used, table)?;
        Ok(LaterRows::new(self.seen, self.position))
    }
}
