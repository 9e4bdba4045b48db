//! Reads time zones and offsets. Only offsets that real zones have are taken.

use jiff::tz::{Offset, TimeZone};

use super::{Checked, Problem, Value};

/// The abbreviations of the time zone database. Several have two meanings, so each needs an offset
/// after it.
const ABBREVIATIONS: &str = "ACDT ACST ADT AEDT AEST AKDT AKST AST AWST BST CAT CDT CEST CET CST ChST EAT EDT EEST EET \
    EST HDT HKT HST IDT IST JST KST MDT MSK MST NDT NST NZDT NZST PDT PKT PST SAST SST WAT WEST WET WIB WIT WITA";

/// A zone by its name, or a fixed offset.
pub(crate) fn time_zone(name: &str) -> Checked<TimeZone> {
    let name = name.trim();
    let zone = match offset(name).or_else(|| signed_offset(name)) {
        Some(seconds) => Offset::from_seconds(seconds).map(TimeZone::fixed).ok(),
        None => TimeZone::get(name).ok(),
    };
    zone.ok_or_else(|| {
        Problem::expected(
            "a time zone such as UTC, Europe/London or +01:00",
            Value::Text(name),
        )
    })
}

/// Seconds east of UTC for `Z`, `UTC`, `+01`, `+0100`, `+01:00`, `GMT+1` and `BST +01:00`.
pub(super) fn offset(text: &str) -> Option<i32> {
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphabetic).count());
    let number = rest.trim_start();
    let is_utc = word.eq_ignore_ascii_case("UTC") || word.eq_ignore_ascii_case("GMT");
    if number.is_empty() {
        return (is_utc || word.eq_ignore_ascii_case("Z")).then_some(0);
    }
    let is_offset = match word {
        _ if is_utc => true,
        // In a timetable, `09:00+1` is on the next day.
        "" => number.len() > "+1".len(),
        // `EST+5` is a POSIX rule, in which the sign is the other way round.
        _ => number.len() >= "+0100".len() && ABBREVIATIONS.split(' ').any(|known| known == word),
    };
    if is_offset {
        signed_offset(number)
    } else {
        None
    }
}

fn signed_offset(text: &str) -> Option<i32> {
    let (sign, digits) = match text.as_bytes().first()? {
        b'+' => (1, &text[1..]),
        b'-' => (-1, &text[1..]),
        _ => return None,
    };
    let (hours, minutes) = match digits.bytes().position(|byte| byte == b':') {
        Some(colon) => (&digits[..colon], &digits[colon + 1..]),
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "00"),
    };
    if hours.len() > 2
        || minutes.len() != 2
        || !hours
            .bytes()
            .chain(minutes.bytes())
            .all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let (hours, minutes): (i32, i32) = (hours.parse().ok()?, minutes.parse().ok()?);
    let seconds = sign * (hours * 3600 + minutes * 60);
    (minutes < 60 && is_real_offset(seconds)).then_some(seconds)
}

/// Whether a zone has this offset, or has had it since 1995.
pub(crate) fn is_real_offset(seconds: i32) -> bool {
    let hours = seconds / 3600;
    match seconds.abs() % 3600 {
        0 => (-12..=14).contains(&hours),
        1800 => matches!(hours, -9 | -8 | -4..=-2 | 3..=11),
        2700 => matches!(hours, 5 | 8 | 9 | 12 | 13),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn every_offset_of_the_time_zone_database_since_1995_is_real() {
        let start: Timestamp = "1995-01-01T00:00Z".parse().unwrap();
        let mut checked = 0;
        for name in jiff::tz::db().available() {
            let zone = TimeZone::get(name.as_str()).unwrap();
            let later = zone
                .following(start)
                .take(80)
                .map(|transition| transition.offset());
            for offset in later.chain([zone.to_offset(start)]) {
                assert!(is_real_offset(offset.seconds()), "{name} has {offset}");
                checked += 1;
            }
        }
        assert!(checked > 1000);
    }
}
