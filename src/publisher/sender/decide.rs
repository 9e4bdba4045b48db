//! What the sender does next, given its state.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::holding::CHECK_INTERVAL;
use super::lanes::{Draining, Origin, Pending, Turn};
use super::patience::{GRACE, Outlook};
use super::protocol::Action;
use super::window::InFlight;
use super::{Sender, backlog};
use crate::model::message::Message;
use crate::publisher::TroubleKind;
use crate::transport::{FaultKind, LinkState};

/// How long the sender sleeps while the outbox has messages and no caller is waiting, and while it
/// has nothing to do.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

impl Sender {
    /// The most urgent thing to do now. The order matters: settled rows are deleted before the
    /// outbox is counted or read, and overdue messages are held before anything that could overtake
    /// them is sent.
    pub fn next_action(&mut self, now: Instant) -> Action {
        let answers = self.tickets.take_answers();
        if !answers.is_empty() {
            return Action::Reply(answers);
        }
        if let Some(action) = self.watch_link(now) {
            return action;
        }
        if let Some(commit) = self.storage.commit(self.lanes.held() == 0, now) {
            return commit;
        }
        if self.storage.is_count_due(now) {
            return Action::CountHeld;
        }
        if let Some(hold) = self.hold_overdue(now) {
            return hold;
        }
        if self.needs_link() && self.connection.start_connecting(now) {
            return Action::Connect;
        }
        if let Some(action) = self.fill_window(now) {
            return action;
        }
        if !self.lanes.has_held_in_memory() && self.storage.give_up_lock() {
            return Action::Unlock;
        }
        if let Some(replies) = self.answer_waiters(now) {
            return replies;
        }
        if self.may_exit(now) {
            return Action::Exit {
                is_idle: self.window.is_empty(),
                replies: self.waiters.take_closes(),
            };
        }
        Action::Wait(self.next_wake(now))
    }

    /// The messages at these positions of the window.
    pub fn in_flight(&self, positions: Range<usize>) -> impl Iterator<Item = &Message> {
        self.window
            .messages()
            .range(positions)
            .map(|sent| &sent.pending.message)
    }

    /// Notices a link that has closed, gone silent or been blocked.
    fn watch_link(&mut self, now: Instant) -> Option<Action> {
        if self.window.is_empty() && !self.lanes.has_work() {
            self.window.reset_timeout();
            self.connection.rest(now);
        }
        match self.connection.link()? {
            LinkState::Blocked => {
                self.window.excuse_silence(now);
                self.connection.count_alarm(now);
                None
            }
            // A link that closed while it was idle has failed nobody.
            LinkState::Closed if self.window.is_empty() => {
                self.connection.disconnected();
                self.lanes.unload();
                Some(Action::DropLink)
            }
            _ => {
                let timeout = self.window.time_out(now)?;
                let reason = format!("the broker has confirmed nothing for {timeout:?}");
                Some(Action::Abort(FaultKind::Unavailable.because(reason)))
            }
        }
    }

    fn hold_overdue(&mut self, now: Instant) -> Option<Action> {
        if self.tickets.is_empty() || !self.holder.start_check(now) {
            return None;
        }
        let circuit = self.connection.circuit(now);
        let mut overdue = Vec::new();
        for (index, lane) in self.lanes.iter().enumerate() {
            let outlook = Outlook {
                settings: &self.settings,
                trouble: self.trouble_of(lane),
                circuit,
                is_connected: self.connection.link().is_some(),
                is_behind_held: lane.held() > 0,
                has_messages_in_flight: lane.has_messages_in_flight(),
                can_hold: !self.storage.is_out_of_reach(),
            };
            let in_flight =
                self.window
                    .messages()
                    .iter()
                    .filter_map(|sent| match sent.pending.origin {
                        Origin::Caller(caller) if sent.pending.lane == index => Some(caller),
                        _ => None,
                    });
            let callers = in_flight.chain(lane.fresh().map(|fresh| fresh.caller));
            overdue.extend(self.holder.check_lane(
                index,
                callers,
                &outlook,
                self.waiters.closing_since(),
                now,
            ));
        }
        if overdue.is_empty() {
            return None;
        }
        self.storage.expect_lock();
        Some(self.holder.start(&overdue, &mut self.lanes, &self.window))
    }

