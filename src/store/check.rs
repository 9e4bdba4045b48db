//! Reads all of the store, to find damage before a drain or a retry does.

use rusqlite::Connection;

use super::dead_letters::{LETTERS, read_letter};
use super::outbox_rows::{ROW_COLUMNS, read_row};
use super::{Inner, Store};
use crate::error::{Result, error};
use crate::model::dead_letter::CauseKind;
use crate::model::message::RouteReader;
use crate::support::sqlite::{self, SqlResult};

impl Store {
    /// Checks the structure of the databases, and every held message and dead letter. It changes
    /// nothing.
    pub(crate) async fn check(&self) -> Result<()> {
        let bus = self.0.directory.join("bus.db");
        self.read(|connection, inner| {
            sqlite::check_structure(connection)?;
            let held = damaged_held(connection, inner)?;
            let dead = damaged_letters(connection)?;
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

fn damaged_held(connection: &Connection, inner: &Inner) -> SqlResult<u64> {
    let mut statement = connection.prepare(&format!(
        "SELECT {ROW_COLUMNS} FROM outbox LEFT JOIN lanes ON lanes.id = lane"
    ))?;
    let mut rows = statement.query([])?;
    let mut routes = RouteReader::default();
    let mut damaged = 0;
    while let Some(row) = rows.next()? {
        if read_row(row, inner, &mut routes)?.is_damaged {
            damaged += 1;
        }
    }
    Ok(damaged)
}

fn damaged_letters(connection: &Connection) -> SqlResult<u64> {
    let mut statement = connection.prepare(LETTERS)?;
    let mut rows = statement.query([])?;
    let mut routes = RouteReader::default();
    let mut damaged = 0;
    while let Some(row) = rows.next()? {
        if read_letter(row, &mut routes)?.cause.kind == CauseKind::Damaged {
            damaged += 1;
        }
    }
    Ok(damaged)
}
