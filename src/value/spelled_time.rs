//! Reads dates and times as RFC 3339, Rails, databases, mail and spreadsheets write them.

use jiff::fmt::strtime::BrokenDownTime;

use super::{Checked, Conventions, DateOrder, Moment, NANOS_PER_SECOND, Problem, zone};
use crate::support::names::excerpt;

/// Dates that name their month, once their words are parted by single spaces.
const NAMED_MONTH_FORMATS: [&str; 6] = [
    "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d",
];
/// No date or time is longer, whatever zone's name follows it.
const LONGEST: usize = 200;

/// `None` if the text is no date or time at all; a problem if it is one that cannot be trusted.
#[inline(always)]
pub(super) fn parse(text: &str, conventions: &Conventions) -> Checked<Option<Moment>> {
    match usual(text) {
        Some(moment) => Ok(Some(moment)),
        None => parse_any(text, conventions),
    }
}

/// Reads a date such as `2026-08-25`, or a time that starts as `2026-08-25T12:29:30` does, as most
/// do. Their digits are at known places, so they need no searching for.
#[inline(always)]
fn usual(text: &str) -> Option<Moment> {
    let (date, rest) = text.split_at_checked("2026-08-25".len())?;
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *date.as_bytes() else {
        return None;
    };
    let year = two_digits(y1, y2)? * 100 + two_digits(y3, y4)?;
    let day = Moment::day_of(year, two_digits(m1, m2)?, two_digits(d1, d2)?)?;
    if rest.is_empty() {
        return Some(Moment::new(Some(day), None, None));
    }
    let (time, rest) = rest.split_at_checked("T12:29:30".len())?;
    let [b'T' | b' ', h1, h2, b':', m1, m2, b':', s1, s2] = *time.as_bytes() else {
        return None;
    };
    let (nanos, rest) = fraction(rest);
    let time = clock(
        two_digits(h1, h2)?,
        two_digits(m1, m2)?,
        two_digits(s1, s2)?,
    )? + nanos;
    let offset = match rest {
        "" => None,
        "Z" | "+00:00" => Some(0),
        _ => Some(zone::offset(rest.trim_ascii_start())?),
    };
    Some(Moment::new(Some(day), Some(time), offset))
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<i64> {
    let are_digits = tens.is_ascii_digit() && ones.is_ascii_digit();
    are_digits.then(|| i64::from(tens - b'0') * 10 + i64::from(ones - b'0'))
}

/// Reads a date, a time of day or both, in the one form that needs no conventions.
#[inline]
pub(super) fn parse_rfc_3339(text: &str) -> Option<Moment> {
    if let Some(moment) = usual(text) {
        return Some(moment);
    }
    let (date_text, time_text) = match text.split_once(['T', ' ']) {
        Some((date, time)) => (Some(date), Some(time)),
        None if text.contains(':') => (None, Some(text)),
        None => (Some(text), None),
    };
    let mut moment = Moment::new(None, None, None);
    if let Some(date_text) = date_text {
        let date = Date::numeric(date_text).filter(|date| !date.may_be_day_first)?;
        moment.day = Some(Moment::day_of(date.year, date.month, date.day)?);
    }
    if let Some(time_text) = time_text {
        let time = TimeOfDay::parse(time_text)?;
        moment.time = Some(time.nanos);
        moment.offset = time.offset;
    }
    Some(moment)
}

#[inline(never)]
fn parse_any(text: &str, conventions: &Conventions) -> Checked<Option<Moment>> {
    if text.len() > LONGEST {
        return Ok(None);
    }
    // The time of day starts with the digits before the first colon.
    let trimmed = text.trim();
    let time_start = match trimmed.bytes().position(|byte| byte == b':') {
        Some(colon) => trimmed[..colon]
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .len(),
        None => trimmed.len(),
    };
    let (before_time, time_text) = trimmed.split_at(time_start);
    let date_text = before_time.trim_end();
    let date_text = date_text.strip_suffix(['T', 't', ',']).unwrap_or(date_text);
    if date_text.is_empty() && (time_text.is_empty() || !before_time.is_empty()) {
        return Ok(None);
    }

    let mut moment = Moment::new(None, None, None);
    let mut may_be_range = false;
    if !time_text.is_empty() {
        let Some(time) = TimeOfDay::parse(time_text) else {
            return Ok(None);
        };
        may_be_range = time.may_be_range && !before_time.ends_with(['T', 't']);
        moment.time = Some(time.nanos);
        moment.offset = time.offset;
    }
    if !date_text.is_empty() {
        let Some(date) = Date::numeric(date_text).or_else(|| Date::with_named_month(date_text))
        else {
            return Ok(None);
        };
        let Some(day) = date.resolve(text, conventions)? else {
            return Ok(None);
        };
        moment.day = Some(day);
    }
    if may_be_range {
        return Err(Problem::new(format!(
            "{:?} may be a range of hours; for a time with an offset write the seconds too, \
             as in 09:00:00-05:00",
            excerpt(text)
        )));
    }
    Ok(Some(moment))
}

/// The number that these digits are, if there are from one to `most` of them.
fn number(digits: &str, most: usize) -> Option<i64> {
    if digits.is_empty() || digits.len() > most {
        return None;
    }
    let mut value = 0;
    for byte in digits.bytes() {
        if !byte.is_ascii_digit() {
            return None;
        }
        value = value * 10 + i64::from(byte - b'0');
    }
    Some(value)
}

#[inline(always)]
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// A date as written, before the input's conventions are applied.
struct Date {
    year: i64,
    has_short_year: bool,
    month: i64,
    day: i64,
    /// The date is two numbers and a year, so `month` and `day` may be the other way round.
    may_be_day_first: bool,
}

impl Date {
    /// `2026-08-25`, `25/08/2026`, `8.25.26`, or `+292278994-08-17` for a year outside 0 to 9999.
    fn numeric(text: &str) -> Option<Date> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (first, rest) = split_digits(unsigned);
        let separator = rest
            .chars()
            .next()
            .filter(|c| matches!(c, '-' | '/' | '.'))?;
        let (second, rest) = split_digits(rest[1..].trim_ascii_start());
        let third = rest.strip_prefix(separator)?.trim_ascii_start();

        let is_signed = unsigned.len() < text.len();
        let is_year_first = if is_signed {
            first.len() >= 6
        } else {
            first.len() == 4
        };
        if is_year_first {
            let year = if text.starts_with('-') {
                -number(first, 9)?
            } else {
                number(first, 9)?
            };
            return Some(Date {
                year,
                has_short_year: false,
                month: number(second, 2)?,
                day: number(third, 2)?,
                may_be_day_first: false,
            });
        }
        if is_signed || !matches!(third.len(), 2 | 4) {
            return None;
        }
        Some(Date {
            year: number(third, 4)?,
            has_short_year: third.len() == 2,
            month: number(first, 2)?,
            day: number(second, 2)?,
            may_be_day_first: true,
        })
    }

    /// `25-Aug-26`, `Tue, 25 Aug 2026` or `August 25th, 2026`.
    fn with_named_month(text: &str) -> Option<Date> {
        let is_gap = |c: char| c.is_whitespace() || matches!(c, ',' | '.' | '-' | '/');
        if text.starts_with(is_gap) || text.ends_with(is_gap) {
            return None;
        }
        let is_weekday = |word: &&str| {
            ["%a", "%A"]
                .iter()
                .any(|format| BrokenDownTime::parse(format, word).is_ok())
        };
        let mut words: Vec<&str> = text
            .split(is_gap)
            .filter(|word| !word.is_empty())
            .map(plain_word)
            .collect();
        if words.len() > 3 && words.first().is_some_and(is_weekday) {
            words.remove(0);
        }
        // jiff takes a year of any length, and would find a day and a year in the `2026` of `Aug
        // 2026`.
        let [first, _, last] = words[..] else {
            return None;
        };
        let year_text = if first.len() == 4 && number(first, 4).is_some() {
            first
        } else {
            last
        };
        if !matches!(year_text.len(), 2 | 4) {
            return None;
        }
        let plain = words.join(" ");
        let read = NAMED_MONTH_FORMATS
            .iter()
            .find_map(|format| BrokenDownTime::parse(format, &plain).ok())?;
        if read.year()? != year_text.parse::<i16>().ok()? {
            return None;
        }
        Some(Date {
            year: read.year()?.into(),
            has_short_year: year_text.len() == 2,
            month: read.month()?.into(),
            day: read.day()?.into(),
            may_be_day_first: false,
        })
    }

    /// Days since 1970, if there is such a date.
    fn resolve(self, text: &str, conventions: &Conventions) -> Checked<Option<i64>> {
        let year = if self.has_short_year {
            2000 + self.year
        } else {
            self.year
        };
        if self.has_short_year && year > Moment::this_year() + 1 {
            return Err(Problem::new(format!(
                "{:?} does not say its century; write the year in full",
                excerpt(text)
            )));
        }
        let month_first = Moment::day_of(year, self.month, self.day);
        let day_first = Moment::day_of(year, self.day, self.month);
        if !self.may_be_day_first || day_first == month_first {
            return Ok(month_first);
        }
        let proof = match (day_first, month_first) {
            (Some(_), Some(_)) => None,
            (Some(_), None) => Some(DateOrder::DayFirst),
            (None, _) => Some(DateOrder::MonthFirst),
        };
        // 26/08/25 may as well start with the year, and no other date of the input can rule that
        // out.
        if self.has_short_year
            && proof == Some(DateOrder::DayFirst)
            && !conventions.has_date_order_setting()
        {
            return Err(Problem::undecided(format!(
                "{:?} may have the day or the year first; set input.date_order or \
                 --date-order to dmy, or write the year in full",
                excerpt(text)
            )));
        }
        Ok(match conventions.date_order(proof, text)? {
            DateOrder::DayFirst => day_first,
            DateOrder::MonthFirst => month_first,
        })
    }
}

