//! Collects the entries of the history, and stores them in batches from a task of its own.
//!
//! Nothing here can fail a publish. If the store does not take the entries, they wait in memory.
//! Once that is full, further ones are counted and left out, and the history says so.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::config::{Config, HistorySettings};
use crate::error::{Error, Result};
use crate::limits;
use crate::model::dead_letter::DeadLetter;
use crate::model::message::Message;
use crate::store::{Ending, HistoryBatch, NewEntry, PackedHistory, Store};
use crate::support::sqlite::blocking;
use crate::value::Moment;

/// How long an entry waits for others to share its commit. A crash can leave this much out.
const LINGER: Duration = Duration::from_millis(200);
/// This many bytes are stored without waiting for more.
const ENOUGH_BYTES: usize = 2 * limits::MIB;
/// The most bytes that may wait in memory.
const MOST_BYTES: usize = 8 * limits::MIB;
/// The longest that publishing waits for a store that works but has fallen behind.
const ROOM_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest that closing, or a search, waits for the entries in memory to be stored.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How often old entries are deleted while no new ones come.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// The publisher's end of the history. The task ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Recorder {
    shared: Arc<Shared>,
    progress: watch::Receiver<Progress>,
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<Waiting>,
    /// Tells the task that there is something to store.
    has_entries: Notify,
    /// Tells the task not to linger.
    is_urgent: Notify,
}

#[derive(Default)]
struct Waiting {
    entries: Vec<NewEntry>,
    bytes: usize,
    gap: Option<HistoryBatch>,
    /// How many entries have ever been added or left out.
    seen: u64,
}

/// How far the task has come.
#[derive(Clone, Default)]
struct Progress {
    /// How many of [`Waiting::seen`] the store knows of.
    stored: u64,
    /// Why the last write failed, if it did.
    failure: Option<Error>,
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiting {
    fn add(&mut self, entry: NewEntry) {
        self.seen += 1;
        self.bytes += entry.size_after(self.entries.last());
        self.entries.push(entry);
    }

    fn leave_out(&mut self, entry: &NewEntry) {
        self.seen += 1;
        let gap = self.gap.get_or_insert(HistoryBatch {
            first_time: entry.time,
            last_time: entry.time,
            left_out: 0,
            entries: Vec::new(),
        });
        gap.last_time = gap.last_time.max(entry.time);
        gap.left_out += 1;
        metrics::counter!("avropub_history_left_out_total").increment(1);
    }
}

impl Recorder {
    /// Gives `None` if the config keeps no history.
    pub fn start(store: &Store, config: &Config) -> Option<Recorder> {
        let settings = config.history.clone()?;
        metrics::counter!("avropub_history_left_out_total").increment(0);
        let shared = Arc::new(Shared::default());
        let (sender, progress) = watch::channel(Progress::default());
        let task = Task {
            shared: Arc::clone(&shared),
            progress: sender,
            store: store.clone(),
            config: Arc::new(config.clone()),
            settings,
        };
        tokio::spawn(task.run());
        Some(Recorder { shared, progress })
    }

    pub async fn record_messages(&self, ending: Ending, messages: Vec<Message>) {
        let now = Moment::now_micros();
        let entry = |message| NewEntry::of_message(message, ending, now);
        self.record(messages.into_iter().map(entry)).await;
    }

    pub async fn record_dead(&self, letters: &[DeadLetter]) {
        let now = Moment::now_micros();
        let mut entries = Vec::new();
        for letter in letters {
            entries.push(NewEntry::of_dead_letter(letter, now));
        }
        self.record(entries).await;
    }

