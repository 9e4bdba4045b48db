//! What a handler is given and what it gives back, and how it is run once.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;

use crate::consumer::Delivery;
use crate::value::to_json;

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

/// A handler's success, with the records that it has to publish. The default has none.
#[derive(Debug, Default)]
#[must_use = "return it from the handler"]
pub struct Done {
    /// Each as JSON, with its schema key if it is for just one.
    pub(super) outputs: Vec<(Option<String>, Vec<u8>)>,
    mistake: Option<String>,
}

impl Done {
    /// Adds a record for every one of the worker's output keys.
    pub fn output<T: Serialize + ?Sized>(self, record: &T) -> Done {
        self.add(None, record)
    }

    /// Adds a record for one of the worker's output keys.
    pub fn output_to<T: Serialize + ?Sized>(self, key: &str, record: &T) -> Done {
        self.add(Some(key.to_owned()), record)
    }

    fn add<T: Serialize + ?Sized>(mut self, key: Option<String>, record: &T) -> Done {
        let mut json = Vec::new();
        match to_json(record, &mut json) {
            Ok(()) => self.outputs.push((key, json)),
            Err(problem) => self.mistake = Some(format!("output {}: {problem}", self.outputs.len() + 1)),
        }
        self
    }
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
        Ok(Ok(done)) => done.mistake.clone().map_or(Ok(done), Err),
        Ok(Err(failure)) => Err(failure.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
            Err(format!("the handler panicked: {}", text.unwrap_or("with no message")))
        }
    }
}
