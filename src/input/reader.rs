//! Steps through one input's records.

use std::collections::VecDeque;
use std::ops::Range;

use bumpalo::Bump;

use super::buffer::{Buffer, Extent};
use super::detect::{self, Form};
use super::first_rows::FirstRows;
use super::row::{self, Dialect, Scan};
use super::stream::Stream;
use super::{Columns, Input, Layout, Stopper, header, screen};
use crate::error::{Result, error};
use crate::limits;
use crate::value::{InputSettings, json};

/// What is kept of a record that is too large.
const OUTSIZE_START: usize = 1024;

/// Where a record stands in the reader's buffer, until the next [`Reader::fill`].
pub(crate) struct Record {
    range: Range<usize>,
    pub line: u64,
    too_large: bool,
}

pub(crate) enum Step {
    Record(Record),
    /// No whole record is at hand, so [`Reader::fill`] must be called, which may wait.
    Hungry,
    End,
}

/// How records are told apart, and how far the search for the next one's end has come.
#[derive(Clone)]
enum Splitter {
    Lines { scanned: usize },
    Rows(Scan),
    Stream(Stream),
}

/// All that a reader must restore to go back to an earlier place.
#[derive(Clone)]
pub(crate) struct Progress {
    splitter: Splitter,
    /// The bytes passed so far of a record that is too large.
    skipping: Option<usize>,
    lines_passed_over: u64,
    /// The position up to which the input is known to be blank.
    blank_until: u64,
}

enum Line {
    Record,
    PassedOver,
    /// Only the bytes after it can tell.
    Unknown,
}

pub(crate) struct Reader {
    buffer: Buffer,
    layout: Layout,
    progress: Progress,
    /// How rows are split, if the input is a table.
    dialect: Dialect,
    /// `None` once a table's first rows have been looked at.
    first_rows: Option<FirstRows>,
    /// The steps that [`Reader::at_hand`] took in advance.
    ahead: VecDeque<Result<Step>>,
}

impl Reader {
    /// Reads as far as it takes to know the input's form. A table must have the `columns`.
    pub fn open(
        mut input: Input,
        settings: &InputSettings,
        columns: &Columns,
        stopper: &Stopper,
    ) -> Result<Reader> {
        let size = input.size();
        let tail = std::mem::take(&mut input.tail);
        let encoding = if input.is_utf8 {
            None
        } else {
            settings.text_encoding()?
        };
        let mut buffer = Buffer::new(input.open(stopper)?, encoding, size);
        match detect::form(&mut buffer, columns)? {
            Form::Lines => Ok(Reader::new(
                buffer,
                Splitter::Lines { scanned: 0 },
                Layout::Json,
            )),
            Form::Stream => Ok(Reader::new(
                buffer,
                Splitter::Stream(Stream::default()),
                Layout::Json,
            )),
            Form::Table => {
                screen::check_tail(&tail)?;
                Reader::open_table(buffer, settings, columns)
            }
        }
    }

    fn new(buffer: Buffer, splitter: Splitter, layout: Layout) -> Reader {
        let progress = Progress {
            splitter,
            skipping: None,
            lines_passed_over: 0,
            blank_until: 0,
        };
        Reader {
            buffer,
            layout,
            progress,
            dialect: Dialect::csv(b','),
            first_rows: None,
            ahead: VecDeque::new(),
        }
    }

    fn open_table(
        mut buffer: Buffer,
        settings: &InputSettings,
        columns: &Columns,
    ) -> Result<Reader> {
        let mut header = header::find(&mut buffer, settings, columns)?;
        let first_rows = FirstRows::new(&mut header, &buffer, settings);
        let dialect = first_rows.dialect(&header.table);
        let mut reader = Reader::new(
            buffer,
            Splitter::Rows(Scan::default()),
            Layout::Table(header.table),
        );
        reader.dialect = dialect;
        reader.first_rows = Some(first_rows);
        reader.progress.lines_passed_over = header.lines_passed_over;
        while !reader.may_read_rows()? {
            reader.fill()?;
        }
        Ok(reader)
    }

