//! The volumes job as a Rust engineer would write it for this one schema.
//!
//! `peer SCHEMA FILE` writes the framed messages to standard output. With the feature `stream`,
//! `peer SCHEMA FILE PORT` publishes them to the stream `volumes-stream` on that local port.

mod aliquots;
#[cfg(feature = "stream")]
mod stream;

use std::error::Error;
use std::io::{self, BufWriter, Write};

use serde_avro_fast::Schema;
use uuid::Uuid;

use aliquots::Aliquots;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BUFFER_BYTES: usize = 64 * 1024;
const USAGE: &str = "usage: peer SCHEMA FILE [PORT]; a port needs the feature `stream`";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [schema, file, rest @ ..] = &arguments[..] else {
        return Err(USAGE.into());
    };
    let schema: Schema = std::fs::read_to_string(schema)?.parse()?;
    let aliquots = Aliquots::open(file, &schema)?;
    match rest {
        [] => print(aliquots),
        #[cfg(feature = "stream")]
        [port] => stream::publish(aliquots, port.parse()?),
        _ => Err(USAGE.into()),
    }
}

fn print(mut aliquots: Aliquots<'_>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut id_buffer = Uuid::encode_buffer();
    let mut body = Vec::new();
    while aliquots.advance()? {
        let id = Uuid::new_v4().hyphenated().encode_lower(&mut id_buffer);
        body.clear();
        aliquots.encode(id, &mut body)?;
        out.write_all(&body)?;
    }
    Ok(out.flush()?)
}
