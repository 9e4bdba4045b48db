//! One input while it is read: the encoding of each record, and the survey of its conventions.
//!
//! A value such as `03/04/2026` or `1,500` has two readings. The survey looks ahead through the
//! input's first records for others that prove which one is meant.

use super::compiled::Failure;
use super::encoded::Encoded;
use super::grouped_input::Parking;
use super::groups::{Group, Grouper, Row};
use super::parts::{RecordText, is_unreadable};
use super::scratch::Scratch;
use super::source::Source;
use super::target::Target;
use crate::error::{Error, Result, error};
use crate::input::{Columns, Layout, Reader, Record, Step, Stopper};
use crate::limits;
use crate::model::part::Part;
use crate::support::message_id::MessageId;
use crate::value::{Conventions, Guess, InputSettings, Moment, Problem};

pub(super) struct OpenInput {
    pub name: String,
    /// Its position among the inputs.
    pub number: usize,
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
    /// `@now`. The records of a batch share it, as do those of a piece.
    pub now: i64,
    /// When the batch or piece was begun, in microseconds since 1970.
    pub batch_began: i64,
    /// Each record's message id is drawn from this and its position.
    pub seed: MessageId,
    pub settings: InputSettings,
    pub scratch: Scratch,
    pub stopper: Stopper,
    /// Under `group_by`, the rows of the group that has not ended. Positions then count rows.
    pub grouper: Grouper,
    /// The group that has ended and has no result yet.
    pub ended: Option<Group>,
    pub parking: Parking,
}

/// What becomes of a record in which a value has two readings, if it does not end the run.
pub(super) enum Undecided {
    /// The input has now been surveyed.
    TryAgain,
    Dead,
}

impl OpenInput {
    pub fn open(
        source: Source,
        target: &Target,
        settings: &InputSettings,
        stopper: &Stopper,
        parking: &Parking,
    ) -> Result<OpenInput> {
        let name = source.input.name.clone();
        let seed = source.input.seed;
        let size = source.input.size();
        let columns = match target.columns() {
            Some(columns) => columns,
            None => &Columns::default(),
        };
        let reader = Reader::open(source.input, settings, columns, stopper)
            .map_err(|cause| cause.in_input(&name))?;
        let mut input = OpenInput {
            name,
            number: 0,
            conventions: Conventions::new(settings, reader.layout().lean())?,
            reader,
            position: 0,
            already_settled: source.skip,
            opening_failures: if source.skip == 0 { Some(0) } else { None },
            is_now_fixed: source.now.is_some(),
            is_pipe: size.is_none(),
            now: source.now.unwrap_or_else(Moment::now_micros),
            batch_began: 0,
            seed,
            settings: settings.clone(),
            scratch: Scratch::default(),
            stopper: stopper.clone(),
            grouper: Grouper::default(),
            ended: None,
            parking: parking.clone(),
        };
        // A file is surveyed before any of it is sent. A pipe flows until a value needs the survey.
        if target.skip().is_none() && !input.is_pipe {
            input
                .survey(target, None)
                .map_err(|cause| cause.in_input(&input.name))?;
        }
        Ok(input)
    }

    /// Whether its later records depend on those before them only through its conventions, so that
    /// they can be encoded in pieces. Once that is so, it stays so.
    ///
    /// A pipe is never read ahead, since all that leaves it must get an outcome.
    pub fn can_spread(&self, target: &Target) -> bool {
        !self.is_pipe
            && target.grouping().is_none()
            && self.position >= self.already_settled
            && self.opening_failures.is_none()
            && !self.conventions.needs_survey()
            && self.reader.can_split_off()
    }

    /// The same input at the same position, with its records taken from `reader`.
    pub fn with_reader(&self, reader: Reader) -> OpenInput {
        OpenInput {
            reader,
            name: self.name.clone(),
            conventions: self.conventions.clone(),
            settings: self.settings.clone(),
            scratch: Scratch::default(),
            stopper: self.stopper.clone(),
            grouper: Grouper::default(),
            ended: None,
            parking: self.parking.clone(),
            ..*self
        }
    }

