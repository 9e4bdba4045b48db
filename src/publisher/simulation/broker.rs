//! A fake link, with the broker at its far end.

use std::collections::{HashSet, VecDeque};

use super::ledger::Ledger;
use super::schedule::{Condition, Fate};
use crate::transport::{Fault, FaultKind, LinkState, Verdict};

pub type Conditions = HashSet<Condition>;

pub fn connect(conditions: &Conditions) -> Result<Link, Fault> {
    if conditions.contains(&Condition::BrokerDown) {
        Err(FaultKind::Unavailable.because("connection refused"))
    } else if conditions.contains(&Condition::LoginRefused) {
        Err(FaultKind::Denied.because("the login was refused"))
    } else {
        Ok(Link::default())
    }
}

#[derive(Default)]
pub struct Link {
    /// The records that have been sent and whose verdicts the sender has not been given, oldest
    /// first.
    unsettled: VecDeque<usize>,
    /// The verdicts on the oldest of those, which are on their way back.
    verdicts: VecDeque<Verdict>,
    fault: Option<Fault>,
    /// Bytes have gone missing, so nothing more gets through.
    is_silent: bool,
}

impl Link {
    pub fn send(&mut self, record: usize) {
        self.unsettled.push_back(record);
    }

    pub fn state(&self, conditions: &Conditions) -> LinkState {
        if self.fault.is_some() {
            LinkState::Closed
        } else if conditions.contains(&Condition::Alarm) {
            LinkState::Blocked
        } else {
            LinkState::Ready
        }
    }

    /// The verdicts that were on their way are lost.
    pub fn cut(&mut self) {
        self.close(FaultKind::Unavailable.because("the connection was reset"));
    }

    fn close(&mut self, fault: Fault) {
        self.verdicts.clear();
        self.fault.get_or_insert(fault);
    }

    /// The broker takes up to `most` messages off the wire. Returns whether it took any.
    pub fn broker_reads(
        &mut self,
        most: usize,
        conditions: &Conditions,
        ledger: &mut Ledger,
    ) -> bool {
        if conditions.contains(&Condition::BrokerDown) {
            self.cut();
        }
        self.is_silent |= conditions.contains(&Condition::BlackHole);
        if self.is_silent || self.state(conditions) != LinkState::Ready {
            return false;
        }
        let unread: Vec<usize> = self
            .unsettled
            .iter()
            .skip(self.verdicts.len())
            .take(most)
            .copied()
            .collect();
        for &number in &unread {
            let record = ledger.entries[number].record;
            let verdict = if conditions.contains(&Condition::ExchangeMissing(record.lane)) {
                self.close(FaultKind::BadName.because("no such exchange"));
                break;
            } else if record.fate == Fate::Poisonous {
                self.close(FaultKind::BadMessage.because("a message is too large"));
                break;
            } else if record.fate == Fate::Unroutable {
                Verdict::Unroutable("no queue is bound".into())
            } else if conditions.contains(&Condition::QueueFull(record.lane)) {
                ledger.nacked(number);
                Verdict::Nacked
            } else {
                ledger.arrived(number);
                Verdict::Confirmed(None)
            };
            self.verdicts.push_back(verdict);
        }
        !unread.is_empty()
    }

    /// Up to `most` verdicts arrive. As on a real link, a fault is only reported if a message is in
    /// flight.
    pub fn receive(&mut self, most: usize) -> Result<Vec<Verdict>, Fault> {
        if let Some(fault) = &self.fault
            && !self.unsettled.is_empty()
        {
            return Err(fault.clone());
        }
        let count = most.min(self.verdicts.len());
        self.unsettled.drain(..count);
        Ok(self.verdicts.drain(..count).collect())
    }

    /// The sender will never hear of what is still unsettled.
    pub fn lose(self, ledger: &mut Ledger) {
        self.unsettled
            .into_iter()
            .for_each(|record| ledger.excuse(record));
    }
}
