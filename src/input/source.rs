//! An input as the caller names it: a file, a pipe or some bytes.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::buffer::{Buffer, unreadable};
use super::columns::Columns;
use super::packed::{Bytes, Capped, Content, Packing, Seekable, Unpacking};
use super::pipe::{self, Pipe, PipeEnd, Stopper};
use super::snapshot::WatchedFile;
use super::typed::{RowBytes, Rows, Typed};
use crate::error::{Result, error};
use crate::support::message_id::MessageId;
use crate::value::InputSettings;

/// How many of an input's last bytes are read before the rest.
pub(super) const TAIL_BYTES: usize = 128;

/// A source of records: JSON, JSON Lines, CSV, TSV, an `.xlsx` workbook or an Avro container file,
/// with or without gzip. Its format is found from its content.
pub struct Input {
    pub(crate) name: String,
    /// What its message ids are drawn from.
    pub(crate) seed: MessageId,
    origin: Origin,
    /// Its length in bytes, or `None` for a pipe.
    size: Option<u64>,
    /// Its last bytes, unless it is a pipe. They can show that none of it should be sent.
    tail: Vec<u8>,
    /// It is known to be UTF-8, so `input.encoding` does not apply to it.
    is_utf8: bool,
    /// The sheet to read, in place of `input.sheet`.
    sheet: Option<String>,
    /// The most bytes that it may unpack to, if it is known to be packed and has such a limit.
    unpacking_limit: Option<u64>,
}

enum Origin {
    /// It is opened when its turn comes, since a run may name more files than can be open at once.
    Path(PathBuf),
    Reader(Box<dyn Read + Send>),
    Seekable(Box<dyn Seekable>),
    StandardInput,
    Rows(Box<dyn Rows>),
}

/// An input that is ready to be split into records.
pub(super) struct Opened {
    pub buffer: Buffer,
    /// The layout of its records, unless it is text.
    pub typed: Option<Typed>,
    /// The last bytes of its text, if they are known.
    pub tail: Vec<u8>,
    pub packing: Option<Packing>,
}

impl Input {
    fn new(name: &str, origin: Origin) -> Input {
        Input {
            name: name.to_owned(),
            seed: MessageId::random(),
            origin,
            size: None,
            tail: Vec::new(),
            is_utf8: false,
            sheet: None,
            unpacking_limit: None,
        }
    }

