//! One input while it is read: the encoding of each record, and the survey of its conventions.
//!
//! A value such as `03/04/2026` or `1,500` has two readings. The survey looks ahead through the
//! input's first records for others that prove which one is meant.

use std::sync::Arc;

use super::compiled::{Compiled, Failure, Scratch};
use super::encoded::Encoded;
use super::second_core::{JobSettings, SecondCore};
use super::source::Source;
use crate::error::{Error, Result, error};
use crate::input::{Columns, Layout, Reader, Record, Step, Stopper};
use crate::limits;
use crate::model::dead_letter::{DeadLetter, FirstRun, Payload, Stage};
use crate::support::message_id::MessageId;
use crate::template::Stamp;
use crate::value::{Conventions, Guess, InputSettings, Moment};

/// A second core saves a quarter of the time and costs a quarter more CPU, so it is used only for a
/// file that takes long enough to be waited for.
const LARGE_FILE_BYTES: u64 = 256 * limits::MIB as u64;

pub(super) struct OpenInput {
    pub name: String,
    pub reader: Reader,
    pub conventions: Conventions,
    /// The position of the next record, from 0.
    pub position: u64,
    /// How many of its first records an earlier run has settled.
    pub already_settled: u64,
    /// How many records have failed, for as long as all of them have.
    pub opening_failures: Option<u64>,
    /// Whether `now` comes from a checkpoint, and so stays the same for the whole input.
    pub is_now_fixed: bool,
    pub is_pipe: bool,
    /// `@now`. The records of a batch share it, as do those that two cores encode side by side.
    now: i64,
    /// Each record's message id is drawn from this and its position.
    seed: MessageId,
    scratch: Scratch,
    /// How the last dead record was read, which the next can usually share.
    first_run: Option<Arc<FirstRun>>,
    stopper: Stopper,
    /// Whether it is large enough for a second core, and none has been tried yet.
    wants_second_core: bool,
    second_core: Option<SecondCore>,
}

impl OpenInput {
    /// There is no `compiled` if the records will be skipped.
    pub fn open(
        source: Source,
        compiled: Option<&Compiled>,
        settings: &InputSettings,
        stopper: &Stopper,
    ) -> Result<OpenInput> {
        let name = source.input.name.clone();
        let seed = source.input.seed;
        let size = source.input.size();
        let columns = match compiled {
            Some(compiled) => &compiled.record_keys.columns,
            None => &Columns::default(),
        };
        let reader = Reader::open(source.input, settings, columns, stopper)
            .map_err(|cause| cause.in_input(&name))?;
        let mut input = OpenInput {
            name,
            conventions: Conventions::new(settings, reader.layout().lean())?,
            reader,
            position: 0,
            already_settled: source.skip,
            opening_failures: if source.skip == 0 { Some(0) } else { None },
            is_now_fixed: source.now.is_some(),
            is_pipe: size.is_none(),
            now: source.now.unwrap_or_else(Moment::now_micros),
            seed,
            scratch: Scratch::default(),
            first_run: None,
            stopper: stopper.clone(),
            wants_second_core: size.is_some_and(|size| size >= LARGE_FILE_BYTES),
            second_core: None,
        };
        // A file is surveyed before any of it is sent. A pipe flows until a value needs the survey.
        if let Some(compiled) = compiled
            && !input.is_pipe
        {
            input
                .survey(compiled, None)
                .map_err(|cause| cause.in_input(&input.name))?;
        }
        Ok(input)
    }

    /// With a second core, `@now` changes only when the buffer is filled, since the records in the
    /// buffer may already have been encoded.
    pub fn begin_batch(&mut self) {
        if self.second_core.is_none() {
            self.refresh_now();
        }
    }

    /// Waits for more of the input.
    pub fn fill_buffer(&mut self) -> Result<()> {
        self.reader.fill()?;
        self.refresh_now();
        Ok(())
    }

    fn refresh_now(&mut self) {
        if !self.is_now_fixed {
            self.now = Moment::now_micros();
        }
    }

    /// If the input is large, gives a second core its half of what was just read.
    pub fn share_with_second_core(&mut self, compiled: &Arc<Compiled>) {
        if self.wants_second_core && !self.conventions.needs_survey() {
            self.second_core = SecondCore::start();
        }
        self.wants_second_core = false;
        if let Some(second_core) = &mut self.second_core {
            let settings = JobSettings {
                compiled: Arc::clone(compiled),
                conventions: self.conventions.clone(),
                seed: self.seed,
                now: self.now,
            };
            second_core.send_later_half(&mut self.reader, self.position, settings);
        }
    }

    /// Encodes the record at `position`. A bad record gives a dead letter. It is an error only if
    /// the input cannot be read any further, as when a value has two readings.
    #[inline]
    pub fn encode(
        &mut self,
        compiled: &Arc<Compiled>,
        mut record: Record,
        key: &str,
        settings: &InputSettings,
    ) -> Result<Encoded> {
        if let Some(second_core) = &mut self.second_core
            && let Some(encoded) =
                second_core.take_result(self.position, compiled, &self.conventions)
        {
            return Ok(encoded);
        }
        let id = self.seed.nth(self.position);
        let failure = loop {
            match self.try_encode(compiled, &record, id) {
                Ok(encoded) => return Ok(encoded),
                Err(failure)
                    if failure.problem.is_undecided() && self.conventions.needs_survey() =>
                {
                    let surveyed = self.survey(compiled, Some(&mut record));
                    if !self.is_draining_pipe() {
                        surveyed?;
                    }
                }
                Err(failure) => break failure,
            }
        };
        if failure.problem.is_undecided() && !self.is_draining_pipe() {
            return Err(undecided_error(&failure, &record));
        }
        if failure.stage == Stage::Read {
            self.reader.check_syntax(&record)?;
        }
        let payload = self.payload(&record, &compiled.pipeline, settings);
        let letter = DeadLetter::of_record(id, key, failure.stage, &failure.problem, payload);
        Ok(self.invalid(letter, record.line))
    }

