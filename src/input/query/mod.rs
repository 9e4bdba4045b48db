//! The rows of an SQL query, as typed records.
//!
//! The query has a thread and a runtime of its own, so it works from any caller, and ending the
//! runtime closes its socket without reading the rest of the result. That thread waits whenever the
//! reader is a few chunks behind, and TCP then makes the server wait.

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

use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use tokio::sync::watch;

use super::source::Input;
use super::typed::{Flow, RowWriter, Rows};
use crate::database::{DatabaseUrl, Dialect};
use crate::error::{Error, Result, error};
use supply::{Event, Supply};

/// How many chunks may wait for the reader.
const CHUNKS_AHEAD: usize = 4;
/// How long the reader waits for a chunk before it looks whether its run has been stopped.
const PATIENCE: Duration = Duration::from_millis(100);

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

struct QueryRows {
    query: Query,
    running: Option<Running>,
}

/// The reader's end of the query's thread. Dropping it ends that thread.
struct Running {
    events: Receiver<Event>,
    /// Becomes true once the columns have been accepted. The query is not run before that.
    wants_rows: watch::Sender<bool>,
}

impl Rows for QueryRows {
    fn columns(&mut self) -> Result<Vec<String>> {
        let running = self.running.insert(Running::start(self.query.clone())?);
        match running.events.recv() {
            Ok(Event::Columns(names)) => Ok(names),
            Ok(Event::Ended(Err(cause))) => Err(cause),
            Ok(Event::Rows(_) | Event::Ended(Ok(()))) | Err(_) => Err(abandoned()),
        }
    }

    fn read(&mut self, out: &mut RowWriter) -> Result<Flow> {
        let running = self.running.as_ref().ok_or_else(abandoned)?;
        if !*running.wants_rows.borrow() {
            running.wants_rows.send_replace(true);
        }
        match running.events.recv_timeout(PATIENCE) {
            Ok(Event::Rows(rows)) => {
                *out = rows;
                Ok(Flow::More)
            }
            Ok(Event::Ended(ended)) => ended.map(|()| Flow::Ended),
            Err(RecvTimeoutError::Timeout) => Ok(Flow::More),
            Ok(Event::Columns(_)) | Err(RecvTimeoutError::Disconnected) => Err(abandoned()),
        }
    }
}

impl Running {
    fn start(query: Query) -> Result<Running> {
        let (sender, events) = sync_channel(CHUNKS_AHEAD);
        let (wants_rows, wanted) = watch::channel(false);
        let supply = Supply::new(sender, wanted);
        let thread = std::thread::Builder::new().name("avropub-query".into());
        thread
            .spawn(move || {
                let ended = query.run(&supply);
                supply.end(ended);
            })
            .map_err(cannot_start)?;
        Ok(Running { events, wants_rows })
    }
}

impl Query {
    fn run(&self, supply: &Supply) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        let ended = runtime.block_on(async {
            tokio::select! {
                ended = self.read(supply) => ended,
                () = supply.serve_reader() => Err(abandoned()),
            }
        });
        // A lookup of the host may still be under way.
        runtime.shutdown_background();
        ended
    }

    async fn read(&self, supply: &Supply) -> Result<()> {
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

fn cannot_start(cause: std::io::Error) -> Error {
    error!(Input, "cannot start a thread for it: {cause}").caused_by(cause)
}

fn abandoned() -> Error {
    error!(Input, "it was given up before its last row")
}
