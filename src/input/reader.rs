//! Steps through one input's records.

use std::ops::Range;
use std::sync::Arc;

use bumpalo::Bump;

use super::buffer::{Buffer, Extent, without_line_end};
use super::columns::Columns;
use super::detect::{self, Format};
use super::first_rows::FirstRows;
use super::later_rows::LaterRows;
use super::layout::Layout;
use super::oversize::Skipped;
use super::packed::Packing;
use super::pipe::Stopper;
use super::row::{self, Dialect, Scan};
use super::source::{Input, Opened};
use super::split_off::Listing;
use super::stream::Stream;
use super::{header, screen};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::value::{InputSettings, json};

/// Where a record is in the reader's buffer, until the next [`Reader::fill`].
#[derive(Clone)]
pub(crate) struct Record {
    pub(super) range: Range<usize>,
    pub line: u64,
    pub(super) is_too_large: bool,
}

pub(crate) enum Step {
    Record(Record),
    /// No whole record is at hand, so [`Reader::fill`] must be called, which may wait.
    Hungry,
    End,
}

/// How records are told apart, and how far the search for the next one's end has come.
#[derive(Clone)]
pub(super) enum Splitter {
    Lines { scanned: usize },
    Rows(Scan),
    Stream(Stream),
}

/// All that a reader must restore to go back to an earlier place.
#[derive(Clone)]
pub(crate) struct Progress {
    pub(super) splitter: Splitter,
    /// What has been skipped so far of a record that is too large.
    pub(super) skipped: Option<Skipped>,
    pub(super) lines_passed_over: u64,
    /// The position up to which the input is known to be blank.
    blank_until: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Line {
    Record,
    PassedOver,
    /// Only the bytes after it can tell.
    Unknown,
}

/// How much is known of how the input writes null, quotes and backslashes.
pub(super) enum Style {
    /// JSON leaves none of that open.
    Fixed,
    Undecided(FirstRows),
    Decided(LaterRows),
}

/// Where the next record comes from.
pub(super) enum Supply {
    Input,
    /// The reader was split off another, with these records.
    Listed(Listing),
    /// The input failed while records were split off it.
    Failed(Error),
}

pub(crate) struct Reader {
    pub(super) buffer: Buffer,
    pub(super) layout: Arc<Layout>,
    pub(super) progress: Progress,
    /// How rows are split, if the input is a table.
    pub(super) dialect: Dialect,
    pub(super) style: Style,
    pub(super) supply: Supply,
    packing: Option<Packing>,
}

impl Reader {
    /// Reads as far as it takes to know the input's format. A table must have the `columns`.
    pub fn open(
        input: Input,
        settings: &InputSettings,
        columns: &Columns,
        stopper: &Stopper,
    ) -> Result<Reader> {
        let Opened {
            mut buffer,
            typed,
            tail,
            packing,
        } = input.open(settings, columns, stopper)?;
        let lines = Splitter::Lines { scanned: 0 };
        let reader = match typed {
            Some(typed) => Reader::new(buffer, lines, Layout::Typed(typed).into()),
            None => match detect::format(&mut buffer, columns)? {
                Format::Lines => Reader::new(buffer, lines, Layout::Json.into()),
                Format::Stream => {
                    let stream = Splitter::Stream(Stream::default());
                    Reader::new(buffer, stream, Layout::Json.into())
                }
                Format::Table => {
                    screen::check_tail(&tail)?;
                    Reader::open_table(buffer, settings, columns)?
                }
            },
        };
        Ok(Reader { packing, ..reader })
    }

    pub(super) fn new(buffer: Buffer, splitter: Splitter, layout: Arc<Layout>) -> Reader {
        Reader {
            buffer,
            layout,
            progress: Progress {
                splitter,
                skipped: None,
                lines_passed_over: 0,
                blank_until: 0,
            },
            dialect: Dialect::csv(b','),
            style: Style::Fixed,
            supply: Supply::Input,
            packing: None,
        }
    }

    fn open_table(
        mut buffer: Buffer,
        settings: &InputSettings,
        columns: &Columns,
    ) -> Result<Reader> {
        let mut header = header::find(&mut buffer, None, settings, columns)?;
        let first_rows = FirstRows::new(&mut header, &buffer, settings);
        let dialect = first_rows.dialect(&header.table);
        let layout = Layout::Table(header.table).into();
        let mut reader = Reader::new(buffer, Splitter::Rows(Scan::default()), layout);
        reader.dialect = dialect;
        reader.style = Style::Undecided(first_rows);
        reader.progress.lines_passed_over = header.lines_passed_over;
        while !reader.may_read_rows()? {
            reader.fill()?;
        }
        Ok(reader)
    }

