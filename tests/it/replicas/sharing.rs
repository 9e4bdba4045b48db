//! What replicas do together: idempotency keys, draining and retries.

use std::thread;

use serde_json::json;

use super::{KEY, PATIENT, PUBLISH, Replica, Site, mend_template, negative};
use crate::support::broker::first_arrivals;
use crate::support::proxy::Mode;
use crate::support::{aliquot, aliquots, json_lines, wait_until};

/// How many advisory locks the replicas have.
fn locks(site: &Site) -> String {
    site.sql(
        "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database
         WHERE locktype = 'advisory' AND datname = current_database()",
    )
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn one_key_at_two_replicas_at_once_publishes_once() {
    let site = Site::new();
    let replicas = [site.replica(&[PATIENT]), site.replica(&[PATIENT])];
    let mut callers = Vec::new();
    for key in 0..20 {
        for replica in replicas.iter().chain(&replicas) {
            let call = replica.post(PUBLISH, aliquot(key)).with(KEY, key);
            callers.push(thread::spawn(move || call.gives(200)));
        }
    }
    let answers: Vec<_> = callers.into_iter().map(|it| it.join().unwrap()).collect();
    for same_key in answers.chunks(4) {
        assert!(same_key.iter().all(|it| it.body == same_key[0].body));
        let replays = same_key
            .iter()
            .filter_map(|answer| answer.header("idempotent-replayed"));
        assert_eq!(replays.count(), 3);
    }
    for replica in &replicas {
        replica.post(PUBLISH, aliquot(99)).with(KEY, 0).gives(409);
    }
    assert_eq!(site.topology.drain().len(), 20);
    wait_until("the keys are unlocked", || locks(&site) == "0");
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_replica_that_dies_or_hangs_in_mid_call_does_not_block_the_key() {
    let site = Site::new();
    for (number, signal) in ["KILL", "STOP"].into_iter().enumerate() {
        site.broker.set(Mode::Silent);
        let first = site.replica(&[PATIENT]);
        let call = |replica: &Replica| replica.post(PUBLISH, aliquot(number)).with(KEY, signal);
        let _unanswered = call(&first).begin(0).unwrap();
        wait_until("the call has its key", || locks(&site) == "1");
        first.process.signal(signal);

        site.broker.set(Mode::Pass);
        let answer = call(&site.replica(&[PATIENT])).gives(200);
        assert_eq!(answer.header("idempotent-replayed"), None);
        wait_until("the key is unlocked", || locks(&site) == "0");
    }
    assert_eq!(site.topology.first_arrivals(), [0, 1]);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn an_idle_replica_drains_what_dead_ones_held_in_order() {
    let site = Site::new();
    site.broker.set(Mode::Down);
    let idle = site.replica(&[]);
    let busy = [site.replica(&[]), site.replica(&[])];
    for turn in 0..6 {
        let records = aliquots(turn * 200..(turn + 1) * 200);
        busy[turn % 2].post(PUBLISH, records).gives(202);
    }
    busy[0].post(PUBLISH, negative(0)).gives(422);
    drop(busy);

    site.broker.set(Mode::Pass);
    site.wait_until_drained();
    let deliveries = site.topology.drain();
    assert_eq!(first_arrivals(&deliveries), Vec::from_iter(0..1200));
    assert_eq!(deliveries.len(), 1200);
    let letters = idle.get("/v1/dead-letters").gives(200).json();
    assert_eq!(letters["total"], 1);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_call_does_not_overtake_what_another_replica_holds() {
    let site = Site::new();
    let slow = ("producer.rate", "100");
    let (first, second) = (site.replica(&[slow]), site.replica(&[slow]));
    // No message is confirmed this soon at this rate, so most are held while the broker is up.
    first.post(PUBLISH, aliquots(0..300)).gives(202);
    for number in 300..304 {
        let answer = second.post(PUBLISH, aliquot(number)).send().unwrap();
        assert!(matches!(answer.status, 200 | 202), "{}", answer.body);
    }
    site.wait_until_drained();
    assert_eq!(site.topology.first_arrivals(), Vec::from_iter(0..304));
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn another_replica_takes_over_from_one_that_hangs_and_that_one_then_stops() {
    const COUNT: usize = 400;
    let site = Site::new();
    site.broker.set(Mode::Down);
    let hold = "publish-volumes --wait 0";
    site.machine().pipe(hold, aliquots(0..COUNT)).exits(75);
    site.broker.set(Mode::Pass);
    let holder = site.replica(&[("producer", "{rate: 20, max_in_flight: 5}")]);
    wait_until("it drains", || site.held() < COUNT);
    // Its connections stay open and silent, as those of a machine that has vanished do.
    holder.process.signal("STOP");

    let held_before = site.held();
    let _heir = site.replica(&[("producer.rate", "100")]);
    wait_until("the other takes over", || site.held() + 10 < held_before);
    holder.process.signal("CONT");
    site.wait_until_drained();
    let deliveries = site.topology.drain();
    assert_eq!(first_arrivals(&deliveries), Vec::from_iter(0..COUNT));
    // It had read all of them. Only those that it had sent and not deleted can come twice.
    assert!(deliveries.len() <= COUNT + 10, "{}", deliveries.len());
    holder.post(PUBLISH, negative(0)).gives(422);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn two_retries_at_two_replicas_send_each_dead_letter_once() {
    let site = Site::new();
    let records = aliquots(0..1) + &json_lines((1..100).map(negative));
    site.machine().pipe("publish-volumes", records).exits(1);
    let mut retries = Vec::new();
    let replicas = [site.machine(), site.machine()].map(|project| {
        mend_template(&project);
        project.configure("producer.rate", "100");
        project.configure(PATIENT.0, PATIENT.1);
        Replica::start(project)
    });
    for replica in &replicas {
        let call = replica.post("/v1/dead-letters/retry", json!({"all": true}));
        retries.push(thread::spawn(move || call.gives(200).counts()[0]));
    }
    let confirmed: usize = retries.into_iter().map(|it| it.join().unwrap()).sum();
    assert_eq!(confirmed, 99);
    assert_eq!(site.topology.drain().len(), 100);
    assert_eq!(replicas[0].project.run("dlq list --json").lines().len(), 0);
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_file_is_resumed_on_a_machine_that_has_lost_its_disk() {
    let site = Site::new();
    let shared = tempfile::tempdir().unwrap();
    let file = shared.path().join("a.jsonl");
    std::fs::write(&file, aliquots(0..2000)).unwrap();
    let publish = format!("publish-volumes {}", file.display());
    let first_machine = site.machine();
    let first = first_machine.start(&format!("{publish} --rate 100"));
    wait_until("messages arrive", || site.topology.depth() > 20);
    let second = site.machine();
    second.run(&publish).exits(2).says("another run is sending");
    first.signal("TERM");
    first.wait().exits(2);

    wait_until("its locks are gone", || locks(&site) == "0");
    second.run(&publish).exits(0).says("goes on from there");
    assert_eq!(site.topology.first_arrivals(), Vec::from_iter(0..2000));
}
