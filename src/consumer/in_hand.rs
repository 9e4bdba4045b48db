//! Tracks which deliveries of a `Stream` the application still has, and which it has dropped.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use super::ledger::Receipt;
use super::request::{Origin, Request};

/// What a stream shares with its deliveries.
#[derive(Debug)]
pub(super) struct Tracker {
    origin: Arc<Origin>,
    state: Mutex<State>,
    on_drop: Notify,
}

#[derive(Debug, Default)]
struct State {
    phase: Phase,
    in_hand: usize,
    /// The deliveries that have been dropped and not yet acknowledged.
    dropped: Vec<Receipt>,
}

/// The stream's phase, which decides what dropping a delivery means.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Phase {
    /// A dropped delivery is acknowledged when the stream is next polled. So one whose error ends
    /// the application's loop is not.
    #[default]
    Reading,
    /// The stream will not be polled again, so a dropped delivery is acknowledged at once.
    Ended,
    /// The stream has been dropped. Deliveries that are dropped now belong to cancelled work.
    Abandoned,
}

impl Tracker {
    pub fn new(origin: Arc<Origin>) -> Tracker {
        Tracker {
            origin,
            state: Mutex::default(),
            on_drop: Notify::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a message as in hand until the result is dropped.
    pub fn track(self: &Arc<Self>, receipt: Receipt) -> InHand {
        self.state().in_hand += 1;
        InHand {
            receipt,
            tracker: Arc::clone(self),
        }
    }

    pub fn enter(&self, phase: Phase) {
        self.state().phase = phase;
    }

    pub fn has_any_in_hand(&self) -> bool {
        self.state().in_hand > 0
    }

    /// Moves the receipts of the deliveries that have been dropped to `handled`.
    pub fn move_dropped(&self, handled: &mut Vec<Receipt>) {
        handled.append(&mut self.state().dropped);
    }

    /// Completes once a delivery has been dropped since it last completed.
    pub async fn wait_for_drop(&self) {
        self.on_drop.notified().await;
    }
}

/// It lives as long as a delivery and its clones.
#[derive(Debug)]
pub(super) struct InHand {
    receipt: Receipt,
    tracker: Arc<Tracker>,
}

impl Drop for InHand {
    fn drop(&mut self) {
        let mut state = self.tracker.state();
        state.in_hand -= 1;
        // A delivery that is dropped by a panic has not been handled.
        if !std::thread::panicking() {
            match state.phase {
                Phase::Reading => state.dropped.push(self.receipt),
                Phase::Ended => self.tracker.origin.send(Request::Done(vec![self.receipt])),
                Phase::Abandoned => {}
            }
        }
        self.tracker.on_drop.notify_one();
    }
}
