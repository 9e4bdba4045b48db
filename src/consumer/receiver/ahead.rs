//! Keeps a worker that has become slow from sitting on the messages that it took while it was quick.

use std::time::{Duration, Instant};

use super::Receiver;
use crate::transport::Fault;

/// Once a message has waited this long, no more are taken ahead. After twice as long it is given
/// back. By then the queue's other workers have slowed down too, so none of them gets them all.
const TOO_LONG: Duration = Duration::from_secs(1);

impl Receiver {
    /// How many messages have been taken from the broker and not yet handed out.
    pub fn at_hand(&self) -> usize {
        self.backlog.len()
    }

    /// When [`shed`](Receiver::shed) next has something to do.
    pub fn shed_due_at(&self) -> Option<Instant> {
        let oldest = self.backlog.front()?.since;
        Some(self.shed_at.map_or(oldest, |time| time.max(oldest)) + TOO_LONG)
    }

    /// Deals with messages that have waited too long. `kept` is the least prefetch.
    pub async fn shed(&mut self, kept: usize, now: Instant) {
        if self.shed_due_at().is_none_or(|time| now < time) {
            return;
        }
        self.shed_at = Some(now);
        if let Err(fault) = self.try_to_shed(kept, now).await {
            self.lose_connection(fault).await;
        }
    }

    async fn try_to_shed(&mut self, kept: usize, now: Instant) -> Result<(), Fault> {
        // The newest stay, since giving them back would only bring others. So do those with a spare
        // copy, which each return brings nearer to being deleted.
        let older = self.backlog.len().saturating_sub(kept);
        let mut surplus = foldhash::HashSet::default();
        for waiting in self.backlog.range(..older) {
            if now >= waiting.since + 2 * TOO_LONG && !self.spares.holds(waiting.receipt) {
                surplus.insert(waiting.receipt);
            }
        }
        let may_give_back =
            !surplus.is_empty() && self.source.redelivers() && !self.waits_for_registry();
        let Some(inbox) = self.source.inbox() else {
            return Ok(());
        };
        inbox.slow_down().await?;
        // A queue's only consumer keeps them, and so keeps their order.
        if may_give_back && inbox.has_other_consumers().await? {
            self.backlog
                .retain(|waiting| !surplus.contains(&waiting.receipt));
            self.give_back(&Vec::from_iter(surplus)).await;
        }
        Ok(())
    }
}
