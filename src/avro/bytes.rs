//! Turns a value into the content of a `bytes` or a `fixed`: plain bytes, a decimal, a UUID or a
//! duration.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bumpalo::Bump;
use num_bigint::BigInt;
use uuid::Uuid;

use super::binary::{Cursor, write_bytes, write_long};
use super::schema::{BinaryKind, Fixed, Type};
use crate::limits;
use crate::value::{BytesEncoding, Checked, Context, Member, Number, Problem, SmallNumber, Value};

/// The only key of an object that gives bytes in base64, whatever `input.bytes` says.
pub(super) const BASE64_KEY: &str = "$base64";
/// The only key of an object that gives a decimal by its digits, whatever `input.bytes` says.
pub(super) const DECIMAL_KEY: &str = "$decimal";
/// The parts of a duration, in the order in which they are stored.
pub(super) const DURATION_KEYS: [&str; 3] = ["months", "days", "millis"];

const UUID_BYTES: usize = 16;

/// The bytes that a value gives, or `None` if it does not fit. The caller checks the size of a
/// `fixed`.
pub(super) fn content<'a>(
    fixed: Option<&Fixed>,
    kind: BinaryKind,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<&'a [u8]>> {
    use Value::{Cell, Object, Text};
    let encoding = context.conventions.bytes;
    let bytes = match (kind, value) {
        (_, Cell("")) => None,
        (_, Value::Bytes(bytes)) => {
            let is_right_size = kind != BinaryKind::Uuid || bytes.len() == UUID_BYTES;
            return Ok((kind.takes_raw_bytes() && is_right_size).then_some(bytes));
        }
        (
            BinaryKind::Bytes | BinaryKind::InvalidDecimal,
            Object([(BASE64_KEY, Text(text) | Cell(text))]),
        ) => BASE64_STANDARD.decode(text).ok(),
        (_, Object([(DECIMAL_KEY, Text(digits) | Cell(digits) | Value::Number(digits))])) => {
            Number::parse(digits)?.and_then(|number| decimal(fixed, kind, number))
        }
        (BinaryKind::Uuid, _) => uuid(encoding, value)?,
        (BinaryKind::Duration, _) => match value.unpacked(context.arena) {
            Object(members) => duration(members, context)?,
            _ => decode_text(encoding, value)?,
        },
        (_, Text(_) | Cell(_)) if encoding != BytesEncoding::Text => {
            decode_text(encoding, value)?.filter(|bytes| is_valid(kind, bytes))
        }
        (BinaryKind::Decimal { .. } | BinaryKind::BigDecimal, _) => {
            return decimal_content(fixed, kind, value, context);
        }
        (BinaryKind::InvalidDecimal, _)
        | (BinaryKind::Bytes, Value::Number(_) | Value::Bool(_)) => None,
        (BinaryKind::Bytes, Cell(cell)) => match postgres_bytea(cell)? {
            Some(bytes) => Some(bytes),
            None => return Ok(Some(cell.as_bytes())),
        },
        (BinaryKind::Bytes, _) => return Ok(value.text(context.arena).map(str::as_bytes)),
    };
    Ok(bytes.map(|bytes| &*context.arena.alloc_slice_copy(&bytes)))
}

