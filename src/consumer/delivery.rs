//! A received message.

use std::io::{self, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::in_hand::InHand;
use super::ledger::Receipt;
use super::request::{Origin, Request, Settlement, ended};
use super::taken::Taken;
use crate::decoder::decoded::Decoded;
use crate::error::{Result, error};
use crate::model::message::{Headers, Message, Priority, write_headers};
use crate::model::properties::Properties;
use crate::value::write_text;

/// A received message, with its decoded value.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(crate) taken: Taken,
    /// The subscription that gave it out. A worker's deliveries have none.
    origin: Option<Arc<Origin>>,
    /// Tells a stream when the last clone is dropped.
    pub(super) in_hand: Option<Arc<InHand>>,
}

impl Delivery {
    /// An [`Envelope`](crate::Envelope), or a message from an
    /// [`EnvelopeReader`](crate::model::EnvelopeReader), with its decoded body, as if it had been
    /// received.
    pub fn from_envelope(envelope: impl Into<Message>, decoded: Decoded) -> Delivery {
        Delivery::unreceived(None, envelope.into(), decoded)
    }

    /// A delivery that came from no broker, and so has nothing to acknowledge.
    pub(crate) fn unreceived(id: Option<String>, message: Message, decoded: Decoded) -> Delivery {
        Delivery::unsettleable(Taken {
            id,
            message,
            decoded: Ok(decoded),
            redelivered: false,
            receipt: Receipt::default(),
        })
    }

    /// A delivery that the application cannot settle itself, such as a worker's.
    pub(crate) fn unsettleable(taken: Taken) -> Delivery {
        Delivery {
            taken,
            origin: None,
            in_hand: None,
        }
    }

    pub(super) fn of_subscription(taken: Taken, origin: &Arc<Origin>) -> Delivery {
        Delivery {
            taken,
            origin: Some(Arc::clone(origin)),
            in_hand: None,
        }
    }

    /// The id that its producer gave it.
    pub fn message_id(&self) -> Option<&str> {
        self.taken.id.as_deref()
    }

    /// Its routing key, or else its subject.
    pub fn topic(&self) -> &str {
        self.taken.message.topic()
    }

    /// The routing key that it was published with, also after a retry as a dead letter.
    pub fn routing_key(&self) -> &str {
        self.taken.message.routing_key()
    }

    /// Its AMQP properties, such as `reply_to` and `app_id`.
    pub fn properties(&self) -> Properties {
        self.taken.message.properties()
    }

    /// Its headers. A list or a table among them is given as its JSON text.
    pub fn headers(&self) -> &Headers {
        self.taken.message.headers()
    }

    /// Its priority.
    pub fn priority(&self) -> Priority {
        self.taken.message.priority()
    }

    /// Its `correlation_id` property.
    pub fn correlation_id(&self) -> Option<&str> {
        self.taken.message.route.correlation_id.as_deref()
    }

    /// Whether it may have been delivered before.
    pub fn redelivered(&self) -> bool {
        self.taken.redelivered
    }

    /// Its body as it arrived.
    pub fn body(&self) -> &[u8] {
        &self.taken.message.body
    }

    /// Its subject, version and value. The error says why it was not decoded, which happens only
    /// in a subscription that is raw, peeks, or is to a topic.
    pub fn decoded(&self) -> Result<&Decoded, &str> {
        self.taken.decoded.as_ref().map_err(String::as_str)
    }

