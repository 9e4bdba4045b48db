//! Turns a transport's subscription into decoded deliveries, through outages of broker and registry.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::delivery::Receipt;
use super::{Consumer, Decoded, Decoder, Delivery};
use crate::backoff::backoff;
use crate::breaker::{Breaker, Circuit};
use crate::dead_letter::{DeadLetter, Stage};
use crate::error::{Error, ErrorKind, Result, error};
use crate::event::Event;
use crate::message::{Message, Priority};
use crate::transport::{Fault, FaultKind, Feed, Inbox, Incoming, Listen, Offset, Pace};

/// Completes when a wait should be given up. It is not polled again after that.
pub(crate) type Until<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send + 'a)>;

/// What becomes of a message that cannot be decoded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Undecodable {
    /// It is stored as a dead letter and then acknowledged.
    Bury,
    /// It is delivered with the reason in place of its value.
    Show,
    /// No message is decoded at all.
    Raw,
}

#[derive(Default)]
pub(crate) struct Received {
    pub deliveries: Vec<Delivery>,
    /// The messages that became dead letters.
    pub dead: usize,
    /// Whether the wait was given up.
    pub was_cut_short: bool,
}

pub(crate) struct Receiver {
    consumer: Consumer,
    listen: Listen,
    undecodable: Undecodable,
    decoder: Decoder,
    pub priorities: Option<Vec<Priority>>,
    inbox: Option<Box<dyn Inbox>>,
    /// Where a new subscription goes on, if the queue seems to be a stream.
    position: Option<Offset>,
    /// Counts subscriptions. A tag means nothing to any but its own.
    generation: u64,
    /// Taken from the broker, and not yet decoded.
    backlog: VecDeque<Incoming>,
    /// Opens on a run of messages whose schemas cannot be found.
    lookups: Breaker,
    failures: u32,
    retry_at: Instant,
    /// Why nothing can be received just now.
    trouble: Option<Error>,
}

/// How long an idle time-out waits. One of zero waits for no message, but still for the broker and the registry to answer.
pub(crate) fn patience(idle: Duration) -> Duration {
    if idle.is_zero() { Duration::from_secs(10) } else { idle }
}

/// `None` if `until` came first.
async fn race<T>(until: &mut Until<'_>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = until => None,
    }
}

impl Receiver {
    pub fn new(
        consumer: &Consumer,
        listen: Listen,
        undecodable: Undecodable,
        reader: Option<crate::Version>,
    ) -> Result<Receiver> {
        if listen.pace == Pace::Fetch && listen.offset.is_some() {
            return Err(error!(
                Config,
                "a stream keeps its messages and cannot be fetched from, so it takes no peek, no polling, no priorities and no time-out of zero"
            ));
        }
        let config = &consumer.config;
        Ok(Receiver {
            consumer: consumer.clone(),
            listen,
            undecodable,
            decoder: Decoder::new(config, undecodable == Undecodable::Bury)?.reader_version(reader),
            priorities: None,
            inbox: None,
            position: None,
            generation: 0,
            backlog: VecDeque::new(),
            lookups: Breaker::new(&config.circuit_breaker, "schema look-ups", &config.events),
            failures: 0,
            retry_at: Instant::now(),
            trouble: None,
        })
    }

    pub fn queue(&self) -> &str {
        if let Feed::Queue(name) = &self.listen.from { name } else { "a temporary queue" }
    }

    /// Why messages may be waiting that could not be received. Silence for such a reason is not an empty queue.
    pub fn hindrance(&self) -> Option<Error> {
        let late = |what| error!(Broker, "the time ran out while {what}");
        match (&self.trouble, self.backlog.is_empty()) {
            (Some(cause), is_empty) if !is_empty || cause.kind() != ErrorKind::Schema => Some(cause.clone()),
            (_, false) => Some(late("a message's schema was being fetched")),
            _ => (self.generation == 0).then(|| late("it was connecting")),
        }
    }

