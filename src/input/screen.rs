//! Recognises the layouts that database clients print for people to read.
//!
//! They pad, wrap and cut cells, and show null as empty text or as a word, so they cannot carry a
//! table's values.

use super::row::{self, Dialect};
use crate::error::{Error, Result, error};

const PSQL: &str = "psql's layout";
const PSQL_EXPORT: &str = r"\copy (...) TO 'file' WITH (FORMAT csv, HEADER)";
const MYSQL_EXPORT: &str = "mysql --batch";
const SQLCMD_EXPORT: &str = "FOR JSON PATH, or Export-Csv";

/// What follows the number in `(3 rows)`, as psql and sqlcmd write it.
const ROW_WORDS: &str = "row,rows,row affected,rows affected,row(s) affected,Zeile,Zeilen,ligne,\
    lignes,fila,filas,riga,righe,rij,rijen,rad,rader,linha,linhas,registro,registros,wiersz,\
    wiersze,wierszy,řádka,řádky,řádek,satır,строка,строки,строк,рядок,рядки,рядків,行,行记录";

fn refusal(sign: &str, layout: &str, export: &str) -> Error {
    error!(
        Input,
        "{sign} shows {layout} for the screen, which cannot carry a table's values; \
         export with {export}"
    )
}

/// Refuses a line, at or above a table's header, that only such a layout has.
pub(super) fn check_heading(line: &str) -> Result<()> {
    let line = line.trim();
    let is_only = |marks: &str| !line.is_empty() && line.chars().all(|c| marks.contains(c));
    let is_box = is_only("-+") && line.starts_with("+-");
    let is_ascii_rule = is_only("-+") && line.contains("-+-");
    let is_unicode_rule = is_only("─┼┌┬┐═╪") && line.contains(['┼', '┌', '╪']);
    let is_spaced_rule = is_only("- ") && line.starts_with("--") && line.contains("- -");
    let is_markup = ["<?xml", "<table"].iter().any(|tag| {
        let start = line.get(..tag.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(tag))
    });
    let either_export = || format!("{MYSQL_EXPORT}, or psql's {PSQL_EXPORT}");
    if is_box {
        Err(refusal("the box", "a client's layout", &either_export()))
    } else if is_ascii_rule || is_unicode_rule {
        Err(refusal("the rule", PSQL, PSQL_EXPORT))
    } else if is_spaced_rule {
        Err(refusal("the rule", "sqlcmd's layout", SQLCMD_EXPORT))
    } else if line.starts_with("-[ RECORD ") || line.starts_with("─[ RECORD ") {
        Err(refusal("the heading", PSQL, PSQL_EXPORT))
    } else if line.starts_with("***") && line.contains(" 1. row *") {
        Err(refusal("the heading", "mysql's layout", MYSQL_EXPORT))
    } else if is_markup {
        Err(error!(
            Input,
            "it is XML or HTML, not JSON or a plain table; export with {}",
            either_export()
        ))
    } else {
        Ok(())
    }
}

/// Whether the line just below the header is a rule, as in Markdown. A rule that a database client
/// drew is refused.
pub(super) fn is_rule(line: &str, header: &str, separator: u8) -> Result<bool> {
    check_heading(line)?;
    let dialect = Dialect::csv(separator);
    let cells = row::texts(line.as_bytes(), dialect);
    let names = row::texts(header.as_bytes(), dialect);
    let is_markdown = separator == b'|' && line.starts_with('|');
    let underlines: Vec<String> = names
        .iter()
        .map(|name| "-".repeat(name.chars().count()))
        .collect();
    let is_underline = cells
        .iter()
        .map(|cell| cell.replace('─', "-"))
        .eq(underlines);
    if !is_markdown && is_underline {
        let export = format!("psql's {PSQL_EXPORT}, or for sqlcmd with {SQLCMD_EXPORT}");
        return Err(refusal(
            "the rule under the header",
            "a client's layout",
            &export,
        ));
    }
    // A line that could be a row is one: it has a quote, an empty cell, or only one column.
    if line.contains('"') || (names.len() == 1 && !is_markdown) || cells.len() != names.len() {
        return Ok(false);
    }
    let is_stroke = |cell: &str| {
        if separator == b'|' {
            cell.contains('-')
                && cell.trim_matches([':', '-']).is_empty()
                && (cell.len() >= 3 || is_markdown)
        } else {
            cell.len() >= 3
                && (cell.trim_matches('-').is_empty() || cell.trim_matches('=').is_empty())
        }
    };
    let fits = |(cell, name): (&String, &String)| {
        is_stroke(cell.trim()) || (cell.trim().is_empty() && name.trim().is_empty())
    };
    Ok(cells.iter().zip(&names).all(fits))
}

/// Refuses a line such as `(3 rows)`.
#[inline]
pub(super) fn check_row_count(line: &[u8]) -> Result<()> {
    let [b'(', count @ .., b')'] = line.trim_ascii_end() else {
        return Ok(());
    };
    let count = String::from_utf8_lossy(count);
    let Some((number, words)) = count.split_once(' ') else {
        return Ok(());
    };
    if number.parse::<u64>().is_err() || !ROW_WORDS.split(',').any(|known| known == words) {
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
