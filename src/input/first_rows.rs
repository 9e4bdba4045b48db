//! Learns from a table's first rows how it writes null, quotes and backslashes.
//!
//! A file's first rows are all looked at before any is read as a record. A pipe's rows flow until
//! one arrives whose meaning depends on the others.

use super::buffer::Buffer;
use super::escapes::{is_only_postgres, unescape};
use super::header::Header;
use super::row::{self, Dialect, Quoting, Scan};
use super::screen;
use super::table::{SET_BACKSLASH, Table};
use crate::error::{Result, error};
use crate::limits;
use crate::value::{Backslash, InputSettings};

pub(super) const MYSQL_NULL: &str = "NULL";
pub(super) const POSTGRES_NULL: &str = "\\N";

/// The rows that a pipe must show to be too wide before that is taken for the table's style. One
/// such row alone is more likely shifted by a separator that lacks its quotes.
const WIDE_ROWS: usize = 10;

/// How a way to write null has been seen.
#[derive(Clone, Copy, Default)]
struct Spelling {
    bare: bool,
    quoted: bool,
}

impl Spelling {
    /// A writer that quotes it only at times does so to tell text from null.
    fn is_proved_null(self) -> bool {
        self.bare && self.quoted
    }
}

/// What the rows so far have had.
#[derive(Default)]
struct Seen {
    empty: Spelling,
    mysql_null: Spelling,
    postgres_null: Spelling,
    /// A cell whose backslashes could all be escapes.
    escape: bool,
    postgres_escape: bool,
    /// A backslash that starts no escape.
    plain_backslash: bool,
    /// Quotes that only a writer of CSV would have put there.
    csv_quotes: bool,
    /// A quote that a writer of CSV would have doubled.
    loose_quote: bool,
    /// Quotes that join lines, each of which could be a whole row.
    joining_quotes: bool,
    /// A row with too few cells.
    short_row: bool,
    /// `mysql --batch` writes a CR as it is.
    cr_in_cell: bool,
    cr_at_row_end: bool,
}

impl Seen {
    fn null_word(&self) -> bool {
        self.mysql_null.bare || self.postgres_null.bare
    }
}

pub(super) struct FirstRows {
    /// The header is one that a database's text format has: unquoted names, parted by tabs, and an LF.
    has_plain_header: bool,
    has_null_setting: bool,
    /// The position in the input of the next row to look at.
    position: u64,
    scan: Scan,
    is_after_cr: bool,
    /// In a table of one column, blank lines that are empty cells if a value follows them.
    has_blank_lines: bool,
    count: usize,
    seen: Seen,
    /// No row may be read until the decisions are made.
    must_wait: bool,
}

impl FirstRows {
    /// The buffer stands at the first row.
    pub fn new(header: &mut Header, buffer: &Buffer, settings: &InputSettings) -> FirstRows {
        let table = &mut header.table;
        let has_tabs = table.separator == b'\t' || table.has_one_column();
        let has_plain_header = has_tabs && header.ends_in_lf && !table.header.contains('"');
        if has_plain_header && table.backslash == Some(Backslash::Escape) {
            table.separator = b'\t';
        }
        FirstRows {
            has_plain_header,
            has_null_setting: settings.null_values.is_some(),
            position: buffer.position(),
            scan: Scan::default(),
            is_after_cr: buffer.is_after_cr(),
            has_blank_lines: false,
            count: 0,
            seen: Seen::default(),
            // Only the row count at its end shows that a table with bars is psql's unaligned layout.
            must_wait: !buffer.is_pipe() || table.separator == b'|',
        }
    }

    /// How rows are split, as far as is known.
    pub fn dialect(&self, table: &Table) -> Dialect {
        let is_database_text = table.is_database_text();
        let may_be_database_text =
            self.has_plain_header && (is_database_text || self.is_undecided(table));
        Dialect {
            separator: table.separator,
            has_quotes: !is_database_text,
            ends_at_cr: !may_be_database_text,
        }
    }

    /// Whether the table may yet turn out to be in a database's text format.
    fn is_undecided(&self, table: &Table) -> bool {
        self.has_plain_header && table.backslash.is_none()
    }

    /// Whether the rows at hand must not be read yet.
    pub fn holds_rows_back(&self, table: &Table) -> bool {
        self.must_wait || (table.spare_cells > 0 && self.count < WIDE_ROWS)
    }

