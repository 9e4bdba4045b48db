//! Reads a datum into the plain forms that the encoder takes, so that encoding the result gives the
//! same bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use num_bigint::{BigInt, Sign};
use uuid::Uuid;

use super::binary::Cursor;
use super::bytes::{BASE64_KEY, DECIMAL_KEY, DURATION_KEYS, has_avro_json_reading};
use super::encode::Writer;
use super::scalar::is_hyphenated_uuid;
use super::schema::{BinaryKind, Record, Schema, TimeKind, Type, TypeId};
use super::time;
use crate::limits;
use crate::value::{
    Checked, Context, Moment, Problem, Value, check_room, non_finite_word, with_point,
};

/// A datum may hold this many values, and [`VALUES_PER_BYTE`] more for each of its bytes. A null
/// takes no bytes, so a short datum could otherwise claim an endless list.
const FREE_VALUES: usize = 1_000_000;
const VALUES_PER_BYTE: usize = 4;
/// A block's count may be false, so room is made in advance for at most this many entries.
const RESERVED_ENTRIES: u64 = 256;

/// Reads the whole of `datum`.
pub(crate) fn decode<'a>(
    schema: &'a Schema,
    datum: &'a [u8],
    context: Context<'a>,
) -> Checked<Value<'a>> {
    let mut reader = Reader::new(schema, datum, context);
    let value = reader.read_whole()?;
    if !reader.has_union_tag || reader.binary_texts == 0 {
        return Ok(value);
    }
    // With a union tag, the value would pass for Avro's JSON encoding.
    let mut reader = Reader::new(schema, datum, context);
    reader.is_explicit = true;
    reader.read_whole()
}

/// The same with bytes, decimals, times and NaN as values of their own kinds, and not as text.
pub(crate) fn decode_typed<'a>(
    schema: &'a Schema,
    datum: &'a [u8],
    context: Context<'a>,
) -> Checked<Value<'a>> {
    let mut reader = Reader::new(schema, datum, context);
    reader.is_typed = true;
    reader.read_whole()
}

struct Reader<'a> {
    schema: &'a Schema,
    arena: &'a Bump,
    cursor: Cursor<'a>,
    values_left: usize,
    /// Says whether a union's value needs a tag in order to be encoded as the same branch.
    writer: Writer<'a>,
    has_union_tag: bool,
    /// How many values of a `bytes` or a `fixed` have been given as text.
    binary_texts: usize,
    /// Text that means something else in Avro's JSON encoding is given as an object instead.
    is_explicit: bool,
    /// How many values have been read that the encoder may refuse, such as NaN.
    doubtful_values: usize,
    is_typed: bool,
}

impl<'a> Reader<'a> {
    fn new(schema: &'a Schema, datum: &'a [u8], context: Context<'a>) -> Self {
        Reader {
            schema,
            arena: context.arena,
            cursor: Cursor::new(datum),
            values_left: FREE_VALUES + VALUES_PER_BYTE * datum.len(),
            writer: Writer::new(schema, context, Vec::new()),
            has_union_tag: false,
            binary_texts: 0,
            is_explicit: false,
            doubtful_values: 0,
            is_typed: false,
        }
    }

