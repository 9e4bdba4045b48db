//! `decode`: prints a PMSG stream, or a single body, as JSON Lines.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use avropub::config::Version;
use avropub::model::{EnvelopeReader, Message};
use avropub::{Decoder, Delivery, Envelope, ErrorKind, Header};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::exit::{Ended, Exit, Failure};
use super::global::Global;
use super::inputs::is_standard_input;
use super::logging;
use super::terminal::{self, BulkOutput};

const STREAM_MAGIC: &[u8] = b"PMSG";
/// The first byte of a body in Confluent's framing.
const CONFLUENT_MAGIC: u8 = 0;
/// The first byte of a body in Avro's single-object framing.
const SINGLE_OBJECT_MAGIC: u8 = 0xc3;
/// The size of the largest body when it is written as hex.
const MAX_BODY_BYTES: u64 = 256 * 1024 * 1024;

#[derive(clap::Args)]
pub struct Options {
    /// The file to decode. With none, or with -, standard input is read
    file: Option<PathBuf>,
    /// The subject of a single body, which has no headers to name it
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// The schema version of a single body
    #[arg(long, value_name = "N", requires = "subject")]
    version: Option<u32>,
    /// Convert each message to this version of its subject, or to `latest`
    #[arg(long, value_name = "N")]
    reader_version: Option<Version>,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let mut printer = Printer {
        decoder: Decoder::open(&global.config()?)?.reader_version(options.reader_version),
        out: terminal::bulk_output()?,
        exit: Exit::Fine,
    };
    let path = options
        .file
        .as_deref()
        .filter(|path| !is_standard_input(path));
    let unreadable = |cause| match path {
        Some(path) => Failure::Other(format!("cannot read {}: {cause}", path.display())),
        None => Failure::Other(format!("cannot read standard input: {cause}")),
    };
    match open(path).map_err(unreadable)? {
        Content::Stream(source) => printer.print_stream(source).await?,
        Content::Body(body) => {
            printer
                .print(1, with_headers(body, &options).into())
                .await?
        }
    }
    printer.out.flush()?;
    Ok(printer.exit)
}

enum Content {
    Stream(BufReader<Box<dyn Read>>),
    Body(Vec<u8>),
}

/// Opens a file or standard input, and tells from its first bytes what it holds.
fn open(path: Option<&Path>) -> io::Result<Content> {
    let mut source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path)?),
        None => Box::new(io::stdin()),
    };
    let mut start = Vec::new();
    let mut first_bytes = source.by_ref().take(STREAM_MAGIC.len() as u64);
    first_bytes.read_to_end(&mut start)?;
    let is_stream = start == STREAM_MAGIC || start.is_empty();

    let whole: Box<dyn Read> = Box::new(Cursor::new(start).chain(source));
    if is_stream {
        Ok(Content::Stream(BufReader::with_capacity(128 * 1024, whole)))
    } else {
        read_body(whole).map(Content::Body)
    }
}

struct Printer {
    decoder: Decoder,
    out: BulkOutput,
    exit: Exit,
}

impl Printer {
    async fn print_stream(&mut self, mut source: BufReader<impl Read>) -> Result<(), Failure> {
        let mut envelopes = EnvelopeReader::default();
        for number in 1.. {
            // The next read may have to wait, so what has been decoded is shown first.
            if source.buffer().is_empty() {
                self.out.flush()?;
            }
            match envelopes.read(&mut source) {
                Ok(Some(message)) => self.print(number, message).await?,
                Ok(None) => break,
                Err(cause) => return Err(Failure::Other(format!("message {number}: {cause}"))),
            }
        }
        Ok(())
    }

    /// A message that cannot be decoded is reported, and does not stop the others.
    async fn print(&mut self, number: u64, message: Message) -> Result<(), Failure> {
        match self.decoder.decode(message.headers(), message.body()).await {
            Ok(decoded) => {
                Delivery::from_envelope(message, decoded).write_json_line(&mut self.out)?;
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::Decode | ErrorKind::Schema) => {
                logging::error(format_args!("message {number}: {cause}"));
                self.exit = Exit::Dead;
            }
            Err(cause) => return Err(cause.into()),
        }
        Ok(())
    }
}

/// Gives a single body the headers that the options stand in for.
fn with_headers(body: Vec<u8>, options: &Options) -> Envelope {
    let mut envelope = Envelope {
        body,
        ..Envelope::default()
    };
    let headers = &mut envelope.headers;
    if let Some(subject) = &options.subject {
        headers.insert("subject".into(), Header::from(subject.as_str()));
    }
    if let Some(version) = options.version {
        headers.insert("version".into(), Header::Int(version.into()));
    }
    envelope
}

/// Reads one body, given as raw bytes, hex or base64.
///
/// The three cannot be confused. A raw body starts with a byte that is not text, and the base64 of
/// a body never reads as hex that starts with one of the two magic bytes.
fn read_body(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BODY_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BODY_BYTES {
        return Err(io::Error::other("it is too large to be one message"));
    }
    let is_text = matches!(bytes.first(), Some(1..=0x7f));
    if !is_text {
        return Ok(bytes);
    }
    let text: String = String::from_utf8_lossy(&bytes).split_whitespace().collect();
    from_hex(&text)
        .or_else(|| from_base64(&text))
        .ok_or_else(|| {
            io::Error::other("expected a PMSG stream, or one body as bytes, hex or base64")
        })
}

/// Takes `0x00ff`, `\x00\xff` and `00:ff` as well as plain digits.
fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text
        .trim_start_matches("0x")
        .replace("\\x", "")
        .replace(':', "");
    let mut body = Vec::new();
    for start in (0..digits.len()).step_by(2) {
        let pair = digits.get(start..start + 2)?;
        body.push(u8::from_str_radix(pair, 16).ok()?);
    }
    match body.first() {
        Some(&(CONFLUENT_MAGIC | SINGLE_OBJECT_MAGIC)) => Some(body),
        _ => None,
    }
}

/// Takes the standard and the URL-safe alphabet, with or without padding.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let standard = text.replace('-', "+").replace('_', "/");
    GeneralPurpose::new(&base64::alphabet::STANDARD, config)
        .decode(standard)
        .ok()
}