    /// Learns from the first rows that are at hand. Returns false if more of them are needed first.
    fn may_read_rows(&mut self) -> Result<bool> {
        let (Some(first_rows), Layout::Table(table)) = (&mut self.first_rows, &mut self.layout)
        else {
            return Ok(true);
        };
        if !first_rows.look(table, &self.buffer)? {
            return Ok(!first_rows.holds_rows_back(table));
        }
        self.dialect = first_rows.decide(table)?;
        self.progress.splitter = Splitter::Rows(Scan::default());
        self.first_rows = None;
        Ok(true)
    }

    #[inline]
    pub fn next(&mut self) -> Result<Step> {
        self.ahead.pop_front().unwrap_or_else(|| self.step())
    }

    /// The text of each record that `next` will give before the next `fill`, unless it is too large.
    /// From now on more is read at a time. No mark may be set afterwards.
    pub fn at_hand(&mut self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        self.buffer.widen(limits::MIB);
        while matches!(self.ahead.back(), None | Some(Ok(Step::Record(_)))) {
            let step = self.step();
            self.ahead.push_back(step);
        }
        self.ahead.iter().map(|step| match step {
            Ok(Step::Record(record)) if !record.too_large => {
                Some(self.buffer.get(record.range.clone()))
            }
            _ => None,
        })
    }

    #[inline]
    fn step(&mut self) -> Result<Step> {
        if self.first_rows.is_some() && !self.may_read_rows()? {
            return Ok(Step::Hungry);
        }
        loop {
            self.buffer.finish_line_end();
            let extent = self.measure()?;
            let line = self.buffer.line();
            let length = extent.map_or(self.buffer.rest().len(), |extent| extent.length);
            let is_skipping = self.progress.skipping.is_some() && length > 0;
            if is_skipping || length > limits::RECORD_BYTES {
                match self.pass_outsize(extent)? {
                    Some(range) => {
                        return Ok(Step::Record(Record {
                            range,
                            line,
                            too_large: true,
                        }));
                    }
                    None => continue,
                }
            }
            let Some(extent) = extent else {
                return Ok(if self.buffer.at_end() {
                    Step::End
                } else {
                    Step::Hungry
                });
            };
            self.restart_search();
            match self.classify(extent).map_err(|cause| cause.at_line(line))? {
                Line::Record => {
                    let range = self.buffer.take(extent.length, extent.is_one_line);
                    return Ok(Step::Record(Record {
                        range,
                        line,
                        too_large: false,
                    }));
                }
                Line::PassedOver => {
                    self.buffer.take(extent.length, extent.is_one_line);
                    self.progress.lines_passed_over += 1;
                }
                Line::Unknown => return Ok(Step::Hungry),
            }
        }
    }

    /// The next record, if it is all there.
    #[inline]
    fn measure(&mut self) -> Result<Option<Extent>> {
        let one_line = |length| Extent {
            length,
            is_one_line: true,
        };
        let buffer = &mut self.buffer;
        Ok(match &mut self.progress.splitter {
            Splitter::Lines { scanned } => buffer.line_end(scanned).map(one_line),
            Splitter::Stream(stream) => stream.find_end(buffer)?.map(|length| Extent {
                length,
                is_one_line: false,
            }),
            // What has come of an outsize row is passed at once, so none of it is searched twice.
            Splitter::Rows(_) if self.progress.skipping.is_some() => {
                buffer.line_end(&mut 0).map(one_line)
            }
            Splitter::Rows(scan) => {
                row::measure(buffer.rest(), self.dialect, buffer.at_end(), scan)
            }
        })
    }

    #[inline]
    fn restart_search(&mut self) {
        match &mut self.progress.splitter {
            Splitter::Lines { scanned } | Splitter::Stream(Stream { scanned, .. }) => *scanned = 0,
            Splitter::Rows(scan) => *scan = Scan::default(),
        }
    }

