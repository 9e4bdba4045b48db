//! Carries out a [`RunMachine`]'s actions with a real reader, sender and store. It makes no
//! decisions of its own.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc;

use super::machine::{Action, End, Event, RunMachine};
use super::{Progress, Summary};
use crate::input::Stopper;
use crate::pipeline::{Batches, Parking};
use crate::publisher::Publisher;
use crate::publisher::sender::{Command, Patience, RunId, Terms};
use crate::store::Checkpoint;

/// How often a reader that has been told to stop is checked for being stuck.
const STUCK_CHECK: Duration = Duration::from_millis(100);

pub(super) async fn drive(
    mut machine: RunMachine,
    batches: Batches,
    publisher: &Publisher,
    until: &mut Fuse<BoxFuture<'_, ()>>,
    watch: &mut (dyn FnMut(Progress<'_>) + Send),
) -> Summary {
    let run = Registration::new(publisher);
    let mut reader = Reader::start(batches);
    let mut answers = FuturesOrdered::new();
    let mut saves = FuturesOrdered::new();
    loop {
        match machine.next_action() {
            Action::Submit {
                records,
                is_from_pipe,
            } => {
                let terms = Terms {
                    patience: Patience::Run,
                    run: Some(run.id),
                    is_only_copy: is_from_pipe,
                };
                answers.push_back(publisher.submit(records, terms));
            }
            Action::Stop => {
                reader.stopper.stop();
                publisher.tell(Command::Hurry(run.id));
            }
            Action::Save(checkpoint) => saves.push_back(save(publisher, checkpoint)),
            Action::Report {
                outcomes,
                counts,
                bytes_read,
            } => {
                watch(Progress {
                    outcomes: &outcomes,
                    counts,
                    bytes_read,
                });
            }
            Action::Wait { wants_batch } => {
                let event = tokio::select! {
                    biased;
                    () = &mut *until, if !until.is_terminated() => Event::Interrupted,
                    Some(event) = saves.next() => event,
                    Some(settled) = answers.next() => Event::Settled(settled),
                    event = reader.next(), if wants_batch => event,
                };
                machine.handle(event, Instant::now());
            }
            Action::Finish => return machine.into_summary(),
        }
    }
}

async fn save(publisher: &Publisher, checkpoint: Checkpoint) -> Event {
    if let Some(store) = publisher.store()
        && let Err(cause) = store.save_checkpoint(checkpoint).await
    {
        tracing::warn!("cannot save the checkpoint, so another run would send more again: {cause}");
        return Event::SaveFailed;
    }
    Event::Saved
}

/// The run's name with the sender, which forgets the run when this is dropped.
struct Registration<'a> {
    id: RunId,
    publisher: &'a Publisher,
}

impl<'a> Registration<'a> {
    fn new(publisher: &'a Publisher) -> Registration<'a> {
        Registration {
            id: RunId::next(),
            publisher,
        }
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.publisher.tell(Command::Forget(self.id));
    }
}

/// The thread that reads and encodes. It is not one of the runtime's, because it may wait on a pipe
/// for ever, and must not keep the process alive.
struct Reader {
    events: mpsc::Receiver<Event>,
    stopper: Stopper,
    parking: Parking,
}

impl Reader {
    fn start(batches: Batches) -> Reader {
        let stopper = batches.stopper();
        let parking = batches.parking();
        let (sender, events) = mpsc::channel(2);
        let span = tracing::Span::current();
        std::thread::spawn(move || span.in_scope(|| read_all(batches, &sender)));
        Reader {
            events,
            stopper,
            parking,
        }
    }

    /// Nothing is lost if the future is dropped.
    async fn next(&mut self) -> Event {
        let died = || {
            Event::ReadEnded(End::Failed(crate::error::error!(
                Input,
                "the reader failed unexpectedly"
            )))
        };
        if !self.stopper.is_stopped() {
            return self.events.recv().await.unwrap_or_else(died);
        }
        loop {
            match tokio::time::timeout(STUCK_CHECK, self.events.recv()).await {
                Ok(event) => return event.unwrap_or_else(died),
                Err(_) if self.stopper.is_stuck() && self.events.is_empty() => {
                    return match self.parking.give_up() {
                        Some(open_group) => Event::Read(open_group),
                        None => Event::ReadEnded(End::Stopped),
                    };
                }
                Err(_) => {}
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

fn read_all(mut batches: Batches, events: &mpsc::Sender<Event>) {
    let end = loop {
        match batches.next() {
            Some(Ok(batch)) => {
                let records = batch.records.len();
                if events.blocking_send(Event::Read(batch)).is_err() {
                    if records > 0 {
                        tracing::warn!(
                            "{records} record(s) were read after their run had ended, \
                             and were not sent"
                        );
                    }
                    return;
                }
            }
            Some(Err(error)) => break End::Failed(error),
            None if batches.was_cut_short() => break End::Stopped,
            None => break End::Finished,
        }
    };
    // If the run has ended, nobody needs to hear this.
    let _ = events.blocking_send(Event::ReadEnded(end));
}
