//! Turns a subscription into decoded deliveries, through outages of the broker and the registry.

mod ahead;
mod backlog;
mod settling;

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::Consumer;
use super::deadline::sleep_until;
use super::decoding::{Decoding, Undecodable};
use super::fingerprint::Fingerprints;
use super::ledger::{Admission, Ledger, Receipt};
use super::source::{Arrival, Source};
use super::spares::Spares;
use super::taken::Taken;
use crate::config::{Config, QueueKind, Version};
use crate::decoder::decoded::Purpose;
use crate::error::{Error, Result, error};
use crate::model::message::{Message, Priority};
use crate::transport::{self, Fault, Feed, Incoming, Listen, Pace};

/// How often a caller that has all that the prefetch allows in hand tries again to get more room.
const ROOM_TICK: Duration = Duration::from_millis(500);

/// Which messages are taken, and how they are decoded.
pub(crate) struct Reading {
    pub undecodable: Undecodable,
    pub reader: Option<Version>,
    pub purpose: Purpose,
    /// `None` takes every priority.
    pub priorities: Option<Vec<Priority>>,
    /// Whether every message is to go back to the queue.
    pub is_peek: bool,
}

/// What one call of [`Receiver::receive`] brought. `W` is what its `until` gives.
pub(crate) struct Batch<W> {
    pub messages: Vec<Taken>,
    /// How many messages became dead letters.
    pub dead: usize,
    pub end: End<W>,
    /// Why nothing more can be received. It can come together with messages or an interruption.
    pub failure: Option<Error>,
}

/// Why a call of [`Receiver::receive`] returned.
pub(crate) enum End<W> {
    /// It has messages, dead letters or a failure to report.
    Report,
    /// A fetch found the queue empty.
    Empty,
    /// `until` completed.
    Interrupted(W),
}

impl<W> Batch<W> {
    fn nothing(end: End<W>) -> Batch<W> {
        Batch {
            messages: Vec::new(),
            dead: 0,
            end,
            failure: None,
        }
    }

    fn failed(cause: Error) -> Batch<W> {
        Batch {
            failure: Some(cause),
            ..Batch::nothing(End::Report)
        }
    }

    pub fn count(&self) -> usize {
        self.messages.len() + self.dead
    }
}

/// A message that has been taken from the broker and not yet decoded.
struct Waiting {
    receipt: Receipt,
    incoming: Incoming,
    since: Instant,
}

pub(crate) struct Receiver {
    consumer: Consumer,
    source: Source,
    decoding: Decoding,
    priorities: Option<Vec<Priority>>,
    is_peek: bool,
    fingerprints: Fingerprints,
    ledger: Ledger,
    spares: Spares,
    backlog: VecDeque<Waiting>,
    /// Messages of other priorities. They stay unacknowledged, so that they are not fetched again.
    passed_over: Vec<Receipt>,
    /// Messages that need nothing but an acknowledgement.
    due: Vec<Receipt>,
    /// A message that went back to the queue. None is taken until the registry is ready for this
    /// one, so that an outage does not use up their deliveries.
    canary: Option<Message>,
    /// How many more deliveries and dead letters the caller wants in all.
    limit: u64,
    /// When the backlog was last found to have waited for too long.
    shed_at: Option<Instant>,
}

impl Receiver {
    pub fn new(consumer: &Consumer, listen: Listen, reading: Reading) -> Result<Receiver> {
        if listen.pace == Pace::Fetch && listen.offset.is_some() {
            return Err(error!(
                Config,
                "a stream keeps its messages and cannot be fetched from, so it takes no peek, no \
                 polling, no priorities and no timeout of zero"
            ));
        }
        let config = &consumer.config;
        let queue = match &listen.from {
            Feed::Queue(name) => name,
            Feed::Temporary { .. } => "",
        };
        Ok(Receiver {
            consumer: consumer.clone(),
            decoding: Decoding::new(config, reading.undecodable, reading.reader, reading.purpose)?,
            priorities: reading.priorities,
            is_peek: reading.is_peek,
            fingerprints: Fingerprints::default(),
            ledger: Ledger::default(),
            spares: Spares::new(consumer, queue),
            backlog: VecDeque::new(),
            passed_over: Vec::new(),
            due: Vec::new(),
            canary: None,
            limit: listen.limit,
            shed_at: None,
            source: Source::new(consumer.transport.clone(), listen, config.events.clone()),
        })
    }

    pub fn queue(&self) -> &str {
        self.source.queue().unwrap_or("a temporary queue")
    }

    /// Takes the registry and the broker's login from a config that has been reloaded.
    pub fn use_config(&mut self, old: &Config, new: &Config) -> Result<()> {
        if new.may_connect_differently_from(old) {
            self.source.set_transport(transport::open(new)?);
        }
        self.decoding.use_config(new)
    }

    /// Whether its last attempt to subscribe succeeded, and that subscription has not failed.
    pub fn is_subscribed(&self) -> bool {
        self.source.hindrance().is_none()
    }

    pub fn waits_for_registry(&self) -> bool {
        self.decoding.trouble().is_some()
    }

    pub fn is_peek(&self) -> bool {
        self.is_peek
    }

    /// Sets how many more messages are wanted, so that the next subscription takes no others.
    pub fn set_limit(&mut self, limit: u64) {
        self.limit = limit;
    }

    /// Looks at what earlier runs gave back to the queue. Call it before the first
    /// [`receive`](Receiver::receive).
    pub async fn recall(&mut self) -> Result<()> {
        if !self.source.redelivers() {
            return Ok(());
        }
        let Some(message) = self.spares.find_earlier().await else {
            return Ok(());
        };
        if self.is_peek {
            return Err(self.peek_refusal());
        }
        self.set_canary(message);
        Ok(())
    }

