//! A SQLite file in the state directory, shared safely by several processes.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::error::{Error, Result, error};
use crate::support::files::{self, FileId};

/// How long another process's write is waited for.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Fewer free pages than this are kept for reuse.
const SPARE_PAGES: i64 = 4096;

/// The steps from each format version to the next; the first makes version 1. A step that has
/// been released never changes.
pub(crate) type Migrations = &'static [&'static str];

#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

struct Shared {
    connection: Mutex<Connection>,
    path: PathBuf,
    /// The database and its log, as they were when the connection opened them.
    opened: Vec<OpenedFile>,
}

struct OpenedFile {
    path: PathBuf,
    id: FileId,
}

/// The error of work on a connection, in which `?` takes both the database's errors and our own.
///
/// It exists because a conversion from `rusqlite::Error` to [`Error`] would put rusqlite in the
/// public API. [`Database::read`] and [`Database::write`] unwrap it.
#[derive(Clone, Debug)]
pub(crate) struct SqlError(Error);

pub(crate) type SqlResult<T> = Result<T, SqlError>;

impl SqlError {
    pub fn as_error(&self) -> &Error {
        &self.0
    }

    /// The error, with the name of its database in front.
    pub fn in_place(self, place: impl fmt::Display) -> Error {
        self.0.at(place)
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(cause: rusqlite::Error) -> SqlError {
        SqlError(error!(Store, "{cause}").caused_by(cause))
    }
}

impl From<Error> for SqlError {
    fn from(cause: Error) -> SqlError {
        SqlError(cause)
    }
}

impl Database {
    /// Creates or upgrades the file. It blocks.
    pub fn open(path: &Path, migrations: Migrations) -> Result<Database> {
        let directory = path.parent().unwrap_or(Path::new(""));
        files::create_private_dir(directory).map_err(|cause| {
            error!(
                Store,
                "cannot create the state directory {}: {cause}",
                directory.display()
            )
            .caused_by(cause)
        })?;
        let cannot_open = |cause: io::Error| {
            error!(Store, "cannot open {}: {cause}", path.display()).caused_by(cause)
        };
        create_private(path).map_err(cannot_open)?;
        restrict(path);
        let connection =
            connect(path, migrations).map_err(|cause| cause.in_place(path.display()))?;

        let absolute = std::path::absolute(path).map_err(cannot_open)?;
        let mut opened = Vec::new();
        for path in [with_suffix(&absolute, "-wal"), absolute] {
            opened.push(OpenedFile {
                id: FileId::of(&path).map_err(cannot_open)?,
                path,
            });
        }
        Ok(Database(Arc::new(Shared {
            connection: Mutex::new(connection),
            path: path.to_owned(),
            opened,
        })))
    }

    /// Runs `work` on the connection. It blocks on the disk and on other users of this connection,
    /// but a read never waits for another process.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> SqlResult<T>) -> Result<T> {
        let connection = self
            .0
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        work(&connection).map_err(|cause| cause.in_place(self.0.path.display()))
    }

    /// Runs `work` in one transaction, which is on disk when this returns. It blocks.
    pub fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> SqlResult<T>) -> Result<T> {
        self.read(|connection| {
            let transaction =
                Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            self.check_in_place()?;
            Ok(result)
        })
    }

    /// Fails if the path no longer leads to the files that are open. A commit to those would still
    /// succeed, but no other process would ever see it.
    pub fn check_in_place(&self) -> Result<()> {
        let problem = "it has been deleted or replaced while in use, so nothing can be stored \
                       until avropub is restarted";
        for file in &self.0.opened {
            match FileId::of(&file.path) {
                Ok(id) if id == file.id => {}
                Ok(_) => return Err(error!(Store, "{problem}")),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    return Err(error!(Store, "{problem}").caused_by(cause));
                }
                Err(cause) => {
                    return Err(error!(Store, "cannot find it any more: {cause}").caused_by(cause));
                }
            }
        }
        Ok(())
    }

    /// Gives the space of deleted rows back to the file system. It blocks.
    pub fn shrink(&self) {
        let shrunk = self.read(|connection| {
            let free_pages: i64 =
                connection.pragma_query_value(None, "freelist_count", |row| row.get(0))?;
            if free_pages > SPARE_PAGES {
                connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))?;
            }
            Ok(())
        });
        if let Err(cause) = shrunk {
            tracing::debug!("cannot shrink {cause}");
        }
    }
}

