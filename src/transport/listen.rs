//! What a consumer asks a transport for, and the messages that it gets.

use std::time::{Duration, UNIX_EPOCH};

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
    /// How many messages are wanted in all. The broker is kept from pushing more, as they would
    /// have to go back.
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

/// Where messages come from.
#[derive(Clone, Debug)]
pub(crate) enum Feed {
    /// A queue that exists already, by its name.
    Queue(String),
    /// A queue that is made for the subscription and deleted with it. On the local bus, one that
    /// only `watches` gets copies and does not count as a route.
    Temporary { binding: Binding, watches: bool },
}

/// Whether messages are fetched or pushed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// Messages are asked for, and none is pushed.
    Fetch,
    /// The broker pushes messages, with at least this prefetch. It grows while they are
    /// acknowledged quickly.
    Push(u16),
    /// The broker pushes messages, with a prefetch that follows their size.
    Flow,
}

/// Where to start reading a stream queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
        let Ok(time) = text.parse::<jiff::Timestamp>() else {
            return Err(error!(
                Config,
                "expected first, last, next, a number, or a time such as 2026-08-25T12:00:00Z"
            ));
        };
        // No stream has a message from before 1970.
        let since_1970 = time.as_duration().try_into().unwrap_or(Duration::ZERO);
        Ok(Offset::Since(UNIX_EPOCH + since_1970))
    }
}

/// A received message.
#[derive(Debug)]
pub(crate) struct Incoming {
    /// The number by which its inbox acknowledges it.
    pub tag: u64,
    /// The id that its producer gave it.
    pub id: Option<String>,
    pub message: Message,
    pub redelivered: bool,
}

impl Incoming {
    /// The position after this message, if it has one. A message that was copied from a stream to
    /// another kind of queue still has its position.
    pub fn next_offset(&self) -> Option<Offset> {
        let Header::Int(position) = self.message.headers().get("x-stream-offset")? else {
            return None;
        };
        Some(Offset::At(position.unsigned_abs() + 1))
    }

    /// Whether a quorum queue has counted it toward its delivery limit. A client cannot ask what
    /// that limit is, so the queue may delete such a message the next time that it goes back.
    pub fn is_counted(&self) -> bool {
        let count = self.message.headers().get("x-delivery-count");
        self.redelivered && matches!(count, Some(Header::Int(1..)))
    }
}
