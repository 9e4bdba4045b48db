//! Reads an input whose rows are gathered into groups. `groups.rs` has the rules.

use std::sync::{Arc, Mutex, PoisonError};

use super::compiled::{Compiled, Failure};
use super::encoded::Encoded;
use super::filling::Batch;
use super::groups::{Group, Grouper, Row, SeenGroups};
use super::open_input::{OpenInput, Undecided, set_source};
use super::parts::{CUT, RecordText};
use super::shape::GroupValue;
use super::target::Target;
use crate::error::Result;
use crate::input::{Layout, Record, Step};
use crate::model::dead_letter::Stage;
use crate::model::part::Part;
use crate::support::message_id::MessageId;
use crate::value::{Conventions, InputSettings, Problem};

/// What a row turned out to be.
pub(super) enum RowRead {
    /// Someone added an empty row, and it belongs to no group.
    Blank,
    /// It was added. The error is that its group's value has come back.
    Added(Result<()>),
}

impl OpenInput {
    /// Adds the row at `position` to its group. If that ends another group, `ended` is set.
    pub fn add_row(
        &mut self,
        target: &Target,
        compiled: &Compiled,
        mut record: Record,
        seen: &mut SeenGroups,
    ) -> Result<RowRead> {
        let mut value = self.group_value(compiled, &record);
        while let Err(failure) = &value
            && failure.problem.is_undecided()
        {
            let line = record.line;
            match self.decide(target, &failure.problem, line, Some(&mut record))? {
                Undecided::TryAgain => value = self.group_value(compiled, &record),
                Undecided::Dead => break,
            }
        }
        let mut is_allowed = Ok(());
        match &value {
            Ok(value) if self.grouper.is_new(value) => {
                is_allowed = seen
                    .begin(value)
                    .map_err(|cause| cause.at_line(record.line));
            }
            Ok(_) => {}
            Err(_) if self.reader.may_be_blank_row(&record) => return Ok(RowRead::Blank),
            Err(failure) if failure.stage == Stage::Read => self.reader.check_syntax(&record)?,
            Err(_) => {}
        }
        let (text, layout) = self.reader.get(&record);
        let row = Row {
            text,
            layout,
            position: self.position,
            line: record.line,
        };
        self.ended = self.grouper.add(row, value);
        Ok(RowRead::Added(is_allowed))
    }

    pub(super) fn group_value(
        &mut self,
        compiled: &Compiled,
        record: &Record,
    ) -> Result<GroupValue, Failure> {
        let (text, layout) = self.reader.get(record);
        compiled.group_value(text, layout, &self.conventions, &mut self.scratch)
    }

    /// Appends the result of the group that has ended, unless an earlier run has settled it. It is
    /// an error if one of its values has two readings.
    pub fn encode_ended(&mut self, target: &Target, out: &mut Vec<Encoded>) -> Result<()> {
        let start = out.len();
        while let Some(group) = self.ended.take() {
            if group.end <= self.already_settled {
                break;
            }
            let undecided = self.try_encode_group(target, &group, out);
            set_source(&mut out[start..], || {
                format!("{} {}", self.name, group.lines())
            });
            let Some(problem) = undecided else { break };
            let line = group.first_line();
            self.ended = Some(group);
            match self.decide(target, &problem, line, None) {
                Ok(Undecided::TryAgain) => out.truncate(start),
                Ok(Undecided::Dead) => self.ended = None,
                Err(cause) => {
                    // The rows that have left a pipe are nowhere else, so their letter stands.
                    if !self.is_pipe {
                        out.truncate(start);
                    }
                    return Err(cause);
                }
            }
        }
        Ok(())
    }

    pub(super) fn try_encode_group(
        &mut self,
        target: &Target,
        group: &Group,
        out: &mut Vec<Encoded>,
    ) -> Option<Problem> {
        let rows = RecordText {
            text: &[],
            layout: self.reader.layout(),
            id: self.seed.nth(group.position),
            now: self.now,
            part: &Part::default(),
            conventions: &self.conventions,
            settings: &self.settings,
        };
        group.encode(rows, target, &mut self.scratch, out)
    }

