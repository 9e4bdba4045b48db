//! Encodes records one by one. Each stands alone, so no other record can prove how it writes its
//! dates and numbers.

use serde::Serialize;

use super::compiled::Failure;
use super::encoded::Encoded;
use super::groups::{Group, Grouper, Row, SeenGroups};
use super::parts::RecordText;
use super::scratch::Scratch;
use super::target::Target;
use crate::error::{Error, Result};
use crate::input::Layout;
use crate::limits;
use crate::model::dead_letter::FirstRun;
use crate::model::part::Part;
use crate::support::message_id::MessageId;
use crate::value::{Checked, Conventions, InputSettings, Lean, Moment, to_json};

/// How much of a record that is too large goes into its dead letter.
const KEPT_BYTES: usize = 1024;

/// Its methods give a record's parts, of which there is always at least one. Under `group_by`, a
/// record is the list of one group's rows.
pub(crate) struct RecordEncoder {
    target: Target,
    rules: ReadingRules,
    scratch: Scratch,
    /// The buffer that each record is serialized into.
    json: Vec<u8>,
}

/// How each record is read.
struct ReadingRules {
    settings: InputSettings,
    conventions: Conventions,
    part: Part,
    /// `@now`, if it is not the present time.
    fixed_now: Option<i64>,
}

impl ReadingRules {
    /// Starts on a record, with nothing known from those before it.
    fn record<'a>(&'a self, text: &'a [u8], layout: &'a Layout, id: MessageId) -> RecordText<'a> {
        self.conventions.forget();
        RecordText {
            text,
            layout,
            id,
            now: self.fixed_now.unwrap_or_else(Moment::now_micros),
            part: &self.part,
            conventions: &self.conventions,
            settings: &self.settings,
        }
    }
}

impl RecordEncoder {
    pub fn new(target: Target, settings: &InputSettings, lean: Lean) -> Result<RecordEncoder> {
        let conventions = Conventions::new(settings, lean)?;
        conventions.end_survey();
        Ok(RecordEncoder {
            target,
            rules: ReadingRules {
                settings: settings.clone(),
                conventions,
                part: Part::default(),
                fixed_now: None,
            },
            scratch: Scratch::default(),
            json: Vec::with_capacity(512),
        })
    }

    /// Says whether the caller gave the ids of the next records. Such an id takes the place of the
    /// subject's `message_id`.
    pub fn set_id_chosen(&mut self, is_chosen: bool) {
        self.rules.part.is_id_chosen = is_chosen;
    }

    /// Whether its key has `group_by`, so that neighbouring rows must go through a [`Sequence`].
    pub fn is_grouped(&self) -> bool {
        self.target.grouping().is_some()
    }

    /// Makes `@now` this many microseconds since 1970.
    pub fn fix_now(&mut self, now: i64) {
        self.rules.fixed_now = Some(now);
    }

    pub fn encode<T: Serialize + ?Sized>(&mut self, record: &T, id: MessageId) -> Vec<Encoded> {
        let mut json = std::mem::take(&mut self.json);
        let parts = match serialize(record, &mut json) {
            Ok(layout) => self.encode_text(&json, &layout, id),
            Err(problem) => {
                let layout = Layout::Unfaithful(problem.to_string());
                let mut parts = Vec::new();
                let record = self.rules.record(&json, &layout, id);
                record.refuse(
                    &self.target,
                    Failure::encode(problem),
                    &self.scratch,
                    &mut parts,
                );
                parts
            }
        };
        self.json = json;
        parts
    }

    pub fn encode_text(&mut self, text: &[u8], layout: &Layout, id: MessageId) -> Vec<Encoded> {
        let mut parts = Vec::with_capacity(1);
        let record = self.rules.record(text, layout, id);
        record.encode(&self.target, &mut self.scratch, &mut parts);
        parts
    }

    /// Encodes the record of a dead letter, or its correction. Only the part that died is made.
    pub fn encode_again(&mut self, text: &[u8], first: &FirstRun, id: MessageId) -> Vec<Encoded> {
        let usual = std::mem::replace(&mut self.rules.part, first.part.clone());
        let parts = self.encode_text(text, &first.layout, id);
        self.rules.part = usual;
        parts
    }

    fn encode_group(&mut self, group: &Group, seed: MessageId) -> Vec<Encoded> {
        let mut parts = Vec::with_capacity(1);
        let rows = self
            .rules
            .record(&[], &Layout::Json, seed.nth(group.position));
        group.encode(rows, &self.target, &mut self.scratch, &mut parts);
        parts
    }
}

/// Writes the record to `json`, and says how that is to be read. After a problem the JSON may have
/// null in place of NaN, so it is kept only to be looked at, and is never retried.
fn serialize<T: Serialize + ?Sized>(record: &T, json: &mut Vec<u8>) -> Checked<Layout> {
    to_json(record, json)?;
    if json.len() > limits::RECORD_BYTES {
        json.truncate(KEPT_BYTES);
        return Ok(Layout::Truncated);
    }
    Ok(Layout::Json)
}

/// The records of one call, or one job's outputs to one key. Under `group_by` they are rows, and
/// the sequence is a whole input: its last group ends with it.
pub(crate) struct Sequence {
    encoder: RecordEncoder,
    /// Each record's id is drawn from this and its position.
    seed: MessageId,
    grouper: Grouper,
    seen: SeenGroups,
}

impl Sequence {
    pub fn new(encoder: RecordEncoder, seed: MessageId) -> Sequence {
        Sequence {
            encoder,
            seed,
            grouper: Grouper::default(),
            seen: SeenGroups::default(),
        }
    }

    /// Encodes all the records, each of which comes with its position.
    pub fn encode_all<T: Serialize>(
        mut self,
        records: impl Iterator<Item = (T, u64)>,
    ) -> Result<Vec<Encoded>> {
        let mut parts = Vec::new();
        let mut json = Vec::new();
        for (record, position) in records {
            let layout = serialize(&record, &mut json)
                .unwrap_or_else(|problem| Layout::Unfaithful(problem.to_string()));
            parts.extend(self.add(&json, &layout, position)?);
        }
        parts.extend(self.finish());
        Ok(parts)
    }

    /// Gives the parts that are ready, of which there may be none. It is an error if a group's
    /// value comes back.
    pub fn add(&mut self, text: &[u8], layout: &Layout, position: u64) -> Result<Vec<Encoded>> {
        let encoder = &mut self.encoder;
        let id = self.seed.nth(position);
        let Some(compiled) = encoder.target.grouping() else {
            return Ok(encoder.encode_text(text, layout, id));
        };
        // A list is the rows of one whole group.
        if text.starts_with(b"[") {
            let mut parts = self.finish();
            parts.extend(self.encoder.encode_text(text, layout, id));
            return Ok(parts);
        }
        let row = Row {
            text,
            layout,
            position,
            line: position + 1,
        };
        let conventions = &encoder.rules.conventions;
        conventions.forget();
        let value = compiled.group_value(text, layout, conventions, &mut encoder.scratch);
        if let Ok(value) = &value
            && self.grouper.is_new(value)
        {
            let place = |cause: Error| cause.at(format_args!("record {}", row.line));
            self.seen.begin(value).map_err(place)?;
        }
        Ok(match self.grouper.add(row, value) {
            Some(group) => encoder.encode_group(&group, self.seed),
            None => Vec::new(),
        })
    }

    /// Gives the result of the last group, if there is one.
    pub fn finish(&mut self) -> Vec<Encoded> {
        match self.grouper.finish() {
            Some(group) => self.encoder.encode_group(&group, self.seed),
            None => Vec::new(),
        }
    }
}
