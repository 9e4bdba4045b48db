//! `POST /v1/publish/{key}`.

use std::sync::Arc;
use std::time::Instant;

use avropub::pipeline::Batches;
use avropub::{Encoded, Encoder, ErrorKind, Input, Skip};
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::openapi::{ArrayBuilder, Object, OneOfBuilder, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::answer::{Published, Reply};
use super::body::Room;
use super::refusal::{Refusal, internal};
use super::{Service, idempotency, lock, sha256};

/// The readers find the form from the content, so the type only has to be one of these.
const TYPES: [&str; 5] = [
    "application/json",
    "application/x-ndjson",
    "application/jsonl",
    "text/csv",
    "text/tab-separated-values",
];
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
        let forms = OneOfBuilder::new()
            .item(Object::new())
            .item(ArrayBuilder::new().items(Object::new()));
        forms
            .description(Some("One record, or an array of them."))
            .into()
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
        (status = 507, description = "Storing failed part of the way. Send only the refused records again, under a new idempotency key.", body = Published),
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
        return Err(Refusal::bad_request(
            "the body is empty; expected JSON, JSON Lines, CSV or TSV",
        ));
    }
    let Some(name) = name.filter(|_| !options.dry_run) else {
        let encoder = if options.dry_run {
            dry_run_encoder(&service).await?
        } else {
            service.publisher.encoder()
        };
        let (records, _room) = encode(&encoder, &key, Input::bytes("body", bytes), room).await?;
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
            let (records, _room) = encode(&service.publisher.encoder(), &key, input, room).await?;
            send(&service, &key, records).await
        };
        match &service.idempotency {
            Some(idempotency) => idempotency.once(name, digest, first_time).await,
            None => first_time.await.map(Reply::into_response),
        }
    });
    call.await.map_err(internal)?
}

async fn dry_run_encoder(service: &Service) -> avropub::Result<Encoder> {
    let config = service.publisher.config();
    if config.enabled {
        return Ok(service.publisher.encoder());
    }
    service
        .dry_run_encoder
        .get_or_try_init(|| async { Encoder::dry_run(config.clone()) })
        .await
        .cloned()
}

async fn encode(
    encoder: &Encoder,
    key: &str,
    input: Input,
    room: Room,
) -> Result<(Vec<Encoded>, Room), Refusal> {
    let is_small = input.size().is_some_and(|size| size <= SMALL_BODY as u64);
    let batches = encoder.read(key, vec![input]).await?;
    if let Some(Skip::MissingConfig(reason)) = batches.skipping() {
        return Err(Refusal::new(StatusCode::NOT_FOUND, &**reason));
    }
    match is_small {
        true => read_all(batches, room),
        false => tokio::task::spawn_blocking(|| read_all(batches, room))
            .await
            .map_err(internal)?,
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
    let hold_after = service.publisher.config().server.hold_after;
    let (outcomes, destination) = (
        service
            .publisher
            .publish_encoded(records, Some(hold_after))
            .await?,
        service.keys.destination(key),
    );
    let counts = outcomes.iter().flatten().collect();
    let published = Published::new(&outcomes, counts, &destination);
    if let Some(cause) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
        let last = (cause.kind() == ErrorKind::Store)
            .then(|| lock(&service.store_failed).replace(Instant::now()));
        if last
            .is_some_and(|last| last.is_none_or(|last| last.elapsed() > super::status::UNREADY_FOR))
        {
            tracing::error!("records are being refused: {cause}");
        }
        if !published.has_accepted() {
            return Err(cause.clone().into());
        }
    }
    *lock(&service.answered) += counts;
    published.reply()
}

async fn preview(service: &Service, key: &str, records: Vec<Encoded>) -> Result<Reply, Refusal> {
    let (mut decoder, mut previews) = (service.decoder.lock().await, Vec::new());
    let messages = records.iter().filter_map(|record| {
        if let Encoded::Message(message) = record {
            Some(message)
        } else {
            None
        }
    });
    for message in messages.take(PREVIEWS).collect::<Vec<_>>() {
        previews.push(decoder.preview(message).await?);
    }
    Published::dry_run(&records, previews, &service.keys.destination(key)).reply()
}
