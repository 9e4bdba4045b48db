//! Finds a table's header and separator.
//!
//! The header is the first line that has the columns which the template reads. The lines above it
//! are a title, unless they look like rows.

use foldhash::HashSet;

use super::buffer::Buffer;
use super::columns::{self, Columns};
use super::first_rows::{MYSQL_NULL, POSTGRES_NULL};
use super::row::{self, Dialect, Quoting, Scan};
use super::table::Table;
use super::{NOT_UTF8, screen};
use crate::error::{Result, error};
use crate::limits;
use crate::support::names::{excerpt, fold};
use crate::value::InputSettings;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// The lines in which the header is looked for.
const SEARCH_LINES: usize = 100;
/// The same, for a template that names no column.
const SEARCH_LINES_WITHOUT_NAMES: usize = 10;

pub(super) struct Header {
    pub table: Table,
    pub ends_in_lf: bool,
    /// The lines of the title, and the rule under the header.
    pub lines_passed_over: u64,
}

/// One line, read with one separator.
struct Candidate {
    /// The bytes of text in front of it.
    position: u64,
    separator: u8,
    cells: Vec<String>,
    /// How many of its cells are not empty.
    filled: usize,
    /// How many of the wanted columns it has.
    found: usize,
    /// It has all that a header needs.
    is_complete: bool,
}

impl Candidate {
    fn is_better_than(&self, other: &Candidate) -> bool {
        self.found > other.found || (self.found == other.found && self.filled > other.filled)
    }
}

/// Leaves the buffer at the table's first row.
pub(super) fn find(
    buffer: &mut Buffer,
    settings: &InputSettings,
    columns: &Columns,
) -> Result<Header> {
    buffer.pin(None);
    let found = Search::new(columns).run(buffer);
    buffer.rewind();
    let found =
        found?.ok_or_else(|| error!(Input, "it is neither JSON nor a table with a header"))?;
    let dialect = Dialect::csv(found.separator);

    let title_length = (found.position - buffer.position()) as usize;
    let title = buffer.rest()[..title_length].to_vec();
    buffer.take(title_length, false);
    let line = buffer.line();
    let names =
        columns::name_columns(&found.cells, columns).map_err(|cause| cause.at_line(line))?;
    check_title(&title, &found, columns).map_err(|cause| cause.at_line(line))?;

    let mut has_bare_cells = false;
    let length = row::split(buffer.rest(), dialect, |range, quoting| {
        has_bare_cells |= quoting != Quoting::Quoted && !range.is_empty();
    });
    let ends_in_lf = buffer.rest()[..length].ends_with(b"\n");
    let text = buffer.take(length, false);
    let text = String::from_utf8(buffer.get(text).to_vec())
        .map_err(|_| error!(Input, "the header {NOT_UTF8}").at_line(line))?;
    let has_rule = take_rule(buffer, &text, found.separator)?;

    let table = Table {
        separator: found.separator,
        names,
        header: text,
        padded: is_padded(&found.cells),
        all_named: columns.is_read_whole,
        nulls: settings
            .null_values
            .clone()
            .unwrap_or_else(|| vec![MYSQL_NULL.into(), POSTGRES_NULL.into()]),
        has_bare_cells,
        backslash: settings.backslash,
        ..Table::default()
    };
    Ok(Header {
        table,
        ends_in_lf,
        lines_passed_over: line - 1 + u64::from(has_rule),
    })
}

/// Passes the line under the header if it is a rule.
fn take_rule(buffer: &mut Buffer, header: &str, separator: u8) -> Result<bool> {
    let Some(length) = buffer.wait_for_line()? else {
        return Ok(false);
    };
    let line = String::from_utf8_lossy(&buffer.rest()[..length]);
    let is_rule =
        screen::is_rule(&line, header, separator).map_err(|cause| cause.at_line(buffer.line()))?;
    if is_rule {
        buffer.take(length, true);
    }
    Ok(is_rule)
}

/// A space after one name is a slip; after or before all of them, or at the line's end, it is a style.
fn is_padded(cells: &[String]) -> bool {
    let is_spaced = |cell: &&String| cell.trim() != *cell;
    let names: Vec<&String> = cells.iter().filter(|cell| !cell.is_empty()).collect();
    names.len() > 1 && (names[1..].iter().all(is_spaced) || names.last().is_some_and(is_spaced))
}

