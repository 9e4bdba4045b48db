//! A fake store. It outlives the processes that use it.

use std::collections::{BTreeMap, HashSet};

use super::schedule::{LANES, number_of};
use crate::error::{Result, error};
use crate::model::dead_letter::DeadLetter;
use crate::model::message::Message;
use crate::store::{Checkpoint, HeldPage, Holding, LaneDepth, ToHold};
use crate::support::message_id::MessageId;

/// Small, so that a lane takes several pages.
const PAGE: usize = 3;

pub struct Disk {
    outbox: BTreeMap<i64, Message>,
    last_row: i64,
    damaged_rows: HashSet<i64>,
    letters: HashSet<MessageId>,
    pub checkpoint: Checkpoint,
    pub is_full: bool,
    pub is_outbox_full: bool,
    /// How many writes have failed.
    pub failures: usize,
    /// How many times the outbox has been found at its size limit.
    pub overflows: usize,
}

fn lane_of(message: &Message) -> i64 {
    let lane = LANES
        .iter()
        .position(|(key, priority)| message.route.key == *key && message.priority() == *priority);
    lane.unwrap() as i64
}

impl Disk {
    pub fn new() -> Disk {
        Disk {
            outbox: BTreeMap::new(),
            last_row: 0,
            damaged_rows: HashSet::new(),
            letters: HashSet::new(),
            checkpoint: Checkpoint {
                seed: MessageId([7; 16]),
                settled: 0,
                finished: false,
            },
            is_full: false,
            is_outbox_full: false,
            failures: 0,
            overflows: 0,
        }
    }

    pub fn holds(&self, id: MessageId) -> bool {
        self.outbox.values().any(|message| message.id == id)
    }

    pub fn has_letter(&self, id: MessageId) -> bool {
        self.letters.contains(&id)
    }

    pub fn held_records(&self) -> Vec<usize> {
        self.outbox.values().map(number_of).collect()
    }

    /// Returns the record whose row was damaged.
    pub fn damage_oldest(&mut self) -> Option<usize> {
        let (row, message) = self.outbox.first_key_value()?;
        self.damaged_rows.insert(*row);
        Some(number_of(message))
    }

    fn begin_write(&mut self) -> Result<()> {
        if self.is_full {
            self.failures += 1;
            return Err(error!(Store, "the disk is full"));
        }
        Ok(())
    }

    pub fn save(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.begin_write()?;
        assert!(
            checkpoint.settled >= self.checkpoint.settled,
            "the checkpoint went backwards"
        );
        self.checkpoint = checkpoint;
        Ok(())
    }

    pub fn commit(&mut self, letters: &[DeadLetter], released: &[i64]) -> Result<()> {
        self.begin_write()?;
        self.letters
            .extend(letters.iter().map(|letter| letter.message_id));
        self.outbox.retain(|row, _| !released.contains(row));
        Ok(())
    }

    pub fn hold(&mut self, messages: Vec<ToHold>) -> Result<Holding> {
        self.begin_write()?;
        let mut rows = Vec::new();
        for ToHold { message, must_keep } in messages {
            if must_keep || !self.is_outbox_full {
                self.last_row += 1;
                self.outbox.insert(self.last_row, message);
                rows.push(Some(self.last_row));
            } else {
                rows.push(None);
            }
        }
        self.overflows += usize::from(self.is_outbox_full);
        Ok(Holding {
            rows,
            full: self
                .is_outbox_full
                .then(|| error!(Store, "the outbox is full")),
        })
    }

    pub fn depths(&self) -> Vec<LaneDepth> {
        let mut depths = Vec::new();
        for (id, (key, priority)) in (0..).zip(LANES) {
            let depth = self
                .outbox
                .values()
                .filter(|message| lane_of(message) == id)
                .count() as u64;
            if depth > 0 {
                depths.push(LaneDepth {
                    id,
                    key: key.to_owned(),
                    priority,
                    depth,
                    elsewhere: None,
                });
            }
        }
        depths
    }

    pub fn load(&mut self, lanes: &[i64], after: i64) -> Result<HeldPage> {
        let in_lanes = self
            .outbox
            .range(after + 1..)
            .filter(|(_, message)| lanes.contains(&lane_of(message)));
        let rows = in_lanes
            .take(PAGE)
            .map(|(row, message)| (*row, message.clone()));
        let (damaged, messages): (Vec<_>, Vec<_>) =
            rows.partition(|(row, _)| self.damaged_rows.contains(row));
        for (row, message) in &damaged {
            self.begin_write()?;
            self.outbox.remove(row);
            self.letters.insert(message.id);
        }
        Ok(HeldPage {
            messages,
            damaged: damaged.len() as u64,
        })
    }
}
