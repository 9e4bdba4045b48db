//! Reads a queue or a topic, one message after another.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures_util::Stream;
use futures_util::future::BoxFuture;

use super::{Consumer, Delivery, Receipt, Receiver, Undecodable, patience};
use crate::binding::{Binding, check_queue_name};
use crate::config::{QueueKind, Version};
use crate::error::{Result, error};
use crate::message::Priority;
use crate::transport::{Feed, Listen, Offset, Pace};

const PREFETCH: u64 = 1000;
const BATCH: u64 = 250;
/// How often a subscription that cannot be pushed to looks for messages.
const POLL: Duration = Duration::from_millis(100);

/// A subscription that is being set up. It begins with [`start`](Subscribe::start) or [`for_each`](Subscribe::for_each).
#[must_use = "nothing is received until it is started"]
pub struct Subscribe {
    consumer: Consumer,
    from: Result<Feed>,
    undecodable: Undecodable,
    reader: Option<Version>,
    priorities: Option<Vec<Priority>>,
    limit: u64,
    timeout: Option<Duration>,
    peek: bool,
    offset: Option<Offset>,
    until: BoxFuture<'static, ()>,
}

impl Consumer {
    /// Reads a durable queue. A message that cannot be decoded becomes a dead letter.
    pub fn queue(&self, name: &str) -> Subscribe {
        let subscribe =
            self.subscribe(check_queue_name(name).map(|()| Feed::Queue(name.to_owned())), Undecodable::Bury);
        Subscribe { offset: self.config.is_stream(name).then_some(Offset::Next), ..subscribe }
    }

    /// Reads the messages whose routing key fits `pattern`, from now until the subscription ends.
    /// Its temporary queue counts as a route. One that cannot be decoded comes with the reason.
    pub fn topic(&self, pattern: &str) -> Subscribe {
        self.subscribe(
            Binding::topic(pattern).map(|binding| Feed::Temporary { binding, watches: false }),
            Undecodable::Show,
        )
    }

    /// Like [`topic`](Consumer::topic), but a message with no routing key goes by its subject, and
    /// on the local bus it is no route. On RabbitMQ it is one, so while it runs, messages that no
    /// other queue takes are confirmed and not returned.
    pub fn watch(&self, pattern: &str) -> Subscribe {
        self.subscribe(
            Binding::topic(pattern).map(|binding| Feed::Temporary { binding, watches: true }),
            Undecodable::Show,
        )
    }

    fn subscribe(&self, from: Result<Feed>, undecodable: Undecodable) -> Subscribe {
        let until = Box::pin(std::future::pending());
        Subscribe {
            consumer: self.clone(),
            from,
            undecodable,
            reader: None,
            priorities: None,
            limit: u64::MAX,
            timeout: None,
            peek: false,
            offset: None,
            until,
        }
    }
}

impl Subscribe {
    /// Ends after so many messages, dead letters included.
    pub fn limit(self, limit: u64) -> Self {
        Subscribe { limit, ..self }
    }

    /// Ends when nothing has come for this long. With zero it never waits: it fetches what the queue holds now.
    pub fn timeout(self, idle: Duration) -> Self {
        Subscribe { timeout: Some(idle), ..self }
    }

    /// Ends when `stop` completes.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'static) -> Self {
        Subscribe { until: Box::pin(stop), ..self }
    }

    /// Takes only messages of these priorities. The others stay in a durable queue, but no other
    /// subscriber gets them until this one ends.
    pub fn priorities(self, wanted: impl IntoIterator<Item = Priority>) -> Self {
        Subscribe { priorities: Some(wanted.into_iter().collect()), ..self }
    }

    /// Gives every value the shape of this version of its subject.
    pub fn reader_version(self, version: Version) -> Self {
        Subscribe { reader: Some(version), ..self }
    }

    /// Reads a stream queue from here on. Reading takes nothing out of a stream.
    pub fn offset(self, offset: Offset) -> Self {
        Subscribe { offset: Some(offset), ..self }
    }

    /// Decodes nothing, for bodies that are not Avro.
    pub fn raw(self) -> Self {
        Subscribe { undecodable: Undecodable::Raw, ..self }
    }

    /// Acknowledges and stores nothing, so the queue keeps it all. With no time-out it ends at the queue's end.
    pub fn peek(self) -> Self {
        let undecodable = if self.undecodable == Undecodable::Bury { Undecodable::Show } else { self.undecodable };
        Subscribe { peek: true, undecodable, timeout: self.timeout.or(Some(Duration::ZERO)), ..self }
    }

    /// Subscribes. It is an error if the broker cannot be reached now; later outages are waited out.
    pub async fn start(self) -> Result<Subscription> {
        let from = self.from?;
        let is_quorum =
            matches!(&from, Feed::Queue(name) if self.consumer.config.kind_of(name) == Some(QueueKind::Quorum));
        if self.peek && self.limit > 1 && is_quorum {
            return Err(error!(
                Config,
                "a quorum queue does not take messages back in order, so a peek at it needs a limit of 1"
            ));
        }
        // Messages that stay unacknowledged would use up a prefetch.
        let must_fetch = self.peek
            || self.timeout == Some(Duration::ZERO)
            || (self.priorities.is_some() && matches!(from, Feed::Queue(_)));
        let listen = Listen {
            from,
            pace: if must_fetch { Pace::Fetch } else { Pace::Flow(self.limit.clamp(1, PREFETCH) as u16) },
            offset: self.offset,
            is_again: false,
        };
        let mut receiver = Receiver::new(&self.consumer, listen, self.undecodable, self.reader)?;
        receiver.priorities = self.priorities;
        receiver.connect().await?;
        let (left, timeout, peek, until) = (self.limit, self.timeout, self.peek, self.until);
        Ok(Subscription { receiver, ready: VecDeque::new(), given: Vec::new(), left, timeout, peek, until, dead: 0 })
    }

    /// Calls `callback` with each message, and returns how many. A message is acknowledged only
    /// after its call has succeeded; an error ends the subscription and leaves it in the queue.
    pub async fn for_each<E: std::fmt::Display>(
        self,
        mut callback: impl AsyncFnMut(Delivery) -> Result<(), E>,
    ) -> Result<u64> {
        let (mut subscription, mut count) = (self.start().await?, 0);
        while let Some(delivery) = subscription.next().await? {
            if let Err(cause) = callback(delivery).await {
                subscription.given.pop();
                return subscription.close().await.and(Err(error!(Handler, "{cause}")));
            }
            count += 1;
        }
        Ok(count)
    }
}

