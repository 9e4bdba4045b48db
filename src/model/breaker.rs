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
    /// How many consecutive failures open the circuit.
    #[serde(deserialize_with = "count::<1, MILLION, _, _>")]
    pub failure_threshold: u32,
    /// How long it stays open before a probe.
    #[serde(deserialize_with = "duration")]
    pub recovery_timeout: Duration,
    /// How many consecutive probes must succeed to close it.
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

#[derive(Clone, Copy)]
enum State {
    /// It counts consecutive failures.
    Closed {
        failures: u32,
    },
    Open {
        since: Instant,
    },
    /// It counts consecutive successes.
    HalfOpen {
        successes: u32,
    },
}

pub(crate) struct Breaker {
    settings: BreakerSettings,
    /// What it guards, for events.
    name: String,
    events: Events,
    state: State,
}

impl Breaker {
    pub fn new(settings: &BreakerSettings, name: &str, events: &Events) -> Breaker {
        // This makes the metric appear before any circuit has opened.
        open_circuits().increment(0);
        Breaker {
            settings: settings.clone(),
            name: name.to_owned(),
            events: events.clone(),
            state: State::Closed { failures: 0 },
        }
    }

    /// The circuit's state. An open one becomes half open here, once its recovery time has passed.
    pub fn circuit(&mut self, now: Instant) -> Circuit {
        self.recover(now);
        match self.state {
            State::Closed { .. } => Circuit::Closed,
            State::Open { .. } => Circuit::Open,
            State::HalfOpen { .. } => Circuit::HalfOpen,
        }
    }

    /// How many calls may be in flight at once, if a closed circuit allows `most`.
    pub fn allowance(&mut self, most: usize, now: Instant) -> usize {
        match self.circuit(now) {
            Circuit::Closed => most,
            Circuit::Open => 0,
            Circuit::HalfOpen => 1,
        }
    }

    pub fn succeed(&mut self) {
        match &mut self.state {
            State::Closed { failures } => *failures = 0,
            State::Open { .. } => {}
            State::HalfOpen { successes } => {
                *successes += 1;
                if *successes >= self.settings.success_threshold {
                    self.close_if_half_open();
                }
            }
        }
    }

    /// For what is known to be up, and has no work with which to prove that any further.
    pub fn close_if_half_open(&mut self) {
        if let State::HalfOpen { .. } = self.state {
            self.state = State::Closed { failures: 0 };
            open_circuits().decrement(1);
            let name = self.name.clone();
            self.events.emit(Event::CircuitClosed { name });
        }
    }

    pub fn fail(&mut self, now: Instant) {
        self.recover(now);
        match &mut self.state {
            State::Closed { failures } => {
                *failures += 1;
                if *failures >= self.settings.failure_threshold {
                    self.state = State::Open { since: now };
                    open_circuits().increment(1);
                    let name = self.name.clone();
                    self.events.emit(Event::CircuitOpened { name });
                }
            }
            State::Open { .. } => {}
            State::HalfOpen { .. } => {
                self.state = State::Open { since: now };
                // The log has said that the circuit is open, so a failed probe is not logged.
                let name = self.name.clone();
                self.events.hand_on(Event::CircuitOpened { name });
            }
        }
    }

    fn recover(&mut self, now: Instant) {
        if let State::Open { since } = self.state
            && now.duration_since(since) >= self.settings.recovery_timeout
        {
            self.state = State::HalfOpen { successes: 0 };
            let name = self.name.clone();
            self.events.emit(Event::CircuitHalfOpened { name });
        }
    }
}

impl Drop for Breaker {
    fn drop(&mut self) {
        if !matches!(self.state, State::Closed { .. }) {
            open_circuits().decrement(1);
        }
    }
}

/// The number of circuits that are open or half open.
fn open_circuits() -> metrics::Gauge {
    metrics::gauge!("avropub_open_circuits")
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

        breaker.fail(at(0));
        breaker.fail(at(0));
        breaker.succeed();
        breaker.fail(at(0));
        breaker.fail(at(0));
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
