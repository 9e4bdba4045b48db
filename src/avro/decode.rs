//! Reads a datum into the plain forms that the encoder takes, so that it encodes to the same bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::collections::Vec as ArenaVec;
use num_bigint::{BigInt, Sign};
use uuid::Uuid;

use super::binary::Bytes;
use super::bytes::{BASE64_KEY, DECIMAL_KEY, DURATION_KEYS};
use super::encode::Writer;
use super::schema::{BinaryKind, Schema, Type, TypeId};
use super::time;
use crate::limits;
use crate::value::{Checked, Context, Problem, Value};

/// The values that a datum may hold beyond a few for each of its bytes. A null takes no bytes, so
/// a short datum could otherwise claim an endless list.
const FREE_VALUES: usize = 1_000_000;

/// Reads the whole of `datum`.
pub(crate) fn decode<'a>(
    schema: &'a Schema,
    datum: &'a [u8],
    context: Context<'a>,
) -> Checked<Value<'a>> {
    let budget = FREE_VALUES + 4 * datum.len();
    let mut reader = Reader {
        bytes: Bytes(datum),
        budget,
        writer: Writer::new(schema, context, Vec::new()),
    };
    let value = reader.read(schema.root, 0)?;
    match reader.bytes.0.len() {
        0 => Ok(value),
        left => Err(Problem::new(format!(
            "{left} bytes are left over after the value"
        ))),
    }
}

struct Reader<'a> {
    bytes: Bytes<'a>,
    budget: usize,
    /// Says whether a union's value needs a tag to be encoded as it was.
    writer: Writer<'a>,
}

