//! Truth, equality and order, which give the same answer for a JSON value and for its cell.

use std::cmp::Ordering;

use crate::value::{Checked, Context, Member, Moment, Number, Problem, Value};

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
        Value::Bytes(bytes) => !bytes.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::Object(members) => !members.is_empty(),
    })
}

fn is_zero(digits: &str) -> bool {
    matches!(Number::parse(digits), Ok(Some(number)) if number.is_zero())
}

fn cell_is_true(text: &str) -> Checked<bool> {
    const FALSE_WORDS: [&str; 7] = ["", "false", "no", "null", "[]", "{}", "\"\""];
    let is_word = |word: &str| text.eq_ignore_ascii_case(word);
    // PostgreSQL writes false as `f`, and a lab writes female as `F`.
    if is_word("f") || is_word("n") {
        return Err(Problem::new(format!(
            "the cell {text:?} may be false or a letter; \
             write the condition as (eq x true) or as (ne x null)"
        )));
    }
    // Zero is zero with either decimal mark.
    if text.contains('0') && is_zero(&text.replace(',', ".")) {
        return Ok(false);
    }
    Ok(!FALSE_WORDS.into_iter().any(is_word))
}

/// The arms are in order of precedence. For example, a cell beside a boolean is read as a boolean.
pub(super) fn equal<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<bool> {
    use Value::{Bool, Bytes, Cell, Damaged, List, Null, Number, Object, Quoted, Text, Time};
    match (a, b) {
        (Text(a), Text(b)) => Ok(a == b),
        (Quoted(quoted), other) | (other, Quoted(quoted)) => {
            equal(Text(quoted.text), other, context)
        }
        (Null, other) | (other, Null) => Ok(other.approximate().undamaged()?.is_missing()),
        (damaged @ Damaged(_), _) | (_, damaged @ Damaged(_)) => {
            Err(Problem::expected("a value", damaged))
        }
        (Bytes(a), Bytes(b)) => Ok(a == b),
        (Bytes(_), other) | (other, Bytes(_)) if other.is_missing() => Ok(false),
        // Text may spell bytes in several ways, so neither answer would be safe.
        (Bytes(_), other) | (other, Bytes(_)) => Err(Problem::expected(
            "bytes to compare with bytes, as from_hex gives them",
            other,
        )),
        (Bool(value), other) | (other, Bool(value)) => Ok(other.boolean() == Some(*value)),
        (Cell(cell), other) | (other, Cell(cell)) if is_same_boolean(cell, other) => Ok(true),
        (Text(text), Cell(cell)) | (Cell(cell), Text(text)) => {
            cell_equals_text(cell, text, context)
        }
        (Cell(a), Cell(b)) if a == b => Ok(true),
        (Cell(a), Cell(b)) if is_identifier(a) || is_identifier(b) => Ok(false),
        (Cell(_), Cell(_)) | (Number(_), _) | (_, Number(_)) => {
            Ok(order_numbers(a, b, context)? == Some(Ordering::Equal))
        }
        (Time(_), _) | (_, Time(_)) => Ok(order_times(a, b, context)? == Some(Ordering::Equal)),
        _ => match (a.unpacked(context.arena), b.unpacked(context.arena)) {
            (List(a), List(b)) => lists_equal(a, b, context),
            (Object(a), Object(b)) => objects_equal(a, b, context),
            _ => Ok(false),
        },
    }
}

/// Whether the cell is the word `true` or `false`, and the other value spells the same boolean.
fn is_same_boolean(cell: &str, other: Value<'_>) -> bool {
    if cell.eq_ignore_ascii_case("true") {
        other.boolean() == Some(true)
    } else if cell.eq_ignore_ascii_case("false") {
        other.boolean() == Some(false)
    } else {
        false
    }
}

/// A cell also equals text that spells the same number, as the cell 17.6 equals "17.60".
fn cell_equals_text<'a>(cell: &'a str, text: &'a str, context: Context<'a>) -> Checked<bool> {
    if cell == text {
        return Ok(true);
    }
    let Ok(Some(wanted)) = Number::parse(text) else {
        return Ok(false);
    };
    if is_identifier(text) || is_identifier(cell) {
        return Ok(false);
    }
    let found = Number::spelled(cell, context)?;
    Ok(found.is_some_and(|found| found.compare(wanted).is_eq()))
}