    fn read_whole(&mut self) -> Checked<Value<'a>> {
        let value = self.read(self.schema.root, 0)?;
        match self.cursor.remaining() {
            0 => Ok(value),
            left => Err(Problem::new(format!(
                "{left} bytes are left over after the value"
            ))),
        }
    }

    #[inline(never)]
    fn binary(&mut self, kind: BinaryKind, size: Option<usize>) -> Checked<Value<'a>> {
        let bytes = match size {
            Some(size) => self.cursor.take(size)?,
            None => self.cursor.bytes()?,
        };
        self.doubtful_values += 1;
        if self.is_typed {
            return Ok(typed_binary(kind, bytes, self.arena));
        }
        let value = binary(kind, bytes, self.arena)?;
        let Value::Text(text) = value else {
            return Ok(value);
        };
        self.binary_texts += 1;
        if self.is_explicit && has_avro_json_reading(kind, text) {
            return Ok(explicit(kind, text, self.arena));
        }
        Ok(value)
    }

    /// It is inlined, so that a scalar costs no call of a large function.
    #[inline(always)]
    fn read(&mut self, id: TypeId, depth: usize) -> Checked<Value<'a>> {
        let ty = &self.schema[id];
        self.count_value(ty, depth)?;
        let arena = self.arena;
        Ok(match ty {
            Type::Null => Value::Null,
            Type::Boolean => match self.cursor.take_array()? {
                [0] => Value::bool(false),
                [1] => Value::bool(true),
                [byte] => return Err(Problem::new(format!("{byte} is not a boolean"))),
            },
            Type::Int => integer(self.cursor.int()?, arena),
            Type::Long => integer(self.cursor.long()?, arena),
            Type::Float => {
                let number = self.cursor.float()?;
                self.float(number)
            }
            Type::Double => {
                let number = self.cursor.double()?;
                self.float(number)
            }
            Type::String => Value::Text(self.cursor.string()?),
            Type::UuidText => {
                let text = self.cursor.string()?;
                if !is_hyphenated_uuid(text) {
                    self.doubtful_values += 1;
                }
                Value::Text(text)
            }
            Type::Binary(fixed, kind) => {
                self.binary(*kind, fixed.as_ref().map(|fixed| fixed.size))?
            }
            Type::Time(kind, unit) => self.time(ty, *kind, *unit)?,
            Type::Enum(enumeration) => {
                let symbols = &enumeration.symbols;
                Value::Text(&symbols[self.cursor.position(symbols.len(), "symbol")?])
            }
            Type::Array(item_type) => self.array(*item_type, depth)?,
            Type::Map(value_type) => self.map(*value_type, depth)?,
            Type::Record(record) => self.record(record, depth)?,
            Type::Union(branches) => self.union(id, branches, depth)?,
        })
    }

    #[inline(never)]
    fn float<F: zmij::Float + Into<f64> + Copy>(&mut self, number: F) -> Value<'a> {
        if !number.into().is_finite() {
            self.doubtful_values += 1;
        }
        let value = float(number, self.arena);
        if self.is_typed {
            as_number(value)
        } else {
            value
        }
    }

    #[inline(never)]
    fn time(&mut self, ty: &Type, kind: TimeKind, unit: i64) -> Checked<Value<'a>> {
        let count = if ty.is_stored_as_int() {
            self.cursor.int()?
        } else {
            self.cursor.long()?
        };
        let moment = time::from_count(kind, unit, count);
        if moment.is_none() {
            self.doubtful_values += 1;
        }
        Ok(match moment {
            _ if self.is_typed => typed_integer(ty, count, self.arena),
            Some(moment) => Value::Text(moment.text(self.arena)),
            None => integer(count, self.arena),
        })
    }

    /// Counts the next value against the limits on the number of values and on their depth.
    #[inline(always)]
    fn count_value(&mut self, ty: &Type, depth: usize) -> Checked<()> {
        if self.values_left == 0 {
            return Err(Problem::new(
                "it claims more values than its bytes can hold",
            ));
        }
        self.values_left -= 1;
        if depth >= limits::DEPTH && ty.is_container() {
            return Err(too_deep());
        }
        Ok(())
    }

    #[inline(never)]
    fn array(&mut self, item_type: TypeId, depth: usize) -> Checked<Value<'a>> {
        let items = self.entries(|reader, index| {
            let item = reader.read(item_type, depth + 1);
            item.map_err(|problem| problem.in_item(index))
        })?;
        Ok(Value::List(items))
    }

    #[inline(never)]
    fn map(&mut self, value_type: TypeId, depth: usize) -> Checked<Value<'a>> {
        let members = self.entries(|reader, _| {
            let key = reader.cursor.string()?;
            match reader.read(value_type, depth + 1) {
                Ok(value) => Ok((key, value)),
                Err(problem) => Err(problem.in_field(key)),
            }
        })?;
        Ok(Value::Object(members))
    }

    /// Reads every block of an array or a map. `read_entry` is given the index of each entry.
    fn entries<T>(
        &mut self,
        mut read_entry: impl FnMut(&mut Self, usize) -> Checked<T>,
    ) -> Checked<&'a [T]> {
        let mut entries = Vec::new();
        loop {
            let count = self.cursor.block_length()?;
            if count == 0 {
                return Ok(self.arena.alloc_slice_fill_iter(entries));
            }
            entries.reserve(count.min(RESERVED_ENTRIES) as usize);
            for _ in 0..count {
                entries.push(read_entry(self, entries.len())?);
                // The entries take their room twice when they are copied into the arena.
                check_room(self.arena, 2 * size_of_val(entries.as_slice()))?;
            }
        }
    }

    #[inline(never)]
    fn record(&mut self, record: &'a Record, depth: usize) -> Checked<Value<'a>> {
        let mut members = ArenaVec::with_capacity_in(record.fields.len(), self.arena);
        for field in &record.fields {
            match self.read(field.ty, depth + 1) {
                Ok(value) => members.push((field.name.as_str(), value)),
                Err(problem) => return Err(problem.in_field(&field.name)),
            }
        }
        Ok(Value::Object(members.into_bump_slice()))
    }

    /// The value is given a tag only if the encoder would take another branch without one.
    #[inline(never)]
    fn union(&mut self, id: TypeId, branches: &'a [TypeId], depth: usize) -> Checked<Value<'a>> {
        let schema = self.schema;
        let position = self.cursor.position(branches.len(), "union branch")?;
        let branch = branches[position];
        let doubtful_before = self.doubtful_values;
        let value = self.read(branch, depth)?;
        let is_known = match value {
            Value::Null => true,
            Value::Object([_, _, ..]) => {
                let is_sure_to_fit = self.doubtful_values == doubtful_before;
                is_sure_to_fit && schema.shortcuts(id, branches).has_own_key(position)
            }
            _ => schema.shortcuts(id, branches).nearest(value) == Some(position),
        };
        if is_known {
            return Ok(value);
        }
        Ok(self.tag_if_needed(id, branches, position, value))
    }

    #[inline(never)]
    fn tag_if_needed(
        &mut self,
        id: TypeId,
        branches: &'a [TypeId],
        position: usize,
        value: Value<'a>,
    ) -> Value<'a> {
        let schema = self.schema;
        let branch = branches[position];
        let is_rival = |other: &TypeId| *other != branch && !matches!(schema[*other], Type::Null);
        let looks_tagged = matches!(value, Value::Object([_]));
        let may_be_mistaken = looks_tagged || branches.iter().any(is_rival);
        if !may_be_mistaken || self.writer.takes_branch(id, branches, value, position) {
            return value;
        }

        // Text under the tag of a `bytes` or a `fixed` would pass for Avro's JSON encoding, in
        // which it means another value.
        let content = match (&schema[branch], value) {
            (Type::Binary(_, kind), Value::Text(text)) if !self.is_typed => {
                self.binary_texts -= 1;
                explicit(*kind, text, self.arena)
            }
            _ => value,
        };
        self.has_union_tag = true;
        under_key(schema[branch].name(), content, self.arena)
    }
}

