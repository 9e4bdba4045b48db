//! When a run saves its checkpoint, and how far it may go on meanwhile.
//!
//! A save waits for the disk, so the run goes on while it is under way. There is one at a time, and
//! what has been sent is never more than two windows ahead of what is stored.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::store::Checkpoint;

/// A slow run saves its checkpoint at least this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Save {
    /// The position of its input among the inputs.
    pub input: usize,
    pub checkpoint: Checkpoint,
    /// How many settled records it covers that no earlier save does.
    records: usize,
}

pub(super) struct Saves {
    window: usize,
    /// How many settled records no save covers.
    uncovered: usize,
    last_asked: Instant,
    under_way: Option<Save>,
    /// The saves that wait for that one. An input has only its latest here.
    waiting: VecDeque<Save>,
}

impl Saves {
    pub fn new(window: usize, now: Instant) -> Saves {
        Saves {
            window,
            uncovered: 0,
            last_asked: now,
            under_way: None,
            waiting: VecDeque::new(),
        }
    }

    pub fn count_settled(&mut self, records: usize) {
        self.uncovered += records;
    }

    /// A save is due every half window.
    pub fn is_due(&self, now: Instant) -> bool {
        self.uncovered >= self.window / 2 || now.duration_since(self.last_asked) > SAVE_INTERVAL
    }

    /// Asks for a save that covers all the records that have been counted.
    pub fn ask(&mut self, input: usize, checkpoint: Checkpoint, now: Instant) {
        self.last_asked = now;
        let records = std::mem::take(&mut self.uncovered);
        match self.waiting.back_mut() {
            Some(last) if last.input == input => {
                last.checkpoint = checkpoint;
                last.records += records;
            }
            _ => self.waiting.push_back(Save {
                input,
                checkpoint,
                records,
            }),
        }
    }

    /// The save to start now, if there is one.
    pub fn start_next(&mut self) -> Option<Save> {
        if self.under_way.is_some() {
            return None;
        }
        self.under_way = self.waiting.pop_front();
        self.under_way
    }

    pub fn succeed(&mut self) {
        self.under_way = None;
    }

    /// Gives up on the input whose save was under way, and returns its position.
    pub fn fail(&mut self) -> Option<usize> {
        let input = self.under_way.take()?.input;
        self.waiting.retain(|save| save.input != input);
        Some(input)
    }

    pub fn are_done(&self) -> bool {
        self.under_way.is_none() && self.waiting.is_empty()
    }

    /// Whether one more batch may follow the `unsettled` records. A batch is at most a quarter of a
    /// window. With no save under way, the run's load is limit enough.
    pub fn have_room(&self, unsettled: usize) -> bool {
        let saves = self.under_way.iter().chain(&self.waiting);
        let being_saved: usize = saves.map(|save| save.records).sum();
        let largest_batch = self.window / 4;
        let most_unsaved = 2 * self.window - largest_batch;
        self.are_done() || unsettled + self.uncovered + being_saved < most_unsaved
    }
}
