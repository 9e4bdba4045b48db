//! Reads a file of corrections: an export that has been edited.

use std::io::Read;
use std::sync::Arc;

use bumpalo::Bump;
use foldhash::{HashMap, HashSet};

use super::cell::EMPTY_TEXT;
use super::correction::{Change, Correction};
use super::line::{Content, ID};
use super::sheet::{Header, Rows};
use crate::error::{Error, Result, error};
use crate::input::{Layout, PlainRows};
use crate::limits;
use crate::support::names::excerpt;
use crate::value::{Checked, Problem, Value};

const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];

/// Reads what [`export`](super::export) wrote, after it has been edited. Errors call it `name`.
///
/// It is JSON Lines, or a table with commas, semicolons or tabs. It is UTF-8, or UTF-16 with a byte
/// order mark. A line that cannot be read is an error, so that nothing of such a file is sent.
pub fn read(name: &str, file: impl Read) -> Result<Vec<Correction>> {
    let mut bytes = Vec::new();
    file.take(limits::CORRECTIONS_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| error!(Input, "cannot read {name}: {cause}").caused_by(cause))?;
    if bytes.len() > limits::CORRECTIONS_BYTES {
        let most = limits::CORRECTIONS_BYTES / limits::MIB;
        return Err(error!(
            Input,
            "{name} is larger than {most} MiB; export and correct fewer letters at a time"
        ));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(error!(
            Input,
            "{name} is not UTF-8 text; in a spreadsheet, save it as CSV UTF-8"
        ));
    }
    match text.trim_start().chars().next() {
        None => Ok(Vec::new()),
        Some('{') => read_lines(name, &text),
        Some(_) => read_table(name, &text),
    }
}

fn at(source: &str, problem: Problem) -> Error {
    error!(Input, "{source}: {problem}")
}

fn read_lines(name: &str, text: &str) -> Result<Vec<Correction>> {
    let mut corrections = Vec::new();
    let mut ids = HashSet::default();
    let mut arena = Bump::new();
    for (index, line) in text.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        arena.reset();
        let source = format!("{name} line {}", index + 1);
        let mut correction = read_line(line, &arena).map_err(|problem| at(&source, problem))?;
        correction.source = Some(source);
        if !ids.insert(correction.id) {
            return Err(correction.refusal("an earlier line corrects it too"));
        }
        corrections.push(correction);
    }
    Ok(corrections)
}

fn read_line(line: &str, arena: &Bump) -> Checked<Correction> {
    let members = match Layout::Json.fields(line.as_bytes(), arena)? {
        Value::Object(members) => members,
        other => return Err(Problem::expected("an object", other)),
    };
    let id = members.iter().find(|(key, _)| *key == ID);
    let id = read_id(id.map_or(Value::Absent(ID), |(_, id)| *id), arena)?;
    Ok(match Content::from_members(members, arena)? {
        Content::Record(record) => Correction::record(id, record.to_json()),
        Content::Text(text) => Correction::text(id, text),
    })
}

fn read_id<'a>(value: Value<'a>, arena: &'a Bump) -> Checked<i64> {
    match value.text(arena).and_then(|text| text.trim().parse().ok()) {
        Some(id @ 1..) => Ok(id),
        _ => Err(Problem::expected("the number of a dead letter", value).in_field(ID)),
    }
}

fn read_table(name: &str, text: &str) -> Result<Vec<Correction>> {
    let header = Arc::new(read_header(text).map_err(|problem| at(name, problem))?);
    let mut corrections: Vec<Correction> = Vec::new();
    // Sorting a sheet may have parted the rows of one letter.
    let mut positions: HashMap<i64, usize> = HashMap::default();
    let arena = Bump::new();
    for (index, cells) in PlainRows::new(text, header.separator).enumerate().skip(1) {
        let source = format!("{name} row {}", index + 1);
        let cells = cells.map_err(|problem| at(&source, problem))?;
        if cells.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        let cells = named_cells(&header, cells).map_err(|problem| at(&source, problem))?;
        let id = id_of_row(&header, &cells, &arena).map_err(|problem| at(&source, problem))?;
        let position = *positions.entry(id).or_insert(corrections.len());
        if position == corrections.len() {
            let rows = Rows {
                header: Arc::clone(&header),
                cells: Vec::new(),
            };
            corrections.push(Correction {
                id,
                change: Change::Rows(rows),
                source: Some(source),
            });
        }
        if let Change::Rows(rows) = &mut corrections[position].change {
            rows.cells.push(cells);
        }
    }
    Ok(corrections)
}

fn read_header(text: &str) -> Checked<Header> {
    for separator in SEPARATORS {
        let Some(Ok(cells)) = PlainRows::new(text, separator).next() else {
            continue;
        };
        if !cells.iter().any(|cell| cell == ID) {
            continue;
        }
        let mut names = Vec::new();
        let mut seen = HashSet::default();
        for cell in cells.iter().filter(|cell| !cell.is_empty()) {
            let name = column_name(cell);
            if !seen.insert(name) {
                let name = excerpt(name);
                return Err(Problem::new(format!("two columns are named {name:?}")));
            }
            names.push(name.to_owned());
        }
        return Ok(Header {
            names,
            is_named: cells.iter().map(|cell| !cell.is_empty()).collect(),
            separator,
        });
    }
    Err(Problem::new(format!(
        "it is not JSON Lines, and its first row has no column {ID}; \
         start from `avropub dlq export`"
    )))
}

fn column_name(cell: &str) -> &str {
    match cell {
        EMPTY_TEXT => "",
        _ => cell.strip_prefix('\'').unwrap_or(cell),
    }
}

/// A row's cells, less those of the columns that have no name, which must be empty.
fn named_cells(header: &Header, cells: Vec<String>) -> Checked<Vec<String>> {
    if cells.len() != header.is_named.len() {
        return Err(Problem::new(format!(
            "expected {} cells as in the header, got {}",
            header.is_named.len(),
            cells.len()
        )));
    }
    let mut named = Vec::with_capacity(header.names.len());
    for (index, cell) in cells.into_iter().enumerate() {
        if header.is_named[index] {
            named.push(cell);
        } else if !cell.trim().is_empty() {
            let number = index + 1;
            return Err(Problem::new(format!(
                "column {number} has a value and no name"
            )));
        }
    }
    Ok(named)
}

fn id_of_row(header: &Header, cells: &[String], arena: &Bump) -> Checked<i64> {
    let column = header.names.iter().position(|name| name == ID);
    let cell = column.map_or(Value::Absent(ID), |column| Value::Cell(&cells[column]));
    read_id(cell, arena)
}
