//! The outbox as a publisher uses it: messages that the broker could not take, in the order in
//! which they must go out.

use std::fs::File;
use std::sync::Arc;

use rusqlite::{Connection, Row, Transaction};

use super::outbox_rows::{HeldRow, ROW_COLUMNS, append, read_row, remove, remove_confirmed};
use super::{Inner, OUTBOX_LOCK_FILE, Store, Write, dead_letters, destinations, page};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::model::dead_letter::{CauseKind, DeadLetter, Stage};
use crate::model::message::{Message, Priority, RouteReader};
use crate::support::files;
use crate::support::sqlite::{SqlResult, blocking, json_list};

/// How many messages of one destination, key and priority are held.
pub(crate) struct LaneDepth {
    pub id: i64,
    pub key: String,
    pub priority: Priority,
    pub depth: u64,
    /// The destination, if it is not one of this config's.
    pub elsewhere: Option<String>,
}

/// A message for the outbox.
#[derive(Debug)]
pub(crate) struct ToHold {
    pub message: Message,
    /// It is kept even if the outbox is over its size limit. Either it has been sent and may yet
    /// arrive, so that a refusal would be untrue, or it came from a pipe and is nowhere else. There
    /// are only a few windows of these.
    pub must_keep: bool,
}

/// What the outbox did with the messages that it was given.
#[derive(Debug)]
pub(crate) struct Holding {
    /// Each message's number in the outbox, or `None` if it was not kept.
    pub rows: Vec<Option<i64>>,
    /// Set if the outbox is full, also when every message was kept.
    pub full: Option<Error>,
}

/// The next held messages of a lane. It is empty, with nothing damaged, only if there are no more.
#[derive(Debug, Default)]
pub(crate) struct HeldPage {
    /// Each with its number in the outbox.
    pub messages: Vec<(i64, Message)>,
    /// How many damaged rows were moved to the dead letters on the way.
    pub damaged: u64,
}

impl Store {
    /// Appends the messages in one commit. If they would overfill the outbox, only those that must
    /// be kept are.
    pub(crate) async fn hold(&self, messages: Vec<ToHold>) -> Result<Holding> {
        self.write(Write::Add, move |transaction, inner| {
            hold(transaction, inner, &messages)
        })
        .await
    }

    /// The error that holding a message would give, if the outbox has reached its size limit.
    pub(crate) async fn fullness(&self) -> Result<Option<Error>> {
        self.watch(|connection, inner| {
            if outbox_bytes(connection)? < most_bytes(inner) {
                return Ok(None);
            }
            Ok(Some(full(inner)))
        })
        .await
    }

    /// In one commit, stores the dead letters and removes the held messages that have been settled.
    /// It can be repeated.
    ///
    /// If the letters cannot be stored, the messages that were confirmed are removed all the same.
    pub(crate) async fn settle(
        &self,
        letters: Arc<Vec<DeadLetter>>,
        settled: Vec<i64>,
    ) -> Result<()> {
        if letters.is_empty() {
            return self
                .write(Write::Remove, move |transaction, _| {
                    remove(transaction, &settled).map(drop)
                })
                .await;
        }
        let write = if settled.is_empty() {
            Write::Add
        } else {
            Write::Update
        };
        let to_store = Arc::clone(&letters);
        let to_remove = settled.clone();
        let stored = self.write(write, move |transaction, inner| {
            // The letters can then use the pages that this frees.
            remove(transaction, &to_remove)?;
            dead_letters::insert(transaction, inner, &to_store)
        });
        let stored = stored.await;
        if stored.is_err() && !settled.is_empty() {
            self.write(Write::Remove, move |transaction, _| {
                remove_confirmed(transaction, &settled, &letters)
            })
            .await?;
        }
        stored
    }

    /// The lanes that hold anything. It never waits for a write.
    pub(crate) async fn depths(&self) -> Result<Vec<LaneDepth>> {
        self.watch(|connection, inner| {
            // The rows decide whether a lane is empty, so a damaged count cannot hide a message.
            let mut statement = connection.prepare_cached(
                "SELECT lanes.id, key, priority, max(depth, 1) AS depth,
                     hosts, vhost, exchange, is_stream
                 FROM lanes JOIN destinations ON destinations.id = destination
                 WHERE EXISTS (SELECT 1 FROM outbox WHERE lane = lanes.id)",
            )?;
            let lanes = statement.query_and_then([], |row| read_lane(row, inner))?;
            lanes.collect()
        })
        .await
    }

