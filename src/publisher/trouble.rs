//! A run of failures, of the broker or of one lane, and how long each kind of caller bears it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::backoff::backoff;
use crate::breaker::Circuit;
use crate::error::{Error, error};

/// How long a call waits for its turn behind held messages or a probe.
const TURN: Duration = Duration::from_secs(1);
/// How long a broker may say nothing about the messages that it has, before the link is given up.
pub(super) const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub since: Instant,
    pub reason: Arc<str>,
    /// Waiting will not mend it: somebody has to.
    pub is_fatal: bool,
    pub failures: u32,
    pub retry_at: Instant,
}

impl Trouble {
    /// Adds a failure that began at `since`. Those within one pause count once. Returns whether the reason is new.
    pub fn note(trouble: &mut Option<Trouble>, reason: &str, is_fatal: bool, since: Instant, now: Instant) -> bool {
        let is_new = trouble.as_ref().is_none_or(|known| *known.reason != *reason);
        let trouble = trouble.get_or_insert_with(|| Trouble {
            since,
            reason: reason.into(),
            is_fatal,
            failures: 0,
            retry_at: now,
        });
        if is_new {
            (trouble.reason, trouble.is_fatal) = (reason.into(), is_fatal);
        }
        if trouble.retry_at <= now {
            trouble.failures += 1;
            trouble.retry_at = now + backoff(trouble.failures);
        }
        is_new
    }

    /// The error that stops a run, if waiting cannot help.
    pub fn stop(&self) -> Option<Error> {
        self.is_fatal.then(|| error!(Broker, "{}", self.reason))
    }

    pub fn allows_attempt(trouble: Option<&Trouble>, now: Instant) -> bool {
        trouble.is_none_or(|trouble| trouble.retry_at <= now)
    }
}

/// When a message is held in place of being waited for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Patience {
    /// A run waits through an open circuit, for as long as `wait` from when the trouble began.
    Run,
    /// Somebody is waiting for the answer, at most until this time if it is given.
    Call(Option<Instant>),
}

/// What stands between a lane's messages and the broker.
pub(super) struct Outlook<'a> {
    pub trouble: Option<&'a Trouble>,
    pub circuit: Circuit,
    pub is_connected: bool,
    pub is_behind_held: bool,
    pub wait: Duration,
    pub send_retries: u32,
}

impl Patience {
    /// Whether a message that was accepted at `accepted` is to be held now.
    pub(super) fn has_run_out(self, accepted: Instant, outlook: &Outlook<'_>, now: Instant) -> bool {
        let Outlook { trouble, circuit, wait, .. } = *outlook;
        if trouble.is_some_and(|trouble| trouble.is_fatal || trouble.since + wait <= now) {
            return true;
        }
        let Patience::Call(deadline) = self else { return false };
        let limit = match circuit {
            _ if trouble.is_some_and(|trouble| trouble.failures > outlook.send_retries) => Duration::ZERO,
            Circuit::Open => Duration::ZERO,
            Circuit::HalfOpen if !outlook.is_connected => Duration::ZERO,
            _ if circuit == Circuit::HalfOpen || outlook.is_behind_held => TURN,
            _ => wait.max(SILENCE),
        };
        accepted + limit <= now || deadline.is_some_and(|deadline| deadline <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_waits_through_an_open_circuit_and_a_call_does_not() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut trouble = None;
        Trouble::note(&mut trouble, "down", false, start, start);
        let healthy = Outlook {
            trouble: None,
            circuit: Circuit::Closed,
            is_connected: true,
            is_behind_held: false,
            wait: Duration::ZERO,
            send_retries: 5,
        };
        let open =
            Outlook { trouble: trouble.as_ref(), circuit: Circuit::Open, wait: Duration::from_secs(30), ..healthy };
        let behind = Outlook { is_behind_held: true, ..healthy };

        assert!(Patience::Call(None).has_run_out(at(1), &open, at(1)));
        assert!(!Patience::Run.has_run_out(at(1), &open, at(29)));
        assert!(Patience::Run.has_run_out(at(30), &open, at(30)));
        assert!(!Patience::Call(None).has_run_out(start, &healthy, at(9)));
        assert!(Patience::Call(Some(at(2))).has_run_out(start, &healthy, at(2)));
        assert!(Patience::Call(None).has_run_out(start, &behind, at(1)));
        assert!(!Patience::Run.has_run_out(start, &behind, at(9999)));
    }

    #[test]
    fn failures_within_one_pause_count_once() {
        let (start, mut trouble) = (Instant::now(), None);
        assert!(Trouble::note(&mut trouble, "nack", false, start, start));
        assert!(!Trouble::note(&mut trouble, "nack", false, start, start));
        assert!(!Trouble::allows_attempt(trouble.as_ref(), start));
        let later = start + Duration::from_secs(1);
        Trouble::note(&mut trouble, "nack", false, later, later);
        assert_eq!(trouble.map(|trouble| (trouble.failures, trouble.since)), Some((2, start)));
    }
}
