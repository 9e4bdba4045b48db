//! The store in a state directory: `state.db`, and the files beside it. Every method blocks.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::backend::Line;
use super::room::Room;
use super::sql::{Sql, SqlResult};
use super::{Write, permissions};
use crate::error::{Result, error};
use crate::support::files;
use crate::support::sqlite::{self, Database, Migrations};

const MIGRATIONS: Migrations = &[
    include_str!("v1.sql"),
    include_str!("v2.sql"),
    include_str!("v3.sql"),
];
pub(super) const DATABASE_FILE: &str = "state.db";
pub(super) const OUTBOX_LOCK_FILE: &str = "outbox.lock";

pub(super) struct Directory {
    /// It is absolute.
    pub path: PathBuf,
    database: Database,
    /// A second connection, for quick reads that must not wait for a write.
    watcher: Database,
    /// A third, for long reads. Most processes never open it.
    scanner: OnceLock<Database>,
    room: Room,
    /// The outbox's lock file, kept open for the case that its path is gone.
    outbox_lock: File,
}

impl Directory {
    /// Creates it if need be.
    pub fn open(state_dir: &Path) -> Result<Directory> {
        let path = std::path::absolute(state_dir).unwrap_or_else(|_| state_dir.to_owned());
        let file = state_dir.join(DATABASE_FILE);
        let room = Room::of(&path.join(DATABASE_FILE));
        let database = room.open(|| Database::open(&file, MIGRATIONS))?;
        let watcher = Database::open(&file, MIGRATIONS)?;
        permissions::restrict_existing(&path);

        let lock_path = path.join(OUTBOX_LOCK_FILE);
        let outbox_lock = files::open_private(&lock_path).map_err(|cause| {
            error!(Store, "cannot open {}: {cause}", lock_path.display()).caused_by(cause)
        })?;
        database.read(|connection| {
            if connection.prepare("SELECT 1 FROM outbox")?.exists([])? {
                room.refill(connection);
            }
            Ok(())
        })?;
        Ok(Directory {
            path,
            database,
            watcher,
            scanner: OnceLock::new(),
            room,
            outbox_lock,
        })
    }

    pub fn read<T>(&self, line: Line, work: impl FnOnce(Sql<'_>) -> SqlResult<T>) -> Result<T> {
        let database = match line {
            Line::Main | Line::History => &self.database,
            Line::Watch => &self.watcher,
            Line::Scan => self.scanner()?,
        };
        database.read(|connection| work(Sql::on(connection)))
    }

    fn scanner(&self) -> Result<&Database> {
        if let Some(scanner) = self.scanner.get() {
            return Ok(scanner);
        }
        // Once the directory is gone, opening it again would make a new, empty one.
        if self.check_in_place().is_err() {
            return Ok(&self.database);
        }
        let scanner = Database::open(&self.path.join(DATABASE_FILE), MIGRATIONS)?;
        Ok(self.scanner.get_or_init(|| scanner))
    }

    /// On a full disk `work` may be run again after a rollback.
    pub fn write<T>(&self, write: Write, work: impl Fn(Sql<'_>) -> SqlResult<T>) -> Result<T> {
        self.database.read(|connection| {
            let commit = || {
                self.room
                    .commit(connection, write, |_| work(Sql::on(connection)))
            };
            if write == Write::Remove {
                return commit();
            }
            self.check_in_place()?;
            let result = commit()?;
            self.check_in_place()?;
            Ok(result)
        })
    }

    /// Fails if the directory has been deleted, moved or replaced since it was opened.
    pub fn check_in_place(&self) -> Result<()> {
        self.database.check_in_place()
    }

    /// Has SQLite check every page and index.
    pub fn check_structure(&self) -> Result<()> {
        self.database.read(sqlite::check_structure)
    }

    /// Gives the space of what was removed back to the file system.
    pub fn shrink(&self) -> Result<()> {
        self.database
            .read(|connection| self.room.shrink(connection))
    }

    /// Locks a file of the directory, unless another holder has it.
    pub fn try_lock(&self, name: &str) -> Result<Option<File>> {
        let path = self.path.join(name);
        // Once the directory is gone, what this process has open is the last copy of the held
        // messages.
        let file = if name == OUTBOX_LOCK_FILE && self.check_in_place().is_err() {
            self.outbox_lock.try_clone()
        } else {
            files::open_private(&path)
        };
        file.and_then(files::try_lock_file).map_err(|cause| {
            error!(Store, "cannot lock {}: {cause}", path.display()).caused_by(cause)
        })
    }
}
