//! Truth, equality and order, which give the same answer for a JSON value and for its cell.

use std::cmp::Ordering;

use crate::value::{Checked, Context, Moment, Number, Value};

pub(super) fn is_true(value: Value<'_>) -> bool {
    match value {
        Value::Absent(_) | Value::Null => false,
        Value::Bool(value) => value,
        Value::Number(digits) => !matches!(Number::parse(digits), Ok(Some(number)) if number.is_zero()),
        Value::Text(text) => !text.is_empty(),
        Value::Cell(text) => {
            let text = text.trim();
            let is_zero = text.contains('0')
                && matches!(Number::parse(&text.replace(',', ".")), Ok(Some(number)) if number.is_zero());
            !is_zero && !["", "false", "null", "[]", "{}", "\"\""].iter().any(|word| text.eq_ignore_ascii_case(word))
        }
        Value::Time(_) => true,
        Value::List(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    }
}

pub(super) fn equal<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<bool> {
    use Value::{Bool, Cell, List, Null, Number, Object, Text, Time};
    Ok(match (a, b) {
        (Text(a), Text(b) | Cell(b)) | (Cell(a), Text(b)) => a == b,
        (Null, other) | (other, Null) => other.is_missing(),
        (Bool(a), Bool(b)) => a == b,
        (Bool(value), cell @ Cell(_)) | (cell @ Cell(_), Bool(value)) => cell.boolean() == Some(value),
        (Bool(value), Text(text)) | (Text(text), Bool(value)) => text.parse() == Ok(value),
        (Cell(x), Cell(y)) if x == y => true,
        // Two cells are numbers unless one is written as identifiers are.
        (Cell(_), Cell(_)) => numbers(a, b, context)?
            .is_some_and(|(a, b)| a.compare(b).is_eq() && !a.has_leading_zero() && !b.has_leading_zero()),
        (Number(_), _) | (_, Number(_)) => numbers(a, b, context)?.is_some_and(|(a, b)| a.compare(b).is_eq()),
        (Time(_), _) | (_, Time(_)) => times(a, b, context)? == Some(Ordering::Equal),
        _ => match (a.unpacked(context.arena), b.unpacked(context.arena)) {
            (List(a), List(b)) => a.len() == b.len() && all_equal(a.iter().copied().zip(b.iter().copied()), context)?,
            (Object(a), Object(b)) => {
                let (mut a, mut b) = (a.to_vec(), b.to_vec());
                a.sort_by_key(|(key, _)| *key);
                b.sort_by_key(|(key, _)| *key);
                a.iter().map(|(key, _)| key).eq(b.iter().map(|(key, _)| key))
                    && all_equal(a.iter().zip(&b).map(|(a, b)| (a.1, b.1)), context)?
            }
            _ => false,
        },
    })
}

fn all_equal<'a>(pairs: impl Iterator<Item = (Value<'a>, Value<'a>)>, context: Context<'a>) -> Checked<bool> {
    for (a, b) in pairs {
        if !equal(a, b, context)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Compares as numbers if both are numbers, else as times, else as text. `None` if they are not of one kind.
#[inline]
pub(super) fn order<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<Option<Ordering>> {
    if let Some((a, b)) = numbers(a, b, context)? {
        return Ok(Some(a.compare(b)));
    }
    Ok(match (a, b) {
        (Value::Number(_), _) | (_, Value::Number(_)) => None,
        (Value::Bool(_), _) | (_, Value::Bool(_)) => a.boolean().zip(b.boolean()).map(|(a, b)| a.cmp(&b)),
        (Value::Text(x) | Value::Cell(x), Value::Text(y) | Value::Cell(y)) if b.moment(context)?.is_none() => {
            a.moment(context)?.is_none().then(|| x.cmp(y))
        }
        _ => times(a, b, context)?,
    })
}

#[inline]
fn numbers<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<Option<(Number<'a>, Number<'a>)>> {
    let Some(a) = a.number(context)? else { return Ok(None) };
    Ok(b.number(context)?.map(|b| (a, b)))
}

fn times<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<Option<Ordering>> {
    let Some((a, b)) = a.moment(context)?.zip(b.moment(context)?) else { return Ok(None) };
    let instant = |moment: Moment| Ok(moment.count(1, moment.offset_or_default(context.conventions)?));
    Ok(match (a.day, b.day) {
        (None, None) => Some(a.time.cmp(&b.time)),
        (None, _) | (_, None) => None,
        _ if a.offset.is_none() && b.offset.is_none() => Some(a.count(1, 0).cmp(&b.count(1, 0))),
        _ => Some(instant(a)?.cmp(&instant(b)?)),
    })
}
