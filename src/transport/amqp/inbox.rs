//! Receives from a RabbitMQ queue.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use lapin::message::{BasicGetMessage, Delivery};
use lapin::options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::connection::{Session, fault};
use super::topology::{bind, named};
use super::wire;
use crate::limits;
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Offset, Pace};

/// RabbitMQ limits what it pushes by count alone, and lapin takes all of it into memory. So a flow
/// starts with few messages, and then asks for as many as would take this much.
const FLOW_BYTES: usize = 16 * limits::MIB;
const FIRST_PREFETCH: u16 = 8;

pub(super) struct AmqpInbox {
    session: Session,
    queue: ShortString,
    listen: Listen,
    consumer: Option<lapin::Consumer>,
    prefetch: u16,
    /// Whether its messages have had positions in a stream.
    is_stream: bool,
    /// The count and the size of the bodies since the prefetch was last looked at.
    seen: (usize, usize),
    /// Messages that have come and are not handed out yet. They are kept here, like a fetch that is
    /// under way, so that nothing is lost when a wait is given up.
    arrived: VecDeque<Incoming>,
    getting: Option<Attempt<'static, Option<BasicGetMessage>>>,
    /// The tags that have come and are not acknowledged, in order.
    unacked: VecDeque<u64>,
}

impl AmqpInbox {
    pub async fn open(session: Session, exchange: &str, listen: Listen) -> Result<AmqpInbox, Fault> {
        let declare = |name, options| session.call(session.channel.queue_declare(name, options, FieldTable::default()));
        let queue = match &listen.from {
            Feed::Queue(name) => named(wire::short(name))?,
            Feed::Temporary { binding, .. } => {
                let queue = declare("".into(), QueueDeclareOptions { exclusive: true, ..Default::default() }).await?;
                bind(&session, queue.name().as_str(), exchange, binding).await?;
                queue.name().clone()
            }
        };
        let prefetch = match listen.pace {
            Pace::Fetch => {
                declare(queue.clone(), QueueDeclareOptions { passive: true, ..Default::default() }).await.map(|_| 0)?
            }
            Pace::Push(count) => count,
            Pace::Flow(most) => most.min(FIRST_PREFETCH),
        };
        let (arrived, unacked) = Default::default();
        let mut inbox = AmqpInbox {
            session,
            queue,
            listen,
            consumer: None,
            prefetch,
            is_stream: false,
            seen: (0, 0),
            arrived,
            getting: None,
            unacked,
        };
        if prefetch > 0 {
            inbox.subscribe().await?;
        }
        Ok(inbox)
    }

    async fn subscribe(&mut self) -> Result<(), Fault> {
        let (session, arguments) = (&self.session, stream_arguments(self.listen.offset));
        session.call(session.channel.basic_qos(self.prefetch, Default::default())).await?;
        self.consumer = Some(
            session
                .call(session.channel.basic_consume(self.queue.clone(), "".into(), Default::default(), arguments))
                .await?,
        );
        Ok(())
    }

    /// Cancels a subscription, and takes in what was on its way.
    async fn cancel(&mut self, consumer: Option<lapin::Consumer>) -> Result<(), Fault> {
        let Some(consumer) = consumer else { return Ok(()) };
        self.session.call(self.session.channel.basic_cancel(consumer.tag(), Default::default())).await?;
        for delivery in self.session.call(consumer.try_collect::<Vec<_>>()).await? {
            self.accept(delivery);
        }
        Ok(())
    }

    /// A subscription keeps the prefetch that it began with, so a change means a new one.
    async fn fit_prefetch(&mut self) -> Result<(), Fault> {
        let Pace::Flow(most) = self.listen.pace else { return Ok(()) };
        // In a stream that is read with no offset, a new subscription would pass messages over.
        if self.consumer.is_none()
            || self.seen.0 < self.prefetch.into()
            || (self.is_stream && self.listen.offset.is_none())
        {
            return Ok(());
        }
        let (count, bytes) = std::mem::take(&mut self.seen);
        let fitting = (FLOW_BYTES / (bytes / count + 1)).clamp(1, most.into()) as u16;
        if fitting / 4 < self.prefetch && fitting > self.prefetch / 4 {
            return Ok(());
        }
        let old = self.consumer.take();
        self.prefetch = fitting;
        if self.is_stream {
            self.cancel(old).await?;
            return self.subscribe().await;
        }
        // The two overlap, as a queue may be set to vanish with its last subscriber. Tags give the order.
        self.subscribe().await?;
        self.cancel(old).await?;
        self.take_ready(usize::MAX);
        self.arrived.make_contiguous().sort_by_key(|incoming| incoming.tag);
        self.unacked.make_contiguous().sort_unstable();
        Ok(())
    }

