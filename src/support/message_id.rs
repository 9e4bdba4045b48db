//! The id of a message, and how the ids of a file's records are drawn from one seed.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::names::excerpt;
use crate::error::{Error, Result, error};

/// The ids of a record's parts differ from its own in just this many of their first bytes.
const PART_BYTES: usize = 6;

/// A message's UUID. It stays the same however often the message is sent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MessageId(pub(crate) [u8; 16]);

impl MessageId {
    pub(crate) const NIL: MessageId = MessageId([0; 16]);

    pub(crate) fn random() -> MessageId {
        MessageId(Uuid::new_v4().into_bytes())
    }

    pub(crate) fn parse(text: &str) -> Option<MessageId> {
        Some(MessageId(Uuid::try_parse(text).ok()?.into_bytes()))
    }

    /// The UUID that the text is, or else the text's UUID of version 5 in the URL namespace.
    pub(crate) fn named(text: &str) -> MessageId {
        let hashed = || MessageId(Uuid::new_v5(&Uuid::NAMESPACE_URL, text.as_bytes()).into_bytes());
        MessageId::parse(text).unwrap_or_else(hashed)
    }

    /// The id of this record's part for one key of its route. Like [`nth`](MessageId::nth), it
    /// never changes.
    pub(crate) fn for_key(self, key: &str) -> MessageId {
        self.shifted(xxh3_64(key.as_bytes()))
    }

    /// The id of this record's part for one item of its `each`. No two items get the same one.
    pub(crate) fn for_item(self, index: usize) -> MessageId {
        self.shifted((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Adds to the first bytes. The others stay, so that a part can be traced to its file.
    fn shifted(self, offset: u64) -> MessageId {
        let mut bytes = self.0;
        // Callers' ids that are made from the time may differ in nothing but their first bytes.
        if Uuid::from_bytes(bytes).get_version() != Some(uuid::Version::Random) {
            let hashed = uuid::Builder::from_random_bytes(xxh3_128(&bytes).to_be_bytes());
            bytes = hashed.into_uuid().into_bytes();
        }
        let shift = u128::from(offset) << (128 - 8 * PART_BYTES);
        MessageId(u128::from_be_bytes(bytes).wrapping_add(shift).to_be_bytes())
    }

    /// Whether this could be the id of `record`, or of one of its parts.
    pub(crate) fn may_be_part_of(self, record: MessageId) -> bool {
        self.0[PART_BYTES..] == record.0[PART_BYTES..]
    }

    /// The `index`th id drawn from this one. Checkpoints store a seed and rely on this never
    /// changing.
    #[inline]
    pub(crate) fn nth(self, index: u64) -> MessageId {
        // SplitMix64 on each half.
        let mix = |seed: u64| {
            let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            z ^ (z >> 31)
        };
        let (high, low) = Uuid::from_bytes(self.0).as_u64_pair();
        let bytes = Uuid::from_u64_pair(mix(high), mix(low)).into_bytes();
        MessageId(
            uuid::Builder::from_random_bytes(bytes)
                .into_uuid()
                .into_bytes(),
        )
    }

    #[inline]
    pub(crate) fn write(self, buffer: &mut [u8; 36]) -> &str {
        Uuid::from_bytes(self.0).hyphenated().encode_lower(buffer)
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.write(&mut [0; 36]))
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads a UUID.
impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<MessageId> {
        match MessageId::parse(text) {
            Some(id) => Ok(id),
            None => Err(error!(
                Input,
                "a message id must be a UUID, got {:?}",
                excerpt(text)
            )),
        }
    }
}

impl Serialize for MessageId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drawn_ids_never_change_and_never_repeat() {
        assert_eq!(
            MessageId::NIL.nth(0).to_string(),
            "e220a839-7b1d-4daf-a220-a8397b1dcdaf"
        );
        let seed = MessageId::random();
        let ids: std::collections::HashSet<_> = (0..10_000)
            .flat_map(|n| [seed.nth(n), seed.nth(n).nth(0)])
            .collect();
        assert_eq!(ids.len(), 20_000);
    }
}
