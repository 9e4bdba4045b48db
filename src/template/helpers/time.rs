//! The helper `time`, which reads a value by a given format, zone or unit.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

use super::call::Constants;
use super::declaration::{Declaration, Function, function};
use super::gives::Gives;
use super::kind::Kind;
use crate::error::{Result, error};
use crate::support::names::excerpt;
use crate::value::{Checked, Context, Moment, Number, Problem, Value, is_real_offset, time_zone};

pub(super) fn declarations() -> Vec<Declaration> {
    vec![
        Declaration::prepared("time", prepare)
            .takes("x", Kind::Time)
            .option("format", Kind::Constant)
            .option("unit", Kind::Constant)
            .option("zone", Kind::Constant)
            .gives(Gives::Time, "`x`, read by its format, unit or zone"),
    ]
}

/// How the value writes its time.
enum Form {
    /// Any of the ways that a time field takes.
    Usual,
    /// A `strptime` pattern.
    Pattern(String),
    Count(Unit),
}

#[derive(Clone, Copy)]
enum Unit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
    /// Days since the end of 1899 by the wall clock, with the time of day as their fraction.
    Spreadsheet,
}

fn prepare(constants: &Constants<'_>) -> Result<Function> {
    let form = match (constants.text("format"), constants.text("unit")) {
        (None, None) => Form::Usual,
        (Some(pattern), None) => Form::pattern(pattern)?,
        (None, Some(unit)) => Form::Count(Unit::parse(unit)?),
        (Some(_), Some(_)) => {
            return Err(error!(Config, "time takes a format or a unit, not both"));
        }
    };
    let zone = zone_option("time", constants)?;
    Ok(function(move |arguments| {
        let value = arguments.value(0);
        let Some(mut moment) = form.read(value, arguments.context())? else {
            let wanted = format!("a time written as {}", form.describe());
            return Err(Problem::expected(wanted, value));
        };
        if let Some(zone) = &zone
            && moment.day.is_some()
        {
            moment = in_zone(moment, zone)?;
        }
        Ok(Value::Time(arguments.arena().alloc(moment)))
    }))
}

pub(super) fn zone_option(helper: &str, constants: &Constants<'_>) -> Result<Option<TimeZone>> {
    let zone = constants.text("zone").map(time_zone).transpose();
    zone.map_err(|problem| error!(Config, "{helper}'s zone: {problem}"))
}

/// A pattern in another language's style, such as `yyyy-MM-dd`, would be taken for plain text.
pub(super) fn check_has_parts(helper: &str, pattern: &str) -> Result<()> {
    if pattern.contains('%') {
        return Ok(());
    }
    Err(error!(
        Config,
        "{helper}'s format: {:?} has no part of a time; write them as in '%Y-%m-%d %H:%M:%S'",
        excerpt(pattern)
    ))
}

/// A time with no offset is taken to be in the zone. An instant is shown by the zone's wall clock,
/// so that a date which is taken from it is the zone's date.
fn in_zone(moment: Moment, zone: &TimeZone) -> Checked<Moment> {
    if moment.offset.is_some() {
        return Ok(moment.wall_clock_in(zone).unwrap_or(moment));
    }
    let time = moment.time.unwrap_or(0);
    Ok(Moment::new(
        moment.day,
        Some(time),
        Some(moment.offset_in(zone)?),
    ))
}

impl Form {
    /// A mistake in the pattern is found by printing a time with it.
    fn pattern(pattern: &str) -> Result<Form> {
        check_has_parts("time", pattern)?;
        let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
        match strtime::format(pattern, &sample) {
            Ok(_) => Ok(Form::Pattern(pattern.to_owned())),
            Err(cause) => Err(error!(Config, "time's format: {cause}")),
        }
    }

