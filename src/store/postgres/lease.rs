//! One unbroken stretch of contact with the database, with the locks and connections of that time.
//!
//! All of a process's locks are advisory locks of one session. The server ends that session when
//! its socket closes, or when it has heard nothing for [`SERVER_PATIENCE`], as from a machine that
//! has vanished. The process counts its locks as lost sooner than that, so two never act on one.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_postgres::Statement;

use super::format;
use super::session::Session;
use crate::database::{DatabaseFault, DatabaseUrl};
use crate::store::backend::Line;
use crate::store::sql::SqlResult;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// How long a heartbeat or a quick read may take before the database counts as down.
const QUICK: Duration = Duration::from_secs(3);
/// How long the locks are trusted after the sending of a heartbeat that was answered.
const TRUSTED_FOR: Duration = Duration::from_secs(4);
const SERVER_PATIENCE: Duration = Duration::from_secs(6);

pub(super) struct Lease {
    url: DatabaseUrl,
    session: Session,
    try_lock: Statement,
    unlock: Statement,
    trusted_until: Mutex<Instant>,
    /// The keys of the locks that this process has. The server would grant them to it again.
    taken: Mutex<HashSet<i64>>,
    /// Each line's connection, which is opened when it is first needed.
    lines: [Mutex<Option<Arc<Session>>>; Line::COUNT],
    /// It closes when the lease is lost, which ends every wait on its connections.
    ended: watch::Receiver<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How long one answer on a line may take while the heartbeats say that the database is up.
fn patience(line: Line) -> Duration {
    match line {
        Line::Watch => QUICK,
        Line::Main | Line::History => Duration::from_secs(30),
        Line::Scan => Duration::from_secs(300),
    }
}

impl Lease {
    /// Connects, and brings the tables up to date.
    pub async fn take(
        url: &DatabaseUrl,
        ended: watch::Receiver<()>,
    ) -> Result<Lease, DatabaseFault> {
        let mut session = Session::open(url, patience(Line::Main), ended.clone()).await?;
        let millis = SERVER_PATIENCE.as_millis();
        session
            .run(&format!("SET idle_session_timeout = {millis}"))
            .await?;
        format::migrate(&session).await?;
        session.patience = QUICK;

        let began = Instant::now();
        let client = session.client();
        let try_lock = client.prepare("SELECT pg_try_advisory_lock($1)");
        let try_lock = session.answer(try_lock).await?;
        let unlock = client.prepare("SELECT pg_advisory_unlock($1)");
        let unlock = session.answer(unlock).await?;
        Ok(Lease {
            url: url.clone(),
            session,
            try_lock,
            unlock,
            trusted_until: Mutex::new(began + TRUSTED_FOR),
            taken: Mutex::default(),
            lines: Default::default(),
            ended,
        })
    }

    pub async fn renew_until_lost(&self) -> DatabaseFault {
        loop {
            tokio::select! {
                () = tokio::time::sleep(HEARTBEAT_INTERVAL) => {}
                fault = self.session.closed() => return fault,
            }
            let sent = Instant::now();
            if let Err(fault) = self.session.run("SELECT 1").await {
                return fault;
            }
            *locked(&self.trusted_until) = sent + TRUSTED_FOR;
        }
    }

    fn is_trusted(&self) -> bool {
        let has_ended = self.ended.has_changed().is_err() || self.session.is_closed();
        !has_ended && Instant::now() < *locked(&self.trusted_until)
    }

    /// Runs `work` on a line's connection. It blocks. After an error the connection is closed,
    /// which rolls back whatever was begun.
    pub fn on<T>(
        &self,
        line: Line,
        runtime: &Handle,
        work: impl FnOnce(&Session) -> SqlResult<T>,
    ) -> SqlResult<T> {
        let mut slot = locked(&self.lines[line as usize]);
        let session = match slot.take() {
            Some(session) if !session.is_closed() => session,
            _ => {
                let opening = Session::open(&self.url, patience(line), self.ended.clone());
                Arc::new(runtime.block_on(opening)?)
            }
        };
        if line != Line::Watch {
            let result = work(&session)?;
            *slot = Some(session);
            return Ok(result);
        }

        // Quick reads are single statements, so they share their connection without taking turns.
        *slot = Some(Arc::clone(&session));
        drop(slot);
        work(&session).inspect_err(|_| {
            locked(&self.lines[line as usize]).take_if(|open| Arc::ptr_eq(open, &session));
        })
    }

    /// It must run to its end, on the runtime that serves the sockets.
    pub async fn try_lock(self: Arc<Self>, key: i64) -> SqlResult<Option<AdvisoryLock>> {
        if !locked(&self.taken).insert(key) {
            return Ok(None);
        }
        // After an error the server may still grant it, so dropping this gives it back.
        let mut lock = AdvisoryLock {
            lease: Arc::downgrade(&self),
            runtime: Handle::current(),
            key,
            may_be_granted: true,
        };
        let client = self.session.client();
        let answer = self
            .session
            .answer(client.query_one(&self.try_lock, &[&key]))
            .await?;
        lock.may_be_granted = answer.try_get(0).map_err(DatabaseFault::from)?;
        Ok(lock.may_be_granted.then_some(lock))
    }
}

/// A lock that lasts until it is dropped or its lease is lost.
pub(in crate::store) struct AdvisoryLock {
    lease: Weak<Lease>,
    runtime: Handle,
    key: i64,
    may_be_granted: bool,
}

impl AdvisoryLock {
    /// Whether another process may have it by now, or soon.
    pub fn is_lost(&self) -> bool {
        !self.lease.upgrade().is_some_and(|lease| lease.is_trusted())
    }
}

impl Drop for AdvisoryLock {
    fn drop(&mut self) {
        let Some(lease) = self.lease.upgrade() else {
            return;
        };
        let key = self.key;
        // The server counts how often a session has a lock, so this process may take it again
        // before the release has gone out.
        locked(&lease.taken).remove(&key);
        if self.may_be_granted {
            self.runtime.spawn(async move {
                let client = lease.session.client();
                // If this fails then so do the heartbeats, and the lock ends with its session.
                let _ = lease
                    .session
                    .answer(client.execute(&lease.unlock, &[&key]))
                    .await;
            });
        }
    }
}
