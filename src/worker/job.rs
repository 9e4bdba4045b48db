//! What a handler is given, and how it is run once.

use std::any::Any;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use super::Done;
use crate::consumer::Delivery;
use crate::error::{Error, error};

/// Why a handler failed. Any error or text converts to it.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A handler's error for trouble that is not the message's fault, such as a program that cannot be
/// started. It stops the worker instead of failing the try, and the message stays in its queue.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Halt {
    reason: String,
}

impl Halt {
    /// `reason` becomes the text of [`Worked::stop`](super::Worked::stop).
    pub fn new(reason: impl Display) -> Halt {
        Halt {
            reason: reason.to_string(),
        }
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Error {
        error!(Closed, "{halt}").caused_by(halt)
    }
}

/// Why a try did not succeed.
pub(super) enum Setback {
    /// The handler failed or gave a bad output. Another try may succeed.
    Failed(String),
    /// The worker cannot go on.
    Stop(Error),
}

impl From<Error> for Setback {
    fn from(cause: Error) -> Setback {
        Setback::Stop(cause)
    }
}

/// One message for a handler.
#[derive(Debug)]
#[non_exhaustive]
pub struct Job<T> {
    /// Its value.
    pub value: T,
    /// The message itself, with its id and headers.
    pub delivery: Delivery,
    /// 1 for the first try, 2 for the first retry, and so on.
    pub attempt: u32,
}

/// Runs a handler once. A panic, a timeout and any error but a [`Halt`] are all failures.
pub(super) async fn attempt<F: Future<Output = Result<Done, Failure>>>(
    handle: impl FnOnce() -> F,
    timeout: Option<Duration>,
) -> Result<Done, Setback> {
    let running = AssertUnwindSafe(async { handle().await }).catch_unwind();
    let ended = match timeout {
        Some(timeout) => tokio::time::timeout(timeout, running)
            .await
            .map_err(|_| Setback::Failed(format!("the handler did not finish in {timeout:?}")))?,
        None => running.await,
    };
    match ended {
        Ok(Ok(done)) => done.checked().map_err(Setback::Failed),
        Ok(Err(failure)) => match failure.downcast::<Halt>() {
            Ok(halt) => Err(Setback::Stop(Error::from(*halt))),
            Err(failure) => Err(Setback::Failed(failure.to_string())),
        },
        Err(panic) => {
            let message = panic_message(&*panic);
            Err(Setback::Failed(format!("the handler panicked: {message}")))
        }
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    if let Some(text) = panic.downcast_ref::<&str>() {
        text
    } else if let Some(text) = panic.downcast_ref::<String>() {
        text
    } else {
        "with no message"
    }
}
