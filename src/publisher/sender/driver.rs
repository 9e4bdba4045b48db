//! The task that carries out the [`Sender`]'s actions on a real link and store. It makes no
//! decisions of its own.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Sleep;

use super::{Action, Command, Event, RefusedExchange, Sender};
use crate::config::Config;
use crate::error::Result;
use crate::model::breaker::Breaker;
use crate::model::dead_letter::DeadLetter;
use crate::model::message::Message;
use crate::publisher::{Recorder, Status};
use crate::store::{Ending, HeldPage, Holding, Lock, Store, ToHold};
use crate::transport::{Attempt, Fault, Link, LinkState, Transport, Verdict};

/// How many held messages of a lane are read at a time.
const PAGE: usize = 500;

/// The callers' end of a running sender. The task ends when it is closed, or when the last handle
/// is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub commands: mpsc::UnboundedSender<Command>,
    pub status: watch::Receiver<Status>,
}

pub(crate) async fn spawn(
    config: &Config,
    store: Store,
    transport: Arc<dyn Transport>,
    recorder: Option<Recorder>,
) -> Handle {
    let breaker = Breaker::new(
        &config.circuit_breaker,
        &config.destination(None),
        &config.events,
    );
    let mut sender = Sender::new(
        config.producer.clone(),
        breaker,
        config.events.clone(),
        Instant::now(),
    );
    if recorder.is_some() {
        sender.keep_confirmed();
    }
    // The first status already says what is held.
    sender.handle(Event::Counted(store.depths().await), Instant::now());
    let (status, watcher) = watch::channel(sender.status(Instant::now()));
    let (commands, inbox) = mpsc::unbounded_channel();
    let driver = Driver {
        sender,
        inbox: Some(inbox),
        status,
        transport,
        link: LinkSlot::Empty,
        store,
        recorder,
        outbox_lock: None,
        gauge: DeadLetterGauge::new(),
    };
    tokio::spawn(driver.run());
    Handle {
        commands,
        status: watcher,
    }
}

enum LinkSlot {
    Empty,
    Connecting(Attempt<'static, Box<dyn Link>>),
    /// `reported` is the state that the sender was last told.
    Open {
        link: Box<dyn Link>,
        reported: LinkState,
    },
}

struct Driver {
    sender: Sender,
    /// `None` once every handle has been dropped.
    inbox: Option<mpsc::UnboundedReceiver<Command>>,
    status: watch::Sender<Status>,
    transport: Arc<dyn Transport>,
    link: LinkSlot,
    store: Store,
    /// `None` when no history is kept.
    recorder: Option<Recorder>,
    outbox_lock: Option<Lock>,
    gauge: DeadLetterGauge,
}

impl Driver {
    async fn run(mut self) {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        loop {
            self.report_link_state();
            self.report_lost_lock();
            self.record_confirmed().await;
            match self.sender.next_action(Instant::now()) {
                Action::Connect => {
                    self.link = LinkSlot::Connecting(Arc::clone(&self.transport).connect())
                }
                Action::Send(positions) => {
                    if let LinkSlot::Open { link, .. } = &mut self.link {
                        link.send(&mut self.sender.in_flight(positions));
                    }
                }
                Action::Abort(fault) => {
                    let lost = self.abort(fault, Vec::new());
                    self.tell(lost);
                }
                Action::DropLink => self.link = LinkSlot::Empty,
                Action::Commit {
                    letters,
                    released,
                    empties_outbox,
                } => {
                    if !letters.is_empty() {
                        self.gauge.refresh_soon();
                    }
                    let result = self.store.settle(Arc::clone(&letters), released).await;
                    if result.is_ok() {
                        self.record_dead(&letters).await;
                    }
                    if empties_outbox && result.is_ok() {
                        self.store.shrink().await;
                    }
                    self.tell(Event::Committed(result));
                }
                Action::CountHeld => {
                    self.follow_moved_keys().await;
                    let depths = self.store.depths().await;
                    self.tell(Event::Counted(depths));
                }
                Action::Hold { messages, try_lock } => {
                    // Without the lock a message may be sent twice, which is better than not
                    // holding it.
                    if try_lock && let Err(error) = self.lock_outbox().await {
                        tracing::debug!("{error}");
                    }
                    let result = self.hold(messages).await;
                    self.tell(Event::Held(result));
                }
                Action::Load { lanes, after } => {
                    let page = self.load(&lanes, after).await;
                    self.tell(Event::Loaded(page));
                }
                Action::Unlock => self.outbox_lock = None,
                Action::Reply(replies) => {
                    self.publish_status();
                    replies.into_iter().for_each(|reply| reply.send());
                }
                Action::Wait(until) => {
                    self.publish_status();
                    self.gauge.refresh_if_due(&self.store).await;
                    self.wait(until, timer.as_mut()).await;
                }
                Action::Exit { is_idle, replies } => return self.exit(is_idle, replies).await,
            }
        }
    }

