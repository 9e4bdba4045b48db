//! How long to wait before trying again.

use std::time::Duration;

/// The pause after so many failures in a row: about 0.1 s, doubling up to 5 s. It is spread over
/// the upper half of that, so that many clients do not come back at once.
pub(crate) fn backoff(failures: u32) -> Duration {
    let most = (100 << failures.saturating_sub(1).min(6)).min(5000);
    Duration::from_millis(fastrand::u64(most / 2..=most))
}

/// The pause after so many nacks in a row: about 1 s, and four times as long each time, up to 5
/// minutes. It grows this fast because a nacked message still reaches every other queue that is
/// bound for it, as one more duplicate.
pub(crate) fn nack_backoff(nacks: u32) -> Duration {
    let most = (1000 << (2 * nacks.saturating_sub(1).min(5))).min(300_000);
    Duration::from_millis(fastrand::u64(most * 9 / 10..=most))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_vary_and_stop_growing() {
        let pauses = |failures| (0..200).map(move |_| backoff(failures).as_millis());
        assert!(pauses(1).all(|millis| (50..=100).contains(&millis)));
        assert!(pauses(3).all(|millis| (200..=400).contains(&millis)));
        assert!(pauses(u32::MAX).all(|millis| (2500..=5000).contains(&millis)));
        assert!(pauses(4).min() < pauses(4).max());
    }
}
