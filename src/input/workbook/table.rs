//! Finds a sheet's header by the rules of any table, and writes its rows as typed records.
//!
//! Each row but the header gives one line, so a record's line is the number of its row.

use std::io::Cursor;

use super::Request;
use super::cells::{Cell, Nulls};
use super::merges::Merges;
use super::sheet::{Row, Sheet};
use crate::error::Result;
use crate::input::buffer::Buffer;
use crate::input::header::{self, Header, SEARCH_LINES};
use crate::input::typed::{Flow, Outlet, RowWriter};
use crate::limits;

pub(super) fn write<'a>(
    mut sheet: Sheet<'a>,
    merges: Merges<'a>,
    request: &Request,
    outlet: &Outlet,
) -> Result<Flow> {
    let first_rows = read_first_rows(&mut sheet)?;
    if first_rows.iter().all(Row::is_blank) && first_rows.len() <= SEARCH_LINES {
        return Ok(Flow::Ended);
    }
    let header = find_header(&first_rows, merges.clone(), request)?;
    let header_index = header.line as u32 - 1;
    let header_row = first_rows.iter().find(|row| row.index == header_index);
    let mut table = Table {
        outlet,
        merges,
        header: header_row.cloned().unwrap_or_default(),
        first_index: header.lines_passed_over as u32 + 1,
        // The header is no line that is passed over, so the reader counts it by itself.
        next_index: 1,
        nulls: Nulls::new(header.table.nulls),
        names: header.table.names,
    };
    outlet.set_columns(table.names.clone());

    for mut row in first_rows {
        if !table.write(&mut row)? {
            return Ok(Flow::Stopped);
        }
    }
    let mut row = Row::default();
    while sheet.next_row(&mut row)? {
        if !table.write(&mut row)? {
            return Ok(Flow::Stopped);
        }
        request.gauge.set_count(sheet.bytes_before(&row));
    }
    Ok(Flow::Ended)
}

/// The rows that the header is looked for in, and the one below them.
fn read_first_rows<'a>(sheet: &mut Sheet<'a>) -> Result<Vec<Row<'a>>> {
    let mut rows = Vec::new();
    let mut size = 0;
    let mut row = Row::default();
    while rows.len() <= SEARCH_LINES && size <= limits::RECORD_BYTES && sheet.next_row(&mut row)? {
        let text_sizes = row.cells.iter().map(|cell| cell.text().len());
        size += text_sizes.sum::<usize>();
        rows.push(row.clone());
    }
    Ok(rows)
}

/// The rows are written as a spreadsheet would save them as CSV, for the header to be found there.
fn find_header<'a>(rows: &[Row<'a>], mut merges: Merges<'a>, request: &Request) -> Result<Header> {
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let mut csv = String::new();
    let mut line_count = 0;
    for row in rows {
        let mut row = row.clone();
        merges.enter(&mut row)?;
        row.cells.resize(width, Cell::Empty);
        csv.extend((line_count..row.index).map(|_| '\n'));
        line_count = row.index + 1;
        for (column, cell) in row.cells.iter().enumerate() {
            if column > 0 {
                csv.push(',');
            }
            if csv.len() <= limits::RECORD_BYTES {
                push_cell(cell, &mut csv);
            }
        }
        csv.push('\n');
    }
    let size = csv.len() as u64;
    let mut buffer = Buffer::of_utf8(Box::new(Cursor::new(csv)), Some(size));
    header::find(&mut buffer, Some(b','), &request.settings, &request.columns)
}

/// A line break becomes a space. Text that starts with a digit is quoted, to mark it as text.
fn push_cell(cell: &Cell<'_>, csv: &mut String) {
    let text = cell.text().replace("\r\n", " ").replace(['\r', '\n'], " ");
    let is_like_number = text.starts_with(|c: char| c.is_ascii_digit());
    if text.contains([',', '"']) || (is_like_number && matches!(cell, Cell::Text(_))) {
        csv.push('"');
        csv.push_str(&text.replace('"', "\"\""));
        csv.push('"');
    } else {
        csv.push_str(&text);
    }
}

struct Table<'a, 'o> {
    outlet: &'o Outlet,
    merges: Merges<'a>,
    header: Row<'a>,
    /// The first row that may be a record.
    first_index: u32,
    /// How many lines have been written, with one for the header.
    next_index: u32,
    names: Vec<String>,
    nulls: Nulls,
}

impl<'a> Table<'a, '_> {
    /// Returns false if no more rows are wanted.
    fn write(&mut self, row: &mut Row<'a>) -> Result<bool> {
        self.merges.enter(row)?;
        if row.index < self.first_index || row.is_blank() {
            return Ok(true);
        }
        if self.is_header(row) {
            if !self.has_one_column() {
                return Ok(true);
            }
            let reason = "the cell may be a value or the header again";
            row.set(0, Cell::Damaged(reason.into()));
        }
        self.merges.fill(row, self.header.index, &self.names);
        if !self.write_blank_lines(row.index) {
            return Ok(false);
        }
        self.next_index = row.index + 1;
        Ok(self.outlet.write_row(|out| self.write_cells(row, out)))
    }

    fn has_one_column(&self) -> bool {
        self.names.len() == 1
    }

    /// Whether the row is the header again.
    fn is_header(&self, row: &Row<'a>) -> bool {
        let width = row.cells.len().max(self.header.cells.len());
        (0..width).all(
            |column| match (row.cells.get(column), self.header.cells.get(column)) {
                (Some(Cell::Text(text)), Some(Cell::Text(name))) => text == name,
                (Some(Cell::Number(number)), Some(Cell::Number(name))) => number == name,
                (Some(Cell::Time(time)), Some(Cell::Time(name))) => time == name,
                (cell, name) => cell.is_none_or(Cell::is_blank) && name.is_none_or(Cell::is_blank),
            },
        )
    }

    /// Writes a line for each row above `index` that has none. In a table of one column, a blank
    /// row among the others is a record with an empty cell.
    fn write_blank_lines(&self, index: u32) -> bool {
        (self.next_index..index).all(|blank| {
            let is_record = self.has_one_column() && blank >= self.first_index;
            self.outlet.write_row(|out| {
                if is_record {
                    out.cell("");
                }
            })
        })
    }

    fn write_cells(&self, row: &Row<'_>, out: &mut RowWriter) {
        for cell in &row.cells {
            cell.write(&self.nulls, out);
        }
        for _ in row.cells.len()..self.names.len() {
            out.cell("");
        }
    }
}
