//! Writes a value as a type that holds no other types. Nothing is changed to make it fit.

use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::binary::{write_bytes, write_long};
use super::encode::Writer;
use super::schema::{BinaryKind, Enum, Fixed, TimeKind, Type};
use super::{bytes, time};
use crate::value::{Checked, Context, Value, is_non_finite_word};

impl<'a> Writer<'a> {
    /// Returns false, with nothing written, if the value does not fit.
    ///
    /// Only the choice by type is inlined. Each longer job is a function of its own, so that it
    /// does not pay for the registers and the stack that the others need.
    #[inline(always)]
    pub(super) fn write_scalar(&mut self, ty: &Type, value: Value<'a>) -> Checked<bool> {
        match ty {
            Type::Null => Ok(matches!(value, Value::Null | Value::Cell(""))),
            Type::Boolean => Ok(self.write_boolean(value)),
            Type::Int | Type::Long => self.write_integer(ty, value),
            Type::Float => self.write_float(value),
            Type::Double => self.write_double(value),
            Type::String => Ok(self.write_text(value.text(self.context.arena))),
            Type::UuidText => Ok(self.write_uuid(value)),
            Type::Enum(enumeration) => Ok(self.write_symbol(enumeration, value)),
            Type::Time(kind, unit) => self.write_time(*kind, *unit, value),
            Type::Binary(fixed, kind) => self.write_binary(fixed.as_ref(), *kind, value),
            Type::Array(_) | Type::Map(_) | Type::Record(_) | Type::Union(_) => Ok(false),
        }
    }

    #[inline(never)]
    fn write_boolean(&mut self, value: Value<'a>) -> bool {
        let Some(boolean) = value.boolean() else {
            return false;
        };
        self.out.push(boolean.into());
        true
    }

    #[inline(never)]
    fn write_integer(&mut self, ty: &Type, value: Value<'a>) -> Checked<bool> {
        match value.integer(self.context)? {
            Some(integer) if ty.has_room_for(integer) => write_long(&mut self.out, integer),
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline(never)]
    fn write_float(&mut self, value: Value<'a>) -> Checked<bool> {
        match float_digits(value, self.context)?.map(str::parse::<f32>) {
            Some(Ok(float)) if float.is_finite() || is_non_finite(value) => {
                self.out.extend_from_slice(&float.to_le_bytes());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline(never)]
    fn write_double(&mut self, value: Value<'a>) -> Checked<bool> {
        match float_digits(value, self.context)?.map(str::parse::<f64>) {
            Some(Ok(double)) if double.is_finite() || is_non_finite(value) => {
                self.out.extend_from_slice(&double.to_le_bytes());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    #[inline]
    fn write_text(&mut self, text: Option<&str>) -> bool {
        let Some(text) = text else {
            return false;
        };
        write_bytes(&mut self.out, text.as_bytes());
        true
    }

    #[inline(never)]
    fn write_uuid(&mut self, value: Value<'a>) -> bool {
        self.write_text(hyphenated_uuid(value, self.context))
    }

    #[inline(never)]
    fn write_symbol(&mut self, enumeration: &Enum, value: Value<'a>) -> bool {
        let (Value::Text(text) | Value::Cell(text)) = value else {
            return false;
        };
        let exact = enumeration.index.exact(text);
        let Some(position) = exact.or_else(|| respelled_symbol(enumeration, text)) else {
            return false;
        };
        write_long(&mut self.out, position as i64);
        true
    }

    #[inline(never)]
    fn write_time(&mut self, kind: TimeKind, unit: i64, value: Value<'a>) -> Checked<bool> {
        let Some(count) = time::to_count(kind, unit, value, self.context)? else {
            return Ok(false);
        };
        write_long(&mut self.out, count);
        Ok(true)
    }

    #[inline(never)]
    fn write_binary(
        &mut self,
        fixed: Option<&Fixed>,
        kind: BinaryKind,
        value: Value<'a>,
    ) -> Checked<bool> {
        match (bytes::content(fixed, kind, value, self.context)?, fixed) {
            (Some(content), None) => write_bytes(&mut self.out, content),
            (Some(content), Some(fixed)) if content.len() == fixed.size => {
                self.out.extend_from_slice(content);
            }
            _ => return Ok(false),
        }
        if self.trials.cost.is_none() {
            self.avro_json.note(kind, value, self.context);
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
        _ => spelled_digits(value, context),
    }
}

#[inline(never)]
fn spelled_digits<'a>(value: Value<'a>, context: Context<'a>) -> Checked<Option<&'a str>> {
    let number = value.approximate().number(context)?;
    Ok(number.map(|number| number.text))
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
    let text = if text.len() > Hyphenated::LENGTH {
        text.trim()
    } else {
        text
    };
    if is_hyphenated_uuid(text) {
        return Some(text);
    }
    let uuid = Uuid::try_parse(text.trim()).ok()?;
    let buffer = context.arena.alloc([0; Hyphenated::LENGTH]);
    Some(uuid.hyphenated().encode_lower(buffer))
}

#[inline]
pub(super) fn is_hyphenated_uuid(text: &str) -> bool {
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
#[inline(never)]
fn respelled_symbol(enumeration: &Enum, text: &str) -> Option<usize> {
    // A hyphen at either end, as in the blood group `A-`, is a sign and not spacing.
    let trimmed = text.trim();
    if trimmed.starts_with('-') || trimmed.ends_with('-') {
        return None;
    }
    enumeration.index.find(text)
}
