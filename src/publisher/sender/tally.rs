//! What the sender counts, for its status, for flushes and for the metrics.

use std::collections::BTreeMap;

use metrics::SharedString;

use super::lanes::Lanes;
use crate::model::meters::{self, KeyLabels};
use crate::publisher::Flushed;
use crate::store::LaneDepth;

/// A message costs one addition here. The metrics are told once for each event.
#[derive(Default)]
pub(super) struct LaneCounts {
    pub accepted: u64,
    pub confirmed: u64,
    pub held: u64,
    pub unroutable: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The messages that callers have handed over.
    pub accepted: u64,
    pub confirmed: u64,
    pub put_in_outbox: u64,
    pub dead: u64,
    pub dead_from_outbox: u64,
    pub skipped: u64,
    /// The skips that `skipped` and the metrics do not have yet.
    pub unreported_skips: u64,
    /// What has become of held messages since the last flush was answered.
    pub flushed: Flushed,
    /// How many messages are held for each destination that this config does not reach.
    pub held_elsewhere: Vec<(String, u64)>,
    /// The depth that the metrics show for each label that has held messages.
    shown_depths: BTreeMap<SharedString, u64>,
}

impl Tally {
    pub fn count_dead_from_outbox(&mut self, count: u64) {
        self.dead_from_outbox += count;
        self.flushed.dead += count;
    }

    /// Adds what the lanes have counted to the totals and to the metrics.
    pub fn report(&mut self, lanes: &mut Lanes, labels: &KeyLabels) {
        for lane in lanes.iter_mut() {
            let counts = std::mem::take(&mut lane.unreported);
            self.confirmed += counts.confirmed;
            self.put_in_outbox += counts.held;
            labels.count(meters::PUBLISHED, lane.key(), counts.accepted);
            labels.count(meters::DELIVERED, lane.key(), counts.confirmed);
            labels.count(meters::HELD, lane.key(), counts.held);
            labels.count(meters::DROPPED, lane.key(), counts.unroutable);
        }
        let skips = std::mem::take(&mut self.unreported_skips);
        if skips > 0 {
            self.skipped += skips;
            metrics::counter!(meters::SKIPPED).increment(skips);
        }
    }

    pub fn set_depths(&mut self, depths: &[LaneDepth], labels: &KeyLabels) {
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
        self.show_depths(depths, labels);
    }

    fn show_depths(&mut self, depths: &[LaneDepth], labels: &KeyLabels) {
        self.shown_depths.values_mut().for_each(|depth| *depth = 0);
        for lane in depths {
            *self.shown_depths.entry(labels.of(&lane.key)).or_default() += lane.depth;
        }
        for (label, depth) in &self.shown_depths {
            metrics::gauge!(meters::OUTBOX_DEPTH, "key" => label.clone()).set(*depth as f64);
        }
        self.shown_depths.retain(|_, depth| *depth > 0);
    }
}
