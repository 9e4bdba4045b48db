//! One fake process: the real machines, with drivers that act on the fakes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Instant;

use tokio::sync::oneshot;
use tokio::sync::oneshot::error::TryRecvError;

use super::broker::{self, Conditions, Link};
use super::disk::Disk;
use super::ledger::Ledger;
use super::schedule::{Condition, Scenario, number_of};
use crate::config::{BreakerSettings, ProducerSettings};
use crate::model::breaker::Breaker;
use crate::model::event::Events;
use crate::pipeline::{Batch, Encoded};
use crate::publisher::Summary;
use crate::publisher::run::machine::{self as run, End, InputState, RunMachine};
use crate::publisher::sender::{
    Action, Command, Event, Patience, RunId, Sender, Settled, Terms, closed,
};
use crate::store::Checkpoint;
use crate::support::message_id::MessageId;
use crate::transport::{Fault, LinkState};

const RUN: RunId = RunId(0);
const RELAY: RunId = RunId(1);
const RELAY_TERMS: Terms = Terms {
    patience: Patience::Endless,
    run: Some(RELAY),
    is_only_copy: false,
};
/// How many records one read takes from a pipe.
const PIPE_BUFFER: usize = 5;

/// What lies outside every process.
pub struct Outside {
    pub now: Instant,
    pub conditions: Conditions,
    pub disk: Disk,
    pub ledger: Ledger,
    /// How many of the run's records have left the pipe, if the input is one.
    pub left_pipe: usize,
    /// The rows of the relay's table, which stay until they have an outcome.
    pub table: BTreeSet<usize>,
}

/// Records that are with the sender.
struct Request {
    records: Range<usize>,
    terms: Terms,
    answer: oneshot::Receiver<Settled>,
}

struct FakeRun {
    machine: RunMachine,
    first: usize,
    /// The next record to give to the machine, and the next to submit.
    next_read: usize,
    next_submitted: usize,
    is_stopped: bool,
    /// The checkpoint whose save is under way.
    saving: Option<Checkpoint>,
    requests: VecDeque<Request>,
    reported: u64,
}

pub struct Process {
    /// `None` once it has exited.
    sender: Option<Sender>,
    commands: VecDeque<Command>,
    link: Option<Link>,
    reported_state: LinkState,
    is_connecting: bool,
    has_lock: bool,
    /// The sender is waiting, so that an event can reach it.
    is_waiting: bool,
    run: Option<FakeRun>,
    calls: Vec<Request>,
    /// The rows that the relay has handed over.
    rows: BTreeMap<usize, Request>,
    is_closing: bool,
    /// What the disk's counts of failures and overflows were at the start.
    failures_before: usize,
    overflows_before: usize,
}

impl Process {
    pub fn start(scenario: &Scenario, outside: &Outside) -> Process {
        let settings = ProducerSettings {
            max_in_flight: scenario.max_in_flight,
            wait: scenario.wait,
            rate: scenario.rate,
            ..ProducerSettings::default()
        };
        let breaker = Breaker::new(
            &BreakerSettings::default(),
            "the broker",
            &Events::default(),
        );
        let is_pipe = scenario.is_pipe;
        let checkpoint = outside.disk.checkpoint;
        let first = if is_pipe {
            outside.left_pipe
        } else {
            checkpoint.settled as usize
        };
        let input = InputState {
            is_pipe,
            checkpoint: (!is_pipe).then_some(checkpoint),
        };
        let run = FakeRun {
            machine: RunMachine::new(&settings, vec![input], Summary::default(), outside.now),
            first,
            next_read: first,
            next_submitted: first,
            is_stopped: false,
            saving: None,
            requests: VecDeque::new(),
            reported: 0,
        };
        Process {
            sender: Some(Sender::new(
                settings,
                breaker,
                Events::default(),
                outside.now,
            )),
            commands: VecDeque::new(),
            link: None,
            reported_state: LinkState::Ready,
            is_connecting: false,
            has_lock: false,
            is_waiting: false,
            run: Some(run),
            calls: Vec::new(),
            rows: BTreeMap::new(),
            is_closing: false,
            failures_before: outside.disk.failures,
            overflows_before: outside.disk.overflows,
        }
    }

    pub fn has_callers_waiting(&self) -> bool {
        self.run.is_some() || !self.calls.is_empty()
    }

