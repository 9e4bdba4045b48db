//! Finds a table's header and separator, by looking for the columns that the template reads.

use foldhash::{HashMap, HashSet};

use super::row::{self, Quoting};
use super::table::Table;
use super::{Buffer, NOT_UTF8, first_rows};
use crate::error::{Result, error};
use crate::limits;
use crate::names::{self, excerpt, fold, suggestion};
use crate::value::{Backslash, InputSettings};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// The lines in which the header is looked for.
const SEARCH_LINES: u64 = 100;

/// What a builder needs of a table.
#[derive(Debug, Default)]
pub(crate) struct Columns {
    pub wanted: Vec<Column>,
    /// The record is passed through, so a column that is not wanted would be dropped.
    pub no_others: bool,
    /// A template reads the record as a whole, and so every column.
    pub is_read_whole: bool,
    /// Records are not objects, so the input can only be JSON.
    pub not_a_table: bool,
    /// Records are lists, so a list on a line of its own is one record.
    pub are_lists: bool,
}

impl Columns {
    fn folded(&self) -> HashSet<String> {
        self.wanted.iter().flat_map(Column::names).map(|name| fold(name)).collect()
    }
}

#[derive(Debug)]
pub(crate) struct Column {
    pub name: String,
    /// The whole of a nested path, which may be one column's name.
    pub or_name: Option<String>,
    pub required: bool,
}

impl Column {
    fn names(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(&self.or_name)
    }
}

/// One line, read with one separator.
struct Candidate {
    /// The bytes of text in front of it.
    position: u64,
    separator: u8,
    cells: Vec<String>,
    /// The wanted columns that it has, and its cells that are not empty.
    score: (usize, usize),
    /// Whether a line after it could be one of its rows, which would be lost if it were taken for a title.
    has_rows: bool,
}

/// Leaves the buffer just after the header.
pub(super) fn find(buffer: &mut Buffer, settings: &InputSettings, columns: &Columns) -> Result<Table> {
    buffer.pin(None);
    let best = search(buffer, columns);
    buffer.rewind();
    let best = best?.ok_or_else(|| error!(Input, "it is neither JSON nor a table with a header"))?;
    buffer.take((best.position - buffer.position()) as usize, false);
    let line = buffer.line();
    if line > 1 && columns.is_read_whole && columns.wanted.is_empty() {
        tracing::warn!(
            "with no column's name to look for, line {line} is taken for the header, and those above it for a title"
        );
    }
    let length = row::wait_for(buffer, best.separator)?.unwrap_or_default();
    let header = buffer.take(length, false);
    let header = String::from_utf8(buffer.get(header).to_vec())
        .map_err(|_| error!(Input, "the header {NOT_UTF8}").at_line(line))?;
    let nulls = settings.null_values.clone().unwrap_or_else(|| vec!["NULL".into(), "\\N".into()]);
    let mut table = Table {
        separator: best.separator,
        names: name_columns(&best.cells, columns).map_err(|cause| cause.at_line(line))?,
        header,
        spare_cells: 0,
        padded: is_padded(&best.cells),
        all_named: columns.is_read_whole,
        nulls,
        backslash: settings.backslash.or((best.separator != b'\t').then_some(Backslash::Text)),
    };
    first_rows::learn(&mut table, buffer)?;
    Ok(table)
}

/// A space after one name is a slip; after or before all of them, or at the line's end, it is a style.
fn is_padded(cells: &[String]) -> bool {
    let is_spaced = |cell: &&String| cell.trim() != *cell;
    let names: Vec<&String> = cells.iter().filter(|cell| !cell.is_empty()).collect();
    names.len() > 1 && (names[1..].iter().all(is_spaced) || names.last().is_some_and(is_spaced))
}

