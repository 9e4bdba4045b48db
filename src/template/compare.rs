//! Truth, equality and order, which give the same answer for a JSON value and for its cell.

use std::cmp::Ordering;

use crate::value::{Checked, Context, Moment, Number, Problem, Value};

pub(super) fn is_true(value: Value<'_>) -> Checked<bool> {
    Ok(match value {
        Value::Absent(_) | Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(digits) => !is_zero(digits),
        Value::Text(text) => !text.is_empty(),
        Value::Cell(text) => cell_is_true(text.trim())?,
        Value::Quoted(quoted) => !quoted.text.is_empty(),
        Value::Damaged(_) => is_true(value.approximate().undamaged()?)?,
        Value::Time(_) => true,
        Value::List(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    })
}

fn is_zero(digits: &str) -> bool {
    matches!(Number::parse(digits), Ok(Some(number)) if number.is_zero())
}

fn cell_is_true(text: &str) -> Checked<bool> {
    let is_any = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    // PostgreSQL writes false as `f`, and a lab writes female as `F`.
    if is_any(&["f", "n"]) {
        return Err(Problem::new(format!(
            "the cell {text:?} may be false or a letter; write the condition as (eq x true) or as (ne x null)"
        )));
    }
    let is_nought = text.contains('0') && is_zero(&text.replace(',', "."));
    Ok(!is_nought && !is_any(&["", "false", "no", "null", "[]", "{}", "\"\""]))
}

/// The boolean of a cell that holds the very word.
fn word(cell: &str) -> Option<bool> {
    [true, false]
        .into_iter()
        .find(|value| cell.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}

/// Whether digits are written as identifiers are, such as 007, 12E3 or +44, and so spell no number.
fn is_identifier(text: &str) -> bool {
    text.contains(['e', 'E', '+'])
        || matches!(
            text.trim().trim_start_matches(['-', '−']).as_bytes(),
            [b'0', b'0'..=b'9', ..]
        )
}

/// Whether a cell holds the number that `text` spells, as 17.6 does for "17.60".
fn holds_number<'a>(cell: &'a str, text: &'a str, context: Context<'a>) -> Checked<bool> {
    let Some(wanted) = Number::parse(text)
        .ok()
        .flatten()
        .filter(|_| !is_identifier(text))
    else {
        return Ok(false);
    };
    Ok(!is_identifier(cell)
        && Number::spelled(cell, context)?.is_some_and(|found| found.compare(wanted).is_eq()))
}

pub(super) fn equal<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<bool> {
    use Value::{Bool, Cell, Damaged, List, Null, Number, Object, Quoted, Text, Time};
    let spells =
        |cell, other: Value<'_>| word(cell).is_some_and(|value| other.boolean() == Some(value));
    Ok(match (a, b) {
        (Text(a), Text(b)) => a == b,
        (Quoted(quoted), other) | (other, Quoted(quoted)) => {
            equal(Text(quoted.text), other, context)?
        }
        (Null, other) | (other, Null) => other.approximate().undamaged()?.is_missing(),
        (damaged @ Damaged(_), _) | (_, damaged @ Damaged(_)) => {
            return Err(Problem::expected("a value", damaged));
        }
        (Bool(value), other) | (other, Bool(value)) => other.boolean() == Some(*value),
        (Cell(cell), other) | (other, Cell(cell)) if spells(cell, other) => true,
        (Text(text), Cell(cell)) | (Cell(cell), Text(text)) => {
            text == cell || holds_number(cell, text, context)?
        }
        (Cell(x), Cell(y)) if x == y => true,
        (Cell(x), Cell(y)) if is_identifier(x) || is_identifier(y) => false,
        (Cell(_), Cell(_)) | (Number(_), _) | (_, Number(_)) => {
            numbers(a, b, context)?.is_some_and(|(a, b)| a.compare(b).is_eq())
        }
        (Time(_), _) | (_, Time(_)) => times(a, b, context)? == Some(Ordering::Equal),
        _ => match (a.unpacked(context.arena), b.unpacked(context.arena)) {
            (List(a), List(b)) => {
                a.len() == b.len() && all_equal(a.iter().copied().zip(b.iter().copied()), context)?
            }
            (Object(a), Object(b)) => {
                let (mut a, mut b) = (a.to_vec(), b.to_vec());
                a.sort_by_key(|(key, _)| *key);
                b.sort_by_key(|(key, _)| *key);
                a.iter()
                    .map(|(key, _)| key)
                    .eq(b.iter().map(|(key, _)| key))
                    && all_equal(a.iter().zip(&b).map(|(a, b)| (a.1, b.1)), context)?
            }
            _ => false,
        },
    })
}

fn all_equal<'a>(
    pairs: impl Iterator<Item = (Value<'a>, Value<'a>)>,
    context: Context<'a>,
) -> Checked<bool> {
    for (a, b) in pairs {
        if !equal(a, b, context)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Compares as numbers if both are numbers, else as times, else as text. `None` if they are not of one kind.
#[inline(always)]
pub(super) fn order<'a>(
    a: Value<'a>,
    b: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<Ordering>> {
    let (a, b) = (a.approximate().undamaged()?, b.approximate().undamaged()?);
    // The usual bound needs no more than a sign.
    if let Value::Number("0") = b {
        return Ok(a.number(context)?.map(Number::sign));
    }
    if let Some((a, b)) = numbers(a, b, context)? {
        return Ok(Some(a.compare(b)));
    }
    Ok(match (a, b) {
        (Value::Number(_), _) | (_, Value::Number(_)) => None,
        (Value::Bool(_), _) | (_, Value::Bool(_)) => {
            a.boolean().zip(b.boolean()).map(|(a, b)| a.cmp(&b))
        }
        (Value::Text(x) | Value::Cell(x), Value::Text(y) | Value::Cell(y))
            if b.moment(context)?.is_none() =>
        {
            a.moment(context)?.is_none().then(|| x.cmp(y))
        }
        _ => times(a, b, context)?,
    })
}

#[inline(always)]
fn numbers<'a>(
    a: Value<'a>,
    b: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<(Number<'a>, Number<'a>)>> {
    let Some(a) = a.number(context)? else {
        return Ok(None);
    };
    Ok(b.number(context)?.map(|b| (a, b)))
}

fn times<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<Option<Ordering>> {
    let Some((a, b)) = a.moment(context)?.zip(b.moment(context)?) else {
        return Ok(None);
    };
    let instant =
        |moment: Moment| Ok(moment.count(1, moment.offset_or_default(context.conventions)?));
    Ok(match (a.day, b.day) {
        (None, None) => Some(a.time.cmp(&b.time)),
        (None, _) | (_, None) => None,
        _ if a.offset.is_none() && b.offset.is_none() => Some(a.count(1, 0).cmp(&b.count(1, 0))),
        _ => Some(instant(a)?.cmp(&instant(b)?)),
    })
}
