//! Reads one row of a table as a record.

use std::ops::Range;

use bumpalo::Bump;
use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use serde::{Deserialize, Serialize};

use super::row::{self, Quoting};
use crate::names::{excerpt, same};
use crate::value::{Backslash, Checked, Member, Problem, Value, scan};

/// What a table's header and first rows showed.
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
    pub nulls: Vec<String>,
    /// `None` while it is not known.
    pub backslash: Option<Backslash>,
}

impl Table {
    /// Whether a row is no record: blank, a rule of dashes, or the header again.
    #[inline]
    pub(super) fn is_filler(&self, row: &[u8]) -> bool {
        let is_space = |byte: &u8| *byte == self.separator || b" \t".contains(byte);
        let only = |marks: &[u8]| row.iter().all(|byte| is_space(byte) || marks.contains(byte));
        let is_empty = || row.split(is_space).all(|cell| matches!(cell, b"" | b"\"\""));
        let is_rule = || row.windows(3).any(|run| run == b"---" || run == b"===");
        (only(b"\"-=+|:") && (is_empty() || is_rule()))
            || row.strip_prefix("\u{feff}".as_bytes()).unwrap_or(row) == self.header.as_bytes()
    }

    pub(super) fn parse<'a>(&'a self, row: &'a str, arena: &'a Bump) -> Checked<Value<'a>> {
        if let Some(members) = self.plain_members(row, arena) {
            return Ok(Value::Object(members));
        }
        let mut members = ArenaVec::with_capacity_in(self.names.len(), arena);
        let has_backslash = self.backslash != Some(Backslash::Text) && memchr::memchr(b'\\', row.as_bytes()).is_some();
        let (mut count, mut problem, mut is_shifted) = (0, None, false);
        row::split(row.as_bytes(), self.separator, true, |range, quoting| {
            let (range, quoting) = self.own_quotes(row, range, quoting);
            let text = if self.padded && quoting != Quoting::Quoted { row[range].trim() } else { &row[range] };
            match self.names.get(count) {
                Some(name) if !name.is_empty() => match self.cell(text, quoting, has_backslash, arena) {
                    Ok(value) => members.push((name.as_str(), value)),
                    Err(found) => problem = problem.take().or(Some(found.in_field(name))),
                },
                _ if text.trim().is_empty() => {}
                Some(_) if !self.all_named => {}
                Some(_) => {
                    problem =
                        Some(Problem::new(format!("column {} has no name, but holds {:?}", count + 1, excerpt(text))))
                }
                None => is_shifted = true,
            }
            count += 1;
        });
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let fits = (named..=self.names.len()).contains(&count) || count == self.names.len() + self.spare_cells;
        match problem {
            Some(problem) => Err(problem),
            None if fits && !is_shifted => Ok(Value::Object(members.into_bump_slice())),
            None => {
                let hint = if count > named { "; a cell that holds the separator needs quotes" } else { "" };
                Err(Problem::new(format!("expected {named} cells as in the header, got {count}{hint}")))
            }
        }
    }

    /// The usual row, which has a named column for each cell, and no quote, backslash or padding.
    #[inline]
    fn plain_members<'a>(&'a self, row: &'a str, arena: &'a Bump) -> Option<&'a [Member<'a>]> {
        if self.padded || memchr::memchr2(b'"', b'\\', row.as_bytes()).is_some() {
            return None;
        }
        // Few cells start as a null does, whereas many are as long as one.
        let initial = |text: &str| 1_u64 << (text.bytes().next().unwrap_or(0) % 64);
        let (null_initials, mut start) = (self.nulls.iter().fold(0, |all, null| all | initial(null)), 0);
        let members = arena.alloc_slice_fill_copy(self.names.len(), ("", Value::Null));
        for (name, member) in self.names.iter().zip(&mut *members) {
            if name.is_empty() || start > row.len() {
                return None;
            }
            let end = scan::until(row.as_bytes(), start, [self.separator], 0);
            let text = &row[std::mem::replace(&mut start, end + 1)..end];
            member.0 = name;
            if initial(text) & null_initials == 0 || !self.is_null(text) {
                member.1 = Value::Cell(text);
            }
        }
        (start > row.len()).then_some(members)
    }

    #[inline(always)]
    fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| same(null, text))
    }

    fn is_databases(&self) -> bool {
        self.separator == b'\t' && self.backslash == Some(Backslash::Escape) && !self.header.contains('"')
    }

    /// A database quotes nothing, so in its tables quotes that no cell needs are part of the text.
    #[inline]
    fn own_quotes(&self, row: &str, range: Range<usize>, quoting: Quoting) -> (Range<usize>, Quoting) {
        let are_text = quoting == Quoting::Quoted
            && self.is_databases()
            && !range.is_empty()
            && !row[range.clone()].contains(['"', '\t', '\r', '\n']);
        if are_text { (range.start - 1..range.end + 1, Quoting::Bare) } else { (range, quoting) }
    }

    #[inline(always)]
    fn cell<'a>(&self, text: &'a str, quoting: Quoting, has_backslash: bool, arena: &'a Bump) -> Checked<Value<'a>> {
        Ok(Value::Cell(match quoting {
            _ if self.is_null(text) => return Ok(Value::Null),
            // Two inch marks in different rows would else make one cell of all that lies between them.
            Quoting::Quoted if self.is_databases() && text.contains('\t') && text.contains(['\n', '\r']) => {
                return Err(Problem::new(format!(
                    "the quote before `{}` may be text or open a cell of several lines; for the latter set input.backslash or --backslash to text",
                    excerpt(text)
                )));
            }
            Quoting::Quoted if text.contains('"') => arena.alloc_str(&text.replace("\"\"", "\"")),
            // Databases write tab-separated text with no quoting, so there a quote is just a quote.
            Quoting::Stray if self.separator != b'\t' => {
                return Err(Problem::new(format!(
                    "the quote that opens `{}` is not closed at the end of the cell",
                    excerpt(text)
                )));
            }
            Quoting::Bare | Quoting::Stray if has_backslash && text.contains('\\') => {
                match (unescape(text, arena), self.backslash) {
                    (Some(plain), Some(_)) => plain,
                    (Some(_), None) => {
                        return Err(Problem::undecided(format!(
                            "the backslash in `{}` may be a database's escape or part of the text; set input.backslash or --backslash: escape or text",
                            excerpt(text)
                        )));
                    }
                    (None, _) => text,
                }
            }
            _ => text,
        }))
    }
}

/// `None` if a backslash in it is not one of a database's escapes.
pub(super) fn unescape<'a>(text: &str, arena: &'a Bump) -> Option<&'a str> {
    let mut plain = ArenaString::with_capacity_in(text.len(), arena);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => match chars.next()? {
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                '0' => '\0',
                '\\' => '\\',
                _ => return None,
            },
            c => c,
        });
    }
    Some(plain.into_bump_str())
}
