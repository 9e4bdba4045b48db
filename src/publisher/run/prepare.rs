//! What a run does before it reads its first record, and after it has settled its last.

use std::time::Duration;

use super::Summary;
use crate::error::{Result, error};
use crate::input::Input;
use crate::pipeline::{Batches, Source};
use crate::publisher::Publisher;
use crate::store::{BegunFiles, Checkpoint, FileToSend, ReadSettings, Rerun, RunLock, Store};
use crate::support::message_id::MessageId;

pub(super) struct Prepared {
    pub batches: Batches,
    /// One for each input. A pipe has none.
    pub checkpoints: Vec<Option<Checkpoint>>,
    /// It must live until the run's last checkpoint is saved.
    pub begun: Begun,
}

/// What a run keeps from its start to its end.
#[derive(Default)]
pub(super) struct Begun {
    /// Keeps other runs from taking over this run's files.
    _lock: Option<RunLock>,
    /// The seeds of the files whose held messages this run has taken on from an earlier one.
    awaited: Vec<MessageId>,
}

impl Begun {
    /// Ends a run that has read all its input: waits for the messages that were held before, or for
    /// `until`.
    pub async fn drain_outbox(
        &self,
        publisher: &Publisher,
        until: impl Future<Output = ()>,
        summary: &mut Summary,
    ) {
        // A rerun waits for the broker as its first run did, unless it has already waited for
        // records of its own.
        let has_waited = summary.counts.held > 0;
        let wait = if self.awaited.is_empty() || has_waited {
            Duration::ZERO
        } else {
            publisher.config().producer.wait
        };
        tokio::select! {
            flushed = publisher.flush(wait) => summary.outbox = flushed.unwrap_or_default(),
            () = until => {}
        }
        let Some(store) = publisher.store().filter(|_| !self.awaited.is_empty()) else {
            return;
        };
        match store.holds_messages_of(self.awaited.clone()).await {
            Ok(false) => {}
            Ok(true) => {
                summary.still_held = true;
                summary.stop = summary.outbox.stop.clone();
            }
            Err(cause) => summary.stop = Some(cause),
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
    if rerun == Rerun::Resume
        && let Some(pipe) = inputs.iter().find(|input| input.path().is_none())
    {
        return Err(error!(
            Input,
            "cannot resume {}: only a file can be read again", pipe.name
        ));
    }
    if let Some(store) = publisher.store()
        && !store.was_just_opened()
    {
        store.forget_held_at_open();
    }
    let resolver = publisher.resolver();
    let target = resolver.target(key).await?;
    let mut begun = Begun::default();
    let mut files = Vec::new();
    summary.skip = target.skip().cloned();
    if let Some(pipeline) = target.pipeline()
        && let Some(store) = publisher.store()
    {
        publisher.check_login().await?;
        check_room_for_pipes(
            publisher,
            store,
            inputs.iter().any(|input| input.size().is_none()),
        )
        .await?;
        let to_send = files_among(&inputs);
        if !to_send.is_empty() {
            let settings = ReadSettings {
                pipeline: pipeline.to_owned(),
                input: resolver.config.input.clone(),
            };
            let BegunFiles { files: found, lock } =
                store.begin_files(key, to_send, settings, rerun).await?;
            files = found;
            begun._lock = Some(lock);
        }
    }

    let mut files = files.into_iter();
    let mut sources = Vec::new();
    let mut checkpoints = Vec::new();
    for mut input in inputs {
        let Some(file) = input.path().and_then(|_| files.next()) else {
            sources.push(Source::from(input));
            checkpoints.push(None);
            continue;
        };
        let checkpoint = file.checkpoint;
        // An explicit resume passes over what is settled, whether it is held or not.
        if file.has_held && rerun == Rerun::Auto {
            begun.awaited.push(checkpoint.seed);
        }
        summary.resumed_after += checkpoint.settled;
        input.seed = checkpoint.seed;
        sources.push(Source {
            input,
            skip: checkpoint.settled,
            now: Some(file.now),
            snapshot: Some(file.snapshot),
        });
        checkpoints.push(Some(checkpoint));
    }

    let mut batches = Batches::new(&resolver, key, target, sources);
    let producer = &publisher.config().producer;
    let share = producer
        .rate
        .map_or(usize::MAX, |rate| (rate / 10.0) as usize)
        .min(producer.max_in_flight / 4);
    batches.most_records = batches.most_records.min(share).max(1);
    Ok(Prepared {
        batches,
        checkpoints,
        begun,
    })
}

fn files_among(inputs: &[Input]) -> Vec<FileToSend> {
    inputs
        .iter()
        .filter_map(|input| {
            Some(FileToSend {
                path: input.path()?.to_owned(),
                seed: input.seed,
            })
        })
        .collect()
}

/// What has left a pipe is held even past the outbox's limit, so a pipe is not read when that is
/// sure to happen.
async fn check_room_for_pipes(publisher: &Publisher, store: &Store, has_pipe: bool) -> Result<()> {
    if has_pipe
        && let Some(full) = store.fullness().await?
        && let Err(cause) = publisher.connect().await
    {
        return Err(error!(
            Store,
            "{full} and the broker cannot take messages, so nothing was read: {cause}"
        ));
    }
    Ok(())
}
