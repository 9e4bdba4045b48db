//! `/metrics` and the health checks.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::caller::Caller;
use super::refusal::Refusal;
use super::service::Service;
use super::telemetry;
use crate::publisher::TroubleKind;

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "status", responses(
    (status = 200, body = String, content_type = "text/plain",
        description = "Prometheus's text format."),
))]
pub async fn metrics(
    State(service): State<Arc<Service>>,
    Extension(caller): Extension<Caller>,
) -> impl IntoResponse {
    telemetry::set_connected(service.publisher.status().connected);
    // The route exists only if there is a way to render.
    let text = service.render_metrics.as_ref().map(|render| render());
    let mut text = text.unwrap_or_default();
    if let Some(keys) = caller.keys() {
        text = without_other_keys(&text, keys);
    }
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    )
}

/// Leaves out each series whose label `key` or `queue` is not one of `keys`.
fn without_other_keys(metrics: &str, keys: &[String]) -> String {
    const LABELS: [&str; 4] = ["{key=\"", ",key=\"", "{queue=\"", ",queue=\""];
    let mut kept = String::new();
    for line in metrics.split_inclusive('\n') {
        let label = LABELS.iter().find_map(|start| line.split_once(start));
        let is_own = match label.and_then(|(_, rest)| rest.split_once('"')) {
            Some((key, _)) => keys.iter().any(|own| own == key),
            None => true,
        };
        if is_own {
            kept += line;
        }
    }
    kept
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
    if has_own_store_failed(&service).await {
        return Err(Refusal::unavailable(
            "records cannot be stored; the log says why",
        ));
    }
    if service.publisher.status().trouble_kind == Some(TroubleKind::Login) {
        return Err(Refusal::unavailable(
            "the broker refuses the login; /v1/status says why",
        ));
    }
    if let Some(check) = &service.check_ready {
        check().map_err(Refusal::unavailable)?;
    } else if service.publisher.config().enabled && !service.loaded().keys.any_is_usable() {
        return Err(Refusal::unavailable(
            "no schema key can be used; /v1/status says why",
        ));
    }
    Ok("ready\n")
}

/// All replicas share the fault of a shared store. If that made them unready, none would be left to
/// take the records that the broker can still confirm.
async fn has_own_store_failed(service: &Service) -> bool {
    match service.publisher.store() {
        Some(store) if !store.is_shared() => {
            service.storing.has_just_failed() || store.check_in_place().await.is_err()
        }
        _ => false,
    }
}