    pub fn has_ended(&self) -> bool {
        self.sender.is_none() && !self.has_callers_waiting()
    }

    pub fn lose_lock(&mut self, now: Instant) {
        if std::mem::take(&mut self.has_lock) {
            self.tell(Event::LockLost, now);
        }
    }

    pub fn link(&mut self) -> Option<&mut Link> {
        self.link.as_mut()
    }

    pub fn close(&mut self) {
        self.is_closing = true;
        self.command(Command::Close {
            reply: oneshot::channel().0,
        });
    }

    pub fn crash(mut self, outside: &mut Outside) {
        self.drop_link(outside);
        excuse_outbox(outside);
    }

    pub fn interrupt(&mut self, now: Instant) {
        if let Some(run) = &mut self.run {
            run.machine.handle(run::Event::Interrupted, now);
        }
    }

    pub fn call(
        &mut self,
        numbers: Range<usize>,
        records: Vec<Encoded>,
        deadline: Option<Instant>,
    ) {
        let request = self.submit(numbers, records, Patience::Call(deadline).into());
        self.calls.push(request);
    }

    pub fn relay(&mut self, outside: &mut Outside) {
        for &number in &outside.table {
            if !self.rows.contains_key(&number) {
                let record = outside.ledger.encode(number, MessageId::NIL);
                let request = self.submit(number..number + 1, vec![record], RELAY_TERMS);
                self.rows.insert(number, request);
            }
        }
    }

    pub fn withdraw(&mut self) {
        self.rows.clear();
        self.command(Command::Withdraw(RELAY));
    }

    fn command(&mut self, command: Command) {
        if self.sender.is_some() {
            self.commands.push_back(command);
        }
    }

    fn submit(&mut self, numbers: Range<usize>, records: Vec<Encoded>, terms: Terms) -> Request {
        let (reply, answer) = oneshot::channel();
        self.command(Command::Publish {
            records,
            terms,
            reply,
        });
        Request {
            records: numbers,
            terms,
            answer,
        }
    }

    fn tell(&mut self, event: Event, now: Instant) {
        self.is_waiting = false;
        if let Some(sender) = &mut self.sender {
            sender.handle(event, now);
        }
    }

    fn drop_link(&mut self, outside: &mut Outside) {
        if let Some(link) = self.link.take() {
            link.lose(&mut outside.ledger);
        }
    }

    fn lose_link(&mut self, fault: Fault, outside: &mut Outside) {
        self.drop_link(outside);
        self.tell(
            Event::LinkLost {
                fault,
                verdicts: Vec::new(),
            },
            outside.now,
        );
    }

    /// Ends an attempt to connect. Returns whether there was one.
    pub fn finish_connecting(&mut self, outside: &Outside) -> bool {
        if !self.is_connecting || !self.is_waiting {
            return false;
        }
        self.is_connecting = false;
        self.reported_state = LinkState::Ready;
        let result = broker::connect(&outside.conditions).map(|link| self.link = Some(link));
        self.tell(Event::Connected(result), outside.now);
        true
    }

    /// Gives the sender up to `most` verdicts, or the link's fault. Returns whether there was any
    /// news.
    pub fn receive(&mut self, most: usize, outside: &mut Outside) -> bool {
        let Some(link) = self.link.as_mut().filter(|_| self.is_waiting) else {
            return false;
        };
        match link.receive(most) {
            Ok(verdicts) if verdicts.is_empty() => return false,
            Ok(verdicts) => self.tell(Event::Verdicts(verdicts), outside.now),
            Err(fault) => self.lose_link(fault, outside),
        }
        true
    }

