//! Runs the store's queries on PostgreSQL, for code that blocks.

use std::error::Error;
use std::ops::ControlFlow;
use std::pin::pin;

use futures_util::TryStreamExt;
use futures_util::future::{OptionFuture, join};
use tokio::runtime::Handle;
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{RowStream, Statement};

use super::batches::{Pipeline, Unnest};
use super::format::VERSION_QUERY;
use super::session::{Session, translate};
use crate::database::DatabaseFault;
use crate::limits;
use crate::store::sql::{
    Batch, Cell, Cells, Column, Connection, Dialect, Insert, Param, Row, Sql, SqlResult, Visit,
};

/// The most rows that a scan asks for at a time.
const MOST_ROWS: usize = 1000;
/// A scan asks for at most this many times the rows that it last got, as later ones may be larger.
const GROWTH: usize = 32;
/// A scan that has taken this many bytes is more than a page, so it asks for rows before it needs
/// them. The server then finds the next rows while this process looks at the last.
const READ_AHEAD_AFTER: usize = 2 * limits::MIB;

/// The answer to one `FETCH`.
struct Fetch {
    wanted: usize,
    rows: RowStream,
}

/// How much of it has been looked at.
#[derive(Default)]
struct Visited {
    rows: usize,
    bytes: usize,
}

pub(super) struct Queries<'a> {
    pub session: &'a Session,
    pub runtime: &'a Handle,
    is_in_transaction: std::cell::Cell<bool>,
}

pub(super) fn value_of<'a>(param: &'a Param<'_>) -> &'a (dyn ToSql + Sync) {
    match param {
        Param::Integer(number) => number,
        Param::Text(bytes) | Param::Blob(bytes) => bytes,
        Param::List(list) => list,
    }
}

fn type_of(param: &Param<'_>) -> Type {
    match param {
        Param::Integer(_) => Type::INT8,
        Param::Text(_) | Param::Blob(_) => Type::BYTEA,
        Param::List(_) => Type::INT8_ARRAY,
    }
}

