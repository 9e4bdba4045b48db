//! From a schema key to its subject, version and builder, and from a record to a message.
//!
//! A *builder* is the template for one version of one schema key, and a *pipeline* is a file of
//! builders. [`Encoder`] turns records into messages with them, and needs no broker.

// `builders` loads the pipelines. For a schema key, `resolve` and `choice` pick a version and a
// builder, and `compiled` holds the result. For a route, `routing` does that for each key that it
// leads to. `parts` turns one record into its results, and `groups` makes one record of several
// rows. `record_encoder` encodes single records with those, and `batches` encodes whole inputs,
// with `filling` for each batch. `spread` splits a large file into `piece`s for the `crew`'s threads.

mod batches;
pub(crate) mod builders;
pub(crate) mod choice;
pub(crate) mod compiled;
mod crew;
mod encoded;
mod filling;
mod grouped_input;
mod groups;
mod open_input;
mod parts;
mod piece;
mod properties;
mod record_encoder;
pub(crate) mod resolve;
pub(crate) mod routing;
mod scratch;
pub(crate) mod shape;
mod skip_log;
mod source;
mod spread;
mod target;

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

pub use batches::Batches;
pub use choice::PassedOver;
pub use encoded::Encoded;
pub use filling::Batch;
pub(crate) use grouped_input::Parking;
pub(crate) use record_encoder::{RecordEncoder, Sequence};
pub(crate) use resolve::{Mode, Resolver};
pub(crate) use source::Source;
pub(crate) use target::Target;

use crate::config::Config;
use crate::error::{Result, error};
use crate::input::Input;
use crate::support::message_id::MessageId;

/// Turns records into messages, with no broker. It stores nothing.
#[derive(Clone)]
pub struct Encoder(pub(crate) Arc<Resolver>);

impl Encoder {
    /// Loads the pipelines. A mistake in a template is an error here.
    pub fn open(config: Config) -> Result<Encoder> {
        Resolver::new(config, Mode::Encode).map(Encoder)
    }

    /// Like [`open`](Encoder::open), but it also refuses what a publisher would: a schema id that
    /// was made up locally, when the config names a real broker. It encodes even if the config is
    /// not enabled.
    pub fn dry_run(config: Config) -> Result<Encoder> {
        Resolver::new(config, Mode::DryRun).map(Encoder)
    }

    /// The config that it encodes with.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The newer version that a key with `version: latest` does not use, if there was one when its
    /// schema was last fetched.
    pub fn passed_over(&self, key: &str) -> Option<PassedOver> {
        self.0.passed_over(key)
    }

    /// Describes where the messages of a schema key go, as [`Config::destination`] does. For a
    /// route it names the destination of every key that the route leads to.
    pub fn destination(&self, key: &str) -> String {
        self.0.destination(key)
    }

    /// Encodes one record. It is an error if `each` or `route` gives it several parts, which
    /// [`encode_parts`](Encoder::encode_parts) returns.
    pub async fn encode<T: Serialize + ?Sized>(&self, key: &str, record: &T) -> Result<Encoded> {
        match <[Encoded; 1]>::try_from(self.encode_parts(key, record).await?) {
            Ok([only]) => Ok(only),
            Err(parts) => Err(error!(
                Input,
                "the record has {} parts under {key}; use encode_parts",
                parts.len()
            )),
        }
    }

    /// Encodes one record, with a result for each item of its `each` and each key of its `route`.
    /// Under `group_by`, the record is the list of one group's rows.
    pub async fn encode_parts<T: Serialize + ?Sized>(
        &self,
        key: &str,
        record: &T,
    ) -> Result<Vec<Encoded>> {
        let mut encoder = self.0.record_encoder(key).await?;
        Ok(encoder.encode(record, MessageId::random()))
    }

    /// Starts on some inputs, whose records are read as the result is iterated. A large file is
    /// encoded on several threads, as `producer.threads` says.
    pub async fn read(&self, key: &str, inputs: Vec<Input>) -> Result<Batches> {
        let sources = inputs.into_iter().map(Source::from).collect();
        let target = self.0.target(key).await?;
        Ok(Batches::new(&self.0, key, target, sources))
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.0.config.schemas.subjects.keys();
        f.debug_struct("Encoder")
            .field("schema_keys", &keys)
            .finish_non_exhaustive()
    }
}
