//! Who is subscribed to the local bus, and what happens when a subscriber's process dies.
//!
//! A subscription holds a file lock, which the system releases however its process ends.

use std::fs::File;
use std::path::PathBuf;

use rusqlite::{Connection, Transaction};

use super::LocalBus;
use crate::error::{Result, error};
use crate::support::files;
use crate::support::sqlite::Database;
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

impl LocalBus {
    fn lock_path(&self, id: i64) -> PathBuf {
        self.state_dir
            .join("subscriptions")
            .join(format!("{id}.lock"))
    }

    /// A shared lock, so that two who ask at once do not take each other for the owner.
    pub(super) fn is_alive(&self, id: i64) -> bool {
        match File::open(self.lock_path(id)) {
            Ok(file) => file.try_lock_shared().is_err(),
            Err(cause) => cause.kind() != std::io::ErrorKind::NotFound,
        }
    }

    /// The subscription lives as long as the file that is returned with its id.
    pub(super) fn begin(&self, transaction: &Transaction<'_>, queue: &str) -> Result<(i64, File)> {
        let sql = "INSERT INTO subscriptions (queue, pid, time) VALUES (?, ?, ?) RETURNING id";
        let id = transaction.query_row(
            sql,
            (queue, std::process::id(), Moment::now_micros()),
            |row| row.get(0),
        )?;
        let path = self.lock_path(id);
        let lock = files::create_private_dir(&self.state_dir.join("subscriptions"))
            .and_then(|()| files::try_lock(&path));
        Ok((
            id,
            lock.ok()
                .flatten()
                .ok_or_else(|| error!(Store, "cannot lock {}", path.display()))?,
        ))
    }

    /// Gives back what it had taken, and deletes its temporary queue.
    pub(super) fn end(&self, transaction: &Transaction<'_>, id: i64) -> Result<()> {
        for sql in [
            "DELETE FROM messages WHERE queue IN (SELECT id FROM queues WHERE owner = ?1)",
            "DELETE FROM queues WHERE owner = ?1",
            "UPDATE messages SET taken_by = 0, redelivered = 1 WHERE queue IN (SELECT id FROM queues) AND taken_by = ?1",
            "DELETE FROM subscriptions WHERE id = ?1",
        ] {
            transaction.execute(sql, [id])?;
        }
        let _ = std::fs::remove_file(self.lock_path(id));
        Ok(())
    }

    pub(super) fn list(&self, connection: &Connection) -> Result<Vec<SubscriptionInfo>> {
        let mut statement = connection.prepare_cached(
            "SELECT id, queue, pid, time,
                 (SELECT count(*) FROM messages WHERE queue IN (SELECT id FROM queues) AND taken_by = subscriptions.id)
             FROM subscriptions ORDER BY id",
        )?;
        let rows = statement.query_map([], |row| {
            let (id, since) = (row.get(0)?, Moment::millisecond_text(row.get(3)?));
            Ok(SubscriptionInfo {
                id,
                queue: row.get(1)?,
                pid: row.get(2)?,
                since,
                alive: self.is_alive(id),
                unacked: row.get(4)?,
            })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Ends the dead subscriptions of one queue, or of all. It writes only if there are any.
    pub(super) fn reap(&self, database: &Database, queue: Option<&str>) -> Result<usize> {
        let mut dead = database.read(|connection| self.list(connection))?;
        dead.retain(|subscription| {
            !subscription.alive && queue.is_none_or(|queue| queue == subscription.queue)
        });
        if !dead.is_empty() {
            database.write(|transaction| {
                dead.iter()
                    .try_for_each(|subscription| self.end(transaction, subscription.id))
            })?;
        }
        Ok(dead.len())
    }
}
