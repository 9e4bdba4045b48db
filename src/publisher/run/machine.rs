//! The state machine of a run: when to read, when to stop, what to count, and when to save a
//! checkpoint.
//!
//! Like the sender, it does no I/O and keeps no clock. It keeps these promises:
//!
//! - Every batch that the reader gives is handed to the sender and waited for, also after a stop.
//! - A checkpoint never passes a record that has no outcome, or one part of which has none.

use std::collections::VecDeque;
use std::time::Instant;

use super::Summary;
use super::saves::Saves;
use crate::config::ProducerSettings;
use crate::error::{Error, ErrorKind};
use crate::model::outcome::{Counts, Outcome, Skip};
use crate::pipeline::{Batch, Encoded};
use crate::publisher::load::{BatchSize, Load};
use crate::publisher::sender::Settled;
use crate::store::Checkpoint;

/// Something that has happened.
pub(crate) enum Event {
    Read(Batch),
    /// The reader has given its last batch.
    ReadEnded(End),
    /// The answer to the oldest [`Action::Submit`] that had none.
    Settled(Settled),
    /// The caller wants the run to stop, as after Ctrl-C.
    Interrupted,
    /// The checkpoint of the last [`Action::Save`] is stored.
    Saved,
    /// It could not be stored.
    SaveFailed,
}

/// Why the reader ended.
pub(crate) enum End {
    /// It has read every input to its end.
    Finished,
    /// It was told to stop, and input is left.
    Stopped,
    Failed(Error),
}

/// Something that the driver must do.
pub(crate) enum Action {
    /// Hand records to the sender.
    Submit {
        records: Vec<Encoded>,
        is_from_pipe: bool,
    },
    /// Tell the reader to take no more input, and the sender to hold what is not confirmed within
    /// moments.
    Stop,
    /// Start to save a checkpoint. No other is asked for until the machine hears how that ended.
    Save(Checkpoint),
    /// Tell the caller of new outcomes.
    Report {
        outcomes: Vec<Outcome>,
        counts: Counts,
        bytes_read: u64,
    },
    /// Wait for the next event. A batch may be taken from the reader only if `wants_batch`.
    Wait {
        wants_batch: bool,
    },
    Finish,
}

/// What a run knows of one of its inputs.
pub(crate) struct InputState {
    pub is_pipe: bool,
    /// `None` if no checkpoint is kept for it, or no longer.
    pub checkpoint: Option<Checkpoint>,
}

/// A batch that is with the sender. Its records have been taken out.
struct Submitted {
    batch: Batch,
    size: BatchSize,
}

pub(crate) struct RunMachine {
    inputs: Vec<InputState>,
    is_reading: bool,
    is_stopping: bool,
    submitted: VecDeque<Submitted>,
    load: Load,
    saves: Saves,
    summary: Summary,
    /// Some record was left with no outcome, and `summary.stop` says so.
    has_lost_records: bool,
    actions: VecDeque<Action>,
}

impl RunMachine {
    pub fn new(
        settings: &ProducerSettings,
        inputs: Vec<InputState>,
        summary: Summary,
        now: Instant,
    ) -> RunMachine {
        RunMachine {
            inputs,
            is_reading: true,
            is_stopping: false,
            submitted: VecDeque::new(),
            load: Load::new(settings),
            saves: Saves::new(settings.max_in_flight, now),
            summary,
            has_lost_records: false,
            actions: VecDeque::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Read(batch) => self.submit(batch),
            Event::ReadEnded(end) => self.end_reading(end),
            Event::Settled(settled) => self.settle(settled, now),
            Event::Interrupted => self.stop(),
            Event::Saved => {
                self.saves.succeed();
                self.start_next_save();
            }
            Event::SaveFailed => {
                if let Some(input) = self.saves.fail() {
                    self.inputs[input].checkpoint = None;
                }
                self.start_next_save();
            }
        }
    }

    pub fn next_action(&mut self) -> Action {
        if let Some(action) = self.actions.pop_front() {
            return action;
        }
        if !self.is_reading && self.submitted.is_empty() && self.saves.are_done() {
            return Action::Finish;
        }
        let unsettled = self.submitted.iter().map(|sent| sent.size.records).sum();
        Action::Wait {
            wants_batch: self.is_reading && self.load.has_room() && self.saves.have_room(unsettled),
        }
    }

    pub fn into_summary(self) -> Summary {
        self.summary
    }

    fn submit(&mut self, mut batch: Batch) {
        let records = std::mem::take(&mut batch.records);
        let size = BatchSize {
            records: records.len(),
            bytes: batch.size,
        };
        self.load.add(size);
        self.actions.push_back(Action::Submit {
            records,
            is_from_pipe: self.inputs[batch.input].is_pipe,
        });
        self.submitted.push_back(Submitted { batch, size });
    }

