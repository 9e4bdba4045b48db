//! Gets messages to the broker, and gives each record exactly one outcome.

mod load;
mod retry;
mod run;
mod sender;
#[cfg(test)]
mod simulation;
mod status;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::oneshot;

use load::{BatchSize, Load};
pub use retry::Retried;
pub use run::{Progress, Run, Summary};
pub(crate) use sender::Patience;
use sender::driver::{self, Handle};
use sender::{Command, Settled, Terms, closed};
pub use status::{Flushed, Status, TroubleKind};

use crate::config::{Config, is_rate};
use crate::error::{Result, error};
use crate::limits;
use crate::model::message::{Headers, Message, Priority, Route};
use crate::model::outcome::{Outcome, Report, Skip};
use crate::pipeline::{Encoded, Encoder, Resolver, Use};
use crate::store::Store;
use crate::support::message_id::MessageId;
use crate::transport;
use crate::value::Moment;

/// How many records of one call are encoded before they are handed over.
const CHUNK: usize = 250;

/// Publishes records. Clones share one connection, on which their calls are pipelined.
///
/// A call returns only when its outcome is true and durable. An error means that the record has
/// no outcome and is still the caller's. If a call's future is dropped, its messages may still be
/// sent or held.
#[derive(Clone)]
pub struct Publisher {
    resolver: Arc<Resolver>,
    /// `None` when the config is not enabled.
    engine: Option<Engine>,
}

#[derive(Clone)]
struct Engine {
    sender: Handle,
    store: Store,
}

impl Publisher {
    /// Loads the pipelines and opens the state directory. It works with the broker down, and
    /// starts sending whatever the outbox holds for this config.
    pub async fn open(config: Config) -> Result<Publisher> {
        if config.producer.max_in_flight == 0 || !config.producer.rate.iter().all(is_rate) {
            return Err(error!(
                Config,
                "max_in_flight must be at least 1, and the rate from 0.001 to 1e9 messages a second"
            ));
        }
        let resolver = Resolver::new(config, Use::Publish)?;
        let (config, mut engine) = (&resolver.config, None);
        if config.enabled {
            let (transport, store) = (transport::open(config)?, Store::open(config).await?);
            let sender = driver::spawn(config, store.clone(), transport).await;
            engine = Some(Engine { sender, store });
        }
        Ok(Publisher { resolver, engine })
    }

    /// Publishes one record under a schema key. Missing config is a skip, not an error.
    pub async fn publish<T: Serialize + ?Sized>(&self, key: &str, record: &T) -> Result<Outcome> {
        let encoded = self
            .resolver
            .record_encoder(key)
            .await?
            .encode(record, MessageId::random());
        self.publish_one(encoded).await
    }

    /// Publishes records in order, pipelined, with an outcome for each.
    ///
    /// If the state directory fails part of the way, the error says how many had an outcome.
    pub async fn publish_all<I: IntoIterator<Item: Serialize>>(
        &self,
        key: &str,
        records: I,
    ) -> Result<Report> {
        let (mut encoder, seed) = (
            self.resolver.record_encoder(key).await?,
            MessageId::random(),
        );
        let encoded = records
            .into_iter()
            .zip(0..)
            .map(move |(record, index)| encoder.encode(&record, seed.nth(index)));
        self.settle_all(encoded, Patience::Call(None)).await.whole()
    }

    /// Publishes what an [`Encoder`] gave, in order: messages are sent, and invalid records are
    /// stored as dead letters. With `hold_after`, what is not confirmed that long after the call is held.
    ///
    /// Each record gets its outcome, or the reason why it could be neither sent nor stored.
    pub async fn publish_encoded(
        &self,
        records: Vec<Encoded>,
        hold_after: Option<Duration>,
    ) -> Result<Vec<Result<Outcome>>> {
        let is_made_up = |record: &Encoded| matches!(record, Encoded::Message(message) if message.route.made_up_id);
        if !self.config().uses_local_bus() && records.iter().any(is_made_up) {
            return Err(error!(
                Config,
                "a message names a schema id that no registry gave, so it cannot go to a real broker"
            ));
        }
        let (count, deadline) = (
            records.len(),
            hold_after.and_then(|most| Instant::now().checked_add(most)),
        );
        let mut settled = self
            .settle_all(records.into_iter(), Patience::Call(deadline))
            .await;
        settled.outcomes.resize(count, None);
        Ok(settled.each().collect())
    }

    /// An encoder that shares this publisher's templates and schemas.
    pub fn encoder(&self) -> Encoder {
        Encoder(Arc::clone(&self.resolver))
    }

    /// Publishes a body as it is, to the broker's exchange with `topic` as its routing key.
    /// A stream takes the body and the headers alone.
    pub async fn publish_bytes(
        &self,
        topic: &str,
        headers: Headers,
        priority: Option<Priority>,
        body: Vec<u8>,
    ) -> Result<Outcome> {
        crate::model::binding::check_topic(topic)?;
        if body.len() > limits::MESSAGE_BYTES
            || headers
                .values()
                .any(|header| matches!(header, crate::Header::Float(value) if !value.is_finite()))
        {
            return Err(error!(
                Input,
                "a body may have at most {} MiB, and a header cannot be NaN or infinite",
                limits::MESSAGE_BYTES / limits::MIB
            ));
        }
        let exchange = self.resolver.config.exchange_of("").to_owned();
        self.publish_raw(
            Route {
                exchange,
                routing_key: topic.to_owned(),
                headers,
                priority,
                ..Route::default()
            },
            body,
        )
        .await
    }

