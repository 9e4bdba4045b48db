//! The outbox as a publisher uses it: messages that the broker could not take, in the order in
//! which they must go out.

use std::sync::Arc;

use super::outbox_rows::{
    HAS_ROWS, HeldRow, ROW_COLUMNS, append, read_row, remove, remove_confirmed,
};
use super::sql::{Row, Sql, SqlResult, params};
use super::{Inner, Line, Store, Write, dead_letters, destinations};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::model::dead_letter::{CauseKind, DeadLetter, Stage};
use crate::model::message::{Message, Priority, RouteReader};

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
        self.write(Write::Add, move |sql, inner| hold(sql, inner, &messages))
            .await
    }

    /// The error that holding a message would give, if the outbox has reached its size limit or its
    /// database is down.
    pub(crate) async fn fullness(&self) -> Result<Option<Error>> {
        if let Some(outage) = self.outage() {
            return Ok(Some(outage));
        }
        self.read_on(Line::Watch, |sql, inner| {
            if outbox_bytes(sql)? < most_bytes(inner) {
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
                .write(Write::Remove, move |sql, _| remove(sql, &settled).map(drop))
                .await;
        }
        let write = if settled.is_empty() {
            Write::Add
        } else {
            Write::Update
        };
        let to_store = Arc::clone(&letters);
        let to_remove = settled.clone();
        let stored = self.write(write, move |sql, inner| {
            // The letters can then use the pages that this frees.
            remove(sql, &to_remove)?;
            dead_letters::insert(sql, inner, to_store.iter())
        });
        let stored = stored.await;
        if stored.is_err() && !settled.is_empty() {
            self.write(Write::Remove, move |sql, _| {
                remove_confirmed(sql, &settled, &letters)
            })
            .await?;
        }
        stored
    }

    /// The lanes that hold anything. It never waits for a write.
    pub(crate) async fn depths(&self) -> Result<Vec<LaneDepth>> {
        self.read_on(Line::Watch, depths).await
    }

    /// When the oldest message that is held for this config was made, in microseconds since 1970.
    /// With `keys`, only theirs count. It never waits for a write.
    #[cfg(feature = "server")]
    pub(crate) async fn oldest_held(&self, keys: Option<Vec<String>>) -> Result<Option<i64>> {
        self.read_on(Line::Watch, move |sql, inner| {
            let query = "SELECT time FROM outbox WHERE lane BETWEEN ?1 AND ?1
                         ORDER BY lane, id LIMIT 1";
            let mut times = Vec::new();
            for lane in depths(sql, inner)? {
                let is_wanted = keys.as_ref().is_none_or(|keys| keys.contains(&lane.key));
                if is_wanted && lane.elsewhere.is_none() {
                    times.extend(sql.integer(query, params![lane.id])?);
                }
            }
            Ok(times.into_iter().min())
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
        let lanes = lanes.to_vec();
        let rows = self.read(move |sql, inner| next_rows(sql, inner, &lanes, after, limit));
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
            self.0.config().events.dead_lettered(letter);
        }
        self.measure_dead_letters().await;
        Ok(letters.len() as u64)
    }
}

fn depths(sql: Sql<'_>, inner: &Inner) -> SqlResult<Vec<LaneDepth>> {
    // In a file the rows alone decide whether a lane is empty, so that a damaged count cannot hide
    // a message. PostgreSQL would search all the rows that a drain has just deleted.
    let may_have_rows = sql.pick("TRUE", "depth > 0");
    let query = format!(
        "SELECT lanes.id, key, priority, depth, hosts, vhost, exchange, is_stream
         FROM lanes JOIN destinations ON destinations.id = destination
         WHERE {may_have_rows} AND {HAS_ROWS}"
    );
    sql.all(&query, &[], |row| read_lane(row, inner))
}

/// The oldest rows after `after` of some lanes. It is empty only if there are none.
fn next_rows(
    sql: Sql<'_>,
    inner: &Inner,
    lanes: &[i64],
    after: i64,
    limit: usize,
) -> SqlResult<Vec<HeldRow>> {
    let next_ids = "SELECT id FROM outbox WHERE lane = ?1 AND id > ?2 ORDER BY id LIMIT ?3";
    let query = format!(
        "SELECT {ROW_COLUMNS} FROM outbox LEFT JOIN lanes ON lanes.id = lane
         WHERE outbox.id IN ?1 ORDER BY outbox.id"
    );
    let mut after = after;
    loop {
        let mut ids = Vec::new();
        for &lane in lanes {
            ids.extend(sql.integers(next_ids, params![lane, after, limit as i64])?);
        }
        ids.sort_unstable();
        ids.truncate(limit);
        let Some(&last) = ids.last() else {
            return Ok(Vec::new());
        };
        let mut routes = RouteReader::default();
        let rows = sql.page(
            &query,
            params![&ids],
            limit,
            |row| read_row(row, inner, &mut routes),
            |row| row.message.body.len(),
        )?;
        if !rows.is_empty() {
            return Ok(rows);
        }
        // Another process has just purged them all.
        after = last;
    }
}

fn hold(sql: Sql<'_>, inner: &Inner, messages: &[ToHold]) -> SqlResult<Holding> {
    sql.execute("SAVEPOINT whole", &[])?;
    let all = messages.iter().map(|held| &held.message);
    let rows = append(sql, inner, all)?;
    if outbox_bytes(sql)? <= most_bytes(inner) {
        return Ok(Holding {
            rows: rows.into_iter().map(Some).collect(),
            full: None,
        });
    }

    sql.execute("ROLLBACK TO whole", &[])?;
    let kept = messages.iter().filter(|held| held.must_keep);
    let mut kept_rows = append(sql, inner, kept.map(|held| &held.message))?.into_iter();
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

fn outbox_bytes(sql: Sql<'_>) -> SqlResult<f64> {
    let sizes = sql.integers("SELECT bytes FROM lanes", &[])?;
    Ok(sizes.into_iter().map(|bytes| bytes as f64).sum())
}

fn most_bytes(inner: &Inner) -> f64 {
    inner.config().producer.max_outbox_mib as f64 * limits::MIB as f64
}

fn full(inner: &Inner) -> Error {
    error!(
        Store,
        "the outbox is full (producer.max_outbox_mib is {})",
        inner.config().producer.max_outbox_mib
    )
}

fn read_lane(row: &Row<'_>, inner: &Inner) -> SqlResult<LaneDepth> {
    let key = row.text("key")?;
    let destination = destinations::read(row)?;
    let elsewhere = if destination.is_reached(&inner.config(), &key) {
        None
    } else {
        Some(destination.to_string())
    };
    let priority = u8::try_from(row.integer("priority")?).unwrap_or(u8::MAX);
    Ok(LaneDepth {
        id: row.integer("id")?,
        key,
        priority: priority.try_into()?,
        depth: row.integer("depth")?.max(1).unsigned_abs(),
        elsewhere,
    })
}
