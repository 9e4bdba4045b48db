//! The task that owns the link, the window and the outbox's drain, and gives every message its outcome.
//!
//! Each turn of its loop stores what must be stored, sends what may be sent, and waits for news.
//! What comes in during a commit shares the next one.

mod sending;
mod storing;
mod verdicts;

use std::fs::File;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::{mpsc, oneshot, watch};

use super::lanes::{Caller, Lanes, Origin, Pending};
use super::tickets::{Settled, Slot, Tickets};
use super::trouble::{Patience, Trouble};
use super::window::Window;
use crate::breaker::{Breaker, Circuit};
use crate::config::{Config, ProducerSettings};
use crate::dead_letter::DeadLetter;
use crate::error::{Error, Result, error};
use crate::event::Events;
use crate::outcome::Outcome;
use crate::pipeline::Encoded;
use crate::store::Store;
use crate::transport::{Attempt, Fault, Link, Transport};

/// How long the confirms of a run that is told to hurry are still waited for.
const GRACE: Duration = Duration::from_secs(2);

pub(super) enum Command {
    Publish(Vec<Encoded>, Patience, oneshot::Sender<Settled>),
    /// Answered when there is a link, or an attempt at one has failed.
    Connect(oneshot::Sender<Option<Trouble>>),
    /// Answered when the outbox is empty, or has been in trouble for this long.
    Flush(Duration, oneshot::Sender<Flushed>),
    /// The messages of runs are no longer waited for.
    Hurry,
    Close(oneshot::Sender<()>),
}

/// What became of held messages since the publisher was opened or last flushed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Flushed {
    /// Sent and confirmed.
    pub confirmed: u64,
    /// Refused by the broker, and now dead letters.
    pub dead: u64,
    /// Still held.
    pub left: u64,
    /// Why some are still held.
    pub reason: Option<Arc<str>>,
    /// Set when waiting cannot help, as with a refused login or a missing exchange.
    pub stop: Option<Error>,
}

/// How a publisher is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether it has a connection to the broker. It makes one when it first needs it.
    pub connected: bool,
    /// The state of its circuit breaker.
    pub circuit: Circuit,
    /// What last went wrong, until sending works again.
    pub trouble: Option<String>,
    /// The messages that it has had confirmed, held ones included.
    pub confirmed: u64,
    /// The held messages that the broker has refused, and that are now dead letters.
    pub dead_from_outbox: u64,
    /// The messages in the outbox for this config's destinations.
    pub held: u64,
    /// The other destinations for which messages are held, and how many.
    pub held_elsewhere: Vec<(String, u64)>,
}

