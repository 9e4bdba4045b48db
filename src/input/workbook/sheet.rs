//! Opens a workbook, picks its sheet, and gives that sheet's cells a row at a time.

use std::io::{self, BufReader, Seek, SeekFrom};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxCellReader, XlsxError};

use super::cells::{Cell, CellReading};
use super::formulas::Uncalculated;
use super::merges::Merges;
use super::{Request, Wrapping, archive, table};
use crate::error::{Error, Result, error};
use crate::input::buffer::unreadable;
use crate::input::packed::{Bytes, Capped, Seekable};
use crate::input::pipe;
use crate::input::typed::{Flow, Outlet};
use crate::limits;
use crate::support::names::{self, excerpt, plain_sheet_name};

pub(super) type File = BufReader<Box<dyn Seekable>>;

/// A workbook from a pipe is kept in memory up to this size, and beyond it in a temporary file.
const SPOOL_BYTES: usize = 8 * limits::MIB;

pub(in crate::input) fn read(bytes: Bytes, request: &Request, outlet: &Outlet) -> Result<Flow> {
    let most_bytes = request.most_bytes.min(limits::WORKBOOK_BYTES);
    let mut file = match seekable(bytes, most_bytes) {
        Ok(file) => BufReader::new(file),
        Err(cause) if pipe::is_stop(&cause) => return Ok(Flow::Stopped),
        Err(cause) => return Err(unreadable(cause)),
    };
    if request.wrapping == Wrapping::Compound {
        return Err(refuse_compound_file(file));
    }
    let size = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let signs = archive::check(&mut file, size, most_bytes)?;
    file.rewind().map_err(unreadable)?;

    let mut workbook = Xlsx::new(file).map_err(damaged)?;
    let Some(name) = pick(&mut workbook, request.settings.sheet.as_deref())? else {
        return Ok(Flow::Ended);
    };
    let mut merged = Vec::new();
    if signs.has_merges {
        merged = workbook.merge_cells_by_sheet_name(&name).map_err(damaged)?;
    }
    let mut uncalculated = Uncalculated::default();
    if signs.has_formulas {
        let cells = workbook.worksheet_cells_reader(&name).map_err(damaged)?;
        uncalculated = Uncalculated::find(cells, signs.is_uncalculated).map_err(damaged)?;
    }

    let counts_from_1904 = workbook.has_1904_epoch();
    let cells = workbook.worksheet_cells_reader(&name).map_err(damaged)?;
    let sheet = Sheet {
        reading: CellReading::new(cells.styles(), counts_from_1904),
        bytes_per_row: size / (u64::from(cells.dimensions().end.0) + 1),
        file_size: size,
        cells,
        uncalculated,
        ahead: None,
        has_ended: false,
    };
    let flow = table::write(sheet, Merges::new(merged), request, outlet)?;
    request.gauge.set_count(size);
    Ok(flow)
}

/// A zip archive is read from its end, so all of a pipe is taken first.
fn seekable(bytes: Bytes, most_bytes: u64) -> io::Result<Box<dyn Seekable>> {
    let stream = match bytes {
        Bytes::Seekable(file) => return Ok(file),
        Bytes::Stream(stream) => stream,
    };
    let mut copy = tempfile::spooled_tempfile(SPOOL_BYTES);
    io::copy(&mut Capped::new(stream, most_bytes), &mut copy)?;
    copy.rewind()?;
    Ok(Box::new(copy))
}

fn refuse_compound_file(file: File) -> Error {
    if let Err(XlsxError::Password) = Xlsx::new(file) {
        return error!(
            Input,
            "the workbook has a password; save a copy that has none"
        );
    }
    error!(
        Input,
        "it is an old .xls workbook or another old Office file, which avropub does not read; \
         save it as .xlsx or CSV"
    )
}

fn damaged(cause: XlsxError) -> Error {
    error!(Input, "cannot read the workbook: {cause}").caused_by(cause)
}

