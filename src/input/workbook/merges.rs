//! Gives each row the values that merged cells show in it.

use std::cmp::Reverse;

use calamine::Dimensions;

use super::cells::Cell;
use super::sheet::Row;
use crate::error::{Result, error};
use crate::limits;

/// Some cells that are shown as one, whose value is in the first.
#[derive(Clone)]
struct Merge<'a> {
    first_row: u32,
    last_row: u32,
    first_column: usize,
    last_column: usize,
    value: Cell<'a>,
}

#[derive(Clone)]
pub(super) struct Merges<'a> {
    /// Those that start below the latest row, with the next one last.
    waiting: Vec<Dimensions>,
    /// Those that cover the latest row.
    open: Vec<Merge<'a>>,
}

impl<'a> Merges<'a> {
    pub fn new(mut merged: Vec<Dimensions>) -> Merges<'a> {
        merged.sort_unstable_by_key(|area| Reverse(area.start));
        Merges {
            waiting: merged,
            open: Vec::new(),
        }
    }

    /// Moves on to `row`, and empties the cells that a merge hides, where a value may be kept.
    pub fn enter(&mut self, row: &mut Row<'a>) -> Result<()> {
        while let Some(area) = self.waiting.pop_if(|area| area.start.0 <= row.index) {
            let ((first_row, first_column), (last_row, last_column)) = (area.start, area.end);
            let value = match row.cells.get(first_column as usize) {
                Some(cell) if first_row == row.index => cell.clone(),
                _ => Cell::Empty,
            };
            self.open.push(Merge {
                first_row,
                last_row,
                first_column: first_column as usize,
                last_column: last_column as usize,
                value,
            });
        }
        self.open.retain(|merge| merge.last_row >= row.index);

        let mut covered = 0;
        for merge in &self.open {
            covered += merge.last_column - merge.first_column + 1;
            if covered > limits::SHEET_COLUMNS as usize {
                return Err(error!(Input, "the sheet's merged cells overlap"));
            }
            let first_hidden = merge.first_column + usize::from(merge.first_row == row.index);
            let cells = row.cells.iter_mut().take(merge.last_column + 1);
            for cell in cells.skip(first_hidden) {
                *cell = Cell::Empty;
            }
        }
        Ok(())
    }

    /// Fills the cells that [`enter`](Merges::enter) has emptied, in a row of a table.
    ///
    /// A cell that is merged down holds for each of its rows. One that is merged across may or may
    /// not be meant for its other columns, so none of those that have `names` can be read.
    pub fn fill(&self, row: &mut Row<'a>, header_index: u32, names: &[String]) {
        for merge in &self.open {
            if merge.value.is_blank() {
                continue;
            }
            if merge.first_row <= header_index {
                row.set(merge.first_column, Cell::merged_with("the header"));
            } else if merge.first_row < row.index {
                row.set(merge.first_column, merge.value.clone());
            }
            let names = names.iter().enumerate().take(merge.last_column + 1);
            for (column, name) in names.skip(merge.first_column + 1) {
                if !name.is_empty() {
                    row.set(column, Cell::merged_with("the column to its left"));
                }
            }
        }
    }
}
