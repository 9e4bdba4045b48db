//! Takes dead records out to be corrected, and reads the corrections.
//!
//! ```
//! use avropub::corrections::{self, Correction, Format};
//! use avropub::{Filter, Publisher, Store};
//!
//! async fn export(store: &Store) -> avropub::Result<Vec<u8>> {
//!     let mut csv = Vec::new();
//!     corrections::export(store, &Filter::default(), Format::Csv, &mut csv).await?;
//!     Ok(csv)
//! }
//!
//! async fn send(publisher: &Publisher, csv: &[u8]) -> avropub::Result<()> {
//!     let mut fixes = corrections::read("fixes.csv", csv)?;
//!     fixes.push(Correction::record(17, r#"{"barcode": "TRAC-2-1", "volume": 3}"#));
//!     let retried = publisher.retry_corrected(&fixes).await?;
//!     println!("{}", retried.counts);
//!     Ok(())
//! }
//! ```

// - `export` writes the files and `file` reads them. `line` is the form of one letter in both.
// - `cell` makes a value safe in a spreadsheet, and `returned_cell` reads what comes back from one.
// - `sheet` makes a record of a table's rows, and `correction` applies it to its letter.

mod cell;
mod correction;
mod export;
mod file;
mod line;
mod returned_cell;
mod sheet;

pub use correction::Correction;
pub use export::{Exported, Format, export};
pub use file::read;
