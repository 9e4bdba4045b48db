//! The rows of an SQL query, as typed records.
//!
//! The query has a thread and a runtime of its own, so it works from any caller, and ending the
//! runtime closes its socket without reading the rest of the result. That thread waits whenever the
//! reader is a chunk behind, and TCP then makes the server wait.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "mysql")]
mod mysql_origins;
#[cfg(feature = "mysql")]
mod mysql_values;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres")]
mod postgres_numeric;
#[cfg(feature = "postgres")]
mod postgres_values;
mod supply;

use super::source::Input;
use super::typed::{Background, Flow, Outlet, RowWriter, Rows};
use crate::database::{DatabaseUrl, Dialect};
use crate::error::{Result, error};
use supply::{Supply, abandoned};

impl Input {
    /// The rows of one SQL statement, with a key for each column. Values keep their types.
    ///
    /// It connects when its turn comes, and reads in a read-only transaction, no faster than the
    /// records are sent. Like a pipe, it cannot be resumed.
    ///
    /// ```no_run
    /// # async fn backfill(publisher: avropub::Publisher) -> avropub::Result<()> {
    /// let url = "postgres://app@db/lims".parse()?;
    /// let rows = avropub::Input::query(&url, "SELECT * FROM volumes ORDER BY recorded_at");
    /// let summary = publisher.run("volume_tracking", vec![rows]).finish().await;
    /// # Ok(())
    /// # }
    /// ```
    pub fn query(url: &DatabaseUrl, sql: &str) -> Input {
        let query = Query {
            url: url.clone(),
            sql: sql.to_owned(),
        };
        let rows = QueryRows {
            query,
            running: None,
        };
        Input::rows("the query", rows)
    }
}

#[derive(Clone)]
struct Query {
    url: DatabaseUrl,
    sql: String,
}

/// A query that starts only when its columns are asked for.
struct QueryRows {
    query: Query,
    running: Option<Background>,
}

impl Rows for QueryRows {
    fn columns(&mut self) -> Result<Vec<String>> {
        let query = self.query.clone();
        let running = Background::start(move |outlet| query.run(outlet))?;
        self.running.insert(running).columns()
    }

    fn read(&mut self, out: &mut RowWriter) -> Result<Flow> {
        self.running.as_mut().ok_or_else(abandoned)?.read(out)
    }
}

impl Query {
    fn run(&self, outlet: &Outlet) -> Result<Flow> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|cause| error!(Input, "cannot start it: {cause}").caused_by(cause))?;
        let supply = Supply::new(outlet);
        let ended = runtime.block_on(async {
            tokio::select! {
                ended = self.read(&supply) => ended,
                cause = supply.watch_reader() => Err(cause),
            }
        });
        // A lookup of the host may still be under way.
        runtime.shutdown_background();
        ended.map_err(|cause| supply.with_progress(cause))?;
        Ok(Flow::Ended)
    }

    /// It succeeds only if the server has said that the result is complete.
    async fn read(&self, supply: &Supply<'_>) -> Result<()> {
        match self.url.dialect() {
            #[cfg(feature = "postgres")]
            Dialect::Postgres => postgres::read(&self.url, &self.sql, supply).await,
            #[cfg(not(feature = "postgres"))]
            Dialect::Postgres => Err(Dialect::Postgres.not_built()),
            #[cfg(feature = "mysql")]
            Dialect::Mysql => mysql::read(&self.url, &self.sql, supply).await,
            #[cfg(not(feature = "mysql"))]
            Dialect::Mysql => Err(Dialect::Mysql.not_built()),
        }
    }
}
