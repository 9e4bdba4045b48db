//! Events: failures and changes of state, which go to the log and to the application's handler.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::model::dead_letter::{DeadLetter, Stage};
use crate::model::meters::{self, KeyLabels};
use crate::support::message_id::MessageId;
use crate::support::names::excerpt;

/// How many events may wait for a slow handler. Later ones are dropped, and counted in a metric.
const BACKLOG: usize = 4096;

/// Something that an application may want to count or raise an alarm about.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A record does not fit its template or schema.
    EncodeFailed {
        /// Its schema key.
        key: String,
        /// Where it came from and what is wrong.
        reason: String,
    },
    /// An attempt to send failed. The messages are sent again or held, unless the broker refused
    /// one for good.
    SendFailed {
        /// What happened.
        reason: String,
    },
    /// A record, an input or a queue could not be read.
    ReadFailed {
        /// What happened.
        reason: String,
    },
    /// Messages could not be acknowledged, so the broker will deliver them again.
    AckFailed {
        /// What happened.
        reason: String,
    },
    /// A worker's handler has failed on a message, and has no retries left.
    HandlerFailed {
        /// The queue that the message came from.
        queue: String,
        /// The last failure.
        reason: String,
    },
    /// A record or message is now in the dead-letter store.
    DeadLettered {
        /// Its id.
        message_id: MessageId,
        /// Where it failed.
        stage: Stage,
        /// Where it came from and what is wrong.
        reason: String,
    },
    /// A circuit opened: nothing is tried until its recovery time has passed.
    CircuitOpened {
        /// The broker or the worker that it guards.
        name: String,
    },
    /// A circuit lets one probe through at a time.
    CircuitHalfOpened {
        /// The broker or the worker that it guards.
        name: String,
    },
    /// A circuit closed, so work goes through again.
    CircuitClosed {
        /// The broker or the worker that it guards.
        name: String,
    },
}

/// Where events go: always to the log, and to the application's handler if it has one.
#[derive(Clone, Default)]
pub(crate) struct Events {
    handler: Option<SyncSender<Event>>,
    pub labels: KeyLabels,
    about: Option<About>,
}

/// The message that a log line is about.
#[derive(Clone)]
struct About {
    key: String,
    message_id: String,
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.handler {
            Some(_) => f.write_str("<handler>"),
            None => f.write_str("<no handler>"),
        }
    }
}

impl Events {
    /// The handler gets a thread of its own, which ends with the last clone of the result.
    pub fn with_handler(mut handler: impl FnMut(Event) + Send + 'static) -> Events {
        let (sender, receiver) = sync_channel(BACKLOG);
        std::thread::spawn(move || {
            for event in receiver {
                if catch_unwind(AssertUnwindSafe(|| handler(event))).is_err() {
                    tracing::error!("the event handler panicked");
                }
            }
        });
        Events {
            handler: Some(sender),
            ..Events::default()
        }
    }

    /// A clone whose log lines name this message.
    pub fn about(&self, key: &str, message_id: impl fmt::Display) -> Events {
        let about = About {
            key: key.to_owned(),
            message_id: excerpt(&message_id.to_string()),
        };
        Events {
            about: Some(about),
            ..self.clone()
        }
    }

    /// Logs the event, and gives it to the handler.
    pub fn emit(&self, event: Event) {
        let key = self.about.as_ref().map(|about| about.key.as_str());
        let message_id = self.about.as_ref().map(|about| about.message_id.as_str());
        match &event {
            Event::SendFailed { reason } => {
                tracing::warn!(event = "send_failed", key, message_id, "{reason}")
            }
            Event::ReadFailed { reason } => tracing::warn!(event = "read_failed", "{reason}"),
            Event::AckFailed { reason } => tracing::warn!(event = "ack_failed", "{reason}"),
            Event::DeadLettered { reason, .. } => {
                tracing::error!(event = "dead_lettered", key, message_id, "{reason}")
            }
            Event::CircuitOpened { name } => {
                tracing::warn!(event = "circuit_opened", "the circuit of {name} is open")
            }
            Event::CircuitHalfOpened { name } => {
                tracing::debug!(
                    event = "circuit_half_opened",
                    "the circuit of {name} is half open"
                )
            }
            Event::CircuitClosed { name } => {
                tracing::info!(
                    event = "circuit_closed",
                    "the circuit of {name} is closed again"
                )
            }
            // The dead letter that follows is logged instead.
            Event::EncodeFailed { .. } | Event::HandlerFailed { .. } => {}
        }
        self.hand_on(event);
    }

    /// Gives the event to the handler, and logs it only if it `is_news`, so that a failure which
    /// repeats does not fill the log.
    pub fn tell(&self, event: Event, is_news: bool) {
        if is_news {
            self.emit(event)
        } else {
            self.hand_on(event)
        }
    }

    /// Gives the event to the handler, and logs it only at the debug level.
    pub fn hand_on(&self, event: Event) {
        tracing::debug!(?event);
        if let Some(handler) = &self.handler
            && handler.try_send(event).is_err()
        {
            metrics::counter!(meters::EVENTS_DROPPED).increment(1);
        }
    }

    /// Reports a dead letter that has just been stored: first its failure, then the letter itself.
    pub fn dead_lettered(&self, letter: &DeadLetter) {
        self.hand_on(failure_of(letter));
        let key = self.labels.of(&letter.key);
        metrics::counter!(meters::DEAD_LETTERED, "key" => key, "stage" => letter.stage.name())
            .increment(1);
        let about_it = match letter.message() {
            Some(message) => self.about(&letter.key, message.wire_id()),
            None => self.about(&letter.key, letter.message_id),
        };
        about_it.emit(Event::DeadLettered {
            message_id: letter.message_id,
            stage: letter.stage,
            reason: letter.to_string(),
        });
    }
}

fn failure_of(letter: &DeadLetter) -> Event {
    let key = letter.key.clone();
    let reason = letter.to_string();
    match letter.stage {
        Stage::Read | Stage::Decode => Event::ReadFailed { reason },
        Stage::Encode => Event::EncodeFailed { key, reason },
        Stage::Send => Event::SendFailed { reason },
        Stage::Handle => Event::HandlerFailed { queue: key, reason },
    }
}
