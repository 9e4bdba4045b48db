//! Collects the outcomes of each batch of records, and prepares the caller's answer when the last one is in.

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::protocol::Reply;
use crate::error::{Error, Result, error};
use crate::model::outcome::{Outcome, Report};

/// The error of a call to a publisher that has been closed.
pub(crate) fn closed() -> Error {
    error!(Closed, "the publisher is closed")
}

/// The answer to a batch.
#[derive(Debug, Default)]
pub(crate) struct Settled {
    /// `None` for a record that could be neither sent nor stored. `stop` then says why.
    pub outcomes: Vec<Option<Outcome>>,
    /// Why a run should not go on.
    pub stop: Option<Error>,
}

impl Settled {
    /// The answer when none of the records has an outcome.
    pub fn refused(records: usize, error: Error) -> Settled {
        Settled {
            outcomes: vec![None; records],
            stop: Some(error),
        }
    }

    pub fn lacks_outcomes(&self) -> bool {
        self.outcomes.iter().any(Option::is_none)
    }

    /// Adds the answer to the next batch. A record with no outcome outranks any other reason to stop.
    pub fn extend(&mut self, next: Settled) {
        if self.stop.is_none() || (next.lacks_outcomes() && !self.lacks_outcomes()) {
            self.stop = next.stop;
        }
        self.outcomes.extend(next.outcomes);
    }

    /// Each record's outcome, or why it has none.
    pub fn each(self) -> impl Iterator<Item = Result<Outcome>> {
        let stop = self.stop;
        self.outcomes
            .into_iter()
            .map(move |outcome| outcome.ok_or_else(|| stop.clone().unwrap_or_else(closed)))
    }

    /// The outcomes, if every record has one.
    pub fn whole(self) -> Result<Report> {
        let mut outcomes = Vec::with_capacity(self.outcomes.len());
        for outcome in self.each() {
            match outcome {
                Ok(outcome) => outcomes.push(outcome),
                Err(error) if outcomes.is_empty() => return Err(error),
                Err(error) => {
                    let sure = outcomes.len();
                    return Err(error.at(format_args!(
                        "only the first {sure} records are sure to have an outcome"
                    )));
                }
            }
        }
        Ok(Report { outcomes })
    }
}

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
