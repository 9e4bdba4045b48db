//! The rule for when a message is held in the outbox instead of being waited for any longer.

use std::time::{Duration, Instant};

use super::health::Trouble;
use crate::config::ProducerSettings;
use crate::model::breaker::Circuit;
use crate::publisher::TroubleKind;

/// How long a call waits for its turn behind held messages or the circuit's probe.
const TURN_TIMEOUT: Duration = Duration::from_secs(1);
/// A call waits at least this long for a healthy broker's confirm, however short `producer.wait`
/// is.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
/// How long confirms are still waited for after a run is told to stop, or the publisher to close.
pub(super) const GRACE: Duration = Duration::from_secs(2);

/// Who is waiting for a message's outcome.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Patience {
    /// A run, which would rather wait for the broker than fill the outbox.
    Run,
    /// A call, which has somebody waiting for the answer. It ends by the deadline, if one is given.
    Call(Option<Instant>),
    /// A source that is its own outbox, as the relay's table is. Its messages are never held. They
    /// wait through any trouble, until they are withdrawn or the publisher is closed.
    Endless,
}

impl Patience {
    pub(super) fn is_endless(self) -> bool {
        matches!(self, Patience::Endless)
    }
}

/// What stands between the messages of one lane and the broker.
pub(super) struct Outlook<'a> {
    pub settings: &'a ProducerSettings,
    pub trouble: Option<&'a Trouble>,
    pub circuit: Circuit,
    pub is_connected: bool,
    /// The outbox has messages of this lane, and they go first.
    pub is_behind_held: bool,
    pub has_messages_in_flight: bool,
    /// Without the store, to hold a message is to refuse it. A call then waits past its deadline
    /// for a broker that is only slow.
    pub can_hold: bool,
}

impl Outlook<'_> {
    /// Whether a message must be held now. `stopping_since` is set if its run has been told to
    /// stop.
    pub fn must_hold(
        &self,
        patience: Patience,
        accepted: Instant,
        stopping_since: Option<Instant>,
        now: Instant,
    ) -> bool {
        let is_given_up = self.trouble.is_some_and(|trouble| {
            trouble.kind.needs_fixing() || now.duration_since(trouble.since) >= self.settings.wait
        });
        match (patience, stopping_since) {
            (Patience::Endless, _) => false,
            _ if is_given_up => true,
            (Patience::Run, None) => false,
            (Patience::Run, Some(since)) => {
                now.duration_since(since) >= GRACE || !self.expects_confirms_soon()
            }
            (Patience::Call(Some(deadline)), _) if deadline <= now && self.can_hold => true,
            (Patience::Call(_), _) => now.duration_since(accepted) >= self.call_timeout(),
        }
    }

    fn expects_confirms_soon(&self) -> bool {
        if self.trouble.is_some() {
            return false;
        }
        let is_queued = self.is_behind_held || self.settings.rate.is_some();
        self.has_messages_in_flight || !is_queued
    }

    /// How long a call waits as things stand.
    fn call_timeout(&self) -> Duration {
        if self
            .trouble
            .is_some_and(|trouble| trouble.failures > self.retries_for(trouble.kind))
        {
            return Duration::ZERO;
        }
        match self.circuit {
            Circuit::Open => Duration::ZERO,
            Circuit::HalfOpen if self.is_connected => TURN_TIMEOUT,
            Circuit::HalfOpen => Duration::ZERO,
            Circuit::Closed if self.is_behind_held => TURN_TIMEOUT,
            Circuit::Closed => self.settings.wait.max(CONFIRM_TIMEOUT),
        }
    }

    /// The pauses after a second nack are too long for a call to sit through.
    fn retries_for(&self, kind: TroubleKind) -> u32 {
        match kind {
            TroubleKind::Nack => self.settings.send_retries.min(1),
            _ => self.settings.send_retries,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::health::Health;
    use super::*;
    use crate::error::error;
    use crate::model::event::Events;

    const CALL: Patience = Patience::Call(None);

    fn healthy(settings: &ProducerSettings) -> Outlook<'_> {
        Outlook {
            settings,
            trouble: None,
            circuit: Circuit::Closed,
            is_connected: true,
            is_behind_held: false,
            has_messages_in_flight: true,
            can_hold: true,
        }
    }

    /// The number of whole seconds after which a message that was accepted at `start` is held.
    fn held_after(
        outlook: &Outlook<'_>,
        patience: Patience,
        stopping: Option<Instant>,
        start: Instant,
    ) -> Option<u64> {
        (0..1000).find(|seconds| {
            outlook.must_hold(
                patience,
                start,
                stopping,
                start + Duration::from_secs(*seconds),
            )
        })
    }

    #[test]
    fn a_run_waits_through_an_open_circuit_and_a_call_does_not() {
        let (settings, start) = (ProducerSettings::default(), Instant::now());
        let mut health = Health::default();
        health.fail(
            TroubleKind::Outage,
            error!(Broker, "down"),
            start,
            start,
            &Events::default(),
        );
        let open = Outlook {
            trouble: health.trouble(),
            circuit: Circuit::Open,
            ..healthy(&settings)
        };
        assert_eq!(held_after(&open, CALL, None, start), Some(0));
        assert_eq!(held_after(&open, Patience::Run, None, start), Some(30));
        assert_eq!(
            held_after(&open, Patience::Run, Some(start), start),
            Some(0)
        );
    }

    #[test]
    fn a_healthy_run_is_held_only_after_it_is_told_to_stop() {
        let (settings, start) = (ProducerSettings::default(), Instant::now());
        let behind = Outlook {
            is_behind_held: true,
            ..healthy(&settings)
        };
        assert_eq!(held_after(&behind, Patience::Run, None, start), None);
        assert_eq!(
            held_after(&behind, Patience::Run, Some(start), start),
            Some(2)
        );
    }

    #[test]
    fn a_call_waits_for_its_confirm_its_turn_or_its_deadline() {
        let (mut settings, start) = (ProducerSettings::default(), Instant::now());
        settings.wait = Duration::ZERO;
        assert_eq!(held_after(&healthy(&settings), CALL, None, start), Some(10));
        assert_eq!(
            held_after(
                &Outlook {
                    is_behind_held: true,
                    ..healthy(&settings)
                },
                CALL,
                None,
                start
            ),
            Some(1)
        );
        let deadline = Patience::Call(Some(start + Duration::from_secs(3)));
        assert_eq!(
            held_after(&healthy(&settings), deadline, None, start),
            Some(3)
        );
        settings.wait = Duration::MAX;
        assert_eq!(held_after(&healthy(&settings), CALL, None, start), None);
    }
}
