//! PMSG, an envelope for one message. A stream is envelopes end to end.
//!
//! All integers are big-endian: `PMSG`, the format version 1 (u8), an id (u64), microseconds since
//! 1970 (u64), then the topic, the headers as a JSON object, and the body, each as a u32 length and
//! its bytes.

use std::io::{self, BufRead, Read, Write};

use crate::error::{Result, error};
use crate::limits;
use crate::model::message::{Headers, Message, PerRoute};

const START: &[u8; 5] = b"PMSG\x01";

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
        let broken = |cause: io::Error| match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                error!(Input, "the PMSG stream ends inside an envelope")
            }
            _ => error!(Input, "{cause}"),
        };
        if stream.fill_buf().map_err(broken)?.is_empty() {
            return Ok(None);
        }
        match array::<5>(stream).map_err(broken)? {
            start if start == *START => {}
            [b'P', b'M', b'S', b'G', version] => {
                return Err(error!(
                    Input,
                    "expected PMSG format version 1, got {version}"
                ));
            }
            _ => return Err(error!(Input, "expected an envelope that starts with PMSG")),
        }
        let id = u64::from_be_bytes(array(stream).map_err(broken)?);
        let timestamp = u64::from_be_bytes(array(stream).map_err(broken)?);
        let topic = part(stream, limits::MIB).map_err(broken)?;
        let headers = part(stream, limits::MIB).map_err(broken)?;
        Ok(Some(Envelope {
            id,
            timestamp,
            topic: String::from_utf8(topic)
                .map_err(|_| error!(Input, "an envelope's topic is not UTF-8"))?,
            headers: serde_json::from_slice(if headers.is_empty() { b"{}" } else { &headers })
                .map_err(|_| {
                    error!(
                        Input,
                        "an envelope's headers are not a JSON object of text, numbers and booleans"
                    )
                })?,
            body: part(stream, limits::MESSAGE_BYTES).map_err(broken)?,
        }))
    }

    /// Writes the envelope.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        write(
            out,
            self.id,
            self.timestamp,
            &middle(&self.topic, &self.headers),
            &self.body,
        )
    }
}

/// Writes messages as a PMSG stream.
pub struct EnvelopeWriter<W> {
    out: W,
    middle: PerRoute<Vec<u8>>,
}

impl<W: Write> EnvelopeWriter<W> {
    /// `out` should be buffered.
    pub fn new(out: W) -> Self {
        EnvelopeWriter {
            out,
            middle: PerRoute::default(),
        }
    }

    /// Writes one message's envelope.
    pub fn write(&mut self, message: &Message) -> io::Result<()> {
        let middle = self.middle.get(&message.route, |route| {
            middle(route.topic(), &route.headers)
        });
        let id = (u128::from_be_bytes(message.id.0) >> 64) as u64;
        write(
            &mut self.out,
            id,
            message.time.unsigned_abs(),
            middle,
            &message.body,
        )
    }

    /// Flushes what it writes to.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The topic and the headers, with their lengths.
fn middle(topic: &str, headers: &Headers) -> Vec<u8> {
    let headers = serde_json::to_vec(headers).unwrap_or_default();
    [
        &(topic.len() as u32).to_be_bytes(),
        topic.as_bytes(),
        &(headers.len() as u32).to_be_bytes(),
        &headers,
    ]
    .concat()
}

fn write(
    out: &mut impl Write,
    id: u64,
    timestamp: u64,
    middle: &[u8],
    body: &[u8],
) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    out.write_all(START)?;
    out.write_all(&id.to_be_bytes())?;
    out.write_all(&timestamp.to_be_bytes())?;
    out.write_all(middle)?;
    out.write_all(&length.to_be_bytes())?;
    out.write_all(body)
}

fn array<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Memory is taken as bytes arrive, and not on the word of the length.
fn part(stream: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let length = u32::from_be_bytes(array(stream)?) as usize;
    if length > limit {
        return Err(io::Error::other(format!(
            "a part of an envelope is larger than {} MiB",
            limit / limits::MIB
        )));
    }
    let mut bytes = Vec::with_capacity(length.min(64 * 1024));
    if stream.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}
