//! Runs the store's queries on SQLite.

use std::cell::OnceCell;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, ToSql, params_from_iter};

use super::{
    Batch, Cell, Cells, Column, Connection, Dialect, Insert, Param, Row, SqlResult, Visit,
    placeholders, spell_lists,
};
use crate::support::sqlite::json_list;

fn prepare<'a>(
    connection: &'a rusqlite::Connection,
    query: &str,
) -> SqlResult<CachedStatement<'a>> {
    let query = spell_lists(query, "IN (SELECT value FROM json_each(", "))");
    Ok(connection.prepare_cached(&query)?)
}

impl Connection for rusqlite::Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run(&self, statement: &str, params: &[Param<'_>]) -> SqlResult<u64> {
        Ok(prepare(self, statement)?.execute(params_from_iter(params))? as u64)
    }

    fn fetch(&self, query: &str, params: &[Param<'_>], visit: &mut Visit<'_>) -> SqlResult<()> {
        let mut statement = prepare(self, query)?;
        let mut rows = statement.query(params_from_iter(params))?;
        let names = &OnceCell::new();
        while let Some(row) = rows.next()? {
            if visit(&Row(&NamedRow { row, names }))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn scan(&self, query: &str, params: &[Param<'_>], visit: &mut Visit<'_>) -> SqlResult<()> {
        self.fetch(query, params, visit)
    }

    fn batch(&self, statement: &str) -> SqlResult<Box<dyn Batch + '_>> {
        Ok(Box::new(prepare(self, statement)?))
    }

    fn insert(&self, table: &str, columns: &[&str]) -> SqlResult<Box<dyn Insert + '_>> {
        let statement = format!(
            "INSERT INTO {table} ({}) VALUES ({})",
            columns.join(", "),
            placeholders(columns.len())
        );
        Ok(Box::new(NewRows {
            statement: self.prepare_cached(&statement)?,
            ids: Vec::new(),
        }))
    }

    fn last_id(&self, table: &str) -> SqlResult<i64> {
        let query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = ?";
        let mut statement = self.prepare_cached(query)?;
        Ok(statement.query_row([table], |row| row.get(0))?)
    }
}

impl Batch for CachedStatement<'_> {
    fn add(&mut self, params: &[Param<'_>]) -> SqlResult<()> {
        self.execute(params_from_iter(params))?;
        Ok(())
    }

    fn finish(self: Box<Self>) -> SqlResult<()> {
        Ok(())
    }
}

struct NewRows<'a> {
    statement: CachedStatement<'a>,
    ids: Vec<i64>,
}

impl Insert for NewRows<'_> {
    fn add(&mut self, values: &[Param<'_>]) -> SqlResult<()> {
        let id = self.statement.insert(params_from_iter(values))?;
        self.ids.push(id);
        Ok(())
    }

    fn finish(self: Box<Self>) -> SqlResult<Vec<i64>> {
        Ok(self.ids)
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, assign: Assign<'_>) -> rusqlite::Result<()> {
        let value = match *self {
            Param::Integer(Some(number)) => ValueRef::Integer(number),
            Param::Text(Some(text)) => ValueRef::Text(text),
            Param::Blob(Some(bytes)) => ValueRef::Blob(bytes),
            Param::List(Some(list)) => return json_list(list).to_sql(assign),
            Param::Integer(None) | Param::Text(None) | Param::Blob(None) | Param::List(None) => {
                ValueRef::Null
            }
        };
        value.to_sql(assign)
    }
}

/// rusqlite would ask SQLite for every column's name at each look-up, which takes longer than
/// reading the row.
struct NamedRow<'a> {
    row: &'a rusqlite::Row<'a>,
    /// The rows of one query share them.
    names: &'a OnceCell<Vec<String>>,
}

impl NamedRow<'_> {
    fn position_of(&self, name: &str) -> rusqlite::Result<usize> {
        let names = self.names.get_or_init(|| {
            let names = self.row.as_ref().column_names();
            names.into_iter().map(str::to_owned).collect()
        });
        let position = names.iter().position(|known| known == name);
        position.ok_or_else(|| rusqlite::Error::InvalidColumnName(name.to_owned()))
    }
}

impl Cells for NamedRow<'_> {
    fn cell(&self, column: Column<'_>) -> SqlResult<Cell<'_>> {
        let position = match column {
            Column::At(position) => position,
            Column::Named(name) => self.position_of(name)?,
        };
        Ok(match self.row.get_ref(position)? {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes),
            ValueRef::Real(_) => Cell::Other,
        })
    }
}
