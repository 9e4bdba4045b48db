//! Decides how many messages the broker may push ahead. Time is passed in.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::limits;
use crate::transport::Pace;

/// RabbitMQ limits what it pushes by count alone, and lapin takes all of it into memory. So a flow
/// starts with few messages, and then asks for as many as would take [`FLOW_BYTES`].
const FIRST_SIZE: u16 = 16;
const LARGEST_SIZE: u16 = 1000;
const FLOW_BYTES: usize = 16 * limits::MIB;
/// A size that is wrong by less than this factor is not worth a new subscription.
const WORTHWHILE: u16 = 4;
/// A worker takes as many messages ahead as it handles in this time. That spares a quick one a round
/// trip for each message, and keeps a slow one from holding what others could handle.
const WORK_AHEAD: Duration = Duration::from_millis(100);
/// The pause after a failed trial starts at the first of these, and doubles up to the second.
const FIRST_TRIAL_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_TRIAL_PAUSE: Duration = Duration::from_secs(60);

/// Why the size is being looked at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Acknowledging,
    /// The caller has every message in hand, and waits for another.
    MoreIsWanted,
    /// Messages that were pushed ahead have been waiting for long.
    CallerIsSlow,
}

/// How many messages are acknowledged in [`WORK_AHEAD`].
struct Throughput {
    since: Instant,
    acknowledged: usize,
}

impl Throughput {
    fn start(now: Instant) -> Throughput {
        Throughput {
            since: now,
            acknowledged: 0,
        }
    }

    /// Ends the measurement and starts the next. `None` if it is too early for that.
    fn measure(&mut self, now: Instant) -> Option<u16> {
        let elapsed = now.saturating_duration_since(self.since);
        if elapsed < WORK_AHEAD {
            return None;
        }
        let count = self.acknowledged as f64 * WORK_AHEAD.div_duration_f64(elapsed);
        *self = Throughput::start(now);
        Some(count as u16)
    }
}

pub(super) struct Prefetch {
    size: u16,
    pace: Pace,
    throughput: Throughput,
    /// The unacknowledged deliveries of the current subscription. The broker pushes while they are
    /// fewer than `size`.
    occupied: BTreeSet<u64>,
    /// How many more messages are wanted.
    left: u64,
    /// Whether acknowledgements are held back to keep the broker from pushing more than `left`.
    guards_limit: bool,
    /// The count and the size of the bodies since the size was last looked at.
    seen_messages: usize,
    seen_bytes: usize,
    /// Whether the queue has served two subscriptions at once, and so has no single active
    /// consumer.
    is_shared: bool,
    next_trial: Option<Instant>,
    trial_pause: Duration,
}

impl Prefetch {
    pub fn new(pace: Pace, limit: u64, now: Instant) -> Prefetch {
        let size = match pace {
            Pace::Push(size) => size,
            Pace::Flow | Pace::Fetch => FIRST_SIZE,
        };
        Prefetch {
            size: within(size, limit),
            pace,
            throughput: Throughput::start(now),
            occupied: BTreeSet::new(),
            left: limit,
            guards_limit: true,
            seen_messages: 0,
            seen_bytes: 0,
            is_shared: false,
            next_trial: None,
            trial_pause: FIRST_TRIAL_PAUSE,
        }
    }

    pub fn size(&self) -> u16 {
        self.size
    }

    /// Counts a message of any subscription.
    pub fn arrived(&mut self, bytes: usize) {
        self.left = self.left.saturating_sub(1);
        self.seen_messages += 1;
        self.seen_bytes += bytes;
    }

    /// Notes a delivery of the current subscription.
    pub fn occupy(&mut self, tag: u64) {
        self.occupied.insert(tag);
    }

    /// Notes deliveries that are acknowledged or given back.
    pub fn vacate(&mut self, tags: &[u64]) {
        for tag in tags {
            if self.occupied.remove(tag) {
                self.throughput.acknowledged += 1;
            }
        }
    }

    /// How many messages the broker may still push without an acknowledgement.
    fn credit(&self) -> u64 {
        u64::from(self.size).saturating_sub(self.occupied.len() as u64)
    }

    pub fn is_used_up(&self) -> bool {
        self.credit() == 0
    }

    pub fn is_at_limit(&self) -> bool {
        self.left == 0
    }