    /// Adds entries. It waits, for a bounded time, only if a working store has fallen behind.
    async fn record(&self, entries: impl IntoIterator<Item = NewEntry>) {
        let has_room = || self.shared.waiting().bytes < MOST_BYTES;
        let is_first_wait = self.shared.waiting().gap.is_none();
        if !has_room() && is_first_wait {
            let mut progress = self.progress.clone();
            let moved_on = progress.wait_for(|now| now.failure.is_some() || has_room());
            // After the timeout the entries are left out, which is handled below.
            let _ = timeout(ROOM_TIMEOUT, moved_on).await;
        }

        let mut waiting = self.shared.waiting();
        let is_full = waiting.bytes >= MOST_BYTES;
        for entry in entries {
            if is_full {
                waiting.leave_out(&entry);
            } else {
                waiting.add(entry);
            }
        }
        self.shared.has_entries.notify_one();
        if waiting.bytes >= ENOUGH_BYTES {
            self.shared.is_urgent.notify_one();
        }
    }

    /// Waits until all that has been recorded is stored, or the store has failed. Returns how many
    /// entries are not stored.
    pub async fn flush(&self) -> u64 {
        let wanted = self.shared.waiting().seen;
        let mut progress = self.progress.clone();
        if progress.borrow_and_update().stored < wanted {
            self.shared.is_urgent.notify_one();
        }
        let tried = async {
            while progress.borrow().stored < wanted {
                if progress.changed().await.is_err() || progress.borrow().failure.is_some() {
                    break;
                }
            }
        };
        // The count below says how far it came.
        let _ = timeout(FLUSH_TIMEOUT, tried).await;
        wanted.saturating_sub(self.progress.borrow().stored)
    }

    /// Stores what it can before the publisher closes, and logs what it cannot.
    pub async fn finish(&self) {
        let missing = self.flush().await;
        if missing > 0 {
            tracing::warn!("{missing} message(s) are missing from the history");
        }
    }

    /// Why entries cannot be stored at the moment.
    #[cfg(feature = "server")]
    pub fn trouble(&self) -> Option<Error> {
        self.progress.borrow().failure.clone()
    }
}

struct Task {
    shared: Arc<Shared>,
    progress: watch::Sender<Progress>,
    store: Store,
    /// It names the broker, which no reload changes.
    config: Arc<Config>,
    settings: HistorySettings,
}

impl Task {
    async fn run(self) {
        let work = async {
            loop {
                self.store_waiting().await;
                let woken = timeout(EXPIRY_INTERVAL, self.shared.has_entries.notified()).await;
                if woken.is_ok() {
                    self.pause(LINGER).await;
                }
            }
        };
        tokio::select! {
            () = self.progress.closed() => {}
            () = work => {}
        }
    }

    async fn pause(&self, time: Duration) {
        tokio::select! {
            () = sleep(time) => {}
            () = self.shared.is_urgent.notified() => {}
        }
    }

    /// Stores what is waiting, if anything, and deletes what is too old or too much. It goes on
    /// until that has worked.
    async fn store_waiting(&self) {
        let taken = {
            let mut waiting = self.shared.waiting();
            let emptied = Waiting {
                seen: waiting.seen,
                ..Waiting::default()
            };
            std::mem::replace(&mut *waiting, emptied)
        };
        // There is room again.
        self.progress.send_modify(|_| {});
        let config = Arc::clone(&self.config);
        let pack = move || Ok(PackedHistory::pack(taken.entries, &config));
        let Ok(mut packed) = blocking(pack).await else {
            // The runtime is shutting down.
            return;
        };
        packed.batches.extend(taken.gap);
        let packed = Arc::new(packed);

        while let Err(cause) = self.write(&packed).await {
            if self.progress.borrow().failure.is_none() {
                tracing::warn!("cannot write the history, which does not stop publishing: {cause}");
            }
            self.progress.send_modify(|now| now.failure = Some(cause));
            sleep(RETRY_INTERVAL).await;
        }
        self.progress.send_replace(Progress {
            stored: taken.seen,
            failure: None,
        });
    }

    /// Old entries are deleted even if the new ones cannot be added, as that may make room.
    async fn write(&self, packed: &Arc<PackedHistory>) -> Result<()> {
        let mut added = Ok(());
        if !packed.batches.is_empty() {
            added = self.store.add_history(packed).await;
        }
        let expired = self.store.expire_history(&self.settings).await;
        added.and(expired)
    }
}
