//! `/v1/dead-letters`: list, retry, correct and purge.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Extension, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::answer::{Published, Tally};
use super::caller::Caller;
use super::choice::{Choice, Listing};
use super::listing::page_size;
use super::publish::PREVIEWS;
use super::refusal::Refusal;
use super::service::Service;
use crate::corrections::Correction;
use crate::model::dead_letter::DeadLetter;
use crate::publisher::Retried;
use crate::store::Filter;

/// A dead letter, as `avropub dlq list --json` prints it. One that never became a message also has
/// `record`, and `record_json` if that can be read. Any other has `routing_key`, `headers` and
/// `body_base64`, and `value` if it can be decoded.
#[derive(ToSchema)]
#[expect(
    dead_code,
    reason = "it only describes a DeadLetter in the OpenAPI document"
)]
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
    /// Each thing that is wrong.
    problems: Vec<Problem>,
    /// The input and line that it came from.
    source: Option<String>,
    /// The call that it came in: that call's idempotency key, or else an id of its own.
    batch: Option<String>,
    /// The name of that call's token.
    caller: Option<String>,
    /// When it last failed.
    #[schema(format = DateTime)]
    time: String,
    retries: u32,
    destination: String,
}

#[derive(ToSchema)]
#[expect(
    dead_code,
    reason = "it only describes a BadField in the OpenAPI document"
)]
struct Problem {
    field: Option<String>,
    error: String,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Page {
    /// Oldest first. A page of large ones may be shorter than the limit.
    #[schema(value_type = Vec<Letter>)]
    dead_letters: Vec<DeadLetter>,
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
    Extension(caller): Extension<Caller>,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<Page>, Refusal> {
    let Query(listing) = listing?;
    let limit = page_size(listing.limit)?;
    let filter = listing.into_filter(&caller)?;
    let Some(store) = service.publisher.store() else {
        return Ok(Json(Page::default()));
    };
    let page = store.dead_letter_page(&filter, limit).await?;
    Ok(Json(Page {
        dead_letters: page.letters,
        total: page.total,
        next: page.next,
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

impl From<Retried> for RetryOutcome {
    fn from(retried: Retried) -> RetryOutcome {
        RetryOutcome {
            counts: retried.counts.into(),
            elsewhere: retried.elsewhere,
            skipped_because: retried.skip.map(|skip| skip.reason().to_owned()),
            stopped_because: retried.stop.map(|cause| cause.to_string()),
        }
    }
}

/// The answer to a retry, or to its dry run.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(
    dead_code,
    reason = "it only describes the answers in the OpenAPI document"
)]
enum RetryAnswer<'a> {
    Retried(RetryOutcome),
    DryRun(Published<'a>),
}

// Unknown parameters are refused, so that a misspelt `dry_run` does not send.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RetryParameters {
    /// With a `record` or a `text`: send and store nothing, and answer as a publish's dry run does.
    #[serde(default)]
    dry_run: bool,
}

/// Retry dead letters, or correct one
///
/// They keep their message ids. A record goes through the template that the service has now. A
/// correction that fails stays in its letter, with its new reason.
#[utoipa::path(post, path = "/v1/dead-letters/retry", tag = "dead letters", request_body = Choice,
    params(RetryParameters),
    responses(
        (status = 200, body = RetryAnswer, description = "None is held or dead."),
        (status = 202, body = RetryAnswer, description = "Some are held, and none is dead."),
        (status = 404, body = Refusal, description = "The letter of a correction is not there."),
        (status = 422, body = RetryAnswer, description = "Some are dead again."),
        (status = 502, body = Refusal,
            description = "The broker refuses the service's login. Nothing was done."),
    ),
)]
pub async fn retry(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    parameters: Result<Query<RetryParameters>, QueryRejection>,
    request: Request,
) -> Result<Response, Refusal> {
    let Query(parameters) = parameters?;
    let mut choice = Choice::receive(&service, request).await?;
    let correction = choice.take_correction()?;
    let filter = choice.into_filter(&caller)?;
    let shared = Arc::clone(&service);
    let retried = match correction {
        Some(correction) if parameters.dry_run => {
            return preview(&service, &filter, &correction).await;
        }
        Some(correction) => {
            service
                .calls
                .run(correct(shared, caller, filter, correction))
                .await?
        }
        None if parameters.dry_run => {
            return Err(Refusal::bad_request(
                "a dry run needs a `record` or a `text`",
            ));
        }
        None => {
            service
                .calls
                .run(retry_matching(shared, caller, filter))
                .await?
        }
    };
    let outcome = RetryOutcome::from(retried);
    Ok((outcome.counts.status(), Json(outcome)).into_response())
}

async fn retry_matching(
    service: Arc<Service>,
    caller: Caller,
    filter: Filter,
) -> Result<Retried, Refusal> {
    let _only_one = service.changing_dead_letters.lock().await;
    let retried = service.publisher.retry_dead_letters(&filter).await?;
    tracing::info!(
        caller = caller.name(),
        "retried dead letters: {}",
        retried.counts
    );
    Ok(retried)
}

async fn correct(
    service: Arc<Service>,
    caller: Caller,
    filter: Filter,
    correction: Correction,
) -> Result<Retried, Refusal> {
    let _only_one = service.changing_dead_letters.lock().await;
    let id = correction.id();
    key_of_letter(&service, &filter, id).await?;
    let mut retried = service.publisher.retry_corrected(&[correction]).await?;
    if let Some(refusal) = retried.refused.pop() {
        return Err(refusal.into());
    }
    if retried.gone > 0 {
        return Err(no_such_letter(id));
    }
    tracing::info!(
        caller = caller.name(),
        "corrected dead letter {id}: {}",
        retried.counts
    );
    Ok(retried)
}

async fn preview(
    service: &Service,
    filter: &Filter,
    correction: &Correction,
) -> Result<Response, Refusal> {
    let key = key_of_letter(service, filter, correction.id()).await?;
    let encoded = service.publisher.preview_corrected(correction).await?;
    let encoded = encoded.ok_or_else(|| no_such_letter(correction.id()))?;
    let loaded = service.loaded();
    let previews = loaded.previews(&encoded, PREVIEWS).await?;
    let answer = Published::dry_run(&encoded, previews, loaded.destination(&key));
    Ok(answer.reply()?.into_response())
}

/// Fails unless the letter `id` fits the filter, and so is one that the caller may see.
async fn key_of_letter(service: &Service, filter: &Filter, id: i64) -> Result<String, Refusal> {
    let Some(store) = service.publisher.store() else {
        return Err(no_such_letter(id));
    };
    match store.dead_letters_with_reach(filter, 1).await?.pop() {
        Some(listed) => Ok(listed.letter.key),
        None => Err(no_such_letter(id)),
    }
}

fn no_such_letter(id: i64) -> Refusal {
    let reason = format!("there is no dead letter {id}; it may have been sent or deleted");
    Refusal::new(StatusCode::NOT_FOUND, reason)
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
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<Purged>, Refusal> {
    let choice = Choice::receive(&service, request).await?;
    let filter = choice.into_filter(&caller)?;
    let call = purge_matching(Arc::clone(&service), caller, filter);
    let purged = service.calls.run(call).await?;
    Ok(Json(Purged { purged }))
}

async fn purge_matching(
    service: Arc<Service>,
    caller: Caller,
    filter: Filter,
) -> Result<u64, Refusal> {
    let Some(store) = service.publisher.store() else {
        return Ok(0);
    };
    let _only_one = service.changing_dead_letters.lock().await;
    let purged = store.purge_dead_letters(&filter).await?;
    tracing::info!(caller = caller.name(), "purged {purged} dead letter(s)");
    Ok(purged)
}
