//! Recognises a message when the broker delivers it again.

use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::model::message::{Header, PerRoute, Route};
use crate::transport::Incoming;

/// The headers that the broker sets or acts on. They are no part of what the producer said.
pub(super) const BROKER_HEADERS: [&str; 6] = [
    "CC",
    "BCC",
    "x-death",
    "x-delivery-count",
    "x-acquired-count",
    "x-stream-offset",
];

/// A digest of a message's id, routing key, main properties, headers and body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    pub digest: u128,
    /// Without an id, two messages may be alike in every way and still not be duplicates.
    pub has_id: bool,
}

#[derive(Default)]
pub(super) struct Fingerprints {
    routes: PerRoute<u64>,
}

impl Fingerprints {
    pub fn of(&mut self, incoming: &Incoming) -> Fingerprint {
        let route = *self.routes.get(&incoming.message.route, route_digest);
        let seed = xxh3_64_with_seed(incoming.id.as_deref().unwrap_or_default().as_bytes(), route);
        Fingerprint {
            digest: xxh3_128_with_seed(&incoming.message.body, seed),
            has_id: incoming.id.is_some(),
        }
    }
}

fn route_digest(route: &Route) -> u64 {
    let mut digest = 0;
    let mut add = |part: &[u8]| digest = xxh3_64_with_seed(part, digest);
    add(route.routing_key.as_bytes());
    let correlation_id = route.correlation_id.as_deref().unwrap_or_default();
    add(correlation_id.as_bytes());
    if let Some(received) = &route.received {
        let properties = &received.properties;
        for text in [
            &properties.reply_to,
            &properties.message_type,
            &properties.app_id,
        ] {
            add(text.as_deref().unwrap_or_default().as_bytes());
        }
        add(&properties.timestamp.unwrap_or_default().to_be_bytes());
    }
    for (name, value) in &route.headers {
        if BROKER_HEADERS.contains(&name.as_str()) {
            continue;
        }
        add(name.as_bytes());
        match value {
            Header::Bool(value) => add(&[u8::from(*value)]),
            Header::Int(value) => add(&value.to_be_bytes()),
            Header::Float(value) => add(&value.to_be_bytes()),
            Header::Text(value) => add(value.as_bytes()),
        }
    }
    digest
}
