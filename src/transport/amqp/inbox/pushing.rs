//! Takes in the messages that the broker pushes to a subscription, and changes its prefetch.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::{StreamExt, TryStreamExt};
use lapin::Consumer;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use tokio::time::timeout;

use super::AmqpInbox;
use crate::transport::amqp::prefetch::Occasion;
use crate::transport::{Fault, FaultKind, Offset, Pace};

/// A backlog trickles in a few messages at a time. Handing them on and acknowledging them one
/// trickle at a time would cost more than decoding them, so a flow waits this long for more.
const LINGER: Duration = Duration::from_millis(4);
const TRICKLE_BYTES: usize = 32 * 1024;
/// How long the next of a run of counted messages is waited for. The whole run is handed on
/// together, so that all of it can be saved before a handler gets the first, which may crash the
/// process.
const COUNTED_GAP: Duration = Duration::from_millis(50);
/// How long a trial subscription is given to get a message.
const TRIAL: Duration = Duration::from_millis(100);

impl AmqpInbox {
    pub(super) async fn subscribe(&mut self, prefetch: u16) -> Result<Consumer, Fault> {
        let channel = &self.session.channel;
        let qos = channel.basic_qos(prefetch, Default::default());
        self.session.call(qos).await?;
        let queue = self.queue.clone();
        let arguments = stream_arguments(self.listen.offset);
        let consume = channel.basic_consume(queue, "".into(), Default::default(), arguments);
        self.session.call(consume).await
    }

    /// Ends a subscription, and takes in what was on its way. Returns how many messages that was.
    async fn cancel(&mut self, consumer: Consumer) -> Result<usize, Fault> {
        let channel = &self.session.channel;
        let cancel = channel.basic_cancel(consumer.tag(), Default::default());
        self.session.call(cancel).await?;
        let deliveries: Vec<_> = self.session.call(consumer.try_collect()).await?;
        let count = deliveries.len();
        for delivery in deliveries {
            self.accept(delivery);
        }
        Ok(count)
    }

    pub(super) async fn unsubscribe(&mut self) -> Result<(), Fault> {
        self.take_pushed();
        self.is_stopped = true;
        if let Some(consumer) = self.consumer.take() {
            self.cancel(consumer).await?;
        }
        Ok(())
    }

    /// A subscription keeps the prefetch that it began with, so a change means a new one.
    pub(super) async fn change_prefetch(&mut self, occasion: Occasion) -> Result<(), Fault> {
        self.take_pushed();
        // In a stream that is read with no offset, a new subscription would pass messages over.
        if self.is_stream && self.listen.offset.is_none() {
            return Ok(());
        }
        let Some(size) = self.prefetch.better_size(occasion, Instant::now()) else {
            return Ok(());
        };
        let Some(old) = self.consumer.take() else {
            return Ok(());
        };
        if self.is_stream {
            self.cancel(old).await?;
            self.consumer = Some(self.subscribe(size).await?);
            self.prefetch.changed_to(size);
            return Ok(());
        }

        // The two overlap, as a queue may be set to vanish with its last subscriber.
        let mut new = self.subscribe(size).await?;
        let mut first = None;
        if self.prefetch.needs_trial() {
            // On a queue with a single active consumer, cancelling the old one would hand the queue
            // to a standby. There the new one gets nothing, so the old one is given up only once
            // the new one has had a message.
            let Ok(delivery) = timeout(TRIAL, new.try_next()).await else {
                self.consumer = Some(old);
                let late_messages = self.cancel(new).await?;
                self.prefetch.trial_failed(late_messages, Instant::now());
                return Ok(());
            };
            first = delivery.map_err(|cause| self.session.fault(cause))?;
        }
        self.cancel(old).await?;
        self.prefetch.changed_to(size);
        self.consumer = Some(new);
        if let Some(delivery) = first {
            self.accept_pushed(delivery);
        }
        self.take_pushed();
        self.arrived.sort_by_key(|incoming| incoming.tag);
        Ok(())
    }

    /// Takes in a message of the current subscription.
    fn accept_pushed(&mut self, delivery: Delivery) {
        self.prefetch.occupy(delivery.delivery_tag);
        self.accept(delivery);
    }

    /// Takes in all that has been pushed. It is ready if that was anything, or if the subscription
    /// has ended.
    fn poll_pushed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut news = Poll::Pending;
        while let Some(consumer) = &mut self.consumer {
            match consumer.poll_next_unpin(context) {
                Poll::Pending => return news,
                Poll::Ready(Some(Ok(delivery))) => self.accept_pushed(delivery),
                Poll::Ready(Some(Err(cause))) => {
                    self.fault = Some(self.session.fault(cause));
                    self.consumer = None;
                }
                Poll::Ready(None) => self.consumer = None,
            }
            news = Poll::Ready(());
        }
        Poll::Ready(())
    }

    pub(super) fn take_pushed(&mut self) {
        let _ = self.poll_pushed(&mut Context::from_waker(Waker::noop()));
    }

    /// Returns whether more has come within `patience`, and the subscription goes on.
    pub(super) async fn more_comes_within(&mut self, patience: Duration) -> bool {
        let waited = timeout(patience, poll_fn(|context| self.poll_pushed(context))).await;
        waited.is_ok() && self.consumer.is_some()
    }

    /// Waits until a batch of pushed messages has arrived. A fault is reported only once the
    /// messages that came before it have been handed out.
    pub(super) async fn wait_for_pushed(&mut self, most: usize) -> Result<(), Fault> {
        if self.arrived.is_empty() {
            poll_fn(|context| self.poll_pushed(context)).await;
        }
        if self.arrived.is_empty() {
            self.check_channel()?;
            if self.is_stopped {
                return std::future::pending().await;
            }
            return Err(FaultKind::Unavailable.because(
                "the broker cancelled the subscription, as it does when a queue is deleted",
            ));
        }
        self.take_pushed();
        let batch = most.min(self.prefetch.size().into());
        let is_trickle = self.arrived.len() < batch / 2 && self.arrived_bytes < TRICKLE_BYTES;
        if is_trickle && self.has_backlog && self.listen.pace == Pace::Flow {
            tokio::time::sleep(LINGER).await;
            self.take_pushed();
        }
        while self.last_is_counted() && !self.prefetch.is_used_up() {
            if !self.more_comes_within(COUNTED_GAP).await {
                break;
            }
        }
        Ok(())
    }
}

fn stream_arguments(offset: Option<Offset>) -> FieldTable {
    let mut arguments = FieldTable::default();
    let value = match offset {
        None => return arguments,
        Some(Offset::First) => AMQPValue::LongString("first".into()),
        Some(Offset::Last) => AMQPValue::LongString("last".into()),
        Some(Offset::Next) => AMQPValue::LongString("next".into()),
        Some(Offset::At(position)) => {
            AMQPValue::LongLongInt(position.try_into().unwrap_or(i64::MAX))
        }
        Some(Offset::Since(time)) => {
            let since_1970 = time.duration_since(UNIX_EPOCH).unwrap_or_default();
            AMQPValue::Timestamp(since_1970.as_secs())
        }
    };
    arguments.insert("x-stream-offset".into(), value);
    arguments
}