    fn read<'a>(&self, value: Value<'a>, context: Context<'a>) -> Checked<Option<Moment>> {
        // A typed time needs no format or unit, so one template reads a workbook and its CSV.
        if let Value::Time(typed) = value
            && typed.is_typed
        {
            return Ok(Some(Moment::new(typed.day, typed.time, typed.offset)));
        }
        match self {
            Form::Usual => value.moment(context),
            Form::Pattern(pattern) => {
                let text = value.text(context.arena);
                Ok(text.and_then(|text| read_by_pattern(pattern, text.trim())))
            }
            Form::Count(unit) => {
                let number = value.number(context)?;
                Ok(number.and_then(|number| unit.read(number)))
            }
        }
    }

    fn describe(&self) -> &str {
        match self {
            Form::Usual => "a date or a time",
            Form::Pattern(pattern) => pattern,
            Form::Count(_) => "a number that falls in the years 1 to 9999",
        }
    }
}

fn read_by_pattern(pattern: &str, text: &str) -> Option<Moment> {
    let parts = BrokenDownTime::parse(pattern, text).ok()?;
    if let Some(instant) = parts.timestamp() {
        return Some(Moment::from_civil(
            TimeZone::UTC.to_datetime(instant),
            Some(0),
        ));
    }
    let mut offset = None;
    if parts.iana_time_zone().is_some() {
        offset = Some(parts.to_zoned_datetime().ok()?.offset().seconds());
    } else if let Some(written) = parts.offset() {
        if !is_real_offset(written.seconds()) {
            return None;
        }
        offset = Some(written.seconds());
    }

    let has_time = parts.hour().is_some();
    let has_date = parts.year().is_some() || parts.month().is_some() || parts.day().is_some();
    let is_time_of_day = has_time && !has_date;
    let date = if is_time_of_day {
        jiff::civil::Date::ZERO
    } else {
        parts.to_date().ok()?
    };
    let mut moment = Moment::from_civil(date.to_datetime(parts.to_time().ok()?), offset);
    if is_time_of_day {
        moment.day = None;
    }
    if !has_time {
        moment.time = None;
    }
    Some(moment)
}

impl Unit {
    fn parse(text: &str) -> Result<Unit> {
        match text {
            "s" | "seconds" => Ok(Unit::Seconds),
            "ms" | "millis" | "milliseconds" => Ok(Unit::Milliseconds),
            "us" | "µs" | "micros" | "microseconds" => Ok(Unit::Microseconds),
            "ns" | "nanos" | "nanoseconds" => Ok(Unit::Nanoseconds),
            "spreadsheet" => Ok(Unit::Spreadsheet),
            _ => Err(error!(
                Config,
                "time's unit is s, ms, us, ns or spreadsheet, not {:?}",
                excerpt(text)
            )),
        }
    }

    /// It gives `None` for a count outside the years 1 to 9999.
    fn read(self, count: Number<'_>) -> Option<Moment> {
        // The count is shifted by this many decimal places to make nanoseconds.
        let since_1970 = |places| Some(Moment::from_nanos(count.truncated(places)?, Some(0)));
        let moment = match self {
            Unit::Seconds => since_1970(9)?,
            Unit::Milliseconds => since_1970(6)?,
            Unit::Microseconds => since_1970(3)?,
            Unit::Nanoseconds => since_1970(0)?,
            Unit::Spreadsheet => Moment::from_nanos(spreadsheet_nanos(count)?, None),
        };
        let calendar = Moment::day_of(1, 1, 1)?..=Moment::day_of(9999, 12, 31)?;
        if calendar.contains(&moment.day?) {
            Some(moment)
        } else {
            None
        }
    }
}

/// The nanoseconds since 1970 of a spreadsheet's day number. A spreadsheet keeps a double, which is
/// good to about a millisecond, so the time is rounded to that.
fn spreadsheet_nanos(days: Number<'_>) -> Option<i128> {
    const DAY_NUMBER_OF_1970: i128 = 25_569;
    const SECONDS_PER_DAY: i128 = 86_400;
    const PICOS_PER_MILLI: i128 = 1_000_000_000;
    const NANOS_PER_MILLI: i128 = 1_000_000;

    let picos = days.truncated(12)?.checked_mul(SECONDS_PER_DAY)?;
    let millis = picos
        .checked_add(PICOS_PER_MILLI / 2)?
        .div_euclid(PICOS_PER_MILLI);
    let millis_since_1970 = millis - DAY_NUMBER_OF_1970 * SECONDS_PER_DAY * 1000;
    millis_since_1970.checked_mul(NANOS_PER_MILLI)
}
