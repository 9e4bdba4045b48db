//! One connection to the application's database, whichever kind it is.
//!
//! Every statement commits by itself, so a session never has a transaction open.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::database::{DatabaseFault, DatabaseFaultKind, DatabaseUrl, Dialect};

/// After this long with no answer, a connection is taken to be dead.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// What the database answers, or why it does not.
pub(super) type Answer<T> = Result<T, DatabaseFault>;

/// The cells of one row of a result.
pub(super) trait Cells {
    /// `None` for null.
    fn number(&self, column: usize) -> Option<i64>;

    /// Text or bytes. Null is empty.
    fn bytes(&self, column: usize) -> &[u8];

    fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.bytes(column)).into_owned()
    }
}

type EachRow<'a> = &'a mut (dyn FnMut(&dyn Cells) + Send);

/// What the relay needs of a driver.
trait Driver: Send {
    fn query<'a>(&'a mut self, sql: &'a str, each: EachRow<'a>) -> BoxFuture<'a, Answer<()>>;

    fn execute<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Answer<u64>>;

    fn notified(&mut self) -> BoxFuture<'_, Answer<()>> {
        Box::pin(std::future::pending())
    }
}

/// It must not be used again after a statement has been cancelled or has timed out.
pub(super) struct Session(Box<dyn Driver>);

impl Session {
    pub async fn open(url: &DatabaseUrl) -> Answer<Session> {
        let driver = match url.dialect() {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => postgres::open(url).await,
            #[cfg(not(feature = "postgres"))]
            Dialect::Postgres => Err(not_built(url)),
            #[cfg(feature = "mysql")]
            Dialect::Mysql => mysql::open(url).await,
            #[cfg(not(feature = "mysql"))]
            Dialect::Mysql => Err(not_built(url)),
        };
        driver.map(Session)
    }

    /// Calls `each` with every row as it arrives.
    pub async fn query(
        &mut self,
        sql: &str,
        mut each: impl FnMut(&dyn Cells) + Send,
    ) -> Answer<()> {
        in_time(self.0.query(sql, &mut each)).await
    }

    /// The first cell of a result that has at most one row.
    pub async fn number(&mut self, sql: &str) -> Answer<Option<i64>> {
        let mut number = None;
        self.query(sql, |row| number = row.number(0)).await?;
        Ok(number)
    }

    /// Returns how many rows the statement changed.
    pub async fn execute(&mut self, sql: &str) -> Answer<u64> {
        in_time(self.0.execute(sql)).await
    }

    /// Waits for a notification. Cancelling it loses none, and leaves the session usable.
    pub async fn notified(&mut self) -> Answer<()> {
        self.0.notified().await
    }
}

async fn in_time<T>(statement: impl Future<Output = Answer<T>>) -> Answer<T> {
    match tokio::time::timeout(STATEMENT_TIMEOUT, statement).await {
        Ok(answer) => answer,
        Err(_) => Err(silent_for(STATEMENT_TIMEOUT)),
    }
}

pub(super) fn silent_for(time: Duration) -> DatabaseFault {
    let seconds = time.as_secs_f64();
    DatabaseFaultKind::Unreachable.because(format!("the database has not answered for {seconds} s"))
}

#[cfg(not(all(feature = "postgres", feature = "mysql")))]
fn not_built(url: &DatabaseUrl) -> DatabaseFault {
    DatabaseFaultKind::Other.because(url.dialect().not_built().to_string())
}
