//! A session on MySQL or MariaDB.

use futures_util::future::BoxFuture;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Value};

use super::{Answer, Cells, Driver, EachRow};
use crate::database::{DatabaseUrl, mysql};

struct Mysql(Conn);

pub(super) async fn open(url: &DatabaseUrl) -> Answer<Box<dyn Driver>> {
    Ok(Box::new(Mysql(mysql::connect(url).await?)))
}

impl Driver for Mysql {
    fn query<'a>(&'a mut self, sql: &'a str, each: EachRow<'a>) -> BoxFuture<'a, Answer<()>> {
        Box::pin(async move {
            let mut rows = self.0.query_iter(sql).await?;
            while let Some(row) = rows.next().await? {
                each(&row);
            }
            Ok(())
        })
    }

    fn execute<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Answer<u64>> {
        Box::pin(async move {
            self.0.query_drop(sql).await?;
            Ok(self.0.affected_rows())
        })
    }
}

/// The text protocol gives every cell as bytes or null.
impl Cells for Row {
    fn number(&self, column: usize) -> Option<i64> {
        str::from_utf8(self.bytes(column)).ok()?.parse().ok()
    }

    fn bytes(&self, column: usize) -> &[u8] {
        match self.as_ref(column) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => &[],
        }
    }
}