    pub async fn connect(&mut self) -> Result<(), Fault> {
        let began = Offset::Since(SystemTime::now());
        let listen = Listen {
            offset: self.position.or(self.listen.offset),
            is_again: self.generation > 0,
            ..self.listen.clone()
        };
        let inbox = Arc::clone(&self.consumer.transport).listen(listen).await;
        // A queue that refuses a position is no stream after all.
        self.position.take_if(|_| inbox.as_ref().is_err_and(|fault| fault.kind != FaultKind::Unavailable));
        self.inbox = Some(inbox?);
        self.position = self.position.or((self.listen.offset == Some(Offset::Next)).then_some(began));
        self.generation += 1;
        self.trouble = None;
        Ok(())
    }

    /// Waits for up to `most` messages, dead ones included. When it fetches, it may find none.
    pub async fn receive(&mut self, most: usize, mut until: Until<'_>) -> Result<Received> {
        let mut received = Received::default();
        let mut letters = Vec::new();
        while received.deliveries.is_empty() && letters.is_empty() && !received.was_cut_short {
            match race(&mut until, self.fill_backlog(most)).await.transpose()? {
                None => received.was_cut_short = true,
                Some(false) => break,
                Some(true) => self.decode_backlog(most, &mut until, &mut received, &mut letters).await,
            }
        }
        received.dead = letters.len();
        self.bury(letters).await?;
        Ok(received)
    }

    /// Returns false if a fetch found the queue empty. Nothing is lost if the future is dropped.
    async fn fill_backlog(&mut self, most: usize) -> Result<bool> {
        loop {
            if self.retry_at > Instant::now() {
                tokio::time::sleep_until(self.retry_at.into()).await;
            }
            if !self.backlog.is_empty() {
                return Ok(true);
            }
            let taken = match &mut self.inbox {
                None => self.connect().await.map(|()| None),
                Some(inbox) if self.listen.pace != Pace::Fetch => inbox.next(most).await.map(Some),
                Some(inbox) => inbox.fetch(most).await.map(Some),
            };
            match taken {
                Ok(None) => {}
                Ok(Some(taken)) if taken.is_empty() => return Ok(false),
                Ok(Some(taken)) => self.sort_out(taken).await,
                // A queue that was there may be declared again.
                Err(fault)
                    if fault.kind == FaultKind::Denied
                        || (fault.kind != FaultKind::Unavailable && self.generation == 0) =>
                {
                    return Err(fault.into());
                }
                Err(fault) => {
                    self.inbox = None;
                    self.pause(fault.into());
                }
            }
        }
    }

    /// A message of another priority stays unacknowledged, and so in its queue, unless the queue is only ours.
    async fn sort_out(&mut self, taken: Vec<Incoming>) {
        self.position = taken.last().and_then(Incoming::next_offset).or(self.position);
        let is_wanted = |incoming: &Incoming| {
            self.priorities.as_ref().is_none_or(|wanted| wanted.contains(&incoming.message.priority()))
        };
        let (wanted, others): (Vec<_>, Vec<_>) = taken.into_iter().partition(is_wanted);
        self.backlog.extend(wanted);
        if let (Feed::Temporary { .. }, Some(inbox), false) = (&self.listen.from, &mut self.inbox, others.is_empty()) {
            drop(inbox.ack(others.iter().map(|incoming| incoming.tag).collect()).await);
        }
    }

    fn pause(&mut self, cause: Error) {
        self.failures += 1;
        self.retry_at = Instant::now() + backoff(self.failures);
        let event = Event::ReadFailed { reason: format!("{cause}; trying again") };
        self.consumer.config.events.tell(event, self.trouble.as_ref() != Some(&cause));
        self.trouble = Some(cause);
    }

