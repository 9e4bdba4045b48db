//! What outlives a process: the outbox, the dead letters, the checkpoints and a service's answers,
//! in `state.db`.

#[cfg(feature = "server")]
mod answers;
mod beginning;
mod check;
mod checkpoints;
mod checksum;
mod dead_letters;
mod destinations;
mod filter;
mod held;
mod held_files;
mod outbox;
mod outbox_rows;
mod period;
mod permissions;
mod rerun;
mod retarget;
mod room;
mod run_lock;
pub(crate) mod search;
mod spares;

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rusqlite::{Connection, Transaction};

#[cfg(feature = "server")]
pub(crate) use answers::Answer;
pub(crate) use beginning::{BegunFiles, FileToSend, ReadSettings};
pub(crate) use checkpoints::Checkpoint;
pub(crate) use dead_letters::{Listed, Revision};
pub use filter::Filter;
pub use held::HeldMessage;
pub(crate) use outbox::{HeldPage, Holding, LaneDepth, ToHold};
pub use period::{parse_since, parse_until};
pub(crate) use rerun::Rerun;
pub use retarget::Retargeted;
use room::Room;
pub(crate) use run_lock::RunLock;

use crate::config::Config;
use crate::config::destination::Destination;
use crate::error::{Result, error};
use crate::model::message::Route;
use crate::support::files;
use crate::support::message_id::MessageId;
use crate::support::sqlite::{Database, Migrations, SqlResult, blocking};

const MIGRATIONS: Migrations = &[include_str!("v1.sql"), include_str!("v2.sql")];
const DATABASE_FILE: &str = "state.db";
const OUTBOX_LOCK_FILE: &str = "outbox.lock";

/// How many rows a purge deletes in one commit, which must fit in the room that is kept for it.
const PURGE_ROWS: i64 = 1000;

/// The outbox and the dead letters of a state directory, whatever their destinations.
///
/// Several processes may use one at once. A change is on disk when its call returns.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("directory", &self.0.directory)
            .finish_non_exhaustive()
    }
}

struct Inner {
    database: Database,
    /// A second connection, for quick reads that must not wait for a write.
    watcher: Database,
    room: Room,
    config: Config,
    /// The state directory, as an absolute path.
    directory: PathBuf,
    /// The outbox's lock file, kept open for the case that its path is gone.
    outbox_lock: File,
    /// The seeds of the files that had held messages when the store was opened. A publisher starts
    /// to send those at once, so a rerun could otherwise find them gone and send its file a second
    /// time.
    held_at_open: Mutex<HashSet<MessageId>>,
    opened_at: Instant,
}

impl Inner {
    fn open(config: Config) -> Result<Inner> {
        let directory =
            std::path::absolute(&config.state_dir).unwrap_or_else(|_| config.state_dir.clone());
        let path = config.state_dir.join(DATABASE_FILE);
        let room = Room::of(&directory.join(DATABASE_FILE));
        let database = room.open(|| Database::open(&path, MIGRATIONS))?;
        let watcher = Database::open(&path, MIGRATIONS)?;
        permissions::restrict_existing(&directory);

        let lock_path = directory.join(OUTBOX_LOCK_FILE);
        let outbox_lock = files::open_private(&lock_path).map_err(|cause| {
            error!(Store, "cannot open {}: {cause}", lock_path.display()).caused_by(cause)
        })?;
        let held_at_open = database.read(|connection| {
            if connection.prepare("SELECT 1 FROM outbox")?.exists([])? {
                room.refill(connection);
            }
            held_files::all(connection)
        })?;
        Ok(Inner {
            database,
            watcher,
            room,
            config,
            directory,
            outbox_lock,
            held_at_open: Mutex::new(held_at_open),
            opened_at: Instant::now(),
        })
    }

    fn held_at_open(&self) -> MutexGuard<'_, HashSet<MessageId>> {
        self.held_at_open
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn destination_of_key(&self, key: &str) -> Destination {
        Destination::of(&self.config, Some(key))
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
    /// Opens the config's state directory, and creates it if need be.
    pub async fn open(config: &Config) -> Result<Store> {
        let config = config.clone();
        blocking(move || Ok(Store(Arc::new(Inner::open(config)?)))).await
    }

    /// Fails if the state directory has been deleted, moved or replaced since the store was opened.
    /// Nothing can be stored from then on, because no later process would find it.
    #[cfg(feature = "server")]
    pub(crate) async fn check_in_place(&self) -> Result<()> {
        self.watch(|_, inner| Ok(inner.database.check_in_place()?))
            .await
    }

    /// Runs `work` in one transaction. On a full disk `work` may be run again after a rollback.
    async fn write<T: Send + 'static>(
        &self,
        write: Write,
        work: impl Fn(&Transaction<'_>, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        self.read(move |connection, inner| {
            let commit = || {
                inner
                    .room
                    .commit(connection, write, |transaction| work(transaction, inner))
            };
            if write == Write::Remove {
                return commit();
            }
            inner.database.check_in_place()?;
            let result = commit()?;
            inner.database.check_in_place()?;
            Ok(result)
        })
        .await
    }

    /// Runs `work` on the main connection, after any write that is under way.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        blocking(move || inner.database.read(|connection| work(connection, &inner))).await
    }

    /// Runs a quick read on the second connection, so that it never waits for a write.
    async fn watch<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Inner) -> SqlResult<T> + Send + 'static,
    ) -> Result<T> {
        let inner = Arc::clone(&self.0);
        blocking(move || inner.watcher.read(|connection| work(connection, &inner))).await
    }

    /// Deletes the rows up to `last` that fit the filter, with a commit for each call of
    /// `purge_some`, which returns the numbers of the rows that it deleted. Returns their count.
    async fn purge_in_steps(
        &self,
        filter: &Filter,
        last: i64,
        purge_some: fn(&Transaction<'_>, &Filter, i64) -> SqlResult<Vec<i64>>,
    ) -> Result<u64> {
        let mut rest = filter.clone();
        let mut purged = 0;
        loop {
            let filter = rest.clone();
            let ids = self
                .write(Write::Remove, move |transaction, _| {
                    purge_some(transaction, &filter, last)
                })
                .await?;
            let Some(&highest) = ids.iter().max() else {
                return Ok(purged);
            };
            rest.after = highest;
            purged += ids.len() as u64;
        }
    }

    /// Gives the space of what was removed back to the file system.
    pub(crate) async fn shrink(&self) {
        let shrunk = self.read(|connection, inner| inner.room.shrink(connection));
        if let Err(cause) = shrunk.await {
            tracing::debug!("cannot shrink {cause}");
        }
    }
}

/// Collects rows until they take 1 MiB.
fn page<T>(
    rows: impl Iterator<Item = SqlResult<T>>,
    size: impl Fn(&T) -> usize,
) -> SqlResult<Vec<T>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    for row in rows {
        let row = row?;
        bytes += size(&row);
        page.push(row);
        if bytes >= crate::limits::MIB {
            break;
        }
    }
    Ok(page)
}

/// The highest id that a table has given out, or 0. Later rows get higher ones.
fn last_id(connection: &Connection, table: &str) -> SqlResult<i64> {
    let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?";
    Ok(connection
        .prepare_cached(sql)?
        .query_row([table], |row| row.get(0))?)
}
