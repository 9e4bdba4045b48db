//! Makes up a record that fits a schema.

use bumpalo::Bump;

use crate::avro::{BinaryKind, Schema, Type, TypeId, Writer, decode, write_long};
use crate::error::Result;
use crate::limits;
use crate::value::{Context, Conventions, InputSettings, Value};

/// The first of these that a type accepts is its sample.
const SCALARS: [&str; 10] = [
    "text",
    "1.5",
    "2026-01-01T12:00:00Z",
    "2026-01-01T12:00:00",
    "2026-01-01",
    "12:00:00",
    "00000000-0000-4000-8000-000000000001",
    "1",
    "0",
    "{}",
];

/// A sample goes into a pipeline file, so it must stay well within that file's limits.
const MAX_BYTES: usize = limits::CONFIG_BYTES / 16;
const MAX_DEPTH: usize = limits::CONFIG_DEPTH / 4;

/// Inside this many records, a union's sample is null if it can be.
const PREFER_NULL_DEPTH: usize = 4;

/// Gives the JSON of a record with a value in every field, as far as recursive types allow, or
/// `None` if no small value fits. The record is encoded and then decoded, so that each union has a
/// tag where it needs one.
pub(super) fn sample(schema: &Schema) -> Result<Option<String>> {
    let arena = Bump::new();
    let conventions = Conventions::alone(&InputSettings::default())?;
    let context = Context {
        arena: &arena,
        conventions: &conventions,
    };
    let mut sampler = Sampler {
        writer: Writer::new(schema, context, Vec::new()),
        open_records: Vec::new(),
    };
    if sampler.write(schema.root).is_err() {
        return Ok(None);
    }
    let decoded = decode(schema, &sampler.writer.out, context);
    Ok(decoded.ok().map(Value::to_json))
}

/// No sample fits a type. Some bytes may have been written all the same.
struct NoSample;

struct Sampler<'a> {
    writer: Writer<'a>,
    /// The records around the value that is being written.
    open_records: Vec<TypeId>,
}

impl Sampler<'_> {
    fn write(&mut self, id: TypeId) -> Result<(), NoSample> {
        let start = self.writer.out.len();
        if start > MAX_BYTES
            || self.open_records.len() > MAX_DEPTH
            || self.open_records.contains(&id)
        {
            return Err(NoSample);
        }
        let schema = self.writer.schema;
        match &schema[id] {
            Type::Null => {}
            // An invalid decimal takes no text, so its bytes are written directly, as a zero.
            Type::Binary(Some(fixed), BinaryKind::InvalidDecimal) => {
                self.writer.out.resize(start + fixed.size, 0);
            }
            Type::Binary(None, BinaryKind::InvalidDecimal) => self.write_bytes(&[0]),
            Type::Binary(Some(fixed), _) if fixed.size > 0 => {
                let filler = self.writer.context.arena.alloc_str(&"x".repeat(fixed.size));
                if self.writer.write(id, Value::Cell(filler)).is_err() {
                    self.write_scalar(id)?;
                }
            }
            Type::Enum(symbols) if symbols.symbols.is_empty() => return Err(NoSample),
            Type::Enum(_) => write_long(&mut self.writer.out, 0),
            Type::Array(item) => self.write_collection(None, *item),
            Type::Map(value) => self.write_collection(Some("key"), *value),
            Type::Record(record) => {
                self.open_records.push(id);
                let written = record
                    .fields
                    .iter()
                    .try_for_each(|field| self.write(field.ty));
                self.open_records.pop();
                written?;
            }
            Type::Union(branches) => self.write_union(branches)?,
            _ => self.write_scalar(id)?,
        }
        Ok(())
    }

    fn write_bytes(&mut self, bytes: &[u8]) {
        write_long(&mut self.writer.out, bytes.len() as i64);
        self.writer.out.extend_from_slice(bytes);
    }

    /// Writes an array, or a map if there is a `key`. It has one item, or none if no item fits.
    fn write_collection(&mut self, key: Option<&str>, item: TypeId) {
        let start = self.writer.out.len();
        write_long(&mut self.writer.out, 1);
        if let Some(key) = key {
            self.write_bytes(key.as_bytes());
        }
        if self.write(item).is_err() {
            self.writer.out.truncate(start);
        }
        // A block of no items ends it.
        write_long(&mut self.writer.out, 0);
    }

    /// Writes the first branch that has a sample. Null is tried last, except deep in the record.
    fn write_union(&mut self, branches: &[TypeId]) -> Result<(), NoSample> {
        let schema = self.writer.schema;
        let (nulls, others): (Vec<usize>, Vec<usize>) =
            (0..branches.len()).partition(|index| matches!(schema[branches[*index]], Type::Null));
        let order = if self.open_records.len() >= PREFER_NULL_DEPTH {
            [nulls, others].concat()
        } else {
            [others, nulls].concat()
        };
        let start = self.writer.out.len();
        for index in order {
            self.writer.out.truncate(start);
            write_long(&mut self.writer.out, index as i64);
            if self.write(branches[index]).is_ok() {
                return Ok(());
            }
        }
        Err(NoSample)
    }

    fn write_scalar(&mut self, id: TypeId) -> Result<(), NoSample> {
        for text in SCALARS {
            if self.writer.write(id, Value::Cell(text)).is_ok() {
                return Ok(());
            }
        }
        Err(NoSample)
    }
}
