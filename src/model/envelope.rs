//! PMSG, an envelope for one message. A PMSG stream is a sequence of envelopes.
//!
//! All integers are big-endian: `PMSG`, the format version 1 (u8), an id (u64), microseconds since
//! 1970 (u64), then the topic, the headers as a JSON object, and the body, each as a u32 length and
//! its bytes.

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use crate::error::{Error, Result, error};
use crate::limits;
use crate::model::message::{Headers, Message, PerRoute, Route, write_headers};
use crate::support::message_id::MessageId;

const MAGIC: [u8; 4] = *b"PMSG";
const VERSION: u8 = 1;
/// A part of an envelope is read in steps of this size.
const STEP_BYTES: usize = 64 * 1024;

/// One message in a PMSG stream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Envelope {
    /// For one of our messages, the first 64 bits of its UUID.
    pub id: u64,
    /// Microseconds since 1970.
    pub timestamp: u64,
    /// The routing key, or else the subject.
    pub topic: String,
    /// The headers.
    pub headers: Headers,
    /// The body.
    pub body: Vec<u8>,
}

impl Envelope {
    /// Reads the next envelope. `None` is the end of the stream.
    pub fn read(stream: &mut impl BufRead) -> Result<Option<Envelope>> {
        let Some(raw) = RawEnvelope::read(stream)? else {
            return Ok(None);
        };
        Ok(Some(Envelope {
            id: raw.id,
            timestamp: raw.timestamp,
            topic: raw.label.topic()?,
            headers: raw.label.headers()?,
            body: raw.body,
        }))
    }

    /// Writes the envelope.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let topic_and_headers = encode_topic_and_headers(&self.topic, &self.headers);
        write_envelope(out, self.id, self.timestamp, &topic_and_headers, &self.body)
    }
}

/// The message's id starts with the envelope's, and the rest of it is zeros.
impl From<Envelope> for Message {
    fn from(envelope: Envelope) -> Message {
        let route = route_of(envelope.topic, envelope.headers);
        message_of(envelope.id, envelope.timestamp, route, envelope.body)
    }
}

fn route_of(topic: String, headers: Headers) -> Arc<Route> {
    Arc::new(Route {
        routing_key: topic,
        headers,
        ..Route::default()
    })
}

fn message_of(id: u64, timestamp: u64, route: Arc<Route>, body: Vec<u8>) -> Message {
    Message {
        id: MessageId((u128::from(id) << 64).to_be_bytes()),
        time: timestamp as i64,
        route,
        body,
    }
}

/// An envelope whose topic and headers have not been parsed.
struct RawEnvelope {
    id: u64,
    timestamp: u64,
    label: Label,
    body: Vec<u8>,
}

/// The bytes of an envelope's topic and headers.
#[derive(Debug, PartialEq)]
struct Label {
    topic: Vec<u8>,
    headers: Vec<u8>,
}

impl RawEnvelope {
    fn read(stream: &mut impl BufRead) -> Result<Option<RawEnvelope>> {
        if stream.fill_buf().map_err(read_error)?.is_empty() {
            return Ok(None);
        }
        let [magic @ .., version] = read_array::<5>(stream)?;
        if magic != MAGIC {
            return Err(error!(Input, "expected an envelope that starts with PMSG"));
        }
        if version != VERSION {
            return Err(error!(
                Input,
                "expected PMSG format version {VERSION}, got {version}"
            ));
        }
        Ok(Some(RawEnvelope {
            id: u64::from_be_bytes(read_array(stream)?),
            timestamp: u64::from_be_bytes(read_array(stream)?),
            label: Label {
                topic: read_part(stream, limits::MIB)?,
                headers: read_part(stream, limits::MIB)?,
            },
            body: read_part(stream, limits::MESSAGE_BYTES)?,
        }))
    }
}

impl Label {
    fn topic(&self) -> Result<String> {
        String::from_utf8(self.topic.clone())
            .map_err(|_| error!(Input, "an envelope's topic is not UTF-8"))
    }

    fn headers(&self) -> Result<Headers> {
        if self.headers.is_empty() {
            return Ok(Headers::new());
        }
        serde_json::from_slice(&self.headers).map_err(|_| {
            error!(
                Input,
                "an envelope's headers are not a JSON object of text, numbers and booleans"
            )
        })
    }
}

