//! A window on an input's text that grows only as far as one record needs.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::pipe;
use crate::error::{Result, error};
use crate::limits;

const CHUNK: usize = 128 * 1024;

/// The bytes of the next record, with its line end.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub length: usize,
    /// It is known to hold no line end but its last byte, which spares a search.
    pub is_one_line: bool,
}

/// The reading position.
#[derive(Clone, Copy)]
struct Cursor {
    at: usize,
    line: u64,
    /// The last byte passed was a CR, so an LF that follows ends no further line.
    after_cr: bool,
}

pub(super) struct Buffer {
    source: Box<dyn Read + Send>,
    bytes: Vec<u8>,
    filled: usize,
    /// The bytes that have left the front of `bytes`.
    dropped: u64,
    ended: bool,
    is_pipe: bool,
    /// The run was stopped, so no more will be read, although the input has not ended.
    is_cut: bool,
    cursor: Cursor,
    /// Where to keep bytes from, and the cursor to go back to.
    pin: Option<(usize, Cursor)>,
}

impl Buffer {
    pub fn new(
        source: Box<dyn Read + Send>,
        encoding: Option<&'static Encoding>,
        size: Option<u64>,
    ) -> Buffer {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(encoding.is_none());
        Buffer {
            source: Box::new(decoder.build(source)),
            bytes: vec![
                0;
                size.map_or(CHUNK, |size| size.saturating_add(64).min(CHUNK as u64)
                    as usize)
            ],
            filled: 0,
            dropped: 0,
            ended: false,
            is_pipe: size.is_none(),
            is_cut: false,
            cursor: Cursor {
                at: 0,
                line: 1,
                after_cr: false,
            },
            pin: None,
        }
    }

    /// The bytes at hand that have not been taken.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.cursor.at..self.filled]
    }

    #[inline]
    pub fn get(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Whether `rest` is all that there will be.
    pub fn at_end(&self) -> bool {
        self.ended
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    pub fn is_after_cr(&self) -> bool {
        self.cursor.after_cr
    }

    /// Passes the LF of a CRLF whose CR has been taken.
    #[inline]
    pub fn finish_line_end(&mut self) {
        if self.cursor.after_cr && self.rest().first() == Some(&b'\n') {
            self.cursor.at += 1;
            self.cursor.after_cr = false;
        }
    }

    /// Waits for the next line, and returns its length with its CR or LF.
    pub fn wait_for_line(&mut self) -> Result<Option<usize>> {
        self.fill_until(|buffer| buffer.rest().first().copied())?;
        self.finish_line_end();
        let mut scanned = 0;
        self.fill_until(|buffer| buffer.line_end(&mut scanned))
    }

    pub fn line(&self) -> u64 {
        self.cursor.line
    }

    pub fn position(&self) -> u64 {
        self.dropped + self.cursor.at as u64
    }

    /// The length of the next line with its CR or LF, searching on from `scanned`.
    #[inline]
    pub fn line_end(&self, scanned: &mut usize) -> Option<usize> {
        let rest = self.rest();
        let found = memchr::memchr2(b'\n', b'\r', &rest[*scanned..]).map(|at| *scanned + at + 1);
        *scanned = rest.len();
        found.or((self.ended && !rest.is_empty()).then_some(rest.len()))
    }

    /// Passes `length` bytes and returns their place, less a final line end.
    #[inline]
    pub fn take(&mut self, length: usize, is_one_line: bool) -> Range<usize> {
        let start = self.cursor.at;
        let taken = &self.bytes[start..start + length];
        let from = if is_one_line {
            length.saturating_sub(1)
        } else {
            0
        };
        let is_lf_of_crlf = |at: usize| {
            taken[at] == b'\n'
                && if at == 0 {
                    self.cursor.after_cr
                } else {
                    taken[at - 1] == b'\r'
                }
        };
        let ends = memchr::memchr2_iter(b'\n', b'\r', &taken[from..])
            .filter(|at| !is_lf_of_crlf(from + at))
            .count();
        let last = taken.last().copied();
        self.cursor = Cursor {
            at: start + length,
            line: self.cursor.line + ends as u64,
            after_cr: last.map_or(self.cursor.after_cr, |last| last == b'\r'),
        };
        start..start + length - usize::from(matches!(last, Some(b'\n' | b'\r')))
    }

    /// Reads more. A pipe gives what it has; anything else fills the window.
    pub fn fill(&mut self) -> Result<()> {
        let keep = self.pin.map_or(self.cursor.at, |(keep, _)| keep);
        if keep > 0 {
            self.bytes.copy_within(keep..self.filled, 0);
            (self.filled, self.dropped, self.cursor.at) = (
                self.filled - keep,
                self.dropped + keep as u64,
                self.cursor.at - keep,
            );
            self.pin = self.pin.map(|(_, cursor)| {
                (
                    0,
                    Cursor {
                        at: cursor.at - keep,
                        ..cursor
                    },
                )
            });
        }
        if self.filled == self.bytes.len() {
            // Room that is not touched costs nothing, whereas each move would leave a copy behind.
            if self.filled >= limits::MIB {
                self.bytes
                    .reserve((limits::RECORD_BYTES * 3 / 2).saturating_sub(self.filled));
            }
            self.bytes
                .resize(self.filled + self.filled.clamp(CHUNK, 4 * limits::MIB), 0);
        }
        while !self.ended && !self.is_cut && self.filled < self.bytes.len() {
            match self.source.read(&mut self.bytes[self.filled..]) {
                Ok(count) => {
                    (self.filled, self.ended) = (self.filled + count, count == 0);
                    if self.is_pipe {
                        break;
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if pipe::is_stop(&cause) => self.is_cut = true,
                Err(cause) => return Err(error!(Input, "cannot read it: {cause}")),
            }
        }
        Ok(())
    }

    /// Lets each `fill` read at least this much.
    pub fn widen(&mut self, size: usize) {
        self.bytes.resize(self.bytes.len().max(size), 0);
    }

    /// Reads until `find` finds something in the rest, or no more can or may be read.
    pub fn fill_until<T>(
        &mut self,
        mut find: impl FnMut(&Buffer) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            let found = find(self);
            if found.is_some()
                || self.ended
                || self.is_cut
                || self.rest().len() > limits::RECORD_BYTES
            {
                return Ok(found);
            }
            self.fill()?;
        }
    }

    /// Keeps the bytes from `start`, or else from the cursor, until `rewind`.
    pub fn pin(&mut self, start: Option<usize>) {
        self.pin = Some((start.unwrap_or(self.cursor.at), self.cursor));
    }

    pub fn pinned_bytes(&self) -> usize {
        self.pin.map_or(0, |(keep, _)| self.cursor.at - keep)
    }

    /// Puts the cursor back to where it was pinned, and returns where the kept bytes now start.
    pub fn rewind(&mut self) -> usize {
        let (keep, cursor) = self.pin.take().unwrap_or((self.cursor.at, self.cursor));
        self.cursor = cursor;
        keep
    }
}
