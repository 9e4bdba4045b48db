//! Reads inputs and encodes their records, a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::open_input::Open;
use super::{Encoded, Resolver, Scratch, Target};
use crate::error::{Error, Result, error};
use crate::input::snapshot::Snapshot;
use crate::input::{Columns, Input, Reader, Step, Stopper};
use crate::limits;
use crate::model::outcome::Skip;
use crate::value::{Conventions, Moment};

const BATCH_RECORDS: usize = 250;
const BATCH_BYTES: usize = limits::MIB;
/// A second core saves a quarter of the time and costs a quarter more CPU, so it is for files that
/// take long enough to be waited for.
const LARGE_FILE: u64 = 256 * limits::MIB as u64;
/// An input whose first records all fail, and are this many, is the wrong one.
const WRONG_FILE: u64 = 100;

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
    /// How many of its first records another run can pass over once this batch is settled.
    pub(crate) through: u64,
    pub(crate) ends_input: bool,
    pub(crate) size: usize,
}

/// An input, and how to start on it.
pub(crate) struct Source {
    pub input: Input,
    /// How many of its first records an earlier run has settled.
    pub skip: u64,
    /// The `@now` of all its records, if a later run may have to encode them again.
    pub now: Option<i64>,
    /// A file that has none yet gets one when its turn comes.
    pub snapshot: Option<Snapshot>,
}

impl From<Input> for Source {
    fn from(input: Input) -> Source {
        Source {
            input,
            skip: 0,
            now: None,
            snapshot: None,
        }
    }
}

impl Source {
    /// Makes reading a file fail once the file has changed.
    fn verified(mut self) -> Result<Source> {
        let snapshot = match (self.snapshot.take(), self.input.path()) {
            (Some(snapshot), _) => snapshot,
            (None, Some(path)) => Snapshot::take(path)?,
            (None, None) => return Ok(self),
        };
        Ok(Source {
            input: self.input.read_through(snapshot.reader()?),
            ..self
        })
    }
}

