//! Decodes the messages that a receiver has taken, and stores those that cannot be decoded.

use std::pin::Pin;

use super::{Batch, End, Receiver, Waiting};
use crate::consumer::decoding::{Attempted, Undecodable};
use crate::consumer::taken::Taken;
use crate::error::Result;
use crate::model::dead_letter::Stage;

impl Receiver {
    /// Decodes the canary, or else the backlog as far as a message that must wait. `None` if there
    /// is nothing to report.
    pub(super) async fn decode_waiting<W>(
        &mut self,
        most: usize,
        mut until: Pin<&mut impl Future<Output = W>>,
    ) -> Option<Batch<W>> {
        if let Some(canary) = &self.canary {
            match race(self.decoding.is_ready_for(canary), until).await {
                Ok(true) => self.canary = None,
                Ok(false) => {}
                Err(reason) => return Some(Batch::nothing(End::Interrupted(reason))),
            }
            return None;
        }

        let mut batch = Batch::nothing(End::Report);
        let mut undecodable = Vec::new();
        while batch.messages.len() + undecodable.len() < most
            && self.decoding.paused_until().is_none()
        {
            let Some(next) = self.backlog.front() else {
                break;
            };
            let decoding = self.decoding.decode(&next.incoming.message);
            let decoded = match race(decoding, until.as_mut()).await {
                Ok(Attempted::Decoded(decoded)) => Ok(decoded),
                Ok(Attempted::Undecodable(reason)) => Err(reason),
                Ok(Attempted::Postponed) => break,
                Err(reason) => {
                    batch.end = End::Interrupted(reason);
                    break;
                }
            };
            let Some(Waiting {
                receipt, incoming, ..
            }) = self.backlog.pop_front()
            else {
                break;
            };
            let is_dead = decoded.is_err() && self.decoding.undecodable == Undecodable::DeadLetter;
            let taken = Taken {
                id: incoming.id,
                message: incoming.message,
                decoded,
                redelivered: incoming.redelivered,
                receipt,
            };
            if is_dead {
                undecodable.push(taken);
            } else {
                batch.messages.push(taken);
            }
        }

        let dead = undecodable.len();
        match self.store_undecodable(undecodable).await {
            Ok(()) => batch.dead = dead,
            Err(cause) => batch.failure = Some(cause),
        }
        if batch.count() == 0 && batch.failure.is_none() && matches!(batch.end, End::Report) {
            return None;
        }
        Some(batch)
    }

    /// Stores dead letters, and only then acknowledges their messages.
    async fn store_undecodable(&mut self, messages: Vec<Taken>) -> Result<()> {
        if messages.is_empty() {
            return Ok(());
        }
        let mut receipts = Vec::new();
        let mut letters = Vec::new();
        for taken in messages {
            let reason = taken.decoded.clone().err().unwrap_or_default();
            receipts.push(taken.receipt);
            letters.push(taken.into_dead_letter(self.queue(), Stage::Decode, reason));
        }
        self.consumer.store_dead_letters(letters).await?;
        self.ack(&receipts).await;
        Ok(())
    }
}

/// Runs `work` until it or `until` completes. The error is what `until` gave.
async fn race<T, W>(
    work: impl Future<Output = T>,
    until: Pin<&mut impl Future<Output = W>>,
) -> Result<T, W> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        reason = until => Err(reason),
    }
}
