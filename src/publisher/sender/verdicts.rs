//! Acts on what the broker says of the messages in flight.

use std::time::Instant;

use super::Sender;
use crate::dead_letter::{DeadLetter, Stage};
use crate::outcome::Outcome;
use crate::publisher::lanes::{Lane, Origin, Pending};
use crate::transport::{Fault, FaultKind, Verdict};
use crate::value::Moment;

const NACKED: &str = "the broker did not take the message (a nack, as from a full queue)";

impl Sender {
    pub(super) fn take_verdicts(&mut self, verdicts: &mut Vec<Verdict>, result: Result<(), Fault>) {
        let (now, clock, silent_since) = (Instant::now(), Moment::now_micros(), self.window.heard_at);
        if result.is_err() {
            verdicts.extend(self.link.take().map(|link| link.abort()).unwrap_or_default());
        }
        let (latency, before) = (metrics::histogram!("avropub_delivery_latency_seconds"), self.status.confirmed);
        let (mut nacked, mut unknown) = (Vec::new(), Vec::new());
        for verdict in verdicts.drain(..) {
            let Some(mut pending) = self.window.pop(now) else { break };
            let lane = &mut self.lanes.0[pending.lane];
            lane.in_flight -= 1;
            lane.held_in_flight -= usize::from(matches!(pending.origin, Origin::Outbox(_)));
            if verdict != Verdict::Unknown {
                self.trouble = None;
                self.breaker.succeed();
            }
            match verdict {
                Verdict::Confirmed(queues) => {
                    lane.trouble = None;
                    latency.record((clock - pending.message.time).max(0) as f64 / 1e6);
                    self.confirm(&pending, queues);
                }
                Verdict::Refused(reason) | Verdict::Unroutable(reason) => {
                    lane.trouble = None;
                    metrics::counter!("avropub_dropped_total").increment(reason.starts_with("unroutable").into());
                    self.bury(pending, reason);
                }
                Verdict::Nacked => nacked.push(pending),
                Verdict::Unknown => {
                    if let Origin::Caller(caller) = &mut pending.origin {
                        caller.was_sent = true;
                    }
                    unknown.push(pending);
                }
            }
        }
        metrics::counter!("avropub_delivered_total").increment(self.status.confirmed - before);
        nacked.iter().for_each(|pending| self.fail_lane(pending.lane, NACKED, false));
        if let Err(fault) = result {
            self.blame(&fault, &mut unknown, silent_since);
            self.lanes.0.iter_mut().for_each(Lane::unload);
        }
        self.lanes.put_back(nacked);
        self.lanes.put_back(unknown);
    }

    fn confirm(&mut self, pending: &Pending, queues: Option<u32>) {
        self.window.clear(&pending.message);
        match pending.origin {
            Origin::Caller(caller) => self.tickets.settle(
                caller.slot,
                Some(Outcome::Confirmed { message_id: pending.message.id, queues }),
                None,
            ),
            Origin::Outbox(id) => {
                self.release(pending.lane, id);
                self.flushed.confirmed += 1;
            }
            Origin::Abandoned => return,
        }
        self.status.confirmed += 1;
    }

    /// The held message is settled, and leaves the outbox with the next commit.
    fn release(&mut self, lane: usize, id: i64) {
        self.released.push(id);
        self.lanes.0[lane].held = self.lanes.0[lane].held.saturating_sub(1);
    }

    fn bury(&mut self, pending: Pending, reason: String) {
        let slot = match pending.origin {
            Origin::Caller(caller) => Some(caller.slot),
            Origin::Outbox(id) => {
                self.release(pending.lane, id);
                self.flushed.dead += 1;
                self.status.dead_from_outbox += 1;
                None
            }
            Origin::Abandoned => return,
        };
        self.letters.push((DeadLetter::of_message(pending.message, Stage::Send, reason), slot));
    }

    /// Only a fault of the broker counts against it. One that a message caused is traced to that message.
    fn blame(&mut self, fault: &Fault, unconfirmed: &mut Vec<Pending>, since: Instant) {
        let is_about_content = fault.kind == FaultKind::BadMessage;
        if !is_about_content && fault.kind != FaultKind::BadName || unconfirmed.is_empty() {
            self.fail(fault, since);
        } else if !self.window.suspect(unconfirmed, is_about_content) {
            tracing::debug!("{}; looking for the message at fault", fault.reason);
        } else if is_about_content {
            unconfirmed.drain(..).for_each(|pending| self.bury(pending, fault.reason.clone()));
        } else {
            self.fail_lane(unconfirmed[0].lane, &fault.reason, true);
        }
    }
}
