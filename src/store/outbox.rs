//! The outbox as a publisher uses it: messages that the broker could not take, in the order in which they must go out.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::sync::Arc;

use rusqlite::{Connection, Row, Transaction};

use super::{
    Inner, OUTBOX_LOCK_FILE, Store, Write, checksum, dead_letters, destinations, json_list, page,
};
use crate::error::{Error, Result, error};
use crate::limits;
use crate::model::dead_letter::{CauseKind, DeadLetter, Stage};
use crate::model::message::{Message, PerRoute, Priority, Route, RouteReader};
use crate::support::files;
use crate::support::message_id::MessageId;
use crate::support::sqlite::blocking;

/// The columns that [`read_row`] takes, in its order. The query must join `lanes`.
pub(super) const ROW_COLUMNS: &str = "outbox.id, message_id, time, route, body, checksum, key";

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
    /// It is kept even if the outbox is over its size limit. Either it has been sent and may yet arrive, so that a
    /// refusal would be untrue, or it came from a pipe and is nowhere else. There are only a few windows of these.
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

/// One row of the outbox.
pub(super) struct HeldRow {
    pub id: i64,
    /// If the row is damaged, this is what could be read of it.
    pub message: Message,
    pub is_damaged: bool,
}

impl Store {
    /// Appends the messages in one commit. If they would overfill the outbox, only those that must be kept are.
    pub(crate) async fn hold(&self, messages: Vec<ToHold>) -> Result<Holding> {
        self.write(Write::Add, move |transaction, inner| {
            transaction.execute_batch("SAVEPOINT whole")?;
            let rows = append(
                transaction,
                inner,
                messages.iter().map(|held| &held.message),
            )?;
            if outbox_bytes(transaction)? <= most_bytes(inner) {
                return Ok(Holding {
                    rows: rows.into_iter().map(Some).collect(),
                    full: None,
                });
            }
            transaction.execute_batch("ROLLBACK TO whole")?;
            let kept = messages
                .iter()
                .filter(|held| held.must_keep)
                .map(|held| &held.message);
            let mut kept_rows = append(transaction, inner, kept)?.into_iter();
            let rows = messages
                .iter()
                .map(|held| {
                    if held.must_keep {
                        kept_rows.next()
                    } else {
                        None
                    }
                })
                .collect();
            Ok(Holding {
                rows,
                full: Some(full(inner)),
            })
        })
        .await
    }

    /// The error that holding a message would give, if the outbox has reached its size limit.
    pub(crate) async fn fullness(&self) -> Result<Option<Error>> {
        self.watch(|connection, inner| {
            Ok((outbox_bytes(connection)? >= most_bytes(inner)).then(|| full(inner)))
        })
        .await
    }

    /// In one commit, stores the dead letters and removes the held messages that have been settled. It can be repeated.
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
        let (to_store, to_remove) = (Arc::clone(&letters), settled.clone());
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
            let sql = "SELECT lanes.id, key, priority, max(depth, 1) AS depth, hosts, vhost, exchange, is_stream
                       FROM lanes JOIN destinations ON destinations.id = destination
                       WHERE EXISTS (SELECT 1 FROM outbox WHERE lane = lanes.id)";
            connection.prepare_cached(sql)?.query_and_then([], |row| read_lane(row, inner))?.collect()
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
                "SELECT {ROW_COLUMNS} FROM outbox LEFT JOIN lanes ON lanes.id = lane WHERE outbox.id IN
                     (SELECT id FROM outbox WHERE lane IN (SELECT value FROM json_each(?1)) AND id > ?2 ORDER BY id LIMIT ?3)
                 ORDER BY outbox.id"
            ))?;
            let mut routes = RouteReader::default();
            let rows = statement.query_and_then((lanes, after, limit as i64), |row| read_row(row, inner, &mut routes))?;
            page(rows, |row| row.message.body.len())
        });
        let (damaged, sound): (Vec<_>, Vec<_>) =
            rows.await?.into_iter().partition(|row| row.is_damaged);
        let mut page = HeldPage {
            messages: sound.into_iter().map(|row| (row.id, row.message)).collect(),
            damaged: 0,
        };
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
            // Once the directory is gone, what this process has open is the last copy of the held messages.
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

