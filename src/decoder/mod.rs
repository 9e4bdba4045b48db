//! Finds the schema that a body names, and decodes the body to JSON.

pub(crate) mod decoded;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use self::decoded::{Decoded, Purpose, decode_datum};
use crate::avro::Frame;
use crate::config::{Config, Version};
use crate::error::{Error, ErrorKind, Result, error};
use crate::model::message::{Header, Headers};
use crate::registry::{Lookup, REFRESH, Registered, SchemaFinder, context_of, refusal_status};
use crate::support::names::excerpt;

/// How soon a schema that was missing, or that a body disagrees with, is asked for again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Producers choose what is looked up, so the cache is emptied at this size.
const CACHE_ENTRIES: usize = 1000;
/// The longest subject that is looked up.
const SUBJECT_BYTES: usize = 1000;
/// How many other schemas are asked for, to learn whether the registry refuses one schema or the
/// whole account.
const PROBES: usize = 3;

/// Decodes bodies in either framing, from any producer.
pub struct Decoder {
    schemas: Arc<SchemaFinder>,
    /// The configured subjects, in which a bare fingerprint is looked for.
    configured: Vec<Lookup>,
    reader: Option<Version>,
    purpose: Purpose,
    known: HashMap<Key, Known>,
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder")
            .field("reader", &self.reader)
            .finish_non_exhaustive()
    }
}

/// A cached answer of the registry.
struct Known {
    answer: Result<Arc<Registered>>,
    asked: Instant,
}

/// The schema that wrote a body.
struct Writer {
    key: Key,
    registered: Arc<Registered>,
    subject: Option<String>,
}

/// What a schema is looked up by.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Lookup(Lookup),
    Fingerprint {
        fingerprint: u64,
        subject: Option<String>,
    },
}

impl Key {
    /// What a frame names. The subject, if there is one, says in which context.
    fn of(frame: Frame, subject: Option<&str>) -> Key {
        let subject = subject.map(str::to_owned);
        match frame {
            Frame::Id(id) => Key::Lookup(Lookup::Id(id, subject)),
            Frame::Fingerprint(fingerprint) => Key::Fingerprint {
                fingerprint,
                subject,
            },
        }
    }
}

impl Decoder {
    /// Uses the config's registry or schemas directory. It stores nothing.
    pub fn open(config: &Config) -> Result<Decoder> {
        Decoder::new(config, false)
    }

    pub(crate) fn new(config: &Config, may_store: bool) -> Result<Decoder> {
        let mut configured = Vec::new();
        for entry in config.schemas.subjects.values() {
            if let Some(subject) = &entry.subject
                && let Some(version) = entry.version
            {
                configured.push(Lookup::Version(subject.clone(), version));
            }
        }
        Ok(Decoder {
            schemas: Arc::new(SchemaFinder::new(config, may_store)?),
            configured,
            reader: None,
            purpose: Purpose::Reading,
            known: HashMap::default(),
        })
    }

    /// Gives every value the shape of this version of its subject, by Avro's schema resolution.
    #[must_use]
    pub fn reader_version(self, reader: Option<Version>) -> Decoder {
        Decoder { reader, ..self }
    }

    pub(crate) fn purpose(self, purpose: Purpose) -> Decoder {
        Decoder { purpose, ..self }
    }

    /// Decodes one body.
    ///
    /// The `subject` and `version` headers name the schema. If they name none, they are taken to be
    /// another application's, and the body's frame is used instead. The error is of the kind
    /// [`ErrorKind::Decode`] when the message itself is at fault.
    pub async fn decode(&mut self, headers: &Headers, body: &[u8]) -> Result<Decoded> {
        let (frame, rest) = Frame::split(body)?;
        // A registry's answer to what it cannot even parse would look like an outage, and hold up
        // the queue.
        if let Frame::Id(id @ 0x8000_0000..) = frame {
            return Err(error!(
                Decode,
                "the body names schema id {id}, which no registry gives"
            ));
        }
        let Writer {
            key,
            mut registered,
            subject,
        } = self.writer(headers, frame).await?;
        let reader = self.reader_schema(subject.as_deref()).await?;
        let purpose = self.purpose;
        let read = |writer: &Registered| {
            decode_datum(
                writer,
                reader.as_deref(),
                &frame.datum(&writer.schema, rest),
                purpose,
            )
        };
        let decoded = match read(&registered) {
            Ok(decoded) => decoded,
            Err(cause) => {
                // The id may have come to stand for another schema, which asking again finds and
                // reports.
                let fresh = self.get(&key, RETRY_AFTER).await?;
                if fresh.bundle == registered.bundle || check(frame, &fresh).is_err() {
                    return Err(cause);
                }
                registered = fresh;
                read(&registered)?
            }
        };
        Ok(Decoded {
            subject,
            version: registered.bundle.entry.version,
            ..decoded
        })
    }

