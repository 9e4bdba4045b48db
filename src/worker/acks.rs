//! The messages that a worker has dealt with and not yet acknowledged.

use std::time::{Duration, Instant};

use crate::consumer::{Receipt, Receiver};

/// While more messages are at hand, an acknowledgement waits this long for others to share its
/// frame. One for each message would cost the broker more than delivering it.
const LINGER: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct DueAcks {
    receipts: Vec<Receipt>,
    /// Those of them whose handler succeeded.
    finished: Vec<Receipt>,
    due_at: Option<Instant>,
    /// Messages whose handler succeeded after their connection was lost.
    unacknowledged: Vec<Receipt>,
}

impl DueAcks {
    /// `receipt` is `None` for a message that was acknowledged early.
    pub fn add_finished(&mut self, receipt: Option<Receipt>, now: Instant) {
        self.finished.extend(receipt);
        self.add(receipt, now);
    }

    pub fn add(&mut self, receipt: Option<Receipt>, now: Instant) {
        if let Some(receipt) = receipt {
            self.receipts.push(receipt);
            self.due_at.get_or_insert(now + LINGER);
        }
    }

    /// When the oldest must be sent.
    pub fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due_at.is_some_and(|time| time <= now)
    }

    pub async fn send(&mut self, receiver: &mut Receiver) {
        if self.due_at.take().is_none() {
            return;
        }
        if !receiver.ack(&self.receipts).await {
            self.unacknowledged.append(&mut self.finished);
            self.unacknowledged
                .retain(|receipt| receiver.is_owed(*receipt));
        }
        self.receipts.clear();
        self.finished.clear();
    }

    /// How many finished messages the broker will deliver again.
    pub fn count_unacknowledged(&self, receiver: &Receiver) -> u64 {
        let receipts = self.unacknowledged.iter();
        receipts
            .filter(|receipt| receiver.is_owed(**receipt))
            .count() as u64
    }
}