impl<'a> Reader<'a> {
    fn keep(&self, text: &str) -> &'a str {
        self.writer.context.arena.alloc_str(text)
    }

    fn integer(&self, value: i64) -> Value<'a> {
        Value::Number(self.keep(itoa::Buffer::new().format(value)))
    }

    fn object(&self, key: &'a str, value: Value<'a>) -> Value<'a> {
        Value::Object(self.writer.context.arena.alloc([(key, value)]))
    }

    fn base64(&self, bytes: &[u8]) -> Value<'a> {
        self.object(
            BASE64_KEY,
            Value::Text(self.keep(&BASE64_STANDARD.encode(bytes))),
        )
    }

    /// JSON has no number for NaN and infinity, so they become text.
    fn float<F: zmij::Float + Into<f64> + Copy>(&self, value: F) -> Value<'a> {
        match value.into() {
            f64::INFINITY => Value::Text("Infinity"),
            f64::NEG_INFINITY => Value::Text("-Infinity"),
            other if other.is_nan() => Value::Text("NaN"),
            _ => Value::Number(self.keep(zmij::Buffer::new().format_finite(value))),
        }
    }

    fn read(&mut self, id: TypeId, depth: usize) -> Checked<Value<'a>> {
        self.budget = self
            .budget
            .checked_sub(1)
            .ok_or_else(|| Problem::new("it claims more values than its bytes can hold"))?;
        let (ty, arena) = (&self.writer.schema[id], self.writer.context.arena);
        if depth >= limits::DEPTH && matches!(ty, Type::Record(_) | Type::Array(_) | Type::Map(_)) {
            return Err(Problem::new(format!(
                "it is nested more than {} levels deep",
                limits::DEPTH
            )));
        }
        Ok(match ty {
            Type::Null => Value::Null,
            Type::Boolean => match self.bytes.array()? {
                [byte @ (0 | 1)] => Value::bool(byte == 1),
                [byte] => return Err(Problem::new(format!("{byte} is not a boolean"))),
            },
            Type::Int => self.bytes.int().map(|value| self.integer(value))?,
            Type::Long => self.bytes.long().map(|value| self.integer(value))?,
            Type::Float => self
                .bytes
                .array()
                .map(|bytes| self.float(f32::from_le_bytes(bytes)))?,
            Type::Double => self
                .bytes
                .array()
                .map(|bytes| self.float(f64::from_le_bytes(bytes)))?,
            Type::String | Type::UuidText => Value::Text(self.bytes.text()?),
            Type::Binary(None, holds) => self
                .bytes
                .sized()
                .and_then(|bytes| self.binary(*holds, bytes))?,
            Type::Binary(Some(fixed), holds) => self
                .bytes
                .take(fixed.size)
                .and_then(|bytes| self.binary(*holds, bytes))?,
            Type::Time(clock, unit) => {
                let count = if ty.name() == "int" {
                    self.bytes.int()?
                } else {
                    self.bytes.long()?
                };
                match time::moment(*clock, *unit, count) {
                    Some(moment) => Value::Text(moment.text(arena)),
                    None => self.integer(count),
                }
            }
            Type::Enum(symbols) => Value::Text(self.pick(&symbols.symbols, "symbol")?.1),
            Type::Array(inner) => Value::List(self.blocks(|reader, index| {
                reader
                    .read(*inner, depth + 1)
                    .map_err(|problem| problem.in_item(index))
            })?),
            Type::Map(inner) => Value::Object(self.blocks(|reader, _| {
                let key = reader.bytes.text()?;
                Ok((
                    key,
                    reader
                        .read(*inner, depth + 1)
                        .map_err(|problem| problem.in_field(key))?,
                ))
            })?),
            Type::Record(record) => {
                let mut members = ArenaVec::with_capacity_in(record.fields.len(), arena);
                for field in &record.fields {
                    let value = self
                        .read(field.ty, depth + 1)
                        .map_err(|problem| problem.in_field(&field.name))?;
                    members.push((field.name.as_str(), value));
                }
                Value::Object(members.into_bump_slice())
            }
            Type::Union(branches) => self.union(id, branches, depth)?,
        })
    }

    fn union(&mut self, id: TypeId, branches: &'a [TypeId], depth: usize) -> Checked<Value<'a>> {
        let schema = self.writer.schema;
        let (position, branch) = self.pick(branches, "union branch")?;
        let value = self.read(*branch, depth)?;
        let has_no_rival = branches
            .iter()
            .all(|other| other == branch || matches!(schema[*other], Type::Null));
        let is_plain =
            matches!(value, Value::Null) || (has_no_rival && !matches!(value, Value::Object([_])));
        if is_plain || self.writer.takes_branch(id, branches, value, position) {
            return Ok(value);
        }
        // Text under the tag of a `bytes` or `fixed` would pass for Avro's JSON encoding, which means another value.
        let tagged = match (&schema[*branch], value) {
            (Type::Binary(_, BinaryKind::Bytes), Value::Text(text)) => self.base64(text.as_bytes()),
            (Type::Binary(_, holds), Value::Text(_)) if holds.is_decimal() => {
                self.object(DECIMAL_KEY, value)
            }
            _ => value,
        };
        Ok(self.object(schema[*branch].name(), tagged))
    }

    fn pick<T>(&mut self, options: &'a [T], what: &str) -> Checked<(usize, &'a T)> {
        let index = self.bytes.long()?;
        let found = usize::try_from(index)
            .ok()
            .and_then(|position| Some((position, options.get(position)?)));
        found.ok_or_else(|| Problem::new(format!("there is no {what} number {index}")))
    }

    fn blocks<T>(
        &mut self,
        mut entry: impl FnMut(&mut Self, usize) -> Checked<T>,
    ) -> Checked<&'a [T]> {
        let arena = self.writer.context.arena;
        let mut entries = Vec::new();
        loop {
            let count = self.bytes.long()?;
            if count == 0 {
                return Ok(arena.alloc_slice_fill_iter(entries));
            }
            if count < 0 {
                // The block's size in bytes, which only a reader that skips it needs.
                self.bytes.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                entries.push(entry(self, entries.len())?);
                crate::value::check_room(arena, 2 * size_of_val(entries.as_slice()))?;
            }
        }
    }

    fn binary(&self, holds: BinaryKind, bytes: &'a [u8]) -> Checked<Value<'a>> {
        let mut rest = Bytes(bytes);
        Ok(match holds {
            BinaryKind::Bytes => match str::from_utf8(bytes) {
                Ok(text) if !text.contains(|c: char| c.is_control() && !c.is_whitespace()) => {
                    Value::Text(text)
                }
                _ => self.base64(bytes),
            },
            BinaryKind::InvalidDecimal => self.base64(bytes),
            BinaryKind::Uuid => {
                let uuid = Uuid::from_slice(bytes)
                    .map_err(|_| Problem::new("a UUID does not have 16 bytes"))?;
                Value::Text(self.keep(uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())))
            }
            BinaryKind::Decimal { scale, .. } => self.decimal(bytes, scale as i64)?,
            BinaryKind::BigDecimal => self.decimal(rest.sized()?, rest.int()?)?,
            BinaryKind::Duration => {
                let mut members = DURATION_KEYS.map(|key| (key, Value::Null));
                for (_, count) in &mut members {
                    *count = self.integer(u32::from_le_bytes(rest.array()?).into());
                }
                Value::Object(self.writer.context.arena.alloc(members))
            }
        })
    }

    /// Text, because most JSON readers would round a number.
    fn decimal(&self, bytes: &[u8], scale: i64) -> Checked<Value<'a>> {
        let unscaled = BigInt::from_signed_bytes_be(bytes);
        if unscaled.bits() > 8 * limits::DIGITS as u64
            || scale.unsigned_abs() > 2 * limits::DIGITS as u64
        {
            return Err(Problem::new(format!(
                "a decimal has more than {} digits",
                limits::DIGITS
            )));
        }
        let (sign, digits) = (
            if unscaled.sign() == Sign::Minus {
                "-"
            } else {
                ""
            },
            unscaled.magnitude().to_string(),
        );
        let text = match usize::try_from(scale) {
            Ok(0) => format!("{sign}{digits}"),
            Ok(scale) => {
                let digits = format!("{digits:0>width$}", width = scale + 1);
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                format!("{sign}{whole}.{fraction}")
            }
            Err(_) => format!("{sign}{digits}e{}", -scale),
        };
        Ok(Value::Text(self.keep(&text)))
    }
}
