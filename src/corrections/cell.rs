//! Writes a value as a cell that a spreadsheet neither runs nor changes.
//!
//! Anything at risk gets an apostrophe in front, which makes it text in every spreadsheet.

use std::borrow::Cow;

use bumpalo::Bump;

use crate::value::{DecimalMark, Value};

/// The cell for empty text. An empty cell is null.
pub(super) const EMPTY_TEXT: &str = "\"\"";
/// These cells are null too, as in any table.
pub(super) const NULL_WORDS: [&str; 2] = ["NULL", "\\N"];

/// A spreadsheet's usual format shortens a number that is longer than this.
const LONGEST_NUMBER: usize = 10;
/// What a formula starts with, in its usual and its full-width form.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// A value's text before anything is done to protect it. Null has none.
pub(super) fn plain_text<'a>(value: Value<'a>, arena: &'a Bump) -> Option<&'a str> {
    match value {
        Value::Null | Value::Absent(_) => None,
        Value::Damaged(text) => Some(text),
        Value::List(_) | Value::Object(_) | Value::Bytes(_) => {
            Some(arena.alloc_str(&value.to_json()))
        }
        _ => value.text(arena),
    }
}

/// `mark` is the decimal mark that the value's record is read with.
pub(super) fn write<'a>(
    value: Value<'a>,
    mark: Option<DecimalMark>,
    arena: &'a Bump,
) -> Cow<'a, str> {
    let Some(text) = plain_text(value, arena) else {
        return Cow::Borrowed("");
    };
    let is_safe = match value {
        Value::Bool(_) => true,
        Value::Number(_) => is_short_number(text),
        // A spreadsheet may write a number with its own mark, so only one with a point is left to it.
        Value::Cell(_) if is_short_number(text) => {
            mark != Some(DecimalMark::Comma) || !text.contains('.')
        }
        _ => is_short_number(text) && !text.contains('.'),
    };
    if is_safe {
        Cow::Borrowed(text)
    } else {
        write_text(text)
    }
}

pub(super) fn write_text(text: &str) -> Cow<'_, str> {
    if text.is_empty() {
        return Cow::Borrowed(EMPTY_TEXT);
    }
    let has_another_meaning =
        text.starts_with('\'') || text == EMPTY_TEXT || NULL_WORDS.contains(&text);
    let may_be_formula = text.starts_with(FORMULA_STARTS)
        || text.starts_with(|first: char| first.is_whitespace() || first.is_control());
    if has_another_meaning || may_be_formula || may_be_converted(text) {
        Cow::Owned(format!("'{text}"))
    } else {
        Cow::Borrowed(text)
    }
}

/// Whether a spreadsheet writes this number just as it reads it.
fn is_short_number(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "1"));
    let has_spare_zero = (whole.len() > 1 && whole.starts_with('0')) || fraction.ends_with('0');
    text.len() <= LONGEST_NUMBER
        && text != "-0"
        && is_digits(whole)
        && is_digits(fraction)
        && !has_spare_zero
}

/// Whether a spreadsheet may take the text for a boolean, a number, a date or a time.
fn may_be_converted(text: &str) -> bool {
    let text = text.trim().to_ascii_lowercase();
    if text == "true" || text == "false" {
        return true;
    }
    // A list, an object and a UUID may be all digits and signs, and are still left alone.
    if text.starts_with(['[', '{']) || text.matches('-').count() > 3 {
        return false;
    }
    let is_part_of_a_value = |word: &str| {
        let is_month = word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word));
        is_month || ["", "e", "t", "am", "pm"].contains(&word)
    };
    let mut words = text.split(|character: char| !character.is_alphabetic());
    text.contains(|character: char| character.is_ascii_digit()) && words.all(is_part_of_a_value)
}
