//! The store in a PostgreSQL database, which any number of processes may share.
//!
//! Writers take turns, as they do in SQLite. So every rule of the store sees one change at a time,
//! and a row with a lower id is never committed after one with a higher id.

mod batches;
mod format;
mod keeper;
mod lease;
mod queries;
mod session;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use keeper::State;
pub(super) use lease::AdvisoryLock;
use lease::Lease;
use queries::Queries;
use session::Session;

use super::backend::Line;
use super::checksum;
use super::sql::{Sql, SqlResult};
use crate::database::{DatabaseFault, DatabaseUrl};
use crate::error::{Error, Result, error};
use crate::support::runtime;

/// It is not `avropub`, which a user of that name would have first on its search path.
const SCHEMA: &str = "avropub_state";

/// How long opening the store waits to learn whether the database is up.
const OPENING_WAIT: Duration = Duration::from_secs(3);

pub(super) struct Postgres {
    /// It serves the sockets and the heartbeat, so that a busy application keeps its locks.
    runtime: Handle,
    state: watch::Receiver<State>,
    keeper: JoinHandle<()>,
}

/// The key of an advisory lock. Keys are shared with whatever else uses the database.
pub(super) fn lock_key(kind: &str, name: &str) -> i64 {
    checksum::of(&[SCHEMA.as_bytes(), kind.as_bytes(), name.as_bytes()])
}

fn store_error(fault: DatabaseFault) -> Error {
    error!(Store, "state_url: {fault}").caused_by(fault)
}

/// Whether the store's tables are there. It fails if they are not and cannot be created.
pub(super) async fn has_tables(url: &DatabaseUrl) -> Result<bool> {
    let (_never_ends, ended) = watch::channel(());
    let examine = async {
        let session = Session::open(url, Duration::from_secs(30), ended).await?;
        format::examine(&session).await
    };
    examine.await.map_err(store_error)
}

impl Postgres {
    /// Connects, and creates or upgrades the tables. A database that cannot be reached is no error:
    /// it is tried for as long as this value lives.
    pub async fn open(url: &DatabaseUrl) -> Result<Postgres> {
        let runtime = runtime::for_sockets()
            .map_err(|cause| error!(Store, "cannot start a thread: {cause}").caused_by(cause))?;
        let (report, state) = watch::channel(State::Connecting);
        let postgres = Postgres {
            keeper: runtime.spawn(keeper::keep(url.clone(), report)),
            runtime,
            state,
        };
        // It counts as down for now if this takes too long.
        let _ = tokio::time::timeout(OPENING_WAIT, postgres.first_attempt()).await;
        if let State::Refused(refusal) = &*postgres.state.borrow() {
            return Err(refusal.clone());
        }
        Ok(postgres)
    }

    /// Waits until the first attempt to connect has ended, one way or the other.
    async fn first_attempt(&self) {
        let mut state = self.state.clone();
        // The keeper lives as long as this value, so the wait cannot fail.
        let _ = state
            .wait_for(|state| !matches!(state, State::Connecting))
            .await;
    }

    /// It fails at once while the database is down, so that an outage keeps nobody waiting.
    fn lease(&self) -> Result<Arc<Lease>> {
        match &*self.state.borrow() {
            State::Up(lease) => Ok(Arc::clone(lease)),
            State::Connecting => Err(error!(
                Store,
                "state_url: the database has not answered yet"
            )),
            State::Down(cause) | State::Refused(cause) => Err(cause.clone()),
        }
    }

    /// Why the database cannot be used now, if it cannot.
    pub fn outage(&self) -> Option<Error> {
        self.lease().err()
    }

    /// Runs `work` on a line's connection. It blocks.
    pub fn read<T>(&self, line: Line, work: impl FnOnce(Sql<'_>) -> SqlResult<T>) -> Result<T> {
        self.on(line, |queries| work(Sql::on(queries)))
    }

    /// Runs `work` in one transaction, in its turn among the line's writers in all processes. It
    /// blocks.
    pub fn write<T>(&self, line: Line, work: impl FnOnce(Sql<'_>) -> SqlResult<T>) -> Result<T> {
        let turn = match line {
            Line::History => lock_key("turn", "history"),
            _ => format::write_turn(),
        };
        self.on(line, |queries| {
            format::check(queries.begin(turn)?)?;
            let result = work(Sql::on(queries))?;
            queries.commit()?;
            Ok(result)
        })
    }

    fn on<T>(&self, line: Line, work: impl FnOnce(&Queries<'_>) -> SqlResult<T>) -> Result<T> {
        if line != Line::Watch {
            self.runtime.block_on(self.first_attempt());
        }
        let result = self.lease()?.on(line, &self.runtime, |session| {
            work(&Queries::new(session, &self.runtime))
        });
        result.map_err(|cause| cause.in_place("state_url"))
    }

    /// Takes a lock, unless another holder has it, in this process or in another.
    pub async fn try_lock(&self, key: i64) -> Result<Option<AdvisoryLock>> {
        self.first_attempt().await;
        // The task goes on if this future is dropped, and then gives the lock back.
        let locking = self.runtime.spawn(self.lease()?.try_lock(key));
        match locking.await {
            Ok(locked) => locked.map_err(|cause| cause.in_place("state_url")),
            Err(cause) => Err(error!(Store, "{cause}").caused_by(cause)),
        }
    }

    /// The same, for code that may block.
    pub fn try_lock_blocking(&self, key: i64) -> Result<Option<AdvisoryLock>> {
        self.runtime.block_on(self.try_lock(key))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}
