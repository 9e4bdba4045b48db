//! `/v1/messages`: searches the history, and clears a sandbox.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::caller::Caller;
use super::listing::{page_size, parse_parameter};
use super::refusal::Refusal;
use super::service::Service;
use crate::history::{self, Entry};
use crate::store::{Filter, parse_since, parse_until};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// Only those that hold this text, in any letter case.
    #[param(min_length = 1)]
    search: Option<String>,
    /// Only this schema key.
    key: Option<String>,
    /// Only this message id.
    id: Option<String>,
    /// Only from this date, time or age on, such as `2026-12-29` or `3d`. A date is in UTC.
    since: Option<String>,
    /// Only up to this date, time or age. A date includes its whole day.
    until: Option<String>,
    /// Only older ones. Pass `next` to get the next page.
    #[param(pattern = "^[0-9]{1,18}-[0-9]{1,9}$")]
    before: Option<String>,
    /// The most to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct Messages {
    /// Newest first, as `avropub history --json` prints them. Each has `message_id`, `outcome`,
    /// `time`, `key` and `value`.
    #[schema(value_type = Vec<Object>)]
    messages: Vec<Entry>,
    /// The `before` of the next page. It is null once the oldest entry has been looked at.
    next: Option<String>,
    /// How many entries from this page's period could not be stored, or were damaged.
    left_out: u64,
}

/// Search the history
#[utoipa::path(get, path = "/v1/messages", tag = "history", params(Listing), responses(
    (status = 200, description = "A page of messages.", body = Messages),
    (status = 400, description = "The query cannot be read.", body = Refusal),
    (status = 404, description = "The config keeps no history.", body = Refusal),
))]
pub async fn search(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<Messages>, Refusal> {
    let Query(listing) = listing?;
    let query = history::Query {
        search: listing.search,
        key: listing.key,
        keys: caller.keys().map(<[String]>::to_vec),
        id: listing.id,
        since: parse_parameter("since", listing.since.as_deref(), parse_since)?,
        until: parse_parameter("until", listing.until.as_deref(), parse_until)?,
        before: parse_parameter("before", listing.before.as_deref(), str::parse)?,
    };
    let limit = page_size(listing.limit)?;
    let page = service.publisher.history()?.search(&query, limit).await?;
    Ok(Json(Messages {
        messages: page.entries,
        next: page.next.map(|cursor| cursor.to_string()),
        left_out: page.left_out,
    }))
}

/// Clear a sandbox
///
/// It forgets its history, dead letters and idempotency keys, so that no test sees another's.
#[utoipa::path(delete, path = "/v1/messages", tag = "history", responses(
    (status = 204, description = "It is empty now."),
))]
pub async fn clear(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
) -> Result<StatusCode, Refusal> {
    if caller.keys().is_some() {
        let reason = "a token that is limited to some schema keys cannot clear the whole sandbox";
        return Err(Refusal::new(StatusCode::FORBIDDEN, reason));
    }
    service.publisher.history()?.clear().await?;
    if let Some(store) = service.publisher.store() {
        store.purge_dead_letters(&Filter::default()).await?;
        store.forget_answers().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
