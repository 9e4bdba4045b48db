//! A window on an input's text that grows only as far as one record needs.
//!
//! The window's size differs with the number of threads and with a pipe's timing, so no result may
//! depend on how much is at hand.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::sync::Arc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::pipe;
use crate::error::{Error, Result, error};
use crate::limits;

/// How much is read at a time, until a record needs more.
const CHUNK: usize = 128 * 1024;
/// How much is read at a time while the bytes are shared with other threads.
const SHARED_CHUNK: usize = 256 * 1024;

/// The bytes of the next record, with its line end.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub length: usize,
    /// Only its last byte can be a line end, so its lines need no counting.
    is_one_line: bool,
}

impl Extent {
    pub fn one_line(length: usize) -> Extent {
        Extent {
            length,
            is_one_line: true,
        }
    }

    pub fn any_lines(length: usize) -> Extent {
        Extent {
            length,
            is_one_line: false,
        }
    }
}

/// The bytes without a final CR or LF.
#[inline]
pub(super) fn without_line_end(line: &[u8]) -> &[u8] {
    match line {
        [text @ .., b'\n' | b'\r'] => text,
        _ => line,
    }
}

/// The reading position.
#[derive(Clone, Copy)]
struct Cursor {
    at: usize,
    line: u64,
    /// The last byte passed was a CR, so an LF that follows ends no further line.
    is_after_cr: bool,
}

/// A place to come back to.
#[derive(Clone, Copy)]
struct Pin {
    /// The first byte that must stay in the buffer.
    keep_from: usize,
    cursor: Cursor,
}

pub(super) struct Buffer {
    source: Box<dyn Read + Send>,
    bytes: Arc<Vec<u8>>,
    /// Earlier windows, oldest first. Each is used again once no other buffer shares it.
    lent: VecDeque<Arc<Vec<u8>>>,
    /// How many of `bytes` hold text.
    filled: usize,
    /// How many bytes have left the front of `bytes`.
    dropped: u64,
    has_ended: bool,
    is_pipe: bool,
    /// The run was stopped, so no more will be read, although the input has not ended.
    is_cut: bool,
    /// Why no more can be read. It is reported once the bytes before it have been given.
    failure: Option<Error>,
    cursor: Cursor,
    pin: Option<Pin>,
}

impl Buffer {
    /// `size` is the input's length, or `None` for a pipe.
    pub fn new(
        source: Box<dyn Read + Send>,
        encoding: Option<&'static Encoding>,
        size: Option<u64>,
    ) -> Buffer {
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .strip_bom(true)
            .utf8_passthru(encoding.is_none())
            .build(source);
        Buffer::of_utf8(Box::new(decoder), size)
    }

