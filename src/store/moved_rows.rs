//! Copies rows of `state.db` to the table of the same name in PostgreSQL, column by column.
//!
//! No row is decoded on the way, so its checksum still holds, and a damaged row stays damaged.

use std::collections::{HashMap, HashSet};

use super::sql::{Cell, Param, Row, Sql, SqlResult, params, placeholders};
use super::{checksum, destinations, outbox_rows};
use crate::config::destination::Destination;
use crate::error::{Error, error};
use crate::support::message_id::MessageId;

/// The most rows of one step. Deleting them must fit in the room that a full disk has kept.
const MOST_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    Outbox,
    DeadLetters,
    Checkpoints,
    Answers,
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Table::Outbox => "outbox",
            Table::DeadLetters => "dead_letters",
            Table::Checkpoints => "checkpoints",
            Table::Answers => "answers",
        }
    }

    /// Whether its rows have an `id`, which the database gives anew. The others have a key of their
    /// own, and a row that the database has under that key is kept.
    fn is_numbered(self) -> bool {
        !matches!(self, Table::Checkpoints | Table::Answers)
    }

    /// Deletes rows from `state.db`.
    pub fn delete(self, sql: Sql<'_>, row_ids: &[i64]) -> SqlResult<u64> {
        if self == Table::Outbox {
            return outbox_rows::remove(sql, row_ids);
        }
        let delete = format!("DELETE FROM {} WHERE rowid IN ?1", self.name());
        sql.execute(&delete, params![row_ids])
    }
}

struct Column {
    name: String,
    is_integer: bool,
}

enum Value {
    Integer(Option<i64>),
    Bytes(Option<Vec<u8>>),
}

impl Value {
    fn size(&self) -> usize {
        match self {
            Value::Bytes(Some(bytes)) => bytes.len(),
            _ => 0,
        }
    }

    fn checksum(&self) -> i64 {
        match self {
            Value::Integer(number) => number.unwrap_or_default(),
            Value::Bytes(bytes) => checksum::of(&[bytes.as_deref().unwrap_or_default()]),
        }
    }
}

pub(super) struct SourceRow {
    row_id: i64,
    /// It tells this row from those of any other directory or table.
    fingerprint: i64,
    /// The seed, if the row is a checkpoint.
    pub seed: Option<MessageId>,
    values: Vec<Value>,
}

/// The oldest rows of a table of `state.db`.
pub(super) struct Step {
    table: Table,
    columns: Vec<Column>,
    rows: Vec<SourceRow>,
}

impl Step {
    pub fn read(sql: Sql<'_>, table: Table) -> SqlResult<Step> {
        let query = "SELECT name, type = 'INTEGER' FROM pragma_table_info(?1) WHERE name != 'id'";
        let columns = sql.all(query, params![table.name()], |row| {
            Ok(Column {
                name: row.text(0)?,
                is_integer: row.integer(1)? != 0,
            })
        })?;
        let query = format!(
            "SELECT rowid, {} FROM {} ORDER BY rowid",
            names(&columns).join(", "),
            table.name()
        );
        let rows = sql.page(
            &query,
            &[],
            MOST_ROWS,
            |row| read_row(row, table, &columns),
            |row| row.values.iter().map(Value::size).sum(),
        )?;
        Ok(Step {
            table,
            columns,
            rows,
        })
    }

    pub fn row_ids(&self) -> Vec<i64> {
        self.rows.iter().map(|row| row.row_id).collect()
    }

    pub fn fingerprints(&self) -> Vec<i64> {
        self.rows.iter().map(|row| row.fingerprint).collect()
    }

    /// Gives a column of integers a new value in each row. The fingerprints stay.
    pub fn set(&mut self, name: &str, value: impl Fn(&SourceRow) -> i64) {
        if let Some(position) = self.columns.iter().position(|column| column.name == name) {
            for row in &mut self.rows {
                row.values[position] = Value::Integer(Some(value(row)));
            }
        }
    }

    /// Adds the rows that an interrupted move has not added already, and notes their fingerprints.
    pub fn copy(&self, sql: Sql<'_>, owners: &Owners) -> SqlResult<()> {
        let note = "INSERT INTO moved_rows SELECT unnest(?1)
                    ON CONFLICT DO NOTHING RETURNING fingerprint";
        let new = sql.integers(note, params![&self.fingerprints()])?;
        let new: HashSet<i64> = new.into_iter().collect();
        let mut renumbering = Renumbering::new(sql, owners);
        let mut rows = Vec::new();
        for row in &self.rows {
            if new.contains(&row.fingerprint) {
                rows.push(self.params(row, &mut renumbering)?);
            }
        }

        let table = self.table.name();
        let names = names(&self.columns);
        if !self.table.is_numbered() {
            let mut batch = sql.batch(&format!(
                "INSERT INTO {table} ({}) VALUES ({}) ON CONFLICT DO NOTHING",
                names.join(", "),
                placeholders(names.len())
            ))?;
            rows.iter().try_for_each(|row| batch.add(row))?;
            return batch.finish();
        }
        let mut insert = sql.insert(table, &names)?;
        rows.iter().try_for_each(|row| insert.add(row))?;
        let ids = insert.finish()?;
        if self.table == Table::Outbox {
            outbox_rows::count_added(sql, &ids)?;
        }
        Ok(())
    }

