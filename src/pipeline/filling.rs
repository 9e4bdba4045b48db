//! Fills one batch with the results of an input's next records.

use super::encoded::Encoded;
use super::grouped_input::RowRead;
use super::groups::SeenGroups;
use super::open_input::OpenInput;
use super::target::Target;
use crate::error::{Error, Result, error};
use crate::input::{Record, Step};
use crate::limits;

pub(super) const BATCH_RECORDS: usize = 250;
pub(super) const BATCH_BYTES: usize = limits::MIB;
/// An input is taken for the wrong one if this many of its first records all fail.
const WRONG_FILE_FAILURES: u64 = 100;

/// Some records of one input, in order.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Batch {
    /// What each record gave. All the parts of one record are in one batch.
    pub records: Vec<Encoded>,
    /// For each of those, the position in its input of the record that gave it, from 0. For a group
    /// it is that of its first row.
    pub positions: Vec<u64>,
    /// How many bytes of all the inputs have been read.
    pub bytes_read: u64,
    /// Whether a time with no zone has been read in the zone of the settings.
    pub zone_applied: bool,
    /// How many of its lines held no record, such as titles, blank rows and repeats of the header.
    pub lines_passed_over: u64,
    /// The input's position among the inputs.
    pub(crate) input: usize,
    /// How many of the input's first records another run can skip once this batch is settled.
    pub(crate) through: u64,
    pub(crate) ends_input: bool,
    /// The bytes of memory that its records take.
    pub(crate) size: usize,
}

/// A batch, and what has cut it short, if anything has.
#[derive(Default)]
pub(super) struct Filled {
    /// Its `bytes_read` counts only its own input.
    pub batch: Batch,
    /// Why the input cannot be read any further. The batch has the records before that.
    pub error: Option<Error>,
    /// Whether a stop has left some of the input unread.
    pub was_stopped: bool,
}

pub(super) struct Filler<'a> {
    pub input: &'a mut OpenInput,
    pub target: &'a Target,
    pub seen_groups: &'a mut SeenGroups,
    /// The batch ends with the record that brings it to this many results, or this many bytes.
    pub most_records: usize,
    pub most_bytes: usize,
    /// The schema key, if an input whose first records all fail is to be refused.
    pub wrong_file_for: Option<&'a str>,
}

