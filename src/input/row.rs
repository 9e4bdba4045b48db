//! Splits a table into rows and cells, by RFC 4180.
//!
//! The csv crate never refuses a row: it drops stray quotes, and lets an unclosed one swallow the
//! rows after it. Here such a row is marked, and ends with its line.

use std::ops::Range;

use memchr::memchr3;

use super::buffer::Extent;
use crate::limits;
use crate::value::scan;

/// How one table's rows are split.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    /// False where a quote is just text.
    pub has_quotes: bool,
    /// False where only an LF ends a row.
    pub ends_at_cr: bool,
}

impl Dialect {
    pub fn csv(separator: u8) -> Dialect {
        Dialect {
            separator,
            has_quotes: true,
            ends_at_cr: true,
        }
    }

    /// The bytes at which a cell ends.
    #[inline(always)]
    fn cell_ends(self) -> [u8; 3] {
        let other_line_end = if self.ends_at_cr { b'\r' } else { b'\n' };
        [self.separator, b'\n', other_line_end]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Bare,
    /// The range is inside the quotes, and may hold doubled ones.
    Quoted,
    /// The cell starts with a quote that is not closed at its end.
    Stray,
}

/// How far the search for a row's end has come, so that a long row from a pipe is not searched
/// again at each read.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Scan {
    /// Where the last cell starts.
    cell: usize,
    /// Where to go on looking for its closing quote.
    quote: usize,
    /// Where to go on looking for its end, if it has no quotes.
    bare: usize,
}

/// The first row of `bytes`, if it is all there. `is_whole` says that no more bytes will come.
#[inline]
pub(super) fn measure(
    bytes: &[u8],
    dialect: Dialect,
    is_whole: bool,
    scan: &mut Scan,
) -> Option<Extent> {
    if bytes.is_empty() {
        return None;
    }
    // A row with no quotes ends with its line, so its cells need not be found.
    if *scan == Scan::default()
        && let Some(end) = memchr3(b'\n', b'\r', b'"', bytes)
        && (bytes[end] == b'\n' || (bytes[end] == b'\r' && dialect.ends_at_cr))
    {
        return Some(Extent::one_line(end + 1));
    }
    // The end of the input cannot show that a quote is stray, if it lies beyond the limit.
    let is_whole = is_whole && bytes.len() <= limits::RECORD_BYTES;
    split_from(scan, bytes, dialect, is_whole, |_, _| {}).map(Extent::any_lines)
}

/// Gives each cell of the first row to `cell`, and returns the row's length with its line end.
#[inline(always)]
pub(super) fn split(
    bytes: &[u8],
    dialect: Dialect,
    cell: impl FnMut(Range<usize>, Quoting),
) -> usize {
    split_from(&mut Scan::default(), bytes, dialect, true, cell).unwrap_or(bytes.len())
}

/// The text of each cell of the first row.
pub(super) fn texts(bytes: &[u8], dialect: Dialect) -> Vec<String> {
    let mut texts = Vec::new();
    split(bytes, dialect, |range, quoting| {
        let text = String::from_utf8_lossy(&bytes[range]);
        if quoting == Quoting::Quoted {
            texts.push(text.replace("\"\"", "\""));
        } else {
            texts.push(text.into_owned());
        }
    });
    texts
}

/// Like [`split`], but goes on from `scan`. Returns `None` if the row may continue in
/// bytes that have not arrived.
#[inline(always)]
fn split_from(
    scan: &mut Scan,
    bytes: &[u8],
    dialect: Dialect,
    is_whole: bool,
    mut cell: impl FnMut(Range<usize>, Quoting),
) -> Option<usize> {
    let ends = dialect.cell_ends();
    let after_spaces =
        |at: usize| at + bytes[at..].iter().take_while(|byte| **byte == b' ').count();
    loop {
        let mut quoting = Quoting::Bare;
        let mut text = 0..0;
        let mut end = 0;
        // A cell is quoted only if nothing but spaces stands outside its quotes.
        if matches!(bytes.get(scan.cell), Some(b'"' | b' '))
            && dialect.has_quotes
            && let first = after_spaces(scan.cell)
            && bytes.get(first) == Some(&b'"')
        {
            quoting = Quoting::Stray;
            let close = closing_quote(bytes, scan.quote.max(first + 1));
            scan.quote = close.unwrap_or(bytes.len());
            if let Some(close) = close
                && close < limits::RECORD_BYTES
            {
                end = after_spaces(close + 1);
                if bytes.get(end).is_none_or(|byte| ends.contains(byte)) {
                    quoting = Quoting::Quoted;
                    text = first + 1..close;
                }
            } else if !is_whole {
                return None;
            }
        }
        if quoting != Quoting::Quoted {
            end = scan::until(bytes, scan.bare.max(scan.cell), ends, 0);
            scan.bare = end;
            text = scan.cell..end;
        }
        cell(text, quoting);
        match bytes.get(end) {
            Some(byte) if *byte == dialect.separator => {
                *scan = Scan {
                    cell: end + 1,
                    ..Scan::default()
                }
            }
            Some(_) => return Some(end + 1),
            None if is_whole => return Some(end),
            None => return None,
        }
    }
}

/// The position of the next quote that is not doubled.
#[inline]
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = scan::find(bytes, at, b'"')?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::support::seeded_cases;

    proptest! {
        #![proptest_config(seeded_cases(5000))]

        #[test]
        fn a_search_that_goes_on_at_each_read_ends_where_a_fresh_one_does(
            reads in prop::collection::vec("[a\", \n]{0,2}", 1..12),
        ) {
            let dialect = Dialect::csv(b',');
            let mut scan = Scan::default();
            for count in 1..=reads.len() {
                let at_hand = reads[..count].concat();
                let is_whole = count == reads.len();
                let search = |scan: &mut Scan| {
                    split_from(scan, at_hand.as_bytes(), dialect, is_whole, |_, _| {})
                };
                let end = search(&mut scan);
                prop_assert_eq!(end, search(&mut Scan::default()));
                if end.is_some() {
                    break;
                }
            }
        }
    }
}
