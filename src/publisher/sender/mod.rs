//! The state machine that gives every message its outcome.
//!
//! It does no I/O and keeps no clock. [`Sender::handle`] takes what has happened, and [`Sender::next_action`] says
//! what to do about it. [`driver`] carries the actions out on a real link and store, and the simulation on fake ones.
//!
//! It keeps these promises:
//!
//! - No caller hears `held` or `dead` before the commit that makes it true.
//! - A row leaves the outbox only after its message is confirmed, or in the commit that stores its dead letter.
//! - Within a lane, messages are first sent in the order in which they were accepted.
//! - A message is sent again only after a nack, or after the loss of its link.

mod connection;
pub(super) mod driver;
mod health;
mod holding;
mod lanes;
mod patience;
mod protocol;
mod storage;
mod suspects;
mod tally;
mod tickets;
mod waiters;
mod window;

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use connection::Connection;
use health::Trouble;
use holding::{CHECK_INTERVAL, Holder};
use lanes::{Caller, Draining, Fresh, Lane, Lanes, Origin, Pending, Turn};
pub(crate) use patience::Patience;
use patience::{GRACE, Outlook};
pub(super) use protocol::{Action, Command, Event, RunId, Terms};
use storage::Storage;
use suspects::Suspects;
use tally::Tally;
use tickets::Tickets;
pub(super) use tickets::{Settled, closed};
use waiters::{Backlog, Waiters};
pub(super) use window::WINDOW_BYTES;
use window::{InFlight, Window};

use super::{Status, TroubleKind};
use crate::config::ProducerSettings;
use crate::error::{Result, error};
use crate::model::breaker::Breaker;
use crate::model::dead_letter::{CauseKind, DeadLetter, Stage};
use crate::model::event::Events;
use crate::model::message::Message;
use crate::model::outcome::Outcome;
use crate::pipeline::Encoded;
use crate::store::HeldPage;
use crate::transport::{Fault, FaultKind, LinkState, Verdict};
use crate::value::Moment;

/// How long the sender sleeps while the outbox has messages and no caller is waiting, and while it has nothing to do.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    settings: ProducerSettings,
    events: Events,
    connection: Connection,
    /// The messages that wait to be sent.
    lanes: Lanes,
    /// The messages that wait for a verdict.
    window: Window,
    suspects: Suspects,
    holder: Holder,
    storage: Storage,
    /// The lane that the last [`Action::Load`] was for.
    loading: usize,
    tickets: Tickets,
    waiters: Waiters,
    tally: Tally,
}

/// Taking events in.
impl Sender {
    pub fn new(
        settings: ProducerSettings,
        breaker: Breaker,
        events: Events,
        now: Instant,
    ) -> Sender {
        Sender {
            connection: Connection::new(breaker, events.clone()),
            lanes: Lanes::default(),
            window: Window::new(settings.rate, now),
            suspects: Suspects::default(),
            holder: Holder::default(),
            storage: Storage::new(events.clone()),
            loading: 0,
            tickets: Tickets::default(),
            waiters: Waiters::default(),
            tally: Tally::default(),
            settings,
            events,
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Command(command) => self.obey(command, now),
            Event::Connected(Ok(())) => self.connection.connected(self.lanes.has_work()),
            Event::Connected(Err(fault)) => self.connection.failed_to_connect(fault, now),
            Event::LinkChanged(link) => self.connection.link_changed(link),
            Event::Verdicts(verdicts) => {
                let unknown = self.take_verdicts(verdicts, now);
                self.put_back(unknown);
            }
            Event::LinkLost { fault, verdicts } => self.lose_link(fault, verdicts, now),
            Event::Committed(result) => self.storage.committed(result, &mut self.tickets, now),
            Event::Counted(Ok(depths)) => {
                let has_shrunk = self.lanes.set_depths(&depths);
                self.storage
                    .counted(has_shrunk || self.lanes.held() == 0, now);
                self.tally.set_depths(&depths);
            }
            Event::Counted(Err(error)) => self.storage.failed_to_count(error, now),
            Event::Held(result) => {
                self.holder
                    .finish(result, &mut self.lanes, &mut self.window, &mut self.tickets);
                self.storage.forget_count();
            }
            Event::Loaded(result) => self.take_page(result, now),
        }
        if self
            .lanes
            .iter()
            .any(|lane| self.trouble_of(lane).is_some())
        {
            self.holder.check_soon();
        }
    }

