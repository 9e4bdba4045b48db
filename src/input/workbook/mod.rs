//! Reads one sheet of an `.xlsx` workbook with calamine, a cell at a time.
//!
//! - `archive` checks the zip archive and its size before calamine sees it.
//! - `sheet` picks the sheet, and `table` finds its header and writes its rows.
//! - `cells` and `formats` say what one cell holds. `merges` and `formulas` know what only the
//!   whole sheet shows.

#[cfg(feature = "xlsx")]
mod archive;
#[cfg(feature = "xlsx")]
mod cells;
#[cfg(feature = "xlsx")]
mod formats;
#[cfg(feature = "xlsx")]
mod formulas;
#[cfg(feature = "xlsx")]
mod merges;
#[cfg(feature = "xlsx")]
mod sheet;
#[cfg(feature = "xlsx")]
mod table;

#[cfg(feature = "xlsx")]
pub(super) use sheet::read;

use super::columns::Columns;
use super::packed::Gauge;
use crate::value::InputSettings;

/// The kind of file that a workbook is kept in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wrapping {
    Zip,
    Compound,
}

/// What is wanted of a workbook.
#[cfg_attr(not(feature = "xlsx"), allow(dead_code))]
pub(super) struct Request {
    pub wrapping: Wrapping,
    pub settings: InputSettings,
    pub columns: Columns,
    /// The most bytes that it may unpack to.
    pub most_bytes: u64,
    /// Is told what share of the file's bytes the rows so far stand for.
    pub gauge: Gauge,
}

#[cfg(not(feature = "xlsx"))]
pub(super) fn read(
    _: super::packed::Bytes,
    _: &Request,
    _: &super::typed::Outlet,
) -> crate::error::Result<super::typed::Flow> {
    Err(crate::error::error!(
        Input,
        "it is a workbook or a zip archive, and avropub was built without the feature xlsx"
    ))
}