    fn tell(&mut self, event: Event) {
        self.sender.handle(event, Instant::now());
    }

    fn publish_status(&mut self) {
        self.status.send_replace(self.sender.status(Instant::now()));
    }

    /// This comes before the callers are answered, so that they find their messages in the history.
    async fn record_confirmed(&mut self) {
        let confirmed = self.sender.take_confirmed();
        if let Some(recorder) = &self.recorder
            && !confirmed.is_empty()
        {
            recorder.record_messages(Ending::Confirmed, confirmed).await;
        }
    }

    async fn record_dead(&mut self, letters: &[DeadLetter]) {
        if let Some(recorder) = &self.recorder
            && !letters.is_empty()
        {
            recorder.record_dead(letters).await;
        }
    }

    async fn hold(&mut self, messages: Vec<ToHold>) -> Result<Holding> {
        let Some(recorder) = &self.recorder else {
            return self.store.hold(messages).await;
        };
        let copies: Vec<Message> = messages.iter().map(|held| held.message.clone()).collect();
        let holding = self.store.hold(messages).await?;
        let mut held = Vec::new();
        for (message, row) in copies.into_iter().zip(&holding.rows) {
            if row.is_some() {
                held.push(message);
            }
        }
        recorder.record_messages(Ending::Held, held).await;
        Ok(holding)
    }

    fn report_link_state(&mut self) {
        if let LinkSlot::Open { link, reported } = &mut self.link
            && link.state() != *reported
        {
            *reported = link.state();
            let changed = Event::LinkChanged(*reported);
            self.tell(changed);
        }
    }

    fn report_lost_lock(&mut self) {
        if self.outbox_lock.take_if(|lock| lock.is_lost()).is_some() {
            self.tell(Event::LockLost);
        }
    }

    /// Waits for news from the link, for a command or for the time, and then takes every command
    /// that is ready.
    async fn wait(&mut self, until: Instant, mut timer: Pin<&mut Sleep>) {
        // Waking early is harmless, and cheaper than moving the timer at every turn.
        if timer.is_elapsed() || until < timer.deadline().into_std() {
            timer.as_mut().reset(until.into());
        }
        let event = poll_fn(|context| {
            if let Poll::Ready(event) = self.poll_link(context) {
                return Poll::Ready(Some(event));
            }
            if let Poll::Ready(command) = self.poll_command(context) {
                return Poll::Ready(Some(Event::Command(command)));
            }
            timer.as_mut().poll(context).map(|()| None)
        })
        .await;
        if let Some(event) = event {
            self.tell(event);
        }
        while let Some(Ok(command)) = self.inbox.as_mut().map(|inbox| inbox.try_recv()) {
            self.tell(Event::Command(command));
        }
    }

