//! What a handler is given, and how it is run once.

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

/// Runs a handler once. Its error, a panic and a time-out are all failures.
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
        Err(panic) => {
            let text = panic
                .downcast_ref::<&str>()
                .copied()
                .or(panic.downcast_ref::<String>().map(String::as_str));
            Err(format!(
                "the handler panicked: {}",
                text.unwrap_or("with no message")
            ))
        }
    }
}
