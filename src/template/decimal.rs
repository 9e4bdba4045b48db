//! Exact decimal arithmetic.
//!
//! A result has the decimal places that Python's `decimal` gives it: a sum has the most of its
//! terms, and a product has those of both factors. Nothing is rounded unless that is asked for.
//!
//! Nearly all amounts fit a machine word, and are calculated there with no allocation. When a step
//! would overflow, it is done on `BigDecimal`.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, Signed, Zero};
use bumpalo::Bump;
use num_bigint::BigInt;

use crate::limits;
use crate::value::{Checked, Number, Problem, SmallNumber, Value, with_point};

pub(super) enum Decimal {
    Small(SmallNumber),
    /// It is boxed so that the usual case stays small.
    Big(Box<BigDecimal>),
}

/// Where a number goes that lies just between two roundings.
#[derive(Clone, Copy)]
pub(super) enum Halves {
    AwayFromZero,
    ToEven,
}

impl Halves {
    /// Whether a quotient that was cut off goes up in size. `rest` is how what was cut off compares
    /// with a half.
    fn rounds_away(self, rest: Ordering, is_odd: bool) -> bool {
        match (rest, self) {
            (Ordering::Less, _) => false,
            (Ordering::Greater, _) | (Ordering::Equal, Halves::AwayFromZero) => true,
            (Ordering::Equal, Halves::ToEven) => is_odd,
        }
    }
}

impl From<Number<'_>> for Decimal {
    #[inline]
    fn from(number: Number<'_>) -> Decimal {
        if let Some(small) = number.small() {
            return Decimal::Small(small);
        }
        let scale = number.written_scale();
        Decimal::Big(Box::new(BigDecimal::new(number.unscaled(scale), scale)))
    }
}

impl Decimal {
    pub const ZERO: Decimal = Decimal::Small(SmallNumber::whole(0));

    #[inline]
    pub fn plus(self, other: Decimal) -> Checked<Decimal> {
        if let Some(sum) = self.in_words(&other, small_sum) {
            return Ok(sum);
        }
        let (a, b) = (self.into_big(), other.into_big());
        let scale = a.fractional_digit_count().max(b.fractional_digit_count());
        within_limit((a + b).with_scale(scale))
    }

    #[inline]
    pub fn minus(self, other: Decimal) -> Checked<Decimal> {
        self.plus(other.negated())
    }

    #[inline]
    pub fn negated(self) -> Decimal {
        match self {
            Decimal::Small(small) if small.unscaled != i64::MIN => Decimal::Small(SmallNumber {
                unscaled: -small.unscaled,
                ..small
            }),
            other => Decimal::Big(Box::new(-other.into_big())),
        }
    }

    #[inline]
    pub fn times(self, other: Decimal) -> Checked<Decimal> {
        if let Some(product) = self.in_words(&other, small_product) {
            return Ok(product);
        }
        let (a, b) = (self.into_big(), other.into_big());
        let scale = a.fractional_digit_count() + b.fractional_digit_count();
        within_limit((a * b).with_scale(scale))
    }

    /// The exact quotient, or `None` if its digits never end.
    #[inline]
    pub fn over(self, divisor: Decimal) -> Checked<Option<Decimal>> {
        if let Some(quotient) = self.in_words(&divisor, small_exact_quotient) {
            return Ok(Some(quotient));
        }
        let (dividend, dividend_scale) = self.into_big().into_bigint_and_scale();
        let (divisor, divisor_scale) = divisor.into_divisor()?;
        // Each place that a quotient needs cancels a factor 2 or 5 of the divisor, and the divisor
        // has fewer of those than it has bits.
        let more_places = divisor.bits() as i64;
        let shifted = dividend * power_of_ten(more_places);
        if !(&shifted % &divisor).is_zero() {
            return Ok(None);
        }
        let least_scale = dividend_scale - divisor_scale;
        let quotient = BigDecimal::new(shifted / divisor, least_scale + more_places).normalized();
        let scale = quotient.fractional_digit_count().max(least_scale);
        within_limit(quotient.with_scale(scale)).map(Some)
    }

    /// The quotient with exactly so many decimal places. It is rounded once, from its exact value.
    #[inline]
    pub fn over_rounded(self, divisor: Decimal, places: i64, halves: Halves) -> Checked<Decimal> {
        let in_words = |a, b| small_rounded_quotient(a, b, places.try_into().ok()?, halves);
        if let Some(quotient) = self.in_words(&divisor, in_words) {
            return Ok(quotient);
        }
        let (dividend, dividend_scale) = self.into_big().into_bigint_and_scale();
        let (divisor, divisor_scale) = divisor.into_divisor()?;
        let shift = places + divisor_scale - dividend_scale;
        let dividend = dividend * power_of_ten(shift.max(0));
        let divisor = divisor * power_of_ten((-shift).max(0));
        let mut quotient = &dividend / &divisor;
        let twice_the_rest: BigInt = (&dividend % &divisor) * 2;
        let rest = twice_the_rest.magnitude().cmp(divisor.magnitude());
        if halves.rounds_away(rest, quotient.magnitude().bit(0)) {
            quotient += dividend.signum() * divisor.signum();
        }
        within_limit(BigDecimal::new(quotient, places))
    }