    /// Its value as the caller's type.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T> {
        let decoded = self
            .decoded()
            .map_err(|reason| error!(Decode, "{reason}"))?;
        serde_json::from_str(&decoded.json)
            .map_err(|cause| error!(Decode, "the value does not fit the handler's type: {cause}"))
    }

    /// Acknowledges it now. Doing so twice is harmless.
    ///
    /// It is an error if its connection is gone. The broker then delivers it again, and if that is
    /// to the same subscription, it is acknowledged without being given out a second time.
    pub async fn ack(&self) -> Result<()> {
        self.settle(Settlement::Ack(self.taken.receipt)).await
    }

    /// Stores it as a dead letter with this reason, and then acknowledges it. The dead letter is on
    /// disk when this returns, and a retry sends it back to its queue.
    pub async fn reject(&self, reason: impl std::fmt::Display) -> Result<()> {
        let message = Box::new(self.taken.clone());
        let reason = reason.to_string();
        self.settle(Settlement::Reject { message, reason }).await
    }

    /// Gives it back to its queue, which delivers it again at once. If a quorum queue's delivery
    /// limit deletes it instead, its spare copy stays among the dead letters. A stream takes
    /// nothing back.
    pub async fn requeue(&self) -> Result<()> {
        self.settle(Settlement::Requeue(self.taken.receipt)).await
    }

    /// Once polled, it takes effect even if the future is dropped.
    async fn settle(&self, settlement: Settlement) -> Result<()> {
        let Some(origin) = &self.origin else {
            return Err(error!(
                Config,
                "only a subscription's messages can be settled; a worker settles its own"
            ));
        };
        let (reply, answer) = oneshot::channel();
        origin.send(Request::Settle(settlement, reply));
        answer.await.map_err(|_| ended())?
    }

    /// A new `tracing` span named `handle`, with the fields `queue`, `message_id`, `routing_key`,
    /// `subject` and `redelivered`. Workers and [`for_each`](super::Subscribe::for_each) run their
    /// handlers in one.
    pub fn span(&self) -> tracing::Span {
        self.span_in(self.origin.as_ref().map(|origin| origin.queue.as_str()))
    }

    pub(crate) fn span_in(&self, queue: Option<&str>) -> tracing::Span {
        let decoded = self.decoded().ok();
        tracing::info_span!(
            "handle",
            queue,
            message_id = self.message_id(),
            routing_key = self.routing_key(),
            subject = decoded.and_then(|decoded| decoded.subject.as_deref()),
            redelivered = self.redelivered(),
        )
    }

    /// Writes one line of JSON, as `consume` prints it. Its members are `message_id`, `subject`,
    /// `version`, `headers`, `routing_key`, `properties` and `value`. If it was not decoded,
    /// `error` and `body_base64` take the place of `value`.
    pub fn write_json_line(&self, out: &mut impl Write) -> io::Result<()> {
        let decoded = self.decoded().ok();
        let subject = decoded.and_then(|decoded| decoded.subject.as_deref());
        let version = decoded.and_then(|decoded| decoded.version);
        write_text_member(out, r#"{"message_id":"#, self.message_id())?;
        write_text_member(out, r#","subject":"#, subject)?;
        write_member(out, r#","version":"#, &version)?;
        out.write_all(br#","headers":"#)?;
        write_headers(self.headers(), out)?;
        write_text_member(out, r#","routing_key":"#, Some(self.routing_key()))?;
        write_member(out, r#","properties":"#, &self.properties())?;
        match self.decoded() {
            Ok(decoded) => {
                out.write_all(br#","value":"#)?;
                out.write_all(decoded.json.as_bytes())?;
            }
            Err(reason) => {
                let body = BASE64_STANDARD.encode(self.body());
                write_member(out, r#","error":"#, &reason)?;
                write_member(out, r#","body_base64":"#, &body)?;
            }
        }
        out.write_all(b"}\n")
    }
}

/// Text is written apart from other values because serde_json looks at one byte at a time.
#[inline]
fn write_text_member(out: &mut impl Write, prefix: &str, text: Option<&str>) -> io::Result<()> {
    out.write_all(prefix.as_bytes())?;
    match text {
        Some(text) => write_text(text, out),
        None => out.write_all(b"null"),
    }
}

#[inline]
fn write_member(out: &mut impl Write, prefix: &str, value: &impl Serialize) -> io::Result<()> {
    out.write_all(prefix.as_bytes())?;
    Ok(serde_json::to_writer(out, value)?)
}
