//! A subscription as a `Stream`.
//!
//! Adapters such as `buffered` ask for more while earlier messages are still being handled, so asking cannot mean that
//! those are done. Here a message is done when its delivery has been dropped and the stream is still in use.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};
use tokio::sync::Notify;

use super::delivery::Origin;
use super::driver::Request;
use super::{Delivery, Receipt, Subscription};
use crate::error::Result;

/// Before it ends, the stream waits this long for each further delivery to be dropped, so that a program that then
/// exits has acknowledged them. It cannot wait for ever, as `collect` drops none.
const LAST_DROP: Duration = Duration::from_secs(1);

/// What a stream shares with its deliveries.
#[derive(Debug)]
struct Tracker {
    origin: Arc<Origin>,
    state: Mutex<State>,
    on_drop: Notify,
}

#[derive(Debug, Default)]
struct State {
    phase: Phase,
    in_hand: usize,
    dropped: Vec<Receipt>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    /// A dropped delivery is acknowledged when the stream is next polled. An error that ends the loop comes before that.
    #[default]
    Reading,
    /// The stream will not be polled again, so a dropped delivery is acknowledged at once.
    Ended,
    /// The stream has been dropped. Deliveries that are dropped now belong to work that was cancelled.
    Abandoned,
}

impl Tracker {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lives as long as a delivery and its clones.
#[derive(Debug)]
pub(super) struct InHand {
    receipt: Receipt,
    tracker: Arc<Tracker>,
}

impl Drop for InHand {
    fn drop(&mut self) {
        let mut state = self.tracker.state();
        state.in_hand -= 1;
        match state.phase {
            _ if std::thread::panicking() => {}
            Phase::Reading => state.dropped.push(self.receipt),
            Phase::Ended => drop(
                self.tracker
                    .origin
                    .requests
                    .send(Request::Done(vec![self.receipt])),
            ),
            Phase::Abandoned => {}
        }
        self.tracker.on_drop.notify_one();
    }
}

pub(super) struct DeliveryStream {
    tracker: Arc<Tracker>,
    deliveries: BoxStream<'static, Result<Delivery>>,
}

impl DeliveryStream {
    pub fn new(subscription: Subscription) -> DeliveryStream {
        let origin = Arc::clone(subscription.origin());
        let tracker = Arc::new(Tracker {
            origin,
            state: Mutex::default(),
            on_drop: Notify::new(),
        });
        let reader = Reader {
            subscription,
            tracker: Arc::clone(&tracker),
        };
        DeliveryStream {
            tracker,
            deliveries: futures_util::stream::try_unfold(reader, Reader::step).boxed(),
        }
    }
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
        self.tracker.state().phase = Phase::Abandoned;
    }
}

struct Reader {
    subscription: Subscription,
    tracker: Arc<Tracker>,
}

impl Reader {
    async fn step(mut self) -> Result<Option<(Delivery, Reader)>> {
        let next = loop {
            for receipt in self.tracker.state().dropped.drain(..) {
                self.subscription.finish(receipt);
            }
            tokio::select! {
                biased;
                next = self.subscription.take() => break next?,
                () = self.tracker.on_drop.notified() => {}
            }
        };
        let Some(mut delivery) = next else {
            if !self.subscription.is_manual() {
                self.end().await?;
            }
            return Ok(None);
        };
        if !self.subscription.is_manual() {
            self.tracker.state().in_hand += 1;
            let in_hand = InHand {
                receipt: delivery.receipt,
                tracker: Arc::clone(&self.tracker),
            };
            delivery.in_hand = Some(Arc::new(in_hand));
        }
        Ok(Some((delivery, self)))
    }

    async fn end(mut self) -> Result<()> {
        while self.tracker.state().in_hand > 0 {
            if tokio::time::timeout(LAST_DROP, self.tracker.on_drop.notified())
                .await
                .is_err()
            {
                break;
            }
        }
        let in_hand = {
            let mut state = self.tracker.state();
            state.phase = Phase::Ended;
            for receipt in state.dropped.drain(..) {
                self.subscription.finish(receipt);
            }
            state.in_hand
        };
        self.subscription.acknowledge_given();
        if in_hand == 0 {
            self.subscription.close().await
        } else {
            Ok(())
        }
    }
}
