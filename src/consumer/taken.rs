//! A message that has been taken from the broker, and the dead letter that it may become.

use std::sync::Arc;

use super::fingerprint::BROKER_HEADERS;
use super::ledger::Receipt;
use crate::decoder::decoded::Decoded;
use crate::model::dead_letter::{DeadLetter, RETRIES_HEADER, Stage};
use crate::model::message::{Header, Message, ROUTING_KEY_HEADER, Route};
use crate::support::message_id::MessageId;

/// A received message after decoding. The application sees it as a [`Delivery`](super::Delivery).
#[derive(Clone, Debug)]
pub(crate) struct Taken {
    /// The id that its producer gave it.
    pub id: Option<String>,
    pub message: Message,
    /// The error says why there is no value.
    pub decoded: Result<Decoded, String>,
    pub redelivered: bool,
    pub receipt: Receipt,
}

impl Taken {
    /// Makes a dead letter whose retry goes to `queue` and to no other.
    pub fn into_dead_letter(self, queue: &str, stage: Stage, error: String) -> DeadLetter {
        // Two queues may each fail on their copy of one message, so the letter gets an id of its
        // own.
        let message = Message {
            id: MessageId::random(),
            ..self.message
        };
        received_letter(self.id, message, queue, stage, error)
    }
}

/// The dead letter of a message that came from `queue`, where its producer had given it
/// `producers_id`.
pub(super) fn received_letter(
    producers_id: Option<String>,
    message: Message,
    queue: &str,
    stage: Stage,
    error: String,
) -> DeadLetter {
    let mut route = Route {
        key: queue.to_owned(),
        exchange: String::new(),
        direct: true,
        expiration: None,
        foreign_id: producers_id,
        ..(*message.route).clone()
    };
    let routing_key = std::mem::replace(&mut route.routing_key, queue.to_owned());
    if !routing_key.is_empty() {
        route
            .headers
            .entry(ROUTING_KEY_HEADER.into())
            .or_insert(Header::Text(routing_key));
    }
    // The broker's own headers would route it further or miscount its deliveries.
    route
        .headers
        .retain(|name, _| !BROKER_HEADERS.contains(&name.as_str()));
    let retries = match route.headers.get(RETRIES_HEADER) {
        Some(Header::Int(count)) => u32::try_from(*count).unwrap_or(0),
        _ => 0,
    };
    let message = Message {
        route: Arc::new(route),
        ..message
    };
    DeadLetter {
        retries,
        ..DeadLetter::of_message(message, stage, error)
    }
}
