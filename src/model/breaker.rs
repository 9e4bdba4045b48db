//! The circuit breaker that guards a broker or a worker's handler. Time is passed in.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::model::event::{Event, Events};
use crate::support::settings::{MILLION, count, duration};

/// The `circuit_breaker` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BreakerSettings {
    /// The failures in a row that open the circuit.
    #[serde(deserialize_with = "count::<1, MILLION, _, _>")]
    pub failure_threshold: u32,
    /// How long it stays open before a probe.
    #[serde(deserialize_with = "duration")]
    pub recovery_timeout: Duration,
    /// The probes in a row that must succeed to close it.
    #[serde(deserialize_with = "count::<1, MILLION, _, _>")]
    pub success_threshold: u32,
}

impl Default for BreakerSettings {
    fn default() -> Self {
        BreakerSettings {
            failure_threshold: 3,
            recovery_timeout: Duration::from_secs(5),
            success_threshold: 2,
        }
    }
}

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Circuit {
    /// Work goes through.
    #[default]
    Closed,
    /// Nothing is tried until the recovery time has passed.
    Open,
    /// One probe goes through at a time.
    HalfOpen,
}

pub(crate) struct Breaker {
    settings: BreakerSettings,
    name: String,
    events: Events,
    circuit: Circuit,
    /// Failures in a row while closed; successes in a row while half open.
    streak: u32,
    /// When the circuit opened, while it is open.
    opened_at: Option<Instant>,
}

impl Breaker {
    pub fn new(settings: &BreakerSettings, name: &str, events: &Events) -> Breaker {
        metrics::gauge!("avropub_open_circuits").increment(0);
        let (settings, name, events) = (settings.clone(), name.to_owned(), events.clone());
        Breaker {
            settings,
            name,
            events,
            circuit: Circuit::Closed,
            streak: 0,
            opened_at: None,
        }
    }

    pub fn circuit(&mut self, now: Instant) -> Circuit {
        if self
            .opened_at
            .is_some_and(|time| now.duration_since(time) >= self.settings.recovery_timeout)
        {
            self.change(Circuit::HalfOpen, None);
        }
        self.circuit
    }

    /// How many of `most` things may be under way at once.
    pub fn allowance(&mut self, most: usize, now: Instant) -> usize {
        match self.circuit(now) {
            Circuit::Closed => most,
            Circuit::Open => 0,
            Circuit::HalfOpen => 1,
        }
    }

    pub fn succeed(&mut self) {
        match self.circuit {
            Circuit::Closed => self.streak = 0,
            Circuit::Open => {}
            Circuit::HalfOpen if self.streak + 1 >= self.settings.success_threshold => {
                self.change(Circuit::Closed, None)
            }
            Circuit::HalfOpen => self.streak += 1,
        }
    }

    pub fn fail(&mut self, now: Instant) {
        match self.circuit(now) {
            Circuit::Closed if self.streak + 1 < self.settings.failure_threshold => {
                self.streak += 1
            }
            Circuit::Open => {}
            _ => self.change(Circuit::Open, Some(now)),
        }
    }

    fn change(&mut self, circuit: Circuit, opened_at: Option<Instant>) {
        let (was, name) = (
            std::mem::replace(&mut self.circuit, circuit),
            self.name.clone(),
        );
        (self.streak, self.opened_at) = (0, opened_at);
        let open = |circuit| f64::from(circuit != Circuit::Closed);
        metrics::gauge!("avropub_open_circuits").increment(open(circuit) - open(was));
        match circuit {
            // A probe that fails is no news for the log.
            Circuit::Open => self
                .events
                .tell(Event::CircuitOpened { name }, was != Circuit::HalfOpen),
            Circuit::HalfOpen => self.events.emit(Event::CircuitHalfOpened { name }),
            Circuit::Closed => self.events.emit(Event::CircuitClosed { name }),
        }
    }
}

impl Drop for Breaker {
    fn drop(&mut self) {
        metrics::gauge!("avropub_open_circuits")
            .decrement(f64::from(self.circuit != Circuit::Closed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_after_failures_in_a_row_and_closes_after_probes() {
        let settings = BreakerSettings {
            failure_threshold: 3,
            recovery_timeout: Duration::from_secs(5),
            success_threshold: 2,
        };
        let mut breaker = Breaker::new(&settings, "test", &Events::default());
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);

        (0..2).for_each(|_| breaker.fail(at(0)));
        breaker.succeed();
        (0..2).for_each(|_| breaker.fail(at(0)));
        assert_eq!(breaker.allowance(9, at(0)), 9);
        breaker.fail(at(1));
        assert_eq!(breaker.allowance(9, at(5)), 0);

        assert_eq!(breaker.allowance(9, at(6)), 1);
        breaker.succeed();
        breaker.fail(at(7));
        assert_eq!(breaker.circuit(at(11)), Circuit::Open);

        assert_eq!(breaker.circuit(at(12)), Circuit::HalfOpen);
        breaker.succeed();
        assert_eq!(breaker.circuit(at(12)), Circuit::HalfOpen);
        breaker.succeed();
        assert_eq!(breaker.circuit(at(12)), Circuit::Closed);
    }
}