/// Refuses text under a union's tag if it means one value in Avro's JSON encoding and another in
/// plain JSON.
pub(super) fn check_tagged(ty: &Type, value: Value<'_>, context: Context<'_>) -> Checked<()> {
    let (Type::Binary(_, kind), Value::Text(text)) = (ty, value) else {
        return Ok(());
    };
    if context.conventions.bytes != BytesEncoding::Text || decode_latin1(text).is_none() {
        return Ok(());
    }
    let plain_form = match kind {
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

/// Whether text, read as Avro's JSON encoding, is another valid value of the type than it is when
/// read as plain JSON.
pub(super) fn has_avro_json_reading(kind: BinaryKind, text: &str) -> bool {
    let is_plain_too = kind == BinaryKind::Bytes && text.is_ascii();
    if is_plain_too || !(kind == BinaryKind::Bytes || kind.is_decimal()) {
        return false;
    }
    decode_latin1(text).is_some_and(|bytes| is_valid(kind, &bytes))
}

/// The signs, anywhere in one record, that it is written in Avro's JSON encoding, and the texts
/// that would then mean something else.
#[derive(Default)]
pub(super) struct AvroJsonSigns<'a> {
    pub has_union_tag: bool,
    texts: Vec<(BinaryKind, &'a str)>,
}

impl<'a> AvroJsonSigns<'a> {
    /// Notes a value that has been written as a `bytes` or a `fixed`.
    pub fn note(&mut self, kind: BinaryKind, value: Value<'a>, context: Context<'_>) {
        if let Value::Text(text) = value
            && context.conventions.bytes == BytesEncoding::Text
        {
            self.texts.push((kind, text));
        }
    }

    /// Refuses a text with two readings if the record has a union tag, or if the text is a whole
    /// number with a leading zero, as `09` is the bytes of 12345.
    #[inline]
    pub fn check(&self) -> Checked<()> {
        for &(kind, text) in &self.texts {
            let is_padded = kind.is_decimal()
                && matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
                && !text.contains('.');
            if (self.has_union_tag || is_padded) && has_avro_json_reading(kind, text) {
                let key = if kind.is_decimal() {
                    DECIMAL_KEY
                } else {
                    BASE64_KEY
                };
                return Err(Problem::new(format!(
                    "{} may be Avro JSON, in which each character is one byte; for that set \
                     input.bytes or --bytes to latin1, and otherwise write {{\"{key}\": \"...\"}}",
                    Value::Text(text).excerpt()
                )));
            }
        }
        Ok(())
    }
}

/// Decodes text as `input.bytes` says. It gives `None` if the value is not text, or if the setting
/// is `text`.
fn decode_text(encoding: BytesEncoding, value: Value<'_>) -> Checked<Option<Vec<u8>>> {
    let (Value::Text(text) | Value::Cell(text)) = value else {
        return Ok(None);
    };
    let expected = |name| Problem::expected(format_args!("{name}, as input.bytes says"), value);
    let bytes = match encoding {
        BytesEncoding::Text => return Ok(None),
        BytesEncoding::Base64 => decode_base64(text).ok_or_else(|| expected("base64"))?,
        BytesEncoding::Hex if matches!(value, Value::Cell("0x")) => {
            return Err(Problem::new(
                "0x may be no bytes or null, as --binary-as-hex prints both so; select HEX(column)",
            ));
        }
        BytesEncoding::Hex => decode_hex(text).ok_or_else(|| expected("hex"))?,
        BytesEncoding::Latin1 => decode_latin1(text).ok_or_else(|| expected("latin1"))?,
    };
    Ok(Some(bytes))
}

/// Takes each character for one byte.
pub(super) fn decode_latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|c| u8::try_from(c).ok()).collect()
}

/// Line breaks are ignored, because databases break long base64 into lines.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    if memchr::memchr2(b'\r', b'\n', text.as_bytes()).is_none() {
        return BASE64_STANDARD.decode(text).ok();
    }
    BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}

/// The digits may follow `0x` or `\x`.
pub(crate) fn decode_hex(text: &str) -> Option<Vec<u8>> {
    let after_prefix = text.strip_prefix("0x").or(text.strip_prefix("\\x"));
    let digits = after_prefix.unwrap_or(text);
    let mut bytes = vec![0; digits.len() / 2];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    Some(bytes)
}

/// The bytes of a cell in PostgreSQL's hex format, such as `\xdeadbeef`, or `None` for plain text.
/// The other ways in which databases print bytes could be text too, so they are refused.
fn postgres_bytea(cell: &str) -> Checked<Option<Vec<u8>>> {
    if cell.starts_with("\\x")
        && let Some(bytes) = decode_hex(cell)
    {
        return Ok(Some(bytes));
    }
    let advice = if cell.starts_with("0x") && decode_hex(cell).is_some() {
        "may be hex or text; for hex set input.bytes or --bytes to hex"
    } else if has_postgres_escape(cell) {
        "may be PostgreSQL's escape format or text; export it with bytea_output = hex"
    } else {
        return Ok(None);
    };
    let shown = Value::Cell(cell).excerpt();
    Err(Problem::new(format!("{shown} {advice}")))
}

/// Whether a backslash is followed by another, or by a byte in octal.
fn has_postgres_escape(cell: &str) -> bool {
    cell.match_indices('\\').any(|(position, _)| {
        let after = &cell.as_bytes()[position + 1..];
        matches!(
            after,
            [b'\\', ..] | [b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..]
        )
    })
}

