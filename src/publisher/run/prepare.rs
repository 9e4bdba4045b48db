//! What a run does before it reads its first record.

use std::time::Duration;

use super::Summary;
use crate::error::{ErrorKind, Result};
use crate::input::Input;
use crate::pipeline::{Batches, Source, Target};
use crate::publisher::Publisher;
use crate::store::{Checkpoint, Rerun};

pub(super) struct Prepared {
    pub batches: Batches,
    /// One for each input. A pipe has none.
    pub checkpoints: Vec<Option<Checkpoint>>,
    /// It must live until the run's last checkpoint is saved.
    pub begun: Begun,
}

/// What a run keeps from its start to its end.
pub(super) struct Begun {}

impl Begun {
    /// Ends a run that has read all its input: waits for the messages that were held before, or for `until`.
    pub async fn drain_outbox(&self, publisher: &Publisher, until: impl Future<Output = ()>, summary: &mut Summary) {
        tokio::select! {
            flushed = publisher.flush(Duration::ZERO) => summary.outbox = flushed.unwrap_or_default(),
            () = until => {}
        }
    }
}

/// Finds what would stop the run before any record is read, and where each input starts.
pub(super) async fn prepare(
    publisher: &Publisher,
    key: &str,
    inputs: Vec<Input>,
    rerun: Rerun,
    summary: &mut Summary,
) -> Result<Prepared> {
    let resume = rerun == Rerun::Resume;
    if let Some(pipe) = inputs.iter().find(|input| resume && input.path().is_none()) {
        return Err(ErrorKind::Input.error(format!("cannot resume {}: only a file can be read again", pipe.name)));
    }
    let target = publisher.resolver.target(key).await?;
    let mut stored = Vec::new();
    match (&target, publisher.store()) {
        (Target::Ready(_), Some(store)) => {
            publisher.check_login().await?;
            let paths: Vec<_> =
                inputs.iter().filter_map(|input| Some((input.path()?.to_owned(), input.seed))).collect();
            stored = if paths.is_empty() { stored } else { store.begin_files(key, paths, resume).await? };
        }
        (Target::Skip(skip), _) => summary.skip = Some(skip.clone()),
        (Target::Ready(_), None) => {}
    }
    summary.resumed_after = stored.iter().map(|checkpoint| checkpoint.settled).sum();
    let mut stored = stored.into_iter();
    let checkpoints: Vec<Option<Checkpoint>> =
        inputs.iter().map(|input| input.path().and_then(|_| stored.next())).collect();
    let start = |(mut input, checkpoint): (Input, &Option<Checkpoint>)| {
        input.seed = checkpoint.map_or(input.seed, |checkpoint| checkpoint.seed);
        Source { skip: checkpoint.map_or(0, |checkpoint| checkpoint.settled), ..input.into() }
    };
    let mut batches =
        Batches::new(&publisher.resolver, key, target, inputs.into_iter().zip(&checkpoints).map(start).collect());
    let producer = &publisher.config().producer;
    let share = producer.rate.map_or(usize::MAX, |rate| (rate / 10.0) as usize).min(producer.max_in_flight / 4);
    batches.most_records = batches.most_records.min(share).max(1);
    Ok(Prepared { batches, checkpoints, begun: Begun {} })
}
