//! The answers that a service gave to requests with an idempotency key.

use std::time::Duration;

use rusqlite::OptionalExtension;

use super::Store;
use crate::error::Result;
use crate::value::Moment;

/// What was answered to a request, so that a repeat of it can get the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// A digest of the request, to tell a repeat from another use of its key.
    pub digest: String,
    /// The answer, in any form.
    pub bytes: Vec<u8>,
}

fn oldest(life: Duration) -> i64 {
    Moment::now_micros().saturating_sub(life.as_micros().try_into().unwrap_or(i64::MAX))
}

impl Store {
    /// The answer that was kept under `name` less than `life` ago.
    pub async fn answer(&self, name: &str, life: Duration) -> Result<Option<Answer>> {
        self.0.watcher.read(|connection| {
            let mut statement =
                connection.prepare_cached("SELECT digest, answer FROM answers WHERE name = ? AND time > ?")?;
            Ok(statement
                .query_row((name, oldest(life)), |row| Ok(Answer { digest: row.get(0)?, bytes: row.get(1)? }))
                .optional()?)
        })
    }

    /// Keeps answers under their names in one commit, and forgets some of those older than `life`.
    /// A name's answer is not replaced while it is younger than that.
    pub async fn keep_answers(&self, answers: Vec<(String, Answer)>, life: Duration) -> Result<()> {
        self.write(move |transaction, _| {
            let (now, oldest) = (Moment::now_micros(), oldest(life));
            // More go than come, but never a whole day's at once, which would stall the outbox.
            transaction
                .prepare_cached(
                    "DELETE FROM answers WHERE rowid IN (SELECT rowid FROM answers WHERE time <= ? LIMIT ?)",
                )?
                .execute((oldest, answers.len() as i64 + 100))?;
            let mut insert = transaction.prepare_cached(
                "INSERT INTO answers (name, digest, answer, time) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET digest = ?2, answer = ?3, time = ?4 WHERE time <= ?5",
            )?;
            answers.iter().try_for_each(|(name, answer)| {
                Ok(insert.execute((name, &answer.digest, &answer.bytes, now, oldest)).map(drop)?)
            })
        })
        .await
    }
}
