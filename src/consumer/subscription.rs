//! Gives a subscription's messages to the application, one after another.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::delivery::Delivery;
use super::driver::{Bounds, Driver};
use super::ledger::Receipt;
use super::receiver::Receiver;
use super::request::{Origin, Request, ended};
use super::taken::Taken;
use crate::error::Result;

/// Acknowledgements are sent together when the messages at hand run out, or for a slow caller after
/// this long.
const ACK_DELAY: Duration = Duration::from_millis(100);

/// Messages from a queue or a topic.
///
/// A message is acknowledged when the next one is asked for, as that shows that it has been
/// handled. So if the process dies or this is dropped, they are delivered again. With
/// [`manual_ack`](super::Subscribe::manual_ack) each delivery is settled by a call of its own
/// instead.
///
/// A task on the runtime that started it owns the connection.
pub struct Subscription {
    origin: Arc<Origin>,
    is_manual: bool,
    /// The messages that have come and are not given out yet.
    ready: VecDeque<Taken>,
    /// The answer to the request for more. It is kept here, so that nothing is lost when a wait is
    /// given up.
    asked: Option<oneshot::Receiver<Result<Vec<Taken>>>>,
    /// The deliveries that are dealt with once the caller asks for more.
    given: Vec<Receipt>,
    acked_at: Instant,
    has_ended: bool,
    dead: Arc<AtomicU64>,
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("queue", &self.origin.queue)
            .finish_non_exhaustive()
    }
}

impl Subscription {
    pub(super) fn new(receiver: Receiver, bounds: Bounds, is_manual: bool) -> Subscription {
        let queue = receiver.queue().to_owned();
        let dead = Arc::new(AtomicU64::new(0));
        let requests = Driver::spawn(receiver, bounds, Arc::clone(&dead));
        Subscription {
            origin: Arc::new(Origin { queue, requests }),
            is_manual,
            ready: VecDeque::new(),
            asked: None,
            given: Vec::new(),
            acked_at: Instant::now(),
            has_ended: false,
            dead,
        }
    }

    /// The next message, or `None` at the end. No message is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Option<Delivery>> {
        let delivery = self.take().await?;
        if let Some(delivery) = &delivery
            && !self.is_manual
        {
            self.given.push(delivery.taken.receipt);
        }
        Ok(delivery)
    }

    /// The messages that are at hand, waiting for at least one. An empty list means the end.
    pub async fn next_batch(&mut self) -> Result<Vec<Delivery>> {
        self.refill().await?;
        if !self.is_manual {
            self.given
                .extend(self.ready.iter().map(|taken| taken.receipt));
        }
        let all = self.ready.drain(..);
        Ok(all
            .map(|taken| Delivery::of_subscription(taken, &self.origin))
            .collect())
    }

    /// How many messages could not be decoded and became dead letters.
    pub fn dead(&self) -> u64 {
        self.dead.load(Ordering::Relaxed)
    }

    /// Acknowledges what has been given, unless that is manual, and returns the rest to the queue.
    pub async fn close(mut self) -> Result<()> {
        self.acknowledge_given();
        self.abandon().await;
        Ok(())
    }

    /// Returns to the queue all that has not been acknowledged, the last messages given included.
    pub async fn abandon(mut self) {
        self.has_ended = true;
        // There is no answer if it has closed already.
        let _ = self.request_close().await;
    }

    fn request_close(&self) -> oneshot::Receiver<()> {
        let (reply, closed) = oneshot::channel();
        self.origin.send(Request::Close(reply));
        closed
    }

    /// Like `next`, but asking for more will not acknowledge this one.
    pub(super) async fn take(&mut self) -> Result<Option<Delivery>> {
        self.refill().await?;
        let taken = self.ready.pop_front();
        Ok(taken.map(|taken| Delivery::of_subscription(taken, &self.origin)))
    }

    pub(super) fn is_manual(&self) -> bool {
        self.is_manual
    }

    pub(super) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// The messages that the next acknowledgement covers. A stream adds those that it has finished.
    pub(super) fn given(&mut self) -> &mut Vec<Receipt> {
        &mut self.given
    }

    /// Keeps the last delivery that `next` gave from being acknowledged.
    pub(super) fn disown_last(&mut self) {
        self.given.pop();
    }

    pub(super) fn acknowledge_given(&mut self) {
        if !self.given.is_empty() {
            let handled = std::mem::take(&mut self.given);
            self.origin.send(Request::Done(handled));
        }
        self.acked_at = Instant::now();
    }

    /// Afterwards there is a delivery at hand, unless the subscription has ended.
    async fn refill(&mut self) -> Result<()> {
        if self.ready.is_empty() || self.acked_at.elapsed() >= ACK_DELAY {
            self.acknowledge_given();
        }
        if !self.ready.is_empty() || self.has_ended {
            return Ok(());
        }
        let asked = self.asked.get_or_insert_with(|| {
            let (reply, answer) = oneshot::channel();
            self.origin.send(Request::Next(reply));
            answer
        });
        let answer = asked.await.unwrap_or_else(|_| Err(ended()));
        self.asked = None;
        match answer {
            Ok(messages) => {
                self.has_ended = messages.is_empty();
                self.ready = messages.into();
                Ok(())
            }
            Err(cause) => {
                self.has_ended = true;
                Err(cause)
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // After its end, the deliveries that are in hand may still be settled.
        if !self.has_ended {
            drop(self.request_close());
        }
    }
}
