//! The service's own metrics. They go to whichever recorder the application has installed.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

/// Describes the metrics, and starts the counters that have no labels.
pub fn describe() {
    let counters = [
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
    for (name, description) in counters {
        describe_counter!(name, description);
        // Prometheus's `rate` misses the first increment of a series that was not at zero before.
        counter!(name).increment(0);
    }
    describe_counter!(
        "avropub_http_requests_total",
        "Requests, by route and status."
    );
    describe_histogram!(
        "avropub_http_request_seconds",
        "The time from a request's head to its answer."
    );
    describe_gauge!(
        "avropub_broker_connected",
        "1 while there is a connection to the broker."
    );
}

pub fn set_connected(is_connected: bool) {
    gauge!("avropub_broker_connected").set(f64::from(is_connected));
}

pub fn count_replay() {
    counter!("avropub_http_replays_total").increment(1);
}

/// Counts and times a request. Its label is the route's pattern, so callers cannot add series.
pub struct Timing {
    route: Arc<str>,
    began: Instant,
}

impl Timing {
    pub fn begin(request: &Request) -> Timing {
        let route = match request.extensions().get::<MatchedPath>() {
            Some(pattern) => pattern.as_str(),
            None => "other",
        };
        Timing {
            route: route.into(),
            began: Instant::now(),
        }
    }

    pub fn end(self, status: StatusCode) {
        histogram!("avropub_http_request_seconds", "route" => Arc::clone(&self.route))
            .record(self.began.elapsed());
        let status = status.as_str().to_owned();
        counter!("avropub_http_requests_total", "route" => self.route, "status" => status)
            .increment(1);
    }
}
