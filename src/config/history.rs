//! The `history` section.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, IntoDeserializer, Unexpected};

use super::deserialize;
use super::section::Section;
use crate::error::Result;
use crate::support::settings::{MILLION, count, duration_above_zero};

/// The `history` section. Without it, no history is kept.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HistorySettings {
    /// How long an entry is kept.
    #[serde(deserialize_with = "time_with_unit")]
    pub keep: Duration,
    /// The history's size limit, in MiB. The oldest entries make room for new ones.
    #[serde(deserialize_with = "count::<1, MILLION, _, _>")]
    pub max_mib: u64,
}

impl Default for HistorySettings {
    fn default() -> Self {
        HistorySettings {
            keep: Duration::from_secs(14 * 86_400),
            max_mib: 1024,
        }
    }
}

impl HistorySettings {
    /// The time of the oldest entry that is kept at `now`. Both are in microseconds since 1970.
    pub(crate) fn oldest_time(&self, now: i64) -> i64 {
        now.saturating_sub(self.keep.as_micros().try_into().unwrap_or(i64::MAX))
    }

    pub(super) fn read(section: &Section<'_>) -> Result<Option<Self>> {
        if section.is_given() {
            deserialize::read(section).map(Some)
        } else {
            Ok(None)
        }
    }
}

/// A bare number is seconds in every other setting, and here it is more likely to mean days.
fn time_with_unit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().parse::<f64>().is_ok() {
        let expected = "a time with its unit, such as 14d";
        return Err(de::Error::invalid_value(Unexpected::Str(&text), &expected));
    }
    duration_above_zero(text.into_deserializer())
}
