//! Tells JSON Lines, other JSON and tables apart by their first lines.

use bumpalo::Bump;

use super::buffer::Buffer;
use super::columns::Columns;
use crate::error::{Result, error};
use crate::support::names::fold;
use crate::value::json;

pub(super) enum Format {
    /// JSON Lines.
    Lines,
    /// A JSON array, or JSON values one after another.
    Stream,
    Table,
}

/// Looks at the start of the input, and takes none of it.
pub(super) fn format(buffer: &mut Buffer, columns: &Columns) -> Result<Format> {
    let Some(start) = find_byte(buffer, 0, |byte| !byte.is_ascii_whitespace())? else {
        return Ok(Format::Lines);
    };
    if buffer.rest()[start] == b'[' && is_array_of_records(buffer, start, columns)? {
        return Ok(Format::Stream);
    }
    let first = Line::at(buffer, start)?;
    check_is_text(&first.text)?;

    let is_object = first.text.starts_with('{');
    let must_be_json = is_object || columns.not_a_table;
    match json::parse(&first.text, &Bump::new()) {
        Err(error) if error.is_syntax => {
            let has_next_object = first.text[error.offset..].starts_with('{');
            let opens_list = first.text.trim_end().ends_with('[');
            if is_object && (has_next_object || opens_list) {
                return Ok(Format::Stream);
            }
        }
        _ if must_be_json || !may_be_header(&first.text, columns) => return Ok(Format::Lines),
        _ => {}
    }
    if !must_be_json && columns.folded().contains(&fold(&first.text)) {
        return Ok(Format::Table);
    }
    if let Some(format) = format_of_second_line(buffer, first.end)? {
        return Ok(format);
    }
    Ok(if must_be_json {
        Format::Stream
    } else {
        Format::Table
    })
}

/// Whether the `[` at `start` opens an array of records. It may also open a record that is a
/// list, or a table's title.
fn is_array_of_records(buffer: &mut Buffer, start: usize, columns: &Columns) -> Result<bool> {
    if columns.are_lists {
        return Ok(false);
    }
    let Some(next) = find_byte(buffer, start + 1, |byte| !byte.is_ascii_whitespace())? else {
        return Ok(true);
    };
    Ok(columns.wanted.is_empty() || b"{[]\"".contains(&buffer.rest()[next]))
}

fn check_is_text(first_line: &str) -> Result<()> {
    if first_line.chars().take(4).any(|c| c == '\0') {
        return Err(error!(
            Input,
            "it is not text, or is UTF-16 with no byte order mark; \
             for that, set input.encoding or --encoding"
        ));
    }
    Ok(())
}

/// Whether a line of JSON that is not an object could be the header of a table with one column.
fn may_be_header(line: &str, columns: &Columns) -> bool {
    !columns.wanted.is_empty() || (columns.are_objects && line.starts_with('"'))
}

/// The format of JSON whose first line is broken, if its second line shows one.
fn format_of_second_line(buffer: &mut Buffer, first_end: usize) -> Result<Option<Format>> {
    let Some(start) = find_byte(buffer, first_end, |byte| !b"\r\n".contains(byte))? else {
        return Ok(None);
    };
    if !b"{[".contains(&buffer.rest()[start]) {
        return Ok(None);
    }
    let second = Line::at(buffer, start)?.text;
    if second.starts_with('{') && json::parse(&second, &Bump::new()).is_ok() {
        return Ok(Some(Format::Lines));
    }
    // A lone bracket shows other JSON under a comment, which its parser will report.
    if second.trim_end().len() == 1 {
        return Ok(Some(Format::Stream));
    }
    Ok(None)
}

/// Waits for the first wanted byte at or after `start`, and returns its position.
fn find_byte(
    buffer: &mut Buffer,
    start: usize,
    is_wanted: fn(&u8) -> bool,
) -> Result<Option<usize>> {
    let found = buffer.fill_until(|buffer| buffer.rest()[start..].iter().position(is_wanted))?;
    Ok(found.map(|offset| start + offset))
}

struct Line {
    text: String,
    end: usize,
}

impl Line {
    /// Waits for the line that begins at `start`.
    fn at(buffer: &mut Buffer, start: usize) -> Result<Line> {
        let mut scanned = start;
        let end = buffer.fill_until(|buffer| buffer.line_end(&mut scanned))?;
        let end = end.unwrap_or(scanned);
        Ok(Line {
            text: String::from_utf8_lossy(&buffer.rest()[start..end]).into_owned(),
            end,
        })
    }
}
