//! Plays a schedule, and then brings the simulation to its end.

use std::time::{Duration, Instant};

use super::disk::Disk;
use super::ledger::{Ledger, Source};
use super::process::{Outside, Process};
use super::schedule::{Condition, Scenario, Step};
use crate::support::message_id::MessageId;

/// More turns than any party needs to come to rest while the clock stands still.
const MOST_TURNS: usize = 5000;
/// Longer than any chain of timeouts and pauses.
const DEADLINE: Duration = Duration::from_secs(4 * 3600);

pub struct World<'a> {
    scenario: &'a Scenario,
    outside: Outside,
    process: Process,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> World<'a> {
        let mut ledger = Ledger::new();
        for record in &scenario.input {
            ledger.add(*record, Source::Run);
        }
        let outside = Outside {
            now: Instant::now(),
            conditions: Default::default(),
            disk: Disk::new(),
            ledger,
            left_pipe: 0,
            table: Default::default(),
        };
        World {
            scenario,
            process: Process::start(scenario, &outside),
            outside,
        }
    }

    pub fn take(&mut self, step: &Step) {
        if self.process.has_ended() {
            self.restart();
        }
        let (process, outside) = (&mut self.process, &mut self.outside);
        match step {
            Step::Round => _ = self.round(),
            Step::Sender(turns) => (0..*turns).for_each(|_| _ = process.drive_sender(outside)),
            Step::Run(turns) => {
                (0..*turns).for_each(|_| _ = process.drive_run(self.scenario, outside))
            }
            Step::Connect => _ = process.finish_connecting(outside),
            Step::BrokerReads(most) => _ = self.broker_reads(*most),
            Step::Verdicts(most) => _ = process.receive(*most, outside),
            Step::Pass(time) => outside.now += *time,
            Step::Call {
                records,
                hold_after,
            } => {
                let first = outside.ledger.entries.len();
                let mut encoded = Vec::new();
                for record in records {
                    let number = outside.ledger.add(*record, Source::Call);
                    encoded.push(outside.ledger.encode(number, MessageId::NIL));
                }
                process.call(
                    first..first + records.len(),
                    encoded,
                    hold_after.map(|time| outside.now + time),
                );
            }
            Step::Insert(records) => {
                for record in records {
                    let number = outside.ledger.add(*record, Source::Relay);
                    outside.table.insert(number);
                }
                process.relay(outside);
            }
            Step::Withdraw => process.withdraw(),
            Step::Begin(condition) => {
                if *condition == Condition::Locked {
                    process.lose_lock(outside.now);
                }
                outside.conditions.insert(*condition);
                self.apply_conditions();
            }
            Step::LiftAll => {
                outside.conditions.clear();
                self.apply_conditions();
            }
            Step::Cut => process.link().into_iter().for_each(|link| link.cut()),
            Step::Damage => {
                if let Some(record) = outside.disk.damage_oldest() {
                    outside.ledger.entries[record].was_damaged = true;
                }
            }
            Step::Interrupt => process.interrupt(outside.now),
            Step::Close => process.close(),
            Step::Crash => {
                let next = Process::start(self.scenario, outside);
                std::mem::replace(process, next).crash(outside);
            }
        }
        self.process.collect_calls(&mut self.outside);
    }

    fn apply_conditions(&mut self) {
        let Outside {
            conditions, disk, ..
        } = &mut self.outside;
        disk.is_full = conditions.contains(&Condition::DiskFull);
        disk.is_outbox_full = conditions.contains(&Condition::OutboxFull);
    }

    fn restart(&mut self) {
        self.process = Process::start(self.scenario, &self.outside);
    }

    fn broker_reads(&mut self, most: usize) -> bool {
        let Outside {
            conditions, ledger, ..
        } = &mut self.outside;
        self.process
            .link()
            .is_some_and(|link| link.broker_reads(most, conditions, ledger))
    }

    /// Every party goes as far as it can by itself, once. Returns whether anything happened.
    fn round(&mut self) -> bool {
        let mut has_acted = until_rest(|| self.process.drive_run(self.scenario, &mut self.outside));
        has_acted |= until_rest(|| self.process.drive_sender(&mut self.outside));
        has_acted |= self.broker_reads(usize::MAX);
        has_acted |= self.process.finish_connecting(&self.outside);
        has_acted |= self.process.receive(usize::MAX, &mut self.outside);
        self.process.collect_calls(&mut self.outside);
        has_acted
    }

    /// Lets time pass, in growing steps, until `is_done` holds.
    fn wait_until(&mut self, what: &str, is_done: impl Fn(&World<'_>) -> bool) {
        let start = self.outside.now;
        let mut step = Duration::from_millis(25);
        loop {
            until_rest(|| self.round());
            if is_done(self) {
                return;
            }
            assert!(
                self.outside.now - start < DEADLINE,
                "it never came to pass that {what}"
            );
            self.outside.now += step;
            step = (step * 2).min(Duration::from_secs(20));
        }
    }

    /// Whatever is wrong, every caller gets an answer and the publisher closes.
    pub fn end_despite_faults(&mut self) {
        self.wait_until("every caller had its answer", |world| {
            !world.process.has_callers_waiting()
        });
        self.process.close();
        self.wait_until("the publisher closed", |world| world.process.has_ended());
    }

    /// With the faults lifted, one more process finishes the input, the table and the outbox.
    pub fn recover(&mut self) {
        self.outside.conditions.clear();
        self.apply_conditions();
        self.restart();
        self.process.relay(&mut self.outside);
        self.wait_until("the table was empty", |world| {
            world.outside.table.is_empty()
        });
        self.wait_until("the outbox was empty", |world| {
            !world.process.has_callers_waiting() && world.outside.disk.held_records().is_empty()
        });
    }

    pub fn check_final_state(&self) {
        let Outside { ledger, disk, .. } = &self.outside;
        for (number, entry) in ledger.entries.iter().enumerate() {
            let is_from_file = entry.source == Source::Run && !self.scenario.is_pipe;
            ledger.check_fate(number, is_from_file, disk);
        }
        ledger.check_order();
    }
}

/// Repeats `turn` until it has nothing to do. Returns whether it did anything.
fn until_rest(mut turn: impl FnMut() -> bool) -> bool {
    let turns = (0..MOST_TURNS).take_while(|_| turn()).count();
    assert!(
        turns < MOST_TURNS,
        "it is busy for ever while no time passes"
    );
    turns > 0
}
