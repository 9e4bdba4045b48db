//! Exact decimal numbers, read from JSON's digits or from text as people write it.

use std::cmp::Ordering;

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;
use num_bigint::{BigInt, Sign};

use super::{Checked, Context, DecimalMark, Problem, Value};
use crate::limits;

/// Any number of this many digits fits the type.
const I64_DIGITS: usize = 18;
const I128_DIGITS: usize = 38;

/// The number `±whole.fraction × 10^exponent`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Number<'a> {
    /// The whole number in a form that Rust's float parser takes.
    pub text: &'a str,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

/// The number `unscaled × 10^-scale`, in a machine word.
#[derive(Clone, Copy)]
pub(crate) struct SmallNumber {
    pub unscaled: i64,
    pub scale: u32,
}

impl SmallNumber {
    pub const MOST_PLACES: u32 = I64_DIGITS as u32;

    pub const fn whole(unscaled: i64) -> SmallNumber {
        SmallNumber { unscaled, scale: 0 }
    }

    /// Reads a number with its decimal places, if it has few digits and no exponent.
    #[inline]
    pub fn parse(text: &str) -> Option<SmallNumber> {
        let unsigned = without_sign(text);
        if unsigned.len() > I64_DIGITS || matches!(unsigned, b"" | b".") {
            return None;
        }
        let mut magnitude = 0;
        let mut scale = None;
        for (index, byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => magnitude = magnitude * 10 + i64::from(byte - b'0'),
                b'.' if scale.is_none() => scale = Some((unsigned.len() - index - 1) as u32),
                _ => return None,
            }
        }
        Some(SmallNumber {
            unscaled: if text.starts_with('-') {
                -magnitude
            } else {
                magnitude
            },
            scale: scale.unwrap_or(0),
        })
    }

    /// It gives `None` if one of them overflows at the other's scale.
    #[inline]
    pub fn compare(self, other: SmallNumber) -> Option<Ordering> {
        let scale = self.scale.max(other.scale);
        Some(self.at_scale(scale)?.cmp(&other.at_scale(scale)?))
    }

    /// `self × 10^scale`, unless that overflows or `scale` is less than its own.
    #[inline]
    pub fn at_scale(self, scale: u32) -> Option<i64> {
        let factor = 10_i64.checked_pow(scale.checked_sub(self.scale)?)?;
        self.unscaled.checked_mul(factor)
    }
}

/// A number without its leading and trailing zeros. For zero, it has no digits.
struct Significant<Digits> {
    digits: Digits,
    count: usize,
    /// How many places stand before the point, counted from the first digit. It is -1 for 0.05.
    places: i64,
}

/// The word for a float that has no digits.
#[inline]
pub(crate) fn non_finite_word(float: f64) -> Option<&'static str> {
    match float {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ if float.is_nan() => Some("NaN"),
        _ => None,
    }
}

/// Whether the text of a [`Value::Number`] is one of those words.
#[inline]
pub(crate) fn is_non_finite_word(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

/// The text of the number `±digits × 10^-scale`, with exactly `scale` decimal places.
#[inline]
pub(crate) fn with_point<'a>(
    sign: Ordering,
    digits: &str,
    scale: usize,
    arena: &'a Bump,
) -> &'a str {
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    let room = "-0.".len() + whole.len() + scale;
    let mut text = ArenaString::with_capacity_in(room, arena);
    if sign.is_lt() {
        text.push('-');
    }
    text.push_str(if whole.is_empty() { "0" } else { whole });
    if scale > 0 {
        text.push('.');
        for _ in fraction.len()..scale {
            text.push('0');
        }
        text.push_str(fraction);
    }
    text.into_bump_str()
}

#[cold]
fn too_long(text: &str) -> Problem {
    let limit = limits::DIGITS;
    let what = format!("a number of at most {limit} digits with an exponent within ±{limit}");
    Problem::expected(what, Value::Number(text))
}

#[inline(always)]
fn without_sign(text: &str) -> &[u8] {
    match text.as_bytes() {
        [b'-' | b'+', rest @ ..] => rest,
        all => all,
    }
}

/// Splits the digits that the text starts with from the rest.
#[inline(always)]
fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    let count = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    bytes.split_at(count)
}

