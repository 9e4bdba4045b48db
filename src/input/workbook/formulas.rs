//! Finds the formulas that were saved without their results.
//!
//! calamine gives a cell with its formula or with its format, so this is a pass of its own.

use std::ops::Range;

use calamine::{DataRef, XlsxCellReader, XlsxError};
use foldhash::HashMap;

use super::sheet::File;

/// For each column, the runs of rows that have such a formula, in order.
#[derive(Default)]
pub(super) struct Uncalculated(HashMap<u32, Vec<Range<u32>>>);

impl Uncalculated {
    /// A program that cannot calculate saves no result, or else saves 0 and marks the workbook as
    /// `is_uncalculated`.
    pub fn find(
        mut cells: XlsxCellReader<'_, File>,
        is_uncalculated: bool,
    ) -> Result<Uncalculated, XlsxError> {
        let mut found = Uncalculated::default();
        if is_uncalculated {
            // This slower call also gives the formula of each cell that an array formula covers.
            while let Some(cell) = cells.next_cell_with_formula()? {
                let has_no_result = matches!(cell.value, DataRef::Empty | DataRef::Float(0.0))
                    || matches!(cell.value, DataRef::DateTime(time) if time.as_f64() == 0.0);
                if cell.formula.is_some() && has_no_result {
                    found.add(cell.pos);
                }
            }
        } else {
            while let Some(cell) = cells.next_cell_with_formula_metadata()? {
                if cell.formula.is_some() && cell.value == DataRef::Empty {
                    found.add(cell.pos);
                }
            }
        }
        Ok(found)
    }

    fn add(&mut self, (row, column): (u32, u32)) {
        let runs = self.0.entry(column).or_default();
        match runs.last_mut() {
            Some(last) if last.end == row => last.end += 1,
            _ => runs.push(row..row + 1),
        }
    }

    #[inline]
    pub fn contains(&self, row: u32, column: u32) -> bool {
        let Some(runs) = self.0.get(&column) else {
            return false;
        };
        let first_not_above = runs.partition_point(|run| run.end <= row);
        runs.get(first_not_above)
            .is_some_and(|run| run.contains(&row))
    }
}