/// A word of a date as jiff reads it: `25` for `25th`, and the three letters of `Sept`, `Tues` and
/// `Thurs`.
fn plain_word(word: &str) -> &str {
    match split_digits(word) {
        (day, "st" | "nd" | "rd" | "th") if !day.is_empty() => day,
        _ if ["sept", "tues", "thur", "thurs"]
            .iter()
            .any(|short| word.eq_ignore_ascii_case(short)) =>
        {
            &word[..3]
        }
        _ => word,
    }
}

struct TimeOfDay {
    /// Nanoseconds since midnight.
    nanos: i64,
    offset: Option<i32>,
    /// The offset could as well be the hour at which something ends, as in `09:00-11:00`.
    may_be_range: bool,
}

impl TimeOfDay {
    /// `12:29`, `1:05 PM` or `12:29:30.5 +01:00`.
    fn parse(text: &str) -> Option<TimeOfDay> {
        let (hour, rest) = split_digits(text);
        let (minute, rest) = split_digits(rest.strip_prefix(':')?);
        let has_seconds = rest.starts_with(':');
        let (second, fraction, rest) = match rest.strip_prefix(':') {
            Some(rest) => {
                let (second, rest) = split_digits(rest);
                let (fraction, rest) = fraction(rest);
                (second, fraction, rest)
            }
            None => ("0", 0, rest),
        };
        let (hour, rest) = hour_of_day(number(hour, 2)?, rest)?;
        let nanos = clock(hour, number(minute, 2)?, number(second, 2)?)? + fraction;
        if rest.is_empty() {
            return Some(TimeOfDay {
                nanos,
                offset: None,
                may_be_range: false,
            });
        }

        let zone = without_zone_name(rest).trim();
        let offset = zone::offset(zone)?;
        let is_attached = rest.starts_with('-');
        let reads_as_later_hour =
            zone.starts_with('-') && zone.contains(':') && i64::from(-offset) / 3600 >= hour;
        Some(TimeOfDay {
            nanos,
            offset: Some(offset),
            may_be_range: !has_seconds && (is_attached || reads_as_later_hour),
        })
    }
}

