//! Turns a value into the count that Avro's date and time types store, and back.
//!
//! A `unit` is the length of one step of the count, in nanoseconds.

use std::ops::{Range, RangeInclusive};

use super::schema::{MICROSECOND, MILLISECOND, NANOSECOND, TimeKind};
use crate::value::{Checked, Context, Moment, NANOS_PER_DAY, NANOS_PER_SECOND, Problem, Value};

/// The last second of the year 9999. Like the other seconds here, it is counted from 1970.
const LAST_SECOND: i128 = 253_402_300_799;
/// The seconds of the years 1 to 9999.
const CALENDAR: RangeInclusive<i128> = -62_135_596_800..=LAST_SECOND;
/// The first second of the last day of the year 9999. Databases use that day to mean "never".
const LAST_DAY: i128 = 253_402_214_400;
/// The seconds of that day in any zone.
const NEVER: RangeInclusive<i128> = LAST_DAY - 14 * 3600..=LAST_SECOND;
/// The seconds from 1973 to 2286. The same count in a finer unit falls in early 1970.
const RECENT: Range<i128> = 100_000_000..10_000_000_000;
/// The years that a number is suspected of spelling.
const LIKELY_YEARS: Range<i64> = 1900..2100;
/// A spreadsheet's day numbers for the years 1990 to 2050.
const SPREADSHEET_DAYS: Range<i64> = 32_874..55_000;
/// All its day numbers, up to the end of the year 9999.
const ALL_SPREADSHEET_DAYS: RangeInclusive<i64> = 0..=2_958_465;
const LIKE_DAY_NUMBER: &str = "looks like a spreadsheet's day number";

/// The count to store, or `None` if the value is not a time of this kind. A time that is finer than
/// `unit` is rounded down.
#[inline]
pub(super) fn to_count<'a>(
    kind: TimeKind,
    unit: i64,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<i64>> {
    let Some(mut moment) = value.moment(context)? else {
        return number_to_count(kind, unit, value, context);
    };
    // `@now` and the helper `time` give instants. A type with no zone takes an instant by the wall
    // clock of its own offset, which for `@now` is UTC.
    if matches!(value, Value::Time(_)) && !moment.is_typed {
        moment = keep_parts(kind, moment);
    }
    let Moment {
        day, time, offset, ..
    } = moment;
    let count = match kind {
        TimeKind::Timestamp if day.is_some() => {
            moment.count(unit, moment.offset_or_default(context.conventions)?)
        }
        TimeKind::LocalTimestamp if offset.is_none() => moment.count(unit, 0),
        TimeKind::Date if matches!(time, None | Some(0)) => match day {
            Some(day) if i32::try_from(day).is_ok() => Some(i128::from(day)),
            _ => None,
        },
        TimeKind::TimeOfDay if day.is_none() && offset.is_none() => {
            time.map(|nanos| i128::from(nanos / unit))
        }
        _ => None,
    };
    Ok(count.and_then(|count| count.try_into().ok()))
}

/// The time that a stored count stands for, or `None` for a time of day that is outside the day.
pub(super) fn from_count(kind: TimeKind, unit: i64, count: i64) -> Option<Moment> {
    let utc = Moment::utc(count, unit);
    if kind == TimeKind::TimeOfDay && utc.day != Some(0) {
        return None;
    }
    let mut moment = keep_parts(kind, utc);
    if kind == TimeKind::Date {
        moment.offset = None;
    }
    Some(moment)
}

/// Drops the parts of an instant that a type of this kind would refuse.
#[inline]
fn keep_parts(kind: TimeKind, mut moment: Moment) -> Moment {
    match kind {
        TimeKind::Timestamp => {}
        TimeKind::LocalTimestamp => moment.offset = None,
        TimeKind::Date => moment.time = None,
        TimeKind::TimeOfDay => {
            moment.day = None;
            moment.offset = None;
        }
    }
    moment
}

