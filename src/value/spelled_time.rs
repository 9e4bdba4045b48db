//! Reads dates and times as RFC 3339, Rails, MySQL, mail and spreadsheets write them.

use super::{Checked, Conventions, DateOrder, Moment, NANOS_PER_SECOND, Problem};
use crate::names::excerpt;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// `None` if the text is no date or time at all; a problem if it is one that cannot be trusted.
#[inline(always)]
pub(super) fn parse(text: &str, conventions: &Conventions) -> Checked<Option<Moment>> {
    usual(text).map_or_else(|| parse_any(text, conventions), |moment| Ok(Some(moment)))
}

/// A time that starts as `2026-08-25T12:29:30` does, which most do. Its digits need no searching for.
#[inline(always)]
fn usual(text: &str) -> Option<Moment> {
    const SHAPE: &[u8; 19] = b"0000-00-00T00:00:00";
    let (head, rest) = text.as_bytes().split_first_chunk::<19>()?;
    let digit = |at: usize| head[at].wrapping_sub(SHAPE[at]);
    let fits = |at: usize| (digit(at) <= if SHAPE[at] == b'0' { 9 } else { 0 }) | (at == 10 && head[at] == b' ');
    (0..19).fold(true, |all, at| all & fits(at)).then_some(())?;
    let two = |at: usize| i64::from(digit(at)) * 10 + i64::from(digit(at + 1));
    let day = Moment::day_of(two(0) * 100 + two(2), two(5), two(8))?;
    let (time, offset) = Cursor(rest).after_seconds(two(11), two(14), Some(two(17)))?;
    Some(Moment { day: Some(day), time: Some(time), offset })
}

#[inline(never)]
fn parse_any(text: &str, conventions: &Conventions) -> Checked<Option<Moment>> {
    let mut cursor = Cursor(text.as_bytes());
    cursor.spaces();
    let mut rest = cursor;
    let date = rest.date();
    if date.is_some() {
        cursor = rest;
        cursor.eat(b"Tt,");
        cursor.spaces();
    }
    let mut moment = Moment { day: None, time: None, offset: None };
    if !cursor.0.is_empty() || date.is_none() {
        let Some((time, offset)) = cursor.time_and_zone() else { return Ok(None) };
        (moment.time, moment.offset) = (Some(time), offset);
    }
    if let Some(date) = date {
        let Some(day) = date.resolve(text, conventions)? else { return Ok(None) };
        moment.day = Some(day);
    }
    Ok(Some(moment))
}

/// Seconds east of UTC for `Z`, `UTC`, `+01:00` and the like.
pub(super) fn offset(text: &str) -> Option<i32> {
    let mut cursor = Cursor(text.as_bytes());
    cursor.zone().filter(|_| cursor.0.is_empty())
}

/// A date as written, before the input's conventions are applied.
struct Date {
    year: i64,
    short_year: bool,
    /// The month and the day; in either order unless `ordered`.
    parts: (i64, i64),
    ordered: bool,
}

impl Date {
    #[inline]
    fn resolve(self, text: &str, conventions: &Conventions) -> Checked<Option<i64>> {
        let (first, second) = self.parts;
        let year = if self.short_year { 2000 + self.year } else { self.year };
        if self.short_year && year > Moment::date_of(Moment::now_micros() / 86_400_000_000).0 + 1 {
            return Err(Problem::new(format!("{:?} does not say its century; write the year in full", excerpt(text))));
        }
        let month_first = Moment::day_of(year, first, second);
        if self.ordered {
            return Ok(month_first);
        }
        let day_first = Moment::day_of(year, second, first);
        // 26/08/25 may as well start with the year, and no other date of the input can rule that out.
        if self.short_year && month_first.is_none() && day_first.is_some() && !conventions.has_date_order_setting() {
            return Err(Problem::undecided(format!(
                "{:?} may have the day or the year first; set input.date_order or --date-order to dmy, or write the year in full",
                excerpt(text)
            )));
        }
        let proof = match (day_first, month_first) {
            (a, b) if a == b => return Ok(a),
            (Some(_), None) => Some(DateOrder::DayFirst),
            (None, _) => Some(DateOrder::MonthFirst),
            (Some(_), Some(_)) => None,
        };
        Ok(match conventions.date_order(proof, text)? {
            DateOrder::DayFirst => day_first,
            DateOrder::MonthFirst => month_first,
        })
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| any_of.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(*first)
    }

