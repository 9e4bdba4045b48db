//! One input while it is read: the survey of its conventions, and the encoding of each record.

use std::sync::Arc;

use super::compiled::Compiled;
use super::second_core::SecondCore;
use super::{Encoded, Scratch};
use crate::error::{Error, Result, error};
use crate::input::{Layout, Reader, Record, Step, Stopper};
use crate::limits;
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload, Stage};
use crate::support::message_id::MessageId;
use crate::template::Stamp;
use crate::value::{Conventions, Guess, InputSettings, Moment};

pub(super) struct Open {
    pub name: String,
    pub reader: Reader,
    pub conventions: Conventions,
    pub scratch: Scratch,
    pub seed: MessageId,
    pub skip: u64,
    pub read: u64,
    /// The failures, until a record succeeds.
    pub failures: Option<u64>,
    pub first_run: Option<Arc<FirstRun>>,
    /// `@now`, which the records of a batch share, as do those that two cores encode side by side.
    pub now: i64,
    /// Whether `now` comes from a checkpoint, and so stays the same for the whole input.
    pub is_now_fixed: bool,
    pub is_large: bool,
    pub is_pipe: bool,
    pub stopper: Stopper,
    pub second_core: Option<SecondCore>,
}

impl Open {
    pub fn refresh_now(&mut self) {
        if !self.is_now_fixed {
            self.now = Moment::now_micros();
        }
    }

    /// Gives the second core its part of what was just read.
    pub fn share(&mut self, compiled: &Arc<Compiled>) {
        if std::mem::take(&mut self.is_large) && !self.conventions.needs_survey() {
            self.second_core = SecondCore::start();
        }
        if let Some(core) = &mut self.second_core {
            core.share(
                &mut self.reader,
                self.read,
                compiled,
                &self.conventions,
                (self.seed, self.now),
            );
        }
    }

    #[inline]
    pub fn encode(
        &mut self,
        compiled: &Arc<Compiled>,
        mut record: Record,
        key: &str,
        settings: &InputSettings,
    ) -> Result<Encoded> {
        if let Some(encoded) = self
            .second_core
            .as_mut()
            .and_then(|core| core.take(self.read, compiled, &self.conventions))
        {
            return Ok(encoded);
        }
        let id = self.seed.nth(self.read);
        let (stage, problem) = loop {
            match compiled.encode(
                self.reader.get(&record),
                &Stamp::new(id, self.now),
                &self.conventions,
                &mut self.scratch,
            ) {
                Ok(encoded) => return Ok(encoded),
                Err((stage, problem)) if !problem.is_undecided() => break (stage, problem),
                Err(_) if self.conventions.needs_survey() => {
                    match self.survey(compiled, Some(&mut record)) {
                        Err(error) if !self.is_draining_pipe() => return Err(error),
                        _ => {}
                    }
                }
                Err((stage, problem)) if self.is_draining_pipe() => break (stage, problem),
                Err((_, problem)) => return Err(error!(Input, "{problem}").at_line(record.line)),
            }
        };
        if stage == Stage::Read {
            self.reader.check_syntax(&record)?;
        }
        let (text, layout) = self.reader.get(&record);
        let input = self.conventions.decided(settings);
        let shared = self
            .first_run
            .take()
            .filter(|known| known.input == input && known.layout == *layout);
        let first_run = shared.unwrap_or_else(|| {
            Arc::new(FirstRun {
                pipeline: compiled.pipeline.clone(),
                input,
                layout: layout.clone(),
                ..FirstRun::default()
            })
        });
        let payload = Payload::Record(text.to_vec(), Arc::clone(self.first_run.insert(first_run)));
        let source = Some(format!("{} line {}", self.name, record.line));
        let letter = DeadLetter::of_record(id, key, stage, &problem, payload);
        Ok(Encoded::Invalid(Box::new(DeadLetter { source, ..letter })))
    }

    /// After a stop, a record with two readings is a dead letter, so that those behind it still get their outcomes.
    fn is_draining_pipe(&self) -> bool {
        self.is_pipe && self.stopper.is_stopped()
    }

    /// After a stop, whether part of a record has left a pipe that may still give the rest.
    pub fn can_finish_record(&self) -> bool {
        self.is_pipe && !self.reader.is_cut() && self.reader.partial_record().is_some()
    }

    /// Makes a dead letter of the part of a record that has left a pipe, since it is nowhere else.
    pub fn give_up_record(&self, key: &str, pipeline: &str) -> Option<Encoded> {
        let (text, line) = self.reader.partial_record().filter(|_| self.is_pipe)?;
        let reason = "the run was stopped before the rest of this record arrived".to_owned();
        let first_run = FirstRun {
            pipeline: pipeline.to_owned(),
            layout: Layout::Unfaithful(reason.clone()),
            ..FirstRun::default()
        };
        let payload = Payload::Record(text.to_vec(), Arc::new(first_run));
        let letter = DeadLetter::new(self.seed.nth(self.read), key, Stage::Read, reason, payload);
        Some(Encoded::Invalid(Box::new(DeadLetter {
            source: Some(format!("{} line {line}", self.name)),
            ..letter
        })))
    }

    /// Encodes the input's first records, from `current` on, only to see how they write dates and
    /// numbers. It is an error if that leaves one of them with two readings.
    pub fn survey(&mut self, compiled: &Compiled, mut current: Option<&mut Record>) -> Result<()> {
        self.conventions.begin_survey(Guess::First);
        let has_doubts = self.look_ahead(compiled, current.as_deref_mut())?.is_some()
            || self.conventions.has_doubts();
        if has_doubts {
            // A wrong guess can make a record fail before the field that holds the proof.
            self.conventions.begin_survey(Guess::Second);
            self.look_ahead(compiled, current.as_deref_mut())?;
        }
        self.conventions.end_survey();
        let undecided = if has_doubts {
            self.look_ahead(compiled, current)?
        } else {
            None
        };
        undecided.map_or(Ok(()), Err)
    }

    /// Returns the error of the first record that has two readings.
    fn look_ahead(
        &mut self,
        compiled: &Compiled,
        current: Option<&mut Record>,
    ) -> Result<Option<Error>> {
        let (mark, mut undecided) = (self.reader.mark(current.as_deref()), None);
        let mut try_record = |reader: &Reader, record: &Record| {
            let stamp = Stamp::new(MessageId::NIL, self.now);
            let tried = compiled.encode(
                reader.get(record),
                &stamp,
                &self.conventions,
                &mut self.scratch,
            );
            if let Err((_, problem)) = tried
                && problem.is_undecided()
            {
                undecided.get_or_insert_with(|| error!(Input, "{problem}").at_line(record.line));
            }
        };
        if let Some(record) = &current {
            try_record(&self.reader, record);
        }
        let mut seen = self.read + u64::from(current.is_some());
        while seen < limits::SURVEY_RECORDS as u64 && !self.reader.is_far_from_mark() {
            match self.reader.next() {
                Ok(Step::Record(record)) => {
                    seen += 1;
                    try_record(&self.reader, &record);
                }
                Ok(Step::Hungry) if self.reader.is_cut() => break,
                Ok(Step::Hungry) => self.reader.fill()?,
                // A syntax error is met again, in its turn.
                Ok(Step::End) | Err(_) => break,
            }
        }
        self.reader.rewind(mark, current);
        Ok(undecided)
    }
}
