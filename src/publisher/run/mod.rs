//! Publishes whole inputs: a thread reads and encodes while the window is kept full.

mod prepare;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use prepare::{Prepared, prepare};

use super::sender::{Command, Flushed};
use super::tickets::Settled;
use super::{Load, Patience, Publisher};
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::input::Input;
use crate::outcome::{Counts, Outcome, Skip};
use crate::pipeline::{Batch, Batches};
use crate::store::{Checkpoint, Rerun};

/// After a stop, a pipe is still read for as long as it has records at hand, but at most this long.
/// What has left a pipe is nowhere else.
const PIPE_GRACE: Duration = Duration::from_millis(500);
const PIPE_IDLE: Duration = Duration::from_millis(50);

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The outcomes since the last report, in the order of their records.
    pub outcomes: &'a [Outcome],
    /// The counts so far.
    pub counts: Counts,
    /// The bytes of input that those records took.
    pub bytes_read: u64,
}

/// How a run ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "a run can stop early"]
pub struct Summary {
    /// The outcomes of the records that were read.
    pub counts: Counts,
    /// Why the run could not start or go on.
    pub stop: Option<Error>,
    /// Whether it was told to stop before the end of its input.
    pub interrupted: bool,
    /// Why every record was skipped, when the config was the reason.
    pub skip: Option<Skip>,
    /// Why messages were held.
    pub held_because: Option<String>,
    /// Whether a time with no zone was read in the zone of the settings.
    pub zone_applied: bool,
    /// The records that were passed over because an earlier run had settled them.
    pub resumed_after: u64,
    /// Whether messages that an earlier run of these files held are still in the outbox.
    pub still_held: bool,
    /// What became of messages that were held before.
    pub outbox: Flushed,
}

/// A run over some inputs, to be set up and then started with [`finish`](Run::finish).
#[must_use = "a run does nothing until `finish` is awaited"]
pub struct Run<'a> {
    publisher: &'a Publisher,
    key: &'a str,
    inputs: Vec<Input>,
    rerun: Rerun,
    until: BoxFuture<'a, ()>,
    watch: Box<dyn FnMut(Progress<'_>) + Send + 'a>,
}

impl Publisher {
    /// Publishes the records of files or pipes in order, in constant memory.
    ///
    /// Unlike a call, a run waits out a broker's trouble for `producer.wait`, and then holds the rest.
    pub fn run<'a>(&'a self, key: &'a str, inputs: Vec<Input>) -> Run<'a> {
        Run {
            publisher: self,
            key,
            inputs,
            rerun: Rerun::Auto,
            until: Box::pin(std::future::pending()),
            watch: Box::new(|_| {}),
        }
    }
}

impl<'a> Run<'a> {
    /// Goes on from where the last run over each file ended, with the same message ids, and so sends nothing of a
    /// finished file. An unfinished file that has changed is an error, and so is a pipe.
    ///
    /// Without this, a run goes on only with work that was left undone, and sends a delivered file again.
    pub fn resume(self, resume: bool) -> Self {
        if resume { Run { rerun: Rerun::Resume, ..self } } else { self }
    }

    /// Sends every file from its first record, with new message ids, whatever an earlier run did.
    /// If [`resume`](Run::resume) is set too, the later call decides.
    pub fn restart(self, restart: bool) -> Self {
        if restart { Run { rerun: Rerun::Restart, ..self } } else { self }
    }

