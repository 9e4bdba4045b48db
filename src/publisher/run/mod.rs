//! Publishes whole inputs: a thread reads and encodes while the window is kept full.

mod driver;
pub(super) mod machine;
mod prepare;
mod saves;

use std::fmt;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, FusedFuture};
use tracing::Instrument;

use machine::{InputState, RunMachine};
use prepare::{Prepared, prepare};

use super::{Flushed, Publisher};
use crate::error::{Error, ErrorKind};
use crate::input::Input;
use crate::model::event::Event;
use crate::model::outcome::{Counts, Outcome, Skip};
use crate::store::Rerun;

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
    /// The lines that held no record, such as titles, blank rows and repeats of a header.
    pub lines_passed_over: u64,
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

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<&str> = self
            .inputs
            .iter()
            .map(|input| input.name.as_str())
            .collect();
        f.debug_struct("Run")
            .field("key", &self.key)
            .field("inputs", &inputs)
            .finish_non_exhaustive()
    }
}

impl Publisher {
    /// Publishes the records of files or pipes in order, in constant memory.
    ///
    /// Unlike a call, a run waits out a broker's trouble for `producer.wait`, and then holds the
    /// rest.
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
    /// Goes on from where the last run over each file ended, with the same message ids, and so
    /// sends nothing of a finished file. An unfinished file that has changed is an error, and so is
    /// a pipe.
    ///
    /// Without this, a run goes on only with work that was left undone, and sends a delivered file
    /// again.
    pub fn resume(self, resume: bool) -> Self {
        if resume {
            Run {
                rerun: Rerun::Resume,
                ..self
            }
        } else {
            self
        }
    }

    /// Sends every file from its first record, with new message ids, whatever an earlier run did.
    /// If [`resume`](Run::resume) is set too, the later call decides.
    pub fn restart(self, restart: bool) -> Self {
        if restart {
            Run {
                rerun: Rerun::Restart,
                ..self
            }
        } else {
            self
        }
    }

    /// Stops reading when `stop` completes, and settles or holds what has been read.
    pub fn until(self, stop: impl Future<Output = ()> + Send + 'a) -> Self {
        Run {
            until: Box::pin(stop),
            ..self
        }
    }

    /// Has `watch` called whenever records have their outcomes.
    pub fn watch(self, watch: impl FnMut(Progress<'_>) + Send + 'a) -> Self {
        Run {
            watch: Box::new(watch),
            ..self
        }
    }

    /// Runs to the end. Every outcome that the summary counts is durable.
    ///
    /// If the future is dropped, what has been handed to the broker is still sent or held, and
    /// another run goes on with a file. To stop a pipe without losing what has been read from it,
    /// use [`until`](Run::until).
    pub async fn finish(self) -> Summary {
        let publisher = self.publisher;
        let span = tracing::info_span!("run", key = self.key);
        let summary = self.publish().instrument(span).await;
        if let Some(cause) = summary
            .stop
            .as_ref()
            .filter(|cause| cause.kind() == ErrorKind::Input)
        {
            publisher.config().events.hand_on(Event::ReadFailed {
                reason: cause.to_string(),
            });
        }
        summary
    }

    async fn publish(self) -> Summary {
        let Run {
            publisher,
            key,
            inputs,
            rerun,
            until,
            mut watch,
        } = self;
        let mut until = until.fuse();
        let mut summary = Summary::default();
        let pipes: Vec<bool> = inputs.iter().map(|input| input.size().is_none()).collect();
        let prepared = tokio::select! {
            prepared = prepare(publisher, key, inputs, rerun, &mut summary) => Some(prepared),
            () = &mut until => None,
        };
        let Prepared {
            batches,
            checkpoints,
            begun,
        } = match prepared {
            Some(Ok(prepared)) => prepared,
            Some(Err(cause)) => {
                return Summary {
                    stop: Some(cause),
                    ..summary
                };
            }
            None => {
                return Summary {
                    interrupted: true,
                    ..summary
                };
            }
        };

        let inputs = pipes
            .into_iter()
            .zip(checkpoints)
            .map(|(is_pipe, checkpoint)| InputState {
                is_pipe,
                checkpoint,
            });
        let machine = RunMachine::new(
            &publisher.config().producer,
            inputs.collect(),
            summary,
            Instant::now(),
        );
        let mut summary = driver::drive(machine, batches, publisher, &mut until, &mut watch).await;
        if summary.stop.is_none() && !summary.interrupted {
            let stop = async {
                if !until.is_terminated() {
                    until.await;
                }
            };
            begun.drain_outbox(publisher, stop, &mut summary).await;
        }
        summary
    }
}