/// A number is a count in the field's unit. It is refused if it plainly means something else.
#[inline(never)]
fn number_to_count<'a>(
    kind: TimeKind,
    unit: i64,
    value: Value<'a>,
    context: Context<'a>,
) -> Checked<Option<i64>> {
    let Some(number) = value.number(context)? else {
        return Ok(None);
    };
    let Some(Ok(whole_part)) = number.truncated(0).map(i64::try_from) else {
        return Ok(None);
    };
    let is_cell = matches!(value, Value::Cell(_)) || context.conventions.is_sheet();
    if kind == TimeKind::TimeOfDay {
        let is_spelled = is_cell || matches!(value, Value::Text(_));
        if is_spelled && (1..=235_959).contains(&whole_part) {
            return Err(Problem::new(format!(
                "{} may be a clock time with no colons, or a count since midnight; write it as \
                 09:30, or give its format to the helper `time`",
                value.excerpt()
            )));
        }
        let one_day = 0..NANOS_PER_DAY / unit;
        return Ok(number.to_i64().filter(|count| one_day.contains(count)));
    }
    let mut doubt = reason_to_doubt(kind, unit, whole_part, is_cell);
    // In a workbook it is a date that has lost its format, whatever its year.
    if context.conventions.is_sheet() && ALL_SPREADSHEET_DAYS.contains(&whole_part) {
        doubt.get_or_insert_with(|| LIKE_DAY_NUMBER.into());
    }
    match doubt {
        None => Ok(number.to_i64()),
        Some(reason) => Err(Problem::new(format!(
            "expected a time or a count of {} since 1970, got {}, which {reason}; \
             the helper `time` reads other units",
            unit_name(unit),
            value.excerpt()
        ))),
    }
}

/// Why a number is plainly not a count of `unit` since 1970, in words that follow "which".
fn reason_to_doubt(kind: TimeKind, unit: i64, count: i64, is_cell: bool) -> Option<String> {
    let seconds = in_seconds(count, unit);
    if NEVER.contains(&seconds) {
        return None;
    }
    // The digits may be a date alone, or a date and six more for the time.
    if spells_date(count) || spells_date(count / 1_000_000) {
        return Some("looks like the digits of a date".into());
    }
    if is_cell && LIKELY_YEARS.contains(&count) {
        return Some("looks like a year".into());
    }
    for other_unit in [NANOS_PER_SECOND, MILLISECOND, MICROSECOND, NANOSECOND] {
        if other_unit != unit && is_usual_time(in_seconds(count, other_unit)) {
            return Some(format!("looks like {}", unit_name(other_unit)));
        }
    }
    // In JSON, such a number for a date is more likely a true count of days since 1970.
    let may_be_from_spreadsheet = is_cell || kind != TimeKind::Date;
    if may_be_from_spreadsheet && SPREADSHEET_DAYS.contains(&count) {
        return Some(LIKE_DAY_NUMBER.into());
    }
    if !CALENDAR.contains(&seconds) {
        return Some("is outside the years 1 to 9999".into());
    }
    None
}

/// Every unit is a whole number of seconds, or a whole fraction of one.
#[inline]
fn in_seconds(count: i64, unit: i64) -> i128 {
    if unit < NANOS_PER_SECOND {
        count.div_euclid(NANOS_PER_SECOND / unit).into()
    } else {
        i128::from(count) * i128::from(unit / NANOS_PER_SECOND)
    }
}

/// Whether records often have this time: a recent one, or one that means "never".
fn is_usual_time(seconds: i128) -> bool {
    RECENT.contains(&seconds.abs()) || seconds == LAST_DAY || seconds == LAST_SECOND
}

/// Whether the digits are a date written as YYYYMMDD.
fn spells_date(digits: i64) -> bool {
    let year = digits / 10_000;
    let month = digits / 100 % 100;
    let day = digits % 100;
    LIKELY_YEARS.contains(&year) && Moment::day_of(year, month, day).is_some()
}

fn unit_name(unit: i64) -> &'static str {
    match unit {
        NANOSECOND => "nanoseconds",
        MICROSECOND => "microseconds",
        MILLISECOND => "milliseconds",
        NANOS_PER_SECOND => "seconds",
        _ => "days",
    }
}
