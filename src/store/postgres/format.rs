//! Creates and upgrades the store's tables, and refuses those of a newer avropub.

use super::session::Session;
use super::{SCHEMA, lock_key};
use crate::database::{DatabaseFault, DatabaseFaultKind};
use crate::support::sqlite::{Migrations, check_version};

const MIGRATIONS: Migrations = &[include_str!("v1.sql")];

pub(super) const VERSION_QUERY: &str = "SELECT version FROM format";

/// The key of the lock that writers take in turn. A migration is a write too.
pub(super) fn write_turn() -> i64 {
    lock_key("turn", "main")
}

/// Fails if the tables are of a newer format. Every write asks, as a newer replica may have
/// upgraded them since this one connected.
pub(super) fn check(version: usize) -> Result<(), DatabaseFault> {
    check_version(version, MIGRATIONS)
        .map_err(|refusal| DatabaseFaultKind::Other.because(format!("{SCHEMA}: {refusal}")))
}

/// Takes all the steps that are left in one transaction. Of replicas that start together, one does
/// that, and the others wait for it.
pub(super) async fn migrate(session: &Session) -> Result<(), DatabaseFault> {
    if version(session).await? == MIGRATIONS.len() {
        return Ok(());
    }
    begin(session).await?;
    let found = version(session).await?;
    if found == 0 {
        create(session).await.map_err(with_advice)?;
    }
    for migration in &MIGRATIONS[found..] {
        session.run(migration).await?;
    }
    let newest = MIGRATIONS.len();
    session
        .run(&format!("UPDATE format SET version = {newest}; COMMIT"))
        .await
}

/// Whether there are tables. If not, it tries to create them, and takes that back.
pub(super) async fn examine(session: &Session) -> Result<bool, DatabaseFault> {
    begin(session).await?;
    let has_tables = version(session).await? > 0;
    if !has_tables {
        create(session).await.map_err(with_advice)?;
    }
    session.run("ROLLBACK").await?;
    Ok(has_tables)
}

async fn begin(session: &Session) -> Result<(), DatabaseFault> {
    let turn = write_turn();
    session
        .run(&format!("BEGIN; SELECT pg_advisory_xact_lock({turn})"))
        .await
}

/// It is 0 if there are no tables yet.
async fn version(session: &Session) -> Result<usize, DatabaseFault> {
    let query =
        format!("SELECT 1 FROM pg_tables WHERE schemaname = '{SCHEMA}' AND tablename = 'format'");
    if session.integer(&query).await?.is_none() {
        return Ok(0);
    }
    // With the schema's name, a missing grant is reported as such, and not as a missing table.
    let query = format!("SELECT version FROM {SCHEMA}.format");
    let version = session.integer(&query).await?.unwrap_or_default() as usize;
    check(version)?;
    Ok(version)
}

async fn create(session: &Session) -> Result<(), DatabaseFault> {
    // `IF NOT EXISTS` would need the right to create a schema even if it is there.
    let query = format!("SELECT 1 FROM pg_namespace WHERE nspname = '{SCHEMA}'");
    if session.integer(&query).await?.is_none() {
        session.run(&format!("CREATE SCHEMA {SCHEMA}")).await?;
    }
    session
        .run(&format!(
            "CREATE TABLE {SCHEMA}.format (version bigint NOT NULL); INSERT INTO format VALUES (0)"
        ))
        .await
}

fn with_advice(fault: DatabaseFault) -> DatabaseFault {
    if fault.kind != DatabaseFaultKind::NoPrivilege {
        return fault;
    }
    fault.kind.because(format!(
        "{fault}; give the user a schema with `CREATE SCHEMA {SCHEMA} AUTHORIZATION name`"
    ))
}
