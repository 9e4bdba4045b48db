//! Begins a run: takes over or replaces the checkpoint of each of its files, in one transaction.
//!
//! `rerun.rs` has the rules for choosing between the two.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::checkpoints::Checkpoint;
use super::rerun::{Decision, Earlier, Progress, Rerun, Start};
use super::run_lock::{self, RunLock};
use super::sql::{Row, Sql, SqlResult, params};
use super::{Inner, Store, Write, checksum, destinations, held_files};
use crate::error::{Result, error};
use crate::input::snapshot::Snapshot;
use crate::support::message_id::MessageId;
use crate::support::names::plain_sheet_name;
use crate::support::sqlite::blocking;
use crate::value::{InputSettings, Moment};

/// A finished file is remembered this long, in microseconds, so that resuming it sends nothing.
const REMEMBERED: i64 = 30 * 86_400 * 1_000_000;

/// The checkpoints of one path and schema key, for a list of destinations.
const OF_FILE: &str = "path = ?1 AND key = ?2 AND destination IN ?3";

/// How a run reads its files. It is stored as JSON.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReadSettings {
    pub pipeline: String,
    pub input: InputSettings,
}

pub(crate) struct FileToSend {
    pub path: PathBuf,
    /// The seed to use if the file is sent from its start.
    pub seed: MessageId,
}

/// Where a run starts in each of its files.
pub(crate) struct BegunFiles {
    pub files: Vec<BegunFile>,
    pub lock: RunLock,
}

pub(crate) struct BegunFile {
    pub checkpoint: Checkpoint,
    /// The `@now` of the file's records.
    pub now: i64,
    /// The content that the checkpoint is for.
    pub snapshot: Snapshot,
    /// Whether the run goes on from an earlier one whose messages are still held.
    pub has_held: bool,
    decision: Decision,
}

impl Store {
    /// Reads the files, and finds or makes the checkpoint that each starts from.
    ///
    /// All are written at once, so that a later run never takes a file that this one did not reach
    /// for one that an older run finished.
    pub(crate) async fn begin_files(
        &self,
        key: &str,
        files: Vec<FileToSend>,
        settings: ReadSettings,
        rerun: Rerun,
    ) -> Result<BegunFiles> {
        let sheet = settings.input.sheet.clone();
        let files = blocking(move || identify(files, sheet.as_deref())).await?;
        let key = key.to_owned();
        let begun = self.write(Write::Update, move |sql, inner| {
            Beginning::new(sql, inner, &key, &settings)?.begin(&files, rerun)
        });
        let begun = begun.await??;
        let mut held_at_open = self.0.held_at_open();
        for file in &begun.files {
            held_at_open.remove(&file.checkpoint.seed);
            file.decision.log();
        }
        Ok(begun)
    }
}

/// A file with what its checkpoint is found by.
struct Identified {
    /// Its path as the user gave it.
    shown: String,
    /// Its full path, and any sheet that was named, since each sheet has records of its own. If the
    /// run names the file more than once, the later ones are numbered.
    name: String,
    snapshot: Snapshot,
    seed: MessageId,
}

fn identify(files: Vec<FileToSend>, sheet: Option<&str>) -> Result<Vec<Identified>> {
    let mut turns = HashMap::<String, u32>::new();
    let mut identified = Vec::new();
    for FileToSend { path, seed } in files {
        let shown = path.display().to_string();
        let snapshot = Snapshot::take(&path)?;
        let full = path
            .canonicalize()
            .map_err(|cause| error!(Input, "cannot read {shown}: {cause}").caused_by(cause))?;
        let mut full = full.display().to_string();
        if let Some(sheet) = sheet {
            full += &format!("\nsheet {}", plain_sheet_name(sheet));
        }
        let turn = turns.entry(full.clone()).or_default();
        *turn += 1;
        let name = if *turn == 1 {
            full
        } else {
            format!("{full}\n{turn}")
        };
        identified.push(Identified {
            shown,
            name,
            snapshot,
            seed,
        });
    }
    Ok(identified)
}

/// A file's stored checkpoint. One from format version 1 has no `now` and no `run`.
struct Stored {
    checkpoint: Checkpoint,
    now: Option<i64>,
    run: Option<i64>,
    has_held: bool,
    earlier: Earlier,
}

/// The transaction in which a run takes over or replaces its files' checkpoints.
struct Beginning<'a> {
    sql: Sql<'a>,
    inner: &'a Inner,
    key: &'a str,
    settings: &'a ReadSettings,
    /// The destinations that count as this run's.
    reached: Vec<i64>,
    live_runs: HashSet<i64>,
    lock: RunLock,
    time: i64,
}

