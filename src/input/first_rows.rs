//! Learns from a table's first rows whether they end in spare separators, and what a backslash is.

use bumpalo::Bump;

use super::table::{Table, unescape};
use super::{Buffer, row};
use crate::error::Result;
use crate::limits;
use crate::value::Backslash;

/// The rows that a pipe must show to be too wide before that is taken for the table's style. One
/// such row alone is more likely shifted by a separator that lacks its quotes.
const WIDE_ROWS: usize = 10;

/// The buffer stands just after the header. A pipe waits for its first row, as it would anyway.
pub(super) fn learn(table: &mut Table, buffer: &mut Buffer) -> Result<()> {
    let spare_cells = |buffer: &Buffer| {
        let width = |row| {
            let mut count = 0usize;
            row::split(row, table.separator, true, |_, _| count += 1);
            count
        };
        rows(table, buffer).map(width).min().map(|narrowest| narrowest.saturating_sub(table.names.len()))
    };
    buffer.fill_until(|buffer| {
        spare_cells(buffer).filter(|spare| *spare == 0 || rows(table, buffer).count() >= WIDE_ROWS)
    })?;
    table.spare_cells = spare_cells(buffer).unwrap_or(0);
    learn_backslash(table, buffer);
    Ok(())
}

/// A database writes NULL, ends its lines with LF alone and has a backslash only in its escapes.
pub(super) fn learn_backslash(table: &mut Table, buffer: &Buffer) {
    if table.backslash.is_some() {
        return;
    }
    let (mut has_null, mut is_text, mut arena) = (false, false, Bump::new());
    for row in rows(table, buffer) {
        is_text |= row.ends_with(b"\r");
        row::split(row, table.separator, true, |range, _| {
            let cell = String::from_utf8_lossy(&row[range]);
            let is_null = matches!(&*cell, "NULL" | "\\N");
            has_null |= is_null;
            is_text |= !is_null && cell.contains('\\') && unescape(&cell, &arena).is_none();
        });
        arena.reset();
    }
    table.backslash = if is_text { Some(Backslash::Text) } else { has_null.then_some(Backslash::Escape) };
}

/// The first records that are wholly at hand, each with its line end.
fn rows<'a>(table: &Table, buffer: &'a Buffer) -> impl Iterator<Item = &'a [u8]> {
    let mut rest = buffer.rest();
    let next = move || {
        let length = row::split(rest, table.separator, buffer.at_end(), |_, _| {}).filter(|length| *length > 0)?;
        rest.split_off(..length)
    };
    std::iter::from_fn(next).take(limits::SURVEY_RECORDS).filter(|row| !table.is_filler(row.trim_ascii_end()))
}
