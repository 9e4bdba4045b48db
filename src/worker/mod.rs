//! Runs a handler on each message of a queue, and publishes what it gives.

mod acks;
mod dispatch;
mod feedback;
mod file_mode;
mod forwarding;
mod handling;
mod intake;
mod job;
mod outputs;
mod readiness;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use dispatch::Dispatch;
use handling::{Ending, Handling};
pub use job::{Failure, Halt, Job};
pub use outputs::Done;
pub use readiness::{NotReady, Readiness};

use crate::config::{Config, Version};
use crate::consumer::{Consumer, Delivery, Reading, Receiver, Undecodable};
use crate::decoder::decoded::Purpose;
use crate::error::{Error, Result, error};
use crate::model::binding::check_queue_name;
use crate::model::outcome::Counts;
use crate::pipeline::Resolver;
use crate::publisher::{Publisher, Requirement};
use crate::transport::{FaultKind, Feed, Listen, Offset, Pace};

/// Asking for messages now and then instead of having them pushed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Polling {
    /// The pause after a poll that found the queue empty.
    pub interval: Duration,
    /// Up to this much is added to each pause, so that workers do not poll in step.
    pub jitter: Duration,
    /// The most messages of one poll. It never asks for more than it has room to handle.
    pub batch: usize,
}

/// What a worker did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Worked {
    /// The messages whose handler succeeded, and that were acknowledged.
    pub finished: u64,
    /// The messages whose handler succeeded after their connection was lost, and that did not come
    /// back to this worker to be acknowledged. The broker delivers them again.
    pub unacknowledged: u64,
    /// The messages that became dead letters.
    pub dead: u64,
    /// What became of the handler's outputs.
    pub outputs: Counts,
    /// Why it could not go on. The messages that it had not finished are still in the queue, or are
    /// dead letters if they were acknowledged early.
    pub stop: Option<Error>,
}

/// Handles the messages of one queue. The config's `consumer` section says how many at once, how
/// often each is retried, and when it is acknowledged.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    queue: String,
    name: Option<String>,
    keys: Vec<String>,
    feedback: Option<String>,
    reader: Option<Version>,
    limit: u64,
    timeout: Option<Duration>,
    idle: Option<Duration>,
    polling: Option<Polling>,
    until: BoxFuture<'static, ()>,
    readiness: watch::Sender<Result<(), NotReady>>,
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker")
            .field("queue", &self.queue)
            .field("keys", &self.keys)
            .finish_non_exhaustive()
    }
}

impl Worker {
    /// A worker for this queue.
    pub fn new(queue: &str) -> Worker {
        Worker {
            queue: queue.to_owned(),
            name: None,
            keys: Vec::new(),
            feedback: None,
            reader: None,
            limit: u64::MAX,
            timeout: None,
            idle: None,
            polling: None,
            until: Box::pin(std::future::pending()),
            readiness: watch::Sender::new(Err(NotReady::NotSubscribed)),
        }
    }

    /// Sets its name in feedback and events. The default is the queue's name and the process id.
    pub fn name(self, name: &str) -> Self {
        Worker {
            name: Some(name.to_owned()),
            ..self
        }
    }

    /// Adds a schema key that the handler's outputs are published to.
    pub fn to(mut self, key: &str) -> Self {
        if !self.keys.iter().any(|known| known == key) {
            self.keys.push(key.to_owned());
        }
        self
    }

    /// Sends `start`, `complete` and `error` events, as JSON, straight to this queue.
    pub fn feedback(self, queue: &str) -> Self {
        Worker {
            feedback: Some(queue.to_owned()),
            ..self
        }
    }

    /// Gives every value the shape of this version of its subject.
    pub fn reader_version(self, version: Version) -> Self {
        Worker {
            reader: Some(version),
            ..self
        }
    }

    /// Ends after so many messages, dead letters included.
    pub fn limit(self, limit: u64) -> Self {
        Worker { limit, ..self }
    }

