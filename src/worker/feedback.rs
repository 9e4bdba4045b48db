//! The events that a worker sends to its feedback queue.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::consumer::Delivery;
use crate::model::message::Route;
use crate::support::names::alike;
use crate::value::Moment;

/// The ids that are copied from a message to its feedback.
const CONTEXT_IDS: [&str; 3] = ["session_id", "job_id", "workflow_id"];

#[derive(Clone, Copy)]
pub(super) enum Feedback<'a> {
    Start,
    Complete,
    /// The message became a dead letter, for this reason.
    Error(&'a str),
}

impl Feedback<'_> {
    /// The event as JSON. `queue` is the one that the delivery came from.
    pub fn body(self, worker: &str, queue: &str, delivery: &Delivery) -> Vec<u8> {
        let event = match self {
            Feedback::Start => "start",
            Feedback::Complete => "complete",
            Feedback::Error(_) => "error",
        };
        let time = Moment::utc(Moment::now_micros(), 1000).to_string();
        let mut body = json!({
            "event": event,
            "worker": worker,
            "queue": queue,
            "message_id": delivery.message_id(),
            "time": time,
        });
        let fields: BTreeMap<String, Box<RawValue>> = delivery.value().unwrap_or_default();
        for name in CONTEXT_IDS {
            if let Some(id) = field(&fields, name).or_else(|| header(delivery, name)) {
                body[name] = id;
            }
        }
        if let Feedback::Error(reason) = self {
            body["error"] = json!(reason);
        }
        body.to_string().into_bytes()
    }
}

/// The route that goes straight to the feedback queue.
pub(super) fn route(queue: &str) -> Route {
    Route {
        key: queue.to_owned(),
        routing_key: queue.to_owned(),
        direct: true,
        content_type: Some("application/json".into()),
        ..Route::default()
    }
}

fn field(fields: &BTreeMap<String, Box<RawValue>>, name: &str) -> Option<Value> {
    let (_, text) = fields.iter().find(|(key, _)| alike(key, name))?;
    let value: Value = serde_json::from_str(text.get()).ok()?;
    if value.is_null() { None } else { Some(value) }
}

fn header(delivery: &Delivery, name: &str) -> Option<Value> {
    let (_, value) = delivery
        .headers()
        .iter()
        .find(|(key, _)| alike(key, name))?;
    Some(json!(value))
}
