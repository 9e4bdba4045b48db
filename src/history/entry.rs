//! One outcome of one message, as a search gives it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::config::Config;
use crate::error::{Result, error};
use crate::model::message::{Message, Route};
use crate::store::{Ending, StoredEntry};
use crate::value::Moment;

/// The outcome that an entry records. A skipped record has no entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The broker confirmed it.
    Confirmed,
    /// It was put in the outbox. It gets a second entry when it is confirmed or dies.
    Held,
    /// It became a dead letter. It gets another entry if it is retried.
    Dead,
}

impl Outcome {
    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Outcome::Confirmed => "confirmed",
            Outcome::Held => "held",
            Outcome::Dead => "dead",
        }
    }
}

/// One outcome of one message. It serializes as `avropub history --json` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The id that consumers see.
    pub message_id: String,
    /// The schema key. A body that was published as it is has an empty one.
    pub key: String,
    /// What became of it.
    pub outcome: Outcome,
    /// Why it is dead, if it is.
    pub error: Option<String>,
    /// The broker and exchange that it was for. A record that never became a message has none.
    pub destination: Option<String>,
    /// Whether that is another broker than the config's, as when two environments share a store.
    pub is_elsewhere: bool,
    /// In microseconds since 1970.
    time: i64,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Message {
        message: Message,
        /// Its value as JSON, or why it cannot be decoded.
        json: Result<String>,
    },
    /// The text of a record that never became a message.
    Record(String),
}

impl Entry {
    pub(super) fn of_message(
        stored: &StoredEntry<'_>,
        route: Arc<Route>,
        json: Result<String>,
        config: &Config,
    ) -> Entry {
        let message = Message {
            id: stored.id,
            time: stored.made,
            route: Arc::clone(&route),
            body: stored.body.to_vec(),
        };
        Entry {
            destination: Some(stored.destination.to_owned()),
            is_elsewhere: stored.destination != config.destination_through(&route.exchange),
            ..Entry::new(stored, &route, Content::Message { message, json })
        }
    }

    pub(super) fn of_record(stored: &StoredEntry<'_>, route: &Route) -> Entry {
        let text = String::from_utf8_lossy(stored.body).into_owned();
        Entry::new(stored, route, Content::Record(text))
    }

    fn new(stored: &StoredEntry<'_>, route: &Route, content: Content) -> Entry {
        let outcome = match stored.ending {
            Ending::Confirmed => Outcome::Confirmed,
            Ending::Held => Outcome::Held,
            Ending::DeadMessage | Ending::DeadRecord => Outcome::Dead,
        };
        Entry {
            message_id: route.wire_id(stored.id, &mut [0; 36]).to_owned(),
            key: route.key.clone(),
            outcome,
            error: (outcome == Outcome::Dead).then(|| stored.error.to_owned()),
            destination: None,
            is_elsewhere: false,
            time: stored.time,
            content,
        }
    }

    /// When it had this outcome.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.time.unsigned_abs())
    }

    /// The message with its headers and properties, unless the record never became one.
    pub fn message(&self) -> Option<&Message> {
        match &self.content {
            Content::Message { message, .. } => Some(message),
            Content::Record(_) => None,
        }
    }

    /// The record as it was read, if it never became a message.
    pub fn record(&self) -> Option<&str> {
        match &self.content {
            Content::Message { .. } => None,
            Content::Record(text) => Some(text),
        }
    }

    /// The message's value as JSON, decoded with the schema that wrote it. The error says why there
    /// is none.
    pub fn json(&self) -> Result<&str> {
        match &self.content {
            Content::Message { json, .. } => json.as_deref().map_err(Clone::clone),
            Content::Record(_) => Err(error!(
                Decode,
                "the record never became a message: {}",
                self.error.as_deref().unwrap_or_default()
            )),
        }
    }

    /// The message's value as the caller's type.
    pub fn value<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(self.json()?)
            .map_err(|cause| error!(Decode, "the value does not fit the type: {cause}"))
    }

    /// About how many bytes of memory it takes.
    pub(super) fn size(&self) -> usize {
        match &self.content {
            Content::Message { message, json } => {
                message.body.len() + json.as_ref().map_or(0, String::len)
            }
            Content::Record(text) => text.len(),
        }
    }
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("message_id", &self.message_id)?;
        map.serialize_entry("outcome", self.outcome.name())?;
        map.serialize_entry("time", &Moment::millisecond_text(self.time))?;
        map.serialize_entry("key", &self.key)?;
        if let Some(error) = &self.error {
            map.serialize_entry("error", error)?;
        }
        if let Some(destination) = &self.destination {
            map.serialize_entry("destination", destination)?;
            map.serialize_entry("elsewhere", &self.is_elsewhere)?;
        }
        let mut value: Option<&RawValue> = None;
        match &self.content {
            Content::Record(text) => map.serialize_entry("record", text)?,
            Content::Message { message, json } => {
                let headers = message.headers();
                map.serialize_entry("subject", &headers.get("subject"))?;
                map.serialize_entry("version", &headers.get("version"))?;
                map.serialize_entry("routing_key", message.routing_key())?;
                map.serialize_entry("headers", headers)?;
                map.serialize_entry("properties", &message.properties())?;
                match json {
                    Ok(json) => value = Some(serde_json::from_str(json).map_err(S::Error::custom)?),
                    Err(cause) => {
                        map.serialize_entry("undecoded", &cause.to_string())?;
                        map.serialize_entry("body_base64", &BASE64_STANDARD.encode(&message.body))?;
                    }
                }
            }
        }
        map.serialize_entry("value", &value)?;
        map.end()
    }
}
