//! How messages are received from any transport.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::BoxFuture;

use super::Attempt;
use crate::error::{Error, Result, error};
use crate::model::binding::Binding;
use crate::model::message::{Header, Message};

/// What to receive, and how.
#[derive(Clone, Debug)]
pub(crate) struct Listen {
    pub from: Feed,
    pub pace: Pace,
    /// Where to start, if the queue is a stream.
    pub offset: Option<Offset>,
    /// How many messages are wanted in all. The broker is kept from pushing more, as they would have to go back.
    pub limit: u64,
}

impl Listen {
    pub fn new(from: Feed, pace: Pace) -> Listen {
        Listen {
            from,
            pace,
            offset: None,
            limit: u64::MAX,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Feed {
    Queue(String),
    /// A queue of its own, which ends with it. One that only `watches` is no route on the local bus.
    Temporary {
        binding: Binding,
        watches: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// Messages are asked for, and none is pushed.
    Fetch,
    /// The broker pushes messages, with this prefetch.
    Push(u16),
    /// The broker pushes messages, with a prefetch that follows their size.
    Flow,
}

/// Where to start reading a stream queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offset {
    /// At the oldest message that it still has.
    First,
    /// At the last chunk that was written.
    Last,
    /// At whatever is written next.
    Next,
    /// At this position, which messages carry in their header `x-stream-offset`.
    At(u64),
    /// At the chunk that was written at this time.
    Since(std::time::SystemTime),
}

impl std::str::FromStr for Offset {
    type Err = Error;

    fn from_str(text: &str) -> Result<Offset> {
        match text.to_ascii_lowercase().as_str() {
            "first" => return Ok(Offset::First),
            "last" => return Ok(Offset::Last),
            "next" => return Ok(Offset::Next),
            _ => {}
        }
        if let Ok(position) = text.parse() {
            return Ok(Offset::At(position));
        }
        match text.parse::<jiff::Timestamp>() {
            Ok(time) => Ok(Offset::Since(
                UNIX_EPOCH + time.as_duration().try_into().unwrap_or(Duration::ZERO),
            )),
            Err(_) => Err(error!(
                Config,
                "expected first, last, next, a number, or a time such as 2026-08-25T12:00:00Z"
            )),
        }
    }
}

/// A received message.
#[derive(Debug)]
pub(crate) struct Incoming {
    pub tag: u64,
    /// The id that its producer gave it.
    pub id: Option<String>,
    pub message: Message,
    pub redelivered: bool,
}

impl Incoming {
    /// Where to go on after it, as a stream forgets its readers. A message that was copied out of a stream has this too.
    pub fn next_offset(&self) -> Option<Offset> {
        let Header::Int(position) = self.message.headers().get("x-stream-offset")? else {
            return None;
        };
        Some(Offset::At(position.unsigned_abs() + 1))
    }

    /// Whether a quorum queue has counted it toward its delivery limit. A client cannot ask what that limit is, so
    /// the queue may delete such a message the next time that it goes back.
    pub fn is_counted(&self) -> bool {
        self.redelivered
            && matches!(
                self.message.headers().get("x-delivery-count"),
                Some(Header::Int(1..))
            )
    }
}

/// A subscription. What it has not acknowledged when it ends goes back to the queue.
pub(crate) trait Inbox: Send {
    /// Gives the next messages. Nothing is lost if the future is dropped.
    ///
    /// It asks for at most `most`, but gives all that the broker has pushed. With [`Pace::Fetch`] it gives none if
    /// the queue is empty; otherwise it waits for one. With a `most` of 0 it only waits for what is pushed.
    fn next(&mut self, most: usize) -> Attempt<'_, Vec<Incoming>>;

    fn ack(&mut self, tags: Vec<u64>) -> Attempt<'_, ()>;

    /// Gives messages back to their queue.
    fn requeue(&mut self, tags: Vec<u64>) -> Attempt<'_, ()>;

    /// Lets more messages come if the prefetch is used up, for a caller that has them all in hand and wants more.
    fn make_room(&mut self) -> Attempt<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Whether a quorum queue on this broker puts the messages that go back in their old order.
    fn keeps_quorum_order(&self) -> bool {
        true
    }

    /// Takes no more messages, and gives those that were on their way. It ends in bounded time.
    fn stop(&mut self) -> BoxFuture<'_, Vec<Incoming>>;

    /// Ends a stopped subscription in bounded time. When it succeeds, the broker has seen every acknowledgement.
    fn close(self: Box<Self>) -> Attempt<'static, ()>;
}
