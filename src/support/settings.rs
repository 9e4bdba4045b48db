//! Readers for the values of settings, to be named in `#[serde(deserialize_with = "...")]`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, Unexpected, Visitor};

use crate::error::{Error, Result, error};

/// The upper bound of a count that has no natural one.
pub(crate) const MILLION: u64 = 1_000_000;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// Parses a length of time as the config writes it: `500ms`, `30s`, `2m 30s`, or a number of
/// seconds. Use it to give a program's own options the same spelling.
///
/// ```
/// let wait = avropub::config::parse_duration("2m 30s")?;
/// assert_eq!(wait.as_secs(), 150);
/// # Ok::<(), avropub::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_ascii_lowercase();
    match spelled_duration(&text) {
        Some(duration) if duration <= YEAR => Ok(duration),
        _ => Err(error!(
            Config,
            "expected a time of at most a year, such as 500ms, 30s or 5m, got {text:?}"
        )),
    }
}

fn spelled_duration(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let span: jiff::Span = text.parse().ok()?;
    let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
    signed.ok()?.try_into().ok()
}

/// Reads a length of time, such as `30s`.
pub(crate) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

/// Reads a length of time that is not zero.
pub(crate) fn duration_above_zero<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let time = duration(deserializer)?;
    if time.is_zero() {
        let found = Unexpected::Unsigned(0);
        return Err(de::Error::invalid_value(found, &"a time above zero"));
    }
    Ok(time)
}

/// Reads text with the `FromStr` of `T`, into a `T` or an `Option<T>`.
pub(crate) fn parsed<'de, T, D, Field>(deserializer: D) -> Result<Field, D::Error>
where
    T: FromStr<Err = Error>,
    D: Deserializer<'de>,
    Field: From<T>,
{
    let text = String::deserialize(deserializer)?;
    let value: T = text.parse().map_err(de::Error::custom)?;
    Ok(value.into())
}

/// Reads a whole number from `MIN` to `MAX`.
pub(crate) fn count<'de, const MIN: u64, const MAX: u64, D, T>(
    deserializer: D,
) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<u64>,
{
    let bounds = Bounds { min: MIN, max: MAX };
    let count = deserializer.deserialize_u64(bounds)?;
    T::try_from(count).map_err(|_| de::Error::invalid_value(Unexpected::Unsigned(count), &bounds))
}

#[derive(Clone, Copy)]
struct Bounds {
    min: u64,
    max: u64,
}

impl Visitor<'_> for Bounds {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a whole number from {} to {}", self.min, self.max)
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<u64, E> {
        if (self.min..=self.max).contains(&count) {
            Ok(count)
        } else {
            Err(E::invalid_value(Unexpected::Unsigned(count), &self))
        }
    }
}
