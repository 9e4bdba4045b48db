//! How far a run has come in each of its files, so that another can go on from there.

use std::time::Duration;

use super::sql::params;
use super::{Store, Write, checksum, held_files};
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
        self.write(Write::Update, move |sql, _| {
            let query = "SELECT now FROM checkpoints WHERE seed = ?1";
            let Some(now) = sql.integer(query, params![&checkpoint.seed])? else {
                return Ok(());
            };
            let update = "UPDATE checkpoints
                          SET settled = ?1, finished = ?2, checksum = ?3, outbox_through = ?4,
                              time = ?5
                          WHERE seed = ?6";
            let values = params![
                checkpoint.settled as i64,
                checkpoint.finished,
                checkpoint.checksum(now),
                sql.last_id("outbox")?,
                Moment::now_micros(),
                &checkpoint.seed,
            ];
            sql.execute(update, values)?;
            Ok(())
        })
        .await
    }

    /// Whether the outbox has a message of any checkpoint with one of these seeds.
    pub(crate) async fn holds_messages_of(&self, seeds: Vec<MessageId>) -> Result<bool> {
        self.read(move |sql, _| {
            for seed in seeds {
                if held_files::has_held(sql, seed)? {
                    return Ok(true);
                }
            }
            Ok(false)
        })
        .await
    }
}