/// Messages from a queue or a topic.
///
/// Asking for more says that those given so far are dealt with, and only then are they
/// acknowledged. So if the process dies or this is dropped, they are delivered again.
pub struct Subscription {
    receiver: Receiver,
    ready: VecDeque<Delivery>,
    /// Given to the caller, and not yet acknowledged.
    given: Vec<Receipt>,
    /// How many more may be received.
    left: u64,
    timeout: Option<Duration>,
    peek: bool,
    until: BoxFuture<'static, ()>,
    dead: u64,
}

impl Subscription {
    /// The next message, or `None` at the end. Use a time-out or `until` in place of dropping the future.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        self.refill().await?;
        Ok(self.ready.pop_front().inspect(|delivery| self.given.push(delivery.receipt)))
    }

    /// The messages that are at hand, waiting for at least one. None means the end.
    pub async fn next_batch(&mut self) -> Result<Vec<Delivery>> {
        self.refill().await?;
        self.given.extend(self.ready.iter().map(|delivery| delivery.receipt));
        Ok(std::mem::take(&mut self.ready).into())
    }

    /// The messages as a stream, which ends after an error.
    pub fn into_stream(self) -> impl Stream<Item = Result<Delivery>> + Send + Unpin {
        let step = async |mut subscription: Subscription| {
            Ok(subscription.next().await?.map(|delivery| (delivery, subscription)))
        };
        Box::pin(futures_util::stream::try_unfold(self, step))
    }

    /// How many messages could not be decoded and became dead letters.
    pub fn dead(&self) -> u64 {
        self.dead
    }

    /// Acknowledges what has been given, and returns the rest to the queue.
    pub async fn close(mut self) -> Result<()> {
        self.left = 0;
        self.ready.clear();
        self.refill().await
    }

    /// Returns to the queue all that has not been acknowledged, the last messages given included.
    pub async fn abandon(mut self) {
        self.receiver.release().await;
    }

    async fn refill(&mut self) -> Result<()> {
        if !self.ready.is_empty() {
            return Ok(());
        }
        if self.left == 0 {
            self.receiver.stop();
        }
        let given = std::mem::take(&mut self.given);
        if !self.peek && !given.is_empty() {
            self.receiver.ack(given).await;
        }
        let mut outcome = Ok(());
        while self.ready.is_empty() && self.left > 0 && outcome.is_ok() {
            outcome = self.receive().await;
        }
        if self.ready.is_empty() {
            self.left = 0;
            self.receiver.release().await;
        }
        outcome
    }

    /// Waits until something comes, or ends the subscription.
    async fn receive(&mut self) -> Result<()> {
        let idle = self.timeout.map(patience);
        let mut was_stopped = false;
        {
            let mut until = pin!(async {
                let timeout = futures_util::future::OptionFuture::from(idle.map(tokio::time::sleep));
                tokio::select! {
                    () = &mut self.until => was_stopped = true,
                    Some(()) = timeout => {}
                }
            });
            // A queue that is never empty must not keep a stop from being seen.
            while futures_util::poll!(&mut until).is_pending() {
                let received = self.receiver.receive(self.left.min(BATCH) as usize, until.as_mut()).await?;
                let count = (received.deliveries.len() + received.dead) as u64;
                self.ready.extend(received.deliveries);
                (self.left, self.dead) = (self.left - count, self.dead + received.dead as u64);
                if received.was_cut_short || (count == 0 && self.timeout == Some(Duration::ZERO)) {
                    break;
                } else if count > 0 {
                    return Ok(());
                }
                tokio::time::sleep(POLL).await;
            }
        }
        self.left = 0;
        self.receiver.hindrance().filter(|_| !was_stopped && self.ready.is_empty()).map_or(Ok(()), Err)
    }
}