    fn obey(&mut self, command: Command, now: Instant) {
        match command {
            Command::Publish {
                records,
                terms,
                reply,
            } => self.accept(records, terms, reply, now),
            Command::Connect { reply } => {
                self.storage.forget_count();
                self.waiters.add_connect(reply);
            }
            Command::Flush { wait, reply } => {
                self.storage.forget_count();
                self.waiters.add_flush(wait, reply, now);
            }
            Command::Hurry(run) => self.holder.hurry(run, now),
            Command::Forget(run) => self.holder.forget(run),
            Command::Close { reply } => self.waiters.add_close(reply, now),
        }
    }

    fn accept(
        &mut self,
        records: Vec<Encoded>,
        terms: Terms,
        reply: oneshot::Sender<Settled>,
        now: Instant,
    ) {
        // Another process may have held messages since the last count, and this call must not overtake them.
        // A run has the outbox counted when it connects.
        if terms.run.is_none() {
            self.storage.forget_count();
        }
        let refusal = if self.is_closing() {
            Some(closed())
        } else {
            self.holder.refusal_for(terms).cloned()
        };
        let accepted_before = self.tally.accepted;
        for (slot, record) in self.tickets.issue(records.len(), reply).zip(records) {
            if let Some(error) = &refusal {
                self.tickets.refuse(slot, error);
                continue;
            }
            match record {
                Encoded::Skipped(skip) => self.tickets.settle(slot, Outcome::Skipped(skip)),
                Encoded::Invalid(letter) => self.storage.add_letter(*letter, Some(slot)),
                Encoded::Message(message) => {
                    self.tally.accepted += 1;
                    let caller = Caller {
                        slot,
                        terms,
                        accepted: now,
                        sequence: self.tally.accepted,
                        was_sent: false,
                    };
                    let lane = self.lanes.find(&message.route.key, message.priority());
                    self.lanes[lane].add_fresh(Fresh { message, caller });
                }
            }
        }
        metrics::counter!("avropub_published_total")
            .increment(self.tally.accepted - accepted_before);
    }

    /// Acts on the verdicts on the oldest messages in flight. Returns those that may or may not have arrived.
    fn take_verdicts(&mut self, verdicts: Vec<Verdict>, now: Instant) -> Vec<Pending> {
        let latency = metrics::histogram!("avropub_delivery_latency_seconds");
        let wall_clock = Moment::now_micros();
        let confirmed_before = self.tally.confirmed;
        let mut unknown = Vec::new();
        for verdict in verdicts {
            let Some(InFlight {
                pending, is_probe, ..
            }) = self.window.pop(now)
            else {
                break;
            };
            let lane = &mut self.lanes[pending.lane];
            lane.end_sending(pending.origin);
            if verdict != Verdict::Unknown {
                self.connection.broker_answered();
            }
            match verdict {
                Verdict::Confirmed(queues) => {
                    lane.succeed(is_probe);
                    latency.record((wall_clock - pending.message.time).max(0) as f64 / 1e6);
                    self.confirm(&pending, queues);
                }
                Verdict::Unroutable(reason) => {
                    lane.succeed(is_probe);
                    metrics::counter!("avropub_dropped_total").increment(1);
                    self.bury(pending, CauseKind::Unroutable, reason);
                }
                Verdict::Refused(reason) => {
                    lane.succeed(is_probe);
                    self.bury(pending, CauseKind::Rejected, reason);
                }
                Verdict::Nacked => {
                    // The rest of a window that is nacked is the same failure.
                    if is_probe || lane.health().is_good() {
                        let error = error!(
                            Broker,
                            "the broker did not take the message (a nack, as from a full queue)"
                        );
                        lane.fail(TroubleKind::Nack, error, now, &self.events);
                    }
                    lane.put_back(pending);
                }
                Verdict::Unknown => unknown.push(pending),
            }
        }
        metrics::counter!("avropub_delivered_total")
            .increment(self.tally.confirmed - confirmed_before);
        unknown
    }

