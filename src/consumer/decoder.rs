//! Finds the schema that a body names, and decodes the body to JSON.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use foldhash::HashMap;
use serde_json::value::RawValue;

use super::Delivery;
use crate::avro::{Frame, Resolution, decode};
use crate::config::{Config, Version};
use crate::error::{ErrorKind, Result, error};
use crate::message::{Header, Headers, Message};
use crate::names::excerpt;
use crate::registry::{Lookup, REFRESH, Registered, Schemas};
use crate::value::{Context, Conventions, InputSettings};

/// How soon a schema that was missing, or that a body disagrees with, is asked for again.
const DOUBT: Duration = Duration::from_secs(1);
/// Producers choose what is looked up, so the cache is emptied at this size.
const CACHED: usize = 1000;
const SUBJECT_BYTES: usize = 1000;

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
    schemas: Arc<Schemas>,
    /// The configured subjects, in which a bare fingerprint is looked for.
    configured: Vec<Lookup>,
    reader: Option<Version>,
    known: HashMap<Key, (Result<Arc<Registered>>, Instant)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Lookup(Lookup),
    Fingerprint(u64, Option<String>),
}

impl Decoder {
    /// Uses the config's registry or schemas directory. It stores nothing.
    pub fn open(config: &Config) -> Result<Decoder> {
        Decoder::new(config, false)
    }

