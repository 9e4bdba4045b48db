//! Writes, reads and deletes the outbox's rows, and keeps each lane's counts in step with them.
//!
//! A lane is the held messages of one destination, schema key and priority.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rusqlite::{Row, Transaction};

use super::{Inner, checksum, destinations};
use crate::model::dead_letter::DeadLetter;
use crate::model::message::{Message, PerRoute, Route, RouteReader};
use crate::support::message_id::MessageId;
use crate::support::sqlite::{SqlResult, json_list};

/// The columns that [`read_row`] takes, in its order. The query must join `lanes`.
pub(super) const ROW_COLUMNS: &str = "outbox.id, message_id, time, route, body, checksum, key";

/// One row of the outbox.
pub(super) struct HeldRow {
    pub id: i64,
    /// If the row is damaged, this is what could be read of it.
    pub message: Message,
    pub is_damaged: bool,
}

/// A row's checksum without its route's share.
fn content_checksum(id: MessageId, time: i64, body: &[u8]) -> i64 {
    checksum::of(&[&id.0, &time.to_le_bytes(), body])
}

/// Reads [`ROW_COLUMNS`].
pub(super) fn read_row(
    row: &Row<'_>,
    inner: &Inner,
    routes: &mut RouteReader,
) -> SqlResult<HeldRow> {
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

/// Appends messages, and returns their numbers in the outbox.
pub(super) fn append<'a>(
    transaction: &Transaction<'_>,
    inner: &Inner,
    messages: impl Iterator<Item = &'a Message>,
) -> SqlResult<Vec<i64>> {
    let sql = "INSERT INTO outbox (lane, message_id, time, route, body, checksum)
               VALUES (?, ?, ?, ?, ?, ?)";
    let mut insert = transaction.prepare_cached(sql)?;
    let mut routes = PerRoute::default();
    let mut lanes = HashMap::new();
    let mut changes = HashMap::<i64, LaneChange>::new();
    let mut rows = Vec::new();
    for message in messages {
        let route = routes.get(&message.route, |route| -> SqlResult<StoredRoute> {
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
pub(super) fn remove(transaction: &Transaction<'_>, ids: &[i64]) -> SqlResult<u64> {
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
pub(super) fn remove_confirmed(
    transaction: &Transaction<'_>,
    settled: &[i64],
    letters: &[DeadLetter],
) -> SqlResult<()> {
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

/// The number of a route's lane. It is added if it is new.
pub(super) fn lane_id(
    transaction: &Transaction<'_>,
    inner: &Inner,
    route: &Route,
) -> SqlResult<i64> {
    let destination = destinations::id(transaction, &inner.destination_of(route))?;
    let sql = "INSERT INTO lanes (destination, key, priority) VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET key = ?2 RETURNING id";
    let priority = route.priority.unwrap_or_default().get();
    Ok(transaction
        .prepare_cached(sql)?
        .query_row((destination, &route.key, priority), |row| row.get(0))?)
}

/// Updates the lanes' counts. A lane that has become empty starts again from zero, so damage cannot
/// leave its counts wrong for ever.
fn adjust(transaction: &Transaction<'_>, changes: HashMap<i64, LaneChange>) -> SqlResult<()> {
    let mut add = transaction
        .prepare_cached("UPDATE lanes SET depth = depth + ?, bytes = bytes + ? WHERE id = ?")?;
    let mut reset = transaction.prepare_cached(
        "UPDATE lanes SET depth = 0, bytes = 0
         WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM outbox WHERE lane = ?1)",
    )?;
    for (lane, change) in changes {
        add.execute((change.depth, change.bytes, lane))?;
        reset.execute([lane])?;
    }
    Ok(())
}
