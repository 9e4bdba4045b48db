//! The rules that decide, from the evidence, how a table writes null, quotes and backslashes.
//! docs/input.md and docs/values.md state the same rules for users.

use super::evidence::Evidence;
use super::table::{MYSQL_NULL, NullStyle, POSTGRES_NULL, Reading, SET_BACKSLASH, Table};
use crate::error::{Error, Result, error};
use crate::value::Backslash;

/// Sets the table's style. It is an error if the evidence fits both CSV and a database text format.
pub(super) fn decide(seen: &Evidence, table: &mut Table) -> Result<()> {
    table.backslash = match seen.backslash_setting {
        Some(setting) => Some(setting),
        None => backslash(seen, table)?,
    };
    if seen.plain_header && table.backslash == Some(Backslash::Escape) {
        // A table of one column has not shown its separator.
        table.separator = b'\t';
    }
    table.has_bare_cells |= seen.bare_cell;
    table.null_style = null_style(seen, table);
    Ok(())
}

/// Returns `None` if the table does not show what a backslash is.
fn backslash(seen: &Evidence, table: &Table) -> Result<Option<Backslash>> {
    if seen.plain_header && is_database_text(seen, table)? {
        return Ok(Some(Backslash::Escape));
    }
    // COPY and INTO OUTFILE also write `\N` with other separators, and then have other escapes.
    let may_have_other_escapes = seen.postgres_null.bare
        && table.is_null_word(POSTGRES_NULL.as_bytes())
        && !matches!(proved_nulls(seen)[..], ["" | MYSQL_NULL]);
    let may_be_batch = seen.plain_header || (table.separator == b'\t' && seen.has_null_word());
    if may_have_other_escapes || (may_be_batch && !seen.plain_backslash) {
        return Ok(None);
    }
    Ok(Some(Backslash::Text))
}

