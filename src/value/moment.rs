//! A date, a time of day, or both, with or without a zone.
//!
//! The calendar arithmetic is done here because Avro's range is wider than jiff's: databases use
//! `9999-12-31T23:59:59Z` and the largest `long` to mean "never".

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use bumpalo::collections::String as Text;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::{Checked, Conventions, Problem, Value, spelled_time};

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

// The calendar repeats in eras of 400 years. Within the arithmetic, a year starts in March, so that
// the leap day comes last.
const DAYS_PER_ERA: i64 = 146_097;
/// The days from 1 March of the year 0.
const DAYS_BEFORE_1970: i64 = 719_468;

#[inline]
fn days_before_year(year_of_era: i64) -> i64 {
    year_of_era * 365 + year_of_era / 4 - year_of_era / 100
}

/// From March on, which is month 0, every five months have 153 days.
#[inline]
fn days_before_month(march_month: i64) -> i64 {
    (153 * march_month + 2) / 5
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Moment {
    /// Days since 1970, by the wall clock.
    pub day: Option<i64>,
    /// Nanoseconds since midnight, by the wall clock.
    pub time: Option<i64>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
    /// It is an input's own typed value, so a field that would drop a part of it refuses it.
    pub is_typed: bool,
}

impl Moment {
    #[inline]
    pub fn new(day: Option<i64>, time: Option<i64>, offset: Option<i32>) -> Moment {
        Moment {
            day,
            time,
            offset,
            is_typed: false,
        }
    }

    /// The time in a typed record, whose text is as [`Moment::text`] writes it.
    #[inline]
    pub fn of_typed_value(text: &str) -> Option<Moment> {
        Some(Moment {
            is_typed: true,
            ..spelled_time::parse_rfc_3339(text)?
        })
    }

    /// The UTC time that lies `count` units of `unit` nanoseconds after the start of 1970.
    #[inline]
    pub fn utc(count: i64, unit: i64) -> Moment {
        let per_day = NANOS_PER_DAY / unit;
        let time = count.rem_euclid(per_day) * unit;
        Moment::new(Some(count.div_euclid(per_day)), Some(time), Some(0))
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
        let is_leap_year = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
        let month_length = match month {
            2 if is_leap_year => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            1..=12 => 31,
            _ => return None,
        };
        if !(1..=month_length).contains(&day) {
            return None;
        }
        let march_year = if month > 2 { year } else { year - 1 };
        let march_month = if month > 2 { month - 3 } else { month + 9 };
        let day_of_era =
            days_before_year(march_year.rem_euclid(400)) + days_before_month(march_month) + day - 1;
        Some(march_year.div_euclid(400) * DAYS_PER_ERA + day_of_era - DAYS_BEFORE_1970)
    }

    /// The year, month and day of a count of days since 1970.
    pub fn date_of(days: i64) -> (i64, i64, i64) {
        let era = (days + DAYS_BEFORE_1970).div_euclid(DAYS_PER_ERA);
        let day_of_era = (days + DAYS_BEFORE_1970).rem_euclid(DAYS_PER_ERA);
        let leap_days = day_of_era / 1460 - day_of_era / 36_524 + day_of_era / (DAYS_PER_ERA - 1);
        let year_of_era = (day_of_era - leap_days) / 365;
        let day_of_year = day_of_era - days_before_year(year_of_era);
        let march_month = (5 * day_of_year + 2) / 153;
        let day = day_of_year - days_before_month(march_month) + 1;
        let march_year = era * 400 + year_of_era;
        if march_month < 10 {
            (march_year, march_month + 3, day)
        } else {
            (march_year + 1, march_month - 9, day)
        }
    }

    pub fn from_civil(civil: DateTime, offset: Option<i32>) -> Moment {
        Moment::from_nanos(civil.duration_since(EPOCH).as_nanos(), offset)
    }

    /// The wall clock so long after the start of 1970. It has no day if that is out of all range.
    pub fn from_nanos(nanos: i128, offset: Option<i32>) -> Moment {
        let day = i128::from(NANOS_PER_DAY);
        let time = nanos.rem_euclid(day) as i64;
        Moment::new(nanos.div_euclid(day).try_into().ok(), Some(time), offset)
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
        let seconds = self.count(NANOS_PER_SECOND, 0).unwrap_or(0);
        let seconds = i64::try_from(seconds).unwrap_or(0);
        let civil = EPOCH.saturating_add(SignedDuration::from_secs(seconds));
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
        let mut text = Text::with_capacity_in(40, arena);
        if let Some(days) = self.day {
            push_date(&mut text, days);
        }
        if let Some(time) = self.time {
            if self.day.is_some() {
                text.push('T');
            }
            push_time(&mut text, time);
            if let Some(offset) = self.offset {
                push_offset(&mut text, offset.into());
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

fn push_date(text: &mut Text<'_>, days: i64) {
    let (year, month, day) = Moment::date_of(days);
    match year {
        ..0 => push_number(text, "-", year, 6),
        0..=9999 => push_number(text, "", year, 4),
        _ => push_number(text, "+", year, 6),
    }
    push_number(text, "-", month, 2);
    push_number(text, "-", day, 2);
}

fn push_time(text: &mut Text<'_>, time: i64) {
    let seconds = time / NANOS_PER_SECOND;
    push_number(text, "", seconds / 3600, 2);
    push_number(text, ":", seconds / 60 % 60, 2);
    push_number(text, ":", seconds % 60, 2);
    match time % NANOS_PER_SECOND {
        0 => {}
        nanos if nanos % 1_000_000 == 0 => push_number(text, ".", nanos / 1_000_000, 3),
        nanos if nanos % 1000 == 0 => push_number(text, ".", nanos / 1000, 6),
        nanos => push_number(text, ".", nanos, 9),
    }
}

fn push_offset(text: &mut Text<'_>, seconds_east: i64) {
    if seconds_east == 0 {
        return text.push('Z');
    }
    let sign = if seconds_east < 0 { "-" } else { "+" };
    push_number(text, sign, seconds_east / 3600, 2);
    push_number(text, ":", seconds_east / 60 % 60, 2);
}

/// Appends `prefix`, and then the number without its sign, padded with zeros to `width`.
#[inline(always)]
fn push_number(text: &mut Text<'_>, prefix: &str, number: i64, width: u32) {
    let number = number.unsigned_abs();
    text.push_str(prefix);
    let beyond_width = number / 10_u64.pow(width);
    if beyond_width > 0 {
        text.push_str(itoa::Buffer::new().format(beyond_width));
    }
    for place in (0..width).rev() {
        let digit = number / 10_u64.pow(place) % 10;
        text.push(char::from(b'0' + digit as u8));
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
