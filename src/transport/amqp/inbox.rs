//! Receives from a RabbitMQ queue.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use lapin::message::{BasicGetMessage, Delivery};
use lapin::options::{BasicAckOptions, BasicNackOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::connection::{Session, fault};
use super::topology::{bind, named};
use super::wire;
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Offset};

pub(super) struct AmqpInbox {
    session: Session,
    queue: ShortString,
    consumer: Option<lapin::Consumer>,
    /// The tags that have been handed out and not acknowledged, in order.
    unacked: VecDeque<u64>,
    /// A fetch so far, kept here so that it is not lost when the wait for it is given up.
    getting: Option<Attempt<'static, Option<BasicGetMessage>>>,
    fetched: Vec<Incoming>,
}

impl AmqpInbox {
    pub async fn open(session: Session, exchange: &str, listen: Listen) -> Result<AmqpInbox, Fault> {
        let channel = &session.channel;
        let declare = |name, options| session.call(channel.queue_declare(name, options, FieldTable::default()));
        let queue = match &listen.from {
            Feed::Queue(name) => named(wire::short(name))?,
            Feed::Temporary { binding, .. } => {
                let queue = declare("".into(), QueueDeclareOptions { exclusive: true, ..Default::default() }).await?;
                bind(&session, queue.name().as_str(), exchange, binding).await?;
                queue.name().clone()
            }
        };
        let consumer = match listen.prefetch {
            Some(prefetch) => {
                session.call(channel.basic_qos(prefetch, Default::default())).await?;
                Some(
                    session
                        .call(channel.basic_consume(
                            queue.clone(),
                            "".into(),
                            Default::default(),
                            stream_arguments(listen.offset),
                        ))
                        .await?,
                )
            }
            None => declare(queue.clone(), QueueDeclareOptions { passive: true, ..Default::default() })
                .await
                .map(|_| None)?,
        };
        Ok(AmqpInbox { session, queue, consumer, unacked: VecDeque::new(), getting: None, fetched: Vec::new() })
    }

    fn accept(&mut self, delivery: Delivery) -> Incoming {
        self.unacked.push_back(delivery.delivery_tag);
        Incoming { tag: delivery.delivery_tag, redelivered: delivery.redelivered, message: wire::incoming(delivery) }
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
            let consumer = self.consumer.as_mut().ok_or_else(cancelled)?;
            let first =
                consumer.next().await.ok_or_else(cancelled)?.map_err(|cause| fault(&self.session.address, &cause))?;
            // An error among these is met again by the next call, as the end of the stream.
            let more = std::iter::from_fn(|| consumer.next().now_or_never()??.ok());
            let deliveries: Vec<Delivery> = [first].into_iter().chain(more.take(most.saturating_sub(1))).collect();
            Ok(deliveries.into_iter().map(|delivery| self.accept(delivery)).collect())
        })
    }

    fn fetch(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>> {
        Box::pin(async move {
            while self.fetched.len() < most {
                let (channel, queue) = (Arc::clone(&self.session.channel), self.queue.clone());
                let get =
                    || self.session.call(async move { channel.basic_get(queue, Default::default()).await }).boxed();
                let got = self.getting.get_or_insert_with(get).await;
                self.getting = None;
                let Some(message) = got? else { break };
                let incoming = self.accept(message.delivery);
                self.fetched.push(incoming);
            }
            Ok(std::mem::take(&mut self.fetched))
        })
    }

    fn ack(&mut self, mut tags: Vec<u64>) -> Attempt<'_, ()> {
        Box::pin(async move {
            tags.sort_unstable();
            // The oldest go in one frame.
            let oldest = tags.iter().zip(&self.unacked).take_while(|(tag, unacked)| tag == unacked).count();
            self.unacked.drain(..oldest);
            self.unacked.retain(|tag| tags[oldest..].binary_search(tag).is_err());
            for (position, tag) in tags.iter().enumerate().skip(oldest.saturating_sub(1)) {
                self.session
                    .call(self.session.channel.basic_ack(*tag, BasicAckOptions { multiple: position < oldest }))
                    .await?;
            }
            Ok(())
        })
    }

    fn stop(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(consumer) = &self.consumer {
                let _ = self.session.call(self.session.channel.basic_cancel(consumer.tag(), Default::default())).await;
            }
        })
    }

    fn close(self: Box<Self>) -> Attempt<'static, ()> {
        Box::pin(async move {
            // Since RabbitMQ 4.3 a nack, unlike a closed channel, does not count toward a delivery limit.
            if let (Some(last), None) = (self.unacked.back(), &self.consumer) {
                self.session
                    .call(self.session.channel.basic_nack(*last, BasicNackOptions { multiple: true, requeue: true }))
                    .await?;
            }
            self.session.close().await
        })
    }
}