    /// For text that needs no decoding.
    pub fn of_utf8(source: Box<dyn Read + Send>, size: Option<u64>) -> Buffer {
        // A small input gets a little room to spare, so that the first fill also finds its end.
        let capacity = match size {
            Some(size) => size.saturating_add(64).min(CHUNK as u64) as usize,
            None => CHUNK,
        };
        Buffer {
            source,
            bytes: Arc::new(vec![0; capacity]),
            lent: VecDeque::new(),
            filled: 0,
            dropped: 0,
            has_ended: false,
            is_pipe: size.is_none(),
            is_cut: false,
            failure: None,
            cursor: Cursor {
                at: 0,
                line: 1,
                is_after_cr: false,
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
        self.has_ended
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// Whether no more can or may be read ahead.
    pub fn is_exhausted(&self) -> bool {
        self.has_ended || self.is_cut || self.rest().len() > limits::RECORD_BYTES
    }

    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    pub fn is_after_cr(&self) -> bool {
        self.cursor.is_after_cr
    }

    pub fn line(&self) -> u64 {
        self.cursor.line
    }

    /// Counts a line that is not in the text.
    pub fn skip_line_number(&mut self) {
        self.cursor.line += 1;
    }

    /// How many bytes of text have been passed.
    pub fn position(&self) -> u64 {
        self.dropped + self.cursor.at as u64
    }

    /// Passes the LF of a CRLF whose CR has been taken.
    #[inline]
    pub fn finish_line_end(&mut self) {
        if self.cursor.is_after_cr && self.rest().first() == Some(&b'\n') {
            self.cursor.at += 1;
            self.cursor.is_after_cr = false;
        }
    }

    /// Waits for the next line, and returns its length with its CR or LF.
    pub fn wait_for_line(&mut self) -> Result<Option<usize>> {
        self.fill_until(|buffer| buffer.rest().first().copied())?;
        self.finish_line_end();
        let mut scanned = 0;
        self.fill_until(|buffer| buffer.line_end(&mut scanned))
    }

    /// The length of the next line with its CR or LF. The search goes on from `scanned`.
    #[inline]
    pub fn line_end(&self, scanned: &mut usize) -> Option<usize> {
        let rest = self.rest();
        let start = std::mem::replace(scanned, rest.len());
        match memchr::memchr2(b'\n', b'\r', &rest[start..]) {
            Some(at) => Some(start + at + 1),
            None if self.has_ended && !rest.is_empty() => Some(rest.len()),
            None => None,
        }
    }

    /// Passes the extent's bytes, and returns their place without a final line end.
    #[inline]
    pub fn take(&mut self, extent: Extent) -> Range<usize> {
        let start = self.cursor.at;
        let taken = &self.bytes[start..start + extent.length];
        let text = without_line_end(taken);
        let was_after_cr = self.cursor.is_after_cr;
        if extent.is_one_line && !text.is_empty() {
            self.cursor.line += u64::from(text.len() < taken.len());
        } else {
            self.cursor.line += count_line_ends(taken, was_after_cr);
        }
        if let Some(last) = taken.last() {
            self.cursor.is_after_cr = *last == b'\r';
        }
        self.cursor.at += extent.length;
        start..start + text.len()
    }

    /// Reads more. A pipe gives what it has, and anything else fills the window.
    pub fn fill(&mut self) -> Result<()> {
        if let Some(cause) = &self.failure {
            return Err(cause.clone());
        }
        self.drop_passed_bytes();
        let filled_before = self.filled;
        if self.filled == self.bytes.len() {
            self.grow();
        }
        let bytes = Arc::make_mut(&mut self.bytes);
        while !self.has_ended && !self.is_cut && self.filled < bytes.len() {
            match self.source.read(&mut bytes[self.filled..]) {
                Ok(count) => {
                    self.filled += count;
                    self.has_ended = count == 0;
                    if self.is_pipe {
                        break;
                    }
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if pipe::is_stop(&cause) => self.is_cut = true,
                Err(cause) if self.filled > filled_before => {
                    self.failure = Some(unreadable(cause));
                    break;
                }
                Err(cause) => return Err(unreadable(cause)),
            }
        }
        Ok(())
    }

    /// Moves the bytes that are still needed to the front.
    fn drop_passed_bytes(&mut self) {
        let count = self.pin.map_or(self.cursor.at, |pin| pin.keep_from);
        if count == 0 {
            return;
        }
        let kept = count..self.filled;
        match Arc::get_mut(&mut self.bytes) {
            Some(bytes) => bytes.copy_within(kept, 0),
            None => self.move_to_other_window(kept),
        }
        self.filled -= count;
        self.dropped += count as u64;
        self.cursor.at -= count;
        if let Some(pin) = &mut self.pin {
            pin.keep_from = 0;
            pin.cursor.at -= count;
        }
    }

    /// Leaves the window to those who share it, and starts another with the `kept` bytes.
    fn move_to_other_window(&mut self, kept: Range<usize>) {
        let is_free = |window: &Arc<Vec<u8>>| Arc::strong_count(window) == 1;
        let free = match self.lent.front() {
            Some(oldest) if is_free(oldest) => self.lent.pop_front(),
            _ => None,
        };
        let shared = std::mem::replace(&mut self.bytes, free.unwrap_or_default());
        let bytes = Arc::make_mut(&mut self.bytes);
        bytes.resize(kept.len() + SHARED_CHUNK, 0);
        bytes[..kept.len()].copy_from_slice(&shared[kept]);
        // A window that has grown for a large record is not worth its memory.
        if shared.capacity() <= limits::MIB {
            self.lent.push_back(shared);
        }
    }

    fn grow(&mut self) {
        let bytes = Arc::make_mut(&mut self.bytes);
        // Memory that is reserved but not touched costs nothing, whereas each move leaves a copy.
        if self.filled >= limits::MIB {
            let most = limits::RECORD_BYTES * 3 / 2;
            bytes.reserve(most.saturating_sub(self.filled));
        }
        let more = self.filled.clamp(CHUNK, 4 * limits::MIB);
        bytes.resize(self.filled + more, 0);
    }

    /// A buffer with the same bytes, for [`get`](Buffer::get) alone. They stay as they are in it,
    /// whatever this one goes on to read.
    pub fn share(&self) -> Buffer {
        Buffer {
            source: Box::new(io::empty()),
            bytes: Arc::clone(&self.bytes),
            lent: VecDeque::new(),
            failure: None,
            ..*self
        }
    }

    /// Reads until `find` finds something in the rest, or no more can or may be read.
    pub fn fill_until<T>(
        &mut self,
        mut find: impl FnMut(&Buffer) -> Option<T>,
    ) -> Result<Option<T>> {
        loop {
            let found = find(self);
            if found.is_some() || self.is_exhausted() {
                return Ok(found);
            }
            self.fill()?;
        }
    }

    /// Keeps the bytes from `start`, or else from the cursor, until `rewind`.
    pub fn pin(&mut self, start: Option<usize>) {
        self.pin = Some(Pin {
            keep_from: start.unwrap_or(self.cursor.at),
            cursor: self.cursor,
        });
    }

    pub fn pinned_bytes(&self) -> usize {
        self.pin.map_or(0, |pin| self.cursor.at - pin.keep_from)
    }

    /// Puts the cursor back to where it was pinned, and returns where the kept bytes now start.
    pub fn rewind(&mut self) -> usize {
        let Some(pin) = self.pin.take() else {
            return self.cursor.at;
        };
        self.cursor = pin.cursor;
        pin.keep_from
    }
}

/// The error of a read. A reader of ours that can say more puts its own [`Error`] inside.
pub(super) fn unreadable(cause: io::Error) -> Error {
    match cause.downcast::<Error>() {
        Ok(error) => error,
        Err(cause) => error!(Input, "cannot read it: {cause}").caused_by(cause),
    }
}

/// Counts each CR, LF and CRLF once. `is_after_cr` says whether a CR came just before the bytes.
fn count_line_ends(bytes: &[u8], is_after_cr: bool) -> u64 {
    let mut count = 0;
    for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
        let follows_cr = match at {
            0 => is_after_cr,
            _ => bytes[at - 1] == b'\r',
        };
        if bytes[at] == b'\r' || !follows_cr {
            count += 1;
        }
    }
    count
}
