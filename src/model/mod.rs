//! The things that publishers, consumers and stores pass around: messages, outcomes, dead letters
//! and events.

pub(crate) mod binding;
pub(crate) mod breaker;
pub(crate) mod call_properties;
pub(crate) mod dead_letter;
pub(crate) mod envelope;
pub(crate) mod event;
mod letter_json;
pub(crate) mod message;
pub(crate) mod meters;
pub(crate) mod outcome;
pub(crate) mod part;
pub(crate) mod properties;
pub(crate) mod trace;
pub(crate) mod writer_schema;

pub use breaker::Circuit;
pub use dead_letter::{BadField, Cause, CauseKind, DeadLetter, Stage};
pub use envelope::{Envelope, EnvelopeReader, EnvelopeWriter};
pub use event::Event;
pub use message::{Header, Headers, Message, Priority};
pub use outcome::{Counts, Outcome, Report, Skip};
pub use properties::Properties;
pub use trace::TraceContext;

pub use crate::support::message_id::MessageId;
