//! Reads inputs and encodes their records, a batch at a time.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::encoded::Encoded;
use super::open_input::OpenInput;
use super::resolve::Resolver;
use super::source::Source;
use super::target::Target;
use crate::error::{Error, Result, error};
use crate::input::{Input, Record, Step, Stopper};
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
    /// What each record gave.
    pub records: Vec<Encoded>,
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
    /// The most records in one batch.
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
            most_records: BATCH_RECORDS,
            may_use_second_core: false,
        }
    }

    /// Why every record will be skipped, when the config is the reason.
    pub fn skipping(&self) -> Option<&Skip> {
        match &self.target {
            Target::Skip(skip) => Some(skip),
            Target::Ready(_) => None,
        }
    }

    /// The version of the subject that the records are encoded as, unless they will be skipped.
    pub fn version(&self) -> Option<u32> {
        Some(self.target.compiled()?.registered.version())
    }

    /// A handle that makes iterating end early. A file then ends at once, and a pipe ends after the
    /// last record that has left it.
    pub(crate) fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub(crate) fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        if let Some(error) = self.pending_error.take() {
            return Err(error);
        }
        if self.must_stop_now() {
            self.was_cut_short = true;
        }
        if self.was_cut_short {
            return Ok(None);
        }
        if self.inputs_opened == 0 {
            self.check_later_files()?;
        }
        if let Some(answer) = self.resolver.current(&self.key, &self.runtime) {
            self.target = answer?;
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

    /// Opens each file after the first, so that a bad header is found before anything is sent.
    fn check_later_files(&self) -> Result<()> {
        for source in self.waiting.iter().skip(1) {
            if let Some(path) = source.input.path() {
                self.open(Input::file(path)?.into())?;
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
        self.inputs_opened += 1;
        self.open(source.verified()?).map(Some)
    }

    fn open(&self, source: Source) -> Result<OpenInput> {
        let compiled = self.target.compiled().map(Arc::as_ref);
        OpenInput::open(source, compiled, &self.resolver.config.input, &self.stopper)
    }

    /// An error is kept for the next call, so that the records before it are not lost.
    fn read_batch(&mut self, input: &mut OpenInput) -> Batch {
        // Many inputs have a record or two, so the first batch starts small.
        let capacity = self.most_records.min(input.position as usize + 4);
        let mut batch = Batch {
            input: self.inputs_opened - 1,
            records: Vec::with_capacity(capacity),
            ..Batch::default()
        };
        if let Err(cause) = self.fill(input, &mut batch) {
            self.pending_error = Some(cause.in_input(&input.name));
        }
        batch.bytes_read = self.bytes_before + input.reader.position();
        batch.lines_passed_over += input.reader.take_passed_over();
        batch.zone_applied = input.conventions.zone_was_applied();
        // While every record has failed this may be the wrong file, and another run must find that
        // out again.
        let may_be_wrong_file = input.opening_failures.is_some() && !batch.ends_input;
        batch.through = if may_be_wrong_file { 0 } else { input.position };
        batch
    }

    fn fill(&mut self, input: &mut OpenInput, batch: &mut Batch) -> Result<()> {
        input.begin_batch();
        let began = Moment::now_micros();
        while batch.records.len() < self.most_records && batch.size < BATCH_BYTES {
            match input.reader.next()? {
                Step::Record(record) => {
                    if input.position >= input.already_settled {
                        self.add_record(input, record, began, batch)?;
                    }
                    input.position += 1;
                    self.refuse_wrong_file(input)?;
                }
                // The records that are ready go out before any wait for more.
                Step::Hungry if !batch.records.is_empty() => break,
                Step::Hungry if self.stopper.is_stopped() && !input.can_finish_record() => {
                    if let Some(compiled) = self.target.compiled() {
                        batch
                            .records
                            .extend(input.give_up_record(&self.key, &compiled.pipeline));
                    }
                    self.was_cut_short = true;
                    break;
                }
                Step::Hungry => {
                    input.fill_buffer()?;
                    if self.may_use_second_core
                        && let Some(compiled) = self.target.compiled()
                    {
                        input.share_with_second_core(compiled);
                    }
                }
                Step::End => {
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
        let mut encoded = match &self.target {
            Target::Skip(skip) => Encoded::Skipped(skip.clone()),
            Target::Ready(compiled) => {
                input.encode(compiled, record, &self.key, &self.resolver.config.input)?
            }
        };
        match &mut encoded {
            Encoded::Invalid(_) if may_be_blank_row => {
                batch.lines_passed_over += 1;
                return Ok(());
            }
            Encoded::Invalid(_) => {
                if let Some(count) = &mut input.opening_failures {
                    *count += 1;
                }
            }
            Encoded::Skipped(_) => input.opening_failures = None,
            Encoded::Message(message) => {
                input.opening_failures = None;
                // A message's own time is when it was encoded, however old its `@now` is.
                if input.is_now_fixed {
                    message.time = began;
                }
            }
        }
        batch.size += encoded.size();
        batch.records.push(encoded);
        Ok(())
    }

    fn refuse_wrong_file(&self, input: &OpenInput) -> Result<()> {
        if input.opening_failures == Some(WRONG_FILE_FAILURES) {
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
