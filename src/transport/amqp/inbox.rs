//! Receives from a RabbitMQ queue.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use lapin::Consumer;
use lapin::message::{BasicGetMessage, Delivery};
use lapin::options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::acks::Acks;
use super::names::name;
use super::properties::DeliveryReader;
use super::session::Session;
use super::topology::bind;
use crate::limits;
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Offset, Pace};

/// RabbitMQ limits what it pushes by count alone, and lapin takes all of it into memory. So a flow starts with few
/// messages, and then asks for as many as would take this much.
const FLOW_BYTES: usize = 16 * limits::MIB;
/// No more messages are taken from lapin once those at hand take this much.
const BATCH_BYTES: usize = 4 * limits::MIB;
const FIRST_PREFETCH: u16 = 8;
/// A backlog trickles in a few messages at a time. Handing them on and acknowledging them one
/// trickle at a time would cost more than decoding them, so a flow waits this long for more.
const LINGER: Duration = Duration::from_millis(4);
const TRICKLE_BYTES: usize = 32 * 1024;
/// The fetches that may be under way at once. All their messages are taken in, whatever their size.
const FETCHES: usize = 16;

pub(super) struct AmqpInbox {
    session: Session,
    queue: ShortString,
    listen: Listen,
    /// The subscription, until it has given its last message.
    consumer: Option<Consumer>,
    /// The reply to the request that ends the subscription.
    cancelling: Option<Attempt<'static, ()>>,
    /// Why the subscription has failed, if it has.
    fault: Option<Fault>,
    prefetch: u16,
    /// Whether its messages have had positions in a stream.
    is_stream: bool,
    /// The count and the size of the bodies since the prefetch was last looked at.
    seen_messages: usize,
    seen_bytes: usize,
    reader: DeliveryReader,
    /// Messages that have come and are not handed out yet, and the size of their bodies. They are kept here, like the
    /// fetches that are under way, so that nothing is lost when a wait is given up.
    arrived: VecDeque<Incoming>,
    arrived_bytes: usize,
    /// Whether the last messages came several at once. One that comes alone is not made to linger.
    has_backlog: bool,
    fetching: FuturesOrdered<Attempt<'static, Option<BasicGetMessage>>>,
    /// How many to fetch at once, by the queue's length and the size of the last message.
    fetches: usize,
    acks: Acks,
}

impl AmqpInbox {
    pub async fn open(session: Session, exchange: &str, listen: Listen) -> Result<AmqpInbox, Fault> {
        let declare = |name, options| session.call(session.channel.queue_declare(name, options, FieldTable::default()));
        let queue = match &listen.from {
            Feed::Queue(queue) => name(queue)?,
            Feed::Temporary { binding, .. } => {
                let queue = declare("".into(), QueueDeclareOptions { exclusive: true, ..Default::default() }).await?;
                bind(&session, queue.name().as_str(), exchange, binding).await?;
                queue.name().clone()
            }
        };
        // Subscribing finds a missing queue too, and needs no more than the right to read.
        if listen.pace == Pace::Fetch {
            declare(queue.clone(), QueueDeclareOptions { passive: true, ..Default::default() }).await?;
        }
        let prefetch = match listen.pace {
            Pace::Fetch => 0,
            Pace::Push(count) => count,
            // The broker may have hung up on a slow reader of huge messages. One at a time always gets on.
            Pace::Flow(_) if listen.is_again => 1,
            Pace::Flow(most) => most.min(FIRST_PREFETCH),
        };
        let mut inbox = AmqpInbox {
            session,
            queue,
            listen,
            consumer: None,
            cancelling: None,
            fault: None,
            prefetch,
            is_stream: false,
            seen_messages: 0,
            seen_bytes: 0,
            reader: DeliveryReader::default(),
            arrived: VecDeque::new(),
            arrived_bytes: 0,
            has_backlog: false,
            fetching: FuturesOrdered::new(),
            fetches: 1,
            acks: Acks::default(),
        };
        if prefetch > 0 {
            inbox.subscribe().await?;
        }
        Ok(inbox)
    }

    async fn subscribe(&mut self) -> Result<(), Fault> {
        let session = &self.session;
        session.call(session.channel.basic_qos(self.prefetch, Default::default())).await?;
        let arguments = stream_arguments(self.listen.offset);
        let consume = session.channel.basic_consume(self.queue.clone(), "".into(), Default::default(), arguments);
        self.consumer = Some(session.call(consume).await?);
        Ok(())
    }

