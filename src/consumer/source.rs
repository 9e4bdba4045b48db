//! A subscription to the broker that outlasts its connections.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;

use super::position::{Position, Step};
use crate::error::{Error, error};
use crate::model::event::{Event, Events};
use crate::support::backoff::backoff;
use crate::transport::{Attempt, Fault, FaultKind, Feed, Inbox, Incoming, Listen, Pace, Transport};

/// How long a subscription that is being opened is waited for at a stop. It may have been sent
/// messages already.
const LAST_OPENING: Duration = Duration::from_secs(1);

pub(super) struct Source {
    transport: Arc<dyn Transport>,
    listen: Listen,
    events: Events,
    connection: Connection,
    position: Position,
    has_connected: bool,
    failures: u32,
    retry_at: Instant,
    /// Why there is no connection.
    trouble: Option<Error>,
}

enum Connection {
    Closed,
    /// Kept here, so that a wait that is given up does not drop a subscription that has been sent
    /// messages.
    Opening(Attempt<'static, Opened>),
    Open {
        inbox: Box<dyn Inbox>,
        /// How many more messages it will take.
        left: u64,
    },
}

enum Opened {
    Subscribed {
        inbox: Box<dyn Inbox>,
        limit: u64,
        asked_at: SystemTime,
    },
    /// The queue refused an offset and then answered a fetch, which no stream does.
    NoStream {
        inbox: Box<dyn Inbox>,
        fetched: Vec<Incoming>,
    },
}

pub(super) enum Arrival {
    /// An empty list means that a fetch found the queue empty.
    Messages(Vec<Incoming>),
    /// The subscription is of no further use, and must be hung up.
    Lost(Fault),
    /// Trying again would not help.
    Refused(Error),
}

impl Source {
    pub fn new(transport: Arc<dyn Transport>, listen: Listen, events: Events) -> Source {
        Source {
            transport,
            position: Position::new(listen.offset),
            listen,
            events,
            connection: Connection::Closed,
            has_connected: false,
            failures: 0,
            retry_at: Instant::now(),
            trouble: None,
        }
    }

    /// `None` for a temporary queue.
    /// The subscription that is open stays, and the next is made with this.
    pub fn set_transport(&mut self, transport: Arc<dyn Transport>) {
        self.transport = transport;
    }

    pub fn queue(&self) -> Option<&str> {
        match &self.listen.from {
            Feed::Queue(name) => Some(name),
            Feed::Temporary { .. } => None,
        }
    }

    pub fn is_stream(&self) -> bool {
        self.position.offset().is_some()
    }

    /// Whether what is unacknowledged when a connection ends is delivered again.
    pub fn redelivers(&self) -> bool {
        self.queue().is_some() && !self.is_stream()
    }

    /// Sets how many messages the next subscription takes in all.
    pub fn set_limit(&mut self, limit: u64) {
        // A fetch takes only what is asked for, and a temporary queue could not be subscribed to
        // again.
        if self.listen.pace != Pace::Fetch && self.queue().is_some() {
            self.listen.limit = limit;
        }
    }

    /// Whether it has a subscription that takes no more messages.
    pub fn is_spent(&self) -> bool {
        matches!(self.connection, Connection::Open { left: 0, .. })
    }

    /// Why it is not subscribed, if that is not by choice.
    pub fn hindrance(&self) -> Option<Error> {
        if self.trouble.is_none() && !self.has_connected {
            return Some(error!(Broker, "the time ran out while it was connecting"));
        }
        self.trouble.clone()
    }

    pub fn inbox(&mut self) -> Option<&mut Box<dyn Inbox>> {
        match &mut self.connection {
            Connection::Open { inbox, .. } => Some(inbox),
            Connection::Closed | Connection::Opening(_) => None,
        }
    }

    /// Makes the first subscription, with one try.
    pub async fn connect(&mut self) -> Result<(), Fault> {
        let opened = self.open().await?;
        self.adopt(opened);
        Ok(())
    }

    fn open(&self) -> Attempt<'static, Opened> {
        let transport = Arc::clone(&self.transport);
        let listen = Listen {
            offset: self.position.offset(),
            ..self.listen.clone()
        };
        let is_guess = self.position.is_guess();
        Box::pin(async move {
            let asked_at = SystemTime::now();
            match Arc::clone(&transport).listen(listen.clone()).await {
                Ok(inbox) => Ok(Opened::Subscribed {
                    inbox,
                    limit: listen.limit,
                    asked_at,
                }),
                // A stream in an election refuses an offset with the same code as a queue that is
                // no stream.
                Err(fault) if is_guess && fault.kind != FaultKind::Unavailable => {
                    fetch_one(transport, listen.from).await.map_err(|_| fault)
                }
                Err(fault) => Err(fault),
            }
        })
    }

