//! A received message.

use std::io::{self, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::driver::{Request, Requests, Settlement, ended};
use super::fingerprint::BROKER_HEADERS;
use super::stream::InHand;
use super::{Decoded, Receipt};
use crate::error::{Result, error};
use crate::model::dead_letter::{DeadLetter, RETRIES_HEADER, Stage};
use crate::model::envelope::Envelope;
use crate::model::message::{Header, Headers, Message, Priority, ROUTING_KEY_HEADER, Route};
use crate::model::properties::Properties;
use crate::support::message_id::MessageId;
use crate::transport::Incoming;

/// A received message, with its decoded value.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(crate) id: Option<String>,
    pub(crate) message: Message,
    /// The error is why there is no value.
    pub(crate) decoded: Result<Decoded, String>,
    pub(crate) redelivered: bool,
    pub(crate) receipt: Receipt,
    /// The subscription that gave it out. A worker's deliveries have none.
    pub(super) origin: Option<Arc<Origin>>,
    /// Tells a stream when the last clone is dropped.
    pub(super) in_hand: Option<Arc<InHand>>,
}

/// What the deliveries of one subscription share.
#[derive(Debug)]
pub(super) struct Origin {
    pub queue: String,
    pub requests: Requests,
}

impl Delivery {
    /// An envelope with its decoded body, as if it had been received.
    pub fn from_envelope(envelope: Envelope, decoded: Decoded) -> Delivery {
        let route = Arc::new(Route {
            routing_key: envelope.topic,
            headers: envelope.headers,
            ..Route::default()
        });
        let message = Message {
            id: MessageId::NIL,
            time: envelope.timestamp as i64,
            route,
            body: envelope.body,
        };
        Delivery::unreceived(None, message, decoded)
    }

    /// One that came from no broker, and so has nothing to acknowledge.
    pub(crate) fn unreceived(id: Option<String>, message: Message, decoded: Decoded) -> Delivery {
        Delivery::received(
            Incoming {
                tag: 0,
                id,
                message,
                redelivered: false,
            },
            Ok(decoded),
            Receipt::default(),
        )
    }

    pub(super) fn received(
        incoming: Incoming,
        decoded: Result<Decoded, String>,
        receipt: Receipt,
    ) -> Delivery {
        let Incoming {
            id,
            message,
            redelivered,
            ..
        } = incoming;
        Delivery {
            id,
            message,
            decoded,
            redelivered,
            receipt,
            origin: None,
            in_hand: None,
        }
    }

    /// The id that its producer gave it.
    pub fn message_id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Its routing key, or else its subject.
    pub fn topic(&self) -> &str {
        self.message.topic()
    }

    /// The routing key that it was published with, also after a retry as a dead letter.
    pub fn routing_key(&self) -> &str {
        self.message.routing_key()
    }

    /// Its AMQP properties, such as `reply_to` and `app_id`.
    pub fn properties(&self) -> Properties {
        self.message.properties()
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
        let decoded = self
            .decoded()
            .map_err(|reason| error!(Decode, "{reason}"))?;
        serde_json::from_str(&decoded.json)
            .map_err(|cause| error!(Decode, "the value does not fit the handler's type: {cause}"))
    }

    /// Acknowledges it now. Doing so twice is harmless.
    ///
    /// It is an error if its connection is gone. The broker then delivers it again, and if that is to the same
    /// subscription, it is acknowledged without being given out a second time.
    pub async fn ack(&self) -> Result<()> {
        self.settle(Settlement::Ack(self.receipt)).await
    }

    /// Stores it as a dead letter with this reason, and then acknowledges it. The dead letter is on disk when this
    /// returns, and a retry sends it back to its queue.
    pub async fn reject(&self, reason: impl std::fmt::Display) -> Result<()> {
        let delivery = Box::new(Delivery {
            origin: None,
            in_hand: None,
            ..self.clone()
        });
        self.settle(Settlement::Reject {
            delivery,
            reason: reason.to_string(),
        })
        .await
    }

    /// Gives it back to its queue, which delivers it again at once. If a quorum queue's delivery limit deletes it
    /// instead, its spare copy stays among the dead letters. A stream takes nothing back.
    pub async fn requeue(&self) -> Result<()> {
        self.settle(Settlement::Requeue(self.receipt)).await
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
        origin
            .requests
            .send(Request::Settle(settlement, reply))
            .map_err(|_| ended())?;
        answer.await.map_err(|_| ended())?
    }

    /// A new `tracing` span named `handle`, with the fields `queue`, `message_id`, `routing_key`, `subject` and
    /// `redelivered`. Workers and [`for_each`](super::Subscribe::for_each) run their handlers in one.
    pub fn span(&self) -> tracing::Span {
        self.span_in(self.origin.as_ref().map(|origin| origin.queue.as_str()))
    }

    pub(crate) fn span_in(&self, queue: Option<&str>) -> tracing::Span {
        tracing::info_span!(
            "handle",
            queue,
            message_id = self.message_id(),
            routing_key = self.routing_key(),
            subject = self
                .decoded
                .as_ref()
                .ok()
                .and_then(|decoded| decoded.subject.as_deref()),
            redelivered = self.redelivered,
        )
    }

    /// Writes `{"message_id", "subject", "version", "headers", "routing_key", "properties", "value"}` and a newline.
    /// With no value, `error` and `body_base64` stand in its place.
    pub fn write_json_line(&self, out: &mut impl Write) -> io::Result<()> {
        fn member(
            out: &mut impl Write,
            start: &str,
            value: &impl serde::Serialize,
        ) -> io::Result<()> {
            out.write_all(start.as_bytes())?;
            Ok(serde_json::to_writer(out, value)?)
        }
        let decoded = self.decoded.as_ref().ok();
        member(out, r#"{"message_id":"#, &self.message_id())?;
        member(
            out,
            r#","subject":"#,
            &decoded.and_then(|decoded| decoded.subject.as_ref()),
        )?;
        member(
            out,
            r#","version":"#,
            &decoded.and_then(|decoded| decoded.version),
        )?;
        member(out, r#","headers":"#, self.headers())?;
        member(out, r#","routing_key":"#, &self.routing_key())?;
        member(out, r#","properties":"#, &self.properties())?;
        match &self.decoded {
            Ok(decoded) => {
                out.write_all(br#","value":"#)?;
                out.write_all(decoded.json.as_bytes())?;
            }
            Err(reason) => {
                member(out, r#","error":"#, reason)?;
                member(
                    out,
                    r#","body_base64":"#,
                    &BASE64_STANDARD.encode(self.body()),
                )?;
            }
        }
        out.write_all(b"}\n")
    }

    /// It as a dead letter, whose retry goes to `queue` and to no other.
    pub(crate) fn dead_letter(self, queue: &str, stage: Stage, error: String) -> DeadLetter {
        // Two queues may each fail on their copy of one message, so the entry gets an id of its own.
        let message = Message {
            id: MessageId::random(),
            ..self.message
        };
        received_letter(self.id, message, queue, stage, error)
    }
}

/// The dead letter of a message that came from `queue`, where its producer had given it `producers_id`.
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
        source: None,
        ..DeadLetter::of_message(message, stage, error)
    }
}
