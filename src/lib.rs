#![doc = include_str!("../docs/library.md")]

mod avro;
mod backoff;
mod binding;
mod breaker;
mod config;
mod consumer;
mod database;
mod dead_letter;
mod destination;
mod doctor;
mod envelope;
mod error;
mod event;
mod files;
mod finding;
mod input;
mod limits;
mod message;
mod names;
mod outcome;
mod pipeline;
mod publisher;
mod registry;
mod schemas;
mod snapshot;
mod store;
mod template;
mod transport;
mod value;
mod worker;

pub use breaker::Circuit;
pub use config::{
    BreakerSettings, Config, ConsumerSettings, ProducerSettings, ServerSettings, Version,
    parse_duration,
};
pub use consumer::{Consumer, Decoded, Decoder, Delivery, Subscribe, Subscription};
pub use dead_letter::{Cause, CauseKind, DeadLetter, Stage};
pub use envelope::{Envelope, EnvelopeWriter};
pub use error::{Error, ErrorKind, Result};
pub use event::Event;
pub use finding::Finding;
pub use input::Input;
pub use message::{Header, Headers, Message, MessageId, Priority, Properties};
pub use outcome::{Counts, Outcome, Report, Skip};
pub use pipeline::{Batch, Batches, Encoded, Encoder, PassedOver};
pub use publisher::{Flushed, Progress, Publisher, Retried, Run, Status, Summary, TroubleKind};
pub use schemas::{Difference, Listed, SchemaTools, Starter};
pub use store::{Answer, Filter, HeldMessage, Retargeted, Store};
pub use transport::Offset;
pub use transport::local::{LocalBus, SubscriptionInfo};
pub use value::{Backslash, BytesEncoding, DateOrder, DecimalMark, InputSettings};
pub use worker::{Done, Failure, Job, Polling, Worked, Worker};
