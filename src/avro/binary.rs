//! Writes and reads Avro's binary primitives.

use crate::value::{Checked, Problem};

/// Writes an `int` or a `long`, which are zigzag-encoded with seven bits to a byte.
#[inline(always)]
pub(crate) fn write_long(out: &mut Vec<u8>, value: i64) {
    let zigzag = ((value << 1) ^ (value >> 63)) as u64;
    // Most lengths and positions take one byte.
    if zigzag <= 0x7f {
        out.push(zigzag as u8);
    } else {
        write_in_sevens(out, zigzag);
    }
}

#[inline(never)]
fn write_in_sevens(out: &mut Vec<u8>, mut rest: u64) {
    while rest > 0x7f {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Writes a `bytes` or a `string`: its length, then its content.
#[inline(always)]
pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Starts an array or a map whose entries are all in one block. An empty one has no block.
#[inline]
pub(super) fn start_entries(out: &mut Vec<u8>, count: usize) {
    if count > 0 {
        write_long(out, count as i64);
    }
}

/// Ends an array or a map.
#[inline]
pub(super) fn end_entries(out: &mut Vec<u8>) {
    out.push(0);
}

/// Reads a datum from front to back.
pub(crate) struct Cursor<'a> {
    unread: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn new(datum: &'a [u8]) -> Self {
        Cursor { unread: datum }
    }

    /// The number of bytes that have not been read.
    pub fn remaining(&self) -> usize {
        self.unread.len()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Checked<&'a [u8]> {
        self.unread.split_off(..count).ok_or_else(ends_too_soon)
    }

    pub fn take_array<const N: usize>(&mut self) -> Checked<[u8; N]> {
        let (array, rest) = self.unread.split_first_chunk().ok_or_else(ends_too_soon)?;
        self.unread = rest;
        Ok(*array)
    }

    #[inline(always)]
    pub fn long(&mut self) -> Checked<i64> {
        let zigzag = match self.unread {
            [byte @ ..0x80, rest @ ..] => {
                self.unread = rest;
                u64::from(*byte)
            }
            _ => self.in_sevens()?,
        };
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn in_sevens(&mut self) -> Checked<u64> {
        let mut zigzag = 0;
        for (index, &byte) in self.unread.iter().enumerate() {
            // The tenth byte has room for only one more bit.
            if index == 9 && byte > 1 {
                return Err(Problem::new("an integer has more than 64 bits"));
            }
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                self.take(index + 1)?;
                return Ok(zigzag);
            }
        }
        Err(ends_too_soon())
    }

    #[inline]
    pub fn int(&mut self) -> Checked<i64> {
        let value = self.long()?;
        if i32::try_from(value).is_err() {
            return Err(Problem::new(format!("{value} is too large for an int")));
        }
        Ok(value)
    }

    pub fn float(&mut self) -> Checked<f32> {
        self.take_array().map(f32::from_le_bytes)
    }

    pub fn double(&mut self) -> Checked<f64> {
        self.take_array().map(f64::from_le_bytes)
    }

    #[inline]
    pub fn bytes(&mut self) -> Checked<&'a [u8]> {
        match usize::try_from(self.long()?) {
            Ok(length) => self.take(length),
            Err(_) => Err(Problem::new("a length is negative")),
        }
    }

    #[inline]
    pub fn string(&mut self) -> Checked<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| Problem::new("a string is not UTF-8"))
    }

    /// Reads the position of one of `count` symbols or branches. `noun` names them in the error.
    #[inline(always)]
    pub fn position(&mut self, count: usize, noun: &str) -> Checked<usize> {
        let number = self.long()?;
        match usize::try_from(number) {
            Ok(position) if position < count => Ok(position),
            _ => Err(no_such(noun, number)),
        }
    }

    /// Reads the head of a block of an array or a map, and returns how many entries the block has.
    /// A block with none is the last.
    pub fn block_length(&mut self) -> Checked<u64> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes follows, which only a reader that skips the block needs.
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }
}

#[cold]
fn no_such(noun: &str, number: i64) -> Problem {
    Problem::new(format!("there is no {noun} number {number}"))
}

#[cold]
fn ends_too_soon() -> Problem {
    Problem::new("the body ends too soon")
}
