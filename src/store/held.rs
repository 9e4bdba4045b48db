//! The outbox as an operator sees it: listing and purging held messages.

use serde::ser::SerializeStruct;

use super::outbox_rows::{self, ROW_COLUMNS};
use super::sql::{Row, Sql, SqlResult, params};
use super::{Filter, PURGE_ROWS, Store, Write, destinations, held_files};
use crate::error::Result;
use crate::model::message::{Message, RouteReader};
use crate::value::Moment;

/// The held messages that fit a filter, whose `after`, `key` and id list are the first three
/// parameters.
const MATCHING: &str = "outbox CROSS JOIN lanes CROSS JOIN destinations
    WHERE lanes.id = lane AND destinations.id = destination
    AND outbox.id > ?1 AND (?2 IS NULL OR key = ?2) AND (?3 IS NULL OR outbox.id IN ?3)";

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
    /// Whether it has been damaged on disk. It then becomes a dead letter instead of being sent.
    pub damaged: bool,
    /// The message.
    pub message: Message,
}

impl serde::Serialize for HeldMessage {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut held = serializer.serialize_struct("HeldMessage", 10)?;
        held.serialize_field("id", &self.id)?;
        held.serialize_field("message_id", &self.message.wire_id())?;
        held.serialize_field("key", &self.key)?;
        held.serialize_field("priority", &self.message.priority())?;
        held.serialize_field("time", &Moment::millisecond_text(self.message.time))?;
        held.serialize_field("destination", &self.destination)?;
        held.serialize_field("reachable", &self.reachable)?;
        held.serialize_field("damaged", &self.damaged)?;
        held.serialize_field("headers", self.message.headers())?;
        held.serialize_field("bytes", &self.message.body.len())?;
        held.end()
    }
}

impl Store {
    /// Up to `limit` held messages, oldest first. A page of large messages may be shorter.
    pub async fn held(&self, filter: &Filter, limit: usize) -> Result<Vec<HeldMessage>> {
        if filter.is_for_dead_letters() {
            return Ok(Vec::new());
        }
        let filter = filter.clone();
        self.read(move |sql, inner| {
            let config = inner.config();
            let query = format!(
                "SELECT {ROW_COLUMNS}, hosts, vhost, exchange, is_stream
                 FROM {MATCHING} ORDER BY outbox.id"
            );
            let mut routes = RouteReader::default();
            let read = |row: &Row<'_>| {
                let held = outbox_rows::read_row(row, inner, &mut routes)?;
                let key = row.text("key")?;
                let destination = destinations::read(row)?;
                Ok(HeldMessage {
                    id: held.id,
                    reachable: destination.is_reached(&config, &key),
                    key,
                    destination: destination.to_string(),
                    damaged: held.is_damaged,
                    message: held.message,
                })
            };
            let values = params![filter.after, filter.key.as_deref(), filter.id_list()];
            sql.page(&query, values, limit, read, |held| held.message.body.len())
        })
        .await
    }

    /// Deletes held messages without sending them, and returns how many. Messages that are held
    /// meanwhile stay.
    ///
    /// It deletes the oldest first, in several commits, so it works on a full disk. If it fails or
    /// its future is dropped, some may be gone.
    pub async fn purge_held(&self, filter: &Filter) -> Result<u64> {
        if filter.is_for_dead_letters() {
            return Ok(0);
        }
        let last = self.read(|sql, _| sql.last_id("outbox")).await?;
        let files_before = self.read(|sql, _| held_files::all(sql)).await?;
        let purged = self.purge_in_steps(filter, last, purge_some).await?;
        if purged > 0 {
            self.write(Write::Remove, move |sql, _| {
                held_files::mark_purged(sql, &files_before)
            })
            .await?;
        }
        self.shrink().await;
        Ok(purged)
    }
}

/// Deletes the first messages that fit the filter and have a number up to `last`. Returns their
/// numbers, in order.
fn purge_some(sql: Sql<'_>, filter: &Filter, last: i64) -> SqlResult<Vec<i64>> {
    let query =
        format!("SELECT outbox.id FROM {MATCHING} AND outbox.id <= ?4 ORDER BY outbox.id LIMIT ?5");
    let values = params![
        filter.after,
        filter.key.as_deref(),
        filter.id_list(),
        last,
        PURGE_ROWS,
    ];
    let ids = sql.integers(&query, values)?;
    outbox_rows::remove(sql, &ids)?;
    Ok(ids)
}
