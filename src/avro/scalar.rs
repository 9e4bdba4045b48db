//! Writes a value as a type that holds no other types. Nothing is changed to make it fit.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::{BigInt, Sign};
use uuid::Uuid;

use super::binary::{write_bytes, write_long};
use super::encode::Writer;
use super::schema::{Enum, Fixed, Holds, Type};
use super::time;
use crate::names::same;
use crate::value::{Checked, Context, Number, Value};

pub(super) const BASE64_KEY: &str = "$base64";
pub(super) const DURATION_KEYS: [&str; 3] = ["months", "days", "millis"];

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
            Type::String => value.text(context.arena).map(|text| write_bytes(out, text.as_bytes())),
            Type::UuidText => match value {
                Value::Text(text) | Value::Cell(text) if is_plain_uuid(text) => {
                    write_bytes(out, text.as_bytes());
                    Some(())
                }
                _ => uuid(value).map(|(text, uuid)| match text.len() {
                    36 => write_bytes(out, text.as_bytes()),
                    _ => write_bytes(out, uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()).as_bytes()),
                }),
            },
            Type::Enum(symbols) => symbol(symbols, value).map(|index| write_long(out, index as i64)),
            Type::Time(clock, unit) => time::count(*clock, *unit, value, context)?.map(|count| write_long(out, count)),
            Type::Binary(fixed, holds) => {
                binary(fixed.as_ref(), *holds, value, context)?.and_then(|bytes| match fixed {
                    None => {
                        write_bytes(out, bytes);
                        Some(())
                    }
                    Some(fixed) => (bytes.len() == fixed.size).then(|| out.extend_from_slice(bytes)),
                })
            }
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
        Value::Cell(text) if context.conventions.knows_decimal_point() && is_short_decimal(text) => Ok(Some(text)),
        _ => Ok(value.number(context)?.map(|number| number.text)),
    }
}

/// Text that is written as it stands needs checking, which is far quicker than parsing.
#[inline]
fn is_plain_uuid(text: &str) -> bool {
    let Ok(bytes) = <&[u8; 36]>::try_from(text.as_bytes()) else { return false };
    let digits: u8 = bytes.iter().map(|byte| u8::from(byte.is_ascii_hexdigit())).sum();
    digits == 32 && [8, 13, 18, 23].iter().all(|at| bytes[*at] == b'-')
}

fn uuid(value: Value<'_>) -> Option<(&str, Uuid)> {
    let (Value::Text(text) | Value::Cell(text)) = value else { return None };
    let text = text.trim();
    Some((text, Uuid::try_parse(text).ok()?))
}

/// The symbol's position. Case and spacing may differ, as long as only one symbol is meant.
#[inline]
fn symbol(symbols: &Enum, value: Value<'_>) -> Option<usize> {
    let (Value::Text(text) | Value::Cell(text)) = value else { return None };
    // Records pick symbols at random, so a search that stopped at the right one would mostly be mispredicted.
    let sketch = Enum::sketch(text);
    let alike =
        symbols.sketches.iter().enumerate().fold(0, |found, (at, known)| found | u32::from(*known == sketch) << at);
    let position = alike.trailing_zeros() as usize;
    if symbols.symbols.get(position).is_some_and(|symbol| same(symbol, text)) {
        return Some(position);
    }
    // A sign at either end, as in the blood group `A-`, is not spacing.
    symbols.index.find(text).filter(|_| !text.trim().starts_with('-') && !text.trim().ends_with('-'))
}

fn binary<'a>(
    fixed: Option<&Fixed>,
    holds: Holds,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<&'a [u8]>> {
    let keep = |bytes: &[u8]| &*context.arena.alloc_slice_copy(bytes);
    Ok(match holds {
        Holds::Bytes | Holds::InvalidDecimal => match value {
            Value::Object([(BASE64_KEY, Value::Text(text) | Value::Cell(text))]) => {
                BASE64_STANDARD.decode(text).ok().as_deref().map(keep)
            }
            Value::Cell("") => None,
            _ if holds == Holds::InvalidDecimal => None,
            _ => value.text(context.arena).map(str::as_bytes),
        },
        Holds::Uuid => uuid(value).map(|(_, uuid)| keep(uuid.as_bytes())),
        Holds::Decimal { precision, scale } => (value.number(context)?)
            .filter(|number| number.scale() <= scale as i64 && number.shifted(scale as i64).1 <= precision)
            .map(|number| {
                let bytes = unscaled(number, scale as i64);
                let sign = if bytes[0] < 0x80 { 0 } else { 0xff };
                let padding = fixed.map_or(0, |fixed| fixed.size.saturating_sub(bytes.len()));
                keep(&[vec![sign; padding], bytes].concat())
            }),
        Holds::BigDecimal => value.number(context)?.map(|number| {
            let mut bytes = Vec::new();
            write_bytes(&mut bytes, &unscaled(number, number.written_scale()));
            write_long(&mut bytes, number.written_scale());
            keep(&bytes)
        }),
        Holds::Duration => duration(value, context)?.map(|bytes| keep(bytes.as_flattened())),
    })
}

/// `number × 10^scale` in two's complement, in as few bytes as hold it.
fn unscaled(number: Number<'_>, scale: i64) -> Vec<u8> {
    let digits: Vec<u8> = number.shifted(scale).0.map(|digit| digit - b'0').collect();
    let sign = if number.is_negative() { Sign::Minus } else { Sign::Plus };
    BigInt::from_radix_be(sign, &digits, 10).unwrap_or_default().to_signed_bytes_be()
}

fn duration<'a>(value: Value<'a>, context: Context<'a>) -> Checked<Option<[[u8; 4]; 3]>> {
    let Value::Object(members) = value.unpacked(context.arena) else { return Ok(None) };
    let mut parts = [[0; 4]; 3];
    for (key, value) in members {
        let count = value.number(context)?.and_then(Number::to_i64).and_then(|count| u32::try_from(count).ok());
        let Some((position, count)) = DURATION_KEYS.iter().position(|known| known == key).zip(count) else {
            return Ok(None);
        };
        parts[position] = count.to_le_bytes();
    }
    Ok(Some(parts))
}