    fn end_reading(&mut self, end: End) {
        self.is_reading = false;
        match end {
            End::Finished => {}
            // If an error stopped the reader, that error is the news.
            End::Stopped => self.summary.interrupted = self.summary.stop.is_none(),
            // The records before the failure are good, so they are waited for as usual.
            End::Failed(error) => {
                self.summary.stop.get_or_insert(error);
            }
        }
    }

    fn stop(&mut self) {
        if !self.is_stopping {
            self.is_stopping = true;
            self.actions.push_back(Action::Stop);
        }
    }

    fn settle(&mut self, settled: Settled, now: Instant) {
        let Some(Submitted { batch, size }) = self.submitted.pop_front() else {
            return;
        };
        self.load.remove(size);
        let first_lost = settled.outcomes.iter().position(Option::is_none);
        if let Some(error) = settled.stop {
            self.stop_for(error, first_lost.is_some());
        }
        let outcomes: Vec<Outcome> = settled.outcomes.into_iter().flatten().collect();
        self.count(&batch, &outcomes);
        let first_unsettled = first_lost.map(|index| batch.positions[index]);
        self.advance_checkpoint(&batch, size.records, first_unsettled, now);
        self.actions.push_back(Action::Report {
            outcomes,
            counts: self.summary.counts,
            bytes_read: batch.bytes_read,
        });
    }

    /// The summary gives the worst reason to stop: records with no outcome, then the broker or
    /// store, then the input.
    fn stop_for(&mut self, error: Error, has_lost_records: bool) {
        if has_lost_records && !self.has_lost_records {
            self.has_lost_records = true;
            self.summary.stop = Some(
                error.at("some records could be neither sent nor stored, and are not counted"),
            );
        } else {
            match &self.summary.stop {
                None => self.summary.stop = Some(error),
                Some(known) if known.kind() == ErrorKind::Input => {
                    tracing::error!("{known}");
                    self.summary.stop = Some(error);
                }
                Some(_) => {}
            }
        }
        self.stop();
    }

    fn count(&mut self, batch: &Batch, outcomes: &[Outcome]) {
        let summary = &mut self.summary;
        summary.zone_applied |= batch.zone_applied;
        summary.lines_passed_over += batch.lines_passed_over;
        for outcome in outcomes {
            summary.counts.add(outcome);
            match outcome {
                Outcome::Held { reason, .. } if summary.held_because.is_none() => {
                    summary.held_because = Some(reason.to_string());
                }
                Outcome::Skipped(skip @ Skip::MissingConfig(_)) => {
                    summary.skip = Some(skip.clone())
                }
                _ => {}
            }
        }
    }

    /// `first_unsettled` is the position in the input of the first record that lacks an outcome.
    fn advance_checkpoint(
        &mut self,
        batch: &Batch,
        records: usize,
        first_unsettled: Option<u64>,
        now: Instant,
    ) {
        let input = &mut self.inputs[batch.input];
        // Records that were skipped for lack of config must be read again once it is there.
        if self.summary.skip.is_some() {
            input.checkpoint = None;
        }
        let Some(checkpoint) = &mut input.checkpoint else {
            return;
        };
        let is_whole = first_unsettled.is_none();
        let through = batch.through.min(first_unsettled.unwrap_or(u64::MAX));
        checkpoint.settled = checkpoint.settled.max(through);
        checkpoint.finished |= batch.ends_input && is_whole;

        let is_last_chance = batch.ends_input || !is_whole || self.submitted.is_empty();
        self.saves.count_settled(records);
        if self.saves.is_due(now) || is_last_chance {
            self.saves.ask(batch.input, *checkpoint, now);
            self.start_next_save();
        }
        if !is_whole {
            self.inputs[batch.input].checkpoint = None;
        }
    }

