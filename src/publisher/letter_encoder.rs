//! Makes of a dead letter what a retry sends.

use std::collections::HashMap;
use std::sync::Arc;

use super::options::add_call_properties;
use crate::error::{ErrorKind, Result};
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload, RETRIES_HEADER};
use crate::model::message::Header;
use crate::model::outcome::Skip;
use crate::pipeline::{Encoded, RecordEncoder, Resolver, Target};

pub(super) struct LetterEncoder {
    resolver: Arc<Resolver>,
    /// By schema key and pipeline.
    targets: HashMap<(String, String), Target>,
    /// The encoder of the last record, which the next most likely shares.
    encoder: Option<CachedEncoder>,
}

struct CachedEncoder {
    key: String,
    first_run: Arc<FirstRun>,
    records: RecordEncoder,
}

impl CachedEncoder {
    fn suits(&self, key: &str, first_run: &FirstRun) -> bool {
        self.key == key
            && self.first_run.pipeline == first_run.pipeline
            && self.first_run.input == first_run.input
            && self.first_run.layout.lean() == first_run.layout.lean()
    }
}

impl LetterEncoder {
    pub fn new(resolver: Arc<Resolver>) -> LetterEncoder {
        LetterEncoder {
            resolver,
            targets: HashMap::new(),
            encoder: None,
        }
    }

    pub async fn encode(&mut self, letter: DeadLetter) -> Result<Vec<Encoded>> {
        let (text, first_run) = match letter.payload {
            Payload::Message(mut message) => {
                if message.route.direct {
                    let retries = Header::Int(i64::from(letter.retries) + 1);
                    Arc::make_mut(&mut message.route)
                        .headers
                        .insert(RETRIES_HEADER.into(), retries);
                }
                return Ok(vec![Encoded::Message(message)]);
            }
            Payload::Record(text, first_run) => (text, first_run),
        };
        let mut encoder = match self.encoder.take() {
            Some(encoder) if encoder.suits(&letter.key, &first_run) => encoder,
            _ => {
                self.new_encoder(letter.key.clone(), Arc::clone(&first_run))
                    .await?
            }
        };
        let mut parts = encoder
            .records
            .encode_again(&text, &first_run, letter.drawn_id);
        for part in &mut parts {
            add_call_properties(part, &first_run.call);
            if let Encoded::Invalid(again) = part {
                again.source.clone_from(&letter.source);
                // Its text may have been corrected, so the store could not tell that it is the same.
                if again.drawn_id == letter.drawn_id && again.key == letter.key {
                    again.id = letter.id;
                }
            }
        }
        self.encoder = Some(encoder);
        Ok(parts)
    }

    async fn new_encoder(
        &mut self,
        key: String,
        first_run: Arc<FirstRun>,
    ) -> Result<CachedEncoder> {
        let target = self.target(&key, &first_run.pipeline).await?;
        // A setting that the first run lacked may be the very thing that has been mended.
        let settings = first_run.input.clone().or(&self.resolver.config.input);
        let records = RecordEncoder::new(target, &settings, first_run.layout.lean())?;
        Ok(CachedEncoder {
            key,
            first_run,
            records,
        })
    }

    async fn target(&mut self, key: &str, pipeline: &str) -> Result<Target> {
        let name = (key.to_owned(), pipeline.to_owned());
        if let Some(known) = self.targets.get(&name) {
            return Ok(known.clone());
        }
        let target = match self.resolver.resolve(key, Some(pipeline)).await {
            // A schema that has gone since must not hold up the other letters.
            Err(cause) if cause.kind() == ErrorKind::Schema => {
                Target::Skip(Skip::MissingConfig(cause.to_string().into()))
            }
            resolved => resolved?,
        };
        self.targets.insert(name, target.clone());
        Ok(target)
    }
}
