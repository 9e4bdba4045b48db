//! Knows what has really happened to every record, and checks the promises against that.

use std::sync::Arc;

use super::disk::Disk;
use super::schedule::{Fate, LANES, Record, number_of};
use crate::model::dead_letter::{DeadLetter, Payload, Stage};
use crate::model::message::{Message, Priority, Route};
use crate::model::outcome::{Outcome, Skip};
use crate::pipeline::Encoded;
use crate::support::message_id::MessageId;

/// Who hands a record to the sender.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Run,
    Call,
    Relay,
}

#[derive(Debug)]
pub struct Entry {
    pub record: Record,
    pub source: Source,
    id: Option<MessageId>,
    /// How many more times it may be sent. It gains one each time it is handed over, and one for
    /// each fault.
    sends_left: u32,
    is_withdrawn: bool,
    was_nacked: bool,
    pub was_damaged: bool,
    has_arrived: bool,
    /// A caller has been told that it is confirmed, held or dead.
    was_promised: bool,
}

/// Records are known by their positions here.
pub struct Ledger {
    pub entries: Vec<Entry>,
    first_arrivals: Vec<usize>,
    routes: [Arc<Route>; 3],
}

impl Ledger {
    pub fn new() -> Ledger {
        let route = |(key, priority): (&str, Priority)| {
            Arc::new(Route {
                key: key.to_owned(),
                priority: Some(priority),
                ..Route::default()
            })
        };
        Ledger {
            entries: Vec::new(),
            first_arrivals: Vec::new(),
            routes: LANES.map(route),
        }
    }

    pub fn add(&mut self, record: Record, source: Source) -> usize {
        self.entries.push(Entry {
            record,
            source,
            id: None,
            sends_left: 0,
            is_withdrawn: false,
            was_nacked: false,
            was_damaged: false,
            has_arrived: false,
            was_promised: false,
        });
        self.entries.len() - 1
    }

    /// What the pipeline would make of the record, to be handed to the sender.
    pub fn encode(&mut self, number: usize, seed: MessageId) -> Encoded {
        let entry = &mut self.entries[number];
        let id = seed.nth(number as u64);
        assert_eq!(
            *entry.id.get_or_insert(id),
            id,
            "record {number} was read again with another id"
        );
        entry.sends_left += 1;
        match entry.record.fate {
            Fate::Skipped => Encoded::Skipped(Skip::Condition),
            Fate::Invalid => {
                let payload = Payload::Record(Vec::new(), Arc::default());
                Encoded::Invalid(Box::new(DeadLetter::new(
                    id,
                    "a",
                    Stage::Encode,
                    "invalid".into(),
                    payload,
                )))
            }
            Fate::Delivered | Fate::Unroutable | Fate::Poisonous => {
                let mut body = (number as u16).to_be_bytes().to_vec();
                body.resize(entry.record.size, 0);
                Encoded::Message(Message {
                    id,
                    time: 0,
                    route: Arc::clone(&self.routes[entry.record.lane]),
                    body,
                })
            }
        }
    }

    pub fn sent(&mut self, message: &Message) {
        let number = number_of(message);
        let entry = &mut self.entries[number];
        assert_eq!(
            Some(message.id),
            entry.id,
            "record {number} was sent with another id"
        );
        assert!(
            entry.sends_left > 0,
            "record {number} was sent again without a fault"
        );
        assert!(
            !entry.is_withdrawn,
            "row {number} was sent after it was withdrawn"
        );
        entry.sends_left -= 1;
    }

    /// A fault has left the sender unsure of the record, so it may send it once more.
    pub fn excuse(&mut self, number: usize) {
        self.entries[number].sends_left += 1;
    }

    /// The record is its source's again, so only handing it over anew allows another send.
    pub fn withdrawn(&mut self, number: usize) {
        self.entries[number].is_withdrawn = true;
    }

    pub fn accepted(&mut self, number: usize) {
        self.entries[number].is_withdrawn = false;
    }

    pub fn held(&self, message: &Message) {
        let number = number_of(message);
        let source = self.entries[number].source;
        assert_ne!(source, Source::Relay, "row {number} was held");
    }

    pub fn nacked(&mut self, number: usize) {
        self.entries[number].was_nacked = true;
        self.excuse(number);
    }

    pub fn arrived(&mut self, number: usize) {
        if !std::mem::replace(&mut self.entries[number].has_arrived, true) {
            self.first_arrivals.push(number);
        }
    }

    /// An outcome must be true at the moment when it is given.
    pub fn check_outcome(&mut self, number: usize, outcome: &Outcome, disk: &Disk) {
        let entry = &mut self.entries[number];
        let fate = entry.record.fate;
        let is_true = match outcome {
            Outcome::Skipped(_) => fate == Fate::Skipped,
            Outcome::Confirmed { .. } => entry.has_arrived,
            // A batch is answered when its last record is settled, and by then a held one may have
            // gone on.
            Outcome::Held { message_id, .. } => {
                disk.holds(*message_id) || entry.has_arrived || disk.has_letter(*message_id)
            }
            Outcome::Dead { message_id, .. } => {
                fate != Fate::Delivered && disk.has_letter(*message_id)
            }
        };
        assert!(
            is_true,
            "record {number} was reported as {outcome}, which is not true: {entry:?}"
        );
        assert!(
            outcome.message_id().is_none_or(|id| Some(id) == entry.id),
            "record {number} got another's outcome"
        );
        entry.was_promised = true;
    }

    /// Once the outbox is empty, a record that had an outcome, or that `must_be_settled`, has met
    /// its fate.
    pub fn check_fate(&self, number: usize, must_be_settled: bool, disk: &Disk) {
        let entry = &self.entries[number];
        let is_dead = entry.id.is_some_and(|id| disk.has_letter(id));
        let is_deliverable = entry.record.fate == Fate::Delivered;
        assert!(
            !is_dead || !is_deliverable || entry.was_damaged,
            "the good record {number} is a dead letter"
        );
        if (entry.was_promised || must_be_settled) && entry.record.fate != Fate::Skipped {
            assert!(
                entry.has_arrived || is_dead,
                "record {number} was lost: {entry:?}"
            );
        }
    }

    /// The records of each source first arrive in order within a lane. A nack or damage can take
    /// a message out of that order.
    pub fn check_order(&self) {
        let mut latest = [[None; LANES.len()]; 3];
        for &number in &self.first_arrivals {
            let entry = &self.entries[number];
            if entry.was_nacked || entry.was_damaged {
                continue;
            }
            let earlier = latest[entry.source as usize][entry.record.lane].replace(number);
            assert!(
                earlier < Some(number),
                "record {earlier:?} overtook record {number}"
            );
        }
    }
}
