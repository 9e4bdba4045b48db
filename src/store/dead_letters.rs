//! The dead-letter store.

use std::sync::Arc;

use rusqlite::types::ValueRef;
use rusqlite::{OptionalExtension, Row, ToSql, Transaction, named_params, params};

use super::{Filter, Inner, PURGE_ROWS, Store, Write, checksum, destinations, last_id, page};
use crate::config::destination::Destination;
use crate::error::Result;
use crate::model::dead_letter::{Cause, CauseKind, DeadLetter, Payload, Stage};
use crate::model::message::{Message, RouteReader};
use crate::support::message_id::MessageId;
use crate::support::sqlite::SqlResult;

/// A filter's condition, on the parameters that [`with_filter`] gives.
const MATCHES: &str =
    "dead_letters.id > ?1 AND (?2 IS NULL OR key = ?2) AND (?3 IS NULL OR stage = ?3)
    AND (?4 IS NULL OR (?4 != '' AND instr(error, ?4)))
    AND (?5 IS NULL OR dead_letters.id IN (SELECT value FROM json_each(?5)))";

/// The query whose rows [`read_letter`] takes.
pub(super) const LETTERS: &str = "SELECT dead_letters.*, hosts, vhost, exchange, is_stream
    FROM dead_letters CROSS JOIN destinations ON destinations.id = destination";

fn with_filter<T>(filter: &Filter, run: impl FnOnce(&[&dyn ToSql]) -> T) -> T {
    run(params![
        filter.after,
        filter.key,
        filter.stage.map(Stage::name),
        filter.error,
        filter.id_list()
    ])
}

/// A dead letter, and whether its destination is one of this config's.
pub(crate) struct Listed {
    pub letter: DeadLetter,
    pub is_reachable: bool,
}

/// A dead letter as it was when it was read. One that fails again keeps its number and gets a later
/// time.
#[derive(Clone, Copy)]
pub(crate) struct Revision {
    id: i64,
    time: i64,
}

impl Revision {
    pub fn of(letter: &DeadLetter) -> Revision {
        Revision {
            id: letter.id,
            time: letter.time,
        }
    }
}

impl Store {
    /// Up to `limit` dead letters, oldest first. A page of large ones may be shorter.
    pub async fn dead_letters(&self, filter: &Filter, limit: usize) -> Result<Vec<DeadLetter>> {
        let page = self.dead_letters_with_reach(filter, limit).await?;
        Ok(page.into_iter().map(|listed| listed.letter).collect())
    }

    /// The same, and says of each letter whether this config sends to its destination.
    pub(crate) async fn dead_letters_with_reach(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Listed>> {
        let filter = filter.clone();
        self.read(move |connection, inner| {
            let mut statement = connection.prepare_cached(&format!(
                "{LETTERS} WHERE {MATCHES} ORDER BY dead_letters.id"
            ))?;
            let mut routes = RouteReader::default();
            let read = |row: &Row<'_>| {
                let letter = read_letter(row, &mut routes)?;
                let is_reachable = destinations::read(row)?.is_reached(&inner.config, &letter.key);
                Ok(Listed {
                    letter,
                    is_reachable,
                })
            };
            let rows = with_filter(&filter, |values| statement.query_and_then(values, read))?;
            page(rows.take(limit), |listed| listed.letter.size())
        })
        .await
    }

    /// How many dead letters fit the filter.
    pub async fn count_dead_letters(&self, filter: &Filter) -> Result<u64> {
        let filter = filter.clone();
        self.read(move |connection, _| {
            let count = |row: &Row<'_>| row.get::<_, i64>(0).map(i64::unsigned_abs);
            // With no condition SQLite counts a small index, and reads no payloads.
            if filter.picks_all() {
                return Ok(connection.query_row("SELECT count(*) FROM dead_letters", [], count)?);
            }
            let sql = format!("SELECT count(*) FROM dead_letters WHERE {MATCHES}");
            Ok(with_filter(&filter, |values| {
                connection.query_row(&sql, values, count)
            })?)
        })
        .await
    }

    /// Brings the metric of the store's depth up to date.
    pub(crate) async fn measure_dead_letters(&self) {
        if let Ok(count) = self.count_dead_letters(&Filter::default()).await {
            metrics::gauge!("avropub_dead_letter_depth").set(count as f64);
        }
    }

