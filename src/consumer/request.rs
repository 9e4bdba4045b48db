//! What a subscription and its deliveries ask of the task that owns the connection.

use tokio::sync::{mpsc, oneshot};

use super::ledger::Receipt;
use super::taken::Taken;
use crate::error::{Error, Result, error};

pub(super) enum Request {
    /// Asks for messages. The answer has at least one, or none at the end.
    Next(oneshot::Sender<Result<Vec<Taken>>>),
    /// Acknowledges messages that have been handled, without an answer.
    Done(Vec<Receipt>),
    Settle(Settlement, oneshot::Sender<Result<()>>),
    /// Gives back every message that is not settled, and then answers.
    Close(oneshot::Sender<()>),
}

/// What the application has decided about one delivery.
pub(super) enum Settlement {
    Ack(Receipt),
    Reject { message: Box<Taken>, reason: String },
    Requeue(Receipt),
}

/// What a subscription shares with its deliveries.
#[derive(Debug)]
pub(super) struct Origin {
    pub queue: String,
    pub requests: mpsc::UnboundedSender<Request>,
}

impl Origin {
    /// If the task has ended, the request is dropped, and so waiting for its answer fails.
    pub fn send(&self, request: Request) {
        let _ = self.requests.send(request);
    }
}

/// The error for a request that gets no answer.
pub(super) fn ended() -> Error {
    error!(
        Closed,
        "the subscription has ended, and what it had not acknowledged has gone back to the queue"
    )
}