    fn needs_link(&self) -> bool {
        let has_work = if self.is_closing() {
            !self.tickets.is_empty()
        } else {
            self.lanes.has_work()
        };
        has_work || self.waiters.wants_link()
    }

    /// Sends all that may go now, or asks for the held messages whose turn it is.
    fn fill_window(&mut self, now: Instant) -> Option<Action> {
        let most = self.connection.allowance(self.settings.max_in_flight, now);
        let draining = if self.is_closing() {
            Draining::Stopped
        } else {
            self.storage.draining(now)
        };
        let first = self.window.len();
        while self.window.has_room(most, now) {
            match self.lanes.turn(draining, now) {
                Some(Turn::Send(lane)) if self.send_next_of(lane, now) => {}
                Some(Turn::Load(lane)) if self.window.len() == first => {
                    self.loading = lane;
                    self.storage.expect_lock();
                    let (lanes, after) = self.lanes[lane].next_page();
                    return Some(Action::Load { lanes, after });
                }
                _ => break,
            }
        }
        (self.window.len() > first).then(|| Action::Send(first..self.window.len()))
    }

    /// Moves a lane's next message to the window. Returns false if it must wait for verdicts first.
    fn send_next_of(&mut self, index: usize, now: Instant) -> bool {
        let lane = &mut self.lanes[index];
        let Some(next) = lane.peek() else {
            return false;
        };
        // A probe for a missing exchange closes the channel, which would make duplicates of
        // whatever went with it.
        let is_alone = self.suspects.includes(next.body.len())
            || lane.health().kind() == Some(TroubleKind::Destination);
        if lane.awaits_confirm() || (is_alone && !self.window.is_empty()) {
            return false;
        }
        let is_probe = !lane.health().is_good();
        let Some((message, origin)) = lane.start_sending() else {
            return false;
        };
        self.window.push(
            InFlight {
                pending: Pending {
                    message,
                    lane: index,
                    origin,
                },
                is_probe,
                is_alone,
            },
            now,
        );
        true
    }

    fn answer_waiters(&mut self, now: Instant) -> Option<Action> {
        let mut replies = Vec::new();
        if self.waiters.wants_link() && !self.connection.is_connecting() {
            replies.extend(self.waiters.answer_connects(self.connection.failure()));
        }
        if self.waiters.is_flushing() {
            let backlog = backlog(&self.lanes, &self.connection, &self.storage);
            replies.extend(
                self.waiters
                    .answer_flushes(&backlog, &mut self.tally.flushed, now),
            );
        }
        (!replies.is_empty()).then_some(Action::Reply(replies))
    }

    /// Held messages in flight are worth a short wait, because they would otherwise be sent twice.
    fn may_exit(&self, now: Instant) -> bool {
        let Some(closing_since) = self.waiters.closing_since() else {
            return false;
        };
        if !self.tickets.is_empty() {
            return false;
        }
        let waiting_since = closing_since.min(self.window.silent_since(now));
        self.window.is_empty()
            || self.connection.trouble().is_some()
            || now.duration_since(waiting_since) >= GRACE
    }

    fn next_wake(&self, now: Instant) -> Instant {
        let has_work = self.lanes.has_work();
        let interval =
            if !self.tickets.is_empty() || self.waiters.is_flushing() || self.is_closing() {
                CHECK_INTERVAL
            } else if has_work {
                BUSY_INTERVAL
            } else {
                IDLE_INTERVAL
            };
        match self.window.next_slot() {
            Some(slot) if has_work && slot > now => slot.min(now + interval),
            _ => now + interval,
        }
    }
}
