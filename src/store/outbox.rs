//! The outbox: messages that the broker could not take, in the order in which they must go out.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use rusqlite::{Row, Transaction};
use serde::ser::SerializeStruct;

use super::{Filter, Inner, Store, dead_letters, destination, destination_id, json_list, page};
use crate::database::blocking;
use crate::dead_letter::DeadLetter;
use crate::error::{Error, Result, error};
use crate::message::{Message, MessageId, PerRoute, Priority, Route, RouteReader};
use crate::value::Moment;
use crate::{files, limits};

/// A message in the outbox. It serializes as `outbox list --json` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeldMessage {
    /// Its number in the outbox.
    pub id: i64,
    /// Its schema key.
    pub key: String,
    /// Where it is to go.
    pub destination: String,
    /// Whether this config sends there.
    pub reachable: bool,
    /// The message.
    pub message: Message,
}

impl serde::Serialize for HeldMessage {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut held = serializer.serialize_struct("HeldMessage", 9)?;
        held.serialize_field("id", &self.id)?;
        held.serialize_field("message_id", &self.message.wire_id())?;
        held.serialize_field("key", &self.key)?;
        held.serialize_field("priority", &self.message.priority())?;
        held.serialize_field("time", &Moment::millisecond_text(self.message.time))?;
        held.serialize_field("destination", &self.destination)?;
        held.serialize_field("reachable", &self.reachable)?;
        held.serialize_field("headers", self.message.headers())?;
        held.serialize_field("bytes", &self.message.body.len())?;
        held.end()
    }
}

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

impl Store {
    /// Up to `limit` held messages, oldest first. A page of large messages may be shorter.
    pub async fn held(&self, filter: &Filter, limit: usize) -> Result<Vec<HeldMessage>> {
        if filter.is_of_failures() {
            return Ok(Vec::new());
        }
        let filter = filter.clone();
        self.read(move |connection, inner| {
            let mut statement = connection.prepare_cached(
                "SELECT outbox.id, message_id, time, route, body, key, hosts, vhost, exchange, is_stream
                 FROM outbox CROSS JOIN lanes ON lanes.id = lane JOIN destinations ON destinations.id = destination
                 WHERE outbox.id > ?1 AND (?2 IS NULL OR key = ?2) AND (?3 IS NULL OR outbox.id IN (SELECT value FROM json_each(?3)))
                 ORDER BY outbox.id LIMIT ?4",
            )?;
            let mut routes = RouteReader::default();
            let rows = statement.query_and_then((filter.after, &filter.key, filter.id_list(), limit.min(1 << 30) as i64), |row| {
                let ((id, message), found) = (held_message(row, &mut routes)?, destination(row)?);
                Ok(HeldMessage { id, key: row.get("key")?, destination: found.to_string(), reachable: found.is_reached(&inner.config, &row.get::<_, String>("key")?), message })
            })?;
            page(rows, |held| held.message.body.len())
        })
        .await
    }

    /// Deletes held messages without sending them, and returns how many.
    pub async fn purge_held(&self, filter: &Filter) -> Result<u64> {
        if filter.is_of_failures() {
            return Ok(0);
        }
        let filter = filter.clone();
        let purged = self.write(move |transaction, _| {
            let sql = "DELETE FROM outbox WHERE id > ?1 AND lane IN (SELECT id FROM lanes WHERE ?2 IS NULL OR key = ?2)
                       AND (?3 IS NULL OR id IN (SELECT value FROM json_each(?3)))";
            let purged = transaction.execute(sql, (filter.after, &filter.key, filter.id_list()))?;
            recount(transaction)?;
            Ok(purged as u64)
        });
        let purged = purged.await?;
        self.shrink().await;
        Ok(purged)
    }

    /// Appends the messages in one commit. If they would overfill the outbox, only those that must be kept are.
    pub(crate) async fn hold(&self, messages: Vec<ToHold>) -> Result<Holding> {
        self.write(move |transaction, inner| {
            transaction.execute_batch("SAVEPOINT whole")?;
            let rows = append(transaction, inner, messages.iter().map(|held| &held.message))?;
            let size: f64 = transaction.query_row("SELECT total(bytes) FROM lanes", [], |row| row.get(0))?;
            let cap = inner.config.producer.max_outbox_mib;
            if size <= cap as f64 * limits::MIB as f64 {
                return Ok(Holding { rows: rows.into_iter().map(Some).collect(), full: None });
            }
            transaction.execute_batch("ROLLBACK TO whole")?;
            let kept = messages.iter().filter(|held| held.must_keep).map(|held| &held.message);
            let mut kept_rows = append(transaction, inner, kept)?.into_iter();
            let rows = messages.iter().map(|held| if held.must_keep { kept_rows.next() } else { None }).collect();
            Ok(Holding { rows, full: Some(error!(Store, "the outbox is full (producer.max_outbox_mib is {cap})")) })
        })
        .await
    }

    /// In one commit, stores the dead letters and removes the held messages that have been settled.
    pub(crate) async fn settle(&self, letters: Arc<Vec<DeadLetter>>, settled: Vec<i64>) -> Result<()> {
        self.write(move |transaction, inner| {
            dead_letters::insert(transaction, inner, &letters)?;
            let sql = "DELETE FROM outbox WHERE id IN (SELECT value FROM json_each(?)) RETURNING lane, octet_length(route) + length(body)";
            let mut removed = HashMap::new();
            for row in transaction.prepare_cached(sql)?.query_map([json_list(&settled)], |row| Ok((row.get(0)?, row.get::<_, i64>(1)?)))? {
                let (lane, size) = row?;
                let (depth, bytes) = removed.entry(lane).or_insert((0, 0));
                (*depth, *bytes) = (*depth - 1, *bytes - size);
            }
            adjust(transaction, removed)
        })
        .await
    }

