//! Writes a value as a type that holds no other types. Nothing is changed to make it fit.

use uuid::Uuid;

use super::binary::{write_bytes, write_long};
use super::encode::Writer;
use super::schema::{Enum, Type};
use super::{bytes, time};
use crate::value::{Checked, Context, Number, Value};

impl<'a> Writer<'a> {
    /// Returns false, with nothing written, if the value does not fit.
    pub(super) fn scalar(&mut self, ty: &Type, value: Value<'a>) -> Checked<bool> {
        let (out, context) = (&mut self.out, self.context);
        let written = match ty {
            Type::Null => matches!(value, Value::Null | Value::Cell("")).then_some(()),
            Type::Boolean => value.boolean().map(|value| out.push(value.into())),
            Type::Int | Type::Long => (value.number(context)?.and_then(Number::to_i64))
                .filter(|value| matches!(ty, Type::Long) || i32::try_from(*value).is_ok())
                .map(|value| write_long(out, value)),
            Type::Float => (float_text(value, context)?.and_then(|text| text.parse::<f32>().ok()))
                .filter(|value| value.is_finite())
                .map(|value| out.extend(value.to_le_bytes())),
            Type::Double => (float_text(value, context)?.and_then(|text| text.parse::<f64>().ok()))
                .filter(|value| value.is_finite())
                .map(|value| out.extend(value.to_le_bytes())),
            Type::String => value
                .text(context.arena)
                .map(|text| write_bytes(out, text.as_bytes())),
            Type::UuidText => match value {
                Value::Text(text) | Value::Cell(text) if is_plain_uuid(text) => {
                    write_bytes(out, text.as_bytes());
                    Some(())
                }
                _ => uuid(value).map(|(text, uuid)| match text.len() {
                    36 => write_bytes(out, text.as_bytes()),
                    _ => write_bytes(
                        out,
                        uuid.hyphenated()
                            .encode_lower(&mut Uuid::encode_buffer())
                            .as_bytes(),
                    ),
                }),
            },
            Type::Enum(symbols) => {
                symbol(symbols, value).map(|index| write_long(out, index as i64))
            }
            Type::Time(clock, unit) => {
                time::count(*clock, *unit, value, context)?.map(|count| write_long(out, count))
            }
            Type::Binary(fixed, holds) => bytes::of(fixed.as_ref(), *holds, value, context)?
                .and_then(|bytes| match fixed {
                    None => {
                        write_bytes(out, bytes);
                        Some(())
                    }
                    Some(fixed) => {
                        (bytes.len() == fixed.size).then(|| out.extend_from_slice(bytes))
                    }
                }),
            Type::Array(_) | Type::Map(_) | Type::Record(_) | Type::Union(_) => None,
        };
        Ok(written.is_some())
    }
}

#[inline]
fn is_short_decimal(text: &str) -> bool {
    text.len() < 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
}

#[inline(always)]
fn float_text<'a>(value: Value<'a>, context: Context<'a>) -> Checked<Option<&'a str>> {
    match value {
        Value::Number(text) => Ok(Some(text)),
        // The float's own parser will read it as we would.
        Value::Cell(text)
            if context.conventions.knows_decimal_point() && is_short_decimal(text) =>
        {
            Ok(Some(text))
        }
        _ => Ok(value
            .approximate()
            .number(context)?
            .map(|number| number.text)),
    }
}

/// Text that is written as it stands needs checking, which is far quicker than parsing.
#[inline]
fn is_plain_uuid(text: &str) -> bool {
    let Ok(bytes) = <&[u8; 36]>::try_from(text.as_bytes()) else {
        return false;
    };
    let digits: u8 = bytes
        .iter()
        .map(|byte| u8::from(byte.is_ascii_hexdigit()))
        .sum();
    digits == 32 && [8, 13, 18, 23].iter().all(|at| bytes[*at] == b'-')
}

pub(super) fn uuid(value: Value<'_>) -> Option<(&str, Uuid)> {
    let (Value::Text(text) | Value::Cell(text)) = value else {
        return None;
    };
    let text = text.trim();
    Some((text, Uuid::try_parse(text).ok()?))
}

/// The symbol's position. Case and spacing may differ, as long as only one symbol is meant.
#[inline]
fn symbol(symbols: &Enum, value: Value<'_>) -> Option<usize> {
    let (Value::Text(text) | Value::Cell(text)) = value else {
        return None;
    };
    if let Some(position) = symbols.index.exact(text) {
        return Some(position);
    }
    // A sign at either end, as in the blood group `A-`, is not spacing.
    symbols
        .index
        .find(text)
        .filter(|_| !text.trim().starts_with('-') && !text.trim().ends_with('-'))
}