    /// Learns from the first rows that are at hand. Returns false if more of them are needed first.
    fn may_read_rows(&mut self) -> Result<bool> {
        let (Style::Undecided(first_rows), Layout::Table(table)) =
            (&mut self.style, Arc::make_mut(&mut self.layout))
        else {
            return Ok(true);
        };
        if !first_rows.look(table, &self.buffer)? {
            return Ok(first_rows.release(table));
        }
        let later_rows = first_rows.decide(table)?;
        self.dialect = later_rows.dialect(table);
        self.progress.splitter = Splitter::Rows(Scan::default());
        self.style = Style::Decided(later_rows);
        Ok(true)
    }

    #[inline]
    pub fn next(&mut self) -> Result<Step> {
        match &mut self.supply {
            Supply::Input => self.step(),
            Supply::Listed(listing) => Ok(listing.next(&mut self.progress.lines_passed_over)),
            Supply::Failed(cause) => Err(cause.clone()),
        }
    }

    #[inline]
    pub(super) fn step(&mut self) -> Result<Step> {
        if matches!(self.style, Style::Undecided(_)) && !self.may_read_rows()? {
            return Ok(Step::Hungry);
        }
        loop {
            self.buffer.finish_line_end();
            let extent = self.measure()?;
            let length = extent.map_or(self.buffer.rest().len(), |extent| extent.length);
            let is_skipping = self.progress.skipped.is_some() && length > 0;
            if is_skipping {
                self.skip_oversize(length, extent.is_some())?;
                continue;
            }
            if length > limits::RECORD_BYTES {
                return self
                    .begin_oversize(length, extent.is_some())
                    .map(Step::Record);
            }
            let Some(extent) = extent else {
                let at_end = self.buffer.at_end();
                return Ok(if at_end { Step::End } else { Step::Hungry });
            };
            self.restart_search();
            let line = self.buffer.line();
            match self.classify(length).map_err(|cause| cause.at_line(line))? {
                Line::Record => {
                    return Ok(Step::Record(Record {
                        range: self.buffer.take(extent),
                        line,
                        is_too_large: false,
                    }));
                }
                Line::PassedOver => {
                    self.buffer.take(extent);
                    self.progress.lines_passed_over += 1;
                }
                Line::Unknown => return Ok(Step::Hungry),
            }
        }
    }

    /// The next record, if it is all there.
    #[inline]
    fn measure(&mut self) -> Result<Option<Extent>> {
        let buffer = &mut self.buffer;
        Ok(match &mut self.progress.splitter {
            Splitter::Lines { scanned } => buffer.line_end(scanned).map(Extent::one_line),
            Splitter::Stream(stream) => stream.find_end(buffer)?.map(Extent::any_lines),
            // What has come of an oversize row is skipped at once, so none of it is searched twice.
            Splitter::Rows(_) if self.progress.skipped.is_some() => {
                buffer.line_end(&mut 0).map(Extent::one_line)
            }
            Splitter::Rows(scan) => {
                row::measure(buffer.rest(), self.dialect, buffer.at_end(), scan)
            }
        })
    }

    #[inline]
    pub(super) fn restart_search(&mut self) {
        match &mut self.progress.splitter {
            Splitter::Lines { scanned } => *scanned = 0,
            Splitter::Stream(stream) => stream.scanned = 0,
            Splitter::Rows(scan) => *scan = Scan::default(),
        }
    }

    /// What the next `length` bytes are. It is an error if they show that the input is misread.
    #[inline]
    fn classify(&mut self, length: usize) -> Result<Line> {
        let text = without_line_end(&self.buffer.rest()[..length]);
        let is_blank = || text.trim_ascii_start().is_empty();
        let Layout::Table(table) = &*self.layout else {
            return Ok(if is_blank() {
                Line::PassedOver
            } else {
                Line::Record
            });
        };
        screen::check_row_count(text)?;

        let mut line = Line::Record;
        if !table.has_one_column() {
            if table.is_filler(text) {
                line = Line::PassedOver;
            }
        } else if is_blank() && !table.is_database_text() {
            line = classify_blank_cell(&self.buffer, &mut self.progress.blank_until);
            if line != Line::Record {
                return Ok(line);
            }
        }
        if let Style::Decided(later_rows) = &mut self.style
            && !later_rows.check(table, &self.buffer, length)?
        {
            return Ok(Line::Unknown);
        }
        Ok(line)
    }

    pub fn fill(&mut self) -> Result<()> {
        self.buffer.fill()
    }

