//! Collects what a table's rows show about the program that wrote them.

use memchr::{memchr, memchr2, memmem};

use super::escapes::{is_only_postgres, unescape};
use super::row::{self, Dialect, Quoting};
use super::table::{MYSQL_NULL, POSTGRES_NULL, Table};
use crate::value::{Backslash, scan};

/// How one spelling of null has been seen.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Spelling {
    pub bare: bool,
    pub quoted: bool,
}

/// What the settings and the header say, and what the rows so far have had.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Evidence {
    pub backslash_setting: Option<Backslash>,
    pub has_null_setting: bool,
    /// The header is like that of a database text format: unquoted, with tabs, and ended by an LF.
    pub plain_header: bool,

    pub empty: Spelling,
    pub mysql_null: Spelling,
    pub postgres_null: Spelling,

    /// A cell whose backslashes could all be escapes.
    pub escape: bool,
    /// An escape that MySQL does not write.
    pub postgres_escape: bool,
    /// A backslash that starts no escape.
    pub plain_backslash: bool,

    pub bare_cell: bool,
    pub quoted_cell: bool,
    /// A quoted cell that is empty or holds a null word.
    pub quoted_null: bool,
    /// Quotes where CSV needs them, as in `"a""b"`.
    pub needed_quotes: bool,
    /// Quotes without which the row would have the wrong number of cells.
    pub protecting_quotes: bool,
    /// Quotes that join cells or lines, although the rows would be whole without them.
    pub joining_quotes: bool,
    /// A quote that a writer of CSV would have doubled.
    pub loose_quote: bool,
    /// A cell whose only quote is at its start.
    pub unclosed_quote: bool,

    /// A row that is blank, unless its quotes or its empty cells are text.
    pub blank_row: bool,
    pub short_row: bool,
    pub long_row: bool,
    /// `mysql --batch` writes a CR as it is.
    pub cr_in_cell: bool,
    pub cr_at_row_end: bool,
}

impl Evidence {
    /// Whether only the rows can tell if the table is in a database text format.
    pub fn may_be_database_text(&self) -> bool {
        self.plain_header && self.backslash_setting.is_none()
    }

