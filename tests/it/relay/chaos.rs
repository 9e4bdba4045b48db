//! Sixteen writers on each database commit and roll back, while the relays, the broker and the
//! databases are killed.
//!
//! `AVROPUB_CHAOS_ROUNDS` repeats the kills, and `AVROPUB_CHAOS_SEED` draws another schedule.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::client::Client;
use super::rig::{ACTIVE, Rig, STANDBY, insert};
use crate::support::broker::Node;
use crate::support::database::{Database, Kind};
use crate::support::project::Running;
use crate::support::{KEY, wait_until};

const WRITERS: usize = 16;
/// Each writer numbers its rows upwards, in a range of this size.
const RANGE: usize = 10_000_000;

#[derive(Clone, Copy, Debug)]
enum Kill {
    Relays,
    Databases,
    Broker,
}

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |value| value.parse().unwrap())
}

/// Stops the writers also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Each transaction also writes its numbers to the table `committed`. That is the truth, even for
/// a commit whose answer was lost.
fn write(database: &Database, writer: usize, mut random: Rng, is_over: &AtomicBool) {
    let mut next = writer * RANGE;
    let mut client = None;
    while !is_over.load(SeqCst) {
        thread::sleep(Duration::from_millis(random.u64(..400)));
        let Some(mut connected) = client.take().or_else(|| Client::try_of(database).ok()) else {
            continue;
        };
        let mut statements = vec!["BEGIN".to_owned()];
        for _ in 0..random.usize(1..4) {
            let row = insert(KEY, [next]);
            statements.push(format!("{row} INSERT INTO committed VALUES ({next})"));
            next += 1;
        }
        let end = if random.u8(..4) == 0 {
            "ROLLBACK"
        } else {
            "COMMIT"
        };
        statements.push(end.to_owned());
        let went_through = statements.iter().all(|sql| {
            // Other writers take later ids in the meantime, and commit them first.
            thread::sleep(Duration::from_millis(random.u64(..40)));
            connected.try_run(sql).is_ok()
        });
        client = went_through.then_some(connected);
    }
}

/// Two relays on one database, the older first.
struct Relays<'a> {
    rig: &'a Rig,
    processes: Vec<Running>,
}

impl Relays<'_> {
    fn add(&mut self) {
        let relay = self.rig.project.start("relay");
        wait_until("a relay has its role", || {
            relay.err().contains(ACTIVE) || relay.err().contains(STANDBY)
        });
        self.processes.push(relay);
    }

    fn replace_the_active_one(&mut self) {
        let is_active = |relay: &Running| {
            let log = relay.err();
            log.rfind(ACTIVE) > log.rfind(STANDBY)
        };
        let active = self.processes.iter().position(is_active);
        self.processes.remove(active.unwrap_or(0));
        self.add();
    }

    fn wait_for_progress(&self) {
        let before = self.rig.topology.depth();
        wait_until("more rows arrive", || {
            self.rig.topology.depth() > before + 10
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and RabbitMQ"]
fn exactly_the_committed_rows_arrive_through_kills_and_copies_keep_their_ids() {
    let mut random = Rng::with_seed(setting("AVROPUB_CHAOS_SEED"));
    let broker = Node::start("");
    let rigs = Kind::BOTH.map(|kind| Rig::on(Database::private(kind), broker.port));
    broker.save_declarations();
    let mut all_relays = rigs.each_ref().map(|rig| Relays {
        rig,
        processes: Vec::new(),
    });
    for relays in &mut all_relays {
        relays.rig.database.sql("CREATE TABLE committed (n bigint)");
        relays.add();
        relays.add();
    }

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        for rig in &rigs {
            for writer in 0..WRITERS {
                let (random, is_over) = (random.fork(), &is_over);
                scope.spawn(move || write(&rig.database, writer, random, is_over));
            }
        }
        for _ in 0..setting("AVROPUB_CHAOS_ROUNDS") {
            let mut kills = vec![Kill::Databases, Kill::Broker];
            kills.extend([Kill::Relays; 4]);
            random.shuffle(&mut kills);
            for kill in kills {
                all_relays.iter().for_each(Relays::wait_for_progress);
                thread::sleep(Duration::from_millis(random.u64(..200)));
                match kill {
                    Kill::Relays => all_relays
                        .iter_mut()
                        .for_each(Relays::replace_the_active_one),
                    Kill::Databases => {
                        rigs.iter().for_each(|rig| rig.database.kill());
                        rigs.iter().for_each(|rig| rig.database.start());
                    }
                    Kill::Broker => {
                        broker.kill();
                        broker.restart();
                    }
                }
            }
        }
        all_relays.iter().for_each(Relays::wait_for_progress);
    });
    rigs.iter().for_each(check_arrivals);
}

fn check_arrivals(rig: &Rig) {
    rig.wait_for_rows(0);
    let committed = rig.database.sql("SELECT n FROM committed");
    let committed: BTreeSet<usize> = committed.lines().map(|n| n.parse().unwrap()).collect();
    // This checks that copies keep their ids, and that no two rows share one.
    let arrived = rig.topology.first_arrivals();
    let different: BTreeSet<usize> = arrived.iter().copied().collect();
    let odd: Vec<_> = committed.symmetric_difference(&different).collect();
    assert!(
        odd.is_empty(),
        "{:?}: lost or made up: {odd:?}",
        rig.database.kind
    );

    let mut latest = HashMap::new();
    for number in arrived {
        let earlier = latest.insert(number / RANGE, number);
        assert!(earlier < Some(number), "{earlier:?} overtook {number}");
    }
    assert!(rig.project.run("outbox list --json").lines().is_empty());
}
