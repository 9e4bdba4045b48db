//! The `history` section.

use std::time::Duration;

use serde::Deserialize;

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
    #[serde(deserialize_with = "duration_above_zero")]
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
