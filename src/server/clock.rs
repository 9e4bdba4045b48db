//! Writes times as the status shows them.

use std::time::{Duration, Instant, SystemTime};

use crate::value::Moment;

const MICROS_PER_SECOND: i64 = 1_000_000;

/// Ties the monotonic clock to the date.
pub struct Clock {
    started: Instant,
    started_micros: i64,
}

impl Clock {
    pub fn start() -> Clock {
        Clock {
            started: Instant::now(),
            started_micros: Moment::now_micros(),
        }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The date of a past instant. It is the same each time, unless the system's clock is set.
    pub fn text(&self, instant: Instant) -> String {
        let after_start = micros(instant.saturating_duration_since(self.started));
        let before_start = micros(self.started.saturating_duration_since(instant));
        let drift = Moment::now_micros() - self.started_micros - micros(self.uptime());
        let whole_seconds_of_drift = drift / MICROS_PER_SECOND * MICROS_PER_SECOND;
        Moment::millisecond_text(
            self.started_micros + after_start - before_start + whole_seconds_of_drift,
        )
    }
}

pub fn date_text(time: SystemTime) -> String {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
    Moment::millisecond_text(micros(since_1970.unwrap_or_default()))
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros() as i64
}
