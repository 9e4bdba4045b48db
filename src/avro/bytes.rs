//! Turns a value into the content of a `bytes` or `fixed`: plain bytes, a decimal, a UUID or a duration.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::{BigInt, Sign};

use super::binary::{Bytes, write_bytes, write_long};
use super::scalar::uuid;
use super::schema::{BinaryKind, Fixed, Type};
use crate::limits;
use crate::value::{BytesEncoding, Checked, Context, Number, Problem, Value};

/// The keys of the objects that spell bytes and a decimal, whatever `input.bytes` says.
pub(super) const BASE64_KEY: &str = "$base64";
pub(super) const DECIMAL_KEY: &str = "$decimal";
pub(super) const DURATION_KEYS: [&str; 3] = ["months", "days", "millis"];

/// `None` if the value does not fit. The caller checks the size of a `fixed`.
pub(super) fn of<'a>(
    fixed: Option<&Fixed>,
    holds: BinaryKind,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<&'a [u8]>> {
    let encoding = context.conventions.bytes;
    let bytes = match (holds, value) {
        (_, Value::Cell("")) => None,
        (
            BinaryKind::Bytes | BinaryKind::InvalidDecimal,
            Value::Object([(BASE64_KEY, Value::Text(text) | Value::Cell(text))]),
        ) => BASE64_STANDARD.decode(text).ok(),
        (
            _,
            Value::Object(
                [(DECIMAL_KEY, Value::Text(text) | Value::Cell(text) | Value::Number(text))],
            ),
        ) => Number::parse(text)?.and_then(|number| decimal(fixed, holds, number)),
        (BinaryKind::Uuid, _) => match uuid(value) {
            Some((_, uuid)) => Some(uuid.as_bytes().to_vec()),
            None => spelled(encoding, value)?.filter(|bytes| bytes.len() == 16),
        },
        (BinaryKind::Duration, _) => match value.unpacked(context.arena) {
            Value::Object(members) => duration(members, context)?,
            _ => spelled(encoding, value)?,
        },
        (_, Value::Text(_) | Value::Cell(_)) if encoding != BytesEncoding::Text => {
            spelled(encoding, value)?.filter(|bytes| is_valid(holds, bytes))
        }
        (BinaryKind::Decimal { .. } | BinaryKind::BigDecimal, _) => value
            .number(context)?
            .and_then(|number| decimal(fixed, holds, number)),
        (BinaryKind::InvalidDecimal, _) | (BinaryKind::Bytes, Value::Number(_)) => None,
        (BinaryKind::Bytes, Value::Cell(cell)) => match bytea(cell)? {
            Some(bytes) => Some(bytes),
            None => return Ok(Some(cell.as_bytes())),
        },
        (BinaryKind::Bytes, _) => return Ok(value.text(context.arena).map(str::as_bytes)),
    };
    Ok(bytes.map(|bytes| &*context.arena.alloc_slice_copy(&bytes)))
}

/// Refuses text under a union's tag if Avro's JSON encoding gives it another value than plain JSON does.
pub(super) fn check_tagged(ty: &Type, value: Value<'_>, context: Context<'_>) -> Checked<()> {
    let (Type::Binary(_, holds), Value::Text(text), BytesEncoding::Text) =
        (ty, value, context.conventions.bytes)
    else {
        return Ok(());
    };
    let plain_form = match holds {
        _ if latin1(text).is_none() => return Ok(()),
        BinaryKind::Bytes if !text.is_ascii() => r#"{"$base64": "..."}"#,
        BinaryKind::Decimal { .. } | BinaryKind::BigDecimal => {
            r#"the number as {"$decimal": "12.50"}"#
        }
        _ => return Ok(()),
    };
    Err(Problem::new(format!(
        "{} under the tag {:?} may be Avro JSON, in which each character is one byte; \
         for that set input.bytes or --bytes to latin1, and otherwise write {plain_form}",
        value.excerpt(),
        ty.name()
    )))
}

/// The bytes that text spells in the input's encoding. `None` if the value is not text, or no encoding is set.
fn spelled(encoding: BytesEncoding, value: Value<'_>) -> Checked<Option<Vec<u8>>> {
    let (Value::Text(text) | Value::Cell(text)) = value else {
        return Ok(None);
    };
    let (bytes, name) = match encoding {
        BytesEncoding::Text => return Ok(None),
        // Databases break long base64 into lines.
        BytesEncoding::Base64 => (
            BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok(),
            "base64",
        ),
        BytesEncoding::Hex if matches!(value, Value::Cell("0x")) => {
            return Err(Problem::new(
                "0x may be no bytes or null, as --binary-as-hex prints both so; select HEX(column)",
            ));
        }
        BytesEncoding::Hex => (
            hex(text
                .strip_prefix("0x")
                .or(text.strip_prefix("\\x"))
                .unwrap_or(text)),
            "hex",
        ),
        BytesEncoding::Latin1 => (latin1(text), "latin1"),
    };
    match bytes {
        Some(bytes) => Ok(Some(bytes)),
        None => Err(Problem::expected(
            format_args!("{name}, as input.bytes says"),
            value,
        )),
    }
}

