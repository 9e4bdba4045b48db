//! The service's counts, and their last few minutes, so that a page opened late has a chart.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::Serialize;
use utoipa::ToSchema;

use super::lock;
use crate::publisher::Status;
use crate::value::Moment;

pub const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES: usize = 300;
/// A longer time between two samples means that the process was frozen. It stays a gap.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// What became of records, whether they came by HTTP, from a table or from a retry.
#[derive(Clone, Copy, Default, Serialize, ToSchema)]
pub struct Totals {
    /// Those from the outbox included.
    pub confirmed: u64,
    /// Put in the outbox, even if they have left it since.
    pub held: u64,
    /// Held messages that died included.
    pub dead: u64,
    pub skipped: u64,
    /// Publish calls that were answered with an error. Dry runs are left out.
    pub refused_calls: u64,
}

impl Totals {
    /// The publisher's counts, which have no refused calls.
    pub fn of(status: &Status) -> Totals {
        Totals {
            confirmed: status.confirmed,
            held: status.put_in_outbox,
            dead: status.dead,
            skipped: status.skipped,
            refused_calls: 0,
        }
    }

    fn since(self, earlier: Totals) -> Totals {
        Totals {
            confirmed: self.confirmed.saturating_sub(earlier.confirmed),
            held: self.held.saturating_sub(earlier.held),
            dead: self.dead.saturating_sub(earlier.dead),
            skipped: self.skipped.saturating_sub(earlier.skipped),
            refused_calls: self.refused_calls.saturating_sub(earlier.refused_calls),
        }
    }
}

/// What happened in about one second.
#[derive(Clone, Serialize, ToSchema)]
pub struct Sample {
    /// The end of that time.
    #[schema(format = DateTime)]
    time: String,
    /// Its length.
    seconds: f64,
    #[serde(flatten)]
    counts: Totals,
    /// The messages in the outbox at its end.
    outbox: u64,
    connected: bool,
}

pub struct Chart(Mutex<Series>);

struct Series {
    samples: VecDeque<Sample>,
    sampled_at: Instant,
    totals_then: Totals,
}

impl Chart {
    pub fn new(totals: Totals) -> Chart {
        Chart(Mutex::new(Series {
            samples: VecDeque::new(),
            sampled_at: Instant::now(),
            totals_then: totals,
        }))
    }

    pub fn sample(&self, totals: Totals, status: &Status) {
        let mut series = lock(&self.0);
        let now = Instant::now();
        let interval = now.duration_since(series.sampled_at);
        let counts = totals.since(series.totals_then);
        series.sampled_at = now;
        series.totals_then = totals;
        if interval > LONGEST_INTERVAL {
            return;
        }
        if series.samples.len() == SAMPLES {
            series.samples.pop_front();
        }
        series.samples.push_back(Sample {
            time: Moment::millisecond_text(Moment::now_micros()),
            seconds: interval.as_millis() as f64 / 1000.0,
            counts,
            outbox: status.held,
            connected: status.connected,
        });
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<Sample> {
        lock(&self.0).samples.iter().cloned().collect()
    }
}
