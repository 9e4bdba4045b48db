//! Recognises the layouts that database clients print for people to read.
//!
//! They pad, wrap and cut cells, and show null as empty text or as a word, so they cannot carry a table's values.

use super::row::{self, Dialect};
use crate::error::{Error, Result, error};

const PSQL: &str = "psql's layout";
const PSQL_EXPORT: &str = r"\copy (...) TO 'file' WITH (FORMAT csv, HEADER)";
const MYSQL_EXPORT: &str = "mysql --batch";
const SQLCMD_EXPORT: &str = "FOR JSON PATH, or Export-Csv";

/// What follows the number in `(3 rows)`, as psql and sqlcmd write it.
const ROW_WORDS: [&str; 13] = [
    "row",
    "rows",
    "Zeile",
    "Zeilen",
    "ligne",
    "lignes",
    "fila",
    "filas",
    "riga",
    "righe",
    "row affected",
    "rows affected",
    "row(s) affected",
];

fn refusal(sign: &str, layout: &str, export: &str) -> Error {
    error!(
        Input,
        "{sign} shows {layout} for the screen, which cannot carry a table's values; export with {export}"
    )
}

/// Refuses a line, at or above a table's header, that only such a layout has.
pub(super) fn check_heading(line: &str) -> Result<()> {
    let line = line.trim();
    let is_only = |marks: &str| !line.is_empty() && line.chars().all(|c| marks.contains(c));
    let starts_with = |start: &str| {
        line.get(..start.len())
            .is_some_and(|found| found.eq_ignore_ascii_case(start))
    };
    let either_export = || format!("{MYSQL_EXPORT}, or psql's {PSQL_EXPORT}");
    if is_only("-+") && line.starts_with("+-") {
        Err(refusal("the box", "a client's layout", &either_export()))
    } else if (is_only("-+") && line.contains("-+-"))
        || (is_only("─┼┌┬┐═╪") && line.contains(['┼', '┌', '╪']))
    {
        Err(refusal("the rule", PSQL, PSQL_EXPORT))
    } else if is_only("- ") && line.starts_with("--") && line.contains("- -") {
        Err(refusal("the rule", "sqlcmd's layout", SQLCMD_EXPORT))
    } else if line.starts_with("-[ RECORD ") || line.starts_with("─[ RECORD ") {
        Err(refusal("the heading", PSQL, PSQL_EXPORT))
    } else if line.starts_with("***") && line.contains(" 1. row *") {
        Err(refusal("the heading", "mysql's layout", MYSQL_EXPORT))
    } else if starts_with("<?xml") || starts_with("<table") {
        Err(error!(
            Input,
            "it is XML or HTML, not JSON or a plain table; export with {}",
            either_export()
        ))
    } else {
        Ok(())
    }
}

/// Whether the line just below the header is a rule, as in Markdown. One that a client drew is refused.
pub(super) fn is_rule(line: &str, header: &str, separator: u8) -> Result<bool> {
    check_heading(line)?;
    let dialect = Dialect::csv(separator);
    let (cells, names) = (
        row::texts(line.as_bytes(), dialect),
        row::texts(header.as_bytes(), dialect),
    );
    let is_markdown = separator == b'|' && line.starts_with('|');
    let underlines = |(cell, name): (&String, &String)| {
        cell.bytes().all(|byte| byte == b'-') && cell.len() == name.chars().count()
    };
    if !is_markdown && cells.len() == names.len() && cells.iter().zip(&names).all(underlines) {
        let export = format!("psql's {PSQL_EXPORT}, or for sqlcmd with {SQLCMD_EXPORT}");
        return Err(refusal(
            "the rule under the header",
            "a client's layout",
            &export,
        ));
    }
    let is_stroke = |cell: &str| {
        cell.bytes().all(|byte| b"-=:".contains(&byte)) && (cell.len() >= 3 || is_markdown)
    };
    let mut strokes = cells
        .iter()
        .map(|cell| cell.trim())
        .filter(|cell| !cell.is_empty())
        .peekable();
    Ok(strokes.peek().is_some() && strokes.all(is_stroke))
}

/// Refuses a line such as `(3 rows)`.
#[inline]
pub(super) fn check_row_count(line: &[u8]) -> Result<()> {
    let [b'(', count @ .., b')'] = line.trim_ascii_end() else {
        return Ok(());
    };
    let Some((number, words)) = str::from_utf8(count)
        .ok()
        .and_then(|count| count.split_once(' '))
    else {
        return Ok(());
    };
    if number.parse::<u64>().is_err() || !ROW_WORDS.contains(&words) {
        return Ok(());
    }
    let sign = format!("the line `({number} {words})`");
    if words.ends_with("affected") {
        return Err(refusal(&sign, "sqlcmd's layout", SQLCMD_EXPORT));
    }
    Err(refusal(&sign, PSQL, PSQL_EXPORT))
}

/// Refuses a file whose last bytes are a line with a row count.
pub(super) fn check_tail(tail: &[u8]) -> Result<()> {
    // Without its zeros, a row count in UTF-16 is ASCII.
    let tail: Vec<u8> = tail.iter().copied().filter(|byte| *byte != 0).collect();
    let last_line = tail
        .trim_ascii_end()
        .rsplit(|byte| b"\r\n".contains(byte))
        .next();
    check_row_count(last_line.unwrap_or_default())
}
