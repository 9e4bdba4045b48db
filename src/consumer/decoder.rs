//! Finds the schema that a body names, and decodes the body to JSON.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use foldhash::HashMap;
use serde_json::value::RawValue;

use super::Delivery;
use crate::avro::{Frame, Resolution, decode};
use crate::config::{Config, Version};
use crate::error::{Error, ErrorKind, Result, error};
use crate::model::message::{Header, Headers, Message};
use crate::registry::{
    Activity, Lookup, REFRESH, Registered, SchemaFinder, context_of, refusal_status,
};
use crate::support::names::excerpt;
use crate::value::{Context, Conventions, InputSettings};

/// How soon a schema that was missing, or that a body disagrees with, is asked for again.
const DOUBT: Duration = Duration::from_secs(1);
/// Producers choose what is looked up, so the cache is emptied at this size.
const CACHED: usize = 1000;
const SUBJECT_BYTES: usize = 1000;
/// How many other schemas are asked for, to learn whether the registry refuses one schema or the whole account.
const PROBES: usize = 3;

/// A decoded body.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decoded {
    /// The subject of the schema that wrote it, if that is known.
    pub subject: Option<String>,
    /// The version of the schema that wrote it, if that is known.
    pub version: Option<u32>,
    /// The value as JSON, in the forms that templates take.
    pub json: String,
}

/// Decodes bodies in either framing, from any producer.
pub struct Decoder {
    schemas: Arc<SchemaFinder>,
    /// The configured subjects, in which a bare fingerprint is looked for.
    configured: Vec<Lookup>,
    reader: Option<Version>,
    known: HashMap<Key, Known>,
}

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

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Lookup(Lookup),
    Fingerprint(u64, Option<String>),
}

impl Key {
    /// What a frame names. The subject, if there is one, says in which context.
    fn of(frame: Frame, subject: Option<&str>) -> Key {
        let subject = subject.map(str::to_owned);
        match frame {
            Frame::Id(id) => Key::Lookup(Lookup::Id(id, subject)),
            Frame::Fingerprint(fingerprint) => Key::Fingerprint(fingerprint, subject),
        }
    }
}

impl Decoder {
    /// Uses the config's registry or schemas directory. It stores nothing.
    pub fn open(config: &Config) -> Result<Decoder> {
        Decoder::new(config, false)
    }

    pub(super) fn new(config: &Config, may_store: bool) -> Result<Decoder> {
        let subjects = config.schemas.subjects.values();
        let configured = subjects
            .filter_map(|entry| Some(Lookup::Version(entry.subject.clone()?, entry.version?)))
            .collect();
        Ok(Decoder {
            schemas: Arc::new(SchemaFinder::new(config, may_store)?),
            configured,
            reader: None,
            known: HashMap::default(),
        })
    }

    /// Gives every value the shape of this version of its subject, by Avro's schema resolution.
    #[must_use]
    pub fn reader_version(self, reader: Option<Version>) -> Decoder {
        Decoder { reader, ..self }
    }

    /// The schema comes from the `subject` and `version` headers. If they name none they are taken for another
    /// application's, and the frame decides. The error is of the kind [`ErrorKind::Decode`] when the message itself
    /// is at fault.
    pub async fn decode(&mut self, headers: &Headers, body: &[u8]) -> Result<Decoded> {
        let (frame, rest) = Frame::split(body)?;
        // A registry's answer to what it cannot even parse would look like an outage, and hold up the queue.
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
        let reader = match (self.reader, &subject) {
            (None, _) => None,
            (Some(version), Some(subject)) => Some(
                self.get(
                    &Key::Lookup(Lookup::Version(subject.clone(), version)),
                    REFRESH,
                )
                .await?,
            ),
            (Some(_), None) => {
                return Err(error!(
                    Decode,
                    "a reader version needs the header `subject`"
                ));
            }
        };
        let read = |writer: &Registered| {
            to_json(
                writer,
                reader.as_deref(),
                &frame.datum(&writer.schema, rest),
            )
        };
        let json = match read(&registered) {
            Ok(json) => json,
            Err(cause) => {
                // The id may have come to stand for another schema, which asking again finds and reports.
                let fresh = self.get(&key, DOUBT).await?;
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
            json,
        })
    }

    async fn writer(&mut self, headers: &Headers, frame: Frame) -> Result<Writer> {
        let subject = subject(headers);
        let by_headers = match (&subject, headers.get("version").map(version).transpose()) {
            (Ok(None), _) => return self.find(Key::of(frame, None), frame, None).await,
            (Err(cause), _) => Err(cause.clone()),
            (_, Err(cause)) => Err(cause),
            (Ok(Some(subject)), Ok(version)) => {
                let key = match version {
                    Some(Version::Number(number)) => {
                        Key::Lookup(Lookup::EvenDeleted((*subject).to_owned(), number))
                    }
                    _ => Key::of(frame, Some(subject)),
                };
                match self.find(key, frame, Some(subject)).await {
                    Err(cause) if cause.kind() == ErrorKind::Schema => Err(cause),
                    settled => return settled,
                }
            }
        };
        // With this header too, the others are surely about the schema. If they name none, the message may be from
        // another registry, whose id means something else here.
        let are_ours = headers.get("encoder_type").and_then(Header::as_str) == Some("binary");
        if are_ours {
            return by_headers;
        }
        let context = subject.ok().flatten().and_then(context_of);
        match (
            self.find(Key::of(frame, context), frame, None).await,
            by_headers,
        ) {
            (Err(cause), Err(first)) if cause.kind() == ErrorKind::Schema && cause != first => {
                Err(cause.at(format_args!("{first}; and by the frame alone")))
            }
            (by_frame, _) => by_frame,
        }
    }

