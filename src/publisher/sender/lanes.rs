//! The messages that wait to be sent, in a lane for each schema key and priority.
//!
//! Order is promised within a lane only, so trouble in one lane, such as a full queue, holds up no
//! other.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};
use std::time::Instant;

use foldhash::HashSet;

use super::health::Health;
use super::protocol::Terms;
use super::tally::LaneCounts;
use super::tickets::Slot;
use crate::error::Error;
use crate::model::event::Events;
use crate::model::message::{Message, Priority};
use crate::publisher::TroubleKind;
use crate::store::LaneDepth;

/// A message that has no verdict yet.
#[derive(Debug)]
pub(super) struct Pending {
    pub message: Message,
    /// Its lane's position in [`Lanes`].
    pub lane: usize,
    pub origin: Origin,
}

/// Who must hear what becomes of a message.
#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    Caller(Caller),
    /// It is held in this row of the outbox, which is deleted once the message is settled.
    Outbox(i64),
    /// Nobody. It was in flight when it was withdrawn or could not be held, and its caller has had
    /// an error.
    Abandoned,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub slot: Slot,
    pub terms: Terms,
    pub accepted: Instant,
    /// Its place among all the messages that have been accepted.
    pub sequence: u64,
    /// It has gone out at least once, so it may have reached a queue.
    pub was_sent: bool,
}

/// A caller's message that is not in flight.
#[derive(Debug)]
pub(super) struct Fresh {
    pub message: Message,
    pub caller: Caller,
}

#[derive(Default)]
pub(super) struct Lane {
    key: String,
    priority: Priority,
    /// Callers' messages, in order. They wait until nothing of this lane is held.
    fresh: VecDeque<Fresh>,
    in_flight: usize,
    /// How many may be in flight, if that is limited. The limit starts at one and grows by one with
    /// each confirm. A nacked message still reaches the other queues that are bound for it, so a
    /// full queue is approached slowly.
    slow_start: Option<usize>,
    health: Health,
    held: Held,
    /// What has happened since the metrics were last told.
    pub unreported: LaneCounts,
    /// The exchange that the broker last refused, until the lane's trouble ends.
    pub refused_exchange: Option<String>,
}

/// A lane's messages in the outbox.
#[derive(Default)]
struct Held {
    count: u64,
    /// The store's own lanes that they are in. There are several if the broker's list of hosts has
    /// changed.
    stored_in: Vec<i64>,
    /// The next ones to send, each with its row.
    loaded: VecDeque<(i64, Message)>,
    /// The last row that was read.
    cursor: i64,
    rows_in_flight: HashSet<i64>,
}

impl Lane {
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn health(&self) -> &Health {
        &self.health
    }

    pub fn held(&self) -> u64 {
        self.held.count
    }

    pub fn has_messages_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    pub fn fresh(&self) -> impl Iterator<Item = &Fresh> {
        self.fresh.iter()
    }

    /// Takes out the callers' messages whose terms are picked. The others keep their order.
    pub fn take_fresh(&mut self, is_picked: impl Fn(Terms) -> bool) -> VecDeque<Fresh> {
        let all = std::mem::take(&mut self.fresh).into_iter();
        let (picked, others) = all.partition(|fresh| is_picked(fresh.caller.terms));
        self.fresh = others;
        picked
    }

    /// Adds a caller's message in its place, which for one that was not confirmed is before those
    /// accepted later.
    pub fn add_fresh(&mut self, fresh: Fresh) {
        let is_earlier = |other: &Fresh| other.caller.sequence < fresh.caller.sequence;
        if self.fresh.back().is_none_or(is_earlier) {
            self.fresh.push_back(fresh);
        } else {
            self.fresh
                .insert(self.fresh.partition_point(is_earlier), fresh);
        }
    }

    /// A lane in trouble sends one message at a time, as a probe, after its pause.
    fn may_send(&self, now: Instant) -> bool {
        self.health.is_good() || (self.in_flight == 0 && self.health.may_try(now))
    }

    /// Whether its slow start must wait for a confirm. It keeps its turn, so that less urgent
    /// messages stay behind it.
    pub fn awaits_confirm(&self) -> bool {
        self.slow_start.is_some_and(|limit| self.in_flight >= limit)
    }

    /// The message that [`Lanes::turn`] has chosen.
    pub fn peek(&self) -> Option<&Message> {
        match self.held.loaded.front() {
            Some((_, message)) => Some(message),
            None => self.fresh.front().map(|fresh| &fresh.message),
        }
    }

    /// Takes the message that [`peek`](Lane::peek) gave, which is in flight from now on.
    pub fn start_sending(&mut self) -> Option<(Message, Origin)> {
        let next = match self.held.loaded.pop_front() {
            Some((row, message)) => {
                self.held.rows_in_flight.insert(row);
                (message, Origin::Outbox(row))
            }
            None => {
                let Fresh { message, caller } = self.fresh.pop_front()?;
                (
                    message,
                    Origin::Caller(Caller {
                        was_sent: true,
                        ..caller
                    }),
                )
            }
        };
        self.in_flight += 1;
        Some(next)
    }

