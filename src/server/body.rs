//! Receives a request's body, within bounds on its type, its size, its time and the memory of all bodies.

use std::sync::Arc;
use std::time::Duration;

use avropub::ServerSettings;
use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::guard::text;
use super::refusal::Refusal;

const MIB: usize = 1024 * 1024;
/// How many bodies of the largest size may be in memory at once.
const LARGEST_AT_ONCE: usize = 8;

pub struct Bodies {
    most: usize,
    timeout: Duration,
    /// A permit for each byte.
    room: Arc<Semaphore>,
}

/// A body's share of the memory for bodies. It is kept until the call is answered, and so bounds
/// what is made from the body too.
pub struct Room(Option<OwnedSemaphorePermit>);

impl Bodies {
    pub fn new(settings: &ServerSettings) -> Bodies {
        let most = settings.max_body_mib * MIB;
        let room = Semaphore::new(most.saturating_mul(LARGEST_AT_ONCE).min(Semaphore::MAX_PERMITS));
        Bodies { most, timeout: settings.client_timeout, room: Arc::new(room) }
    }

    /// `types` must hold none that a form can send: a browser asks before it sends another site any other.
    pub async fn receive(&self, headers: &HeaderMap, body: Body, types: &[&str]) -> Result<(Vec<u8>, Room), Refusal> {
        check_type(headers, types).map_err(|why| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))?;
        self.check_size(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        tokio::time::timeout(self.timeout, self.collect(body)).await.unwrap_or_else(|_| {
            let why = format!("the body did not arrive within {:?} (server.client_timeout)", self.timeout);
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, why))
        })
    }

    async fn collect(&self, body: Body) -> Result<(Vec<u8>, Room), Refusal> {
        let (mut parts, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), Room(None));
        while let Some(part) = parts.next().await {
            let part = part.map_err(|cause| Refusal::bad_request(format!("cannot read the body: {cause}")))?;
            self.check_size(bytes.len() + part.len())?;
            // Room is taken for what has arrived, so that a promised length costs nothing.
            let share = Arc::clone(&self.room).try_acquire_many_owned(part.len() as u32);
            let share = share.map_err(|_| Refusal::unavailable("too many large requests are under way"))?;
            match &mut room.0 {
                Some(taken) => taken.merge(share),
                none => *none = Some(share),
            }
            bytes.extend_from_slice(&part);
        }
        Ok((bytes, room))
    }

    fn check_size(&self, size: usize) -> Result<(), Refusal> {
        if size <= self.most {
            return Ok(());
        }
        let why = format!("a body may have at most {} MiB (server.max_body_mib); send it in parts", self.most / MIB);
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why))
    }
}

fn check_type(headers: &HeaderMap, types: &[&str]) -> Result<(), String> {
    let is_one_of = |text: &str, known: &[&str]| known.iter().any(|one| one.eq_ignore_ascii_case(text.trim()));
    let mut parts = text(headers, CONTENT_TYPE).unwrap_or_default().split(';');
    let given = parts.next().unwrap_or_default();
    if !is_one_of(given, types) {
        return Err(format!("expected the Content-Type {}, got {given:?}", types.join(" or ")));
    }
    let charset = parts.filter_map(|part| part.split_once('=')).find(|(name, _)| is_one_of(name, &["charset"]));
    if let Some((_, name)) =
        charset.filter(|(_, name)| !is_one_of(&name.replace('"', ""), &["utf-8", "utf8", "us-ascii"]))
    {
        return Err(format!("expected a body in UTF-8, got the charset {name}"));
    }
    match text(headers, CONTENT_ENCODING).filter(|encoding| !is_one_of(encoding, &["identity"])) {
        Some(encoding) => Err(format!("expected a body that is not compressed, got the Content-Encoding {encoding:?}")),
        None => Ok(()),
    }
}