fn outbox_bytes(connection: &Connection) -> Result<f64> {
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

fn read_lane(row: &Row<'_>, inner: &Inner) -> Result<LaneDepth> {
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

/// A row's checksum, less its route's share.
fn content_checksum(id: MessageId, time: i64, body: &[u8]) -> i64 {
    checksum::of(&[&id.0, &time.to_le_bytes(), body])
}

/// Reads [`ROW_COLUMNS`].
pub(super) fn read_row(row: &Row<'_>, inner: &Inner, routes: &mut RouteReader) -> Result<HeldRow> {
    let stored_id = checksum::message_id(row, 1)?;
    let id = stored_id.unwrap_or(MessageId::NIL);
    let time = checksum::integer(row, 2)?;
    let json = checksum::bytes(row, 3)?;
    let body = checksum::bytes(row, 4)?;
    let computed = content_checksum(id, time, body) ^ checksum::of_route(json);
    let is_sound = stored_id.is_some() && checksum::agrees(row.get_ref(5)?, computed);

    let stored_route = str::from_utf8(json)
        .ok()
        .and_then(|json| routes.read(json).ok());
    let is_damaged = !is_sound || stored_route.is_none();
    let mut route = stored_route.unwrap_or_default();
    if is_damaged {
        // The lane knows where the message belongs, whatever is left of its route.
        let route = Arc::make_mut(&mut route);
        route.key = checksum::text(row, 6)?.unwrap_or_default();
        route.exchange = inner.config.exchange_of(&route.key).to_owned();
    }
    Ok(HeldRow {
        id: row.get(0)?,
        message: Message {
            id,
            time,
            route,
            body: body.to_vec(),
        },
        is_damaged,
    })
}

/// What the rows of the messages with one route share.
struct StoredRoute {
    lane: i64,
    json: String,
    checksum: i64,
}

/// How much a lane has grown, or with negative numbers, shrunk.
#[derive(Default)]
struct LaneChange {
    depth: i64,
    bytes: i64,
}

/// Returns the messages' numbers in the outbox.
fn append<'a>(
    transaction: &Transaction<'_>,
    inner: &Inner,
    messages: impl Iterator<Item = &'a Message>,
) -> Result<Vec<i64>> {
    let sql = "INSERT INTO outbox (lane, message_id, time, route, body, checksum) VALUES (?, ?, ?, ?, ?, ?)";
    let mut insert = transaction.prepare_cached(sql)?;
    let mut routes = PerRoute::default();
    let mut lanes = HashMap::new();
    let mut changes = HashMap::<i64, LaneChange>::new();
    let mut rows = Vec::new();
    for message in messages {
        let route = routes.get(&message.route, |route| -> Result<StoredRoute> {
            let name = (route.exchange.clone(), route.key.clone(), route.priority);
            let lane = lanes
                .entry(name)
                .or_insert_with(|| lane_id(transaction, inner, route))
                .clone()?;
            let json = route.to_json();
            Ok(StoredRoute {
                lane,
                checksum: checksum::of_route(json.as_bytes()),
                json,
            })
        });
        let route = route.as_ref().map_err(Clone::clone)?;
        let checksum = content_checksum(message.id, message.time, &message.body) ^ route.checksum;
        rows.push(insert.insert((
            route.lane,
            message.id.0,
            message.time,
            &route.json,
            &message.body,
            checksum,
        ))?);
        let change = changes.entry(route.lane).or_default();
        change.depth += 1;
        change.bytes += (route.json.len() + message.body.len()) as i64;
    }
    adjust(transaction, changes)?;
    Ok(rows)
}

/// Deletes rows, and returns how many there were.
pub(super) fn remove(transaction: &Transaction<'_>, ids: &[i64]) -> Result<u64> {
    let sql = "DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?))
               RETURNING lane, octet_length(route) + octet_length(body)";
    let mut statement = transaction.prepare_cached(sql)?;
    let mut rows = statement.query([json_list(ids)])?;
    let mut changes = HashMap::<i64, LaneChange>::new();
    let mut removed = 0;
    while let Some(row) = rows.next()? {
        let change = changes.entry(row.get(0)?).or_default();
        change.depth -= 1;
        change.bytes -= checksum::integer(row, 1)?;
        removed += 1;
    }
    adjust(transaction, changes)?;
    Ok(removed)
}

/// Deletes those of the settled rows that have not become dead letters.
fn remove_confirmed(
    transaction: &Transaction<'_>,
    settled: &[i64],
    letters: &[DeadLetter],
) -> Result<()> {
    let dead: HashSet<MessageId> = letters.iter().map(|letter| letter.message_id).collect();
    let sql = "SELECT id, message_id FROM outbox WHERE id IN (SELECT value FROM json_each(?))";
    let mut statement = transaction.prepare(sql)?;
    let mut rows = statement.query([json_list(settled)])?;
    let mut confirmed = Vec::new();
    while let Some(row) = rows.next()? {
        if checksum::message_id(row, 1)?.is_some_and(|id| !dead.contains(&id)) {
            confirmed.push(row.get(0)?);
        }
    }
    remove(transaction, &confirmed).map(drop)
}

pub(super) fn lane_id(transaction: &Transaction<'_>, inner: &Inner, route: &Route) -> Result<i64> {
    let destination = destinations::id(transaction, &inner.destination_of(route))?;
    let sql = "INSERT INTO lanes (destination, key, priority) VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET key = ?2 RETURNING id";
    let priority = route.priority.unwrap_or_default().get();
    Ok(transaction
        .prepare_cached(sql)?
        .query_row((destination, &route.key, priority), |row| row.get(0))?)
}

/// A lane that has become empty starts again from zero, so damage cannot leave its counts wrong for ever.
fn adjust(transaction: &Transaction<'_>, changes: HashMap<i64, LaneChange>) -> Result<()> {
    let mut add = transaction
        .prepare_cached("UPDATE lanes SET depth = depth + ?, bytes = bytes + ? WHERE id = ?")?;
    let mut reset = transaction.prepare_cached(
        "UPDATE lanes SET depth = 0, bytes = 0 WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM outbox WHERE lane = ?1)",
    )?;
    for (lane, change) in changes {
        add.execute((change.depth, change.bytes, lane))?;
        reset.execute([lane])?;
    }
    Ok(())
}
