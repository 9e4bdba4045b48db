//! Tells a run that is under way from one that has died, by a file lock that the system releases
//! with its process.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::support::files;

/// Marks a run as alive until it is dropped.
pub(crate) struct RunLock {
    pub(super) id: i64,
    path: PathBuf,
    _file: File,
}

impl RunLock {
    /// This and [`live_runs`] are only called inside a write transaction, so no two processes are
    /// in them at once.
    pub(super) fn take(state_dir: &Path) -> io::Result<RunLock> {
        let directory = state_dir.join("runs");
        files::create_private_dir(&directory)?;
        let id = fastrand::i64(0..);
        let path = directory.join(format!("{id}.lock"));
        let file = files::try_lock(&path)?.ok_or(io::ErrorKind::WouldBlock)?;
        Ok(RunLock {
            id,
            path,
            _file: file,
        })
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        // A file that stays behind is removed by the next run.
        let _ = fs::remove_file(&self.path);
    }
}

/// The ids of the runs that are under way. It removes the lock files of those that have died.
pub(super) fn live_runs(state_dir: &Path) -> io::Result<HashSet<i64>> {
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
