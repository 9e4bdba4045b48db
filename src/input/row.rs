//! Splits a table into rows and cells, by RFC 4180.
//!
//! The csv crate never refuses a row: it drops stray quotes, and lets an unclosed one swallow the
//! rows after it. Here such a row is marked, and ends with its line.

use std::ops::Range;

use memchr::{memchr, memchr3};

use super::Buffer;
use crate::error::Result;
use crate::limits;
use crate::value::scan;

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
    /// Where to go on looking for its closing quote, and for its end if it has none.
    quote: usize,
    bare: usize,
}

/// The length of the next row with its line end, if it is all there, and whether it is known to be one line.
#[inline]
pub(super) fn measure(buffer: &Buffer, separator: u8, scan: &mut Scan) -> (Option<usize>, bool) {
    let rest = buffer.rest();
    match (*scan == Scan::default()).then(|| memchr3(b'\n', b'\r', b'"', rest)) {
        Some(Some(end)) if rest[end] != b'"' => (Some(end + 1), true),
        _ if rest.is_empty() => (None, false),
        _ => (split_from(scan, rest, separator, buffer.at_end(), |_, _| {}), false),
    }
}

/// Reads until the next row is all there, and returns its length.
pub(super) fn wait_for(buffer: &mut Buffer, separator: u8) -> Result<Option<usize>> {
    let mut scan = Scan::default();
    buffer.fill_until(|buffer| measure(buffer, separator, &mut scan).0)
}

/// Gives each cell of the first row to `cell`, and returns the row's length with its line end.
/// `None` if the row may go on, as `bytes` are not `whole`.
#[inline]
pub(super) fn split(
    bytes: &[u8],
    separator: u8,
    whole: bool,
    cell: impl FnMut(Range<usize>, Quoting),
) -> Option<usize> {
    split_from(&mut Scan::default(), bytes, separator, whole, cell)
}

#[inline]
fn split_from(
    scan: &mut Scan,
    bytes: &[u8],
    separator: u8,
    whole: bool,
    mut cell: impl FnMut(Range<usize>, Quoting),
) -> Option<usize> {
    let after_spaces = |at: usize| at + bytes[at..].iter().take_while(|byte| **byte == b' ').count();
    loop {
        let first = after_spaces(scan.cell);
        let mut end = None;
        let mut quoting = Quoting::Bare;
        if bytes.get(first) == Some(&b'"') {
            quoting = Quoting::Stray;
            let close = closing_quote(bytes, scan.quote.max(first + 1));
            scan.quote = close.unwrap_or(bytes.len());
            match close.map(|close| (close, after_spaces(close + 1))) {
                Some((close, next)) if bytes.get(next).is_none_or(|byte| [separator, b'\n', b'\r'].contains(byte)) => {
                    cell(first + 1..close, Quoting::Quoted);
                    end = Some(next);
                }
                None if !whole && bytes.len() <= limits::RECORD_BYTES => return None,
                _ => {}
            }
        }
        let end = end.unwrap_or_else(|| {
            scan.bare = scan::until(bytes, scan.bare.max(scan.cell), [separator, b'\n', b'\r'], 0);
            cell(scan.cell..scan.bare, quoting);
            scan.bare
        });
        match bytes.get(end) {
            Some(byte) if *byte == separator => *scan = Scan { cell: end + 1, ..Scan::default() },
            Some(_) => return Some(end + 1),
            None => return whole.then_some(end),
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
            let bytes: Vec<u8> = (0..rng.usize(..16)).map(|_| *rng.choice(b"aa\"\"\",, \n").unwrap()).collect();
            let (mut scan, mut length) = (Scan::default(), 0);
            loop {
                length = bytes.len().min(length + rng.usize(..3));
                let (at_hand, whole) = (&bytes[..length], length == bytes.len() && rng.bool());
                let end = split_from(&mut scan, at_hand, b',', whole, |_, _| {});
                assert_eq!(end, split(at_hand, b',', whole, |_, _| {}), "{:?}", String::from_utf8_lossy(at_hand));
                if end.is_some() {
                    break;
                }
            }
        }
    }
}