    /// The next held messages of some lanes. Damaged ones among them become dead letters.
    pub(crate) async fn next_held(
        &self,
        lanes: &[i64],
        after: i64,
        limit: usize,
    ) -> Result<HeldPage> {
        let lanes = json_list(lanes);
        let rows = self.read(move |connection, inner| {
            let mut statement = connection.prepare_cached(&format!(
                "SELECT {ROW_COLUMNS} FROM outbox LEFT JOIN lanes ON lanes.id = lane
                 WHERE outbox.id IN
                     (SELECT id FROM outbox
                      WHERE lane IN (SELECT value FROM json_each(?1)) AND id > ?2
                      ORDER BY id LIMIT ?3)
                 ORDER BY outbox.id"
            ))?;
            let mut routes = RouteReader::default();
            let values = (lanes, after, limit as i64);
            let rows = statement.query_and_then(values, |row| read_row(row, inner, &mut routes))?;
            page(rows, |row| row.message.body.len())
        });
        let mut page = HeldPage::default();
        let mut damaged = Vec::new();
        for row in rows.await? {
            if row.is_damaged {
                damaged.push(row);
            } else {
                page.messages.push((row.id, row.message));
            }
        }
        match self.set_aside(damaged).await {
            Ok(count) => page.damaged = count,
            Err(cause) if page.messages.is_empty() => return Err(cause),
            Err(cause) => tracing::debug!("damaged messages stay in the outbox for now: {cause}"),
        }
        Ok(page)
    }

    /// Moves damaged rows to the dead letters, and returns how many.
    async fn set_aside(&self, rows: Vec<HeldRow>) -> Result<u64> {
        if rows.is_empty() {
            return Ok(0);
        }
        let mut ids = Vec::new();
        let mut letters = Vec::new();
        for row in rows {
            let error = format!(
                "it was damaged on disk while it was held (outbox entry {}), so it was not sent",
                row.id
            );
            ids.push(row.id);
            letters.push(
                DeadLetter::of_message(row.message, Stage::Send, error).because(CauseKind::Damaged),
            );
        }
        let letters = Arc::new(letters);
        self.settle(Arc::clone(&letters), ids).await?;
        for letter in letters.iter() {
            self.0.config.events.dead_lettered(letter);
        }
        self.measure_dead_letters().await;
        Ok(letters.len() as u64)
    }

    /// The right to send held messages, which one process has at a time so that they stay in order.
    pub(crate) async fn try_lock_outbox(&self) -> Result<Option<File>> {
        let inner = Arc::clone(&self.0);
        blocking(move || {
            let path = inner.directory.join(OUTBOX_LOCK_FILE);
            // Once the directory is gone, what this process has open is the last copy of the held
            // messages.
            let file = match inner.database.check_in_place() {
                Ok(()) => files::open_private(&path),
                Err(_) => inner.outbox_lock.try_clone(),
            };
            file.and_then(files::try_lock_file).map_err(|cause| {
                error!(Store, "cannot lock {}: {cause}", path.display()).caused_by(cause)
            })
        })
        .await
    }
}

fn hold(transaction: &Transaction<'_>, inner: &Inner, messages: &[ToHold]) -> SqlResult<Holding> {
    transaction.execute_batch("SAVEPOINT whole")?;
    let all = messages.iter().map(|held| &held.message);
    let rows = append(transaction, inner, all)?;
    if outbox_bytes(transaction)? <= most_bytes(inner) {
        return Ok(Holding {
            rows: rows.into_iter().map(Some).collect(),
            full: None,
        });
    }

    transaction.execute_batch("ROLLBACK TO whole")?;
    let kept = messages.iter().filter(|held| held.must_keep);
    let mut kept_rows = append(transaction, inner, kept.map(|held| &held.message))?.into_iter();
    let mut rows = Vec::with_capacity(messages.len());
    for held in messages {
        rows.push(if held.must_keep {
            kept_rows.next()
        } else {
            None
        });
    }
    Ok(Holding {
        rows,
        full: Some(full(inner)),
    })
}

fn outbox_bytes(connection: &Connection) -> SqlResult<f64> {
    Ok(connection
        .prepare_cached("SELECT total(bytes) FROM lanes")?
        .query_row([], |row| row.get(0))?)
}

fn most_bytes(inner: &Inner) -> f64 {
    inner.config.producer.max_outbox_mib as f64 * limits::MIB as f64
}

fn full(inner: &Inner) -> Error {
    error!(
        Store,
        "the outbox is full (producer.max_outbox_mib is {})", inner.config.producer.max_outbox_mib
    )
}

fn read_lane(row: &Row<'_>, inner: &Inner) -> SqlResult<LaneDepth> {
    let key: String = row.get("key")?;
    let destination = destinations::read(row)?;
    let elsewhere = if destination.is_reached(&inner.config, &key) {
        None
    } else {
        Some(destination.to_string())
    };
    Ok(LaneDepth {
        id: row.get("id")?,
        key,
        priority: row.get::<_, u8>("priority")?.try_into()?,
        depth: row.get::<_, i64>("depth")?.unsigned_abs(),
        elsewhere,
    })
}
