//! Reads the ends of a period, as `since` and `until` are written.

use std::time::{Duration, SystemTime};

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::error::{Result, error};
use crate::support::names::excerpt;

const DAY: Duration = Duration::from_secs(86_400);
const DATE_LENGTH: usize = "2026-12-29".len();

/// Reads the start of a period: a date (`2026-12-29`), a time (`2026-12-29T14:30:00+01:00`) or an
/// age (`3d`, `90m`). A date, and a time with no offset, are in UTC.
///
/// ```
/// # use avropub::{Filter, store};
/// let tuesday = Filter {
///     since: Some(store::parse_since("2026-12-29")?),
///     until: Some(store::parse_until("2026-12-29")?),
///     ..Filter::default()
/// };
/// # Ok::<(), avropub::Error>(())
/// ```
pub fn parse_since(text: &str) -> Result<SystemTime> {
    let text = text.trim();
    time(text).or_else(|| time_ago(text)).ok_or_else(|| {
        error!(
            Input,
            "expected a date, a time or an age, such as 2026-12-29, 2026-12-29T14:30:00Z or 3d, \
             got {:?}",
            excerpt(text)
        )
    })
}

/// Reads the end of a period, written as for [`parse_since`]. A date includes its whole day.
pub fn parse_until(text: &str) -> Result<SystemTime> {
    let start = parse_since(text)?;
    let text = text.trim();
    if text.len() == DATE_LENGTH && text.parse::<Date>().is_ok() {
        return Ok(start + DAY - Duration::from_millis(1));
    }
    Ok(start)
}

fn time(text: &str) -> Option<SystemTime> {
    // Digits alone could be a date or a count of seconds.
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    if let Ok(time) = text.parse::<Timestamp>() {
        return system_time(time);
    }
    // The parser would pass over the name of a zone, as in `2026-12-29T14:30[Europe/London]`.
    if text.contains('[') {
        return None;
    }
    let wall_clock: DateTime = text.parse().ok()?;
    system_time(Offset::UTC.to_timestamp(wall_clock).ok()?)
}

/// Nothing is stored before 1970, so any earlier time stands for that year's start.
fn system_time(time: Timestamp) -> Option<SystemTime> {
    let micros = time.as_microsecond().max(0).unsigned_abs();
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros))
}

fn time_ago(text: &str) -> Option<SystemTime> {
    let span: Span = text.to_ascii_lowercase().parse().ok()?;
    let age = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    SystemTime::now().checked_sub(age.unsigned_abs())
}

/// The first microsecond since 1970 of the millisecond that `time` is in. Times are shown in
/// milliseconds, so a time that was shown picks its own entry as either end of a period.
pub(super) fn millisecond_start(time: SystemTime) -> i64 {
    let since_1970 = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    i64::try_from(since_1970.as_millis() * 1000).unwrap_or(i64::MAX)
}
