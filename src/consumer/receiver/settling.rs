//! How a receiver's messages are acknowledged or go back to their queue.

use std::time::{Duration, Instant};

use super::{Receiver, Waiting};
use crate::consumer::ledger::{Receipt, Standing};
use crate::consumer::source::Arrival;
use crate::consumer::taken::Taken;
use crate::error::{Result, error};
use crate::model::dead_letter::Stage;
use crate::model::event::Event;
use crate::support::backoff::backoff;
use crate::transport::Fault;

/// The most retries of an acknowledgement, however high `consumer.retries` is.
const ACK_RETRIES: u32 = 5;
/// At its end a receiver waits this long for the redelivery of messages that it has dealt with and
/// could not acknowledge.
const RECLAIM_TIME: Duration = Duration::from_secs(3);
/// A message that has been owed for longer than this has gone to another consumer.
const RECLAIM_AGE: Duration = Duration::from_secs(30);

impl Receiver {
    /// Acknowledges messages that have been dealt with. Returns false, after an event, if the
    /// connection of some is gone. Those are acknowledged, and not handed out, if the broker
    /// delivers them here again.
    pub async fn ack(&mut self, receipts: &[Receipt]) -> bool {
        let failure = self.send_acks(receipts).await.err();
        let now = Instant::now();
        let mut lost = 0;
        for receipt in receipts {
            if self.ledger.standing(*receipt) == Some(Standing::Lost) {
                self.ledger.owe(*receipt, now);
                lost += 1;
            } else if !self.is_owed(*receipt) {
                self.ledger.remove(*receipt);
            }
        }
        self.spares.remove(receipts).await;
        if lost > 0 {
            self.report_lost(lost, failure);
        }
        lost == 0
    }

    /// Acknowledges a message before it is handled. Returns false if it must not be handled, as it
    /// will come again.
    pub async fn ack_early(&mut self, receipt: Receipt) -> bool {
        let failure = self.send_acks(&[receipt]).await.err();
        if self.ledger.remove(receipt) == Some(Standing::Lost) {
            self.spares.leave(receipt);
            self.report_lost(1, failure);
            return false;
        }
        self.spares.remove(&[receipt]).await;
        true
    }

    pub(super) async fn acknowledge_due(&mut self) {
        if !self.due.is_empty() {
            let due = std::mem::take(&mut self.due);
            self.ack(&due).await;
        }
    }

    /// Whether the message has been dealt with, and the broker does not know it.
    pub fn is_owed(&self, receipt: Receipt) -> bool {
        matches!(self.ledger.standing(receipt), Some(Standing::Owed(_)))
    }

    /// Sends acknowledgements, with retries. If they all fail, it drops the connection.
    async fn send_acks(&mut self, receipts: &[Receipt]) -> Result<(), Fault> {
        let tags = self.tags(receipts);
        if tags.is_empty() {
            return Ok(());
        }
        let retries = self.consumer.config.consumer.retries.min(ACK_RETRIES);
        let mut failures = 0;
        while let Some(inbox) = self.source.inbox() {
            let Err(fault) = inbox.ack(tags.clone()).await else {
                break;
            };
            failures += 1;
            if failures > retries {
                self.lose_connection(fault.clone()).await;
                return Err(fault);
            }
            tokio::time::sleep(backoff(failures)).await;
        }
        Ok(())
    }

