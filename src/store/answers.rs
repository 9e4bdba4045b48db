//! The answers that a service gave to requests with an idempotency key.

use std::sync::LazyLock;
use std::time::Duration;

use super::sql::{IntoParam, Sql, SqlResult, params, placeholders};
use super::{Line, Store, Write, checksum};
use crate::error::Result;
use crate::value::Moment;

/// How many names one query looks for. It is fixed, so that the query is prepared once.
const NAMES_AT_ONCE: usize = 16;

/// What was answered to a request, so that a repeat of it can get the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Answer {
    /// A digest of the request, to tell a repeat from another use of its key.
    pub digest: String,
    /// The answer, in any form.
    pub bytes: Vec<u8>,
}

impl Answer {
    fn checksum(&self, name: &str) -> i64 {
        checksum::of(&[name.as_bytes(), self.digest.as_bytes(), &self.bytes])
    }
}

struct Found {
    /// The answer for each name that was asked for, in order.
    answers: Vec<Option<Answer>>,
    /// The names whose answers are damaged.
    damaged: Vec<String>,
}

/// The time, in microseconds since 1970, up to which answers have expired.
fn expired_until(life: Duration) -> i64 {
    Moment::now_micros().saturating_sub(life.as_micros().try_into().unwrap_or(i64::MAX))
}

impl Store {
    /// For each name, the answer that was kept under it less than `life` ago. One that has been
    /// damaged is forgotten.
    pub(crate) async fn answers(
        &self,
        names: Vec<String>,
        life: Duration,
    ) -> Result<Vec<Option<Answer>>> {
        let found = self.read_on(Line::Watch, move |sql, inner| {
            // An answer may say that messages are held, which is untrue once their directory is
            // gone.
            if let Some(directory) = inner.backend.directory() {
                directory.check_in_place()?;
            }
            find(sql, &names, life)
        });
        let found = found.await?;
        for name in found.damaged {
            tracing::error!(
                "a kept answer was damaged on disk, so its request is carried out again"
            );
            self.write(Write::Remove, move |sql, _| {
                sql.execute("DELETE FROM answers WHERE name = ?1", params![&name])
            })
            .await?;
        }
        Ok(found.answers)
    }

    pub(crate) async fn forget_answers(&self) -> Result<u64> {
        self.write(Write::Remove, |sql, _| {
            sql.execute("DELETE FROM answers", &[])
        })
        .await
    }

    /// Keeps answers under their names in one commit, and forgets some of those older than `life`.
    /// A name's answer is not replaced while it is younger than that.
    pub(crate) async fn keep_answers(
        &self,
        answers: Vec<(String, Answer)>,
        life: Duration,
    ) -> Result<()> {
        self.write(Write::Add, move |sql, _| {
            let now = Moment::now_micros();
            let expired = expired_until(life);
            // More are deleted than added, but never a whole day's at once, which would stall the
            // outbox.
            let delete = "DELETE FROM answers WHERE time <=
                              (SELECT max(time) FROM
                                   (SELECT time FROM answers WHERE time <= ?1
                                    ORDER BY time LIMIT ?2) AS oldest)";
            sql.execute(delete, params![expired, answers.len() as i64 + 100])?;
            let mut insert = sql.batch(
                "INSERT INTO answers (name, digest, answer, time, checksum)
                 VALUES (?1, ?2, ?3, ?4, ?5)
                 ON CONFLICT (name) DO UPDATE SET digest = ?2, answer = ?3, time = ?4, checksum = ?5
                 WHERE answers.time <= ?6",
            )?;
            for (name, answer) in &answers {
                let checksum = answer.checksum(name);
                insert.add(params![
                    name,
                    &answer.digest,
                    &answer.bytes,
                    now,
                    checksum,
                    expired
                ])?;
            }
            insert.finish()
        })
        .await
    }
}

fn find(sql: Sql<'_>, names: &[String], life: Duration) -> SqlResult<Found> {
    // With a condition on the time, PostgreSQL might go through the index of times.
    static QUERY: LazyLock<String> = LazyLock::new(|| {
        let places = placeholders(NAMES_AT_ONCE);
        format!("SELECT name, time, digest, answer, checksum FROM answers WHERE name IN ({places})")
    });
    let expired = expired_until(life);
    let mut answers = vec![None; names.len()];
    let mut damaged = Vec::new();
    let chunks = names.chunks(NAMES_AT_ONCE);
    for (names, answers) in chunks.zip(answers.chunks_mut(NAMES_AT_ONCE)) {
        let params: [_; NAMES_AT_ONCE] = std::array::from_fn(|at| names.get(at).into_param());
        sql.all(&QUERY, &params, |row| {
            if row.integer(1)? <= expired {
                return Ok(());
            }
            let name = row.text(0)?;
            let answer = Answer {
                digest: row.text(2)?,
                bytes: row.bytes(3)?.to_vec(),
            };
            if !checksum::agrees(row.cell(4)?, answer.checksum(&name)) {
                damaged.push(name);
                return Ok(());
            }
            for (wanted, slot) in names.iter().zip(answers.iter_mut()) {
                if *wanted == name {
                    *slot = Some(answer.clone());
                }
            }
            Ok(())
        })?;
    }
    Ok(Found { answers, damaged })
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;
    use crate::config::Config;

    #[test]
    fn an_answer_that_format_version_2_stored_passes_its_checksum() {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        connection
            .execute_batch(include_str!("../../tests/stores/state-v2.sql"))
            .unwrap();
        let names = ["volume_tracking\nfirst".to_owned()];
        let found = find(Sql::on(&connection), &names, Duration::MAX).unwrap();
        assert!(found.answers[0].as_ref().unwrap().bytes.starts_with(b"422"));
    }

    #[test]
    fn looking_up_an_answer_does_not_run_on_the_callers_thread() {
        let state_dir = tempfile::tempdir().unwrap();
        let mut config = Config::load("config/avropub.yml").unwrap();
        config.state_dir = state_dir.path().to_owned();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(1)
            .build()
            .unwrap();
        let store = runtime.block_on(Store::open(&config)).unwrap();

        // While the only blocking thread is taken, a lookup can end only by blocking its caller.
        let (release, released) = std::sync::mpsc::channel::<()>();
        runtime.spawn_blocking(move || released.recv());
        let _inside = runtime.enter();
        let mut lookup = Box::pin(store.answers(vec!["name".into()], Duration::from_secs(1)));
        let mut context = Context::from_waker(Waker::noop());
        assert!(lookup.as_mut().poll(&mut context).is_pending());
        drop(release);
        assert_eq!(runtime.block_on(lookup).unwrap(), [None]);
    }
}
