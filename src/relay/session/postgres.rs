//! A session on PostgreSQL.

use std::pin::pin;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use tokio_postgres::types::Type;
use tokio_postgres::{Row, SimpleQueryMessage};

use super::{Answer, Cells, Driver, EachRow};
use crate::database::DatabaseUrl;
use crate::database::postgres::{Connection, Notifications};

struct Postgres {
    connection: Connection,
    notifications: Notifications,
}

pub(super) async fn open(url: &DatabaseUrl) -> Answer<Box<dyn Driver>> {
    let connection = Connection::open(url).await?;
    Ok(Box::new(Postgres {
        notifications: connection.notifications(),
        connection,
    }))
}

impl Driver for Postgres {
    /// This way of asking takes one round trip, and gets bytes as they are instead of in hex.
    fn query<'a>(&'a mut self, sql: &'a str, each: EachRow<'a>) -> BoxFuture<'a, Answer<()>> {
        Box::pin(async move {
            let no_parameters: [(i64, Type); 0] = [];
            let client = &self.connection.client;
            let mut rows = pin!(client.query_typed_raw(sql, no_parameters).await?);
            while let Some(row) = rows.try_next().await? {
                each(&row);
            }
            Ok(())
        })
    }

    /// A simple query is one message, so a connection that goes silent cannot leave it uncommitted.
    fn execute<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Answer<u64>> {
        Box::pin(async move {
            match self.connection.client.simple_query(sql).await?.last() {
                Some(SimpleQueryMessage::CommandComplete(rows)) => Ok(*rows),
                _ => Ok(0),
            }
        })
    }

    fn notified(&mut self) -> BoxFuture<'_, Answer<()>> {
        Box::pin(self.notifications.next())
    }
}

impl Cells for Row {
    fn number(&self, column: usize) -> Option<i64> {
        match *self.columns().get(column)?.type_() {
            Type::INT4 => self.try_get::<_, i32>(column).ok().map(i64::from),
            Type::FLOAT8 => Some(self.try_get::<_, f64>(column).ok()?.round() as i64),
            _ => self.try_get(column).ok(),
        }
    }

    fn bytes(&self, column: usize) -> &[u8] {
        match self.columns().get(column).map(|column| column.type_()) {
            Some(&Type::BYTEA) => self.try_get(column).unwrap_or_default(),
            _ => self.try_get(column).map(str::as_bytes).unwrap_or_default(),
        }
    }
}