    /// The schema whose shape values are given, if a reader version is set.
    async fn reader_schema(&mut self, subject: Option<&str>) -> Result<Option<Arc<Registered>>> {
        let Some(version) = self.reader else {
            return Ok(None);
        };
        let Some(subject) = subject else {
            return Err(error!(
                Decode,
                "a reader version needs the header `subject`"
            ));
        };
        let key = Key::Lookup(Lookup::Version(subject.to_owned(), version));
        Ok(Some(self.get(&key, REFRESH).await?))
    }

    /// Finds the schema that wrote a body: by its headers, or else by its frame alone.
    async fn writer(&mut self, headers: &Headers, frame: Frame) -> Result<Writer> {
        let mut context = None;
        let headers_error = match subject(headers) {
            Ok(None) => return self.find(Key::of(frame, None), frame, None).await,
            Ok(Some(subject)) => {
                context = context_of(subject);
                match key_by_headers(headers, subject, frame) {
                    Ok(key) => match self.find(key, frame, Some(subject)).await {
                        Err(cause) if cause.kind() == ErrorKind::Schema => cause,
                        found => return found,
                    },
                    Err(cause) => cause,
                }
            }
            Err(cause) => cause,
        };
        // With this header, the other two are surely about the schema. As they name none, the
        // message may be from another registry, whose id would mean something else here.
        if headers.get("encoder_type").and_then(Header::as_str) == Some("binary") {
            return Err(headers_error);
        }
        match self.find(Key::of(frame, context), frame, None).await {
            Err(cause) if cause.kind() == ErrorKind::Schema && cause != headers_error => {
                Err(cause.at(format_args!("{headers_error}; and by the frame alone")))
            }
            found => found,
        }
    }

    /// Fails if the schema is not the one that the frame names.
    async fn find(&mut self, key: Key, frame: Frame, subject: Option<&str>) -> Result<Writer> {
        let mut registered = self.get(&key, REFRESH).await?;
        if check(frame, &registered).is_err() {
            // A version's number can be used again after a delete.
            registered = self.get(&key, RETRY_AFTER).await?;
            check(frame, &registered)?;
        }
        let subject = subject
            .map(str::to_owned)
            .or_else(|| registered.bundle.entry.subject.clone());
        Ok(Writer {
            key,
            registered,
            subject,
        })
    }

    /// Gives the cached schema if it is younger than `life`, and otherwise asks for it. If asking
    /// fails, the last good schema is used.
    async fn get(&mut self, key: &Key, life: Duration) -> Result<Arc<Registered>> {
        let mut last_good = None;
        if let Some(Known { answer, asked }) = self.known.get(key) {
            let life = if answer.is_ok() { life } else { RETRY_AFTER };
            if asked.elapsed() < life {
                return answer.clone();
            }
            last_good = answer.clone().ok();
        }
        // A call of the registry is a large future, which every message would otherwise carry.
        Box::pin(self.ask(key, last_good)).await
    }

    /// Asks for a schema, and caches the answer.
    async fn ask(
        &mut self,
        key: &Key,
        last_good: Option<Arc<Registered>>,
    ) -> Result<Arc<Registered>> {
        let asked = match key {
            Key::Lookup(lookup) => self.schemas.get(lookup).await,
            Key::Fingerprint {
                fingerprint,
                subject,
            } => self.search(*fingerprint, subject.clone()).await,
        };
        let answer = match (asked, last_good) {
            (Ok(found), _) | (Err(_), Some(found)) => Ok(found),
            (Err(cause), None) => Err(self.classify(cause).await),
        };
        if self.known.len() >= CACHE_ENTRIES {
            self.known.clear();
        }
        self.known.insert(
            key.clone(),
            Known {
                answer: answer.clone(),
                asked: Instant::now(),
            },
        );
        answer
    }

