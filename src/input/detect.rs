//! Tells JSON Lines, other JSON and tables apart by their first lines.

use bumpalo::Bump;

use super::Columns;
use super::buffer::Buffer;
use crate::error::{Result, error};
use crate::value::json;

pub(super) enum Form {
    Lines,
    /// An array, or values end to end.
    Stream,
    Table,
}

pub(super) fn form(buffer: &mut Buffer, columns: &Columns) -> Result<Form> {
    let start = buffer.fill_until(|buffer| {
        buffer
            .rest()
            .iter()
            .position(|byte| !byte.is_ascii_whitespace())
    })?;
    let Some(start) = start else {
        return Ok(Form::Lines);
    };
    if buffer.rest()[start] == b'[' && !columns.are_lists {
        // A table's title may start with a bracket too.
        let inner = buffer.fill_until(|buffer| {
            buffer.rest()[start + 1..]
                .trim_ascii_start()
                .first()
                .copied()
        })?;
        if columns.wanted.is_empty() || inner.is_none_or(|byte| b"{[]\"".contains(&byte)) {
            return Ok(Form::Stream);
        }
    }
    let (first, end) = line_from(buffer, start)?;
    if first.starts_with("PK\x03\x04") || first.starts_with('\x1f') {
        return Err(error!(
            Input,
            "it is a workbook or a compressed file; save it as CSV, or unpack it"
        ));
    }
    if first.chars().take(4).any(|c| c == '\0') {
        return Err(error!(
            Input,
            "it is not text, or is UTF-16 with no byte order mark; for that, set input.encoding or --encoding"
        ));
    }
    let is_object = first.starts_with('{');
    match json::parse(&first, &Bump::new())
        .err()
        .filter(|error| error.is_syntax)
    {
        None if is_object || columns.not_a_table || is_plain_record(&first, columns) => {
            return Ok(Form::Lines);
        }
        Some(error)
            if is_object
                && (first[error.offset..].starts_with('{') || first.trim_end().ends_with('[')) =>
        {
            return Ok(Form::Stream);
        }
        _ => {}
    }
    // A whole object on the second line shows JSON Lines whose first line is broken.
    let second = buffer.fill_until(|buffer| {
        buffer.rest()[end..]
            .iter()
            .position(|byte| !b"\r\n".contains(byte))
    })?;
    if let Some(second) = second.filter(|second| b"{[".contains(&buffer.rest()[end + second])) {
        let (second, _) = line_from(buffer, end + second)?;
        if second.starts_with('{') && json::parse(&second, &Bump::new()).is_ok() {
            return Ok(Form::Lines);
        }
        // A lone bracket shows other JSON under a comment, which its parser will name.
        if second.trim_end().len() == 1 {
            return Ok(Form::Stream);
        }
    }
    Ok(if is_object || columns.not_a_table {
        Form::Stream
    } else {
        Form::Table
    })
}

/// Whether a line of JSON that is not an object is a record, and not the header of a table with one column.
fn is_plain_record(line: &str, columns: &Columns) -> bool {
    let may_be_header =
        !columns.wanted.is_empty() || (columns.are_objects && line.starts_with('"'));
    !may_be_header
}

/// The line that starts at `start`, and where it ends.
fn line_from(buffer: &mut Buffer, start: usize) -> Result<(String, usize)> {
    let mut scanned = start;
    let end = buffer
        .fill_until(|buffer| buffer.line_end(&mut scanned))?
        .unwrap_or(scanned);
    Ok((
        String::from_utf8_lossy(&buffer.rest()[start..end]).into_owned(),
        end,
    ))
}
