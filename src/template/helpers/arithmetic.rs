//! The helpers that calculate. `decimal.rs` does the sums.

use std::cmp::Ordering;

use super::arguments::Arguments;
use super::call::Constants;
use super::declaration::{Declaration, Function, function};
use super::gives::Gives;
use super::kind::Kind;
use crate::error::{Result, error};
use crate::support::names::excerpt;
use crate::template::decimal::{Decimal, Halves};
use crate::value::{Checked, Problem, Value};

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::new("add", |arguments| fold(arguments, Decimal::plus))
            .takes_two_or_more(Kind::Number)
            .gives(Gives::Number, "their sum"),
        Declaration::new("sub", |arguments| fold(arguments, Decimal::minus))
            .takes_two(Kind::Number)
            .gives(Gives::Number, "`a` less `b`"),
        Declaration::new("mul", |arguments| fold(arguments, Decimal::times))
            .takes_two_or_more(Kind::Number)
            .gives(Gives::Number, "their product"),
        Declaration::prepared("div", prepare_div)
            .takes_two(Kind::Number)
            .option("scale", Kind::Places)
            .option("mode", Kind::Constant)
            .gives(
                Gives::Number,
                "`a` divided by `b`, exactly, or rounded to `scale` decimal places",
            ),
        Declaration::prepared("round", prepare_round)
            .takes("x", Kind::Number)
            .may_take("places", Kind::Places)
            .option("mode", Kind::Constant)
            .gives(
                Gives::Number,
                "`x` with so many decimal places, or with none",
            ),
        Declaration::new("abs", abs)
            .takes("x", Kind::Number)
            .gives(Gives::Number, "`x` without its sign"),
        Declaration::new("min", |arguments| extreme(arguments, Ordering::Less))
            .takes_two_or_more(Kind::Number)
            .gives(Gives::Number, "the least"),
        Declaration::new("max", |arguments| extreme(arguments, Ordering::Greater))
            .takes_two_or_more(Kind::Number)
            .gives(Gives::Number, "the greatest"),
    ]
}

#[inline]
fn decimal(arguments: &Arguments<'_, '_>, position: usize) -> Checked<Decimal> {
    match arguments.value(position).small_number() {
        Some(small) => Ok(Decimal::Small(small)),
        None => Ok(Decimal::from(arguments.number(position)?)),
    }
}

#[inline]
fn fold<'a>(
    arguments: &Arguments<'a, '_>,
    combine: impl Fn(Decimal, Decimal) -> Checked<Decimal>,
) -> Checked<Value<'a>> {
    let mut result = decimal(arguments, 0)?;
    for position in 1..arguments.count() {
        result = combine(result, decimal(arguments, position)?)?;
    }
    result.into_value(arguments.arena())
}

fn abs<'a>(arguments: &Arguments<'a, '_>) -> Checked<Value<'a>> {
    let number = arguments.number(0)?;
    let mut result = Decimal::from(number);
    if number.is_negative() {
        result = result.negated();
    }
    result.into_value(arguments.arena())
}

/// The argument that no other is beyond in this direction. Of equal ones it is the first.
fn extreme<'a>(arguments: &Arguments<'a, '_>, direction: Ordering) -> Checked<Value<'a>> {
    let mut best = arguments.number(0)?;
    for position in 1..arguments.count() {
        let number = arguments.number(position)?;
        if number.compare(best) == direction {
            best = number;
        }
    }
    Decimal::from(best).into_value(arguments.arena())
}

fn prepare_round(constants: &Constants<'_>) -> Result<Function> {
    let halves = halves(constants)?;
    Ok(function(move |arguments| {
        let places = match arguments.count() {
            1 => 0,
            _ => arguments.whole_number(1)?,
        };
        let rounded = decimal(arguments, 0)?.rounded(places, halves)?;
        rounded.into_value(arguments.arena())
    }))
}

fn prepare_div(constants: &Constants<'_>) -> Result<Function> {
    let halves = halves(constants)?;
    let has_scale = constants.parameters.iter().any(|one| one.name == "scale");
    if constants.text("mode").is_some() && !has_scale {
        return Err(error!(
            Config,
            "div rounds, by its mode, only if it has a scale"
        ));
    }
    Ok(function(move |arguments| divide(arguments, halves)))
}

fn divide<'a>(arguments: &Arguments<'a, '_>, halves: Halves) -> Checked<Value<'a>> {
    let dividend = decimal(arguments, 0)?;
    let divisor = decimal(arguments, 1)?;
    let quotient = match arguments.position_of("scale") {
        Some(position) => {
            dividend.over_rounded(divisor, arguments.whole_number(position)?, halves)?
        }
        None => dividend.over(divisor)?.ok_or_else(|| {
            Problem::new(format!(
                "{} divided by {} has digits without end; give div a scale, such as scale=2",
                arguments.value(0).excerpt(),
                arguments.value(1).excerpt()
            ))
        })?,
    };
    quotient.into_value(arguments.arena())
}

fn halves(constants: &Constants<'_>) -> Result<Halves> {
    match constants.text("mode") {
        None | Some("away") => Ok(Halves::AwayFromZero),
        Some("even") => Ok(Halves::ToEven),
        Some(other) => Err(error!(
            Config,
            "the mode of rounding is 'away' or 'even', not {:?}",
            excerpt(other)
        )),
    }
}