    /// A message is no longer in flight, whatever its verdict.
    pub fn end_sending(&mut self, origin: Origin) {
        self.in_flight -= 1;
        if let Origin::Outbox(row) = origin {
            self.held.rows_in_flight.remove(&row);
        }
    }

    /// Queues an unconfirmed message to be sent again. A held one will be read again from the
    /// outbox.
    pub fn put_back(&mut self, pending: Pending) {
        match pending.origin {
            Origin::Caller(caller) => self.add_fresh(Fresh {
                message: pending.message,
                caller,
            }),
            Origin::Outbox(_) => self.unload(),
            Origin::Abandoned => {}
        }
    }

    /// The broker has confirmed a message, or refused it for a reason of that message's own. Only a
    /// probe ends the lane's trouble, since other verdicts are about messages that were sent before
    /// the trouble began.
    pub fn succeed(&mut self, was_probe: bool) {
        if was_probe {
            self.recover();
        }
        if let Some(limit) = &mut self.slow_start
            && self.health.is_good()
        {
            *limit = limit.saturating_add(1);
        }
    }

    fn recover(&mut self) {
        self.health.recover();
        self.refused_exchange = None;
    }

    /// Counts the broker's failure to take `message`.
    pub fn fail(
        &mut self,
        kind: TroubleKind,
        error: Error,
        message: &Message,
        now: Instant,
        events: &Events,
    ) {
        let events = events.about(&self.key, message.wire_id());
        self.health.fail(kind, error, now, now, &events);
        self.refused_exchange =
            (kind == TroubleKind::Destination).then(|| message.route.exchange.clone());
        self.slow_start = Some(1);
    }

    /// Counts a message that has just been put in the outbox.
    pub fn add_held(&mut self, row: i64, is_in_flight: bool) {
        self.held.count += 1;
        self.unreported.held += 1;
        if is_in_flight {
            self.held.rows_in_flight.insert(row);
        }
    }

    /// Counts held messages that are leaving the outbox.
    pub fn remove_held(&mut self, count: u64) {
        self.held.count = self.held.count.saturating_sub(count);
    }

    fn has_rows_to_load(&self) -> bool {
        self.held.loaded.is_empty() && self.held.count > self.held.rows_in_flight.len() as u64
    }

    /// The store's lanes to read, and the row to read on from.
    pub fn next_page(&self) -> (Vec<i64>, i64) {
        (self.held.stored_in.clone(), self.held.cursor)
    }

    pub fn add_loaded(&mut self, page: Vec<(i64, Message)>) {
        for (row, message) in page {
            self.held.cursor = row;
            if !self.held.rows_in_flight.contains(&row) {
                self.held.loaded.push_back((row, message));
            }
        }
    }

    /// The outbox has no more rows to read, whatever was last counted.
    pub fn reach_end_of_outbox(&mut self) {
        self.held.count = self.held.rows_in_flight.len() as u64;
        self.held.cursor = 0;
    }

    /// Forgets the held messages that were read and not sent, so that reading starts again from the
    /// oldest.
    pub fn unload(&mut self) {
        self.held.loaded.clear();
        self.held.cursor = 0;
    }
}

/// What to do next to fill the window.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    /// Send this lane's next message.
    Send(usize),
    /// Read this lane's next held messages, and ask again.
    Load(usize),
}

/// What may be done with held messages at the moment.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Draining {
    Stopped,
    /// Those in memory may be sent, but no more may be read.
    LoadedOnly,
    Allowed,
}

#[derive(Default)]
pub(super) struct Lanes(Vec<Lane>);

impl Index<usize> for Lanes {
    type Output = Lane;

    fn index(&self, index: usize) -> &Lane {
        &self.0[index]
    }
}

impl IndexMut<usize> for Lanes {
    fn index_mut(&mut self, index: usize) -> &mut Lane {
        &mut self.0[index]
    }
}

impl Lanes {
    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Lane> {
        self.0.iter_mut()
    }

    /// The position of a lane, which is created if it is new.
    pub fn find(&mut self, key: &str, priority: Priority) -> usize {
        if let Some(index) = self
            .0
            .iter()
            .position(|lane| lane.priority == priority && lane.key == key)
        {
            return index;
        }
        self.0.push(Lane {
            key: key.to_owned(),
            priority,
            ..Lane::default()
        });
        self.0.len() - 1
    }

    /// Takes in what the outbox holds now. Returns whether another process has sent, purged or
    /// retargeted some of it.
    pub fn set_depths(&mut self, depths: &[LaneDepth]) -> bool {
        let expected: Vec<u64> = self.0.iter().map(Lane::held).collect();
        for lane in &mut self.0 {
            lane.held.count = 0;
            lane.held.stored_in.clear();
        }
        for depth in depths.iter().filter(|depth| depth.elsewhere.is_none()) {
            let index = self.find(&depth.key, depth.priority);
            let lane = &mut self.0[index];
            lane.held.count += depth.depth;
            lane.held.stored_in.push(depth.id);
            if index >= expected.len() {
                // An earlier process held these, possibly for a queue that is still full.
                lane.slow_start = Some(1);
            }
        }
        let mut has_shrunk = false;
        for (lane, expected) in self.0.iter_mut().zip(expected) {
            if lane.held.count < expected {
                has_shrunk = true;
                lane.unload();
            }
            // With no message left to probe with, nothing else would ever end its trouble.
            if lane.held.count == 0 && lane.fresh.is_empty() && lane.in_flight == 0 {
                lane.recover();
            }
        }
        has_shrunk
    }

