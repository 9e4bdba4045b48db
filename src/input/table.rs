//! Reads one row of a table as a record.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use serde::{Deserialize, Serialize};

use super::escapes::{may_be_escaped, unescape};
use super::row::{self, Dialect, Quoting};
use crate::support::names::excerpt;
use crate::value::{Backslash, Checked, EMPTY_TEXT, Problem, Quoted, Value, is_damaged};

pub(super) const SET_BACKSLASH: &str = "set input.backslash or --backslash: escape or text";

/// What a table's header and first rows showed. Dead letters store it, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Table {
    pub separator: u8,
    /// A name for each column, spelled as the template spells it. One with no name is not read.
    pub names: Vec<String>,
    /// The header as it was written, to know it where it stands again.
    pub header: String,
    /// The empty cells that every row has after the last column.
    pub spare_cells: usize,
    /// The header has spaces around its names, so those around cells are padding too.
    pub padded: bool,
    /// A value under no name is an error, as nothing may be dropped.
    pub all_named: bool,
    /// The words that mean null.
    pub nulls: Vec<String>,
    /// The one way in which the table has shown that it writes null: a word, or "" for an empty cell.
    /// The other ways are then text.
    pub own_null: Option<String>,
    /// Some of its cells have no quotes, so quotes mark text.
    pub has_bare_cells: bool,
    /// `None` if the table does not show what a backslash is.
    pub backslash: Option<Backslash>,
}

impl Table {
    /// Whether it is in a database's text format, which has escapes and no quotes.
    pub(super) fn is_database_text(&self) -> bool {
        self.separator == b'\t'
            && self.backslash == Some(Backslash::Escape)
            && !self.header.contains('"')
    }

    pub(super) fn has_one_column(&self) -> bool {
        self.names.len() == 1
    }

    fn quotes_mark_text(&self) -> bool {
        self.has_bare_cells || !self.header.contains('"')
    }

