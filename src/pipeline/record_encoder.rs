//! Encodes records one by one. Each stands alone, so no other record can prove how it writes its
//! dates and numbers.

use std::sync::Arc;

use serde::Serialize;

use super::compiled::{Failure, Scratch};
use super::encoded::Encoded;
use super::target::Target;
use crate::error::Result;
use crate::input::Layout;
use crate::limits;
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload, Stage};
use crate::support::message_id::MessageId;
use crate::template::Stamp;
use crate::value::{Conventions, InputSettings, Lean, Moment, to_json};

/// How much of a record that is too large goes into its dead letter.
const KEPT_BYTES: usize = 1024;

pub(crate) struct RecordEncoder {
    key: String,
    target: Target,
    settings: InputSettings,
    conventions: Conventions,
    scratch: Scratch,
    /// The buffer that each record is serialized into.
    json: Vec<u8>,
}

impl RecordEncoder {
    pub fn new(
        key: &str,
        target: Target,
        settings: &InputSettings,
        lean: Lean,
    ) -> Result<RecordEncoder> {
        let conventions = Conventions::new(settings, lean)?;
        conventions.end_survey();
        Ok(RecordEncoder {
            key: key.to_owned(),
            target,
            settings: settings.clone(),
            conventions,
            scratch: Scratch::default(),
            json: Vec::with_capacity(512),
        })
    }

    pub fn encode<T: Serialize + ?Sized>(&mut self, record: &T, id: MessageId) -> Encoded {
        let mut json = std::mem::take(&mut self.json);
        let encoded = match to_json(record, &mut json) {
            Ok(()) if json.len() > limits::RECORD_BYTES => {
                self.encode_text(&json[..KEPT_BYTES], &Layout::Truncated, id)
            }
            Ok(()) => self.encode_text(&json, &Layout::Json, id),
            // The JSON so far may have null in place of NaN, so it is kept to be looked at, and is
            // never retried.
            Err(problem) => {
                let layout = Layout::Unfaithful(problem.to_string());
                let failure = Failure {
                    stage: Stage::Encode,
                    problem,
                };
                self.invalid(&json, &layout, id, failure)
            }
        };
        self.json = json;
        encoded
    }

    pub fn encode_text(&mut self, text: &[u8], layout: &Layout, id: MessageId) -> Encoded {
        self.conventions.forget();
        let compiled = match &self.target {
            Target::Ready(compiled) => compiled,
            Target::Skip(skip) => return Encoded::Skipped(skip.clone()),
        };
        let stamp = Stamp::new(id, Moment::now_micros());
        match compiled.encode(text, layout, &stamp, &self.conventions, &mut self.scratch) {
            Ok(encoded) => encoded,
            Err(failure) => self.invalid(text, layout, id, failure),
        }
    }

    fn invalid(&self, text: &[u8], layout: &Layout, id: MessageId, failure: Failure) -> Encoded {
        let pipeline = match &self.target {
            Target::Skip(skip) => return Encoded::Skipped(skip.clone()),
            Target::Ready(compiled) => compiled.pipeline.clone(),
        };
        let first_run = Arc::new(FirstRun {
            pipeline,
            input: self.settings.clone(),
            layout: layout.clone(),
            ..FirstRun::default()
        });
        let payload = Payload::Record(text.to_vec(), first_run);
        let letter = DeadLetter::of_record(id, &self.key, failure.stage, &failure.problem, payload);
        Encoded::Invalid(Box::new(letter))
    }
}
