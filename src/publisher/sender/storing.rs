//! What the sender writes to the state directory. No caller hears `held` or `dead` before its commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Sender;
use crate::error::Error;
use crate::outcome::Outcome;
use crate::publisher::lanes::{Caller, Origin, Pending};
use crate::publisher::trouble::{Outlook, Patience, Trouble};

/// How old the outbox's depths may be while nothing here has changed them.
const DEPTHS_LIFE: Duration = Duration::from_millis(100);

impl Sender {
    pub(super) async fn read_depths(&mut self, now: Instant) {
        if self.depths_read.is_some_and(|read| now < read + DEPTHS_LIFE) {
            return;
        }
        self.depths_read = Some(now);
        let depths = match self.store.depths().await {
            Ok(depths) => depths,
            Err(cause) => return tracing::error!("cannot read the outbox: {cause}"),
        };
        self.lanes.set_depths(&depths);
        self.status.held = self.lanes.held();
        self.status.held_elsewhere.clear();
        for (destination, depth) in depths.iter().filter_map(|lane| Some((lane.elsewhere.as_ref()?, lane.depth))) {
            match self.status.held_elsewhere.iter_mut().find(|(known, _)| known == destination) {
                Some((_, sum)) => *sum += depth,
                None => self.status.held_elsewhere.push((destination.clone(), depth)),
            }
        }
        metrics::gauge!("avropub_outbox_depth").set(depths.iter().map(|lane| lane.depth).sum::<u64>() as f64);
    }

    /// Counting takes longer the more there are, so it gets a hundredth of the time at most.
    pub(super) async fn measure_dead_letters(&mut self) {
        let began = Instant::now();
        if self.measured.1 <= began {
            self.store.measure_dead_letters().await;
            let earliest = began + 100 * began.elapsed();
            self.measured = (earliest, earliest + Duration::from_secs(5));
        }
    }

    /// Commits the dead letters and the removal of settled held messages.
    pub(super) async fn store_settled(&mut self) {
        if self.letters.is_empty() && self.released.is_empty() {
            return;
        }
        let (letters, slots): (Vec<_>, Vec<_>) = std::mem::take(&mut self.letters).into_iter().unzip();
        let (letters, released) = (Arc::new(letters), std::mem::take(&mut self.released));
        if !letters.is_empty() {
            self.measured.1 = self.measured.0;
        }
        let empties_outbox = !released.is_empty() && self.lanes.held() == 0;
        let failure = self.store.settle(Arc::clone(&letters), released).await.err();
        for (letter, slot) in letters.iter().zip(slots) {
            let outcome = failure.is_none().then(|| Outcome::dead(letter));
            outcome.iter().for_each(|_| self.events.dead_lettered(letter));
            slot.into_iter().for_each(|slot| self.tickets.settle(slot, outcome.clone(), failure.as_ref()));
        }
        self.depths_read = None;
        // What could not be removed would be read and sent again without end.
        if let Some(cause) = failure {
            self.read_depths(Instant::now()).await;
            let held: Vec<usize> = (0..self.lanes.0.len()).filter(|lane| self.lanes.0[*lane].held > 0).collect();
            held.into_iter().for_each(|lane| self.fail_lane(lane, &cause.to_string(), true));
        } else if empties_outbox {
            self.store.shrink().await;
        }
    }

    /// Moves to the outbox all the fresh messages of each lane in which one can wait no longer.
    pub(super) async fn hold_overdue(&mut self) {
        let now = Instant::now();
        let all_is_well =
            self.trouble.is_none() && self.hurry.is_none() && self.lanes.0.iter().all(|lane| lane.trouble.is_none());
        if self.tickets.is_empty() || (all_is_well && now < self.patience_checked + Duration::from_millis(20)) {
            return;
        }
        self.patience_checked = now;
        let causes: Vec<Option<Cause>> = (0..self.lanes.0.len()).map(|lane| self.cause_to_hold(lane, now)).collect();
        let mut overdue = Vec::new();
        // Those in flight are held too: they are older, and a resend would else put them last.
        for pending in self.window.messages.iter_mut().filter(|pending| causes[pending.lane].is_some()) {
            if let Some(caller) = pending.caller() {
                pending.origin = Origin::Abandoned;
                overdue.push((Caller { was_sent: true, ..caller }, pending.lane, pending.message.clone()));
            }
        }
        for (lane, _) in self.lanes.0.iter_mut().zip(&causes).filter(|(_, cause)| cause.is_some()) {
            let waiting = |pending: Pending| Some((pending.caller()?, pending.lane, pending.message));
            overdue.extend(lane.fresh.drain(..).filter_map(waiting));
        }
        if overdue.is_empty() {
            return;
        }
        overdue.sort_by_key(|(caller, ..)| caller.order);
        let (callers, messages): (Vec<_>, Vec<_>) = (overdue.into_iter())
            .map(|(caller, lane, message)| {
                ((caller, lane, message.id), crate::store::ToHold { message, must_keep: caller.was_sent })
            })
            .unzip();
        let held = self.store.hold(messages).await;
        let mut count = 0;
        for (Caller { slot, was_sent, .. }, lane, message_id) in callers {
            let Some(cause) = &causes[lane] else { continue };
            let failure = held.as_ref().map_or_else(Some, |holding| holding.full.as_ref().filter(|_| !was_sent));
            let outcome = failure.is_none().then(|| Outcome::Held { message_id, reason: Arc::clone(&cause.reason) });
            count += u64::from(failure.is_none());
            self.tickets.settle(slot, outcome, failure.or(cause.stop.as_ref()));
        }
        metrics::counter!("avropub_held_total").increment(count);
        self.depths_read = None;
        self.read_depths(now).await;
    }

    fn cause_to_hold(&mut self, index: usize, now: Instant) -> Option<Cause> {
        let circuit = self.breaker.circuit(now);
        let (lane, trouble) = (&self.lanes.0[index], self.trouble_of(index));
        let outlook = Outlook {
            trouble,
            circuit,
            is_connected: self.link.is_some(),
            is_behind_held: lane.held > 0,
            wait: self.settings.wait,
            send_retries: self.settings.send_retries,
        };
        // Told to hurry, a run still waits a moment for what is about to be confirmed.
        let is_stuck = self.is_past_grace(now)
            || trouble.is_some()
            || (lane.in_flight == 0 && (lane.held > 0 || self.settings.rate.is_some()));
        let is_late = |caller: Caller| {
            let is_hurried =
                matches!(caller.patience, Patience::Run) && self.hurry.is_some_and(|(last, _)| caller.order <= last);
            (is_hurried && is_stuck) || caller.patience.has_run_out(caller.accepted, &outlook, now)
        };
        // After a nack the link is sound, so the verdicts on the rest are moments away.
        let awaits_verdicts = self.trouble.is_none() && lane.trouble.is_some() && lane.in_flight > lane.held_in_flight;
        let in_flight = self.window.messages.iter().filter(|pending| pending.lane == index);
        if awaits_verdicts || !in_flight.chain(&lane.fresh).filter_map(Pending::caller).any(is_late) {
            return None;
        }
        let reason = trouble.map_or_else(
            || {
                if lane.held > 0 {
                    "earlier messages are still held"
                } else {
                    "there was no time left to wait for its confirm"
                }
                .into()
            },
            |trouble| Arc::clone(&trouble.reason),
        );
        Some(Cause { reason, stop: trouble.and_then(Trouble::stop) })
    }
}

/// Why a lane's fresh messages are held.
struct Cause {
    reason: Arc<str>,
    stop: Option<Error>,
}
