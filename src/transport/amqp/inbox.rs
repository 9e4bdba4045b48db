//! Receives from a RabbitMQ queue.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::protocol::{AMQPClass, queue};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};

use super::acks::Acks;
use super::connection::Connection;
use super::reading::{Arrival, Carrier};
use super::topology::{bind, declare_queue};
use super::writing::{named, short};
use crate::limits;
use crate::transport::failover::in_time;
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Offset, Pace};

/// RabbitMQ limits what it pushes by count alone. So a flow starts with few messages, and then asks
/// for as many as would take this much.
const FLOW_BYTES: usize = 16 * limits::MIB;
/// Reading stops once the messages at hand take this much.
const BATCH_BYTES: usize = 4 * limits::MIB;
const FIRST_PREFETCH: u16 = 8;
/// A backlog trickles in a few messages at a time. Handing them on and acknowledging them one
/// trickle at a time would cost more than decoding them, so a flow waits this long for more.
const LINGER: Duration = Duration::from_millis(4);
const TRICKLE_BYTES: usize = 32 * 1024;
/// The fetches that may be under way at once. All their messages are taken in, whatever their size.
const FETCHES: usize = 16;

pub(super) struct AmqpInbox {
    connection: Connection,
    queue: ShortString,
    listen: Listen,
    /// Counts subscriptions, and is the tag of the last.
    subscription: u32,
    is_subscribed: bool,
    prefetch: u16,
    /// Whether its messages have had positions in a stream.
    is_stream: bool,
    /// The count and the size of the bodies since the prefetch was last looked at.
    seen: (usize, usize),
    /// Messages that have come and are not handed out yet, and the size of their bodies. They are
    /// kept here so that nothing is lost when a wait is given up.
    arrived: VecDeque<Incoming>,
    arrived_bytes: usize,
    /// Whether the last messages came several at once. One that comes alone is not made to linger.
    has_backlog: bool,
    /// The fetches and cancellations that the broker has yet to answer.
    unanswered: usize,
    /// How many to fetch at once, by the queue's length and the size of the last message.
    fetches: usize,
    acks: Acks,
}

impl AmqpInbox {
    pub async fn open(mut connection: Connection, exchange: &str, listen: Listen) -> Result<AmqpInbox, Fault> {
        let declare = match &listen.from {
            Feed::Queue(name) => queue::Declare { queue: named(short(name))?, passive: true, ..Default::default() },
            Feed::Temporary { .. } => queue::Declare { exclusive: true, ..Default::default() },
        };
        // Subscribing finds a missing queue too, and needs no more than the right to read.
        let needs_declaring = !declare.passive || listen.pace == Pace::Fetch;
        let queue = if needs_declaring { declare_queue(&mut connection, declare).await? } else { declare.queue };
        if let Feed::Temporary { binding, .. } = &listen.from {
            bind(&mut connection, queue.as_str(), exchange, binding).await?;
        }
        let prefetch = match listen.pace {
            Pace::Fetch => 0,
            Pace::Push(count) => count,
            // The broker may have hung up on a slow reader of huge messages. One at a time always gets on.
            Pace::Flow(_) if listen.is_again => 1,
            Pace::Flow(most) => most.min(FIRST_PREFETCH),
        };
        let mut inbox = AmqpInbox {
            connection,
            queue,
            listen,
            subscription: 0,
            is_subscribed: false,
            prefetch,
            is_stream: false,
            seen: (0, 0),
            arrived: VecDeque::new(),
            arrived_bytes: 0,
            has_backlog: false,
            unanswered: 0,
            fetches: 1,
            acks: Acks::default(),
        };
        if prefetch > 0 {
            inbox.subscribe();
            while !matches!(inbox.take_next().await?, Some(Basic::ConsumeOk(_))) {}
        }
        Ok(inbox)
    }

    fn queue(&mut self, method: Basic) {
        self.connection.queue(AMQPClass::Basic(method));
    }

    fn subscribe(&mut self) {
        (self.subscription, self.is_subscribed) = (self.subscription.wrapping_add(1), true);
        self.queue(Basic::Qos(basic::Qos { prefetch_count: self.prefetch, global: false }));
        self.queue(Basic::Consume(basic::Consume {
            queue: self.queue.clone(),
            consumer_tag: self.subscription.to_string().into(),
            arguments: stream_arguments(self.listen.offset),
            ..Default::default()
        }));
    }

    fn cancel(&mut self, subscription: u32) {
        self.queue(Basic::Cancel(basic::Cancel { consumer_tag: subscription.to_string().into(), nowait: false }));
        self.unanswered += 1;
    }

    fn unsubscribe(&mut self) {
        if std::mem::take(&mut self.is_subscribed) {
            self.cancel(self.subscription);
        }
    }

    /// A subscription keeps the prefetch that it began with, so a change means a new one.
    fn fit_prefetch(&mut self) {
        let Pace::Flow(most) = self.listen.pace else { return };
        // In a stream that is read with no offset, a new subscription would pass messages over.
        if !self.is_subscribed || self.seen.0 < self.prefetch.into() || (self.is_stream && self.listen.offset.is_none())
        {
            return;
        }
        let (count, bytes) = std::mem::take(&mut self.seen);
        let fitting = (FLOW_BYTES / (bytes / count + 1)).clamp(1, most.into()) as u16;
        if fitting / 4 >= self.prefetch || fitting <= self.prefetch / 4 {
            // The two overlap, as a queue may be set to vanish with its last subscriber.
            let old = self.subscription;
            self.prefetch = fitting;
            self.subscribe();
            self.cancel(old);
        }
    }

