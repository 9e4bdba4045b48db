//! The SQL that differs between PostgreSQL and MySQL. The rest of the relay is the same for both.

use std::time::Duration;

use crate::config::TableName;
use crate::database::Dialect;

/// What one kind of database needs said in its own way.
pub(super) trait Sql: Sync {
    /// The DDL, with `{table}`, `{index}` and `{function}` to be filled in.
    fn ddl(&self) -> &'static str;

    /// Quotes a name that has no character to escape.
    fn name(&self, name: &str) -> String;

    /// Any text as a literal, whatever the server makes of backslashes in ordinary ones.
    fn escaped(&self, text: &str) -> String;

    /// A column as text, also if it has a type such as `uuid` or `json`.
    fn text(&self, column: &str) -> String;

    /// Text as UTF-8 bytes that the server does not check, so that one bad row fails no statement.
    fn bytes(&self, text: &str) -> String;

    /// A time as microseconds since 1970.
    fn micros(&self, time: &str) -> String;

    /// The time on the clock that fills `inserted_at`.
    fn now(&self) -> &'static str;

    /// A table to be read by an index, whatever the statistics say. A queue's are always wrong.
    fn by_index(&self, table: &str, index: &str) -> String;

    /// The start of a statement that deletes by `id`.
    fn delete_from(&self, table: &str) -> String;

    /// Prepares a session that reads or deletes rows.
    fn work_settings(&self) -> &'static [&'static str];

    /// Has the server end the session when it has heard nothing from it for `limit`.
    fn end_when_silent(&self, limit: Duration) -> String;

    /// Gives the number by which the server knows the session.
    fn session_id(&self) -> &'static str;

    /// Gives 1 if the session has got the lock, which it then keeps until it ends.
    fn try_lock(&self, lock: i64) -> String;

    /// Subscribes to the table's notifications, if the database has them.
    fn listen(&self, table: &TableName) -> Option<String>;

    /// How often to look for rows that no notification has announced.
    fn poll_interval(&self) -> Duration;

    /// Gives the table's full name, and then 1 or 0 for each of these: it is transactional and
    /// durable, it keeps JSON as text, it has its index, and it needs no trigger or has one.
    fn describe(&self, table: &TableName, quoted: &str, index: &str) -> String;
}

pub(super) fn sql_of(dialect: Dialect) -> &'static dyn Sql {
    match dialect {
        Dialect::Postgres => &Postgres,
        Dialect::Mysql => &Mysql,
    }
}

struct Postgres;

impl Sql for Postgres {
    fn ddl(&self) -> &'static str {
        include_str!("postgres.sql")
    }

    fn name(&self, name: &str) -> String {
        format!("\"{name}\"")
    }

    fn escaped(&self, text: &str) -> String {
        format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
    }

    fn text(&self, column: &str) -> String {
        format!("{column}::text")
    }

    /// Only a database whose encoding is SQL_ASCII can hold invalid text.
    fn bytes(&self, text: &str) -> String {
        format!(
            "convert_to({text}, (SELECT CASE getdatabaseencoding() \
             WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END))"
        )
    }

    fn micros(&self, time: &str) -> String {
        format!("date_part('epoch', {time}) * 1000000")
    }

    fn now(&self) -> &'static str {
        "clock_timestamp()"
    }

    /// There are no hints. The index's condition and the session's settings leave no other choice.
    fn by_index(&self, table: &str, _: &str) -> String {
        table.to_owned()
    }

    fn delete_from(&self, table: &str) -> String {
        format!("DELETE FROM {table}")
    }

    /// A plain index scan marks the entries of dead rows, so that the next scan passes over them.
    /// With `row_security` off, a policy fails a statement instead of hiding rows from it.
    fn work_settings(&self) -> &'static [&'static str] {
        &[
            "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; \
           SET jit = off; SET max_parallel_workers_per_gather = 0; SET row_security = off; \
           SET default_transaction_isolation = 'read committed'; \
           SET lock_timeout = '10s'; SET statement_timeout = '50s'; SET tcp_user_timeout = '60s'",
        ]
    }

    fn end_when_silent(&self, limit: Duration) -> String {
        format!("SET idle_session_timeout = {}", limit.as_millis())
    }

    fn session_id(&self) -> &'static str {
        "SELECT pg_backend_pid()"
    }

    fn try_lock(&self, lock: i64) -> String {
        format!("SELECT pg_try_advisory_lock({lock})::int")
    }

    fn listen(&self, table: &TableName) -> Option<String> {
        Some(format!("LISTEN {}", self.name(&table.name)))
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn describe(&self, _: &TableName, quoted: &str, _: &str) -> String {
        format!(
            "SELECT nspname || '.' || relname,
                 (relpersistence = 'p')::int,
                 (NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = pg_class.oid
                     AND attname IN ('record', 'headers') AND atttypid = 'jsonb'::regtype))::int,
                 EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisvalid
                     AND pg_get_indexdef(indexrelid) LIKE '%(schema_key, id) WHERE%')::int,
                 EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid
                     AND tgname = 'avropub_notify' AND tgenabled <> 'D')::int
             FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
             WHERE pg_class.oid = '{quoted}'::regclass"
        )
    }
}

