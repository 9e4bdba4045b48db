//! Collects the outcomes of each batch of records, and prepares the caller's answer when the last
//! one is in.

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::protocol::Reply;
use super::settled::Settled;
use crate::error::Error;
use crate::model::outcome::Outcome;

/// One record's place in its batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    ticket: u64,
    index: usize,
}

struct Ticket {
    settled: Settled,
    /// How many of its records are still waiting.
    waiting: usize,
    reply: oneshot::Sender<Settled>,
}

#[derive(Default)]
pub(super) struct Tickets {
    issued: u64,
    open: HashMap<u64, Ticket>,
    answers: Vec<Reply>,
}

impl Tickets {
    /// Opens a ticket, and returns a slot for each of its records.
    pub fn issue(
        &mut self,
        records: usize,
        reply: oneshot::Sender<Settled>,
    ) -> impl Iterator<Item = Slot> + use<> {
        self.issued += 1;
        let ticket = self.issued;
        let settled = Settled {
            outcomes: vec![None; records],
            stop: None,
        };
        if records == 0 {
            self.answers.push(Reply::Published(reply, settled));
        } else {
            self.open.insert(
                ticket,
                Ticket {
                    settled,
                    waiting: records,
                    reply,
                },
            );
        }
        (0..records).map(move |index| Slot { ticket, index })
    }

    pub fn settle(&mut self, slot: Slot, outcome: Outcome) {
        self.fill(slot, Some(outcome));
    }

    /// Leaves the record with no outcome, so that it is still the caller's.
    pub fn refuse(&mut self, slot: Slot, error: &Error) {
        if let Some(ticket) = self.open.get_mut(&slot.ticket) {
            ticket.settled.stop = Some(error.clone());
        }
        self.fill(slot, None);
    }

    /// Tells the record's caller not to go on, unless it already has a reason.
    pub fn ask_to_stop(&mut self, slot: Slot, error: &Error) {
        if let Some(ticket) = self.open.get_mut(&slot.ticket) {
            ticket.settled.stop.get_or_insert_with(|| error.clone());
        }
    }

    fn fill(&mut self, slot: Slot, outcome: Option<Outcome>) {
        let Some(ticket) = self.open.get_mut(&slot.ticket) else {
            return;
        };
        ticket.settled.outcomes[slot.index] = outcome;
        ticket.waiting -= 1;
        if ticket.waiting == 0
            && let Some(ticket) = self.open.remove(&slot.ticket)
        {
            self.answers
                .push(Reply::Published(ticket.reply, ticket.settled));
        }
    }

    /// Whether no record is waiting for its outcome.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// The answers to the batches that have been completed since the last call.
    pub fn take_answers(&mut self) -> Vec<Reply> {
        std::mem::take(&mut self.answers)
    }
}
