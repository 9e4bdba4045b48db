//! Failures in a row of one thing (the broker, a lane or the store), and the pause before it is
//! tried again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::Error;
use crate::model::event::{Event, Events};
use crate::publisher::TroubleKind;
use crate::support::backoff::{backoff, nack_backoff};

/// How often the outbox's lock is tried while another process has it.
const LOCK_RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    /// The kind of the latest failure.
    pub kind: TroubleKind,
    pub error: Error,
    /// The error's text, shared by the outcomes of all the messages that it holds up.
    pub reason: Arc<str>,
    /// When the first of the failures began.
    pub since: Instant,
    pub failures: u32,
    pub retry_at: Instant,
}

impl Trouble {
    /// The error that stops a run, if waiting cannot help.
    pub fn stop(&self) -> Option<Error> {
        self.kind.needs_fixing().then(|| self.error.clone())
    }
}

/// The current trouble of one thing, if it has any.
#[derive(Debug, Default)]
pub(super) struct Health(Option<Trouble>);

impl Health {
    pub fn trouble(&self) -> Option<&Trouble> {
        self.0.as_ref()
    }

    pub fn kind(&self) -> Option<TroubleKind> {
        self.0.as_ref().map(|trouble| trouble.kind)
    }

    pub fn is_good(&self) -> bool {
        self.0.is_none()
    }

    /// Whether there is no trouble, or its pause is over.
    pub fn may_try(&self, now: Instant) -> bool {
        self.0
            .as_ref()
            .is_none_or(|trouble| trouble.retry_at <= now)
    }

    pub fn recover(&mut self) {
        self.0 = None;
    }

    /// Counts a failure that began at `since`, and starts a longer pause.
    pub fn fail(
        &mut self,
        kind: TroubleKind,
        error: Error,
        since: Instant,
        now: Instant,
        events: &Events,
    ) {
        let earlier = self.0.take();
        // Waiting for the lock is a matter of taking turns, and no failure.
        let is_failure = kind != TroubleKind::Locked;
        let failures = earlier
            .as_ref()
            .map_or(0, |trouble| trouble.failures)
            .saturating_add(is_failure.into());
        let pause = match kind {
            TroubleKind::Locked => LOCK_RETRY,
            TroubleKind::Nack => nack_backoff(failures),
            _ => backoff(failures),
        };
        if is_failure {
            // The log gets each error once. A refused login is left out, as it is returned to the
            // caller.
            let is_repeat = earlier
                .as_ref()
                .is_some_and(|trouble| trouble.error == error);
            events.tell(
                Event::SendFailed {
                    reason: error.to_string(),
                },
                !is_repeat && kind != TroubleKind::Login,
            );
        }
        self.0 = Some(Trouble {
            kind,
            reason: error.to_string().into(),
            error,
            since: earlier.map_or(since, |trouble| trouble.since),
            failures,
            retry_at: now + pause,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error;

    #[test]
    fn trouble_keeps_its_start_and_takes_the_latest_reason() {
        let (start, events) = (Instant::now(), Events::default());
        let later = start + Duration::from_secs(1);
        let mut health = Health::default();
        health.fail(
            TroubleKind::Outage,
            error!(Broker, "down"),
            start,
            start,
            &events,
        );
        assert!(!health.may_try(start));
        assert!(health.may_try(later));
        assert_eq!(health.trouble().unwrap().stop(), None);

        health.fail(
            TroubleKind::Login,
            error!(Login, "refused"),
            later,
            later,
            &events,
        );
        let trouble = health.trouble().unwrap();
        assert_eq!((trouble.since, trouble.failures), (start, 2));
        assert_eq!(trouble.stop(), Some(error!(Login, "refused")));
    }
}
