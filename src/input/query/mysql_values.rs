//! Writes the values of MySQL and MariaDB as those of a typed record.

use mysql_async::consts::{ColumnFlags, ColumnType};
use mysql_async::{Column, Value};
use serde::de::IgnoredAny;

use super::mysql_origins::Origin;
use super::supply::{Unreadable, identifier};
use crate::input::typed::RowWriter;
use crate::value::{Moment, NANOS_PER_DAY, NANOS_PER_SECOND};

/// The number of the character set of bytes that are not text.
const BINARY_CHARSET: u16 = 63;

/// What a column's type adds to what the driver says of each value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The driver's value says it all, as for an integer, a float or a `TIME`.
    Plain,
    Decimal,
    Bit,
    Bytes,
    Text,
    /// Text that MariaDB has computed, perhaps with a function such as `JSON_ARRAYAGG`. A document
    /// in it is a list or an object where the template wants one, and otherwise text.
    TextOrJson,
    Json,
    Set,
    Date,
    /// A wall clock, with no zone.
    Datetime,
    /// An instant. The session is in UTC.
    Timestamp,
}

impl Kind {
    pub fn of(column: &Column, origin: Origin) -> Result<Kind, Unreadable> {
        use ColumnType::*;
        let unreadable = |type_name: &str, cast: &str| Unreadable {
            type_name: type_name.to_owned(),
            cast: cast.replace("{}", &identifier(&column.name_str(), '`')),
        };
        Ok(match column.column_type() {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
            | MYSQL_TYPE_LONGLONG | MYSQL_TYPE_YEAR | MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE
            | MYSQL_TYPE_TIME | MYSQL_TYPE_NULL => Kind::Plain,
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Kind::Decimal,
            MYSQL_TYPE_BIT if origin == Origin::Table => Kind::Bit,
            MYSQL_TYPE_BIT => {
                return Err(unreadable(
                    "BIT, from outside a table",
                    "CAST({} AS UNSIGNED)",
                ));
            }
            MYSQL_TYPE_JSON => Kind::Json,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Kind::Date,
            MYSQL_TYPE_DATETIME => Kind::Datetime,
            MYSQL_TYPE_TIMESTAMP => Kind::Timestamp,
            MYSQL_TYPE_STRING
            | MYSQL_TYPE_VAR_STRING
            | MYSQL_TYPE_VARCHAR
            | MYSQL_TYPE_ENUM
            | MYSQL_TYPE_SET
            | MYSQL_TYPE_TINY_BLOB
            | MYSQL_TYPE_BLOB
            | MYSQL_TYPE_MEDIUM_BLOB
            | MYSQL_TYPE_LONG_BLOB => Kind::of_string(column, origin),
            MYSQL_TYPE_GEOMETRY => return Err(unreadable("GEOMETRY", "ST_AsText({})")),
            MYSQL_TYPE_VECTOR => return Err(unreadable("VECTOR", "VECTOR_TO_STRING({})")),
            other => return Err(unreadable(&format!("{other:?}"), "CAST({} AS CHAR)")),
        })
    }

    fn of_string(column: &Column, origin: Origin) -> Kind {
        if column.character_set() == BINARY_CHARSET {
            Kind::Bytes
        } else if column.flags().contains(ColumnFlags::SET_FLAG) {
            Kind::Set
        } else {
            match origin {
                Origin::TableJson => Kind::Json,
                Origin::Unknown { is_mariadb: true } => Kind::TextOrJson,
                Origin::Table | Origin::Unknown { .. } => Kind::Text,
            }
        }
    }

    #[inline]
    pub fn write(self, value: &Value, out: &mut RowWriter) {
        match *value {
            Value::NULL => out.null(),
            Value::Int(integer) => out.integer(integer),
            Value::UInt(integer) => out.integer(integer),
            Value::Float(float) => out.float(float),
            Value::Double(double) => out.double(double),
            Value::Bytes(ref bytes) => self.write_string(bytes, out),
            Value::Date(year, month, day, hour, minute, second, micros) => {
                let Some(days) = Moment::day_of(year.into(), month.into(), day.into()) else {
                    return out.damaged(&format!(
                        "the date {year:04}-{month:02}-{day:02} does not exist; \
                         to get null for a zero date, select IF(x = 0, NULL, x)"
                    ));
                };
                let time = nanos(hour.into(), minute, second, micros);
                out.moment(match self {
                    Kind::Date => Moment::new(Some(days), None, None),
                    Kind::Timestamp => Moment::new(Some(days), Some(time), Some(0)),
                    _ => Moment::new(Some(days), Some(time), None),
                });
            }
            Value::Time(is_negative, days, hour, minute, second, micros) => {
                // The servers allow 838 hours. The bound only keeps the sum from overflowing.
                let hours = 24 * i64::from(days.min(u16::MAX.into())) + i64::from(hour);
                let length = nanos(hours, minute, second, micros);
                let time = Moment::new(None, Some(length), None);
                // A length of time outside the day is no time of day, but a string can hold it.
                if is_negative {
                    out.text(&format!("-{time}"));
                } else if length >= NANOS_PER_DAY {
                    out.text(&time.to_string());
                } else {
                    out.moment(time);
                }
            }
        }
    }

    #[inline]
    fn write_string(self, bytes: &[u8], out: &mut RowWriter) {
        match self {
            Kind::Bytes => return out.bytes(bytes),
            Kind::Bit => {
                let add_byte = |high: u64, byte: &u8| high << 8 | u64::from(*byte);
                return out.integer(bytes.iter().fold(0, add_byte));
            }
            _ => {}
        }
        let Ok(text) = simdutf8::basic::from_utf8(bytes) else {
            return out
                .damaged("the text is not UTF-8; to get its bytes, select CAST(x AS BINARY)");
        };
        match self {
            Kind::Decimal => out.number(without_zerofill(text)),
            Kind::Json => out.json(text),
            Kind::TextOrJson if is_document(text) => out.cell(text),
            Kind::Set => {
                out.begin_list();
                for member in text.split_terminator(',') {
                    out.text(member);
                }
                out.end();
            }
            _ => out.text(text),
        }
    }
}

fn nanos(hours: i64, minute: u8, second: u8, micros: u32) -> i64 {
    let seconds = 3600 * hours + 60 * i64::from(minute) + i64::from(second);
    seconds * NANOS_PER_SECOND + 1000 * i64::from(micros)
}

fn without_zerofill(mut digits: &str) -> &str {
    while matches!(digits.as_bytes(), [b'0', b'0'..=b'9', ..]) {
        digits = &digits[1..];
    }
    digits
}

fn is_document(text: &str) -> bool {
    text.starts_with(['[', '{']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
