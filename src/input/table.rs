//! Reads one row of a table as a record.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use serde::{Deserialize, Serialize};

use super::escapes::{may_be_escaped, unescape};
use super::row::{self, Dialect, Quoting};
use crate::support::names::excerpt;
use crate::value::{
    Backslash, Checked, EMPTY_TEXT, Problem, Quoted, Value, is_damaged, may_be_damaged, scan,
};

pub(super) const MYSQL_NULL: &str = "NULL";
pub(super) const POSTGRES_NULL: &str = "\\N";
pub(super) const SET_BACKSLASH: &str = "set input.backslash or --backslash: escape or text";

/// Which unquoted cells are null, among the empty ones and the null words. The others are text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NullStyle {
    /// All of them.
    #[default]
    Any,
    /// The null words.
    Words,
    /// Just this word, or just the empty cell.
    Only(String),
    /// The table has several spellings and does not show which is null, so it has two readings.
    Unclear,
}

/// One of the two ways to read a table whose style is [`NullStyle::Unclear`]. For other inputs
/// they are the same.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// An empty cell is null and a null word is text, as in the CSV of PostgreSQL's `COPY`.
    First,
    /// A null word is null and an empty cell is text, as in the CSV of most database clients.
    Second,
}

/// What a table's header and first rows showed. Dead letters store it, so a new field needs a
/// default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Table {
    pub separator: u8,
    /// A name for each column, spelled as the template spells it. One with no name is not read.
    pub names: Vec<String>,
    /// The header as it was written, to recognise it when it is repeated.
    pub header: String,
    /// How many empty cells every row has after the last column.
    pub spare_cells: usize,
    /// The header has spaces around its names, so those around cells are padding too.
    pub padded: bool,
    /// A value in a column with no name is an error, as nothing may be dropped.
    pub all_named: bool,
    /// The null words.
    pub nulls: Vec<String>,
    pub null_style: NullStyle,
    /// Some of its cells have no quotes, so quotes mark text.
    pub has_bare_cells: bool,
    /// `None` if the table does not show what a backslash is.
    pub backslash: Option<Backslash>,
}

impl Table {
    /// Whether it is in a database text format, which has escapes and no quotes.
    pub(super) fn is_database_text(&self) -> bool {
        self.separator == b'\t'
            && self.backslash == Some(Backslash::Escape)
            && !self.header.contains('"')
    }

    pub(super) fn has_one_column(&self) -> bool {
        self.names.len() == 1
    }

    /// False if the table quotes every cell, so that quotes say nothing about a cell.
    pub(super) fn quotes_mark_text(&self) -> bool {
        self.has_bare_cells || !self.header.contains('"')
    }

    /// Whether a row of a table with several columns is no record: blank, or the header again.
    #[inline]
    pub(super) fn is_filler(&self, row: &[u8]) -> bool {
        self.is_header(row) || self.is_blank(row)
    }

