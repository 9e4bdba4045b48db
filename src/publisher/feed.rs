//! Publishes for a source that is its own outbox, so that its messages are never held.

use super::Publisher;
use super::sender::{Command, Patience, RunId, Terms, closed};
use crate::error::{Error, Result};
use crate::model::outcome::Report;
use crate::pipeline::Encoded;

/// A source's messages that are with the sender. They wait there, in order, through any trouble.
/// Dropping the feed withdraws those that have no outcome, and none of them is sent after that.
pub(crate) struct Feed {
    publisher: Publisher,
    id: RunId,
}

impl Feed {
    pub fn new(publisher: &Publisher) -> Feed {
        Feed {
            publisher: publisher.clone(),
            id: RunId::next(),
        }
    }

    /// Hands the parts of one record over now. The future only waits for their outcomes. An error
    /// means that some part has none, so the source must keep the record.
    pub fn submit(&self, parts: Vec<Encoded>) -> impl Future<Output = Result<Report>> + use<> {
        let terms = Terms {
            run: Some(self.id),
            ..Patience::Endless.into()
        };
        let answer = self.publisher.submit(parts, terms);
        async { answer.await.whole() }
    }
}

impl Publisher {
    /// Completes once the publisher has been closed, with the error that calls then get.
    pub(crate) async fn closed(&self) -> Error {
        match &self.engine {
            Some(engine) => engine.sender.commands.closed().await,
            None => std::future::pending().await,
        }
        closed()
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.publisher.tell(Command::Withdraw(self.id));
    }
}
