//! What a handler is given, and how it is run once.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

use super::Done;
use crate::consumer::Delivery;

/// Why a handler failed. Any error or text converts to it.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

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

/// Runs a handler once. Its error, a panic and a timeout are all failures.
pub(super) async fn attempt<F: Future<Output = Result<Done, Failure>>>(
    handle: impl FnOnce() -> F,
    timeout: Option<Duration>,
) -> Result<Done, String> {
    let running = AssertUnwindSafe(async { handle().await }).catch_unwind();
    let ended = match timeout {
        Some(timeout) => tokio::time::timeout(timeout, running)
            .await
            .map_err(|_| format!("the handler did not finish in {timeout:?}"))?,
        None => running.await,
    };
    match ended {
        Ok(Ok(done)) => done.checked(),
        Ok(Err(failure)) => Err(failure.to_string()),
        Err(panic) => Err(format!("the handler panicked: {}", panic_message(&*panic))),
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
