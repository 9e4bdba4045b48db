//! What only a table's definition can say about a column of a MySQL or MariaDB result.
//!
//! MariaDB's JSON is text with a check, and the driver is told only that it is text. And a `BIT`
//! is sent as bits from a table, but by some expressions as digits, under the same type.

use std::collections::HashMap;

use mysql_async::prelude::Queryable;
use mysql_async::{Column, Conn, Row};

use crate::database::{DatabaseFault, DatabaseFaultKind};

/// Where a column's values come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Table,
    /// A table's column that is checked to be JSON.
    TableJson,
    /// An expression, a view, a subquery, or a table of which the user may see only some columns.
    Unknown {
        is_mariadb: bool,
    },
}

pub(super) async fn origins(
    connection: &mut Conn,
    columns: &[Column],
) -> Result<Vec<Origin>, DatabaseFault> {
    let version: Option<String> = connection.query_first("SELECT VERSION()").await?;
    let is_mariadb = version.is_some_and(|version| version.contains("MariaDB"));
    let mut definitions = HashMap::new();
    let mut origins = Vec::new();
    for column in columns {
        let schema = quoted(&column.schema_str());
        let table = format!("{schema}.{}", quoted(&column.org_table_str()));
        if !column.org_table_ref().is_empty() && !definitions.contains_key(&table) {
            let definition = table_definition(connection, &table).await?;
            definitions.insert(table.clone(), definition);
        }
        origins.push(match definitions.get(&table) {
            Some(Some(definition)) if is_mariadb && is_json(definition, column) => {
                Origin::TableJson
            }
            Some(Some(_)) => Origin::Table,
            _ => Origin::Unknown { is_mariadb },
        });
    }
    Ok(origins)
}

/// `information_schema` would not do, as it hides checks from a user who may only select.
async fn table_definition(
    connection: &mut Conn,
    table: &str,
) -> Result<Option<String>, DatabaseFault> {
    // Only MariaDB runs this comment. It puts each name of the definition in backticks.
    let show = format!(
        "/*M! SET STATEMENT sql_mode = '', sql_quote_show_create = 1 FOR */ \
         SHOW CREATE TABLE {table}"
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

fn is_json(definition: &str, column: &Column) -> bool {
    let check = format!("CHECK (json_valid({}))", quoted(&column.org_name_str()));
    // A query may spell a column's name in any case.
    definition.to_lowercase().contains(&check.to_lowercase())
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
