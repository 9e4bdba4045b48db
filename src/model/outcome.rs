//! What became of each record, and the counts of a run.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::model::dead_letter::{Cause, DeadLetter, Stage};
use crate::support::message_id::MessageId;

/// What became of one record. It is true and durable by the time the caller sees it.
#[derive(Clone, Debug, PartialEq)]
#[must_use = "a record that is not confirmed may need attention"]
pub enum Outcome {
    /// The broker acknowledged the message and did not return it.
    Confirmed {
        /// The message's id.
        message_id: MessageId,
        /// How many queues it reached. The local bus says; RabbitMQ does not.
        queues: Option<u32>,
    },
    /// The broker cannot take it now. It is in the outbox, and goes out when the broker is back.
    Held {
        /// The message's id.
        message_id: MessageId,
        /// Why it could not be sent.
        reason: Arc<str>,
    },
    /// It cannot succeed as it is. It is in the dead-letter store.
    Dead {
        /// The id of the message that it is or would have been.
        message_id: MessageId,
        /// What is wrong with it, in words.
        reason: Arc<str>,
        /// Where it failed.
        stage: Stage,
        /// The kind of failure, and the field at fault.
        cause: Box<Cause>,
    },
    /// Nothing was sent or stored.
    Skipped(Skip),
}

impl Outcome {
    /// The outcome of a record whose dead letter has been stored.
    pub(crate) fn dead(letter: &DeadLetter) -> Outcome {
        Outcome::Dead {
            message_id: letter.message_id,
            reason: letter.to_string().into(),
            stage: letter.stage,
            cause: Box::new(letter.cause.clone()),
        }
    }

    /// Whether the broker has the message.
    pub fn is_confirmed(&self) -> bool {
        matches!(self, Outcome::Confirmed { .. })
    }

    /// The message's id, unless the record was skipped.
    pub fn message_id(&self) -> Option<MessageId> {
        match self {
            Outcome::Confirmed { message_id, .. }
            | Outcome::Held { message_id, .. }
            | Outcome::Dead { message_id, .. } => Some(*message_id),
            Outcome::Skipped(_) => None,
        }
    }

    /// `confirmed`, `held`, `dead` or `skipped`.
    pub fn name(&self) -> &'static str {
        match self {
            Outcome::Confirmed { .. } => "confirmed",
            Outcome::Held { .. } => "held",
            Outcome::Dead { .. } => "dead",
            Outcome::Skipped(_) => "skipped",
        }
    }

    /// Why it was not confirmed.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Outcome::Confirmed { .. } => None,
            Outcome::Held { reason, .. } | Outcome::Dead { reason, .. } => Some(reason),
            Outcome::Skipped(skip) => Some(skip.reason()),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        if let Some(reason) = self.reason() {
            write!(f, ": {reason}")?;
        }
        Ok(())
    }
}

/// Why a record was skipped.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Skip {
    /// The config says `enabled: false`.
    Disabled,
    /// The builder's `when` was false.
    Condition,
    /// The builder gave null.
    NoMessage,
    /// The builder's `each` gave no items.
    EmptyList,
    /// The key's `route` gave no key.
    NoRoute,
    /// The key, its subject, its version or a builder for that version is not configured.
    MissingConfig(Arc<str>),
}

impl Skip {
    /// The reason in words.
    pub fn reason(&self) -> &str {
        match self {
            Skip::Disabled => "publishing is disabled (enabled: false)",
            Skip::Condition => "the builder's `when` is false",
            Skip::NoMessage => "the builder gave null",
            Skip::EmptyList => "the builder's `each` gave no items",
            Skip::NoRoute => "the route gave no key",
            Skip::MissingConfig(reason) => reason,
        }
    }
}

/// How many records ended in each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// The sum of the other four.
    pub read: u64,
    /// See [`Outcome::Confirmed`].
    pub confirmed: u64,
    /// See [`Outcome::Held`].
    pub held: u64,
    /// See [`Outcome::Dead`].
    pub dead: u64,
    /// See [`Outcome::Skipped`].
    pub skipped: u64,
}

impl Counts {
    /// Counts one more record.
    pub fn add(&mut self, outcome: &Outcome) {
        self.read += 1;
        match outcome {
            Outcome::Confirmed { .. } => self.confirmed += 1,
            Outcome::Held { .. } => self.held += 1,
            Outcome::Dead { .. } => self.dead += 1,
            Outcome::Skipped(_) => self.skipped += 1,
        }
    }
}

impl<'a> FromIterator<&'a Outcome> for Counts {
    fn from_iter<I: IntoIterator<Item = &'a Outcome>>(outcomes: I) -> Counts {
        let mut counts = Counts::default();
        for outcome in outcomes {
            counts.add(outcome);
        }
        counts
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.read += other.read;
        self.confirmed += other.confirmed;
        self.held += other.held;
        self.dead += other.dead;
        self.skipped += other.skipped;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts {
            read,
            confirmed,
            held,
            dead,
            skipped,
        } = self;
        write!(
            f,
            "{read} read: {confirmed} confirmed, {held} held, {dead} dead, {skipped} skipped"
        )
    }
}

/// What became of the records of one call.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use = "a record that is not confirmed may need attention"]
pub struct Report {
    /// One for each record, in the order given. Under `each` or `route` a record has one for each
    /// of its parts, and under `group_by` there is one for each group.
    pub outcomes: Vec<Outcome>,
}

impl Report {
    /// How many records ended in each outcome.
    pub fn counts(&self) -> Counts {
        self.outcomes.iter().collect()
    }

    /// The first of the outcomes that most need attention: dead, then held, then confirmed.
    pub(crate) fn worst(&self) -> Option<&Outcome> {
        self.outcomes.iter().min_by_key(|outcome| match outcome {
            Outcome::Dead { .. } => 0,
            Outcome::Held { .. } => 1,
            Outcome::Confirmed { .. } => 2,
            Outcome::Skipped(_) => 3,
        })
    }
}