#[cold]
fn too_deep() -> Problem {
    let most = limits::DEPTH;
    Problem::new(format!("it is nested more than {most} levels deep"))
}

/// Bytes or a decimal in the form that cannot be mistaken for Avro's JSON encoding.
fn explicit<'a>(kind: BinaryKind, text: &'a str, arena: &'a Bump) -> Value<'a> {
    match kind {
        BinaryKind::Bytes => base64(text.as_bytes(), arena),
        _ if kind.is_decimal() => under_key(DECIMAL_KEY, Value::Text(text), arena),
        _ => Value::Text(text),
    }
}

#[inline(never)]
fn integer(value: i64, arena: &Bump) -> Value<'_> {
    Value::Number(arena.alloc_str(itoa::Buffer::new().format(value)))
}

/// JSON has no number for NaN and infinity, so they become text.
pub(super) fn float<F: zmij::Float + Into<f64> + Copy>(value: F, arena: &Bump) -> Value<'_> {
    match non_finite_word(value.into()) {
        Some(word) => Value::Text(word),
        None => Value::Number(arena.alloc_str(zmij::Buffer::new().format_finite(value))),
    }
}

/// An object with one member.
pub(super) fn under_key<'a>(key: &'a str, value: Value<'a>, arena: &'a Bump) -> Value<'a> {
    Value::Object(arena.alloc([(key, value)]))
}

fn base64<'a>(bytes: &[u8], arena: &'a Bump) -> Value<'a> {
    let text = arena.alloc_str(&BASE64_STANDARD.encode(bytes));
    under_key(BASE64_KEY, Value::Text(text), arena)
}

