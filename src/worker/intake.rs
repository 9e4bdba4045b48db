//! Decides how many messages a worker takes, and when it has been idle for too long. Time is passed
//! in.

use std::time::{Duration, Instant};

use super::Polling;
use crate::consumer::idle_deadline;

/// How long a worker that has been told to stop goes on with the messages that it has taken ahead.
const WIND_DOWN: Duration = Duration::from_secs(1);

pub(super) struct Intake {
    /// How many more messages may be taken.
    left: u64,
    polling: Option<Polling>,
    idle: Option<Duration>,
    next_poll: NextPoll,
    /// When a message last came or ended.
    busy_at: Instant,
    /// Set once the worker has been told to stop.
    closes_at: Option<Instant>,
}

#[derive(Clone, Copy)]
enum NextPoll {
    Now,
    At(Instant),
    /// The interval is longer than the clock can count.
    Never,
}

impl Intake {
    pub fn new(
        limit: u64,
        polling: Option<Polling>,
        idle: Option<Duration>,
        now: Instant,
    ) -> Intake {
        Intake {
            left: limit,
            polling,
            idle,
            next_poll: NextPoll::Now,
            busy_at: now,
            closes_at: None,
        }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    pub fn close(&mut self) {
        self.left = 0;
    }

    /// From now on only the messages that are at hand are taken, and not for long.
    pub fn wind_down(&mut self, now: Instant) {
        self.closes_at = Some(now + WIND_DOWN);
    }

    /// Keeps an intake that is winding down to the messages that are `at_hand`.
    pub fn keep_to(&mut self, at_hand: usize, now: Instant) {
        match self.closes_at {
            None => {}
            Some(time) if time <= now => self.close(),
            Some(_) => self.left = self.left.min(at_hand as u64),
        }
    }

    pub fn closes_at(&self) -> Option<Instant> {
        self.closes_at
    }

    /// How many messages to ask for, with room to handle `room`.
    pub fn wanted(&mut self, room: usize, now: Instant) -> usize {
        match self.next_poll {
            NextPoll::At(time) if time <= now => self.next_poll = NextPoll::Now,
            NextPoll::At(_) | NextPoll::Never => return 0,
            NextPoll::Now => {}
        }
        let batch = self.polling.map_or(room, |polling| polling.batch.max(1));
        room.min(batch)
            .min(usize::try_from(self.left).unwrap_or(room))
    }

    /// When the pause between polls ends, if there is one.
    pub fn poll_at(&self) -> Option<Instant> {
        match self.next_poll {
            NextPoll::At(time) => Some(time),
            NextPoll::Now | NextPoll::Never => None,
        }
    }

    /// When the idle time runs out if no message is being handled until then.
    pub fn idle_at(&self) -> Option<Instant> {
        idle_deadline(self.busy_at, self.idle?)
    }

    /// Whether finding the queue empty, with no message being handled, ends the worker.
    pub fn ends_when_empty(&self) -> bool {
        self.idle == Some(Duration::ZERO)
    }

    pub fn took(&mut self, count: usize, now: Instant) {
        self.left -= count as u64;
        if count > 0 {
            self.busy_at = now;
        }
    }

    pub fn message_ended(&mut self, now: Instant) {
        self.busy_at = now;
    }

    /// A poll found no message. `chance`, from 0 to 1, is how much of the jitter is added to the
    /// pause.
    pub fn found_empty(&mut self, chance: f64, now: Instant) {
        let Some(polling) = self.polling else { return };
        let jitter = Duration::try_from_secs_f64(polling.jitter.as_secs_f64() * chance)
            .unwrap_or(Duration::MAX);
        self.next_poll = match polling.interval.saturating_add(jitter) {
            Duration::ZERO => NextPoll::Now,
            pause => idle_deadline(now, pause).map_or(NextPoll::Never, NextPoll::At),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn it_asks_for_no_more_than_its_room_its_batch_and_its_limit() {
        let now = Instant::now();
        let mut intake = Intake::new(
            4,
            Some(Polling {
                interval: SECOND,
                jitter: SECOND,
                batch: 3,
            }),
            None,
            now,
        );
        assert_eq!([2, 9].map(|room| intake.wanted(room, now)), [2, 3]);
        intake.took(3, now);
        assert_eq!(intake.wanted(9, now), 1);
    }

    #[test]
    fn an_empty_queue_is_left_alone_for_the_interval_and_part_of_the_jitter() {
        let now = Instant::now();
        let mut intake = Intake::new(
            9,
            Some(Polling {
                interval: SECOND,
                jitter: 2 * SECOND,
                batch: 1,
            }),
            None,
            now,
        );
        intake.found_empty(0.5, now);
        assert_eq!(intake.poll_at(), Some(now + 2 * SECOND));
        assert_eq!(
            [SECOND, 2 * SECOND].map(|later| intake.wanted(1, now + later)),
            [0, 1]
        );
    }

    #[test]
    fn the_idle_time_starts_again_with_each_message() {
        let now = Instant::now();
        let mut intake = Intake::new(9, None, Some(SECOND), now);
        intake.took(0, now + SECOND);
        assert_eq!(intake.idle_at(), Some(now + SECOND));
        intake.message_ended(now + 5 * SECOND);
        assert_eq!(intake.idle_at(), Some(now + 6 * SECOND));
    }

    #[test]
    fn the_longest_durations_never_end() {
        let now = Instant::now();
        let polling = Polling {
            interval: Duration::MAX,
            jitter: Duration::MAX,
            batch: 1,
        };
        let mut intake = Intake::new(9, Some(polling), Some(Duration::MAX), now);
        intake.found_empty(1.0, now);
        assert_eq!(
            (intake.idle_at(), intake.poll_at(), intake.wanted(1, now)),
            (None, None, 0)
        );
    }
}