    /// Reads all the rows, only to find a group whose value comes back. It ends early after a stop.
    pub fn check_groups(
        &mut self,
        target: &Target,
        compiled: &Compiled,
        seen: &mut SeenGroups,
    ) -> Result<()> {
        loop {
            match self.reader.next()? {
                Step::Record(record) => {
                    if let RowRead::Added(is_allowed) =
                        self.add_row(target, compiled, record, seen)?
                    {
                        is_allowed?;
                    }
                    self.position += 1;
                }
                Step::Hungry if self.stopper.is_stopped() => return Ok(()),
                Step::Hungry => self.reader.fill()?,
                Step::End => return Ok(()),
            }
        }
    }

    pub fn has_open_rows_of_pipe(&self) -> bool {
        self.is_pipe && self.grouper.first_open_position().is_some()
    }

    /// Takes the rows that have left a pipe and are in no ended group.
    pub fn take_open_rows(&mut self, target: &Target) -> OpenRows {
        OpenRows {
            grouper: std::mem::take(&mut self.grouper),
            target: target.clone(),
            input: self.number,
            name: self.name.clone(),
            seed: self.seed,
            layout: self.reader.layout().clone(),
            conventions: self.conventions.clone(),
            settings: self.settings.clone(),
        }
    }

    /// After a stop, adds the start of a row whose end will not come.
    pub fn add_partial_row(&mut self) {
        if let Some((text, line)) = self.reader.partial_record() {
            let row = Row {
                text,
                layout: self.reader.layout(),
                position: self.position,
                line,
            };
            self.grouper
                .add_stray(row, Failure::read(Problem::new(CUT)));
        }
    }

    /// Waits for more of a pipe. Meanwhile its open rows are where the run can reach them.
    pub(super) fn fill_with_rows_parked(&mut self, target: &Target) -> Result<()> {
        let rows = self.take_open_rows(target);
        self.parking.replace(Some(rows));
        let filled = self.reader.fill();
        if let Some(rows) = self.parking.replace(None) {
            self.grouper = rows.grouper;
        }
        filled
    }
}

/// The rows of a group that has not ended, with all that their dead letter needs.
pub(super) struct OpenRows {
    grouper: Grouper,
    target: Target,
    /// The position of their input among the inputs.
    input: usize,
    name: String,
    seed: MessageId,
    layout: Layout,
    conventions: Conventions,
    settings: InputSettings,
}

impl OpenRows {
    /// Appends their dead letter, if there are any.
    pub fn give_up(mut self, out: &mut Vec<Encoded>) {
        let Some(group) = self.grouper.finish() else {
            return;
        };
        let rows = RecordText {
            text: &[],
            layout: &self.layout,
            id: self.seed.nth(group.position),
            now: 0,
            part: &Part::default(),
            conventions: &self.conventions,
            settings: &self.settings,
        };
        let start = out.len();
        group.give_up(rows, &self.target, out);
        set_source(&mut out[start..], || {
            format!("{} {}", self.name, group.lines())
        });
    }
}

/// Holds a pipe's open rows while its reader waits. An application's own `Read` may never return,
/// and a run that gives up on it must still store the rows that it had taken.
#[derive(Clone, Default)]
pub(crate) struct Parking(Arc<Mutex<Option<OpenRows>>>);

impl Parking {
    fn replace(&self, rows: Option<OpenRows>) -> Option<OpenRows> {
        let mut parked = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *parked, rows)
    }

    /// The dead letter of the rows that are parked, if any are.
    pub fn give_up(&self) -> Option<Batch> {
        let rows = self.replace(None)?;
        let mut batch = Batch {
            input: rows.input,
            positions: vec![rows.grouper.first_open_position()?],
            ..Batch::default()
        };
        rows.give_up(&mut batch.records);
        Some(batch)
    }
}
