//! The deliveries that are not acknowledged, and the fewest frames that acknowledge some. Time is
//! passed in.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use lapin::protocol::basic::Ack;

/// A channel passes this many acknowledgements on to a quorum queue, and holds further ones back
/// until those are on disk. It drops them if it is closed first, and no reply says when they have
/// gone.
const PASSED_ON: usize = 32;
/// How long the queue is given to write a burst of acknowledgements to disk.
const COMMIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Acks {
    /// The tags of the deliveries, in ascending order.
    unacked: VecDeque<u64>,
    /// When each of the last [`PASSED_ON`] acknowledgements was sent.
    recent: VecDeque<Instant>,
}

impl Acks {
    /// Adds a delivery. Tags come out of order only while two subscriptions overlap.
    pub fn expect(&mut self, tag: u64) {
        let position = self.unacked.partition_point(|known| *known < tag);
        self.unacked.insert(position, tag);
    }

    /// Forgets deliveries that were given back, so that no frame covers them.
    pub fn forget(&mut self, tags: &[u64]) {
        let tags: HashSet<_> = tags.iter().collect();
        self.unacked.retain(|tag| !tags.contains(tag));
    }

    pub fn unacked(&self) -> Vec<u64> {
        self.unacked.iter().copied().collect()
    }

    /// The frames that acknowledge `tags`. One frame covers those that are older than every other
    /// delivery, and each of the rest gets a frame of its own.
    pub fn frames(&mut self, mut tags: Vec<u64>, were_fetched: bool, now: Instant) -> Vec<Ack> {
        tags.sort_unstable();
        let pairs = tags.iter().zip(&self.unacked);
        let oldest_count = pairs.take_while(|(tag, unacked)| tag == unacked).count();
        let (oldest, others) = tags.split_at(oldest_count);

        self.unacked.drain(..oldest_count);
        if !others.is_empty() {
            self.unacked
                .retain(|tag| others.binary_search(tag).is_err());
        }

        let mut frames = Vec::new();
        if let Some(&delivery_tag) = oldest.last() {
            frames.push(Ack {
                delivery_tag,
                multiple: true,
            });
        }
        for &delivery_tag in others {
            frames.push(Ack {
                delivery_tag,
                multiple: false,
            });
        }

        // The channel passes on one acknowledgement for each frame, or for each fetched message.
        let passed_on = if were_fetched {
            tags.len()
        } else {
            frames.len()
        };
        self.recent.extend(std::iter::repeat_n(now, passed_on));
        let too_old = self.recent.len().saturating_sub(PASSED_ON);
        self.recent.drain(..too_old);
        frames
    }

    /// When the channel may be closed, if the broker could still be holding acknowledgements back.
    pub fn settled_at(&self) -> Option<Instant> {
        let first = *self.recent.front()?;
        let last = *self.recent.back()?;
        let was_burst = self.recent.len() == PASSED_ON && last < first + COMMIT;
        if was_burst { Some(last + COMMIT) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up_to(delivery_tag: u64) -> Ack {
        Ack {
            delivery_tag,
            multiple: true,
        }
    }

    fn only(delivery_tag: u64) -> Ack {
        Ack {
            delivery_tag,
            multiple: false,
        }
    }

    #[test]
    fn a_frame_covers_no_message_that_is_unfinished_and_only_a_burst_delays_the_close() {
        let now = Instant::now();
        let mut acks = Acks::default();
        for tag in 1..=40 {
            acks.expect(tag);
        }
        assert_eq!(acks.frames(vec![4, 2, 1], true, now), [up_to(2), only(4)]);
        assert_eq!(acks.frames(vec![6], true, now), [only(6)]);
        assert_eq!(acks.frames(vec![3, 5, 7], true, now), [up_to(7)]);
        assert_eq!(acks.unacked(), Vec::from_iter(8..=40));
        assert_eq!(acks.settled_at(), None);

        acks.frames((8..=40).collect(), true, now);
        assert!(acks.unacked().is_empty());
        assert_eq!(acks.settled_at(), Some(now + COMMIT));
    }
}
