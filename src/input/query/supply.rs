//! What both databases' queries share: the way that their columns and rows go to the reader.

use std::cell::Cell;
use std::time::Duration;

use crate::error::{Error, Result, error};
use crate::input::typed::{Outlet, RowWriter};
use crate::support::names::excerpt;

/// How often a query that waits for its server looks whether the reader is still there.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Why a column cannot be read.
pub(super) struct Unreadable {
    pub type_name: String,
    /// An expression that gives the column as a type that can be read.
    pub cast: String,
}

/// The query's end of the way to the reader.
pub(super) struct Supply<'a> {
    outlet: &'a Outlet,
    row_count: Cell<u64>,
}

impl Supply<'_> {
    pub fn new(outlet: &Outlet) -> Supply<'_> {
        Supply {
            outlet,
            row_count: Cell::new(0),
        }
    }

    /// Gives the reader the columns' names, and blocks until it asks for rows. That spares the
    /// server a query whose columns are wrong.
    pub fn announce(&self, names: Vec<String>) -> Result<()> {
        self.outlet.set_columns(names);
        if !self.outlet.wait_until_wanted() {
            return Err(abandoned());
        }
        Ok(())
    }

    /// Adds the row that `write` gives the values of. It blocks while the reader is behind.
    #[inline]
    pub fn add_row(&self, write: impl FnOnce(&mut RowWriter) -> Result<()>) -> Result<()> {
        if !self.outlet.try_write_row(write)? {
            return Err(abandoned());
        }
        self.row_count.set(self.row_count.get() + 1);
        Ok(())
    }

    /// Ends when the reader has gone.
    pub async fn watch_reader(&self) -> Error {
        while !self.outlet.is_abandoned() {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        abandoned()
    }

    /// Says in an error how far the query had come.
    pub fn with_progress(&self, cause: Error) -> Error {
        match self.row_count.get() {
            0 => cause,
            count => cause.at(format_args!("it broke off after row {count}")),
        }
    }
}

pub(super) fn abandoned() -> Error {
    error!(Input, "it was given up before its last row")
}

/// Refuses a statement that cannot give records, before it is run.
pub(super) fn check_statement(column_count: usize, parameter_count: usize) -> Result<()> {
    if column_count == 0 {
        return Err(error!(Input, "it gives no columns; expected a SELECT"));
    }
    if parameter_count > 0 {
        return Err(error!(
            Input,
            "it has a placeholder; write the value into the SQL"
        ));
    }
    Ok(())
}

/// The kind of each column, or one error that names every column that cannot be read.
pub(super) fn readable<Kind>(
    names: &[String],
    kinds: impl Iterator<Item = Result<Kind, Unreadable>>,
) -> Result<Vec<Kind>> {
    let mut readable = Vec::new();
    let mut refusals = Vec::new();
    for (name, kind) in names.iter().zip(kinds) {
        match kind {
            Ok(kind) => readable.push(kind),
            Err(Unreadable { type_name, cast }) => refusals.push(format!(
                "column {:?} has the type {type_name}, which cannot be read; select {cast}",
                excerpt(name)
            )),
        }
    }
    if !refusals.is_empty() {
        return Err(error!(Input, "{}", refusals.join(". And ")));
    }
    Ok(readable)
}

/// A column's name as SQL must have it, between two of `quote` unless it is a plain word.
pub(super) fn identifier(name: &str, quote: char) -> String {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.chars().all(is_plain) {
        return name.to_owned();
    }
    let doubled = name.replace(quote, &format!("{quote}{quote}"));
    format!("{quote}{doubled}{quote}")
}