    /// Deletes dead letters, and returns how many. Those that are added meanwhile stay.
    ///
    /// It deletes the oldest first, in several commits, so it works on a full disk. If it fails or
    /// its future is dropped, some may be gone.
    pub async fn purge_dead_letters(&self, filter: &Filter) -> Result<u64> {
        let last = self
            .read(|connection, _| last_id(connection, "dead_letters"))
            .await?;
        let purged = self.purge_in_steps(filter, last, purge_some).await?;
        self.shrink().await;
        self.measure_dead_letters().await;
        Ok(purged)
    }

    /// Removes dead letters that have been retried. One that has failed again since it was read
    /// stays.
    pub(crate) async fn remove_retried(&self, retried: Vec<Revision>) -> Result<()> {
        self.write(Write::Remove, move |transaction, _| {
            let mut delete =
                transaction.prepare_cached("DELETE FROM dead_letters WHERE id = ? AND time = ?")?;
            for revision in &retried {
                delete.execute((revision.id, revision.time))?;
            }
            Ok(())
        })
        .await
    }
}

/// Deletes the first letters that fit the filter and have a number up to `last`. Returns their
/// numbers.
fn purge_some(transaction: &Transaction<'_>, filter: &Filter, last: i64) -> SqlResult<Vec<i64>> {
    let mut statement = transaction.prepare_cached(&format!(
        "DELETE FROM dead_letters WHERE id IN
             (SELECT id FROM dead_letters WHERE {MATCHES} AND id <= {last}
              ORDER BY id LIMIT {PURGE_ROWS})
         RETURNING id"
    ))?;
    let ids = with_filter(filter, |values| {
        statement.query_map(values, |row| row.get(0))
    })?;
    Ok(ids.collect::<Result<_, _>>()?)
}

/// The columns that a retry sends or encodes, which are those that the checksum covers. A null is
/// empty or 0.
struct Content<'a> {
    message_id: MessageId,
    key: &'a [u8],
    first_run: &'a [u8],
    route: &'a [u8],
    message_time: i64,
    payload: &'a [u8],
}

impl Content<'_> {
    fn checksum(&self) -> i64 {
        let time = self.message_time.to_le_bytes();
        checksum::of(&[
            &self.message_id.0,
            self.key,
            self.first_run,
            &time,
            self.payload,
        ]) ^ checksum::of_route(self.route)
    }
}

pub(super) fn insert(
    transaction: &Transaction<'_>,
    inner: &Inner,
    letters: &[DeadLetter],
) -> SqlResult<()> {
    let mut last: Option<(Destination, i64)> = None;
    for letter in letters {
        let destination = match &letter.payload {
            Payload::Record(..) => inner.destination_of_key(&letter.key),
            Payload::Message(message) => inner.destination_of(&message.route),
        };
        let id = match &last {
            Some((known, id)) if *known == destination => *id,
            _ => destinations::id(transaction, &destination)?,
        };
        last = Some((destination, id));
        insert_one(transaction, letter, id)?;
    }
    Ok(())
}

fn insert_one(
    transaction: &Transaction<'_>,
    letter: &DeadLetter,
    destination: i64,
) -> SqlResult<()> {
    let message = letter.message();
    let route = message.map(|message| message.route.to_json());
    let message_time = message.map(|message| message.time);
    let first_run = match &letter.payload {
        Payload::Record(_, first_run) => serde_json::to_string(&**first_run).ok(),
        Payload::Message(_) => None,
    };
    let payload = match &letter.payload {
        Payload::Record(text, _) => text,
        Payload::Message(message) => &message.body,
    };
    let content = Content {
        message_id: letter.message_id,
        key: letter.key.as_bytes(),
        first_run: first_run.as_deref().unwrap_or_default().as_bytes(),
        route: route.as_deref().unwrap_or_default().as_bytes(),
        message_time: message_time.unwrap_or_default(),
        payload,
    };
    let mut statement = transaction.prepare_cached(
        "INSERT INTO dead_letters
             (id, destination, message_id, key, stage, cause, field, error, source,
              time, retries, first_run, route, message_time, payload, checksum)
         VALUES
             (:id, :destination, :message_id, :key, :stage, :cause, :field, :error, :source,
              :time, :retries, :first_run, :route, :message_time, :payload, :checksum)
         ON CONFLICT (id) DO UPDATE SET
             destination = :destination, stage = :stage, cause = :cause, field = :field,
             error = :error, source = coalesce(:source, source), time = max(:time, time + 1),
             retries = retries + 1, first_run = :first_run, route = :route,
             message_time = :message_time, payload = :payload, checksum = :checksum",
    )?;
    statement.execute(named_params! {
        ":id": earlier_failure(transaction, letter, payload)?,
        ":destination": destination,
        ":message_id": letter.message_id.0,
        ":key": letter.key,
        ":stage": letter.stage.name(),
        ":cause": letter.cause.kind.name(),
        ":field": letter.cause.field,
        ":error": letter.error,
        ":source": letter.source,
        ":time": letter.time,
        ":retries": letter.retries,
        ":first_run": first_run,
        ":route": route,
        ":message_time": message_time,
        ":payload": payload,
        ":checksum": content.checksum(),
    })?;
    Ok(())
}

