//! The callers that wait for something other than outcomes: a link, an empty outbox, or the end.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::health::Trouble;
use super::protocol::{Failure, Reply};
use crate::publisher::Flushed;

struct Flush {
    wait: Duration,
    asked: Instant,
    reply: oneshot::Sender<Flushed>,
}

impl Flush {
    fn gives_up_on(&self, trouble: &Trouble, now: Instant) -> bool {
        trouble.kind.needs_fixing()
            || now.duration_since(trouble.since.max(self.asked)) >= self.wait
    }
}

/// How the outbox stands, as far as a flush cares.
pub(super) struct Backlog<'a> {
    pub held: u64,
    /// For each lane with held messages, what keeps them from going out, if anything does.
    pub troubles: Vec<Option<&'a Trouble>>,
}

impl<'a> Backlog<'a> {
    /// Trouble that needs fixing comes before trouble that can pass.
    pub fn worst_trouble(&self) -> Option<&'a Trouble> {
        self.troubles
            .iter()
            .flatten()
            .copied()
            .max_by_key(|trouble| trouble.kind.needs_fixing())
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    connects: Vec<oneshot::Sender<Option<Failure>>>,
    flushes: Vec<Flush>,
    closes: Vec<oneshot::Sender<()>>,
    closing_since: Option<Instant>,
}

impl Waiters {
    pub fn add_connect(&mut self, reply: oneshot::Sender<Option<Failure>>) {
        self.connects.push(reply);
    }

    pub fn add_flush(&mut self, wait: Duration, reply: oneshot::Sender<Flushed>, now: Instant) {
        self.flushes.push(Flush {
            wait,
            asked: now,
            reply,
        });
    }

    pub fn add_close(&mut self, reply: oneshot::Sender<()>, now: Instant) {
        self.closes.push(reply);
        self.closing_since.get_or_insert(now);
    }

    pub fn wants_link(&self) -> bool {
        !self.connects.is_empty()
    }

    pub fn is_flushing(&self) -> bool {
        !self.flushes.is_empty()
    }

    pub fn closing_since(&self) -> Option<Instant> {
        self.closing_since
    }

    pub fn answer_connects(&mut self, failure: Option<Failure>) -> impl Iterator<Item = Reply> {
        self.connects
            .drain(..)
            .map(move |reply| Reply::Connected(reply, failure.clone()))
    }

    /// Answers each flush that has no lane left to wait for. `progress` goes to the first of them,
    /// and starts anew.
    pub fn answer_flushes(
        &mut self,
        backlog: &Backlog<'_>,
        progress: &mut Flushed,
        now: Instant,
    ) -> Vec<Reply> {
        let is_closing = self.closing_since.is_some();
        let is_over = |flush: &mut Flush| {
            let is_given_up = |lane: &Option<&Trouble>| {
                lane.is_some_and(|trouble| flush.gives_up_on(trouble, now))
            };
            is_closing || backlog.troubles.iter().all(is_given_up)
        };
        let worst = backlog.worst_trouble();
        let mut replies = Vec::new();
        for flush in self.flushes.extract_if(.., is_over) {
            let flushed = Flushed {
                left: backlog.held,
                reason: worst.map(|trouble| trouble.reason.clone()),
                stop: worst.and_then(Trouble::stop),
                ..std::mem::take(progress)
            };
            replies.push(Reply::Flushed(flush.reply, flushed));
        }
        replies
    }

    pub fn take_closes(&mut self) -> Vec<oneshot::Sender<()>> {
        std::mem::take(&mut self.closes)
    }
}
