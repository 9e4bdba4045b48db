//! `decode`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::path::PathBuf;

use avropub::config::Version;
use avropub::{Decoder, Delivery, Envelope, ErrorKind, Header};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::exit::{Ended, Exit, Failure};
use super::{Global, terminal};

/// The largest body, written as hex.
const LARGEST: u64 = 256 * 1024 * 1024;

#[derive(clap::Args)]
pub struct Options {
    /// None, or -, is standard input
    file: Option<PathBuf>,
    /// The subject of a body that comes with no headers
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// The version of a body that comes with no headers
    #[arg(long, value_name = "N", requires = "subject")]
    version: Option<u32>,
    /// Show every value in the shape of this version of its subject, or of `latest`
    #[arg(long, value_name = "N")]
    reader_version: Option<Version>,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let mut decoder = Decoder::open(&global.config()?)?.reader_version(options.reader_version);
    let path = options.file.as_ref().filter(|path| path.as_os_str() != "-");
    let unreadable = |cause| {
        Failure::Other(format!(
            "cannot read {}: {cause}",
            path.map_or("standard input".into(), |path| path.display().to_string())
        ))
    };
    let mut source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(unreadable)?),
        None => Box::new(io::stdin()),
    };
    let mut start = Vec::new();
    source
        .by_ref()
        .take(4)
        .read_to_end(&mut start)
        .map_err(unreadable)?;
    let is_stream = start == b"PMSG" || start.is_empty();
    let mut source = BufReader::with_capacity(128 * 1024, Cursor::new(start).chain(source));
    let mut lone = if is_stream {
        None
    } else {
        Some(lone_body(&mut source, &options).map_err(unreadable)?)
    };

    let (mut out, mut exit) = (terminal::bulk_output()?, Exit::Fine);
    for number in 1.. {
        // What is decoded is shown before a wait for more.
        if source.buffer().is_empty() {
            out.flush()?;
        }
        let next = if is_stream {
            Envelope::read(&mut source)
        } else {
            Ok(lone.take())
        };
        let Some(envelope) =
            next.map_err(|cause| Failure::Other(format!("message {number}: {cause}")))?
        else {
            break;
        };
        match decoder.decode(&envelope.headers, &envelope.body).await {
            Ok(decoded) => Delivery::from_envelope(envelope, decoded).write_json_line(&mut out)?,
            Err(cause) if matches!(cause.kind(), ErrorKind::Decode | ErrorKind::Schema) => {
                terminal::error(format_args!("message {number}: {cause}"));
                exit = Exit::Dead;
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    out.flush()?;
    Ok(exit)
}

/// No frame starts with a byte of text, and none in base64 is all hex digits, so the form is never in doubt.
fn lone_body(source: &mut impl BufRead, options: &Options) -> io::Result<Envelope> {
    let mut body = Vec::new();
    if source.take(LARGEST + 1).read_to_end(&mut body)? as u64 > LARGEST {
        return Err(io::Error::other("it is too large to be one message"));
    }
    if body.first().is_some_and(u8::is_ascii) && body[0] != 0 {
        let text: String = String::from_utf8_lossy(&body).split_whitespace().collect();
        let digits = text
            .trim_start_matches("0x")
            .replace("\\x", "")
            .replace(':', "")
            .to_ascii_lowercase();
        let pair = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let hex = (0..digits.len())
            .step_by(2)
            .map(pair)
            .collect::<Option<Vec<u8>>>()
            .filter(|bytes| matches!(bytes.first(), Some(0 | 0xc3)));
        let lenient =
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
        let base64 = || {
            GeneralPurpose::new(&base64::alphabet::STANDARD, lenient)
                .decode(text.replace('-', "+").replace('_', "/"))
                .ok()
        };
        body = hex.or_else(base64).ok_or_else(|| {
            io::Error::other("expected a PMSG stream, or one body as bytes, hex or base64")
        })?;
    }
    let subject = options
        .subject
        .as_deref()
        .map(|subject| ("subject".into(), Header::from(subject)));
    let version = options
        .version
        .map(|version| ("version".into(), Header::Int(version.into())));
    Ok(Envelope {
        headers: subject.into_iter().chain(version).collect(),
        body,
        ..Envelope::default()
    })
}
