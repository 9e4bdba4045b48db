//! Idle timeouts as deadlines, where `None` means never.

use std::time::{Duration, Instant};

/// How long a timeout of zero waits for the broker and the registry to answer.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// A longer timeout never runs out. Adding it to the clock, or rounding it up, could overflow.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// When an idle timeout that starts at `start` runs out.
pub(crate) fn idle_deadline(start: Instant, idle: Duration) -> Option<Instant> {
    if idle.is_zero() {
        Some(start + ANSWER_TIME)
    } else if idle > CENTURY {
        None
    } else {
        start.checked_add(idle)
    }
}

pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
