//! `/metrics`: the library's metrics and the service's own, for Prometheus.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

use super::Service;

const BUCKET_SECONDS: [f64; 13] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
];
/// Each is shown from the start, as a rate misses the first step of a series that appears with it.
const COUNTERS: [(&str, &str); 5] = [
    ("avropub_published_total", "Messages accepted from callers."),
    (
        "avropub_delivered_total",
        "Messages that the broker confirmed.",
    ),
    ("avropub_held_total", "Messages put in the outbox."),
    (
        "avropub_dropped_total",
        "Messages that the broker had no queue for.",
    ),
    (
        "avropub_http_replays_total",
        "Calls answered from their idempotency key.",
    ),
];

#[derive(Clone)]
pub struct Telemetry(PrometheusHandle);

impl Telemetry {
    /// Whatever is recorded before this is lost.
    pub fn install() -> Result<Telemetry, BuildError> {
        let handle = PrometheusBuilder::new()
            .set_buckets(&BUCKET_SECONDS)?
            .install_recorder()?;
        for (name, meaning) in COUNTERS {
            metrics::describe_counter!(name, meaning);
            metrics::counter!(name).increment(0);
        }
        metrics::describe_counter!(
            "avropub_http_requests_total",
            "Requests, by route and status."
        );
        metrics::describe_histogram!(
            "avropub_http_request_seconds",
            "The time from a request's head to its answer."
        );
        metrics::describe_gauge!(
            "avropub_broker_connected",
            "1 while there is a connection to the broker."
        );
        Ok(Telemetry(handle))
    }

    /// A histogram keeps every sample until it is folded into its buckets, which must not wait for a scrape.
    pub async fn keep_up(self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.0.run_upkeep();
        }
    }
}

/// Counts and times a request. Its label is the route's pattern, so callers cannot add series.
pub struct Timing {
    route: Arc<str>,
    began: Instant,
}

impl Timing {
    pub fn begin(request: &Request) -> Timing {
        let route = request
            .extensions()
            .get::<MatchedPath>()
            .map_or("other", MatchedPath::as_str);
        Timing {
            route: route.into(),
            began: Instant::now(),
        }
    }

    pub fn end(self, status: StatusCode) {
        let (Timing { route, began }, status) = (self, status.as_str().to_owned());
        metrics::histogram!("avropub_http_request_seconds", "route" => Arc::clone(&route))
            .record(began.elapsed());
        metrics::counter!("avropub_http_requests_total", "route" => route, "status" => status)
            .increment(1);
    }
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "status", responses(
    (status = 200, description = "Prometheus's text format.", body = String, content_type = "text/plain"),
))]
pub async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    ::metrics::gauge!("avropub_broker_connected")
        .set(f64::from(service.publisher.status().connected));
    (
        [("content-type", "text/plain; version=0.0.4; charset=utf-8")],
        service.telemetry.0.render(),
    )
}
