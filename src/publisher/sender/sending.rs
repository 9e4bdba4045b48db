//! Keeps a link, and fills the window from the lanes.

use std::sync::Arc;
use std::time::Instant;

use super::Sender;
use crate::breaker::Circuit;
use crate::event::Event;
use crate::publisher::lanes::{Origin, Pending, Turn};
use crate::publisher::trouble::{SILENCE, Trouble};
use crate::transport::{Fault, FaultKind, Link, LinkState};

/// How many held messages of a lane are read at a time.
const PAGE: usize = 500;
const BLOCKED: &str = "the broker has blocked publishing because of a memory or disk alarm";
const LOCKED: &str = "another process is sending the held messages";

impl Sender {
    /// Notices a link that has died, gone silent or been blocked.
    pub(super) fn watch_link(&mut self, now: Instant) {
        let is_blocked = self.trouble.as_ref().is_some_and(|trouble| *trouble.reason == *BLOCKED);
        match self.link.as_ref().map(|link| link.state()) {
            // The link is kept, as a new one would be blocked too, and its confirms come when the alarm ends.
            Some(LinkState::Blocked) => {
                self.window.heard_at = now;
                if Trouble::allows_attempt(self.trouble.as_ref(), now) {
                    self.fail(&FaultKind::Unavailable.because(BLOCKED), now);
                }
            }
            // One that closed while it was idle has failed nobody.
            Some(LinkState::Closed) if self.window.messages.is_empty() => self.link = None,
            Some(_) if self.window.is_silent(now) => {
                self.take_verdicts(
                    &mut Vec::new(),
                    Err(FaultKind::Unavailable.because(format!("the broker has confirmed nothing for {SILENCE:?}"))),
                );
            }
            Some(_) if is_blocked => self.trouble = None,
            _ => {}
        }
    }

    /// Counts a fault of the broker, which began at `since`.
    pub(super) fn fail(&mut self, fault: &Fault, since: Instant) {
        let now = Instant::now();
        let is_new = Trouble::note(&mut self.trouble, &fault.reason, fault.kind == FaultKind::Denied, since, now);
        self.events.tell(Event::SendFailed { reason: fault.reason.clone() }, is_new && fault.kind != FaultKind::Denied);
        self.breaker.fail(now);
    }

    pub(super) fn take_link(&mut self, result: Result<Box<dyn Link>, Fault>) {
        let began = self.connecting.take().map_or_else(Instant::now, |(_, began)| began);
        match result {
            Ok(link) => {
                self.link = Some(link);
                // With messages to send, only a confirm ends the trouble.
                if !self.lanes.has_work() {
                    self.trouble = None;
                    self.breaker.succeed();
                } else if let Some(trouble) = &mut self.trouble {
                    trouble.is_fatal = false;
                }
            }
            Err(fault) => self.fail(&fault, began),
        }
    }

    fn keep_link(&mut self, now: Instant) {
        let may_try = Trouble::allows_attempt(self.trouble.as_ref(), now) && self.breaker.circuit(now) != Circuit::Open;
        let has_work = if self.close_waiters.is_some() { !self.tickets.is_empty() } else { self.lanes.has_work() };
        if self.link.is_none() && self.connecting.is_none() && may_try && (has_work || !self.connect_waiters.is_empty())
        {
            self.connecting = Some((Arc::clone(&self.transport).connect(), now));
        }
        if self.connecting.is_none() {
            let trouble = self
                .trouble
                .as_ref()
                .filter(|_| self.link.as_ref().is_none_or(|link| link.state() == LinkState::Blocked));
            self.connect_waiters.drain(..).for_each(|waiter| drop(waiter.send(trouble.cloned())));
        }
    }

