//! The bytes in front of a datum that say which schema wrote it.

use std::borrow::Cow;
use std::str::FromStr;

use super::binary::{Bytes, write_bytes};
use super::schema::{Schema, Type};
use crate::error::{Error, Result, error};
use crate::support::names::alike;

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
        let known = [
            ("confluent", Framing::Confluent),
            ("single-object", Framing::SingleObject),
        ];
        let found = known.into_iter().find(|(name, _)| alike(text, name));
        found
            .map(|(_, framing)| framing)
            .ok_or_else(|| error!(Config, "expected confluent or single-object, got {text:?}"))
    }
}

/// The start of one body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Frame {
    Id(u32),
    Fingerprint(u64),
}

impl Frame {
    pub fn bytes(self) -> Vec<u8> {
        match self {
            Frame::Id(id) => [&[0][..], &id.to_be_bytes()].concat(),
            Frame::Fingerprint(fingerprint) => {
                [&[0xc3, 0x01][..], &fingerprint.to_le_bytes()].concat()
            }
        }
    }

    /// The frame and the datum of a body.
    pub fn split(body: &[u8]) -> Result<(Frame, &[u8])> {
        match body {
            [0, rest @ ..] => rest.split_first_chunk().map(|(id, datum)| (Frame::Id(u32::from_be_bytes(*id)), datum)),
            [0xc3, 0x01, rest @ ..] => {
                rest.split_first_chunk().map(|(sum, datum)| (Frame::Fingerprint(u64::from_le_bytes(*sum)), datum))
            }
            _ => None,
        }
        .ok_or_else(|| {
            error!(Decode, "the body starts with neither a Confluent frame (00) nor a single-object frame (C3 01)")
        })
    }

    /// Confluent's serializers send a top-level `bytes` with no length in front, whatever its logical type.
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
        let length = Bytes(&body[start..]).sized().map_or(0, <[u8]>::len);
        body.drain(start..body.len() - length);
    }
}