    /// Keeps a message, and gives back a reply.
    fn accept(&mut self, arrival: Arrival) -> Option<Basic> {
        match arrival {
            // The new subscription to a stream brings these again.
            Arrival::Content(Carrier::Pushed(to), _)
                if to != self.subscription && self.is_stream && self.listen.offset.is_some() => {}
            Arrival::Content(carrier, incoming) => {
                let size = incoming.message.body.len();
                if let Carrier::Fetched(waiting) = carrier {
                    self.unanswered = self.unanswered.saturating_sub(1);
                    self.fetches = (waiting as usize).min(BATCH_BYTES / (size + 1)).clamp(1, FETCHES);
                }
                if let Some(next) = incoming.next_offset() {
                    (self.is_stream, self.listen.offset) = (true, self.listen.offset.and(Some(next)));
                }
                (self.seen, self.arrived_bytes) = ((self.seen.0 + 1, self.seen.1 + size), self.arrived_bytes + size);
                self.acks.expect(incoming.tag);
                self.arrived.push_back(incoming);
            }
            Arrival::Method(AMQPClass::Basic(reply)) => {
                match &reply {
                    Basic::GetEmpty(_) => (self.unanswered, self.fetches) = (self.unanswered.saturating_sub(1), 1),
                    Basic::CancelOk(_) => self.unanswered = self.unanswered.saturating_sub(1),
                    Basic::Cancel(cancel) if cancel.consumer_tag.as_str() == self.subscription.to_string() => {
                        self.is_subscribed = false
                    }
                    _ => {}
                }
                return Some(reply);
            }
            _ => {}
        }
        None
    }

    /// Waits a bounded time for the broker to say something.
    async fn take_next(&mut self) -> Result<Option<Basic>, Fault> {
        self.connection.next().await.map(|arrival| self.accept(arrival))
    }

    fn wants_more(&self, most: usize) -> bool {
        self.arrived.len() < most && self.arrived_bytes < BATCH_BYTES
    }

    /// Takes in what is there now, until `most` are at hand.
    fn take_ready(&mut self, most: usize, context: &mut Context<'_>) -> Result<(), Fault> {
        while self.wants_more(most)
            && let Poll::Ready(arrival) = self.connection.poll_next(context)
        {
            self.accept(arrival?);
        }
        Ok(())
    }

    /// Ready when a message is at hand. A fault waits until those that came before it are handed out.
    fn poll_arrived(&mut self, most: usize, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let taken = self.take_ready(most, context);
        match (self.arrived.is_empty(), taken, self.is_subscribed) {
            (false, ..) => Poll::Ready(Ok(())),
            (_, Err(fault), _) => Poll::Ready(Err(fault)),
            (.., true) => Poll::Pending,
            (.., false) => Poll::Ready(Err(FaultKind::Unavailable
                .because("the broker cancelled the subscription, as it does when a queue is deleted"))),
        }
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
            while self.unanswered > 0 || self.wants_more(most) {
                if self.unanswered == 0 {
                    self.unanswered = self.fetches.min(most - self.arrived.len());
                    let get = basic::Get { queue: self.queue.clone(), no_ack: false };
                    (0..self.unanswered).for_each(|_| self.queue(Basic::Get(get.clone())));
                }
                if matches!(self.take_next().await?, Some(Basic::GetEmpty(_))) && self.unanswered == 0 {
                    break;
                }
            }
            Ok(self.hand_out(most))
        })
    }

    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()> {
        Box::pin(async move {
            // An acknowledgement has no reply, so this is how one that comes too late is noticed.
            poll_fn(|context| Poll::Ready(self.take_ready(usize::MAX, context))).await?;
            self.fit_prefetch();
            for ack in self.acks.frames(tags, self.listen.pace == Pace::Fetch, Instant::now()) {
                self.queue(Basic::Ack(ack));
            }
            let socket = &mut self.connection.socket;
            in_time(&socket.address.clone(), poll_fn(|context| socket.poll_flush(context))).await
        })
    }

    fn stop(&mut self) {
        self.unsubscribe();
        let _ = self.connection.socket.poll_flush(&mut Context::from_waker(Waker::noop()));
    }

    fn close(mut self: Box<Self>) -> Attempt<'static, ()> {
        Box::pin(async move {
            self.unsubscribe();
            while self.unanswered > 0 {
                self.take_next().await?;
                self.hand_out(usize::MAX);
            }
            // Since RabbitMQ 4.3 a nack, unlike a closed channel, does not count toward a delivery limit.
            // Before that it would only move a quorum queue's messages to the back.
            if let Some(last) = self.acks.newest().filter(|_| !self.is_stream && self.connection.version >= [4, 3]) {
                self.queue(Basic::Nack(basic::Nack { delivery_tag: last, multiple: true, requeue: true }));
            }
            if let Some(settled) = self.acks.settled_at() {
                tokio::time::sleep_until(settled.into()).await;
            }
            self.connection.close().await
        })
    }
}
