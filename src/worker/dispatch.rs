//! A worker's loop: takes messages while it has room, and acknowledges them as they end.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use metrics::Counter;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

use super::handling::Ending;
use super::intake::Intake;
use super::{NotReady, Worked, Worker};
use crate::config::{Config, ConsumerSettings};
use crate::consumer::{Delivery, End, Receipt, Receiver, Taken, sleep_until};
use crate::error::{Error, Result, error};
use crate::model::breaker::{Breaker, Circuit};
use crate::pipeline::Resolver;

/// How often an open circuit is looked at.
const TICK: Duration = Duration::from_millis(100);
/// How often its readiness is brought up to date, if anything asks for that.
const READINESS_TICK: Duration = Duration::from_millis(500);

/// A message whose handling has come to an end.
struct Handled {
    /// `None` if it was acknowledged early.
    receipt: Option<Receipt>,
    ending: Result<Ending>,
}

/// What interrupts the wait for messages.
enum Wake {
    Stop,
    Handled(Result<Handled, JoinError>),
    Idle,
    Reloaded,
    /// The next poll is due, or the circuit or the readiness may have changed.
    Tick,
}

pub(super) struct Dispatch {
    settings: ConsumerSettings,
    until: BoxFuture<'static, ()>,
    receiver: Receiver,
    /// The config that the receiver uses.
    config: Arc<Config>,
    reloads: watch::Receiver<Arc<Resolver>>,
    readiness: watch::Sender<Result<(), NotReady>>,
    intake: Intake,
    breaker: Breaker,
    running: JoinSet<Handled>,
    /// Messages whose handler succeeded after their connection was lost.
    unacknowledged: Vec<Receipt>,
    worked: Worked,
    finished_metric: Counter,
    dead_metric: Counter,
}

impl Dispatch {
    pub fn new(
        worker: Worker,
        name: &str,
        config: &Arc<Config>,
        receiver: Receiver,
        reloads: watch::Receiver<Arc<Resolver>>,
    ) -> Dispatch {
        Dispatch {
            settings: config.consumer.clone(),
            until: worker.until,
            receiver,
            config: Arc::clone(config),
            reloads,
            readiness: worker.readiness,
            intake: Intake::new(worker.limit, worker.polling, worker.idle, Instant::now()),
            breaker: Breaker::new(
                &config.circuit_breaker,
                &format!("the worker {name}"),
                &config.events,
            ),
            running: JoinSet::new(),
            unacknowledged: Vec::new(),
            worked: Worked::default(),
            finished_metric: handled_metric(&worker.queue, "finished"),
            dead_metric: handled_metric(&worker.queue, "dead"),
        }
    }

    pub async fn run<F>(mut self, handle: impl Fn(Delivery) -> F) -> Worked
    where
        F: Future<Output = Result<Ending>> + Send + 'static,
    {
        while self.intake.left() > 0 {
            self.step(&handle).await;
        }
        self.readiness
            .send_modify(|state| *state = Err(NotReady::Stopped));
        self.receiver.stop().await;
        while let Some(handled) = self.running.join_next().await {
            self.settle(handled).await;
        }
        self.receiver.close().await;

        self.unacknowledged
            .retain(|receipt| self.receiver.is_owed(*receipt));
        self.worked.unacknowledged = self.unacknowledged.len() as u64;
        self.worked.finished -= self.worked.unacknowledged;
        self.worked
    }

    /// Waits until messages come or something else happens, and deals with that.
    async fn step<F>(&mut self, handle: &impl Fn(Delivery) -> F)
    where
        F: Future<Output = Result<Ending>> + Send + 'static,
    {
        let now = Instant::now();
        let circuit = self.breaker.circuit(now);
        let was_idle = self.running.is_empty();
        if circuit == Circuit::Open && was_idle {
            self.receiver.stand_aside().await;
        }
        // A probe takes one message, so that no other has to go back if it fails.
        let limit = match circuit {
            Circuit::Closed => self.intake.left(),
            Circuit::Open | Circuit::HalfOpen => 1,
        };
        self.receiver.set_limit(limit);
        let allowed = self.breaker.allowance(self.settings.max_in_flight, now);
        let room = allowed.saturating_sub(self.running.len());
        let wanted = self.intake.wanted(room, now);
        let idle_at = if was_idle {
            self.intake.idle_at()
        } else {
            None
        };
        let tick_at = if circuit == Circuit::Open {
            Some(now + TICK)
        } else {
            self.intake.poll_at()
        };
        let tick_at = tick_at
            .into_iter()
            .chain(self.report_readiness(circuit, now))
            .min();

        let received = {
            let wake = pin!(async {
                tokio::select! {
                    biased;
                    () = &mut self.until => Wake::Stop,
                    Some(handled) = self.running.join_next() => Wake::Handled(handled),
                    Ok(()) = self.reloads.changed() => Wake::Reloaded,
                    () = sleep_until(idle_at) => Wake::Idle,
                    () = sleep_until(tick_at) => Wake::Tick,
                }
            });
            self.receiver.receive(wanted, wake).await
        };
        let count = received.count();
        self.intake.took(count, Instant::now());
        if received.dead > 0 {
            self.count_dead(received.dead as u64);
        }
        for taken in received.messages {
            self.begin(taken, handle).await;
        }

        if let Some(cause) = received.failure {
            self.fail(cause);
        }
        match received.end {
            End::Empty if was_idle && self.intake.ends_when_empty() => self.end_idle(),
            End::Empty => self.intake.found_empty(fastrand::f64(), Instant::now()),
            End::Interrupted(Wake::Stop) => {
                if !self.running.is_empty() {
                    tracing::info!(
                        "finishing {} message(s) before stopping",
                        self.running.len()
                    );
                }
                self.intake.close();
            }
            End::Interrupted(Wake::Handled(handled)) => self.settle(handled).await,
            End::Interrupted(Wake::Reloaded) => self.follow_reload(),
            End::Interrupted(Wake::Idle) if count == 0 => self.end_idle(),
            End::Interrupted(Wake::Idle | Wake::Tick) | End::Report => {}
        }
    }

