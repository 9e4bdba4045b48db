//! Writes dead records to a file in which they can be corrected.

use std::borrow::Cow;
use std::io::{self, Write};

use bumpalo::Bump;
use foldhash::HashMap;

use super::cell;
use super::line::{Content, ERROR, ID, ROW};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::model::dead_letter::{CauseKind, DeadLetter, FirstRun, Payload};
use crate::store::{Filter, Store};
use crate::value::{Member, Value};

const PAGE: usize = 5000;

/// The form of an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A JSON object on each line.
    JsonLines,
    /// A table that is safe to open and save in a spreadsheet.
    Csv,
}

/// What an export holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The dead records that were written.
    pub records: u64,
    /// The letters that were left out because they cannot be corrected: messages, and any that are
    /// damaged.
    pub left_out: u64,
}

/// Writes the dead records that fit the filter, oldest first, each with its number as
/// `_dead_letter`. [`read`](super::read) takes the file back.
pub async fn export(
    store: &Store,
    filter: &Filter,
    format: Format,
    mut out: impl Write,
) -> Result<Exported> {
    let exported = match format {
        Format::JsonLines => {
            let write = |record: &Record<'_>| write_line(record, &mut out).map_err(unwritable);
            each_record(store, filter, write).await?
        }
        Format::Csv => {
            // The header names every record's keys, so the records are gone through twice.
            let mut table = Table::default();
            each_record(store, filter, |record| table.make_room_for(record)).await?;
            table.write_header(&mut out).map_err(unwritable)?;
            let seen = Filter {
                through: table.last_id,
                ..filter.clone()
            };
            let write = |record: &Record<'_>| table.write(record, &mut out).map_err(unwritable);
            let written = each_record(store, &seen, write).await?;
            Exported {
                left_out: store
                    .count_dead_letters(filter)
                    .await?
                    .saturating_sub(written.records),
                ..written
            }
        }
    };
    out.flush().map_err(unwritable)?;
    Ok(exported)
}

fn unwritable(cause: io::Error) -> Error {
    error!(Input, "cannot write the export: {cause}").caused_by(cause)
}

struct Record<'a> {
    letter: &'a DeadLetter,
    first_run: &'a FirstRun,
    content: Content<'a>,
    arena: &'a Bump,
}

async fn each_record(
    store: &Store,
    filter: &Filter,
    mut visit: impl FnMut(&Record<'_>) -> Result<()>,
) -> Result<Exported> {
    let mut exported = Exported::default();
    let mut rest = filter.clone();
    loop {
        let page = store.dead_letters_with_reach(&rest, PAGE).await?;
        let Some(last) = page.last() else {
            return Ok(exported);
        };
        rest.after = last.letter.id;
        let mut arena = Bump::new();
        for listed in &page {
            let letter = &listed.letter;
            match &letter.payload {
                Payload::Record(text, first_run) if letter.cause.kind != CauseKind::Damaged => {
                    arena.reset();
                    visit(&Record {
                        letter,
                        first_run,
                        content: Content::of(text, &first_run.layout, &arena),
                        arena: &arena,
                    })?;
                    exported.records += 1;
                }
                _ => exported.left_out += 1,
            }
        }
    }
}

fn write_line(record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
    let id = record.letter.id.to_string();
    let mut members = vec![(ID, Value::Number(&id))];
    members.extend(record.content.members(record.arena));
    Value::Object(&members).write_json(out)?;
    out.write_all(b"\n")
}

/// The columns of a CSV export, between the id and the error.
#[derive(Default)]
struct Table {
    names: Vec<String>,
    positions: HashMap<String, usize>,
    /// Without a byte order mark, Excel takes such text for the local code page.
    has_text_beyond_ascii: bool,
    last_id: i64,
}

impl Table {
    fn make_room_for(&mut self, record: &Record<'_>) -> Result<()> {
        self.last_id = record.letter.id;
        self.has_text_beyond_ascii |= !record.letter.error.is_ascii();
        for row in rows_of(record) {
            self.has_text_beyond_ascii |= !Value::Object(&row).to_json().is_ascii();
            for (name, _) in row {
                if !self.positions.contains_key(name) {
                    self.positions.insert(name.to_owned(), self.names.len());
                    self.names.push(name.to_owned());
                }
            }
        }
        if self.names.len() > limits::EXPORT_COLUMNS {
            return Err(error!(
                Input,
                "these records have more than {} keys, which is too many for a table; \
                 export fewer, or as JSON Lines",
                limits::EXPORT_COLUMNS
            ));
        }
        Ok(())
    }

    fn write_header(&self, out: &mut impl Write) -> io::Result<()> {
        if self.has_text_beyond_ascii {
            out.write_all("\u{feff}".as_bytes())?;
        }
        let mut cells = vec![Cow::Borrowed(ID)];
        cells.extend(self.names.iter().map(|name| cell::write_text(name)));
        cells.push(ERROR.into());
        write_row(&cells, out)
    }

    fn write(&self, record: &Record<'_>, out: &mut impl Write) -> io::Result<()> {
        let mark = record.first_run.input.decimal_mark;
        for row in rows_of(record) {
            let mut cells = vec![Cow::Borrowed(""); self.names.len()];
            for (name, value) in row {
                // A key that came after the header was written keeps its value when the file returns.
                if let Some(&position) = self.positions.get(name) {
                    cells[position] = cell::write(value, mark, record.arena);
                }
            }
            cells.insert(0, record.letter.id.to_string().into());
            cells.push(cell::write_text(&record.letter.error));
            write_row(&cells, out)?;
        }
        Ok(())
    }
}

/// A record has one row, unless it is a list of them.
fn rows_of<'a>(record: &Record<'a>) -> Vec<Vec<Member<'a>>> {
    let Some(rows) = record.content.rows() else {
        return vec![record.content.members(record.arena).to_vec()];
    };
    let mut numbered = Vec::with_capacity(rows.len());
    for (index, members) in rows.iter().enumerate() {
        let place = format!("{} of {}", index + 1, rows.len());
        let mut row = vec![(ROW, Value::Text(record.arena.alloc_str(&place)))];
        row.extend_from_slice(members);
        numbered.push(row);
    }
    numbered
}

fn write_row(cells: &[Cow<'_, str>], out: &mut impl Write) -> io::Result<()> {
    for (index, cell) in cells.iter().enumerate() {
        if index > 0 {
            out.write_all(b",")?;
        }
        // A spreadsheet may be set to split at any of these.
        if cell.contains([',', ';', '\t', '"', '\r', '\n']) {
            write!(out, "\"{}\"", cell.replace('"', "\"\""))?;
        } else {
            out.write_all(cell.as_bytes())?;
        }
    }
    out.write_all(b"\r\n")
}
