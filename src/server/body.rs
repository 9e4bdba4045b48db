//! Receives a request's body, within limits on its type, size and time, and on total memory.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::guard::header_text;
use super::refusal::{Refusal, internal};
use crate::config::ServerSettings;
use crate::input::packed::Gunzip;
use crate::limits::MIB;

/// Each record costs memory and a line of the answer, however short it is.
const MAX_RECORDS: usize = 100_000;
/// How many times the largest body's size its parts may take, with the body itself.
const PARTS_GROWTH: usize = 4;
/// How many bodies of the largest size, or with the most records, may be in memory at once.
const LARGEST_AT_ONCE: usize = 8;

/// The limits on bodies, and the memory that all of them share.
pub struct Bodies {
    max_bytes: usize,
    timeout: Duration,
    /// Has a permit for each byte.
    byte_pool: Arc<Semaphore>,
    /// Has a permit for each record.
    record_pool: Arc<Semaphore>,
}

pub struct Received {
    pub bytes: Vec<u8>,
    pub reservation: Reservation,
}

impl Bodies {
    pub fn new(settings: &ServerSettings) -> Bodies {
        let max_bytes = settings.max_body_mib * MIB;
        Bodies {
            max_bytes,
            timeout: settings.client_timeout,
            byte_pool: pool_for(max_bytes),
            record_pool: pool_for(MAX_RECORDS),
        }
    }

    /// Reads the whole body, which must have one of the content `types`.
    ///
    /// None of them may be a type that an HTML form can send. A browser sends those to another
    /// site without asking it first.
    pub async fn receive(&self, request: Request, types: &[&str]) -> Result<Received, Refusal> {
        check_content_type(request.headers(), types)?;
        let is_gzip = is_gzip(request.headers())?;
        let body = request.into_body();
        let declared_size = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        check_size(declared_size, self.max_bytes)?;
        match tokio::time::timeout(self.timeout, self.collect(body)).await {
            Ok(Ok(received)) if is_gzip => {
                let max_bytes = self.max_bytes;
                tokio::task::spawn_blocking(move || gunzip(received, max_bytes))
                    .await
                    .map_err(internal)?
            }
            Ok(received) => received,
            Err(_) => Err(Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                format!(
                    "the body did not arrive within {:?} (server.client_timeout)",
                    self.timeout
                ),
            )),
        }
    }

    async fn collect(&self, body: Body) -> Result<Received, Refusal> {
        let mut chunks = body.into_data_stream();
        let mut bytes = Vec::new();
        let mut reservation = Reservation {
            bytes: Share::of(&self.byte_pool),
            records: Share::of(&self.record_pool),
            most_bytes: self.max_bytes.saturating_mul(PARTS_GROWTH),
        };
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(Refusal::unreadable_body)?;
            check_size(bytes.len() + chunk.len(), self.max_bytes)?;
            // Only what has arrived is reserved, so a client cannot take memory with a header.
            reservation.bytes.grow(chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(Received { bytes, reservation })
    }

    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }
}

fn check_size(size: usize, max_bytes: usize) -> Result<(), Refusal> {
    if size <= max_bytes {
        return Ok(());
    }
    let reason = format!(
        "a body may have at most {} MiB (server.max_body_mib); send it in parts",
        max_bytes / MIB
    );
    Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason))
}

/// The limits count the unpacked bytes, as does the digest of an idempotent call.
fn gunzip(packed: Received, max_bytes: usize) -> Result<Received, Refusal> {
    const CHUNK: u64 = 64 * 1024;
    let mut reservation = packed.reservation;
    let mut content = Gunzip::new(&packed.bytes[..]);
    let mut bytes = Vec::new();
    loop {
        let read = content.by_ref().take(CHUNK).read_to_end(&mut bytes);
        let count = read.map_err(Refusal::unreadable_body)?;
        if count == 0 {
            return Ok(Received { bytes, reservation });
        }
        check_size(bytes.len(), max_bytes)?;
        reservation.bytes.grow(count)?;
    }
}