fn count_filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// Refuses the lines above the header if one of them may be a row, which would be lost.
fn check_title(title: &[u8], header: &Candidate, columns: &Columns) -> Result<()> {
    let title = String::from_utf8_lossy(title).replace("\r\n", "\n");
    let lines = title
        .split_terminator(['\n', '\r'])
        .filter(|line| separator_hint(line).is_none());
    let lines: Vec<Vec<String>> = lines
        .map(|line| row::texts(line.as_bytes(), Dialect::csv(header.separator)))
        .collect();
    let is_blank = |cells: &&Vec<String>| count_filled(cells) == 0;

    let suspect = if !columns.wanted.is_empty() {
        let is_like_row = |cells: &&Vec<String>| {
            cells.len() == header.cells.len()
                && 2 * count_filled(cells) > header.filled
                && !cells[0].starts_with('#')
        };
        // A line such as `Operator,Ada` is as wide as a narrow table, so there a blank line may set it apart.
        let is_near = |cells: &&Vec<String>| header.filled > 2 || !is_blank(cells);
        lines.iter().rev().take_while(is_near).find(is_like_row)
    } else if columns.is_read_whole {
        // With no names to go by, a title is one line that is set apart, by a blank line or by its empty cells.
        let mut texts = lines.iter().filter(|cells| !is_blank(cells));
        let is_set_apart = lines
            .last()
            .is_some_and(|last| is_blank(&last) || last.len() > 1);
        texts.nth(usize::from(is_set_apart))
    } else {
        None
    };
    let Some(cells) = suspect else { return Ok(()) };
    Err(error!(
        Input,
        "this looks like the header, but `{}` above it may be part of the table; put the header on the first line",
        excerpt(&cells.join(&char::from(header.separator).to_string()))
    ))
}

/// The separator that a spreadsheet's `sep=;` line names.
fn separator_hint(line: &str) -> Option<u8> {
    let line = line.trim_ascii_end();
    let (start, rest) = line.strip_prefix('"').unwrap_or(line).split_at_checked(4)?;
    match rest.bytes().next() {
        _ if !start.eq_ignore_ascii_case("sep=") => None,
        None | Some(b'"' | b'\t') => Some(b'\t'),
        Some(byte) => byte.is_ascii_punctuation().then_some(byte),
    }
}

struct Search<'a> {
    columns: &'a Columns,
    wanted: HashSet<String>,
    separators: Vec<u8>,
}

impl<'a> Search<'a> {
    fn new(columns: &'a Columns) -> Self {
        Search {
            columns,
            wanted: columns.folded(),
            separators: SEPARATORS.to_vec(),
        }
    }

    /// The header, or else the line that comes nearest, to name the columns that it lacks.
    fn run(&mut self, buffer: &mut Buffer) -> Result<Option<Candidate>> {
        let Some(mut best) = self.next_line(buffer)? else {
            return Ok(None);
        };
        if self.wanted.is_empty() && best.filled > 1 {
            return Ok(Some(best));
        }
        let most = if self.wanted.is_empty() {
            SEARCH_LINES_WITHOUT_NAMES
        } else {
            SEARCH_LINES
        };
        for _ in 1..most {
            // A lone word may be a title that happens to be the only wanted name. The next line shows that.
            if best.is_complete && best.filled > 1 {
                break;
            }
            let Some(next) = self.next_line(buffer)? else {
                break;
            };
            let is_better = next.is_better_than(&best);
            if best.is_complete && !(next.is_complete && is_better) {
                break;
            }
            // Two wanted names with a row below them are a header, even if a fuller one comes later.
            if best.found >= 2
                && !is_better
                && next.separator == best.separator
                && next.cells.len() >= best.filled
            {
                break;
            }
            if is_better || next.is_complete {
                best = next;
            }
        }
        Ok(Some(best))
    }

    /// Passes the next line that has any text, and returns it as read with the separator that suits it best.
    fn next_line(&mut self, buffer: &mut Buffer) -> Result<Option<Candidate>> {
        while buffer.pinned_bytes() <= limits::RECORD_BYTES
            && let Some(length) = buffer.wait_for_line()?
        {
            let line = String::from_utf8_lossy(&buffer.rest()[..length]);
            screen::check_heading(&line).map_err(|cause| cause.at_line(buffer.line()))?;
            let candidate = match separator_hint(&line) {
                Some(separator) => {
                    self.separators = vec![separator];
                    None
                }
                None if line.trim().is_empty() => None,
                None => self.best_reading(buffer)?,
            };
            buffer.take(length, true);
            if candidate.is_some() {
                return Ok(candidate);
            }
        }
        Ok(None)
    }

    /// `None` for a line of empty cells.
    fn best_reading(&self, buffer: &mut Buffer) -> Result<Option<Candidate>> {
        let mut best: Option<Candidate> = None;
        for &separator in &self.separators {
            let (dialect, mut scan) = (Dialect::csv(separator), Scan::default());
            buffer.fill_until(|buffer| {
                row::measure(buffer.rest(), dialect, buffer.at_end(), &mut scan)
            })?;
            let cells = row::texts(buffer.rest(), dialect);
            let filled = count_filled(&cells);
            if filled == 0 {
                return Ok(None);
            }
            let names: HashSet<String> = cells
                .iter()
                .map(|cell| fold(cell))
                .filter(|name| self.wanted.contains(name))
                .collect();
            let is_complete =
                !names.is_empty() && columns::missing(self.columns, &names).is_empty();
            let position = buffer.position();
            let candidate = Candidate {
                position,
                separator,
                cells,
                filled,
                found: names.len(),
                is_complete,
            };
            if best
                .as_ref()
                .is_none_or(|best| candidate.is_better_than(best))
            {
                best = Some(candidate);
            }
        }
        Ok(best)
    }
}