    /// Looks at the rows that have arrived since the last call. Returns true once it has seen all that it will.
    pub fn look(&mut self, table: &mut Table, buffer: &Buffer) -> Result<bool> {
        while self.count < limits::SURVEY_RECORDS {
            let offset = self.position.saturating_sub(buffer.position()) as usize;
            let rest = &buffer.rest()[offset..];
            let dialect = self.dialect(table);
            let Some(extent) = row::measure(rest, dialect, buffer.at_end(), &mut self.scan) else {
                return Ok(buffer.at_end()
                    || buffer.is_cut()
                    || buffer.rest().len() > limits::RECORD_BYTES);
            };
            let line = &rest[..extent.length];
            self.scan = Scan::default();
            if !(self.is_after_cr && line == b"\n") {
                self.look_at_row(table, line.strip_suffix(b"\n").unwrap_or(line))?;
            }
            self.is_after_cr = line.ends_with(b"\r");
            self.position += extent.length as u64;
        }
        Ok(true)
    }

    fn look_at_row(&mut self, table: &mut Table, line: &[u8]) -> Result<()> {
        screen::check_row_count(line)?;
        let row = line.strip_suffix(b"\r").unwrap_or(line);
        if self.is_undecided(table) {
            self.must_wait |= line.iter().any(|byte| b"\"\r".contains(byte));
            self.must_wait |=
                table.has_one_column() && (row.is_empty() || row.contains(&table.separator));
            self.seen.cr_at_row_end |= row.len() < line.len();
        }
        if table.has_one_column() && row.is_empty() {
            self.has_blank_lines = true;
            return Ok(());
        }
        if !table.has_one_column() && table.is_filler(row) {
            self.must_wait |=
                row.contains(&b'"') || (self.is_undecided(table) && row.starts_with(b"\t"));
            return Ok(());
        }
        if std::mem::take(&mut self.has_blank_lines) {
            self.look_at_cell(table, "", Quoting::Bare);
        }

        let row = String::from_utf8_lossy(row);
        let mut width = 0_usize;
        row::split(row.as_bytes(), self.dialect(table), |range, quoting| {
            let text = &row[range];
            if quoting == Quoting::Quoted && self.is_undecided(table) {
                self.look_at_quotes(table, &row, text);
            }
            if table.names.get(width).is_some_and(|name| !name.is_empty()) {
                let is_padded = table.padded && quoting != Quoting::Quoted;
                self.look_at_cell(table, if is_padded { text.trim() } else { text }, quoting);
            }
            width += 1;
        });
        self.seen.cr_in_cell |=
            self.is_undecided(table) && row.contains('\r') && is_grid(table, &row);
        self.seen.short_row |= width < table.names.len();
        let spare_cells = width.saturating_sub(table.names.len());
        table.spare_cells = if self.count == 0 {
            spare_cells
        } else {
            table.spare_cells.min(spare_cells)
        };
        self.count += 1;
        Ok(())
    }

    /// Weighs whether the quotes around `text` are CSV's, or text that a database left as it was.
    fn look_at_quotes(&mut self, table: &Table, row: &str, text: &str) {
        let joins_cells = text.contains(['\t', '\n']);
        let are_needed =
            text.contains('"') || table.is_null_word(text) || (joins_cells && !is_grid(table, row));
        if are_needed || table.has_one_column() {
            self.seen.csv_quotes = true;
        } else if joins_cells {
            self.seen.joining_quotes = true;
            self.seen.mysql_null.bare |= text.split(['\t', '\n']).any(|cell| cell == MYSQL_NULL);
            self.seen.postgres_null.bare |=
                text.split(['\t', '\n']).any(|cell| cell == POSTGRES_NULL);
        }
    }

    fn look_at_cell(&mut self, table: &mut Table, text: &str, quoting: Quoting) {
        let is_quoted = quoting == Quoting::Quoted;
        table.has_bare_cells |= !is_quoted;
        self.seen.loose_quote |= !is_quoted && text.contains('"');
        self.must_wait |= match text {
            _ if is_quoted && (text.is_empty() || table.is_null_word(text)) => {
                !table.has_bare_cells
            }
            "" if table.is_null_word("") => false,
            "" => self.is_undecided(table) || self.seen.null_word(),
            MYSQL_NULL | POSTGRES_NULL if table.is_null_word(text) => !self.has_null_setting,
            _ => table.backslash.is_none() && text.contains('\\'),
        };
        let spelling = match text {
            "" => &mut self.seen.empty,
            MYSQL_NULL => &mut self.seen.mysql_null,
            POSTGRES_NULL => &mut self.seen.postgres_null,
            _ if text.contains('\\') => return self.look_at_backslashes(text),
            _ => return,
        };
        spelling.quoted |= is_quoted;
        spelling.bare |= !is_quoted;
    }

    fn look_at_backslashes(&mut self, text: &str) {
        match unescape(text) {
            Some(plain) => {
                self.seen.escape = true;
                self.seen.postgres_escape |= is_only_postgres(&plain);
            }
            None => self.seen.plain_backslash = true,
        }
    }

