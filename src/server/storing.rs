//! Whether records that must be stored are being refused, and since when.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock;
use crate::error::Error;
use crate::publisher::{Publisher, Status};

/// How long a failure to store counts by itself. It has to lapse, because only a call can show that
/// storing works again, and a service that is not ready gets no calls.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Storing {
    last_failure: Mutex<Option<Failure>>,
    refusing: Mutex<Option<Refusing>>,
}

/// A call whose records could not be stored.
struct Failure {
    cause: Error,
    time: Instant,
    /// How many messages the outbox had then.
    held: u64,
}

#[derive(Clone)]
pub struct Refusing {
    pub obstacle: Obstacle,
    pub since: Instant,
}

#[derive(Clone)]
pub enum Obstacle {
    /// The store is gone, or does not answer.
    StoreDown(Error),
    /// The store answers, but the outbox or its disk takes no more.
    NoRoom(Error),
}

impl Obstacle {
    pub fn cause(&self) -> &Error {
        match self {
            Obstacle::StoreDown(cause) | Obstacle::NoRoom(cause) => cause,
        }
    }
}

impl Storing {
    pub fn refusing(&self) -> Option<Refusing> {
        lock(&self.refusing).clone()
    }

    pub fn has_just_failed(&self) -> bool {
        lock(&self.last_failure)
            .as_ref()
            .is_some_and(Failure::is_recent)
    }

    pub fn note_failure(&self, cause: &Error, status: &Status) {
        *lock(&self.last_failure) = Some(Failure {
            cause: cause.clone(),
            time: Instant::now(),
            held: status.held,
        });
        if self.refusing().is_none() {
            self.set(Some(Obstacle::NoRoom(cause.clone())));
        }
    }

    /// Asks the store, and brings [`refusing`](Storing::refusing) up to date.
    pub async fn check(&self, publisher: &Publisher) {
        let Some(store) = publisher.store() else {
            return;
        };
        let fullness = async {
            if let Some(outage) = store.outage() {
                return Err(outage);
            }
            store.check_in_place().await?;
            store.fullness().await
        };
        let fullness = fullness.await;
        let status = publisher.status();
        let needs_outbox = status.trouble.is_some() || status.held > 0;
        let obstacle = match fullness {
            Err(cause) => Some(Obstacle::StoreDown(cause)),
            Ok(Some(full)) if needs_outbox => Some(Obstacle::NoRoom(full)),
            Ok(_) => self.standing_failure(&status).map(Obstacle::NoRoom),
        };
        self.set(obstacle);
    }

    /// Only the start and the end of a series are logged.
    pub fn set(&self, obstacle: Option<Obstacle>) {
        let mut refusing = lock(&self.refusing);
        *refusing = match (refusing.take(), obstacle) {
            (None, None) => None,
            (None, Some(obstacle)) => {
                tracing::error!("records are being refused: {}", obstacle.cause());
                let since = Instant::now();
                Some(Refusing { obstacle, since })
            }
            (Some(Refusing { since, .. }), Some(obstacle)) => Some(Refusing { obstacle, since }),
            (Some(_), None) => {
                tracing::info!("records are no longer being refused");
                None
            }
        };
    }

    /// An outbox refuses a call that would overfill it while it is still below its limit. That
    /// stands for as long as the broker is in trouble and nothing has entered or left the outbox.
    fn standing_failure(&self, status: &Status) -> Option<Error> {
        let mut last_failure = lock(&self.last_failure);
        let failure = last_failure.as_ref()?;
        let is_unchanged = status.trouble.is_some() && status.held == failure.held;
        let has_drained = status.trouble.is_none() && status.held < failure.held;
        if is_unchanged || (failure.is_recent() && !has_drained) {
            return Some(failure.cause.clone());
        }
        if !failure.is_recent() {
            *last_failure = None;
        }
        None
    }
}

impl Failure {
    fn is_recent(&self) -> bool {
        self.time.elapsed() < FAILURE_COUNTS_FOR
    }
}
