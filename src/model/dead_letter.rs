//! A record or message that cannot succeed as it is, with what went wrong.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bumpalo::Bump;
use serde::{Deserialize, Serialize};

use super::call_properties::{CallProperties, Origin};
use super::part::Part;
use crate::error::{Error, Result, error};
use crate::input::Layout;
use crate::model::message::Message;
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;
use crate::value::{InputSettings, Moment, Problem};

/// This header counts the retries of a received message, because its dead letter has been removed
/// by the time that it fails again.
pub(crate) const RETRIES_HEADER: &str = "avropub-retries";

/// Where a dead letter failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The text is not a record: broken JSON, or a row that does not fit its header.
    Read,
    /// The record does not fit the template or the schema.
    Encode,
    /// The broker refused the message, or had no queue for it.
    Send,
    /// A received body is not what its headers say.
    Decode,
    /// A worker's handler failed on a received message, every time.
    Handle,
}

impl Stage {
    pub(super) const ALL: [Stage; 5] = [
        Stage::Read,
        Stage::Encode,
        Stage::Send,
        Stage::Decode,
        Stage::Handle,
    ];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Stage::Read => "read",
            Stage::Encode => "encode",
            Stage::Send => "send",
            Stage::Decode => "decode",
            Stage::Handle => "handle",
        }
    }

    /// The kind of failure at this stage when no more is known.
    pub(crate) fn usual_cause(self) -> CauseKind {
        match self {
            Stage::Read => CauseKind::Malformed,
            Stage::Encode => CauseKind::InvalidValue,
            Stage::Send => CauseKind::Rejected,
            Stage::Decode => CauseKind::Undecodable,
            Stage::Handle => CauseKind::HandlerFailed,
        }
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Stage> {
        for stage in Stage::ALL {
            if stage.name().eq_ignore_ascii_case(text) {
                return Ok(stage);
            }
        }
        let names = Stage::ALL.map(Stage::name).join(", ");
        Err(error!(Config, "expected one of {names}, got {text:?}"))
    }
}

/// Why a dead letter failed, as values that code can match on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The kind of failure.
    pub kind: CauseKind,
    /// The path of the message's field that is at fault, such as `wells[3].volume`, if one is.
    pub field: Option<String>,
}

/// The kind of failure that made a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CauseKind {
    /// The text is not a record.
    Malformed,
    /// A value does not fit its field or one of the template's rules.
    InvalidValue,
    /// No queue is bound for the message.
    Unroutable,
    /// The broker does not accept the message as it is, usually because of its size.
    Rejected,
    /// A received body is not what its headers say.
    Undecodable,
    /// A handler failed on a received message.
    HandlerFailed,
    /// A copy of a message that went back to a quorum queue, kept in case the queue's delivery
    /// limit deletes it.
    Spare,
    /// It was damaged on disk, in the outbox or as a dead letter. A retry never sends it.
    Damaged,
    /// It was stored by a release that did not record causes.
    Unknown,
}

impl CauseKind {
    const ALL: [CauseKind; 9] = [
        CauseKind::Malformed,
        CauseKind::InvalidValue,
        CauseKind::Unroutable,
        CauseKind::Rejected,
        CauseKind::Undecodable,
        CauseKind::HandlerFailed,
        CauseKind::Spare,
        CauseKind::Damaged,
        CauseKind::Unknown,
    ];

    /// Its name as it is stored and printed, such as `invalid_value`.
    pub fn name(self) -> &'static str {
        match self {
            CauseKind::Malformed => "malformed",
            CauseKind::InvalidValue => "invalid_value",
            CauseKind::Unroutable => "unroutable",
            CauseKind::Rejected => "rejected",
            CauseKind::Undecodable => "undecodable",
            CauseKind::HandlerFailed => "handler_failed",
            CauseKind::Spare => "spare",
            CauseKind::Damaged => "damaged",
            CauseKind::Unknown => "unknown",
        }
    }

    pub(crate) fn named(name: &str) -> Option<CauseKind> {
        CauseKind::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

impl From<CauseKind> for Cause {
    fn from(kind: CauseKind) -> Cause {
        Cause { kind, field: None }
    }
}

/// One of the things that are wrong with a dead letter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BadField {
    /// The path of the message's field, unless the fault is not in one field.
    pub field: Option<String>,
    /// What is wrong with it, in words.
    pub error: String,
}

/// A record or message that cannot succeed as it is. It serializes as `dlq list --json` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its number in the store, or 0 if it is not stored.
    pub id: i64,
    /// The id of the message that it is or would have been, as consumers see it. Several letters
    /// may have one id.
    pub message_id: MessageId,
    /// The schema key; for a message that was received, the queue.
    pub key: String,
    /// Where it failed.
    pub stage: Stage,
    /// Why it failed.
    pub cause: Cause,
    /// What is wrong, in words.
    pub error: String,
    /// The file and line that a record came from.
    pub source: Option<String>,
    /// How often it has been retried.
    pub retries: u32,
    /// Where it was meant to go. Empty if it is not stored.
    pub destination: String,
    /// When it last failed, in microseconds since 1970.
    pub(crate) time: i64,
    /// The id that was drawn for it, by which the store and a retry know it.
    pub(crate) drawn_id: MessageId,
    pub(crate) payload: Payload,
    /// Its first problem without the record's values, which the letters of one group share.
    pub(crate) summary: Option<String>,
    /// Each of its problems, if it has more than one.
    pub(crate) bad_fields: Vec<BadField>,
    /// Its message's value as JSON, once a listing has decoded it.
    pub(crate) value: Option<String>,
}

