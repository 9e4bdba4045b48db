//! Reads the columns of a row, which may be damaged.
//!
//! Damage can give a column another type. It then reads as empty or as 0, and its row fails its
//! checksum. Only a column that the query does not have is an error.

use super::SqlResult;
use crate::support::message_id::MessageId;

/// What a column of one row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Cell<'a> {
    Null,
    Integer(i64),
    /// Text or a blob.
    Bytes(&'a [u8]),
    /// A type that the store never writes.
    Other,
}

/// A column's position, from 0, or its name. A position is faster.
#[derive(Clone, Copy, Debug)]
pub(in crate::store) enum Column<'a> {
    At(usize),
    Named(&'a str),
}

impl From<usize> for Column<'_> {
    fn from(position: usize) -> Self {
        Column::At(position)
    }
}

impl<'a> From<&'a str> for Column<'a> {
    fn from(name: &'a str) -> Self {
        Column::Named(name)
    }
}

/// A row as a database's driver gives it.
pub(in crate::store) trait Cells {
    fn cell(&self, column: Column<'_>) -> SqlResult<Cell<'_>>;
}

pub(in crate::store) struct Row<'a>(pub &'a dyn Cells);

impl<'a> Row<'a> {
    pub fn cell<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<Cell<'a>> {
        self.0.cell(column.into())
    }

    /// A null reads as 0.
    pub fn integer<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<i64> {
        Ok(self.optional_integer(column)?.unwrap_or_default())
    }

    pub fn optional_integer<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<Option<i64>> {
        match self.cell(column)? {
            Cell::Integer(number) => Ok(Some(number)),
            _ => Ok(None),
        }
    }

    /// Text or a blob. A null reads as empty.
    pub fn bytes<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<&'a [u8]> {
        match self.cell(column)? {
            Cell::Bytes(bytes) => Ok(bytes),
            _ => Ok(&[]),
        }
    }

    /// Any damaged character is replaced, and a null reads as empty.
    pub fn text<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<String> {
        Ok(self.optional_text(column)?.unwrap_or_default())
    }

    pub fn optional_text<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<Option<String>> {
        match self.cell(column)? {
            Cell::Bytes(bytes) => Ok(Some(String::from_utf8_lossy(bytes).into_owned())),
            _ => Ok(None),
        }
    }

    /// It is `None` if the value has the wrong length.
    pub fn message_id<'c>(&self, column: impl Into<Column<'c>>) -> SqlResult<Option<MessageId>> {
        Ok(self.bytes(column)?.try_into().ok().map(MessageId))
    }
}
