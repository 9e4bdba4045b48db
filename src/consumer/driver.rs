//! The task behind a [`Subscription`](super::Subscription). It owns the receiver, so that
//! deliveries can be settled from anywhere, and so that counted messages which the broker pushes
//! get their spare copies while the application is busy.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::deadline::{idle_deadline, sleep_until};
use super::receiver::{End, Receiver};
use super::request::{Request, Settlement};
use super::taken::Taken;
use crate::error::{Error, Result, error};

/// The most deliveries in one answer.
const BATCH: u64 = 250;
/// How often a subscription that cannot be pushed to looks for messages.
const POLL: Duration = Duration::from_millis(100);

/// When a subscription ends by itself.
pub(super) struct Bounds {
    pub limit: u64,
    pub timeout: Option<Duration>,
    pub until: Option<BoxFuture<'static, ()>>,
}

pub(super) struct Driver {
    receiver: Receiver,
    requests: mpsc::UnboundedReceiver<Request>,
    /// Its limit counts down, and is 0 once no more messages are taken.
    bounds: Bounds,
    dead: Arc<AtomicU64>,
    /// The caller that is waiting for deliveries.
    waiter: Option<oneshot::Sender<Result<Vec<Taken>>>>,
    idle_at: Option<Instant>,
    /// After a fetch that found nothing, when to fetch again.
    poll_at: Option<Instant>,
    /// Why it has ended, until the caller is told.
    failure: Option<Error>,
    /// Whether the caller has been told of the end, and still has deliveries to settle.
    is_lingering: bool,
}

/// What interrupts the wait for messages.
enum Wake {
    Stop,
    /// `None` when the subscription and all its deliveries have been dropped.
    Request(Option<Request>),
    Idle,
    Poll,
}

#[derive(PartialEq)]
enum Flow {
    GoOn,
    Closed,
}

impl Driver {
    /// `dead` counts the messages that could not be decoded.
    pub fn spawn(
        receiver: Receiver,
        bounds: Bounds,
        dead: Arc<AtomicU64>,
    ) -> mpsc::UnboundedSender<Request> {
        let (sender, requests) = mpsc::unbounded_channel();
        let driver = Driver {
            receiver,
            requests,
            bounds,
            dead,
            waiter: None,
            idle_at: None,
            poll_at: None,
            failure: None,
            is_lingering: false,
        };
        tokio::spawn(driver.run());
        sender
    }

    async fn run(mut self) {
        loop {
            if self.bounds.limit == 0
                && let Some(waiter) = self.waiter.take()
                && self.announce_end(waiter).await == Flow::Closed
            {
                return;
            }
            let flow = match self.receive().await {
                End::Report => Flow::GoOn,
                End::Empty if self.bounds.timeout == Some(Duration::ZERO) => {
                    self.take_no_more(None).await
                }
                End::Empty => {
                    self.poll_at = Some(Instant::now() + POLL);
                    Flow::GoOn
                }
                End::Interrupted(wake) => self.attend_to(wake).await,
            };
            if flow == Flow::Closed {
                return;
            }
        }
    }

    /// Waits for messages or for anything else that needs attention, and gives the waiter what has
    /// come.
    async fn receive(&mut self) -> End<Wake> {
        let is_asked = self.waiter.is_some() && self.poll_at.is_none();
        let wanted = if is_asked {
            self.bounds.limit.min(BATCH) as usize
        } else {
            0
        };
        self.receiver.set_limit(self.bounds.limit);
        let received = {
            let stop = async {
                match &mut self.bounds.until {
                    Some(until) => until.await,
                    None => std::future::pending().await,
                }
            };
            let wake = pin!(async {
                tokio::select! {
                    biased;
                    () = stop => Wake::Stop,
                    request = self.requests.recv() => Wake::Request(request),
                    () = sleep_until(self.idle_at) => Wake::Idle,
                    () = sleep_until(self.poll_at) => Wake::Poll,
                }
            });
            self.receiver.receive(wanted, wake).await
        };
        if received.count() > 0 {
            self.bounds.limit -= received.count() as u64;
            self.dead.fetch_add(received.dead as u64, Ordering::Relaxed);
            self.hand_out(received.messages);
        }
        if received.failure.is_some() {
            self.take_no_more(received.failure).await;
        }
        received.end
    }

