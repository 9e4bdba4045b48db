//! A message, ready for a broker.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::properties::{Properties, Received};
use crate::error::{Error, Result, error};
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;

/// The delivery mode of a message that the broker writes to disk.
pub(crate) const PERSISTENT: u8 = 2;
/// The routing key that a message had before it was retried straight to its queue.
pub(crate) const ROUTING_KEY_HEADER: &str = "avropub-routing-key";

/// The value of a header.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Header {
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A finite float.
    Float(f64),
    /// Text.
    Text(String),
}

/// The derived code would build an error for each variant that it tries, for every header that is read.
impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Header, D::Error> {
        Header::from_json(Deserialize::deserialize(deserializer)?)
            .map_err(|_| serde::de::Error::custom("expected text, a number or a boolean"))
    }
}

/// A message's headers by name.
pub type Headers = BTreeMap<String, Header>;

impl Header {
    /// A number that no header type holds exactly stays text.
    pub(crate) fn number(digits: &str) -> Header {
        match (digits.parse(), digits.parse::<f64>()) {
            (Ok(integer), _) => Header::Int(integer),
            (_, Ok(float))
                if float.is_finite()
                    && (digits.len() <= 16
                        || float.to_string() == digits && digits.contains('.')) =>
            {
                Header::Float(float)
            }
            _ => Header::Text(digits.to_owned()),
        }
    }

    /// What is not a scalar comes back as the error.
    pub(crate) fn from_json(json: serde_json::Value) -> Result<Header, serde_json::Value> {
        match json {
            serde_json::Value::Bool(value) => Ok(Header::Bool(value)),
            serde_json::Value::String(text) => Ok(Header::Text(text)),
            other => other
                .as_i64()
                .map(Header::Int)
                .or(other.as_f64().map(Header::Float))
                .ok_or(other),
        }
    }

    /// The text, if that is what it is.
    pub fn as_str(&self) -> Option<&str> {
        if let Header::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }
}

impl From<&str> for Header {
    fn from(text: &str) -> Header {
        Header::Text(text.to_owned())
    }
}

/// How urgent a message is, from 0 (the most) to 9. AMQP counts the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Priority(u8);

impl Priority {
    /// 0.
    pub const CRITICAL: Priority = Priority(0);
    /// 1.
    pub const HIGH: Priority = Priority(1);
    /// 3, the default.
    pub const NORMAL: Priority = Priority(3);
    /// 5.
    pub const LOW: Priority = Priority(5);
    /// 9.
    pub const BACKGROUND: Priority = Priority(9);

    /// Its number.
    pub fn get(self) -> u8 {
        self.0
    }

    /// A quorum queue on RabbitMQ 4.0 to 4.2 has two priorities, above 4 and the rest, so `NORMAL` must be at most 4.
    /// That leaves too few numbers below it, and three priorities share one.
    pub(crate) fn to_wire(self) -> u8 {
        match self.0 {
            0 => 9,
            1 => 8,
            2 => 7,
            3 => 4,
            4 => 3,
            5 => 2,
            6..=8 => 1,
            _ => 0,
        }
    }

    pub(crate) fn from_wire(wire: u8) -> Priority {
        Priority(match wire {
            9.. => 0,
            8 => 1,
            7 => 2,
            4..=6 => 3,
            3 => 4,
            2 => 5,
            1 => 7,
            0 => 9,
        })
    }
}

impl Default for Priority {
    fn default() -> Priority {
        Priority::NORMAL
    }
}

impl TryFrom<u8> for Priority {
    type Error = Error;

    fn try_from(number: u8) -> Result<Priority> {
        number.to_string().parse()
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Priority> {
        Ok(match text.trim().to_ascii_lowercase().as_bytes() {
            b"critical" => Priority::CRITICAL,
            b"high" => Priority::HIGH,
            b"normal" => Priority::NORMAL,
            b"low" => Priority::LOW,
            b"background" => Priority::BACKGROUND,
            [digit @ b'0'..=b'9'] | [digit @ b'0'..=b'9', b'.', b'0'] => Priority(digit - b'0'),
            _ => {
                return Err(error!(
                    Config,
                    "expected 0 to 9, critical, high, normal, low or background, got {:?}",
                    excerpt(text)
                ));
            }
        })
    }
}

/// All of a message but its id, time and body. Messages of one key usually share one.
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
    /// Milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiration: Option<u32>,
    pub content_type: Option<String>,
    /// The id that another producer gave a message that is now sent on, in place of our own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreign_id: Option<String>,
    /// It goes to the queue that `routing_key` names and to no other, by the default exchange.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direct: bool,
    /// The body names a schema id that no registry gave, so it must stay off real brokers.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub made_up_id: bool,
    /// How it came from RabbitMQ, if it did. It is then sent with these properties.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<Box<Received>>,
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
        self.foreign_id
            .as_deref()
            .unwrap_or_else(|| id.write(buffer))
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// An encoded record with its headers and properties.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub(crate) id: MessageId,
    /// When it was made, in microseconds since 1970.
    pub(crate) time: i64,
    pub(crate) route: Arc<Route>,
    pub(crate) body: Vec<u8>,
}

impl Message {
    /// Its own id.
    pub fn id(&self) -> MessageId {
        self.id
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

/// Remembers what was last worked out from a route, as the next message most likely shares it.
pub(crate) struct PerRoute<T>(Option<(Arc<Route>, T)>);

impl<T> Default for PerRoute<T> {
    fn default() -> Self {
        PerRoute(None)
    }
}

impl<T> PerRoute<T> {
    #[inline]
    pub fn get(&mut self, route: &Arc<Route>, make: impl FnOnce(&Route) -> T) -> &T {
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, route));
        &self
            .0
            .get_or_insert_with(|| (Arc::clone(route), make(route)))
            .1
    }
}

/// Reads stored routes, sharing one among the messages that have the same.
#[derive(Default)]
pub(crate) struct RouteReader(Option<(String, Arc<Route>)>);

impl RouteReader {
    pub fn read(&mut self, json: &str) -> Result<Arc<Route>> {
        if let Some((_, route)) = self.0.as_ref().filter(|(known, _)| known == json) {
            return Ok(Arc::clone(route));
        }
        let route = serde_json::from_str(json)
            .map_err(|cause| error!(Store, "a stored message is damaged: {cause}"))?;
        Ok(Arc::clone(
            &self.0.insert((json.to_owned(), Arc::new(route))).1,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_stored_by_the_first_release_keeps_its_meaning_and_its_text() {
        let stored = r#"{"key":"q","exchange":"","routing_key":"q","headers":{"a":1,"b":1.5,"c":"x","d":true},"priority":3,"correlation_id":"c","expiration":7,"content_type":null,"foreign_id":"f","direct":true}"#;
        let route = RouteReader::default().read(stored).unwrap();
        assert_eq!(
            (route.priority, route.expiration, &route.received),
            (Some(Priority::NORMAL), Some(7), &None)
        );
        assert_eq!(route.to_json(), stored);
    }

    #[test]
    fn wire_priorities_keep_the_order_and_only_those_above_normal_are_high() {
        let wire: Vec<u8> = (0..=9).map(|number| Priority(number).to_wire()).collect();
        assert!(wire.iter().rev().is_sorted());
        assert_eq!(
            wire.iter().filter(|wire| **wire > 4).count(),
            usize::from(Priority::NORMAL.get())
        );
        assert!(
            wire.iter()
                .all(|wire| Priority::from_wire(*wire).to_wire() == *wire)
        );
    }
}