    fn params<'a>(
        &self,
        row: &'a SourceRow,
        renumbering: &mut Renumbering<'_>,
    ) -> SqlResult<Vec<Param<'a>>> {
        let mut params = Vec::new();
        for (column, value) in self.columns.iter().zip(&row.values) {
            params.push(match (column.name.as_str(), value) {
                ("lane", Value::Integer(Some(id))) => Param::Integer(Some(renumbering.lane(*id)?)),
                ("destination", Value::Integer(Some(id))) => {
                    Param::Integer(Some(renumbering.destination(*id)?))
                }
                (_, Value::Integer(number)) => Param::Integer(*number),
                (_, Value::Bytes(bytes)) => Param::Blob(bytes.as_deref()),
            });
        }
        Ok(params)
    }
}

fn names(columns: &[Column]) -> Vec<&str> {
    columns.iter().map(|column| column.name.as_str()).collect()
}

/// Reads the rowid and then the columns.
fn read_row(row: &Row<'_>, table: Table, columns: &[Column]) -> SqlResult<SourceRow> {
    let row_id = row.integer(0)?;
    let mut values = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let position = index + 1;
        let is_given = row.cell(position)? != Cell::Null;
        values.push(if column.is_integer {
            Value::Integer(is_given.then_some(row.integer(position)?))
        } else {
            Value::Bytes(is_given.then_some(row.bytes(position)?.to_vec()))
        });
    }
    let mut content = row_id.to_le_bytes().to_vec();
    for value in &values {
        content.extend(value.checksum().to_le_bytes());
    }
    let seed = match table {
        Table::Checkpoints => row.message_id("seed")?,
        _ => None,
    };
    Ok(SourceRow {
        row_id,
        fingerprint: checksum::of(&[table.name().as_bytes(), &content]),
        seed,
        values,
    })
}

struct Lane {
    destination: i64,
    key: String,
    priority: i64,
}

/// The destinations and lanes of `state.db`, by their numbers there.
pub(super) struct Owners {
    destinations: HashMap<i64, Destination>,
    lanes: HashMap<i64, Lane>,
}

impl Owners {
    pub fn read(sql: Sql<'_>) -> SqlResult<Owners> {
        let destinations = sql.all("SELECT * FROM destinations", &[], |row| {
            Ok((row.integer("id")?, destinations::read(row)?))
        })?;
        let lanes = sql.all("SELECT * FROM lanes", &[], |row| {
            let lane = Lane {
                destination: row.integer("destination")?,
                key: row.text("key")?,
                priority: row.integer("priority")?,
            };
            Ok((row.integer("id")?, lane))
        })?;
        Ok(Owners {
            destinations: destinations.into_iter().collect(),
            lanes: lanes.into_iter().collect(),
        })
    }
}

/// Finds the database's numbers for those of `state.db`.
struct Renumbering<'a> {
    sql: Sql<'a>,
    owners: &'a Owners,
    destinations: HashMap<i64, i64>,
    lanes: HashMap<i64, i64>,
}

impl<'a> Renumbering<'a> {
    fn new(sql: Sql<'a>, owners: &'a Owners) -> Renumbering<'a> {
        Renumbering {
            sql,
            owners,
            destinations: HashMap::new(),
            lanes: HashMap::new(),
        }
    }

    fn destination(&mut self, old: i64) -> SqlResult<i64> {
        if let Some(&new) = self.destinations.get(&old) {
            return Ok(new);
        }
        let destination = self.owners.destinations.get(&old).ok_or_else(no_owner)?;
        let new = destinations::id(self.sql, destination)?;
        self.destinations.insert(old, new);
        Ok(new)
    }

    fn lane(&mut self, old: i64) -> SqlResult<i64> {
        if let Some(&new) = self.lanes.get(&old) {
            return Ok(new);
        }
        let lane = self.owners.lanes.get(&old).ok_or_else(no_owner)?;
        let destination = self.destination(lane.destination)?;
        let new = outbox_rows::lane_of(self.sql, destination, &lane.key, lane.priority)?;
        self.lanes.insert(old, new);
        Ok(new)
    }
}

fn no_owner() -> Error {
    error!(
        Store,
        "state.db is damaged: one of its rows names no destination"
    )
}
