//! The messages that wait to be sent, in a lane for each schema key and priority.
//!
//! Order is promised within a lane, so trouble in one, such as a full queue, holds up no other.

use std::collections::VecDeque;
use std::time::Instant;

use super::tickets::Slot;
use super::trouble::{Patience, Trouble};
use crate::message::{Message, Priority};
use crate::store::LaneDepth;

#[derive(Debug)]
pub(super) struct Pending {
    pub message: Message,
    pub lane: usize,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Origin {
    Caller(Caller),
    /// Its number in the outbox.
    Outbox(i64),
    /// It was held while in flight. The outbox's copy is the one that counts now.
    Abandoned,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub slot: Slot,
    pub patience: Patience,
    pub accepted: Instant,
    /// Its place among all the messages that have been accepted.
    pub order: u64,
    /// It went out on a link that was then lost, and may have arrived.
    pub was_sent: bool,
}

impl Pending {
    pub fn caller(&self) -> Option<Caller> {
        if let Origin::Caller(caller) = self.origin { Some(caller) } else { None }
    }

    fn order(&self) -> u64 {
        match self.origin {
            Origin::Caller(caller) => caller.order,
            Origin::Outbox(id) => id.unsigned_abs(),
            Origin::Abandoned => 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Lane {
    pub key: String,
    pub priority: Priority,
    /// Callers' messages. They wait until nothing of this lane is held.
    pub fresh: VecDeque<Pending>,
    /// Held messages that have been read from the outbox.
    pub loaded: VecDeque<Pending>,
    /// How many messages the outbox has, and in which of its own lanes.
    pub held: u64,
    pub stored_as: Vec<i64>,
    /// The number of the last held message that was read.
    pub cursor: i64,
    pub in_flight: usize,
    pub held_in_flight: usize,
    pub trouble: Option<Trouble>,
}

impl Lane {
    /// A lane in trouble sends one message at a time, after its pause.
    fn may_send(&self, now: Instant) -> bool {
        self.trouble.as_ref().is_none_or(|trouble| trouble.retry_at <= now && self.in_flight == 0)
    }

    /// Forgets the held messages that were read and not sent, so that they are read again in their turn.
    pub fn unload(&mut self) {
        if let Some(Origin::Outbox(first)) = self.loaded.drain(..).next().map(|pending| pending.origin) {
            self.cursor = first - 1;
        }
    }

    /// Whether it is time to read more of the outbox for it.
    fn wants_held(&self, now: Instant) -> bool {
        self.loaded.is_empty() && self.held > self.held_in_flight as u64 && self.may_send(now)
    }
}

#[derive(Default)]
pub(super) struct Lanes(pub Vec<Lane>);

/// What to do next.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Fresh(usize),
    Held(usize),
    /// Read this lane's next held messages, and ask again.
    Load(usize),
}

impl Lanes {
    pub fn find(&mut self, key: &str, priority: Priority) -> usize {
        self.0.iter().position(|lane| lane.priority == priority && lane.key == key).unwrap_or_else(|| {
            self.0.push(Lane { key: key.to_owned(), priority, ..Lane::default() });
            self.0.len() - 1
        })
    }

    /// Takes in what the outbox holds now. A lane that has shrunk with no help from here is being sent
    /// by another process, or has been purged or retargeted.
    pub fn set_depths(&mut self, depths: &[LaneDepth]) {
        let before: Vec<u64> = self.0.iter_mut().map(|lane| std::mem::take(&mut lane.held)).collect();
        self.0.iter_mut().for_each(|lane| lane.stored_as.clear());
        for depth in depths.iter().filter(|depth| depth.elsewhere.is_none()) {
            let index = self.find(&depth.key, depth.priority);
            self.0[index].held += depth.depth;
            self.0[index].stored_as.push(depth.id);
        }
        for (lane, _) in self.0.iter_mut().zip(before).filter(|(lane, before)| lane.held < *before) {
            lane.unload();
            lane.trouble.take_if(|trouble| trouble.failures == 0 || lane.held == 0);
        }
    }

    /// Fresh messages go in the order given, and held ones by priority and then in order. A fresh
    /// message gives way only to held ones that are more urgent, or that are in its own lane.
    pub fn turn(&self, may_load: bool, now: Instant) -> Option<Turn> {
        let open = || self.0.iter().enumerate().filter(|(_, lane)| lane.may_send(now));
        let fresh = open()
            .filter(|(_, lane)| lane.held == 0)
            .filter_map(|(index, lane)| Some((lane.fresh.front()?.order(), lane.priority, index)))
            .min();
        let held = open().filter_map(|(index, lane)| match lane.loaded.front() {
            Some(next) => Some((lane.priority, Some(next.order()), index)),
            None => (may_load && lane.wants_held(now)).then_some((lane.priority, None, index)),
        });
        match (fresh, held.min()) {
            (Some((_, priority, index)), held) if held.is_none_or(|(other, ..)| priority <= other) => {
                Some(Turn::Fresh(index))
            }
            (_, Some((_, Some(_), index))) => Some(Turn::Held(index)),
            (_, held) => held.map(|(_, _, index)| Turn::Load(index)),
        }
    }

    /// Puts callers' unconfirmed messages back in their places. Held ones are read again from the outbox.
    pub fn put_back(&mut self, unconfirmed: Vec<Pending>) {
        for pending in unconfirmed.into_iter().rev() {
            let lane = &mut self.0[pending.lane];
            match pending.origin {
                Origin::Caller(caller) => {
                    lane.fresh.insert(lane.fresh.partition_point(|other| other.order() < caller.order), pending)
                }
                Origin::Outbox(_) => lane.unload(),
                Origin::Abandoned => {}
            }
        }
    }

    pub fn held(&self) -> u64 {
        self.0.iter().map(|lane| lane.held).sum()
    }

    pub fn has_work(&self) -> bool {
        self.0.iter().any(|lane| lane.held > 0 || !lane.fresh.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::MessageId;

    /// One lane with nine held messages, of which the fourth and fifth are loaded.
    fn lanes() -> Lanes {
        let mut lanes = Lanes::default();
        lanes.set_depths(&[depth(9)]);
        (lanes.0[0].loaded, lanes.0[0].cursor) = ([4, 5].map(held).into(), 5);
        lanes
    }

    fn depth(depth: u64) -> LaneDepth {
        LaneDepth { id: 1, key: "k".into(), priority: Priority::NORMAL, depth, elsewhere: None }
    }

    fn held(id: i64) -> Pending {
        let message = Message { id: MessageId::NIL, time: 0, route: Default::default(), body: Vec::new() };
        Pending { message, lane: 0, origin: Origin::Outbox(id) }
    }

    #[test]
    fn after_a_nack_the_loaded_messages_are_read_again_before_later_ones() {
        let mut lanes = lanes();
        lanes.put_back(vec![held(2)]);
        assert_eq!((lanes.turn(true, Instant::now()), lanes.0[0].cursor), (Some(Turn::Load(0)), 3));
    }

    #[test]
    fn loaded_messages_are_forgotten_when_another_process_purges_some() {
        let mut lanes = lanes();
        lanes.set_depths(&[depth(9)]);
        assert_eq!(lanes.turn(true, Instant::now()), Some(Turn::Held(0)));
        lanes.set_depths(&[depth(8)]);
        assert_eq!(lanes.turn(true, Instant::now()), Some(Turn::Load(0)));
    }
}
