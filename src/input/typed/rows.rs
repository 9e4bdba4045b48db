//! A source of typed records, and the bytes that a reader takes from it.

use std::io::{self, Read};

use foldhash::HashSet;

use super::{RowWriter, Typed};
use crate::error::{Error, Result};
use crate::input::columns::Columns;
use crate::input::pipe::{self, Stopper};

/// Whether a source has more to give.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flow {
    More,
    /// Every record has been given. A source that cannot be sure of that must fail instead.
    Ended,
    /// It has given all that it had when the run was stopped.
    Stopped,
}

/// A source of typed records. Its methods are called on a thread that may block.
pub(crate) trait Rows: Send {
    /// Starts the source, and gives the names of its columns. If it gives none, each record is one
    /// value. It is called once, before any record is asked for.
    fn columns(&mut self) -> Result<Vec<String>>;

    /// Writes some whole rows to `out`, which is empty and may be swapped for a full one. A source
    /// that waits returns with none now and then, at most 200 ms apart, so that a run can stop.
    ///
    /// After an error, the rows that were ended are still read, and then the run stops.
    fn read(&mut self, out: &mut RowWriter) -> Result<Flow>;

    /// Whether its rows are a spreadsheet's.
    fn is_sheet(&self) -> bool {
        false
    }
}

impl Typed {
    /// The layout of records with these columns. It is an error if the template reads another.
    pub(in crate::input) fn with_header(header: &[String], columns: &Columns) -> Result<Typed> {
        if header.is_empty() {
            return Ok(Typed::default());
        }
        let mut names = columns.match_header(header)?;
        // Only columns that nothing reads can still share a name, and a record has each key once.
        let mut seen = HashSet::default();
        for name in &mut names {
            if !seen.insert(name.clone()) {
                name.clear();
            }
        }
        Ok(Typed {
            names,
            all_named: columns.is_read_whole,
            is_sheet: false,
        })
    }
}

/// The lines of a source's records. Its errors hold an [`Error`], or say that the run was stopped.
pub(in crate::input) struct RowBytes {
    rows: Box<dyn Rows>,
    written: RowWriter,
    /// How many bytes of `written` have been handed on.
    taken: usize,
    /// What the source said last. An error stays, so that it is never taken for the end.
    flow: Result<Flow, Error>,
    stopper: Stopper,
}

impl RowBytes {
    /// Once `stopper` is stopped, the source is asked for no more.
    pub fn new(rows: Box<dyn Rows>, stopper: Stopper) -> RowBytes {
        RowBytes {
            rows,
            written: RowWriter::default(),
            taken: 0,
            flow: Ok(Flow::More),
            stopper,
        }
    }
}

impl Read for RowBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.taken == self.written.whole_rows().len() {
            match &self.flow {
                Ok(Flow::More) => self.stopper.check()?,
                Ok(Flow::Stopped) => return Err(pipe::stopped()),
                Ok(Flow::Ended) => return Ok(0),
                Err(cause) => return Err(io::Error::other(cause.clone())),
            }
            self.written.clear();
            self.taken = 0;
            self.flow = self.rows.read(&mut self.written);
        }
        let count = (&self.written.whole_rows()[self.taken..]).read(buffer)?;
        self.taken += count;
        Ok(count)
    }
}
