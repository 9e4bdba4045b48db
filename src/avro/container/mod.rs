//! Reads an Avro container file with apache-avro.
//!
//! apache-avro refuses schemas that Java writes, and fails a whole file at one value that does not
//! fit its logical type. So it reads by a plain schema (`plain`), and what it reads is given its
//! meaning by the file's own schema (`values`).
//!
//! Its `Reader` drops the records that a block has beyond its count, and takes a cut inside a count
//! for the end of the file. So it is asked for each block, and for each record of that, in turn.

mod plain;
mod values;

use std::collections::HashMap;
use std::io::{BufRead, Cursor, Read};

use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Raw;
use apache_avro::{Codec, Schema as RawSchema};
use bumpalo::Bump;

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
/// The most records of one block, if they take no bytes.
const EMPTY_RECORDS: usize = 1_000_000;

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

/// What a file's header says.
pub(crate) struct Container {
    plain_schema: RawSchema,
    meanings: Meanings,
    codec: Codec,
    sync_marker: [u8; 16],
}

/// One record as apache-avro has read it.
pub(crate) struct Datum(Raw);

impl Container {
    /// Reads the header, and leaves `source` at the first block.
    pub fn open(source: &mut impl Read) -> Result<Container> {
        let header = Header::read(source)?;
        let schema = header.schema()?;
        Ok(Container {
            plain_schema: RawSchema::parse_str(&plain::schema_json(&schema)).map_err(explain)?,
            meanings: Meanings::new(schema),
            codec: header.codec()?,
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

    /// `source` gives the bytes after the header.
    pub fn records<R: BufRead>(&self, source: R) -> Result<Records<'_, R>> {
        let reader = GenericDatumReader::builder(&self.plain_schema).build();
        Ok(Records {
            container: self,
            reader: reader.map_err(explain)?,
            source,
            block: Cursor::default(),
            records_left: 0,
        })
    }

    pub fn value<'a>(&'a self, Datum(raw): &'a Datum, arena: &'a Bump) -> Value<'a> {
        self.meanings.value(self.meanings.schema.root, raw, arena)
    }
}

pub(crate) struct Records<'c, R> {
    container: &'c Container,
    reader: GenericDatumReader<'c>,
    source: R,
    /// The latest block, unpacked.
    block: Cursor<Vec<u8>>,
    /// How many more records that block says that it has.
    records_left: usize,
}

impl<R: BufRead> Records<'_, R> {
    /// It gives `None` if the bytes end after a whole block.
    pub fn next_datum(&mut self) -> Result<Option<Datum>> {
        while self.records_left == 0 {
            if !has_ended(&mut self.block)? {
                return Err(damaged("a block has more records than it counts"));
            }
            if has_ended(&mut self.source)? {
                return Ok(None);
            }
            self.read_block()?;
        }
        self.records_left -= 1;
        let raw = self.reader.read_value(&mut self.block).map_err(explain)?;
        Ok(Some(Datum(raw)))
    }

    fn read_block(&mut self) -> Result<()> {
        let count = read_value(&RawSchema::Long, &mut self.source)?;
        let bytes = read_value(&RawSchema::Bytes, &mut self.source)?;
        let (Raw::Long(count), Raw::Bytes(mut bytes)) = (count, bytes) else {
            return Err(damaged("a block has no size"));
        };
        if read_bytes(&mut self.source)? != self.container.sync_marker {
            return Err(damaged("a block does not end with the file's marker"));
        }
        let codec = self.container.codec;
        codec.decompress(&mut bytes).map_err(explain)?;
        self.records_left = match usize::try_from(count) {
            Ok(count) if count <= bytes.len().max(EMPTY_RECORDS) => count,
            _ => return Err(damaged("a block counts more records than it can hold")),
        };
        self.block = Cursor::new(bytes);
        Ok(())
    }
}

struct Header {
    metadata: HashMap<String, Raw>,
    sync_marker: [u8; 16],
}

impl Header {
    fn read(source: &mut impl Read) -> Result<Header> {
        read_bytes::<{ MAGIC.len() }>(source)?;
        let metadata_schema = RawSchema::map(RawSchema::Bytes).build();
        let Raw::Map(metadata) = read_value(&metadata_schema, source)? else {
            return Err(damaged("it has no metadata"));
        };
        Ok(Header {
            metadata,
            sync_marker: read_bytes(source)?,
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

    fn codec(&self) -> Result<Codec> {
        let name = String::from_utf8_lossy(self.get(CODEC_KEY).unwrap_or(b"null"));
        name.parse().map_err(|_| {
            error!(
                Input,
                "the Avro container file has the codec {:?}, which avropub does not read; \
                 write it with deflate, snappy or null",
                excerpt(&name)
            )
        })
    }
}

fn read_value(schema: &RawSchema, source: &mut impl Read) -> Result<Raw> {
    let reader = GenericDatumReader::builder(schema).build();
    let value = reader.and_then(|reader| reader.read_value(source));
    value.map_err(explain)
}

fn read_bytes<const COUNT: usize>(source: &mut impl Read) -> Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    source.read_exact(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

fn has_ended(source: &mut impl BufRead) -> Result<bool> {
    Ok(source.fill_buf().map_err(unreadable)?.is_empty())
}

fn unreadable(cause: std::io::Error) -> Error {
    damaged(&cause).caused_by(cause)
}

fn explain(cause: apache_avro::Error) -> Error {
    let error = match cause.details() {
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
