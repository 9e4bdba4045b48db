//! The trace context of a request.

use axum::http::HeaderMap;

use crate::model::trace::{PARENT_HEADER, STATE_HEADER, TraceContext};

/// A repeated `traceparent` is not valid. A repeated `tracestate` is one list, in several parts.
pub fn trace_context(headers: &HeaderMap) -> Option<TraceContext> {
    let mut parents = headers.get_all(PARENT_HEADER).iter();
    let parent = parents.next()?.to_str().ok()?;
    if parents.next().is_some() {
        return None;
    }
    TraceContext::parse(parent, joined_state(headers).as_deref())
}

fn joined_state(headers: &HeaderMap) -> Option<String> {
    let mut parts = Vec::new();
    for value in headers.get_all(STATE_HEADER) {
        parts.push(value.to_str().ok()?);
    }
    Some(parts.join(","))
}