/// MySQL and MariaDB.
struct Mysql;

impl Sql for Mysql {
    fn ddl(&self) -> &'static str {
        include_str!("mysql.sql")
    }

    fn name(&self, name: &str) -> String {
        format!("`{name}`")
    }

    fn escaped(&self, text: &str) -> String {
        format!("_utf8mb4 X'{}'", hex::encode(text))
    }

    fn text(&self, column: &str) -> String {
        column.to_owned()
    }

    fn bytes(&self, text: &str) -> String {
        text.to_owned()
    }

    fn micros(&self, time: &str) -> String {
        format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', {time})")
    }

    fn now(&self) -> &'static str {
        "UTC_TIMESTAMP(6)"
    }

    fn by_index(&self, table: &str, index: &str) -> String {
        format!("{table} FORCE INDEX ({index})")
    }

    /// Only this form of `DELETE` takes a hint. Without one a small table is scanned, and the scan
    /// waits for every insert that is not yet committed.
    fn delete_from(&self, table: &str) -> String {
        format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY)")
    }

    /// At this level a delete takes no gap locks, which would block inserts.
    fn work_settings(&self) -> &'static [&'static str] {
        &[
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
            "SET lock_wait_timeout = 10, innodb_lock_wait_timeout = 10",
        ]
    }

    fn end_when_silent(&self, limit: Duration) -> String {
        let seconds = limit.as_secs();
        format!("SET wait_timeout = {seconds}, net_read_timeout = {seconds}")
    }

    fn session_id(&self) -> &'static str {
        "SELECT CONNECTION_ID()"
    }

    fn try_lock(&self, lock: i64) -> String {
        format!("SELECT GET_LOCK('avropub relay {lock}', 0)")
    }

    fn listen(&self, _: &TableName) -> Option<String> {
        None
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(50)
    }

    fn describe(&self, table: &TableName, _: &str, index: &str) -> String {
        let schema = match &table.schema {
            Some(schema) => format!("'{schema}'"),
            None => "DATABASE()".to_owned(),
        };
        let is_ours = format!("table_schema = {schema} AND table_name = '{}'", table.name);
        format!(
            "SELECT CONCAT(table_schema, '.', table_name),
                 engine = 'InnoDB',
                 NOT EXISTS (SELECT 1 FROM information_schema.columns WHERE {is_ours}
                     AND column_name IN ('record', 'headers') AND data_type = 'json'),
                 EXISTS (SELECT 1 FROM information_schema.statistics WHERE {is_ours}
                     AND index_name = '{index}'),
                 1
             FROM information_schema.tables WHERE {is_ours}"
        )
    }
}