impl<'a> Number<'a> {
    /// Reads digits with an optional sign, point and exponent. Anything else is `None`.
    #[inline(always)]
    pub fn parse(text: &'a str) -> Checked<Option<Self>> {
        let (whole, rest) = split_digits(without_sign(text));
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => split_digits(rest),
            _ => (&[][..], rest),
        };
        if whole.is_empty() && fraction.is_empty() {
            return Ok(None);
        }
        let exponent = match rest {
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
            return Err(too_long(text));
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
            plain => Number::by_conventions(text, plain, context),
        }
    }

    /// Reads text by the input's decimal mark, for which the text is itself evidence. `plain` is
    /// what [`Number::parse`] made of it.
    fn by_conventions(
        text: &'a str,
        plain: Option<Self>,
        context: Context<'a>,
    ) -> Checked<Option<Self>> {
        if let Some(plain) = plain {
            if !text.contains('.') {
                return Ok(Some(plain));
            }
            // A point before three digits may also group thousands, as in 13.258.
            if plain.fraction.len() != 3 {
                context
                    .conventions
                    .decimal_mark(Some(DecimalMark::Point), text)?;
                return Ok(Some(plain));
            }
        }
        let text = text.trim();
        let comma = Number::written_with(text, ',', '.', context)?;
        if comma.is_some() && context.conventions.knows_decimal_mark(DecimalMark::Comma) {
            return Ok(comma);
        }
        let point = Number::written_with(text, '.', ',', context)?;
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
        if unsigned.starts_with(['+', '-']) {
            return Ok(None);
        }
        let (whole, fraction) = match unsigned.split_once(mark) {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (unsigned, None),
        };
        let separator = whole
            .chars()
            .find(|c| *c == other || matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’'));
        if separator.is_some_and(|separator| !is_grouped(whole, separator)) {
            return Ok(None);
        }
        if fraction.is_some_and(|fraction| fraction.contains('.')) {
            return Ok(None);
        }
        let mut plain = ArenaString::with_capacity_in(text.len(), context.arena);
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

    fn significant(self) -> Significant<impl Iterator<Item = u8>> {
        let all = || self.whole.iter().chain(self.fraction).copied();
        let total = self.whole.len() + self.fraction.len();
        let leading_zeros = all().take_while(|digit| *digit == b'0').count();
        let trailing_zeros = all().rev().take_while(|digit| *digit == b'0').count();
        let count = (total - leading_zeros).saturating_sub(trailing_zeros);
        Significant {
            digits: all().skip(leading_zeros).take(count),
            count,
            places: self.whole.len() as i64 - leading_zeros as i64 + self.exponent,
        }
    }

    /// Whether it is written with a minus sign, as `-0` is.
    #[inline]
    pub fn is_negative(self) -> bool {
        self.text.starts_with('-')
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self.whole
            .iter()
            .chain(self.fraction)
            .all(|digit| *digit == b'0')
    }

    /// How many decimal places it needs.
    pub fn scale(self) -> i64 {
        let Significant { count, places, .. } = self.significant();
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
        let Significant {
            digits,
            count,
            places,
        } = self.significant();
        let length = if count == 0 {
            0
        } else {
            usize::try_from(places.saturating_add(scale)).unwrap_or(0)
        };
        (digits.chain(std::iter::repeat(b'0')).take(length), length)
    }

    /// `self × 10^scale`, cut off at the point.
    pub fn truncated(self, scale: i64) -> Option<i128> {
        if scale == 0
            && let Some(small) = self.small()
        {
            return Some((small.unscaled / 10_i64.pow(small.scale)).into());
        }
        let (digits, length) = self.shifted(scale);
        if length > I128_DIGITS {
            return None;
        }
        let magnitude = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        Some(if self.is_negative() {
            -magnitude
        } else {
            magnitude
        })
    }

    /// `self × 10^scale`, cut off at the point, however large that is.
    pub fn unscaled(self, scale: i64) -> BigInt {
        let (ascii_digits, _) = self.shifted(scale);
        let digits: Vec<u8> = ascii_digits.map(|digit| digit - b'0').collect();
        let sign = if self.is_negative() {
            Sign::Minus
        } else {
            Sign::Plus
        };
        BigInt::from_radix_be(sign, &digits, 10).unwrap_or_default()
    }

    /// The same number with the same decimal places, if it has few digits and no exponent.
    #[inline]
    pub fn small(self) -> Option<SmallNumber> {
        SmallNumber::parse(self.text)
    }

    /// The integer that it is exactly.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        if self.fraction.is_empty()
            && let Some(small) = self.small()
        {
            return Some(small.unscaled);
        }
        if self.scale() != 0 {
            return None;
        }
        self.truncated(0)?.try_into().ok()
    }

    /// How it compares with zero.
    #[inline]
    pub fn sign(self) -> Ordering {
        if self.is_zero() {
            Ordering::Equal
        } else if self.is_negative() {
            Ordering::Less
        } else {
            Ordering::Greater
        }
    }

    pub fn compare(self, other: Number<'_>) -> Ordering {
        let by_sign = self.sign().cmp(&other.sign());
        if by_sign.is_ne() || self.is_zero() {
            return by_sign;
        }
        let mine = self.significant();
        let theirs = other.significant();
        let magnitude = match mine.places.cmp(&theirs.places) {
            Ordering::Equal => mine.digits.cmp(theirs.digits),
            unequal => unequal,
        };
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
    let has_only_digits = whole.chars().all(|c| c == separator || c.is_ascii_digit());
    if !has_only_digits || first.starts_with('0') {
        return false;
    }
    let mut groups = rest.split(separator);
    if groups.next_back().is_none_or(|last| last.len() != 3) {
        return false;
    }
    let has_groups_of = |width: usize| {
        (1..=width).contains(&first.len()) && groups.clone().all(|group| group.len() == width)
    };
    has_groups_of(3) || (separator == ',' && has_groups_of(2))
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

    proptest::proptest! {
        #![proptest_config(crate::support::seeded_cases(5000))]

        #[test]
        fn comparison_agrees_with_integers(
            a in -2000..2000_i64,
            b in -2000..2000_i64,
            divisor in 1..50_i64,
        ) {
            let b = b / divisor;
            let with_exponent = format!("{a}e-2");
            let with_point = format!("{:.3}", b as f64 / 100.0);
            assert_eq!(number(&with_exponent).compare(number(&with_point)), a.cmp(&b));
        }
    }
}
