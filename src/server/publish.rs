//! `POST /v1/publish/{key}`.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Extension, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::openapi::{ArrayBuilder, Object, OneOfBuilder, RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::answer::{Published, Reply};
use super::body::{Received, Reservation, is_json};
use super::caller::Caller;
use super::guard::header_text;
use super::loaded::Loaded;
use super::refusal::{Refusal, internal};
use super::service::Service;
use super::trace::trace_context;
use super::{idempotency, sha256};
use crate::error::ErrorKind;
use crate::input::Input;
use crate::model::call_properties::Origin;
use crate::model::outcome::Skip;
use crate::pipeline::{Batches, Encoded, Encoder};
use crate::publisher::Publisher;
use crate::support::message_id::MessageId;

/// The format is detected from the content, so the type only has to be one of these.
const CONTENT_TYPES: [&str; 7] = [
    "application/json",
    "application/x-ndjson",
    "application/jsonl",
    "text/csv",
    "text/tab-separated-values",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/avro",
];
/// A body up to this size takes less time to encode than to hand to another thread and back.
const SMALL_BODY: u64 = 32 * 1024;
/// How many messages a dry run shows, unless it is told.
pub const PREVIEWS: usize = 10;

// Unknown parameters are refused, so that a misspelt `dry_run` does not publish.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Parameters {
    /// Send and store nothing: say what is wrong with each record, and show the first messages.
    #[serde(default)]
    dry_run: bool,
    /// How many messages a dry run shows. The default is 10.
    #[param(nullable = false)]
    show: Option<usize>,
    /// The sheet to read of a workbook in which several have data.
    #[param(nullable = false)]
    sheet: Option<String>,
}

/// Stands for a JSON body in the OpenAPI document. The template decides a record's keys.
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
/// The body is one JSON record, a JSON array, JSON Lines, CSV or TSV, in UTF-8, or else an .xlsx
/// workbook or an Avro container file. It may have the Content-Encoding gzip. All of it is read
/// before any of it is sent.
#[utoipa::path(post, path = "/v1/publish/{key}", tag = "publish",
    params(
        ("key" = String, Path, example = "volume_tracking",
            description = "A schema key of the config."),
        Parameters,
        ("Idempotency-Key" = Option<String>, Header, nullable = false, pattern = "^[ -~]{1,255}$",
            description = "A repeat with the same value and body gets the first answer, and \
                           publishes nothing."),
        ("traceparent" = Option<String>, Header, nullable = false,
            description = "W3C trace context, for each message's headers. Ignored if not valid."),
        ("tracestate" = Option<String>, Header, nullable = false,
            description = "It goes with `traceparent`."),
    ),
    request_body(description = "The records.", content(
        (Records = "application/json"),
        (String = "application/x-ndjson"),
        (String = "application/jsonl"),
        (String = "text/csv"),
        (String = "text/tab-separated-values"),
        (String = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
        (String = "application/avro"),
    )),
    responses(
        (status = 200, body = Published,
            description = "Every record is confirmed, or skipped on purpose."),
        (status = 202, body = Published,
            description = "Some are held on disk, and none is dead. Do not send them again."),
        (status = 404, body = Refusal,
            description = "The key, its subject, its version or its builder is not configured."),
        (status = 409, body = Refusal,
            description = "The idempotency key was used with another body."),
        (status = 422, body = Published,
            description = "Some are dead letters. The others went on."),
        (status = 507, body = Published,
            description = "Storing failed part of the way. Send only the refused records again, \
                           under a new idempotency key."),
    ),
)]
pub async fn publish(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
    captures: Result<Path<Vec<String>>, PathRejection>,
    parameters: Result<Query<Parameters>, QueryRejection>,
    request: Request,
) -> Result<Response, Refusal> {
    // An application's prefix may capture path segments too. The key is the last one.
    let Path(mut captures) = captures?;
    let key = captures.pop().unwrap_or_default();
    caller.check_publishes_to(&key)?;
    let Query(parameters) = parameters?;
    if parameters.show.is_some() && !parameters.dry_run {
        return Err(Refusal::bad_request(
            "`show` is for a dry run; add dry_run=true",
        ));
    }
    let answer_name = idempotency::answer_name(&key, &caller, request.headers())?;
    let trace = trace_context(request.headers());
    let origin = Origin {
        batch: header_text(request.headers(), idempotency::HEADER).map(str::to_owned),
        caller: caller.name().map(str::to_owned),
    };
    let has_json_type = is_json(request.headers());
    let body = service.bodies.receive(request, &CONTENT_TYPES).await?;
    if body.bytes.trim_ascii().is_empty() {
        return Err(Refusal::bad_request(
            "the body is empty; expected JSON, JSON Lines, CSV or TSV",
        ));
    }

    let call = Call {
        service: Arc::clone(&service),
        loaded: service.loaded(),
        publisher: service.publisher.with_trace(trace),
        origin,
        key,
        sheet: parameters.sheet,
        starts_as_object: has_json_type && body.bytes.trim_ascii_start().starts_with(b"{"),
    };
    let reply = match answer_name {
        _ if parameters.dry_run => {
            // Its future is large, and every call's would be as large if it were not boxed.
            Box::pin(call.dry_run(body, parameters.show.unwrap_or(PREVIEWS))).await?
        }
        Some(name) => service.calls.run(call.publish_once(name, body)).await?,
        None => service.calls.run(call.publish(body)).await?,
    };
    Ok(reply.into_response())
}

/// One call for one schema key.
struct Call {
    service: Arc<Service>,
    loaded: Arc<Loaded>,
    /// It adds the request's trace context.
    publisher: Publisher,
    origin: Origin,
    key: String,
    sheet: Option<String>,
    /// The body may be one JSON object.
    starts_as_object: bool,
}

