//! How each event changes the sender's state.

use std::time::Instant;

use tokio::sync::oneshot;

use super::Sender;
use super::lanes::{Caller, Fresh, Origin, Pending};
use super::protocol::{Command, Event, Terms};
use super::settled::{Settled, closed};
use super::window::InFlight;
use crate::error::{Result, error};
use crate::model::dead_letter::{CauseKind, DeadLetter, Stage};
use crate::model::outcome::Outcome;
use crate::pipeline::Encoded;
use crate::publisher::TroubleKind;
use crate::store::HeldPage;
use crate::transport::{Fault, FaultKind, Verdict};
use crate::value::Moment;

impl Sender {
    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Command(command) => self.obey(command, now),
            Event::Connected(Ok(())) => self.connection.connected(self.lanes.has_work()),
            Event::Connected(Err(fault)) => self.connection.failed_to_connect(fault, now),
            Event::LinkChanged(link) => self.connection.link_changed(link),
            Event::Verdicts(verdicts) => {
                let unknown = self.take_verdicts(verdicts, now);
                self.put_back(unknown);
            }
            Event::LinkLost { fault, verdicts } => self.lose_link(fault, verdicts, now),
            Event::Committed(result) => {
                self.tally.dead += self.storage.committed(result, &mut self.tickets, now);
            }
            Event::Counted(Ok(depths)) => {
                let has_shrunk = self.lanes.set_depths(&depths);
                self.storage
                    .counted(has_shrunk || self.lanes.held() == 0, now);
                self.tally.set_depths(&depths, &self.events.labels);
            }
            Event::Counted(Err(error)) => self.storage.failed_to_count(error, now),
            Event::Held(result) => {
                self.holder
                    .finish(result, &mut self.lanes, &mut self.window, &mut self.tickets);
                self.storage.forget_count();
            }
            Event::Loaded(result) => self.take_page(result, now),
            Event::LockLost => {
                self.lanes.unload();
                self.storage.forget_count();
            }
        }
        self.tally.report(&mut self.lanes, &self.events.labels);
        if self
            .lanes
            .iter()
            .any(|lane| self.trouble_of(lane).is_some())
        {
            self.holder.check_soon();
        }
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Publish {
                records,
                terms,
                reply,
            } => self.accept(records, terms, reply, now),
            Command::Connect { reply } => {
                self.storage.forget_count();
                self.waiters.add_connect(reply);
            }
            Command::Flush { wait, reply } => {
                self.storage.forget_count();
                self.waiters.add_flush(wait, reply, now);
            }
            Command::Hurry(run) => self.holder.hurry(run, now),
            Command::Withdraw(run) => self.give_back(|terms| terms.run == Some(run)),
            Command::Forget(run) => self.holder.forget(run),
            Command::Close { reply } => {
                self.give_back(|terms| terms.patience.is_endless());
                self.waiters.add_close(reply, now);
            }
        }
    }

    /// Leaves the messages whose terms are picked with no outcome. One that is in flight may still
    /// arrive, but it is never sent again.
    fn give_back(&mut self, is_picked: impl Fn(Terms) -> bool) {
        let error = closed();
        for lane in self.lanes.iter_mut() {
            for fresh in lane.take_fresh(&is_picked) {
                self.tickets.refuse(fresh.caller.slot, &error);
            }
        }
        for position in 0..self.window.len() {
            let pending = self.window.pending_mut(position);
            if let Origin::Caller(caller) = pending.origin
                && is_picked(caller.terms)
            {
                pending.origin = Origin::Abandoned;
                self.tickets.refuse(caller.slot, &error);
            }
        }
    }

    fn accept(
        &mut self,
        records: Vec<Encoded>,
        terms: Terms,
        reply: oneshot::Sender<Settled>,
        now: Instant,
    ) {
        // Another process may have held messages since the last count, and this call must not
        // overtake them. A run has the outbox counted when it connects.
        if terms.run.is_none() {
            self.storage.forget_count();
        }
        let refusal = if self.is_closing() {
            Some(closed())
        } else {
            self.holder.refusal_for(terms).cloned()
        };
        for (slot, record) in self.tickets.issue(records.len(), reply).zip(records) {
            if let Some(error) = &refusal {
                self.tickets.refuse(slot, error);
                continue;
            }
            match record {
                Encoded::Skipped(skip) => {
                    self.tally.unreported_skips += 1;
                    self.tickets.settle(slot, Outcome::Skipped(skip));
                }
                Encoded::Invalid(letter) => self.storage.add_letter(*letter, Some(slot)),
                Encoded::Message(message) => {
                    self.tally.accepted += 1;
                    let caller = Caller {
                        slot,
                        terms,
                        accepted: now,
                        sequence: self.tally.accepted,
                        was_sent: false,
                    };
                    let lane = self.lanes.find(&message.route.key, message.priority());
                    let lane = &mut self.lanes[lane];
                    lane.unreported.accepted += 1;
                    lane.add_fresh(Fresh { message, caller });
                }
            }
        }
    }

    /// Acts on the verdicts on the oldest messages in flight. Returns those that may or may not
    /// have arrived.
    fn take_verdicts(&mut self, verdicts: Vec<Verdict>, now: Instant) -> Vec<Pending> {
        let latency = metrics::histogram!("avropub_delivery_latency_seconds");
        let wall_clock = Moment::now_micros();
        let mut unknown = Vec::new();
        for verdict in verdicts {
            let Some(InFlight {
                pending, is_probe, ..
            }) = self.window.pop(now)
            else {
                break;
            };
            let lane = &mut self.lanes[pending.lane];
            lane.end_sending(pending.origin);
            if verdict != Verdict::Unknown {
                self.connection.broker_answered();
            }
            match verdict {
                Verdict::Confirmed(queues) => {
                    lane.succeed(is_probe);
                    latency.record((wall_clock - pending.message.time).max(0) as f64 / 1e6);
                    self.confirm(&pending, queues);
                    if let Some(confirmed) = &mut self.confirmed {
                        confirmed.push(pending.message);
                    }
                }
                Verdict::Unroutable(reason) => {
                    lane.succeed(is_probe);
                    lane.unreported.unroutable += 1;
                    self.bury(pending, CauseKind::Unroutable, reason);
                }
                Verdict::Refused(reason) => {
                    lane.succeed(is_probe);
                    self.bury(pending, CauseKind::Rejected, reason);
                }
                Verdict::Nacked => {
                    // The rest of a window that is nacked is the same failure.
                    if is_probe || lane.health().is_good() {
                        let error = error!(
                            Broker,
                            "the broker did not take the message (a nack, as from a full queue)"
                        );
                        lane.fail(
                            TroubleKind::Nack,
                            error,
                            &pending.message,
                            now,
                            &self.events,
                        );
                    }
                    lane.put_back(pending);
                }
                Verdict::Unknown => unknown.push(pending),
            }
        }
        unknown
    }

    fn confirm(&mut self, pending: &Pending, queues: Option<u32>) {
        self.suspects.clear(pending.message.body.len());
        match pending.origin {
            Origin::Caller(caller) => {
                self.tickets.settle(
                    caller.slot,
                    Outcome::Confirmed {
                        message_id: pending.message.id(),
                        queues,
                    },
                );
            }
            Origin::Outbox(row) => {
                self.release(pending.lane, row);
                self.tally.flushed.confirmed += 1;
            }
            Origin::Abandoned => return,
        }
        self.lanes[pending.lane].unreported.confirmed += 1;
    }

    /// Makes a dead letter of a message that the broker will never take.
    fn bury(&mut self, pending: Pending, cause: CauseKind, reason: String) {
        let caller = match pending.origin {
            Origin::Caller(caller) => Some(caller.slot),
            Origin::Outbox(row) => {
                self.release(pending.lane, row);
                self.tally.count_dead_from_outbox(1);
                None
            }
            Origin::Abandoned => return,
        };
        let letter = DeadLetter::of_message(pending.message, Stage::Send, reason).because(cause);
        self.storage.add_letter(letter, caller);
    }

    fn release(&mut self, lane: usize, row: i64) {
        self.storage.release(row);
        self.lanes[lane].remove_held(1);
    }

    /// Newest first, so that each goes to the front of its lane.
    fn put_back(&mut self, unconfirmed: Vec<Pending>) {
        for pending in unconfirmed.into_iter().rev() {
            self.lanes[pending.lane].put_back(pending);
        }
    }

    /// Only a fault of the broker counts against the broker. One that a message caused is traced to
    /// that message.
    fn lose_link(&mut self, fault: Fault, mut verdicts: Vec<Verdict>, now: Instant) {
        let silent_since = self.window.silent_since(now);
        verdicts.resize(self.window.len(), Verdict::Unknown);
        let mut unconfirmed = self.take_verdicts(verdicts, now);
        self.connection.disconnected();
        // Without a link, the outbox is left to any other process that has one.
        self.lanes.unload();

        let is_about_a_message = matches!(fault.kind, FaultKind::BadMessage | FaultKind::BadName);
        if !is_about_a_message || unconfirmed.is_empty() {
            self.connection.broker_failed(fault, silent_since, now);
            return self.put_back(unconfirmed);
        }
        self.connection.broker_answered();
        let sizes: Vec<usize> = unconfirmed
            .iter()
            .map(|pending| pending.message.body.len())
            .collect();
        if !self.suspects.narrow_down(fault.kind, &sizes) {
            tracing::debug!("{}; looking for the message at fault", fault.reason);
            return self.put_back(unconfirmed);
        }
        let culprit = unconfirmed.remove(0);
        if fault.kind == FaultKind::BadMessage {
            self.bury(culprit, CauseKind::Rejected, fault.reason);
        } else {
            let lane = &mut self.lanes[culprit.lane];
            let kind = TroubleKind::Destination;
            lane.fail(kind, fault.into(), &culprit.message, now, &self.events);
            lane.put_back(culprit);
        }
    }

    fn take_page(&mut self, result: Result<Option<HeldPage>>, now: Instant) {
        let page = match result {
            Ok(Some(page)) => page,
            Ok(None) => return self.storage.found_locked(now),
            Err(error) => return self.storage.failed_to_load(error, now),
        };
        self.storage.loaded();
        let lane = &mut self.lanes[self.loading];
        if page.messages.is_empty() && page.damaged == 0 {
            return lane.reach_end_of_outbox();
        }
        lane.add_loaded(page.messages);
        lane.remove_held(page.damaged);
        self.tally.count_dead_from_outbox(page.damaged);
        self.tally.dead += page.damaged;
    }
}
