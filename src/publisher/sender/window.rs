//! The messages that await their confirm, and the limits on sending more.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::lanes::Pending;
use crate::limits;

/// The bodies in flight may take this much memory, however few they are.
pub(crate) const WINDOW_BYTES: usize = 4 * limits::MIB;
/// How long a broker may say nothing about the messages in flight before the link is given up.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout is extended by the time that the oldest message takes at this speed, in bytes a
/// second.
const SLOW_LINK: usize = 10_000;
/// The timeout doubles each time it strikes, up to this factor, so that even a slower link gets a
/// message through.
const MOST_TIMEOUT_FACTOR: u32 = 32;
/// With a rate limit, this much time that a late timer has lost is made up for. A longer pause is
/// not.
const CATCH_UP: Duration = Duration::from_millis(50);

pub(super) struct InFlight {
    pub pending: Pending,
    /// Its lane was in trouble, and its verdict says whether that is over.
    pub is_probe: bool,
    /// Nothing else is in flight with it, because it may make the broker close the channel.
    pub is_alone: bool,
}

struct RateLimit {
    gap: Duration,
    next_slot: Instant,
}

pub(super) struct Window {
    messages: VecDeque<InFlight>,
    bytes: usize,
    /// When the broker last gave a verdict, or the window last stopped being empty.
    heard_at: Instant,
    timeout_factor: u32,
    rate_limit: Option<RateLimit>,
}

impl Window {
    pub fn new(rate: Option<f64>, now: Instant) -> Window {
        let rate_limit = rate.map(|rate| RateLimit {
            gap: Duration::from_secs_f64(1.0 / rate),
            next_slot: now,
        });
        Window {
            messages: VecDeque::new(),
            bytes: 0,
            heard_at: now,
            timeout_factor: 1,
            rate_limit,
        }
    }

    /// Oldest first.
    pub fn messages(&self) -> &VecDeque<InFlight> {
        &self.messages
    }

    pub fn pending_mut(&mut self, position: usize) -> &mut Pending {
        &mut self.messages[position].pending
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn has_room(&self, most: usize, now: Instant) -> bool {
        let is_full = self.messages.len() >= most || self.bytes >= WINDOW_BYTES;
        let is_reserved = self.messages.front().is_some_and(|oldest| oldest.is_alone);
        let is_too_soon = self.next_slot().is_some_and(|slot| now < slot);
        !is_full && !is_reserved && !is_too_soon
    }

    /// When the rate limit next lets a message go.
    pub fn next_slot(&self) -> Option<Instant> {
        self.rate_limit.as_ref().map(|limit| limit.next_slot)
    }

    pub fn push(&mut self, sent: InFlight, now: Instant) {
        if self.messages.is_empty() {
            self.heard_at = now;
        }
        if let Some(limit) = &mut self.rate_limit {
            let earliest = now.checked_sub(CATCH_UP).unwrap_or(now);
            limit.next_slot = limit.next_slot.max(earliest) + limit.gap;
        }
        self.bytes += sent.pending.message.body.len();
        self.messages.push_back(sent);
    }

    pub fn pop(&mut self, now: Instant) -> Option<InFlight> {
        let oldest = self.messages.pop_front()?;
        self.bytes -= oldest.pending.message.body.len();
        self.heard_at = now;
        Some(oldest)
    }

    /// Since when a verdict has been overdue, or `now` if none is awaited.
    pub fn silent_since(&self, now: Instant) -> Instant {
        if self.messages.is_empty() {
            now
        } else {
            self.heard_at
        }
    }

    /// Starts the timeout again, for silence that has a known reason.
    pub fn excuse_silence(&mut self, now: Instant) {
        self.heard_at = now;
    }

    /// If the broker has been silent for too long, returns the timeout that has passed and doubles
    /// the next one.
    pub fn time_out(&mut self, now: Instant) -> Option<Duration> {
        let oldest = self.messages.front()?;
        let transfer = Duration::from_secs((oldest.pending.message.body.len() / SLOW_LINK) as u64);
        let timeout = (SILENCE_TIMEOUT + transfer) * self.timeout_factor;
        if now.duration_since(self.heard_at) < timeout {
            return None;
        }
        self.timeout_factor = (self.timeout_factor * 2).min(MOST_TIMEOUT_FACTOR);
        Some(timeout)
    }

    pub fn reset_timeout(&mut self) {
        self.timeout_factor = 1;
    }
}

#[cfg(test)]
mod tests {
    use super::super::lanes::Origin;
    use super::*;
    use crate::model::message::Message;
    use crate::support::message_id::MessageId;

    fn sent(size: usize) -> InFlight {
        let message = Message {
            id: MessageId::NIL,
            time: 0,
            route: Default::default(),
            body: vec![0; size],
        };
        InFlight {
            pending: Pending {
                message,
                lane: 0,
                origin: Origin::Abandoned,
            },
            is_probe: false,
            is_alone: false,
        }
    }

    #[test]
    fn a_rate_spaces_messages_and_saves_up_little() {
        let start = Instant::now();
        let mut window = Window::new(Some(100.0), start);
        let mut fill = |now| {
            let before = window.len();
            while window.has_room(1000, now) {
                window.push(sent(1), now);
            }
            window.len() - before
        };
        assert_eq!(fill(start), 1);
        assert_eq!(fill(start + Duration::from_millis(30)), 3);
        assert_eq!(fill(start + Duration::from_secs(60)), 6);
    }

    #[test]
    fn the_timeout_allows_for_a_large_message_and_doubles_when_it_strikes() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut window = Window::new(None, start);
        window.push(sent(800_000), start);
        assert_eq!(window.time_out(at(89)), None);
        assert_eq!(window.time_out(at(90)), Some(Duration::from_secs(90)));
        assert_eq!(window.time_out(at(179)), None);
        assert_eq!(window.time_out(at(180)), Some(Duration::from_secs(180)));
    }
}
