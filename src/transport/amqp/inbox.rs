//! Receives from a RabbitMQ queue.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use lapin::Consumer;
use lapin::message::{BasicGetMessage, Delivery};
use lapin::options::{BasicAckOptions, BasicNackOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::timeout;

use super::acks::Acks;
use super::giving_back::{give_back_in_order, requeue};
use super::names::name;
use super::prefetch::{Occasion, Prefetch};
use super::properties::DeliveryReader;
use super::session::Session;
use super::topology::{declare_temporary_queue, find_queue};
use crate::limits;
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Offset, Pace};

/// A backlog trickles in a few messages at a time. Handing them on and acknowledging them one
/// trickle at a time would cost more than decoding them, so a flow waits this long for more.
const LINGER: Duration = Duration::from_millis(4);
const TRICKLE_BYTES: usize = 32 * 1024;
/// How long the next of a run of counted messages is waited for. The whole run is handed on
/// together, so that all of it can be saved before a handler gets the first, which may crash the
/// process.
const COUNTED_GAP: Duration = Duration::from_millis(50);
/// How long the next of the last messages before the limit is waited for.
const LAST_GAP: Duration = Duration::from_millis(500);
/// How long a trial subscription is given to get a message.
const TRIAL: Duration = Duration::from_millis(100);
/// The fetches that may be under way at once. All their messages are taken in, whatever their size.
const FETCHES: usize = 16;
/// No more messages are fetched once those at hand take this much, or have taken this long.
const FETCH_TIME: Duration = Duration::from_millis(100);
const FETCH_BYTES: usize = 4 * limits::MIB;

pub(super) struct AmqpInbox {
    session: Session,
    queue: ShortString,
    listen: Listen,
    /// The subscription, until it has given its last message.
    consumer: Option<Consumer>,
    /// Whether the subscription was ended on purpose.
    is_stopped: bool,
    /// Why the channel is of no further use, if that is known.
    fault: Option<Fault>,
    prefetch: Prefetch,
    /// Whether its messages have had positions in a stream.
    is_stream: bool,
    reader: DeliveryReader,
    /// Messages that have come and are not handed out yet, and the size of their bodies. They are
    /// kept here, like the fetches that are under way, so that nothing is lost when a wait is given
    /// up.
    arrived: Vec<Incoming>,
    arrived_bytes: usize,
    /// Whether the last messages came several at once. One that comes alone is not made to linger.
    has_backlog: bool,
    fetching: FuturesOrdered<Attempt<'static, Option<BasicGetMessage>>>,
    /// How many to fetch at once, by the queue's length and the size of the last message.
    fetches: usize,
    acks: Acks,
}

impl AmqpInbox {
    pub async fn open(
        session: Session,
        exchange: &str,
        listen: Listen,
    ) -> Result<AmqpInbox, Fault> {
        let queue = match &listen.from {
            Feed::Queue(queue) => name(queue)?,
            Feed::Temporary { binding, .. } => {
                declare_temporary_queue(&session, exchange, binding).await?
            }
        };
        // Subscribing finds a missing queue too, and needs no more than the right to read.
        if listen.pace == Pace::Fetch {
            find_queue(&session, queue.as_str()).await?;
        }
        let mut inbox = AmqpInbox {
            session,
            queue,
            prefetch: Prefetch::new(listen.pace, listen.limit),
            listen,
            consumer: None,
            is_stopped: false,
            fault: None,
            is_stream: false,
            reader: DeliveryReader::default(),
            arrived: Vec::new(),
            arrived_bytes: 0,
            has_backlog: false,
            fetching: FuturesOrdered::new(),
            fetches: 1,
            acks: Acks::default(),
        };
        if inbox.listen.pace != Pace::Fetch {
            inbox.consumer = Some(inbox.subscribe(inbox.prefetch.size()).await?);
        }
        Ok(inbox)
    }