/// The number of the stored letter that this one is a new failure of. It has the same message id
/// and key, and either the same payload or the record that has now become a message. A damaged
/// message never replaces a sound letter.
fn earlier_failure(
    transaction: &Transaction<'_>,
    letter: &DeadLetter,
    payload: &[u8],
) -> SqlResult<Option<i64>> {
    if letter.cause.kind == CauseKind::Damaged {
        return Ok(None);
    }
    let sql = "SELECT id FROM dead_letters
               WHERE message_id = ?1 AND key = ?2 AND (payload = ?3 OR (?4 AND route IS NULL))
               ORDER BY payload = ?3 DESC";
    let values = (
        letter.message_id.0,
        &letter.key,
        payload,
        letter.message().is_some(),
    );
    Ok(transaction
        .prepare_cached(sql)?
        .query_row(values, |row| row.get(0))
        .optional()?)
}

/// Reads a row of [`LETTERS`]. A damaged one gives what is left of it, with the cause
/// [`CauseKind::Damaged`].
pub(super) fn read_letter(row: &Row<'_>, routes: &mut RouteReader) -> SqlResult<DeadLetter> {
    let stored_id = checksum::message_id(row, "message_id")?;
    let content = Content {
        message_id: stored_id.unwrap_or(MessageId::NIL),
        key: checksum::bytes(row, "key")?,
        first_run: checksum::bytes(row, "first_run")?,
        route: checksum::bytes(row, "route")?,
        message_time: checksum::integer(row, "message_time")?,
        payload: checksum::bytes(row, "payload")?,
    };
    let mut is_sound =
        stored_id.is_some() && checksum::agrees(row.get_ref("checksum")?, content.checksum());
    let payload = if row.get_ref("route")? == ValueRef::Null {
        let first_run = serde_json::from_slice(content.first_run).ok();
        is_sound &= first_run.is_some();
        Payload::Record(
            content.payload.to_vec(),
            Arc::new(first_run.unwrap_or_default()),
        )
    } else {
        let route = str::from_utf8(content.route)
            .ok()
            .and_then(|json| routes.read(json).ok());
        is_sound &= route.is_some();
        Payload::Message(Message {
            id: content.message_id,
            time: content.message_time,
            route: route.unwrap_or_default(),
            body: content.payload.to_vec(),
        })
    };
    let stage = checksum::text(row, "stage")?.and_then(|name| name.parse().ok());
    // A later release may add kinds without a new format.
    let kind = checksum::text(row, "cause")?
        .and_then(|name| CauseKind::named(&name))
        .unwrap_or(CauseKind::Unknown);
    let mut error = checksum::text(row, "error")?.unwrap_or_default();
    let cause = if is_sound && stage.is_some() {
        Cause {
            kind,
            field: checksum::text(row, "field")?,
        }
    } else {
        error = format!(
            "this dead letter was damaged on disk, so it cannot be retried; its error was: {error}"
        );
        CauseKind::Damaged.into()
    };
    Ok(DeadLetter {
        id: row.get("id")?,
        message_id: content.message_id,
        key: String::from_utf8_lossy(content.key).into_owned(),
        stage: stage.unwrap_or(Stage::Read),
        cause,
        error,
        source: checksum::text(row, "source")?,
        retries: checksum::integer(row, "retries")?
            .try_into()
            .unwrap_or_default(),
        destination: destinations::read(row)?.to_string(),
        time: checksum::integer(row, "time")?,
        payload,
    })
}
