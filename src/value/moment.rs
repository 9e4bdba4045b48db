//! A date, a time of day, or both, with or without a zone.
//!
//! The calendar arithmetic is done here because Avro's range is wider than jiff's: databases use
//! `9999-12-31T23:59:59Z` and the largest `long` to mean "never".

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{Checked, Conventions, Problem, Value};

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment {
    /// Days since 1970, by the wall clock.
    pub day: Option<i64>,
    /// Nanoseconds since midnight, by the wall clock.
    pub time: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// The UTC time that lies `count` units of `unit` nanoseconds after the start of 1970.
    #[inline]
    pub fn utc(count: i64, unit: i64) -> Moment {
        let per_day = NANOS_PER_DAY / unit;
        Moment {
            day: Some(count.div_euclid(per_day)),
            time: Some(count.rem_euclid(per_day) * unit),
            offset: Some(0),
        }
    }

    pub fn now_micros() -> i64 {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |elapsed| elapsed.as_micros() as i64)
    }

    pub fn this_year() -> i64 {
        let (year, _, _) = Moment::date_of(Moment::now_micros() * 1000 / NANOS_PER_DAY);
        year
    }

    /// A stored time as users are shown it.
    pub fn millisecond_text(micros: i64) -> String {
        Moment::utc(micros / 1000, 1_000_000).to_string()
    }

    /// Days since 1970, if there is such a date.
    #[inline]
    pub fn day_of(year: i64, month: i64, day: i64) -> Option<i64> {
        let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let length = match month {
            2 => 28 + i64::from(leap),
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => return None,
        };
        // Years are counted from March, so that the leap day comes last.
        let (year, month) = if month > 2 {
            (year, month - 3)
        } else {
            (year - 1, month + 9)
        };
        let (era, year) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_era = year * 365 + year / 4 - year / 100 + (153 * month + 2) / 5 + day - 1;
        (1..=length)
            .contains(&day)
            .then_some(era * 146_097 + day_of_era - 719_468)
    }

    /// The year, month and day of a count of days since 1970.
    pub fn date_of(days: i64) -> (i64, i64, i64) {
        let (era, day) = (
            (days + 719_468).div_euclid(146_097),
            (days + 719_468).rem_euclid(146_097),
        );
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (year * 365 + year / 4 - year / 100);
        let month = (5 * day + 2) / 153;
        let day = day - (153 * month + 2) / 5 + 1;
        let year = year + era * 400;
        if month < 10 {
            (year, month + 3, day)
        } else {
            (year + 1, month - 9, day)
        }
    }

    pub fn from_civil(civil: DateTime, offset: Option<i32>) -> Moment {
        Moment::from_nanos(civil.duration_since(EPOCH).as_nanos(), offset)
    }

    /// The wall clock so long after the start of 1970. It has no day if that is out of all range.
    pub fn from_nanos(nanos: i128, offset: Option<i32>) -> Moment {
        let day = i128::from(NANOS_PER_DAY);
        Moment {
            day: nanos.div_euclid(day).try_into().ok(),
            time: Some(nanos.rem_euclid(day) as i64),
            offset,
        }
    }

    /// The wall clock as a count of `unit` nanoseconds since 1970, floored, less `offset` seconds.
    #[inline(always)]
    pub fn count(self, unit: i64, offset: i32) -> Option<i128> {
        let within_day = self.time.unwrap_or(0) - i64::from(offset) * NANOS_PER_SECOND;
        let in_units = |unit: i64| (NANOS_PER_DAY / unit, within_day.div_euclid(unit));
        // Dividing by a constant is several times as quick.
        let (per_day, within_day) = match unit {
            1_000_000 => in_units(1_000_000),
            1000 => in_units(1000),
            _ => in_units(unit),
        };
        Some(i128::from(self.day?) * i128::from(per_day) + i128::from(within_day))
    }

    /// Its offset from UTC: its own, or that of the input's zone.
    #[inline]
    pub fn offset_or_default(self, conventions: &Conventions) -> Checked<i32> {
        if let Some(offset) = self.offset {
            return Ok(offset);
        }
        match conventions.apply_zone() {
            Some(zone) => self.offset_in(zone),
            None => Err(Problem::expected(
                "a time with a zone, or the setting input.timezone (--timezone)",
                Value::Time(&self),
            )),
        }
    }

    /// The offset of `zone` when its wall clocks showed this time.
    pub fn offset_in(self, zone: &TimeZone) -> Checked<i32> {
        let seconds = self
            .count(NANOS_PER_SECOND, 0)
            .and_then(|seconds| i64::try_from(seconds).ok());
        let civil = EPOCH.saturating_add(SignedDuration::from_secs(seconds.unwrap_or(0)));
        let name = zone.iana_name().unwrap_or("its zone");
        match zone.to_ambiguous_timestamp(civil).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(offset.seconds()),
            AmbiguousOffset::Gap { .. } => Err(Problem::new(format!(
                "{self} never happened in {name}, as the clocks went forward"
            ))),
            AmbiguousOffset::Fold { .. } => Err(Problem::new(format!(
                "{self} happened twice in {name}, as the clocks went back; give its offset"
            ))),
        }
    }

    /// Its RFC 3339 text, with as many groups of three decimals as it needs.
    pub fn text(self, arena: &bumpalo::Bump) -> &str {
        let mut text = bumpalo::collections::String::with_capacity_in(40, arena);
        let mut put = |before: &str, number: i64, width: usize| {
            let mut buffer = itoa::Buffer::new();
            let digits = buffer.format(number.unsigned_abs());
            let zeros = std::iter::repeat_n(b'0', width.saturating_sub(digits.len()));
            before
                .bytes()
                .chain(zeros)
                .chain(digits.bytes())
                .for_each(|byte| text.push(byte.into()));
        };
        let sign = |number: i64| if number < 0 { "-" } else { "+" };
        if let Some((year, month, day)) = self.day.map(Moment::date_of) {
            match year {
                0..=9999 => put("", year, 4),
                _ => put(sign(year), year, 6),
            }
            put("-", month, 2);
            put("-", day, 2);
        }
        let Some(time) = self.time else {
            return text.into_bump_str();
        };
        let (seconds, nanos) = (time / NANOS_PER_SECOND, time % NANOS_PER_SECOND);
        put(if self.day.is_some() { "T" } else { "" }, seconds / 3600, 2);
        put(":", seconds / 60 % 60, 2);
        put(":", seconds % 60, 2);
        match nanos {
            0 => {}
            _ if nanos % 1_000_000 == 0 => put(".", nanos / 1_000_000, 3),
            _ if nanos % 1000 == 0 => put(".", nanos / 1000, 6),
            _ => put(".", nanos, 9),
        }
        match self.offset.map(i64::from) {
            None => {}
            Some(0) => text.push('Z'),
            Some(east) => {
                put(sign(east), east / 3600, 2);
                put(":", east / 60 % 60, 2);
            }
        }
        text.into_bump_str()
    }

    /// The same instant by the wall clocks of `zone`.
    pub fn wall_clock_in(self, zone: &TimeZone) -> Option<Moment> {
        let instant = Timestamp::from_nanosecond(self.count(1, self.offset?)?).ok()?;
        Some(Moment::from_civil(
            zone.to_datetime(instant),
            Some(zone.to_offset(instant).seconds()),
        ))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text(&bumpalo::Bump::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calendar_agrees_with_jiff() {
        for days in (-1_000_000..2_900_000).step_by(97) {
            let date = EPOCH
                .saturating_add(SignedDuration::from_hours(24 * days))
                .date();
            let (year, month, day) = (date.year().into(), date.month().into(), date.day().into());
            assert_eq!(Moment::date_of(days), (year, month, day));
            assert_eq!(Moment::day_of(year, month, day), Some(days));
        }
        assert_eq!(Moment::day_of(1900, 2, 29), None);
    }
}
