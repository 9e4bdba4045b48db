//! Reads inputs and encodes their records, a batch at a time.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::encoded::Encoded;
use super::grouped_input::{Parking, RowRead};
use super::groups::SeenGroups;
use super::open_input::OpenInput;
use super::resolve::Resolver;
use super::source::Source;
use super::target::Target;
use crate::error::{Error, Result, error};
use crate::input::{Record, Step, Stopper};
use crate::limits;
use crate::model::outcome::Skip;
use crate::value::Moment;

const BATCH_RECORDS: usize = 250;
const BATCH_BYTES: usize = limits::MIB;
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

/// The records of some inputs. Iterating blocks while it reads, and ends after the first error.
pub struct Batches {
    resolver: Arc<Resolver>,
    runtime: Handle,
    key: String,
    target: Target,
    waiting: VecDeque<Source>,
    /// The input that is being read.
    current: Option<OpenInput>,
    inputs_opened: usize,
    /// The bytes of the inputs that have ended.
    bytes_before: u64,
    /// An error that is given after the batch that it cut short.
    pending_error: Option<Error>,
    stopper: Stopper,
    /// Whether it was stopped before the end of its inputs.
    was_cut_short: bool,
    seen_groups: SeenGroups,
    parking: Parking,
    /// Whether its caller takes every batch before it sends any, and answers with each outcome. It
    /// then needs no check in advance, and no input is taken for the wrong file.
    pub(crate) is_one_call: bool,
    /// A batch ends with the record that brings it to this many results.
    pub(crate) most_records: usize,
    /// This is false for a publisher, which needs the second core for sending.
    pub(super) may_use_second_core: bool,
}

impl Batches {
    pub(crate) fn new(
        resolver: &Arc<Resolver>,
        key: &str,
        target: Target,
        sources: Vec<Source>,
    ) -> Batches {
        Batches {
            resolver: Arc::clone(resolver),
            runtime: Handle::current(),
            key: key.to_owned(),
            target,
            waiting: sources.into(),
            current: None,
            inputs_opened: 0,
            bytes_before: 0,
            pending_error: None,
            stopper: Stopper::default(),
            was_cut_short: false,
            seen_groups: SeenGroups::default(),
            parking: Parking::default(),
            is_one_call: false,
            most_records: BATCH_RECORDS,
            may_use_second_core: false,
        }
    }

    /// Why every record will be skipped, when the config is the reason.
    pub fn skipping(&self) -> Option<&Skip> {
        self.target.skip()
    }

    /// Whether each record gives exactly one result, as it does with no `each`, `group_by` or
    /// `route`.
    pub fn is_one_to_one(&self) -> bool {
        !self.target.fans_out() && self.target.grouping().is_none()
    }

    #[cfg(feature = "server")]
    pub(crate) fn is_grouped(&self) -> bool {
        self.target.grouping().is_some()
    }

    /// The version of the subject that the records are encoded as, unless they will be skipped or
    /// routed.
    pub fn version(&self) -> Option<u32> {
        Some(self.target.compiled()?.registered.version())
    }

    /// A handle that makes iterating end early. A file then ends at once, and a pipe ends after the
    /// last record that has left it.
    pub(crate) fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// A handle on the rows of a group that is open while a pipe is waited for.
    pub(crate) fn parking(&self) -> Parking {
        self.parking.clone()
    }