    /// Carries out the sender's next action. Returns false if it has nothing to do.
    pub fn drive_sender(&mut self, outside: &mut Outside) -> bool {
        let now = outside.now;
        if self.is_waiting {
            while let Some(command) = self.commands.pop_front() {
                note_command(&command, outside);
                self.tell(Event::Command(command), now);
            }
        }
        if let Some(state) = self
            .link
            .as_ref()
            .map(|link| link.state(&outside.conditions))
            && state != self.reported_state
        {
            self.reported_state = state;
            self.tell(Event::LinkChanged(state), now);
        }
        let Some(sender) = &mut self.sender else {
            return false;
        };
        let may_lock = self.has_lock || !outside.conditions.contains(&Condition::Locked);
        self.is_waiting = false;
        match sender.next_action(now) {
            Action::Connect => {
                assert!(
                    self.link.is_none() && !self.is_connecting,
                    "a second link was opened"
                );
                self.is_connecting = true;
            }
            Action::Send(positions) => {
                let link = self.link.as_mut().expect("messages were sent with no link");
                for message in sender.in_flight(positions) {
                    assert!(
                        self.has_lock || !outside.disk.holds(message.id),
                        "a held message was sent without the lock"
                    );
                    outside.ledger.sent(message);
                    link.send(number_of(message));
                }
            }
            Action::Abort(fault) => self.lose_link(fault, outside),
            Action::DropLink => self.drop_link(outside),
            Action::Commit {
                letters, released, ..
            } => {
                let result = outside.disk.commit(&letters, &released);
                self.tell(Event::Committed(result), now);
            }
            Action::CountHeld => self.tell(Event::Counted(Ok(outside.disk.depths())), now),
            Action::Hold { messages, try_lock } => {
                for to_hold in &messages {
                    outside.ledger.held(&to_hold.message);
                }
                self.has_lock |= try_lock && may_lock;
                self.tell(Event::Held(outside.disk.hold(messages)), now);
            }
            Action::Load { lanes, after } => {
                self.has_lock = may_lock;
                let page = if may_lock {
                    outside.disk.load(&lanes, after).map(Some)
                } else {
                    Ok(None)
                };
                self.tell(Event::Loaded(page), now);
            }
            Action::Unlock => self.has_lock = false,
            Action::Reply(replies) => replies.into_iter().for_each(|reply| reply.send()),
            Action::Wait(until) => {
                assert!(until > now, "the sender would spin");
                self.is_waiting = true;
                return !self.commands.is_empty();
            }
            Action::Exit { .. } => self.exit(outside),
        }
        true
    }

    fn exit(&mut self, outside: &mut Outside) {
        self.sender = None;
        self.commands.clear();
        self.has_lock = false;
        self.drop_link(outside);
        if outside.disk.failures > self.failures_before {
            excuse_outbox(outside);
        }
    }

    /// The answer to a request, if it has come, with each of its outcomes checked.
    fn take_answer(&self, request: &mut Request, outside: &mut Outside) -> Option<Settled> {
        let settled = match request.answer.try_recv() {
            Ok(settled) => settled,
            Err(TryRecvError::Empty) => return None,
            Err(TryRecvError::Closed) => Settled::refused(request.records.len(), closed()),
        };
        assert_eq!(settled.outcomes.len(), request.records.len());
        let has_disk_failed = outside.disk.failures > self.failures_before;
        let may_overflow =
            outside.disk.overflows > self.overflows_before && !request.terms.is_only_copy;
        for (number, outcome) in request.records.clone().zip(&settled.outcomes) {
            match outcome {
                Some(outcome) => outside.ledger.check_outcome(number, outcome, &outside.disk),
                None => {
                    assert!(
                        has_disk_failed || may_overflow || self.is_closing,
                        "record {number} has no outcome"
                    );
                    assert!(
                        settled.stop.is_some(),
                        "record {number} has no outcome, and no error says why"
                    );
                }
            }
        }
        Some(settled)
    }

    pub fn collect_calls(&mut self, outside: &mut Outside) {
        let mut calls = std::mem::take(&mut self.calls);
        calls.retain_mut(|call| self.take_answer(call, outside).is_none());
        self.calls = calls;

        for (number, mut request) in std::mem::take(&mut self.rows) {
            match self.take_answer(&mut request, outside) {
                None => _ = self.rows.insert(number, request),
                Some(settled) if settled.lacks_outcomes() => {}
                Some(_) => _ = outside.table.remove(&number),
            }
        }
    }