    /// Takes out of `tags` those whose acknowledgement would let the broker push more than is
    /// wanted.
    pub fn split_off_excess(&self, tags: &mut Vec<u64>) -> Vec<u64> {
        let mut allowed = self.left.saturating_sub(self.credit());
        let mut excess = Vec::new();
        if self.guards_limit && allowed < tags.len() as u64 {
            tags.retain(|tag| {
                if !self.occupied.contains(tag) {
                    return true;
                }
                if allowed == 0 {
                    excess.push(*tag);
                    return false;
                }
                allowed -= 1;
                true
            });
        }
        excess
    }

    /// If the last wanted messages are slow to come, acknowledgements must not go on waiting for
    /// them.
    pub fn stop_guarding_limit(&mut self) {
        self.guards_limit = false;
    }

    /// The size that a new subscription should have, if one is needed.
    pub fn better_size(&mut self, occasion: Occasion, now: Instant) -> Option<u16> {
        let is_pausing = self.next_trial.is_some_and(|time| now < time);
        if self.is_at_limit() || is_pausing {
            return None;
        }
        // While the old subscription can get no message, the two cannot mix up the order.
        if !self.is_used_up() && !self.is_shared {
            return None;
        }
        match self.pace {
            Pace::Fetch => None,
            Pace::Push(least) => self.size_for_work(least, occasion, now),
            Pace::Flow => self.size_for_flow(occasion),
        }
    }

    fn size_for_work(&mut self, least: u16, occasion: Occasion, now: Instant) -> Option<u16> {
        match occasion {
            Occasion::MoreIsWanted => None,
            Occasion::CallerIsSlow => {
                self.throughput = Throughput::start(now);
                (self.size > least).then(|| within(least, self.left))
            }
            Occasion::Acknowledging => {
                let handled = self.throughput.measure(now)?;
                let fitting = self.fitting_size().max(least);
                let wanted = within(handled.min(fitting), self.left);
                // A pause in the traffic says nothing about the handler, so only the size of the
                // messages makes it shrink here.
                if fitting <= self.size / WORTHWHILE {
                    Some(within(fitting, self.left))
                } else if self.is_used_up() && wanted / WORTHWHILE >= self.size {
                    Some(wanted)
                } else {
                    None
                }
            }
        }
    }

    fn size_for_flow(&mut self, occasion: Occasion) -> Option<u16> {
        let is_used_up = self.is_used_up();
        let fitting = self.fitting_size();
        let allowed = within(fitting, self.left);
        let is_much_too_small = allowed / WORTHWHILE >= self.size;
        let is_much_too_large = fitting <= self.size / WORTHWHILE;
        let must_grow = is_used_up && (is_much_too_small || occasion == Occasion::MoreIsWanted);
        if must_grow || is_much_too_large {
            Some(allowed)
        } else {
            None
        }
    }

    /// How many of the latest messages take [`FLOW_BYTES`]. It is the present size until that many
    /// have been seen.
    fn fitting_size(&mut self) -> u16 {
        if self.seen_messages < self.size.into() {
            return self.size;
        }
        let mean_bytes = self.seen_bytes / self.seen_messages;
        self.seen_messages = 0;
        self.seen_bytes = 0;
        (FLOW_BYTES / (mean_bytes + 1)).clamp(1, LARGEST_SIZE.into()) as u16
    }

    /// Whether a new subscription must get a message before the old one may be cancelled.
    pub fn needs_trial(&self) -> bool {
        !self.is_shared
    }

    /// The new subscription got nothing in time. `late_messages` came while it was being cancelled.
    pub fn trial_failed(&mut self, late_messages: usize, now: Instant) {
        if late_messages > 0 {
            self.is_shared = true;
        } else {
            self.next_trial = Some(now + self.trial_pause);
            self.trial_pause = LONGEST_TRIAL_PAUSE.min(self.trial_pause * 2);
        }
    }

    /// A new subscription has taken the place of the old one.
    pub fn changed_to(&mut self, size: u16) {
        self.size = size;
        self.is_shared = true;
        self.occupied.clear();
    }
}

