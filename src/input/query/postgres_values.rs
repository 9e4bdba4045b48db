//! Writes PostgreSQL's binary values as those of a typed record.
//!
//! The driver's own conversions are not used: they have no exact decimal, no infinite time, and no
//! array whose type is known only at run time. Here `None` means that the bytes are malformed.

use tokio_postgres::types::{self, Type};
use uuid::Uuid;

use super::postgres_numeric;
use crate::input::typed::RowWriter;
use crate::value::{Moment, NANOS_PER_DAY};

/// PostgreSQL counts from the start of 2000, which is this many days after that of 1970.
const EPOCH_DAYS: i64 = 10_957;
const NANOS_PER_MICRO: i64 = 1000;
const MICROS_PER_DAY: i64 = NANOS_PER_DAY / NANOS_PER_MICRO;
/// PostgreSQL allows no more.
const MAX_DIMENSIONS: usize = 6;
const INFINITE_TIME: &str =
    "the time is infinite; select it as CASE WHEN isfinite(x) THEN x END to get null";

/// How the values of a type are read.
pub(super) enum Kind {
    Boolean,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Text,
    Bytes,
    Uuid,
    Json,
    Jsonb,
    Date,
    Time,
    TimeWithZone,
    Timestamp,
    TimestampWithZone,
    Interval,
    Hstore,
    Array(Box<Kind>),
    Composite(Vec<Field>),
}

pub(super) struct Field {
    name: String,
    kind: Kind,
}

impl Kind {
    /// Gives `None` for a type that cannot be read.
    pub fn of(ty: &Type) -> Option<Kind> {
        match ty.kind() {
            types::Kind::Simple | types::Kind::Pseudo => Kind::of_scalar(ty),
            types::Kind::Enum(_) => Some(Kind::Text),
            types::Kind::Domain(base) => Kind::of(base),
            types::Kind::Array(item) => Some(Kind::Array(Box::new(Kind::of(item)?))),
            types::Kind::Composite(declared) => {
                let mut fields = Vec::new();
                for field in declared {
                    fields.push(Field {
                        name: field.name().to_owned(),
                        kind: Kind::of(field.type_())?,
                    });
                }
                Some(Kind::Composite(fields))
            }
            _ => None,
        }
    }

    fn of_scalar(ty: &Type) -> Option<Kind> {
        Some(match *ty {
            Type::BOOL => Kind::Boolean,
            Type::INT2 => Kind::Int2,
            Type::INT4 => Kind::Int4,
            Type::INT8 => Kind::Int8,
            Type::OID => Kind::Oid,
            Type::FLOAT4 => Kind::Float4,
            Type::FLOAT8 => Kind::Float8,
            Type::NUMERIC => Kind::Numeric,
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::XML | Type::UNKNOWN => {
                Kind::Text
            }
            Type::BYTEA => Kind::Bytes,
            Type::UUID => Kind::Uuid,
            Type::JSON => Kind::Json,
            Type::JSONB => Kind::Jsonb,
            Type::DATE => Kind::Date,
            Type::TIME => Kind::Time,
            Type::TIMETZ => Kind::TimeWithZone,
            Type::TIMESTAMP => Kind::Timestamp,
            Type::TIMESTAMPTZ => Kind::TimestampWithZone,
            Type::INTERVAL => Kind::Interval,
            // An extension's types have no fixed numbers.
            _ if ty.name() == "citext" => Kind::Text,
            _ if ty.name() == "hstore" => Kind::Hstore,
            _ => return None,
        })
    }

    /// Writes one value. NULL has no bytes.
    pub fn write(&self, bytes: Option<&[u8]>, out: &mut RowWriter) -> Option<()> {
        let Some(bytes) = bytes else {
            out.null();
            return Some(());
        };
        let mut wire = Wire(bytes);
        match self {
            Kind::Boolean => out.boolean(wire.take()? != [0]),
            Kind::Int2 => out.integer(i16::from_be_bytes(wire.take()?)),
            Kind::Int4 => out.integer(wire.int4()?),
            Kind::Int8 => out.integer(wire.int8()?),
            Kind::Oid => out.integer(u32::from_be_bytes(wire.take()?)),
            Kind::Float4 => out.float(f32::from_be_bytes(wire.take()?)),
            Kind::Float8 => out.double(f64::from_be_bytes(wire.take()?)),
            Kind::Numeric => out.number(&postgres_numeric::digits(bytes)?),
            Kind::Text => out.text(utf8(bytes)?),
            Kind::Bytes => out.bytes(bytes),
            Kind::Uuid => {
                let uuid = Uuid::from_bytes(wire.take()?).hyphenated();
                out.text(uuid.encode_lower(&mut Uuid::encode_buffer()));
            }
            Kind::Json => out.json(utf8(bytes)?),
            // The first byte is the version of the format.
            Kind::Jsonb => out.json(utf8(bytes.strip_prefix(&[1])?)?),
            Kind::Date => write_date(wire.int4()?, out),
            Kind::Time => write_time(wire.int8()?, None, out)?,
            Kind::TimeWithZone => {
                let micros = wire.int8()?;
                let seconds_west = wire.int4()?;
                write_time(micros, Some(seconds_west.checked_neg()?), out)?;
            }
            Kind::Timestamp => write_timestamp(wire.int8()?, None, out),
            Kind::TimestampWithZone => write_timestamp(wire.int8()?, Some(0), out),
            Kind::Interval => write_interval(wire, out)?,
            Kind::Hstore => write_hstore(wire, out)?,
            Kind::Array(item) => write_array(item, wire, out)?,
            Kind::Composite(fields) => write_composite(fields, wire, out)?,
        }
        Some(())
    }
}