    fn confirm(&mut self, pending: &Pending, queues: Option<u32>) {
        self.suspects.clear(pending.message.body.len());
        match pending.origin {
            Origin::Caller(caller) => {
                self.tickets.settle(
                    caller.slot,
                    Outcome::Confirmed {
                        message_id: pending.message.id,
                        queues,
                    },
                );
            }
            Origin::Outbox(row) => {
                self.release(pending.lane, row);
                self.tally.flushed.confirmed += 1;
            }
            Origin::Abandoned => return,
        }
        self.tally.confirmed += 1;
    }

    /// Makes a dead letter of a message that the broker will never take.
    fn bury(&mut self, pending: Pending, cause: CauseKind, reason: String) {
        let caller = match pending.origin {
            Origin::Caller(caller) => Some(caller.slot),
            Origin::Outbox(row) => {
                self.release(pending.lane, row);
                self.tally.count_dead_from_outbox(1);
                None
            }
            Origin::Abandoned => return,
        };
        let letter = DeadLetter::of_message(pending.message, Stage::Send, reason).because(cause);
        self.storage.add_letter(letter, caller);
    }

    fn release(&mut self, lane: usize, row: i64) {
        self.storage.release(row);
        self.lanes[lane].remove_held(1);
    }

    /// Newest first, so that each goes to the front of its lane.
    fn put_back(&mut self, unconfirmed: Vec<Pending>) {
        for pending in unconfirmed.into_iter().rev() {
            self.lanes[pending.lane].put_back(pending);
        }
    }

    /// Only a fault of the broker counts against the broker. One that a message caused is traced to that message.
    fn lose_link(&mut self, fault: Fault, mut verdicts: Vec<Verdict>, now: Instant) {
        let silent_since = self.window.silent_since(now);
        verdicts.resize(self.window.len(), Verdict::Unknown);
        let mut unconfirmed = self.take_verdicts(verdicts, now);
        self.connection.disconnected();
        // Without a link, the outbox is left to any other process that has one.
        self.lanes.unload();

        let is_about_a_message = matches!(fault.kind, FaultKind::BadMessage | FaultKind::BadName);
        if !is_about_a_message || unconfirmed.is_empty() {
            self.connection.broker_failed(fault, silent_since, now);
            return self.put_back(unconfirmed);
        }
        self.connection.broker_answered();
        let sizes: Vec<usize> = unconfirmed
            .iter()
            .map(|pending| pending.message.body.len())
            .collect();
        if !self.suspects.narrow_down(fault.kind, &sizes) {
            tracing::debug!("{}; looking for the message at fault", fault.reason);
            return self.put_back(unconfirmed);
        }
        let culprit = unconfirmed.remove(0);
        if fault.kind == FaultKind::BadMessage {
            self.bury(culprit, CauseKind::Rejected, fault.reason);
        } else {
            let lane = &mut self.lanes[culprit.lane];
            lane.fail(TroubleKind::Destination, fault.into(), now, &self.events);
            lane.put_back(culprit);
        }
    }

    fn take_page(&mut self, result: Result<Option<HeldPage>>, now: Instant) {
        let page = match result {
            Ok(Some(page)) => page,
            Ok(None) => return self.storage.found_locked(now),
            Err(error) => return self.storage.failed_to_load(error, now),
        };
        self.storage.loaded();
        let lane = &mut self.lanes[self.loading];
        if page.messages.is_empty() && page.damaged == 0 {
            return lane.reach_end_of_outbox();
        }
        lane.add_loaded(page.messages);
        lane.remove_held(page.damaged);
        self.tally.count_dead_from_outbox(page.damaged);
    }
}

