//! Reads a cell that comes back from a spreadsheet or an editor, by comparing it with the value that
//! was exported. It is unchanged, corrected, or refused as a spreadsheet's damage.

use bumpalo::Bump;

use super::cell::{self, EMPTY_TEXT, NULL_WORDS};
use crate::support::names::excerpt;
use crate::value::{Checked, DecimalMark, Problem, Value, is_damaged, json};

/// Excel cuts a cell to this many UTF-16 units.
const LONGEST_CELL: usize = 32_767;
/// A spreadsheet's numbers have this many digits.
const KEPT_DIGITS: usize = 15;

/// How the cells of one record are read.
#[derive(Clone, Copy)]
pub(super) struct CellReader<'a> {
    /// The decimal mark that the record is read with.
    pub mark: Option<DecimalMark>,
    /// The table has semicolons, as a spreadsheet with a decimal comma saves it.
    pub has_semicolons: bool,
    pub arena: &'a Bump,
}

impl<'a> CellReader<'a> {
    /// `old` is the value that was exported, or null if the record lacks the key.
    pub fn read(self, cell: &'a str, old: Value<'a>) -> Checked<Value<'a>> {
        let old_text = cell::plain_text(old, self.arena);
        if cell == cell::write(old, self.mark, self.arena) {
            return Ok(old);
        }
        let marked_text = cell.strip_prefix('\'');
        let text = marked_text.unwrap_or(cell);
        if let Some(old_text) = old_text.filter(|old_text| !old_text.is_empty()) {
            // Some spreadsheets take the apostrophe off.
            if is_same_text(cell, old_text) || is_same_text(text, old_text) {
                return Ok(old);
            }
            if marked_text.is_none() && self.is_respelled(cell, old, old_text) {
                return Ok(old);
            }
            if has_lost_characters(cell, text, old_text) {
                return Err(spoilt(
                    text,
                    old_text,
                    "export it again, and save it as CSV UTF-8",
                ));
            }
            if marked_text.is_none() && looks_converted(cell, old_text) {
                return Err(spoilt(cell, old_text, "if you mean it, put ' in front"));
            }
        }
        if marked_text.is_some() {
            return Ok(self.corrected(text, old));
        }
        self.read_unmarked(cell, old)
    }

    fn read_unmarked(self, cell: &'a str, old: Value<'a>) -> Checked<Value<'a>> {
        if cell.is_empty() || NULL_WORDS.contains(&cell) {
            return Ok(Value::Null);
        }
        if cell == EMPTY_TEXT {
            return Ok(Value::Text(""));
        }
        if is_damaged(cell) {
            return Value::Damaged(cell).undamaged();
        }
        let is_comma_in_doubt = self.has_semicolons && self.mark != Some(DecimalMark::Comma);
        if is_comma_in_doubt && may_have_thousands(cell, ',') {
            return Err(Problem::new(format!(
                "the comma in {cell:?} may be a decimal mark or stand between thousands; \
                 write the number with a point, or with no mark"
            )));
        }
        Ok(self.corrected(cell, old))
    }

    /// A new value has the kind of the old one if it can. Otherwise it is read as any table's cell.
    fn corrected(self, text: &'a str, old: Value<'a>) -> Value<'a> {
        match (old, json::parse(text, self.arena)) {
            (Value::Number(_), Ok(new @ Value::Number(_)))
            | (Value::Bool(_), Ok(new @ Value::Bool(_)))
            | (
                Value::List(_) | Value::Object(_) | Value::Bytes(_),
                Ok(new @ (Value::List(_) | Value::Object(_))),
            ) => new,
            _ => Value::Text(text),
        }
    }

    /// Whether it is a spreadsheet's own spelling of a number or a boolean that was exported as one.
    fn is_respelled(self, cell: &str, old: Value<'a>, old_text: &str) -> bool {
        let was_left_bare = cell::write(old, self.mark, self.arena) == old_text;
        match old {
            Value::Bool(_) => cell.eq_ignore_ascii_case(old_text),
            _ if was_left_bare || matches!(old, Value::Number(_)) => {
                // People add zeros in front to mend an identifier. A spreadsheet never does.
                let is_padded = cell.starts_with('0') && cell.len() > 1 && !old_text.contains('.');
                let number = Digits::of(&cell.replacen(',', ".", 1));
                !is_padded && number.is_some() && number == Digits::of(old_text) && is_terse(cell)
            }
            _ => false,
        }
    }
}

