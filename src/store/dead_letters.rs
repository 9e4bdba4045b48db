//! The dead-letter store.

use std::sync::Arc;

use rusqlite::{Row, ToSql, Transaction, params};

use super::{Filter, Inner, Store, destination, destination_id, page};
use crate::dead_letter::{DeadLetter, Payload, Stage};
use crate::error::{Result, error};
use crate::message::{Message, MessageId, RouteReader};

/// A filter's condition, on the parameters that [`with_filter`] gives.
const MATCHES: &str = "dead_letters.id > ?1 AND (?2 IS NULL OR key = ?2) AND (?3 IS NULL OR stage = ?3)
    AND (?4 IS NULL OR instr(error, ?4)) AND (?5 IS NULL OR dead_letters.id IN (SELECT value FROM json_each(?5)))";

fn with_filter<T>(filter: &Filter, run: impl FnOnce(&[&dyn ToSql]) -> T) -> T {
    run(params![filter.after, filter.key, filter.stage.map(Stage::name), filter.error, filter.id_list()])
}

impl Store {
    /// Up to `limit` dead letters, oldest first. A page of large ones may be shorter.
    pub async fn dead_letters(&self, filter: &Filter, limit: usize) -> Result<Vec<DeadLetter>> {
        Ok(self.dead_letters_with_reach(filter, limit).await?.into_iter().map(|(letter, _)| letter).collect())
    }

    /// Each with whether its destination is one of this config's.
    pub(crate) async fn dead_letters_with_reach(
        &self,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<(DeadLetter, bool)>> {
        let filter = filter.clone();
        self.read(move |connection, inner| {
            let mut statement = connection.prepare_cached(&format!(
                "SELECT dead_letters.*, hosts, vhost, exchange, is_stream FROM dead_letters CROSS JOIN destinations ON destinations.id = destination
                 WHERE {MATCHES} ORDER BY dead_letters.id"
            ))?;
            let mut routes = RouteReader::default();
            let read = |row: &Row<'_>| Ok((letter(row, &mut routes)?, destination(row)?.is_reached(&inner.config, &row.get::<_, String>("key")?)));
            let rows = with_filter(&filter, |values| statement.query_and_then(values, read))?;
            page(rows.take(limit), |(letter, _)| letter.size())
        })
        .await
    }

    /// How many dead letters fit the filter.
    pub async fn count_dead_letters(&self, filter: &Filter) -> Result<u64> {
        let filter = filter.clone();
        self.read(move |connection, _| {
            // With no condition SQLite counts a small index, and reads no payloads.
            let is_all = filter.ids.is_empty() && filter.after == 0 && filter.key.is_none() && !filter.is_of_failures();
            let count = |row: &Row<'_>| row.get::<_, i64>(0).map(i64::unsigned_abs);
            Ok(match is_all {
                true => connection.query_row("SELECT count(*) FROM dead_letters", [], count)?,
                false => with_filter(&filter, |values| {
                    connection.query_row(&format!("SELECT count(*) FROM dead_letters WHERE {MATCHES}"), values, count)
                })?,
            })
        })
        .await
    }

    /// Brings the metric of the store's depth up to date.
    pub(crate) async fn measure_dead_letters(&self) {
        if let Ok(count) = self.count_dead_letters(&Filter::default()).await {
            metrics::gauge!("avropub_dead_letter_depth").set(count as f64);
        }
    }

    /// Deletes dead letters, and returns how many.
    pub async fn purge_dead_letters(&self, filter: &Filter) -> Result<u64> {
        let (filter, sql) = (filter.clone(), format!("DELETE FROM dead_letters WHERE {MATCHES}"));
        let purged = self
            .write(move |transaction, _| Ok(with_filter(&filter, |values| transaction.execute(&sql, values))?))
            .await?;
        self.shrink().await;
        self.measure_dead_letters().await;
        Ok(purged as u64)
    }

    /// Removes retried dead letters, given by number and time. One that has failed again since then stays.
    pub(crate) async fn remove_retried(&self, retried: Vec<(i64, i64)>) -> Result<()> {
        self.write(move |transaction, _| {
            let mut delete = transaction.prepare_cached("DELETE FROM dead_letters WHERE id = ? AND time = ?")?;
            retried.into_iter().try_for_each(|letter| Ok(delete.execute(letter).map(drop)?))
        })
        .await
    }
}

/// A letter with the message id of a stored one is that one failing again.
pub(super) fn insert(transaction: &Transaction<'_>, inner: &Inner, letters: &[DeadLetter]) -> Result<()> {
    let mut insert = transaction.prepare_cached(
        "INSERT INTO dead_letters (destination, message_id, key, stage, error, source, time, retries, first_run, route, message_time, payload)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?12, ?8, ?9, ?10, ?11)
         ON CONFLICT (message_id) DO UPDATE SET destination = ?1, stage = ?4, error = ?5, source = coalesce(?6, source), time = max(?7, time + 1),
             retries = retries + 1, first_run = ?8, route = ?9, message_time = ?10, payload = ?11",
    )?;
    let mut last = None;
    for letter in letters {
        let (to, first_run, message, payload) = match &letter.payload {
            Payload::Record(text, first_run) => {
                (inner.destination_of_key(&letter.key), serde_json::to_string(&**first_run).ok(), None, text)
            }
            Payload::Message(message) => (inner.destination_of(&message.route), None, Some(message), &message.body),
        };
        let id = match last.take().filter(|(known, _)| *known == to) {
            Some((_, id)) => id,
            None => destination_id(transaction, &to)?,
        };
        last = Some((to, id));
        let (route, time) = message.map(|message| (message.route.to_json(), message.time)).unzip();
        let DeadLetter { message_id, key, stage, error, source, .. } = letter;
        insert.execute(params![
            id,
            message_id.0,
            key,
            stage.name(),
            error,
            source,
            letter.time,
            first_run,
            route,
            time,
            payload,
            letter.retries
        ])?;
    }
    Ok(())
}

fn letter(row: &Row<'_>, routes: &mut RouteReader) -> Result<DeadLetter> {
    let (message_id, bytes) = (MessageId(row.get("message_id")?), row.get("payload")?);
    let payload = match row.get::<_, Option<String>>("route")? {
        Some(route) => Payload::Message(Message {
            id: message_id,
            time: row.get("message_time")?,
            route: routes.read(&route)?,
            body: bytes,
        }),
        None => {
            let first_run = serde_json::from_str(&row.get::<_, String>("first_run")?);
            Payload::Record(
                bytes,
                Arc::new(first_run.map_err(|cause| error!(Store, "a dead letter is damaged: {cause}"))?),
            )
        }
    };
    let stage: Stage = row.get::<_, String>("stage")?.parse()?;
    Ok(DeadLetter {
        id: row.get("id")?,
        message_id,
        key: row.get("key")?,
        stage,
        cause: stage.usual_cause().into(),
        error: row.get("error")?,
        source: row.get("source")?,
        retries: row.get("retries")?,
        destination: destination(row)?.to_string(),
        time: row.get("time")?,
        payload,
    })
}
