//! The traits through which publishers and consumers use a broker, and what each must promise.
//!
//! There are three transports: `amqp`, `stream` and `local`. To add another:
//!
//! 1. Make a folder beside those, and implement [`Transport`], [`Link`] for sending and [`Inbox`]
//!    for receiving. `local` is the smallest example. Keep the client library inside that folder.
//! 2. Accept its URL scheme in `src/config/broker.rs` and `node.rs`, and choose it in `open.rs`.
//! 3. Add it to `Kind` and `on_each_bus!` in `tests/it/support/bus.rs`, which runs the shared
//!    scenarios on it. `tests/it/faults.rs` shows the faults that it must survive.
//!
//! A transport only reports what happened. Retries, reconnection, the outbox and dead letters
//! belong to the publisher and the consumer.

mod amqp;
mod check;
mod failover;
mod fault;
mod listen;
pub(crate) mod local;
mod network;
mod open;
mod replaceable;
mod sandbox;
mod stream;
mod verdict;

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

pub(crate) use check::Check;
pub(crate) use fault::{Fault, FaultKind};
pub use listen::Offset;
pub(crate) use listen::{Feed, Incoming, Listen, Pace};
pub(crate) use open::open;
pub(crate) use replaceable::Replaceable;
pub(crate) use verdict::Verdict;

use crate::model::message::Message;

/// A future that may fail because of the broker.
pub(crate) type Attempt<'a, T> = BoxFuture<'a, Result<T, Fault>>;

/// One kind of broker. Every call completes or fails in bounded time, whatever the broker does.
pub(crate) trait Transport: Send + Sync {
    /// Opens a connection for sending.
    fn connect(self: Arc<Self>) -> Attempt<'static, Box<dyn Link>>;

    /// Opens a connection for receiving.
    fn listen(self: Arc<Self>, listen: Listen) -> Attempt<'static, Box<dyn Inbox>>;

    /// Declares the config's exchange and queues, and describes each in a line. It can be repeated.
    fn set_up(self: Arc<Self>) -> Attempt<'static, Vec<String>>;

    /// Checks what publishing to `exchanges` needs, for `doctor`. It changes nothing.
    fn examine(self: Arc<Self>, exchanges: Vec<String>) -> Attempt<'static, Vec<Check>>;

    /// Those of `exchanges` that the broker is known to lack. It is cheap enough to repeat.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    fn missing_exchanges(
        self: Arc<Self>,
        _exchanges: Vec<String>,
    ) -> Attempt<'static, Vec<String>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

/// One connection for sending.
///
/// Every message that is sent gets exactly one [`Verdict`], in the order of sending, from either
/// `poll_verdicts` or `abort`. After a fault, only `abort` is called.
pub(crate) trait Link: Send {
    /// Queues messages, in order. It does not block: they go out while verdicts are polled for.
    fn send(&mut self, messages: &mut dyn Iterator<Item = &Message>);

    /// Is ready once it has appended verdicts on some of the oldest messages, or its state has
    /// changed.
    fn poll_verdicts(
        &mut self,
        context: &mut Context<'_>,
        verdicts: &mut Vec<Verdict>,
    ) -> Poll<Result<(), Fault>>;

    /// Drops the connection, and gives a verdict for every message that still lacks one.
    fn abort(self: Box<Self>) -> Vec<Verdict>;

    fn state(&self) -> LinkState {
        LinkState::Ready
    }

    /// Closes the connection cleanly, in bounded time.
    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

/// Whether a [`Link`] can send.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LinkState {
    Ready,
    /// The broker reads nothing until its memory or disk alarm ends.
    Blocked,
    Closed,
}

/// One connection for receiving.
///
/// A message that has not been acknowledged when the inbox is closed or dropped, or when its
/// process dies, goes back to its queue.
pub(crate) trait Inbox: Send {
    /// Gives the next messages. Nothing is lost if the future is dropped.
    ///
    /// It asks the broker for at most `most`, but gives all that the broker has pushed. With
    /// [`Pace::Fetch`] it gives none if the queue is empty; otherwise it waits for one. If `most`
    /// is 0, it only waits for what is pushed.
    fn next(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>>;

    /// Acknowledges the messages with these tags, and no others.
    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()>;

    /// Gives messages back to their queue.
    fn requeue(&mut self, tags: Vec<u64>) -> Attempt<'_, ()>;

    /// Lets more messages come although the prefetch is used up. It is for a caller that is still
    /// handling all of them and wants another.
    fn make_room(&mut self) -> Attempt<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Goes back to the least prefetch of [`Pace::Push`], for a caller that has become slow.
    fn slow_down(&mut self) -> Attempt<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Whether the queue is known to have a consumer besides this one.
    fn has_other_consumers(&mut self) -> Attempt<'_, bool> {
        Box::pin(async { Ok(false) })
    }

    /// Whether a quorum queue on this broker keeps the order of messages that are given back.
    fn keeps_quorum_order(&self) -> bool {
        true
    }

    /// Takes no more messages, and gives those that were on their way, in bounded time.
    fn stop(&mut self) -> BoxFuture<'_, Vec<Incoming>>;

    /// Closes a stopped inbox in bounded time. If it succeeds, the broker has every
    /// acknowledgement.
    fn close(self: Box<Self>) -> Attempt<'static, ()>;
}