/// Whether digits are written as identifiers are, such as 007, 12E3 or +44, and so are no number.
fn is_identifier(text: &str) -> bool {
    let unsigned = text.trim().trim_start_matches(['-', '−']);
    let has_leading_zero = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..]);
    has_leading_zero || text.contains(['e', 'E', '+'])
}

fn lists_equal<'a>(a: &[Value<'a>], b: &[Value<'a>], context: Context<'a>) -> Checked<bool> {
    if a.len() != b.len() {
        return Ok(false);
    }
    for (a_item, b_item) in a.iter().zip(b) {
        if !equal(*a_item, *b_item, context)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The order of the keys does not count.
fn objects_equal<'a>(a: &[Member<'a>], b: &[Member<'a>], context: Context<'a>) -> Checked<bool> {
    let sorted = |members: &[Member<'a>]| -> (Vec<&'a str>, Vec<Value<'a>>) {
        let mut members = members.to_vec();
        members.sort_by_key(|(key, _)| *key);
        members.into_iter().unzip()
    };
    let (a_keys, a_values) = sorted(a);
    let (b_keys, b_values) = sorted(b);
    Ok(a_keys == b_keys && lists_equal(&a_values, &b_values, context)?)
}

/// Compares two values as numbers if both are numbers, else as times, else as text. It gives `None`
/// if they are not of one kind.
#[inline(always)]
pub(super) fn order<'a>(
    a: Value<'a>,
    b: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<Ordering>> {
    let a = a.approximate().undamaged()?;
    let b = b.approximate().undamaged()?;
    // Zero is the usual bound, and needs only the other number's sign.
    if let Value::Number("0") = b {
        return Ok(a.number(context)?.map(Number::sign));
    }
    order_undamaged(a, b, context)
}

fn order_undamaged<'a>(
    a: Value<'a>,
    b: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<Ordering>> {
    if let Some(ordering) = order_numbers(a, b, context)? {
        return Ok(Some(ordering));
    }
    match (a, b) {
        (Value::Number(_), _) | (_, Value::Number(_)) => Ok(None),
        (Value::Bool(_), _) | (_, Value::Bool(_)) => match (a.boolean(), b.boolean()) {
            (Some(a), Some(b)) => Ok(Some(a.cmp(&b))),
            _ => Ok(None),
        },
        (Value::Text(a_text) | Value::Cell(a_text), Value::Text(b_text) | Value::Cell(b_text))
            if b.moment(context)?.is_none() =>
        {
            match a.moment(context)? {
                Some(_) => Ok(None),
                None => Ok(Some(a_text.cmp(b_text))),
            }
        }
        _ => order_times(a, b, context),
    }
}

#[inline(always)]
fn order_numbers<'a>(
    a: Value<'a>,
    b: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<Ordering>> {
    if let Some(a) = a.small_number()
        && let Some(b) = b.small_number()
        && let Some(ordering) = a.compare(b)
    {
        return Ok(Some(ordering));
    }
    let Some(a) = a.number(context)? else {
        return Ok(None);
    };
    Ok(b.number(context)?.map(|b| a.compare(b)))
}

fn order_times<'a>(a: Value<'a>, b: Value<'a>, context: Context<'a>) -> Checked<Option<Ordering>> {
    let (Some(a), Some(b)) = (a.moment(context)?, b.moment(context)?) else {
        return Ok(None);
    };
    match (a.day, b.day) {
        (None, None) => return Ok(Some(a.time.cmp(&b.time))),
        // A time of day is neither before nor after a date.
        (None, Some(_)) | (Some(_), None) => return Ok(None),
        (Some(_), Some(_)) => {}
    }
    // Two times with no zone are on the same wall clock, so they need none.
    let needs_zone = a.offset.is_some() || b.offset.is_some();
    let nanos = |moment: Moment| -> Checked<Option<i128>> {
        let offset = if needs_zone {
            moment.offset_or_default(context.conventions)?
        } else {
            0
        };
        Ok(moment.count(1, offset))
    };
    Ok(Some(nanos(a)?.cmp(&nanos(b)?)))
}
