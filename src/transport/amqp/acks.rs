//! The deliveries that are not acknowledged, and the fewest frames that acknowledge some. Time is passed in.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use lapin::protocol::basic::Ack;

/// A channel passes so many acknowledgements on to a quorum queue, and holds further ones back until
/// those are on disk. It drops them if it is closed first, and no reply tells when they have gone.
const PASSED_ON: usize = 32;
const COMMIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Acks {
    /// In order.
    unacked: VecDeque<u64>,
    /// When the last few were sent.
    recent: VecDeque<Instant>,
}

impl Acks {
    /// Tags come out of order only while two subscriptions overlap.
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

    /// The oldest go in one frame. The broker passes on one acknowledgement for each frame, or for each message that was fetched.
    pub fn frames(&mut self, mut tags: Vec<u64>, were_fetched: bool, now: Instant) -> Vec<Ack> {
        tags.sort_unstable();
        let oldest = tags
            .iter()
            .zip(&self.unacked)
            .take_while(|(tag, unacked)| tag == unacked)
            .count();
        self.unacked.drain(..oldest);
        if oldest < tags.len() {
            self.unacked
                .retain(|tag| tags[oldest..].binary_search(tag).is_err());
        }
        let ack = |(position, tag): (usize, &u64)| Ack {
            delivery_tag: *tag,
            multiple: position < oldest,
        };
        let frames: Vec<_> = tags
            .iter()
            .enumerate()
            .skip(oldest.saturating_sub(1))
            .map(ack)
            .collect();
        self.recent.extend(std::iter::repeat_n(
            now,
            if were_fetched {
                tags.len()
            } else {
                frames.len()
            },
        ));
        self.recent
            .drain(..self.recent.len().saturating_sub(PASSED_ON));
        frames
    }

    /// When the channel may be closed, if the broker could still be holding some back.
    pub fn settled_at(&self) -> Option<Instant> {
        let (first, last) = (*self.recent.front()?, *self.recent.back()?);
        (self.recent.len() == PASSED_ON && last < first + COMMIT).then_some(last + COMMIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_covers_no_message_that_is_unfinished_and_only_a_burst_delays_the_close() {
        let (mut acks, now) = (Acks::default(), Instant::now());
        (1..=40).for_each(|tag| acks.expect(tag));
        let mut sent = |tags: &[u64]| -> Vec<_> {
            acks.frames(tags.to_vec(), true, now)
                .iter()
                .map(|ack| (ack.delivery_tag, ack.multiple))
                .collect()
        };
        assert_eq!(sent(&[4, 2, 1]), [(2, true), (4, false)]);
        assert_eq!(sent(&[6]), [(6, false)]);
        assert_eq!(sent(&[3, 5, 7]), [(7, true)]);
        assert_eq!(
            (acks.unacked(), acks.settled_at()),
            ((8..=40).collect(), None)
        );
        acks.frames((8..=40).collect(), true, now);
        assert_eq!(
            (acks.unacked(), acks.settled_at()),
            (Vec::new(), Some(now + COMMIT))
        );
    }
}
