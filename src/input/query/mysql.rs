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

/// The most warnings that MariaDB can keep for one statement.
const MOST_WARNINGS: u16 = u16::MAX;
/// The warnings by which a server says that one of its limits has cut the result.
const CUT_BY_GROUP_CONCAT_MAX_LEN: u16 = 1260;
const CUT_BY_MAX_ALLOWED_PACKET: u16 = 1301;
/// MariaDB's `max_recursive_iterations` and `LIMIT ROWS EXAMINED` give this one.
const RESULT_INCOMPLETE: u16 = 1931;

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
    check_warnings(&mut connection).await?;
    // Every row has come, so a failure here loses nothing.
    let _ = connection.disconnect().await;
    Ok(())
}

async fn begin(connection: &mut Conn) -> Result<(), DatabaseFault> {
    // The server would otherwise hang up on a reader that waits for its broker, and cut a long
    // GROUP_CONCAT short. Only MariaDB runs the comment, which on MySQL would need a privilege.
    let settings = format!(
        "SET net_write_timeout = {YEAR_IN_SECONDS}, group_concat_max_len = {} \
         /*M! , max_error_count = {MOST_WARNINGS} */",
        2 * limits::RECORD_BYTES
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

/// A server ends a result that it has cut as it ends any other, and adds only a warning.
async fn check_warnings(connection: &mut Conn) -> Result<()> {
    let count = connection.get_warnings();
    if count == 0 {
        return Ok(());
    }
    let warnings = connection.query::<(String, u16, String), _>("SHOW WARNINGS");
    let warnings = warnings.await.map_err(DatabaseFault::from)?;
    for (_level, code, text) in &warnings {
        if matches!(
            *code,
            CUT_BY_GROUP_CONCAT_MAX_LEN | CUT_BY_MAX_ALLOWED_PACKET | RESULT_INCOMPLETE
        ) {
            return Err(error!(
                Database,
                "a limit of the database has cut rows or values short: {text}"
            ));
        }
    }
    // A value that a cast or a function could not make is NULL or 0, as the query has asked.
    if let Some((_level, _code, first)) = warnings.first() {
        tracing::warn!("the database gave {count} warning(s) for the query; the first: {first}");
    }
    Ok(())
}