/// The bytes of a value that have not been read yet.
struct Wire<'a>(&'a [u8]);

impl<'a> Wire<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn int4(&mut self) -> Option<i32> {
        self.take().map(i32::from_be_bytes)
    }

    fn int8(&mut self) -> Option<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn count(&mut self) -> Option<usize> {
        self.int4()?.try_into().ok()
    }

    /// Writes a value inside another. Its length comes first, and is negative for NULL.
    fn write_inner(&mut self, kind: &Kind, out: &mut RowWriter) -> Option<()> {
        match usize::try_from(self.int4()?) {
            Ok(length) => kind.write(Some(self.0.split_off(..length)?), out),
            Err(_) => kind.write(None, out),
        }
    }

    fn text(&mut self) -> Option<&'a str> {
        let length = self.count()?;
        utf8(self.0.split_off(..length)?)
    }
}

fn utf8(bytes: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(bytes).ok()
}

fn write_date(days: i32, out: &mut RowWriter) {
    match days {
        i32::MIN | i32::MAX => out.damaged(INFINITE_TIME),
        _ => out.moment(Moment::new(Some(i64::from(days) + EPOCH_DAYS), None, None)),
    }
}

fn write_timestamp(micros: i64, offset: Option<i32>, out: &mut RowWriter) {
    if matches!(micros, i64::MIN | i64::MAX) {
        return out.damaged(INFINITE_TIME);
    }
    let day = micros.div_euclid(MICROS_PER_DAY) + EPOCH_DAYS;
    let nanos = micros.rem_euclid(MICROS_PER_DAY) * NANOS_PER_MICRO;
    out.moment(Moment::new(Some(day), Some(nanos), offset));
}

fn write_time(micros: i64, offset: Option<i32>, out: &mut RowWriter) -> Option<()> {
    if !(0..=MICROS_PER_DAY).contains(&micros) {
        return None;
    }
    let time = Moment::new(None, Some(micros * NANOS_PER_MICRO), offset);
    if offset.is_some_and(|seconds| seconds % 60 != 0) {
        out.damaged("the time's offset is not in whole minutes; select it as x::text");
    } else if micros == MICROS_PER_DAY {
        // 24:00:00 is no time of day for Avro, but a string can hold it.
        out.text(&time.to_string());
    } else {
        out.moment(time);
    }
    Some(())
}

/// Gives the parts of an Avro duration. A part of a millisecond is kept as decimals.
fn write_interval(mut wire: Wire<'_>, out: &mut RowWriter) -> Option<()> {
    let micros = wire.int8()?;
    let days = wire.int4()?;
    let months = wire.int4()?;
    // From version 17, an interval can be infinite.
    if matches!(months, i32::MIN | i32::MAX) && days == months {
        out.damaged(INFINITE_TIME);
        return Some(());
    }
    out.begin_object();
    out.key("months");
    out.integer(months);
    out.key("days");
    out.integer(days);
    out.key("millis");
    if micros % 1000 == 0 {
        out.integer(micros / 1000);
    } else {
        let sign = if micros < 0 { "-" } else { "" };
        let size = micros.unsigned_abs();
        out.number(&format!("{sign}{}.{:03}", size / 1000, size % 1000));
    }
    out.end();
    Some(())
}

fn write_hstore(mut wire: Wire<'_>, out: &mut RowWriter) -> Option<()> {
    out.begin_object();
    for _ in 0..wire.count()? {
        out.key(wire.text()?);
        wire.write_inner(&Kind::Text, out)?;
    }
    out.end();
    Some(())
}

fn write_composite(fields: &[Field], mut wire: Wire<'_>, out: &mut RowWriter) -> Option<()> {
    if wire.count()? != fields.len() {
        return None;
    }
    out.begin_object();
    for field in fields {
        let _type = wire.int4()?;
        out.key(&field.name);
        wire.write_inner(&field.kind, out)?;
    }
    out.end();
    Some(())
}

/// An array of several dimensions is a list of lists. An empty array has no dimension.
fn write_array(item: &Kind, mut wire: Wire<'_>, out: &mut RowWriter) -> Option<()> {
    let dimension_count = wire.count()?;
    let _has_nulls = wire.int4()?;
    let _item_type = wire.int4()?;
    let mut lengths = [0; MAX_DIMENSIONS];
    for length in lengths.get_mut(..dimension_count)? {
        *length = wire.count()?;
        let _lower_bound = wire.int4()?;
    }
    write_items(item, &lengths[..dimension_count.max(1)], &mut wire, out)
}

fn write_items(
    item: &Kind,
    lengths: &[usize],
    wire: &mut Wire<'_>,
    out: &mut RowWriter,
) -> Option<()> {
    let Some((length, inner_lengths)) = lengths.split_first() else {
        return wire.write_inner(item, out);
    };
    out.begin_list();
    for _ in 0..*length {
        write_items(item, inner_lengths, wire, out)?;
    }
    out.end();
    Some(())
}
