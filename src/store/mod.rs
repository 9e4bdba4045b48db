//! What outlives a process: the outbox, the dead letters, the checkpoints and a service's answers,
//! in `state.db` or in PostgreSQL.

#[cfg(feature = "server")]
mod answers;
mod backend;
mod beginning;
mod check;
mod checkpoints;
mod checksum;
mod dead_letters;
mod destinations;
mod directory;
mod filter;
mod held;
mod held_files;
mod history;
mod history_batch;
mod letter_groups;
mod letter_queries;
mod letter_scan;
mod letter_text;
mod locks;
mod moved_rows;
mod moving;
mod outbox;
mod outbox_rows;
mod period;
mod permissions;
#[cfg(feature = "postgres")]
mod postgres;
mod rerun;
mod retarget;
mod room;
mod run_lock;
pub(crate) mod search;
mod spares;
mod sql;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::Instant;

#[cfg(feature = "server")]
pub(crate) use answers::Answer;
use backend::{Backend, Line};
pub(crate) use beginning::{BegunFiles, FileToSend, ReadSettings};
pub(crate) use checkpoints::Checkpoint;
pub(crate) use dead_letters::{Listed, Revision};
pub use filter::Filter;
pub use held::HeldMessage;
pub(crate) use history::StoredBatch;
pub(crate) use history_batch::{Ending, HistoryBatch, NewEntry, PackedHistory, StoredEntry};
pub use letter_groups::Group;
pub use letter_queries::LetterPage;
pub(crate) use locks::Lock;
pub use moving::Moved;
pub(crate) use outbox::{HeldPage, Holding, LaneDepth, ToHold};
pub use period::{parse_since, parse_until};
pub(crate) use rerun::Rerun;
pub use retarget::Retargeted;
pub(crate) use run_lock::RunLock;
use sql::{Sql, SqlResult};

use crate::config::Config;
use crate::config::destination::Destination;
use crate::decoder::Decoder;
use crate::error::{Error, Result};
use crate::model::message::Route;
use crate::support::message_id::MessageId;
use crate::support::sqlite::blocking;

/// How many rows a purge deletes in one commit, which must fit in the room that is kept for it.
const PURGE_ROWS: i64 = 1000;

/// The outbox and the dead letters of a state directory or of `state_url`, whatever their
/// destinations.
///
/// Several processes may use one at once. A change is on disk when its call returns.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = self.0.config();
        f.debug_struct("Store")
            .field("state_dir", &config.state_dir)
            .field("state_url", &config.state_url)
            .finish_non_exhaustive()
    }
}

struct Inner {
    backend: Backend,
    config: RwLock<Arc<Config>>,
    /// The seeds of the files that had held messages when the store was opened. A publisher starts
    /// to send those at once, so a rerun could otherwise find them gone and send its file a second
    /// time.
    held_at_open: Mutex<HashSet<MessageId>>,
    opened_at: Instant,
    /// It decodes dead messages, and is opened for the first.
    decoder: tokio::sync::Mutex<Option<Decoder>>,
}

impl Inner {
    fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn held_at_open(&self) -> MutexGuard<'_, HashSet<MessageId>> {
        self.held_at_open
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn destination_of_key(&self, key: &str) -> Destination {
        Destination::of(&self.config(), Some(key))
    }

    /// A message that goes straight to a queue is tied to the exchange that the config would use,
    /// so that the config that stored it can send it.
    fn destination_of(&self, route: &Route) -> Destination {
        let usual = self.destination_of_key(&route.key);
        if route.direct {
            usual
        } else {
            Destination {
                exchange: route.exchange.clone(),
                ..usual
            }
        }
    }
}

/// What a write does, which decides how it is treated when the state directory is full or gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Write {
    /// It stores something new, so it may not use the room that is kept for draining.
    Add,
    /// It changes what is stored, or moves it to another table.
    Update,
    /// It only deletes. It promises nothing about the disk, so it also works once the state
    /// directory is gone.
    Remove,
}

