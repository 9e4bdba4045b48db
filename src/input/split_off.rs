//! Splits some records off a reader, so that another thread can read them.
//!
//! They go to a reader of their own, which shares the first one's bytes. It gives just those
//! records, with the lines that they have in the input, and then ends.

use std::sync::Arc;

use super::reader::{Reader, Record, Step, Style, Supply};

/// What [`Reader::split_off`] found.
pub(crate) enum Split {
    Records(Box<SplitOff>),
    /// No whole record is at hand.
    Hungry,
    /// No record is left. The reader's next step is the end of its input, or an error.
    End,
}

pub(crate) struct SplitOff {
    pub reader: Reader,
    pub records: usize,
    pub text_bytes: usize,
}

/// The records of a reader that was split off.
pub(super) struct Listing {
    entries: Vec<Entry>,
    /// How many have been given.
    given: usize,
    /// How many of the input's own bytes had been passed after the last of them.
    pub bytes_read: u64,
}

struct Entry {
    record: Record,
    /// How many lines with no record came just before it.
    lines_passed_over: u64,
}

impl Listing {
    /// Adds the lines that it passes to `lines_passed_over`.
    #[inline]
    pub fn next(&mut self, lines_passed_over: &mut u64) -> Step {
        let Some(entry) = self.entries.get(self.given) else {
            return Step::End;
        };
        self.given += 1;
        *lines_passed_over += entry.lines_passed_over;
        Step::Record(entry.record.clone())
    }
}

impl Reader {
    /// Whether all its later records will be read in one way.
    pub fn can_split_off(&self) -> bool {
        !matches!(self.style, Style::Undecided(_))
    }

    /// Takes the records that are at hand, up to `most_records`, or up to the one that brings
    /// their text to `most_bytes`. An error is kept for [`next`](Reader::next).
    pub fn split_off(&mut self, most_records: usize, most_bytes: usize) -> Split {
        if !matches!(self.supply, Supply::Input) {
            return Split::End;
        }
        let mut entries = Vec::with_capacity(most_records);
        let mut text_bytes = 0;
        while entries.len() < most_records && text_bytes < most_bytes {
            match self.step() {
                Ok(Step::Record(record)) => {
                    text_bytes += record.range.len() + 1;
                    entries.push(Entry {
                        record,
                        lines_passed_over: self.take_passed_over(),
                    });
                }
                Ok(Step::Hungry) if entries.is_empty() => return Split::Hungry,
                Ok(Step::Hungry | Step::End) => break,
                Err(cause) => {
                    self.supply = Supply::Failed(cause);
                    break;
                }
            }
        }
        if entries.is_empty() {
            return Split::End;
        }
        Split::Records(Box::new(SplitOff {
            records: entries.len(),
            text_bytes,
            reader: self.reader_of(entries),
        }))
    }

    fn reader_of(&self, entries: Vec<Entry>) -> Reader {
        let listing = Listing {
            entries,
            given: 0,
            bytes_read: self.bytes_read(),
        };
        let splitter = self.progress.splitter.clone();
        let mut reader = Reader::new(self.buffer.share(), splitter, Arc::clone(&self.layout));
        reader.supply = Supply::Listed(listing);
        reader
    }

    /// Like [`fill`](Reader::fill), but an error is kept for [`next`](Reader::next), so that it
    /// comes after the records that have been split off.
    pub fn fill_ahead(&mut self) {
        if let Err(cause) = self.fill() {
            self.supply = Supply::Failed(cause);
        }
    }

    /// After [`Split::Hungry`], how much has been read of the next record.
    pub fn partial_bytes(&self) -> usize {
        self.buffer.rest().len()
    }

    /// Takes a reader that was split off back to its first record.
    pub fn start_over(&mut self) {
        if let Supply::Listed(listing) = &mut self.supply {
            listing.given = 0;
            self.progress.lines_passed_over = 0;
        }
    }
}
