//! Gives a subscription's messages to the application, one after another.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::Stream;
use tokio::sync::oneshot;

use super::delivery::Origin;
use super::driver::{Bounds, Driver, Request, ended};
use super::stream::DeliveryStream;
use super::{Delivery, Receipt, Receiver};
use crate::error::Result;

/// Acknowledgements go together when the deliveries at hand run out. A slow caller's go once the oldest is this old.
const ACK_DELAY: Duration = Duration::from_millis(100);

/// Messages from a queue or a topic.
///
/// Asking for more says that those given so far are dealt with, and only then are they acknowledged. So if the process
/// dies or this is dropped, they are delivered again. With [`manual_ack`](super::Subscribe::manual_ack) each delivery
/// is settled by a call of its own instead.
///
/// A task on the runtime that started it owns the connection.
pub struct Subscription {
    origin: Arc<Origin>,
    is_manual: bool,
    ready: VecDeque<Delivery>,
    /// The answer to the request for more. It is kept here, so that nothing is lost when a wait is given up.
    asked: Option<oneshot::Receiver<Result<Vec<Delivery>>>>,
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
        if !self.is_manual {
            self.given
                .extend(delivery.as_ref().map(|delivery| delivery.receipt));
        }
        Ok(delivery)
    }

    /// The messages that are at hand, waiting for at least one. None means the end.
    pub async fn next_batch(&mut self) -> Result<Vec<Delivery>> {
        self.refill().await?;
        if !self.is_manual {
            self.given
                .extend(self.ready.iter().map(|delivery| delivery.receipt));
        }
        Ok(std::mem::take(&mut self.ready).into())
    }

    /// The messages as a stream, which ends after an error.
    ///
    /// A message is acknowledged once its [`Delivery`] has been dropped and the stream is polled again or has ended.
    /// So with `buffered` and its like, keep the delivery until the work is done. What is still in hand when the stream
    /// is dropped is delivered again, unless [`Delivery::ack`] is called for it. If concurrent work can fail, use
    /// [`manual_ack`](super::Subscribe::manual_ack), because a failure drops its delivery too.
    pub fn into_stream(self) -> impl Stream<Item = Result<Delivery>> + Send + Unpin {
        DeliveryStream::new(self)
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
        let _ = self.origin.requests.send(Request::Close(reply));
        closed
    }

    /// Like `next`, but asking for more will not acknowledge this one.
    pub(super) async fn take(&mut self) -> Result<Option<Delivery>> {
        self.refill().await?;
        Ok(self.ready.pop_front())
    }

    pub(super) fn is_manual(&self) -> bool {
        self.is_manual
    }

    pub(super) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Has a delivery that came from `take` acknowledged along with the others.
    pub(super) fn finish(&mut self, receipt: Receipt) {
        self.given.push(receipt);
    }

    /// Keeps the last delivery that `next` gave from being acknowledged.
    pub(super) fn disown_last(&mut self) {
        self.given.pop();
    }

    pub(super) fn acknowledge_given(&mut self) {
        if !self.given.is_empty() {
            let _ = self
                .origin
                .requests
                .send(Request::Done(std::mem::take(&mut self.given)));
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
            let _ = self.origin.requests.send(Request::Next(reply));
            answer
        });
        let answer = asked.await.unwrap_or_else(|_| Err(ended()));
        self.asked = None;
        self.has_ended = !answer
            .as_ref()
            .is_ok_and(|deliveries| !deliveries.is_empty());
        self.ready = answer?.into();
        for delivery in &mut self.ready {
            delivery.origin = Some(Arc::clone(&self.origin));
        }
        Ok(())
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
