//! A dead letter as `dlq list --json` prints it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::dead_letter::{DeadLetter, FirstRun, Payload};
use super::message::Message;
use crate::value::Moment;

impl Serialize for DeadLetter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        match self.message() {
            Some(message) => map.serialize_entry("message_id", &message.wire_id())?,
            None => map.serialize_entry("message_id", &self.message_id)?,
        }
        map.serialize_entry("key", &self.key)?;
        map.serialize_entry("stage", self.stage.name())?;
        map.serialize_entry("cause", self.cause.kind.name())?;
        map.serialize_entry("field", &self.cause.field)?;
        map.serialize_entry("error", &self.error)?;
        map.serialize_entry("problems", &self.problems())?;
        map.serialize_entry("source", &self.source)?;
        map.serialize_entry("batch", &self.batch())?;
        map.serialize_entry("caller", &self.caller())?;
        map.serialize_entry("time", &Moment::millisecond_text(self.time))?;
        map.serialize_entry("retries", &self.retries)?;
        map.serialize_entry("destination", &self.destination)?;
        match &self.payload {
            Payload::Record(text, first_run) => add_record(self, text, first_run, &mut map)?,
            Payload::Message(message) => add_message(self, message, &mut map)?,
        }
        map.end()
    }
}

fn add_record<M: SerializeMap>(
    letter: &DeadLetter,
    text: &[u8],
    first_run: &FirstRun,
    map: &mut M,
) -> Result<(), M::Error> {
    map.serialize_entry("pipeline", &first_run.pipeline)?;
    if let Some(item) = &first_run.part.item {
        map.serialize_entry("item", &(item.index + 1))?;
    }
    map.serialize_entry("record", &letter.record())?;
    if str::from_utf8(text).is_err() {
        map.serialize_entry("record_base64", &BASE64_STANDARD.encode(text))?;
    }
    if let Some(columns) = first_run.layout.columns() {
        map.serialize_entry("columns", columns)?;
    }
    // It is given as text, because a bad record's numbers may be more than a reader of JSON can take.
    if let Some(json) = letter.record_json() {
        map.serialize_entry("record_json", &json)?;
    }
    Ok(())
}

fn add_message<M: SerializeMap>(
    letter: &DeadLetter,
    message: &Message,
    map: &mut M,
) -> Result<(), M::Error> {
    map.serialize_entry("routing_key", &message.route.routing_key)?;
    map.serialize_entry("headers", message.headers())?;
    if let Some(json) = letter.value_json() {
        let value: &RawValue = serde_json::from_str(json).map_err(M::Error::custom)?;
        map.serialize_entry("value", value)?;
    }
    map.serialize_entry("body_base64", &BASE64_STANDARD.encode(&message.body))
}
