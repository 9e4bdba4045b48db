//! Tells a run that is under way from one that has died, by a lock that ends with its process.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::backend::Backend;
#[cfg(feature = "postgres")]
use super::postgres::AdvisoryLock;
use super::sql::{Sql, SqlResult};
use crate::error::{Error, Result, error};
use crate::support::files;

/// Marks a run as alive until it is dropped.
pub(crate) struct RunLock {
    pub(super) id: i64,
    _mark: Mark,
}

enum Mark {
    File {
        _file: LockFile,
    },
    /// Its key is the run's id.
    #[cfg(feature = "postgres")]
    Session {
        _lock: AdvisoryLock,
    },
}

impl RunLock {
    /// This and [`live_runs`] are only called inside a write transaction, so no two processes are
    /// in them at once.
    pub(super) fn take(backend: &Backend) -> Result<RunLock> {
        let id = fastrand::i64(0..);
        let mark = match backend {
            Backend::Directory(directory) => Mark::File {
                _file: LockFile::take(&directory.path, id).map_err(cannot_lock)?,
            },
            #[cfg(feature = "postgres")]
            Backend::Postgres(postgres) => match postgres.try_lock_blocking(id)? {
                Some(lock) => Mark::Session { _lock: lock },
                None => return Err(cannot_lock(io::ErrorKind::WouldBlock.into())),
            },
        };
        Ok(RunLock { id, _mark: mark })
    }
}

fn cannot_lock(cause: io::Error) -> Error {
    error!(Store, "cannot take the run's lock: {cause}").caused_by(cause)
}

/// The ids of the runs that are under way.
pub(super) fn live_runs(sql: Sql<'_>, backend: &Backend) -> SqlResult<HashSet<i64>> {
    if let Some(directory) = backend.directory() {
        return Ok(locked_files(&directory.path).map_err(cannot_lock)?);
    }
    let query = "SELECT run FROM checkpoints
                 WHERE CASE WHEN finished = 0 THEN NOT pg_try_advisory_xact_lock(run) END";
    Ok(sql.integers(query, &[])?.into_iter().collect())
}

struct LockFile {
    path: PathBuf,
    _file: File,
}

impl LockFile {
    fn take(state_dir: &Path, run: i64) -> io::Result<LockFile> {
        let directory = state_dir.join("runs");
        files::create_private_dir(&directory)?;
        let path = directory.join(format!("{run}.lock"));
        let file = files::try_lock(&path)?.ok_or(io::ErrorKind::WouldBlock)?;
        Ok(LockFile { path, _file: file })
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // A file that stays behind is removed by the next run.
        let _ = fs::remove_file(&self.path);
    }
}

/// The ids of the runs whose files are locked. It removes the files of those that have died.
fn locked_files(state_dir: &Path) -> io::Result<HashSet<i64>> {
    let mut live = HashSet::new();
    for entry in state_dir.join("runs").read_dir()? {
        let entry = entry?;
        let Some(id) = run_id(&entry.file_name()) else {
            continue;
        };
        if files::try_lock(&entry.path())?.is_some() {
            let _ = fs::remove_file(entry.path());
        } else {
            live.insert(id);
        }
    }
    Ok(live)
}

/// The id in a lock file's name.
fn run_id(file_name: &OsStr) -> Option<i64> {
    file_name.to_str()?.strip_suffix(".lock")?.parse().ok()
}