    /// Fails a try that takes longer than this, and drops its future.
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        Worker {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Ends when it has had nothing to do for this long. With zero it handles what the queue holds,
    /// and then ends.
    pub fn idle_timeout(mut self, idle: Duration) -> Self {
        self.idle = Some(idle);
        // Only a fetch can show that the queue is empty.
        if idle.is_zero() && self.polling.is_none() {
            self.polling = Some(Polling {
                interval: Duration::from_millis(10),
                jitter: Duration::ZERO,
                batch: usize::MAX,
            });
        }
        self
    }

    /// Polls instead of having messages pushed.
    pub fn poll(self, polling: Polling) -> Self {
        Worker {
            polling: Some(polling),
            ..self
        }
    }

    /// Takes no more messages once `stop` completes, such as on SIGTERM, and finishes those it has
    /// begun. A quick worker also finishes those that it has taken ahead, for up to a second.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Worker {
            until: Box::pin(stop),
            ..self
        }
    }

    /// Gives something that tells, while the worker runs, whether it is taking messages.
    pub fn readiness(&self) -> Readiness {
        Readiness(self.readiness.subscribe())
    }

    /// Runs until its limit, its idle timeout or `until`. It waits out outages of the broker.
    ///
    /// With late acks a message is acknowledged only once its outputs are confirmed or held, or it
    /// is stored as a dead letter. If the future is dropped, unfinished messages are delivered
    /// again. The error is for what is wrong from the start; what goes wrong later is in
    /// [`Worked::stop`].
    pub async fn run<T, F, H>(self, config: Config, handler: H) -> Result<Worked>
    where
        T: DeserializeOwned + Send + 'static,
        H: Fn(Job<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Done, Failure>> + Send + 'static,
    {
        let publisher = Publisher::open(config).await?;
        let worked = self.run_with(&publisher, handler).await;
        publisher.close().await?;
        worked
    }

    /// Like [`run`](Worker::run), with a publisher that stays the caller's, and its config.
    ///
    /// [`Publisher::reload`] reloads the worker too. It fails if an output key would be removed.
    pub async fn run_with<T, F, H>(self, publisher: &Publisher, handler: H) -> Result<Worked>
    where
        T: DeserializeOwned + Send + 'static,
        H: Fn(Job<T>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Done, Failure>> + Send + 'static,
    {
        let handle = |handling: Arc<Handling<H>>, delivery: Delivery| async move {
            let ending = handling.handle(&delivery).await;
            handling.conclude(&delivery, ending).await
        };
        self.work(publisher, handler, Purpose::Reading, handle)
            .await
    }

    /// Like [`run_with`](Worker::run_with) with no handler: each message's value is a record for
    /// every key of [`to`](Worker::to). That turns JSON into Avro, or one version into the next.
    ///
    /// An Avro value keeps its types on the way. A message that does not fit one of the keys
    /// becomes a dead letter at once, and nothing is published for it.
    pub async fn forward(self, publisher: &Publisher) -> Result<Worked> {
        if self.keys.is_empty() {
            return Err(error!(
                Config,
                "a worker with no handler needs an output key"
            ));
        }
        let forward = |handling: Arc<Handling<()>>, delivery: Delivery| async move {
            let ending = handling.forward(&delivery).await;
            handling.conclude(&delivery, ending).await
        };
        self.work(publisher, (), Purpose::Forwarding, forward).await
    }

    /// `handle` takes one message to its end.
    async fn work<H, F>(
        self,
        publisher: &Publisher,
        handler: H,
        purpose: Purpose,
        handle: impl Fn(Arc<Handling<H>>, Delivery) -> F,
    ) -> Result<Worked>
    where
        F: Future<Output = Result<Ending>> + Send + 'static,
    {
        let keys = self.keys.clone();
        let keeps_keys: Arc<Requirement> = Arc::new(move |_, new| check_keys_remain(&keys, new));
        publisher.require(&keeps_keys);
        let mut reloads = publisher.reloads();
        let consumer = Consumer::open(reloads.borrow_and_update().config.clone())?;
        consumer.config.events.labels.add([self.queue.as_str()]);
        let mut receiver = self.receiver(&consumer, purpose)?;
        if let Some(queue) = &self.feedback {
            check_feedback_queue(&consumer, queue).await?;
        }
        receiver.recall().await?;
        let handling = Arc::new(Handling {
            handler,
            name: self
                .name
                .clone()
                .unwrap_or_else(|| format!("{}-{}", self.queue, std::process::id())),
            queue: self.queue.clone(),
            keys: self.keys.clone(),
            feedback_queue: self.feedback.clone(),
            timeout: self.timeout,
            publisher: publisher.clone(),
            consumer: consumer.clone(),
        });
        for key in &self.keys {
            handling.check_key(key).await?;
        }
        let begin = |delivery| handle(Arc::clone(&handling), delivery);
        let dispatch = Dispatch::new(self, &handling.name, &consumer.config, receiver, reloads);
        Ok(dispatch.run(begin).await)
    }

    fn receiver(&self, consumer: &Consumer, purpose: Purpose) -> Result<Receiver> {
        check_queue_name(&self.queue)?;
        let config = &consumer.config;
        let pace = match u16::try_from(config.consumer.max_in_flight) {
            Ok(0) | Err(_) => {
                return Err(error!(
                    Config,
                    "consumer.max_in_flight must be from 1 to 65535"
                ));
            }
            Ok(_) if self.polling.is_some() => Pace::Fetch,
            Ok(prefetch) => Pace::Push(prefetch),
        };
        let mut listen = Listen::new(Feed::Queue(self.queue.clone()), pace);
        if config.is_stream(&self.queue) {
            listen.offset = Some(Offset::Next);
        }
        let reading = Reading {
            undecodable: Undecodable::DeadLetter,
            reader: self.reader,
            purpose,
            priorities: None,
            is_peek: false,
        };
        Receiver::new(consumer, listen, reading)
    }
}

fn check_keys_remain(keys: &[String], new: &Resolver) -> Result<()> {
    for key in keys {
        if !new.key_names().any(|name| name == key) {
            return Err(error!(
                MissingConfig,
                "the schema key {key} would be removed, and the worker's outputs go to it"
            ));
        }
    }
    Ok(())
}

/// A broker that is down is no error, as the worker waits for it.
async fn check_feedback_queue(consumer: &Consumer, queue: &str) -> Result<()> {
    check_queue_name(queue)?;
    match consumer.check_queue(queue).await {
        Err(fault) if fault.kind != FaultKind::Unavailable => {
            Err(Error::from(fault).at("the feedback queue"))
        }
        _ => Ok(()),
    }
}
