//! Splits files and pipes into records, in constant memory, whatever form they were saved in.

mod buffer;
mod detect;
mod first_rows;
mod header;
mod pipe;
mod row;
mod stream;
mod table;

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use buffer::Buffer;
pub(crate) use header::{Column, Columns};
pub(crate) use pipe::Stopper;
use pipe::{Pipe, PipeEnd};
use stream::Stream;
use table::Table;

use crate::error::{Result, error};
use crate::limits;
use crate::message::MessageId;
use crate::value::{Checked, InputSettings, Lean, Problem, Value, json};

/// A source of records: JSON, JSON Lines, CSV or TSV. Its form is found from its content.
pub struct Input {
    pub(crate) name: String,
    origin: Origin,
    /// What its message ids are drawn from.
    pub(crate) seed: MessageId,
}

enum Origin {
    /// Opened when its turn comes, since a run may name more files than can be open at once.
    Path(PathBuf, Option<u64>),
    Reader(Box<dyn Read + Send>, Option<u64>),
    StandardInput,
}

impl Input {
    /// A file. It is an error if there is none.
    pub fn file(path: impl AsRef<Path>) -> Result<Input> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let found = path.metadata().map_err(|cause| error!(Input, "cannot read {name}: {cause}"))?;
        if found.is_dir() {
            return Err(error!(Input, "cannot read {name}: it is a directory"));
        }
        Ok(Input {
            name,
            seed: MessageId::random(),
            origin: Origin::Path(path.to_owned(), found.is_file().then_some(found.len())),
        })
    }

    /// Standard input. When a run is stopped, the records that it has not read stay in the pipe.
    pub fn stdin() -> Input {
        Input { name: "standard input".to_owned(), seed: MessageId::random(), origin: Origin::StandardInput }
    }

    /// Anything whose records are sent on as they arrive. `name` stands in errors.
    ///
    /// A call to `reader` that is waiting when the run is stopped cannot be interrupted, and what it returns later
    /// is not sent. [`stdin`](Input::stdin) and a named pipe given to [`file`](Input::file) have no such gap.
    pub fn reader(name: &str, reader: impl Read + Send + 'static) -> Input {
        Input { name: name.to_owned(), seed: MessageId::random(), origin: Origin::Reader(Box::new(reader), None) }
    }

    /// Bytes that are all at hand. `name` stands in errors.
    pub fn bytes(name: &str, bytes: impl AsRef<[u8]> + Send + 'static) -> Input {
        let size = bytes.as_ref().len() as u64;
        Input {
            name: name.to_owned(),
            seed: MessageId::random(),
            origin: Origin::Reader(Box::new(std::io::Cursor::new(bytes)), Some(size)),
        }
    }

    /// Makes its records' message ids depend on `name` and their positions alone, so that reading
    /// it again under the same name gives the same ids.
    #[must_use]
    pub fn with_ids_from(self, name: &str) -> Input {
        Input { seed: MessageId(xxhash_rust::xxh3::xxh3_128(name.as_bytes()).to_be_bytes()), ..self }
    }

    /// Its length in bytes, unless it is a pipe.
    pub fn size(&self) -> Option<u64> {
        match self.origin {
            Origin::Path(_, size) | Origin::Reader(_, size) => size,
            Origin::StandardInput => None,
        }
    }

    /// Opens the input. A pipe is read so that `stopper` can stop it between two records.
    fn open(self, stopper: &Stopper) -> Result<Box<dyn Read + Send>> {
        let unreadable = |cause| error!(Input, "cannot read it: {cause}").caused_by(cause);
        let pipe = match self.origin {
            Origin::Path(path, Some(_)) => return Ok(Box::new(File::open(path).map_err(unreadable)?)),
            Origin::Reader(reader, Some(_)) => return Ok(reader),
            // Opening a named pipe waits for its writer.
            Origin::Path(path, None) => PipeEnd::File(stopper.while_waiting(|| File::open(path)).map_err(unreadable)?),
            Origin::Reader(reader, None) => PipeEnd::Reader(reader),
            Origin::StandardInput => pipe::standard_input(),
        };
        Ok(Box::new(Pipe::new(pipe, stopper.clone())))
    }

    /// The same input, with its bytes taken from `reader`.
    pub(crate) fn read_through(self, reader: impl Read + Send + 'static) -> Input {
        Input { origin: Origin::Reader(Box::new(reader), self.size()), ..self }
    }

    /// The path of a regular file, which can be read again.
    pub(crate) fn path(&self) -> Option<&Path> {
        if let Origin::Path(path, Some(_)) = &self.origin { Some(path) } else { None }
    }
}

