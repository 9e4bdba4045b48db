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
    buffer.pin(None);
    let waited = wait_for_style(table, buffer);
    buffer.rewind();
    waited?;
    table.spare_cells = rows(table, buffer).map(|row| spare_cells(table, row)).min().unwrap_or(0);
    learn_backslash(table, buffer);
    Ok(())
}

/// Reads until a row is no wider than the header, or enough of them are.
fn wait_for_style(table: &Table, buffer: &mut Buffer) -> Result<()> {
    let mut wide = 0;
    while wide < WIDE_ROWS
        && buffer.pinned_bytes() <= limits::RECORD_BYTES
        && let Some(length) = row::wait_for(buffer, table.separator)?
    {
        let row = buffer.take(length, false);
        match buffer.get(row) {
            row if table.is_filler(row.trim_ascii_end()) => {}
            row if spare_cells(table, row) == 0 => break,
            _ => wide += 1,
        }
    }
    Ok(())
}

fn spare_cells(table: &Table, row: &[u8]) -> usize {
    let mut count = 0usize;
    row::split(row, table.separator, true, |_, _| count += 1);
    count.saturating_sub(table.names.len())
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