impl Store {
    /// Opens the config's store, and creates it if need be.
    ///
    /// With `state_url`, a refused login or a newer format is an error, and an outage is not. Calls
    /// then fail at once until the database is back.
    pub async fn open(config: &Config) -> Result<Store> {
        let store = Store::open_alone(config).await?;
        if store.is_shared()
            && let Err(cause) = Store::check_nothing_left_behind(config).await
        {
            tracing::warn!("{cause}");
        }
        Ok(store)
    }

    /// The same, without a look at the state directory that `state_url` has replaced.
    pub(crate) async fn open_alone(config: &Config) -> Result<Store> {
        let store = Store(Arc::new(Inner {
            backend: Backend::open(config).await?,
            config: RwLock::new(Arc::new(config.clone())),
            held_at_open: Mutex::default(),
            opened_at: Instant::now(),
            decoder: tokio::sync::Mutex::default(),
        }));
        if store.outage().is_none() {
            match store.read(|sql, _| held_files::all(sql)).await {
                Ok(seeds) => *store.0.held_at_open() = seeds,
                Err(_) if store.is_shared() => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(store)
    }

    /// Replaces the config that says which destinations are reached. The store stays where it is.
    pub(crate) fn set_config(&self, config: Arc<Config>) {
        let current = self.0.config.write();
        *current.unwrap_or_else(PoisonError::into_inner) = config;
    }

    /// Whether it is in a database server, which other machines may share.
    pub(crate) fn is_shared(&self) -> bool {
        self.0.backend.directory().is_none()
    }

    /// Why the database of `state_url` cannot be used now, if it cannot. It does not wait.
    pub(crate) fn outage(&self) -> Option<Error> {
        self.0.backend.outage()
    }

    /// Fails if the database of `state_url` is down. It waits for a first attempt to connect.
    pub(crate) async fn check_reachable(&self) -> Result<()> {
        if self.is_shared() {
            self.read(|_, _| Ok(())).await?;
        }
        Ok(())
    }

    /// Fails if the state directory has been deleted, moved or replaced since the store was opened.
    /// Nothing can be stored from then on, because no later process would find it.
    #[cfg(feature = "server")]
    pub(crate) async fn check_in_place(&self) -> Result<()> {
        let Some(directory) = self.0.backend.directory().cloned() else {
            return Ok(());
        };
        blocking(move || directory.read(Line::Watch, |_| Ok(directory.check_in_place()?))).await
    }

    /// Runs `work` in one transaction, while no other process writes. On a full disk `work` may be
    /// run again after a rollback.
    async fn write<T: Send + 'static>(
        &self,
        write: Write,
        work: impl Fn(Sql<'_>, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        self.write_on(Line::Main, write, work).await
    }

    async fn write_on<T: Send + 'static>(
        &self,
        line: Line,
        write: Write,
        work: impl Fn(Sql<'_>, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        blocking(move || inner.backend.write(line, write, |sql| work(sql, &inner))).await
    }

    /// Runs `work` on the main connection, after any write that is under way.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(Sql<'_>, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        self.read_on(Line::Main, work).await
    }

    async fn read_on<T: Send + 'static>(
        &self,
        line: Line,
        work: impl FnOnce(Sql<'_>, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        blocking(move || inner.backend.read(line, |sql| work(sql, &inner))).await
    }

    /// Deletes the rows up to `last` that fit the filter, with a commit for each call of
    /// `purge_some`, which returns the numbers of the rows that it deleted. Returns their count.
    async fn purge_in_steps(
        &self,
        filter: &Filter,
        last: i64,
        purge_some: fn(Sql<'_>, &Filter, i64) -> SqlResult<Vec<i64>>,
    ) -> Result<u64> {
        let mut rest = filter.clone();
        let mut purged = 0;
        loop {
            let filter = rest.clone();
            let ids = self
                .write(Write::Remove, move |sql, _| purge_some(sql, &filter, last))
                .await?;
            let Some(&highest) = ids.iter().max() else {
                return Ok(purged);
            };
            rest.after = highest;
            purged += ids.len() as u64;
        }
    }

    /// Gives the space of what was removed back to the file system. PostgreSQL does so by itself.
    pub(crate) async fn shrink(&self) {
        if let Some(directory) = self.0.backend.directory().cloned()
            && let Err(cause) = blocking(move || directory.shrink()).await
        {
            tracing::debug!("cannot shrink {cause}");
        }
    }
}
