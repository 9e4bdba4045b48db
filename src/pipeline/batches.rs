//! Reads inputs and encodes their records, a batch at a time.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::filling::{BATCH_BYTES, BATCH_RECORDS, Batch, Filled, Filler};
use super::grouped_input::Parking;
use super::groups::SeenGroups;
use super::open_input::OpenInput;
use super::resolve::Resolver;
use super::source::Source;
use super::spread::{Spread, default_threads};
use super::target::Target;
use crate::error::{Error, Result};
use crate::input::Stopper;
use crate::model::outcome::Skip;

/// No thread is started until the text that has been read and its results take this much together.
const SPREAD_AFTER_BYTES: u64 = 512 * 1024;

/// The threads that files are encoded on.
enum Threads {
    /// Too little has been read to start any. So far the results have taken this many bytes.
    NotStarted {
        result_bytes: u64,
    },
    One,
    Several(Spread),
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
    threads: Threads,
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
            threads: Threads::NotStarted { result_bytes: 0 },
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
        let filled = self.read_batch(&mut input)?;
        // An error is kept for the next call, so that the records before it are not lost.
        self.pending_error = filled.error;
        self.was_cut_short = filled.was_stopped;
        let mut batch = filled.batch;
        batch.bytes_read += self.bytes_before;
        self.consider_threads(&input, &batch);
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

    /// The next batch of an input. It is an error only if there is no batch before that error.
    fn read_batch(&mut self, input: &mut OpenInput) -> Result<Filled> {
        let refreshed = self.refresh_target();
        if let Threads::Several(spread) = &mut self.threads
            && input.can_spread(&self.target)
        {
            // The input's position is past pieces that wait, so no batch may be made from it.
            refreshed.clone()?;
            let next = spread.next_batch(input, &self.target);
            if let Some(filled) = next.map_err(|cause| cause.in_input(&input.name))? {
                return Ok(filled);
            }
        }
        input.begin_batch();
        let filler = Filler {
            input,
            target: &self.target,
            seen_groups: &mut self.seen_groups,
            most_records: self.most_records,
            most_bytes: BATCH_BYTES,
            wrong_file_for: (!self.is_one_call).then_some(self.key.as_str()),
        };
        Ok(match refreshed {
            Ok(()) => filler.read_batch(),
            Err(cause) => filler.give_up(cause),
        })
    }

    /// Starts the threads if, with this batch, the work is large enough to be worth them.
    fn consider_threads(&mut self, input: &OpenInput, batch: &Batch) {
        let Threads::NotStarted { result_bytes } = &mut self.threads else {
            return;
        };
        *result_bytes += batch.size as u64;
        let is_large = batch.bytes_read + *result_bytes >= SPREAD_AFTER_BYTES;
        if !is_large || batch.ends_input || !input.can_spread(&self.target) {
            return;
        }
        // A service has other calls for its other cores, and small batches are for a slow run.
        let threads = if self.is_one_call || self.most_records < BATCH_RECORDS {
            1
        } else {
            let setting = self.resolver.config.producer.threads;
            setting.unwrap_or_else(default_threads)
        };
        self.threads = match threads {
            0 | 1 => Threads::One,
            _ => Threads::Several(Spread::start(threads)),
        };
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let next = self.next_batch();
        if next.is_err() {
            self.current = None;
            self.waiting.clear();
            self.threads = Threads::One;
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
