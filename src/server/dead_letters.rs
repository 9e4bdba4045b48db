//! `/v1/dead-letters`: list, retry and purge.

use std::sync::Arc;

use avropub::Filter;
use avropub::model::DeadLetter;
use avropub::publisher::Retried;
use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::Service;
use super::answer::Tally;
use super::refusal::{Refusal, internal};

const LONGEST_PAGE: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// Only those with a higher id. Pass `next` to get the next page.
    #[serde(default)]
    after: i64,
    /// The most to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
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
}

/// Which dead letters to act on: those that fit every part that is given, or else `all`.
#[derive(Deserialize, ToSchema)]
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
    /// Every dead letter. It cannot go with the others.
    #[serde(default)]
    all: bool,
}

impl Choice {
    fn filter(self) -> Result<Filter, Refusal> {
        // These would pick nothing, which is more likely a caller's mistake than its wish.
        if self.ids.as_ref().is_some_and(Vec::is_empty) || self.error.as_deref() == Some("") {
            return Err(Refusal::bad_request("`ids` and `error` cannot be empty"));
        }
        let stage = self.stage.map(|stage| stage.parse()).transpose();
        let stage = stage.map_err(|cause| Refusal::bad_request(format!("stage: {cause}")))?;
        let mut filter = Filter {
            key: self.key,
            stage,
            error: self.error,
            ..Filter::default()
        };
        if let Some(ids) = self.ids {
            // To a caller this is a number like any other, which no dead letter has.
            filter.ids = ids.into_iter().filter(|id| *id != Filter::ANY_ID).collect();
        }
        Ok(filter)
    }

    /// A choice must be made, so that a bare request never touches everything.
    async fn receive(service: &Service, request: Request) -> Result<Filter, Refusal> {
        let (head, body) = request.into_parts();
        let (bytes, _room) = service
            .bodies
            .receive(&head.headers, body, &["application/json"])
            .await?;
        let choice = serde_json::from_slice::<Map<_, _>>(&bytes).and_then(Choice::deserialize);
        let choice = choice
            .map_err(|cause| Refusal::bad_request(format!("cannot read the body: {cause}")))?;
        let is_narrowed = choice.ids.is_some()
            || choice.key.is_some()
            || choice.stage.is_some()
            || choice.error.is_some();
        if is_narrowed == choice.all {
            return Err(Refusal::bad_request(
                r#"give either some of ids, key, stage and error, or {"all": true}"#,
            ));
        }
        choice.filter()
    }
}

