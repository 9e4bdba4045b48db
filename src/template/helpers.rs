//! The helpers that templates can call.

use std::cmp::Ordering;

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::compare::{equal, order};
use super::{Node, Scope};
use crate::error::{Result, error};
use crate::names::excerpt;
use crate::value::{Checked, Context, Moment, NANOS_PER_DAY, NANOS_PER_SECOND, Problem, Value, check_room, time_zone};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Helper {
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
    And,
    Or,
    Not,
    Default,
    Lower,
    Upper,
    Trim,
    Replace,
    First,
    Len,
}

impl Helper {
    /// Each with its name, and the least and the most arguments that it takes.
    pub(super) const ALL: [(&str, Helper, usize, usize); 16] = [
        ("eq", Helper::Eq, 2, 2),
        ("ne", Helper::Ne, 2, 2),
        ("lt", Helper::Lt, 2, 2),
        ("lte", Helper::Lte, 2, 2),
        ("gt", Helper::Gt, 2, 2),
        ("gte", Helper::Gte, 2, 2),
        ("and", Helper::And, 2, usize::MAX),
        ("or", Helper::Or, 2, usize::MAX),
        ("not", Helper::Not, 1, 1),
        ("default", Helper::Default, 2, usize::MAX),
        ("lower", Helper::Lower, 1, 1),
        ("upper", Helper::Upper, 1, 1),
        ("trim", Helper::Trim, 1, 1),
        ("replace", Helper::Replace, 3, 3),
        ("first", Helper::First, 1, 1),
        ("len", Helper::Len, 1, 1),
    ];

    pub(super) fn takes_numbers(self) -> bool {
        matches!(self, Helper::Lt | Helper::Lte | Helper::Gt | Helper::Gte | Helper::Default)
    }

    /// `arguments` are as many as [`Helper::ALL`] says.
    pub(super) fn call<'a>(self, arguments: &'a [Node], scope: &Scope<'a, '_>) -> Checked<Value<'a>> {
        let (arena, first) = (scope.context.arena, &arguments[0]);
        let same = || equal(scope.present(first)?, scope.present(&arguments[1])?, scope.context);
        let ordered = |wanted: fn(Ordering) -> bool| {
            let (a, b) = (scope.present(first)?, scope.present(&arguments[1])?);
            if a.is_missing() || b.is_missing() {
                return Ok(false);
            }
            let found = order(a, b, scope.context)?.map(wanted);
            found.ok_or_else(|| Problem::new(format!("{} cannot be compared with {}", a.excerpt(), b.excerpt())))
        };
        // Stops at the first argument that settles the answer, so later ones may rely on earlier ones.
        let any_is = |wanted: bool| {
            for argument in arguments {
                if scope.holds(argument)? == wanted {
                    return Ok(true);
                }
            }
            Checked::Ok(false)
        };
        let text = |node: &'a Node| {
            let value = scope.eval(node)?;
            value.text(arena).ok_or_else(|| Problem::expected("text", value))
        };
        let change = |change: &dyn Fn(&'a str) -> Checked<&'a str>| match scope.eval(first)? {
            missing if missing.is_missing() => Ok(missing),
            Value::Cell(cell) => change(cell).map(Value::Cell),
            value => change(value.text(arena).ok_or_else(|| Problem::expected("text", value))?).map(Value::Text),
        };
        match self {
            Helper::Eq => same().map(Value::bool),
            Helper::Ne => same().map(|same| Value::bool(!same)),
            Helper::Lt => ordered(Ordering::is_lt).map(Value::bool),
            Helper::Lte => ordered(Ordering::is_le).map(Value::bool),
            Helper::Gt => ordered(Ordering::is_gt).map(Value::bool),
            Helper::Gte => ordered(Ordering::is_ge).map(Value::bool),
            Helper::And => any_is(false).map(|any| Value::bool(!any)),
            Helper::Or => any_is(true).map(Value::bool),
            Helper::Not => any_is(false).map(Value::bool),
            Helper::Default => {
                let mut value = Value::Null;
                for argument in arguments {
                    value = scope.eval(argument)?;
                    if !value.is_missing() {
                        break;
                    }
                }
                Ok(value)
            }
            Helper::Lower => change(&|text| Ok(arena.alloc_str(&text.to_lowercase()))),
            Helper::Upper => change(&|text| Ok(arena.alloc_str(&text.to_uppercase()))),
            Helper::Trim => change(&|text| Ok(text.trim())),
            Helper::Replace => change(&|whole| {
                let (old, new) = (text(&arguments[1])?, text(&arguments[2])?);
                if old.is_empty() {
                    return Ok(whole);
                }
                check_room(
                    arena,
                    whole.len().saturating_add(whole.matches(old).count().saturating_mul(2 * new.len())),
                )?;
                Ok(arena.alloc_str(&whole.replace(old, new)))
            }),
            Helper::First => match scope.eval(first)?.unpacked(arena) {
                Value::List(items) => Ok(items.first().copied().unwrap_or(Value::Null)),
                missing if missing.is_missing() => Ok(missing),
                other => Err(Problem::expected("a list", other)),
            },
            Helper::Len => Ok(match scope.eval(first)? {
                absent @ Value::Absent(_) => absent,
                value => scope.count(scope.length(value)),
            }),
        }
    }
}