    /// Answers the waiter. If only dead letters have come, it goes on waiting.
    fn hand_out(&mut self, messages: Vec<Taken>) {
        if messages.is_empty() {
            self.start_idle_time();
        } else if let Some(waiter) = self.waiter.take() {
            self.idle_at = None;
            let _ = waiter.send(Ok(messages));
        }
    }

    fn start_idle_time(&mut self) {
        self.idle_at = self
            .bounds
            .timeout
            .and_then(|idle| idle_deadline(Instant::now(), idle));
    }

    async fn attend_to(&mut self, wake: Wake) -> Flow {
        match wake {
            Wake::Stop => {
                self.bounds.until = None;
                self.take_no_more(None).await
            }
            // Dead letters that came just as the time ran out have started it again.
            Wake::Idle if self.idle_at.is_none_or(|time| time > Instant::now()) => Flow::GoOn,
            Wake::Idle => self.take_no_more(self.idle_failure()).await,
            Wake::Poll => {
                self.poll_at = None;
                Flow::GoOn
            }
            Wake::Request(Some(request)) => self.serve(request).await,
            Wake::Request(None) => self.close().await,
        }
    }

    /// Why the idle time ran out, unless that was because the queue is empty.
    fn idle_failure(&self) -> Option<Error> {
        let hindrance = self.receiver.hindrance();
        if hindrance.is_none() && self.bounds.timeout == Some(Duration::ZERO) {
            // An empty queue would have ended it sooner.
            return Some(error!(
                Broker,
                "the time ran out while a message was being fetched"
            ));
        }
        hindrance
    }

    async fn serve(&mut self, request: Request) -> Flow {
        match request {
            Request::Next(waiter) => {
                self.waiter = Some(waiter);
                self.start_idle_time();
                Flow::GoOn
            }
            Request::Done(receipts) => {
                if !self.receiver.is_peek() {
                    self.receiver.ack(&receipts).await;
                }
                self.close_if_finished().await
            }
            Request::Settle(settlement, reply) => {
                let settled = self.settle(settlement).await;
                // Closing comes before the answer, as the process may exit once its last delivery
                // is settled.
                let flow = self.close_if_finished().await;
                let _ = reply.send(settled);
                flow
            }
            Request::Close(reply) => {
                let flow = self.close().await;
                let _ = reply.send(());
                flow
            }
        }
    }

    async fn settle(&mut self, settlement: Settlement) -> Result<()> {
        if self.receiver.is_peek() {
            return Err(error!(
                Config,
                "a peek leaves the queue as it is, so its messages cannot be settled"
            ));
        }
        match settlement {
            Settlement::Ack(receipt) => {
                if self.receiver.ack(&[receipt]).await {
                    Ok(())
                } else {
                    Err(error!(
                        Broker,
                        "the connection that the message came by is gone, so it will be delivered \
                         again"
                    ))
                }
            }
            Settlement::Reject { message, reason } => self.receiver.reject(*message, reason).await,
            Settlement::Requeue(receipt) => self.receiver.requeue(receipt).await,
        }
    }

    async fn take_no_more(&mut self, failure: Option<Error>) -> Flow {
        self.bounds.limit = 0;
        self.idle_at = None;
        self.failure = self.failure.take().or(failure);
        self.receiver.stop().await;
        Flow::GoOn
    }

    /// The connection stays for as long as the caller has deliveries that it may still settle.
    async fn announce_end(&mut self, waiter: oneshot::Sender<Result<Vec<Taken>>>) -> Flow {
        self.idle_at = None;
        self.is_lingering =
            self.failure.is_none() && !self.receiver.is_peek() && self.receiver.has_any_in_hand();
        let flow = if self.is_lingering {
            self.receiver.give_back_unhanded().await;
            Flow::GoOn
        } else {
            self.close().await
        };
        let answer = match self.failure.take() {
            Some(cause) => Err(cause),
            None => Ok(Vec::new()),
        };
        let _ = waiter.send(answer);
        flow
    }

    async fn close_if_finished(&mut self) -> Flow {
        if self.is_lingering && !self.receiver.has_any_in_hand() {
            self.close().await
        } else {
            Flow::GoOn
        }
    }

    async fn close(&mut self) -> Flow {
        self.receiver.close().await;
        Flow::Closed
    }
}