    /// Carries out the run's next action. Returns false if it has nothing to do.
    pub fn drive_run(&mut self, scenario: &Scenario, outside: &mut Outside) -> bool {
        let Some(mut run) = self.run.take() else {
            return false;
        };
        let mut has_acted = true;
        match run.machine.next_action() {
            run::Action::Submit {
                records,
                is_from_pipe,
            } => {
                let numbers = run.next_submitted..run.next_submitted + records.len();
                run.next_submitted = numbers.end;
                let terms = Terms {
                    patience: Patience::Run,
                    run: Some(RUN),
                    is_only_copy: is_from_pipe,
                };
                run.requests.push_back(self.submit(numbers, records, terms));
            }
            run::Action::Stop => {
                run.is_stopped = true;
                self.command(Command::Hurry(RUN));
            }
            run::Action::Save(checkpoint) => run.saving = Some(checkpoint),
            run::Action::Report { outcomes, .. } => run.reported += outcomes.len() as u64,
            run::Action::Wait { wants_batch } => {
                if let Some(settled) = run
                    .requests
                    .front_mut()
                    .and_then(|oldest| self.take_answer(oldest, outside))
                {
                    run.requests.pop_front();
                    run.machine
                        .handle(run::Event::Settled(settled), outside.now);
                } else if wants_batch {
                    let event = run.read(scenario, outside);
                    run.machine.handle(event, outside.now);
                } else if let Some(checkpoint) = run.saving.take() {
                    // A save ends as late as it can.
                    let event = match outside.disk.save(checkpoint) {
                        Ok(()) => run::Event::Saved,
                        Err(_) => run::Event::SaveFailed,
                    };
                    run.machine.handle(event, outside.now);
                } else {
                    has_acted = false;
                }
            }
            run::Action::Finish => {
                self.check_summary(run, scenario, outside);
                self.command(Command::Forget(RUN));
                return true;
            }
        }
        self.run = Some(run);
        has_acted
    }

    fn check_summary(&self, run: FakeRun, scenario: &Scenario, outside: &Outside) {
        let taken = if scenario.is_pipe {
            outside.left_pipe
        } else {
            run.next_read
        };
        assert_eq!(
            run.next_submitted, taken,
            "records were read and never handed to the sender"
        );
        assert!(
            run.requests.is_empty(),
            "the run ended before its records were settled"
        );
        let summary = run.machine.into_summary();
        assert_eq!(summary.counts.read, run.reported);
        let is_whole = run.first + summary.counts.read as usize == scenario.input.len();
        assert!(
            is_whole || summary.interrupted || summary.stop.is_some(),
            "a run ended early and did not say so"
        );
        let is_all_counted = run.first + summary.counts.read as usize == taken;
        assert!(
            is_all_counted || summary.stop.is_some(),
            "a run left records uncounted and did not say so"
        );
        if !scenario.is_pipe && is_all_counted && outside.disk.failures == self.failures_before {
            assert_eq!(
                outside.disk.checkpoint.settled as usize, taken,
                "the next run would repeat settled records"
            );
        }
    }
}

impl FakeRun {
    /// What the reader gives next. After a stop it gives only what has already left a pipe.
    fn read(&mut self, scenario: &Scenario, outside: &mut Outside) -> run::Event {
        let total = scenario.input.len();
        if scenario.is_pipe && self.next_read == outside.left_pipe && !self.is_stopped {
            outside.left_pipe = total.min(outside.left_pipe + PIPE_BUFFER);
        }
        let at_hand = match (scenario.is_pipe, self.is_stopped) {
            (true, _) => outside.left_pipe,
            (false, true) => self.next_read,
            (false, false) => total,
        };
        if self.next_read == at_hand {
            return run::Event::ReadEnded(if at_hand == total {
                End::Finished
            } else {
                End::Stopped
            });
        }
        let numbers = self.next_read..at_hand.min(self.next_read + scenario.batch_size);
        self.next_read = numbers.end;
        let seed = outside.disk.checkpoint.seed;
        run::Event::Read(Batch {
            through: numbers.end as u64,
            ends_input: numbers.end == total,
            positions: numbers.clone().map(|number| number as u64).collect(),
            records: numbers
                .map(|number| outside.ledger.encode(number, seed))
                .collect(),
            ..Batch::default()
        })
    }
}

/// Tells the ledger which rows the sender has, from the moment when it gets the command.
fn note_command(command: &Command, outside: &mut Outside) {
    match command {
        Command::Withdraw(_) => {
            for &number in &outside.table {
                outside.ledger.withdrawn(number);
            }
        }
        Command::Publish { records, .. } => {
            for record in records {
                if let Encoded::Message(message) = record {
                    outside.ledger.accepted(number_of(message));
                }
            }
        }
        _ => {}
    }
}

/// The process may have had confirms for rows that it could not delete.
fn excuse_outbox(outside: &mut Outside) {
    for record in outside.disk.held_records() {
        outside.ledger.excuse(record);
    }
}
