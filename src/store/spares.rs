//! Spares: copies of received messages, kept as dead letters in case their queue's delivery limit
//! deletes them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::dead_letters::{self, LETTERS, read_letter};
use super::directory::DATABASE_FILE;
use super::sql::{IntoParam, Sql, SqlResult, params, placeholders};
use super::{Store, Write, destinations};
use crate::config::Config;
use crate::error::Result;
use crate::model::dead_letter::{CauseKind, DeadLetter};
use crate::model::message::RouteReader;
use crate::support::message_id::MessageId;
use crate::support::sqlite::blocking;

/// How many message ids one query looks for.
const IDS_AT_ONCE: usize = 100;

impl Store {
    /// Whether the config may have a store already. A consumer that stores nothing does not create
    /// a state directory.
    pub(crate) async fn exists(config: &Config) -> bool {
        if config.state_url.is_some() {
            return true;
        }
        let path = config.state_dir.join(DATABASE_FILE);
        blocking(move || Ok(path.exists())).await.unwrap_or(false)
    }

    /// Stores the spares in one commit. One whose message id is stored already is left as it is.
    pub(crate) async fn keep_spares(&self, letters: Vec<DeadLetter>) -> Result<()> {
        self.write(Write::Add, move |sql, inner| {
            let mut stored = stored_ids(sql, &letters)?;
            let new = letters
                .iter()
                .filter(|letter| stored.insert(letter.drawn_id));
            dead_letters::insert(sql, inner, new)
        })
        .await?;
        self.measure_dead_letters().await;
        Ok(())
    }

    /// Deletes the spares with these message ids. A dead letter of any other cause stays.
    pub(crate) async fn remove_spares(&self, ids: Vec<MessageId>) -> Result<()> {
        self.write(Write::Remove, move |sql, _| {
            let mut delete =
                sql.batch("DELETE FROM dead_letters WHERE message_id = ?1 AND cause = 'spare'")?;
            for id in &ids {
                delete.add(params![id])?;
            }
            delete.finish()
        })
        .await?;
        self.measure_dead_letters().await;
        Ok(())
    }

    /// The oldest sound spare of a queue on this config's broker.
    pub(crate) async fn first_spare(&self, queue: &str) -> Result<Option<DeadLetter>> {
        let queue = queue.to_owned();
        self.read(move |sql, inner| {
            let query =
                format!("{LETTERS} AND cause = 'spare' AND key = ?1 ORDER BY dead_letters.id");
            let mut first = None;
            sql.scan(&query, params![&queue], |row| {
                if destinations::read(row)?.is_reached(&inner.config(), &queue) {
                    let letter = read_letter(row, &mut RouteReader::default())?;
                    if letter.cause.kind == CauseKind::Spare {
                        first = Some(letter);
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(first)
        })
        .await
    }
}

/// Those of the letters' message ids that a stored letter has.
fn stored_ids(sql: Sql<'_>, letters: &[DeadLetter]) -> SqlResult<HashSet<MessageId>> {
    let mut stored = HashSet::new();
    for some in letters.chunks(IDS_AT_ONCE) {
        let query = format!(
            "SELECT message_id FROM dead_letters WHERE message_id IN ({})",
            placeholders(some.len())
        );
        let mut ids = Vec::new();
        for letter in some {
            ids.push((&letter.drawn_id).into_param());
        }
        let found = sql.all(&query, &ids, |row| row.message_id(0))?;
        stored.extend(found.into_iter().flatten());
    }
    Ok(stored)
}