    async fn subscribe(&mut self, prefetch: u16) -> Result<Consumer, Fault> {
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

    async fn unsubscribe(&mut self) -> Result<(), Fault> {
        self.take_pushed();
        self.is_stopped = true;
        if let Some(consumer) = self.consumer.take() {
            self.cancel(consumer).await?;
        }
        Ok(())
    }

    /// A subscription keeps the prefetch that it began with, so a change means a new one.
    async fn change_prefetch(&mut self, occasion: Occasion) -> Result<(), Fault> {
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

    fn accept(&mut self, delivery: Delivery) {
        let incoming = self.reader.read(delivery);
        if let Some(next) = incoming.next_offset() {
            self.is_stream = true;
            if self.listen.offset.is_some() {
                self.listen.offset = Some(next);
            }
        }
        self.prefetch.arrived(incoming.message.body.len());
        self.arrived_bytes += incoming.message.body.len();
        self.acks.expect(incoming.tag);
        self.arrived.push(incoming);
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

    fn take_pushed(&mut self) {
        let _ = self.poll_pushed(&mut Context::from_waker(Waker::noop()));
    }

    /// Returns whether more has come within `patience`, and the subscription goes on.
    async fn more_comes_within(&mut self, patience: Duration) -> bool {
        let waited = timeout(patience, poll_fn(|context| self.poll_pushed(context))).await;
        waited.is_ok() && self.consumer.is_some()
    }

    /// Waits until a batch of pushed messages has arrived. A fault is reported only once the
    /// messages that came before it have been handed out.
    async fn wait_for_pushed(&mut self, most: usize) -> Result<(), Fault> {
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

    fn last_is_counted(&self) -> bool {
        self.arrived.last().is_some_and(Incoming::is_counted)
    }

    /// Fetches up to `most` messages. It stops at a counted message, so that those are taken one at
    /// a time.
    async fn fetch(&mut self, most: usize) -> Result<(), Fault> {
        let start = Instant::now();
        loop {
            if self.fetching.is_empty() {
                let is_full = self.arrived.len() >= most || self.arrived_bytes >= FETCH_BYTES;
                let is_slow = !self.arrived.is_empty() && start.elapsed() >= FETCH_TIME;
                if is_full || is_slow || self.last_is_counted() {
                    return Ok(());
                }
                self.start_fetches(self.fetches.min(most - self.arrived.len()));
            }
            let got_message = self.finish_fetch().await?;
            if !got_message && self.fetching.is_empty() {
                return Ok(());
            }
        }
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
        self.fetches = 1;
        let Some(Some(fetched)) = self.fetching.try_next().await? else {
            return Ok(false);
        };
        let fitting = FETCH_BYTES / (fetched.delivery.data.len() + 1);
        self.accept(fetched.delivery);
        if !self.last_is_counted() {
            self.fetches = (fetched.message_count as usize)
                .min(fitting)
                .clamp(1, FETCHES);
        }
        Ok(true)
    }

    fn hand_out(&mut self) -> Vec<Incoming> {
        self.arrived_bytes = 0;
        self.has_backlog = self.arrived.len() > 1;
        std::mem::take(&mut self.arrived)
    }

    /// An acknowledgement has no reply, so this is how one that comes too late is noticed.
    fn check_channel(&mut self) -> Result<(), Fault> {
        self.take_pushed();
        match &self.fault {
            Some(fault) => Err(fault.clone()),
            None if self.session.channel.status().connected() => Ok(()),
            None => Err(FaultKind::Unavailable.because("the channel to the broker has closed")),
        }
    }

    /// Remembers a fault, so that nothing more is tried on a channel whose state is not known.
    fn note<T>(&mut self, result: Result<T, Fault>) -> Result<T, Fault> {
        if let Err(fault) = &result {
            self.fault.get_or_insert_with(|| fault.clone());
        }
        result
    }

    /// Each acknowledgement lets the broker push another message. Those that would take it past the
    /// limit wait until the last wanted message has come and the subscription is cancelled.
    async fn acknowledge(&mut self, mut tags: Vec<u64>) -> Result<(), Fault> {
        self.check_channel()?;
        self.change_prefetch(Occasion::Acknowledging).await?;
        if self.consumer.is_some() {
            let excess = self.prefetch.split_off_excess(&mut tags);
            if !excess.is_empty() {
                self.send_acks(tags).await?;
                while !self.prefetch.is_at_limit() {
                    if !self.more_comes_within(LAST_GAP).await {
                        break;
                    }
                }
                self.prefetch.stop_guarding_limit();
                tags = excess;
            }
            if self.prefetch.is_at_limit() {
                self.unsubscribe().await?;
            }
        }
        self.send_acks(tags).await
    }

    /// Closing the channel gives messages back too. This does it first where that keeps their order
    /// or their delivery count.
    async fn give_back_unacked(&mut self) -> Result<(), Fault> {
        let unacked = self.acks.unacked();
        let Some(&last) = unacked.last() else {
            return Ok(());
        };
        if self.listen.pace == Pace::Fetch && unacked.len() > 1 && self.keeps_quorum_order() {
            return give_back_in_order(&self.session, &self.queue, &unacked).await;
        }
        // Since RabbitMQ 4.3 a nack, unlike a closed channel, does not count toward a delivery
        // limit.
        if !self.is_stream && self.session.version() >= [4, 3] {
            let options = BasicNackOptions {
                multiple: true,
                requeue: true,
            };
            let nack = self.session.channel.basic_nack(last, options);
            self.session.call(nack).await?;
        }
        Ok(())
    }

    async fn send_acks(&mut self, tags: Vec<u64>) -> Result<(), Fault> {
        self.prefetch.vacate(&tags);
        let were_fetched = self.listen.pace == Pace::Fetch;
        let frames = self.acks.frames(tags, were_fetched, Instant::now());
        let channel = &self.session.channel;
        let acks = frames.iter().map(|ack| {
            let options = BasicAckOptions {
                multiple: ack.multiple,
            };
            channel.basic_ack(ack.delivery_tag, options)
        });
        self.session.call(try_join_all(acks)).await?;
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

impl Inbox for AmqpInbox {
    fn next(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            let waited = match self.listen.pace {
                Pace::Fetch if most == 0 => std::future::pending().await,
                Pace::Fetch => self.fetch(most).await,
                Pace::Push(_) | Pace::Flow => self.wait_for_pushed(most).await,
            };
            self.note(waited)?;
            Ok(self.hand_out())
        })
    }

    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        Box::pin(async move {
            let acknowledged = self.acknowledge(tags).await;
            self.note(acknowledged)
        })
    }

    fn requeue(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        Box::pin(async move {
            self.check_channel()?;
            self.prefetch.vacate(&tags);
            self.acks.forget(&tags);
            let sent = requeue(&self.session, &tags).await;
            self.note(sent)
        })
    }

    fn make_room(&mut self) -> Attempt<'_, ()> {
        Box::pin(async move {
            self.take_pushed();
            if !self.arrived.is_empty() {
                return Ok(());
            }
            let changed = self.change_prefetch(Occasion::MoreIsWanted).await;
            self.note(changed)
        })
    }

    fn keeps_quorum_order(&self) -> bool {
        self.session.version() >= [4, 0]
    }

    fn stop(&mut self) -> BoxFuture<'_, Vec<Incoming>> {
        Box::pin(async move {
            if self.check_channel().is_ok() {
                let mut stopped = self.unsubscribe().await;
                while stopped.is_ok() && !self.fetching.is_empty() {
                    stopped = self.finish_fetch().await.map(drop);
                }
                // The next call that needs the channel reports it.
                let _ = self.note(stopped);
            }
            self.hand_out()
        })
    }

    fn close(mut self: Box<Self>) -> Attempt<'static, ()> {
        Box::pin(async move {
            self.check_channel()?;
            if let Some(settled) = self.acks.settled_at() {
                tokio::time::sleep_until(settled.into()).await;
            }
            self.give_back_unacked().await?;
            self.session.close().await
        })
    }
}
