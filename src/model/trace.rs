//! W3C Trace Context: the headers `traceparent` and `tracestate`.

use super::message::{Header, Headers};

pub(crate) const PARENT_HEADER: &str = "traceparent";
pub(crate) const STATE_HEADER: &str = "tracestate";

/// A later version of `traceparent` may add fields. One that is longer than this is not passed on.
const PARENT_BYTES: usize = 512;
const STATE_MEMBERS: usize = 32;
/// The longest key, and the longest value, of a member of `tracestate`.
const MEMBER_PART_BYTES: usize = 256;
const WHITE_SPACE: [char; 2] = [' ', '\t'];

/// The place in a distributed trace that a message comes from, as
/// [W3C Trace Context](https://www.w3.org/TR/trace-context/) writes it.
///
/// avropub passes it on as it is, and adds no span of its own to the trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceContext {
    parent: String,
    state: Option<String>,
}

impl TraceContext {
    /// Gives `None` if `traceparent` is not valid. A `tracestate` that is not valid is left out.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<TraceContext> {
        let parent = traceparent.trim_matches(WHITE_SPACE);
        if !is_traceparent(parent) {
            return None;
        }
        Some(TraceContext {
            parent: parent.to_owned(),
            state: tracestate.and_then(valid_state),
        })
    }

    /// The context in a message's headers, if they have a valid one.
    pub fn of(headers: &Headers) -> Option<TraceContext> {
        let text = |name| headers.get(name).and_then(Header::as_str);
        TraceContext::parse(text(PARENT_HEADER)?, text(STATE_HEADER))
    }

    /// The value of the header `traceparent`.
    pub fn traceparent(&self) -> &str {
        &self.parent
    }

    /// The value of the header `tracestate`.
    pub fn tracestate(&self) -> Option<&str> {
        self.state.as_deref()
    }

    /// Takes the place of any context that the headers have.
    pub(crate) fn write_to(&self, headers: &mut Headers) {
        headers.insert(PARENT_HEADER.into(), Header::Text(self.parent.clone()));
        match &self.state {
            Some(state) => headers.insert(STATE_HEADER.into(), Header::Text(state.clone())),
            None => headers.remove(STATE_HEADER),
        };
    }
}

/// Removes the trace headers that must not be passed on.
pub(crate) fn keep_valid(headers: &mut Headers) {
    match TraceContext::of(headers) {
        Some(context) => context.write_to(headers),
        None => headers.retain(|name, _| name != PARENT_HEADER && name != STATE_HEADER),
    }
}

fn is_traceparent(text: &str) -> bool {
    if text.len() > PARENT_BYTES || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return false;
    }
    let fields: Vec<&str> = text.splitn(5, '-').collect();
    let [version, trace_id, parent_id, flags, later_fields @ ..] = fields.as_slice() else {
        return false;
    };
    if *version == "ff" || (*version == "00" && !later_fields.is_empty()) {
        return false;
    }
    is_hex(version, 2) && is_id(trace_id, 32) && is_id(parent_id, 16) && is_hex(flags, 2)
}

fn is_hex(text: &str, length: usize) -> bool {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.len() == length && text.bytes().all(is_digit)
}

fn is_id(text: &str, length: usize) -> bool {
    is_hex(text, length) && text.bytes().any(|byte| byte != b'0')
}

/// The list without its white space and empty members, if it is valid and has any others.
fn valid_state(text: &str) -> Option<String> {
    let mut keys = Vec::new();
    let mut members = Vec::new();
    for member in text.split(',') {
        let member = member.trim_matches(WHITE_SPACE);
        if member.is_empty() {
            continue;
        }
        let (key, value) = member.split_once('=')?;
        if !is_state_key(key) || !is_state_value(value) {
            return None;
        }
        if keys.contains(&key) || keys.len() == STATE_MEMBERS {
            return None;
        }
        keys.push(key);
        members.push(member);
    }
    (!members.is_empty()).then(|| members.join(","))
}

fn is_state_key(key: &str) -> bool {
    let may_start = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    key.len() <= MEMBER_PART_BYTES
        && key.starts_with(may_start)
        && key.chars().all(|c| may_start(c) || "_-*/@".contains(c))
}

fn is_state_value(value: &str) -> bool {
    let is_allowed = |byte| matches!(byte, b' '..=b'~') && byte != b'=';
    (1..=MEMBER_PART_BYTES).contains(&value.len()) && value.bytes().all(is_allowed)
}