    pub(super) fn new(config: &Config, may_store: bool) -> Result<Decoder> {
        let subjects = config.schemas.subjects.values();
        let configured =
            subjects.filter_map(|entry| Some(Lookup::Version(entry.subject.clone()?, entry.version?))).collect();
        Ok(Decoder {
            schemas: Arc::new(Schemas::new(config, may_store)?),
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

    /// The schema comes from the `subject` and `version` headers, or else from the frame. The error
    /// is of the kind [`ErrorKind::Decode`] when the message itself is at fault.
    pub async fn decode(&mut self, headers: &Headers, body: &[u8]) -> Result<Decoded> {
        let (frame, rest) = Frame::split(body)?;
        let subject = match headers.get("subject") {
            Some(Header::Text(subject)) if subject.len() <= SUBJECT_BYTES => Some(subject.clone()),
            Some(_) => return Err(error!(Decode, "the header `subject` is not text of at most {SUBJECT_BYTES} bytes")),
            None => None,
        };
        // A registry's answer to what it cannot even parse would look like an outage, and hold up the queue.
        if let Frame::Id(id @ 0x8000_0000..) = frame {
            return Err(error!(Decode, "the body names schema id {id}, which no registry gives"));
        }
        let key = match (subject.clone(), headers.get("version").map(version).transpose()?, frame) {
            (Some(subject), Some(number @ Version::Number(_)), _) => Key::Lookup(Lookup::Version(subject, number)),
            (subject, _, Frame::Id(id)) => Key::Lookup(Lookup::Id(id, subject)),
            (subject, _, Frame::Fingerprint(fingerprint)) => Key::Fingerprint(fingerprint, subject),
        };
        let mut writer = self.get(&key, REFRESH).await?;
        if check(frame, &writer).is_err() {
            // A version's number can be used again after a delete.
            writer = self.get(&key, DOUBT).await?;
            check(frame, &writer)?;
        }
        let subject = subject.or_else(|| writer.bundle.entry.subject.clone());
        let reader = match (self.reader, &subject) {
            (None, _) => None,
            (Some(version), Some(subject)) => {
                Some(self.get(&Key::Lookup(Lookup::Version(subject.clone(), version)), REFRESH).await?)
            }
            (Some(_), None) => return Err(error!(Decode, "a reader version needs the header `subject`")),
        };
        let json = to_json(&writer, reader.as_deref(), &frame.datum(&writer.schema, rest))?;
        Ok(Decoded { subject, version: writer.bundle.entry.version, json })
    }

    /// One of our own messages as `consume` would print it.
    pub async fn preview(&mut self, message: &Message) -> Result<Box<RawValue>> {
        let (decoded, mut line) = (self.decode(message.headers(), message.body()).await?, Vec::new());
        // Writing to memory cannot fail.
        let _ = Delivery::unreceived(Some(message.wire_id()), message.clone(), decoded).write_json_line(&mut line);
        serde_json::from_slice(&line).map_err(|cause| error!(Decode, "{cause}"))
    }

    /// An answer is used for `life`. If asking again fails, the last good schema stays.
    async fn get(&mut self, key: &Key, life: Duration) -> Result<Arc<Registered>> {
        let last = match self.known.get(key) {
            Some((answer, asked)) if asked.elapsed() < if answer.is_ok() { life } else { DOUBT } => {
                return answer.clone();
            }
            other => other.and_then(|(answer, _)| answer.clone().ok()),
        };
        let answer = match key {
            Key::Lookup(lookup) => self.schemas.get(lookup).await,
            Key::Fingerprint(fingerprint, subject) => self.search(*fingerprint, subject.clone()).await,
        };
        let answer = answer.or_else(|cause| last.ok_or(cause));
        if self.known.len() >= CACHED {
            self.known.clear();
        }
        self.known.insert(key.clone(), (answer.clone(), Instant::now()));
        answer
    }

    /// Registries cannot be asked for a fingerprint, so the schemas at hand are tried.
    async fn search(&self, fingerprint: u64, subject: Option<String>) -> Result<Arc<Registered>> {
        if let Some(found) = self.schemas.find_fingerprint(fingerprint).await {
            return Ok(found);
        }
        for lookup in subject.map(|subject| Lookup::Version(subject, Version::Latest)).iter().chain(&self.configured) {
            match self.schemas.get(lookup).await {
                Ok(found) if found.schema.fingerprint == fingerprint => return Ok(found),
                Err(cause) if cause.kind() != ErrorKind::Schema => return Err(cause),
                _ => {}
            }
        }
        Err(error!(
            Schema,
            "no known schema has the fingerprint {fingerprint:016x}, and the message lacks the headers subject and version"
        ))
    }
}

/// Python producers send the version as text.
fn version(header: &Header) -> Result<Version> {
    if let Header::Int(number @ 1..=0x7fff_ffff) = *header {
        return Ok(Version::Number(number as u32));
    }
    let text = header.as_str().map_or_else(|| serde_json::json!(header).to_string(), str::to_owned);
    text.parse().map_err(|_| error!(Decode, "the header `version` is {:?}, which is not a version", excerpt(&text)))
}

fn check(frame: Frame, named: &Registered) -> Result<()> {
    let name =
        || format!("version {} of {}", named.version(), named.bundle.entry.subject.as_deref().unwrap_or_default());
    match frame {
        Frame::Id(id) if id == named.id() => Ok(()),
        Frame::Fingerprint(fingerprint) if fingerprint == named.schema.fingerprint => Ok(()),
        Frame::Id(id) if named.bundle.entry.id.is_none() && !Registered::is_made_up(id) => Err(error!(
            Schema,
            "the body names schema id {id}, and the schemas directory has no id for {} to compare; set registry_url or run `avropub schema pull`",
            name()
        )),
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
    let (arena, conventions) = (Bump::with_capacity(1500), Conventions::alone(&InputSettings::default())?);
    let context = Context { arena: &arena, conventions: &conventions };
    let value = decode(&writer.schema, datum, context)
        .map_err(|problem| error!(Decode, "the body does not fit its schema: {problem}"))?;
    let Some(reader) = reader else { return Ok(value.to_json()) };
    let resolved = Resolution { writer: &writer.schema, reader: &reader.schema }.rewrite(datum);
    let json = resolved.and_then(|datum| decode(&reader.schema, &datum, context).map(|value| value.to_json()));
    json.map_err(|problem| error!(Decode, "it cannot be read as version {}: {problem}", reader.version()))
}
