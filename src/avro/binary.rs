//! Avro's binary primitives.

use crate::value::{Checked, Problem};

#[inline]
pub(crate) fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest > 0x7f {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(crate) fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// The unread part of a datum.
pub(super) struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Checked<&'a [u8]> {
        self.0
            .split_off(..count)
            .ok_or_else(|| Problem::new("the body ends too soon"))
    }

    pub fn array<const N: usize>(&mut self) -> Checked<[u8; N]> {
        Ok(self.take(N)?.try_into().unwrap_or([0; N]))
    }

    #[inline]
    pub fn long(&mut self) -> Checked<i64> {
        let mut sum = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1)?[0];
            if shift == 63 && byte > 1 {
                break;
            }
            sum |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((sum >> 1) as i64 ^ -((sum & 1) as i64));
            }
        }
        Err(Problem::new("an integer has more than 64 bits"))
    }

    pub fn int(&mut self) -> Checked<i64> {
        let value = self.long()?;
        i32::try_from(value)
            .map(i64::from)
            .map_err(|_| Problem::new(format!("{value} is too large for an int")))
    }

    #[inline]
    pub fn sized(&mut self) -> Checked<&'a [u8]> {
        let length =
            usize::try_from(self.long()?).map_err(|_| Problem::new("a length is negative"))?;
        self.take(length)
    }

    #[inline]
    pub fn text(&mut self) -> Checked<&'a str> {
        str::from_utf8(self.sized()?).map_err(|_| Problem::new("a string is not UTF-8"))
    }
}
