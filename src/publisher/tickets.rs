//! Collects the outcomes of each batch, and answers its caller when the last one is in.

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::sender::closed;
use crate::error::{Error, Result};
use crate::outcome::{Outcome, Report};

/// The answer to a batch.
#[derive(Debug, Default)]
pub(crate) struct Settled {
    /// `None` for a record that could be neither sent nor stored. `stop` then says why.
    pub outcomes: Vec<Option<Outcome>>,
    /// Why a run should not go on.
    pub stop: Option<Error>,
}

impl Settled {
    /// Adds the answer to the next batch. The loss of a record outranks any other reason to stop.
    pub fn extend(&mut self, next: Settled) {
        if self.stop.is_none() || (next.outcomes.contains(&None) && !self.outcomes.contains(&None)) {
            self.stop = next.stop;
        }
        self.outcomes.extend(next.outcomes);
    }

    /// Each record's outcome, or why it has none.
    pub fn each(self) -> impl Iterator<Item = Result<Outcome>> {
        self.outcomes.into_iter().map(move |outcome| outcome.ok_or_else(|| self.stop.clone().unwrap_or_else(closed)))
    }

    /// The outcomes, if every record has one.
    pub fn whole(self) -> Result<Report> {
        let mut report = Report { outcomes: Vec::with_capacity(self.outcomes.len()) };
        for outcome in self.each() {
            report.outcomes.push(outcome.map_err(|cause| match report.outcomes.len() {
                0 => cause,
                sure => cause.at(format_args!("only the first {sure} records are sure to have an outcome")),
            })?);
        }
        Ok(report)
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
    open: usize,
    reply: oneshot::Sender<Settled>,
}

#[derive(Default)]
pub(super) struct Tickets {
    issued: u64,
    open: HashMap<u64, Ticket>,
}

impl Tickets {
    pub fn issue(&mut self, records: usize, reply: oneshot::Sender<Settled>) -> impl Iterator<Item = Slot> + use<> {
        self.issued += 1;
        let (ticket, settled) = (self.issued, Settled { outcomes: vec![None; records], stop: None });
        if records == 0 {
            drop(reply.send(settled));
        } else {
            self.open.insert(ticket, Ticket { settled, open: records, reply });
        }
        (0..records).map(move |index| Slot { ticket, index })
    }

    pub fn settle(&mut self, slot: Slot, outcome: Option<Outcome>, stop: Option<&Error>) {
        let Some(ticket) = self.open.get_mut(&slot.ticket) else { return };
        // The loss of a record outranks any other reason to stop.
        if stop.is_some() && (outcome.is_none() || ticket.settled.stop.is_none()) {
            ticket.settled.stop = stop.cloned();
        }
        ticket.settled.outcomes[slot.index] = outcome;
        ticket.open -= 1;
        if ticket.open == 0
            && let Some(ticket) = self.open.remove(&slot.ticket)
        {
            drop(ticket.reply.send(ticket.settled));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