/// Reads the envelopes of a PMSG stream as messages. It is quicker than [`Envelope::read`], because
/// it parses a topic and headers only when they differ from the last.
#[derive(Debug, Default)]
pub struct EnvelopeReader {
    last: Option<(Label, Arc<Route>)>,
}

impl EnvelopeReader {
    /// Reads the next message. `None` is the end of the stream.
    pub fn read(&mut self, stream: &mut impl BufRead) -> Result<Option<Message>> {
        let Some(raw) = RawEnvelope::read(stream)? else {
            return Ok(None);
        };
        let route = match &self.last {
            Some((label, route)) if *label == raw.label => Arc::clone(route),
            _ => {
                let route = route_of(raw.label.topic()?, raw.label.headers()?);
                self.last = Some((raw.label, Arc::clone(&route)));
                route
            }
        };
        Ok(Some(message_of(raw.id, raw.timestamp, route, raw.body)))
    }
}

/// Writes messages as a PMSG stream.
pub struct EnvelopeWriter<W> {
    out: W,
    topic_and_headers: PerRoute<Vec<u8>>,
}

impl<W> fmt::Debug for EnvelopeWriter<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnvelopeWriter").finish_non_exhaustive()
    }
}

impl<W: Write> EnvelopeWriter<W> {
    /// `out` should be buffered.
    pub fn new(out: W) -> Self {
        EnvelopeWriter {
            out,
            topic_and_headers: PerRoute::default(),
        }
    }

    /// Writes one message's envelope.
    pub fn write(&mut self, message: &Message) -> io::Result<()> {
        let topic_and_headers = self.topic_and_headers.get(&message.route, |route| {
            encode_topic_and_headers(route.topic(), &route.headers)
        });
        let id = (u128::from_be_bytes(message.id().0) >> 64) as u64;
        let timestamp = message.time.unsigned_abs();
        write_envelope(
            &mut self.out,
            id,
            timestamp,
            topic_and_headers,
            &message.body,
        )
    }

    /// Flushes the underlying writer.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The topic and the headers, each after its length.
fn encode_topic_and_headers(topic: &str, headers: &Headers) -> Vec<u8> {
    let mut json = Vec::with_capacity(128);
    // Writing to memory cannot fail.
    let _ = write_headers(headers, &mut json);
    let mut encoded = Vec::with_capacity(8 + topic.len() + json.len());
    for part in [topic.as_bytes(), &json] {
        encoded.extend((part.len() as u32).to_be_bytes());
        encoded.extend_from_slice(part);
    }
    encoded
}

fn write_envelope(
    out: &mut impl Write,
    id: u64,
    timestamp: u64,
    topic_and_headers: &[u8],
    body: &[u8],
) -> io::Result<()> {
    let body_length = u32::try_from(body.len()).map_err(io::Error::other)?;
    out.write_all(&MAGIC)?;
    out.write_all(&[VERSION])?;
    out.write_all(&id.to_be_bytes())?;
    out.write_all(&timestamp.to_be_bytes())?;
    out.write_all(topic_and_headers)?;
    out.write_all(&body_length.to_be_bytes())?;
    out.write_all(body)
}

fn read_array<const N: usize>(stream: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map_err(read_error)?;
    Ok(bytes)
}

/// Reads a length and that many bytes. The length may be false, so memory is allocated only as the
/// bytes arrive.
fn read_part(stream: &mut impl Read, limit: usize) -> Result<Vec<u8>> {
    let length = u32::from_be_bytes(read_array(stream)?) as usize;
    if length > limit {
        let limit = limit / limits::MIB;
        return Err(error!(
            Input,
            "a part of an envelope is larger than {limit} MiB"
        ));
    }
    let mut bytes = Vec::new();
    while bytes.len() < length {
        let start = bytes.len();
        bytes.resize(length.min(start + STEP_BYTES), 0);
        stream.read_exact(&mut bytes[start..]).map_err(read_error)?;
    }
    Ok(bytes)
}

fn read_error(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Input, "the PMSG stream ends inside an envelope"),
        _ => error!(Input, "{cause}").caused_by(cause),
    }
}