/// Deciding what to do.
impl Sender {
    /// The most urgent thing to do now. The order matters: settled rows are deleted before the outbox is counted or
    /// read, and overdue messages are held before anything that could overtake them is sent.
    pub fn next_action(&mut self, now: Instant) -> Action {
        let answers = self.tickets.take_answers();
        if !answers.is_empty() {
            return Action::Reply(answers);
        }
        if let Some(action) = self.watch_link(now) {
            return action;
        }
        if let Some(commit) = self.storage.commit(self.lanes.held() == 0, now) {
            return commit;
        }
        if self.storage.is_count_due(now) {
            return Action::CountHeld;
        }
        if let Some(hold) = self.hold_overdue(now) {
            return hold;
        }
        if self.needs_link() && self.connection.start_connecting(now) {
            return Action::Connect;
        }
        if let Some(action) = self.fill_window(now) {
            return action;
        }
        if !self.lanes.has_held_in_memory() && self.storage.give_up_lock() {
            return Action::Unlock;
        }
        if let Some(replies) = self.answer_waiters(now) {
            return replies;
        }
        if self.may_exit(now) {
            return Action::Exit {
                is_idle: self.window.is_empty(),
                replies: self.waiters.take_closes(),
            };
        }
        Action::Wait(self.next_wake(now))
    }

    /// The messages at these positions of the window.
    pub fn in_flight(&self, positions: Range<usize>) -> impl Iterator<Item = &Message> {
        self.window
            .messages()
            .range(positions)
            .map(|sent| &sent.pending.message)
    }

    pub fn status(&mut self, now: Instant) -> Status {
        let circuit = self.connection.circuit(now);
        let backlog = backlog(&self.lanes, &self.connection, &self.storage);
        let trouble = backlog.worst_trouble().or(self.connection.trouble());
        Status {
            connected: self.connection.link().is_some(),
            circuit,
            trouble: trouble.map(|trouble| trouble.reason.to_string()),
            trouble_kind: trouble.map(|trouble| trouble.kind),
            confirmed: self.tally.confirmed,
            dead_from_outbox: self.tally.dead_from_outbox,
            held: backlog.held,
            held_elsewhere: self.tally.held_elsewhere.clone(),
        }
    }

    fn is_closing(&self) -> bool {
        self.waiters.closing_since().is_some()
    }

    fn trouble_of<'a>(&'a self, lane: &'a Lane) -> Option<&'a Trouble> {
        trouble_of(lane, &self.connection, &self.storage)
    }

    /// Notices a link that has closed, gone silent or been blocked.
    fn watch_link(&mut self, now: Instant) -> Option<Action> {
        if self.window.is_empty() && !self.lanes.has_work() {
            self.window.reset_timeout();
        }
        match self.connection.link()? {
            LinkState::Blocked => {
                self.window.excuse_silence(now);
                self.connection.count_alarm(now);
                None
            }
            // A link that closed while it was idle has failed nobody.
            LinkState::Closed if self.window.is_empty() => {
                self.connection.disconnected();
                self.lanes.unload();
                Some(Action::DropLink)
            }
            _ => {
                let timeout = self.window.time_out(now)?;
                let reason = format!("the broker has confirmed nothing for {timeout:?}");
                Some(Action::Abort(FaultKind::Unavailable.because(reason)))
            }
        }
    }

    fn hold_overdue(&mut self, now: Instant) -> Option<Action> {
        if self.tickets.is_empty() || !self.holder.start_check(now) {
            return None;
        }
        let circuit = self.connection.circuit(now);
        let mut overdue = Vec::new();
        for (index, lane) in self.lanes.iter().enumerate() {
            let outlook = Outlook {
                settings: &self.settings,
                trouble: self.trouble_of(lane),
                circuit,
                is_connected: self.connection.link().is_some(),
                is_behind_held: lane.held() > 0,
                has_messages_in_flight: lane.has_messages_in_flight(),
            };
            let in_flight =
                self.window
                    .messages()
                    .iter()
                    .filter_map(|sent| match sent.pending.origin {
                        Origin::Caller(caller) if sent.pending.lane == index => Some(caller),
                        _ => None,
                    });
            let callers = in_flight.chain(lane.fresh().map(|fresh| fresh.caller));
            overdue.extend(self.holder.check_lane(
                index,
                callers,
                &outlook,
                self.waiters.closing_since(),
                now,
            ));
        }
        if overdue.is_empty() {
            return None;
        }
        self.storage.expect_lock();
        Some(self.holder.start(&overdue, &mut self.lanes, &self.window))
    }

    fn needs_link(&self) -> bool {
        let has_work = if self.is_closing() {
            !self.tickets.is_empty()
        } else {
            self.lanes.has_work()
        };
        has_work || self.waiters.wants_link()
    }