/// Runs blocking work off the runtime's threads. Once polled, it goes on even if the future is
/// dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(cause) => Err(error!(Store, "{cause}").caused_by(cause)),
    }
}

/// A list as JSON, for a column or for `json_each`.
pub(crate) fn json_list<T: serde::Serialize>(items: &[T]) -> String {
    serde_json::to_string(items).unwrap_or_default()
}

/// Makes an existing database, its log and its shared-memory file private to their owner.
pub(crate) fn restrict(path: &Path) {
    for suffix in ["", "-wal", "-shm"] {
        files::restrict(&with_suffix(path, suffix));
    }
}

/// Has SQLite check every page and index.
pub(crate) fn check_structure(connection: &Connection) -> SqlResult<()> {
    let verdict: String =
        connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" {
        return Ok(());
    }
    let damage = error!(
        Store,
        "the file is damaged ({}); stop avropub, and restore it from a backup or rebuild it with \
         `sqlite3 FILE .recover`",
        verdict.replace('\n', " ")
    );
    Err(damage.into())
}

/// Checks the structure of a database that may not exist. It blocks.
pub(crate) fn check_file(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let check = || {
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        check_structure(&connection)
    };
    check().map_err(|cause| cause.in_place(path.display()))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Creates the file if there is none. SQLite gives the log and the shared-memory file the same
/// permissions.
fn create_private(path: &Path) -> io::Result<()> {
    // Closing any handle to a file drops all the locks that SQLite has on it in this process. So an
    // existing file is never opened here, and no other thread goes on to use a new one before its
    // handle is closed.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
    match files::private_options().create_new(true).open(path) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => Ok(()),
    }
}

fn connect(path: &Path, migrations: Migrations) -> SqlResult<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(48);
    let found = when_not_busy(|| version(&connection))?;
    check_version(found, migrations)?;
    if found == 0 {
        when_not_busy(|| connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL"))?;
    }
    when_not_busy(|| connection.execute_batch("PRAGMA journal_mode = WAL"))?;
    // Temporary files would hold users' records outside the state directory, and need room on a
    // full disk.
    connection.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA journal_size_limit = 16777216;
         PRAGMA temp_store = MEMORY",
    )?;
    // Another process may have migrated the file meanwhile. This read also opens the log.
    if when_not_busy(|| version(&connection))? != migrations.len() {
        migrate(&mut connection, migrations)?;
    }
    Ok(connection)
}

fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| {
        Ok(row.get::<_, u32>(0)? as usize)
    })
}

pub(crate) fn check_version(found: usize, migrations: Migrations) -> Result<()> {
    let newest = migrations.len();
    if found > newest {
        return Err(error!(
            Store,
            "its format version is {found}, and this avropub reads up to {newest}; use a newer one"
        ));
    }
    Ok(())
}

/// Takes all the steps that are left in one transaction.
fn migrate(connection: &mut Connection, migrations: Migrations) -> SqlResult<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = version(&transaction)?;
    check_version(found, migrations)?;
    for migration in &migrations[found..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
    Ok(transaction.commit()?)
}

/// SQLite does not wait by itself when two processes set up a new file at once.
fn when_not_busy<T>(step: impl Fn() -> rusqlite::Result<T>) -> rusqlite::Result<T> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match step() {
            Err(cause)
                if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..20)));
            }
            result => return result,
        }
    }
}