/// A dead letter, as `avropub dlq list --json` prints it. One that never became a message also has
/// `record`; any other has `routing_key`, `headers` and `body_base64`.
#[derive(Deserialize, Serialize, ToSchema)]
struct Letter {
    id: i64,
    message_id: String,
    /// The schema key; for a message that a worker received, the queue.
    key: String,
    /// Where it failed.
    stage: String,
    /// The kind of failure, such as `invalid_value` or `unroutable`.
    cause: String,
    /// The path of the message's field that is at fault, if one is.
    field: Option<String>,
    error: String,
    /// The input and line that it came from.
    source: Option<String>,
    /// When it last failed.
    #[schema(format = DateTime)]
    time: String,
    retries: u32,
    destination: String,
    #[serde(flatten)]
    #[schema(ignore)]
    content: Map<String, Value>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Page {
    /// Oldest first. A page of large ones may be shorter than the limit.
    dead_letters: Vec<Letter>,
    /// How many fit the filters, on all pages.
    total: u64,
    /// The `after` of the next page, or null if this is the last.
    next: Option<i64>,
}

/// List dead letters
#[utoipa::path(get, path = "/v1/dead-letters", tag = "dead letters", params(Listing), responses(
    (status = 200, description = "A page of them.", body = Page),
    (status = 400, description = "The query cannot be read.", body = Refusal),
))]
pub async fn list(
    State(service): State<Arc<Service>>,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<Page>, Refusal> {
    let Query(Listing {
        after,
        limit,
        ids,
        key,
        stage,
        error,
    }) = listing?;
    let limit = Some(limit.unwrap_or(100)).filter(|limit| (1..=LONGEST_PAGE).contains(limit));
    let limit = limit
        .ok_or_else(|| Refusal::bad_request(format!("limit: expected 1 to {LONGEST_PAGE}")))?;
    let ids = ids
        .map(|ids| ids.split(',').map(str::parse).collect())
        .transpose();
    let ids =
        ids.map_err(|_| Refusal::bad_request("ids: expected numbers with commas between them"))?;
    let filter = Choice {
        ids,
        key,
        stage,
        error,
        all: false,
    }
    .filter()?;
    let Some(store) = service.publisher.store() else {
        return Ok(Json(Page::default()));
    };

    let past = |after| Filter {
        after,
        ..filter.clone()
    };
    let letters = store.dead_letters(&past(after), limit).await?;
    let next = match letters.last() {
        Some(last) if !store.dead_letters(&past(last.id), 1).await?.is_empty() => Some(last.id),
        _ => None,
    };
    let show = |letter: &DeadLetter| {
        serde_json::to_value(letter)
            .and_then(serde_json::from_value)
            .map_err(internal)
    };
    let dead_letters = letters.iter().map(show).collect::<Result<_, _>>()?;
    Ok(Json(Page {
        dead_letters,
        total: store.count_dead_letters(&filter).await?,
        next,
    }))
}

/// What became of the dead letters. Those that are confirmed or held have left the store.
#[derive(Serialize, ToSchema)]
pub struct RetryOutcome {
    #[serde(flatten)]
    counts: Tally,
    /// Those that were left alone, as they are for a destination that this config does not send to.
    elsewhere: u64,
    /// Why some were skipped, when the config was the reason.
    skipped_because: Option<String>,
    /// Why it did not go on to the end. The counts leave out those that it did not get to.
    stopped_because: Option<String>,
}

/// Retry dead letters
///
/// They keep their message ids. A record goes through the template that the service has now.
#[utoipa::path(post, path = "/v1/dead-letters/retry", tag = "dead letters", request_body = Choice, responses(
    (status = 200, description = "None is held or dead.", body = RetryOutcome),
    (status = 202, description = "Some are held, and none is dead.", body = RetryOutcome),
    (status = 422, description = "Some are dead again.", body = RetryOutcome),
    (status = 502, description = "The broker refuses the service's login. Nothing was done.", body = Refusal),
))]
pub async fn retry(
    State(service): State<Arc<Service>>,
    request: Request,
) -> Result<(StatusCode, Json<RetryOutcome>), Refusal> {
    let filter = Choice::receive(&service, request).await?;
    let _alone = service.tending.lock().await;
    let Retried {
        counts,
        elsewhere,
        skip,
        stop,
        ..
    } = service.publisher.retry_dead_letters(&filter).await?;
    tracing::info!("retried dead letters: {counts}");
    let (counts, skipped_because) = (
        Tally::from(counts),
        skip.map(|skip| skip.reason().to_owned()),
    );
    let stopped_because = stop.map(|cause| cause.to_string());
    Ok((
        counts.status(),
        Json(RetryOutcome {
            counts,
            elsewhere,
            skipped_because,
            stopped_because,
        }),
    ))
}

#[derive(Serialize, ToSchema)]
pub struct Purged {
    /// How many were deleted.
    purged: u64,
}

/// Delete dead letters
#[utoipa::path(post, path = "/v1/dead-letters/purge", tag = "dead letters", request_body = Choice, responses(
    (status = 200, description = "They are gone.", body = Purged),
))]
pub async fn purge(
    State(service): State<Arc<Service>>,
    request: Request,
) -> Result<Json<Purged>, Refusal> {
    let filter = Choice::receive(&service, request).await?;
    let Some(store) = service.publisher.store() else {
        return Ok(Json(Purged { purged: 0 }));
    };
    let _alone = service.tending.lock().await;
    let purged = store.purge_dead_letters(&filter).await?;
    tracing::info!("purged {purged} dead letter(s)");
    Ok(Json(Purged { purged }))
}
