//! The table of dead letters: its rows, and the queries that SQL can answer alone.

use std::sync::Arc;

use super::sql::{Batch, Cell, Param, Row, Sql, SqlResult, params};
use super::{Filter, Inner, Line, PURGE_ROWS, Store, Write, checksum, destinations};
use crate::config::destination::Destination;
use crate::error::Result;
use crate::model::dead_letter::{Cause, CauseKind, DeadLetter, Payload, Stage};
use crate::model::message::{Message, RouteReader};
use crate::support::message_id::MessageId;

/// A filter's condition, on the parameters that [`filter_params`] gives.
pub(super) const MATCHES: &str =
    "dead_letters.id > ?1 AND (?2 IS NULL OR key = ?2) AND (?3 IS NULL OR stage = ?3)
    AND (?4 IS NULL OR (?4 != '' AND instr(error, ?4) > 0))
    AND (?5 IS NULL OR dead_letters.id IN ?5)
    AND dead_letters.id <= ?6 AND time BETWEEN ?7 AND ?8";

/// The query whose rows [`read_letter`] takes. More conditions can follow with `AND`.
pub(super) const LETTERS: &str = "SELECT dead_letters.*, hosts, vhost, exchange, is_stream
    FROM dead_letters CROSS JOIN destinations WHERE destinations.id = destination";

pub(super) fn filter_params(filter: &Filter) -> [Param<'_>; 8] {
    let period = filter.period();
    *params![
        filter.after,
        filter.key.as_deref(),
        filter.stage.map(Stage::name),
        filter.error.as_deref(),
        filter.id_list(),
        filter.through,
        *period.start(),
        *period.end(),
    ]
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
    /// Up to `limit` letters that fit the parts of the filter that SQL can test, oldest first.
    pub(super) async fn select_letters(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Listed>> {
        let filter = filter.clone();
        self.read_on(Line::Scan, move |sql, inner| {
            let config = inner.config();
            let query = format!("{LETTERS} AND {MATCHES} ORDER BY dead_letters.id");
            let mut routes = RouteReader::default();
            let read = |row: &Row<'_>| {
                let letter = read_letter(row, &mut routes)?;
                let is_reachable = destinations::read(row)?.is_reached(&config, &letter.key);
                Ok(Listed {
                    letter,
                    is_reachable,
                })
            };
            let size = |listed: &Listed| listed.letter.size();
            sql.page(&query, &filter_params(&filter), limit, read, size)
        })
        .await
    }

    /// How many letters fit the parts of the filter that SQL can test.
    pub(super) async fn count_letters(&self, filter: &Filter) -> Result<u64> {
        let filter = filter.clone();
        self.read_on(Line::Scan, move |sql, _| count(sql, &filter))
            .await
    }

    /// Brings the metric of the store's depth up to date. The sender waits for this, so it does not
    /// queue behind a long search.
    pub(crate) async fn measure_dead_letters(&self) {
        if self.outage().is_some() {
            return;
        }
        if let Ok(count) = self.read(|sql, _| count(sql, &Filter::default())).await {
            metrics::gauge!("avropub_dead_letter_depth").set(count as f64);
        }
    }

    /// The highest number that a dead letter has had, or 0.
    pub(crate) async fn last_dead_letter_id(&self) -> Result<i64> {
        self.read(|sql, _| sql.last_id("dead_letters")).await
    }

    /// Deletes the letters up to `last` that fit the parts of the filter that SQL can test.
    pub(super) async fn delete_letters(&self, filter: &Filter, last: i64) -> Result<u64> {
        self.purge_in_steps(filter, last, purge_some).await
    }

    /// Removes dead letters that have been retried. One that has failed again since it was read
    /// stays.
    pub(crate) async fn remove_retried(&self, retried: Vec<Revision>) -> Result<()> {
        self.write(Write::Remove, move |sql, _| {
            let mut delete = sql.batch("DELETE FROM dead_letters WHERE id = ?1 AND time = ?2")?;
            for revision in &retried {
                delete.add(params![revision.id, revision.time])?;
            }
            delete.finish()
        })
        .await
    }
}

fn count(sql: Sql<'_>, filter: &Filter) -> SqlResult<u64> {
    // With no condition the database counts a small index, and reads no payloads.
    let count = if filter.picks_all() {
        sql.integer("SELECT count(*) FROM dead_letters", &[])?
    } else {
        let query = format!("SELECT count(*) FROM dead_letters WHERE {MATCHES}");
        sql.integer(&query, &filter_params(filter))?
    };
    Ok(count.unwrap_or_default().unsigned_abs())
}