    #[inline]
    pub fn rounded(self, places: i64, halves: Halves) -> Checked<Decimal> {
        self.over_rounded(Decimal::Small(SmallNumber::whole(1)), places, halves)
    }

    /// The number in plain digits, with no exponent.
    #[inline]
    pub fn into_value(self, arena: &Bump) -> Checked<Value<'_>> {
        match self {
            Decimal::Small(small) => Ok(Value::Number(small_text(small, arena))),
            Decimal::Big(big) => {
                check_digits(&big)?;
                let plain = big.with_scale(big.fractional_digit_count().max(0));
                Ok(Value::Number(arena.alloc_str(&plain.to_plain_string())))
            }
        }
    }

    /// The result of `calculate`, if both numbers and the result fit a machine word.
    #[inline(always)]
    fn in_words(
        &self,
        other: &Decimal,
        calculate: impl FnOnce(SmallNumber, SmallNumber) -> Option<SmallNumber>,
    ) -> Option<Decimal> {
        match (self, other) {
            (Decimal::Small(a), Decimal::Small(b)) => calculate(*a, *b).map(Decimal::Small),
            _ => None,
        }
    }

    fn into_big(self) -> BigDecimal {
        match self {
            Decimal::Small(small) => BigDecimal::new(small.unscaled.into(), small.scale.into()),
            Decimal::Big(big) => *big,
        }
    }

    /// Its digits and its scale, unless it is zero.
    fn into_divisor(self) -> Checked<(BigInt, i64)> {
        let divisor = self.into_big();
        if divisor.is_zero() {
            return Err(Problem::new("division by zero"));
        }
        Ok(divisor.into_bigint_and_scale())
    }
}

fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent as u32)
}

fn within_limit(number: BigDecimal) -> Checked<Decimal> {
    check_digits(&number)?;
    Ok(Decimal::Big(Box::new(number)))
}

/// Refuses a number that has too many digits when it is written out.
fn check_digits(number: &BigDecimal) -> Checked<()> {
    let scale = number.fractional_digit_count();
    let before_point = if number.is_zero() {
        1
    } else {
        (number.digits() as i64 - scale).max(1)
    };
    if before_point + scale.max(0) > limits::DIGITS as i64 {
        let most = limits::DIGITS;
        return Err(Problem::new(format!(
            "the result would have more than {most} digits"
        )));
    }
    Ok(())
}

#[inline]
fn small_sum(a: SmallNumber, b: SmallNumber) -> Option<SmallNumber> {
    let scale = a.scale.max(b.scale);
    let unscaled = a.at_scale(scale)?.checked_add(b.at_scale(scale)?)?;
    Some(SmallNumber { unscaled, scale })
}

#[inline]
fn small_product(a: SmallNumber, b: SmallNumber) -> Option<SmallNumber> {
    let scale = a.scale + b.scale;
    let unscaled = a.unscaled.checked_mul(b.unscaled)?;
    (scale <= SmallNumber::MOST_PLACES).then_some(SmallNumber { unscaled, scale })
}

/// Adds places until nothing is left over. A quotient that never ends overflows.
#[inline]
fn small_exact_quotient(a: SmallNumber, b: SmallNumber) -> Option<SmallNumber> {
    for scale in a.scale.saturating_sub(b.scale)..=SmallNumber::MOST_PLACES {
        let dividend = a.at_scale(scale + b.scale)?;
        if dividend.checked_rem(b.unscaled)? == 0 {
            let unscaled = dividend / b.unscaled;
            return Some(SmallNumber { unscaled, scale });
        }
    }
    None
}

#[inline]
fn small_rounded_quotient(
    a: SmallNumber,
    b: SmallNumber,
    scale: u32,
    halves: Halves,
) -> Option<SmallNumber> {
    if scale > SmallNumber::MOST_PLACES {
        return None;
    }
    let dividend_scale = a.scale.max(scale + b.scale);
    let dividend = a.at_scale(dividend_scale)?;
    let divisor = b.at_scale(dividend_scale - scale)?;
    let mut unscaled = dividend.checked_div(divisor)?;
    let twice_the_rest = (dividend % divisor).unsigned_abs() * 2;
    if halves.rounds_away(
        twice_the_rest.cmp(&divisor.unsigned_abs()),
        unscaled % 2 != 0,
    ) {
        unscaled += dividend.signum() * divisor.signum();
    }
    Some(SmallNumber { unscaled, scale })
}

#[inline]
fn small_text(number: SmallNumber, arena: &Bump) -> &str {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number.unscaled.unsigned_abs());
    with_point(
        number.unscaled.cmp(&0),
        digits,
        number.scale as usize,
        arena,
    )
}