    /// Fails if the schema is not the one that the frame names.
    async fn find(&mut self, key: Key, frame: Frame, subject: Option<&str>) -> Result<Writer> {
        let mut registered = self.get(&key, REFRESH).await?;
        if check(frame, &registered).is_err() {
            // A version's number can be used again after a delete.
            registered = self.get(&key, DOUBT).await?;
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

    /// One of our own messages as `consume` would print it.
    pub async fn preview(&mut self, message: &Message) -> Result<Box<RawValue>> {
        let (decoded, mut line) = (
            self.decode(message.headers(), message.body()).await?,
            Vec::new(),
        );
        // Writing to memory cannot fail.
        let _ = Delivery::unreceived(Some(message.wire_id()), message.clone(), decoded)
            .write_json_line(&mut line);
        serde_json::from_slice(&line).map_err(|cause| error!(Decode, "{cause}"))
    }

    /// An answer is used for `life`. If asking again fails, the last good schema stays.
    async fn get(&mut self, key: &Key, life: Duration) -> Result<Arc<Registered>> {
        let mut last_good = None;
        if let Some(Known { answer, asked }) = self.known.get(key) {
            let life = if answer.is_ok() { life } else { DOUBT };
            if asked.elapsed() < life {
                return answer.clone();
            }
            last_good = answer.clone().ok();
        }
        let asked = match key {
            Key::Lookup(lookup) => self.schemas.get(lookup).await,
            Key::Fingerprint(fingerprint, subject) => {
                self.search(*fingerprint, subject.clone()).await
            }
        };
        let answer = match (asked, last_good) {
            (Ok(found), _) | (Err(_), Some(found)) => Ok(found),
            (Err(cause), None) => Err(self.classify(cause).await),
        };
        if self.known.len() >= CACHED {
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

    /// Redpanda answers 403 for an id that does not exist, and a proxy may refuse an odd subject. While other calls
    /// get through, that is one message's trouble, and must not hold up its queue as wrong credentials do.
    async fn classify(&self, cause: Error) -> Error {
        let Some(status @ (403 | 404)) =
            refusal_status(&cause).filter(|_| cause.kind() == ErrorKind::Config)
        else {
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
        for lookup in subject
            .map(|subject| Lookup::Version(subject, Version::Latest))
            .iter()
            .chain(&self.configured)
        {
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
            "no known schema has the fingerprint {fingerprint:016x}, and no headers subject and version name one"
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

/// Python producers send the version as text.
fn version(header: &Header) -> Result<Version> {
    if let Header::Int(number @ 1..=0x7fff_ffff) = *header {
        return Ok(Version::Number(number as u32));
    }
    let text = header
        .as_str()
        .map_or_else(|| serde_json::json!(header).to_string(), str::to_owned);
    text.parse().map_err(|_| {
        error!(
            Decode,
            "the header `version` is {:?}, which is not a version",
            excerpt(&text)
        )
    })
}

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
                "the body names schema id {id}, and the schemas directory has no id for {} to compare; set registry_url or run `avropub schema pull`",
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
            "the headers name {} (fingerprint {:016x}), but the body has the fingerprint {found:016x}",
            name(),
            named.schema.fingerprint
        )),
    }
}

fn to_json(writer: &Registered, reader: Option<&Registered>, datum: &[u8]) -> Result<String> {
    match reader.filter(|reader| reader.id() != writer.id()) {
        None => writer.check_rules(Activity::Reading)?,
        Some(reader) => {
            writer.check_rules(Activity::Migrating)?;
            reader.check_rules(Activity::Migrating)?;
        }
    }
    let (arena, conventions) = (
        Bump::with_capacity(1500),
        Conventions::alone(&InputSettings::default())?,
    );
    let context = Context {
        arena: &arena,
        conventions: &conventions,
    };
    let value = decode(&writer.schema, datum, context)
        .map_err(|problem| error!(Decode, "the body does not fit its schema: {problem}"))?;
    let Some(reader) = reader else {
        return Ok(value.to_json());
    };
    let resolved = Resolution {
        writer: &writer.schema,
        reader: &reader.schema,
    }
    .rewrite(datum);
    let json = resolved
        .and_then(|datum| decode(&reader.schema, &datum, context).map(|value| value.to_json()));
    json.map_err(|problem| {
        error!(
            Decode,
            "it cannot be read as version {}: {problem}",
            reader.version()
        )
    })
}
