//! The one form of a record whose values have kinds of their own: a workbook's row, a record of an
//! Avro container file, or a row from a database.
//!
//! Such a record is one line of UTF-8, so it is split, surveyed, limited and stored as any other
//! line is. Each value is a [`tag`], its text and a tab. In the text, a tab, a line end and a
//! backslash are escaped with a backslash. The names of the columns are in [`Typed`].
//!
//! Dead letters store this form, so a tag never changes its meaning. Users never see it.

mod background;
mod parse;
mod rows;
mod write;

use serde::{Deserialize, Serialize};

pub(super) use background::{Background, Outlet};
pub(super) use rows::RowBytes;
pub(crate) use rows::{Flow, Rows};
pub(crate) use write::RowWriter;

/// The first byte of each value.
mod tag {
    pub const NULL: u8 = b'-';
    pub const TRUE: u8 = b'T';
    pub const FALSE: u8 = b'F';
    pub const NUMBER: u8 = b'n';
    pub const TEXT: u8 = b's';
    /// Text that may spell any other kind, as a table's cell does.
    pub const CELL: u8 = b'c';
    pub const DAMAGED: u8 = b'!';
    /// The text is base64.
    pub const BYTES: u8 = b'b';
    /// The text is as RFC 3339 writes it, with the parts that the value has.
    pub const TIME: u8 = b't';
    pub const JSON: u8 = b'j';
    /// Items follow, up to [`END`].
    pub const LIST: u8 = b'[';
    /// Keys and values follow in turn, up to [`END`].
    pub const OBJECT: u8 = b'{';
    pub const KEY: u8 = b'k';
    pub const END: u8 = b')';
}

/// How the values of a typed record are named. Dead letters store it, so a new field needs a
/// default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Typed {
    /// A name for each column, spelled as the template spells it. One with no name is not read.
    /// With no columns at all, the record is one value.
    pub names: Vec<String>,
    /// A value in a column with no name is an error, as nothing may be dropped.
    pub all_named: bool,
    /// People typed it into a spreadsheet, so its numbers and texts are doubted as cells are.
    pub is_sheet: bool,
}
