//! The messages that await their confirm, and the limits on sending more. Time is passed in.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::lanes::Pending;
use super::trouble::SILENCE;
use crate::limits;
use crate::message::Message;

/// The bodies in flight may take this much, however few they are.
pub(super) const WINDOW_BYTES: usize = 4 * limits::MIB;
/// The slowest link on which a large message is still not taken for silence, in bytes a second.
const SLOWEST_LINK: usize = 100_000;

pub(super) struct Window {
    pub messages: VecDeque<Pending>,
    bytes: usize,
    /// When the broker last gave a verdict, or the window last stopped being empty.
    pub heard_at: Instant,
    /// The time between two messages, and when the next may go.
    pace: Option<(Duration, Instant)>,
    suspicion: Suspicion,
}

/// The search for a message over which the broker closes the channel without naming it.
#[derive(Default)]
struct Suspicion {
    /// Bodies this large go alone. The largest is the first suspect, as size is the usual cause.
    alone_from: Option<usize>,
    closed_once: bool,
    /// So many of the next messages go alone.
    one_by_one: usize,
}

impl Window {
    pub fn new(rate: Option<f64>, now: Instant) -> Window {
        let pace = rate.map(|rate| (Duration::from_secs_f64(1.0 / rate), now));
        Window { messages: VecDeque::new(), bytes: 0, heard_at: now, pace, suspicion: Suspicion::default() }
    }

    fn goes_alone(&self, message: &Message) -> bool {
        let Suspicion { alone_from, one_by_one, .. } = self.suspicion;
        one_by_one > 0 || alone_from.is_some_and(|size| message.body.len() >= size)
    }

    pub fn has_room(&self, most: usize, now: Instant) -> bool {
        self.messages.len() < most
            && self.bytes < WINDOW_BYTES
            && self.next_slot().is_none_or(|slot| slot <= now)
            && self.messages.front().is_none_or(|first| !self.goes_alone(&first.message))
    }

    pub fn admits(&self, message: &Message) -> bool {
        self.messages.is_empty() || !self.goes_alone(message)
    }

    /// When the rate next lets a message go.
    pub fn next_slot(&self) -> Option<Instant> {
        self.pace.map(|(_, next)| next)
    }

    pub fn push(&mut self, pending: Pending, now: Instant) {
        if self.messages.is_empty() {
            self.heard_at = now;
        }
        if let Some((gap, next)) = &mut self.pace {
            // A late timer is made up for, and a long pause is not.
            *next = (*next).max(now.checked_sub(Duration::from_millis(50)).unwrap_or(now)) + *gap;
        }
        self.bytes += pending.message.body.len();
        self.messages.push_back(pending);
    }

    pub fn pop(&mut self, now: Instant) -> Option<Pending> {
        let pending = self.messages.pop_front()?;
        (self.bytes, self.heard_at) = (self.bytes - pending.message.body.len(), now);
        Some(pending)
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        let Some(oldest) = self.messages.front() else { return false };
        self.heard_at + SILENCE + Duration::from_secs((oldest.message.body.len() / SLOWEST_LINK) as u64) <= now
    }

    /// A confirmed message is no suspect, and nor is its size.
    pub fn clear(&mut self, message: &Message) {
        self.suspicion.alone_from.take_if(|size| message.body.len() >= *size);
        self.suspicion.one_by_one = self.suspicion.one_by_one.saturating_sub(1);
    }

    /// The channel closed with these unconfirmed. Returns whether the one at fault is now known.
    pub fn suspect(&mut self, unconfirmed: &[Pending], is_about_content: bool) -> bool {
        let largest = unconfirmed.iter().map(|pending| pending.message.body.len()).max().filter(|_| is_about_content);
        let is_known = unconfirmed.len() == 1;
        let again = self.suspicion.closed_once || !is_about_content;
        self.suspicion = Suspicion {
            alone_from: [largest, self.suspicion.alone_from].into_iter().flatten().min(),
            closed_once: !is_known,
            one_by_one: if again && !is_known { unconfirmed.len() } else { 0 },
        };
        is_known
    }
}

#[cfg(test)]
mod tests {
    use super::super::lanes::Origin;
    use super::*;
    use crate::message::MessageId;

    fn pending(size: usize) -> Pending {
        Pending {
            message: Message { id: MessageId::NIL, time: 0, route: Default::default(), body: vec![0; size] },
            lane: 0,
            origin: Origin::Abandoned,
        }
    }

    #[test]
    fn a_rate_spaces_messages_and_saves_up_little() {
        let start = Instant::now();
        let mut window = Window::new(Some(100.0), start);
        let mut fill =
            |now| std::iter::from_fn(|| window.has_room(1000, now).then(|| window.push(pending(1), now))).count();
        assert_eq!(fill(start), 1);
        assert_eq!(fill(start + Duration::from_millis(30)), 3);
        assert_eq!(fill(start + Duration::from_secs(60)), 6);
    }

    #[test]
    fn the_largest_is_suspected_first_and_then_all() {
        let now = Instant::now();
        let mut window = Window::new(None, now);
        window.push(pending(1), now);
        assert!(!window.suspect(&[pending(1), pending(9), pending(5)], true));
        assert!(window.admits(&pending(5).message) && !window.admits(&pending(9).message));
        assert!(!window.suspect(&[pending(1), pending(5)], true));
        assert!(!window.admits(&pending(1).message));
        assert!(window.suspect(&[pending(5)], true));
        assert!(window.admits(&pending(4).message) && !window.admits(&pending(5).message));
    }
}
