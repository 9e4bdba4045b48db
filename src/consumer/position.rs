//! Where a reader of a stream goes on after it has lost its connection. Time is passed in.
//!
//! A stream forgets its readers, and the config need not say that a queue is one. Only the header
//! `x-stream-offset` shows it, which a message that was copied to another kind of queue has too.

use std::time::SystemTime;

use crate::transport::{Incoming, Offset};

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// No offset was given, and no message has come.
    Unknown,
    /// The reader gave an offset, and the broker would refuse that for any other kind of queue.
    Stream(Offset),
    /// The messages have had positions.
    LikelyStream(Offset),
    NoStream,
}

pub(super) struct Position {
    state: State,
    /// When the first subscription was asked for, once it has been granted.
    began: Option<SystemTime>,
    has_reconnected: bool,
}

/// What to do with a message that has come.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Take,
    /// It shows that the queue is a stream, whose messages during an outage were passed over.
    /// Subscribe again.
    Rewind,
}

impl Position {
    pub fn new(start: Option<Offset>) -> Position {
        Position {
            state: start.map_or(State::Unknown, State::Stream),
            began: None,
            has_reconnected: false,
        }
    }

    /// Where the next subscription starts. A refusal never changes this, as a node refuses readers
    /// during an election.
    pub fn offset(&self) -> Option<Offset> {
        match self.state {
            State::Stream(offset) | State::LikelyStream(offset) => Some(offset),
            State::Unknown | State::NoStream => None,
        }
    }

    /// Whether the offset may be refused because the queue is no stream after all.
    pub fn is_guess(&self) -> bool {
        matches!(self.state, State::LikelyStream(_))
    }

    /// The queue has done what no stream does.
    pub fn rule_out_stream(&mut self) {
        self.state = State::NoStream;
    }

    pub fn subscribed(&mut self, asked_at: SystemTime) {
        self.has_reconnected = self.began.is_some();
        self.began.get_or_insert(asked_at);
        // These two would mean another place after an outage.
        if let State::Stream(Offset::Next | Offset::Last) = self.state {
            self.state = State::Stream(Offset::Since(asked_at));
        }
    }

    pub fn advance(&mut self, incoming: &Incoming) -> Step {
        // A stream gives every message a position, and marks none as redelivered.
        let next = if incoming.redelivered {
            None
        } else {
            incoming.next_offset()
        };
        let Some(next) = next else {
            if !matches!(self.state, State::Stream(_)) {
                self.state = State::NoStream;
            }
            return Step::Take;
        };
        if self.state == State::Unknown
            && self.has_reconnected
            && let Some(began) = self.began
        {
            self.state = State::LikelyStream(Offset::Since(began));
            return Step::Rewind;
        }
        self.state = match self.state {
            State::Stream(_) => State::Stream(next),
            State::Unknown | State::LikelyStream(_) => State::LikelyStream(next),
            State::NoStream => State::NoStream,
        };
        Step::Take
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use super::*;
    use crate::model::message::{Header, Message, Route};
    use crate::support::message_id::MessageId;

    fn message(position: Option<i64>) -> Incoming {
        let headers =
            position.map(|position| ("x-stream-offset".to_owned(), Header::Int(position)));
        let route = Arc::new(Route {
            headers: headers.into_iter().collect(),
            ..Route::default()
        });
        let message = Message {
            id: MessageId::NIL,
            time: 0,
            route,
            body: Vec::new(),
        };
        Incoming {
            tag: 1,
            id: None,
            message,
            redelivered: false,
        }
    }

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn a_reader_goes_on_after_its_last_message_or_else_from_when_it_began() {
        let mut position = Position::new(Some(Offset::Next));
        position.subscribed(at(10));
        position.subscribed(at(20));
        assert_eq!(position.offset(), Some(Offset::Since(at(10))));
        assert_eq!(position.advance(&message(Some(7))), Step::Take);
        assert_eq!(position.offset(), Some(Offset::At(8)));
        assert!(!position.is_guess());
    }

    #[test]
    fn a_stream_that_shows_itself_only_after_an_outage_is_read_from_before_it() {
        let mut position = Position::new(None);
        position.subscribed(at(10));
        position.subscribed(at(20));
        assert_eq!(position.advance(&message(Some(7))), Step::Rewind);
        assert_eq!(position.offset(), Some(Offset::Since(at(10))));
        position.subscribed(at(21));
        assert_eq!(position.advance(&message(Some(3))), Step::Take);
    }

    #[test]
    fn a_message_with_no_position_rules_a_stream_out_for_good() {
        let mut position = Position::new(None);
        position.subscribed(at(10));
        position.advance(&message(Some(7)));
        assert!(position.is_guess());
        position.advance(&message(None));
        position.advance(&message(Some(9)));
        assert_eq!(position.offset(), None);
    }
}
