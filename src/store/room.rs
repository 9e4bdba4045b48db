//! Keeps room on the disk to empty the store, however full the disk gets.
//!
//! SQLite needs room to delete, too: each change first goes to the write-ahead log, and the log can
//! only be reused once its new pages have been moved into the database. So a file of filler, the
//! reserve, holds the room for both. A commit that makes the database larger is refused unless the
//! reserve can grow with it, and a write that drains the store may delete the reserve when it finds
//! the disk full.

use std::error::Error as _;
use std::fs;
use std::io::{self, Seek, SeekFrom, Write as _};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, Transaction, TransactionBehavior, ffi};

use super::Write;
use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::files;
use crate::support::sqlite::SqlResult;

/// The most that one commit of a drain or a purge is expected to write to the log.
const LARGEST_COMMIT: u64 = 8 * limits::MIB as u64;
/// Room for SQLite's shared-memory file and for the headers in the log.
const OVERHEAD: u64 = 256 * 1024;
/// Fewer free pages than this are kept for reuse.
const SPARE_PAGES: i64 = 256;
/// How many free pages one commit gives back.
const SHRINK_PAGES: i64 = 1000;

pub(super) struct Room {
    database: PathBuf,
    reserve: PathBuf,
}

impl Room {
    pub fn of(database: &Path) -> Room {
        Room {
            database: database.to_owned(),
            reserve: database.with_extension("reserve"),
        }
    }

    /// Opens the database, for which SQLite needs a little room as well.
    pub fn open<T>(&self, open: impl Fn() -> Result<T>) -> Result<T> {
        match open() {
            Err(cause) if is_disk_full(&cause) && self.delete_reserve() => open(),
            result => result,
        }
    }

    /// Returns whether that has freed any room.
    fn delete_reserve(&self) -> bool {
        fs::remove_file(&self.reserve).is_ok()
    }

    /// Runs `work` in a transaction and commits it. If the disk is full, it makes what room it may
    /// and tries again.
    pub fn commit<T>(
        &self,
        connection: &Connection,
        write: Write,
        work: impl Fn(&Transaction<'_>) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let mut result = self.commit_once(connection, &work);
        if lacks_room(&result) {
            restart_log(connection);
            result = self.commit_once(connection, &work);
        }
        if lacks_room(&result) && write != Write::Add && self.delete_reserve() {
            restart_log(connection);
            result = self.commit_once(connection, &work);
            self.refill(connection);
        }
        result
    }

    fn commit_once<T>(
        &self,
        connection: &Connection,
        work: impl Fn(&Transaction<'_>) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
        let size_before = database_size(&transaction)?;
        let result = work(&transaction)?;
        let size = database_size(&transaction)?;
        if size > size_before {
            self.reserve_for(size)
                .map_err(|cause| error!(Store, "cannot store more: {cause}").caused_by(cause))?;
        }
        transaction.commit()?;
        Ok(result)
    }

    /// Brings the reserve back to its size, as far as the disk allows.
    pub fn refill(&self, connection: &Connection) {
        if let Ok(size) = database_size(connection)
            && let Err(cause) = self.reserve_for(size)
        {
            tracing::debug!("cannot refill {}: {cause}", self.reserve.display());
        }
    }

    /// Gives the database's free pages, and the reserve that they needed, back to the file system.
    pub fn shrink(&self, connection: &Connection) -> SqlResult<()> {
        let free_pages = pragma(connection, "freelist_count")?;
        if free_pages <= SPARE_PAGES {
            return Ok(());
        }
        for _ in 0..=free_pages / SHRINK_PAGES {
            self.commit(connection, Write::Remove, |transaction| {
                Ok(transaction.pragma(None, "incremental_vacuum", SHRINK_PAGES, |_| Ok(()))?)
            })?;
        }
        // The file gets shorter only when the log is moved into it.
        connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()))?;
        let needed = self.needed(database_size(connection)?);
        if length(&self.reserve) > needed {
            files::open_private(&self.reserve)
                .and_then(|reserve| reserve.set_len(needed))
                .map_err(|cause| error!(Store, "{cause}").caused_by(cause))?;
        }
        Ok(())
    }

    /// The reserve that a database of this size needs. No commit changes more than the whole
    /// database.
    fn needed(&self, size: u64) -> u64 {
        let only_in_log = size.saturating_sub(length(&self.database));
        only_in_log + size.min(LARGEST_COMMIT) + OVERHEAD
    }

    fn reserve_for(&self, size: u64) -> io::Result<()> {
        if file_size_limit().is_some_and(|limit| size > limit) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let needed = self.needed(size);
        if length(&self.reserve) >= needed {
            return Ok(());
        }
        let mut reserve = files::open_private(&self.reserve)?;
        let mut filled = reserve.seek(SeekFrom::End(0))?;
        let mut filler = vec![0; 64 * 1024];
        while filled < needed {
            // Zeros would take no room on a file system that compresses.
            fastrand::fill(&mut filler);
            reserve.write_all(&filler)?;
            filled += filler.len() as u64;
        }
        Ok(())
    }
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

fn pragma(connection: &Connection, name: &str) -> SqlResult<i64> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}

/// In bytes, including the pages that are only in the log so far.
fn database_size(connection: &Connection) -> SqlResult<u64> {
    Ok((pragma(connection, "page_count")? * pragma(connection, "page_size")?).unsigned_abs())
}

/// Moves the log into the database, so that the next commit reuses the log's room from its start.
fn restart_log(connection: &Connection) {
    if let Err(cause) = connection.pragma(None, "wal_checkpoint", "RESTART", |_| Ok(())) {
        tracing::debug!("cannot empty the write-ahead log: {cause}");
    }
}

/// The size past which this process may not write a file, as `ulimit -f` sets it.
fn file_size_limit() -> Option<u64> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    #[cfg(not(unix))]
    None
}

fn lacks_room<T>(result: &SqlResult<T>) -> bool {
    match result {
        Ok(_) => false,
        Err(cause) => is_disk_full(cause.as_error()),
    }
}

/// Whether the cause is a full disk, a quota or a limit on a file's size. SQLite reports the last
/// two as failed writes.
fn is_disk_full(error: &Error) -> bool {
    let Some(source) = error.source() else {
        return false;
    };
    if let Some(cause) = source.downcast_ref::<io::Error>() {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        return matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge);
    }
    let failure = source
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error);
    failure.is_some_and(|failure| {
        matches!(
            failure.extended_code.get(),
            ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE
        )
    })
}