/// The value of the content of a `bytes` or a `fixed`.
fn binary<'a>(kind: BinaryKind, bytes: &'a [u8], arena: &'a Bump) -> Checked<Value<'a>> {
    let mut cursor = Cursor::new(bytes);
    Ok(match kind {
        BinaryKind::Bytes => match str::from_utf8(bytes) {
            Ok(text) if is_printable(text) => Value::Text(text),
            _ => base64(bytes, arena),
        },
        BinaryKind::InvalidDecimal => base64(bytes, arena),
        BinaryKind::Uuid => {
            let Ok(uuid) = Uuid::from_slice(bytes) else {
                return Err(Problem::new("a UUID does not have 16 bytes"));
            };
            let mut buffer = Uuid::encode_buffer();
            Value::Text(arena.alloc_str(uuid.hyphenated().encode_lower(&mut buffer)))
        }
        BinaryKind::Decimal { scale, .. } => decimal(bytes, scale as i64, arena)?,
        BinaryKind::BigDecimal => {
            let unscaled = cursor.bytes()?;
            let scale = cursor.int()?;
            decimal(unscaled, scale, arena)?
        }
        BinaryKind::Duration => {
            let mut members = DURATION_KEYS.map(|key| (key, Value::Null));
            for (_, value) in &mut members {
                let count = u32::from_le_bytes(cursor.take_array()?);
                *value = integer(count.into(), arena);
            }
            Value::Object(arena.alloc(members))
        }
    })
}

fn is_printable(text: &str) -> bool {
    text.chars().all(|c| !c.is_control() || c.is_whitespace())
}

/// A decimal becomes text, because most JSON readers would round a number.
fn decimal<'a>(unscaled: &[u8], scale: i64, arena: &'a Bump) -> Checked<Value<'a>> {
    if let Some(small) = small_integer(unscaled)
        && let Ok(places @ ..=limits::DIGITS) = usize::try_from(scale)
    {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(small.unsigned_abs());
        return Ok(Value::Text(with_point(
            small.cmp(&0),
            digits,
            places,
            arena,
        )));
    }
    let unscaled = BigInt::from_signed_bytes_be(unscaled);
    let most = limits::DIGITS as u64;
    if unscaled.bits() > 8 * most || scale.unsigned_abs() > 2 * most {
        return Err(Problem::new(format!(
            "a decimal has more than {most} digits"
        )));
    }
    let Ok(places) = usize::try_from(scale) else {
        return Ok(Value::Text(
            arena.alloc_str(&format!("{unscaled}e{}", -scale)),
        ));
    };
    let digits = unscaled.magnitude().to_string();
    let sign = unscaled.sign().cmp(&Sign::NoSign);
    Ok(Value::Text(with_point(sign, &digits, places, arena)))
}

/// A big-endian integer in two's complement, if it has from 1 to 16 bytes.
fn small_integer(bytes: &[u8]) -> Option<i128> {
    let (first, rest) = bytes.split_first()?;
    if bytes.len() > size_of::<i128>() {
        return None;
    }
    let append = |sum: i128, byte: &u8| sum << 8 | i128::from(*byte);
    Some(rest.iter().fold(first.cast_signed().into(), append))
}

/// The typed value of an `int` or a `long`, which may be a time.
pub(super) fn typed_integer<'a>(ty: &Type, count: i64, arena: &'a Bump) -> Value<'a> {
    let Type::Time(kind, unit) = ty else {
        return integer(count, arena);
    };
    match time::from_count(*kind, *unit, count) {
        Some(moment) => Value::Time(arena.alloc(Moment {
            is_typed: true,
            ..moment
        })),
        None => Value::Damaged(arena.alloc_str(&format!("the count {count} is no time of day"))),
    }
}

/// The typed value of the content of a `bytes` or a `fixed`.
pub(super) fn typed_binary<'a>(kind: BinaryKind, bytes: &'a [u8], arena: &'a Bump) -> Value<'a> {
    if matches!(kind, BinaryKind::Bytes | BinaryKind::InvalidDecimal) {
        return Value::Bytes(bytes);
    }
    match binary(kind, bytes, arena) {
        Ok(digits) if kind.is_decimal() => as_number(digits),
        Ok(value) => value,
        Err(problem) => Value::Damaged(arena.alloc_str(&problem.to_string())),
    }
}

/// A decimal and NaN are given as text for JSON's sake. In a typed value they stay numbers.
pub(super) fn as_number(value: Value<'_>) -> Value<'_> {
    match value {
        Value::Text(digits) => Value::Number(digits),
        other => other,
    }
}
