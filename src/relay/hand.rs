//! The rows that the relay has in hand: those that wait for their outcomes, and then to be deleted.
//!
//! This is all that the relay remembers about rows. It does no I/O.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::row::RowKey;
use crate::config::ProducerSettings;
use crate::error::{Error, Result};
use crate::model::outcome::{Counts, Report};
use crate::publisher::load::{BatchSize, Load};

/// No more rows are sent while this many wait to be deleted, as a crash would send those again.
const MOST_SETTLED: usize = 2000;

#[derive(Default)]
pub(super) struct Hand {
    keys: Vec<KeyHand>,
    /// How many of the keys have rows that wait for outcomes.
    busy_keys: usize,
    /// The ids of all the rows in hand.
    ids: HashSet<i64>,
    /// The rows whose parts all have outcomes, oldest first.
    settled: VecDeque<RowKey>,
    is_stopping: bool,
    pub counts: Counts,
}

struct KeyHand {
    name: String,
    load: Load,
    /// Why its rows are not being read.
    problem: Option<Error>,
    /// Why a row has come back with no outcome, until the key's reader has heard of it.
    failure: Option<Error>,
}

/// A row that has been given to the publisher.
pub(super) struct Sent {
    pub row: RowKey,
    /// The position of its schema key.
    pub key: usize,
    pub size: BatchSize,
}

impl Hand {
    /// Starts afresh with these schema keys. No row may be in hand.
    pub fn reset(&mut self, keys: &[String], settings: &ProducerSettings) {
        self.keys.clear();
        for name in keys {
            self.keys.push(KeyHand {
                name: name.clone(),
                load: Load::new(settings),
                problem: None,
                failure: None,
            });
        }
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn contains(&self, id: i64) -> bool {
        self.ids.contains(&id)
    }

    pub fn awaits_outcomes(&self) -> bool {
        self.busy_keys > 0
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    /// Each key has a share of its own, so one whose messages are stuck leaves room for the rest.
    pub fn has_room(&self, key: usize) -> bool {
        !self.is_stopping
            && self.settled.len() < MOST_SETTLED
            && self.keys[key].load.has_room_among(self.busy_keys.max(1))
    }

    pub fn add(&mut self, sent: &Sent) {
        let load = &mut self.keys[sent.key].load;
        if load.is_empty() {
            self.busy_keys += 1;
        }
        load.add(sent.size);
        self.ids.insert(sent.row.id);
    }

    /// A row is deleted only if all its parts have outcomes. Otherwise it will be read again.
    pub fn settle(&mut self, sent: Sent, answer: Result<Report>) {
        let key = &mut self.keys[sent.key];
        key.load.remove(sent.size);
        if key.load.is_empty() {
            self.busy_keys -= 1;
        }
        match answer {
            Ok(report) => {
                self.counts += report.counts();
                self.settled.push_back(sent.row);
            }
            Err(cause) => {
                self.ids.remove(&sent.row.id);
                key.failure = Some(cause);
            }
        }
    }

    pub fn settled(&self) -> usize {
        self.settled.len()
    }

    /// The oldest settled rows. They stay in hand until they are [`deleted`](Hand::deleted).
    pub fn to_delete(&self, most: usize) -> Vec<RowKey> {
        self.settled.iter().take(most).cloned().collect()
    }

    pub fn deleted(&mut self, count: usize) {
        for row in self.settled.drain(..count) {
            self.ids.remove(&row.id);
        }
    }

    pub fn take_failure(&mut self, key: usize) -> Option<Error> {
        self.keys[key].failure.take()
    }

    pub fn set_problem(&mut self, key: usize, problem: Option<Error>) {
        self.keys[key].problem = problem;
    }

    pub fn forget_problems(&mut self) {
        for key in &mut self.keys {
            key.problem = None;
        }
    }

    pub fn problem_of(&self, name: &str) -> Option<&Error> {
        let key = self.keys.iter().find(|key| key.name == name)?;
        key.problem.as_ref()
    }
}