    /// Stops at a message whose schema cannot be had now, which stays first in the backlog.
    async fn decode_backlog(
        &mut self,
        most: usize,
        until: &mut Until<'_>,
        received: &mut Received,
        letters: &mut Vec<(DeadLetter, Receipt)>,
    ) {
        while let Some(next) = self.backlog.front().filter(|_| received.deliveries.len() + letters.len() < most) {
            if self.lookups.circuit(Instant::now()) == Circuit::Open {
                self.retry_at = Instant::now() + Duration::from_millis(50);
                return;
            }
            let decoded = match self.undecodable {
                Undecodable::Raw => Some(Err(error!(Decode, "the subscription is raw"))),
                _ => race(until, decode(&mut self.decoder, &next.message)).await,
            };
            let decoded = match decoded {
                None => return received.was_cut_short = true,
                Some(Err(outage)) if !matches!(outage.kind(), ErrorKind::Decode | ErrorKind::Schema) => {
                    return self.pause(outage);
                }
                Some(decoded) => decoded,
            };
            (self.failures, self.trouble) = (0, None);
            match &decoded {
                Err(cause) if cause.kind() == ErrorKind::Schema && self.undecodable == Undecodable::Bury => {
                    self.lookups.fail(Instant::now());
                    let is_paused = self.lookups.circuit(Instant::now()) == Circuit::Open;
                    self.trouble = is_paused
                        .then(|| cause.clone().at("paused after a run of messages whose schema cannot be found"));
                }
                Err(_) => {}
                Ok(_) => self.lookups.succeed(),
            }
            let Some(Incoming { tag, id, message, redelivered }) = self.backlog.pop_front() else { return };
            let receipt = Receipt { tag, generation: self.generation };
            let delivery =
                Delivery { id, message, decoded: decoded.map_err(|cause| cause.to_string()), redelivered, receipt };
            match &delivery.decoded {
                Err(reason) if self.undecodable == Undecodable::Bury => {
                    let reason = reason.clone();
                    letters.push((delivery.dead_letter(self.queue(), Stage::Decode, reason), receipt))
                }
                _ => received.deliveries.push(delivery),
            }
        }
    }

    /// Stores dead letters, and only then acknowledges their messages.
    async fn bury(&mut self, letters: Vec<(DeadLetter, Receipt)>) -> Result<()> {
        if !letters.is_empty() {
            let (letters, receipts) = letters.into_iter().unzip();
            self.consumer.store_dead_letters(letters).await?;
            self.ack(receipts).await;
        }
        Ok(())
    }

    /// Returns false, after an event, if the broker will deliver some of them again.
    pub async fn ack(&mut self, receipts: Vec<Receipt>) -> bool {
        let is_current = |receipt: &&Receipt| receipt.generation == self.generation && self.inbox.is_some();
        let tags: Vec<u64> = receipts.iter().filter(is_current).map(|receipt| receipt.tag).collect();
        let mut failure = (tags.len() < receipts.len()).then(|| "the connection that they came by is gone".to_owned());
        let mut attempts = 0;
        while let Some(inbox) = self.inbox.as_mut().filter(|_| !tags.is_empty()) {
            let Err(fault) = inbox.ack(tags.clone()).await else { break };
            attempts += 1;
            if attempts > self.consumer.config.consumer.retries.min(5) {
                (self.inbox, failure) = (None, Some(fault.reason));
                self.backlog.retain(|_| self.position.is_some());
            } else {
                tokio::time::sleep(backoff(attempts)).await;
            }
        }
        if let Some(cause) = &failure {
            let reason =
                format!("cannot acknowledge messages of {}, so they will be delivered again: {cause}", self.queue());
            self.consumer.config.events.emit(Event::AckFailed { reason });
        }
        failure.is_none()
    }

    /// Asks the broker to push no more.
    pub fn stop(&mut self) {
        if let Some(inbox) = &mut self.inbox {
            inbox.stop();
        }
    }

    /// Gives back all that is not acknowledged. A later `receive` subscribes again.
    pub async fn release(&mut self) {
        self.backlog.clear();
        if let Some(Err(fault)) =
            futures_util::future::OptionFuture::from(self.inbox.take().map(|inbox| inbox.close())).await
        {
            let reason =
                format!("the last acknowledgements of {} may not have arrived: {}", self.queue(), fault.reason);
            self.consumer.config.events.emit(Event::AckFailed { reason });
        }
    }
}

/// A JSON body that names no schema, such as a worker's feedback, is its own value.
async fn decode(decoder: &mut Decoder, message: &Message) -> Result<Decoded> {
    if message.route.content_type.as_deref() == Some("application/json") && !message.headers().contains_key("subject") {
        let (arena, text) = (bumpalo::Bump::new(), String::from_utf8_lossy(&message.body));
        if let Ok(value) = crate::value::json::parse(&text, &arena) {
            return Ok(Decoded { subject: None, version: None, json: value.to_json() });
        }
    }
    decoder.decode(message.headers(), &message.body).await
}
