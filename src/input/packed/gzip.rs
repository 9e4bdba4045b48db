//! Unpacks gzip with flate2.

use std::io::{self, BufReader, ErrorKind, Read};

use flate2::bufread::MultiGzDecoder;

use super::feed::{Ending, Feed, Gauge};
use crate::error::{Error, error};
use crate::input::pipe;
use crate::input::source::TAIL_BYTES;

/// How many packed bytes are read at a time.
const CHUNK: usize = 32 * 1024;

/// The content of all the members of a gzip stream. It ends only if the last one is whole.
pub(crate) struct Gunzip<R> {
    decoder: MultiGzDecoder<BufReader<Feed<R>>>,
    gauge: Gauge,
}

impl<R: Read> Gunzip<R> {
    pub fn new(source: R) -> Gunzip<R> {
        let gauge = Gauge::default();
        let feed = BufReader::with_capacity(CHUNK, Feed::new(source, &gauge));
        Gunzip {
            decoder: MultiGzDecoder::new(feed),
            gauge,
        }
    }

    pub(super) fn gauge(&self) -> Gauge {
        self.gauge.clone()
    }
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let failure = match self.decoder.read(buffer) {
            Ok(0) if !buffer.is_empty() => None,
            Ok(count) => return Ok(count),
            Err(cause) => Some(cause),
        };
        match (self.gauge.ending(), failure) {
            (Some(Ending::Stopped), _) => Err(pipe::stopped()),
            (Some(Ending::Failed(cause)), _) => Err(io::Error::other(cause)),
            (_, None) => Ok(0),
            (_, Some(cause)) => {
                // The decoder gives an end after its failure, so the failure is kept.
                let error = damaged(cause);
                self.gauge.end(Ending::Failed(error.clone()));
                Err(io::Error::other(error))
            }
        }
    }
}

fn damaged(cause: io::Error) -> Error {
    if cause.kind() == ErrorKind::UnexpectedEof {
        return error!(Input, "the gzip archive is cut short").caused_by(cause);
    }
    error!(Input, "the gzip archive is damaged: {cause}").caused_by(cause)
}

/// Reads unpacked content to its end, where the checksum is, and returns its last bytes.
pub(super) fn verify(mut content: impl Read) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; 4 * CHUNK];
    let mut tail = Vec::new();
    loop {
        let count = content.read(&mut chunk)?;
        if count == 0 {
            return Ok(tail);
        }
        tail.extend_from_slice(&chunk[count.saturating_sub(TAIL_BYTES)..count]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
}
