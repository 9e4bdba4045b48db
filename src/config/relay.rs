//! The `relay` section: the application's database, and its outbox table.

use std::fmt;

use serde::Deserialize;

use super::Config;
use crate::database::DatabaseUrl;

/// PostgreSQL allows 63 bytes, and the names of the table's index and trigger add a suffix to it.
const TABLE_NAME_BYTES: usize = 50;

/// The `relay` section.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RelaySettings {
    pub url: Option<DatabaseUrl>,
    pub table: TableName,
}

impl Config {
    /// The application's database, from `relay.url`.
    pub fn database_url(&self) -> Option<&DatabaseUrl> {
        self.relay.url.as_ref()
    }
}

/// A table's name. Its parts hold no character that needs escaping in SQL.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct TableName {
    /// PostgreSQL's schema, or MySQL's database.
    pub schema: Option<String>,
    pub name: String,
}

impl Default for TableName {
    fn default() -> TableName {
        TableName {
            schema: None,
            name: "avropub_outbox".into(),
        }
    }
}

impl TryFrom<String> for TableName {
    type Error = String;

    fn try_from(text: String) -> Result<TableName, String> {
        let (schema, name) = match text.split_once('.') {
            Some((schema, name)) => (Some(schema), name),
            None => (None, text.as_str()),
        };
        if !schema.is_none_or(is_plain) || !is_plain(name) || name.len() > TABLE_NAME_BYTES {
            return Err(format!(
                "expected table or schema.table, in letters, digits and _, \
                 with at most {TABLE_NAME_BYTES} in the table's name"
            ));
        }
        Ok(TableName {
            schema: schema.map(str::to_owned),
            name: name.to_owned(),
        })
    }
}

fn is_plain(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    !name.is_empty() && name.bytes().all(is_allowed)
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(schema) = &self.schema {
            write!(f, "{schema}.")?;
        }
        f.write_str(&self.name)
    }
}
