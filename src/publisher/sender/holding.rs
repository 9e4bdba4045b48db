//! Moves callers' messages to the outbox when they can wait no longer, and then answers those
//! callers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::lanes::{Caller, Lanes, Origin};
use super::patience::Outlook;
use super::protocol::{Action, RunId, Terms};
use super::tickets::Tickets;
use super::window::Window;
use crate::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::store::{Holding, ToHold};
use crate::support::message_id::MessageId;

/// How often the waiting messages are checked while nothing goes wrong. Looking often is simpler
/// than a timer for each.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Why the messages of one lane are held.
struct Reason {
    text: Arc<str>,
    /// Set if the callers should stop, because waiting will not help.
    stop: Option<Error>,
}

/// A lane in which a message can wait no longer.
pub(super) struct OverdueLane {
    index: usize,
    reason: Arc<Reason>,
}

/// A message that the store is writing.
struct BeingHeld {
    id: MessageId,
    lane: usize,
    caller: Caller,
    /// Its position in the window, if it is in flight.
    position: Option<usize>,
    reason: Arc<Reason>,
}

#[derive(Default)]
struct RunState {
    stopping_since: Option<Instant>,
    /// Why one of its messages could not be stored.
    refusal: Option<Error>,
}

#[derive(Default)]
pub(super) struct Holder {
    checked_at: Option<Instant>,
    runs: HashMap<RunId, RunState>,
    being_held: Vec<BeingHeld>,
}

impl Holder {
    pub fn hurry(&mut self, run: RunId, now: Instant) {
        self.runs
            .entry(run)
            .or_default()
            .stopping_since
            .get_or_insert(now);
    }

    pub fn forget(&mut self, run: RunId) {
        self.runs.remove(&run);
    }

    /// Once a message of a file has been refused, so are the later ones. They would otherwise
    /// overtake it, as the next run goes on from the refused one. A pipe has no next run, so as
    /// much of it is kept as can be.
    pub fn refusal_for(&self, terms: Terms) -> Option<&Error> {
        if terms.is_only_copy {
            return None;
        }
        self.runs.get(&terms.run?)?.refusal.as_ref()
    }

    pub fn check_soon(&mut self) {
        self.checked_at = None;
    }

    /// Returns whether it is time to look for overdue messages, and if so, starts a new interval.
    pub fn start_check(&mut self, now: Instant) -> bool {
        let is_due = self
            .checked_at
            .is_none_or(|time| now.duration_since(time) >= CHECK_INTERVAL);
        if is_due {
            self.checked_at = Some(now);
        }
        is_due
    }

    /// Finds out whether any of the `callers` of the lane at `index` can wait no longer.
    pub fn check_lane(
        &self,
        index: usize,
        mut callers: impl Iterator<Item = Caller>,
        outlook: &Outlook<'_>,
        closing_since: Option<Instant>,
        now: Instant,
    ) -> Option<OverdueLane> {
        let is_overdue = callers.any(|caller| {
            let run = caller.terms.run.and_then(|run| self.runs.get(&run));
            let stopping_since = run.and_then(|run| run.stopping_since).or(closing_since);
            outlook.must_hold(caller.terms.patience, caller.accepted, stopping_since, now)
        });
        if !is_overdue {
            return None;
        }
        let reason = match outlook.trouble {
            Some(trouble) => Reason {
                text: Arc::clone(&trouble.reason),
                stop: trouble.stop(),
            },
            None if outlook.is_behind_held => Reason {
                text: "earlier messages are still held".into(),
                stop: None,
            },
            None => Reason {
                text: "there was no time left to wait for its confirm".into(),
                stop: None,
            },
        };
        Some(OverdueLane {
            index,
            reason: Arc::new(reason),
        })
    }

    /// Holds every caller's message in the overdue lanes, so that none can overtake another. That
    /// includes those in flight: they are the oldest, and if they had to be sent again they would
    /// otherwise come last. Messages with endless patience stay, and keep their own order.
    pub fn start(&mut self, overdue: &[OverdueLane], lanes: &mut Lanes, window: &Window) -> Action {
        let may_hold = |terms: Terms| !terms.patience.is_endless();
        let mut messages = Vec::new();
        for OverdueLane { index, reason } in overdue {
            let being_held = |id, caller, position| BeingHeld {
                id,
                lane: *index,
                caller,
                position,
                reason: Arc::clone(reason),
            };
            for (position, sent) in window.messages().iter().enumerate() {
                if let Origin::Caller(caller) = sent.pending.origin
                    && sent.pending.lane == *index
                    && may_hold(caller.terms)
                {
                    let message = sent.pending.message.clone();
                    messages.push((being_held(message.id(), caller, Some(position)), message));
                }
            }
            for fresh in lanes[*index].take_fresh(may_hold) {
                messages.push((
                    being_held(fresh.message.id(), fresh.caller, None),
                    fresh.message,
                ));
            }
        }
        messages.sort_by_key(|(held, _)| held.caller.sequence);

        let try_lock = messages.iter().any(|(held, _)| held.position.is_some());
        let mut to_hold = Vec::with_capacity(messages.len());
        for (held, message) in messages {
            to_hold.push(ToHold {
                message,
                must_keep: held.caller.was_sent || held.caller.terms.is_only_copy,
            });
            self.being_held.push(held);
        }
        Action::Hold {
            messages: to_hold,
            try_lock,
        }
    }

    /// Gives each message its outcome. One in flight stays there as the outbox's, so that its
    /// confirm deletes the row and no copy is sent.
    pub fn finish(
        &mut self,
        result: Result<Holding>,
        lanes: &mut Lanes,
        window: &mut Window,
        tickets: &mut Tickets,
    ) {
        let (rows, failure) = match result {
            Ok(Holding { rows, full }) => (rows, full),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut rows = rows.into_iter();
        for held in std::mem::take(&mut self.being_held) {
            let row = rows.next().flatten();
            if let Some(position) = held.position {
                window.pending_mut(position).origin = row.map_or(Origin::Abandoned, Origin::Outbox);
            }
            let slot = held.caller.slot;
            match (row, &failure) {
                (Some(row), _) => {
                    lanes[held.lane].add_held(row, held.position.is_some());
                    if let Some(stop) = failure.as_ref().or(held.reason.stop.as_ref()) {
                        tickets.ask_to_stop(slot, stop);
                    }
                    tickets.settle(
                        slot,
                        Outcome::Held {
                            message_id: held.id,
                            reason: Arc::clone(&held.reason.text),
                        },
                    );
                }
                (None, Some(error)) => {
                    if let Some(run) = held.caller.terms.run {
                        self.runs
                            .entry(run)
                            .or_default()
                            .refusal
                            .get_or_insert_with(|| error.clone());
                    }
                    tickets.refuse(slot, error);
                }
                (None, None) => tickets.refuse(
                    slot,
                    &crate::error::error!(Store, "the outbox did not keep it"),
                ),
            }
        }
    }
}
