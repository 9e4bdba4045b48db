//! Three replicas under load, through random kills of themselves, the broker and the database.
//!
//! `AVROPUB_KILLS` sets the number of kills, and `AVROPUB_SEED` picks another order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use super::{KEY, PUBLISH, Replica};
use crate::service::client::Call;
use crate::support::broker::{Node, Topology, first_arrivals};
use crate::support::database::{Database, Kind};
use crate::support::{DEADLINE, aliquots, wait_until};

const REPLICAS: usize = 3;
const CALLERS: usize = 12;

#[derive(Default)]
struct Load {
    /// Each replica's port, or 0 while it is down.
    ports: [AtomicU16; REPLICAS],
    next_number: AtomicUsize,
    is_done: AtomicBool,
    /// The message id that each aliquot was accepted with, by its number.
    accepted: Mutex<BTreeMap<usize, String>>,
    /// The aliquots of calls without a key that were not accepted. They may arrive all the same.
    in_doubt: Mutex<BTreeSet<usize>>,
    answered_202: AtomicUsize,
    answered_503: AtomicUsize,
}

impl Load {
    /// A caller with a key repeats a call at any replica until it is accepted.
    fn call_until_done(&self, caller: usize) {
        let mut random = fastrand::Rng::with_seed(caller as u64);
        let has_key = !caller.is_multiple_of(4);
        while !self.is_done.load(SeqCst) {
            let size = random.usize(1..5);
            let first = self.next_number.fetch_add(size, SeqCst);
            let began = Instant::now();
            while !self.try_call(random.usize(..REPLICAS), first..first + size, has_key) {
                if !has_key {
                    self.in_doubt.lock().unwrap().extend(first..first + size);
                    break;
                }
                assert!(began.elapsed() < 2 * DEADLINE, "a call is never accepted");
            }
        }
    }

    fn try_call(&self, replica: usize, numbers: Range<usize>, has_key: bool) -> bool {
        thread::sleep(Duration::from_millis(100));
        let port = self.ports[replica].load(SeqCst);
        if port == 0 {
            return false;
        }
        let mut call = Call::post(port, PUBLISH, aliquots(numbers.clone()));
        if has_key {
            call = call.with(KEY, numbers.start);
        }
        let Ok(answer) = call.send() else {
            return false;
        };
        match answer.status {
            200 => {}
            202 => _ = self.answered_202.fetch_add(1, SeqCst),
            503 => {
                self.answered_503.fetch_add(1, SeqCst);
                return false;
            }
            507 => {
                // The answer is final for its key, and some of the records were refused.
                self.in_doubt.lock().unwrap().extend(numbers.clone());
            }
            status => panic!("{status}: {}", answer.body),
        }
        let json = answer.json();
        let mut accepted = self.accepted.lock().unwrap();
        for (number, record) in numbers.zip(json["records"].as_array().unwrap()) {
            if record["outcome"] != "refused" {
                accepted.insert(number, record["message_id"].as_str().unwrap().to_owned());
            }
        }
        true
    }

    fn wait_for_more_accepted(&self) {
        let count = || self.accepted.lock().unwrap().len();
        let before = count();
        wait_until("more records are accepted", || count() > before + 60);
    }
}

fn wait_for_more(what: &str, answers: &AtomicUsize) {
    let before = answers.load(SeqCst);
    wait_until(what, || answers.load(SeqCst) > before + CALLERS);
}

/// Ends the callers, also when the test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_done.store(true, SeqCst);
    }
}

#[derive(Clone, Copy)]
enum Victim {
    Replica,
    Broker,
    Database,
    BrokerAndDatabase,
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn exactly_the_accepted_records_arrive_through_kills_of_everything() {
    let node = Node::start("");
    let topology = Topology::new(node.port);
    node.save_declarations();
    let database = Database::private(Kind::Postgres);
    let load = &Load::default();
    let start = |index: usize| {
        let project = topology.project();
        project.configure("state_url", &database.url());
        let replica = Replica::start(project);
        load.ports[index].store(replica.port, SeqCst);
        replica
    };
    let mut replicas: Vec<Option<Replica>> = (0..REPLICAS).map(|at| Some(start(at))).collect();
    let mut random = fastrand::Rng::with_seed(variable("AVROPUB_SEED", 1));

    thread::scope(|scope| {
        let _ending = Ending(load);
        for caller in 0..CALLERS {
            scope.spawn(move || load.call_until_done(caller));
        }
        let mut victims = Vec::new();
        for _ in 0..variable("AVROPUB_KILLS", 4) {
            if victims.is_empty() {
                use Victim::{Broker, BrokerAndDatabase, Database, Replica};
                victims = vec![Replica, Broker, Database, BrokerAndDatabase];
                random.shuffle(&mut victims);
            }
            // A replica dies in every round, whatever else is down then.
            let index = random.usize(..REPLICAS);
            let mut replace_replica = || {
                load.ports[index].store(0, SeqCst);
                replicas[index] = None;
                replicas[index] = Some(start(index));
            };
            load.wait_for_more_accepted();
            match victims.pop().unwrap() {
                Victim::Replica => replace_replica(),
                Victim::Broker => {
                    node.kill();
                    wait_for_more("messages are held", &load.answered_202);
                    replace_replica();
                    node.restart();
                }
                Victim::Database => {
                    database.kill();
                    wait_for_more("calls are refused", &load.answered_503);
                    replace_replica();
                    database.start();
                }
                Victim::BrokerAndDatabase => {
                    node.kill();
                    wait_for_more("messages are held", &load.answered_202);
                    database.kill();
                    node.restart();
                    replace_replica();
                    database.start();
                }
            }
        }
        load.wait_for_more_accepted();
    });
    let count = |table: &str| database.sql(&format!("SELECT count(*) FROM avropub_state.{table}"));
    wait_until("the outbox drains", || count("outbox") == "0");
    assert_eq!(count("dead_letters"), "0");
    drop(replicas);

    // This also checks that the copies of a record have one id.
    let deliveries = topology.drain();
    let numbers = first_arrivals(&deliveries);
    let mut seen = BTreeSet::new();
    let ids = deliveries.iter().map(|delivery| delivery.message_id());
    let first_ids = ids.filter(|id| seen.insert(*id)).map(str::to_owned);
    let mut arrived: BTreeMap<usize, String> = numbers.into_iter().zip(first_ids).collect();
    let accepted = load.accepted.lock().unwrap();
    let in_doubt = load.in_doubt.lock().unwrap();
    arrived.retain(|number, _| accepted.contains_key(number) || !in_doubt.contains(number));
    let lost = accepted.keys().filter(|it| !arrived.contains_key(it));
    assert_eq!(lost.collect::<Vec<_>>(), [&0; 0], "these were lost");
    assert!(arrived == *accepted, "others arrived, or with other ids");
    println!(
        "{} records were accepted, and {} copies came",
        accepted.len(),
        deliveries.len() - seen.len()
    );
}
