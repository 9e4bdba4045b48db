//! Makes one record of the rows that a corrected table has for a dead letter.

use std::sync::Arc;

use bumpalo::Bump;
use foldhash::{HashMap, HashSet};

use super::line::{Content, ERROR, ID, ROW};
use super::returned_cell::CellReader;
use crate::support::names::{excerpt, fold};
use crate::value::{Checked, DecimalMark, Member, Problem, Value};

/// What all the rows of a table share.
#[derive(Debug)]
pub(super) struct Header {
    pub names: Vec<String>,
    /// One for each column of the file. A spreadsheet may add empty columns, which have no name.
    pub is_named: Vec<bool>,
    pub separator: u8,
}

/// The rows of one dead letter, each with a cell for every name.
#[derive(Clone, Debug)]
pub(super) struct Rows {
    pub header: Arc<Header>,
    pub cells: Vec<Vec<String>>,
}

impl Rows {
    /// `old` is the record as it is exported, and `mark` the decimal mark that it is read with.
    pub fn content<'a>(
        &'a self,
        old: &Content<'a>,
        mark: Option<DecimalMark>,
        arena: &'a Bump,
    ) -> Checked<Content<'a>> {
        let reader = CellReader {
            mark,
            has_semicolons: self.header.separator == b';',
            arena,
        };
        match (old.rows(), &self.cells[..]) {
            (Some(old_rows), _) => self.list(&old_rows, reader).map(Content::Record),
            (None, [cells]) => {
                let members = self.members(cells, old.members(arena), reader)?;
                Content::from_members(&members, arena)
            }
            (None, rows) => Err(Problem::new(format!(
                "the file has {} rows for it, and its record is one",
                rows.len()
            ))),
        }
    }

    /// Every row must come back, so that a filtered sheet cannot make half a group look whole. A
    /// row with no number is added at the end.
    fn list<'a>(&'a self, old: &[&'a [Member<'a>]], reader: CellReader<'a>) -> Checked<Value<'a>> {
        let mut known = vec![None; old.len()];
        let mut added = Vec::new();
        for cells in &self.cells {
            let index = self.index_of(cells, old.len())?;
            let members = self.members(cells, index.map_or(&[], |index| old[index]), reader);
            let row = match index {
                Some(index) => members.map_err(|problem| problem.in_item(index))?,
                None => members?,
            };
            let row = Value::Object(reader.arena.alloc_slice_copy(&row));
            match index {
                Some(index) if known[index].replace(row).is_some() => {
                    return Err(Problem::new(format!(
                        "its row {} is there twice",
                        index + 1
                    )));
                }
                Some(_) => {}
                None => added.push(row),
            }
        }
        if let Some(index) = known.iter().position(Option::is_none) {
            return Err(Problem::new(format!(
                "its row {} of {} is missing; to drop a row, correct the record as JSON",
                index + 1,
                old.len()
            )));
        }
        let rows: Vec<Value<'a>> = known.into_iter().flatten().chain(added).collect();
        Ok(Value::List(reader.arena.alloc_slice_copy(&rows)))
    }

    /// Which of the `count` exported rows this is, from 0.
    fn index_of(&self, cells: &[String], count: usize) -> Checked<Option<usize>> {
        let column = self.header.names.iter().position(|name| name == ROW);
        let Some(cell) = column
            .map(|column| &cells[column])
            .filter(|cell| !cell.is_empty())
        else {
            return Ok(None);
        };
        let number = cell
            .split_once(" of ")
            .and_then(|(number, _)| number.parse().ok());
        match number {
            Some(number) if (1..=count).contains(&number) => Ok(Some(number - 1)),
            _ => {
                let what = format_args!("\"1 of {count}\" to \"{count} of {count}\"");
                Err(Problem::expected(what, Value::Text(cell)).in_field(ROW))
            }
        }
    }

    /// A key that has no column keeps its value. An empty cell adds no key.
    fn members<'a>(
        &'a self,
        cells: &'a [String],
        old: &[Member<'a>],
        reader: CellReader<'a>,
    ) -> Checked<Vec<Member<'a>>> {
        let names = self.header.names.iter().map(String::as_str);
        let columns = names
            .zip(cells)
            .filter(|(name, _)| ![ID, ERROR, ROW].contains(name));
        let by_name: HashMap<&str, &String> = columns.clone().collect();
        let read = |name: &str, cell: &'a str, old: Value<'a>| {
            let value = reader.read(cell, old);
            value.map_err(|problem| problem.in_field(name))
        };

        let mut members = Vec::with_capacity(old.len());
        for &(name, value) in old {
            match by_name.get(name) {
                Some(&cell) => members.push((name, read(name, cell, value)?)),
                None => members.push((name, value)),
            }
        }
        let old_names: HashSet<&str> = old.iter().map(|(name, _)| *name).collect();
        let without_column = old_names.iter().filter(|name| !by_name.contains_key(*name));
        let folded: HashMap<String, &str> =
            without_column.map(|name| (fold(name), *name)).collect();
        for (name, cell) in columns {
            if old_names.contains(name) {
                continue;
            }
            // Otherwise the key would keep its old value, and an edit in this column would be lost.
            if !folded.is_empty()
                && let Some(key) = folded.get(&fold(name))
            {
                return Err(Problem::new(format!(
                    "the column {:?} looks like its key {:?}, which has no column; \
                     give it that name, or keep both columns",
                    excerpt(name),
                    excerpt(key)
                )));
            }
            if !cell.is_empty() {
                members.push((name, read(name, cell, Value::Null)?));
            }
        }
        Ok(members)
    }
}
