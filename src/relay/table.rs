//! The outbox table, and each statement that the relay runs on it.

use super::dialect::{Sql, sql_of};
use super::row::{Cell, Row, RowKey, Sizes};
use super::session::{Answer, Cells, Session};
use crate::config::{Config, RelaySettings, TableName};
use crate::database::DatabaseUrl;
use crate::error::{Result, error};

/// How many characters are read of a cell that is too large, for its dead letter.
const EXCERPT_CHARS: usize = 256;

pub(super) struct Table {
    pub url: DatabaseUrl,
    pub name: TableName,
    pub sql: &'static dyn Sql,
    quoted: String,
    /// The name of the index on `schema_key` and `id`.
    index: String,
}

/// What the database's catalog says about the table.
#[derive(Default)]
pub(super) struct Description {
    /// With its schema, so that it is the same however a relay's config spells it.
    pub full_name: String,
    pub is_transactional: bool,
    pub keeps_text: bool,
    pub has_index: bool,
    pub lacks_trigger: bool,
}

/// Some rows of one schema key.
pub(super) struct Counted {
    pub key: String,
    pub rows: u64,
    pub oldest_age_micros: u64,
}

impl Table {
    pub fn of(config: &Config) -> Result<Table> {
        let RelaySettings { url, table } = config.relay.clone();
        let Some(url) = url else {
            return Err(error!(
                Config,
                "relay.url is not set; give the application's database, such as \
                 postgres://app@db/lims or mysql://app@db/lims"
            ));
        };
        let sql = sql_of(url.dialect());
        Ok(Table {
            quoted: in_schema(sql, &table, &table.name),
            index: format!("{}_by_key", table.name),
            name: table,
            url,
            sql,
        })
    }

    pub fn ddl(&self) -> String {
        let function = format!("{}_notify", self.name.name);
        self.sql
            .ddl()
            .replace("{table}", &self.quoted)
            .replace("{index}", &self.sql.name(&self.index))
            .replace("{function}", &in_schema(self.sql, &self.name, &function))
    }

    /// Makes a session fit to read and delete rows.
    pub async fn prepare(&self, session: &mut Session) -> Answer<()> {
        for setting in self.sql.work_settings() {
            session.execute(setting).await?;
        }
        Ok(())
    }

    pub async fn describe(&self, session: &mut Session) -> Answer<Description> {
        let sql = self.sql.describe(&self.name, &self.quoted, &self.index);
        let mut description = Description::default();
        let read = |row: &dyn Cells| {
            description = Description {
                full_name: row.text(0),
                is_transactional: row.number(1) == Some(1),
                keeps_text: row.number(2) == Some(1),
                has_index: row.number(3) == Some(1),
                lacks_trigger: row.number(4) == Some(0),
            };
        };
        session.query(&sql, read).await?;
        Ok(description)
    }

    /// Fails as reading would, and reads nothing.
    pub async fn try_reading(&self, session: &mut Session) -> Answer<()> {
        let sql = self.select_rows(Sizes::SMALL, "schema_key IS NULL AND 1 = 0");
        session.query(&sql, |_| {}).await
    }

    /// Fails as deleting would, and deletes nothing.
    pub async fn try_deleting(&self, session: &mut Session) -> Answer<()> {
        let sql = format!("{} WHERE 1 = 0", self.sql.delete_from(&self.quoted));
        session.execute(&sql).await.map(drop)
    }

    /// The positions in `keys` of those that have rows.
    pub async fn keys_with_rows(&self, session: &mut Session, keys: &[&str]) -> Answer<Vec<usize>> {
        // With no key to ask about, this still keeps the connection from being closed as idle.
        let mut sql = "(SELECT -1)".to_owned();
        let table = self.by_key();
        for (position, key) in keys.iter().enumerate() {
            let key = self.literal(key);
            sql += &format!(
                " UNION ALL (SELECT {position} FROM {table} WHERE schema_key = {key} LIMIT 1)"
            );
        }
        let mut positions = Vec::new();
        let read = |row: &dyn Cells| positions.extend(size(row, 0));
        session.query(&sql, read).await?;
        Ok(positions)
    }

    /// The lowest ids of a key's rows, as they all were at one moment.
    pub async fn list(&self, session: &mut Session, key: &str, most: usize) -> Answer<Vec<i64>> {
        // Given `=`, PostgreSQL may walk the primary key, through the rows of every other key.
        let sql = format!(
            "SELECT id FROM {table} WHERE schema_key >= {key} AND schema_key <= {key} \
             ORDER BY schema_key, id LIMIT {most}",
            table = self.by_key(),
            key = self.literal(key),
        );
        let mut ids = Vec::new();
        session.query(&sql, |row| ids.extend(row.number(0))).await?;
        Ok(ids)
    }

