//! Finds a table's header and separator.
//!
//! The header is the first line that has the columns which the template reads. The lines above it
//! are a title, unless they look like rows.

use foldhash::HashSet;

use super::buffer::{Buffer, Extent};
use super::columns::Columns;
use super::layout::NOT_UTF8;
use super::row::{self, Dialect, Quoting, Scan};
use super::screen;
use super::table::{MYSQL_NULL, POSTGRES_NULL, Table};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::names::{excerpt, fold};
use crate::value::InputSettings;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// How many lines the header is looked for in.
pub(super) const SEARCH_LINES: usize = 100;
/// The same, for a template that names no column.
const SEARCH_LINES_WITHOUT_NAMES: usize = 10;

pub(super) struct Header {
    pub table: Table,
    /// The line that it starts on.
    #[cfg_attr(not(feature = "xlsx"), allow(dead_code))]
    pub line: u64,
    pub ends_in_lf: bool,
    /// The count of the title's lines, and the rule under the header.
    pub lines_passed_over: u64,
}

/// One line, read with one separator.
struct Candidate {
    /// Its position in the input.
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
        if self.found == other.found {
            self.filled > other.filled
        } else {
            self.found > other.found
        }
    }

    /// Whether this is a header with `next` for its first row, whatever fuller line comes later.
    fn heads(&self, next: &Candidate) -> bool {
        self.found >= 2
            && !next.is_better_than(self)
            && next.separator == self.separator
            && next.cells.len() >= self.filled
    }
}

/// Leaves the buffer at the table's first row. The `separator` is given if it is known.
pub(super) fn find(
    buffer: &mut Buffer,
    separator: Option<u8>,
    settings: &InputSettings,
    columns: &Columns,
) -> Result<Header> {
    buffer.pin(None);
    let found = Search::new(columns, separator).run(buffer);
    buffer.rewind();
    let Some(found) = found? else {
        return Err(error!(
            Input,
            "it is neither JSON nor a table with a header"
        ));
    };

    let title_length = (found.position - buffer.position()) as usize;
    let title = String::from_utf8_lossy(&buffer.rest()[..title_length]).into_owned();
    buffer.take(Extent::any_lines(title_length));
    let line = buffer.line();
    let at_line = |cause: Error| cause.at_line(line);
    let names = columns.match_header(&found.cells).map_err(at_line)?;
    check_title(&title, &found, columns).map_err(at_line)?;

    let dialect = Dialect::csv(found.separator);
    let mut has_bare_cells = false;
    let length = row::split(buffer.rest(), dialect, |range, quoting| {
        has_bare_cells |= quoting != Quoting::Quoted && !range.is_empty();
    });
    let ends_in_lf = buffer.rest()[..length].ends_with(b"\n");
    let range = buffer.take(Extent::any_lines(length));
    let Ok(text) = String::from_utf8(buffer.get(range).to_vec()) else {
        return Err(at_line(error!(Input, "the header {NOT_UTF8}")));
    };
    if columns.wanted.is_empty() {
        check_is_not_row(&text, found.separator).map_err(at_line)?;
    }
    let has_rule = take_rule(buffer, &text, found.separator)?;

    let nulls = match &settings.null_values {
        Some(words) => words.clone(),
        None => vec![MYSQL_NULL.to_owned(), POSTGRES_NULL.to_owned()],
    };
    let table = Table {
        separator: found.separator,
        names,
        header: text,
        padded: is_padded(&found.cells),
        all_named: columns.is_read_whole,
        nulls,
        has_bare_cells,
        backslash: settings.backslash,
        ..Table::default()
    };
    Ok(Header {
        table,
        line,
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
        buffer.take(Extent::one_line(length));
    }
    Ok(is_rule)
}

/// With no names to recognise a header by, refuses a line that starts with an id or a date.
fn check_is_not_row(header: &str, separator: u8) -> Result<()> {
    let first = header.split(char::from(separator)).next().unwrap_or(header);
    let is_digits_and_marks = |c: char| c.is_ascii_digit() || " +-.,/:".contains(c);
    if first.contains(|c: char| c.is_ascii_digit()) && first.chars().all(is_digits_and_marks) {
        return Err(error!(
            Input,
            "`{}` looks like a row, not a header; add a header, or if it is one, quote its \
             first name",
            excerpt(header)
        ));
    }
    Ok(())
}

/// Padding puts spaces beside the last name too. A space beside only an earlier one is a slip.
fn is_padded(cells: &[String]) -> bool {
    let names: Vec<&String> = cells.iter().filter(|cell| !cell.is_empty()).collect();
    match names[..] {
        [_, .., last] => last.trim() != last,
        _ => false,
    }
}

fn count_filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// Refuses the lines above the header if one of them may be a row, which would be lost.
fn check_title(title: &str, header: &Candidate, columns: &Columns) -> Result<()> {
    let mut lines = Vec::new();
    for line in title.replace("\r\n", "\n").split_terminator(['\n', '\r']) {
        if separator_hint(line).is_none() {
            lines.push(row::texts(line.as_bytes(), Dialect::csv(header.separator)));
        }
    }
    let suspect = if columns.wanted.is_empty() {
        line_beyond_title(&lines)
    } else {
        line_like_row(&lines, header).or_else(|| line_like_header(&lines, columns))
    };
    let Some(cells) = suspect else {
        return Ok(());
    };
    Err(error!(
        Input,
        "this looks like the header, but `{}` above it may be part of the table; \
         put the header on the first line",
        excerpt(&cells.join(&char::from(header.separator).to_string()))
    ))
}

/// The last of the lines that is as wide as the header and mostly filled.
fn line_like_row<'a>(lines: &'a [Vec<String>], header: &Candidate) -> Option<&'a Vec<String>> {
    let is_like_row = |cells: &&Vec<String>| {
        let is_comment = cells[0].starts_with('#');
        cells.len() == header.cells.len() && 2 * count_filled(cells) > header.filled && !is_comment
    };
    // A title such as `Operator,Ada` is as wide as a narrow table. One such line may stand above a
    // blank line.
    let is_set_apart = lines.last().is_some_and(|last| count_filled(last) == 0);
    let allowed = usize::from(is_set_apart && header.filled <= 2);
    lines.iter().rev().filter(is_like_row).nth(allowed)
}