/// The sheet that is `wanted`, or else the only one that is shown and has data. It gives `None` if
/// no sheet has any.
fn pick(workbook: &mut Xlsx<File>, wanted: Option<&str>) -> Result<Option<String>> {
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(wanted) = wanted {
        let exact = sheets.iter().find(|sheet| sheet.name == wanted);
        let alike = sheets
            .iter()
            .find(|sheet| plain_sheet_name(&sheet.name) == plain_sheet_name(wanted));
        let Some(sheet) = exact.or(alike) else {
            return Err(error!(
                Input,
                "the workbook has no sheet {:?}; its sheets are {}",
                excerpt(wanted),
                names::list(sheets.iter().map(|sheet| &sheet.name))
            ));
        };
        return Ok(Some(sheet.name.clone()));
    }

    let mut shown = Vec::new();
    let mut hidden = Vec::new();
    for sheet in sheets {
        if !has_data(workbook, &sheet.name).map_err(damaged)? {
            continue;
        }
        if sheet.visible == SheetVisible::Visible {
            shown.push(sheet.name);
        } else {
            hidden.push(sheet.name);
        }
    }
    let choose = "choose one with input.sheet or --sheet";
    if shown.len() > 1 {
        let names = names::list(shown);
        return Err(error!(Input, "several sheets have data: {names}; {choose}"));
    }
    if shown.is_empty() && !hidden.is_empty() {
        let names = names::list(hidden);
        return Err(error!(
            Input,
            "only hidden sheets have data: {names}; {choose}"
        ));
    }
    Ok(shown.pop())
}

fn has_data(workbook: &mut Xlsx<File>, name: &str) -> Result<bool, XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = cells.next_cell_with_formula_metadata()? {
        let is_blank = match &cell.value {
            DataRef::Empty => cell.formula.is_none(),
            DataRef::SharedString(text) => text.trim().is_empty(),
            DataRef::String(text) => text.trim().is_empty(),
            _ => false,
        };
        if !is_blank {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One row of a sheet.
#[derive(Clone, Default)]
pub(super) struct Row<'a> {
    /// Its position in the sheet, from 0.
    pub index: u32,
    /// Its cells from column A to its last that has a value.
    pub cells: Vec<Cell<'a>>,
}

impl<'a> Row<'a> {
    pub fn set(&mut self, column: usize, cell: Cell<'a>) {
        if column >= self.cells.len() {
            self.cells.resize(column + 1, Cell::Empty);
        }
        self.cells[column] = cell;
    }

    pub fn is_blank(&self) -> bool {
        self.cells.iter().all(Cell::is_blank)
    }
}

/// A cell that is not empty, with its place.
struct Placed<'a> {
    row: u32,
    column: u32,
    cell: Cell<'a>,
}

pub(super) struct Sheet<'a> {
    cells: XlsxCellReader<'a, File>,
    reading: CellReading,
    uncalculated: Uncalculated,
    /// The first cell of the next row.
    ahead: Option<Placed<'a>>,
    has_ended: bool,
    file_size: u64,
    bytes_per_row: u64,
}

impl<'a> Sheet<'a> {
    /// Replaces `row` with the next that has a value. Returns false at the end of the sheet.
    pub fn next_row(&mut self, row: &mut Row<'a>) -> Result<bool> {
        row.cells.clear();
        while let Some(placed) = self.next_cell()? {
            if row.cells.is_empty() {
                row.index = placed.row;
            } else if placed.row > row.index {
                self.ahead = Some(placed);
                break;
            } else if placed.row < row.index {
                let error = error!(Input, "the sheet's rows are out of order; save it again");
                return Err(error.at_line(u64::from(placed.row) + 1));
            }
            row.set(placed.column as usize, placed.cell);
        }
        Ok(!row.cells.is_empty())
    }

    /// About how many of the file's bytes stand for the rows above this one.
    pub fn bytes_before(&self, row: &Row<'_>) -> u64 {
        (u64::from(row.index) * self.bytes_per_row).min(self.file_size)
    }

    fn next_cell(&mut self) -> Result<Option<Placed<'a>>> {
        if let Some(placed) = self.ahead.take() {
            return Ok(Some(placed));
        }
        while !self.has_ended {
            let Some((found, style)) = self.cells.next_cell_with_style_id().map_err(damaged)?
            else {
                self.has_ended = true;
                break;
            };
            let (row, column) = found.get_position();
            if column >= limits::SHEET_COLUMNS {
                let most = limits::SHEET_COLUMNS;
                return Err(error!(Input, "the sheet has more than {most} columns"));
            }
            let cell = if self.uncalculated.contains(row, column) {
                Cell::uncalculated()
            } else {
                self.reading.read(found.get_value(), style)
            };
            if !matches!(cell, Cell::Empty) {
                return Ok(Some(Placed { row, column, cell }));
            }
        }
        Ok(None)
    }
}
