//! Exact decimal numbers, read from JSON's digits or from text as people write it.

use std::cmp::Ordering;

use super::{Checked, Context, DecimalMark, Problem, Value};
use crate::limits;

/// The number `±whole.fraction × 10^exponent`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number<'a> {
    /// The whole number in a form that Rust's float parser takes.
    pub text: &'a str,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(
        bytes
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count(),
    )
}

impl<'a> Number<'a> {
    /// Reads digits with an optional sign, point and exponent. Anything else is `None`.
    #[inline(always)]
    pub fn parse(text: &'a str) -> Checked<Option<Self>> {
        let ([b'-' | b'+', rest @ ..] | rest) = text.as_bytes();
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => split_digits(rest),
            _ => (&[][..], rest),
        };
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return Ok(None),
            [] => 0,
            [b'e' | b'E', rest @ ..] => match text[text.len() - rest.len()..].parse::<i64>() {
                Ok(exponent) => exponent,
                Err(_) => return Ok(None),
            },
            _ => return Ok(None),
        };
        if whole.len() + fraction.len() > limits::DIGITS
            || exponent.unsigned_abs() > limits::DIGITS as u64
        {
            let limit = limits::DIGITS;
            let what =
                format!("a number of at most {limit} digits with an exponent within ±{limit}");
            return Err(Problem::expected(what, Value::Number(text)));
        }
        Ok(Some(Number {
            text,
            whole,
            fraction,
            exponent,
        }))
    }

    /// Reads text that may have a decimal comma or grouped digits.
    #[inline(always)]
    pub fn spelled(text: &'a str, context: Context<'a>) -> Checked<Option<Self>> {
        match Number::parse(text)? {
            Some(plain) if context.conventions.knows_decimal_point() => Ok(Some(plain)),
            plain => Number::weighed(text, plain, context),
        }
    }

    /// Reads text by the input's decimal mark, for which the text is itself evidence. `plain` is
    /// what [`Number::parse`] made of it.
    fn weighed(text: &'a str, plain: Option<Self>, context: Context<'a>) -> Checked<Option<Self>> {
        if let Some(plain) = plain {
            let has_point = text
                .as_bytes()
                .get(plain.whole.len() + usize::from(text.starts_with(['+', '-'])));
            if has_point != Some(&b'.') {
                return Ok(Some(plain));
            }
            if plain.fraction.len() != 3 {
                context
                    .conventions
                    .decimal_mark(Some(DecimalMark::Point), text)?;
                return Ok(Some(plain));
            }
        }
        let text = text.trim();
        let point = Number::written_with(text, '.', ',', context)?;
        let comma = Number::written_with(text, ',', '.', context)?;
        let proof = match (point, comma) {
            (None, None) => return Ok(None),
            (Some(point), Some(comma)) if point.text == comma.text => return Ok(Some(point)),
            (Some(_), Some(_)) => None,
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
        };
        Ok(match context.conventions.decimal_mark(proof, text)? {
            DecimalMark::Point => point,
            DecimalMark::Comma => comma,
        })
    }

    /// The number that `text` is if `mark` is its decimal mark and `other` may group its digits.
    fn written_with(
        text: &'a str,
        mark: char,
        other: char,
        context: Context<'a>,
    ) -> Checked<Option<Self>> {
        let unsigned = text.strip_prefix(['+', '-', '−']).unwrap_or(text);
        let (whole, fraction) = unsigned
            .split_once(mark)
            .map_or((unsigned, None), |(a, b)| (a, Some(b)));
        let separator = whole
            .chars()
            .find(|c| *c == other || matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’'));
        if separator.is_some_and(|separator| !is_grouped(whole, separator))
            || unsigned.starts_with(['+', '-'])
        {
            return Ok(None);
        }
        if fraction.is_some_and(|fraction| fraction.contains('.')) {
            return Ok(None);
        }
        let mut plain = bumpalo::collections::String::with_capacity_in(text.len(), context.arena);
        if text.starts_with(['-', '−']) {
            plain.push('-');
        }
        plain.extend(whole.chars().filter(|c| Some(*c) != separator));
        if let Some(fraction) = fraction {
            plain.push('.');
            plain.push_str(fraction);
        }
        Number::parse(plain.into_bump_str())
    }

    /// Its digits from the first to the last that is not zero, and how many places stand before
    /// the point, counted from the first of them.
    fn significant(self) -> (impl Iterator<Item = u8>, usize, i64) {
        let all = || self.whole.iter().chain(self.fraction).copied();
        let total = self.whole.len() + self.fraction.len();
        let leading = all().take_while(|digit| *digit == b'0').count();
        let count = (total - leading)
            .saturating_sub(all().rev().take_while(|digit| *digit == b'0').count());
        (
            all().skip(leading).take(count),
            count,
            self.whole.len() as i64 - leading as i64 + self.exponent,
        )
    }

    /// Whether it is written with a minus sign, as `-0` is.
    #[inline]
    pub fn is_negative(self) -> bool {
        self.text.starts_with('-')
    }

    pub fn is_zero(self) -> bool {
        self.whole
            .iter()
            .chain(self.fraction)
            .all(|digit| *digit == b'0')
    }

    /// How many decimal places it needs.
    pub fn scale(self) -> i64 {
        let (_, count, places) = self.significant();
        if count == 0 {
            0
        } else {
            (count as i64 - places).max(0)
        }
    }

    /// The decimal places that it was written with, trailing zeros included.
    pub fn written_scale(self) -> i64 {
        self.fraction.len() as i64 - self.exponent
    }

    /// The digits of `|self| × 10^scale`, cut off at the point, and how many they are.
    pub fn shifted(self, scale: i64) -> (impl Iterator<Item = u8>, usize) {
        let (digits, count, places) = self.significant();
        let length = if count == 0 {
            0
        } else {
            usize::try_from(places.saturating_add(scale)).unwrap_or(0)
        };
        (digits.chain(std::iter::repeat(b'0')).take(length), length)
    }

    /// `self × 10^scale`, cut off at the point.
    pub fn truncated(self, scale: i64) -> Option<i128> {
        let (digits, length) = self.shifted(scale);
        let magnitude = (length <= 38)
            .then(|| digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0')))?;
        Some(if self.is_negative() {
            -magnitude
        } else {
            magnitude
        })
    }

    /// The integer that it is exactly.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        if self.fraction.is_empty() && self.exponent == 0 && self.whole.len() <= 18 {
            let magnitude = self
                .whole
                .iter()
                .fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
            return Some(if self.is_negative() {
                -magnitude
            } else {
                magnitude
            });
        }
        self.truncated(0)
            .filter(|_| self.scale() == 0)?
            .try_into()
            .ok()
    }

    /// How it compares with zero.
    #[inline]
    pub fn sign(self) -> Ordering {
        match self.is_zero() {
            true => Ordering::Equal,
            false if self.is_negative() => Ordering::Less,
            false => Ordering::Greater,
        }
    }

    pub fn compare(self, other: Number<'_>) -> Ordering {
        let (mine, theirs) = (self.sign(), other.sign());
        if mine != theirs || mine.is_eq() {
            return mine.cmp(&theirs);
        }
        let ((digits, _, places), (other_digits, _, other_places)) =
            (self.significant(), other.significant());
        let magnitude = places
            .cmp(&other_places)
            .then_with(|| digits.cmp(other_digits));
        if self.is_negative() {
            magnitude.reverse()
        } else {
            magnitude
        }
    }
}