/// The records of a body, and the memory that is reserved for them.
struct EncodedBody {
    records: Vec<Encoded>,
    /// The position in the body that each came from. It is empty if each record gives one result.
    positions: Vec<u64>,
    /// How many records or rows the body itself has.
    count: u64,
    _reservation: Reservation,
}

impl Call {
    async fn publish(self, body: Received) -> Result<Reply, Refusal> {
        self.send(self.input_of(body.bytes), body.reservation).await
    }

    /// Publishes unless an answer is stored under `name`.
    async fn publish_once(self, name: String, body: Received) -> Result<Reply, Refusal> {
        let mut digest = sha256(&body.bytes);
        // Another sheet of the same workbook holds other records.
        if let Some(sheet) = &self.sheet {
            digest = sha256(format!("{digest}\n{sheet}").as_bytes());
        }
        // The ids depend on the body too. Otherwise a key that is used again after it has expired
        // would give an old id to a new record.
        let input = self
            .input_of(body.bytes)
            .with_ids_from(&format!("{name}\n{digest}"));
        let send = self.send(input, body.reservation);
        match &self.service.idempotency {
            Some(idempotency) => idempotency.once(&name, digest, send).await,
            None => send.await,
        }
    }

    async fn send(&self, input: Input, reservation: Reservation) -> Result<Reply, Refusal> {
        let service = &self.service;
        let encoded = self
            .encode(self.loaded.encoder.clone(), input, reservation)
            .await?;
        let hold_after = Some(service.settings().hold_after);
        let publisher = self.publisher.with_origin(self.origin_of(&encoded.records));
        let outcomes = publisher
            .publish_encoded(encoded.records, hold_after)
            .await?;

        let counts = outcomes.iter().flatten().collect();
        let published = Published::new(&outcomes, counts, self.loaded.destination(&self.key))
            .with_positions(&encoded.positions);
        if let Some(cause) = outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
            if cause.kind() == ErrorKind::Store {
                service.note_store_failure(cause);
            }
            if !published.has_accepted() {
                return Err(cause.clone().into());
            }
        }
        service.add_answered(counts);
        published.reply()
    }

    /// A call with no idempotency key gets an id once it has dead records, which then share it.
    fn origin_of(&self, records: &[Encoded]) -> Origin {
        let mut origin = self.origin.clone();
        let is_invalid = |record: &Encoded| matches!(record, Encoded::Invalid(_));
        if origin.batch.is_none() && records.iter().any(is_invalid) {
            origin.batch = Some(MessageId::random().to_string());
        }
        origin
    }

    async fn dry_run(self, body: Received, show: usize) -> Result<Reply, Refusal> {
        let encoder = self.loaded.dry_run_encoder().await?;
        let input = self.input_of(body.bytes);
        let encoded = self.encode(encoder, input, body.reservation).await?;

        let previews = self.loaded.previews(&encoded.records, show).await?;
        let destination = self.loaded.destination(&self.key);
        Published::dry_run(&encoded.records, previews, destination)
            .with_positions(&encoded.positions)
            .reply()
    }

    async fn encode(
        &self,
        encoder: Encoder,
        input: Input,
        reservation: Reservation,
    ) -> Result<EncodedBody, Refusal> {
        let is_packed = input.is_packed_body();
        let is_small = !is_packed && input.size().is_some_and(|size| size <= SMALL_BODY);
        let mut batches = encoder.read(&self.key, vec![input]).await?;
        batches.is_one_call = true;
        if let Some(Skip::MissingConfig(reason)) = batches.skipping() {
            return Err(Refusal::new(StatusCode::NOT_FOUND, reason.to_string()));
        }
        let may_be_lone_row = self.starts_as_object && batches.is_grouped();
        let encoded = if is_small {
            read_all(batches, reservation, is_packed)?
        } else {
            tokio::task::spawn_blocking(move || read_all(batches, reservation, is_packed))
                .await
                .map_err(internal)??
        };
        // Its caller may be about to send the next row of the same group.
        if may_be_lone_row && encoded.count == 1 {
            return Err(Refusal::bad_request(format!(
                "{} has `group_by`, so send all the rows of a group in one array",
                self.key
            )));
        }
        Ok(encoded)
    }

    fn input_of(&self, bytes: Vec<u8>) -> Input {
        let most_bytes = self.service.bodies.max_bytes() as u64;
        Input::body(bytes, self.sheet.clone(), most_bytes)
    }
}

fn read_all(
    batches: Batches,
    mut reservation: Reservation,
    is_packed: bool,
) -> Result<EncodedBody, Refusal> {
    let is_one_to_one = batches.is_one_to_one();
    let mut records = Vec::new();
    let mut positions = Vec::new();
    let mut count = 0;
    for batch in batches {
        let batch = match batch {
            Ok(batch) => batch,
            Err(cause) => {
                let refusal = Refusal::from(cause);
                // A refused call stores no dead letters, so the first one's error is given here.
                if let Some(Encoded::Invalid(first)) = records.first() {
                    return Err(refusal.and(first));
                }
                return Err(refusal);
            }
        };
        reservation.add_records(batch.records.len())?;
        if is_packed || !is_one_to_one {
            reservation.add_parts(batch.records.iter().map(Encoded::weight).sum())?;
        }
        if !is_one_to_one {
            positions.extend(batch.positions);
        }
        records.extend(batch.records);
        count = batch.through;
    }
    Ok(EncodedBody {
        records,
        positions,
        count,
        _reservation: reservation,
    })
}