fn search(buffer: &mut Buffer, columns: &Columns) -> Result<Option<Candidate>> {
    let wanted = columns.folded();
    let mut separators = SEPARATORS.to_vec();
    let mut best: Option<Candidate> = None;
    // With no names to look for, the header is the first of the widest rows near the top.
    let mut lines_left = if wanted.is_empty() { 10 } else { SEARCH_LINES };
    while lines_left > 0 && buffer.pinned_bytes() <= limits::RECORD_BYTES {
        let mut scanned = 0;
        let Some(length) = buffer.fill_until(|buffer| buffer.line_end(&mut scanned))? else { break };
        let line = buffer.rest()[..length].trim_ascii_end();
        lines_left -= u64::from(!line.is_empty());
        let hint = line.strip_prefix(b"\"").unwrap_or(line);
        if hint.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"sep="))
            && hint.get(4).is_none_or(u8::is_ascii_punctuation)
        {
            separators = vec![hint.get(4).copied().filter(|byte| *byte != b'"').unwrap_or(b'\t')];
        } else {
            for &separator in &separators {
                row::wait_for(buffer, separator)?;
                let cells = cells(buffer.rest(), separator);
                let found: HashSet<String> =
                    cells.iter().map(|cell| fold(cell)).filter(|name| wanted.contains(name)).collect();
                let score = (found.len(), cells.iter().filter(|cell| !cell.trim().is_empty()).count());
                // Data may be wider than the header, but a header of two names is not a title.
                let beats = |best: &Candidate| {
                    score > best.score
                        && ((score.0 > best.score.0 && (best.score.0 < 2 || !best.has_rows))
                            || score.0 == 1
                            || best.score.1 < 2
                            || best.position == buffer.position())
                };
                if score.1 > 0 && best.as_ref().is_none_or(beats) {
                    let is_complete = !wanted.is_empty() && missing(columns, &found).is_empty() && score.0 > 0;
                    best = Some(Candidate { position: buffer.position(), separator, cells, score, has_rows: false });
                    // One more line shows whether a lone word was a title; a pipe need not wait for more.
                    lines_left = if is_complete && score.1 > 1 {
                        0
                    } else if is_complete {
                        lines_left.min(1)
                    } else {
                        lines_left
                    };
                } else if let Some(best) = best.as_mut().filter(|best| best.separator == separator) {
                    best.has_rows |= score.1 > 0 && cells.len() >= best.score.1;
                }
            }
        }
        buffer.take(length, true);
    }
    Ok(best)
}

fn cells(bytes: &[u8], separator: u8) -> Vec<String> {
    let mut cells = Vec::new();
    row::split(bytes, separator, true, |range, quoting| {
        let text = String::from_utf8_lossy(&bytes[range]);
        cells.push(if quoting == Quoting::Quoted { text.replace("\"\"", "\"") } else { text.into_owned() });
    });
    cells
}

fn missing<'a>(columns: &'a Columns, folded: &HashSet<String>) -> Vec<&'a str> {
    let mut seen = HashSet::default();
    let lacks = |column: &&Column| column.required && !column.names().any(|name| folded.contains(&fold(name)));
    let names = columns.wanted.iter().filter(lacks).map(|column| column.or_name.as_deref().unwrap_or(&column.name));
    names.filter(|name| seen.insert(*name)).collect()
}

/// Gives each wanted column the template's spelling, so that rows need no loose matching.
fn name_columns(cells: &[String], columns: &Columns) -> Result<Vec<String>> {
    let mut names: Vec<String> = cells.iter().map(|cell| cell.trim().to_owned()).collect();
    let mut positions: HashMap<String, Vec<usize>> = HashMap::default();
    for (position, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        positions.entry(fold(name)).or_default().push(position);
    }
    let lacking = missing(columns, &positions.keys().cloned().collect());
    let wanted = columns.folded();
    let others =
        || cells.iter().map(|cell| cell.trim()).filter(|name| !name.is_empty() && !wanted.contains(&fold(name)));
    if !lacking.is_empty() {
        let nearest = |at, name| if at < names::LISTED { suggestion(name, others()) } else { String::new() };
        let lacking = lacking.iter().enumerate().map(|(at, name)| format!("{name}{}", nearest(at, name)));
        let header = names::list(names.iter().filter(|name| !name.is_empty()));
        return Err(error!(Input, "the table has no column {}; its header is: {header}", names::list(lacking)));
    }
    if columns.no_others && others().next().is_some() {
        return Err(error!(Input, "the schema has no field for the column {}", names::list(others())));
    }
    for name in columns.wanted.iter().flat_map(Column::names) {
        let alike = positions.get(&fold(name)).map_or(&[][..], Vec::as_slice);
        let exact: Vec<usize> = alike.iter().copied().filter(|position| cells[*position].trim() == name).collect();
        match if exact.is_empty() { alike } else { &exact } {
            [] => {}
            [only] => name.clone_into(&mut names[*only]),
            [first, second, ..] => {
                return Err(error!(
                    Input,
                    "columns {} and {} are both named {:?}",
                    first + 1,
                    second + 1,
                    excerpt(name)
                ));
            }
        }
    }
    let mut seen = HashSet::default();
    match names
        .iter()
        .find(|name| (columns.is_read_whole || wanted.is_empty()) && !name.is_empty() && !seen.insert(*name))
    {
        Some(name) => Err(error!(Input, "two columns are named {:?}", excerpt(name))),
        None => Ok(names),
    }
}