    /// Passes what is at hand of a record that is too large. Returns the place of its start, if that was part of it.
    #[cold]
    fn pass_outsize(&mut self, extent: Option<Extent>) -> Result<Option<Range<usize>>> {
        let line = self.buffer.line();
        let length = extent.map_or(self.buffer.rest().len(), |extent| extent.length);
        let start = self.buffer.take(length, false).start;
        self.restart_search();
        let passed_before = self.progress.skipping.take();
        if extent.is_none() {
            let passed = passed_before.unwrap_or(0) + length;
            if passed > 64 * limits::RECORD_BYTES {
                return Err(error!(Input, "a record has not ended after 1 GiB").at_line(line));
            }
            self.progress.skipping = Some(passed);
        }
        Ok(passed_before
            .is_none()
            .then_some(start..start + OUTSIZE_START))
    }

    #[inline]
    fn classify(&mut self, extent: Extent) -> Result<Line> {
        let bytes = &self.buffer.rest()[..extent.length];
        let Layout::Table(table) = &self.layout else {
            return Ok(if bytes.trim_ascii_start().is_empty() {
                Line::PassedOver
            } else {
                Line::Record
            });
        };
        screen::check_row_count(bytes)?;
        let ([row @ .., b'\n' | b'\r'] | row) = bytes;
        if !table.has_one_column() {
            return Ok(if table.is_filler(row) {
                Line::PassedOver
            } else {
                Line::Record
            });
        }
        if table.is_database_text() || !row.trim_ascii_start().is_empty() {
            return Ok(Line::Record);
        }
        Ok(self.classify_blank_cell())
    }

    /// In a table of one column a blank line is an empty cell, unless only blank lines follow it.
    fn classify_blank_cell(&mut self) -> Line {
        let rest = self.buffer.rest();
        let known = self
            .progress
            .blank_until
            .saturating_sub(self.buffer.position()) as usize;
        let blank = rest.len() - rest[known..].trim_ascii_start().len();
        self.progress.blank_until = self.buffer.position() + blank as u64;
        if blank < rest.len() {
            Line::Record
        } else if self.buffer.at_end() || blank > limits::RECORD_BYTES {
            Line::PassedOver
        } else {
            Line::Unknown
        }
    }

    pub fn fill(&mut self) -> Result<()> {
        self.buffer.fill()
    }

    /// Whether the input is a pipe whose run has been stopped, and which will give no more.
    pub fn is_cut(&self) -> bool {
        self.buffer.is_cut()
    }

    /// After [`Step::Hungry`], the start of a record whose end has not been read yet, and its line.
    pub fn partial_record(&self) -> Option<(&[u8], u64)> {
        let rest = self.buffer.rest();
        (!rest.trim_ascii_start().is_empty()).then(|| (rest, self.buffer.line()))
    }

    /// The record's text, and how to read it.
    #[inline]
    pub fn get(&self, record: &Record) -> (&[u8], &Layout) {
        (
            self.buffer.get(record.range.clone()),
            if record.too_large {
                &Layout::Truncated
            } else {
                &self.layout
            },
        )
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Whether the record is a row of several cells that are all empty. In a database's text format that is a row of
    /// empty texts, unless no record can be so: then someone has put in a blank row.
    pub fn may_be_blank_row(&self, record: &Record) -> bool {
        let text = self.buffer.get(record.range.clone());
        !text.is_empty() && text.iter().all(|byte| *byte == b'\t')
    }

    /// How many lines with no record have been passed since the last call.
    pub fn take_passed_over(&mut self) -> u64 {
        std::mem::take(&mut self.progress.lines_passed_over)
    }

    /// Outside JSON Lines nothing says where the next record starts after a syntax error, so it ends the input.
    pub fn check_syntax(&self, record: &Record) -> Result<()> {
        let (Splitter::Stream(_), (bytes, Layout::Json)) =
            (&self.progress.splitter, self.get(record))
        else {
            return Ok(());
        };
        let text = String::from_utf8_lossy(bytes);
        match json::parse(&text, &Bump::new()) {
            Err(error) if error.is_syntax => {
                let line = record.line
                    + memchr::memchr_iter(b'\n', &text.as_bytes()[..error.offset]).count() as u64;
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

    /// How many bytes of text have been passed.
    pub fn position(&self) -> u64 {
        self.buffer.position()
    }
}
