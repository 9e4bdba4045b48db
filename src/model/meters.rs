//! The metrics that have a label for the schema key. They go to whichever recorder the application
//! has installed.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use metrics::{SharedString, counter, describe_counter, describe_gauge, gauge};

use super::dead_letter::Stage;

pub(crate) const PUBLISHED: &str = "avropub_published_total";
pub(crate) const DELIVERED: &str = "avropub_delivered_total";
pub(crate) const HELD: &str = "avropub_held_total";
pub(crate) const DROPPED: &str = "avropub_dropped_total";
pub(crate) const DEAD_LETTERED: &str = "avropub_dead_lettered_total";
pub(crate) const OUTBOX_DEPTH: &str = "avropub_outbox_depth";
pub(crate) const SKIPPED: &str = "avropub_skipped_total";
pub(crate) const EVENTS_DROPPED: &str = "avropub_events_dropped_total";

const MESSAGE_COUNTERS: [(&str, &str); 4] = [
    (PUBLISHED, "Messages accepted from callers."),
    (DELIVERED, "Messages that the broker confirmed."),
    (HELD, "Messages put in the outbox."),
    (DROPPED, "Messages that the broker had no queue for."),
];

/// The label of every key that the config does not name, so that callers cannot add series.
const OTHER_KEY: &str = "other";

/// The keys that have a label of their own. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct KeyLabels(Arc<Mutex<BTreeSet<Arc<str>>>>);

impl KeyLabels {
    /// Gives these keys their own labels, and starts their counters. Prometheus's `rate` misses the
    /// first increment of a series that was not at zero before.
    pub fn add<'a>(&self, keys: impl IntoIterator<Item = &'a str>) {
        self.keys().extend(keys.into_iter().map(Arc::from));
        start_unlabelled();
        for label in self.all() {
            for (name, _) in MESSAGE_COUNTERS {
                counter!(name, "key" => label.clone()).increment(0);
            }
            for stage in Stage::ALL {
                counter!(DEAD_LETTERED, "key" => label.clone(), "stage" => stage.name())
                    .increment(0);
            }
            gauge!(OUTBOX_DEPTH, "key" => label).increment(0);
        }
    }

    pub fn all(&self) -> Vec<SharedString> {
        let mut labels = vec![SharedString::from(OTHER_KEY)];
        labels.extend(self.keys().iter().cloned().map(SharedString::from));
        labels
    }

    pub fn of(&self, key: &str) -> SharedString {
        match self.keys().get(key) {
            Some(known) => Arc::clone(known).into(),
            None => OTHER_KEY.into(),
        }
    }

    /// Adds to a key's counter. It looks the series up, so call it for a batch and not a message.
    pub fn count(&self, name: &'static str, key: &str, count: u64) {
        if count > 0 {
            counter!(name, "key" => self.of(key)).increment(count);
        }
    }

    fn keys(&self) -> MutexGuard<'_, BTreeSet<Arc<str>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn start_unlabelled() {
    for (name, description) in MESSAGE_COUNTERS {
        describe_counter!(name, description);
    }
    describe_counter!(DEAD_LETTERED, "Dead letters stored.");
    describe_gauge!(OUTBOX_DEPTH, "Messages in the outbox.");
    describe_counter!(SKIPPED, "Records that were skipped.");
    describe_counter!(EVENTS_DROPPED, "Events that a slow handler missed.");
    counter!(SKIPPED).increment(0);
    counter!(EVENTS_DROPPED).increment(0);
}
