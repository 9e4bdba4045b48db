//! From a schema key to its subject, version and builder, and from a record to a message.

mod batches;
pub(crate) mod builders;
pub(crate) mod choice;
pub(crate) mod compiled;
mod open_input;
mod properties;
mod record_encoder;
pub(crate) mod resolve;
mod second_core;

use std::sync::Arc;

use serde::Serialize;

pub(crate) use batches::Source;
pub use batches::{Batch, Batches};
pub use choice::PassedOver;
pub(crate) use compiled::Scratch;
pub(crate) use record_encoder::RecordEncoder;
pub(crate) use resolve::{Mode, Resolver, Target};

use crate::config::Config;
use crate::error::Result;
use crate::input::Input;
use crate::model::dead_letter::DeadLetter;
use crate::model::message::Message;
use crate::model::outcome::Skip;
use crate::support::message_id::MessageId;

/// What a record gives.
#[derive(Clone, Debug)]
pub enum Encoded {
    /// A message, ready to be sent.
    Message(Message),
    /// Nothing, because the record is wrong.
    Invalid(Box<DeadLetter>),
    /// Nothing, on purpose or for lack of config.
    Skipped(Skip),
}

impl Encoded {
    pub(crate) fn size(&self) -> usize {
        match self {
            Encoded::Message(message) => message.body.len(),
            Encoded::Invalid(letter) => letter.size(),
            Encoded::Skipped(_) => 0,
        }
    }
}

/// Turns records into messages, with no broker. It stores nothing.
#[derive(Clone)]
pub struct Encoder(pub(crate) Arc<Resolver>);

impl Encoder {
    /// Loads the pipelines. A mistake in a template is an error here.
    pub fn open(config: Config) -> Result<Encoder> {
        Resolver::new(config, Mode::Encode).map(Encoder)
    }

    /// Like [`open`](Encoder::open), but it also refuses what a publisher would: a schema id that
    /// was made up locally, when the config names a real broker. It encodes even if the config is not enabled.
    pub fn dry_run(config: Config) -> Result<Encoder> {
        Resolver::new(config, Mode::DryRun).map(Encoder)
    }

    /// The newer version that a key with `version: latest` does not use, if there was one when its schema was last
    /// fetched.
    pub fn passed_over(&self, key: &str) -> Option<PassedOver> {
        self.0.passed_over(key)
    }

    /// Encodes one record.
    pub async fn encode<T: Serialize + ?Sized>(&self, key: &str, record: &T) -> Result<Encoded> {
        Ok(self
            .0
            .record_encoder(key)
            .await?
            .encode(record, MessageId::random()))
    }

    /// Starts on inputs, whose records are read as the result is iterated. A large file is encoded on two cores.
    pub async fn read(&self, key: &str, inputs: Vec<Input>) -> Result<Batches> {
        let sources = inputs.into_iter().map(Source::from).collect();
        let mut batches = Batches::new(&self.0, key, self.0.target(key).await?, sources);
        batches.may_use_second_core = true;
        Ok(batches)
    }
}