/// How the text of one record is read. It is stored with a dead letter, for its retry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Layout {
    #[default]
    Json,
    Table(Table),
    /// Only the start of a record that was too large to keep.
    Truncated,
    /// JSON that is not the caller's record, for the reason given.
    Unfaithful(String),
}

impl Layout {
    #[inline]
    pub fn parse<'a>(&'a self, record: &'a [u8], arena: &'a Bump) -> Checked<Value<'a>> {
        match self {
            Layout::Truncated => {
                Err(Problem::new(format!("the record is larger than {} MiB", limits::RECORD_BYTES / limits::MIB)))
            }
            Layout::Unfaithful(reason) => Err(Problem::new(reason)),
            Layout::Json => {
                text(record).and_then(|text| json::parse(text, arena).map_err(|error| error.into_problem(text)))
            }
            Layout::Table(table) => table.parse(text(record)?, arena),
        }
    }

    /// The names of a table's columns.
    pub fn columns(&self) -> Option<&[String]> {
        if let Layout::Table(table) = self { Some(&table.names) } else { None }
    }

    pub fn lean(&self) -> Lean {
        match self {
            Layout::Table(table) if table.separator != b',' => Lean::Neither,
            _ => Lean::Point,
        }
    }
}

const NOT_UTF8: &str =
    "is not UTF-8; if the file has another encoding, such as windows-1252, set input.encoding or --encoding";

#[inline]
fn text(record: &[u8]) -> Checked<&str> {
    simdutf8::basic::from_utf8(record).map_err(|_| Problem::new(format!("the text {NOT_UTF8}")))
}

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
    Rows(row::Scan),
    Stream(Stream),
}

pub(crate) struct Reader {
    buffer: Buffer,
    splitter: Splitter,
    layout: Layout,
    /// The bytes passed so far of a record that is too large.
    skipping: Option<usize>,
    /// The steps that [`Reader::at_hand`] took in advance.
    ahead: VecDeque<Result<Step>>,
}

/// A place to which a reader can go back.
pub(crate) struct Mark(Splitter, Option<usize>);