    /// Those of the rows that are still there, in order. A cell that is larger than `sizes` allows
    /// is cut short.
    pub async fn read(
        &self,
        session: &mut Session,
        key: &str,
        ids: &[i64],
        sizes: Sizes,
    ) -> Answer<Vec<Row>> {
        // `IS TRUE` keeps PostgreSQL from reading all of the key's rows by the other index.
        let condition = format!(
            "id IN ({}) AND (schema_key = {}) IS TRUE",
            id_list(ids.iter().copied()),
            self.literal(key)
        );
        let mut rows = Vec::with_capacity(ids.len());
        let read = |row: &dyn Cells| {
            rows.push(Row {
                key: RowKey {
                    id: row.number(0).unwrap_or_default(),
                    uuid: row.text(1),
                },
                inserted_at: row.number(2).unwrap_or_default(),
                record: cell(row, 3, sizes.record),
                message_id: cell(row, 5, sizes.other),
                headers: cell(row, 7, sizes.other),
            });
        };
        session
            .query(&self.select_rows(sizes, &condition), read)
            .await?;
        Ok(rows)
    }

    fn select_rows(&self, sizes: Sizes, condition: &str) -> String {
        let size_and_bytes = |column: &str, most: usize| {
            let text = self.sql.text(column);
            let bytes = self.sql.bytes(&format!(
                "CASE WHEN OCTET_LENGTH({text}) <= {most} THEN {text} \
                 ELSE SUBSTR({text}, 1, {EXCERPT_CHARS}) END"
            ));
            format!("OCTET_LENGTH({text}), {bytes}")
        };
        format!(
            "SELECT id, {}, {}, {}, {}, {} FROM {} WHERE {condition} ORDER BY id",
            self.sql.text("row_uuid"),
            self.sql.micros("inserted_at"),
            size_and_bytes("record", sizes.record),
            size_and_bytes("message_id", sizes.other),
            size_and_bytes("headers", sizes.other),
            self.by_id(),
        )
    }

    /// Returns how many of the rows are still there, which only a trigger or a policy can cause.
    /// An id alone would not do, since a new row can have it after a `TRUNCATE` or a restore.
    pub async fn delete(&self, session: &mut Session, rows: &[RowKey]) -> Answer<u64> {
        let uuids: Vec<String> = rows.iter().map(|row| self.literal(&row.uuid)).collect();
        let condition = format!(
            "id IN ({}) AND row_uuid IN ({})",
            id_list(rows.iter().map(|row| row.id)),
            uuids.join(",")
        );
        let delete = format!("{} WHERE {condition}", self.sql.delete_from(&self.quoted));
        if session.execute(&delete).await? == rows.len() as u64 {
            return Ok(0);
        }
        let count = format!("SELECT COUNT(*) FROM {} WHERE {condition}", self.by_id());
        let left = session.number(&count).await?;
        Ok(left.unwrap_or_default().unsigned_abs())
    }

    /// Counts up to `most` rows, from the id `first` on. Returns the id of the next row, if any.
    pub async fn count(
        &self,
        session: &mut Session,
        first: i64,
        most: usize,
        mut each: impl FnMut(Counted) + Send,
    ) -> Answer<Option<i64>> {
        let mut rows = format!("{} WHERE id >= {first}", self.by_id());
        let find_next = format!("SELECT id FROM {rows} ORDER BY id LIMIT 1 OFFSET {most}");
        let next = session.number(&find_next).await?;
        if let Some(next) = next {
            rows += &format!(" AND id < {next}");
        }
        let sql = format!(
            "SELECT {}, COUNT(*), {} - {} FROM {rows} GROUP BY 1",
            self.sql.bytes("schema_key"),
            self.sql.micros(self.sql.now()),
            self.sql.micros("MIN(inserted_at)"),
        );
        let read = |row: &dyn Cells| {
            each(Counted {
                key: row.text(0),
                rows: size(row, 1).unwrap_or_default() as u64,
                oldest_age_micros: size(row, 2).unwrap_or_default() as u64,
            });
        };
        session.query(&sql, read).await?;
        Ok(next)
    }

    fn by_id(&self) -> String {
        self.sql.by_index(&self.quoted, "PRIMARY")
    }

    fn by_key(&self) -> String {
        self.sql.by_index(&self.quoted, &self.sql.name(&self.index))
    }

    fn literal(&self, text: &str) -> String {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if text.bytes().all(is_plain) {
            format!("'{text}'")
        } else {
            self.sql.escaped(text)
        }
    }
}

/// The quoted name of something that is in the table's schema.
fn in_schema(sql: &dyn Sql, table: &TableName, name: &str) -> String {
    match &table.schema {
        Some(schema) => format!("{}.{}", sql.name(schema), sql.name(name)),
        None => sql.name(name),
    }
}

fn id_list(ids: impl Iterator<Item = i64>) -> String {
    let mut list = String::new();
    for id in ids {
        list.push_str(itoa::Buffer::new().format(id));
        list.push(',');
    }
    list.pop();
    list
}

/// A cell's number, unless that is null or negative.
fn size(row: &dyn Cells, column: usize) -> Option<usize> {
    usize::try_from(row.number(column)?).ok()
}

/// The cell whose size is in `column`, and whose bytes are in the next.
fn cell(row: &dyn Cells, column: usize, most: usize) -> Cell {
    let size = size(row, column).unwrap_or_default();
    Cell {
        bytes: row.bytes(column + 1).to_vec(),
        size,
        is_whole: size <= most,
    }
}