pub(super) struct Sender {
    settings: ProducerSettings,
    events: Events,
    store: Store,
    transport: Arc<dyn Transport>,
    link: Option<Box<dyn Link>>,
    /// The attempt that is under way, and when it began.
    connecting: Option<(Attempt<'static, Box<dyn Link>>, Instant)>,
    breaker: Breaker,
    trouble: Option<Trouble>,
    lanes: Lanes,
    window: Window,
    tickets: Tickets,
    accepted: u64,
    /// Held while any of the outbox's messages are in memory.
    outbox_lock: Option<File>,
    /// What the next commit stores: dead letters with their callers, and the held messages that are settled.
    letters: Vec<(DeadLetter, Option<Slot>)>,
    released: Vec<i64>,
    /// When the outbox's depths were last read; `None` when they may have changed.
    depths_read: Option<Instant>,
    patience_checked: Instant,
    /// When the dead letters may be counted again, and when they will be.
    measured: (Instant, Instant),
    /// Runs' messages accepted up to this one are held, at once or at the latest at this time.
    hurry: Option<(u64, Instant)>,
    connect_waiters: Vec<oneshot::Sender<Option<Trouble>>>,
    flush_waiters: Vec<(Duration, Instant, oneshot::Sender<Flushed>)>,
    /// `Some` once it is closing.
    close_waiters: Option<Vec<oneshot::Sender<()>>>,
    flushed: Flushed,
    status: Status,
}

enum News {
    Verdicts(Result<(), Fault>),
    Connected(Result<Box<dyn Link>, Fault>),
    Command(Option<Command>),
    Time,
}

impl Sender {
    /// The task ends when it is closed, or when the last sender of commands is dropped.
    pub async fn spawn(
        config: &Config,
        store: Store,
        transport: Arc<dyn Transport>,
    ) -> (mpsc::UnboundedSender<Command>, watch::Receiver<Status>) {
        let now = Instant::now();
        let mut sender = Sender {
            settings: config.producer.clone(),
            events: config.events.clone(),
            store,
            transport,
            link: None,
            connecting: None,
            breaker: Breaker::new(&config.circuit_breaker, &config.destination(None), &config.events),
            trouble: None,
            lanes: Lanes::default(),
            window: Window::new(config.producer.rate, now),
            tickets: Tickets::default(),
            accepted: 0,
            outbox_lock: None,
            letters: Vec::new(),
            released: Vec::new(),
            depths_read: None,
            patience_checked: now,
            measured: (now, now),
            hurry: None,
            connect_waiters: Vec::new(),
            flush_waiters: Vec::new(),
            close_waiters: None,
            flushed: Flushed::default(),
            status: Status::default(),
        };
        sender.read_depths(now).await;
        let ((commands, inbox), (status, watcher)) = (mpsc::unbounded_channel(), watch::channel(sender.status.clone()));
        tokio::spawn(sender.run(inbox, status));
        (commands, watcher)
    }

    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>, status: watch::Sender<Status>) {
        let (mut verdicts, mut has_callers) = (Vec::new(), true);
        let mut timer = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            self.watch_link(Instant::now());
            self.store_settled().await;
            self.measure_dead_letters().await;
            self.read_depths(Instant::now()).await;
            self.hold_overdue().await;
            self.send().await;
            self.report(&status);
            // Held messages in flight are worth a short wait, as they would else be sent twice.
            if self.close_waiters.is_some()
                && self.tickets.is_empty()
                && (self.window.messages.is_empty() || self.is_past_grace(Instant::now()))
            {
                break;
            }
            let next = self.next_look().into();
            if timer.is_elapsed() || next < timer.deadline() {
                timer.as_mut().reset(next);
            }
            let news = poll_fn(|context| {
                if let Some(Poll::Ready(result)) =
                    self.link.as_mut().map(|link| link.poll_verdicts(context, &mut verdicts))
                {
                    Poll::Ready(News::Verdicts(result))
                } else if let Some(Poll::Ready(result)) =
                    self.connecting.as_mut().map(|(attempt, _)| attempt.as_mut().poll(context))
                {
                    Poll::Ready(News::Connected(result))
                } else if let Some(Poll::Ready(command)) = has_callers.then(|| commands.poll_recv(context)) {
                    Poll::Ready(News::Command(command))
                } else {
                    timer.as_mut().poll(context).map(|()| News::Time)
                }
            });
            match news.await {
                News::Verdicts(result) => self.take_verdicts(&mut verdicts, result),
                News::Connected(result) => self.take_link(result),
                News::Command(Some(command)) => self.obey(command),
                News::Command(None) => {
                    has_callers = false;
                    self.obey(Command::Close(oneshot::channel().0));
                }
                News::Time => {}
            }
            while let Ok(command) = commands.try_recv() {
                self.obey(command);
            }
        }
        self.outbox_lock = None;
        if let Some(link) = self.link.take().filter(|_| self.window.messages.is_empty()) {
            link.close().await;
        }
        self.close_waiters.into_iter().flatten().for_each(|waiter| waiter.send(()).unwrap_or_default());
    }

    fn obey(&mut self, command: Command) {
        let now = Instant::now();
        // Another process may have held messages since the last look, and nothing may overtake them.
        self.depths_read = None;
        match command {
            Command::Publish(records, _, reply) if self.close_waiters.is_some() => {
                drop(reply.send(Settled { outcomes: vec![None; records.len()], stop: Some(closed()) }));
            }
            Command::Publish(records, patience, reply) => self.accept(records, patience, reply, now),
            Command::Connect(reply) => self.connect_waiters.push(reply),
            Command::Flush(wait, reply) => self.flush_waiters.push((wait, now, reply)),
            Command::Hurry => {
                self.hurry = Some((
                    self.accepted,
                    self.hurry
                        .filter(|_| !self.is_past_grace(now) || self.trouble.is_some())
                        .map_or(now + GRACE, |(_, end)| end),
                ))
            }
            Command::Close(reply) => {
                self.close_waiters.get_or_insert_default().push(reply);
                self.hurry = Some((self.accepted, self.hurry.map_or(now + GRACE, |(_, end)| end)));
            }
        }
    }

    fn accept(&mut self, records: Vec<Encoded>, patience: Patience, reply: oneshot::Sender<Settled>, now: Instant) {
        let before = self.accepted;
        for (slot, record) in self.tickets.issue(records.len(), reply).zip(records) {
            match record {
                Encoded::Skipped(skip) => self.tickets.settle(slot, Some(Outcome::Skipped(skip)), None),
                Encoded::Invalid(letter) => self.letters.push((*letter, Some(slot))),
                Encoded::Message(message) => {
                    self.accepted += 1;
                    let lane = self.lanes.find(&message.route.key, message.priority());
                    let origin =
                        Origin::Caller(Caller { slot, patience, accepted: now, order: self.accepted, was_sent: false });
                    self.lanes.0[lane].fresh.push_back(Pending { message, lane, origin });
                }
            }
        }
        metrics::counter!("avropub_published_total").increment(self.accepted - before);
    }

    fn is_past_grace(&self, now: Instant) -> bool {
        self.hurry.is_some_and(|(_, end)| end <= now || self.trouble.is_some())
    }

    /// Deadlines are met by looking often while anybody waits, which is simpler than tracking each.
    fn next_look(&self) -> Instant {
        let is_awaited = !self.tickets.is_empty() || !self.flush_waiters.is_empty() || self.close_waiters.is_some();
        let now = Instant::now();
        let look = now
            + Duration::from_millis(if is_awaited {
                20
            } else if self.lanes.has_work() {
                100
            } else {
                1000
            });
        self.window.next_slot().filter(|slot| *slot > now && self.lanes.has_work()).map_or(look, |slot| slot.min(look))
    }

    /// The trouble of a lane: the broker's, or else its own.
    fn trouble_of(&self, lane: usize) -> Option<&Trouble> {
        self.trouble.as_ref().or(self.lanes.0[lane].trouble.as_ref())
    }

    /// Publishes the status, and answers those whose wait for the outbox is over.
    fn report(&mut self, status: &watch::Sender<Status>) {
        let now = Instant::now();
        let busy = |lane: &usize| self.lanes.0[*lane].held > 0;
        let troubles: Vec<Option<Trouble>> =
            (0..self.lanes.0.len()).filter(busy).map(|lane| self.trouble_of(lane).cloned()).collect();
        let worst = troubles.iter().flatten().max_by_key(|trouble| trouble.is_fatal).or(self.trouble.as_ref());
        self.status.trouble = worst.map(|trouble| trouble.reason.to_string());
        (self.status.connected, self.status.circuit) = (self.link.is_some(), self.breaker.circuit(now));
        status.send_if_modified(|shown| (*shown != self.status).then(|| shown.clone_from(&self.status)).is_some());

        let is_over = |(wait, asked, _): &mut (Duration, Instant, _)| {
            let gave_up = |trouble: &Trouble| trouble.is_fatal || trouble.since.max(*asked) + *wait <= now;
            self.close_waiters.is_some() || troubles.iter().all(|trouble| trouble.as_ref().is_some_and(gave_up))
        };
        for (_, _, reply) in self.flush_waiters.extract_if(.., is_over) {
            let worst = worst.filter(|_| !troubles.is_empty());
            let (reason, stop) = (worst.map(|trouble| trouble.reason.clone()), worst.and_then(Trouble::stop));
            drop(reply.send(Flushed { left: self.lanes.held(), reason, stop, ..std::mem::take(&mut self.flushed) }));
        }
    }
}

pub(super) fn closed() -> Error {
    error!(Closed, "the publisher is closed")
}