/// What a retry starts from.
#[derive(Clone, Debug)]
pub(crate) enum Payload {
    /// The text of a record that never became a message, and how it was read.
    Record(Vec<u8>, Arc<FirstRun>),
    Message(Message),
}

impl Payload {
    /// The id that consumers see, or would have seen, on the message with this drawn id.
    pub fn message_id(&self, drawn_id: MessageId) -> MessageId {
        let own_id = match self {
            Payload::Record(_, first_run) => &first_run.part.message_id,
            Payload::Message(message) => &message.route.foreign_id,
        };
        own_id
            .as_deref()
            .and_then(MessageId::parse)
            .unwrap_or(drawn_id)
    }
}

/// How a record was read, so that a retry reads it the same way. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FirstRun {
    pub pipeline: String,
    pub input: InputSettings,
    pub layout: Layout,
    #[serde(skip_serializing_if = "CallProperties::is_empty")]
    pub call: CallProperties,
    #[serde(skip_serializing_if = "Part::is_default")]
    pub part: Part,
}

impl DeadLetter {
    pub(crate) fn new(
        drawn_id: MessageId,
        key: &str,
        stage: Stage,
        error: String,
        payload: Payload,
    ) -> DeadLetter {
        DeadLetter {
            id: 0,
            message_id: payload.message_id(drawn_id),
            drawn_id,
            key: key.to_owned(),
            stage,
            cause: stage.usual_cause().into(),
            error,
            source: None,
            retries: 0,
            destination: String::new(),
            time: Moment::now_micros(),
            payload,
            summary: None,
            bad_fields: Vec::new(),
            value: None,
        }
    }

    pub(crate) fn of_message(message: Message, stage: Stage, error: String) -> DeadLetter {
        let route = Arc::clone(&message.route);
        DeadLetter::new(
            message.id,
            &route.key,
            stage,
            error,
            Payload::Message(message),
        )
    }

    pub(crate) fn of_record(
        id: MessageId,
        key: &str,
        stage: Stage,
        problem: &Problem,
        record: Payload,
    ) -> DeadLetter {
        let cause = Cause {
            kind: stage.usual_cause(),
            field: problem.field(),
        };
        let mut letter = DeadLetter::new(id, key, stage, problem.to_string(), record);
        letter.summary = Some(problem.summary());
        if problem.all().count() > 1 {
            for one in problem.all() {
                letter.bad_fields.push(BadField {
                    field: one.field(),
                    error: one.alone(),
                });
            }
        }
        letter.because(cause)
    }

    pub(crate) fn because(self, cause: impl Into<Cause>) -> DeadLetter {
        DeadLetter {
            cause: cause.into(),
            ..self
        }
    }

    pub(crate) fn size(&self) -> usize {
        match &self.payload {
            Payload::Record(text, _) => text.len(),
            Payload::Message(message) => message.body.len(),
        }
    }

    /// When it last failed.
    pub fn failed_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.time.unsigned_abs())
    }

    /// The record as it was read, if it never became a message. A record with typed values, such
    /// as a workbook's row, is given as JSON.
    pub fn record(&self) -> Option<Cow<'_, str>> {
        match &self.payload {
            Payload::Record(text, first_run) => Some(first_run.layout.shown(text)),
            Payload::Message(_) => None,
        }
    }

    /// The record as JSON, if it never became a message and its text can be read. A table's cells
    /// are strings, and an empty one is null. A [`Correction`](crate::corrections::Correction) starts
    /// from this.
    pub fn record_json(&self) -> Option<String> {
        let Payload::Record(text, first_run) = &self.payload else {
            return None;
        };
        let arena = Bump::new();
        let record = first_run.layout.fields(text, &arena).ok()?;
        Some(record.to_json())
    }

    /// The message's value as JSON, if [`Store::dead_letters`](crate::Store::dead_letters) could
    /// decode it.
    pub fn value_json(&self) -> Option<&str> {
        self.value.as_deref()
    }

    /// Each thing that is wrong with it. There is at least one.
    pub fn problems(&self) -> Vec<BadField> {
        if !self.bad_fields.is_empty() {
            return self.bad_fields.clone();
        }
        vec![BadField {
            field: self.cause.field.clone(),
            error: self.error.clone(),
        }]
    }

    /// The HTTP call that it came in: that call's idempotency key, or else an id of its own.
    pub fn batch(&self) -> Option<&str> {
        self.origin()?.batch.as_deref()
    }

    /// The name of the token with which it was published.
    pub fn caller(&self) -> Option<&str> {
        self.origin()?.caller.as_deref()
    }

    fn origin(&self) -> Option<&Origin> {
        match &self.payload {
            Payload::Record(_, first_run) => first_run.call.origin.as_deref(),
            Payload::Message(message) => message.route.origin.as_deref(),
        }
    }

    /// The message, if there is one.
    pub fn message(&self) -> Option<&Message> {
        match &self.payload {
            Payload::Record(..) => None,
            Payload::Message(message) => Some(message),
        }
    }
}

impl fmt::Display for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error = &self.error;
        if let Some(source) = &self.source {
            return write!(f, "{source}: {error}");
        }
        match self.message() {
            Some(message) => write!(f, "message {}: {error}", excerpt(&message.wire_id())),
            None => write!(f, "a record of {}: {error}", self.key),
        }
    }
}
