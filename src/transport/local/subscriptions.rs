//! Who is subscribed to the local bus, and what happens when a subscriber's process dies.
//!
//! A subscription holds a file lock, which the system releases however its process ends.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use rusqlite::{Connection, Transaction};

use super::LocalBus;
use crate::error::{Result, error};
use crate::support::files;
use crate::support::sqlite::{Database, SqlResult};
use crate::value::Moment;

/// One subscription to the local bus.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct SubscriptionInfo {
    /// Its number.
    pub id: i64,
    /// The queue that it reads.
    pub queue: String,
    /// The process that made it.
    pub pid: u32,
    /// When it began, in RFC 3339.
    pub since: String,
    /// Whether that process is still running it.
    pub alive: bool,
    /// The messages that it has taken and not acknowledged.
    pub unacked: i64,
}

/// A new subscription's number, and the locked file that keeps it alive.
pub(super) struct Lease {
    pub id: i64,
    _lock: File,
}

impl LocalBus {
    fn lock_directory(&self) -> PathBuf {
        self.state_dir.join("subscriptions")
    }

    fn lock_path(&self, id: i64) -> PathBuf {
        self.lock_directory().join(format!("{id}.lock"))
    }

    /// Whether a process still holds a subscription's lock.
    pub(super) fn is_alive(&self, id: i64) -> bool {
        match File::open(self.lock_path(id)) {
            // The lock is shared, so that two who ask at once do not take each other for the owner.
            Ok(file) => file.try_lock_shared().is_err(),
            Err(cause) => cause.kind() != io::ErrorKind::NotFound,
        }
    }

    pub(super) fn add_subscription(
        &self,
        transaction: &Transaction<'_>,
        queue: &str,
    ) -> SqlResult<Lease> {
        let sql = "INSERT INTO subscriptions (queue, pid, time) VALUES (?, ?, ?) RETURNING id";
        let values = (queue, std::process::id(), Moment::now_micros());
        let id = transaction.query_row(sql, values, |row| row.get(0))?;
        let lock = self.lock(id).map_err(|cause| {
            let path = self.lock_path(id);
            error!(Store, "cannot lock {}: {cause}", path.display()).caused_by(cause)
        })?;
        Ok(Lease { id, _lock: lock })
    }

    fn lock(&self, id: i64) -> io::Result<File> {
        files::create_private_dir(&self.lock_directory())?;
        match files::try_lock(&self.lock_path(id))? {
            Some(file) => Ok(file),
            None => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    /// Gives back the messages that a subscription had taken, and deletes its temporary queue.
    pub(super) fn remove_subscription(
        &self,
        transaction: &Transaction<'_>,
        id: i64,
    ) -> SqlResult<()> {
        // Naming every queue lets SQLite use the index, which starts with the queue.
        for sql in [
            "DELETE FROM messages WHERE queue IN (SELECT id FROM queues WHERE owner = ?1)",
            "DELETE FROM queues WHERE owner = ?1",
            "UPDATE messages SET taken_by = 0, redelivered = 1
             WHERE queue IN (SELECT id FROM queues) AND taken_by = ?1",
            "DELETE FROM subscriptions WHERE id = ?1",
        ] {
            transaction.execute(sql, [id])?;
        }
        // Ids are not reused, so a file that stays behind does no harm.
        let _ = std::fs::remove_file(self.lock_path(id));
        Ok(())
    }

    pub(super) fn list_subscriptions(
        &self,
        connection: &Connection,
    ) -> SqlResult<Vec<SubscriptionInfo>> {
        let mut statement = connection.prepare_cached(
            "SELECT id, queue, pid, time,
                 (SELECT count(*) FROM messages
                  WHERE queue IN (SELECT id FROM queues) AND taken_by = subscriptions.id) AS unacked
             FROM subscriptions ORDER BY id",
        )?;
        let mut rows = statement.query([])?;
        let mut subscriptions = Vec::new();
        while let Some(row) = rows.next()? {
            let id = row.get("id")?;
            subscriptions.push(SubscriptionInfo {
                id,
                queue: row.get("queue")?,
                pid: row.get("pid")?,
                since: Moment::millisecond_text(row.get("time")?),
                alive: self.is_alive(id),
                unacked: row.get("unacked")?,
            });
        }
        Ok(subscriptions)
    }

    /// Removes the dead subscriptions of one queue, or with `None` of all, and returns how many. It
    /// takes the write lock only if there are any.
    pub(super) fn remove_dead_subscriptions(
        &self,
        database: &Database,
        queue: Option<&str>,
    ) -> Result<usize> {
        let mut dead = database.read(|connection| self.list_subscriptions(connection))?;
        dead.retain(|subscription| !subscription.alive);
        if let Some(queue) = queue {
            dead.retain(|subscription| subscription.queue == queue);
        }
        if dead.is_empty() {
            return Ok(0);
        }
        database.write(|transaction| {
            for subscription in &dead {
                self.remove_subscription(transaction, subscription.id)?;
            }
            Ok(dead.len())
        })
    }
}