    /// Stops reading when `stop` completes, and settles or holds what has been read.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'a) -> Self {
        Run { until: Box::pin(stop), ..self }
    }

    /// Has `watch` called whenever records have their outcomes.
    pub fn watch(self, watch: impl FnMut(Progress<'_>) + Send + 'a) -> Self {
        Run { watch: Box::new(watch), ..self }
    }

    /// Runs to the end. Every outcome that the summary counts is durable. If the future is
    /// dropped, what has been read is still sent or held, and a file can be resumed.
    pub async fn finish(mut self) -> Summary {
        let (publisher, mut summary) = (self.publisher, Summary::default());
        let is_pipe: Vec<bool> = self.inputs.iter().map(|input| input.size().is_none()).collect();
        let prepared = tokio::select! {
            prepared = prepare(publisher, self.key, std::mem::take(&mut self.inputs), self.rerun, &mut summary) => Some(prepared),
            () = &mut self.until => None,
        };
        match prepared {
            None => summary.interrupted = true,
            Some(Err(cause)) => summary.stop = Some(cause),
            Some(Ok(Prepared { batches, checkpoints, begun })) => {
                let mut tally = Tally { publisher, summary, checkpoints, unsaved: 0, saved_at: Instant::now() };
                self.pump(batches, &is_pipe, &mut tally).await;
                summary = tally.summary;
                if summary.stop.is_none() && !summary.interrupted {
                    begun.drain_outbox(publisher, &mut self.until, &mut summary).await;
                }
            }
        }
        if let Some(cause) = summary.stop.as_ref().filter(|cause| cause.kind() == ErrorKind::Input) {
            publisher.config().events.hand_on(Event::ReadFailed { reason: cause.to_string() });
        }
        summary
    }

    async fn pump(&mut self, batches: Batches, is_pipe: &[bool], tally: &mut Tally<'_>) {
        let (publisher, (feed, mut read)) = (self.publisher, mpsc::channel(2));
        // Not the runtime's pool: this thread may wait on a pipe for ever, and must not keep the process alive.
        std::thread::spawn(move || batches.into_iter().try_for_each(|batch| feed.blocking_send(batch)));
        let (mut pending, mut load) = (FuturesOrdered::new(), Load::default());
        let (mut is_reading, mut current, mut stopped_at) = (true, 0, None::<Instant>);
        let mut idle = pin!(tokio::time::sleep(Duration::ZERO));
        while is_reading || !pending.is_empty() {
            let has_room = is_reading && load.has_room(publisher.config());
            tokio::select! {
                biased;
                () = &mut self.until, if stopped_at.is_none() => {
                    stopped_at = Some(Instant::now());
                    tally.summary.interrupted = is_reading;
                    is_reading &= is_pipe.get(current) == Some(&true);
                }
                Some((settled, batch, share)) = pending.next() => {
                    load.remove(share);
                    let outcomes = tally.count(settled, &batch, pending.is_empty()).await;
                    (self.watch)(Progress { outcomes: &outcomes, counts: tally.summary.counts, bytes_read: batch.bytes_read });
                    is_reading &= tally.summary.stop.is_none();
                }
                batch = read.recv(), if has_room => match batch {
                    Some(Ok(mut batch)) => {
                        let records = std::mem::take(&mut batch.records);
                        let share = load.add(records.len(), batch.size);
                        current = batch.input + usize::from(batch.ends_input);
                        is_reading = stopped_at.is_none_or(|at| at.elapsed() < PIPE_GRACE && is_pipe.get(current) != Some(&false));
                        pending.push_back(publisher.submit(records, Patience::Run).map(move |settled| (settled, batch, share)));
                    }
                    Some(Err(cause)) => (is_reading, tally.summary.stop) = (false, Some(cause)),
                    None => (is_reading, tally.summary.interrupted) = (false, false),
                },
                () = &mut idle, if has_room && stopped_at.is_some() => is_reading = false,
            }
            if let Some(engine) = publisher.engine.as_ref().filter(|_| {
                stopped_at.is_some() || tally.summary.stop.as_ref().is_some_and(|stop| stop.kind() != ErrorKind::Input)
            }) {
                idle.as_mut().reset((Instant::now() + PIPE_IDLE).into());
                drop(engine.commands.send(Command::Hurry));
            }
        }
    }
}

/// Counts settled batches, in order, and keeps their files' checkpoints.
struct Tally<'a> {
    publisher: &'a Publisher,
    summary: Summary,
    /// For each input. `None` for a pipe, and once a record of the file has been left with no real outcome.
    checkpoints: Vec<Option<Checkpoint>>,
    unsaved: usize,
    saved_at: Instant,
}

impl Tally<'_> {
    async fn count(&mut self, settled: Settled, batch: &Batch, is_last: bool) -> Vec<Outcome> {
        let (summary, given) = (&mut self.summary, settled.outcomes.len());
        let outcomes: Vec<Outcome> = settled.outcomes.into_iter().flatten().collect();
        for outcome in &outcomes {
            summary.counts.add(outcome);
            match outcome {
                Outcome::Held { reason, .. } if summary.held_because.is_none() => {
                    summary.held_because = Some(reason.to_string())
                }
                Outcome::Skipped(skip @ Skip::MissingConfig(_)) => summary.skip = Some(skip.clone()),
                _ => {}
            }
        }
        summary.zone_applied |= batch.zone_applied;
        if outcomes.len() < given || summary.skip.is_some() {
            self.checkpoints[batch.input] = None;
        }
        match settled.stop {
            Some(cause)
                if outcomes.len() < given && summary.stop.as_ref().is_none_or(|known| known.kind() != cause.kind()) =>
            {
                summary.stop = Some(cause.at("some records could be neither sent nor stored, and are not counted"));
            }
            stop => summary.stop = summary.stop.take().or(stop),
        }

        // Half a window here, and a window and a half not yet settled, make two windows at most.
        self.unsaved += given;
        let is_due = self.unsaved >= self.publisher.config().producer.max_in_flight / 2
            || self.saved_at.elapsed() > Duration::from_secs(1);
        if let (Some(checkpoint), Some(store)) = (self.checkpoints[batch.input], self.publisher.store())
            && (is_due || is_last || batch.ends_input)
        {
            let checkpoint =
                Checkpoint { settled: batch.through.max(checkpoint.settled), finished: batch.ends_input, ..checkpoint };
            if let Err(cause) = store.save_checkpoint(checkpoint).await {
                tracing::warn!("cannot save the checkpoint, so --resume would send more again: {cause}");
                self.checkpoints[batch.input] = None;
            }
            (self.unsaved, self.saved_at) = (0, Instant::now());
        }
        outcomes
    }
}