    pub fn begin_batch(&mut self) {
        self.batch_began = Moment::now_micros();
        if !self.is_now_fixed {
            self.now = self.batch_began;
        }
    }

    /// Waits for more of the input.
    pub fn fill_buffer(&mut self, target: &Target) -> Result<()> {
        self.wait_for_more(target)?;
        self.begin_batch();
        Ok(())
    }

    fn wait_for_more(&mut self, target: &Target) -> Result<()> {
        if self.is_pipe && target.grouping().is_some() {
            self.fill_with_rows_parked(target)
        } else {
            self.reader.fill()
        }
    }

    /// The position of the first record or row that has no result yet.
    pub fn first_open_position(&self) -> u64 {
        match &self.ended {
            Some(group) => group.position,
            None => self.grouper.first_open_position().unwrap_or(self.position),
        }
    }

    /// Appends the parts of the record at `position`. A bad one is a dead letter. It is an error,
    /// with nothing appended, only if the input cannot be read any further, as when a value has two
    /// readings.
    #[inline]
    pub fn encode(
        &mut self,
        target: &Target,
        mut record: Record,
        out: &mut Vec<Encoded>,
    ) -> Result<()> {
        let start = out.len();
        let line = record.line;
        while let Some(problem) = self.try_encode(target, &record, out) {
            let parts = out.split_off(start);
            if let Undecided::Dead = self.decide(target, &problem, line, Some(&mut record))? {
                out.extend(parts);
                break;
            }
        }
        if is_unreadable(&out[start..])
            && let Err(cause) = self.reader.check_syntax(&record)
        {
            out.truncate(start);
            return Err(cause);
        }
        set_source(&mut out[start..], || format!("{} line {line}", self.name));
        Ok(())
    }

    /// Returns the problem of any value that has two readings.
    #[inline]
    fn try_encode(
        &mut self,
        target: &Target,
        record: &Record,
        out: &mut Vec<Encoded>,
    ) -> Option<Problem> {
        let (text, layout) = self.reader.get(record);
        let record = RecordText {
            text,
            layout,
            id: self.seed.nth(self.position),
            now: self.now,
            part: &Part::default(),
            conventions: &self.conventions,
            settings: &self.settings,
        };
        record.encode(target, &mut self.scratch, out)
    }

    /// Deals with a value that has two readings. It is an error if the survey has not settled it.
    #[cold]
    pub fn decide(
        &mut self,
        target: &Target,
        problem: &Problem,
        line: u64,
        current: Option<&mut Record>,
    ) -> Result<Undecided> {
        if self.conventions.needs_survey() {
            let surveyed = self.survey(target, current);
            if !self.is_draining_pipe() {
                surveyed?;
            }
            Ok(Undecided::TryAgain)
        } else if self.is_draining_pipe() {
            Ok(Undecided::Dead)
        } else {
            Err(undecided_error(problem, line))
        }
    }

    /// After a stop, the records that have left a pipe must all get outcomes. So one with two
    /// readings is then a dead letter, and does not end the run.
    fn is_draining_pipe(&self) -> bool {
        self.is_pipe && self.stopper.is_stopped()
    }

    /// After a stop, whether part of a record has left a pipe that may still give the rest.
    pub fn can_finish_record(&self) -> bool {
        self.is_pipe && self.reader.may_finish_record()
    }

    /// Appends a dead letter of what has left a pipe and is no whole record, since it is nowhere
    /// else.
    pub fn give_up_rest(&mut self, target: &Target, out: &mut Vec<Encoded>) {
        if target.skip().is_some() {
            return;
        }
        if target.grouping().is_some() {
            self.add_partial_row();
            return self.take_open_rows(target).give_up(out);
        }
        let Some((text, line)) = self.reader.partial_record() else {
            return;
        };
        let reason = "the run was stopped before the rest of this record arrived";
        let record = RecordText {
            text,
            layout: &Layout::Unfaithful(reason.to_owned()),
            id: self.seed.nth(self.position),
            now: self.now,
            part: &Part::default(),
            conventions: &self.conventions,
            settings: &self.settings,
        };
        let start = out.len();
        record.refuse(
            target,
            Failure::read(Problem::new(reason)),
            &self.scratch,
            out,
        );
        set_source(&mut out[start..], || format!("{} line {line}", self.name));
    }

