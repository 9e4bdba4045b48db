//! Reads all of the store, to find damage before a drain or a retry does.

use std::ops::ControlFlow;

use super::dead_letters::{LETTERS, read_letter};
use super::outbox_rows::{ROW_COLUMNS, read_row};
use super::sql::{Sql, SqlResult};
use super::{Inner, Line, Store};
use crate::database::DatabaseUrl;
use crate::error::{Result, error};
use crate::model::dead_letter::CauseKind;
use crate::model::message::RouteReader;
use crate::support::sqlite;

impl Store {
    /// Whether a database has the store's tables. It creates nothing, and fails if it finds that
    /// opening the store would.
    pub(crate) async fn is_in_database(url: &DatabaseUrl) -> Result<bool> {
        #[cfg(feature = "postgres")]
        return super::postgres::has_tables(url).await;
        #[cfg(not(feature = "postgres"))]
        Err(url.dialect().not_built())
    }

    /// Checks the structure of the databases, and every held message and dead letter. It changes
    /// nothing.
    pub(crate) async fn check(&self) -> Result<()> {
        if let Some(directory) = self.0.backend.directory().cloned() {
            sqlite::blocking(move || directory.check_structure()).await?;
        }
        let bus = self.0.config().state_dir.join("bus.db");
        self.read_on(Line::Scan, |sql, inner| {
            let held = damaged_held(sql, inner)?;
            let dead = damaged_letters(sql)?;
            if held + dead > 0 {
                let damage = error!(
                    Store,
                    "{held} held message(s) and {dead} dead letter(s) are damaged, and will never \
                     be sent; check the disk, find them with `avropub outbox list` and \
                     `avropub dlq list`, publish their records again, and purge them"
                );
                return Err(damage.into());
            }
            Ok(())
        })
        .await?;
        sqlite::blocking(move || sqlite::check_file(&bus)).await
    }
}

fn damaged_held(sql: Sql<'_>, inner: &Inner) -> SqlResult<u64> {
    let query = format!("SELECT {ROW_COLUMNS} FROM outbox LEFT JOIN lanes ON lanes.id = lane");
    let mut routes = RouteReader::default();
    let mut damaged = 0;
    sql.scan(&query, &[], |row| {
        if read_row(row, inner, &mut routes)?.is_damaged {
            damaged += 1;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(damaged)
}

fn damaged_letters(sql: Sql<'_>) -> SqlResult<u64> {
    let mut routes = RouteReader::default();
    let mut damaged = 0;
    sql.scan(LETTERS, &[], |row| {
        if read_letter(row, &mut routes)?.cause.kind == CauseKind::Damaged {
            damaged += 1;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(damaged)
}