    fn set_canary(&mut self, message: Message) {
        if self.decoding.undecodable != Undecodable::Raw {
            self.canary = Some(message);
        }
    }

    /// Subscribes now, with one try. If messages must wait for the registry, it only checks that it
    /// could.
    pub async fn connect(&mut self) -> Result<()> {
        self.recall().await?;
        if self.canary.is_some() {
            return Ok(self.consumer.check_queue(self.queue()).await?);
        }
        self.source.set_limit(self.limit);
        self.source.connect().await?;
        let is_quorum = self.consumer.config.kind_of(self.queue()) == Some(QueueKind::Quorum);
        let keeps_order = self
            .source
            .inbox()
            .is_none_or(|inbox| inbox.keeps_quorum_order());
        if self.is_peek && self.limit > 1 && is_quorum && !keeps_order {
            self.release().await;
            return Err(error!(
                Config,
                "before RabbitMQ 4 a quorum queue does not take messages back in order, so a peek \
                 at it needs a limit of 1"
            ));
        }
        Ok(())
    }

    fn peek_refusal(&self) -> Error {
        error!(
            Broker,
            "{queue} is a quorum queue, and another peek could use up the delivery limit of \
             messages that went back to it before. Consume the queue, or once those messages are \
             gone run `avropub dlq purge --key {queue} --error 'spare copy'`",
            queue = self.queue()
        )
    }

    /// Why messages may be waiting that could not be received. Silence for such a reason is not an
    /// empty queue.
    pub fn hindrance(&self) -> Option<Error> {
        if self.backlog.is_empty() && self.canary.is_none() {
            return self.source.hindrance();
        }
        match self.decoding.trouble() {
            Some(cause) => Some(cause.clone()),
            None => Some(error!(
                Broker,
                "the time ran out while a message's schema was being fetched"
            )),
        }
    }

    /// Waits for up to `most` messages, dead ones included, or for `until`. The future must not be
    /// dropped.
    ///
    /// If `most` is 0, it only takes in what the broker pushes, so that spare copies are made. Call
    /// it that way whenever no message is wanted.
    pub async fn receive<W>(
        &mut self,
        most: usize,
        mut until: Pin<&mut impl Future<Output = W>>,
    ) -> Batch<W> {
        loop {
            // A queue that is never empty must not keep `until` from being seen.
            if let Poll::Ready(reason) = futures_util::poll!(&mut until) {
                return Batch::nothing(End::Interrupted(reason));
            }
            self.acknowledge_due().await;

            // Messages that are at hand come first. While they wait for the registry, no others are
            // asked for.
            let has_waiting = !self.backlog.is_empty() || self.canary.is_some();
            let mut wanted = 0;
            let mut wake_at = None;
            if most > 0 && has_waiting {
                wake_at = self.decoding.paused_until();
                if wake_at.is_none() {
                    match self.decode_waiting(most, until.as_mut()).await {
                        Some(batch) => return batch,
                        None => continue,
                    }
                }
            } else if most > 0 {
                if self.is_peek && self.spares.holds_any() {
                    return Batch::failed(self.peek_refusal());
                }
                self.prepare_for_more().await;
                wanted = most;
                if self.ledger.unfinished() > 0 {
                    wake_at = Some(Instant::now() + ROOM_TICK);
                }
            }

            let arrival = tokio::select! {
                biased;
                arrival = self.source.next(wanted) => arrival,
                reason = &mut until => return Batch::nothing(End::Interrupted(reason)),
                () = sleep_until(wake_at) => continue,
            };
            match arrival {
                Arrival::Messages(messages) if messages.is_empty() => {
                    return Batch::nothing(End::Empty);
                }
                Arrival::Messages(messages) => self.admit(messages).await,
                Arrival::Lost(fault) => self.lose_connection(fault).await,
                Arrival::Refused(cause) => return Batch::failed(cause),
            }
        }
    }

    /// Makes sure that the subscription, or the next one, can bring another message.
    async fn prepare_for_more(&mut self) {
        if self.source.is_spent() && !self.ledger.has_tags() {
            self.release().await;
        }
        self.source
            .set_limit(self.limit.saturating_add(self.ledger.awaited() as u64));
        if let Some(inbox) = self.source.inbox()
            && let Err(fault) = inbox.make_room().await
        {
            self.lose_connection(fault).await;
        }
    }

    /// Enters messages in the ledger. Those that their queue might delete are on disk when this
    /// returns.
    async fn admit(&mut self, messages: Vec<Incoming>) {
        let since = Instant::now();
        for incoming in messages {
            let fingerprint = self.fingerprints.of(&incoming);
            let admission = self
                .ledger
                .admit(incoming.tag, fingerprint, incoming.redelivered);
            if let Admission::New(receipt) | Admission::InHand(receipt) = admission
                && incoming.is_counted()
            {
                self.spares.add(receipt, fingerprint, &incoming);
            }
            match admission {
                Admission::New(receipt) if self.is_wanted(&incoming) => {
                    self.backlog.push_back(Waiting {
                        receipt,
                        incoming,
                        since,
                    });
                }
                Admission::New(receipt) if self.source.queue().is_some() => {
                    self.passed_over.push(receipt)
                }
                // Nobody else reads a temporary queue.
                Admission::New(receipt) | Admission::Done(receipt) => self.due.push(receipt),
                Admission::InHand(_) => {}
            }
        }
        self.spares.save().await;
    }

    fn is_wanted(&self, incoming: &Incoming) -> bool {
        self.priorities
            .as_ref()
            .is_none_or(|wanted| wanted.contains(&incoming.message.priority()))
    }

    async fn lose_connection(&mut self, fault: Fault) {
        self.stop().await;
        self.source.hang_up();
        self.source.back_off(fault);
        self.forget_connection();
    }
}
