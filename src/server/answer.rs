//! What a publish is answered with.

use std::borrow::Cow;

use avropub::model::{Counts, MessageId};
use avropub::{Encoded, Outcome, Result};
use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::refusal::{Refusal, internal};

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
    fn from(
        Counts {
            read,
            confirmed,
            held,
            dead,
            skipped,
        }: Counts,
    ) -> Tally {
        Tally {
            read,
            confirmed,
            held,
            dead,
            skipped,
        }
    }
}

impl Tally {
    /// The worst outcome decides.
    pub fn status(self) -> StatusCode {
        match self {
            Tally { dead: 1.., .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Tally { held: 1.., .. } => StatusCode::ACCEPTED,
            _ => StatusCode::OK,
        }
    }
}

/// What became of the records of a call.
#[derive(Serialize, ToSchema)]
pub struct Published<'a> {
    #[serde(flatten)]
    counts: Tally,
    /// Only with status 507: the records that could be neither sent nor stored. `read` leaves them out.
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<u64>,
    /// Where the messages go.
    destination: &'a str,
    /// One for each record, in the order given.
    records: Vec<RecordOutcome<'a>>,
    /// Only in a dry run, and then true.
    #[serde(skip_serializing_if = "Option::is_none")]
    dry_run: Option<bool>,
    /// In a dry run, the records that gave a message. As none is sent, they count as skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    valid: Option<u64>,
    /// In a dry run, the first messages as a consumer reads them: `message_id`, `subject`, `version`, `headers`, `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    preview: Option<Vec<Box<RawValue>>>,
}

/// What became of one record.
#[derive(Serialize, ToSchema)]
struct RecordOutcome<'a> {
    #[schema(pattern = "^(confirmed|held|dead|skipped|refused)$")]
    outcome: &'a str,
    /// Null if the record was skipped or refused, and in a dry run.
    #[schema(value_type = Option<String>, format = "uuid")]
    message_id: Option<MessageId>,
    /// Why it was not confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Cow<'a, str>>,
}

impl<'a> Published<'a> {
    /// `counts` are those of the outcomes.
    pub fn new(
        outcomes: &'a [Result<Outcome>],
        counts: Counts,
        destination: &'a str,
    ) -> Published<'a> {
        let describe = |outcome: &'a Result<Outcome>| match outcome {
            Ok(outcome) => RecordOutcome {
                outcome: outcome.name(),
                message_id: outcome.message_id(),
                reason: outcome.reason().map(Cow::Borrowed),
            },
            Err(cause) => RecordOutcome {
                outcome: "refused",
                message_id: None,
                reason: Some(cause.to_string().into()),
            },
        };
        let records = outcomes.iter().map(describe).collect();
        let refused = Some(outcomes.len() as u64 - counts.read).filter(|refused| *refused > 0);
        Published {
            counts: counts.into(),
            refused,
            destination,
            records,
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
        let describe = |record: &'a Encoded| {
            let (outcome, reason) = match record {
                Encoded::Message(_) => {
                    ("skipped", "it is valid, and a dry run sends nothing".into())
                }
                Encoded::Invalid(letter) => ("dead", letter.to_string().into()),
                Encoded::Skipped(skip) => ("skipped", skip.reason().into()),
            };
            RecordOutcome {
                outcome,
                message_id: None,
                reason: Some(reason),
            }
        };
        let count = |fits: fn(&&Encoded) -> bool| encoded.iter().filter(fits).count() as u64;
        let (read, dead) = (
            encoded.len() as u64,
            count(|record| matches!(record, Encoded::Invalid(_))),
        );
        Published {
            counts: Counts {
                read,
                dead,
                skipped: read - dead,
                ..Counts::default()
            }
            .into(),
            refused: None,
            destination,
            records: encoded.iter().map(describe).collect(),
            dry_run: Some(true),
            valid: Some(count(|record| matches!(record, Encoded::Message(_)))),
            preview: Some(preview),
        }
    }

    /// Whether anything was sent or stored.
    pub fn has_accepted(&self) -> bool {
        self.dry_run.is_none() && self.counts.read > self.counts.skipped
    }

    pub fn reply(&self) -> Result<Reply, Refusal> {
        let mut json = Vec::with_capacity(256 + 80 * self.records.len());
        serde_json::to_writer(&mut json, self).map_err(internal)?;
        let status = self
            .refused
            .map_or(self.counts.status(), |_| StatusCode::INSUFFICIENT_STORAGE);
        Ok(Reply {
            status,
            json: json.into(),
            accepted: self.has_accepted(),
        })
    }
}

/// An answer as it is sent, and kept for a repeat.
pub struct Reply {
    pub status: StatusCode,
    pub json: Bytes,
    /// Whether anything was sent or stored.
    pub accepted: bool,
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        (
            self.status,
            [(CONTENT_TYPE, HeaderValue::from_static("application/json"))],
            Body::from(self.json),
        )
            .into_response()
    }
}
