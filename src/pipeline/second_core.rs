//! Encodes a large file on two threads, which saves about a quarter of the time.
//!
//! Each time the reader has filled its buffer, the later half of the records in it is copied to a
//! helper thread as a [`Job`]. The main thread encodes the earlier half meanwhile. It still visits
//! every record in order, and takes a result from the helper only if it would have reached the same
//! one itself. So it encodes a record again if:
//!
//! - the record failed, since the main thread makes the dead letters;
//! - the schema has changed since the job was sent;
//! - some record has since proved the input's date order or decimal mark.
//!
//! It is used only for a builder that makes one message of one record.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use super::compiled::{Compiled, Scratch};
use super::encoded::Encoded;
use super::parts::RecordText;
use super::target::Target;
use crate::input::{Layout, Reader};
use crate::limits;
use crate::model::part::Part;
use crate::support::message_id::MessageId;
use crate::value::{Conventions, Evidence, InputSettings};

/// A job's records take about half of the reader's buffer.
const JOB_TEXT_BYTES: usize = limits::MIB / 2 + limits::MIB / 8;
/// Once a job's messages take this much, the rest of its records are left to the main thread.
const MOST_RESULT_BYTES: usize = 2 * limits::MIB;

/// The main thread's end of the helper. Dropping it ends the helper.
pub(super) struct SecondCore {
    jobs: Sender<Job>,
    finished: Receiver<Finished>,
    state: State,
}

enum State {
    Idle,
    /// The helper has a job, whose first record has this position in the input.
    Working {
        first_position: u64,
    },
    Finished(Box<Finished>),
}

/// All that a record's message depends on, other than the record and its position.
pub(super) struct JobSettings {
    pub compiled: Arc<Compiled>,
    pub conventions: Conventions,
    pub seed: MessageId,
    pub now: i64,
}

/// Consecutive records for the helper to encode.
struct Job {
    settings: JobSettings,
    layout: Layout,
    first_position: u64,
    /// The records' text, one after another.
    text: Vec<u8>,
    /// Where each record ends in `text`.
    ends: Vec<usize>,
}

/// What the helper made of a job.
struct Finished {
    first_position: u64,
    /// It has `None` for a record that failed, and may stop short of the job's last record.
    results: Vec<Option<Encoded>>,
    /// The results hold only for this builder and this evidence.
    compiled: Arc<Compiled>,
    evidence: Evidence,
    zone_was_applied: bool,
}

impl SecondCore {
    /// It gives `None` if the machine has one core, or a thread cannot be started.
    pub fn start() -> Option<SecondCore> {
        if thread::available_parallelism().ok()?.get() < 2 {
            return None;
        }
        let (job_sender, job_receiver) = channel::<Job>();
        let (finished_sender, finished_receiver) = channel();
        let work = move || {
            for job in job_receiver {
                if finished_sender.send(job.run()).is_err() {
                    break;
                }
            }
        };
        let helper = thread::Builder::new().name("avropub-encode".into());
        helper.spawn(work).ok()?;
        Some(SecondCore {
            jobs: job_sender,
            finished: finished_receiver,
            state: State::Idle,
        })
    }

    /// Sends the helper the later half of the records that `reader` has just read. The first of all
    /// those records is at `position` in the input.
    pub fn send_later_half(&mut self, reader: &mut Reader, position: u64, settings: JobSettings) {
        // Results that were never asked for must not be taken for those of the new job.
        self.wait();
        self.state = State::Idle;

        let layout = reader.layout().clone();
        let records = reader.at_hand();
        let kept = records.len() / 2;
        let first_position = position + kept as u64;
        let mut text = Vec::with_capacity(JOB_TEXT_BYTES);
        let mut ends = Vec::with_capacity(kept + 1);
        for record in records.skip(kept) {
            let Some(record) = record else { break };
            text.extend_from_slice(record);
            ends.push(text.len());
        }
        if ends.is_empty() {
            return;
        }
        let job = Job {
            settings,
            layout,
            first_position,
            text,
            ends,
        };
        if self.jobs.send(job).is_ok() {
            self.state = State::Working { first_position };
        }
    }

    /// The helper's result for the record at `position`, if it has one that still holds. This waits
    /// for the helper when the main thread reaches the job's first record.
    #[inline]
    pub fn take_result(
        &mut self,
        position: u64,
        compiled: &Arc<Compiled>,
        conventions: &Conventions,
    ) -> Option<Encoded> {
        if let State::Working { first_position } = self.state
            && position >= first_position
        {
            self.wait();
        }
        let State::Finished(finished) = &mut self.state else {
            return None;
        };
        if !Arc::ptr_eq(&finished.compiled, compiled) || finished.evidence != conventions.evidence()
        {
            return None;
        }
        let index = position.checked_sub(finished.first_position)?;
        let encoded = finished.results.get_mut(index as usize)?.take()?;
        if finished.zone_was_applied {
            conventions.apply_zone();
        }
        Some(encoded)
    }

    /// Waits for the helper to finish its job, if it has one.
    fn wait(&mut self) {
        if let State::Working { .. } = self.state {
            self.state = match self.finished.recv() {
                Ok(finished) => State::Finished(Box::new(finished)),
                Err(_) => State::Idle,
            };
        }
    }
}

impl Job {
    fn run(self) -> Finished {
        let JobSettings {
            compiled,
            conventions,
            seed,
            now,
        } = self.settings;
        let evidence = conventions.evidence();
        let mut scratch = Scratch::with_own_route(&compiled);
        let mut results = Vec::with_capacity(self.ends.len());
        let mut result_bytes = 0;
        let mut start = 0;
        let target = Target::Ready(Arc::clone(&compiled));
        // These matter only to dead letters, which are thrown away here.
        let (part, settings) = (Part::default(), InputSettings::default());
        let mut parts = Vec::with_capacity(1);
        for (position, end) in (self.first_position..).zip(self.ends) {
            let text = &self.text[start..end];
            start = end;
            let record = RecordText {
                text,
                layout: &self.layout,
                id: seed.nth(position),
                now,
                part: &part,
                conventions: &conventions,
                settings: &settings,
            };
            record.encode(&target, &mut scratch, &mut parts);
            let result = parts
                .pop()
                .filter(|only| !matches!(only, Encoded::Invalid(_)));
            if let Some(encoded) = &result {
                result_bytes += encoded.size();
            }
            // The main thread must see for itself a record that proves one of the conventions.
            if conventions.evidence() != evidence || result_bytes > MOST_RESULT_BYTES {
                break;
            }
            results.push(result);
        }
        Finished {
            first_position: self.first_position,
            results,
            compiled,
            evidence,
            zone_was_applied: conventions.zone_was_applied(),
        }
    }
}
