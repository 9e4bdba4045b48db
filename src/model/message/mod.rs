//! A message that is ready for a broker, and the route that it shares with others.

mod header;
mod priority;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use header::write_headers;
pub use header::{Header, Headers};
pub use priority::Priority;

use super::properties::{Properties, Received};
use super::writer_schema::WriterSchema;
use crate::error::{Result, error};
use crate::model::call_properties::Origin;
use crate::support::message_id::MessageId;

/// The delivery mode of a message that the broker writes to disk.
pub(crate) const PERSISTENT: u8 = 2;
/// This header holds the routing key that a message had before it was retried straight to its
/// queue.
pub(crate) const ROUTING_KEY_HEADER: &str = "avropub-routing-key";

/// Everything about a message except its id, time and body. The messages of one schema key usually
/// share one route.
///
/// The outbox, the dead letters and the local bus store it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Route {
    /// The schema key. Order is kept among messages of one key and priority.
    pub key: String,
    pub exchange: String,
    pub routing_key: String,
    pub headers: Headers,
    /// `None` where the config does not use priorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<Priority>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// How long the message may wait in a queue, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration: Option<u32>,
    pub content_type: Option<String>,
    /// The property `type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_id: Option<String>,
    /// The id that consumers see instead of our own: the one that the subject's `message_id` or
    /// another producer gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreign_id: Option<String>,
    /// It goes to the queue that `routing_key` names and to no other, by the default exchange.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direct: bool,
    /// The body names a schema id that no registry gave, so it must stay off real brokers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub made_up_id: bool,
    /// Set if the message was received from RabbitMQ. It is then sent with the same properties.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<Box<Received>>,
    /// The schema that wrote the body. It is set only while history is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<WriterSchema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
}

impl Route {
    /// The routing key, or else the subject.
    pub fn topic(&self) -> &str {
        match self.headers.get("subject") {
            Some(Header::Text(subject)) if self.routing_key.is_empty() => subject,
            _ => &self.routing_key,
        }
    }

    /// The id that consumers see on a message with this route and this id of our own.
    pub fn wire_id<'a>(&'a self, id: MessageId, buffer: &'a mut [u8; 36]) -> &'a str {
        match &self.foreign_id {
            Some(foreign_id) => foreign_id,
            None => id.write(buffer),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// An encoded record with its headers and properties.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The id that was drawn for it, by which the store knows it.
    pub(crate) id: MessageId,
    /// When it was made, in microseconds since 1970.
    pub(crate) time: i64,
    pub(crate) route: Arc<Route>,
    pub(crate) body: Vec<u8>,
}

impl Message {
    /// Its id. That is the one that consumers see, unless it was received with one that is no UUID.
    #[inline]
    pub fn id(&self) -> MessageId {
        match &self.route.foreign_id {
            Some(id) => MessageId::parse(id).unwrap_or(self.id),
            None => self.id,
        }
    }

    /// Its routing key, or else its subject.
    pub fn topic(&self) -> &str {
        self.route.topic()
    }

    /// The routing key that it was published with. A dead letter that is retried keeps it.
    pub fn routing_key(&self) -> &str {
        match self.route.headers.get(ROUTING_KEY_HEADER) {
            Some(Header::Text(original)) if self.route.exchange.is_empty() => original,
            _ => &self.route.routing_key,
        }
    }

    /// Its AMQP properties: those that it was received with, or else those that it is sent with.
    pub fn properties(&self) -> Properties {
        let route = &self.route;
        if let Some(received) = &route.received {
            return received.properties.clone();
        }
        Properties {
            content_type: route.content_type.clone(),
            delivery_mode: Some(PERSISTENT),
            priority: route.priority.map(Priority::to_wire),
            correlation_id: route.correlation_id.clone(),
            expiration: route.expiration.map(|millis| millis.to_string()),
            timestamp: Some(self.timestamp()),
            message_type: route.message_type.clone(),
            app_id: route.app_id.clone(),
            ..Properties::default()
        }
    }

    /// When it was made, in seconds since 1970.
    pub(crate) fn timestamp(&self) -> u64 {
        self.time.unsigned_abs() / 1_000_000
    }

    /// Its headers, among them `subject` and `version`.
    pub fn headers(&self) -> &Headers {
        &self.route.headers
    }

    /// Its priority.
    pub fn priority(&self) -> Priority {
        self.route.priority.unwrap_or_default()
    }

    /// The frame and the Avro datum.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The id that consumers see. For a received message that is sent again, it is its producer's.
    pub fn wire_id(&self) -> String {
        self.route.wire_id(self.id, &mut [0; 36]).to_owned()
    }
}

/// Caches a value that is computed from a route. Most messages have the route of the one before,
/// or one of the few that the keys of a mixed stream have.
pub(crate) struct PerRoute<T> {
    /// For routes that several messages had.
    shared: Vec<Computed<T>>,
    /// For the last route that was one message's own.
    own: Option<Computed<T>>,
}

struct Computed<T> {
    route: Arc<Route>,
    value: T,
}

impl<T> Default for PerRoute<T> {
    fn default() -> Self {
        PerRoute {
            shared: Vec::new(),
            own: None,
        }
    }
}

impl<T> PerRoute<T> {
    const MOST_SHARED: usize = 8;

    #[inline]
    pub fn get(&mut self, route: &Arc<Route>, compute: impl FnOnce(&Route) -> T) -> &T {
        let is_for_it = |known: &Computed<T>| Arc::ptr_eq(&known.route, route);
        if let Some(position) = self.shared.iter().rposition(is_for_it) {
            return &self.shared[position].value;
        }
        if let Some(known) = self.own.take().filter(is_for_it) {
            return &self.own.insert(known).value;
        }
        let is_own = Arc::strong_count(route) == 1;
        let computed = Computed {
            route: Arc::clone(route),
            value: compute(route),
        };
        if is_own {
            return &self.own.insert(computed).value;
        }
        if self.shared.len() == Self::MOST_SHARED {
            self.shared.remove(0);
        }
        self.shared.push(computed);
        &self.shared[self.shared.len() - 1].value
    }
}

/// Parses stored routes. Consecutive messages with the same JSON share one route.
#[derive(Default)]
pub(crate) struct RouteReader {
    last_json: String,
    last_route: Option<Arc<Route>>,
}

impl RouteReader {
    pub fn read(&mut self, json: &str) -> Result<Arc<Route>> {
        if let Some(route) = &self.last_route
            && self.last_json == json
        {
            return Ok(Arc::clone(route));
        }
        let route: Route = serde_json::from_str(json)
            .map_err(|cause| error!(Store, "a stored message is damaged: {cause}"))?;
        let route = Arc::new(route);
        json.clone_into(&mut self.last_json);
        self.last_route = Some(Arc::clone(&route));
        Ok(route)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_stored_by_the_first_release_keeps_its_meaning_and_its_text() {
        let stored = concat!(
            r#"{"key":"q","exchange":"","routing_key":"q","#,
            r#""headers":{"a":1,"b":1.5,"c":"x","d":true},"priority":3,"correlation_id":"c","#,
            r#""expiration":7,"content_type":null,"foreign_id":"f","direct":true}"#,
        );
        let route = RouteReader::default().read(stored).unwrap();
        assert_eq!(route.priority, Some(Priority::NORMAL));
        assert_eq!(route.expiration, Some(7));
        assert_eq!(route.received, None);
        assert_eq!(route.to_json(), stored);
    }
}