    /// The lanes that hold anything. It never waits for a write.
    pub(crate) async fn depths(&self) -> Result<Vec<LaneDepth>> {
        let inner = Arc::clone(&self.0);
        blocking(move || {
            inner.watcher.read(|connection| {
                let sql = "SELECT lanes.id, key, priority, depth, hosts, vhost, exchange, is_stream
                       FROM lanes JOIN destinations ON destinations.id = destination WHERE depth > 0";
                let lane = |row: &Row<'_>| {
                    let key: String = row.get(1)?;
                    let elsewhere = Some(destination(row)?)
                        .filter(|found| !found.is_reached(&inner.config, &key))
                        .map(|found| found.to_string());
                    let (priority, depth) = (row.get::<_, u8>(2)?.try_into()?, row.get::<_, i64>(3)?.unsigned_abs());
                    Ok(LaneDepth { id: row.get(0)?, key, priority, depth, elsewhere })
                };
                connection.prepare_cached(sql)?.query_and_then([], lane)?.collect()
            })
        })
        .await
    }

    /// The next held messages of some lanes, each with its number.
    pub(crate) async fn next_held(&self, lanes: &[i64], after: i64, limit: usize) -> Result<HeldPage> {
        let lanes = json_list(lanes);
        self.read(move |connection, _| {
            let mut statement = connection.prepare_cached(
                "SELECT id, message_id, time, route, body FROM outbox WHERE id IN
                 (SELECT id FROM outbox WHERE lane IN (SELECT value FROM json_each(?1)) AND id > ?2 ORDER BY id LIMIT ?3) ORDER BY id",
            )?;
            let mut routes = RouteReader::default();
            let rows = statement.query_and_then((lanes, after, limit as i64), |row| held_message(row, &mut routes))?;
            Ok(HeldPage { messages: page(rows, |(_, message)| message.body.len())?, damaged: 0 })
        })
        .await
    }

    /// The right to send held messages, which one process has at a time so that they stay in order.
    pub(crate) async fn try_lock_outbox(&self) -> Result<Option<File>> {
        let path = self.path("outbox.lock");
        blocking(move || {
            files::try_lock(&path).map_err(|cause| error!(Store, "cannot lock {}: {cause}", path.display()))
        })
        .await
    }
}

/// Returns the messages' numbers in the outbox.
fn append<'a>(
    transaction: &Transaction<'_>,
    inner: &Inner,
    messages: impl Iterator<Item = &'a Message>,
) -> Result<Vec<i64>> {
    let mut rows = Vec::new();
    let mut insert = transaction
        .prepare_cached("INSERT INTO outbox (lane, message_id, time, route, body) VALUES (?, ?, ?, ?, ?)")?;
    let (mut routes, mut lanes, mut added) = (PerRoute::default(), HashMap::new(), HashMap::new());
    for message in messages {
        let found = routes.get(&message.route, |route| {
            let name = (route.exchange.clone(), route.key.clone(), route.priority);
            let lane = lanes.entry(name).or_insert_with(|| lane_id(transaction, inner, route));
            lane.clone().map(|lane| (lane, route.to_json()))
        });
        let (lane, route) = found.as_ref().map_err(Clone::clone)?;
        rows.push(insert.insert((lane, message.id.0, message.time, route, &message.body))?);
        let (depth, bytes) = added.entry(*lane).or_insert((0, 0));
        (*depth, *bytes) = (*depth + 1, *bytes + (route.len() + message.body.len()) as i64);
    }
    adjust(transaction, added)?;
    Ok(rows)
}

fn held_message(row: &Row<'_>, routes: &mut RouteReader) -> Result<(i64, Message)> {
    let route = routes.read(row.get_ref(3)?.as_str().unwrap_or_default())?;
    Ok((row.get(0)?, Message { id: MessageId(row.get(1)?), time: row.get(2)?, route, body: row.get(4)? }))
}

pub(super) fn lane_id(transaction: &Transaction<'_>, inner: &Inner, route: &Route) -> Result<i64> {
    let destination = destination_id(transaction, &inner.destination_of(route))?;
    let sql = "INSERT INTO lanes (destination, key, priority) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET key = ?2 RETURNING id";
    Ok(transaction
        .prepare_cached(sql)?
        .query_row((destination, &route.key, route.priority.unwrap_or_default().get()), |row| row.get(0))?)
}

fn adjust(transaction: &Transaction<'_>, changes: HashMap<i64, (i64, i64)>) -> Result<()> {
    let mut update =
        transaction.prepare_cached("UPDATE lanes SET depth = depth + ?, bytes = bytes + ? WHERE id = ?")?;
    changes.into_iter().try_for_each(|(lane, (depth, bytes))| Ok(update.execute((depth, bytes, lane)).map(drop)?))
}

/// Counts every lane anew, after a change to any number of rows.
pub(super) fn recount(transaction: &Transaction<'_>) -> Result<()> {
    let sql = "UPDATE lanes SET (depth, bytes) =
               (SELECT count(*), coalesce(sum(octet_length(route) + length(body)), 0) FROM outbox WHERE lane = lanes.id)";
    Ok(transaction.execute_batch(sql)?)
}
