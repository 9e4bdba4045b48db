//! What the sender counts, for its status and for flushes.

use crate::publisher::Flushed;
use crate::store::LaneDepth;

#[derive(Default)]
pub(super) struct Tally {
    /// The messages that callers have handed over.
    pub accepted: u64,
    pub confirmed: u64,
    pub dead_from_outbox: u64,
    /// What has become of held messages since the last flush was answered.
    pub flushed: Flushed,
    /// How many messages are held for each destination that this config does not reach.
    pub held_elsewhere: Vec<(String, u64)>,
}

impl Tally {
    pub fn count_dead_from_outbox(&mut self, count: u64) {
        self.dead_from_outbox += count;
        self.flushed.dead += count;
    }

    pub fn set_depths(&mut self, depths: &[LaneDepth]) {
        self.held_elsewhere.clear();
        for lane in depths {
            let Some(destination) = &lane.elsewhere else {
                continue;
            };
            match self
                .held_elsewhere
                .iter_mut()
                .find(|(known, _)| known == destination)
            {
                Some((_, count)) => *count += lane.depth,
                None => self.held_elsewhere.push((destination.clone(), lane.depth)),
            }
        }
        let total: u64 = depths.iter().map(|lane| lane.depth).sum();
        metrics::gauge!("avropub_outbox_depth").set(total as f64);
    }
}
