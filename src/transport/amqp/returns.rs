//! Reads the messages that the broker returns as unroutable, and says which message each one is.
//!
//! lapin gives the oldest return to whichever confirm settles next, so an unroutable message can
//! get a clean confirm. Returns are therefore taken out of the stream before lapin sees them. The
//! broker sends a return before that message's confirm, so by the time lapin resolves a confirm,
//! the return has been read.

use std::io;

use lapin::BasicProperties;
use lapin::protocol::constants::{FRAME_BODY, FRAME_HEADER, FRAME_METHOD};
use lapin::protocol::{AMQPClass, basic, parse_class};
use lapin::types::{FieldTable, ShortString};
use tokio::sync::mpsc::UnboundedSender;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::faults::NotAmqp;
use super::mend::{BEFORE_PROPERTIES, Frame};

/// A message that the broker could not route.
pub(super) struct Returned {
    pub fingerprint: u64,
    headers: FieldTable,
}

/// A return has no delivery tag, and ids may repeat, so a message is known by all of these and by
/// its headers.
pub(super) fn fingerprint(
    exchange: &ShortString,
    routing_key: &ShortString,
    properties: &BasicProperties,
    body: &[u8],
) -> u64 {
    let id = properties
        .message_id()
        .as_ref()
        .map_or("", ShortString::as_str);
    let parts = [
        exchange.as_str().as_bytes(),
        routing_key.as_str().as_bytes(),
        id.as_bytes(),
        body,
    ];
    let mut hash = 0;
    for part in parts {
        hash = xxh3_64_with_seed(part, hash);
    }
    hash
}

impl Returned {
    /// Picks its own among the messages that have its fingerprint, given their positions and
    /// headers, oldest first. Of messages that are alike in every way, the oldest is taken to be
    /// the one.
    pub fn pick(&self, candidates: impl Iterator<Item = (usize, FieldTable)>) -> Option<usize> {
        let mut best = None;
        let mut fewest_differences = usize::MAX;
        for (position, headers) in candidates {
            let differences = self.differences(&headers);
            if differences == 0 {
                return Some(position);
            }
            if differences < fewest_differences {
                best = Some(position);
                fewest_differences = differences;
            }
        }
        best
    }

    /// The number of headers in which it differs from a message that was sent with these. This need
    /// not be 0 for its own message, because the broker removes `BCC` and can be set to add
    /// headers.
    fn differences(&self, sent: &FieldTable) -> usize {
        let sent = sent.inner();
        let returned = self.headers.inner();
        let changed = sent
            .iter()
            .filter(|(name, value)| returned.get(*name) != Some(value))
            .count();
        let added = returned
            .keys()
            .filter(|name| !sent.contains_key(*name))
            .count();
        changed + added
    }
}

/// Puts a return together from its frames. They come in a row, since a connection publishes on one
/// channel.
pub(super) struct ReturnReader {
    finished: UnboundedSender<Returned>,
    unfinished: Option<Unfinished>,
}

struct Unfinished {
    method: basic::Return,
    properties: BasicProperties,
    /// Known once the content header has come.
    body_size: Option<u64>,
    body: Vec<u8>,
}

impl ReturnReader {
    pub fn new(finished: UnboundedSender<Returned>) -> ReturnReader {
        ReturnReader {
            finished,
            unfinished: None,
        }
    }

    /// Returns whether the frame is part of a return.
    pub fn take(&mut self, frame: Frame<'_>) -> io::Result<bool> {
        let malformed = || io::Error::new(io::ErrorKind::InvalidData, NotAmqp);
        let payload = frame.payload();
        match (frame.kind(), &mut self.unfinished) {
            (FRAME_METHOD, None) if is_return(payload) => {
                let Ok((_, AMQPClass::Basic(basic::AMQPMethod::Return(method)))) =
                    parse_class(payload)
                else {
                    return Err(malformed());
                };
                let properties = BasicProperties::default();
                self.unfinished = Some(Unfinished {
                    method,
                    properties,
                    body_size: None,
                    body: Vec::new(),
                });
            }
            (FRAME_HEADER, Some(message)) => {
                let (start, rest) = payload
                    .split_at_checked(BEFORE_PROPERTIES)
                    .ok_or_else(malformed)?;
                message.body_size = start.last_chunk().copied().map(u64::from_be_bytes);
                let (_, properties) = basic::parse_properties(rest).map_err(|_| malformed())?;
                message.properties = properties;
            }
            (FRAME_BODY, Some(message)) => message.body.extend_from_slice(payload),
            _ => return Ok(false),
        }
        if let Some(message) = self.unfinished.take_if(|message| message.is_whole()) {
            // Nobody listens once the session has ended.
            let _ = self.finished.send(message.finish());
        }
        Ok(true)
    }
}

fn is_return(payload: &[u8]) -> bool {
    let class_and_method = [basic::CLASS_ID, basic::Return::METHOD_ID].map(u16::to_be_bytes);
    payload.starts_with(class_and_method.as_flattened())
}

impl Unfinished {
    fn is_whole(&self) -> bool {
        self.body_size
            .is_some_and(|size| self.body.len() as u64 >= size)
    }

    fn finish(self) -> Returned {
        Returned {
            fingerprint: fingerprint(
                &self.method.exchange,
                &self.method.routing_key,
                &self.properties,
                &self.body,
            ),
            headers: self.properties.headers().clone().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use lapin::types::AMQPValue;

    use super::*;

    fn headers(names: &[&str]) -> FieldTable {
        let mut table = FieldTable::default();
        for name in names {
            table.insert((*name).into(), AMQPValue::Boolean(true));
        }
        table
    }

    #[test]
    fn of_messages_with_one_id_and_body_the_headers_tell_which_was_returned() {
        let sent = [&["a"][..], &["a", "b"], &["a", "b"], &["c", "BCC"]];
        let pick = |returned: &[&str]| {
            Returned {
                fingerprint: 0,
                headers: headers(returned),
            }
            .pick(sent.into_iter().map(headers).enumerate())
        };
        assert_eq!(pick(&["a"]), Some(0));
        assert_eq!(pick(&["a", "b"]), Some(1));
        assert_eq!(pick(&["a", "b", "added by the broker"]), Some(1));
        assert_eq!(pick(&["c"]), Some(3));
    }
}
