//! The bytes in front of a datum that say which schema wrote it.

use std::borrow::Cow;
use std::str::FromStr;

use super::binary::{Cursor, write_bytes};
use super::schema::{Schema, Type};
use crate::error::{Error, Result, error};
use crate::support::names::alike;

const CONFLUENT_MARKER: &[u8] = &[0];
const SINGLE_OBJECT_MARKER: &[u8] = &[0xc3, 0x01];

/// How a message's body names its schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Framing {
    /// `00`, then the registry's id of the schema.
    #[default]
    Confluent,
    /// `C3 01`, then the schema's fingerprint: Avro's single-object encoding.
    SingleObject,
}

impl FromStr for Framing {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if alike(text, "confluent") {
            Ok(Framing::Confluent)
        } else if alike(text, "single-object") {
            Ok(Framing::SingleObject)
        } else {
            Err(error!(
                Config,
                "expected confluent or single-object, got {text:?}"
            ))
        }
    }
}

/// The start of one body, which names its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Frame {
    Id(u32),
    Fingerprint(u64),
}

impl Frame {
    pub fn bytes(self) -> Vec<u8> {
        match self {
            Frame::Id(id) => [CONFLUENT_MARKER, &id.to_be_bytes()].concat(),
            Frame::Fingerprint(fingerprint) => {
                [SINGLE_OBJECT_MARKER, &fingerprint.to_le_bytes()].concat()
            }
        }
    }

    /// Splits a body into its frame and what follows it.
    pub fn split(body: &[u8]) -> Result<(Frame, &[u8])> {
        if let Some(after_marker) = body.strip_prefix(CONFLUENT_MARKER)
            && let Some((id, rest)) = after_marker.split_first_chunk()
        {
            return Ok((Frame::Id(u32::from_be_bytes(*id)), rest));
        }
        if let Some(after_marker) = body.strip_prefix(SINGLE_OBJECT_MARKER)
            && let Some((fingerprint, rest)) = after_marker.split_first_chunk()
        {
            return Ok((Frame::Fingerprint(u64::from_le_bytes(*fingerprint)), rest));
        }
        Err(error!(
            Decode,
            "the body starts with neither a Confluent frame (00) nor a single-object frame (C3 01)"
        ))
    }

    /// Whether the datum goes without its length. Confluent's serializers send a top-level `bytes`
    /// so, whatever its logical type.
    pub fn omits_length(self, schema: &Schema) -> bool {
        matches!(
            (self, &schema[schema.root]),
            (Frame::Id(_), Type::Binary(None, _))
        )
    }

    /// What followed this frame in a body, as a whole datum.
    pub fn datum<'a>(self, schema: &Schema, rest: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.omits_length(schema) {
            return Cow::Borrowed(rest);
        }
        let mut datum = Vec::new();
        write_bytes(&mut datum, rest);
        Cow::Owned(datum)
    }

    /// Takes the length off the `bytes` datum that starts at `start`.
    pub fn remove_length(body: &mut Vec<u8>, start: usize) {
        let content = Cursor::new(&body[start..]).bytes().unwrap_or_default();
        let content_start = body.len() - content.len();
        body.drain(start..content_start);
    }
}
