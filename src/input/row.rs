//! Splits a table into rows and cells, by RFC 4180.
//!
//! The csv crate never refuses a row: it drops stray quotes, and lets an unclosed one swallow the
//! rows after it. Here such a row is marked, and ends with its line.

use std::ops::Range;

use memchr::{memchr, memchr3};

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
        [
            self.separator,
            b'\n',
            if self.ends_at_cr { b'\r' } else { b'\n' },
        ]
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

/// How far the search for a row's end has come, so that a long row from a pipe is not searched anew at each read.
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
        return Some(Extent {
            length: end + 1,
            is_one_line: true,
        });
    }
    let length = split_from(scan, bytes, dialect, is_whole, |_, _| {})?;
    Some(Extent {
        length,
        is_one_line: false,
    })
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
        texts.push(if quoting == Quoting::Quoted {
            text.replace("\"\"", "\"")
        } else {
            text.into_owned()
        });
    });
    texts
}

/// `None` if the row may go on in bytes that have not arrived.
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
        let first = after_spaces(scan.cell);
        let mut quoting = Quoting::Bare;
        let mut text = 0..0;
        let mut end = 0;
        if bytes.get(first) == Some(&b'"') && dialect.has_quotes {
            quoting = Quoting::Stray;
            let close = closing_quote(bytes, scan.quote.max(first + 1));
            scan.quote = close.unwrap_or(bytes.len());
            if let Some(close) = close {
                end = after_spaces(close + 1);
                if bytes.get(end).is_none_or(|byte| ends.contains(byte)) {
                    quoting = Quoting::Quoted;
                    text = first + 1..close;
                }
            } else if !is_whole && bytes.len() <= limits::RECORD_BYTES {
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
            None => return is_whole.then_some(end),
        }
    }
}

fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_that_goes_on_at_each_read_ends_where_a_fresh_one_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..rng.usize(..16))
                .map(|_| *rng.choice(b"aa\"\"\",, \n").unwrap())
                .collect();
            let (mut scan, mut length) = (Scan::default(), 0);
            loop {
                length = bytes.len().min(length + rng.usize(..3));
                let (at_hand, whole) = (&bytes[..length], length == bytes.len() && rng.bool());
                let end = split_from(&mut scan, at_hand, Dialect::csv(b','), whole, |_, _| {});
                let fresh = split_from(
                    &mut Scan::default(),
                    at_hand,
                    Dialect::csv(b','),
                    whole,
                    |_, _| {},
                );
                assert_eq!(end, fresh, "{:?}", String::from_utf8_lossy(at_hand));
                if end.is_some() {
                    break;
                }
            }
        }
    }
}