/// A spreadsheet may change how the lines within a cell end.
fn is_same_text(one: &str, other: &str) -> bool {
    let unified = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
    one == other || (one.contains(['\r', '\n']) && unified(one) == unified(other))
}

/// Whether a number has no zeros at the end of its fraction, which only a person would add.
fn is_terse(number: &str) -> bool {
    !(number.contains(['.', ',']) && !number.contains(['e', 'E']) && number.ends_with('0'))
}

/// Whether the text was cut, or saved in an encoding that lacks some of its characters.
fn has_lost_characters(cell: &str, text: &str, old_text: &str) -> bool {
    let is_cut = cell.encode_utf16().count() == LONGEST_CELL && old_text.starts_with(text);
    let without_others = |text: &str| text.replace(|one: char| !one.is_ascii() || one == '?', "");
    let has_stand_ins = text.matches('?').count() > old_text.matches('?').count()
        && !old_text.is_ascii()
        && without_others(text) == without_others(old_text);
    is_cut || has_stand_ins
}

/// Whether it is what a spreadsheet makes of the old text once it takes that for a value.
fn looks_converted(cell: &str, old_text: &str) -> bool {
    for mark in [',', '.'] {
        if may_have_thousands(cell, mark) && cell.replace(mark, "") == old_text {
            return true;
        }
    }
    if let (Some(new), Some(old)) = (Digits::of(cell), Digits::of(old_text)) {
        let is_shortened =
            new == old && (cell.len() < old_text.len() || old_text.contains(['e', 'E']));
        return is_shortened || new.is_rounded(&old);
    }
    if ["TRUE", "FALSE"].contains(&cell) {
        return cell.eq_ignore_ascii_case(old_text);
    }
    // A date or a time loses its leading zeros, and then perhaps its seconds.
    let (new, old) = (without_leading_zeros(cell), without_leading_zeros(old_text));
    let seconds = old.strip_prefix(&new).unwrap_or("none");
    let is_date_or_time = cell.bytes().all(|byte| b"0123456789/.-: ".contains(&byte));
    let has_lost_seconds = seconds.starts_with(':') && new.contains(':');
    is_date_or_time && cell.len() < old_text.len() && (seconds.is_empty() || has_lost_seconds)
}

fn without_leading_zeros(text: &str) -> String {
    let mut kept = String::new();
    for character in text.chars() {
        let is_in_number = kept.ends_with(|last: char| last.is_ascii_digit());
        if character != '0' || is_in_number {
            kept.push(character);
        }
    }
    kept
}

/// Whether it is like `1,250`, with this mark.
fn may_have_thousands(cell: &str, mark: char) -> bool {
    let Some((before, after)) = cell.trim_start_matches('-').split_once(mark) else {
        return false;
    };
    (1..=3).contains(&before.len())
        && after.len() == 3
        && before
            .bytes()
            .chain(after.bytes())
            .all(|byte| byte.is_ascii_digit())
}

fn spoilt(text: &str, old_text: &str, advice: &str) -> Problem {
    Problem::new(format!(
        "{:?} is what a spreadsheet would make of {:?}; {advice}",
        excerpt(text),
        excerpt(old_text)
    ))
}

/// A number's value, however it is spelled.
#[derive(PartialEq)]
struct Digits {
    is_negative: bool,
    /// They have no zero at either end.
    significant: String,
    /// How many places before the point the first of them is.
    magnitude: i64,
}

impl Digits {
    fn of(text: &str) -> Option<Digits> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let from_first = all.trim_start_matches('0');
        let is_zero = from_first.is_empty();
        let places = from_first.len() as i64 - fraction.len() as i64 + exponent;
        Some(Digits {
            is_negative: text.starts_with('-') && !is_zero,
            significant: from_first.trim_end_matches('0').to_owned(),
            magnitude: if is_zero { 0 } else { places },
        })
    }

    /// Whether it is `long` with only the digits that a spreadsheet keeps, cut or rounded.
    fn is_rounded(&self, long: &Digits) -> bool {
        let kept = |digits: &Digits| -> Option<u64> {
            format!("{:0<KEPT_DIGITS$.KEPT_DIGITS$}", digits.significant)
                .parse()
                .ok()
        };
        let is_near = match (kept(self), kept(long)) {
            (Some(new), Some(old)) => new.abs_diff(old) <= 1,
            _ => false,
        };
        is_near
            && self.significant.len() <= KEPT_DIGITS
            && long.significant.len() > KEPT_DIGITS
            && self.is_negative == long.is_negative
            && self.magnitude == long.magnitude
    }
}