/// Deletes the first letters that fit the filter and have a number up to `last`. Returns their
/// numbers.
fn purge_some(sql: Sql<'_>, filter: &Filter, last: i64) -> SqlResult<Vec<i64>> {
    let query = format!(
        "SELECT id FROM dead_letters WHERE {MATCHES} AND id <= {last}
         ORDER BY id LIMIT {PURGE_ROWS}"
    );
    let ids = sql.integers(&query, &filter_params(filter))?;
    sql.execute("DELETE FROM dead_letters WHERE id IN ?1", params![&ids])?;
    Ok(ids)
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

/// Stores a letter, in the place of the one that it is a new failure of, if there is one.
///
/// A retry gives that one's number. Otherwise it has the same message id and key, and either the same
/// payload or the record that has now become a message. A damaged message never replaces a sound letter.
fn insert_statement(sql: Sql<'_>) -> String {
    let new_id = sql.pick("NULL", "nextval('dead_letters_id_seq')");
    format!(
        "INSERT INTO dead_letters
             (id, destination, message_id, key, stage, cause, field, error, source,
              time, retries, first_run, route, message_time, payload, checksum, summary,
              bad_fields)
         VALUES
             (coalesce(
                  (SELECT id FROM dead_letters WHERE id = ?18 AND message_id = ?2),
                  (SELECT id FROM dead_letters
                   WHERE message_id = ?2 AND key = ?3 AND ?5 != 'damaged'
                       AND (payload = ?14 OR (?12 IS NOT NULL AND route IS NULL))
                   ORDER BY payload = ?14 DESC LIMIT 1),
                  {new_id}),
              ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17)
         ON CONFLICT (id) DO UPDATE SET
             destination = ?1, stage = ?4, cause = ?5, field = ?6, error = ?7,
             source = coalesce(?8, dead_letters.source),
             time = CASE WHEN ?9 > dead_letters.time THEN ?9 ELSE dead_letters.time + 1 END,
             retries = dead_letters.retries + 1,
             first_run = ?11, route = ?12, message_time = ?13, payload = ?14, checksum = ?15,
             summary = ?16, bad_fields = ?17"
    )
}

pub(super) fn insert<'a>(
    sql: Sql<'_>,
    inner: &Inner,
    letters: impl Iterator<Item = &'a DeadLetter>,
) -> SqlResult<()> {
    let mut batch = sql.batch(&insert_statement(sql))?;
    let mut last: Option<(Destination, i64)> = None;
    for letter in letters {
        let destination = match &letter.payload {
            Payload::Record(..) => inner.destination_of_key(&letter.key),
            Payload::Message(message) => inner.destination_of(&message.route),
        };
        let id = match &last {
            Some((known, id)) if *known == destination => *id,
            _ => destinations::id(sql, &destination)?,
        };
        last = Some((destination, id));
        insert_one(&mut *batch, letter, id)?;
    }
    batch.finish()
}

fn insert_one(batch: &mut dyn Batch, letter: &DeadLetter, destination: i64) -> SqlResult<()> {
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
        message_id: letter.drawn_id,
        key: letter.key.as_bytes(),
        first_run: first_run.as_deref().unwrap_or_default().as_bytes(),
        route: route.as_deref().unwrap_or_default().as_bytes(),
        message_time: message_time.unwrap_or_default(),
        payload,
    };
    let bad_fields = match &letter.bad_fields[..] {
        [] => None,
        several => serde_json::to_string(several).ok(),
    };
    batch.add(params![
        destination,
        &letter.drawn_id,
        &letter.key,
        letter.stage.name(),
        letter.cause.kind.name(),
        letter.cause.field.as_deref(),
        &letter.error,
        letter.source.as_deref(),
        letter.time,
        letter.retries,
        first_run.as_deref(),
        route.as_deref(),
        message_time,
        payload,
        content.checksum(),
        letter.summary.as_deref(),
        bad_fields.as_deref(),
        letter.id,
    ])
}

/// Reads a row of [`LETTERS`]. A damaged one gives what is left of it, with the cause
/// [`CauseKind::Damaged`].
pub(super) fn read_letter(row: &Row<'_>, routes: &mut RouteReader) -> SqlResult<DeadLetter> {
    let stored_id = row.message_id("message_id")?;
    let content = Content {
        message_id: stored_id.unwrap_or(MessageId::NIL),
        key: row.bytes("key")?,
        first_run: row.bytes("first_run")?,
        route: row.bytes("route")?,
        message_time: row.integer("message_time")?,
        payload: row.bytes("payload")?,
    };
    let mut is_sound =
        stored_id.is_some() && checksum::agrees(row.cell("checksum")?, content.checksum());
    let payload = if row.cell("route")? == Cell::Null {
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
    let stage = row
        .optional_text("stage")?
        .and_then(|name| name.parse().ok());
    // A later release may add kinds without a new format.
    let kind = row
        .optional_text("cause")?
        .and_then(|name| CauseKind::named(&name))
        .unwrap_or(CauseKind::Unknown);
    let mut error = row.text("error")?;
    let mut bad_fields = Vec::new();
    let cause = if is_sound && stage.is_some() {
        if let Cell::Bytes(json) = row.cell("bad_fields")? {
            bad_fields = serde_json::from_slice(json).unwrap_or_default();
        }
        Cause {
            kind,
            field: row.optional_text("field")?,
        }
    } else {
        error = format!(
            "this dead letter was damaged on disk, so it cannot be retried; its error was: {error}"
        );
        CauseKind::Damaged.into()
    };
    Ok(DeadLetter {
        id: row.integer("id")?,
        message_id: payload.message_id(content.message_id),
        drawn_id: content.message_id,
        key: String::from_utf8_lossy(content.key).into_owned(),
        stage: stage.unwrap_or(Stage::Read),
        cause,
        error,
        source: row.optional_text("source")?,
        retries: row.integer("retries")?.try_into().unwrap_or_default(),
        destination: destinations::read(row)?.to_string(),
        time: row.integer("time")?,
        payload,
        summary: row.optional_text("summary")?,
        bad_fields,
        value: None,
    })
}