    /// A file or a named pipe. It is an error if there is none.
    pub fn file(path: impl AsRef<Path>) -> Result<Input> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let metadata = path
            .metadata()
            .map_err(|cause| error!(Input, "cannot read {name}: {cause}").caused_by(cause))?;
        if metadata.is_dir() {
            return Err(error!(Input, "cannot read {name}: it is a directory"));
        }
        let mut input = Input::new(&name, Origin::Path(path.to_owned()));
        if metadata.is_file() {
            input.size = Some(metadata.len());
            // A file that cannot be read is reported when its turn comes.
            input.tail = read_tail(path, metadata.len()).unwrap_or_default();
        }
        Ok(input)
    }

    /// Standard input. When a run is stopped, the records that it has not read stay in the pipe.
    pub fn stdin() -> Input {
        Input::new("standard input", Origin::StandardInput)
    }

    /// A reader whose records are sent as they arrive. Errors call it `name`.
    ///
    /// A call to `reader` that is waiting when the run is stopped cannot be interrupted, and what
    /// it returns later is not sent. [`stdin`](Input::stdin) and a named pipe given to
    /// [`file`](Input::file) have no such gap.
    pub fn reader(name: &str, reader: impl Read + Send + 'static) -> Input {
        Input::new(name, Origin::Reader(Box::new(reader)))
    }

    /// Bytes that are already in memory. Errors call them `name`.
    pub fn bytes(name: &str, bytes: impl AsRef<[u8]> + Send + 'static) -> Input {
        let size = bytes.as_ref().len();
        let tail = bytes.as_ref()[size.saturating_sub(TAIL_BYTES)..].to_vec();
        Input {
            size: Some(size as u64),
            tail,
            ..Input::new(name, Origin::Seekable(Box::new(io::Cursor::new(bytes))))
        }
    }

    /// Typed records, which are sent as they arrive. Errors call them `name`.
    pub(crate) fn rows(name: &str, rows: impl Rows + 'static) -> Input {
        Input::new(name, Origin::Rows(Box::new(rows)))
    }

    /// Makes its records' message ids depend on `name` and their positions alone, so that reading
    /// it again under the same name gives the same ids.
    #[must_use]
    pub fn with_ids_from(self, name: &str) -> Input {
        let hash = xxhash_rust::xxh3::xxh3_128(name.as_bytes());
        Input {
            seed: MessageId(hash.to_be_bytes()),
            ..self
        }
    }

    /// The body of a call, which may unpack to `most_bytes`. Its text is UTF-8, since
    /// `input.encoding` describes the site's files.
    #[cfg(feature = "server")]
    pub(crate) fn body(bytes: Vec<u8>, sheet: Option<String>, most_bytes: u64) -> Input {
        Input {
            is_utf8: true,
            sheet,
            unpacking_limit: super::packed::is_packed(&bytes).then_some(most_bytes),
            ..Input::bytes("body", bytes)
        }
    }

    /// Whether it is a body that holds more than its size shows.
    #[cfg(feature = "server")]
    pub(crate) fn is_packed_body(&self) -> bool {
        self.unpacking_limit.is_some()
    }

    /// Its length in bytes, unless it is a pipe.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// The same input, with its bytes taken from `reader`.
    pub(crate) fn read_through(self, reader: impl Seekable + 'static) -> Input {
        Input {
            origin: Origin::Seekable(Box::new(reader)),
            ..self
        }
    }

    /// Another input with the same content, unless this one can be read only once.
    pub(crate) fn twin(&mut self) -> Result<Option<Input>> {
        if let Some(path) = self.path() {
            return Input::file(path).map(Some);
        }
        let Origin::Seekable(bytes) = &mut self.origin else {
            return Ok(None);
        };
        let mut copy = Vec::new();
        bytes.read_to_end(&mut copy).map_err(unreadable)?;
        bytes.rewind().map_err(unreadable)?;
        Ok(Some(Input {
            is_utf8: self.is_utf8,
            sheet: self.sheet.clone(),
            unpacking_limit: self.unpacking_limit,
            ..Input::bytes(&self.name, copy)
        }))
    }

    /// The path of a regular file, which can be read again.
    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Path(path) if self.size.is_some() => Some(path),
            _ => None,
        }
    }

    /// Opens the input. A pipe is read so that `stopper` can stop it between two records. Typed
    /// records must have the `columns`.
    pub(super) fn open(
        self,
        settings: &InputSettings,
        columns: &Columns,
        stopper: &Stopper,
    ) -> Result<Opened> {
        let encoding = if self.is_utf8 {
            None
        } else {
            settings.text_encoding()?
        };
        let mut unpacking = Unpacking {
            settings,
            sheet: self.sheet,
            columns,
            stopper,
            is_pipe: self.size.is_none(),
            most_bytes: self.unpacking_limit.unwrap_or(u64::MAX),
            tail: self.tail,
            packing: None,
        };
        let content = self.origin.open(&mut unpacking)?;
        // How much a packed file holds is not known, only that it is no pipe.
        let size = match unpacking.packing {
            Some(_) => self.size.and(Some(u64::MAX)),
            None => self.size,
        };
        let (buffer, typed) = match content {
            Content::Text(text) => (Buffer::new(text, encoding, size), None),
            Content::Rows(rows) => {
                let (lines, typed) = open_rows(rows, &unpacking)?;
                let lines = Capped::new(lines, unpacking.most_bytes);
                let mut buffer = Buffer::of_utf8(Box::new(lines), size);
                // A sheet's header has a row's number, but no line.
                if typed.is_sheet {
                    buffer.skip_line_number();
                }
                (buffer, Some(typed))
            }
        };
        Ok(Opened {
            buffer,
            typed,
            tail: unpacking.tail,
            packing: unpacking.packing,
        })
    }
}

impl Origin {
    fn open(self, unpacking: &mut Unpacking<'_>) -> Result<Content> {
        let stopper = unpacking.stopper;
        let pipe = |end| Bytes::Stream(Box::new(Pipe::new(end, stopper.clone())));
        let bytes = match self {
            Origin::Path(path) if unpacking.is_pipe => {
                // Opening a named pipe waits for its writer.
                let file = stopper.while_waiting(|| File::open(path));
                pipe(PipeEnd::File(file.map_err(unreadable)?))
            }
            Origin::Path(path) => {
                Bytes::Seekable(Box::new(WatchedFile::open(&path).map_err(unreadable)?))
            }
            Origin::Seekable(bytes) => Bytes::Seekable(bytes),
            Origin::Reader(reader) => pipe(PipeEnd::Reader(reader)),
            Origin::StandardInput => pipe(pipe::standard_input()),
            Origin::Rows(rows) => return Ok(Content::Rows(rows)),
        };
        unpacking.open(bytes)
    }
}

/// Waits for the columns of typed records.
fn open_rows(mut rows: Box<dyn Rows>, unpacking: &Unpacking<'_>) -> Result<(RowBytes, Typed)> {
    // What has left a pipe is nowhere else, so a stop does not end its unpacking.
    let stopper = if unpacking.is_pipe && unpacking.packing.is_some() {
        Stopper::default()
    } else {
        unpacking.stopper.clone()
    };
    let header = stopper.while_waiting(|| rows.columns())?;
    let typed = Typed {
        is_sheet: rows.is_sheet(),
        ..Typed::with_header(&header, unpacking.columns)?
    };
    Ok((RowBytes::new(rows, stopper), typed))
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input")
            .field("name", &self.name)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}

fn read_tail(path: &Path, size: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(size.saturating_sub(TAIL_BYTES as u64)))?;
    let mut tail = Vec::new();
    file.take(TAIL_BYTES as u64).read_to_end(&mut tail)?;
    Ok(tail)
}
