//! Collects the outcomes of each batch, and answers its caller when the last one is in.

use foldhash::HashMap;
use tokio::sync::oneshot;

use crate::error::Error;
use crate::outcome::Outcome;

/// The answer to a batch.
#[derive(Debug, Default)]
pub(crate) struct Settled {
    /// `None` for a record that could be neither sent nor stored. `stop` then says why.
    pub outcomes: Vec<Option<Outcome>>,
    /// Why a run should not go on.
    pub stop: Option<Error>,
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
