//! Puts the right library's reader in front of an input that is not plain text.
//!
//! `signature` knows the formats. gzip gives bytes, which are looked at again. A workbook and an
//! Avro container file give typed records.

mod container;
mod feed;
mod gzip;
mod signature;

use std::io::{self, Cursor, Read, Seek};

#[cfg(any(feature = "server", feature = "xlsx"))]
pub(crate) use feed::TooLarge;
#[cfg(feature = "xlsx")]
pub(super) use feed::too_large;
pub(super) use feed::{Capped, Gauge};
pub(crate) use gzip::Gunzip;
#[cfg(feature = "server")]
pub(crate) use signature::is_packed;

use super::buffer::unreadable;
use super::columns::Columns;
use super::pipe::{self, Stopper};
use super::typed::{Background, Rows};
use super::workbook;
use crate::error::{Result, error};
use crate::value::InputSettings;
use feed::UntilStop;
use signature::{Head, Packed};

/// Bytes that can be read more than once.
pub(crate) trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

/// An input's bytes, from their start.
pub(super) enum Bytes {
    Seekable(Box<dyn Seekable>),
    Stream(Box<dyn Read + Send>),
}

pub(super) enum Content {
    Text(Box<dyn Read + Send>),
    Rows(Box<dyn Rows>),
}

/// The outermost format of an input that is packed.
pub(super) struct Packing {
    pub name: &'static str,
    /// Counts the input's own bytes that have been read.
    pub gauge: Gauge,
}

/// The unpacking of one input.
pub(super) struct Unpacking<'a> {
    pub settings: &'a InputSettings,
    /// The sheet to read, in place of that of the settings.
    pub sheet: Option<String>,
    pub columns: &'a Columns,
    pub stopper: &'a Stopper,
    pub is_pipe: bool,
    /// The most bytes that it may unpack to.
    pub most_bytes: u64,
    /// The last bytes of the content so far, or none if they are not known.
    pub tail: Vec<u8>,
    pub packing: Option<Packing>,
}

impl Unpacking<'_> {
    pub fn open(&mut self, mut bytes: Bytes) -> Result<Content> {
        let head = Head::read(&mut bytes).map_err(unreadable)?;
        let format = head.format()?;
        // What is left of a packed pipe is of no use to anyone, so a stop ends it at once.
        if format.is_some() && self.is_pipe && self.packing.is_none() {
            bytes = Bytes::Stream(Box::new(UntilStop {
                source: bytes,
                stopper: self.stopper.clone(),
            }));
        }
        let bytes = bytes.put_back(head).map_err(unreadable)?;
        match format {
            None => Ok(Content::Text(bytes.into_reader())),
            Some(Packed::Gzip) => self.open_gzip(bytes),
            Some(Packed::Container) => self.open_container(bytes),
            Some(Packed::Zip) => self.open_workbook(bytes, workbook::Wrapping::Zip),
            Some(Packed::CompoundFile) => self.open_workbook(bytes, workbook::Wrapping::Compound),
        }
    }

    /// Damage can unpack to wrong text that only the checksum at the end shows. So a file is read
    /// through once before any of it is sent.
    fn open_gzip(&mut self, mut bytes: Bytes) -> Result<Content> {
        if self.packing.is_some() {
            return Err(error!(Input, "it is gzip inside gzip; unpack it once"));
        }
        if let Bytes::Seekable(file) = &mut bytes {
            let source = UntilStop {
                source: &mut *file,
                stopper: self.stopper.clone(),
            };
            self.tail = match gzip::verify(Capped::new(Gunzip::new(source), self.most_bytes)) {
                Ok(tail) => tail,
                Err(cause) if pipe::is_stop(&cause) => return Ok(self.nothing_after_stop()),
                Err(cause) => return Err(unreadable(cause)),
            };
            file.rewind().map_err(unreadable)?;
        }
        let content = Gunzip::new(bytes);
        self.note_packing("a gzip stream", content.gauge());
        let content = Capped::new(content, self.most_bytes);
        self.open(Bytes::Stream(Box::new(content)))
    }

    fn nothing_after_stop(&self) -> Content {
        Content::Text(Box::new(UntilStop {
            source: io::empty(),
            stopper: self.stopper.clone(),
        }))
    }

    fn open_container(&mut self, bytes: Bytes) -> Result<Content> {
        let gauge = Gauge::default();
        self.note_packing("an Avro container", gauge.clone());
        let tail = std::mem::take(&mut self.tail);
        let rows = Background::start(move |outlet| container::read(bytes, &gauge, &tail, outlet))?;
        Ok(Content::Rows(Box::new(rows)))
    }

    fn open_workbook(&mut self, bytes: Bytes, wrapping: workbook::Wrapping) -> Result<Content> {
        let gauge = Gauge::default();
        self.note_packing("a workbook", gauge.clone());
        let request = workbook::Request {
            wrapping,
            settings: InputSettings {
                sheet: self.sheet.take(),
                ..InputSettings::default()
            }
            .or(self.settings),
            columns: self.columns.clone(),
            most_bytes: self.most_bytes,
            gauge,
        };
        let rows = Background::start(move |outlet| workbook::read(bytes, &request, outlet))?;
        Ok(Content::Rows(Box::new(rows.of_sheet())))
    }

    fn note_packing(&mut self, name: &'static str, gauge: Gauge) {
        self.packing.get_or_insert(Packing { name, gauge });
    }
}

impl Bytes {
    /// The bytes from their start again, after `head` has been read.
    fn put_back(self, head: Head) -> io::Result<Bytes> {
        Ok(match self {
            Bytes::Seekable(mut file) => {
                file.rewind()?;
                Bytes::Seekable(file)
            }
            // A terminal would wait for more if it were read again after its end.
            Bytes::Stream(_) if head.is_whole => Bytes::Stream(Box::new(Cursor::new(head.bytes))),
            Bytes::Stream(rest) => Bytes::Stream(Box::new(Cursor::new(head.bytes).chain(rest))),
        })
    }

    fn into_reader(self) -> Box<dyn Read + Send> {
        match self {
            Bytes::Seekable(file) => file,
            Bytes::Stream(stream) => stream,
        }
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Bytes::Seekable(file) => file.read(buffer),
            Bytes::Stream(stream) => stream.read(buffer),
        }
    }
}
