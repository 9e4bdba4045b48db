//! A received message.

use std::io::{self, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;

use super::Decoded;
use crate::dead_letter::{DeadLetter, RETRIES_HEADER, Stage};
use crate::envelope::Envelope;
use crate::error::{Result, error};
use crate::message::{Header, Headers, Message, MessageId, Priority, Route};

/// A received message, with its decoded value.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(crate) id: Option<String>,
    pub(crate) message: Message,
    /// The error is why there is no value.
    pub(crate) decoded: Result<Decoded, String>,
    pub(crate) redelivered: bool,
    pub(crate) receipt: Receipt,
}

/// What it takes to acknowledge a delivery: its tag, and the subscription that the tag belongs to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Receipt {
    pub tag: u64,
    pub generation: u64,
}

impl Delivery {
    /// An envelope with its decoded body, as if it had been received.
    pub fn from_envelope(envelope: Envelope, decoded: Decoded) -> Delivery {
        let route = Arc::new(Route { routing_key: envelope.topic, headers: envelope.headers, ..Route::default() });
        let message = Message { id: MessageId::NIL, time: envelope.timestamp as i64, route, body: envelope.body };
        Delivery::unreceived(None, message, decoded)
    }

    /// One that came from no broker, and so has nothing to acknowledge.
    pub(crate) fn unreceived(id: Option<String>, message: Message, decoded: Decoded) -> Delivery {
        Delivery { id, message, decoded: Ok(decoded), redelivered: false, receipt: Receipt::default() }
    }

    /// The id that its producer gave it.
    pub fn message_id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Its routing key, or else its subject.
    pub fn topic(&self) -> &str {
        self.message.topic()
    }

    /// Its headers. A list or a table among them is given as its JSON text.
    pub fn headers(&self) -> &Headers {
        self.message.headers()
    }

    /// Its priority.
    pub fn priority(&self) -> Priority {
        self.message.priority()
    }

    /// Its `correlation_id` property.
    pub fn correlation_id(&self) -> Option<&str> {
        self.message.route.correlation_id.as_deref()
    }

    /// Whether it may have been delivered before.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// Its body as it arrived.
    pub fn body(&self) -> &[u8] {
        &self.message.body
    }

    /// Its subject, version and value. The error says why it was not decoded, which happens only
    /// in a subscription that is raw, peeks, or is to a topic.
    pub fn decoded(&self) -> Result<&Decoded, &str> {
        self.decoded.as_ref().map_err(String::as_str)
    }

    /// Its value as the caller's type.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T> {
        let decoded = self.decoded().map_err(|reason| error!(Decode, "{reason}"))?;
        serde_json::from_str(&decoded.json)
            .map_err(|cause| error!(Decode, "the value does not fit the handler's type: {cause}"))
    }

    /// Writes `{"message_id", "subject", "version", "headers", "value"}` and a newline. With no
    /// value, `error` and `body_base64` stand in its place.
    pub fn write_json_line(&self, out: &mut impl Write) -> io::Result<()> {
        fn member(out: &mut impl Write, start: &str, value: &impl serde::Serialize) -> io::Result<()> {
            out.write_all(start.as_bytes())?;
            Ok(serde_json::to_writer(out, value)?)
        }
        let decoded = self.decoded.as_ref().ok();
        member(out, r#"{"message_id":"#, &self.message_id())?;
        member(out, r#","subject":"#, &decoded.and_then(|decoded| decoded.subject.as_ref()))?;
        member(out, r#","version":"#, &decoded.and_then(|decoded| decoded.version))?;
        member(out, r#","headers":"#, self.headers())?;
        match &self.decoded {
            Ok(decoded) => {
                [r#","value":"#, &decoded.json].iter().try_for_each(|part| out.write_all(part.as_bytes()))?
            }
            Err(reason) => member(out, r#","error":"#, reason)
                .and_then(|()| member(out, r#","body_base64":"#, &BASE64_STANDARD.encode(self.body())))?,
        }
        out.write_all(b"}\n")
    }

    /// It as a dead letter, whose retry goes to `queue` and to no other.
    pub(crate) fn dead_letter(self, queue: &str, stage: Stage, error: String) -> DeadLetter {
        let mut route = Route {
            key: queue.to_owned(),
            exchange: String::new(),
            direct: true,
            expiration: None,
            foreign_id: self.id,
            ..(*self.message.route).clone()
        };
        let routing_key = std::mem::replace(&mut route.routing_key, queue.to_owned());
        if !routing_key.is_empty() {
            route.headers.entry("avropub-routing-key".into()).or_insert(Header::Text(routing_key));
        }
        // The broker's own headers would route it further or miscount its deliveries.
        let brokers = ["CC", "BCC", "x-death", "x-delivery-count", "x-acquired-count", "x-stream-offset"];
        route.headers.retain(|name, _| !brokers.contains(&name.as_str()));
        let retries = if let Some(Header::Int(count)) = route.headers.get(RETRIES_HEADER) {
            u32::try_from(*count).unwrap_or(0)
        } else {
            0
        };
        // Two queues may each fail on their copy of one message, so the entry gets an id of its own.
        let message = Message { id: MessageId::random(), route: Arc::new(route), ..self.message };
        DeadLetter { retries, source: None, ..DeadLetter::of_message(message, stage, error) }
    }
}
