//! Runs a query on PostgreSQL.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Type};

use super::postgres_values::Kind;
use super::supply::{Supply, Unreadable, check_statement, identifier, readable};
use crate::database::postgres::Connection;
use crate::database::{DatabaseFault, DatabaseUrl};
use crate::error::{Result, error};
use crate::input::typed::RowWriter;

pub(super) async fn read(url: &DatabaseUrl, sql: &str, supply: &Supply<'_>) -> Result<()> {
    let connection = Connection::open(url).await?;
    let client = &connection.client;
    let begun = client.batch_execute("BEGIN READ ONLY").await;
    begun.map_err(DatabaseFault::from)?;
    // A prepared statement is one statement, so the text cannot end the transaction and go on.
    let statement = client.prepare(sql).await.map_err(DatabaseFault::from)?;
    let columns = statement.columns();
    check_statement(columns.len(), statement.params().len())?;
    let names: Vec<String> = columns.iter().map(|one| one.name().to_owned()).collect();
    let kinds = readable(&names, columns.iter().map(kind_of))?;
    supply.announce(names)?;

    let no_parameters: [i32; 0] = [];
    let rows = client.query_raw(&statement, no_parameters).await;
    let mut rows = pin!(rows.map_err(DatabaseFault::from)?);
    // The stream ends only on the server's word. A connection that closes first is an error.
    while let Some(row) = rows.try_next().await.map_err(DatabaseFault::from)? {
        supply.add_row(|out| write_row(&row, &kinds, out))?;
    }
    // Every row has come. This only keeps a complaint out of the server's log.
    let _ = client.batch_execute("ROLLBACK").await;
    Ok(())
}

fn kind_of(column: &tokio_postgres::Column) -> Result<Kind, Unreadable> {
    use tokio_postgres::types::Kind::{Array, Composite};
    let ty = column.type_();
    Kind::of(ty).ok_or_else(|| {
        let name = identifier(column.name(), '"');
        let (type_name, cast) = match ty.kind() {
            Array(item) => (format!("{}[]", item.name()), format!("to_jsonb({name})")),
            Composite(_) => (ty.name().to_owned(), format!("to_jsonb({name})")),
            _ if *ty == Type::RECORD => (ty.name().to_owned(), format!("to_jsonb({name})")),
            _ if *ty == Type::MONEY => (ty.name().to_owned(), format!("{name}::numeric")),
            _ => (ty.name().to_owned(), format!("{name}::text")),
        };
        Unreadable { type_name, cast }
    })
}

fn write_row(row: &Row, kinds: &[Kind], out: &mut RowWriter) -> Result<()> {
    for (index, kind) in kinds.iter().enumerate() {
        let Raw(bytes) = row.try_get(index).map_err(DatabaseFault::from)?;
        if kind.write(bytes, out).is_none() {
            let name = row.columns()[index].name();
            return Err(error!(
                Database,
                "the server sent a value for column {name:?} that is not of its type"
            ));
        }
    }
    Ok(())
}

/// A value of any type in PostgreSQL's binary form, or `None` for NULL.
struct Raw<'a>(Option<&'a [u8]>);

type DriverResult<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, bytes: &'a [u8]) -> DriverResult<Self> {
        Ok(Raw(Some(bytes)))
    }

    fn from_sql_null(_: &Type) -> DriverResult<Self> {
        Ok(Raw(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
