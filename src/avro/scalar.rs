//! Writes a value as a type that holds no other types. Nothing is changed to make it fit.

use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::binary::{write_bytes, write_long};
use super::encode::Writer;
use super::schema::{Enum, Type};
use super::{bytes, time};
use crate::value::{Checked, Context, Number, Value, is_non_finite_word};

impl<'a> Writer<'a> {
    /// Returns false, with nothing written, if the value does not fit.
    pub(super) fn write_scalar(&mut self, ty: &Type, value: Value<'a>) -> Checked<bool> {
        let context = self.context;
        let out = &mut self.out;
        match ty {
            Type::Null => return Ok(matches!(value, Value::Null | Value::Cell(""))),
            Type::Boolean => match value.boolean() {
                Some(boolean) => out.push(boolean.into()),
                None => return Ok(false),
            },
            Type::Int | Type::Long => match value.number(context)?.and_then(Number::to_i64) {
                Some(integer) if ty.has_room_for(integer) => write_long(out, integer),
                _ => return Ok(false),
            },
            Type::Float => match float_digits(value, context)?.map(str::parse::<f32>) {
                Some(Ok(float)) if float.is_finite() || is_non_finite(value) => {
                    out.extend(float.to_le_bytes())
                }
                _ => return Ok(false),
            },
            Type::Double => match float_digits(value, context)?.map(str::parse::<f64>) {
                Some(Ok(double)) if double.is_finite() || is_non_finite(value) => {
                    out.extend(double.to_le_bytes())
                }
                _ => return Ok(false),
            },
            Type::String => match value.text(context.arena) {
                Some(text) => write_bytes(out, text.as_bytes()),
                None => return Ok(false),
            },
            Type::UuidText => match hyphenated_uuid(value, context) {
                Some(text) => write_bytes(out, text.as_bytes()),
                None => return Ok(false),
            },
            Type::Enum(enumeration) => match symbol_position(enumeration, value) {
                Some(position) => write_long(out, position as i64),
                None => return Ok(false),
            },
            Type::Time(kind, unit) => match time::to_count(*kind, *unit, value, context)? {
                Some(count) => write_long(out, count),
                None => return Ok(false),
            },
            Type::Binary(None, kind) => match bytes::content(None, *kind, value, context)? {
                Some(content) => write_bytes(out, content),
                None => return Ok(false),
            },
            Type::Binary(Some(fixed), kind) => {
                match bytes::content(Some(fixed), *kind, value, context)? {
                    Some(content) if content.len() == fixed.size => out.extend_from_slice(content),
                    _ => return Ok(false),
                }
            }
            Type::Array(_) | Type::Map(_) | Type::Record(_) | Type::Union(_) => return Ok(false),
        }
        if let Type::Binary(_, kind) = ty
            && self.trials.cost.is_none()
        {
            self.avro_json.note(*kind, value, context);
        }
        Ok(true)
    }
}

/// Whether the value is a typed record's NaN or infinity, and not a number that is too large.
#[cold]
fn is_non_finite(value: Value<'_>) -> bool {
    matches!(value, Value::Number(word) if is_non_finite_word(word))
}

/// The number that a value is or spells, in the form that Rust's float parser reads.
#[inline(always)]
fn float_digits<'a>(value: Value<'a>, context: Context<'a>) -> Checked<Option<&'a str>> {
    match value {
        Value::Number(digits) => Ok(Some(digits)),
        // The usual cell is in that form already, so it is not parsed twice.
        Value::Cell(text)
            if context.conventions.knows_decimal_point() && is_short_decimal(text) =>
        {
            Ok(Some(text))
        }
        _ => {
            let number = value.approximate().number(context)?;
            Ok(number.map(|number| number.text))
        }
    }
}

#[inline]
fn is_short_decimal(text: &str) -> bool {
    text.len() < 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
}

/// A UUID with its hyphens. One that is written so keeps its letter case.
#[inline]
fn hyphenated_uuid<'a>(value: Value<'a>, context: Context<'a>) -> Option<&'a str> {
    let (Value::Text(text) | Value::Cell(text)) = value else {
        return None;
    };
    let text = text.trim();
    if is_hyphenated_uuid(text) {
        return Some(text);
    }
    let uuid = Uuid::try_parse(text).ok()?;
    let buffer = context.arena.alloc([0; Hyphenated::LENGTH]);
    Some(uuid.hyphenated().encode_lower(buffer))
}

#[inline]
fn is_hyphenated_uuid(text: &str) -> bool {
    const HYPHEN_POSITIONS: [usize; 4] = [8, 13, 18, 23];
    let Ok(bytes) = <&[u8; Hyphenated::LENGTH]>::try_from(text.as_bytes()) else {
        return false;
    };
    // A sum has no early exit, so the compiler checks many bytes at once.
    let digit_count: u8 = bytes
        .iter()
        .map(|byte| u8::from(byte.is_ascii_hexdigit()))
        .sum();
    digit_count == 32
        && HYPHEN_POSITIONS
            .iter()
            .all(|position| bytes[*position] == b'-')
}

/// The text may differ from its symbol in case and spacing, as long as it matches only one.
#[inline]
fn symbol_position(enumeration: &Enum, value: Value<'_>) -> Option<usize> {
    let (Value::Text(text) | Value::Cell(text)) = value else {
        return None;
    };
    if let Some(position) = enumeration.index.exact(text) {
        return Some(position);
    }
    // A hyphen at either end, as in the blood group `A-`, is a sign and not spacing.
    let trimmed = text.trim();
    if trimmed.starts_with('-') || trimmed.ends_with('-') {
        return None;
    }
    enumeration.index.find(text)
}