impl Reader {
    /// Reads as far as it takes to know the input's form. A table must have the `columns`.
    pub fn open(input: Input, settings: &InputSettings, columns: &Columns, stopper: &Stopper) -> Result<Reader> {
        let size = input.size();
        let source = input.open(stopper)?;
        let mut buffer = Buffer::new(source, settings.text_encoding()?, size);
        let (splitter, layout) = match detect::form(&mut buffer, columns)? {
            detect::Form::Lines => (Splitter::Lines { scanned: 0 }, Layout::Json),
            detect::Form::Stream => (Splitter::Stream(Stream::default()), Layout::Json),
            detect::Form::Table => {
                (Splitter::Rows(row::Scan::default()), Layout::Table(header::find(&mut buffer, settings, columns)?))
            }
        };
        Ok(Reader { buffer, splitter, layout, skipping: None, ahead: VecDeque::new() })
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
            Ok(Step::Record(record)) if !record.too_large => Some(self.buffer.get(record.range.clone())),
            _ => None,
        })
    }

    #[inline]
    fn step(&mut self) -> Result<Step> {
        loop {
            let (end, is_one_line) = match (&mut self.splitter, &self.layout) {
                (Splitter::Stream(stream), _) => (stream.find_end(&mut self.buffer)?, false),
                (Splitter::Rows(scan), Layout::Table(table)) if self.skipping.is_none() => {
                    row::measure(&self.buffer, table.separator, scan)
                }
                // What has come of an outsize row is passed at once, so none of it is searched twice.
                (Splitter::Rows(_), _) => (self.buffer.line_end(&mut 0), true),
                (Splitter::Lines { scanned }, _) => (self.buffer.line_end(scanned), true),
            };
            let length = end.unwrap_or(self.buffer.rest().len());
            let too_large = length > limits::RECORD_BYTES;
            if end.is_none() && !too_large && (self.skipping.is_none() || length == 0) {
                return Ok(if self.buffer.at_end() { Step::End } else { Step::Hungry });
            }
            let line = self.buffer.line();
            let range = self.buffer.take(length, is_one_line);
            match &mut self.splitter {
                Splitter::Lines { scanned } | Splitter::Stream(Stream { scanned, .. }) => *scanned = 0,
                Splitter::Rows(scan) => *scan = row::Scan::default(),
            }
            let skipped = self.skipping.take();
            if end.is_none() {
                let passed = skipped.unwrap_or(0) + length;
                if passed > 64 * limits::RECORD_BYTES {
                    return Err(error!(Input, "a record has not ended after 1 GiB").at_line(line));
                }
                self.skipping = Some(passed);
            }
            let bytes = self.buffer.get(range.clone());
            let is_blank = match &self.layout {
                Layout::Table(table) => table.is_filler(bytes),
                _ => bytes.trim_ascii_start().is_empty(),
            };
            if skipped.is_none() && !is_blank {
                let range = if too_large { range.start..range.start + 1024 } else { range };
                return Ok(Step::Record(Record { range, line, too_large }));
            }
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
        (self.buffer.get(record.range.clone()), if record.too_large { &Layout::Truncated } else { &self.layout })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Lets a table learn from rows that were not at hand when it was opened.
    pub fn learn(&mut self) {
        if let Layout::Table(table) = &mut self.layout {
            first_rows::learn_backslash(table, &self.buffer);
        }
    }

    /// Outside JSON Lines nothing says where the next record starts after a syntax error, so it ends the input.
    pub fn check_syntax(&self, record: &Record) -> Result<()> {
        let (Splitter::Stream(_), (bytes, Layout::Json)) = (&self.splitter, self.get(record)) else { return Ok(()) };
        let text = String::from_utf8_lossy(bytes);
        match json::parse(&text, &Bump::new()) {
            Err(error) if error.is_syntax => {
                let line = record.line + memchr::memchr_iter(b'\n', &text.as_bytes()[..error.offset]).count() as u64;
                Err(error!(Input, "{}", error.into_problem(&text)).at_line(line))
            }
            _ => Ok(()),
        }
    }

    /// Keeps all that follows the start of `record`, or else all that is unread, until `rewind`.
    pub fn mark(&mut self, record: Option<&Record>) -> Mark {
        self.buffer.pin(record.map(|record| record.range.start));
        Mark(self.splitter.clone(), self.skipping)
    }

    /// Whether as much is kept since the mark as may be.
    pub fn is_far_from_mark(&self) -> bool {
        self.buffer.pinned_bytes() > limits::RECORD_BYTES
    }

    /// Goes back to the mark, and moves `record` to where its bytes now are.
    pub fn rewind(&mut self, mark: Mark, record: Option<&mut Record>) {
        let start = self.buffer.rewind();
        if let Some(record) = record {
            record.range = start..start + record.range.len();
        }
        Mark(self.splitter, self.skipping) = mark;
    }

    /// How many bytes of text have been passed.
    pub fn position(&self) -> u64 {
        self.buffer.position()
    }
}