    /// Returns the messages that were taken on the way.
    fn adopt(&mut self, opened: Opened) -> Vec<Incoming> {
        self.has_connected = true;
        self.trouble = None;
        match opened {
            Opened::Subscribed {
                inbox,
                limit,
                asked_at,
            } => {
                self.position.subscribed(asked_at);
                self.connection = Connection::Open { inbox, left: limit };
                Vec::new()
            }
            Opened::NoStream { inbox, fetched } => {
                self.position.rule_out_stream();
                self.connection = Connection::Open { inbox, left: 0 };
                fetched
            }
        }
    }

    /// Waits for messages, and subscribes first if need be. See [`Inbox::next`] for `most`: with 0
    /// it starts no subscription. Nothing is lost if the future is dropped.
    pub async fn next(&mut self, most: usize) -> Arrival {
        loop {
            match &mut self.connection {
                Connection::Closed if most == 0 => return std::future::pending().await,
                Connection::Closed => {
                    tokio::time::sleep_until(self.retry_at.into()).await;
                    self.connection = Connection::Opening(self.open());
                }
                Connection::Opening(opening) => match opening.await {
                    Ok(opened) => {
                        let fetched = self.adopt(opened);
                        if self.is_spent() {
                            return Arrival::Messages(fetched);
                        }
                    }
                    Err(fault) => {
                        self.connection = Connection::Closed;
                        if self.is_final(&fault) {
                            return Arrival::Refused(fault.into());
                        }
                        self.back_off(fault);
                    }
                },
                Connection::Open { inbox, left } => {
                    let most = most.min(usize::try_from(*left).unwrap_or(most));
                    match inbox.next(most).await {
                        Ok(messages) => {
                            *left = left.saturating_sub(messages.len() as u64);
                            self.failures = 0;
                            match self.follow(&messages) {
                                Step::Take => return Arrival::Messages(messages),
                                Step::Rewind => self.connection = Connection::Closed,
                            }
                        }
                        Err(fault) if fault.kind == FaultKind::Denied => {
                            return Arrival::Refused(fault.into());
                        }
                        Err(fault) => return Arrival::Lost(fault),
                    }
                }
            }
        }
    }

    /// A queue that was there once may be declared again, so its absence is waited out like an
    /// outage.
    fn is_final(&self, fault: &Fault) -> bool {
        match fault.kind {
            FaultKind::Denied => true,
            FaultKind::Unavailable => false,
            _ => !self.has_connected,
        }
    }

    /// Advances the position past these messages.
    fn follow(&mut self, messages: &[Incoming]) -> Step {
        // A stream can be neither fetched from nor temporary.
        if self.listen.pace != Pace::Fetch && self.queue().is_some() {
            for incoming in messages {
                if self.position.advance(incoming) == Step::Rewind {
                    return Step::Rewind;
                }
            }
        }
        Step::Take
    }

    /// Reports a fault, and puts off the next subscription.
    pub fn back_off(&mut self, fault: Fault) {
        let cause = Error::from(fault);
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Instant::now() + backoff(self.failures);
        let is_news = self.trouble.as_ref() != Some(&cause);
        self.events.tell(
            Event::ReadFailed {
                reason: format!("{cause}; trying again"),
            },
            is_news,
        );
        self.trouble = Some(cause);
    }

    /// Takes no more messages by this subscription, and gives those that were on their way.
    pub async fn stop(&mut self) -> Vec<Incoming> {
        let mut messages = Vec::new();
        if let Connection::Opening(opening) = &mut self.connection {
            match tokio::time::timeout(LAST_OPENING, opening).await {
                Ok(Ok(opened)) => messages = self.adopt(opened),
                _ => self.connection = Connection::Closed,
            }
        }
        if let Connection::Open { inbox, left } = &mut self.connection {
            *left = 0;
            messages.extend(inbox.stop().await);
        }
        match self.follow(&messages) {
            Step::Take => messages,
            Step::Rewind => Vec::new(),
        }
    }

    /// Drops a connection that has failed.
    pub fn hang_up(&mut self) {
        self.connection = Connection::Closed;
    }

    /// Ends a stopped subscription in good order. A later `next` subscribes again.
    pub fn close(&mut self) -> Attempt<'static, ()> {
        match std::mem::replace(&mut self.connection, Connection::Closed) {
            Connection::Open { inbox, .. } => inbox.close(),
            Connection::Closed | Connection::Opening(_) => std::future::ready(Ok(())).boxed(),
        }
    }
}

async fn fetch_one(transport: Arc<dyn Transport>, from: Feed) -> Result<Opened, Fault> {
    let mut inbox = transport.listen(Listen::new(from, Pace::Fetch)).await?;
    let fetched = inbox.next(1).await?;
    Ok(Opened::NoStream { inbox, fetched })
}