    /// Takes in what has been pushed, until `most` are at hand. An error is met again by the next wait.
    fn take_ready(&mut self, most: usize) {
        while self.arrived.len() < most {
            let Some(Some(Ok(delivery))) = self.consumer.as_mut().and_then(|consumer| consumer.next().now_or_never())
            else {
                return;
            };
            self.accept(delivery);
        }
    }

    fn accept(&mut self, delivery: Delivery) {
        self.unacked.push_back(delivery.delivery_tag);
        self.seen = (self.seen.0 + 1, self.seen.1 + delivery.data.len());
        let incoming = Incoming {
            tag: delivery.delivery_tag,
            redelivered: delivery.redelivered,
            message: wire::incoming(delivery),
        };
        if let Some(next) = incoming.next_offset() {
            (self.is_stream, self.listen.offset) = (true, self.listen.offset.and(Some(next)));
        }
        self.arrived.push_back(incoming);
    }

    fn hand_out(&mut self, most: usize) -> Vec<Incoming> {
        self.arrived.drain(..most.min(self.arrived.len())).collect()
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
            let cancelled = || {
                FaultKind::Unavailable
                    .because("the broker cancelled the subscription, as it does when a queue is deleted")
            };
            if self.arrived.is_empty() {
                let first = self.consumer.as_mut().ok_or_else(cancelled)?.next().await.ok_or_else(cancelled)?;
                self.accept(first.map_err(|cause| fault(&self.session.address, &cause))?);
            }
            self.take_ready(most);
            Ok(self.hand_out(most))
        })
    }

    fn fetch(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            while self.arrived.len() < most && self.seen.1 < FLOW_BYTES {
                let (channel, queue) = (Arc::clone(&self.session.channel), self.queue.clone());
                let get =
                    || self.session.call(async move { channel.basic_get(queue, Default::default()).await }).boxed();
                let got = self.getting.get_or_insert_with(get).await;
                self.getting = None;
                let Some(message) = got? else { break };
                self.accept(message.delivery);
            }
            self.seen = (0, 0);
            Ok(self.hand_out(most))
        })
    }

    fn ack(&mut self, mut tags: Vec<u64>) -> Attempt<'_, ()> {
        Box::pin(async move {
            self.fit_prefetch().await?;
            tags.sort_unstable();
            // The oldest go in one frame.
            let oldest = tags.iter().zip(&self.unacked).take_while(|(tag, unacked)| tag == unacked).count();
            self.unacked.drain(..oldest);
            if oldest < tags.len() {
                self.unacked.retain(|tag| tags[oldest..].binary_search(tag).is_err());
            }
            let (channel, frames) = (&self.session.channel, tags.iter().enumerate().skip(oldest.saturating_sub(1)));
            let acks =
                frames.map(|(position, tag)| channel.basic_ack(*tag, BasicAckOptions { multiple: position < oldest }));
            self.session.call(futures_util::future::try_join_all(acks)).await.map(drop)
        })
    }

    fn stop(&mut self) -> BoxFuture<'_, ()> {
        let consumer = self.consumer.take();
        Box::pin(self.cancel(consumer).map(drop))
    }

    fn close(mut self: Box<Self>) -> Attempt<'static, ()> {
        Box::pin(async move {
            self.stop().await;
            // Since RabbitMQ 4.3 a nack, unlike a closed channel, does not count toward a delivery limit.
            if let Some(last) = self.unacked.back().filter(|_| !self.is_stream) {
                self.session
                    .call(self.session.channel.basic_nack(*last, BasicNackOptions { multiple: true, requeue: true }))
                    .await?;
            }
            self.session.close().await
        })
    }
}
