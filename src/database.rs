//! A SQLite file in the state directory, shared safely by several processes.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::error::{Error, Result, error};
use crate::files;

/// How long another process's write is waited for.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// The steps from each format version to the next; the first makes version 1. A step that has
/// been released never changes.
pub(crate) type Migrations = &'static [&'static str];

#[derive(Clone)]
pub(crate) struct Database {
    connection: Arc<Mutex<Connection>>,
    path: Arc<PathBuf>,
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Error {
        error!(Store, "{cause}").caused_by(cause)
    }
}

impl Database {
    /// Creates or upgrades the file. It blocks.
    pub fn open(path: &Path, migrations: Migrations) -> Result<Database> {
        let directory = path.parent().unwrap_or(Path::new(""));
        files::create_private_dir(directory)
            .map_err(|cause| error!(Store, "cannot create the state directory {}: {cause}", directory.display()))?;
        let connection = connect(path, migrations).map_err(|cause| cause.at(path.display()))?;
        Ok(Database { connection: Arc::new(Mutex::new(connection)), path: Arc::new(path.to_owned()) })
    }

    /// A read that is quick enough for an async task. In WAL mode it never waits for another process.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        work(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))
            .map_err(|cause| cause.at(self.path.display()))
    }

    /// One transaction, which is on disk when this returns. It blocks.
    pub fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.read(|connection| {
            let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    /// Gives the space of deleted rows back to the file system. It blocks.
    pub fn shrink(&self) {
        let shrunk = self.read(|connection| {
            if connection.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 4096 {
                connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            }
            Ok(())
        });
        shrunk.unwrap_or_else(|cause| tracing::debug!("cannot shrink {cause}"));
    }
}

/// Runs blocking work off the runtime's threads. Once polled, it goes on even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(error!(Store, "{cause}")))
}

fn connect(path: &Path, migrations: Migrations) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    let version =
        |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0));
    // SQLite does not wait when two processes set up a new file at once.
    let deadline = Instant::now() + BUSY_TIMEOUT;
    let found = loop {
        let set_up = version(&connection).and_then(|found| {
            connection.execute_batch(if found == 0 {
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"
            } else {
                ""
            })?;
            Ok(found)
        });
        match set_up {
            Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            other => break other? as usize,
        }
    };
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216")?;
    if found > migrations.len() {
        return Err(error!(
            Store,
            "its format version is {found}, and this avropub reads up to {}; use a newer one",
            migrations.len()
        ));
    }
    if found < migrations.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (step, migration) in migrations.iter().enumerate().skip(version(&transaction)? as usize) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", step as u32 + 1)?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}
