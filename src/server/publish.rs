//! `POST /v1/publish/{key}`.

use std::sync::Arc;
use std::time::Instant;

use avropub::{Batches, Delivery, Encoded, ErrorKind, Input, Report, Skip};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::openapi::{ArrayBuilder, Object, OneOfBuilder, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::answer::{Published, Reply};
use super::body::Room;
use super::refusal::{Refusal, internal};
use super::{Service, idempotency, lock, sha256};

/// The readers find the form from the content, so the type only has to be one of these.
const TYPES: [&str; 5] =
    ["application/json", "application/x-ndjson", "application/jsonl", "text/csv", "text/tab-separated-values"];
/// A body up to this size takes less time to work on than to hand to another thread and back.
const SMALL_BODY: usize = 32 * 1024;
/// How many messages a dry run shows.
const PREVIEWS: usize = 10;

// A misspelt `dry_run` must not publish.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// Send and store nothing: say what is wrong with each record, and show the first messages.
    #[serde(default)]
    dry_run: bool,
}

/// Stands for a JSON body in the OpenAPI document. A record's keys are its template's business.
enum Records {}

impl ToSchema for Records {}

impl PartialSchema for Records {
    fn schema() -> RefOr<Schema> {
        let forms = OneOfBuilder::new().item(Object::new()).item(ArrayBuilder::new().items(Object::new()));
        forms.description(Some("One record, or an array of them.")).into()
    }
}

/// Publish records under a schema key
///
/// The body is one JSON record, a JSON array, JSON Lines, CSV or TSV, in UTF-8. All of it is read before any of it is sent.
#[utoipa::path(post, path = "/v1/publish/{key}", tag = "publish",
    params(
        ("key" = String, Path, description = "A schema key of the config.", example = "volume_tracking"),
        Options,
        ("Idempotency-Key" = Option<String>, Header, nullable = false, pattern = "^[ -~]{1,255}$",
            description = "A repeat with the same value and body gets the first answer, and publishes nothing."),
    ),
    request_body(description = "The records.", content(
        (Records = "application/json"), (String = "application/x-ndjson"), (String = "application/jsonl"),
        (String = "text/csv"), (String = "text/tab-separated-values"),
    )),
    responses(
        (status = 200, description = "Every record is confirmed, or skipped on purpose.", body = Published),
        (status = 202, description = "Some are held on disk, and none is dead. Do not send them again.", body = Published),
        (status = 404, description = "The key, its subject, its version or its builder is not configured.", body = Refusal),
        (status = 409, description = "The idempotency key was used with another body.", body = Refusal),
        (status = 422, description = "Some are dead letters. The others went on.", body = Published),
    ),
)]
pub async fn publish(
    State(service): State<Arc<Service>>,
    key: Result<Path<String>, PathRejection>,
    options: Result<Query<Options>, QueryRejection>,
    request: Request,
) -> Result<Response, Refusal> {
    let (Path(key), Query(options), (head, body)) = (key?, options?, request.into_parts());
    let name = idempotency::name(&key, &head.headers)?;
    let (bytes, room) = service.bodies.receive(&head.headers, body, &TYPES).await?;
    if bytes.trim_ascii().is_empty() {
        return Err(Refusal::bad_request("the body is empty; expected JSON, JSON Lines, CSV or TSV"));
    }
    let Some(name) = name.filter(|_| !options.dry_run) else {
        let (records, _room) = encode(&service, &key, Input::bytes("body", bytes), room).await?;
        let reply = match options.dry_run {
            true => preview(&service, &key, records).await,
            false => send(&service, &key, records).await,
        };
        return reply.map(Reply::into_response);
    };
    // On a task of its own, nothing that the client does can come between the publish and the keeping of its answer.
    let call = tokio::spawn(async move {
        let digest = sha256(&bytes);
        // With the digest in them, a key that is used again after its time cannot give an old id to another record.
        let input = Input::bytes("body", bytes).with_ids_from(&format!("{name}\n{digest}"));
        let first_time = async {
            let (records, _room) = encode(&service, &key, input, room).await?;
            send(&service, &key, records).await
        };
        match &service.idempotency {
            Some(idempotency) => idempotency.once(name, digest, first_time).await,
            None => first_time.await.map(Reply::into_response),
        }
    });
    call.await.map_err(internal)?
}

async fn encode(service: &Service, key: &str, input: Input, room: Room) -> Result<(Vec<Encoded>, Room), Refusal> {
    let is_small = input.size().is_some_and(|size| size <= SMALL_BODY as u64);
    let batches = service.publisher.encoder().read(key, vec![input]).await?;
    if let Some(Skip::MissingConfig(reason)) = batches.skipping() {
        return Err(Refusal::new(StatusCode::NOT_FOUND, &**reason));
    }
    match is_small {
        true => read_all(batches, room),
        false => tokio::task::spawn_blocking(|| read_all(batches, room)).await.map_err(internal)?,
    }
}

fn read_all(batches: Batches, mut room: Room) -> Result<(Vec<Encoded>, Room), Refusal> {
    let mut records = Vec::new();
    for batch in batches {
        let batch = batch.map_err(|cause| match records.first() {
            // No dead letter is stored that could say what was wrong.
            Some(Encoded::Invalid(first)) => Refusal::from(cause).and(first),
            _ => cause.into(),
        })?;
        room.add_records(batch.records.len())?;
        records.extend(batch.records);
    }
    Ok((records, room))
}

async fn send(service: &Service, key: &str, records: Vec<Encoded>) -> Result<Reply, Refusal> {
    let config = service.publisher.config();
    let deadline = Instant::now() + config.server.hold_after;
    let (mut rest, mut report) = (records.into_iter(), Report::default());
    // A message's time runs from when the window has room for it. Given a window at a time, all share one deadline.
    while rest.len() > 0 {
        let left = deadline.saturating_duration_since(Instant::now());
        let most = if left.is_zero() { usize::MAX } else { config.producer.max_in_flight };
        match service.publisher.publish_encoded(rest.by_ref().take(most).collect(), Some(left)).await {
            Ok(part) => report.outcomes.extend(part.outcomes),
            Err(cause) => return Err(failed(service, cause, &report)),
        }
    }
    *lock(&service.answered) += report.counts();
    Published::new(&report, &service.keys.destination(key)).reply()
}

fn failed(service: &Service, cause: avropub::Error, before: &Report) -> Refusal {
    if cause.kind() == ErrorKind::Store {
        let last = lock(&service.store_failed).replace(Instant::now());
        if last.is_none_or(|last| last.elapsed() > super::status::UNREADY_FOR) {
            tracing::error!("calls are being refused: {cause}");
        }
    }
    match before.outcomes.len() {
        0 => cause.into(),
        count => Refusal::from(cause).and(format_args!("the {count} records before those already have an outcome")),
    }
}

async fn preview(service: &Service, key: &str, records: Vec<Encoded>) -> Result<Reply, Refusal> {
    let (mut decoder, mut previews) = (service.decoder.lock().await, Vec::new());
    for record in &records {
        let Encoded::Message(message) = record else { continue };
        let (decoded, mut line) = (decoder.decode(message.headers(), message.body()).await?, Vec::new());
        Delivery::from_message(message.clone(), decoded).write_json_line(&mut line).map_err(internal)?;
        previews.push(serde_json::from_slice::<Box<RawValue>>(&line).map_err(internal)?);
        if previews.len() == PREVIEWS {
            break;
        }
    }
    Published::dry_run(&records, previews, &service.keys.destination(key)).reply()
}