/// The nanoseconds of the fraction of a second that starts the text, if one does, and the text
/// after it.
#[inline(always)]
fn fraction(text: &str) -> (i64, &str) {
    let [b'.' | b',', b'0'..=b'9', ..] = text.as_bytes() else {
        return (0, text);
    };
    const PLACE_VALUES: [i64; 9] = [
        100_000_000,
        10_000_000,
        1_000_000,
        100_000,
        10_000,
        1000,
        100,
        10,
        1,
    ];
    let (digits, rest) = split_digits(&text[1..]);
    let mut nanos = 0;
    for (digit, place_value) in digits.bytes().zip(&PLACE_VALUES) {
        nanos += i64::from(digit - b'0') * place_value;
    }
    (nanos, rest)
}

/// Applies the `am` or `pm` that starts `rest`, if one does. Returns the hour from 0 to 23, and
/// what follows.
fn hour_of_day(hour: i64, rest: &str) -> Option<(i64, &str)> {
    let word = rest.trim_start();
    for (half, first_hour) in [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)] {
        if let Some((start, after)) = word.split_at_checked(half.len())
            && start.eq_ignore_ascii_case(half)
            && !after.starts_with(char::is_alphabetic)
        {
            if !(1..=12).contains(&hour) {
                return None;
            }
            return Some((first_hour + hour % 12, after));
        }
    }
    Some((hour, rest))
}

