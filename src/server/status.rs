//! `/v1/status` and the health checks.

use std::sync::Arc;
use std::time::Duration;

use avropub::Filter;
use avropub::config::Version;
use avropub::model::Circuit;
use avropub::publisher::TroubleKind;
use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;

use super::answer::Tally;
use super::refusal::Refusal;
use super::{Service, lock};

/// How long a failure to store counts against readiness. It must lapse, since only a call can show that it is over.
pub const UNREADY_FOR: Duration = Duration::from_secs(5);

/// How the service is doing.
#[derive(Serialize, ToSchema)]
pub struct Status {
    /// The version of avropub.
    version: &'static str,
    uptime_seconds: f64,
    /// False when the config skips every publish.
    enabled: bool,
    /// The broker and its exchange, without credentials.
    destination: String,
    /// Whether there is a connection to the broker.
    connected: bool,
    #[schema(value_type = String, pattern = "^(closed|open|half-open)$")]
    circuit: Circuit,
    /// What last went wrong, until sending works again.
    trouble: Option<String>,
    /// The kind of that trouble: `outage`, `alarm`, `login`, `destination`, `nack`, `store` or `locked`.
    #[schema(value_type = Option<String>)]
    trouble_kind: Option<TroubleKind>,
    /// The messages confirmed since the start, those from the outbox included.
    confirmed: u64,
    /// The messages in the outbox for this config's destinations.
    held: u64,
    /// The messages in the outbox that this config does not send.
    held_elsewhere: Vec<HeldElsewhere>,
    /// How many dead letters there are.
    dead_letters: u64,
    /// The outcomes that calls have been answered with since the start.
    answered: Tally,
    schema_keys: Vec<SchemaKey>,
}

#[derive(Serialize, ToSchema)]
struct HeldElsewhere {
    destination: String,
    held: u64,
}

#[derive(Serialize, ToSchema)]
struct PassedOver {
    version: u32,
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct SchemaKey {
    key: String,
    subject: Option<String>,
    /// As it is configured: a number, or `latest`.
    version: Option<serde_json::Value>,
    /// The version that its records are encoded as now.
    resolved_version: Option<u32>,
    /// The subject's newest version, if the key is on `latest` and no builder fits that version.
    passed_over: Option<PassedOver>,
    destination: String,
    /// Why its records cannot be published, if they cannot.
    problem: Option<String>,
}

/// The broker, the outbox and the schema keys
#[utoipa::path(get, path = "/v1/status", tag = "status", responses(
    (status = 200, description = "How things stand.", body = Status),
))]
pub async fn status(State(service): State<Arc<Service>>) -> Result<Json<Status>, Refusal> {
    let dead_letters = match service.publisher.store() {
        Some(store) => store.count_dead_letters(&Filter::default()).await?,
        None => 0,
    };
    let (config, status) = (service.publisher.config(), service.publisher.status());
    let (trouble, trouble_kind) = match service.check_state_dir().await {
        Ok(()) => (status.trouble, status.trouble_kind),
        Err(cause) => (Some(cause.to_string()), Some(TroubleKind::Store)),
    };
    let encoder = service.publisher.encoder();
    let schema_key = |(key, subject, version): (&str, Option<&str>, Option<Version>)| SchemaKey {
        key: key.to_owned(),
        subject: subject.map(str::to_owned),
        version: version.map(|version| match version {
            Version::Number(number) => number.into(),
            Version::Latest => version.to_string().into(),
        }),
        resolved_version: service.keys.version(key),
        passed_over: encoder.passed_over(key).map(|newer| PassedOver {
            version: newer.newest,
            reason: newer.reason,
        }),
        destination: service.keys.destination(key).to_string(),
        problem: service.keys.problem(key),
    };
    let elsewhere = status
        .held_elsewhere
        .into_iter()
        .map(|(destination, held)| HeldElsewhere { destination, held });
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: service.started.elapsed().as_millis() as f64 / 1000.0,
        enabled: config.enabled,
        destination: config.destination(None),
        connected: status.connected,
        circuit: status.circuit,
        trouble,
        trouble_kind,
        confirmed: status.confirmed,
        held: status.held,
        held_elsewhere: elsewhere.collect(),
        dead_letters,
        answered: (*lock(&service.answered)).into(),
        schema_keys: config.schema_keys().map(schema_key).collect(),
    }))
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", tag = "status", responses(
    (status = 200, description = "It does.", body = String, content_type = "text/plain"),
))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether records can be accepted
///
/// A broker that is down does not count, since messages are then held. A refused login does, as it does not pass by itself.
#[utoipa::path(get, path = "/readyz", tag = "status", responses(
    (status = 200, description = "They can.", body = String, content_type = "text/plain"),
    (status = 503, description = "The state directory is gone or has just failed, the broker refuses the login, or no schema key can be used.", body = Refusal),
))]
pub async fn readyz(State(service): State<Arc<Service>>) -> Result<&'static str, Refusal> {
    // Anyone may ask, so the words name nothing of the config.
    let has_just_failed =
        lock(&service.store_failed).is_some_and(|failed| failed.elapsed() < UNREADY_FOR);
    if has_just_failed || service.check_state_dir().await.is_err() {
        return Err(Refusal::unavailable(
            "records cannot be stored; the log says why",
        ));
    }
    if service.publisher.status().trouble_kind == Some(TroubleKind::Login) {
        return Err(Refusal::unavailable(
            "the broker refuses the login; /v1/status says why",
        ));
    }
    if service.publisher.config().enabled
        && service
            .keys
            .names()
            .all(|key| service.keys.problem(key).is_some())
    {
        return Err(Refusal::unavailable(
            "no schema key can be used; /v1/status says why",
        ));
    }
    Ok("ready\n")
}