    /// Takes in what was on its way to a subscription that has been cancelled.
    async fn drain(&mut self, consumer: Consumer) -> Result<(), Fault> {
        for delivery in self.session.call(consumer.try_collect::<Vec<_>>()).await? {
            self.accept(delivery);
        }
        Ok(())
    }

    async fn cancel(&mut self, consumer: Consumer) -> Result<(), Fault> {
        self.session.call(self.session.channel.basic_cancel(consumer.tag(), Default::default())).await?;
        self.drain(consumer).await
    }

    /// A subscription keeps the prefetch that it began with, so a change means a new one.
    async fn fit_prefetch(&mut self) -> Result<(), Fault> {
        let Pace::Flow(most) = self.listen.pace else { return Ok(()) };
        // In a stream that is read with no offset, a new subscription would pass messages over.
        let would_skip = self.is_stream && self.listen.offset.is_none();
        if self.cancelling.is_some() || self.seen_messages < self.prefetch.into() || would_skip {
            return Ok(());
        }
        let mean_size = std::mem::take(&mut self.seen_bytes) / std::mem::take(&mut self.seen_messages);
        let fitting = (FLOW_BYTES / (mean_size + 1)).clamp(1, most.into()) as u16;
        if fitting / 4 < self.prefetch && fitting > self.prefetch / 4 {
            return Ok(());
        }
        let Some(old) = self.consumer.take() else { return Ok(()) };
        self.prefetch = fitting;
        if self.is_stream {
            self.cancel(old).await?;
            return self.subscribe().await;
        }
        // The two overlap, as a queue may be set to vanish with its last subscriber. Tags give the order.
        self.subscribe().await?;
        self.cancel(old).await?;
        while self.take_one(&mut Context::from_waker(Waker::noop())) {}
        self.arrived.make_contiguous().sort_by_key(|incoming| incoming.tag);
        Ok(())
    }

    fn accept(&mut self, delivery: Delivery) {
        let incoming = self.reader.read(delivery);
        if let Some(next) = incoming.next_offset() {
            self.is_stream = true;
            self.listen.offset = self.listen.offset.and(Some(next));
        }
        self.seen_messages += 1;
        self.seen_bytes += incoming.message.body.len();
        self.arrived_bytes += incoming.message.body.len();
        self.acks.expect(incoming.tag);
        self.arrived.push_back(incoming);
    }

    fn wants_more(&self, most: usize) -> bool {
        self.arrived.len() < most && self.arrived_bytes < BATCH_BYTES
    }

    /// Takes in a message that has been pushed. Returns whether there was one.
    fn take_one(&mut self, context: &mut Context<'_>) -> bool {
        let Some(consumer) = &mut self.consumer else { return false };
        match consumer.poll_next_unpin(context) {
            Poll::Ready(Some(Ok(delivery))) => {
                self.accept(delivery);
                return true;
            }
            Poll::Ready(Some(Err(cause))) => {
                self.fault = Some(self.session.fault(cause));
                self.consumer = None;
            }
            Poll::Ready(None) => self.consumer = None,
            Poll::Pending => {}
        }
        false
    }

    /// Ready when a message is at hand. A fault waits until those that came before it are handed out.
    fn poll_arrived(&mut self, most: usize, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        while self.wants_more(most) && self.take_one(context) {}
        if !self.arrived.is_empty() {
            return Poll::Ready(Ok(()));
        }
        if self.consumer.is_some() {
            return Poll::Pending;
        }
        let cancelled = "the broker cancelled the subscription, as it does when a queue is deleted";
        Poll::Ready(Err(self.fault.clone().unwrap_or_else(|| FaultKind::Unavailable.because(cancelled))))
    }

    fn start_fetches(&mut self, count: usize) {
        for _ in 0..count {
            let channel = Arc::clone(&self.session.channel);
            let queue = self.queue.clone();
            let get = async move { channel.basic_get(queue, Default::default()).await };
            self.fetching.push_back(self.session.call(get).boxed());
        }
    }

    /// Waits for the oldest fetch. Returns whether it brought a message.
    async fn finish_fetch(&mut self) -> Result<bool, Fault> {
        let Some(Some(fetched)) = self.fetching.try_next().await? else {
            self.fetches = 1;
            return Ok(false);
        };
        let fitting = BATCH_BYTES / (fetched.delivery.data.len() + 1);
        self.fetches = (fetched.message_count as usize).min(fitting).clamp(1, FETCHES);
        self.accept(fetched.delivery);
        Ok(true)
    }

