//! An input as the caller names it: a file, a pipe or some bytes.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::buffer::{Buffer, unreadable};
use super::pipe::{self, Pipe, PipeEnd, Stopper};
use super::snapshot::WatchedFile;
use super::typed::Rows;
use crate::error::{Result, error};
use crate::support::message_id::MessageId;
use crate::value::InputSettings;

/// How many of an input's last bytes are read before the rest.
const TAIL_BYTES: usize = 128;

/// A source of records: JSON, JSON Lines, CSV or TSV. Its format is found from its content.
pub struct Input {
    pub(crate) name: String,
    /// What its message ids are drawn from.
    pub(crate) seed: MessageId,
    origin: Origin,
    /// Its length in bytes, or `None` for a pipe.
    size: Option<u64>,
    /// Its last bytes, unless it is a pipe. They can show that none of it should be sent.
    pub(super) tail: Vec<u8>,
    /// It is known to be UTF-8, so `input.encoding` does not apply to it.
    is_utf8: bool,
}

enum Origin {
    /// It is opened when its turn comes, since a run may name more files than can be open at once.
    Path(PathBuf),
    Reader(Box<dyn Read + Send>),
    StandardInput,
    Rows(Box<dyn Rows>),
}

/// What an input that has been opened gives.
pub(super) enum Opened {
    Text(Buffer),
    Rows(Box<dyn Rows>),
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
            ..Input::reader(name, io::Cursor::new(bytes))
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
        self.size
    }

    /// The same input, with its bytes taken from `reader`.
    pub(crate) fn read_through(self, reader: impl Read + Send + 'static) -> Input {
        Input {
            origin: Origin::Reader(Box::new(reader)),
            ..self
        }
    }

    /// The path of a regular file, which can be read again.
    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Path(path) if self.size.is_some() => Some(path),
            _ => None,
        }
    }

    /// Opens the input. A pipe is read so that `stopper` can stop it between two records.
    pub(super) fn open(self, settings: &InputSettings, stopper: &Stopper) -> Result<Opened> {
        let encoding = if self.is_utf8 {
            None
        } else {
            settings.text_encoding()?
        };
        let pipe = |end| Box::new(Pipe::new(end, stopper.clone()));
        let is_pipe = self.size.is_none();
        let bytes: Box<dyn Read + Send> = match self.origin {
            Origin::Path(path) if is_pipe => {
                // Opening a named pipe waits for its writer.
                let file = stopper.while_waiting(|| File::open(path));
                pipe(PipeEnd::File(file.map_err(unreadable)?))
            }
            Origin::Path(path) => Box::new(WatchedFile::open(&path).map_err(unreadable)?),
            Origin::Reader(reader) if is_pipe => pipe(PipeEnd::Reader(reader)),
            Origin::Reader(reader) => reader,
            Origin::StandardInput => pipe(pipe::standard_input()),
            Origin::Rows(rows) => return Ok(Opened::Rows(rows)),
        };
        Ok(Opened::Text(Buffer::new(bytes, encoding, self.size)))
    }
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
