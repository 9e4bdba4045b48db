//! `/v1/status`, `/metrics` and the health checks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use utoipa::ToSchema;

use super::answer::Tally;
use super::loaded::Loaded;
use super::refusal::Refusal;
use super::service::Service;
use super::telemetry;
use crate::config::Version;
use crate::model::breaker::Circuit;
use crate::publisher::TroubleKind;
use crate::store::Filter;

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
    /// The kind of that trouble: `outage`, `alarm`, `login`, `destination`, `nack`, `store` or
    /// `locked`.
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
    let loaded = service.loaded();
    let config = loaded.config();
    let mut status = service.publisher.status();
    if let Err(cause) = service.check_state_dir().await {
        status.trouble = Some(cause.to_string());
        status.trouble_kind = Some(TroubleKind::Store);
    }
    let mut held_elsewhere = Vec::new();
    for (destination, held) in status.held_elsewhere {
        held_elsewhere.push(HeldElsewhere { destination, held });
    }
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: service.started.elapsed().as_millis() as f64 / 1000.0,
        enabled: config.enabled,
        destination: config.destination(None),
        connected: status.connected,
        circuit: status.circuit,
        trouble: status.trouble,
        trouble_kind: status.trouble_kind,
        confirmed: status.confirmed,
        held: status.held,
        held_elsewhere,
        dead_letters,
        answered: service.answered().into(),
        schema_keys: schema_keys(&loaded),
    }))
}

fn schema_keys(loaded: &Loaded) -> Vec<SchemaKey> {
    let encoder = &loaded.encoder;
    let mut keys = Vec::new();
    for (key, entry) in &loaded.config().schemas.subjects {
        let version = entry.version.map(|version| match version {
            Version::Number(number) => number.into(),
            Version::Latest => "latest".into(),
        });
        let passed_over = encoder.passed_over(key).map(|newer| PassedOver {
            version: newer.newest,
            reason: newer.reason,
        });
        keys.push(SchemaKey {
            key: key.clone(),
            subject: entry.subject.clone(),
            version,
            resolved_version: loaded.keys.version(key),
            passed_over,
            destination: loaded.keys.destination(key).to_owned(),
            problem: loaded.keys.problem(key),
        });
    }
    keys
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "status", responses(
    (status = 200, body = String, content_type = "text/plain",
        description = "Prometheus's text format."),
))]
pub async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    telemetry::set_connected(service.publisher.status().connected);
    // The route exists only if there is a way to render.
    let text = service.render_metrics.as_ref().map(|render| render());
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text.unwrap_or_default(),
    )
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", tag = "status", responses(
    (status = 200, body = String, content_type = "text/plain", description = "It does."),
))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether records can be accepted
///
/// The service stays ready while the broker is down, because messages are then held. A refused
/// login makes it unready, because that does not pass by itself.
#[utoipa::path(get, path = "/readyz", tag = "status", responses(
    (status = 200, body = String, content_type = "text/plain", description = "They can."),
    (status = 503, body = Refusal,
        description = "The state directory is gone or has just failed, the broker refuses the \
                       login, no schema key can be used, or the service has been stopped."),
))]
pub async fn readyz(State(service): State<Arc<Service>>) -> Result<&'static str, Refusal> {
    // This route needs no token, so its refusals name nothing from the config.
    service.calls.check_open()?;
    if service.has_just_failed_to_store() || service.check_state_dir().await.is_err() {
        return Err(Refusal::unavailable(
            "records cannot be stored; the log says why",
        ));
    }
    if service.publisher.status().trouble_kind == Some(TroubleKind::Login) {
        return Err(Refusal::unavailable(
            "the broker refuses the login; /v1/status says why",
        ));
    }
    if service.publisher.config().enabled && !service.loaded().keys.any_is_usable() {
        return Err(Refusal::unavailable(
            "no schema key can be used; /v1/status says why",
        ));
    }
    Ok("ready\n")
}
