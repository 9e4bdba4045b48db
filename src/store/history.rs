//! Stores, reads and expires the batches of the history.

use std::ops::{ControlFlow, RangeInclusive};
use std::path::Path;
use std::sync::Arc;

use super::history_batch::{HistoryBatch, PackedHistory};
use super::sql::{Row, Sql, SqlResult, params};
use super::{Line, PURGE_ROWS, Store, Write, checksum};
use crate::config::HistorySettings;
use crate::error::Result;
use crate::limits;
use crate::model::writer_schema::WriterSchema;
use crate::value::Moment;

const COLUMNS: &str = "id, first_time, last_time, left_out, checksum, entries";
/// What a row takes beside its entries, about.
const ROW_BYTES: i64 = 64;
/// The most that one commit deletes, so that the outbox never waits long for its turn.
const DELETE_BYTES: i64 = 4 * limits::MIB as i64;
/// A read ends once it has this many bytes.
const READ_BYTES: usize = 256 * 1024;

/// A row of the history.
#[derive(Debug)]
pub(crate) struct StoredBatch {
    pub id: i64,
    /// It is `None` if the row has been damaged.
    pub batch: Option<HistoryBatch>,
}

impl StoredBatch {
    fn read(row: &Row<'_>) -> SqlResult<StoredBatch> {
        let batch = HistoryBatch {
            first_time: row.integer("first_time")?,
            last_time: row.integer("last_time")?,
            left_out: row.integer("left_out")?,
            entries: row.bytes("entries")?.to_vec(),
        };
        let is_sound = row.integer("checksum")? == checksum_of(&batch);
        Ok(StoredBatch {
            id: row.integer("id")?,
            batch: is_sound.then_some(batch),
        })
    }

    /// How many entries it lacks. A damaged row lacks at least one.
    pub fn left_out(&self) -> u64 {
        match &self.batch {
            Some(batch) => batch.left_out.unsigned_abs(),
            None => 1,
        }
    }
}

fn checksum_of(batch: &HistoryBatch) -> i64 {
    checksum::of(&[
        &batch.first_time.to_le_bytes(),
        &batch.last_time.to_le_bytes(),
        &batch.left_out.to_le_bytes(),
        &batch.entries,
    ])
}

/// What may stay in the history.
#[derive(Clone, Copy)]
struct Bounds {
    /// In microseconds since 1970.
    oldest_time: i64,
    most_bytes: i64,
}

impl Store {
    /// Adds batches in one commit. A batch that is there already is not added again, so this can be
    /// repeated after a commit whose answer was lost.
    pub(crate) async fn add_history(&self, packed: &Arc<PackedHistory>) -> Result<()> {
        let packed = Arc::clone(packed);
        self.write_on(Line::History, Write::Add, move |sql, _| add(sql, &packed))
            .await
    }

    /// Deletes the oldest batches until the rest are within the settings.
    ///
    /// In a state directory the history also takes no more room than is left free on the disk, so
    /// that it gives way to the outbox.
    pub(crate) async fn expire_history(&self, settings: &HistorySettings) -> Result<()> {
        let mut bounds = Bounds {
            oldest_time: settings.oldest_time(Moment::now_micros()),
            most_bytes: i64::try_from(settings.max_mib)
                .unwrap_or(i64::MAX)
                .saturating_mul(limits::MIB as i64),
        };
        let room = self.read_on(Line::History, |sql, inner| {
            let directory = inner.backend.directory();
            match directory.and_then(|directory| free_bytes(&directory.path)) {
                Some(free) => Ok(Some(free.saturating_add(size(sql)?))),
                None => Ok(None),
            }
        });
        if let Some(room) = room.await? {
            bounds.most_bytes = bounds.most_bytes.min(room / 2);
        }
        self.delete_history_outside(bounds).await
    }

    pub(crate) async fn clear_history(&self) -> Result<()> {
        let nothing = Bounds {
            oldest_time: i64::MAX,
            most_bytes: 0,
        };
        self.delete_history_outside(nothing).await
    }

    async fn delete_history_outside(&self, bounds: Bounds) -> Result<()> {
        loop {
            let delete = move |sql: Sql<'_>, _: &_| delete_oldest(sql, bounds);
            if !self.write_on(Line::History, Write::Remove, delete).await? {
                return Ok(());
            }
        }
    }

    /// Adds the whole history to that of `target`, oldest first, and then deletes it here.
    pub(super) async fn move_history(&self, target: &Store) -> Result<()> {
        let schemas = self.read(|sql, _| {
            let all = "SELECT schema FROM history_schemas";
            sql.all(all, &[], |row| Ok(WriterSchema::new(&row.text(0)?)))
        });
        let mut schemas = schemas.await?;
        let mut after = 0;
        loop {
            let page = self.read(move |sql, _| {
                let next = format!("SELECT {COLUMNS} FROM history WHERE id > ?1 ORDER BY id");
                let size = |stored: &StoredBatch| {
                    stored.batch.as_ref().map_or(0, |batch| batch.entries.len())
                };
                sql.page(&next, params![after], 1000, StoredBatch::read, size)
            });
            let page = page.await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            let packed = PackedHistory {
                batches: page.into_iter().filter_map(|stored| stored.batch).collect(),
                schemas: std::mem::take(&mut schemas),
            };
            target.add_history(&Arc::new(packed)).await?;
        }
        self.clear_history().await
    }