fn latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|c| u8::try_from(c).ok()).collect()
}

fn hex(digits: &str) -> Option<Vec<u8>> {
    let byte = |pair: &[u8]| {
        let [high, low] = *pair else { return None };
        u8::try_from(char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?).ok()
    };
    digits.as_bytes().chunks(2).map(byte).collect()
}

/// The bytes of a cell that is PostgreSQL's `\xdeadbeef`. Other spellings that databases have for bytes are refused.
fn bytea(cell: &str) -> Checked<Option<Vec<u8>>> {
    if let Some(bytes) = cell.strip_prefix("\\x").and_then(hex) {
        return Ok(Some(bytes));
    }
    let is_escape = |after: &str| {
        matches!(
            after.as_bytes(),
            [b'\\', ..] | [b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..]
        )
    };
    let advice = if cell.strip_prefix("0x").and_then(hex).is_some() {
        "may be hex or text; for hex set input.bytes or --bytes to hex"
    } else if cell
        .match_indices('\\')
        .any(|(at, _)| is_escape(&cell[at + 1..]))
    {
        "may be PostgreSQL's escape format or text; export it with bytea_output = hex"
    } else {
        return Ok(None);
    };
    Err(Problem::new(format!(
        "{} {advice}",
        Value::Cell(cell).excerpt()
    )))
}

/// Whether bytes that were given as they are make a value of the logical type.
fn is_valid(holds: BinaryKind, bytes: &[u8]) -> bool {
    match holds {
        BinaryKind::Decimal { precision, .. } => {
            let unscaled = BigInt::from_signed_bytes_be(bytes);
            let is_countable = unscaled.bits() <= 4 * limits::DIGITS as u64;
            !bytes.is_empty() && is_countable && unscaled.magnitude().to_string().len() <= precision
        }
        BinaryKind::BigDecimal => {
            let mut rest = Bytes(bytes);
            rest.sized().is_ok_and(|unscaled| !unscaled.is_empty())
                && rest.int().is_ok()
                && rest.0.is_empty()
        }
        _ => true,
    }
}

/// `None` if the type is no decimal, or would lose one of the number's digits.
fn decimal(fixed: Option<&Fixed>, holds: BinaryKind, number: Number<'_>) -> Option<Vec<u8>> {
    match holds {
        BinaryKind::Decimal { precision, scale } => {
            let scale = scale as i64;
            let (_, digits) = number.shifted(scale);
            if number.scale() > scale || digits > precision {
                return None;
            }
            let mut bytes = unscaled(number, scale);
            let sign = if bytes[0] < 0x80 { 0 } else { 0xff };
            let padding = fixed.map_or(0, |fixed| fixed.size.saturating_sub(bytes.len()));
            bytes.splice(..0, std::iter::repeat_n(sign, padding));
            Some(bytes)
        }
        BinaryKind::BigDecimal => {
            let mut bytes = Vec::new();
            write_bytes(&mut bytes, &unscaled(number, number.written_scale()));
            write_long(&mut bytes, number.written_scale());
            Some(bytes)
        }
        _ => None,
    }
}

/// `number × 10^scale` in two's complement, in as few bytes as hold it.
fn unscaled(number: Number<'_>, scale: i64) -> Vec<u8> {
    let digits: Vec<u8> = number.shifted(scale).0.map(|digit| digit - b'0').collect();
    let sign = if number.is_negative() {
        Sign::Minus
    } else {
        Sign::Plus
    };
    BigInt::from_radix_be(sign, &digits, 10)
        .unwrap_or_default()
        .to_signed_bytes_be()
}

fn duration<'a>(members: &[(&str, Value<'a>)], context: Context<'a>) -> Checked<Option<Vec<u8>>> {
    let mut parts = [[0; 4]; 3];
    for (key, value) in members {
        let position = DURATION_KEYS.iter().position(|known| known == key);
        let count = value
            .number(context)?
            .and_then(Number::to_i64)
            .and_then(|count| u32::try_from(count).ok());
        let (Some(position), Some(count)) = (position, count) else {
            return Ok(None);
        };
        parts[position] = count.to_le_bytes();
    }
    Ok(Some(parts.concat()))
}
