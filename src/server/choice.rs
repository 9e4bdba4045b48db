//! Which dead letters a request is about.

use axum::extract::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::caller::Caller;
use super::listing::parse_parameter;
use super::refusal::Refusal;
use super::service::Service;
use crate::corrections::Correction;
use crate::store::{Filter, parse_since, parse_until};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// Only those with a higher id. Pass `next` to get the next page.
    #[serde(default)]
    after: i64,
    /// The most to give. The default is 100 dead letters, or every group.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<usize>,
    /// Only these ids, with commas between them.
    #[param(pattern = "^[0-9]{1,18}(,[0-9]{1,18})*$")]
    ids: Option<String>,
    /// Only this schema key.
    key: Option<String>,
    /// Only those that failed at this stage.
    #[param(pattern = "^(read|encode|send|decode|handle)$")]
    stage: Option<String>,
    /// Only those whose error holds this text.
    #[param(min_length = 1)]
    error: Option<String>,
    /// Only those that hold this text, in any letter case: in the record, the message's value, the
    /// error, the source, the batch or the caller. A whole message id works too.
    #[param(min_length = 1)]
    search: Option<String>,
    /// Only those that last failed at this time or later: `2026-12-29`, an RFC 3339 time, or an age
    /// such as `3d`.
    since: Option<String>,
    /// Only those that last failed at this time or earlier. A date includes its whole day, in UTC.
    until: Option<String>,
    /// Only this `group` of `/v1/dead-letters/reasons`.
    #[param(pattern = "^[0-9a-f]{16}$")]
    group: Option<String>,
}

impl Listing {
    pub fn into_filter(self, caller: &Caller) -> Result<Filter, Refusal> {
        let choice = Choice {
            ids: self.ids.as_deref().map(parse_ids).transpose()?,
            key: self.key,
            stage: self.stage,
            error: self.error,
            search: self.search,
            since: self.since,
            until: self.until,
            group: self.group,
            ..Choice::default()
        };
        Ok(Filter {
            after: self.after,
            ..choice.into_filter(caller)?
        })
    }
}

fn parse_ids(text: &str) -> Result<Vec<i64>, Refusal> {
    let ids: Result<Vec<i64>, _> = text.split(',').map(str::parse).collect();
    ids.map_err(|_| Refusal::bad_request("ids: expected numbers with commas between them"))
}

/// Which dead letters to act on: those that fit every part that is given, or else `all`.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    #[schema(min_items = 1)]
    ids: Option<Vec<i64>>,
    /// A schema key.
    key: Option<String>,
    #[schema(pattern = "^(read|encode|send|decode|handle)$")]
    stage: Option<String>,
    /// Text that the error holds.
    #[schema(min_length = 1)]
    error: Option<String>,
    /// Text that the letter holds, as in a listing.
    #[schema(min_length = 1)]
    search: Option<String>,
    /// A date, a time or an age, as in a listing.
    since: Option<String>,
    /// A date, a time or an age, as in a listing.
    until: Option<String>,
    /// A `group` of `/v1/dead-letters/reasons`.
    #[schema(pattern = "^[0-9a-f]{16}$")]
    group: Option<String>,
    /// The highest id. Give a group's `last_id` to spare the letters that came after it was counted.
    through: Option<i64>,
    /// Every dead letter. It cannot go with the others.
    #[serde(default)]
    all: bool,
    /// In a retry of one id, the corrected record, in the form of the letter's `record_json`.
    #[schema(value_type = Option<Value>)]
    record: Option<Box<RawValue>>,
    /// In a retry of one id, the corrected text of a record that could not be read.
    text: Option<String>,
}

impl Choice {
    /// Reads the body of a retry or a purge. It must make a choice, so that a bare request never
    /// touches everything.
    pub async fn receive(service: &Service, request: Request) -> Result<Choice, Refusal> {
        let body = service
            .bodies
            .receive(request, &["application/json"])
            .await?;
        // Serde would also take an array for a struct.
        if !body.bytes.trim_ascii_start().starts_with(b"{") {
            return Err(Refusal::unreadable_body("expected a JSON object"));
        }
        let choice: Choice =
            serde_json::from_slice(&body.bytes).map_err(Refusal::unreadable_body)?;
        if choice.has_conditions() == choice.all {
            return Err(Refusal::bad_request(
                "give either some of ids, key, stage, error, search, since, until, group and \
                 through, or {\"all\": true}",
            ));
        }
        Ok(choice)
    }

    fn has_conditions(&self) -> bool {
        let texts = [
            &self.key,
            &self.stage,
            &self.error,
            &self.search,
            &self.since,
            &self.until,
            &self.group,
        ];
        self.ids.is_some() || self.through.is_some() || texts.iter().any(|text| text.is_some())
    }

    /// Takes out its corrected record or text, if it has one.
    pub fn take_correction(&mut self) -> Result<Option<Correction>, Refusal> {
        match (self.ids.as_deref(), self.record.take(), self.text.take()) {
            (_, None, None) => Ok(None),
            (Some(&[id]), Some(record), None) => Ok(Some(Correction::record(id, record.get()))),
            (Some(&[id]), None, Some(text)) => Ok(Some(Correction::text(id, text))),
            _ => Err(Refusal::bad_request(
                "a correction needs exactly one id in `ids`, and either `record` or `text`",
            )),
        }
    }

    /// The filter picks nothing outside the caller's keys.
    pub fn into_filter(self, caller: &Caller) -> Result<Filter, Refusal> {
        if self.record.is_some() || self.text.is_some() {
            return Err(Refusal::bad_request("`record` and `text` are for a retry"));
        }
        // These would pick nothing, which is more likely a caller's mistake than its wish.
        if self.ids.as_ref().is_some_and(Vec::is_empty) || self.error.as_deref() == Some("") {
            return Err(Refusal::bad_request("`ids` and `error` cannot be empty"));
        }
        let mut filter = Filter {
            key: self.key,
            keys: caller.keys().map(<[String]>::to_vec),
            stage: parse_parameter("stage", self.stage.as_deref(), str::parse)?,
            error: self.error,
            search: self.search,
            since: parse_parameter("since", self.since.as_deref(), parse_since)?,
            until: parse_parameter("until", self.until.as_deref(), parse_until)?,
            group: self.group,
            through: self.through.unwrap_or(i64::MAX),
            ..Filter::default()
        };
        if let Some(mut ids) = self.ids {
            // To a caller, the store's wildcard is just a number that no dead letter has.
            ids.retain(|id| *id != Filter::ANY_ID);
            filter.ids = ids;
        }
        Ok(filter)
    }
}