    /// Some of the batches up to the one numbered `newest` that may have entries in `period`,
    /// newest first.
    pub(crate) async fn history_batches(
        &self,
        newest: i64,
        period: RangeInclusive<i64>,
    ) -> Result<Vec<StoredBatch>> {
        self.read_on(Line::Scan, move |sql, _| {
            // A server sends rows before they are asked for, so the sizes are read first.
            let sizes = "SELECT id, length(entries) FROM history
                         WHERE id <= ?1 AND last_time >= ?2 AND first_time <= ?3 ORDER BY id DESC";
            let mut ids = Vec::new();
            let mut bytes = 0;
            sql.scan(
                sizes,
                params![newest, *period.start(), *period.end()],
                |row| {
                    ids.push(row.integer(0)?);
                    bytes += (row.integer(1)? + ROW_BYTES) as usize;
                    if bytes >= READ_BYTES {
                        return Ok(ControlFlow::Break(()));
                    }
                    Ok(ControlFlow::Continue(()))
                },
            )?;
            let batches = format!("SELECT {COLUMNS} FROM history WHERE id IN ?1 ORDER BY id DESC");
            sql.all(&batches, params![&ids[..]], StoredBatch::read)
        })
        .await
    }

    /// The schema with this digest, as JSON. One that has been damaged counts as missing.
    pub(crate) async fn history_schema(&self, digest: i64) -> Result<Option<String>> {
        let found = self.read_on(Line::Scan, move |sql, _| {
            let query = "SELECT schema FROM history_schemas WHERE digest = ?1";
            sql.one(query, params![digest], |row| row.text(0))
        });
        let text = found.await?;
        Ok(text.filter(|text| WriterSchema::new(text).digest == digest))
    }
}

fn add(sql: Sql<'_>, packed: &PackedHistory) -> SqlResult<()> {
    for schema in &packed.schemas {
        let insert = "INSERT INTO history_schemas (digest, schema) VALUES (?1, ?2)
                      ON CONFLICT (digest) DO NOTHING";
        sql.execute(insert, params![schema.digest, schema.text.as_deref()])?;
    }
    let mut bytes = 0;
    for batch in &packed.batches {
        let insert = "INSERT INTO history (first_time, last_time, left_out, checksum, entries)
                      VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (checksum) DO NOTHING";
        let values = params![
            batch.first_time,
            batch.last_time,
            batch.left_out,
            checksum_of(batch),
            &batch.entries
        ];
        if sql.execute(insert, values)? > 0 {
            bytes += batch.entries.len() as i64 + ROW_BYTES;
        }
    }
    grow(sql, bytes)
}

/// Deletes some of the oldest batches that are outside the bounds. Returns whether there were any.
fn delete_oldest(sql: Sql<'_>, bounds: Bounds) -> SqlResult<bool> {
    let excess = size(sql)? - bounds.most_bytes;
    let mut last_id = None;
    let mut bytes = 0;
    let oldest = "SELECT id, last_time, length(entries) FROM history ORDER BY id LIMIT ?1";
    sql.scan(oldest, params![PURGE_ROWS], |row| {
        let must_go = bytes < excess || row.integer(1)? < bounds.oldest_time;
        if !must_go || bytes >= DELETE_BYTES {
            return Ok(ControlFlow::Break(()));
        }
        last_id = Some(row.integer(0)?);
        bytes += row.integer(2)? + ROW_BYTES;
        Ok(ControlFlow::Continue(()))
    })?;
    let Some(last_id) = last_id else {
        return Ok(false);
    };
    sql.execute("DELETE FROM history WHERE id <= ?1", params![last_id])?;
    grow(sql, -bytes)?;
    Ok(true)
}

fn size(sql: Sql<'_>) -> SqlResult<i64> {
    let bytes = sql.integer("SELECT bytes FROM history_size WHERE id = 1", &[])?;
    Ok(bytes.unwrap_or_default())
}

fn grow(sql: Sql<'_>, bytes: i64) -> SqlResult<()> {
    let update = "UPDATE history_size SET bytes = bytes + ?1 WHERE id = 1";
    sql.execute(update, params![bytes])?;
    Ok(())
}

/// The free room on the disk that `path` is on, where that can be found out.
fn free_bytes(path: &Path) -> Option<i64> {
    #[cfg(unix)]
    {
        let disk = rustix::fs::statvfs(path).ok()?;
        disk.f_bavail.saturating_mul(disk.f_frsize).try_into().ok()
    }
    #[cfg(not(unix))]
    None
}
