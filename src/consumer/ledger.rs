//! The messages that have been taken and not yet acknowledged, through lost connections. Time is
//! passed in.
//!
//! A delivery tag dies with its channel, and the broker closes the channel of a handler that is
//! slower than its `consumer_timeout`. Such a message would be handled for ever. So the ledger
//! remembers it, and when it is delivered again, the new tag stands in for the old one.

use std::time::Instant;

use foldhash::HashMap;

use super::fingerprint::Fingerprint;

/// Messages that went to another consumer never come back, so only this many are waited for.
const MOST_OWED: usize = 65_536;

/// Names a message for as long as it is in the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Receipt(u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// It can be acknowledged by this tag.
    Delivered(u64),
    /// Its connection is gone, and the broker will deliver it again.
    Lost,
    /// It is lost, and has been dealt with since this time. Its redelivery only needs to be
    /// acknowledged.
    Owed(Instant),
    /// Its connection is gone, and it will not come again, as in a stream.
    Final,
}

struct Entry {
    fingerprint: Fingerprint,
    standing: Standing,
}

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    New(Receipt),
    /// It is the redelivery of a message that is still being handled.
    InHand(Receipt),
    /// It is the redelivery of a message that has been dealt with.
    Done(Receipt),
}

#[derive(Default)]
pub(super) struct Ledger {
    last_receipt: u64,
    entries: HashMap<Receipt, Entry>,
    /// The entries that are lost or owed.
    awaited: HashMap<Fingerprint, Vec<Receipt>>,
    awaited_count: usize,
    owed_count: usize,
    /// Whether any of the owed messages may have no id.
    owes_nameless: bool,
}

impl Ledger {
    /// Enters a delivery, or matches it to the lost message that it repeats.
    pub fn admit(&mut self, tag: u64, fingerprint: Fingerprint, redelivered: bool) -> Admission {
        if !redelivered && self.owes_nameless {
            // Returned messages come before new ones, so those went to another consumer. One that
            // looks the same and comes later would be a different message.
            self.forget_owed(|fingerprint| !fingerprint.has_id);
            self.owes_nameless = false;
        }
        let entry = Entry {
            fingerprint,
            standing: Standing::Delivered(tag),
        };
        let Some(receipt) = self.find_awaited(fingerprint, redelivered) else {
            self.last_receipt += 1;
            let receipt = Receipt(self.last_receipt);
            self.entries.insert(receipt, entry);
            return Admission::New(receipt);
        };
        let was_done = matches!(self.remove(receipt), Some(Standing::Owed(_)));
        self.entries.insert(receipt, entry);
        if was_done {
            Admission::Done(receipt)
        } else {
            Admission::InHand(receipt)
        }
    }

    /// The entry that a delivery is the redelivery of, if there is one.
    fn find_awaited(&self, fingerprint: Fingerprint, redelivered: bool) -> Option<Receipt> {
        if !redelivered {
            return None;
        }
        self.awaited.get(&fingerprint)?.first().copied()
    }

    /// `None` once it is settled.
    pub fn standing(&self, receipt: Receipt) -> Option<Standing> {
        self.entries.get(&receipt).map(|entry| entry.standing)
    }

    /// Forgets a message. If it comes again, it is a new one.
    pub fn remove(&mut self, receipt: Receipt) -> Option<Standing> {
        let entry = self.entries.remove(&receipt)?;
        if let Standing::Owed(_) = entry.standing {
            self.owed_count -= 1;
        }
        if let Standing::Lost | Standing::Owed(_) = entry.standing
            && let Some(alike) = self.awaited.get_mut(&entry.fingerprint)
        {
            self.awaited_count -= 1;
            alike.retain(|other| *other != receipt);
            if alike.is_empty() {
                self.awaited.remove(&entry.fingerprint);
            }
        }
        Some(entry.standing)
    }

    /// Notes that a lost message has been dealt with.
    pub fn owe(&mut self, receipt: Receipt, now: Instant) {
        if self.owed_count >= MOST_OWED {
            self.forget_owed(|_| true);
        }
        if let Some(entry) = self.entries.get_mut(&receipt)
            && entry.standing == Standing::Lost
        {
            entry.standing = Standing::Owed(now);
            self.owed_count += 1;
            self.owes_nameless |= !entry.fingerprint.has_id;
        }
    }

