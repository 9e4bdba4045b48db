//! What a simulation is made of, and how it is drawn at random.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::model::message::{Message, Priority};

/// The schema key and priority of each lane.
pub const LANES: [(&str, Priority); 3] = [
    ("a", Priority::NORMAL),
    ("a", Priority::HIGH),
    ("b", Priority::NORMAL),
];

/// A message's body starts with its record's number.
pub fn number_of(message: &Message) -> usize {
    usize::from(u16::from_be_bytes([message.body[0], message.body[1]]))
}

/// How a record fares if nothing goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Delivered,
    Skipped,
    Invalid,
    Unroutable,
    /// The broker closes the channel over it, without saying which message it was.
    Poisonous,
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub fate: Fate,
    /// One of three lanes. The first two share a schema key and differ in priority.
    pub lane: usize,
    pub size: usize,
}

/// A fault that lasts until it is lifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    BrokerDown,
    /// The network takes connections and messages, and passes nothing on.
    BlackHole,
    LoginRefused,
    Alarm,
    /// The broker nacks this lane's messages.
    QueueFull(usize),
    ExchangeMissing(usize),
    DiskFull,
    /// The outbox has reached `max_outbox_mib`.
    OutboxFull,
    /// Another process has the outbox's lock, even if this one had it until now.
    Locked,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// Every party takes one turn.
    Round,
    /// The sender takes up to this many actions, so that a crash can come between any two.
    Sender(usize),
    Run(usize),
    Connect,
    /// The broker takes this many messages off the wire.
    BrokerReads(usize),
    /// This many verdicts arrive at once, as when acks are merged.
    Verdicts(usize),
    Pass(Duration),
    Call {
        records: Vec<Record>,
        hold_after: Option<Duration>,
    },
    /// Rows are added to a relay's table, and the relay hands over all that it has not yet.
    Insert(Vec<Record>),
    /// The relay loses its lock, and takes its messages back.
    Withdraw,
    Begin(Condition),
    LiftAll,
    Cut,
    /// A bit flips in the oldest held message.
    Damage,
    Interrupt,
    Close,
    Crash,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub max_in_flight: usize,
    pub wait: Duration,
    pub rate: Option<f64>,
    pub batch_size: usize,
    /// The records of the run, which starts with each process.
    pub input: Vec<Record>,
    pub is_pipe: bool,
    pub steps: Vec<Step>,
    pub jitter_seed: u64,
}

fn record() -> impl Strategy<Value = Record> {
    let fate = prop_oneof![
        20 => Just(Fate::Delivered),
        1 => Just(Fate::Skipped),
        1 => Just(Fate::Invalid),
        2 => Just(Fate::Unroutable),
        1 => Just(Fate::Poisonous),
    ];
    (fate, select(&[0, 0, 0, 1, 2][..]), 8..12_usize).prop_map(|(fate, lane, size)| Record {
        fate,
        lane,
        size,
    })
}

fn millis(choices: &'static [u64]) -> impl Strategy<Value = Duration> {
    select(choices).prop_map(Duration::from_millis)
}

fn condition() -> impl Strategy<Value = Condition> {
    use Condition::*;
    select(
        &[
            BrokerDown,
            BrokerDown,
            BlackHole,
            LoginRefused,
            Alarm,
            QueueFull(0),
            QueueFull(2),
            ExchangeMissing(0),
            ExchangeMissing(2),
            DiskFull,
            OutboxFull,
            Locked,
        ][..],
    )
}

fn step() -> impl Strategy<Value = Step> {
    let call = (
        vec(record(), 0..4),
        proptest::option::of(millis(&[0, 30, 2000])),
    )
        .prop_map(|(records, hold_after)| Step::Call {
            records,
            hold_after,
        });
    let progress = prop_oneof![
        6 => Just(Step::Round),
        5 => (1..6_usize).prop_map(Step::Sender),
        4 => (1..6_usize).prop_map(Step::Run),
        1 => Just(Step::Connect),
        2 => (1..6_usize).prop_map(Step::BrokerReads),
        2 => (1..9_usize).prop_map(Step::Verdicts),
        5 => millis(&[1, 25, 25, 120, 120, 1100, 2500, 11_000, 31_000]).prop_map(Step::Pass),
        2 => call,
        2 => vec(record(), 0..4).prop_map(Step::Insert),
    ];
    let upset = prop_oneof![
        8 => condition().prop_map(Step::Begin),
        5 => Just(Step::LiftAll),
        3 => Just(Step::Cut),
        1 => Just(Step::Damage),
        1 => Just(Step::Interrupt),
        1 => Just(Step::Withdraw),
        1 => Just(Step::Close),
        2 => Just(Step::Crash),
    ];
    prop_oneof![7 => progress, 1 => upset]
}

prop_compose! {
    pub fn scenario()(
        max_in_flight in select(&[1, 2, 4, 8][..]),
        wait in millis(&[0, 1000, 30_000]),
        rate in proptest::option::weighted(0.1, Just(20.0)),
        batch_size in 1..3_usize,
        input in vec(record(), 0..40),
        is_pipe in proptest::bool::weighted(0.3),
        steps in vec(step(), 0..120),
        jitter_seed in any::<u64>(),
    ) -> Scenario {
        Scenario { max_in_flight, wait, rate, batch_size, input, is_pipe, steps, jitter_seed }
    }
}