    fn poll_link(&mut self, context: &mut Context<'_>) -> Poll<Event> {
        match &mut self.link {
            LinkSlot::Empty => Poll::Pending,
            LinkSlot::Connecting(attempt) => {
                attempt.as_mut().poll(context).map(|result| match result {
                    Ok(link) => {
                        self.link = LinkSlot::Open {
                            link,
                            reported: LinkState::Ready,
                        };
                        Event::Connected(Ok(()))
                    }
                    Err(fault) => {
                        self.link = LinkSlot::Empty;
                        Event::Connected(Err(fault))
                    }
                })
            }
            LinkSlot::Open { link, .. } => {
                let mut verdicts = Vec::new();
                link.poll_verdicts(context, &mut verdicts)
                    .map(|result| match result {
                        Ok(()) => Event::Verdicts(verdicts),
                        Err(fault) => self.abort(fault, verdicts),
                    })
            }
        }
    }

    /// Dropping the last handle closes the sender.
    fn poll_command(&mut self, context: &mut Context<'_>) -> Poll<Command> {
        let Some(inbox) = &mut self.inbox else {
            return Poll::Pending;
        };
        inbox.poll_recv(context).map(|command| {
            command.unwrap_or_else(|| {
                self.inbox = None;
                Command::Close {
                    reply: oneshot::channel().0,
                }
            })
        })
    }

    fn abort(&mut self, fault: Fault, mut verdicts: Vec<Verdict>) -> Event {
        if let LinkSlot::Open { link, .. } = std::mem::replace(&mut self.link, LinkSlot::Empty) {
            verdicts.extend(link.abort());
        }
        Event::LinkLost { fault, verdicts }
    }

    /// Messages that are held for a misspelt exchange would hold up their key even after a reload
    /// has corrected it. They are moved just before a count, so that no new message overtakes them.
    async fn follow_moved_keys(&mut self) {
        for RefusedExchange { key, exchange } in self.sender.refused_exchanges() {
            match self.store.follow_key(&key, &exchange).await {
                Ok(None) => {}
                Ok(Some(moved)) => {
                    tracing::info!(
                        "the broker refuses the exchange {exchange:?}, so {} held message(s) of \
                         {key} now go to that key's new exchange",
                        moved.held
                    );
                    self.sender.forget_refusal(&key);
                }
                Err(cause) => tracing::debug!("the held messages of {key} stay for now: {cause}"),
            }
        }
    }

    /// Returns whether this process has the lock.
    async fn lock_outbox(&mut self) -> Result<bool> {
        if self.outbox_lock.is_none() {
            self.outbox_lock = self.store.try_lock_outbox().await?;
        }
        Ok(self.outbox_lock.is_some())
    }

    async fn load(&mut self, lanes: &[i64], after: i64) -> Result<Option<HeldPage>> {
        if !self.lock_outbox().await? {
            return Ok(None);
        }
        self.store.next_held(lanes, after, PAGE).await.map(Some)
    }

    async fn exit(mut self, is_idle: bool, replies: Vec<oneshot::Sender<()>>) {
        self.publish_status();
        self.outbox_lock = None;
        if let LinkSlot::Open { link, .. } = self.link
            && is_idle
        {
            link.close().await;
        }
        if let Some(recorder) = &self.recorder {
            recorder.finish().await;
        }
        for reply in replies {
            // The caller may have gone away.
            let _ = reply.send(());
        }
    }
}

/// Keeps the metric of the number of dead letters up to date. Counting takes longer the more there
/// are, so it gets at most a hundredth of the time.
struct DeadLetterGauge {
    earliest: Instant,
    due: Instant,
}

impl DeadLetterGauge {
    /// How often they are counted when this process has stored none.
    const INTERVAL: Duration = Duration::from_secs(5);

    fn new() -> DeadLetterGauge {
        DeadLetterGauge {
            earliest: Instant::now(),
            due: Instant::now(),
        }
    }

    fn refresh_soon(&mut self) {
        self.due = self.earliest;
    }

    async fn refresh_if_due(&mut self, store: &Store) {
        let began = Instant::now();
        if self.due <= began {
            store.measure_dead_letters().await;
            self.earliest = began + 100 * began.elapsed();
            self.due = self.earliest + Self::INTERVAL;
        }
    }
}