    /// Tells a refusal of one schema from a refusal of the whole account.
    ///
    /// Redpanda answers 403 for an id that does not exist, and a proxy may refuse an odd subject.
    /// While other calls get through, that is one message's trouble, and must not hold up its queue
    /// as wrong credentials do.
    async fn classify(&self, cause: Error) -> Error {
        if cause.kind() != ErrorKind::Config {
            return cause;
        }
        let Some(status @ (403 | 404)) = refusal_status(&cause) else {
            return cause;
        };
        let working = self.known.iter().filter_map(|(key, known)| match key {
            Key::Lookup(lookup) if known.answer.is_ok() => Some(lookup),
            _ => None,
        });
        let probes: Vec<Lookup> = working
            .take(1)
            .chain(&self.configured)
            .take(PROBES)
            .cloned()
            .collect();
        if self.schemas.refuses_only_one(status, &probes).await {
            return error!(
                Schema,
                "the schema does not exist, or this account may not read it: {cause}"
            )
            .caused_by(cause);
        }
        cause
    }

    /// Registries cannot be asked for a fingerprint, so the schemas at hand are tried.
    async fn search(&self, fingerprint: u64, subject: Option<String>) -> Result<Arc<Registered>> {
        if let Some(found) = self.schemas.find_fingerprint(fingerprint).await {
            return Ok(found);
        }
        let latest = subject.map(|subject| Lookup::Version(subject, Version::Latest));
        for lookup in latest.iter().chain(&self.configured) {
            match self.schemas.get(lookup).await {
                Ok(found) if found.schema.fingerprint == fingerprint => return Ok(found),
                Ok(_) => {}
                Err(cause) => {
                    let cause = self.classify(cause).await;
                    if cause.kind() != ErrorKind::Schema {
                        return Err(cause);
                    }
                }
            }
        }
        Err(error!(
            Schema,
            "no known schema has the fingerprint {fingerprint:016x}, and the message has no \
             `subject` and `version` headers that name one"
        ))
    }
}

fn subject(headers: &Headers) -> Result<Option<&str>> {
    match headers.get("subject") {
        None => Ok(None),
        Some(Header::Text(subject)) if subject.len() <= SUBJECT_BYTES => Ok(Some(subject)),
        Some(_) => Err(error!(
            Decode,
            "the header `subject` is not text of at most {SUBJECT_BYTES} bytes"
        )),
    }
}

/// What the headers say to look up. Without a version number, the frame is looked up in the
/// subject's context.
fn key_by_headers(headers: &Headers, subject: &str, frame: Frame) -> Result<Key> {
    if let Some(header) = headers.get("version")
        && let Version::Number(number) = version(header)?
    {
        return Ok(Key::Lookup(Lookup::EvenDeleted(subject.to_owned(), number)));
    }
    Ok(Key::of(frame, Some(subject)))
}

/// Reads the `version` header, which Python producers send as text.
fn version(header: &Header) -> Result<Version> {
    if let Header::Int(number @ 1..=0x7fff_ffff) = *header {
        return Ok(Version::Number(number as u32));
    }
    let text = match header {
        Header::Text(text) => text.clone(),
        other => serde_json::json!(other).to_string(),
    };
    text.parse().map_err(|_| {
        error!(
            Decode,
            "the header `version` is {:?}, which is not a version",
            excerpt(&text)
        )
    })
}

/// Checks that a schema is the one that the frame names.
fn check(frame: Frame, named: &Registered) -> Result<()> {
    let name = || {
        format!(
            "version {} of {}",
            named.version(),
            named.bundle.entry.subject.as_deref().unwrap_or_default()
        )
    };
    match frame {
        Frame::Id(id) if id == named.id() => Ok(()),
        Frame::Fingerprint(fingerprint) if fingerprint == named.schema.fingerprint => Ok(()),
        Frame::Id(id) if named.bundle.entry.id.is_none() && !Registered::is_made_up(id) => {
            Err(error!(
                Schema,
                "the body names schema id {id}, and the schemas directory has no id for {} to \
                 compare; set registry_url or run `avropub schema pull`",
                name()
            ))
        }
        Frame::Id(id) => Err(error!(
            Decode,
            "the headers name {} (schema id {}), but the body names schema id {id}",
            name(),
            named.id()
        )),
        Frame::Fingerprint(found) => Err(error!(
            Decode,
            "the headers name {} (fingerprint {:016x}), but the body has the fingerprint \
             {found:016x}",
            name(),
            named.schema.fingerprint
        )),
    }
}