    /// Whether a row of a table with several columns is no record: blank, or the header again.
    #[inline]
    pub(super) fn is_filler(&self, row: &[u8]) -> bool {
        row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row) == self.header.as_bytes()
            || self.is_blank(row)
    }

    #[inline]
    fn is_blank(&self, row: &[u8]) -> bool {
        let is_gap = |byte: &u8| *byte == self.separator || matches!(byte, b' ' | b'\t');
        if !row.iter().all(|byte| is_gap(byte) || *byte == b'"') {
            return false;
        }
        if self.is_database_text() {
            return row.iter().all(|byte| *byte == b' ');
        }
        row.split(is_gap)
            .all(|cell| cell.is_empty() || (cell == b"\"\"" && !self.quotes_mark_text()))
    }

    pub(super) fn parse<'a>(&'a self, row: &'a str, arena: &'a Bump) -> Checked<Value<'a>> {
        if self.has_one_column() && row.trim_start_matches('\u{feff}') == self.header {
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
        let has_backslash = self.backslash != Some(Backslash::Text)
            && memchr::memchr(b'\\', row.as_bytes()).is_some();
        let mut members = ArenaVec::with_capacity_in(self.names.len(), arena);
        let mut count = 0;
        let mut is_shifted = false;
        let mut first_problem = None;
        row::split(row.as_bytes(), dialect, |range, quoting| {
            let text = if self.padded && quoting != Quoting::Quoted {
                row[range].trim()
            } else {
                &row[range]
            };
            match self.names.get(count) {
                Some(name) if !name.is_empty() => {
                    match self.cell(text, quoting, has_backslash, arena) {
                        Ok(value) => members.push((name.as_str(), value)),
                        Err(problem) => keep_first(&mut first_problem, problem.in_field(name)),
                    }
                }
                _ if text.trim().is_empty() => {}
                Some(_) if self.all_named => keep_first(&mut first_problem, unnamed(count, text)),
                Some(_) => {}
                None => is_shifted = true,
            }
            count += 1;
        });
        if let Some(problem) = first_problem {
            return Err(problem);
        }
        if count != self.names.len() {
            self.check_width(count, is_shifted)?;
        }
        Ok(Value::Object(members.into_bump_slice()))
    }

    /// A row may leave out columns that have no name, or end in the table's spare separators.
    fn check_width(&self, count: usize, is_shifted: bool) -> Checked<()> {
        let named = self
            .names
            .iter()
            .rposition(|name| !name.is_empty())
            .map_or(0, |last| last + 1);
        let fits = (named..=self.names.len()).contains(&count)
            || count == self.names.len() + self.spare_cells;
        if fits && !is_shifted {
            return Ok(());
        }
        let hint = if count > named {
            "; a cell that holds the separator needs quotes"
        } else {
            ""
        };
        Err(Problem::new(format!(
            "expected {named} cells as in the header, got {count}{hint}"
        )))
    }

    #[inline(always)]
    pub(super) fn is_null_word(&self, text: &str) -> bool {
        // Many cells are as long as a null word, and few start as one does.
        self.nulls
            .iter()
            .any(|word| word.as_bytes().first() == text.as_bytes().first() && word == text)
    }

    #[inline(always)]
    fn cell<'a>(
        &self,
        text: &'a str,
        quoting: Quoting,
        has_backslash: bool,
        arena: &'a Bump,
    ) -> Checked<Value<'a>> {
        if text.is_empty() || self.is_null_word(text) {
            return Ok(self.missing(text, quoting, arena));
        }
        if is_damaged(text) {
            return Ok(Value::Damaged(text));
        }
        if quoting == Quoting::Bare && !has_backslash {
            return Ok(Value::Cell(text));
        }
        let text = self.without_quotes(text, quoting, arena)?;
        if has_backslash && text.contains('\\') {
            return self.without_escapes(text, arena).map(Value::Cell);
        }
        Ok(Value::Cell(text))
    }

    /// The value of a cell that is empty or holds a null word.
    fn missing<'a>(&self, text: &'a str, quoting: Quoting, arena: &'a Bump) -> Value<'a> {
        let is_word = self.is_null_word(text);
        let is_text = match (quoting, &self.own_null) {
            (Quoting::Quoted, _) => self.quotes_mark_text(),
            (_, Some(own_null)) => own_null != text,
            (_, None) => !is_word && self.is_database_text(),
        };
        match (is_text, is_word) {
            (true, true) => Value::Quoted(arena.alloc(Quoted {
                text,
                otherwise: Value::Null,
            })),
            (true, false) => EMPTY_TEXT,
            (false, true) => Value::Null,
            (false, false) => Value::Cell(""),
        }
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
            // Much tab-separated text is written with no quoting, so there a stray quote is just a quote.
            Quoting::Stray if self.separator != b'\t' => Err(Problem::new(format!(
                "the quote that opens `{}` is not closed at the end of the cell",
                excerpt(text)
            ))),
            _ => Ok(text),
        }
    }

    /// A backslash that cannot be read stops the run, since the rows around it may have been split wrongly.
    fn without_escapes<'a>(&self, text: &'a str, arena: &'a Bump) -> Checked<&'a str> {
        let shown = || excerpt(text);
        match self.backslash {
            Some(Backslash::Escape) => match unescape(text) {
                Some(plain) => Ok(arena.alloc_str(&plain)),
                None => Err(Problem::undecided(format!(
                    "a backslash in `{}` is no escape of COPY or mysql --batch; export with one of those, \
                     or if it is text, set input.backslash or --backslash to text",
                    shown()
                ))),
            },
            None if may_be_escaped(text) => Err(Problem::undecided(format!(
                "the backslash in `{}` may be a database's escape or part of the text; {SET_BACKSLASH}",
                shown()
            ))),
            _ => Ok(text),
        }
    }
}

#[cold]
fn keep_first(first: &mut Option<Problem>, problem: Problem) {
    first.get_or_insert(problem);
}

#[cold]
fn unnamed(column: usize, text: &str) -> Problem {
    Problem::new(format!(
        "column {} has no name, but holds {:?}",
        column + 1,
        excerpt(text)
    ))
}
