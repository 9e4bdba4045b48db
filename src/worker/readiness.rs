//! Whether a running worker is taking messages, for a readiness probe.

use std::fmt;

use tokio::sync::watch;

/// Tells whether a [`Worker`](super::Worker) is taking messages. It is at most a second behind.
#[derive(Clone, Debug)]
pub struct Readiness(pub(super) watch::Receiver<Result<(), NotReady>>);

impl Readiness {
    /// The error says why it is not.
    pub fn check(&self) -> Result<(), NotReady> {
        match self.0.has_changed() {
            Ok(_) => *self.0.borrow(),
            Err(_) => Err(NotReady::Stopped),
        }
    }
}

/// Why a worker is not taking messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotReady {
    /// It has no subscription to its queue yet, or has lost it.
    NotSubscribed,
    /// Its messages wait for the registry.
    NoSchema,
    /// Its handler keeps failing.
    CircuitOpen,
    /// It is ending, or has ended.
    Stopped,
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            NotReady::NotSubscribed => "the worker is not subscribed to its queue",
            NotReady::NoSchema => "the worker's messages are waiting for the registry",
            NotReady::CircuitOpen => "the handler keeps failing, and its circuit is open",
            NotReady::Stopped => "the worker has been stopped",
        })
    }
}

impl std::error::Error for NotReady {}
