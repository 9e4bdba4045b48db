//! The service's own metrics. They go to whichever recorder the application has installed.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::StatusCode;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};

use crate::config::Config;

const REFUSED_CALLS: &str = "avropub_http_refused_total";
const REPLAYS: &str = "avropub_http_replays_total";

/// Describes the metrics, and starts the counters of the config's keys at zero.
pub fn start(config: &Config) {
    describe_counter!(REPLAYS, "Calls answered from their idempotency key.");
    counter!(REPLAYS).increment(0);
    describe_counter!(REFUSED_CALLS, "Publish calls answered with an error.");
    for label in config.events.labels.all() {
        counter!(REFUSED_CALLS, "key" => label).increment(0);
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
    counter!(REPLAYS).increment(1);
}

pub fn count_refused_call(config: &Config, key: &str) {
    config.events.labels.count(REFUSED_CALLS, key, 1);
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
