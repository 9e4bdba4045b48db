//! How far a run has come in each of its files, so that another can go on from there.

use std::time::Duration;

use rusqlite::{OptionalExtension, params};

use super::{Store, Write, checksum, held_files, last_id};
use crate::error::Result;
use crate::support::message_id::MessageId;
use crate::value::Moment;

/// A run that starts this soon after the store was opened is taken to be what it was opened for.
const JUST_OPENED: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Checkpoint {
    /// What the file's message ids are drawn from.
    pub seed: MessageId,
    /// How many of its first records are settled.
    pub settled: u64,
    pub finished: bool,
}

impl Checkpoint {
    pub(super) fn checksum(&self, now: i64) -> i64 {
        checksum::of(&[
            &self.seed.0,
            &self.settled.to_le_bytes(),
            &[u8::from(self.finished)],
            &now.to_le_bytes(),
        ])
    }
}

impl Store {
    /// From now on a file counts as held only while the outbox really has messages of it.
    pub(crate) fn forget_held_at_open(&self) {
        self.0.held_at_open().clear();
    }

    /// Whether the store was opened so recently that a run which starts now is what it was opened
    /// for.
    pub(crate) fn was_just_opened(&self) -> bool {
        self.0.opened_at.elapsed() < JUST_OPENED
    }

    /// Stores a run's progress. It does nothing if another run has replaced the checkpoint
    /// meanwhile.
    pub(crate) async fn save_checkpoint(&self, checkpoint: Checkpoint) -> Result<()> {
        self.write(Write::Update, move |transaction, _| {
            let sql = "SELECT now FROM checkpoints WHERE seed = ?";
            let mut select = transaction.prepare_cached(sql)?;
            let found = select.query_row([checkpoint.seed.0], |row| row.get(0));
            let Some(now) = found.optional()? else {
                return Ok(());
            };
            let sql = "UPDATE checkpoints
                       SET settled = ?, finished = ?, checksum = ?, outbox_through = ?, time = ?
                       WHERE seed = ?";
            transaction.prepare_cached(sql)?.execute(params![
                checkpoint.settled as i64,
                checkpoint.finished,
                checkpoint.checksum(now),
                last_id(transaction, "outbox")?,
                Moment::now_micros(),
                checkpoint.seed.0,
            ])?;
            Ok(())
        })
        .await
    }

    /// Whether the outbox has a message of any checkpoint with one of these seeds.
    pub(crate) async fn holds_messages_of(&self, seeds: Vec<MessageId>) -> Result<bool> {
        self.read(move |connection, _| {
            for seed in seeds {
                if held_files::has_held(connection, seed)? {
                    return Ok(true);
                }
            }
            Ok(false)
        })
        .await
    }
}
