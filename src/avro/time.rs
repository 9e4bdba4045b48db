//! Turns a value into the count that Avro's date and time types store, and back.

use super::schema::Clock;
use crate::value::{Checked, Context, Moment, NANOS_PER_DAY, NANOS_PER_SECOND, Problem, Value};

/// The first and last second of the years 1 to 9999.
const CALENDAR: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
/// The first second of the year 9999's last day. Databases use that day to mean "never".
const LAST_DAY: i64 = 253_402_214_400;
/// How far a zone can move a time of that day.
const ZONE_SECONDS: i64 = 14 * 3600;
/// The seconds from 1973 to 2286. A count of a finer unit that is as small falls in early 1970.
const RECENT: std::ops::Range<i128> = 100_000_000..10_000_000_000;

/// `None` if the value is no time of this kind. A time finer than `unit` is floored.
#[inline]
pub(super) fn count<'a>(
    clock: Clock,
    unit: i64,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<i64>> {
    let Some(mut moment) = value.moment(context)? else {
        return number(clock, unit, value, context);
    };
    // `@now` and the `time` helper give instants. For a type with no zone they are read from the
    // wall clock of their own offset, which for `@now` is UTC.
    if matches!(value, Value::Time(_)) && clock != Clock::Timestamp {
        moment = match clock {
            Clock::Date => Moment {
                time: None,
                ..moment
            },
            Clock::TimeOfDay => Moment {
                day: None,
                offset: None,
                ..moment
            },
            _ => Moment {
                offset: None,
                ..moment
            },
        };
    }
    let count = match (clock, moment) {
        (Clock::Timestamp, Moment { day: Some(_), .. }) => {
            moment.count(unit, moment.offset_or_default(context.conventions)?)
        }
        (Clock::LocalTimestamp, Moment { offset: None, .. }) => moment.count(unit, 0),
        (
            Clock::Date,
            Moment {
                day,
                time: None | Some(0),
                ..
            },
        ) => day
            .filter(|day| i32::try_from(*day).is_ok())
            .map(i128::from),
        (
            Clock::TimeOfDay,
            Moment {
                day: None,
                time,
                offset: None,
            },
        ) => time.map(|time| i128::from(time / unit)),
        _ => None,
    };
    Ok(count.and_then(|count| count.try_into().ok()))
}

/// A number is in the field's unit, unless it is plainly in another one.
fn number<'a>(
    clock: Clock,
    unit: i64,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<i64>> {
    let Some(number) = value.number(context)? else {
        return Ok(None);
    };
    let Some(whole) = number
        .truncated(0)
        .and_then(|whole| i64::try_from(whole).ok())
    else {
        return Ok(None);
    };
    if clock == Clock::TimeOfDay {
        return Ok(number
            .to_i64()
            .filter(|count| (0..NANOS_PER_DAY / unit).contains(count)));
    }
    match other_unit(clock, unit, whole, matches!(value, Value::Cell(_))) {
        None => Ok(number.to_i64()),
        Some(looks) => Err(Problem::new(format!(
            "expected a time or a count of {} since 1970, got {}, which {looks}; the helper `time` reads other units",
            unit_name(unit),
            value.excerpt()
        ))),
    }
}

fn unit_name(unit: i64) -> &'static str {
    match unit {
        1 => "nanoseconds",
        1000 => "microseconds",
        1_000_000 => "milliseconds",
        NANOS_PER_SECOND => "seconds",
        _ => "days",
    }
}

/// What a count looks like, if it is plainly not one of `unit` since 1970.
fn other_unit(clock: Clock, unit: i64, count: i64, in_table: bool) -> Option<String> {
    let seconds =
        |unit: i64| (i128::from(count) * i128::from(unit)).div_euclid(NANOS_PER_SECOND.into());
    if (i128::from(LAST_DAY - ZONE_SECONDS)..=i128::from(*CALENDAR.end())).contains(&seconds(unit))
    {
        return None;
    }
    let is_usual = |seconds: i128| {
        RECENT.contains(&seconds.abs())
            || seconds == LAST_DAY.into()
            || seconds == (*CALENDAR.end()).into()
    };
    let usual_unit = [NANOS_PER_SECOND, 1_000_000, 1000, 1]
        .into_iter()
        .find(|other| *other != unit && is_usual(seconds(*other)));
    let is_date = |digits: i64| {
        (1900..2100).contains(&(digits / 10_000))
            && Moment::day_of(digits / 10_000, digits / 100 % 100, digits % 100).is_some()
    };
    if is_date(count) || is_date(count / 1_000_000) {
        Some("looks like the digits of a date".into())
    } else if in_table && (1900..2100).contains(&count) {
        Some("looks like a year".into())
    } else if let Some(other) = usual_unit {
        Some(format!("looks like {}", unit_name(other)))
    } else if (32_874..55_000).contains(&count) && (clock != Clock::Date || in_table) {
        Some("looks like a spreadsheet's day number".into())
    } else if !i64::try_from(seconds(unit)).is_ok_and(|seconds| CALENDAR.contains(&seconds)) {
        Some("is outside the years 1 to 9999".into())
    } else {
        None
    }
}

/// The time that a stored count stands for. A time of day past midnight stands for none.
pub(super) fn moment(clock: Clock, unit: i64, count: i64) -> Option<Moment> {
    let utc = Moment::utc(count, unit);
    match clock {
        Clock::Timestamp => Some(utc),
        Clock::LocalTimestamp => Some(Moment {
            offset: None,
            ..utc
        }),
        Clock::Date => Some(Moment {
            day: utc.day,
            time: None,
            offset: None,
        }),
        Clock::TimeOfDay => (utc.day == Some(0)).then_some(Moment {
            day: None,
            time: utc.time,
            offset: None,
        }),
    }
}
