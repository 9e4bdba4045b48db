//! Ranks the branches of a union by how well each suits a value's own kind.

use super::bytes::DECIMAL_KEY;
use super::schema::{BinaryKind, Type};
use crate::value::{Member, Number, Value};

use Distance::{Converted, Kept};

/// A double holds any number of this many digits so that it prints as it was written.
pub(super) const DOUBLE_DIGITS: usize = 15;

/// How far a type is from a value. The nearest branch is tried first, and branches at the same
/// distance are tried in the union's order. Within each variant a lower rank is nearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Distance {
    /// The value keeps its kind, as a number does in an `int` or a `double`.
    Kept(u8),
    /// The value changes its kind, as a number does in a `string`.
    Converted(u8),
}

/// It gives `None` if the type can hold no value of this kind.
pub(super) fn distance(ty: &Type, value: Value<'_>) -> Option<Distance> {
    match value {
        Value::Absent(_) => None,
        Value::Null => match ty {
            Type::Null => Some(Kept(0)),
            _ => None,
        },
        Value::Cell("") => match ty {
            Type::Null => Some(Kept(0)),
            Type::String => Some(Kept(1)),
            _ => None,
        },
        Value::Damaged(_) => match ty {
            Type::Double => Some(Converted(1)),
            Type::Float => Some(Converted(2)),
            _ => None,
        },
        Value::Bytes(_) => match ty {
            Type::Binary(_, BinaryKind::Bytes) => Some(Kept(0)),
            Type::Binary(_, BinaryKind::Uuid | BinaryKind::InvalidDecimal) => Some(Kept(1)),
            _ => None,
        },
        Value::List(_) => match ty {
            Type::Array(_) => Some(Kept(0)),
            _ => None,
        },
        Value::Object(members) if takes_object(ty, members) => Some(Kept(0)),
        Value::Object(_) => None,
        Value::Bool(_) if matches!(ty, Type::Boolean) => Some(Kept(0)),
        Value::Time(_) if matches!(ty, Type::Time(..)) => Some(Kept(0)),
        Value::Bool(_) | Value::Time(_) => match ty {
            Type::String => Some(Converted(0)),
            Type::Binary(_, BinaryKind::Bytes) => Some(Converted(1)),
            _ => None,
        },
        Value::Number(digits) => from_number(ty, digits),
        Value::Text(text) | Value::Cell(text) => from_text(ty, text),
        Value::Quoted(_) => from_any_text(ty),
    }
}

/// Whether the type takes objects of this form. A record may still lack one of the keys.
pub(super) fn takes_object(ty: &Type, members: &[Member<'_>]) -> bool {
    match ty {
        Type::Record(_) | Type::Map(_) => true,
        Type::Binary(_, BinaryKind::Decimal { .. } | BinaryKind::BigDecimal) => {
            matches!(members, [(DECIMAL_KEY, _)])
        }
        Type::Binary(_, BinaryKind::Bytes | BinaryKind::InvalidDecimal | BinaryKind::Duration) => {
            true
        }
        _ => false,
    }
}

fn from_text(ty: &Type, text: &str) -> Option<Distance> {
    match ty {
        Type::Enum(enumeration) if enumeration.index.exact(text).is_some() => Some(Kept(0)),
        // Digits are a count since 1970 only if nothing else takes them.
        Type::Time(..) if matches!(Number::parse(text), Ok(Some(_))) => Some(Converted(4)),
        _ => from_any_text(ty),
    }
}

/// The distance of a type from text, whatever the text says.
fn from_any_text(ty: &Type) -> Option<Distance> {
    Some(match ty {
        Type::String | Type::UuidText => Kept(0),
        Type::Enum(_) | Type::Time(..) => Kept(1),
        Type::Binary(fixed, kind) => match kind {
            BinaryKind::Uuid | BinaryKind::Decimal { .. } | BinaryKind::BigDecimal => Kept(1),
            BinaryKind::Bytes if fixed.is_some() => Kept(2),
            BinaryKind::Bytes | BinaryKind::InvalidDecimal | BinaryKind::Duration => Kept(3),
        },
        Type::Int | Type::Long => Converted(0),
        Type::Double => Converted(1),
        Type::Float => Converted(2),
        Type::Boolean => Converted(3),
        Type::Null | Type::Array(_) | Type::Map(_) | Type::Record(_) | Type::Union(_) => {
            return None;
        }
    })
}

/// A number goes where it stays exact. Among those types, one that is written as an integer prefers
/// an integer type, and one that is written with a point or an exponent prefers the others.
fn from_number(ty: &Type, digits: &str) -> Option<Distance> {
    let is_integer = is_written_as_integer(digits);
    let exact_with_fraction = if is_integer { Kept(1) } else { Kept(0) };
    Some(match ty {
        Type::Int | Type::Long if is_integer => Kept(0),
        Type::Binary(_, BinaryKind::Decimal { .. } | BinaryKind::BigDecimal) => exact_with_fraction,
        Type::Double if is_exact_as_double(digits) => exact_with_fraction,
        Type::Float if is_exact_as_float(digits) => exact_with_fraction,
        Type::Int | Type::Long | Type::Time(..) => Kept(2),
        Type::Double => Kept(3),
        Type::Float => Kept(4),
        Type::String => Converted(0),
        Type::Boolean => Converted(2),
        _ => return None,
    })
}

#[inline]
pub(super) fn is_written_as_integer(digits: &str) -> bool {
    !digits
        .bytes()
        .any(|byte| matches!(byte, b'.' | b'e' | b'E'))
}

/// Whether the nearest double prints as the same number.
fn is_exact_as_double(digits: &str) -> bool {
    if digits.len() <= DOUBLE_DIGITS {
        return true;
    }
    let Ok(double) = digits.parse::<f64>() else {
        return false;
    };
    let printed = format!("{double:e}");
    match (Number::parse(&printed), Number::parse(digits)) {
        (Ok(Some(printed)), Ok(Some(written))) => printed.compare(written).is_eq(),
        _ => false,
    }
}

fn is_exact_as_float(digits: &str) -> bool {
    let Ok(double) = digits.parse::<f64>() else {
        return false;
    };
    f64::from(double as f32) == double && is_exact_as_double(digits)
}