fn pool_for(max_per_body: usize) -> Arc<Semaphore> {
    let permits = max_per_body.saturating_mul(LARGEST_AT_ONCE);
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}

/// What one body and its records take of the shared memory. Keep it until the call is answered.
pub struct Reservation {
    bytes: Share,
    records: Share,
    most_bytes: usize,
}

impl Reservation {
    pub fn add_records(&mut self, count: usize) -> Result<(), Refusal> {
        if self.records.size() + count > MAX_RECORDS {
            let reason = format!("a body may have at most {MAX_RECORDS} records; send it in parts");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        self.records.grow(count)
    }

    /// Reserves memory for the parts of records, which can take far more than their body does.
    pub fn add_parts(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.bytes.size() + bytes > self.most_bytes {
            let reason = format!(
                "a body and its messages may take at most {} MiB, which is {PARTS_GROWTH} times \
                 server.max_body_mib; send it in parts",
                self.most_bytes / MIB
            );
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        self.bytes.grow(bytes)
    }
}

/// Permits from one pool, which go back when this is dropped.
struct Share {
    pool: Arc<Semaphore>,
    permits: Option<OwnedSemaphorePermit>,
}

impl Share {
    fn of(pool: &Arc<Semaphore>) -> Share {
        Share {
            pool: Arc::clone(pool),
            permits: None,
        }
    }

    fn size(&self) -> usize {
        match &self.permits {
            Some(permits) => permits.num_permits(),
            None => 0,
        }
    }

    /// It never waits, because calls that each held a part and waited for more would deadlock.
    fn grow(&mut self, count: usize) -> Result<(), Refusal> {
        let count = u32::try_from(count).unwrap_or(u32::MAX);
        let Ok(more) = Arc::clone(&self.pool).try_acquire_many_owned(count) else {
            return Err(Refusal::unavailable(
                "too many large requests are under way",
            ));
        };
        match &mut self.permits {
            Some(permits) => permits.merge(more),
            None => self.permits = Some(more),
        }
        Ok(())
    }
}

/// Whether the body is said to be one JSON value, and not JSON Lines or a table.
pub fn is_json(headers: &HeaderMap) -> bool {
    let header = header_text(headers, CONTENT_TYPE).unwrap_or_default();
    let given = header.split(';').next().unwrap_or_default();
    is_one_of(given, &["application/json"])
}

fn check_content_type(headers: &HeaderMap, types: &[&str]) -> Result<(), Refusal> {
    let header = header_text(headers, CONTENT_TYPE).unwrap_or_default();
    let (given, parameters) = header.split_once(';').unwrap_or((header, ""));
    if !is_one_of(given, types) {
        let expected = types.join(" or ");
        return Err(unsupported(format!(
            "expected the Content-Type {expected}, got {given:?}"
        )));
    }
    for parameter in parameters.split(';') {
        if let Some((name, charset)) = parameter.split_once('=')
            && is_one_of(name, &["charset"])
            && !is_one_of(&charset.replace('"', ""), &["utf-8", "utf8", "us-ascii"])
        {
            return Err(unsupported(format!(
                "expected a body in UTF-8, got the charset {charset}"
            )));
        }
    }
    Ok(())
}

/// Whether the body is packed with gzip. Any other encoding is refused.
fn is_gzip(headers: &HeaderMap) -> Result<bool, Refusal> {
    match header_text(headers, CONTENT_ENCODING) {
        Some(encoding) if is_one_of(encoding, &["gzip", "x-gzip"]) => Ok(true),
        Some(encoding) if !is_one_of(encoding, &["identity"]) => Err(unsupported(format!(
            "expected the Content-Encoding gzip or none, got {encoding:?}"
        ))),
        _ => Ok(false),
    }
}

fn is_one_of(text: &str, names: &[&str]) -> bool {
    names
        .iter()
        .any(|name| name.eq_ignore_ascii_case(text.trim()))
}

fn unsupported(reason: String) -> Refusal {
    Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason)
}
