//! A subscription as a `Stream`.
//!
//! Adapters such as `buffered` ask for more while earlier messages are still being handled, so
//! asking cannot mean that those are done. Here a message is done when its delivery has been
//! dropped and the stream is still in use.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};

use super::delivery::Delivery;
use super::in_hand::{Phase, Tracker};
use super::subscription::Subscription;
use crate::error::Result;

/// Before it ends, the stream waits this long for each further delivery to be dropped, so that a
/// program that then exits has acknowledged them. It cannot wait for ever, as `collect` drops none.
const LAST_DROP: Duration = Duration::from_secs(1);

impl Subscription {
    /// The messages as a stream, which ends after an error.
    ///
    /// A message is acknowledged once its [`Delivery`] has been dropped and the stream is polled
    /// again or has ended. So with `buffered` and its like, keep the delivery until the work is
    /// done. What is still in hand when the stream is dropped is delivered again, unless
    /// [`Delivery::ack`] is called for it. If concurrent work can fail, use
    /// [`manual_ack`](super::Subscribe::manual_ack), because a failure drops its delivery too.
    pub fn into_stream(self) -> impl Stream<Item = Result<Delivery>> + Send + Unpin {
        let tracker = Arc::new(Tracker::new(Arc::clone(self.origin())));
        let reader = Reader {
            subscription: self,
            tracker: Arc::clone(&tracker),
        };
        DeliveryStream {
            tracker,
            deliveries: futures_util::stream::try_unfold(reader, Reader::step).boxed(),
        }
    }
}

struct DeliveryStream {
    tracker: Arc<Tracker>,
    deliveries: BoxStream<'static, Result<Delivery>>,
}

impl Stream for DeliveryStream {
    type Item = Result<Delivery>;

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Delivery>>> {
        self.deliveries.poll_next_unpin(context)
    }
}

impl Drop for DeliveryStream {
    fn drop(&mut self) {
        self.tracker.enter(Phase::Abandoned);
    }
}

struct Reader {
    subscription: Subscription,
    tracker: Arc<Tracker>,
}

impl Reader {
    async fn step(mut self) -> Result<Option<(Delivery, Reader)>> {
        let Some(mut delivery) = self.next().await? else {
            if !self.subscription.is_manual() {
                self.end().await?;
            }
            return Ok(None);
        };
        if !self.subscription.is_manual() {
            let in_hand = self.tracker.track(delivery.taken.receipt);
            delivery.in_hand = Some(Arc::new(in_hand));
        }
        Ok(Some((delivery, self)))
    }

    /// Waits for the next delivery. Those that are dropped meanwhile are acknowledged.
    async fn next(&mut self) -> Result<Option<Delivery>> {
        loop {
            self.tracker.move_dropped(self.subscription.given());
            tokio::select! {
                biased;
                next = self.subscription.take() => return next,
                () = self.tracker.wait_for_drop() => {}
            }
        }
    }

    async fn end(mut self) -> Result<()> {
        while self.tracker.has_any_in_hand() {
            let waited = tokio::time::timeout(LAST_DROP, self.tracker.wait_for_drop());
            if waited.await.is_err() {
                break;
            }
        }
        self.tracker.enter(Phase::Ended);
        self.tracker.move_dropped(self.subscription.given());
        self.subscription.acknowledge_given();
        if self.tracker.has_any_in_hand() {
            // The connection closes when the last of those has been acknowledged.
            return Ok(());
        }
        self.subscription.close().await
    }
}