    /// Returns when to do it again, if anything is watching.
    fn report_readiness(&self, circuit: Circuit, now: Instant) -> Option<Instant> {
        if self.readiness.is_closed() {
            return None;
        }
        let state = if circuit == Circuit::Open {
            Err(NotReady::CircuitOpen)
        } else if self.receiver.waits_for_registry() {
            Err(NotReady::NoSchema)
        } else if self.receiver.is_subscribed() {
            Ok(())
        } else {
            Err(NotReady::NotSubscribed)
        };
        self.readiness.send_modify(|shown| *shown = state);
        Some(now + READINESS_TICK)
    }

    fn follow_reload(&mut self) {
        let new = Arc::new(self.reloads.borrow_and_update().config.clone());
        match self.receiver.use_config(&self.config, &new) {
            Ok(()) => self.config = new,
            Err(cause) => tracing::error!("messages are still received as before: {cause}"),
        }
    }

    fn count_dead(&mut self, count: u64) {
        self.worked.dead += count;
        self.dead_metric.increment(count);
    }

    async fn begin<F>(&mut self, taken: Taken, handle: &impl Fn(Delivery) -> F)
    where
        F: Future<Output = Result<Ending>> + Send + 'static,
    {
        let mut receipt = Some(taken.receipt);
        if !self.settings.late_ack {
            if !self.receiver.ack_early(taken.receipt).await {
                return;
            }
            receipt = None;
        }
        let delivery = Delivery::unsettleable(taken);
        let span = delivery.span_in(Some(self.receiver.queue()));
        let handling = handle(delivery).instrument(span);
        self.running.spawn(async move {
            Handled {
                receipt,
                ending: handling.await,
            }
        });
    }

    /// Silence that has a cause is not an empty queue, so that cause is reported.
    fn end_idle(&mut self) {
        if self.breaker.circuit(Instant::now()) == Circuit::Open {
            self.fail(error!(
                Handler,
                "the handler keeps failing, and its circuit is open"
            ));
        } else if let Some(cause) = self.receiver.hindrance() {
            self.fail(cause);
        }
        self.intake.close();
    }

    fn fail(&mut self, cause: Error) {
        self.worked.stop.get_or_insert(cause);
        self.intake.close();
    }

    /// Counts this and every other message that has ended, and acknowledges them together.
    async fn settle(&mut self, first: Result<Handled, JoinError>) {
        let now = Instant::now();
        self.intake.message_ended(now);
        let mut receipts = Vec::new();
        let mut finished = Vec::new();
        let mut next = Some(first);
        while let Some(joined) = next {
            match joined {
                Ok(Handled {
                    receipt,
                    ending: Ok(ending),
                }) => {
                    receipts.extend(receipt);
                    if let Ending::Finished(_) = ending {
                        finished.extend(receipt);
                    }
                    self.count(ending, now);
                }
                Ok(Handled {
                    ending: Err(cause), ..
                }) => self.fail(cause),
                Err(cause) => self.fail(error!(Handler, "{cause}")),
            }
            next = self.running.try_join_next();
        }

        // Each acknowledgement would bring another message, only for it to be given back.
        if self.intake.left() == 0 || self.breaker.circuit(now) == Circuit::Open {
            self.receiver.stop().await;
        }
        if !self.receiver.ack(&receipts).await {
            self.unacknowledged.extend(finished);
            self.unacknowledged
                .retain(|receipt| self.receiver.is_owed(*receipt));
        }
    }

    fn count(&mut self, ending: Ending, now: Instant) {
        match ending {
            Ending::Finished(outputs) => {
                self.breaker.succeed();
                self.worked.finished += 1;
                self.finished_metric.increment(1);
                self.worked.outputs += outputs;
            }
            Ending::Failed => {
                self.breaker.fail(now);
                self.count_dead(1);
            }
            Ending::Unfit => self.count_dead(1),
            Ending::Stopped(cause) => {
                self.count_dead(1);
                self.fail(cause);
            }
        }
    }
}

fn handled_metric(queue: &str, outcome: &'static str) -> Counter {
    const NAME: &str = "avropub_handled_total";
    metrics::describe_counter!(NAME, "Messages that a worker has dealt with.");
    let counter = metrics::counter!(NAME, "queue" => queue.to_owned(), "outcome" => outcome);
    counter.increment(0);
    counter
}