    pub(crate) fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if let Some(error) = self.pending_error.take() {
            return Err(error);
        }
        if self.inputs_opened == 0 && !self.is_one_call && !self.stopper.is_stopped() {
            self.check_files()?;
        }
        if self.must_stop_now() {
            self.was_cut_short = true;
        }
        if self.was_cut_short {
            return Ok(None);
        }
        // An input that is under way may have an open group, which an error must not drop.
        if self.current.is_none() {
            self.refresh_target()?;
        }
        let Some(mut input) = self.take_input()? else {
            return Ok(None);
        };
        let batch = self.read_batch(&mut input);
        if batch.ends_input {
            self.bytes_before = batch.bytes_read;
        } else {
            self.current = Some(input);
        }
        Ok(Some(batch))
    }

    /// A run that groups rows keeps the builder that it began with, so that no group is split.
    fn refresh_target(&mut self) -> Result<()> {
        if let Some(answer) = self.resolver.current(&self.key, &self.runtime) {
            let latest = answer?;
            if self.target.grouping().is_none() && latest.grouping().is_none() {
                self.target = latest;
            }
        }
        Ok(())
    }

    /// Whether a stop leaves something unread. A pipe is first drained of what has left it.
    fn must_stop_now(&self) -> bool {
        if !self.stopper.is_stopped() {
            return false;
        }
        match &self.current {
            Some(input) => !input.is_pipe,
            None => !self.waiting.is_empty(),
        }
    }

    /// Finds a bad header, or a group's value that comes back, before anything is sent.
    fn check_files(&mut self) -> Result<()> {
        let grouping = self.target.grouping().cloned();
        let mut seen = SeenGroups::default();
        // The first file's header is checked when it is opened to be read.
        let first = usize::from(grouping.is_none());
        for number in first..self.waiting.len() {
            let Some(twin) = self.waiting[number].input.twin()? else {
                continue;
            };
            let mut file = self.open(twin.into())?;
            if let Some(compiled) = &grouping {
                let checked = file.check_groups(&self.target, compiled, &mut seen);
                checked.map_err(|cause| cause.in_input(&file.name))?;
            }
        }
        Ok(())
    }

    /// The input that is being read, or else the next one.
    fn take_input(&mut self) -> Result<Option<OpenInput>> {
        if let Some(input) = self.current.take() {
            return Ok(Some(input));
        }
        let Some(source) = self.waiting.pop_front() else {
            return Ok(None);
        };
        let number = self.inputs_opened;
        self.inputs_opened += 1;
        let mut input = self.open(source.verified()?)?;
        input.number = number;
        Ok(Some(input))
    }

    fn open(&self, source: Source) -> Result<OpenInput> {
        let settings = &self.resolver.config.input;
        OpenInput::open(source, &self.target, settings, &self.stopper, &self.parking)
    }

    /// An error is kept for the next call, so that the records before it are not lost.
    fn read_batch(&mut self, input: &mut OpenInput) -> Batch {
        // Many inputs have a record or two, so the first batch starts small.
        let capacity = self.most_records.min(input.position as usize + 4);
        let mut batch = Batch {
            input: input.number,
            records: Vec::with_capacity(capacity),
            positions: Vec::with_capacity(capacity),
            ..Batch::default()
        };
        let filled = self.refresh_target().and_then(|()| {
            let filled = self.fill(input, &mut batch);
            filled.map_err(|cause| cause.in_input(&input.name))
        });
        if let Err(cause) = filled {
            self.pending_error = Some(cause);
            if input.is_pipe {
                input
                    .take_open_rows(&self.target)
                    .give_up(&mut batch.records);
            }
        }
        batch.positions.resize(batch.records.len(), input.position);
        batch.bytes_read = self.bytes_before + input.reader.bytes_read();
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
        batch
    }

    fn fill(&mut self, input: &mut OpenInput, batch: &mut Batch) -> Result<()> {
        input.begin_batch();
        let began = Moment::now_micros();
        while batch.records.len() < self.most_records && batch.size < BATCH_BYTES {
            match input.reader.next()? {
                Step::Record(record) => {
                    if self.target.grouping().is_some() {
                        self.add_row(input, record, began, batch)?;
                    } else if input.position >= input.already_settled {
                        self.add_record(input, record, began, batch)?;
                    }
                    input.position += 1;
                    self.refuse_wrong_file(input)?;
                }
                // The records that are ready go out before any wait for more.
                Step::Hungry if !batch.records.is_empty() => break,
                Step::Hungry if self.stopper.is_stopped() && !input.can_finish_record() => {
                    self.was_cut_short = true;
                    if input.is_pipe {
                        input.give_up_rest(&self.target, &mut batch.records);
                        input.reader.check_rest_is_readable()?;
                    }
                    break;
                }
                Step::Hungry => {
                    input.fill_buffer(&self.target)?;
                    if self.may_use_second_core
                        && let Some(compiled) = self.target.compiled()
                    {
                        input.share_with_second_core(compiled);
                    }
                }
                // A writer that was stopped between two rows leaves no sign of it in the pipe.
                Step::End if input.has_open_rows_of_pipe() && self.stopper.stops_soon() => {
                    input.give_up_rest(&self.target, &mut batch.records);
                    self.was_cut_short = true;
                    break;
                }
                Step::End => {
                    input.ended = input.grouper.finish();
                    self.add_ended_group(input, began, batch)?;
                    batch.ends_input = true;
                    break;
                }
            }
        }
        Ok(())
    }

    /// `began` is when the batch was begun, in microseconds since 1970.
    #[inline]
    fn add_record(
        &self,
        input: &mut OpenInput,
        record: Record,
        began: i64,
        batch: &mut Batch,
    ) -> Result<()> {
        let may_be_blank_row = input.reader.may_be_blank_row(&record);
        let start = batch.records.len();
        match &self.target {
            Target::Skip(skip) => batch.records.push(Encoded::Skipped(skip.clone())),
            target => input.encode(target, record, &mut batch.records)?,
        }
        if may_be_blank_row && batch.records[start..].iter().all(is_invalid) {
            batch.records.truncate(start);
            batch.lines_passed_over += 1;
            return Ok(());
        }
        take_in(input, batch, input.position, began);
        Ok(())
    }

    /// Every row is grouped again on a resume, so that the groups are those of the first run.
    fn add_row(
        &mut self,
        input: &mut OpenInput,
        record: Record,
        began: i64,
        batch: &mut Batch,
    ) -> Result<()> {
        let Some(compiled) = self.target.grouping() else {
            return Ok(());
        };
        let is_allowed =
            match input.add_row(&self.target, compiled, record, &mut self.seen_groups)? {
                RowRead::Blank => {
                    batch.lines_passed_over += 1;
                    return Ok(());
                }
                RowRead::Added(is_allowed) => is_allowed,
            };
        self.add_ended_group(input, began, batch)?;
        is_allowed
    }

    fn add_ended_group(&self, input: &mut OpenInput, began: i64, batch: &mut Batch) -> Result<()> {
        let position = input.first_open_position();
        input.encode_ended(&self.target, &mut batch.records)?;
        take_in(input, batch, position, began);
        Ok(())
    }

    fn refuse_wrong_file(&self, input: &OpenInput) -> Result<()> {
        if !self.is_one_call && input.opening_failures == Some(WRONG_FILE_FAILURES) {
            return Err(error!(
                Input,
                "its first {WRONG_FILE_FAILURES} records all failed, \
                 so it seems to be the wrong file for {}",
                self.key
            ));
        }
        Ok(())
    }
}

/// Accounts for the results that the record at `position` has just added to the batch.
#[inline]
fn take_in(input: &mut OpenInput, batch: &mut Batch, position: u64, began: i64) {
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
            message.time = began;
        }
        batch.size += part.size();
        batch.positions.push(position);
    }
}

fn is_invalid(part: &Encoded) -> bool {
    matches!(part, Encoded::Invalid(_))
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let next = self.next_batch();
        if next.is_err() {
            self.current = None;
            self.waiting.clear();
        }
        next.transpose()
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches")
            .field("key", &self.key)
            .field("inputs_opened", &self.inputs_opened)
            .field("inputs_waiting", &self.waiting.len())
            .finish_non_exhaustive()
    }
}