/// Lowers a prefetch to the number of messages that are wanted, but not to 0, which means no limit.
fn within(size: u16, limit: u64) -> u16 {
    let limit = u16::try_from(limit).unwrap_or(u16::MAX);
    size.min(limit).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(prefetch: &mut Prefetch, tags: std::ops::Range<u64>, bytes: usize) {
        for tag in tags {
            prefetch.occupy(tag);
            prefetch.arrived(bytes);
        }
    }

    #[test]
    fn a_flow_grows_for_small_messages_and_shrinks_for_large_ones() {
        let now = Instant::now();
        let mut prefetch = Prefetch::new(Pace::Flow, u64::MAX, now);
        push(&mut prefetch, 0..15, 100);
        assert_eq!(prefetch.better_size(Occasion::Acknowledging, now), None);
        push(&mut prefetch, 15..16, 100);
        assert_eq!(
            prefetch.better_size(Occasion::Acknowledging, now),
            Some(1000)
        );
        assert!(prefetch.needs_trial());

        prefetch.changed_to(1000);
        push(&mut prefetch, 16..1016, limits::MIB - 1);
        assert_eq!(prefetch.better_size(Occasion::Acknowledging, now), Some(16));
        assert!(!prefetch.needs_trial());
    }

    #[test]
    fn a_failed_trial_is_repeated_ever_less_often() {
        let start = Instant::now();
        let mut prefetch = Prefetch::new(Pace::Flow, u64::MAX, start);
        let at = |millis| start + Duration::from_millis(millis);
        push(&mut prefetch, 0..16, 100);
        prefetch.trial_failed(0, at(0));
        assert_eq!(prefetch.better_size(Occasion::MoreIsWanted, at(499)), None);
        assert!(
            prefetch
                .better_size(Occasion::MoreIsWanted, at(500))
                .is_some()
        );
        prefetch.trial_failed(0, at(500));
        assert_eq!(prefetch.better_size(Occasion::MoreIsWanted, at(1499)), None);
        assert!(prefetch.needs_trial());
        prefetch.trial_failed(1, at(1500));
        assert!(!prefetch.needs_trial());
    }

    #[test]
    fn a_worker_takes_ahead_what_it_handles_in_a_moment_and_memory_allows() {
        let start = Instant::now();
        let size_after = |count: u64, bytes: usize, elapsed: Duration| {
            let mut prefetch = Prefetch::new(Pace::Push(1), u64::MAX, start);
            push(&mut prefetch, 0..count + 1, bytes);
            prefetch.vacate(&Vec::from_iter(0..count));
            prefetch.better_size(Occasion::Acknowledging, start + elapsed)
        };
        assert_eq!(size_after(300, 100, WORK_AHEAD), Some(300));
        assert_eq!(size_after(5000, 100, WORK_AHEAD), Some(1000));
        assert_eq!(size_after(300, limits::MIB - 1, WORK_AHEAD), Some(16));
        assert_eq!(size_after(300, 100, WORK_AHEAD * 100), None);
        assert_eq!(size_after(300, 100, WORK_AHEAD / 2), None);
    }

    #[test]
    fn a_worker_that_has_become_slow_goes_back_to_its_least_prefetch() {
        let now = Instant::now();
        let mut prefetch = Prefetch::new(Pace::Push(2), u64::MAX, now);
        push(&mut prefetch, 0..2, 100);
        assert_eq!(prefetch.better_size(Occasion::MoreIsWanted, now), None);
        assert_eq!(prefetch.better_size(Occasion::CallerIsSlow, now), None);
        prefetch.changed_to(500);
        assert_eq!(prefetch.better_size(Occasion::CallerIsSlow, now), Some(2));
    }

    #[test]
    fn acknowledgements_never_let_the_broker_push_past_the_limit() {
        let now = Instant::now();
        assert_eq!(Prefetch::new(Pace::Flow, 3, now).size(), 3);

        let mut prefetch = Prefetch::new(Pace::Push(4), 6, now);
        push(&mut prefetch, 0..3, 100);
        // One more may come already, so two acknowledgements bring the last two. Tag 9 is of an
        // earlier subscription.
        let mut tags = vec![0, 1, 2, 9];
        assert_eq!(prefetch.split_off_excess(&mut tags), [2]);
        assert_eq!(tags, [0, 1, 9]);

        prefetch.vacate(&tags);
        push(&mut prefetch, 3..6, 100);
        assert!(prefetch.is_at_limit() && prefetch.is_used_up());
    }
}