/// The options of the helper `time`.
#[derive(Clone, Debug, Default)]
pub(crate) struct TimeReading {
    format: Option<String>,
    zone: Option<TimeZone>,
    unit: Option<Unit>,
}

#[derive(Clone, Copy, Debug)]
enum Unit {
    /// A count since 1970 whose unit is ten to this power in nanoseconds.
    Epoch(i64),
    /// Days since the end of 1899 by the wall clock, with the time as their fraction.
    Spreadsheet,
}

impl TimeReading {
    pub(super) fn set(&mut self, option: &str, text: &str) -> Result<()> {
        match option {
            "format" => self.format = Some(text.to_owned()),
            "zone" => self.zone = Some(time_zone(text).map_err(|problem| error!(Config, "time's zone: {problem}"))?),
            "unit" => {
                self.unit = Some(match text {
                    "s" | "seconds" => Unit::Epoch(9),
                    "ms" | "millis" | "milliseconds" => Unit::Epoch(6),
                    "us" | "µs" | "micros" | "microseconds" => Unit::Epoch(3),
                    "ns" | "nanos" | "nanoseconds" => Unit::Epoch(0),
                    "spreadsheet" => Unit::Spreadsheet,
                    _ => {
                        return Err(error!(
                            Config,
                            "time's unit is s, ms, us, ns or spreadsheet, not {:?}",
                            excerpt(text)
                        ));
                    }
                });
            }
            _ => return Err(error!(Config, "time's options are format, zone and unit, not {}", excerpt(option))),
        }
        match (&self.format, self.unit) {
            (Some(_), Some(_)) => Err(error!(Config, "time takes a format or a unit, not both")),
            (Some(format), _) => {
                (jiff::fmt::strtime::format(format, &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC))
                    .map(drop))
                .map_err(|cause| error!(Config, "time's format: {cause}"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn read<'a>(&self, value: Value<'a>, context: Context<'a>) -> Checked<Value<'a>> {
        if value.is_missing() {
            return Ok(value);
        }
        let (moment, wanted) = match (&self.format, self.unit) {
            (Some(format), _) => {
                (value.text(context.arena).and_then(|text| formatted(format, text.trim())), format.as_str())
            }
            (_, Some(unit)) => (
                value.number(context)?.and_then(|number| counted(unit, number)),
                "a number that falls in the years 1 to 9999",
            ),
            _ => (value.moment(context)?, "a date or a time"),
        };
        let mut moment = moment.ok_or_else(|| Problem::expected(format_args!("a time written as {wanted}"), value))?;
        if let (Some(zone), Some(_)) = (&self.zone, moment.day) {
            // An instant is shown by the zone's wall clock, so that a date taken from it is the zone's.
            let local = if moment.offset.is_some() { moment.wall_clock_in(zone) } else { None };
            moment = match local {
                Some(local) => local,
                None if moment.offset.is_some() => moment,
                None => Moment { offset: Some(moment.offset_in(zone)?), time: moment.time.or(Some(0)), ..moment },
            };
        }
        Ok(Value::Time(context.arena.alloc(moment)))
    }
}

fn formatted(format: &str, text: &str) -> Option<Moment> {
    let read = BrokenDownTime::parse(format, text).ok()?;
    if let Some(instant) = read.timestamp() {
        return Some(Moment::from_civil(TimeZone::UTC.to_datetime(instant), Some(0)));
    }
    let offset = match read.iana_time_zone() {
        Some(_) => Some(read.to_zoned_datetime().ok()?.offset().seconds()),
        None => read.offset().map(|offset| offset.seconds()),
    };
    let has_date = read.year().is_some() || read.month().is_some() || read.day().is_some() || read.hour().is_none();
    let date = if has_date { read.to_date().ok()? } else { jiff::civil::Date::ZERO };
    let moment = Moment::from_civil(date.to_datetime(read.to_time().ok()?), offset);
    Some(Moment { day: moment.day.filter(|_| has_date), time: moment.time.filter(|_| read.hour().is_some()), offset })
}

fn counted(unit: Unit, number: crate::value::Number<'_>) -> Option<Moment> {
    let (nanos, offset) = match unit {
        Unit::Epoch(power) => (number.truncated(power)?, Some(0)),
        // A spreadsheet keeps a double, which is good to about the millisecond.
        Unit::Spreadsheet => {
            let millis = (number.truncated(12)?.checked_mul(86_400)?.checked_add(500_000_000)?)
                .div_euclid(NANOS_PER_SECOND.into());
            ((millis - 25_569 * 86_400_000).checked_mul(1_000_000)?, None)
        }
    };
    let day = i64::try_from(nanos.div_euclid(NANOS_PER_DAY.into())).ok()?;
    let moment = Moment { day: Some(day), time: Some(nanos.rem_euclid(NANOS_PER_DAY.into()) as i64), offset };
    (Moment::day_of(1, 1, 1)?..=Moment::day_of(9999, 12, 31)?).contains(&day).then_some(moment)
}
