//! Splits files and pipes into records, in constant memory, whatever form they were saved in.
//!
//! - `source`, `pipe`, `snapshot` and `buffer` get an input's bytes.
//! - `packed` knows the formats that are not text, and unpacks them. `workbook` reads a sheet.
//! - `detect` tells JSON Lines, other JSON and tables apart.
//! - `reader` steps through the records, and `stream` and `row` find where each one ends.
//! - `split_off` gives some of the records to another thread.
//! - `header`, `columns` and `screen` find a table's header, or refuse the table.
//! - `evidence` and `style` work out how a table writes null, quotes and backslashes.
//!   `first_rows` decides that, and `later_rows` checks the rest of the table against it.
//! - `layout`, `table` and `escapes` turn the text of one record into a value.
//! - `typed` is the form of a record whose values have kinds of their own.
//! - `query` gives the rows of an SQL query in that form.
//! - `group` is the form of the rows that `group_by` makes one record of.
//! - `corrected` is the form of a dead record that has been corrected. `plain_rows` splits a table
//!   of such corrections.

mod buffer;
mod columns;
mod corrected;
mod detect;
mod escapes;
mod evidence;
mod first_rows;
mod group;
mod header;
mod later_rows;
mod layout;
mod oversize;
pub(crate) mod packed;
mod pipe;
mod plain_rows;
// A build with neither driver only refuses a query.
#[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(unused))]
mod query;
mod reader;
mod row;
mod screen;
pub(crate) mod snapshot;
mod source;
mod split_off;
mod stream;
mod style;
mod table;
// Some kinds of value come only from a workbook or a database.
#[cfg_attr(
    not(all(feature = "xlsx", feature = "postgres", feature = "mysql")),
    allow(dead_code)
)]
pub(crate) mod typed;
mod workbook;

pub use crate::avro::container::set_container_limits;
pub use crate::value::{Backslash, BytesEncoding, DateOrder, DecimalMark, InputSettings};
pub(crate) use columns::{Column, Columns};
pub(crate) use group::GroupLayout;
pub(crate) use layout::Layout;
pub(crate) use pipe::Stopper;
pub(crate) use plain_rows::PlainRows;
pub(crate) use reader::{Reader, Record, Step};
pub use source::Input;
pub(crate) use split_off::{Split, SplitOff};
pub(crate) use table::Reading;