    /// Encodes the input's first records, from `current` on, only to see how they write dates and
    /// numbers. It is an error if one of them still has two readings after that.
    fn survey(&mut self, target: &Target, mut current: Option<&mut Record>) -> Result<()> {
        self.conventions.begin_survey(Guess::First);
        let undecided = self.look_ahead(target, current.as_deref_mut())?;
        if undecided.is_none() && !self.conventions.has_doubts() {
            self.conventions.end_survey();
            return Ok(());
        }
        // A wrong guess can make a record fail before the field that holds the proof.
        self.conventions.begin_survey(Guess::Second);
        self.look_ahead(target, current.as_deref_mut())?;
        self.conventions.end_survey();
        match self.look_ahead(target, current)? {
            Some(undecided) => Err(undecided),
            None => Ok(()),
        }
    }

    /// Encodes the records of the survey and goes back to where it began. It returns the error of
    /// the first record that has two readings.
    fn look_ahead(
        &mut self,
        target: &Target,
        current: Option<&mut Record>,
    ) -> Result<Option<Error>> {
        let mark = self.reader.mark(current.as_deref());
        let mut survey = Survey {
            position: self.position,
            grouper: self.grouper.clone(),
            first_undecided: None,
        };
        self.survey_group(target, self.ended.clone(), &mut survey);
        if let Some(record) = &current {
            self.survey_record(target, record, &mut survey);
        }
        while survey.position < limits::SURVEY_RECORDS as u64 && !self.reader.is_far_from_mark() {
            match self.reader.next() {
                Ok(Step::Record(record)) => self.survey_record(target, &record, &mut survey),
                Ok(Step::Hungry) if self.reader.is_cut() => break,
                Ok(Step::Hungry) => self.wait_for_more(target)?,
                // A syntax error is met again when its turn comes.
                Ok(Step::End) | Err(_) => break,
            }
        }
        self.survey_group(target, survey.grouper.finish(), &mut survey);
        self.reader.rewind(mark, current);
        Ok(survey.first_undecided)
    }

    fn survey_record(&mut self, target: &Target, record: &Record, survey: &mut Survey) {
        let position = survey.position;
        survey.position += 1;
        let Some(compiled) = target.grouping() else {
            let undecided = self.try_encode(target, record, &mut Vec::new());
            return survey.note(undecided, record.line);
        };
        let value = self.group_value(compiled, record);
        let (text, layout) = self.reader.get(record);
        let row = Row {
            text,
            layout,
            position,
            line: record.line,
        };
        let ended = survey.grouper.add(row, value);
        self.survey_group(target, ended, survey);
    }

    fn survey_group(&mut self, target: &Target, group: Option<Group>, survey: &mut Survey) {
        if let Some(group) = group {
            let undecided = self.try_encode_group(target, &group, &mut Vec::new());
            survey.note(undecided, group.first_line());
        }
    }
}

/// One pass over an input's first records.
struct Survey {
    position: u64,
    grouper: Grouper,
    first_undecided: Option<Error>,
}

impl Survey {
    fn note(&mut self, undecided: Option<Problem>, line: u64) {
        if let Some(problem) = undecided
            && self.first_undecided.is_none()
        {
            self.first_undecided = Some(undecided_error(&problem, line));
        }
    }
}

fn undecided_error(problem: &Problem, line: u64) -> Error {
    error!(Input, "{problem}").at_line(line)
}

/// Tells the dead letters among some parts where they came from.
#[inline]
pub(super) fn set_source(parts: &mut [Encoded], source: impl Fn() -> String) {
    for part in parts {
        if let Encoded::Invalid(letter) = part {
            letter.source = Some(source());
        }
    }
}