    fn forget_owed(&mut self, is_picked: impl Fn(Fingerprint) -> bool) {
        let mut picked = Vec::new();
        for (receipt, entry) in &self.entries {
            if matches!(entry.standing, Standing::Owed(_)) && is_picked(entry.fingerprint) {
                picked.push(*receipt);
            }
        }
        for receipt in picked {
            self.remove(receipt);
        }
    }

    /// Every tag is void. `redelivers` says whether the broker will deliver those messages again.
    pub fn lose_connection(&mut self, redelivers: bool) {
        for (receipt, entry) in &mut self.entries {
            match entry.standing {
                Standing::Delivered(_) if redelivers => {
                    entry.standing = Standing::Lost;
                    self.awaited
                        .entry(entry.fingerprint)
                        .or_default()
                        .push(*receipt);
                    self.awaited_count += 1;
                }
                Standing::Delivered(_) => entry.standing = Standing::Final,
                _ => {}
            }
        }
    }

    /// How many messages are not dealt with yet.
    pub fn unfinished(&self) -> usize {
        self.entries.len() - self.owed_count
    }

    /// How many redeliveries are expected.
    pub fn awaited(&self) -> usize {
        self.awaited_count
    }

    /// Whether any message depends on the present connection.
    pub fn has_tags(&self) -> bool {
        self.entries
            .values()
            .any(|entry| matches!(entry.standing, Standing::Delivered(_)))
    }

    /// How many messages became owed at `time` or later.
    pub fn owed_since(&self, time: Instant) -> usize {
        self.entries
            .values()
            .filter(|entry| matches!(entry.standing, Standing::Owed(since) if since >= time))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMED: Fingerprint = Fingerprint {
        digest: 1,
        has_id: true,
    };
    const NAMELESS: Fingerprint = Fingerprint {
        digest: 2,
        has_id: false,
    };

    fn take(ledger: &mut Ledger, tag: u64, fingerprint: Fingerprint) -> Receipt {
        match ledger.admit(tag, fingerprint, false) {
            Admission::New(receipt) => receipt,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_redelivery_stands_in_for_a_message_that_is_in_hand_or_done() {
        let mut ledger = Ledger::default();
        let receipt = take(&mut ledger, 1, NAMED);
        ledger.lose_connection(true);
        assert_eq!(ledger.admit(5, NAMED, true), Admission::InHand(receipt));
        assert_eq!(ledger.standing(receipt), Some(Standing::Delivered(5)));

        ledger.lose_connection(true);
        ledger.owe(receipt, Instant::now());
        assert_eq!((ledger.unfinished(), ledger.awaited()), (0, 1));
        assert_eq!(ledger.admit(9, NAMED, true), Admission::Done(receipt));
        assert_eq!(ledger.awaited(), 0);
    }

    #[test]
    fn a_lost_message_excuses_only_one_redelivery_and_no_first_delivery() {
        let mut ledger = Ledger::default();
        let receipt = take(&mut ledger, 1, NAMED);
        ledger.lose_connection(true);
        ledger.owe(receipt, Instant::now());
        take(&mut ledger, 1, NAMED);
        assert_eq!(ledger.admit(2, NAMED, true), Admission::Done(receipt));
        assert!(matches!(ledger.admit(3, NAMED, true), Admission::New(_)));
    }

    #[test]
    fn a_message_with_no_id_is_not_waited_for_once_new_ones_come() {
        let mut ledger = Ledger::default();
        let receipt = take(&mut ledger, 1, NAMELESS);
        ledger.lose_connection(true);
        ledger.owe(receipt, Instant::now());
        take(&mut ledger, 1, NAMED);
        assert!(matches!(ledger.admit(2, NAMELESS, true), Admission::New(_)));
    }

    #[test]
    fn nothing_is_awaited_from_a_stream() {
        let mut ledger = Ledger::default();
        let receipt = take(&mut ledger, 1, NAMED);
        ledger.lose_connection(false);
        assert_eq!(
            (ledger.standing(receipt), ledger.awaited()),
            (Some(Standing::Final), 0)
        );
    }
}