    #[inline(always)]
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    /// Passes spaces, and the two kinds of no-break space that locales put into times.
    #[inline(always)]
    fn spaces(&mut self) {
        while let [b' ' | b'\t', rest @ ..] | [0xc2, 0xa0, rest @ ..] | [0xe2, 0x80, 0xaf, rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    /// A number of up to nine digits, and how many digits it has.
    #[inline(always)]
    fn number(&mut self) -> Option<(i64, usize)> {
        let (mut value, mut width) = (0, 0);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            (value, width, self.0) = (value * 10 + i64::from(digit - b'0'), width + 1, rest);
            if width > 9 {
                return None;
            }
        }
        (width > 0).then_some((value, width))
    }

    /// A number of one or two digits.
    #[inline(always)]
    fn small(&mut self) -> Option<i64> {
        self.number().filter(|(_, width)| *width <= 2).map(|(value, _)| value)
    }

    /// The position in `names` of the next word, which may be cut short to three letters.
    fn name(&mut self, names: &[&str]) -> Option<i64> {
        let mut rest = *self;
        let word = rest.take_while(u8::is_ascii_alphabetic);
        let starts =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let position = names.iter().position(starts).filter(|_| word.len() >= 3)?;
        *self = rest;
        Some(position as i64 + 1)
    }

    /// Passes what stands between the parts of a date that has a month's name.
    fn gap(&mut self) {
        let suffixes = [b"st", b"nd", b"rd", b"th"];
        self.0 = suffixes.iter().find_map(|suffix| self.0.strip_prefix(*suffix)).unwrap_or(self.0);
        self.eat(b".,-/");
        self.spaces();
    }

    #[inline(always)]
    fn date(&mut self) -> Option<Date> {
        if !self.0.first()?.is_ascii_digit() {
            if let Some(sign) = self.eat(b"+-") {
                let (year, _) = self.number().filter(|(_, width)| *width >= 6)?;
                return self.after_year(if sign == b'-' { -year } else { year });
            }
            if self.name(&WEEKDAYS).is_some() {
                self.gap();
            }
            if let Some(month) = self.name(&MONTHS) {
                self.gap();
                let day = self.small()?;
                self.gap();
                return self.before_year((month, day), true);
            }
        }
        match self.number()? {
            (year, 4) => self.after_year(year),
            (first, 1 | 2) => {
                let separator = self.0.first().copied();
                self.gap();
                if let Some(month) = self.name(&MONTHS) {
                    self.gap();
                    return self.before_year((month, first), true);
                }
                let second = self.small()?;
                self.eat(&[separator.filter(|separator| b"/.-".contains(separator))?])?;
                self.spaces();
                self.before_year((first, second), false)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn after_year(&mut self, year: i64) -> Option<Date> {
        let separator = self.eat(b"-/.")?;
        let month = if self.0.first()?.is_ascii_digit() { self.small()? } else { self.name(&MONTHS)? };
        self.eat(&[separator])?;
        Some(Date { year, short_year: false, parts: (month, self.small()?), ordered: true })
    }

    fn before_year(&mut self, parts: (i64, i64), ordered: bool) -> Option<Date> {
        let (year, width) = self.number().filter(|(_, width)| matches!(width, 2 | 4))?;
        Some(Date { year, short_year: width == 2, parts, ordered })
    }

    /// Nanoseconds since midnight and the offset, which must end the text.
    #[inline(always)]
    fn time_and_zone(&mut self) -> Option<(i64, Option<i32>)> {
        let hour = self.small()?;
        self.eat(b":")?;
        let minute = self.small()?;
        let second = if self.eat(b":").is_some() { Some(self.small()?) } else { None };
        self.after_seconds(hour, minute, second)
    }

    #[inline(always)]
    fn after_seconds(&mut self, mut hour: i64, minute: i64, second: Option<i64>) -> Option<(i64, Option<i32>)> {
        let mut nanos = 0;
        if second.is_some() && self.eat(b".,").is_some() {
            let digits = Some(self.take_while(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
            let digits = &digits[..digits.len().min(9)];
            nanos = digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
            nanos *= 10i64.pow(9 - digits.len() as u32);
        }
        let second = second.unwrap_or(0);
        if self.0 == b"Z" {
            return clock(hour, minute, second, nanos).map(|time| (time, Some(0)));
        }
        self.spaces();
        if let [half @ (b'a' | b'A' | b'p' | b'P'), b'm' | b'M', rest @ ..]
        | [half @ (b'a' | b'p'), b'.', b'm', b'.', rest @ ..] = self.0
            && rest.first().is_none_or(|next| !next.is_ascii_alphabetic())
        {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12
                + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            self.0 = rest;
            self.spaces();
        }
        let offset = if self.0.is_empty() { None } else { Some(self.zone()?) };
        // An offset may be followed by the zone's name, as in `+01:00[Europe/London]`.
        self.spaces();
        let ended = matches!(self.0, [] | [b'[', .., b']'] | [b'(', .., b')']);
        clock(hour, minute, second, nanos).filter(|_| ended).map(|time| (time, offset))
    }

    /// An abbreviation such as `BST` counts only with an offset after it, since many have two meanings.
    fn zone(&mut self) -> Option<i32> {
        let word = self.take_while(u8::is_ascii_alphabetic);
        let is_utc = [&b"z"[..], b"utc", b"gmt"].iter().any(|name| name.eq_ignore_ascii_case(word));
        self.spaces();
        let Some(sign) = self.eat(b"+-") else { return is_utc.then_some(0) };
        let (hours, minutes) = match self.number()? {
            (both, 4) => (both / 100, both % 100),
            (hours, 1 | 2) if self.eat(b":").is_some() => (hours, self.small()?),
            (hours, 1 | 2) => (hours, 0),
            _ => return None,
        };
        let seconds = (hours * 3600 + minutes * 60) as i32;
        (hours < 24 && minutes < 60 && word.len() <= 5).then_some(if sign == b'-' { -seconds } else { seconds })
    }
}

#[inline(always)]
fn clock(hour: i64, minute: i64, second: i64, nanos: i64) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60).then_some(((hour * 60 + minute) * 60 + second) * NANOS_PER_SECOND + nanos)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::InputSettings;

    fn read(text: &str) -> Option<String> {
        let conventions = Conventions::alone(&InputSettings::default()).unwrap();
        parse(text, &conventions).unwrap().map(|moment| moment.to_string())
    }

    #[test]
    fn reads_the_usual_spellings() {
        for (text, expected) in [
            ("2026-08-25t12:29:30.5z", "2026-08-25T12:29:30.500Z"),
            ("2026-08-25 12:29:30 +0530", "2026-08-25T12:29:30+05:30"),
            ("2026-08-25 12:29:30-03", "2026-08-25T12:29:30-03:00"),
            ("2026-08-25T12:29:30+01:00[Europe/London]", "2026-08-25T12:29:30+01:00"),
            ("Tue, 25 Aug 2026 12:29:30.000000000 BST +01:00", "2026-08-25T12:29:30+01:00"),
            ("Tue Aug 25 2026 12:29:30 GMT+0100 (British Summer Time)", "2026-08-25T12:29:30+01:00"),
            ("August 25th, 2026 12:29\u{202f}AM", "2026-08-25T00:29:00"),
            ("8/25/26 1:05 pm", "2026-08-25T13:05:00"),
            ("25.08.2026, 12:29:30", "2026-08-25T12:29:30"),
            ("25-Aug-26", "2026-08-25"),
            (" 2026/8/5 ", "2026-08-05"),
            ("08/08/2026", "2026-08-08"),
            ("9:05", "09:05:00"),
            ("+292278994-08-17T07:12:55.807Z", "+292278994-08-17T07:12:55.807Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn the_usual_shape_is_read_as_any_other_is() {
        let (mut rng, conventions) =
            (fastrand::Rng::with_seed(1), Conventions::alone(&InputSettings::default()).unwrap());
        let mut read = 0;
        for _ in 0..20_000 {
            let end = rng.choice(["", "Z", ".125Z", ",5 +01:00", " pm", " UTC"]).unwrap();
            let mut text = format!("2024-02-29T11:29:30{end}");
            let at = rng.usize(..text.len());
            text.replace_range(
                at..at + rng.usize(..2),
                rng.choice(["", "0", "3", "9", " ", "-", ":", "/", "T"]).unwrap(),
            );
            if let Some(moment) = usual(&text) {
                assert_eq!(parse_any(&text, &conventions).unwrap(), Some(moment), "{text}");
                read += 1;
            }
        }
        assert!(read > 1000);
    }

    #[test]
    fn refuses_what_is_no_time() {
        for text in
            ["", "2026", "0000-00-00 00:00:00", "2026-08-25 24:00", "2026-08-25 12:29 IST", "13/13/2026", "13:00 pm"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