    /// Whether the input is a pipe whose run has been stopped, and which will give no more.
    pub fn is_cut(&self) -> bool {
        self.buffer.is_cut()
    }

    /// After a stop, whether what has left a pipe may still give another whole record.
    pub fn may_finish_record(&self) -> bool {
        !self.is_cut() && (self.packing.is_some() || self.partial_record().is_some())
    }

    /// Fails if a stop has cut a packed pipe. What is left in a pipe of text can be read by the
    /// next run, but what is left in this one cannot.
    pub fn check_rest_is_readable(&self) -> Result<()> {
        let Some(Packing { name, .. }) = &self.packing else {
            return Ok(());
        };
        let error = error!(
            Input,
            "the run was stopped inside {name}, whose rest cannot be read without its start. \
             Nothing from this line on was sent; to go on after a stop, give a file's path"
        );
        Err(error.at_line(self.buffer.line()))
    }

    /// After [`Step::Hungry`], the start of a record whose end has not been read yet, and its line.
    pub fn partial_record(&self) -> Option<(&[u8], u64)> {
        let rest = self.buffer.rest();
        if rest.trim_ascii_start().is_empty() {
            return None;
        }
        Some((rest, self.buffer.line()))
    }

    /// The record's text, and how to read it.
    #[inline]
    pub fn get(&self, record: &Record) -> (&[u8], &Layout) {
        let text = self.buffer.get(record.range.clone());
        if record.is_too_large {
            return (text, &Layout::Truncated);
        }
        (text, &self.layout)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether the record is a row of several cells that are all empty. In a database text format
    /// that is a row of empty texts. If it makes no valid message, someone added a blank row.
    pub fn may_be_blank_row(&self, record: &Record) -> bool {
        let text = self.buffer.get(record.range.clone());
        !text.is_empty() && text.iter().all(|byte| *byte == b'\t')
    }

    /// How many lines with no record have been passed since the last call.
    pub fn take_passed_over(&mut self) -> u64 {
        std::mem::take(&mut self.progress.lines_passed_over)
    }

    /// Fails if the record has a syntax error that ends the input. Outside JSON Lines, nothing
    /// says where the next record starts after one.
    pub fn check_syntax(&self, record: &Record) -> Result<()> {
        if record.is_too_large || !matches!(self.progress.splitter, Splitter::Stream(_)) {
            return Ok(());
        }
        let text = String::from_utf8_lossy(self.buffer.get(record.range.clone()));
        match json::parse(&text, &Bump::new()) {
            Err(error) if error.is_syntax => {
                let before = &text.as_bytes()[..error.offset];
                let line = record.line + memchr::memchr_iter(b'\n', before).count() as u64;
                Err(error!(Input, "{}", error.into_problem(&text)).at_line(line))
            }
            _ => Ok(()),
        }
    }

    /// Keeps all that follows the start of `record`, or else all that is unread, until `rewind`.
    pub fn mark(&mut self, record: Option<&Record>) -> Progress {
        self.buffer.pin(record.map(|record| record.range.start));
        self.progress.clone()
    }

    /// Whether as much is kept since the mark as may be.
    pub fn is_far_from_mark(&self) -> bool {
        self.buffer.pinned_bytes() > limits::RECORD_BYTES
    }

    /// Goes back to the mark, and moves `record` to where its bytes now are.
    pub fn rewind(&mut self, mark: Progress, record: Option<&mut Record>) {
        let start = self.buffer.rewind();
        if let Some(record) = record {
            record.range = start..start + record.range.len();
        }
        self.progress = mark;
    }

    /// How many of the input's own bytes have been passed.
    pub fn bytes_read(&self) -> u64 {
        if let Supply::Listed(listing) = &self.supply {
            return listing.bytes_read;
        }
        match &self.packing {
            Some(packing) => packing.gauge.count(),
            None => self.buffer.position(),
        }
    }
}

/// In a table of one column a blank line is an empty cell, unless only blank lines follow it.
/// `blank_until` remembers how far the input is blank, so that no byte is searched twice.
fn classify_blank_cell(buffer: &Buffer, blank_until: &mut u64) -> Line {
    let rest = buffer.rest();
    let known = blank_until.saturating_sub(buffer.position()) as usize;
    let blank = rest.len() - rest[known..].trim_ascii_start().len();
    *blank_until = buffer.position() + blank as u64;
    if blank < rest.len() {
        Line::Record
    } else if buffer.at_end() || blank > limits::RECORD_BYTES {
        Line::PassedOver
    } else {
        Line::Unknown
    }
}