    /// The tags of those that came by the present connection, each once.
    fn tags(&self, receipts: &[Receipt]) -> Vec<u64> {
        let mut tags = Vec::with_capacity(receipts.len());
        for receipt in receipts {
            if let Some(Standing::Delivered(tag)) = self.ledger.standing(*receipt) {
                tags.push(tag);
            }
        }
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    fn report_lost(&self, count: usize, failure: Option<Fault>) {
        let cause = match &failure {
            Some(fault) => fault.reason.as_str(),
            None => "the connection that they came by is gone",
        };
        let reason = format!(
            "cannot acknowledge {count} message(s) of {}, so they will be delivered again: \
             {cause}. A handler that is slower than the broker's consumer_timeout causes this too",
            self.queue()
        );
        self.consumer
            .config
            .events
            .emit(Event::AckFailed { reason });
    }

    /// Stores a message as a dead letter, and then acknowledges it.
    pub async fn reject(&mut self, taken: Taken, reason: String) -> Result<()> {
        let Some(queue) = self.source.queue() else {
            return Err(error!(
                Config,
                "a message of a topic cannot be a dead letter, as it has no queue to return to"
            ));
        };
        let receipt = taken.receipt;
        let letter = taken.into_dead_letter(queue, Stage::Handle, reason);
        self.consumer.store_dead_letters(vec![letter]).await?;
        self.ack(&[receipt]).await;
        Ok(())
    }

    /// Gives one message back to its queue.
    pub async fn requeue(&mut self, receipt: Receipt) -> Result<()> {
        if self.source.is_stream() {
            return Err(error!(
                Config,
                "a stream takes no message back; read it again from an offset"
            ));
        }
        match self.ledger.standing(receipt) {
            Some(Standing::Delivered(_) | Standing::Lost) => {
                self.give_back(&[receipt]).await;
                Ok(())
            }
            Some(Standing::Final) => Err(error!(Broker, "the message's temporary queue is gone")),
            Some(Standing::Owed(_)) | None => Err(error!(
                Config,
                "the message has been acknowledged or given back already"
            )),
        }
    }

    /// Gives messages back to their queue. If that fails, it drops the connection, which does the
    /// same.
    pub(super) async fn give_back(&mut self, receipts: &[Receipt]) {
        let tags = self.tags(receipts);
        self.forget(receipts);
        if let Some(inbox) = self.source.inbox()
            && !tags.is_empty()
            && let Err(fault) = inbox.requeue(tags).await
        {
            self.lose_connection(fault).await;
        }
    }

    /// Forgets messages that go back to the queue. Their spare copies stay.
    fn forget(&mut self, receipts: &[Receipt]) {
        for receipt in receipts {
            self.ledger.remove(*receipt);
            self.spares.leave(*receipt);
        }
    }

    /// Empties the backlog, and gives the receipts of all that was taken and not handed out.
    fn take_unhanded(&mut self) -> Vec<Receipt> {
        let mut receipts = std::mem::take(&mut self.passed_over);
        receipts.extend(self.backlog.drain(..).map(|waiting| waiting.receipt));
        receipts
    }

    /// Whether any message that was handed out is not settled yet.
    pub fn has_any_in_hand(&self) -> bool {
        self.ledger.unfinished() > self.backlog.len() + self.passed_over.len() + self.due.len()
    }

    /// Takes no more messages by this subscription, so that the last acknowledgements bring none.
    pub async fn stop(&mut self) {
        let last = self.source.stop().await;
        self.admit(last).await;
    }

    /// Stops, and gives back what has not been handed out. The connection stays, for what has been.
    pub async fn give_back_unhanded(&mut self) {
        self.stop().await;
        let unhanded = self.take_unhanded();
        self.give_back(&unhanded).await;
    }

    /// Lets other consumers have the messages that are waiting here, unless their queue has counted
    /// some already. Those are kept, because each further return would bring them nearer to being
    /// deleted.
    pub async fn stand_aside(&mut self) {
        self.stop().await;
        let has_spare = |waiting: &Waiting| self.spares.holds(waiting.receipt);
        if !self.backlog.iter().any(has_spare) {
            self.release().await;
        }
    }

    /// Gives back all that is not acknowledged. A later `receive` subscribes again.
    pub(super) async fn release(&mut self) {
        self.stop().await;
        self.acknowledge_due().await;
        if let Err(fault) = self.source.close().await {
            let reason = format!(
                "the last acknowledgements of {} may not have arrived: {}",
                self.queue(),
                fault.reason
            );
            self.consumer
                .config
                .events
                .emit(Event::AckFailed { reason });
        }
        self.forget_connection();
    }

    /// Voids every delivery tag. The backlog is dropped if the broker will deliver it again.
    pub(super) fn forget_connection(&mut self) {
        let redelivers = self.source.redelivers();
        if redelivers {
            if let Some(first) = self.backlog.front() {
                self.set_canary(first.incoming.message.clone());
            }
            let unhanded = self.take_unhanded();
            self.forget(&unhanded);
        }
        self.ledger.lose_connection(redelivers);
    }

    /// Ends for good, and gives back all that is not acknowledged.
    pub async fn close(&mut self) {
        self.release().await;
        self.reclaim().await;
        self.spares.leave_all();
        let spares = self.spares.left_behind();
        if spares > 0 {
            tracing::warn!(
                "{spares} message(s) went back to the quorum queue {} once more, and its delivery \
                 limit may delete them; the dead-letter store has spare copies",
                self.queue()
            );
        }
    }

    /// Subscribes once more, to acknowledge the messages that were dealt with after their
    /// connection was lost.
    async fn reclaim(&mut self) {
        let start = Instant::now();
        let recently = start.checked_sub(RECLAIM_AGE).unwrap_or(start);
        let mut left = self.ledger.owed_since(recently);
        if left == 0 {
            return;
        }
        self.source.set_limit(left as u64);
        while left > 0 {
            let deadline = (start + RECLAIM_TIME).into();
            match tokio::time::timeout_at(deadline, self.source.next(left)).await {
                Ok(Arrival::Messages(messages)) if !messages.is_empty() => {
                    left = left.saturating_sub(messages.len());
                    self.admit(messages).await;
                    self.acknowledge_due().await;
                }
                _ => break,
            }
        }
        self.release().await;
    }
}
