//! Finds the JSON among a query's text columns. MariaDB's JSON is text with a check, and the
//! driver is told only that it is text.

use std::collections::HashMap;

use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Row};

use super::mysql_values::Kind;
use crate::database::{DatabaseFault, DatabaseFaultKind};

/// For each column, how it is read if it is text.
pub(super) async fn text_kinds(
    connection: &mut Conn,
    columns: &[Column],
) -> Result<Vec<Kind>, DatabaseFault> {
    let version: Option<String> = connection.query_first("SELECT VERSION()").await?;
    if !version.is_some_and(|version| version.contains("MariaDB")) {
        return Ok(vec![Kind::Text; columns.len()]);
    }
    let mut definitions = HashMap::new();
    let mut kinds = Vec::new();
    for column in columns {
        let schema = quoted(&column.schema_str());
        let table = format!("{schema}.{}", quoted(&column.org_table_str()));
        if !column.org_table_ref().is_empty() && !definitions.contains_key(&table) {
            let definition = table_definition(connection, &table).await?;
            definitions.insert(table.clone(), definition);
        }
        kinds.push(match definitions.get(&table) {
            Some(Some(definition)) => declared_kind(definition, column),
            _ => Kind::TextOrJson,
        });
    }
    Ok(kinds)
}

/// Gives `None` for a view, a subquery, or a table of which the user may see only some columns.
/// `information_schema` would not do, as it hides checks from a user who may only select.
async fn table_definition(
    connection: &mut Conn,
    table: &str,
) -> Result<Option<String>, DatabaseFault> {
    // With these settings, the names in the definition are always in backticks.
    let show = format!(
        "SET STATEMENT sql_mode = '', sql_quote_show_create = 1 FOR SHOW CREATE TABLE {table}"
    );
    let shown = connection.query_first::<Row, _>(show).await;
    match shown.map_err(DatabaseFault::from) {
        Ok(row) => {
            let definition: Option<Vec<u8>> = row.and_then(|row| row.get_opt(1)?.ok());
            let definition = definition.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            Ok(definition.filter(|text| text.starts_with("CREATE TABLE")))
        }
        Err(fault) if fault.kind == DatabaseFaultKind::Unreachable => Err(fault),
        Err(_) => Ok(None),
    }
}

fn declared_kind(definition: &str, column: &Column) -> Kind {
    let check = format!("CHECK (json_valid({}))", quoted(&column.org_name_str()));
    // A query may spell a column's name in any case.
    if definition.to_lowercase().contains(&check.to_lowercase()) {
        Kind::Json
    } else {
        Kind::Text
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