/// An offset may be followed by its zone's name, as in `+01:00[Europe/London]` or `GMT+0100
/// (British Summer Time)`.
fn without_zone_name(text: &str) -> &str {
    match text.split_once(['[', '(']) {
        Some((offset, name)) if name.ends_with([']', ')']) => offset,
        _ => text,
    }
}

/// Nanoseconds since midnight, if there is such a time.
#[inline(always)]
fn clock(hour: i64, minute: i64, second: i64) -> Option<i64> {
    if hour >= 24 || minute >= 60 || second >= 60 {
        return None;
    }
    Some(((hour * 60 + minute) * 60 + second) * NANOS_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;
    use crate::support::seeded_cases;
    use crate::value::InputSettings;

    fn read(text: &str) -> Option<String> {
        let conventions = Conventions::alone(&InputSettings::default()).unwrap();
        parse(text, &conventions)
            .unwrap()
            .map(|moment| moment.to_string())
    }

    #[test]
    fn reads_the_usual_spellings() {
        for (text, expected) in [
            ("2026-08-25t12:29:30.5z", "2026-08-25T12:29:30.500Z"),
            ("2026-08-25 12:29:30 +0530", "2026-08-25T12:29:30+05:30"),
            ("2026-08-25 12:29:30-03", "2026-08-25T12:29:30-03:00"),
            (
                "2026-08-25T12:29:30+01:00[Europe/London]",
                "2026-08-25T12:29:30+01:00",
            ),
            (
                "Tue, 25 Aug 2026 12:29:30.000000000 BST +01:00",
                "2026-08-25T12:29:30+01:00",
            ),
            (
                "Tue Aug 25 2026 12:29:30 GMT+0100 (British Summer Time)",
                "2026-08-25T12:29:30+01:00",
            ),
            ("August 25th, 2026 12:29\u{202f}AM", "2026-08-25T00:29:00"),
            ("8/25/26 1:05 pm", "2026-08-25T13:05:00"),
            ("25.08.2026, 12:29:30", "2026-08-25T12:29:30"),
            ("25-Aug-26", "2026-08-25"),
            ("Tuesday, 1st Sept. 2026", "2026-09-01"),
            ("2026-AUG-25", "2026-08-25"),
            ("29 February 24", "2024-02-29"),
            (" 2026/8/5 ", "2026-08-05"),
            ("08/08/2026", "2026-08-08"),
            ("9:05", "09:05:00"),
            (
                "+292278994-08-17T07:12:55.807Z",
                "+292278994-08-17T07:12:55.807Z",
            ),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
    }

    /// A usual time in which one character may be changed.
    fn nearly_usual() -> impl Strategy<Value = String> {
        let end = select(vec!["", "Z", ".125Z", ",5 +01:00", " pm", " UTC"]);
        let inserted = select(vec!["", "0", "3", "9", " ", "-", ":", "/", "T"]);
        (end, any::<Index>(), 0..2_usize, inserted).prop_map(|(end, place, removed, inserted)| {
            let mut text = format!("2024-02-29T11:29:30{end}");
            let at = place.index(text.len());
            text.replace_range(at..at + removed, inserted);
            text
        })
    }

    proptest! {
        #![proptest_config(seeded_cases(1000))]

        #[test]
        fn the_usual_shape_is_read_as_any_other_is(
            text in nearly_usual().prop_filter("it is usual", |text| usual(text).is_some()),
        ) {
            let conventions = Conventions::alone(&InputSettings::default()).unwrap();
            prop_assert_eq!(parse_any(&text, &conventions).unwrap(), usual(&text));
        }
    }

    #[test]
    fn refuses_what_is_no_time() {
        for text in [
            "",
            "T",
            "2026",
            "25 Aug 026",
            "25 Aug 6",
            "25 Aug",
            "126 Aug 25",
            "Aug 2026",
            "0000-00-00 00:00:00",
            "2026-08-25 24:00",
            "2026-08-25 12:29 IST",
            "13/13/2026",
            "13:00 pm",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
