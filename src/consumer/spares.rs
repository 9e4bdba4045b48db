//! Spare copies of the messages that a quorum queue might delete.
//!
//! A quorum queue counts each time that a message goes back to it, for whatever reason, and deletes
//! the message at its delivery limit. That limit may be as low as 1, a policy can set it, and a
//! client cannot ask for it. Nor can a process act when it is killed. So a message that has been
//! counted is copied to the dead-letter store as soon as it arrives, and the copy is removed once
//! the message has been dealt with.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::Consumer;
use super::fingerprint::Fingerprint;
use super::ledger::Receipt;
use super::taken::received_letter;
use crate::model::dead_letter::{CauseKind, DeadLetter, Payload, Stage};
use crate::model::message::Message;
use crate::store::Store;
use crate::support::message_id::MessageId;
use crate::transport::Incoming;

const REASON: &str = "a spare copy of a message that went back to its quorum queue, in case the \
                      queue's delivery limit deletes it; it is removed when the message is handled \
                      with this state directory";

pub(super) struct Spares {
    consumer: Consumer,
    queue: String,
    /// Tells this queue's copies from those of the same message in another queue.
    seed: u64,
    /// The ids in the store of the copies of the messages that are in the ledger.
    held: HashMap<Receipt, MessageId>,
    held_ids: HashSet<MessageId>,
    unsaved: Vec<DeadLetter>,
    /// The copies of the messages that have gone back to the queue.
    left_behind: HashSet<MessageId>,
}

impl Spares {
    pub fn new(consumer: &Consumer, queue: &str) -> Spares {
        let seed = xxh3_64(format!("{}\0{queue}", consumer.config.destination(None)).as_bytes());
        Spares {
            consumer: consumer.clone(),
            queue: queue.to_owned(),
            seed,
            held: HashMap::default(),
            held_ids: HashSet::default(),
            unsaved: Vec::new(),
            left_behind: HashSet::default(),
        }
    }

    /// The oldest copy that an earlier run left for this queue.
    pub async fn find_earlier(&self) -> Option<Message> {
        if self.consumer.config.uses_local_bus() || !Store::exists(&self.consumer.config).await {
            return None;
        }
        let found = async { self.consumer.store().await?.first_spare(&self.queue).await };
        match found.await {
            Ok(Some(DeadLetter {
                payload: Payload::Message(message),
                ..
            })) => Some(message),
            Ok(_) => None,
            Err(cause) => {
                tracing::warn!(
                    "cannot look for spare copies of messages of {}: {cause}",
                    self.queue
                );
                None
            }
        }
    }

    pub fn holds(&self, receipt: Receipt) -> bool {
        self.held.contains_key(&receipt)
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn left_behind(&self) -> usize {
        self.left_behind.len()
    }

    /// Makes a copy, which [`save`](Spares::save) stores. Every run gives the same message's copy
    /// the same id.
    pub fn add(&mut self, receipt: Receipt, fingerprint: Fingerprint, incoming: &Incoming) {
        if self.holds(receipt) {
            return;
        }
        let digest = xxh3_128_with_seed(&fingerprint.digest.to_be_bytes(), self.seed);
        let mut id = MessageId(digest.to_be_bytes()).nth(0);
        // Messages that are alike in every way each need a copy of their own.
        while !self.held_ids.insert(id) {
            id = id.nth(0);
        }
        self.held.insert(receipt, id);
        self.left_behind.remove(&id);
        let message = Message {
            id,
            ..incoming.message.clone()
        };
        let letter = received_letter(
            incoming.id.clone(),
            message,
            &self.queue,
            Stage::Handle,
            REASON.to_owned(),
        );
        self.unsaved.push(letter.because(CauseKind::Spare));
    }

    /// Stores the new copies. A failure does not stop the consumer: that would give the messages
    /// back, and handling them is safer.
    pub async fn save(&mut self) {
        if self.unsaved.is_empty() {
            return;
        }
        let letters = std::mem::take(&mut self.unsaved);
        let count = letters.len();
        let saving = async { self.consumer.store().await?.keep_spares(letters).await };
        if let Err(cause) = saving.await {
            tracing::error!(
                "cannot keep spare copies of {count} message(s), which {} may delete if they go \
                 back again: {cause}",
                self.queue
            );
        }
    }

    /// Removes the copies of messages that have been dealt with.
    pub async fn remove(&mut self, receipts: &[Receipt]) {
        if self.held.is_empty() {
            return;
        }
        let ids: Vec<MessageId> = receipts
            .iter()
            .filter_map(|receipt| self.release(*receipt))
            .collect();
        if ids.is_empty() {
            return;
        }
        let removing = async { self.consumer.store().await?.remove_spares(ids).await };
        if let Err(cause) = removing.await {
            tracing::warn!(
                "cannot remove the spare copies of handled messages of {}: {cause}",
                self.queue
            );
        }
    }

    /// The message goes back to its queue, so its copy stays in the store.
    pub fn leave(&mut self, receipt: Receipt) {
        if let Some(id) = self.release(receipt) {
            self.left_behind.insert(id);
        }
    }

    pub fn leave_all(&mut self) {
        self.held.clear();
        self.left_behind.extend(self.held_ids.drain());
    }

    fn release(&mut self, receipt: Receipt) -> Option<MessageId> {
        let id = self.held.remove(&receipt)?;
        self.held_ids.remove(&id);
        Some(id)
    }
}
