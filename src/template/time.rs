//! The helper `time`, which reads a value by an explicit format, zone or unit.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use crate::error::{Result, error};
use crate::support::names::excerpt;
use crate::value::{
    Checked, Context, Moment, NANOS_PER_SECOND, Problem, Value, is_real_offset, time_zone,
};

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
            "zone" => {
                self.zone = Some(
                    time_zone(text).map_err(|problem| error!(Config, "time's zone: {problem}"))?,
                )
            }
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
            _ => {
                return Err(error!(
                    Config,
                    "time's options are format, zone and unit, not {}",
                    excerpt(option)
                ));
            }
        }
        match (&self.format, self.unit) {
            (Some(_), Some(_)) => Err(error!(Config, "time takes a format or a unit, not both")),
            (Some(format), _) => (jiff::fmt::strtime::format(
                format,
                &jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC),
            )
            .map(drop))
            .map_err(|cause| error!(Config, "time's format: {cause}")),
            _ => Ok(()),
        }
    }

    pub(super) fn read<'a>(&self, value: Value<'a>, context: Context<'a>) -> Checked<Value<'a>> {
        let value = value.unquoted();
        if value.is_missing() {
            return Ok(value);
        }
        let (moment, wanted) = match (&self.format, self.unit) {
            (Some(format), _) => (
                value
                    .text(context.arena)
                    .and_then(|text| formatted(format, text.trim())),
                format.as_str(),
            ),
            (_, Some(unit)) => (
                value
                    .number(context)?
                    .and_then(|number| counted(unit, number)),
                "a number that falls in the years 1 to 9999",
            ),
            _ => (value.moment(context)?, "a date or a time"),
        };
        let mut moment = moment
            .ok_or_else(|| Problem::expected(format_args!("a time written as {wanted}"), value))?;
        if let (Some(zone), Some(_)) = (&self.zone, moment.day) {
            // An instant is shown by the zone's wall clock, so that a date taken from it is the zone's.
            let local = if moment.offset.is_some() {
                moment.wall_clock_in(zone)
            } else {
                None
            };
            moment = match local {
                Some(local) => local,
                None if moment.offset.is_some() => moment,
                None => Moment {
                    offset: Some(moment.offset_in(zone)?),
                    time: moment.time.or(Some(0)),
                    ..moment
                },
            };
        }
        Ok(Value::Time(context.arena.alloc(moment)))
    }
}

fn formatted(format: &str, text: &str) -> Option<Moment> {
    let read = BrokenDownTime::parse(format, text).ok()?;
    if let Some(instant) = read.timestamp() {
        return Some(Moment::from_civil(
            TimeZone::UTC.to_datetime(instant),
            Some(0),
        ));
    }
    let offset = match read.iana_time_zone() {
        Some(_) => Some(read.to_zoned_datetime().ok()?.offset().seconds()),
        None => match read.offset().map(|offset| offset.seconds()) {
            Some(seconds) if !is_real_offset(seconds) => return None,
            offset => offset,
        },
    };
    let has_date = read.year().is_some()
        || read.month().is_some()
        || read.day().is_some()
        || read.hour().is_none();
    let date = if has_date {
        read.to_date().ok()?
    } else {
        jiff::civil::Date::ZERO
    };
    let moment = Moment::from_civil(date.to_datetime(read.to_time().ok()?), offset);
    Some(Moment {
        day: moment.day.filter(|_| has_date),
        time: moment.time.filter(|_| read.hour().is_some()),
        offset,
    })
}

fn counted(unit: Unit, number: crate::value::Number<'_>) -> Option<Moment> {
    let (nanos, offset) = match unit {
        Unit::Epoch(power) => (number.truncated(power)?, Some(0)),
        // A spreadsheet keeps a double, which is good to about the millisecond.
        Unit::Spreadsheet => {
            let millis = (number
                .truncated(12)?
                .checked_mul(86_400)?
                .checked_add(500_000_000)?)
            .div_euclid(NANOS_PER_SECOND.into());
            ((millis - 25_569 * 86_400_000).checked_mul(1_000_000)?, None)
        }
    };
    let moment = Moment::from_nanos(nanos, offset);
    (Moment::day_of(1, 1, 1)?..=Moment::day_of(9999, 12, 31)?)
        .contains(&moment.day?)
        .then_some(moment)
}
