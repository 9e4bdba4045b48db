//! What the sender still has to write to the store, and how the store has been behaving.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::{Health, Trouble};
use super::lanes::Draining;
use super::protocol::Action;
use super::tickets::{Slot, Tickets};
use crate::error::{Error, Result, error};
use crate::model::dead_letter::DeadLetter;
use crate::model::event::Events;
use crate::model::outcome::Outcome;
use crate::publisher::TroubleKind;

/// How often the outbox is counted, to notice what other processes do with it.
const COUNT_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Storage {
    /// The dead letters for the next commit.
    letters: Arc<Vec<DeadLetter>>,
    /// The caller of each letter. One that came from the outbox has none.
    callers: Vec<Option<Slot>>,
    /// The outbox's rows that are settled, and that the next commit deletes.
    released: Vec<i64>,
    /// When the outbox was last counted. It is `None` when the count is known to be out of date.
    counted_at: Option<Instant>,
    /// The driver has been told to take the outbox's lock, and not yet to release it.
    may_have_lock: bool,
    committing: Health,
    counting: Health,
    loading: Health,
    events: Events,
}

impl Storage {
    pub fn new(events: Events) -> Storage {
        Storage {
            letters: Arc::default(),
            callers: Vec::new(),
            released: Vec::new(),
            counted_at: None,
            may_have_lock: false,
            committing: Health::default(),
            counting: Health::default(),
            loading: Health::default(),
            events,
        }
    }

    /// What keeps the outbox from draining, apart from the broker.
    pub fn trouble(&self) -> Option<&Trouble> {
        [&self.committing, &self.counting, &self.loading]
            .into_iter()
            .find_map(Health::trouble)
    }

    /// Whether the store could not even be counted, so that holding a message would fail too.
    pub fn is_out_of_reach(&self) -> bool {
        !self.counting.is_good()
    }

    /// While settled rows cannot be deleted, nothing more is sent from the outbox, as it would be
    /// sent again later.
    pub fn draining(&self, now: Instant) -> Draining {
        if !self.committing.is_good() || !self.counting.is_good() {
            Draining::Stopped
        } else if self.loading.may_try(now) {
            Draining::Allowed
        } else {
            Draining::LoadedOnly
        }
    }

    pub fn add_letter(&mut self, letter: DeadLetter, caller: Option<Slot>) {
        Arc::make_mut(&mut self.letters).push(letter);
        self.callers.push(caller);
    }

    pub fn release(&mut self, row: i64) {
        self.released.push(row);
    }

    /// The commit that is due, if any. A failed one is retried after a pause, or sooner if a caller
    /// is waiting.
    pub fn commit(&self, is_outbox_empty: bool, now: Instant) -> Option<Action> {
        let has_caller = self.callers.iter().any(Option::is_some);
        let is_retry_due = !self.released.is_empty() && self.committing.may_try(now);
        if !has_caller && !is_retry_due {
            return None;
        }
        Some(Action::Commit {
            letters: Arc::clone(&self.letters),
            released: self.released.clone(),
            empties_outbox: is_outbox_empty && !self.released.is_empty(),
        })
    }

    /// Answers the callers of the dead letters. After a failure, what came from the outbox is kept
    /// for the retry. Returns how many letters were stored.
    pub fn committed(&mut self, result: Result<()>, tickets: &mut Tickets, now: Instant) -> u64 {
        let letters = Arc::unwrap_or_clone(std::mem::take(&mut self.letters));
        let callers = std::mem::take(&mut self.callers);
        if !self.released.is_empty() {
            self.forget_count();
        }
        match result {
            Ok(()) => {
                self.released.clear();
                self.committing.recover();
                for (letter, caller) in letters.iter().zip(callers) {
                    self.events.dead_lettered(letter);
                    if let Some(slot) = caller {
                        tickets.settle(slot, Outcome::dead(letter));
                    }
                }
                letters.len() as u64
            }
            Err(error) => {
                for (letter, caller) in letters.into_iter().zip(callers) {
                    match caller {
                        Some(slot) => tickets.refuse(slot, &error),
                        None => self.add_letter(letter, None),
                    }
                }
                if !self.released.is_empty() {
                    self.committing
                        .fail(TroubleKind::Store, error, now, now, &self.events);
                }
                0
            }
        }
    }

    /// Has the outbox counted again before anything more is sent.
    pub fn forget_count(&mut self) {
        self.counted_at = None;
    }

    pub fn is_count_due(&self, now: Instant) -> bool {
        self.counted_at
            .is_none_or(|time| now.duration_since(time) >= COUNT_INTERVAL)
    }

    /// `has_progressed` says that the outbox is empty or that another process is draining it.
    /// Either ends any trouble with the lock or with reading.
    pub fn counted(&mut self, has_progressed: bool, now: Instant) {
        self.counted_at = Some(now);
        self.counting.recover();
        if has_progressed {
            self.loading.recover();
        }
    }

    pub fn failed_to_count(&mut self, error: Error, now: Instant) {
        self.counted_at = Some(now);
        self.counting
            .fail(TroubleKind::Store, error, now, now, &self.events);
    }

    pub fn loaded(&mut self) {
        self.loading.recover();
    }

    pub fn failed_to_load(&mut self, error: Error, now: Instant) {
        self.loading
            .fail(TroubleKind::Store, error, now, now, &self.events);
    }

    pub fn found_locked(&mut self, now: Instant) {
        self.may_have_lock = false;
        let error = error!(Store, "another process is sending the held messages");
        self.loading
            .fail(TroubleKind::Locked, error, now, now, &self.events);
    }

    pub fn expect_lock(&mut self) {
        self.may_have_lock = true;
    }

    /// Gives the lock up, unless there are rows that another process would send again. Returns
    /// whether it did.
    pub fn give_up_lock(&mut self) -> bool {
        let gives_up = self.may_have_lock && self.released.is_empty();
        if gives_up {
            self.may_have_lock = false;
        }
        gives_up
    }
}
