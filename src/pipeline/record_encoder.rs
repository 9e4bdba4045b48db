//! Encodes records that each stand alone, with no input to prove how dates and numbers are written.

use std::sync::Arc;

use serde::Serialize;

use super::{Encoded, Scratch, Target};
use crate::error::Result;
use crate::input::Layout;
use crate::limits;
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload, Stage};
use crate::support::message_id::MessageId;
use crate::template::Stamp;
use crate::value::{Conventions, InputSettings, Lean, Moment, Problem, to_json};

pub(crate) struct RecordEncoder {
    key: String,
    target: Target,
    settings: InputSettings,
    conventions: Conventions,
    scratch: Scratch,
    json: Vec<u8>,
}

impl RecordEncoder {
    pub fn new(
        key: &str,
        target: Target,
        settings: &InputSettings,
        lean: Lean,
    ) -> Result<RecordEncoder> {
        let (key, settings, conventions) = (
            key.to_owned(),
            settings.clone(),
            Conventions::new(settings, lean)?,
        );
        conventions.end_survey();
        Ok(RecordEncoder {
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
            Ok(()) if json.len() > limits::RECORD_BYTES => {
                self.encode_text(&json[..1024], &Layout::Truncated, id)
            }
            Ok(()) => self.encode_text(&json, &Layout::Json, id),
            // What could be written has null for NaN, so it is kept to be looked at, and never retried.
            Err(problem) => self.invalid(
                &json,
                &Layout::Unfaithful(problem.to_string()),
                id,
                (Stage::Encode, problem),
            ),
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

    fn invalid(
        &self,
        text: &[u8],
        layout: &Layout,
        id: MessageId,
        (stage, problem): (Stage, Problem),
    ) -> Encoded {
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
        let record = Payload::Record(text.to_vec(), first_run);
        Encoded::Invalid(Box::new(DeadLetter::of_record(
            id, &self.key, stage, &problem, record,
        )))
    }
}
