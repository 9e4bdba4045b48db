//! `/v1/dead-letters`: list, retry and purge.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use super::answer::Tally;
use super::refusal::{Refusal, internal};
use super::service::Service;
use crate::model::dead_letter::DeadLetter;
use crate::store::Filter;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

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

impl Listing {
    fn page_size(&self) -> Result<usize, Refusal> {
        match self.limit {
            None => Ok(DEFAULT_PAGE_SIZE),
            Some(limit @ 1..=MAX_PAGE_SIZE) => Ok(limit),
            Some(_) => Err(Refusal::bad_request(format!(
                "limit: expected 1 to {MAX_PAGE_SIZE}"
            ))),
        }
    }

    /// The filter for all pages, which leaves `after` out.
    fn into_filter(self) -> Result<Filter, Refusal> {
        let choice = Choice {
            ids: self.ids.as_deref().map(parse_ids).transpose()?,
            key: self.key,
            stage: self.stage,
            error: self.error,
            all: false,
        };
        choice.into_filter()
    }
}

fn parse_ids(text: &str) -> Result<Vec<i64>, Refusal> {
    let ids: Result<Vec<i64>, _> = text.split(',').map(str::parse).collect();
    ids.map_err(|_| Refusal::bad_request("ids: expected numbers with commas between them"))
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
    /// Reads the body of a retry or a purge. It must make a choice, so that a bare request never
    /// touches everything.
    async fn receive(service: &Service, request: Request) -> Result<Filter, Refusal> {
        let body = service
            .bodies
            .receive(request, &["application/json"])
            .await?;
        // Serde would also take an array for a struct, so the body is read as an object first.
        let object: Map<String, Value> =
            serde_json::from_slice(&body.bytes).map_err(Refusal::unreadable_body)?;
        let choice = Choice::deserialize(object).map_err(Refusal::unreadable_body)?;
        match (choice.has_conditions(), choice.all) {
            (true, false) | (false, true) => choice.into_filter(),
            _ => Err(Refusal::bad_request(
                r#"give either some of ids, key, stage and error, or {"all": true}"#,
            )),
        }
    }

    fn has_conditions(&self) -> bool {
        self.ids.is_some() || self.key.is_some() || self.stage.is_some() || self.error.is_some()
    }

    fn into_filter(self) -> Result<Filter, Refusal> {
        // These would pick nothing, which is more likely a caller's mistake than its wish.
        if self.ids.as_ref().is_some_and(Vec::is_empty) || self.error.as_deref() == Some("") {
            return Err(Refusal::bad_request("`ids` and `error` cannot be empty"));
        }
        let mut filter = Filter {
            key: self.key,
            error: self.error,
            ..Filter::default()
        };
        if let Some(name) = self.stage {
            let invalid = |cause| Refusal::bad_request(format!("stage: {cause}"));
            filter.stage = Some(name.parse().map_err(invalid)?);
        }
        if let Some(mut ids) = self.ids {
            // To a caller, the store's wildcard is just a number that no dead letter has.
            ids.retain(|id| *id != Filter::ANY_ID);
            filter.ids = ids;
        }
        Ok(filter)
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

impl Letter {
    fn of(letter: &DeadLetter) -> Result<Letter, Refusal> {
        let json = serde_json::to_value(letter).map_err(internal)?;
        serde_json::from_value(json).map_err(internal)
    }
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
    let Query(listing) = listing?;
    let page_size = listing.page_size()?;
    let after = listing.after;
    let mut filter = listing.into_filter()?;
    let Some(store) = service.publisher.store() else {
        return Ok(Json(Page::default()));
    };

    let total = store.count_dead_letters(&filter).await?;
    filter.after = after;
    let letters = store.dead_letters(&filter, page_size).await?;
    let mut next = None;
    if let Some(last) = letters.last() {
        filter.after = last.id;
        if !store.dead_letters(&filter, 1).await?.is_empty() {
            next = Some(last.id);
        }
    }
    Ok(Json(Page {
        dead_letters: letters.iter().map(Letter::of).collect::<Result<_, _>>()?,
        total,
        next,
    }))
}

/// What became of the dead letters. Those that are confirmed or held have left the store.
#[derive(Serialize, ToSchema)]
pub struct RetryOutcome {
    #[serde(flatten)]
    counts: Tally,
    /// Those that were left alone, because this config does not send to their destination.
    elsewhere: u64,
    /// Why some were skipped, when the config was the reason.
    skipped_because: Option<String>,
    /// Why it stopped early. The counts leave out those that it did not get to.
    stopped_because: Option<String>,
}

/// Retry dead letters
///
/// They keep their message ids. A record goes through the template that the service has now.
#[utoipa::path(post, path = "/v1/dead-letters/retry", tag = "dead letters", request_body = Choice,
    responses(
        (status = 200, body = RetryOutcome, description = "None is held or dead."),
        (status = 202, body = RetryOutcome, description = "Some are held, and none is dead."),
        (status = 422, body = RetryOutcome, description = "Some are dead again."),
        (status = 502, body = Refusal,
            description = "The broker refuses the service's login. Nothing was done."),
    ),
)]
pub async fn retry(
    State(service): State<Arc<Service>>,
    request: Request,
) -> Result<(StatusCode, Json<RetryOutcome>), Refusal> {
    let filter = Choice::receive(&service, request).await?;
    let call = retry_matching(Arc::clone(&service), filter);
    let outcome = service.calls.run(call).await?;
    Ok((outcome.counts.status(), Json(outcome)))
}

async fn retry_matching(service: Arc<Service>, filter: Filter) -> Result<RetryOutcome, Refusal> {
    let _only_one = service.changing_dead_letters.lock().await;
    let retried = service.publisher.retry_dead_letters(&filter).await?;
    tracing::info!("retried dead letters: {}", retried.counts);
    Ok(RetryOutcome {
        counts: retried.counts.into(),
        elsewhere: retried.elsewhere,
        skipped_because: retried.skip.map(|skip| skip.reason().to_owned()),
        stopped_because: retried.stop.map(|cause| cause.to_string()),
    })
}

#[derive(Serialize, ToSchema)]
pub struct Purged {
    /// How many were deleted.
    purged: u64,
}

/// Delete dead letters
#[utoipa::path(post, path = "/v1/dead-letters/purge", tag = "dead letters", request_body = Choice,
    responses((status = 200, body = Purged, description = "They are gone.")),
)]
pub async fn purge(
    State(service): State<Arc<Service>>,
    request: Request,
) -> Result<Json<Purged>, Refusal> {
    let filter = Choice::receive(&service, request).await?;
    let call = purge_matching(Arc::clone(&service), filter);
    let purged = service.calls.run(call).await?;
    Ok(Json(Purged { purged }))
}

async fn purge_matching(service: Arc<Service>, filter: Filter) -> Result<u64, Refusal> {
    let Some(store) = service.publisher.store() else {
        return Ok(0);
    };
    let _only_one = service.changing_dead_letters.lock().await;
    let purged = store.purge_dead_letters(&filter).await?;
    tracing::info!("purged {purged} dead letter(s)");
    Ok(purged)
}