    /// Sends all that may go now, or asks for the held messages whose turn it is.
    fn fill_window(&mut self, now: Instant) -> Option<Action> {
        let most = self.connection.allowance(self.settings.max_in_flight, now);
        let draining = if self.is_closing() {
            Draining::Stopped
        } else {
            self.storage.draining(now)
        };
        let first = self.window.len();
        while self.window.has_room(most, now) {
            match self.lanes.turn(draining, now) {
                Some(Turn::Send(lane)) if self.send_next_of(lane, now) => {}
                Some(Turn::Load(lane)) if self.window.len() == first => {
                    self.loading = lane;
                    self.storage.expect_lock();
                    let (lanes, after) = self.lanes[lane].next_page();
                    return Some(Action::Load { lanes, after });
                }
                _ => break,
            }
        }
        (self.window.len() > first).then(|| Action::Send(first..self.window.len()))
    }

    /// Moves a lane's next message to the window. Returns false if it must wait for verdicts first.
    fn send_next_of(&mut self, index: usize, now: Instant) -> bool {
        let lane = &mut self.lanes[index];
        let Some(next) = lane.peek() else {
            return false;
        };
        // A probe for a missing exchange closes the channel, which would make duplicates of whatever went with it.
        let is_alone = self.suspects.includes(next.body.len())
            || lane.health().kind() == Some(TroubleKind::Destination);
        if lane.awaits_confirm() || (is_alone && !self.window.is_empty()) {
            return false;
        }
        let is_probe = !lane.health().is_good();
        let Some((message, origin)) = lane.start_sending() else {
            return false;
        };
        self.window.push(
            InFlight {
                pending: Pending {
                    message,
                    lane: index,
                    origin,
                },
                is_probe,
                is_alone,
            },
            now,
        );
        true
    }

    fn answer_waiters(&mut self, now: Instant) -> Option<Action> {
        let mut replies = Vec::new();
        if self.waiters.wants_link() && !self.connection.is_connecting() {
            replies.extend(self.waiters.answer_connects(self.connection.failure()));
        }
        if self.waiters.is_flushing() {
            let backlog = backlog(&self.lanes, &self.connection, &self.storage);
            replies.extend(
                self.waiters
                    .answer_flushes(&backlog, &mut self.tally.flushed, now),
            );
        }
        (!replies.is_empty()).then_some(Action::Reply(replies))
    }

    /// Held messages in flight are worth a short wait, because they would otherwise be sent twice.
    fn may_exit(&self, now: Instant) -> bool {
        let Some(closing_since) = self.waiters.closing_since() else {
            return false;
        };
        if !self.tickets.is_empty() {
            return false;
        }
        let waiting_since = closing_since.min(self.window.silent_since(now));
        self.window.is_empty()
            || self.connection.trouble().is_some()
            || now.duration_since(waiting_since) >= GRACE
    }

    fn next_wake(&self, now: Instant) -> Instant {
        let has_work = self.lanes.has_work();
        let interval =
            if !self.tickets.is_empty() || self.waiters.is_flushing() || self.is_closing() {
                CHECK_INTERVAL
            } else if has_work {
                BUSY_INTERVAL
            } else {
                IDLE_INTERVAL
            };
        match self.window.next_slot() {
            Some(slot) if has_work && slot > now => slot.min(now + interval),
            _ => now + interval,
        }
    }
}

/// What keeps a lane's messages from the broker: the broker's trouble, the lane's own, or that of its held messages.
fn trouble_of<'a>(
    lane: &'a Lane,
    connection: &'a Connection,
    storage: &'a Storage,
) -> Option<&'a Trouble> {
    let outbox_trouble = if lane.held() > 0 {
        storage.trouble()
    } else {
        None
    };
    let troubles = [
        connection.trouble(),
        lane.health().trouble(),
        outbox_trouble,
    ];
    troubles.into_iter().flatten().next()
}

fn backlog<'a>(lanes: &'a Lanes, connection: &'a Connection, storage: &'a Storage) -> Backlog<'a> {
    let with_held = lanes.iter().filter(|lane| lane.held() > 0);
    Backlog {
        held: lanes.held(),
        troubles: with_held
            .map(|lane| trouble_of(lane, connection, storage))
            .collect(),
    }
}
