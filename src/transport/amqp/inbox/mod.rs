//! Receives from a RabbitMQ queue, and acknowledges messages. They come by `pushing` or by
//! `fetching`.

mod fetching;
mod pushing;

use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, try_join_all};
use futures_util::stream::FuturesOrdered;
use lapin::Consumer;
use lapin::message::{BasicGetMessage, Delivery};
use lapin::options::{BasicAckOptions, BasicNackOptions};
use lapin::types::ShortString;

use super::acks::Acks;
use super::giving_back::{give_back_in_order, requeue};
use super::names::name;
use super::prefetch::{Occasion, Prefetch};
use super::properties::DeliveryReader;
use super::session::Session;
use super::topology::{declare_temporary_queue, find_queue};
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Pace};

/// How long the next of the last messages before the limit is waited for.
const LAST_GAP: Duration = Duration::from_millis(500);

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
            prefetch: Prefetch::new(listen.pace, listen.limit, Instant::now()),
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

    fn last_is_counted(&self) -> bool {
        self.arrived.last().is_some_and(Incoming::is_counted)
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

    fn slow_down(&mut self) -> Attempt<'_, ()> {
        Box::pin(async move {
            let changed = self.change_prefetch(Occasion::CallerIsSlow).await;
            self.note(changed)
        })
    }

    fn has_other_consumers(&mut self) -> Attempt<'_, bool> {
        Box::pin(async move {
            let found = find_queue(&self.session, self.queue.as_str()).await;
            let own = u32::from(self.consumer.is_some());
            Ok(self.note(found)?.consumer_count() > own)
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
