//! Sends many rows to PostgreSQL in one round trip.

use std::ops::Range;

use futures_util::future::try_join_all;
use tokio_postgres::types::{ToSql, Type};

use super::queries::{Queries, value_of};
use crate::database::DatabaseFault;
use crate::error::error;
use crate::limits;
use crate::store::sql::{Batch, Insert, Param, SqlResult, placeholders};

/// Rows are sent once there are this many, or once they take 1 MiB.
const MOST_ROWS: usize = 2000;

/// The rows that have not been sent yet. All have the same types in the same places.
#[derive(Default)]
struct Buffer {
    /// The values of one row after another.
    values: Vec<Value>,
    bytes: Vec<u8>,
    rows: usize,
}

enum Value {
    Integer(Option<i64>),
    /// A part of the buffer's bytes.
    Bytes(Option<Range<usize>>),
}

impl Buffer {
    fn push(&mut self, row: &[Param<'_>]) -> SqlResult<()> {
        for param in row {
            let value = match *param {
                Param::Integer(number) => Value::Integer(number),
                Param::Text(None) | Param::Blob(None) => Value::Bytes(None),
                Param::Text(Some(bytes)) | Param::Blob(Some(bytes)) => {
                    let start = self.bytes.len();
                    self.bytes.extend_from_slice(bytes);
                    Value::Bytes(Some(start..self.bytes.len()))
                }
                Param::List(_) => return Err(error!(Store, "a batch takes no list").into()),
            };
            self.values.push(value);
        }
        self.rows += 1;
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.rows >= MOST_ROWS || self.bytes.len() >= limits::MIB
    }

    /// How many values a row has. There must be a row.
    fn width(&self) -> usize {
        self.values.len() / self.rows
    }

    fn param(&self, value: &Value) -> Param<'_> {
        match value {
            Value::Integer(number) => Param::Integer(*number),
            Value::Bytes(part) => Param::Blob(part.clone().map(|part| &self.bytes[part])),
        }
    }

    /// The values at one position of every row.
    fn column(&self, position: usize) -> Array<'_> {
        let mut integers = Vec::new();
        let mut blobs = Vec::new();
        for value in self.values[position..].iter().step_by(self.width()) {
            match value {
                Value::Integer(number) => integers.push(*number),
                Value::Bytes(part) => blobs.push(part.clone().map(|part| &self.bytes[part])),
            }
        }
        if blobs.is_empty() {
            Array::Integers(integers)
        } else {
            Array::Blobs(blobs)
        }
    }

    fn clear(&mut self) {
        self.values.clear();
        self.bytes.clear();
        self.rows = 0;
    }
}

enum Array<'a> {
    Integers(Vec<Option<i64>>),
    Blobs(Vec<Option<&'a [u8]>>),
}

impl Array<'_> {
    fn value(&self) -> &(dyn ToSql + Sync) {
        match self {
            Array::Integers(integers) => integers,
            Array::Blobs(blobs) => blobs,
        }
    }

    fn kind(&self) -> Type {
        match self {
            Array::Integers(_) => Type::INT8_ARRAY,
            Array::Blobs(_) => Type::BYTEA_ARRAY,
        }
    }
}

/// Sends a statement for each row without waiting for the answers in between.
pub(super) struct Pipeline<'a> {
    queries: &'a Queries<'a>,
    statement: String,
    buffer: Buffer,
}

impl<'a> Pipeline<'a> {
    pub fn new(queries: &'a Queries<'a>, statement: &str) -> Pipeline<'a> {
        Pipeline {
            queries,
            statement: statement.to_owned(),
            buffer: Buffer::default(),
        }
    }

    fn send(&mut self) -> SqlResult<()> {
        let buffer = &self.buffer;
        if buffer.values.is_empty() {
            return Ok(());
        }
        let params: Vec<Param<'_>> = buffer.values.iter().map(|v| buffer.param(v)).collect();
        let width = buffer.width();
        let statement = self.queries.prepare(&self.statement, &params[..width])?;
        let client = self.queries.session.client();
        // Each request goes out when it is first polled, and they are first polled in order.
        let requests = params
            .chunks(width)
            .map(|row| client.execute_raw(&statement, row.iter().map(value_of)));
        self.queries.wait(try_join_all(requests))?;
        self.buffer.clear();
        Ok(())
    }
}

impl Batch for Pipeline<'_> {
    fn add(&mut self, params: &[Param<'_>]) -> SqlResult<()> {
        self.buffer.push(params)?;
        if self.buffer.is_full() {
            self.send()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> SqlResult<()> {
        self.send()
    }
}

/// Inserts many rows with one statement, which takes an array for each column.
///
/// `COPY` is a little faster, but no timeout of the server's ends one whose client has vanished.
pub(super) struct Unnest<'a> {
    queries: &'a Queries<'a>,
    statement: String,
    buffer: Buffer,
    ids: Vec<i64>,
}

impl<'a> Unnest<'a> {
    pub fn new(queries: &'a Queries<'a>, table: &str, columns: &[&str]) -> Unnest<'a> {
        let statement = format!(
            "INSERT INTO {table} ({}) SELECT * FROM unnest({}) RETURNING id",
            columns.join(", "),
            placeholders(columns.len())
        );
        Unnest {
            queries,
            statement,
            buffer: Buffer::default(),
            ids: Vec::new(),
        }
    }

    fn send(&mut self) -> SqlResult<()> {
        let buffer = &self.buffer;
        if buffer.values.is_empty() {
            return Ok(());
        }
        let arrays: Vec<Array<'_>> = (0..buffer.width()).map(|at| buffer.column(at)).collect();
        let types: Vec<Type> = arrays.iter().map(Array::kind).collect();
        let values: Vec<_> = arrays.iter().map(Array::value).collect();
        let session = self.queries.session;
        let preparing = session.prepare(&self.statement, &types);
        let statement = self.queries.runtime.block_on(preparing)?;
        let inserting = session.client().query(&statement, &values);
        for row in self.queries.wait(inserting)? {
            self.ids.push(row.try_get(0).map_err(DatabaseFault::from)?);
        }
        self.buffer.clear();
        Ok(())
    }
}

impl Insert for Unnest<'_> {
    fn add(&mut self, values: &[Param<'_>]) -> SqlResult<()> {
        self.buffer.push(values)?;
        if self.buffer.is_full() {
            self.send()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> SqlResult<Vec<i64>> {
        self.send()?;
        Ok(self.ids)
    }
}
