//! Runs a query on MySQL or MariaDB.

use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn};

use super::mysql_origins::{Origin, origins};
use super::mysql_values::Kind;
use super::supply::{Supply, check_statement, readable};
use crate::database::{DatabaseFault, DatabaseUrl, mysql};
use crate::error::{Result, error};
use crate::limits;

/// The longest `net_write_timeout` that the servers allow.
const YEAR_IN_SECONDS: u32 = 31_536_000;

pub(super) async fn read(url: &DatabaseUrl, sql: &str, supply: &Supply<'_>) -> Result<()> {
    let mut connection = mysql::connect(url).await?;
    begin(&mut connection).await?;
    // A prepared statement is one statement, and its results are binary, so a float has all its
    // digits.
    let statement = connection.prep(sql).await.map_err(DatabaseFault::from)?;
    let columns = statement.columns();
    check_statement(columns.len(), statement.num_params().into())?;
    let names: Vec<String> = columns.iter().map(|one| one.name_str().into()).collect();
    let origins = origins(&mut connection, &columns).await?;
    kinds_of(&names, &columns, &origins)?;
    supply.announce(names.clone())?;

    let rows = connection.exec_iter(&statement, ()).await;
    let mut rows = rows.map_err(DatabaseFault::from)?;
    // The server may settle on a column's type only when it runs the statement.
    let kinds = kinds_of(&names, rows.columns_ref(), &origins)?;
    // The rows end only on the server's word. A connection that closes first is an error.
    while let Some(row) = rows.next().await.map_err(DatabaseFault::from)? {
        supply.add_row(|out| {
            for (index, kind) in kinds.iter().enumerate() {
                kind.write(row.as_ref(index).unwrap_or(&mysql_async::Value::NULL), out);
            }
            Ok(())
        })?;
    }
    finish(connection).await;
    Ok(())
}

async fn begin(connection: &mut Conn) -> Result<(), DatabaseFault> {
    // The server would otherwise hang up on a reader that waits for its broker, and silently cut a
    // long GROUP_CONCAT or a long result short. A text that is cut now makes too large a record.
    let settings = format!(
        "SET net_write_timeout = {YEAR_IN_SECONDS}, group_concat_max_len = {}, \
         sql_select_limit = {}",
        2 * limits::RECORD_BYTES,
        u64::MAX
    );
    connection.query_drop(settings).await?;
    // Unlike the transaction's own mode, the session's also covers a statement that commits first.
    let read_only = "SET SESSION TRANSACTION READ ONLY";
    connection.query_drop(read_only).await?;
    connection.query_drop("START TRANSACTION").await?;
    Ok(())
}

fn kinds_of(names: &[String], columns: &[Column], origins: &[Origin]) -> Result<Vec<Kind>> {
    if columns.len() != names.len() {
        return Err(error!(Database, "its columns changed before it was run"));
    }
    let pairs = columns.iter().zip(origins);
    readable(
        names,
        pairs.map(|(column, origin)| Kind::of(column, *origin)),
    )
}

/// Every row has come, so a failure here loses nothing.
async fn finish(mut connection: Conn) {
    // A value that a cast or a function could not make is NULL or 0, with only a warning.
    let count = connection.get_warnings();
    if count > 0
        && let Ok(Some((_level, _code, first))) = connection
            .query_first::<(String, u32, String), _>("SHOW WARNINGS LIMIT 1")
            .await
    {
        tracing::warn!("the database gave {count} warning(s) for the query; the first: {first}");
    }
    let _ = connection.disconnect().await;
}
