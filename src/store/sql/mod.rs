//! Runs the store's queries on SQLite and on PostgreSQL alike, so that each is written once.
//!
//! A query is written in the SQL that both understand, with these conventions:
//!
//! - Parameters are numbered: `?1`, `?2`. A `?` means nothing else, even in quotes.
//! - `id IN ?1` asks whether an integer is in a list that is given as one parameter.
//! - A column holds integers or bytes. A flag is an integer, so a condition says `finished != 0`.
//!   PostgreSQL keeps text as `bytea`, because its `text` cannot hold a NUL.
//! - `instr(text, part) > 0` searches. PostgreSQL's schema defines that function.
//! - `ON CONFLICT` names its columns, and its `SET` says `excluded.` or the table's name.
//!
//! [`Sql::pick`] is for the rest.

mod params;
mod row;
mod sqlite;

use std::ops::ControlFlow;

pub(super) use params::{IntoParam, Param, params};
pub(super) use row::{Cell, Cells, Column, Row};

use crate::limits;
pub(super) use crate::support::sqlite::SqlResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Sqlite,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Postgres,
}

/// Takes a row, and says whether it wants the next.
pub(super) type Visit<'a> = dyn FnMut(&Row<'_>) -> SqlResult<ControlFlow<()>> + 'a;

/// A connection to one kind of database. [`Sql`] says what each method does.
pub(super) trait Connection {
    fn dialect(&self) -> Dialect;
    fn run(&self, statement: &str, params: &[Param<'_>]) -> SqlResult<u64>;
    fn fetch(&self, query: &str, params: &[Param<'_>], visit: &mut Visit<'_>) -> SqlResult<()>;
    fn scan(&self, query: &str, params: &[Param<'_>], visit: &mut Visit<'_>) -> SqlResult<()>;
    fn batch(&self, statement: &str) -> SqlResult<Box<dyn Batch + '_>>;
    fn insert(&self, table: &str, columns: &[&str]) -> SqlResult<Box<dyn Insert + '_>>;
    fn last_id(&self, table: &str) -> SqlResult<i64>;
}

/// One statement that is run many times, in order.
pub(super) trait Batch {
    fn add(&mut self, params: &[Param<'_>]) -> SqlResult<()>;

    /// Until this returns, any of the runs may still be to come.
    fn finish(self: Box<Self>) -> SqlResult<()>;
}

/// New rows of a table whose `id` the database gives.
pub(super) trait Insert {
    fn add(&mut self, values: &[Param<'_>]) -> SqlResult<()>;

    /// Returns the rows' ids, which rise in the order in which they were added.
    fn finish(self: Box<Self>) -> SqlResult<Vec<i64>>;
}

/// A connection, in a transaction if it is for writing. Every method blocks.
#[derive(Clone, Copy)]
pub(super) struct Sql<'a>(&'a dyn Connection);

impl<'a> Sql<'a> {
    pub fn on(connection: &'a dyn Connection) -> Sql<'a> {
        Sql(connection)
    }

    /// Chooses between two spellings of a piece of SQL.
    pub fn pick<T>(self, sqlite: T, postgres: T) -> T {
        match self.0.dialect() {
            Dialect::Sqlite => sqlite,
            Dialect::Postgres => postgres,
        }
    }

    /// Runs a statement that gives no rows, and returns how many it changed.
    pub fn execute(self, statement: &str, params: &[Param<'_>]) -> SqlResult<u64> {
        self.0.run(statement, params)
    }

    /// Reads all the rows of a query whose result is small.
    pub fn all<T>(
        self,
        query: &str,
        params: &[Param<'_>],
        mut read: impl FnMut(&Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        let mut all = Vec::new();
        self.0.fetch(query, params, &mut |row| {
            all.push(read(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(all)
    }

    /// Reads the row of a query that gives at most one.
    pub fn one<T>(
        self,
        query: &str,
        params: &[Param<'_>],
        read: impl FnMut(&Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Option<T>> {
        Ok(self.all(query, params, read)?.pop())
    }

    /// The integers of a query that gives one column.
    pub fn integers(self, query: &str, params: &[Param<'_>]) -> SqlResult<Vec<i64>> {
        self.all(query, params, |row| row.integer(0))
    }

    /// The integer of a query that gives at most one.
    pub fn integer(self, query: &str, params: &[Param<'_>]) -> SqlResult<Option<i64>> {
        Ok(self.integers(query, params)?.pop())
    }

    /// Goes through a result of any size in constant memory, until `visit` breaks off. The query
    /// needs no `LIMIT`. `visit` must not use this connection.
    pub fn scan(
        self,
        query: &str,
        params: &[Param<'_>],
        mut visit: impl FnMut(&Row<'_>) -> SqlResult<ControlFlow<()>>,
    ) -> SqlResult<()> {
        self.0.scan(query, params, &mut visit)
    }

    /// Scans until it has `limit` rows, or rows that take 1 MiB by the measure of `size`.
    pub fn page<T>(
        self,
        query: &str,
        params: &[Param<'_>],
        limit: usize,
        mut read: impl FnMut(&Row<'_>) -> SqlResult<T>,
        size: impl Fn(&T) -> usize,
    ) -> SqlResult<Vec<T>> {
        let mut page = Vec::new();
        if limit == 0 {
            return Ok(page);
        }
        let mut bytes = 0;
        self.scan(query, params, |row| {
            let item = read(row)?;
            bytes += size(&item);
            page.push(item);
            if page.len() == limit || bytes >= limits::MIB {
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(page)
    }

    /// Prepares to run a statement many times, without a round trip for each.
    pub fn batch(self, statement: &str) -> SqlResult<Box<dyn Batch + 'a>> {
        self.0.batch(statement)
    }

    /// Prepares to add rows to a table, which is several times faster than a batch.
    pub fn insert(self, table: &str, columns: &[&str]) -> SqlResult<Box<dyn Insert + 'a>> {
        self.0.insert(table, columns)
    }

    /// The id of the row of a small table that has these values. It is added if there is none.
    pub fn find_or_add(
        self,
        table: &str,
        columns: &[&str],
        values: &[Param<'_>],
    ) -> SqlResult<i64> {
        let names = columns.join(", ");
        let places = placeholders(columns.len());
        let find = format!("SELECT id FROM {table} WHERE ({names}) = ({places}) LIMIT 1");
        if let Some(id) = self.integer(&find, values)? {
            return Ok(id);
        }
        let add = format!("INSERT INTO {table} ({names}) VALUES ({places}) RETURNING id");
        Ok(self.integer(&add, values)?.unwrap_or_default())
    }

    /// The highest id that a table has given out, or 0. Later rows get higher ones.
    pub fn last_id(self, table: &str) -> SqlResult<i64> {
        self.0.last_id(table)
    }
}

/// The parameters from the first to the `count`th, as in `?1, ?2, ?3`.
pub(super) fn placeholders(count: usize) -> String {
    let each: Vec<String> = (1..=count).map(|number| format!("?{number}")).collect();
    each.join(", ")
}

/// Replaces each `IN ?N` of a query with `before`, `?N` and `after`.
pub(super) fn spell_lists(query: &str, before: &str, after: &str) -> String {
    let mut parts = query.split(" IN ?");
    let mut spelled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|next: char| next.is_ascii_digit());
        let number = &part[..part.len() - rest.len()];
        spelled.extend([" ", before, "?", number, after, rest]);
    }
    spelled
}
