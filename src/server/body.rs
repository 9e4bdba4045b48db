//! Receives a request's body, within bounds on its type, its size, its time and the memory of all bodies.

use std::sync::Arc;
use std::time::Duration;

use avropub::config::ServerSettings;
use axum::body::{Body, HttpBody};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::guard::text;
use super::refusal::Refusal;

const MIB: usize = 1024 * 1024;
/// Each record costs memory and a line of the answer, however short it is.
const MOST_RECORDS: usize = 100_000;
/// How many bodies of the largest size, or with the most records, may be in memory at once.
const LARGEST_AT_ONCE: usize = 8;

pub struct Bodies {
    most: usize,
    timeout: Duration,
    /// A permit for each byte, and for each record.
    bytes: Arc<Semaphore>,
    records: Arc<Semaphore>,
}

/// What a body and its records take of the memory for all. It is kept until the call is answered.
pub struct Room {
    bytes: Share,
    records: Share,
}

impl Room {
    pub fn add_records(&mut self, count: usize) -> Result<(), Refusal> {
        if self
            .records
            .taken
            .as_ref()
            .map_or(0, OwnedSemaphorePermit::num_permits)
            + count
            > MOST_RECORDS
        {
            let why = format!("a body may have at most {MOST_RECORDS} records; send it in parts");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        self.records.grow(count)
    }
}

struct Share {
    pool: Arc<Semaphore>,
    taken: Option<OwnedSemaphorePermit>,
}

impl Share {
    fn of(pool: &Arc<Semaphore>) -> Share {
        Share {
            pool: Arc::clone(pool),
            taken: None,
        }
    }

    /// It never waits: calls that each held a part and waited for more would block each other.
    fn grow(&mut self, count: usize) -> Result<(), Refusal> {
        let more =
            Arc::clone(&self.pool).try_acquire_many_owned(count.try_into().unwrap_or(u32::MAX));
        let more =
            more.map_err(|_| Refusal::unavailable("too many large requests are under way"))?;
        match &mut self.taken {
            Some(taken) => taken.merge(more),
            none => *none = Some(more),
        }
        Ok(())
    }
}

impl Bodies {
    pub fn new(settings: &ServerSettings) -> Bodies {
        let most = settings.max_body_mib * MIB;
        let pool = |most: usize| {
            Semaphore::new(
                most.saturating_mul(LARGEST_AT_ONCE)
                    .min(Semaphore::MAX_PERMITS),
            )
            .into()
        };
        Bodies {
            most,
            timeout: settings.client_timeout,
            bytes: pool(most),
            records: pool(MOST_RECORDS),
        }
    }

    /// `types` must hold none that a form can send: a browser asks before it sends another site any other.
    pub async fn receive(
        &self,
        headers: &HeaderMap,
        body: Body,
        types: &[&str],
    ) -> Result<(Vec<u8>, Room), Refusal> {
        check_type(headers, types)
            .map_err(|why| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))?;
        self.check_size(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        tokio::time::timeout(self.timeout, self.collect(body))
            .await
            .unwrap_or_else(|_| {
                let why = format!(
                    "the body did not arrive within {:?} (server.client_timeout)",
                    self.timeout
                );
                Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, why))
            })
    }

    async fn collect(&self, body: Body) -> Result<(Vec<u8>, Room), Refusal> {
        let (mut parts, mut bytes) = (body.into_data_stream(), Vec::new());
        let mut room = Room {
            bytes: Share::of(&self.bytes),
            records: Share::of(&self.records),
        };
        while let Some(part) = parts.next().await {
            let part = part
                .map_err(|cause| Refusal::bad_request(format!("cannot read the body: {cause}")))?;
            self.check_size(bytes.len() + part.len())?;
            // Room is taken for what has arrived, so that a promised length costs nothing.
            room.bytes.grow(part.len())?;
            bytes.extend_from_slice(&part);
        }
        Ok((bytes, room))
    }

    fn check_size(&self, size: usize) -> Result<(), Refusal> {
        if size <= self.most {
            return Ok(());
        }
        let why = format!(
            "a body may have at most {} MiB (server.max_body_mib); send it in parts",
            self.most / MIB
        );
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why))
    }
}

fn check_type(headers: &HeaderMap, types: &[&str]) -> Result<(), String> {
    let is_one_of = |text: &str, known: &[&str]| {
        known
            .iter()
            .any(|one| one.eq_ignore_ascii_case(text.trim()))
    };
    let mut parts = text(headers, CONTENT_TYPE).unwrap_or_default().split(';');
    let given = parts.next().unwrap_or_default();
    if !is_one_of(given, types) {
        return Err(format!(
            "expected the Content-Type {}, got {given:?}",
            types.join(" or ")
        ));
    }
    let charset = parts
        .filter_map(|part| part.split_once('='))
        .find(|(name, _)| is_one_of(name, &["charset"]));
    if let Some((_, name)) = charset
        .filter(|(_, name)| !is_one_of(&name.replace('"', ""), &["utf-8", "utf8", "us-ascii"]))
    {
        return Err(format!("expected a body in UTF-8, got the charset {name}"));
    }
    match text(headers, CONTENT_ENCODING).filter(|encoding| !is_one_of(encoding, &["identity"])) {
        Some(encoding) => Err(format!(
            "expected a body that is not compressed, got the Content-Encoding {encoding:?}"
        )),
        None => Ok(()),
    }
}
