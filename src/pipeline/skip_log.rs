//! Logs that a schema key's records are skipped, without a line for each call.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::model::outcome::Skip;
use crate::support::names::excerpt;

/// How long it is until the same key is logged again.
const QUIET_FOR: Duration = Duration::from_secs(300);
/// Callers can name any key, so no more than this many are logged in that time.
const MOST_KEYS: usize = 100;

#[derive(Default)]
pub(super) struct SkipLog {
    logged_at: Mutex<HashMap<String, Instant>>,
}

impl SkipLog {
    pub fn note(&self, key: &str, skip: &Skip) {
        let key = excerpt(key);
        let reason = skip.reason();
        if !self.is_news(&key) {
            tracing::debug!(key, "skipping {key}: {reason}");
        } else if *skip == Skip::Disabled {
            tracing::info!(key, "skipping {key}: {reason}");
        } else {
            tracing::warn!(key, "skipping {key}: {reason}");
        }
    }

    fn is_news(&self, key: &str) -> bool {
        let mut logged_at = self
            .logged_at
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        logged_at.retain(|_, time| now.duration_since(*time) < QUIET_FOR);
        if logged_at.contains_key(key) || logged_at.len() == MOST_KEYS {
            return false;
        }
        logged_at.insert(key.to_owned(), now);
        true
    }
}
