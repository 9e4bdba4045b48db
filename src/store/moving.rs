//! Moves the content of a state directory into the database of `state_url`.
//!
//! Rows go oldest first, a step at a time. A step copies some rows and notes their fingerprints in
//! one commit, deletes them from the directory, and then forgets the fingerprints. So wherever it
//! is interrupted, each row is in at least one place, and a repeat copies none twice.

use std::collections::HashSet;
use std::path::Path;

use super::directory::DATABASE_FILE;
use super::moved_rows::{Owners, Step, Table};
use super::sql::{SqlResult, params};
use super::{Filter, Store, Write, held_files};
use crate::config::Config;
use crate::error::{Result, error};
use crate::support::message_id::MessageId;
use crate::support::sqlite::blocking;

/// The end of a checkpoint's range of outbox ids while its held messages are still being moved.
const OPEN_END: i64 = i64::MAX;

/// What [`Store::move_directory`] moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// Held messages.
    pub held: u64,
    /// Dead letters.
    pub dead_letters: u64,
    /// Checkpoints of files.
    pub checkpoints: u64,
    /// Answers to idempotency keys.
    pub answers: u64,
}

impl Store {
    /// Moves all that a state directory stores into the database of the config's `state_url`. Held
    /// messages keep their ids and their order, behind those that the database has already.
    ///
    /// If it fails or its future is dropped, nothing is lost, and another call moves the rest.
    pub async fn move_directory(config: &Config, directory: &Path) -> Result<Moved> {
        if config.state_url.is_none() {
            return Err(error!(
                Config,
                "there is no database to move it to; set state_url or AVROPUB_STATE_URL"
            ));
        }
        let shown = directory.display();
        let Some(source) = Store::of_directory(config, directory).await? else {
            return Err(error!(Store, "{shown} has no {DATABASE_FILE} to move"));
        };
        let Some(_nobody_drains) = source.try_lock_outbox().await? else {
            return Err(error!(
                Store,
                "another process is sending the held messages of {shown}; stop it first"
            ));
        };
        let target = Store::open_alone(config).await?;
        let _one_move_at_a_time = target.wait_for_lock("move").await?;

        let held_files = source.read(|sql, _| held_files::all(sql)).await?;
        let moving = Moving { source, target };
        // The checkpoints go first, while the directory still shows which have held messages.
        let checkpoints = moving.move_checkpoints(&held_files).await?;
        let moved = Moved {
            checkpoints,
            answers: moving.move_table(Table::Answers).await?,
            held: moving.move_table(Table::Outbox).await?,
            dead_letters: moving.move_table(Table::DeadLetters).await?,
        };
        moving.close_checkpoints().await?;
        moving.source.move_history(&moving.target).await?;
        moving.source.shrink().await;
        Ok(moved)
    }

    /// The store of a state directory, if it has one.
    async fn of_directory(config: &Config, directory: &Path) -> Result<Option<Store>> {
        let file = directory.join(DATABASE_FILE);
        if !blocking(move || Ok(file.exists())).await? {
            return Ok(None);
        }
        let mut config = config.clone();
        config.state_url = None;
        config.state_dir = directory.to_owned();
        Store::open_alone(&config).await.map(Some)
    }

    /// Fails if the state directory has messages that nothing sends, now that `state_url` is set.
    pub(crate) async fn check_nothing_left_behind(config: &Config) -> Result<()> {
        let Some(store) = Store::of_directory(config, &config.state_dir).await? else {
            return Ok(());
        };
        let held: u64 = store.depths().await?.iter().map(|lane| lane.depth).sum();
        let dead = store.count_dead_letters(&Filter::default()).await?;
        if held + dead == 0 {
            return Ok(());
        }
        Err(error!(
            Store,
            "{} still has {held} held message(s) and {dead} dead letter(s), which are not used \
             with state_url; `avropub state move` takes them over",
            config.state_dir.display()
        ))
    }
}

struct Moving {
    source: Store,
    target: Store,
}

impl Moving {
    async fn move_table(&self, table: Table) -> Result<u64> {
        self.move_changed(table, |_| {}).await
    }

    /// A checkpoint's range of outbox ids means nothing in another outbox. A range may be too wide,
    /// since a file's messages are known by their ids.
    async fn move_checkpoints(&self, held_files: &HashSet<MessageId>) -> Result<u64> {
        let last_held = self.target.read(|sql, _| sql.last_id("outbox")).await?;
        self.move_changed(Table::Checkpoints, |step| {
            step.set("outbox_after", |_| last_held);
            step.set("outbox_through", |row| match row.seed {
                Some(seed) if held_files.contains(&seed) => OPEN_END,
                _ => last_held,
            });
        })
        .await
    }

    async fn close_checkpoints(&self) -> Result<()> {
        self.target
            .write(Write::Update, |sql, _| {
                let close = "UPDATE checkpoints SET outbox_through = ?1 WHERE outbox_through = ?2";
                sql.execute(close, params![sql.last_id("outbox")?, OPEN_END])?;
                Ok(())
            })
            .await
    }

    /// Moves all of a table, with `change` applied to each step. Returns the number of rows.
    async fn move_changed(&self, table: Table, change: impl Fn(&mut Step)) -> Result<u64> {
        let mut moved = 0;
        loop {
            let read = self.source.read(move |sql, _| -> SqlResult<_> {
                Ok((Step::read(sql, table)?, Owners::read(sql)?))
            });
            let (mut step, owners) = read.await?;
            let row_ids = step.row_ids();
            let fingerprints = step.fingerprints();
            if row_ids.is_empty() {
                return Ok(moved);
            }
            moved += row_ids.len() as u64;
            change(&mut step);

            self.target
                .write(Write::Add, move |sql, _| step.copy(sql, &owners))
                .await?;
            self.source
                .write(Write::Update, move |sql, _| table.delete(sql, &row_ids))
                .await?;
            self.target
                .write(Write::Remove, move |sql, _| {
                    let forget = "DELETE FROM moved_rows WHERE fingerprint IN ?1";
                    sql.execute(forget, params![&fingerprints])
                })
                .await?;
        }
    }
}
