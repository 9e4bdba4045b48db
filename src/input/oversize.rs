//! Passes over a record that is too large, so that reading can go on after it.
//!
//! A table's row is passed over only if it ends with its line. Otherwise its quote may be stray, or
//! the lines after it may be the text of one cell. Those are two readings, so the run stops.

use super::buffer::Extent;
use super::layout::Layout;
use super::reader::{Reader, Record, Splitter};
use crate::error::{Error, Result, error};
use crate::limits;

/// How many of its bytes are kept for its dead letter.
const KEPT_BYTES: usize = 1024;
/// The run stops if a record has not ended after so many bytes.
const MOST_BYTES: usize = 64 * limits::RECORD_BYTES;

/// What has been passed of a record that has not ended yet.
#[derive(Clone, Copy, Default)]
pub(super) struct Skipped {
    bytes: usize,
    /// Only counted in a row whose cells may be quoted.
    quotes: usize,
}

impl Reader {
    /// Skips the start of the record, of which `length` bytes are at hand, and returns it.
    #[cold]
    pub(super) fn begin_oversize(&mut self, length: usize, is_its_end: bool) -> Result<Record> {
        let line = self.buffer.line();
        let start = if self.may_have_quoted_cells() {
            let up_to_limit = &self.buffer.rest()[..limits::RECORD_BYTES];
            if memchr::memchr2(b'\n', b'\r', up_to_limit).is_some() {
                return Err(open_quote(line));
            }
            self.skip_oversize(limits::RECORD_BYTES, false)?
        } else {
            self.skip_oversize(length, is_its_end)?
        };
        // The start of a typed record could not be shown as its fields.
        let kept = match *self.layout {
            Layout::Typed(_) => 0,
            _ => KEPT_BYTES,
        };
        Ok(Record {
            range: start..start + kept,
            line,
            is_too_large: true,
        })
    }

    /// Skips `length` bytes of the record, and returns where they start in the buffer.
    #[cold]
    pub(super) fn skip_oversize(&mut self, length: usize, is_its_end: bool) -> Result<usize> {
        let line = self.buffer.line();
        let mut skipped = self.progress.skipped.unwrap_or_default();
        skipped.bytes += length;
        if self.may_have_quoted_cells() {
            skipped.quotes += memchr::memchr_iter(b'"', &self.buffer.rest()[..length]).count();
        }
        if is_its_end && skipped.quotes % 2 == 1 {
            return Err(open_quote(line));
        }
        if !is_its_end && skipped.bytes > MOST_BYTES {
            return Err(error!(Input, "a record has not ended after 1 GiB").at_line(line));
        }
        self.progress.skipped = (!is_its_end).then_some(skipped);
        self.restart_search();
        Ok(self.buffer.take(Extent::any_lines(length)).start)
    }

    fn may_have_quoted_cells(&self) -> bool {
        matches!(self.progress.splitter, Splitter::Rows(_)) && self.dialect.has_quotes
    }
}

fn open_quote(line: u64) -> Error {
    let cause = error!(
        Input,
        "a quote is stray, or its row is larger than 16 MiB, so the start of the next row is unknown"
    );
    cause.at_line(line)
}