    fn hand_out(&mut self, most: usize) -> Vec<Incoming> {
        let given: Vec<_> = self.arrived.drain(..most.min(self.arrived.len())).collect();
        self.arrived_bytes -= given.iter().map(|incoming| incoming.message.body.len()).sum::<usize>();
        self.has_backlog = given.len() > 1;
        given
    }
}

fn stream_arguments(offset: Option<Offset>) -> FieldTable {
    let mut arguments = FieldTable::default();
    let value = match offset {
        None => return arguments,
        Some(Offset::First) => AMQPValue::LongString("first".into()),
        Some(Offset::Last) => AMQPValue::LongString("last".into()),
        Some(Offset::Next) => AMQPValue::LongString("next".into()),
        Some(Offset::At(position)) => AMQPValue::LongLongInt(position.try_into().unwrap_or(i64::MAX)),
        Some(Offset::Since(time)) => {
            AMQPValue::Timestamp(time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs())
        }
    };
    arguments.insert("x-stream-offset".into(), value);
    arguments
}

impl Inbox for AmqpInbox {
    fn next(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            poll_fn(|context| self.poll_arrived(most, context)).await?;
            let is_trickle =
                self.arrived.len() < most.min(self.prefetch.into()) / 2 && self.arrived_bytes < TRICKLE_BYTES;
            if is_trickle && self.has_backlog && matches!(self.listen.pace, Pace::Flow(_)) {
                tokio::time::sleep(LINGER).await;
                poll_fn(|context| self.poll_arrived(most, context)).await?;
            }
            Ok(self.hand_out(most))
        })
    }

    fn fetch(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            while !self.fetching.is_empty() || self.wants_more(most) {
                if self.fetching.is_empty() {
                    self.start_fetches(self.fetches.min(most - self.arrived.len()));
                }
                if !self.finish_fetch().await? && self.fetching.is_empty() {
                    break;
                }
            }
            Ok(self.hand_out(most))
        })
    }

    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        Box::pin(async move {
            // An acknowledgement has no reply, so this is how one that comes too late is noticed.
            if !self.session.channel.status().connected() {
                while self.take_one(&mut Context::from_waker(Waker::noop())) {}
            }
            if let Some(fault) = &self.fault {
                return Err(fault.clone());
            }
            self.fit_prefetch().await?;
            let frames = self.acks.frames(tags, self.listen.pace == Pace::Fetch, Instant::now());
            let channel = &self.session.channel;
            let acks = frames
                .iter()
                .map(|ack| channel.basic_ack(ack.delivery_tag, BasicAckOptions { multiple: ack.multiple }));
            self.session.call(try_join_all(acks)).await.map(drop)
        })
    }

    fn stop(&mut self) {
        let (Some(consumer), None) = (&self.consumer, &self.cancelling) else { return };
        let channel = Arc::clone(&self.session.channel);
        let tag = consumer.tag();
        let mut cancel = async move { channel.basic_cancel(tag, Default::default()).await }.boxed();
        // The first poll queues the request.
        self.cancelling = Some(match (&mut cancel).now_or_never() {
            Some(reply) => self.session.call(std::future::ready(reply)).boxed(),
            None => self.session.call(cancel).boxed(),
        });
    }

    fn close(mut self: Box<Self>) -> Attempt<'static, ()> {
        Box::pin(async move {
            self.stop();
            if let Some(cancelling) = self.cancelling.take() {
                cancelling.await?;
            }
            if let Some(consumer) = self.consumer.take() {
                self.drain(consumer).await?;
            }
            while !self.fetching.is_empty() {
                self.finish_fetch().await?;
            }
            // Since RabbitMQ 4.3 a nack, unlike a closed channel, does not count toward a delivery limit.
            // Before that it would only move a quorum queue's messages to the back.
            if let Some(last) = self.acks.newest().filter(|_| !self.is_stream && self.session.version() >= [4, 3]) {
                let options = BasicNackOptions { multiple: true, requeue: true };
                self.session.call(self.session.channel.basic_nack(last, options)).await?;
            }
            if let Some(settled) = self.acks.settled_at() {
                tokio::time::sleep_until(settled.into()).await;
            }
            self.session.close().await
        })
    }
}