    /// Fresh messages go in the order given, and held ones by priority and then in order. A fresh
    /// message gives way only to held ones that are more urgent or in its own lane.
    pub fn turn(&self, draining: Draining, now: Instant) -> Option<Turn> {
        let fresh = self.oldest_fresh(now);
        let held = if draining == Draining::Stopped {
            None
        } else {
            self.most_urgent_held(draining, now)
        };
        match (fresh, held) {
            (Some(fresh), Some(held)) if self.0[fresh].priority <= self.0[held].priority => {
                Some(Turn::Send(fresh))
            }
            (_, Some(held)) if self.0[held].held.loaded.is_empty() => Some(Turn::Load(held)),
            (_, Some(held)) => Some(Turn::Send(held)),
            (fresh, None) => fresh.map(Turn::Send),
        }
    }

    fn oldest_fresh(&self, now: Instant) -> Option<usize> {
        let candidates = self.0.iter().enumerate().filter_map(|(index, lane)| {
            let next = lane.fresh.front()?;
            (lane.held.count == 0 && lane.may_send(now)).then_some((next.caller.sequence, index))
        });
        candidates.min().map(|(_, index)| index)
    }

    /// A lane that must be read first sorts before the others of its priority, as its next row may
    /// be the oldest.
    fn most_urgent_held(&self, draining: Draining, now: Instant) -> Option<usize> {
        let candidates = self.0.iter().enumerate().filter_map(|(index, lane)| {
            let next_row = lane.held.loaded.front().map(|(row, _)| *row);
            let has_next =
                next_row.is_some() || (draining == Draining::Allowed && lane.has_rows_to_load());
            (has_next && lane.may_send(now)).then_some((lane.priority, next_row, index))
        });
        candidates.min().map(|(_, _, index)| index)
    }

    pub fn unload(&mut self) {
        self.0.iter_mut().for_each(Lane::unload);
    }

    pub fn held(&self) -> u64 {
        self.0.iter().map(Lane::held).sum()
    }

    pub fn has_held_in_memory(&self) -> bool {
        self.0
            .iter()
            .any(|lane| !lane.held.loaded.is_empty() || !lane.held.rows_in_flight.is_empty())
    }

    pub fn has_work(&self) -> bool {
        self.0
            .iter()
            .any(|lane| lane.held.count > 0 || !lane.fresh.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::message_id::MessageId;

    fn depth(depth: u64) -> LaneDepth {
        LaneDepth {
            id: 1,
            key: "k".into(),
            priority: Priority::NORMAL,
            depth,
            elsewhere: None,
        }
    }

    fn row(row: i64) -> (i64, Message) {
        (
            row,
            Message {
                id: MessageId::NIL,
                time: 0,
                route: Default::default(),
                body: Vec::new(),
            },
        )
    }

    /// One lane with nine held messages, of which the first three are loaded.
    fn loaded_lanes() -> Lanes {
        let mut lanes = Lanes::default();
        lanes.set_depths(&[depth(9)]);
        lanes[0].add_loaded([1, 2, 3].map(row).into());
        lanes
    }

    fn turn(lanes: &Lanes) -> Option<Turn> {
        lanes.turn(Draining::Allowed, Instant::now())
    }

    #[test]
    fn an_unconfirmed_row_is_read_again_before_later_ones() {
        let mut lanes = loaded_lanes();
        let (message, origin) = lanes[0].start_sending().unwrap();
        lanes[0].end_sending(origin);
        lanes[0].put_back(Pending {
            message,
            lane: 0,
            origin,
        });
        assert_eq!(turn(&lanes), Some(Turn::Load(0)));
        assert_eq!(lanes[0].next_page(), (vec![1], 0));
    }

    #[test]
    fn loaded_messages_are_forgotten_when_another_process_purges_some() {
        let mut lanes = loaded_lanes();
        assert!(!lanes.set_depths(&[depth(9)]));
        assert_eq!(turn(&lanes), Some(Turn::Send(0)));
        assert!(lanes.set_depths(&[depth(8)]));
        assert_eq!(turn(&lanes), Some(Turn::Load(0)));
    }

    #[test]
    fn an_outbox_that_was_found_at_start_is_sent_one_message_first() {
        let mut lanes = loaded_lanes();
        let (_, origin) = lanes[0].start_sending().unwrap();
        assert!(lanes[0].awaits_confirm());
        lanes[0].end_sending(origin);
        lanes[0].succeed(false);
        lanes[0].start_sending();
        assert!(!lanes[0].awaits_confirm());
    }
}
