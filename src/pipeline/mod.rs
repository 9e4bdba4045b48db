//! From a schema key to its subject, version and builder, and from a record to a message.

mod batches;
mod cases;
mod check;
mod compiled;
mod library;
mod properties;
mod resolve;
mod second_core;

use std::sync::Arc;

use serde::Serialize;

pub use batches::{Batch, Batches};
pub use check::Finding;
pub(crate) use compiled::Scratch;
pub(crate) use resolve::{Resolver, Target, Use};

use crate::config::Config;
use crate::dead_letter::{DeadLetter, FirstRun, Payload, Stage};
use crate::error::Result;
use crate::input::{Input, Layout};
use crate::limits;
use crate::message::{Message, MessageId};
use crate::outcome::Skip;
use crate::template::Stamp;
use crate::value::{Conventions, InputSettings, Lean, Moment, Problem, to_json};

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
        Resolver::new(config, Use::Encode).map(Encoder)
    }

    /// Like [`open`](Encoder::open), but it also refuses what a publisher would: a schema id that
    /// was made up locally, when the config names a real broker.
    pub fn dry_run(config: Config) -> Result<Encoder> {
        Resolver::new(config, Use::DryRun).map(Encoder)
    }

    /// Encodes one record.
    pub async fn encode<T: Serialize + ?Sized>(&self, key: &str, record: &T) -> Result<Encoded> {
        Ok(self.0.lone_records(key).await?.encode(record, MessageId::random()))
    }

    /// Starts on inputs, whose records are read as the result is iterated. A large file is encoded on two cores.
    pub async fn read(&self, key: &str, inputs: Vec<Input>) -> Result<Batches> {
        let inputs = inputs.into_iter().map(|input| (input, 0)).collect();
        let mut batches = Batches::new(&self.0, key, self.0.target(key).await?, inputs);
        batches.may_use_second_core = true;
        Ok(batches)
    }
}

/// Encodes records that each stand alone, with no input to prove how dates and numbers are written.
pub(crate) struct LoneRecords {
    key: String,
    target: Target,
    settings: InputSettings,
    conventions: Conventions,
    scratch: Scratch,
    json: Vec<u8>,
}

impl LoneRecords {
    pub fn new(key: &str, target: Target, settings: &InputSettings, lean: Lean) -> Result<LoneRecords> {
        let (key, settings, conventions) = (key.to_owned(), settings.clone(), Conventions::new(settings, lean)?);
        conventions.end_survey();
        Ok(LoneRecords {
            key,
            target,
            settings,
            conventions,
            scratch: Scratch::default(),
            json: Vec::with_capacity(512),
        })
    }

    pub fn encode<T: Serialize + ?Sized>(&mut self, record: &T, id: MessageId) -> Encoded {
        let mut json = std::mem::take(&mut self.json);
        let encoded = match to_json(record, &mut json) {
            Ok(()) if json.len() > limits::RECORD_BYTES => self.encode_text(&json[..1024], &Layout::Truncated, id),
            Ok(()) => self.encode_text(&json, &Layout::Json, id),
            // What could be written has null for NaN, so it is kept to be looked at, and never retried.
            Err(problem) => self.invalid(&json, &Layout::Unfaithful(problem.to_string()), id, (Stage::Encode, problem)),
        };
        self.json = json;
        encoded
    }

    pub fn encode_text(&mut self, text: &[u8], layout: &Layout, id: MessageId) -> Encoded {
        self.conventions.forget();
        let encoded = match &self.target {
            Target::Skip(skip) => return Encoded::Skipped(skip.clone()),
            Target::Ready(compiled) => compiled.encode(
                (text, layout),
                &Stamp::new(id, Moment::now_micros()),
                &self.conventions,
                &mut self.scratch,
            ),
        };
        encoded.unwrap_or_else(|failure| self.invalid(text, layout, id, failure))
    }

    fn invalid(&self, text: &[u8], layout: &Layout, id: MessageId, (stage, problem): (Stage, Problem)) -> Encoded {
        let pipeline = match &self.target {
            Target::Skip(skip) => return Encoded::Skipped(skip.clone()),
            Target::Ready(compiled) => compiled.pipeline.clone(),
        };
        let first_run = Arc::new(FirstRun { pipeline, input: self.settings.clone(), layout: layout.clone() });
        Encoded::Invalid(Box::new(DeadLetter::new(
            id,
            &self.key,
            stage,
            problem.to_string(),
            Payload::Record(text.to_vec(), first_run),
        )))
    }
}
