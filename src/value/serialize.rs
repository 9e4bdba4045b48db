//! Turns a caller's `Serialize` into a JSON record without losing anything on the way.
//!
//! serde_json writes NaN and infinity as null, which a nullable field would accept, and writes
//! bytes as a list of numbers.

use std::{fmt, io};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, ser};

use super::{Checked, Problem};

/// Replaces `json` with the record. On a problem, `json` holds what could be written.
pub(crate) fn to_json<T: Serialize + ?Sized>(record: &T, json: &mut Vec<u8>) -> Checked<()> {
    json.clear();
    let mut wrote_null = false;
    let mut serializer = serde_json::Serializer::with_formatter(
        &mut *json,
        Format {
            wrote_null: &mut wrote_null,
        },
    );
    record
        .serialize(&mut serializer)
        .map_err(|error| Problem::new(format!("it cannot be serialized: {error}")))?;
    // A float that is not finite is written as null, so only then is a second pass needed.
    if wrote_null {
        record.serialize(FloatCheck).map_err(|refusal| refusal.0)?;
    }
    Ok(())
}

struct Format<'a> {
    wrote_null: &'a mut bool,
}

impl serde_json::ser::Formatter for Format<'_> {
    fn write_null<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        *self.wrote_null = true;
        writer.write_all(b"null")
    }

    fn write_byte_array<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        value: &[u8],
    ) -> io::Result<()> {
        write!(
            writer,
            r#"{{"$base64":"{}"}}"#,
            BASE64_STANDARD.encode(value)
        )
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(Problem);

impl ser::Error for Refusal {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Refusal(Problem::new(message.to_string()))
    }
}

type Walked = Result<(), Refusal>;

/// A serializer that writes nothing and fails at the first float that is not finite.
struct FloatCheck;

/// The items of a list or the members of an object, as `FloatCheck` walks them.
#[derive(Default)]
struct Parts {
    index: usize,
    key: Vec<u8>,
}

impl Parts {
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        self.index += 1;
        value
            .serialize(FloatCheck)
            .map_err(|refusal| Refusal(refusal.0.in_item(self.index - 1)))
    }
}

fn field<T: Serialize + ?Sized>(name: &str, value: &T) -> Walked {
    value
        .serialize(FloatCheck)
        .map_err(|refusal| Refusal(refusal.0.in_field(name)))
}

/// Implements the serializer's methods for the kinds of value that hold no float.
macro_rules! accept {
    ($output:ty: $($method:ident($($parameter:ty),*))+) => {
        $(fn $method(self $(, _: $parameter)*) -> Result<$output, Refusal> {
            Ok(<$output>::default())
        })+
    };
}

impl ser::Serializer for FloatCheck {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    accept! { ():
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
        serialize_none() serialize_unit() serialize_unit_struct(&str)
        serialize_unit_variant(&str, u32, &str)
    }

    accept! { Parts:
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
    }

    fn serialize_f32(self, value: f32) -> Walked {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Walked {
        if value.is_finite() {
            Ok(())
        } else {
            Err(ser::Error::custom(format!(
                "expected a finite number, got {value}"
            )))
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Walked {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Walked {
        field(variant, value)
    }

    fn collect_str<T: fmt::Display + ?Sized>(self, _: &T) -> Walked {
        Ok(())
    }
}

/// Implements one of serde's traits for a kind of list, whose items have no names.
macro_rules! check_items {
    ($kind:ident, $method:ident) => {
        impl ser::$kind for Parts {
            type Ok = ();
            type Error = Refusal;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
                self.item(value)
            }

            fn end(self) -> Walked {
                Ok(())
            }
        }
    };
}

check_items!(SerializeSeq, serialize_element);
check_items!(SerializeTuple, serialize_element);
check_items!(SerializeTupleStruct, serialize_field);
check_items!(SerializeTupleVariant, serialize_field);

/// Implements one of serde's traits for a kind of struct.
macro_rules! check_fields {
    ($kind:ident) => {
        impl ser::$kind for Parts {
            type Ok = ();
            type Error = Refusal;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Walked {
                field(name, value)
            }

            fn end(self) -> Walked {
                Ok(())
            }
        }
    };
}

check_fields!(SerializeStruct);
check_fields!(SerializeStructVariant);

impl ser::SerializeMap for Parts {
    type Ok = ();
    type Error = Refusal;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Walked {
        self.key.clear();
        serde_json::to_writer(&mut self.key, key).map_err(ser::Error::custom)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        field(String::from_utf8_lossy(&self.key).trim_matches('"'), value)
    }

    fn end(self) -> Walked {
        Ok(())
    }
}