    #[inline]
    fn try_encode(
        &mut self,
        compiled: &Compiled,
        record: &Record,
        id: MessageId,
    ) -> Result<Encoded, Failure> {
        let (text, layout) = self.reader.get(record);
        let stamp = Stamp::new(id, self.now);
        compiled.encode(text, layout, &stamp, &self.conventions, &mut self.scratch)
    }

    /// A dead record's text, with what a retry needs in order to read it in the same way.
    fn payload(&mut self, record: &Record, pipeline: &str, settings: &InputSettings) -> Payload {
        let (text, layout) = self.reader.get(record);
        let input = self.conventions.decided(settings);
        let first_run = match &self.first_run {
            Some(last) if last.input == input && last.layout == *layout => Arc::clone(last),
            _ => Arc::new(FirstRun {
                pipeline: pipeline.to_owned(),
                input,
                layout: layout.clone(),
                ..FirstRun::default()
            }),
        };
        self.first_run = Some(Arc::clone(&first_run));
        Payload::Record(text.to_vec(), first_run)
    }

    fn invalid(&self, mut letter: DeadLetter, line: u64) -> Encoded {
        letter.source = Some(format!("{} line {line}", self.name));
        Encoded::Invalid(Box::new(letter))
    }

    /// After a stop, the records that have left a pipe must all get outcomes. So one with two
    /// readings is then a dead letter, and does not end the run.
    fn is_draining_pipe(&self) -> bool {
        self.is_pipe && self.stopper.is_stopped()
    }

    /// After a stop, whether part of a record has left a pipe that may still give the rest.
    pub fn can_finish_record(&self) -> bool {
        self.is_pipe && !self.reader.is_cut() && self.reader.partial_record().is_some()
    }

    /// Makes a dead letter of the part of a record that has left a pipe, since it is nowhere else.
    pub fn give_up_record(&self, key: &str, pipeline: &str) -> Option<Encoded> {
        if !self.is_pipe {
            return None;
        }
        let (text, line) = self.reader.partial_record()?;
        let reason = "the run was stopped before the rest of this record arrived".to_owned();
        let first_run = FirstRun {
            pipeline: pipeline.to_owned(),
            layout: Layout::Unfaithful(reason.clone()),
            ..FirstRun::default()
        };
        let payload = Payload::Record(text.to_vec(), Arc::new(first_run));
        let id = self.seed.nth(self.position);
        let letter = DeadLetter::new(id, key, Stage::Read, reason, payload);
        Some(self.invalid(letter, line))
    }

    /// Encodes the input's first records, from `current` on, only to see how they write dates and
    /// numbers. It is an error if one of them still has two readings after that.
    fn survey(&mut self, compiled: &Compiled, mut current: Option<&mut Record>) -> Result<()> {
        self.conventions.begin_survey(Guess::First);
        let undecided = self.look_ahead(compiled, current.as_deref_mut())?;
        if undecided.is_none() && !self.conventions.has_doubts() {
            self.conventions.end_survey();
            return Ok(());
        }
        // A wrong guess can make a record fail before the field that holds the proof.
        self.conventions.begin_survey(Guess::Second);
        self.look_ahead(compiled, current.as_deref_mut())?;
        self.conventions.end_survey();
        match self.look_ahead(compiled, current)? {
            Some(undecided) => Err(undecided),
            None => Ok(()),
        }
    }

    /// Encodes the records of the survey and goes back to where it began. It returns the error of
    /// the first record that has two readings.
    fn look_ahead(
        &mut self,
        compiled: &Compiled,
        current: Option<&mut Record>,
    ) -> Result<Option<Error>> {
        let mark = self.reader.mark(current.as_deref());
        let mut undecided = None;
        let mut position = self.position;
        if let Some(record) = &current {
            self.survey_record(compiled, record, &mut undecided);
            position += 1;
        }
        while position < limits::SURVEY_RECORDS as u64 && !self.reader.is_far_from_mark() {
            match self.reader.next() {
                Ok(Step::Record(record)) => {
                    self.survey_record(compiled, &record, &mut undecided);
                    position += 1;
                }
                Ok(Step::Hungry) if self.reader.is_cut() => break,
                Ok(Step::Hungry) => self.reader.fill()?,
                // A syntax error is met again when its turn comes.
                Ok(Step::End) | Err(_) => break,
            }
        }
        self.reader.rewind(mark, current);
        Ok(undecided)
    }

    fn survey_record(
        &mut self,
        compiled: &Compiled,
        record: &Record,
        first_undecided: &mut Option<Error>,
    ) {
        if let Err(failure) = self.try_encode(compiled, record, MessageId::NIL)
            && failure.problem.is_undecided()
            && first_undecided.is_none()
        {
            *first_undecided = Some(undecided_error(&failure, record));
        }
    }
}

fn undecided_error(failure: &Failure, record: &Record) -> Error {
    error!(Input, "{}", failure.problem).at_line(record.line)
}
