//! The answer to a publish.

use std::borrow::Cow;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::refusal::{Refusal, internal};
use crate::error::Result;
use crate::model::outcome::{Counts, Outcome};
use crate::pipeline::Encoded;
use crate::support::message_id::MessageId;

/// How many records ended in each outcome.
#[derive(Clone, Copy, Serialize, ToSchema)]
pub struct Tally {
    /// The sum of the other four.
    read: u64,
    /// The broker has them.
    confirmed: u64,
    /// They are in the outbox, and go out when the broker can take them.
    held: u64,
    /// They cannot succeed as they are, and are in the dead-letter store.
    dead: u64,
    /// Nothing was sent or stored.
    skipped: u64,
}

impl From<Counts> for Tally {
    fn from(counts: Counts) -> Tally {
        Tally {
            read: counts.read,
            confirmed: counts.confirmed,
            held: counts.held,
            dead: counts.dead,
            skipped: counts.skipped,
        }
    }
}

impl Tally {
    /// The worst outcome decides the status.
    pub fn status(self) -> StatusCode {
        if self.dead > 0 {
            StatusCode::UNPROCESSABLE_ENTITY
        } else if self.held > 0 {
            StatusCode::ACCEPTED
        } else {
            StatusCode::OK
        }
    }
}

/// What became of the records of a call.
#[derive(Serialize, ToSchema)]
pub struct Published<'a> {
    #[serde(flatten)]
    counts: Tally,
    /// Only with status 507: the records that could be neither sent nor stored. `read` leaves them
    /// out.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<u64>,
    /// Where the messages go.
    destination: &'a str,
    /// One for each record, in the order given. Under `each` or `route` a record has one for each of
    /// its parts, and under `group_by` there is one for each group.
    records: Vec<RecordOutcome<'a>>,
    /// Only in a dry run, and then true.
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
    /// In a dry run, the records that gave a message. As none is sent, they count as skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    valid: Option<u64>,
    /// In a dry run, the first messages as a consumer reads them: `message_id`, `subject`,
    /// `version`, `headers`, `routing_key`, `properties` and `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    preview: Option<Vec<Box<RawValue>>>,
}

/// What became of one record.
#[derive(Serialize, ToSchema)]
struct RecordOutcome<'a> {
    #[schema(pattern = "^(confirmed|held|dead|skipped|refused)$")]
    outcome: &'a str,
    /// Only under `each`, `route` or `group_by`: the position in the body, from 0, of the record
    /// that it is a part of, or of the group's first row.
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<u64>,
    /// Null if the record was skipped or refused, and in a dry run.
    #[schema(value_type = Option<String>, format = "uuid")]
    message_id: Option<MessageId>,
    /// Why it was not confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
}

impl<'a> RecordOutcome<'a> {
    fn of(outcome: &'a Result<Outcome>) -> RecordOutcome<'a> {
        match outcome {
            Ok(outcome) => RecordOutcome {
                outcome: outcome.name(),
                record: None,
                message_id: outcome.message_id(),
                reason: outcome.reason().map(Cow::Borrowed),
            },
            Err(cause) => RecordOutcome::without_id("refused", cause.to_string()),
        }
    }

    fn without_id(outcome: &'a str, reason: impl Into<Cow<'a, str>>) -> RecordOutcome<'a> {
        RecordOutcome {
            outcome,
            record: None,
            message_id: None,
            reason: Some(reason.into()),
        }
    }
}

impl<'a> Published<'a> {
    /// `counts` are those of the outcomes that are not errors.
    pub fn new(
        outcomes: &'a [Result<Outcome>],
        counts: Counts,
        destination: &'a str,
    ) -> Published<'a> {
        let refused = outcomes.len() as u64 - counts.read;
        Published {
            counts: counts.into(),
            refused: (refused > 0).then_some(refused),
            destination,
            records: outcomes.iter().map(RecordOutcome::of).collect(),
            dry_run: None,
            valid: None,
            preview: None,
        }
    }

    pub fn dry_run(
        encoded: &'a [Encoded],
        preview: Vec<Box<RawValue>>,
        destination: &'a str,
    ) -> Published<'a> {
        let mut records = Vec::with_capacity(encoded.len());
        let mut valid = 0;
        let mut dead = 0;
        for record in encoded {
            records.push(match record {
                Encoded::Message(_) => {
                    valid += 1;
                    RecordOutcome::without_id("skipped", "it is valid, and a dry run sends nothing")
                }
                Encoded::Invalid(letter) => {
                    dead += 1;
                    RecordOutcome::without_id("dead", letter.to_string())
                }
                Encoded::Skipped(skip) => RecordOutcome::without_id("skipped", skip.reason()),
            });
        }
        let read = encoded.len() as u64;
        Published {
            counts: Tally {
                read,
                confirmed: 0,
                held: 0,
                dead,
                skipped: read - dead,
            },
            refused: None,
            destination,
            records,
            dry_run: Some(true),
            valid: Some(valid),
            preview: Some(preview),
        }
    }

    /// Says which record of the body each outcome belongs to.
    pub fn with_positions(mut self, positions: &[u64]) -> Published<'a> {
        for (outcome, position) in self.records.iter_mut().zip(positions) {
            outcome.record = Some(*position);
        }
        self
    }

    /// Whether anything was sent or stored.
    pub fn has_accepted(&self) -> bool {
        self.dry_run.is_none() && self.counts.read > self.counts.skipped
    }

    pub fn reply(&self) -> Result<Reply, Refusal> {
        let status = match self.refused {
            Some(_) => StatusCode::INSUFFICIENT_STORAGE,
            None => self.counts.status(),
        };
        let effect = if self.has_accepted() {
            Effect::Accepted
        } else {
            Effect::Nothing
        };
        Ok(Reply {
            status,
            json: serde_json::to_vec(self).map_err(internal)?.into(),
            effect,
        })
    }
}

/// An answer as it is sent, and as it is stored for a repeat.
pub struct Reply {
    pub status: StatusCode,
    pub json: Bytes,
    pub effect: Effect,
}

/// What a call did.
#[derive(PartialEq)]
pub enum Effect {
    /// It sent or stored at least one record.
    Accepted,
    /// It sent and stored nothing.
    Nothing,
    /// It repeated an earlier call, and got that call's answer.
    Replayed,
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(self.json));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.effect == Effect::Replayed {
            headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
        }
        response
    }
}