/// The records of some inputs. Iterating blocks while it reads, and ends after the first error.
pub struct Batches {
    resolver: Arc<Resolver>,
    runtime: Handle,
    key: String,
    target: Target,
    waiting: VecDeque<Source>,
    open: Option<Open>,
    opened: usize,
    /// The bytes of the inputs that have ended.
    bytes_before: u64,
    /// An error that follows the batch that was last given.
    stop: Option<Error>,
    stopper: Stopper,
    /// It was stopped before the end of its inputs.
    was_cut_short: bool,
    pub(crate) most_records: usize,
    /// Not for a publisher, which sends on its second core.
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
            target,
            resolver: Arc::clone(resolver),
            runtime: Handle::current(),
            key: key.to_owned(),
            waiting: sources.into(),
            open: None,
            opened: 0,
            bytes_before: 0,
            stop: None,
            stopper: Stopper::default(),
            was_cut_short: false,
            most_records: BATCH_RECORDS,
            may_use_second_core: false,
        }
    }

    /// Why every record will be skipped, when the config is the reason.
    pub fn skipping(&self) -> Option<&Skip> {
        if let Target::Skip(skip) = &self.target {
            Some(skip)
        } else {
            None
        }
    }

    /// The version of the subject that the records are encoded as, unless they will be skipped.
    pub fn version(&self) -> Option<u32> {
        if let Target::Ready(compiled) = &self.target {
            Some(compiled.registered.version())
        } else {
            None
        }
    }

    /// Makes iterating end early. A file ends at once, and a pipe after the last record that has left it.
    pub(crate) fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub(crate) fn was_cut_short(&self) -> bool {
        self.was_cut_short
    }

    fn open(&self, source: Source) -> Result<Open> {
        let Source {
            input, skip, now, ..
        } = source;
        let (seed, is_large) = (
            input.seed,
            input.size().is_some_and(|size| size >= LARGE_FILE),
        );
        let (name, is_at_hand, settings) = (
            input.name.clone(),
            input.size().is_some(),
            &self.resolver.config.input,
        );
        let compiled = if let Target::Ready(compiled) = &self.target {
            Some(compiled)
        } else {
            None
        };
        let unknown = Columns::default();
        let reader = Reader::open(
            input,
            settings,
            compiled.map_or(&unknown, |compiled| &compiled.reads.columns),
            &self.stopper,
        )
        .map_err(|cause| cause.in_input(&name))?;
        let conventions = Conventions::new(settings, reader.layout().lean())?;
        let failures = (skip == 0).then_some(0);
        let mut open = Open {
            name,
            reader,
            conventions,
            scratch: Scratch::default(),
            seed,
            skip,
            read: 0,
            failures,
            first_run: None,
            now: now.unwrap_or_else(Moment::now_micros),
            is_now_fixed: now.is_some(),
            is_large,
            is_pipe: !is_at_hand,
            stopper: self.stopper.clone(),
            second_core: None,
        };
        // A file is surveyed before any of it is sent. A pipe flows until a value needs the survey.
        if let Some(compiled) = compiled.filter(|_| is_at_hand) {
            open.survey(compiled, None)
                .map_err(|cause| cause.in_input(&open.name))?;
        }
        Ok(open)
    }

    fn batch(&mut self) -> Result<Option<Batch>> {
        let is_in_pipe = self.open.as_ref().is_some_and(|open| open.is_pipe);
        if self.stopper.is_stopped() && !is_in_pipe {
            self.was_cut_short |= self.open.is_some() || !self.waiting.is_empty();
        }
        if self.was_cut_short {
            return Ok(None);
        }
        if self.opened == 0 {
            // What is wrong with the head of any file is found before anything is sent.
            for path in self
                .waiting
                .iter()
                .skip(1)
                .filter_map(|source| source.input.path())
            {
                self.open(Input::file(path)?.into())?;
            }
        }
        if let Some(target) = self.resolver.current(&self.key, &self.runtime) {
            self.target = target?;
        }
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                let Some(source) = self.waiting.pop_front() else {
                    return Ok(None);
                };
                self.opened += 1;
                self.open(source.verified()?)?
            }
        };
        let mut batch = Batch {
            input: self.opened - 1,
            records: Vec::with_capacity(self.most_records.min(open.read as usize + 4)),
            ..Batch::default()
        };
        self.stop = self
            .fill(&mut open, &mut batch)
            .err()
            .map(|cause| cause.in_input(&open.name));
        batch.bytes_read = self.bytes_before + open.reader.position();
        batch.lines_passed_over += open.reader.take_passed_over();
        batch.zone_applied = open.conventions.zone_was_applied();
        // While every record has failed, this may be the wrong file, and another run must find that out again.
        let may_be_wrong_file = open.failures.is_some() && !batch.ends_input;
        batch.through = if may_be_wrong_file { 0 } else { open.read };
        if batch.ends_input {
            self.bytes_before = batch.bytes_read;
        } else {
            self.open = Some(open);
        }
        Ok(Some(batch))
    }

    fn fill(&mut self, open: &mut Open, batch: &mut Batch) -> Result<()> {
        if open.second_core.is_none() {
            open.refresh_now();
        }
        let began = Moment::now_micros();
        while batch.records.len() < self.most_records && batch.size < BATCH_BYTES {
            let record = match open.reader.next()? {
                Step::Record(record) => record,
                // What is at hand goes out before a wait for more.
                Step::Hungry if !batch.records.is_empty() => break,
                Step::Hungry if self.stopper.is_stopped() && !open.can_finish_record() => {
                    if let Target::Ready(compiled) = &self.target {
                        batch
                            .records
                            .extend(open.give_up_record(&self.key, &compiled.pipeline));
                    }
                    self.was_cut_short = true;
                    break;
                }
                Step::Hungry => {
                    open.reader.fill()?;
                    open.refresh_now();
                    if let (Target::Ready(compiled), true) =
                        (&self.target, self.may_use_second_core)
                    {
                        open.share(compiled);
                    }
                    continue;
                }
                Step::End => {
                    batch.ends_input = true;
                    break;
                }
            };
            if open.read >= open.skip {
                let may_be_blank_row = open.reader.may_be_blank_row(&record);
                let mut encoded = match &self.target {
                    Target::Skip(skip) => Encoded::Skipped(skip.clone()),
                    Target::Ready(compiled) => {
                        open.encode(compiled, record, &self.key, &self.resolver.config.input)?
                    }
                };
                if may_be_blank_row && matches!(encoded, Encoded::Invalid(_)) {
                    batch.lines_passed_over += 1;
                    open.read += 1;
                    continue;
                }
                // A message's own time is when it was encoded, however old its `@now` is.
                if open.is_now_fixed
                    && let Encoded::Message(message) = &mut encoded
                {
                    message.time = began;
                }
                batch.size += encoded.size();
                open.failures = open
                    .failures
                    .filter(|_| matches!(encoded, Encoded::Invalid(_)))
                    .map(|count| count + 1);
                batch.records.push(encoded);
            }
            open.read += 1;
            if open.failures == Some(WRONG_FILE) {
                return Err(error!(
                    Input,
                    "its first {WRONG_FILE} records all failed, so it seems to be the wrong file for {}",
                    self.key
                ));
            }
        }
        Ok(())
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let next = self
            .stop
            .take()
            .map_or_else(|| self.batch(), Err)
            .transpose();
        if matches!(next, Some(Err(_))) {
            (self.open, self.waiting) = (None, VecDeque::new());
        }
        next
    }
}