impl<'a> Queries<'a> {
    pub fn new(session: &'a Session, runtime: &'a Handle) -> Queries<'a> {
        Queries {
            session,
            runtime,
            is_in_transaction: false.into(),
        }
    }

    /// Begins a transaction once it has the lock with the key `turn`. Returns the version of the
    /// tables' format.
    pub fn begin(&self, turn: i64) -> SqlResult<usize> {
        self.is_in_transaction.set(true);
        let begin = format!("BEGIN; SELECT pg_advisory_xact_lock({turn}); {VERSION_QUERY}");
        let version = self.runtime.block_on(self.session.integer(&begin))?;
        Ok(version.unwrap_or_default() as usize)
    }

    pub fn commit(&self) -> SqlResult<()> {
        // A plain COMMIT after a failed statement would roll back and report no error.
        Ok(self
            .runtime
            .block_on(self.session.run("SELECT 1; COMMIT"))?)
    }

    pub fn prepare(&self, query: &str, params: &[Param<'_>]) -> SqlResult<Statement> {
        let types: Vec<Type> = params.iter().map(type_of).collect();
        Ok(self.runtime.block_on(self.session.prepare(query, &types))?)
    }

    /// Blocks until the server has answered.
    pub fn wait<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> SqlResult<T> {
        Ok(self.runtime.block_on(self.session.answer(request))?)
    }

    /// Gives the cursor's rows to `visit`, about 1 MiB at a time.
    async fn read_cursor(&self, visit: &mut Visit<'_>) -> SqlResult<()> {
        let mut wanted = 1;
        let mut taken_bytes = 0;
        let mut fetch = self.fetch_rows(wanted).await?;
        loop {
            let ahead = (taken_bytes >= READ_AHEAD_AFTER).then(|| self.fetch_rows(wanted));
            let visiting = self.visit_rows(fetch, visit);
            let (ahead, visited) = join(OptionFuture::from(ahead), visiting).await;
            let ControlFlow::Continue(visited) = visited? else {
                return Ok(());
            };
            taken_bytes += visited.bytes;
            let fitting = limits::MIB * visited.rows / visited.bytes.max(1);
            wanted = fitting.clamp(1, MOST_ROWS.min(visited.rows * GROWTH));
            fetch = match ahead {
                Some(fetch) => fetch?,
                None => self.fetch_rows(wanted).await?,
            };
        }
    }

    async fn fetch_rows(&self, wanted: usize) -> SqlResult<Fetch> {
        let statement = format!("FETCH {wanted} FROM scan");
        let no_params: [(i64, Type); 0] = [];
        let fetching = self.session.client().query_typed_raw(&statement, no_params);
        let rows = self.session.answer(fetching).await?;
        Ok(Fetch { wanted, rows })
    }

    /// Breaks off when `visit` does, and at the cursor's end.
    async fn visit_rows(
        &self,
        fetch: Fetch,
        visit: &mut Visit<'_>,
    ) -> SqlResult<ControlFlow<(), Visited>> {
        let mut rows = pin!(fetch.rows);
        let mut visited = Visited::default();
        while let Some(row) = self.session.answer(rows.try_next()).await? {
            visited.rows += 1;
            visited.bytes += row.raw_size_bytes();
            if visit(&Row(&row))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if visited.rows < fetch.wanted {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(visited))
    }
}

impl Connection for Queries<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn run(&self, statement: &str, params: &[Param<'_>]) -> SqlResult<u64> {
        let statement = self.prepare(statement, params)?;
        let values = params.iter().map(value_of);
        self.wait(self.session.client().execute_raw(&statement, values))
    }

    fn fetch(&self, query: &str, params: &[Param<'_>], visit: &mut Visit<'_>) -> SqlResult<()> {
        let statement = self.prepare(query, params)?;
        let values: Vec<_> = params.iter().map(value_of).collect();
        for row in self.wait(self.session.client().query(&statement, &values))? {
            if visit(&Row(&row))? == ControlFlow::Break(()) {
                break;
            }
        }
        Ok(())
    }

    fn scan(&self, query: &str, params: &[Param<'_>], visit: &mut Visit<'_>) -> SqlResult<()> {
        let client = self.session.client();
        let needs_transaction = !self.is_in_transaction.get();
        if needs_transaction {
            self.wait(client.batch_execute("BEGIN READ ONLY"))?;
        }
        let declare = format!("DECLARE scan NO SCROLL CURSOR FOR {}", translate(query));
        let values: Vec<_> = params
            .iter()
            .map(|param| (value_of(param), type_of(param)))
            .collect();
        self.wait(client.query_typed(&declare, &values))?;
        self.runtime.block_on(self.read_cursor(visit))?;
        let end = if needs_transaction {
            "COMMIT"
        } else {
            "CLOSE scan"
        };
        self.wait(client.batch_execute(end))
    }

    fn batch(&self, statement: &str) -> SqlResult<Box<dyn Batch + '_>> {
        Ok(Box::new(Pipeline::new(self, statement)))
    }

    fn insert(&self, table: &str, columns: &[&str]) -> SqlResult<Box<dyn Insert + '_>> {
        Ok(Box::new(Unnest::new(self, table, columns)))
    }

    fn last_id(&self, table: &str) -> SqlResult<i64> {
        let query = format!("SELECT last_value FROM {table}_id_seq WHERE is_called");
        Ok(Sql::on(self).integer(&query, &[])?.unwrap_or_default())
    }
}

impl Cells for tokio_postgres::Row {
    fn cell(&self, column: Column<'_>) -> SqlResult<Cell<'_>> {
        let cell = match column {
            Column::At(position) => self.try_get(position),
            Column::Named(name) => self.try_get(name),
        };
        Ok(cell.map_err(DatabaseFault::from)?)
    }
}

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Cell<'a>, Box<dyn Error + Sync + Send>> {
        Ok(match *kind {
            Type::INT8 => Cell::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Cell::Integer(i32::from_sql(kind, raw)?.into()),
            Type::BOOL => Cell::Integer(bool::from_sql(kind, raw)?.into()),
            _ => Cell::Bytes(raw),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Cell<'a>, Box<dyn Error + Sync + Send>> {
        Ok(Cell::Null)
    }

    fn accepts(kind: &Type) -> bool {
        matches!(
            *kind,
            Type::INT8 | Type::INT4 | Type::BOOL | Type::BYTEA | Type::TEXT
        )
    }
}