    pub(crate) async fn publish_raw(&self, route: Route, body: Vec<u8>) -> Result<Outcome> {
        let message = Message {
            id: MessageId::random(),
            time: Moment::now_micros(),
            route: Arc::new(route),
            body,
        };
        self.publish_one(Encoded::Message(message)).await
    }

    /// Connects now, if there is no connection. The error says why there is none.
    pub async fn connect(&self) -> Result<()> {
        match self.ask(|reply| Command::Connect { reply }).await? {
            Some(failure) => Err(failure.error),
            None => Ok(()),
        }
    }

    /// Waits until the outbox has nothing left for this config, or until the broker has been in
    /// trouble for `wait`. The outbox drains without this, too.
    pub async fn flush(&self, wait: Duration) -> Result<Flushed> {
        let flushed = self.ask(|reply| Command::Flush { wait, reply }).await?;
        if let Some(store) = self.store() {
            store.forget_held_at_open();
        }
        Ok(flushed)
    }

    /// How the publisher is doing.
    pub fn status(&self) -> Status {
        self.engine
            .as_ref()
            .map(|engine| engine.sender.status.borrow().clone())
            .unwrap_or_default()
    }

    /// Its outbox and dead letters. A publisher that is not enabled has none.
    pub fn store(&self) -> Option<&Store> {
        self.engine.as_ref().map(|engine| &engine.store)
    }

    /// The config that it was opened with.
    pub fn config(&self) -> &Config {
        &self.resolver.config
    }

    /// Settles or holds what has been accepted, and closes the connection, for all clones.
    /// Held messages stay in the outbox. Later calls fail with [`ErrorKind::Closed`](crate::ErrorKind::Closed).
    pub async fn close(&self) -> Result<()> {
        // An error here only says that it is closed already.
        self.ask(|reply| Command::Close { reply }).await.or(Ok(()))
    }

    pub(crate) fn resolver(&self) -> &Arc<Resolver> {
        &self.resolver
    }

    /// A refused login is found before any record is taken up, so that none is held for it.
    async fn check_login(&self) -> Result<()> {
        match self.ask(|reply| Command::Connect { reply }).await? {
            Some(failure) if failure.needs_fixing => Err(failure.error),
            _ => Ok(()),
        }
    }

    async fn ask<T: Default>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T> {
        let Some(engine) = &self.engine else {
            return Ok(T::default());
        };
        let (reply, answer) = oneshot::channel();
        engine
            .sender
            .commands
            .send(command(reply))
            .map_err(|_| closed())?;
        answer.await.map_err(|_| closed())
    }

    /// Gives the sender a command that has no answer. A sender that has closed no longer needs it.
    fn tell(&self, command: Command) {
        if let Some(engine) = &self.engine {
            let _ = engine.sender.commands.send(command);
        }
    }

    /// Hands records over now. The future only waits for their outcomes.
    fn submit(
        &self,
        records: Vec<Encoded>,
        terms: Terms,
    ) -> impl Future<Output = Settled> + Send + use<> {
        let count = records.len();
        let is_enabled = self.engine.is_some();
        let (reply, answer) = oneshot::channel();
        self.tell(Command::Publish {
            records,
            terms,
            reply,
        });
        async move {
            if !is_enabled {
                return Settled {
                    outcomes: vec![Some(Outcome::Skipped(Skip::Disabled)); count],
                    stop: None,
                };
            }
            answer
                .await
                .unwrap_or_else(|_| Settled::refused(count, closed()))
        }
    }

    async fn publish_one(&self, record: Encoded) -> Result<Outcome> {
        self.submit(vec![record], Patience::Call(None).into())
            .await
            .each()
            .next()
            .ok_or_else(closed)?
    }

    /// Keeps the window full, with no more than that in memory. It takes no more records once one is left with no outcome.
    pub(crate) async fn settle_all(
        &self,
        mut records: impl Iterator<Item = Encoded>,
        patience: Patience,
    ) -> Settled {
        let mut all = Settled::default();
        let mut submitted = VecDeque::new();
        let mut load = Load::new(&self.config().producer);
        let mut has_failed = false;
        loop {
            let mut chunk = Vec::new();
            let mut bytes = 0;
            while chunk.len() < CHUNK && bytes < limits::MIB && !has_failed && load.has_room() {
                let Some(record) = records.next() else { break };
                bytes += record.size();
                chunk.push(record);
            }
            if !chunk.is_empty() {
                let size = BatchSize {
                    records: chunk.len(),
                    bytes,
                };
                load.add(size);
                submitted.push_back((size, self.submit(chunk, patience.into())));
                // The sender may share this thread, and should not wait for the whole window to be encoded.
                tokio::task::yield_now().await;
                continue;
            }
            let Some((size, answer)) = submitted.pop_front() else {
                return all;
            };
            let settled = answer.await;
            load.remove(size);
            has_failed |= settled.lacks_outcomes();
            all.extend(settled);
        }
    }
}