impl Filler<'_> {
    pub fn read_batch(mut self) -> Filled {
        // Many inputs have a record or two, so the first batch starts small.
        let capacity = self.most_records.min(self.input.position as usize + 4);
        let mut filled = Filled::default();
        filled.batch.records.reserve_exact(capacity);
        filled.batch.positions.reserve_exact(capacity);
        if let Err(cause) = self.fill(&mut filled) {
            filled.error = Some(cause.in_input(&self.input.name));
        }
        self.finish(filled)
    }

    /// The last batch of an input that must not be read any further.
    pub fn give_up(self, cause: Error) -> Filled {
        self.finish(Filled {
            error: Some(cause),
            ..Filled::default()
        })
    }

    fn finish(self, mut filled: Filled) -> Filled {
        let input = self.input;
        let batch = &mut filled.batch;
        if filled.error.is_some() && input.is_pipe {
            let open_rows = input.take_open_rows(self.target);
            open_rows.give_up(&mut batch.records);
        }
        batch.input = input.number;
        batch.positions.resize(batch.records.len(), input.position);
        batch.bytes_read = input.reader.bytes_read();
        batch.lines_passed_over += input.reader.take_passed_over();
        batch.zone_applied = input.conventions.zone_was_applied();
        // While every record has failed this may be the wrong file, and another run must find that
        // out again.
        let may_be_wrong_file = input.opening_failures.is_some() && !batch.ends_input;
        batch.through = if may_be_wrong_file {
            0
        } else {
            input.first_open_position()
        };
        filled
    }

    fn fill(&mut self, filled: &mut Filled) -> Result<()> {
        let batch = &mut filled.batch;
        let target = self.target;
        while batch.records.len() < self.most_records && batch.size < self.most_bytes {
            let input = &mut *self.input;
            match input.reader.next()? {
                Step::Record(record) => {
                    if target.grouping().is_some() {
                        self.add_row(record, batch)?;
                    } else if input.position >= input.already_settled {
                        self.add_record(record, batch)?;
                    }
                    self.input.position += 1;
                    self.refuse_wrong_file()?;
                }
                // The records that are ready go out before any wait for more.
                Step::Hungry if !batch.records.is_empty() => break,
                Step::Hungry if input.stopper.is_stopped() && !input.can_finish_record() => {
                    filled.was_stopped = true;
                    if input.is_pipe {
                        input.give_up_rest(target, &mut batch.records);
                        input.reader.check_rest_is_readable()?;
                    }
                    break;
                }
                Step::Hungry => input.fill_buffer(target)?,
                // A writer that was stopped between two rows leaves no sign of it in the pipe.
                Step::End if input.has_open_rows_of_pipe() && input.stopper.stops_soon() => {
                    input.give_up_rest(target, &mut batch.records);
                    filled.was_stopped = true;
                    break;
                }
                Step::End => {
                    input.ended = input.grouper.finish();
                    self.add_ended_group(batch)?;
                    batch.ends_input = true;
                    break;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn add_record(&mut self, record: Record, batch: &mut Batch) -> Result<()> {
        let input = &mut *self.input;
        let may_be_blank_row = input.reader.may_be_blank_row(&record);
        let start = batch.records.len();
        match self.target {
            Target::Skip(skip) => batch.records.push(Encoded::Skipped(skip.clone())),
            target => input.encode(target, record, &mut batch.records)?,
        }
        if may_be_blank_row && batch.records[start..].iter().all(is_invalid) {
            batch.records.truncate(start);
            batch.lines_passed_over += 1;
            return Ok(());
        }
        take_in(input, batch, input.position);
        Ok(())
    }

    /// Every row is grouped again on a resume, so that the groups are those of the first run.
    fn add_row(&mut self, record: Record, batch: &mut Batch) -> Result<()> {
        let target = self.target;
        let Some(compiled) = target.grouping() else {
            return Ok(());
        };
        let is_allowed = match self
            .input
            .add_row(target, compiled, record, self.seen_groups)?
        {
            RowRead::Blank => {
                batch.lines_passed_over += 1;
                return Ok(());
            }
            RowRead::Added(is_allowed) => is_allowed,
        };
        self.add_ended_group(batch)?;
        is_allowed
    }

    fn add_ended_group(&mut self, batch: &mut Batch) -> Result<()> {
        let position = self.input.first_open_position();
        self.input.encode_ended(self.target, &mut batch.records)?;
        take_in(self.input, batch, position);
        Ok(())
    }

    fn refuse_wrong_file(&self) -> Result<()> {
        if self.input.opening_failures == Some(WRONG_FILE_FAILURES)
            && let Some(key) = self.wrong_file_for
        {
            return Err(error!(
                Input,
                "its first {WRONG_FILE_FAILURES} records all failed, \
                 so it seems to be the wrong file for {key}"
            ));
        }
        Ok(())
    }
}

/// Accounts for the results that the record at `position` has just added to the batch.
#[inline]
fn take_in(input: &mut OpenInput, batch: &mut Batch, position: u64) {
    let parts = &mut batch.records[batch.positions.len()..];
    if let Some(count) = &mut input.opening_failures
        && !parts.is_empty()
    {
        *count += 1;
    }
    for part in parts {
        if !is_invalid(part) {
            input.opening_failures = None;
        }
        // A message's own time is when it was encoded, however old its `@now` is.
        if let Encoded::Message(message) = part
            && input.is_now_fixed
        {
            message.time = input.batch_began;
        }
        batch.size += part.size();
        batch.positions.push(position);
    }
}

fn is_invalid(part: &Encoded) -> bool {
    matches!(part, Encoded::Invalid(_))
}
