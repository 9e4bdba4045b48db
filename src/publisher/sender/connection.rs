//! What the sender knows of its link and of the broker's health, and when it may connect again.

use std::time::Instant;

use super::health::{Health, Trouble};
use super::protocol::Failure;
use crate::error::{Error, error};
use crate::model::breaker::{Breaker, Circuit};
use crate::model::event::Events;
use crate::publisher::TroubleKind;
use crate::transport::{Fault, FaultKind, LinkState};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Down,
    Connecting { since: Instant },
    Up(LinkState),
}

pub(super) struct Connection {
    state: State,
    health: Health,
    breaker: Breaker,
    events: Events,
}

impl Connection {
    pub fn new(breaker: Breaker, events: Events) -> Connection {
        Connection {
            state: State::Down,
            health: Health::default(),
            breaker,
            events,
        }
    }

    pub fn link(&self) -> Option<LinkState> {
        match self.state {
            State::Up(link) => Some(link),
            State::Down | State::Connecting { .. } => None,
        }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting { .. })
    }

    pub fn trouble(&self) -> Option<&Trouble> {
        self.health.trouble()
    }

    pub fn circuit(&mut self, now: Instant) -> Circuit {
        self.breaker.circuit(now)
    }

    /// Why nothing can be sent, for a caller that asked to connect.
    pub fn failure(&self) -> Option<Failure> {
        if self.link().is_some_and(|link| link != LinkState::Blocked) {
            return None;
        }
        let trouble = self.trouble()?;
        Some(Failure {
            error: trouble.error.clone(),
            needs_fixing: trouble.kind.needs_fixing(),
        })
    }

    /// How many messages may be in flight, of the `most` that the settings allow.
    pub fn allowance(&mut self, most: usize, now: Instant) -> usize {
        if self.link() == Some(LinkState::Ready) {
            self.breaker.allowance(most, now)
        } else {
            0
        }
    }

    /// Begins an attempt to connect, unless there is a link, an attempt or a pause. Returns whether
    /// it did.
    pub fn start_connecting(&mut self, now: Instant) -> bool {
        let may_start = self.state == State::Down
            && self.health.may_try(now)
            && self.circuit(now) != Circuit::Open;
        if may_start {
            self.state = State::Connecting { since: now };
        }
        may_start
    }

    /// With messages to send, only a verdict ends an outage, since a broker can accept connections
    /// and then drop them.
    pub fn connected(&mut self, has_work: bool) {
        self.state = State::Up(LinkState::Ready);
        if !has_work {
            self.broker_answered();
        } else if self.health.kind() != Some(TroubleKind::Outage) {
            self.health.recover();
        }
    }

    pub fn failed_to_connect(&mut self, fault: Fault, now: Instant) {
        let since = match self.state {
            State::Connecting { since } => since,
            State::Down | State::Up(_) => now,
        };
        self.state = State::Down;
        let kind = match fault.kind {
            FaultKind::Denied => TroubleKind::Login,
            FaultKind::BadName => TroubleKind::Destination,
            FaultKind::Unavailable | FaultKind::BadMessage => TroubleKind::Outage,
        };
        self.fail(kind, fault.into(), since, now);
    }

    pub fn link_changed(&mut self, link: LinkState) {
        self.state = State::Up(link);
        if link != LinkState::Blocked && self.health.kind() == Some(TroubleKind::Alarm) {
            self.health.recover();
        }
    }

    pub fn disconnected(&mut self) {
        self.state = State::Down;
    }

    /// Counts the loss of a link whose broker was last heard at `since`.
    pub fn broker_failed(&mut self, fault: Fault, since: Instant, now: Instant) {
        let kind = if fault.kind == FaultKind::Denied {
            TroubleKind::Login
        } else {
            TroubleKind::Outage
        };
        self.fail(kind, fault.into(), since, now);
    }

    /// The broker has said something about a message, even if only that it refuses it, so it is up.
    pub fn broker_answered(&mut self) {
        self.health.recover();
        self.breaker.succeed();
    }

    /// With nothing to send there are no probes, so a link that works is all the proof there is.
    pub fn rest(&mut self, now: Instant) {
        let is_working = self.link() == Some(LinkState::Ready) && self.health.is_good();
        if is_working && self.circuit(now) == Circuit::HalfOpen {
            self.breaker.close_if_half_open();
        }
    }

    /// An alarm counts as one failure for each pause that it lasts, so that the circuit opens as in
    /// an outage. The link is kept, because a new one would be blocked too, and its confirms come
    /// when the alarm ends.
    pub fn count_alarm(&mut self, now: Instant) {
        if self.health.kind() != Some(TroubleKind::Alarm) || self.health.may_try(now) {
            let error = error!(
                Broker,
                "the broker has blocked publishing because of a memory or disk alarm"
            );
            self.fail(TroubleKind::Alarm, error, now, now);
        }
    }

    fn fail(&mut self, kind: TroubleKind, error: Error, since: Instant, now: Instant) {
        self.health.fail(kind, error, since, now, &self.events);
        // A broker that refuses the login or the stream is up, so the circuit stays as it is.
        if !kind.needs_fixing() {
            self.breaker.fail(now);
        }
    }
}
