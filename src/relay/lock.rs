//! The database's own lock, which makes one relay of a table the active one.
//!
//! The lock belongs to a session that does nothing else, and ends with it. The server ends that
//! session after [`SERVER_PATIENCE`] of silence. The relay gives the lock up after the shorter
//! [`LEASE`], so it has stopped before another can start, even if the connection is half open.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::check::pooled;
use super::session::{Answer, Session, silent_for};
use super::table::Table;
use crate::database::DatabaseFaultKind;

const SERVER_PATIENCE: Duration = Duration::from_secs(4);
/// How long the lock is trusted after a statement was sent that the server then answered.
const LEASE: Duration = Duration::from_millis(3500);
/// How often a standby tries the lock, and the active relay renews its lease.
const INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Lock<'a> {
    table: &'a Table,
    session: Session,
    session_id: Option<i64>,
    /// The number that every relay of this table locks.
    number: i64,
    lease_ends: Instant,
}

/// Has the server end the lock's session when it goes silent. A server that is too old cannot.
pub(super) async fn prepare(table: &Table, session: &mut Session) -> Answer<()> {
    let setting = table.sql.end_when_silent(SERVER_PATIENCE);
    match session.execute(&setting).await {
        Ok(_) => Ok(()),
        Err(fault) if fault.kind == DatabaseFaultKind::Unreachable => Err(fault),
        Err(fault) => Err(fault.kind.because(format!(
            "{fault}; the relay needs PostgreSQL 14, MySQL 8.0.13, MariaDB 10.2 or a later version"
        ))),
    }
}

impl<'a> Lock<'a> {
    /// The session must have been through [`prepare`].
    pub async fn new(table: &'a Table, full_name: &str, mut session: Session) -> Answer<Lock<'a>> {
        let lease_ends = Instant::now() + LEASE;
        let session_id = session.number(table.sql.session_id()).await?;
        let hash = xxhash_rust::xxh3::xxh3_64(format!("avropub relay {full_name}").as_bytes());
        Ok(Lock {
            table,
            session,
            session_id,
            number: (hash >> 1) as i64,
            lease_ends,
        })
    }

    /// Returns whether this relay has the lock now.
    pub async fn try_take(&mut self) -> Answer<bool> {
        let sql = self.table.sql.try_lock(self.number);
        if self.ask(&sql).await? != Some(1) {
            return Ok(false);
        }
        if let Some(listen) = self.table.sql.listen(&self.table.name) {
            self.ask(&listen).await?;
        }
        Ok(true)
    }

    pub async fn wait_and_take(&mut self) -> Answer<()> {
        while !self.try_take().await? {
            sleep(INTERVAL).await;
        }
        Ok(())
    }

    /// Keeps the lock, and passes notifications of new rows on. It ends when the lock may be lost.
    pub async fn keep(&mut self, new_rows: &Notify) -> Answer<Infallible> {
        let mut renewal = Instant::now() + INTERVAL;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(renewal) => {
                    if self.ask(self.table.sql.session_id()).await? != self.session_id {
                        return Err(pooled());
                    }
                    renewal = Instant::now() + INTERVAL;
                }
                notified = self.session.notified() => {
                    notified?;
                    new_rows.notify_one();
                }
            }
        }
    }

    /// Runs a statement within the lease, and renews that.
    async fn ask(&mut self, sql: &str) -> Answer<Option<i64>> {
        let asked = Instant::now();
        let answer = timeout_at(self.lease_ends, self.session.number(sql)).await;
        let number = answer.map_err(|_| silent_for(LEASE))??;
        self.lease_ends = asked + LEASE;
        Ok(number)
    }
}
