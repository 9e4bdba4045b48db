//! A worker's loop: takes messages while it has room, and acknowledges them as they end.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use metrics::Counter;
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tracing::Instrument;

use super::acks::DueAcks;
use super::handling::{Confirms, Ending};
use super::intake::Intake;
use super::{NotReady, Worked, Worker};
use crate::config::{Config, ConsumerSettings};
use crate::consumer::{Delivery, End, Receipt, Receiver, Taken, sleep_until};
use crate::error::{Error, Result, error};
use crate::model::breaker::{Breaker, Circuit};
use crate::pipeline::Resolver;

/// How often an open circuit is looked at.
const TICK: Duration = Duration::from_millis(100);
/// How often a busy worker looks for messages that have been pushed to it meanwhile.
const BUSY_TICK: Duration = Duration::from_millis(500);
/// How often its readiness is brought up to date, if anything asks for that.
const READINESS_TICK: Duration = Duration::from_millis(500);

/// A message whose handling has come to an end.
struct Handled {
    /// `None` if it was acknowledged early.
    receipt: Option<Receipt>,
    ending: Result<Ending>,
    /// Whether it is one of those that [`Dispatch::confirming`] counts.
    was_confirming: bool,
}

/// What interrupts the wait for messages.
enum Wake {
    Stop,
    Handled(Result<Handled, JoinError>),
    Idle,
    Reloaded,
    /// Something is due, such as a poll or acknowledgements, or the circuit may have changed.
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
    /// How many of those only wait for the outcomes of their outputs.
    confirming: usize,
    due_acks: DueAcks,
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
            confirming: 0,
            due_acks: DueAcks::default(),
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
            self.intake.keep_to(self.receiver.at_hand(), Instant::now());
        }
        self.readiness
            .send_modify(|state| *state = Err(NotReady::Stopped));
        self.receiver.stop().await;
        self.acknowledge().await;
        while let Some(handled) = self.running.join_next().await {
            self.settle(handled);
            self.acknowledge().await;
        }
        self.receiver.close().await;

        self.worked.unacknowledged = self.due_acks.count_unacknowledged(&self.receiver);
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
        // Only a message that is at hand can start at once. Any other must first be made room for.
        let is_flowing = circuit == Circuit::Closed && self.receiver.at_hand() > 0;
        if !is_flowing || self.due_acks.is_due(now) {
            self.acknowledge().await;
        }
        if circuit == Circuit::Open && was_idle {
            self.receiver.stand_aside().await;
        }
        if is_flowing {
            self.receiver.shed(self.settings.max_in_flight, now).await;
        }
        // A probe takes one message, so that no other has to go back if it fails.
        let limit = match circuit {
            Circuit::Closed => self.intake.left(),
            Circuit::Open | Circuit::HalfOpen => 1,
        };
        self.receiver.set_limit(limit);
        let room = self.room(is_flowing, now);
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
        let ticks = [
            tick_at,
            self.report_readiness(circuit, now),
            self.due_acks.due_at(),
            self.receiver.shed_due_at().filter(|_| is_flowing),
            (!is_flowing && !was_idle).then(|| now + BUSY_TICK),
            self.intake.closes_at(),
        ];
        let tick_at = ticks.into_iter().flatten().min();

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
            End::Interrupted(Wake::Stop) => self.stop().await,
            End::Interrupted(Wake::Handled(handled)) => self.settle(handled),
            End::Interrupted(Wake::Reloaded) => self.follow_reload(),
            End::Interrupted(Wake::Idle) if count == 0 => self.end_idle(),
            End::Interrupted(Wake::Idle | Wake::Tick) | End::Report => {}
        }
    }

    /// How many more messages may begin. One that only waits for its confirms gives its place to a
    /// message that is at hand, so the prefetch bounds their number.
    fn room(&mut self, is_flowing: bool, now: Instant) -> usize {
        let allowed = self.breaker.allowance(self.settings.max_in_flight, now);
        let handling = self.running.len().saturating_sub(self.confirming);
        let busy = if is_flowing {
            handling
        } else {
            handling + self.confirming
        };
        allowed.saturating_sub(busy)
    }

    /// A message that goes back loses one of its deliveries, and on some queues its place. So those
    /// that a quick worker has taken ahead are handled first.
    async fn stop(&mut self) {
        self.until = Box::pin(std::future::pending());
        if !self.running.is_empty() {
            let count = self.running.len();
            tracing::info!("finishing {count} message(s) before stopping");
        }
        self.receiver.stop().await;
        if self.receiver.at_hand() > self.settings.max_in_flight {
            self.intake.wind_down(Instant::now());
        } else {
            self.intake.close();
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
                was_confirming: false,
            }
        });
    }

    fn await_confirms(&mut self, receipt: Option<Receipt>, confirms: Confirms) {
        self.confirming += 1;
        self.running.spawn(async move {
            let report = confirms.await;
            Handled {
                receipt,
                ending: report.map(|report| Ending::Finished(report.counts())),
                was_confirming: true,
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

    /// Counts this and every other message that has ended.
    fn settle(&mut self, first: Result<Handled, JoinError>) {
        let now = Instant::now();
        self.intake.message_ended(now);
        let mut next = Some(first);
        while let Some(joined) = next {
            match joined {
                Ok(handled) => self.count(handled, now),
                Err(cause) => self.fail(error!(Handler, "{cause}")),
            }
            next = self.running.try_join_next();
        }
    }

    fn count(&mut self, handled: Handled, now: Instant) {
        let receipt = handled.receipt;
        if handled.was_confirming {
            self.confirming -= 1;
        }
        match handled.ending {
            Ok(Ending::Confirming(confirms)) => {
                self.breaker.succeed();
                self.await_confirms(receipt, confirms);
            }
            Ok(Ending::Finished(outputs)) => {
                if !handled.was_confirming {
                    self.breaker.succeed();
                }
                self.worked.finished += 1;
                self.finished_metric.increment(1);
                self.worked.outputs += outputs;
                self.due_acks.add_finished(receipt, now);
            }
            Ok(Ending::Failed) => {
                self.breaker.fail(now);
                self.count_dead(1);
                self.due_acks.add(receipt, now);
            }
            Ok(Ending::Unfit) => {
                self.count_dead(1);
                self.due_acks.add(receipt, now);
            }
            Ok(Ending::Stopped(cause)) => {
                self.count_dead(1);
                self.fail(cause);
            }
            Err(cause) => self.fail(cause),
        }
    }

    async fn acknowledge(&mut self) {
        // Each acknowledgement would bring another message, only for it to be given back.
        if self.breaker.circuit(Instant::now()) == Circuit::Open {
            self.receiver.stop().await;
        }
        self.due_acks.send(&mut self.receiver).await;
    }
}

fn handled_metric(queue: &str, outcome: &'static str) -> Counter {
    const NAME: &str = "avropub_handled_total";
    metrics::describe_counter!(NAME, "Messages that a worker has dealt with.");
    let counter = metrics::counter!(NAME, "queue" => queue.to_owned(), "outcome" => outcome);
    counter.increment(0);
    counter
}
