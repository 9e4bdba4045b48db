//! How far a run has come in each of its files, so that another can go on from there.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use rusqlite::OptionalExtension;
use xxhash_rust::xxh3::Xxh3;

use super::{Store, destination, destination_id, json_list};
use crate::database::blocking;
use crate::error::{Result, error};
use crate::message::MessageId;
use crate::value::Moment;

/// A finished file is remembered this long, in microseconds, so that resuming it sends nothing.
const REMEMBERED: i64 = 30 * 86_400 * 1_000_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Checkpoint {
    /// What the file's message ids are drawn from.
    pub seed: MessageId,
    /// How many of its first records are settled.
    pub settled: u64,
    pub finished: bool,
}

/// What a run does with a file that an earlier run has been over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rerun {
    /// It goes on with work that was left undone, and sends a delivered file again.
    Auto,
    /// It goes on from every checkpoint, so it sends nothing of a finished file.
    Resume,
    /// It starts over, with new ids.
    Restart,
}

impl Store {
    /// The checkpoint that each file starts from: with `resume` the stored one, else a new one with the seed given.
    ///
    /// All are written at once, so that a resumed run never takes a file that its first run had not
    /// reached for one that an older run finished.
    pub(crate) async fn begin_files(
        &self,
        key: &str,
        paths: Vec<(PathBuf, MessageId)>,
        resume: bool,
    ) -> Result<Vec<Checkpoint>> {
        let files = blocking(move || {
            let mut seen = HashMap::new();
            let identify = |(path, seed): &(PathBuf, MessageId)| {
                let (name, digest) =
                    identify(path).map_err(|cause| error!(Input, "cannot read {}: {cause}", path.display()))?;
                let turn = *seen.entry(name.clone()).and_modify(|turn| *turn += 1).or_insert(1);
                Ok((path.display().to_string(), if turn > 1 { format!("{name}\n{turn}") } else { name }, digest, *seed))
            };
            paths.iter().map(identify).collect::<Result<Vec<_>>>()
        });
        let (files, key) = (files.await?, key.to_owned());
        let begun = self.write(move |transaction, inner| {
            let (here, now) = (destination_id(transaction, &inner.destination_of_key(&key))?, Moment::now_micros());
            let mut all = transaction.prepare("SELECT * FROM destinations")?;
            let all = all.query_and_then([], |row| Ok((row.get("id")?, destination(row)?)))?.collect::<Result<Vec<(i64, _)>>>()?;
            let within = json_list(&all.iter().filter(|(_, found)| found.is_reached(&inner.config, &key)).map(|(id, _)| id).collect::<Vec<_>>());
            transaction.execute("DELETE FROM checkpoints WHERE finished AND time < ?", [now - REMEMBERED])?;
            let mut begun = Vec::new();
            for &(ref shown, ref name, ref digest, seed) in &files {
                let ours = "path = ?1 AND key = ?2 AND destination IN (SELECT value FROM json_each(?3))";
                let sql = format!("SELECT seed, settled, finished, digest = ?4 FROM checkpoints WHERE {ours} ORDER BY time DESC");
                let stored = transaction.query_row(&sql, (name, &key, &within, digest), |row| {
                    Ok((Checkpoint { seed: MessageId(row.get(0)?), settled: row.get::<_, i64>(1)?.unsigned_abs(), finished: row.get(2)? }, row.get(3)?))
                });
                match stored.optional()? {
                    Some((stored, true)) if resume => {
                        begun.push(stored);
                        continue;
                    }
                    Some((Checkpoint { finished: false, settled, .. }, false)) if resume => {
                        return Ok(Err(error!(Input, "cannot resume {shown}: it has changed since the run that settled {settled} of its records")));
                    }
                    Some((_, false)) if resume => tracing::warn!("{shown} has changed since it was finished, so all of it is sent, with new ids"),
                    Some((Checkpoint { finished: false, settled: settled @ 1.., .. }, _)) => {
                        tracing::warn!("an unfinished run of {shown} had settled {settled} records; this one starts over, as --resume was not given");
                    }
                    None if resume => tracing::info!("{shown} has no earlier run to this destination, so it starts from its first record"),
                    _ => {}
                }
                transaction.execute(&format!("DELETE FROM checkpoints WHERE {ours}"), (name, &key, &within))?;
                let sql = "INSERT OR REPLACE INTO checkpoints (seed, destination, key, path, digest, time) VALUES (?, ?, ?, ?, ?, ?)";
                transaction.execute(sql, (seed.0, here, &key, name, digest, now))?;
                begun.push(Checkpoint { seed, settled: 0, finished: false });
            }
            Ok(Ok(begun))
        });
        begun.await?
    }

    pub(crate) async fn save_checkpoint(&self, checkpoint: Checkpoint) -> Result<()> {
        let values = (checkpoint.settled as i64, checkpoint.finished, Moment::now_micros(), checkpoint.seed.0);
        let sql = "UPDATE checkpoints SET settled = ?, finished = ?, time = ? WHERE seed = ?";
        self.write(move |transaction, _| Ok(transaction.prepare_cached(sql)?.execute(values).map(drop)?)).await
    }
}

/// The file's full path, and a digest of all its bytes.
fn identify(path: &Path) -> std::io::Result<(String, String)> {
    let (mut file, mut digest, mut chunk) = (std::fs::File::open(path)?, Xxh3::new(), vec![0; 128 * 1024]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok((path.canonicalize()?.display().to_string(), format!("{:032x}", digest.digest128()))),
            count => digest.update(&chunk[..count]),
        }
    }
}