    fn start_next_save(&mut self) {
        if let Some(save) = self.saves.start_next() {
            self.actions.push_back(Action::Save(save.checkpoint));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error;
    use crate::support::message_id::MessageId;

    const SKIPPED: Outcome = Outcome::Skipped(Skip::Condition);

    fn machine(is_pipe: bool) -> RunMachine {
        let checkpoint = (!is_pipe).then_some(Checkpoint {
            seed: MessageId::NIL,
            settled: 0,
            finished: false,
        });
        let inputs = vec![InputState {
            is_pipe,
            checkpoint,
        }];
        RunMachine::new(
            &ProducerSettings::default(),
            inputs,
            Summary::default(),
            Instant::now(),
        )
    }

    /// A batch of two records that ends at record `through`.
    fn read(through: u64) -> Event {
        Event::Read(Batch {
            records: vec![Encoded::Skipped(Skip::Condition); 2],
            positions: vec![through - 2, through - 1],
            through,
            ..Batch::default()
        })
    }

    fn settled(outcomes: [Option<Outcome>; 2], stop: Option<Error>) -> Event {
        Event::Settled(Settled {
            outcomes: outcomes.into(),
            stop,
        })
    }

    /// The actions that an event leads to, in short.
    fn react(machine: &mut RunMachine, event: Event) -> Vec<String> {
        machine.handle(event, Instant::now());
        let mut actions = Vec::new();
        loop {
            let action = machine.next_action();
            actions.push(match &action {
                Action::Submit { .. } => "submit".to_owned(),
                Action::Stop => "stop".to_owned(),
                Action::Save(checkpoint) => {
                    machine.handle(Event::Saved, Instant::now());
                    format!("save {}", checkpoint.settled)
                }
                Action::Report { counts, .. } => format!("report {}", counts.read),
                Action::Wait { wants_batch: true } => "read".to_owned(),
                Action::Wait { wants_batch: false } => "wait".to_owned(),
                Action::Finish => "finish".to_owned(),
            });
            if matches!(action, Action::Wait { .. } | Action::Finish) {
                return actions;
            }
        }
    }

    #[test]
    fn what_was_read_before_a_stop_is_still_settled() {
        let mut run = machine(true);
        assert_eq!(react(&mut run, Event::Interrupted), ["stop", "read"]);
        assert_eq!(react(&mut run, read(2)), ["submit", "read"]);
        assert_eq!(react(&mut run, Event::ReadEnded(End::Stopped)), ["wait"]);
        assert_eq!(
            react(&mut run, settled([Some(SKIPPED), Some(SKIPPED)], None)),
            ["report 2", "finish"]
        );
        assert!(run.into_summary().interrupted);
    }

    #[test]
    fn a_stop_after_the_end_of_the_input_interrupts_nothing() {
        let mut run = machine(false);
        react(&mut run, read(2));
        react(&mut run, Event::ReadEnded(End::Finished));
        assert_eq!(react(&mut run, Event::Interrupted), ["stop", "wait"]);
        assert_eq!(
            react(&mut run, settled([Some(SKIPPED), Some(SKIPPED)], None)),
            ["save 2", "report 2", "finish"]
        );
        assert!(!run.into_summary().interrupted);
    }

    #[test]
    fn a_run_goes_on_during_a_save_until_it_is_two_windows_ahead() {
        let mut run = machine(false);
        let now = Instant::now();
        let mut saves = Vec::new();
        let mut through = 0;
        loop {
            match run.next_action() {
                Action::Wait { wants_batch: true } => {
                    through += 2;
                    run.handle(read(through), now);
                    run.handle(settled([Some(SKIPPED), Some(SKIPPED)], None), now);
                }
                Action::Wait { wants_batch: false } => break,
                Action::Save(checkpoint) => saves.push(checkpoint.settled),
                _ => {}
            }
        }
        let window = ProducerSettings::default().max_in_flight as u64;
        assert!((window..=2 * window).contains(&through), "{through}");
        assert_eq!(saves, [2]);
        let last_save = format!("save {through}");
        assert_eq!(react(&mut run, Event::Saved), [&last_save, "read"]);
    }

    #[test]
    fn a_finished_file_stays_finished_when_its_rerun_is_interrupted() {
        let checkpoint = Some(Checkpoint {
            seed: MessageId::NIL,
            settled: 9,
            finished: true,
        });
        let inputs = vec![InputState {
            is_pipe: false,
            checkpoint,
        }];
        let mut run = RunMachine::new(
            &ProducerSettings::default(),
            inputs,
            Summary::default(),
            Instant::now(),
        );
        react(
            &mut run,
            Event::Read(Batch {
                through: 4,
                ..Batch::default()
            }),
        );
        run.handle(Event::Settled(Settled::default()), Instant::now());
        let Action::Save(checkpoint) = run.next_action() else {
            panic!("no checkpoint was saved")
        };
        assert_eq!((checkpoint.settled, checkpoint.finished), (9, true));
    }

    #[test]
    fn the_checkpoint_stays_before_a_record_with_a_part_that_has_no_outcome() {
        let mut run = machine(false);
        let parts_of_one_record = Batch {
            records: vec![Encoded::Skipped(Skip::Condition); 2],
            positions: vec![7, 7],
            through: 8,
            ..Batch::default()
        };
        react(&mut run, Event::Read(parts_of_one_record));
        let full = Some(error!(Store, "full"));
        assert_eq!(
            react(&mut run, settled([Some(SKIPPED), None], full)),
            ["stop", "save 7", "report 1", "read"]
        );
    }

    #[test]
    fn the_checkpoint_stays_at_the_first_record_with_no_outcome() {
        let mut run = machine(false);
        react(&mut run, read(2));
        react(&mut run, read(4));
        let full = Some(error!(Store, "full"));
        assert_eq!(
            react(&mut run, settled([Some(SKIPPED), None], full)),
            ["stop", "save 1", "report 1", "read"]
        );
        assert_eq!(
            react(&mut run, settled([Some(SKIPPED), Some(SKIPPED)], None)),
            ["report 3", "read"]
        );
        assert_eq!(react(&mut run, Event::ReadEnded(End::Stopped)), ["finish"]);
        let summary = run.into_summary();
        assert_eq!(
            (summary.stop.unwrap().kind(), summary.interrupted),
            (ErrorKind::Store, false)
        );
    }
}
