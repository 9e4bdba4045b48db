//! The state machine that gives every message its outcome.
//!
//! It does no I/O and keeps no clock. [`Sender::handle`] takes what has happened, and
//! [`Sender::next_action`] says what to do about it. [`driver`] carries the actions out on a real
//! link and store, and the simulation on fake ones.
//!
//! It keeps these promises:
//!
//! - No caller hears `held` or `dead` before the commit that makes it true.
//! - A row leaves the outbox only after its message is confirmed, or in the commit that stores its
//!   dead letter.
//! - Within a lane, messages are first sent in the order in which they were accepted.
//! - A message is sent again only after a nack, or after the loss of its link.
//! - A message with endless patience never enters the outbox, and is not sent once it is withdrawn.

mod connection;
mod decide;
pub(super) mod driver;
mod health;
mod holding;
mod lanes;
mod patience;
mod protocol;
mod react;
mod settled;
mod storage;
mod suspects;
mod tally;
mod tickets;
mod waiters;
mod window;

use std::time::Instant;

use connection::Connection;
use health::Trouble;
use holding::Holder;
use lanes::{Lane, Lanes};
pub(crate) use patience::Patience;
pub(super) use protocol::{Action, Command, Event, RunId, Terms};
pub(super) use settled::{Settled, closed};
use storage::Storage;
use suspects::Suspects;
use tally::Tally;
use tickets::Tickets;
use waiters::{Backlog, Waiters};
pub(super) use window::WINDOW_BYTES;
use window::Window;

use super::{KeyTrouble, Status};
use crate::config::ProducerSettings;
use crate::model::breaker::Breaker;
use crate::model::event::Events;
use crate::model::message::Message;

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
    /// The confirmed messages that the driver has yet to take, if it keeps history.
    confirmed: Option<Vec<Message>>,
}

pub(super) struct RefusedExchange {
    pub key: String,
    pub exchange: String,
}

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
            confirmed: None,
            settings,
            events,
        }
    }

    pub fn status(&mut self, now: Instant) -> Status {
        let circuit = self.connection.circuit(now);
        let backlog = backlog(&self.lanes, &self.connection, &self.storage);
        let of_a_lane = self.lanes.iter().find_map(|lane| lane.health().trouble());
        let trouble = backlog
            .worst_trouble()
            .or(self.connection.trouble())
            .or(of_a_lane);
        Status {
            connected: self.connection.link().is_some(),
            circuit,
            trouble: trouble.map(|trouble| trouble.reason.to_string()),
            trouble_kind: trouble.map(|trouble| trouble.kind),
            trouble_since: trouble.map(|trouble| trouble.since),
            key_troubles: self.lanes.iter().filter_map(key_trouble).collect(),
            confirmed: self.tally.confirmed,
            put_in_outbox: self.tally.put_in_outbox,
            dead: self.tally.dead,
            skipped: self.tally.skipped,
            dead_from_outbox: self.tally.dead_from_outbox,
            held: backlog.held,
            held_elsewhere: self.tally.held_elsewhere.clone(),
        }
    }

    /// The keys whose held messages the broker refuses because of their exchange.
    pub fn refused_exchanges(&self) -> Vec<RefusedExchange> {
        let mut refused = Vec::new();
        for lane in self.lanes.iter().filter(|lane| lane.held() > 0) {
            if let Some(exchange) = &lane.refused_exchange {
                refused.push(RefusedExchange {
                    key: lane.key().to_owned(),
                    exchange: exchange.clone(),
                });
            }
        }
        refused
    }

    /// The key's held messages now name another exchange.
    pub fn forget_refusal(&mut self, key: &str) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.key() == key) {
            lane.refused_exchange = None;
            lane.unload();
        }
    }

    /// Keeps each confirmed message from now on, for [`take_confirmed`](Sender::take_confirmed).
    pub fn keep_confirmed(&mut self) {
        self.confirmed.get_or_insert_default();
    }

    pub fn take_confirmed(&mut self) -> Vec<Message> {
        self.confirmed
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    fn is_closing(&self) -> bool {
        self.waiters.closing_since().is_some()
    }

    fn trouble_of<'a>(&'a self, lane: &'a Lane) -> Option<&'a Trouble> {
        trouble_of(lane, &self.connection, &self.storage)
    }
}

/// What keeps a lane's messages from the broker: the broker's trouble, the lane's own, or that of
/// its held messages.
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

fn key_trouble(lane: &Lane) -> Option<KeyTrouble> {
    let trouble = lane.health().trouble()?;
    Some(KeyTrouble {
        key: lane.key().to_owned(),
        kind: trouble.kind,
        reason: trouble.reason.to_string(),
        since: trouble.since,
    })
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