    pub(super) async fn send(&mut self) {
        let now = Instant::now();
        self.keep_link(now);
        if self.link.as_ref().is_some_and(|link| link.state() == LinkState::Ready) {
            let (most, mut may_load) =
                (self.breaker.allowance(self.settings.max_in_flight, now), self.close_waiters.is_none());
            while let Some(lane) = self.fill_window(most, may_load, Instant::now()) {
                may_load = self.load(lane).await;
            }
        }
        let in_memory = self.lanes.0.iter().any(|lane| lane.held_in_flight > 0 || !lane.loaded.is_empty());
        self.outbox_lock.take_if(|_| !in_memory && self.released.is_empty());
    }

    /// Sends all that may go. Returns a lane whose held messages are due and must be read first.
    fn fill_window(&mut self, most: usize, may_load: bool, now: Instant) -> Option<usize> {
        let (before, mut to_load) = (self.window.messages.len(), None);
        while self.window.has_room(most, now) {
            let queue = match self.lanes.turn(may_load, now) {
                Some(Turn::Fresh(lane)) => &mut self.lanes.0[lane].fresh,
                Some(Turn::Held(lane)) if self.close_waiters.is_none() => &mut self.lanes.0[lane].loaded,
                Some(Turn::Load(lane)) => {
                    to_load = Some(lane);
                    break;
                }
                _ => break,
            };
            if queue.front().is_some_and(|next| !self.window.admits(&next.message)) {
                break;
            }
            let Some(pending) = queue.pop_front() else { break };
            let lane = &mut self.lanes.0[pending.lane];
            lane.in_flight += 1;
            lane.held_in_flight += usize::from(matches!(pending.origin, Origin::Outbox(_)));
            self.window.push(pending, now);
        }
        if let Some(link) = self.link.as_mut().filter(|_| self.window.messages.len() > before) {
            link.send(&mut self.window.messages.range(before..).map(|pending| &pending.message));
        }
        to_load
    }

    /// Reads a lane's next held messages. Returns false if there are none to be had for now.
    async fn load(&mut self, index: usize) -> bool {
        let now = Instant::now();
        let locked = match self.outbox_lock.take() {
            Some(lock) => Ok(Some(lock)),
            None => self.store.try_lock_outbox().await,
        };
        let lane = &mut self.lanes.0[index];
        if lane.held_in_flight == 0 {
            lane.cursor = 0;
        }
        let page = match locked.map(|lock| self.outbox_lock = lock) {
            Ok(()) if self.outbox_lock.is_some() => {
                self.store.next_held(&lane.stored_as, lane.cursor, PAGE).await.map(|page| page.messages)
            }
            // This is no failure, so there is no pause, and it ends when the other process gets on.
            Ok(()) => {
                let waiting =
                    Trouble { since: now, reason: LOCKED.into(), is_fatal: false, failures: 0, retry_at: now };
                self.lanes
                    .0
                    .iter_mut()
                    .filter(|lane| lane.held > 0 && lane.trouble.is_none())
                    .for_each(|lane| lane.trouble = Some(waiting.clone()));
                return false;
            }
            Err(cause) => Err(cause),
        };
        match page {
            Ok(page) => {
                lane.trouble.take_if(|trouble| trouble.failures == 0);
                lane.cursor = page.last().map_or(lane.cursor, |(id, _)| *id);
                lane.loaded.extend(page.into_iter().map(|(id, message)| Pending {
                    message,
                    lane: index,
                    origin: Origin::Outbox(id),
                }));
                !lane.loaded.is_empty()
            }
            Err(cause) => {
                self.fail_lane(index, &cause.to_string(), true);
                true
            }
        }
    }

    pub(super) fn fail_lane(&mut self, lane: usize, reason: &str, is_fatal: bool) {
        let (now, trouble) = (Instant::now(), &mut self.lanes.0[lane].trouble);
        let counts = Trouble::allows_attempt(trouble.as_ref(), now);
        let is_new = Trouble::note(trouble, reason, is_fatal, now, now);
        if counts || is_new {
            self.events.tell(Event::SendFailed { reason: reason.to_owned() }, is_new);
        }
    }
}