/// Whether bytes that the input gave directly are a value of the logical type.
fn is_valid(kind: BinaryKind, bytes: &[u8]) -> bool {
    match kind {
        BinaryKind::Decimal { precision, .. } => {
            let unscaled = BigInt::from_signed_bytes_be(bytes);
            // Printing a huge number is slow, so it is ruled out before its digits are counted.
            if bytes.is_empty() || unscaled.bits() > 4 * limits::DIGITS as u64 {
                return false;
            }
            unscaled.magnitude().to_string().len() <= precision
        }
        BinaryKind::BigDecimal => {
            let mut cursor = Cursor::new(bytes);
            let has_digits = cursor.bytes().is_ok_and(|unscaled| !unscaled.is_empty());
            let has_scale = cursor.int().is_ok();
            has_digits && has_scale && cursor.remaining() == 0
        }
        _ => true,
    }
}

fn decimal_content<'a>(
    fixed: Option<&Fixed>,
    kind: BinaryKind,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<&'a [u8]>> {
    let digits = match value {
        Value::Number(digits) => digits,
        _ => match value.number(context)? {
            Some(number) => number.text,
            None => return Ok(None),
        },
    };
    if let Some(bytes) = small_decimal(fixed, kind, digits, context.arena) {
        return Ok(Some(bytes));
    }
    let bytes = Number::parse(digits)?.and_then(|number| decimal(fixed, kind, number));
    Ok(bytes.map(|bytes| &*context.arena.alloc_slice_copy(&bytes)))
}

/// The usual amount, which has few digits and needs no allocation. It gives `None` for any
/// other number, which [`decimal`] then judges.
#[inline]
fn small_decimal<'a>(
    fixed: Option<&Fixed>,
    kind: BinaryKind,
    digits: &str,
    arena: &'a Bump,
) -> Option<&'a [u8]> {
    let BinaryKind::Decimal { precision, scale } = kind else {
        return None;
    };
    let small = SmallNumber::parse(digits)?;
    let more_places = u32::try_from(scale).ok()?.checked_sub(small.scale)?;
    let unscaled = i128::from(small.unscaled).checked_mul(10_i128.checked_pow(more_places)?)?;
    if unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as usize >= precision {
        return None;
    }
    let sign_bits = unscaled.leading_zeros().max(unscaled.leading_ones());
    let needed = (i128::BITS - sign_bits + 1).div_ceil(8) as usize;
    let size = fixed.map_or(needed, |fixed| fixed.size.max(needed));
    let bytes = arena.alloc(unscaled.to_be_bytes());
    bytes.get(bytes.len().checked_sub(size)?..)
}

/// It gives `None` if the type is not a decimal, or would lose one of the number's digits.
fn decimal(fixed: Option<&Fixed>, kind: BinaryKind, number: Number<'_>) -> Option<Vec<u8>> {
    match kind {
        BinaryKind::Decimal { precision, scale } => {
            let scale = scale as i64;
            let (_, digit_count) = number.shifted(scale);
            if number.scale() > scale || digit_count > precision {
                return None;
            }
            let mut bytes = unscaled(number, scale);
            if let Some(fixed) = fixed {
                extend_sign(&mut bytes, fixed.size);
            }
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

/// Pads a big-endian number in two's complement to at least `size` bytes.
fn extend_sign(bytes: &mut Vec<u8>, size: usize) {
    let filler = if bytes[0] < 0x80 { 0 } else { 0xff };
    let padding = size.saturating_sub(bytes.len());
    bytes.splice(..0, std::iter::repeat_n(filler, padding));
}

/// `number × 10^scale` in two's complement, in as few bytes as hold it.
fn unscaled(number: Number<'_>, scale: i64) -> Vec<u8> {
    number.unscaled(scale).to_signed_bytes_be()
}

/// Takes a UUID as it is usually written, or else its bytes as `input.bytes` says.
fn uuid(encoding: BytesEncoding, value: Value<'_>) -> Checked<Option<Vec<u8>>> {
    if let Value::Text(text) | Value::Cell(text) = value
        && let Ok(uuid) = Uuid::try_parse(text.trim())
    {
        return Ok(Some(uuid.as_bytes().to_vec()));
    }
    Ok(decode_text(encoding, value)?.filter(|bytes| bytes.len() == UUID_BYTES))
}

/// A part that the object leaves out is zero.
fn duration<'a>(members: &[Member<'a>], context: Context<'a>) -> Checked<Option<Vec<u8>>> {
    let mut parts = [[0; 4]; DURATION_KEYS.len()];
    for (key, value) in members {
        let whole = value.number(context)?.and_then(Number::to_i64);
        let Some(Ok(count)) = whole.map(u32::try_from) else {
            return Ok(None);
        };
        let Some(position) = DURATION_KEYS.iter().position(|known| known == key) else {
            return Ok(None);
        };
        parts[position] = count.to_le_bytes();
    }
    Ok(Some(parts.concat()))
}
