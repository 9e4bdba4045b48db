//! Runs each call that changes something to its end, and knows when none is left.

use tokio::sync::watch;
use tracing::Instrument;

use super::refusal::{Refusal, internal};

#[derive(Default)]
pub struct Calls {
    /// Each running call holds a receiver of this, which is how the calls are counted.
    is_stopped: watch::Sender<bool>,
}

impl Calls {
    /// Runs `call` on a task of its own.
    ///
    /// An HTTP server may drop a handler at any point, as when the client hangs up or a timeout
    /// layer fires. That must not cut a body's records short, or come between a publish and the
    /// storing of its answer.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        // The call is counted before the check, so that a stop either refuses it or waits for it.
        let running = self.is_stopped.subscribe();
        self.check_open()?;
        let task = async move {
            let result = call.await;
            drop(running);
            result
        };
        tokio::spawn(task.in_current_span())
            .await
            .map_err(internal)?
    }

    pub fn check_open(&self) -> Result<(), Refusal> {
        if *self.is_stopped.borrow() {
            return Err(Refusal::unavailable("the service has been stopped"));
        }
        Ok(())
    }

    pub fn refuse_more(&self) {
        self.is_stopped.send_replace(true);
    }

    /// Waits until no call is running.
    pub async fn finished(&self) {
        self.is_stopped.closed().await;
    }
}