impl<'a> Beginning<'a> {
    fn new(
        sql: Sql<'a>,
        inner: &'a Inner,
        key: &'a str,
        settings: &'a ReadSettings,
    ) -> SqlResult<Beginning<'a>> {
        let lock = RunLock::take(&inner.backend)?;
        let live_runs = run_lock::live_runs(sql, &inner.backend)?;
        let reached = destinations::reached(sql, &inner.config(), key)?;
        Ok(Beginning {
            sql,
            inner,
            key,
            settings,
            reached,
            live_runs,
            lock,
            time: Moment::now_micros(),
        })
    }

    /// The inner error is a file's refusal, which changes no checkpoint. The outer one is the
    /// database's.
    fn begin(self, files: &[Identified], rerun: Rerun) -> SqlResult<Result<BegunFiles>> {
        self.forget_old()?;
        let stored = files
            .iter()
            .map(|file| self.stored(file))
            .collect::<SqlResult<Vec<_>>>()?;
        let mut runs_to_complete = HashSet::new();
        for stored in stored.iter().flatten() {
            if stored.earlier.is_left_undone() {
                runs_to_complete.extend(stored.run);
            }
        }

        let mut decisions = Vec::new();
        for (file, stored) in files.iter().zip(&stored) {
            let run = stored.as_ref().and_then(|stored| stored.run);
            let completes_run = run.is_some_and(|run| runs_to_complete.contains(&run));
            let earlier = stored.as_ref().map(|stored| stored.earlier);
            match rerun.decide(&file.shown, earlier, completes_run) {
                Ok(decision) => decisions.push(decision),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }

        let mut begun = Vec::new();
        for ((file, stored), decision) in files.iter().zip(stored).zip(decisions) {
            begun.push(match stored {
                Some(stored) if decision.start == Start::AtCheckpoint => {
                    self.take_over(file, stored, decision)?
                }
                _ => self.replace(file, decision)?,
            });
        }
        Ok(Ok(BegunFiles {
            files: begun,
            lock: self.lock,
        }))
    }

    fn forget_old(&self) -> SqlResult<()> {
        let delete = format!(
            "DELETE FROM checkpoints WHERE finished != 0 AND time < ?1 AND NOT ({})",
            held_files::MAY_HAVE_HELD
        );
        self.sql.execute(&delete, params![self.time - REMEMBERED])?;
        Ok(())
    }

    fn stored(&self, file: &Identified) -> SqlResult<Option<Stored>> {
        let query = format!("SELECT * FROM checkpoints WHERE {OF_FILE} ORDER BY time DESC LIMIT 1");
        let values = params![&file.name, self.key, &self.reached];
        self.sql.one(&query, values, |row| self.read(row, file))
    }

    fn read(&self, row: &Row<'_>, file: &Identified) -> SqlResult<Stored> {
        let checkpoint = Checkpoint {
            seed: row.message_id("seed")?.unwrap_or(MessageId::NIL),
            settled: row.integer("settled")?.cast_unsigned(),
            finished: row.integer("finished")? != 0,
        };
        let now = row.optional_integer("now")?;
        let run = row.optional_integer("run")?;
        let was_held_at_open = self.inner.held_at_open().contains(&checkpoint.seed);
        let has_held = was_held_at_open || held_files::has_held(self.sql, checkpoint.seed)?;
        let progress = if checkpoint.finished {
            if has_held {
                Progress::Held
            } else {
                Progress::Delivered
            }
        } else if run.is_some_and(|run| self.live_runs.contains(&run)) {
            Progress::UnderWay
        } else {
            Progress::Unfinished
        };
        let have_settings_changed = match row.optional_text("settings")? {
            Some(json) => {
                serde_json::from_str::<ReadSettings>(&json).ok().as_ref() != Some(self.settings)
            }
            None => false,
        };
        let earlier = Earlier {
            progress,
            settled: checkpoint.settled,
            has_file_changed: row.bytes("digest")? != file.snapshot.digest().as_bytes(),
            have_settings_changed,
            is_purged: row.integer("purged")? != 0,
            is_damaged: !checksum::agrees(
                row.cell("checksum")?,
                checkpoint.checksum(now.unwrap_or_default()),
            ),
        };
        Ok(Stored {
            checkpoint,
            now,
            run,
            has_held,
            earlier,
        })
    }

    fn settings_json(&self) -> String {
        serde_json::to_string(self.settings).unwrap_or_default()
    }

    fn take_over(
        &self,
        file: &Identified,
        stored: Stored,
        decision: Decision,
    ) -> SqlResult<BegunFile> {
        let Stored {
            checkpoint,
            has_held,
            ..
        } = stored;
        let now = stored.now.unwrap_or(self.time);
        let update = "UPDATE checkpoints
                      SET now = ?1, checksum = ?2, settings = ?3, run = ?4, purged = 0
                      WHERE seed = ?5";
        let settings = self.settings_json();
        let values = params![
            now,
            checkpoint.checksum(now),
            &settings,
            self.lock.id,
            &checkpoint.seed,
        ];
        self.sql.execute(update, values)?;
        Ok(BegunFile {
            checkpoint,
            now,
            snapshot: file.snapshot.clone(),
            has_held,
            decision,
        })
    }

    fn replace(&self, file: &Identified, decision: Decision) -> SqlResult<BegunFile> {
        let delete = format!("DELETE FROM checkpoints WHERE {OF_FILE}");
        self.sql
            .execute(&delete, params![&file.name, self.key, &self.reached])?;
        self.sql.execute(
            "DELETE FROM checkpoints WHERE seed = ?1",
            params![&file.seed],
        )?;
        let checkpoint = Checkpoint {
            seed: file.seed,
            settled: 0,
            finished: false,
        };
        let insert = "INSERT INTO checkpoints
                          (seed, destination, key, path, digest, time, now, settings, run,
                           outbox_after, checksum)
                      VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7, ?8, ?9, ?10)";
        let destination = destinations::id(self.sql, &self.inner.destination_of_key(self.key))?;
        let digest = file.snapshot.digest();
        let settings = self.settings_json();
        let values = params![
            &checkpoint.seed,
            destination,
            self.key,
            &file.name,
            &digest[..],
            self.time,
            &settings,
            self.lock.id,
            self.sql.last_id("outbox")?,
            checkpoint.checksum(self.time),
        ];
        self.sql.execute(insert, values)?;
        Ok(BegunFile {
            checkpoint,
            now: self.time,
            snapshot: file.snapshot.clone(),
            has_held: false,
            decision,
        })
    }
}
