//! A worker's loop: takes messages while it has room, and acknowledges them as they end.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::{JoinError, JoinSet};

use super::handling::Ending;
use super::{Worked, Worker};
use crate::breaker::{Breaker, Circuit};
use crate::config::{Config, ConsumerSettings};
use crate::consumer::{Delivery, Receipt, Receiver, patience};
use crate::error::{Result, error};

/// How often an open circuit and the idle time are looked at.
const TICK: Duration = Duration::from_millis(100);

/// A message's receipt, unless it was acknowledged early, and how it ended.
type Ended = Result<(Option<Receipt>, Result<Ending>), JoinError>;

pub(super) struct Dispatch {
    worker: Worker,
    settings: ConsumerSettings,
    receiver: Receiver,
    breaker: Breaker,
    running: JoinSet<(Option<Receipt>, Result<Ending>)>,
    /// How many more messages may be taken.
    left: u64,
    poll_at: Instant,
    busy_at: Instant,
    worked: Worked,
}

impl Dispatch {
    pub fn new(worker: Worker, name: &str, config: &Config, receiver: Receiver) -> Dispatch {
        let (breaker, now) =
            (Breaker::new(&config.circuit_breaker, &format!("the worker {name}"), &config.events), Instant::now());
        let (settings, left) = (config.consumer.clone(), worker.limit);
        Dispatch {
            worker,
            settings,
            receiver,
            breaker,
            running: JoinSet::new(),
            left,
            poll_at: now,
            busy_at: now,
            worked: Worked::default(),
        }
    }

    pub async fn run<F: Future<Output = Result<Ending>> + Send + 'static>(
        mut self,
        begin: impl Fn(Delivery) -> F,
    ) -> Worked {
        while self.left > 0 {
            for delivery in self.take().await {
                // An early ack that fails leaves the message to be delivered again, so it is not handled now.
                if self.settings.late_ack || self.receiver.ack(vec![delivery.receipt]).await {
                    let receipt = self.settings.late_ack.then_some(delivery.receipt);
                    self.running.spawn(begin(delivery).map(move |ending| (receipt, ending)));
                }
            }
        }
        self.receiver.stop();
        while let Some(ended) = self.running.join_next().await {
            self.settle(ended).await;
        }
        self.receiver.release().await;
        self.worked
    }

    /// Waits until there are messages to begin, or something else has happened and been dealt with.
    async fn take(&mut self) -> Vec<Delivery> {
        let now = Instant::now();
        let room = self.breaker.allowance(self.settings.max_in_flight, now).saturating_sub(self.running.len());
        let wanted = room
            .min(self.left.try_into().unwrap_or(room))
            .min(self.worker.polling.map_or(room, |polling| polling.batch.max(1)));
        if self.running.is_empty() && self.breaker.circuit(now) == Circuit::Open {
            self.receiver.release().await;
        }
        let may_receive = wanted > 0 && self.poll_at <= now;
        let idle_at = self.worker.idle.filter(|_| self.running.is_empty()).map(|idle| self.busy_at + patience(idle));
        let wake_at = [idle_at, (!may_receive).then(|| if wanted > 0 { self.poll_at } else { now + TICK })]
            .into_iter()
            .flatten()
            .min();

        let (mut ended, mut was_stopped, mut found_none) = (None, false, false);
        let received = {
            let mut until = pin!(async {
                tokio::select! {
                    biased;
                    () = &mut self.worker.until => was_stopped = true,
                    Some(next) = self.running.join_next() => ended = Some(next),
                    Some(()) = futures_util::future::OptionFuture::from(wake_at.map(|at| tokio::time::sleep_until(at.into()))) => {}
                }
            });
            match (futures_util::poll!(&mut until).is_pending(), may_receive) {
                (true, true) => Some(self.receiver.receive(wanted, until).await),
                (true, false) => until.map(|()| None).await,
                (false, _) => None,
            }
        };
        let deliveries = match received {
            None => Vec::new(),
            Some(Err(cause)) => {
                (self.left, self.worked.stop) = (0, Some(cause));
                Vec::new()
            }
            Some(Ok(received)) => {
                let count = received.deliveries.len() + received.dead;
                (self.left, self.worked.dead) = (self.left - count as u64, self.worked.dead + received.dead as u64);
                found_none = count == 0 && !received.was_cut_short;
                if count > 0 {
                    self.busy_at = Instant::now();
                }
                if let Some(polling) = self.worker.polling.filter(|_| count < wanted && !received.was_cut_short) {
                    self.poll_at = Instant::now() + polling.interval + polling.jitter.mul_f64(fastrand::f64());
                }
                received.deliveries
            }
        };
        if let Some(ended) = ended {
            self.settle(ended).await;
        }
        let is_idle = idle_at.is_some()
            && self
                .worker
                .idle
                .is_some_and(|idle| self.busy_at.elapsed() >= patience(idle) || (idle.is_zero() && found_none));
        if is_idle && !was_stopped {
            let paused = (self.breaker.circuit(Instant::now()) == Circuit::Open)
                .then(|| error!(Handler, "the handler keeps failing, and its circuit is open"));
            self.worked.stop = self.worked.stop.take().or(self.receiver.hindrance()).or(paused);
        }
        if was_stopped && !self.running.is_empty() {
            tracing::info!("finishing {} message(s) before stopping", self.running.len());
        }
        if is_idle || was_stopped {
            self.left = 0;
        }
        deliveries
    }

    /// Counts this and every other message that has ended, and acknowledges them together.
    async fn settle(&mut self, first: Ended) {
        let mut receipts = Vec::new();
        self.busy_at = Instant::now();
        for ended in [first].into_iter().chain(std::iter::from_fn(|| self.running.try_join_next())) {
            let (receipt, ending) = ended.unwrap_or_else(|cause| (None, Err(error!(Handler, "{cause}"))));
            match ending {
                Ok(Ending::Finished(outputs)) => {
                    self.breaker.succeed();
                    self.worked.finished += 1;
                    self.worked.outputs += outputs;
                }
                Ok(Ending::Failed) => {
                    self.breaker.fail(self.busy_at);
                    self.worked.dead += 1;
                }
                Ok(Ending::Unfit) => self.worked.dead += 1,
                Err(cause) => {
                    self.left = 0;
                    self.worked.stop.get_or_insert(cause);
                    continue;
                }
            }
            receipts.extend(receipt);
        }
        self.receiver.ack(receipts).await;
    }
}
