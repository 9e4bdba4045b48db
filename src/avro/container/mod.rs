//! Reads an Avro container file with apache-avro.
//!
//! apache-avro refuses schemas that Java writes, and fails a whole file at one value that does not
//! fit its logical type. So it is shown the file with a plain schema in its header (`plain`), and
//! what it reads is given its meaning by the file's own schema (`values`).

mod plain;
mod values;

use std::collections::HashMap;
use std::io::{Chain, Cursor, Read};

use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Raw;
use apache_avro::{Reader, Schema as RawSchema};
use bumpalo::Bump;

use super::binary::{end_entries, start_entries, write_bytes};
use super::schema::{Schema, Type};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::names::excerpt;
use crate::value::Value;
use values::Meanings;

/// The first bytes of a container file.
pub(crate) const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &str = "avro.schema";
const CODEC_KEY: &str = "avro.codec";

/// Sets the limits within which Avro container files are read: 64 MiB for a block or a record's
/// values, and as deep as any other record.
///
/// The apache-avro crate keeps these for the whole process, so avropub never sets them by itself.
/// Call this first thing in `main`, unless the application has its own use for that crate. Without
/// it the crate's defaults hold, which are 512 MiB and 32 levels.
pub fn set_container_limits() {
    apache_avro::util::max_allocation_bytes(limits::CONTAINER_BLOCK_BYTES);
    // It counts a union and the use of a name as levels too.
    apache_avro::util::max_decode_recursion_depth(3 * (limits::DEPTH + 1));
}

pub(crate) struct Container<R> {
    reader: Reader<'static, Chain<Cursor<Vec<u8>>, R>>,
    meanings: Meanings,
    sync_marker: [u8; 16],
}

/// One record as apache-avro has read it.
pub(crate) struct Datum(Raw);

impl<R: Read> Container<R> {
    pub fn open(mut source: R) -> Result<Container<R>> {
        let header = Header::read(&mut source)?;
        let schema = header.schema()?;
        let plain_header = header.with_schema(&plain::schema_json(&schema));
        Ok(Container {
            reader: Reader::new(Cursor::new(plain_header).chain(source)).map_err(explain)?,
            meanings: Meanings::new(schema),
            sync_marker: header.sync_marker,
        })
    }

    pub fn sync_marker(&self) -> &[u8] {
        &self.sync_marker
    }

    /// The fields of its records. There are none if its values are of another type.
    pub fn field_names(&self) -> Vec<String> {
        let schema = &self.meanings.schema;
        match &schema[schema.root] {
            Type::Record(record) => record.fields.iter().map(|f| f.name.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// It gives `None` at the end of the bytes, and once for each block that has no records.
    pub fn next_datum(&mut self) -> Result<Option<Datum>> {
        let raw = self.reader.next().transpose().map_err(explain)?;
        Ok(raw.map(Datum))
    }

    pub fn value<'a>(&'a self, Datum(raw): &'a Datum, arena: &'a Bump) -> Value<'a> {
        self.meanings.value(self.meanings.schema.root, raw, arena)
    }
}

struct Header {
    metadata: HashMap<String, Raw>,
    sync_marker: [u8; 16],
}

impl Header {
    fn read(source: &mut impl Read) -> Result<Header> {
        let unreadable = |cause| damaged(&cause).caused_by(cause);
        source
            .read_exact(&mut [0; MAGIC.len()])
            .map_err(unreadable)?;
        let metadata_schema = RawSchema::map(RawSchema::Bytes).build();
        let reader = GenericDatumReader::builder(&metadata_schema).build();
        let metadata = reader.and_then(|reader| reader.read_value(source));
        let Raw::Map(metadata) = metadata.map_err(explain)? else {
            return Err(damaged("it has no metadata"));
        };
        let mut sync_marker = [0; 16];
        source.read_exact(&mut sync_marker).map_err(unreadable)?;
        Ok(Header {
            metadata,
            sync_marker,
        })
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        match self.metadata.get(key)? {
            Raw::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn schema(&self) -> Result<Schema> {
        let Some(Ok(text)) = self.get(SCHEMA_KEY).map(str::from_utf8) else {
            return Err(damaged("it has no schema"));
        };
        if text.len() > limits::SCHEMA_BYTES {
            let most = limits::SCHEMA_BYTES / limits::MIB;
            return Err(error!(Input, "its schema is larger than {most} MiB"));
        }
        Schema::parse(text, &[])
            .map_err(|cause| error!(Input, "in the Avro container file, {cause}").caused_by(cause))
    }

    /// The bytes of a header with this one's codec and marker.
    fn with_schema(&self, schema: &str) -> Vec<u8> {
        let entries = [
            (SCHEMA_KEY, schema.as_bytes()),
            (CODEC_KEY, self.get(CODEC_KEY).unwrap_or(b"null")),
        ];
        let mut header = MAGIC.to_vec();
        start_entries(&mut header, entries.len());
        for (key, value) in entries {
            write_bytes(&mut header, key.as_bytes());
            write_bytes(&mut header, value);
        }
        end_entries(&mut header);
        header.extend(self.sync_marker);
        header
    }
}

fn explain(cause: apache_avro::Error) -> Error {
    let error = match cause.details() {
        Details::CodecNotSupported(codec) => error!(
            Input,
            "the Avro container file has the codec {:?}, which avropub does not read; \
             write it with deflate, snappy or null",
            excerpt(codec)
        ),
        Details::MemoryAllocation { maximum, .. } => error!(
            Input,
            "a block or a record of the Avro container file unpacks to more than {} MiB",
            maximum / limits::MIB
        ),
        Details::DecodeRecursionLimit { .. } => error!(
            Input,
            "a record of the Avro container file is nested too deeply"
        ),
        _ => damaged(excerpt(&cause.to_string())),
    };
    error.caused_by(cause)
}

fn damaged(why: impl std::fmt::Display) -> Error {
    error!(Input, "the Avro container file is damaged: {why}")
}