/// Whether a table with a plain header was written by `COPY` as text or by `mysql --batch`.
fn is_database_text(seen: &Evidence, table: &Table) -> Result<bool> {
    let fits_mysql = !seen.plain_backslash && !seen.postgres_escape;
    let is_quoted_like_csv = seen.needed_quotes && !seen.loose_quote;
    if is_quoted_like_csv {
        let may_be_mysql = seen.mysql_null.bare && fits_mysql && !seen.protecting_quotes;
        if (may_be_mysql || seen.postgres_null.bare) && proved_nulls(seen).is_empty() {
            return Err(in_doubt(
                "it has a database's word for null, and quotes as CSV has",
            ));
        }
        return Ok(false);
    }

    let has_database_marks = seen.has_null_word() || seen.cr_in_cell;
    // A database's rows are all whole, so a short one is the rest of a cell in the row above.
    if has_database_marks && seen.short_row && !table.header.ends_with('\t') {
        return Err(error!(
            Input,
            "a row has too few cells, so a cell may have a line break, as with mysql --raw and \
             INTO OUTFILE; export with mysql --batch, or to read the rows as they stand, \
             {SET_BACKSLASH}"
        ));
    }
    if has_database_marks && (seen.postgres_null.bare || fits_mysql) {
        if seen.cr_at_row_end {
            return Err(in_doubt(
                "a row ends in a CR that may be text, since the header does not",
            ));
        }
        if seen.empty.quoted && !seen.postgres_null.bare && !seen.escape {
            return Err(in_doubt(r#"the cell "" may be two quotes or empty text"#));
        }
        return Ok(true);
    }
    if seen.joining_quotes {
        return Err(in_doubt(JOINING_QUOTES));
    }
    Ok(false)
}

pub(super) const JOINING_QUOTES: &str =
    "a quote may be text, or may start a cell that goes on past a tab or a line break";

pub(super) fn in_doubt(cause: &str) -> Error {
    error!(
        Input,
        "{cause}; {SET_BACKSLASH}, for a database text format or for CSV with tabs"
    )
}

pub(super) fn null_style(seen: &Evidence, table: &Table) -> NullStyle {
    if seen.has_null_setting {
        let is_database_word = table.nulls == [MYSQL_NULL] || table.nulls == [POSTGRES_NULL];
        if is_database_word || table.is_database_text() {
            return NullStyle::Words;
        }
        return NullStyle::Any;
    }
    if table.is_database_text() {
        if seen.postgres_null.bare {
            return NullStyle::Only(POSTGRES_NULL.to_owned());
        }
        return NullStyle::Words;
    }
    let bare_spellings = seen
        .spellings()
        .iter()
        .filter(|(_, spelling)| spelling.bare)
        .count();
    match proved_nulls(seen)[..] {
        [null] => NullStyle::Only(null.to_owned()),
        [] if bare_spellings > 1 => NullStyle::Unclear,
        _ => NullStyle::Any,
    }
}

/// The spellings that stand both with and without quotes. A writer does that to tell text from
/// null.
fn proved_nulls(seen: &Evidence) -> Vec<&'static str> {
    // In COPY's text format, a quote is part of the text and proves nothing.
    if seen.postgres_null.bare && seen.loose_quote {
        return Vec::new();
    }
    let mut proved = Vec::new();
    for (text, spelling) in seen.spellings() {
        if spelling.bare && spelling.quoted {
            proved.push(text);
        }
    }
    proved
}

/// Whether a cell has been seen whose meaning may change with the rows that follow it.
///
/// An empty cell in CSV is left out. It is so common that every pipe would wait.
pub(super) fn is_open(seen: &Evidence, table: &Table) -> bool {
    let has_open_null = !seen.has_null_setting && seen.has_null_word();
    let has_open_quotes = seen.quoted_null && !table.quotes_mark_text();
    let has_backslash = seen.escape
        || seen.plain_backslash
        || (seen.postgres_null.bare && !table.is_null_word(POSTGRES_NULL.as_bytes()));
    let has_open_backslash = has_backslash && seen.backslash_setting.is_none();
    if has_open_null || has_open_quotes || has_open_backslash || seen.blank_row {
        return true;
    }
    if !seen.may_be_database_text() {
        return false;
    }
    let has_quote = seen.quoted_cell || seen.loose_quote;
    let has_cr = seen.cr_in_cell || seen.cr_at_row_end;
    let has_open_empty_cell = seen.empty.bare && !table.is_null_word(b"");
    let may_have_text_separator = seen.long_row && table.has_one_column();
    has_quote || has_cr || has_open_empty_cell || may_have_text_separator
}

/// Fails if one of the `cells` that are read in the style of `used` means something else in the
/// style of `revised`, which more rows have led to.
pub(super) fn check_revision(cells: &Evidence, used: &Table, revised: &Table) -> Result<()> {
    let changes_null = changes_null(cells, used, revised);
    let changes_format = used.is_database_text() != revised.is_database_text()
        && (changes_null || cells.quoted_cell || cells.cr_in_cell || cells.blank_row);
    // While the meaning of a backslash is not known, a cell that may have an escape is refused.
    let changes_escapes =
        cells.escape && used.backslash.is_some() && used.backslash != revised.backslash;
    if changes_format || changes_escapes {
        return Err(in_doubt(
            "the rows up to here do not agree on whether this is a database text format, \
             so earlier ones may have been misread",
        ));
    }
    if changes_null {
        return Err(error!(
            Input,
            "the table spells null in more than one way, which its first rows did not show, so \
             they may have been misread; set input.null_values or --null-values to the spelling \
             that is null: NULL, \\N, or '' for an empty cell"
        ));
    }
    let changes_quotes = used.quotes_mark_text() != revised.quotes_mark_text();
    if changes_quotes && (cells.quoted_null || cells.blank_row) {
        return Err(error!(
            Input,
            "the first rows quote every cell, so \"\" is read as null, but a later cell has no \
             quotes, so it may be text; move a row with an unquoted cell to the top"
        ));
    }
    Ok(())
}

fn changes_null(cells: &Evidence, used: &Table, revised: &Table) -> bool {
    // Such a table's records are sent only if the spelling of null makes no difference to them.
    if used.null_style == NullStyle::Unclear {
        return false;
    }
    for (text, spelling) in cells.spellings() {
        let may_be_null = text.is_empty() || used.is_null_word(text.as_bytes());
        if !spelling.bare || !may_be_null {
            continue;
        }
        for reading in [Reading::First, Reading::Second] {
            if used.is_bare_text(text, reading) != revised.is_bare_text(text, reading) {
                return true;
            }
        }
    }
    false
}