    /// Makes the decisions, and returns how rows are split from now on.
    pub fn decide(&self, table: &mut Table) -> Result<Dialect> {
        if table.backslash.is_none() {
            table.backslash = self.backslash(table)?;
            if table.has_one_column() && table.backslash == Some(Backslash::Escape) {
                table.separator = b'\t';
            }
        }
        // The user's own list of null words is never narrowed.
        table.own_null = self
            .own_null(table)
            .filter(|null| !self.has_null_setting || table.nulls == [*null])
            .map(str::to_owned);
        let is_database_text = table.is_database_text();
        let ends_at_cr = !(is_database_text && self.has_plain_header);
        Ok(Dialect {
            separator: table.separator,
            has_quotes: !is_database_text,
            ends_at_cr,
        })
    }

    /// `None` if the table does not show what a backslash is.
    fn backslash(&self, table: &Table) -> Result<Option<Backslash>> {
        let seen = &self.seen;
        let in_doubt = |what: &str| {
            Err(error!(
                Input,
                "{what}; {SET_BACKSLASH}, for a database's text format or for CSV with tabs"
            ))
        };
        let is_csv = seen.csv_quotes && !seen.loose_quote;
        let has_database_marks =
            self.has_plain_header && !is_csv && (seen.null_word() || seen.cr_in_cell);
        // A database's rows are all whole, so this one is the rest of a cell, which the row above it lacks.
        if has_database_marks && seen.short_row && !table.header.ends_with('\t') {
            return Err(error!(
                Input,
                "a row has too few cells, so a cell may have a line break, as with mysql --raw and INTO OUTFILE; \
                 export with mysql --batch, or to read the rows as they stand, {SET_BACKSLASH}"
            ));
        }
        let is_like_mysql = !seen.plain_backslash && !seen.postgres_escape;
        if has_database_marks && (seen.postgres_null.bare || is_like_mysql) {
            if seen.cr_at_row_end {
                return in_doubt("a row ends in a CR that may be text, since the header does not");
            }
            if seen.empty.quoted && !seen.postgres_null.bare && !seen.escape {
                return in_doubt(r#"the cell "" may be two quotes or empty text"#);
            }
            return Ok(Some(Backslash::Escape));
        }
        if self.has_plain_header
            && self.own_null(table) == Some(POSTGRES_NULL)
            && !seen.postgres_null.quoted
        {
            return in_doubt(r"it has `\N` as COPY's text format does, and quotes as CSV does");
        }
        if seen.joining_quotes && !is_csv {
            return in_doubt(
                "two quotes may be text, or make one cell of all that lies between them",
            );
        }
        // COPY and INTO OUTFILE also write `\N` with other separators, and there they have other escapes.
        let may_have_other_escapes = seen.postgres_null.bare
            && table.is_null_word(POSTGRES_NULL)
            && matches!(self.own_null(table), None | Some(POSTGRES_NULL));
        let may_be_batch = self.has_plain_header || (table.separator == b'\t' && seen.null_word());
        if may_have_other_escapes || (may_be_batch && !seen.plain_backslash) {
            return Ok(None);
        }
        Ok(Some(Backslash::Text))
    }

    /// The one way in which the table writes null, if it shows one.
    fn own_null(&self, table: &Table) -> Option<&'static str> {
        let seen = &self.seen;
        let spellings = [
            ("", seen.empty),
            (MYSQL_NULL, seen.mysql_null),
            (POSTGRES_NULL, seen.postgres_null),
        ];
        let mut proved = spellings
            .iter()
            .filter(|(_, spelling)| spelling.is_proved_null())
            .map(|(text, _)| *text);
        let quotes_may_be_text =
            table.is_database_text() || (seen.postgres_null.bare && seen.loose_quote);
        if !quotes_may_be_text && let Some(first) = proved.next() {
            return if proved.next().is_none() {
                Some(first)
            } else {
                None
            };
        }
        // People write NULL too, so beside commas it proves nothing.
        let has_tabs = table.separator == b'\t';
        let has_other_word = seen.mysql_null.bare && table.is_null_word(MYSQL_NULL);
        if seen.postgres_null.bare && (has_tabs || !has_other_word) {
            Some(POSTGRES_NULL)
        } else if seen.mysql_null.bare && has_tabs {
            Some(MYSQL_NULL)
        } else {
            None
        }
    }
}

/// Whether each line has as many tabs as the header, so that it is a whole row if quotes are text.
fn is_grid(table: &Table, lines: &str) -> bool {
    lines
        .split('\n')
        .all(|line| line.split('\t').count() == table.names.len())
}