/// Whether digits stand in thousands (`1,234,567`) or in lakhs (`12,34,567`).
fn is_grouped(whole: &str, separator: char) -> bool {
    let Some((first, rest)) = whole.split_once(separator) else {
        return false;
    };
    let (middle, last) = rest
        .rsplit_once(separator)
        .map_or((None, rest), |(middle, last)| (Some(middle), last));
    let middle_is = |width: usize| {
        middle.is_none_or(|middle| middle.split(separator).all(|group| group.len() == width))
    };
    whole.chars().all(|c| c == separator || c.is_ascii_digit())
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (middle_is(3) || (first.len() <= 2 && separator == ',' && middle_is(2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Number<'_> {
        Number::parse(text).unwrap().unwrap()
    }

    #[test]
    fn integers_are_exact_or_none() {
        assert_eq!(number("-9223372036854775808").to_i64(), Some(i64::MIN));
        assert_eq!(number("9223372036854775808").to_i64(), None);
        assert_eq!(number("1.50e2").to_i64(), Some(150));
        assert_eq!(number("0e999").to_i64(), Some(0));
        assert_eq!(number("1e-1").to_i64(), None);
        assert_eq!(number("100.000000000000000000001").to_i64(), None);
    }

    #[test]
    fn comparison_agrees_with_integers() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let (a, b) = (rng.i64(-2000..2000), rng.i64(-2000..2000) / rng.i64(1..50));
            let (left, right) = (format!("{a}e-2"), format!("{:.3}", b as f64 / 100.0));
            assert_eq!(
                number(&left).compare(number(&right)),
                a.cmp(&b),
                "{left} {right}"
            );
        }
    }
}
