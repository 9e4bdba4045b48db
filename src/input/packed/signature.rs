//! Knows the formats that are not text by their first bytes.

use std::io::{self, ErrorKind, Read};

use crate::avro::container;
use crate::error::{Result, error};
use crate::input::pipe;

/// How many of an input's first bytes are looked at.
const HEAD_BYTES: usize = 512;

/// A format that must be unpacked before its records can be read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Packed {
    Gzip,
    Container,
    /// A zip archive, which an `.xlsx` workbook is.
    Zip,
    /// What Office makes of an `.xls` workbook, and of any workbook that has a password.
    CompoundFile,
}

const PACKED: [(&[u8], Packed); 4] = [
    (b"\x1f\x8b", Packed::Gzip),
    (container::MAGIC, Packed::Container),
    (b"PK\x03\x04", Packed::Zip),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", Packed::CompoundFile),
];

/// A format that is refused by its name.
struct Refused {
    /// Where its magic bytes are.
    offset: usize,
    magic: &'static [u8],
    name: &'static str,
    advice: &'static str,
}

const fn refused(magic: &'static [u8], name: &'static str, advice: &'static str) -> Refused {
    Refused {
        offset: 0,
        magic,
        name,
        advice,
    }
}

const CONVERT: &str = "export its rows as JSON Lines, CSV or an Avro container file";

const REFUSED: [Refused; 13] = [
    refused(b"PAR1", "a Parquet file", CONVERT),
    refused(b"PARE", "an encrypted Parquet file", CONVERT),
    refused(b"ORC", "an ORC file", CONVERT),
    refused(b"ARROW1", "an Arrow (Feather) file", CONVERT),
    refused(b"\xff\xff\xff\xff", "an Arrow stream", CONVERT),
    refused(b"SQLite format 3\0", "an SQLite database", CONVERT),
    refused(b"%PDF-", "a PDF document", "ask for the data as a table"),
    refused(
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd",
        "pipe it through zstd -dc",
    ),
    refused(b"BZh", "compressed with bzip2", "pipe it through bzip2 -dc"),
    refused(
        b"\xfd7zXZ\0",
        "compressed with xz",
        "pipe it through xz -dc",
    ),
    refused(
        b"\x04\x22\x4d\x18",
        "compressed with lz4",
        "pipe it through lz4 -dc",
    ),
    refused(b"7z\xbc\xaf\x27\x1c", "a 7z archive", "unpack it"),
    Refused {
        offset: 257,
        ..refused(b"ustar", "a tar archive", "unpack it")
    },
];

impl Refused {
    /// A table may start with a word such as `ORCID`, so such a format must also show a byte that
    /// no text has. A PDF need not, and no table starts as it does.
    fn matches(&self, head: &[u8]) -> bool {
        let has_magic = head
            .get(self.offset..)
            .is_some_and(|bytes| bytes.starts_with(self.magic));
        let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let may_be_word = self.magic.iter().all(u8::is_ascii_alphanumeric);
        has_magic && (!may_be_word || head.iter().any(is_binary))
    }
}

/// An input's first bytes.
pub(super) struct Head {
    pub bytes: Vec<u8>,
    /// They are all that the input has.
    pub is_whole: bool,
}

impl Head {
    /// Takes what is at hand, and waits only while that may be the start of a format's magic bytes.
    /// A stop is left for the next read to meet again.
    pub fn read(source: &mut impl Read) -> io::Result<Head> {
        let mut bytes = [0; HEAD_BYTES];
        let mut filled = 0;
        let mut is_whole = false;
        while !is_whole && is_undecided(&bytes[..filled]) {
            match source.read(&mut bytes[filled..]) {
                Ok(count) => {
                    filled += count;
                    is_whole = count == 0;
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if pipe::is_stop(&cause) => break,
                Err(cause) => return Err(cause),
            }
        }
        Ok(Head {
            bytes: bytes[..filled].to_vec(),
            is_whole,
        })
    }

    /// It gives `None` for text, and an error for a known format that is not read.
    pub fn format(&self) -> Result<Option<Packed>> {
        for (magic, packed) in PACKED {
            if self.bytes.starts_with(magic) {
                return Ok(Some(packed));
            }
        }
        match REFUSED.iter().find(|format| format.matches(&self.bytes)) {
            Some(Refused { name, advice, .. }) => Err(error!(
                Input,
                "it is {name}, which avropub does not read; {advice}"
            )),
            None => Ok(None),
        }
    }
}

/// Whether the bytes must be unpacked before their records can be read.
#[cfg(feature = "server")]
pub(crate) fn is_packed(bytes: &[u8]) -> bool {
    PACKED.iter().any(|(magic, _)| bytes.starts_with(magic))
}

fn is_undecided(head: &[u8]) -> bool {
    let is_start_of = |magic: &[u8]| magic.len() > head.len() && magic.starts_with(head);
    PACKED.iter().any(|(magic, _)| is_start_of(magic))
}