    /// Each of several files that are concatenated may start with a byte order mark.
    #[inline]
    fn is_header(&self, row: &[u8]) -> bool {
        row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row) == self.header.as_bytes()
    }

    #[inline]
    pub(super) fn is_blank(&self, row: &[u8]) -> bool {
        let is_gap = |byte: &u8| *byte == self.separator || matches!(byte, b' ' | b'\t');
        if !row.iter().all(|byte| is_gap(byte) || *byte == b'"') {
            return false;
        }
        if self.is_database_text() {
            return row.iter().all(|byte| *byte == b' ');
        }
        // A table with no word for null writes a row of nulls like this, as PostgreSQL's CSV does.
        let is_row_of_nulls =
            row.len() + 1 == self.names.len() && row.iter().all(|byte| *byte == self.separator);
        let is_empty_null = matches!(&self.null_style, NullStyle::Only(null) if null.is_empty());
        if is_empty_null && is_row_of_nulls {
            return false;
        }
        row.split(is_gap)
            .all(|cell| cell.is_empty() || (cell == b"\"\"" && !self.quotes_mark_text()))
    }

    pub(super) fn parse<'a>(
        &'a self,
        row: &'a str,
        reading: Reading,
        arena: &'a Bump,
    ) -> Checked<Value<'a>> {
        if self.has_one_column() && self.is_header(row.as_bytes()) {
            return Err(Problem::new(format!(
                "{:?} may be a value or the header again",
                excerpt(row)
            )));
        }
        // The row's end has been found already, so a CR that is left in it is text.
        let dialect = Dialect {
            separator: self.separator,
            has_quotes: !self.is_database_text(),
            ends_at_cr: false,
        };
        let may_have_escapes = self.backslash != Some(Backslash::Text)
            && memchr::memchr(b'\\', row.as_bytes()).is_some();
        let null_starts = FirstBytes::of(&self.nulls);
        let mut members = ArenaVec::with_capacity_in(self.names.len(), arena);
        let mut count = 0;
        let mut has_extra_value = false;
        let mut first_problem = None;
        row::split(row.as_bytes(), dialect, |range, quoting| {
            let mut text = &row[range];
            if self.padded && quoting != Quoting::Quoted {
                text = text.trim();
            }
            let has_no_quote = match quoting {
                Quoting::Bare => true,
                Quoting::Quoted => scan::find(text.as_bytes(), 0, b'"').is_none(),
                Quoting::Stray => false,
            };
            let is_just_text = has_no_quote
                && !may_have_escapes
                && !text.is_empty()
                && !null_starts.may_have(text)
                && !may_be_damaged(text);
            match self.names.get(count) {
                // Most cells need no closer look.
                Some(name) if is_just_text && !name.is_empty() => {
                    members.push((name.as_str(), Value::Cell(text)));
                }
                Some(name) if !name.is_empty() => {
                    match self.cell(text, quoting, reading, may_have_escapes, arena) {
                        Ok(value) => members.push((name.as_str(), value)),
                        Err(problem) => keep_first(&mut first_problem, problem.in_field(name)),
                    }
                }
                _ if text.trim().is_empty() => {}
                Some(_) if self.all_named => keep_first(&mut first_problem, unnamed(count, text)),
                Some(_) => {}
                None => has_extra_value = true,
            }
            count += 1;
        });
        if let Some(problem) = first_problem {
            return Err(problem);
        }
        if count != self.names.len() {
            self.check_width(count, has_extra_value)?;
        }
        Ok(Value::Object(members.into_bump_slice()))
    }

    /// A row may leave out last columns that have no name, or end in the table's spare separators.
    fn check_width(&self, count: usize, has_extra_value: bool) -> Checked<()> {
        let width = self.names.len();
        let unnamed = self.names.iter().rev().take_while(|name| name.is_empty());
        let named = width - unnamed.count();
        let fits = (named..=width).contains(&count) || count == width + self.spare_cells;
        if fits && !has_extra_value {
            return Ok(());
        }
        let mut reason = format!("expected {named} cells as in the header, got {count}");
        if count > named {
            reason.push_str("; a cell that holds the separator needs quotes");
        }
        Err(Problem::new(reason))
    }

    pub(super) fn is_null_word(&self, cell: &[u8]) -> bool {
        self.nulls.iter().any(|word| word.as_bytes() == cell)
    }

    /// Whether an unquoted cell that is empty or holds a null word is text.
    pub(super) fn is_bare_text(&self, cell: &str, reading: Reading) -> bool {
        match (&self.null_style, reading) {
            (NullStyle::Any, _) => false,
            (NullStyle::Only(null), _) => cell != null,
            (NullStyle::Unclear, Reading::First) => !cell.is_empty(),
            (NullStyle::Unclear, Reading::Second) | (NullStyle::Words, _) => {
                !self.is_null_word(cell.as_bytes())
            }
        }
    }

    #[inline(never)]
    fn cell<'a>(
        &self,
        text: &'a str,
        quoting: Quoting,
        reading: Reading,
        may_have_escapes: bool,
        arena: &'a Bump,
    ) -> Checked<Value<'a>> {
        if text.is_empty() || self.is_null_word(text.as_bytes()) {
            return Ok(self.null_or_text(text, quoting, reading, arena));
        }
        if is_damaged(text) {
            return Ok(Value::Damaged(text));
        }
        let text = self.without_quotes(text, quoting, arena)?;
        if may_have_escapes && text.contains('\\') {
            return self.without_escapes(text, arena).map(Value::Cell);
        }
        Ok(Value::Cell(text))
    }

    /// The value of a cell that is empty or holds a null word.
    fn null_or_text<'a>(
        &self,
        text: &'a str,
        quoting: Quoting,
        reading: Reading,
        arena: &'a Bump,
    ) -> Value<'a> {
        let is_text = match quoting {
            Quoting::Quoted => self.quotes_mark_text(),
            Quoting::Bare | Quoting::Stray => self.is_bare_text(text, reading),
        };
        if !self.is_null_word(text.as_bytes()) {
            return if is_text { EMPTY_TEXT } else { Value::Cell("") };
        }
        if !is_text {
            return Value::Null;
        }
        Value::Quoted(arena.alloc(Quoted {
            text,
            otherwise: Value::Null,
        }))
    }

    fn without_quotes<'a>(
        &self,
        text: &'a str,
        quoting: Quoting,
        arena: &'a Bump,
    ) -> Checked<&'a str> {
        match quoting {
            Quoting::Quoted if text.contains('"') => {
                Ok(arena.alloc_str(&text.replace("\"\"", "\"")))
            }
            // Much tab-separated text is written with no quoting, so there a stray quote is text.
            Quoting::Stray if self.separator != b'\t' => Err(Problem::new(format!(
                "the quote that opens `{}` is not closed at the end of the cell",
                excerpt(text)
            ))),
            _ => Ok(text),
        }
    }

    /// A backslash that cannot be read stops the run, since the rows around it may have been split
    /// wrongly.
    fn without_escapes<'a>(&self, text: &'a str, arena: &'a Bump) -> Checked<&'a str> {
        match self.backslash {
            Some(Backslash::Escape) => match unescape(text) {
                Some(plain) => Ok(arena.alloc_str(&plain)),
                None => Err(Problem::undecided(format!(
                    "a backslash in `{}` is no escape of COPY or mysql --batch; export with one \
                     of those, or if it is text, set input.backslash or --backslash to text",
                    excerpt(text)
                ))),
            },
            None if may_be_escaped(text) => Err(Problem::undecided(format!(
                "the backslash in `{}` may be a database's escape or part of the text; \
                 {SET_BACKSLASH}",
                excerpt(text)
            ))),
            _ => Ok(text),
        }
    }
}

/// The bytes that some words start with, as one bit for each byte modulo 128.
#[derive(Clone, Copy)]
struct FirstBytes(u128);

impl FirstBytes {
    fn of(words: &[String]) -> FirstBytes {
        let mut bits = 0;
        for byte in words.iter().filter_map(|word| word.bytes().next()) {
            bits |= 1 << (byte % 128);
        }
        FirstBytes(bits)
    }

    /// False if the text starts as none of the words does.
    #[inline(always)]
    fn may_have(self, text: &str) -> bool {
        let FirstBytes(bits) = self;
        text.bytes()
            .next()
            .is_some_and(|byte| (bits >> (byte % 128)) & 1 == 1)
    }
}

#[cold]
fn keep_first(first: &mut Option<Problem>, problem: Problem) {
    first.get_or_insert(problem);
}

#[cold]
pub(super) fn unnamed(column: usize, text: &str) -> Problem {
    Problem::new(format!(
        "column {} has no name, but holds {:?}",
        column + 1,
        excerpt(text)
    ))
}
