//! Splits files and pipes into records, in constant memory, whatever form they were saved in.

mod buffer;
mod columns;
mod detect;
mod escapes;
mod first_rows;
mod header;
mod pipe;
mod reader;
mod row;
mod screen;
pub(crate) mod snapshot;
mod stream;
mod table;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

pub use crate::value::{Backslash, BytesEncoding, DateOrder, DecimalMark, InputSettings};
pub(crate) use columns::{Column, Columns};
pub(crate) use pipe::Stopper;
use pipe::{Pipe, PipeEnd};
pub(crate) use reader::{Reader, Record, Step};
use table::Table;

use crate::error::{Result, error};
use crate::limits;
use crate::support::message_id::MessageId;
use crate::value::{Checked, Lean, Problem, Value, json};

/// A source of records: JSON, JSON Lines, CSV or TSV. Its form is found from its content.
pub struct Input {
    pub(crate) name: String,
    origin: Origin,
    /// What its message ids are drawn from.
    pub(crate) seed: MessageId,
    /// Its last bytes, unless it is a pipe. They can show that none of it should be sent.
    tail: Vec<u8>,
    /// It is known to be UTF-8, so `input.encoding` does not apply to it.
    is_utf8: bool,
}

const TAIL_BYTES: usize = 128;

fn read_tail(path: &Path, size: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES as u64)))?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES as u64).read_to_end(&mut tail)?;
    Ok(tail)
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
        let found = path
            .metadata()
            .map_err(|cause| error!(Input, "cannot read {name}: {cause}"))?;
        if found.is_dir() {
            return Err(error!(Input, "cannot read {name}: it is a directory"));
        }
        let size = found.is_file().then_some(found.len());
        // A file that cannot be read is reported when its turn comes.
        let tail = size
            .and_then(|size| read_tail(path, size).ok())
            .unwrap_or_default();
        Ok(Input {
            name,
            seed: MessageId::random(),
            is_utf8: false,
            origin: Origin::Path(path.to_owned(), size),
            tail,
        })
    }

    /// Standard input. When a run is stopped, the records that it has not read stay in the pipe.
    pub fn stdin() -> Input {
        Input {
            name: "standard input".to_owned(),
            seed: MessageId::random(),
            is_utf8: false,
            origin: Origin::StandardInput,
            tail: Vec::new(),
        }
    }

    /// Anything whose records are sent on as they arrive. `name` stands in errors.
    ///
    /// A call to `reader` that is waiting when the run is stopped cannot be interrupted, and what it returns later
    /// is not sent. [`stdin`](Input::stdin) and a named pipe given to [`file`](Input::file) have no such gap.
    pub fn reader(name: &str, reader: impl Read + Send + 'static) -> Input {
        Input {
            name: name.to_owned(),
            seed: MessageId::random(),
            is_utf8: false,
            origin: Origin::Reader(Box::new(reader), None),
            tail: Vec::new(),
        }
    }

    /// Bytes that are all at hand. `name` stands in errors.
    pub fn bytes(name: &str, bytes: impl AsRef<[u8]> + Send + 'static) -> Input {
        let size = bytes.as_ref().len();
        Input {
            tail: bytes.as_ref()[size.saturating_sub(TAIL_BYTES)..].to_vec(),
            name: name.to_owned(),
            seed: MessageId::random(),
            is_utf8: false,
            origin: Origin::Reader(Box::new(io::Cursor::new(bytes)), Some(size as u64)),
        }
    }

    /// Makes its records' message ids depend on `name` and their positions alone, so that reading
    /// it again under the same name gives the same ids.
    #[must_use]
    pub fn with_ids_from(self, name: &str) -> Input {
        Input {
            seed: MessageId(xxhash_rust::xxh3::xxh3_128(name.as_bytes()).to_be_bytes()),
            ..self
        }
    }

    /// Reads it as UTF-8, whatever `input.encoding` says.
    #[cfg(feature = "server")]
    pub(crate) fn always_utf8(self) -> Input {
        Input {
            is_utf8: true,
            ..self
        }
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
            Origin::Path(path, Some(_)) => {
                return Ok(Box::new(File::open(path).map_err(unreadable)?));
            }
            Origin::Reader(reader, Some(_)) => return Ok(reader),
            // Opening a named pipe waits for its writer.
            Origin::Path(path, None) => PipeEnd::File(
                stopper
                    .while_waiting(|| File::open(path))
                    .map_err(unreadable)?,
            ),
            Origin::Reader(reader, None) => PipeEnd::Reader(reader),
            Origin::StandardInput => pipe::standard_input(),
        };
        Ok(Box::new(Pipe::new(pipe, stopper.clone())))
    }

    /// The same input, with its bytes taken from `reader`.
    pub(crate) fn read_through(self, reader: impl Read + Send + 'static) -> Input {
        Input {
            origin: Origin::Reader(Box::new(reader), self.size()),
            ..self
        }
    }

    /// The path of a regular file, which can be read again.
    pub(crate) fn path(&self) -> Option<&Path> {
        if let Origin::Path(path, Some(_)) = &self.origin {
            Some(path)
        } else {
            None
        }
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
            Layout::Truncated => Err(Problem::new(format!(
                "the record is larger than {} MiB",
                limits::RECORD_BYTES / limits::MIB
            ))),
            Layout::Unfaithful(reason) => Err(Problem::new(reason)),
            Layout::Json => text(record).and_then(|text| {
                json::parse(text, arena).map_err(|error| error.into_problem(text))
            }),
            Layout::Table(table) => table.parse(text(record)?, arena),
        }
    }

    /// The names of a table's columns.
    pub fn columns(&self) -> Option<&[String]> {
        if let Layout::Table(table) = self {
            Some(&table.names)
        } else {
            None
        }
    }

    pub fn lean(&self) -> Lean {
        match self {
            Layout::Table(table) if table.separator != b',' && !table.is_database_text() => {
                Lean::Neither
            }
            _ => Lean::Point,
        }
    }
}

const NOT_UTF8: &str = "is not UTF-8; if the file has another encoding, such as windows-1252, set input.encoding or --encoding";

#[inline]
fn text(record: &[u8]) -> Checked<&str> {
    simdutf8::basic::from_utf8(record).map_err(|_| Problem::new(format!("the text {NOT_UTF8}")))
}
