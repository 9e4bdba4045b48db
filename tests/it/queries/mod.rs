//! `--query` and `Input::query`, on a real PostgreSQL and a real MariaDB.

mod connecting;
mod mariadb_values;
mod postgres_values;
mod running;
mod traction;

use avropub::Input;

use crate::records::rig::Rig;
use crate::support::Project;
use crate::support::database::{Database, Kind};
use crate::support::project::{Ran, Running};

const LONG_TIMESTAMP: &str = r#"{"type": "long", "logicalType": "timestamp-micros"}"#;
const LOCAL_TIMESTAMP: &str = r#"{"type": "long", "logicalType": "local-timestamp-micros"}"#;
const TIME: &str = r#"{"type": "long", "logicalType": "time-micros"}"#;
const DECIMAL: &str = r#"{"type": "bytes", "logicalType": "decimal", "precision": 65, "scale": 4}"#;
const UUID: &str = r#"{"type": "string", "logicalType": "uuid"}"#;
const LONG_MAP: &str = r#"{"type": "map", "values": "long"}"#;
const STRINGS: &str = r#"{"type": "array", "items": ["null", "string"]}"#;

fn query(database: &Database, sql: &str) -> Input {
    Input::query(&database.url().parse().unwrap(), sql)
}

/// Asserts what the column `v` of each row gives in a field of the type.
#[track_caller]
fn column_gives(database: &Database, ty: &str, sql: &str, expected: &[&str]) {
    Rig::field(ty, "'{{v}}'").reads(query(database, sql), expected);
}

/// A project whose key `k` takes a number `n` and a text `pad`.
fn numbers_project() -> Project {
    Rig::through(&[("n", "long"), ("pad", "string")]).project
}

/// A query for that key that gives the numbers from 1, each with `pad` bytes of text.
fn numbers(kind: Kind, count: usize, pad: usize) -> String {
    let source = match kind {
        Kind::Postgres => format!("generate_series(1, {count}) AS seq"),
        Kind::Mariadb => format!("seq_1_to_{count}"),
    };
    format!("SELECT seq AS n, repeat('x', {pad}) AS pad FROM {source}")
}

/// Starts the command, which is split at spaces, with `--query` and this SQL after it.
fn start(project: &Project, command: &str, sql: &str) -> Running {
    project.start_with(command.split_whitespace().chain(["--query", sql]))
}

fn run(project: &Project, command: &str, sql: &str) -> Ran {
    start(project, command, sql).wait()
}