/// The line just above the header, if it is the template's only column. It may be the real header.
fn line_like_header<'a>(lines: &'a [Vec<String>], columns: &Columns) -> Option<&'a Vec<String>> {
    let wanted = columns.folded();
    lines
        .last()
        .filter(|cells| wanted.len() == 1 && cells.len() == 1 && wanted.contains(&fold(&cells[0])))
}

/// With no names to go by, a title is one line that a blank line or its own empty cells set apart.
/// This returns the first line with text that is not that title.
fn line_beyond_title(lines: &[Vec<String>]) -> Option<&Vec<String>> {
    let last = lines.last()?;
    let is_set_apart = count_filled(last) == 0 || last.len() > 1;
    let mut with_text = lines.iter().filter(|cells| count_filled(cells) > 0);
    if is_set_apart {
        with_text.next();
    }
    with_text.next()
}

/// The separator that a spreadsheet's `sep=;` line names.
fn separator_hint(line: &str) -> Option<u8> {
    let line = line.trim_ascii_end();
    let (start, rest) = line.strip_prefix('"').unwrap_or(line).split_at_checked(4)?;
    if !start.eq_ignore_ascii_case("sep=") {
        return None;
    }
    match rest.bytes().next() {
        None | Some(b'"' | b'\t') => Some(b'\t'),
        Some(byte) if byte.is_ascii_punctuation() => Some(byte),
        Some(_) => None,
    }
}

/// The search for the header among an input's first lines.
struct Search<'a> {
    columns: &'a Columns,
    wanted: HashSet<String>,
    separators: Vec<u8>,
    is_separator_known: bool,
}

impl<'a> Search<'a> {
    fn new(columns: &'a Columns, separator: Option<u8>) -> Self {
        Search {
            columns,
            wanted: columns.folded(),
            separators: separator.map_or(SEPARATORS.to_vec(), |known| vec![known]),
            is_separator_known: separator.is_some(),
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
            // A lone word may be a title that happens to be the only wanted name, so the search
            // goes on for one more line.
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
            if best.heads(&next) {
                break;
            }
            if is_better || next.is_complete {
                best = next;
            }
        }
        Ok(Some(best))
    }

    /// Passes the next line that has any text, and returns its best reading.
    fn next_line(&mut self, buffer: &mut Buffer) -> Result<Option<Candidate>> {
        while buffer.pinned_bytes() <= limits::RECORD_BYTES
            && let Some(length) = buffer.wait_for_line()?
        {
            let line = String::from_utf8_lossy(&buffer.rest()[..length]);
            screen::check_heading(&line).map_err(|cause| cause.at_line(buffer.line()))?;
            let candidate = match separator_hint(&line) {
                Some(_) if self.is_separator_known => None,
                Some(separator) => {
                    self.separators = vec![separator];
                    None
                }
                None if line.trim().is_empty() => None,
                None => self.best_reading(buffer)?,
            };
            buffer.take(Extent::one_line(length));
            if candidate.is_some() {
                return Ok(candidate);
            }
        }
        Ok(None)
    }

    /// The next line as read with the separator that suits it best, unless its cells are empty.
    fn best_reading(&self, buffer: &mut Buffer) -> Result<Option<Candidate>> {
        let mut best: Option<Candidate> = None;
        for &separator in &self.separators {
            let candidate = self.reading(buffer, separator)?;
            if candidate.filled == 0 {
                return Ok(None);
            }
            if best
                .as_ref()
                .is_none_or(|best| candidate.is_better_than(best))
            {
                best = Some(candidate);
            }
        }
        Ok(best)
    }

    fn reading(&self, buffer: &mut Buffer, separator: u8) -> Result<Candidate> {
        let dialect = Dialect::csv(separator);
        let mut scan = Scan::default();
        buffer.fill_until(|buffer| {
            row::measure(buffer.rest(), dialect, buffer.at_end(), &mut scan)
        })?;
        let cells = row::texts(buffer.rest(), dialect);
        let mut found: HashSet<String> = cells.iter().map(|cell| fold(cell)).collect();
        found.retain(|name| self.wanted.contains(name));
        Ok(Candidate {
            position: buffer.position(),
            separator,
            filled: count_filled(&cells),
            found: found.len(),
            is_complete: !found.is_empty() && self.columns.missing(&found).is_empty(),
            cells,
        })
    }
}
