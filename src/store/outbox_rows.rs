//! Writes, reads and deletes the outbox's rows, and keeps each lane's counts in step with them.
//!
//! A lane is the held messages of one destination, schema key and priority.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::sql::{Row, Sql, SqlResult, params};
use super::{Inner, checksum, destinations};
use crate::model::dead_letter::DeadLetter;
use crate::model::message::{Message, PerRoute, Route, RouteReader};
use crate::support::message_id::MessageId;

/// The columns that [`read_row`] takes, in its order. The query must join `lanes`.
pub(super) const ROW_COLUMNS: &str = "outbox.id, message_id, time, route, body, checksum, key";

const LANE_AND_SIZE: &str = "lane, octet_length(route) + octet_length(body)";

/// Whether a row of `lanes` has any message, as a condition.
///
/// It looks from the newest end, as PostgreSQL's index keeps deleted rows for a while at the
/// oldest. The range and the order leave it no other index than `outbox_by_lane` to choose.
pub(super) const HAS_ROWS: &str = "(SELECT id FROM outbox WHERE lane BETWEEN lanes.id AND lanes.id
     ORDER BY lane DESC, id DESC LIMIT 1) IS NOT NULL";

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
    let stored_id = row.message_id(1)?;
    let id = stored_id.unwrap_or(MessageId::NIL);
    let time = row.integer(2)?;
    let json = row.bytes(3)?;
    let body = row.bytes(4)?;
    let computed = content_checksum(id, time, body) ^ checksum::of_route(json);
    let is_sound = stored_id.is_some() && checksum::agrees(row.cell(5)?, computed);

    let stored_route = str::from_utf8(json)
        .ok()
        .and_then(|json| routes.read(json).ok());
    let is_damaged = !is_sound || stored_route.is_none();
    let mut route = stored_route.unwrap_or_default();
    if is_damaged {
        // The lane knows where the message belongs, whatever is left of its route.
        let route = Arc::make_mut(&mut route);
        route.key = row.text(6)?;
        route.exchange = inner.config().exchange_of(&route.key).to_owned();
    }
    Ok(HeldRow {
        id: row.integer(0)?,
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
    sql: Sql<'_>,
    inner: &Inner,
    messages: impl Iterator<Item = &'a Message>,
) -> SqlResult<Vec<i64>> {
    let columns = ["lane", "message_id", "time", "route", "body", "checksum"];
    let mut insert = sql.insert("outbox", &columns)?;
    let mut routes = PerRoute::default();
    let mut lanes = HashMap::new();
    let mut changes = HashMap::<i64, LaneChange>::new();
    for message in messages {
        let route = routes.get(&message.route, |route| -> SqlResult<StoredRoute> {
            let name = (route.exchange.clone(), route.key.clone(), route.priority);
            let lane = lanes
                .entry(name)
                .or_insert_with(|| lane_id(sql, inner, route))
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
        insert.add(params![
            route.lane,
            &message.id,
            message.time,
            &route.json,
            &message.body,
            checksum,
        ])?;
        let change = changes.entry(route.lane).or_default();
        change.depth += 1;
        change.bytes += (route.json.len() + message.body.len()) as i64;
    }
    let rows = insert.finish()?;
    adjust(sql, changes)?;
    Ok(rows)
}

/// Deletes rows, and returns how many there were.
pub(super) fn remove(sql: Sql<'_>, ids: &[i64]) -> SqlResult<u64> {
    if ids.is_empty() {
        return Ok(0);
    }
    let delete = format!("DELETE FROM outbox WHERE id IN ?1 RETURNING {LANE_AND_SIZE}");
    count_rows(sql, &delete, ids, -1)
}

/// Adds rows that were inserted in some other way to their lanes' counts.
pub(super) fn count_added(sql: Sql<'_>, ids: &[i64]) -> SqlResult<()> {
    let query = format!("SELECT {LANE_AND_SIZE} FROM outbox WHERE id IN ?1");
    count_rows(sql, &query, ids, 1).map(drop)
}

/// Runs a statement that gives [`LANE_AND_SIZE`] of some rows, and adds them to their lanes'
/// counts, or with a `sign` of -1 takes them off. Returns how many there were.
fn count_rows(sql: Sql<'_>, statement: &str, ids: &[i64], sign: i64) -> SqlResult<u64> {
    let mut changes = HashMap::<i64, LaneChange>::new();
    let rows = sql.all(statement, params![ids], |row| {
        let change = changes.entry(row.integer(0)?).or_default();
        change.depth += sign;
        change.bytes += sign * row.integer(1)?;
        Ok(())
    })?;
    adjust(sql, changes)?;
    Ok(rows.len() as u64)
}

/// Deletes those of the settled rows that have not become dead letters.
pub(super) fn remove_confirmed(
    sql: Sql<'_>,
    settled: &[i64],
    letters: &[DeadLetter],
) -> SqlResult<()> {
    let dead: HashSet<MessageId> = letters.iter().map(|letter| letter.drawn_id).collect();
    let query = "SELECT id, message_id FROM outbox WHERE id IN ?1";
    let mut confirmed = Vec::new();
    sql.all(query, params![settled], |row| {
        if row.message_id(1)?.is_some_and(|id| !dead.contains(&id)) {
            confirmed.push(row.integer(0)?);
        }
        Ok(())
    })?;
    remove(sql, &confirmed).map(drop)
}

/// The number of a route's lane. It is added if it is new.
pub(super) fn lane_id(sql: Sql<'_>, inner: &Inner, route: &Route) -> SqlResult<i64> {
    let destination = destinations::id(sql, &inner.destination_of(route))?;
    let priority = route.priority.unwrap_or_default().get();
    lane_of(sql, destination, &route.key, priority.into())
}

/// The same, for a destination that is stored already.
pub(super) fn lane_of(sql: Sql<'_>, destination: i64, key: &str, priority: i64) -> SqlResult<i64> {
    let columns = ["destination", "key", "priority"];
    sql.find_or_add("lanes", &columns, params![destination, key, priority])
}

/// Updates the lanes' counts. A lane that has become empty starts again from zero, so damage cannot
/// leave its counts wrong for ever.
fn adjust(sql: Sql<'_>, changes: HashMap<i64, LaneChange>) -> SqlResult<()> {
    for (lane, change) in changes {
        let add = "UPDATE lanes SET depth = depth + ?1, bytes = bytes + ?2 WHERE id = ?3";
        sql.execute(add, params![change.depth, change.bytes, lane])?;
        if change.depth < 0 {
            let reset =
                format!("UPDATE lanes SET depth = 0, bytes = 0 WHERE id = ?1 AND NOT ({HAS_ROWS})");
            sql.execute(&reset, params![lane])?;
        }
    }
    Ok(())
}

/// Counts a lane anew.
pub(super) fn recount(sql: Sql<'_>, lane: i64) -> SqlResult<()> {
    let recount = "UPDATE lanes SET (depth, bytes) =
                   (SELECT count(*), coalesce(sum(octet_length(route) + octet_length(body)), 0)
                    FROM outbox WHERE lane = ?1)
                   WHERE id = ?1";
    sql.execute(recount, params![lane]).map(drop)
}
