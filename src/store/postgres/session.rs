//! One connection to the store's database, on which no wait is without end.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::SCHEMA;
use crate::database::postgres::Connection;
use crate::database::{DatabaseFault, DatabaseFaultKind, DatabaseUrl};
use crate::error::error;
use crate::store::sql::spell_lists;
use crate::support::sqlite::SqlError;

/// What the store relies on, whatever the defaults of the server, the database or the user.
///
/// - A commit is flushed, on synchronous standbys too. Only `remote_apply` asks for more.
/// - A statement sees all that was committed before it, such as by the writer that it waited for.
/// - A process that vanishes in mid-transaction holds up the others for at most 5 s.
/// - Queries walk indexes, as they do in SQLite. An outbox goes from empty to millions of rows
///   between two updates of its statistics, so a plan that suits those would soon be a bad one.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') != 'remote_apply';
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '5s';
    SET lock_timeout = '15s';
    SET statement_timeout = 0;
    SET idle_session_timeout = 0;
    SET tcp_keepalives_idle = 15;
    SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '30s';
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off";

/// It is the first with `idle_session_timeout`, which frees the locks of a vanished process.
const OLDEST_VERSION: i64 = 14;
const MOST_STATEMENTS: usize = 100;

pub(super) struct Session {
    connection: Connection,
    /// How long one answer may take.
    pub patience: Duration,
    ended: watch::Receiver<()>,
    /// By their queries as the store writes them.
    statements: Mutex<HashMap<String, Statement>>,
}

impl From<DatabaseFault> for SqlError {
    fn from(fault: DatabaseFault) -> SqlError {
        error!(Store, "{fault}").caused_by(fault).into()
    }
}

/// A query of the store's in PostgreSQL's spelling.
pub(super) fn translate(query: &str) -> String {
    spell_lists(query, "= ANY(", ")").replace('?', "$")
}

/// Waits until the lease has been lost.
async fn end_of(mut ended: watch::Receiver<()>) -> DatabaseFault {
    // Nothing is ever sent, so this returns when the sender is dropped.
    let _ = ended.changed().await;
    DatabaseFaultKind::Unreachable.because("lost the connection to the database")
}

impl Session {
    pub async fn open(
        url: &DatabaseUrl,
        patience: Duration,
        ended: watch::Receiver<()>,
    ) -> Result<Session, DatabaseFault> {
        let connection = tokio::select! {
            connection = Connection::open(url) => connection?,
            fault = end_of(ended.clone()) => return Err(fault),
        };
        let session = Session {
            connection,
            patience,
            ended,
            statements: Mutex::default(),
        };
        session.check_server(url).await?;
        session
            .run(&format!("SET search_path = {SCHEMA}; {SETTINGS}"))
            .await?;
        Ok(session)
    }

    async fn check_server(&self, url: &DatabaseUrl) -> Result<(), DatabaseFault> {
        let query = "SELECT current_setting('server_version_num')::integer / 10000";
        let version = self.integer(query).await?.unwrap_or_default();
        if version < OLDEST_VERSION {
            return Err(DatabaseFaultKind::Other.because(format!(
                "{url} is PostgreSQL {version}, and the store needs {OLDEST_VERSION} or later"
            )));
        }
        // A standby grants locks that the primary knows nothing of. It may yet be promoted.
        let query = "SELECT 1 WHERE current_setting('transaction_read_only') = 'on'";
        if self.integer(query).await?.is_some() {
            let problem = format!("{url} is read-only; name the primary server");
            return Err(DatabaseFaultKind::Unreachable.because(problem));
        }
        Ok(())
    }

    pub fn client(&self) -> &Client {
        &self.connection.client
    }

    pub fn is_closed(&self) -> bool {
        self.client().is_closed()
    }

    /// Waits until the server or the network has closed the connection.
    pub async fn closed(&self) -> DatabaseFault {
        let mut notifications = self.connection.notifications();
        loop {
            if let Err(fault) = notifications.next().await {
                return fault;
            }
        }
    }

    /// Waits for the server's answer, until patience runs out or the lease is lost.
    pub async fn answer<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, DatabaseFault> {
        tokio::select! {
            biased;
            answer = request => Ok(answer?),
            fault = end_of(self.ended.clone()) => Err(fault),
            () = tokio::time::sleep(self.patience) => {
                let seconds = self.patience.as_secs();
                let problem = format!("the database has not answered for {seconds} s");
                Err(DatabaseFaultKind::Unreachable.because(problem))
            }
        }
    }

    /// Runs statements that have no parameters, in one round trip.
    pub async fn run(&self, statements: &str) -> Result<(), DatabaseFault> {
        self.answer(self.client().batch_execute(statements)).await
    }

    /// The same, and returns the integer of the last row that they give.
    pub async fn integer(&self, statements: &str) -> Result<Option<i64>, DatabaseFault> {
        let mut last = None;
        for message in self.answer(self.client().simple_query(statements)).await? {
            if let SimpleQueryMessage::Row(row) = message {
                last = row.try_get(0)?.and_then(|text| text.parse().ok());
            }
        }
        Ok(last)
    }

    /// Prepares one of the store's queries, once for each connection.
    pub async fn prepare(&self, query: &str, types: &[Type]) -> Result<Statement, DatabaseFault> {
        if let Some(statement) = self.statements().get(query) {
            return Ok(statement.clone());
        }
        let translated = translate(query);
        let statement = self
            .answer(self.client().prepare_typed(&translated, types))
            .await?;
        let mut statements = self.statements();
        if statements.len() == MOST_STATEMENTS {
            statements.clear();
        }
        statements.insert(query.to_owned(), statement.clone());
        Ok(statement)
    }

    fn statements(&self) -> MutexGuard<'_, HashMap<String, Statement>> {
        self.statements
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