    /// Each way to spell null, with how it has been seen.
    pub fn spellings(&self) -> [(&'static str, Spelling); 3] {
        [
            ("", self.empty),
            (MYSQL_NULL, self.mysql_null),
            (POSTGRES_NULL, self.postgres_null),
        ]
    }

    pub fn has_null_word(&self) -> bool {
        self.mysql_null.bare || self.postgres_null.bare
    }

    /// How rows are split to be looked at. Quotes count unless a setting rules them out.
    pub fn dialect(&self, table: &Table) -> Dialect {
        let is_set_to_database_text = self.backslash_setting.is_some() && table.is_database_text();
        Dialect {
            separator: table.separator,
            has_quotes: !is_set_to_database_text,
            ends_at_cr: !self.plain_header || self.backslash_setting == Some(Backslash::Text),
        }
    }

    /// Looks at a row that has lost its LF. Returns how many cells it has, unless it is no record.
    pub fn add_row(&mut self, table: &Table, line: &[u8]) -> Option<usize> {
        let row = line.strip_suffix(b"\r").unwrap_or(line);
        if self.may_be_database_text() {
            self.cr_at_row_end |= row.len() < line.len();
            self.cr_in_cell |= row.contains(&b'\r') && is_grid(table, row);
        }
        if !table.has_one_column() && table.is_filler(row) {
            let is_only_tabs = self.may_be_database_text() && row.starts_with(b"\t");
            let is_only_quotes = table.is_blank(row) && row.contains(&b'"');
            self.blank_row |= is_only_tabs || is_only_quotes;
            return None;
        }

        let mut width = 0;
        row::split(row, self.dialect(table), |range, quoting| {
            let cell = &row[range];
            if quoting == Quoting::Quoted && self.may_be_database_text() {
                self.add_quotes(table, row, cell);
            }
            if table.names.get(width).is_some_and(|name| !name.is_empty()) {
                self.add_cell(table, cell, quoting);
            }
            width += 1;
        });
        self.short_row |= width < table.names.len();
        self.long_row |= width > table.names.len();
        Some(width)
    }

    /// Notes what the quotes around a cell do, since a database would have left them as text.
    fn add_quotes(&mut self, table: &Table, row: &[u8], cell: &[u8]) {
        let has_separator = memchr2(b'\t', b'\n', cell).is_some();
        let is_protecting = has_separator && !is_grid(table, row);
        self.protecting_quotes |= is_protecting;
        if is_protecting
            || cell.contains(&b'"')
            || table.is_null_word(cell)
            || table.has_one_column()
        {
            self.needed_quotes = true;
        } else if has_separator {
            self.joining_quotes = true;
            for part in cell.split(|byte| matches!(byte, b'\t' | b'\n')) {
                self.mysql_null.bare |= part == MYSQL_NULL.as_bytes();
                self.postgres_null.bare |= part == POSTGRES_NULL.as_bytes();
            }
        }
    }

    fn add_cell(&mut self, table: &Table, mut cell: &[u8], quoting: Quoting) {
        let is_quoted = quoting == Quoting::Quoted;
        if is_quoted {
            self.quoted_cell = true;
            self.quoted_null |= cell.is_empty() || table.is_null_word(cell);
        } else {
            if table.padded {
                cell = cell.trim_ascii();
            }
            let quotes = cell.iter().filter(|byte| **byte == b'"').count();
            self.bare_cell = true;
            self.loose_quote |= quotes > 0;
            self.unclosed_quote |= quoting == Quoting::Stray && quotes == 1;
        }

        let spelling = if cell.is_empty() {
            &mut self.empty
        } else if cell == MYSQL_NULL.as_bytes() {
            &mut self.mysql_null
        } else if cell == POSTGRES_NULL.as_bytes() {
            &mut self.postgres_null
        } else {
            self.add_backslashes(cell);
            return;
        };
        spelling.quoted |= is_quoted;
        spelling.bare |= !is_quoted;
    }

    fn add_backslashes(&mut self, cell: &[u8]) {
        if scan::find(cell, 0, b'\\').is_none() {
            return;
        }
        match unescape(&String::from_utf8_lossy(cell)) {
            Some(plain) => {
                self.escape = true;
                self.postgres_escape |= is_only_postgres(&plain);
            }
            None => self.plain_backslash = true,
        }
    }

    /// Whether these rows may show something new. If not, they need not be split into cells.
    /// An empty cell at the start or the end of a row is not searched for.
    pub fn may_learn_from(&self, table: &Table, rows: &[u8]) -> bool {
        if table.padded || !table.quotes_mark_text() {
            return true;
        }
        let has = |needle: &[u8]| memmem::find(rows, needle).is_some();
        if !self.empty.bare && has(&[table.separator; 2]) {
            return true;
        }
        if !self.mysql_null.bare && has(MYSQL_NULL.as_bytes()) {
            return true;
        }
        // Once `\N` has been seen, no other backslash changes a decision.
        if !self.postgres_null.bare && memchr(b'\\', rows).is_some() {
            return true;
        }
        if self.may_be_database_text() {
            return memchr2(b'"', b'\r', rows).is_some();
        }
        // Quotes around a spelling can only overturn a word that was taken for null.
        self.has_null_word()
            && self.spellings().iter().any(|(text, spelling)| {
                spelling.bare && !spelling.quoted && has(format!("\"{text}\"").as_bytes())
            })
    }
}

/// Whether each line has as many tabs as the header, so that it is a whole row if quotes are text.
fn is_grid(table: &Table, lines: &[u8]) -> bool {
    let width = |line: &[u8]| line.split(|byte| *byte == b'\t').count();
    lines
        .split(|byte| *byte == b'\n')
        .all(|line| width(line) == table.names.len())
}
