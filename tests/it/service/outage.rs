//! The service in front of a real broker that fails.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::client::{Call, Service};
use super::{PUBLISH, each};
use crate::support::broker::{Node, Topology, first_arrivals, shared_port, text};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{aliquot, aliquots, wait_until};

#[test]
#[ignore = "needs RabbitMQ"]
fn what_is_held_while_the_broker_is_down_goes_out_in_order_when_it_returns() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(shared_port());
    proxy.set(Mode::Down);
    let project = topology.project_via(proxy.port);
    let service = Service::start(&project);
    for number in 0..10 {
        service.post(PUBLISH, aliquot(number)).gives(202);
    }
    proxy.set(Mode::Pass);
    wait_until("the outbox drains", || service.status()["confirmed"] == 10);
    assert_eq!(topology.first_arrivals(), (0..10).collect::<Vec<_>>());
    assert_eq!(service.status()["circuit"], "closed");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_call_that_the_broker_does_not_answer_is_held_whole() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(shared_port());
    let project = topology.project_via(proxy.port);
    project.configure("producer", "{max_in_flight: 20}");
    let service = Service::start(&project);
    wait_until("it connects", || service.status()["connected"] == true);
    proxy.set(Mode::Silent);
    let answer = service.post(PUBLISH, aliquots(0..500)).gives(202);
    assert_eq!(answer.counts(), [0, 500, 0, 0]);
    assert!(
        answer.json()["records"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("no time left")
    );
    proxy.set(Mode::Down);
    proxy.set(Mode::Pass);
    wait_until("the outbox drains", || service.status()["held"] == 0);
    assert_eq!(topology.first_arrivals(), (0..500).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_unroutable_message_is_dead_until_its_queue_is_bound() {
    let topology = Topology::named(shared_port());
    topology.declare(&[], &[("never", text("sent"))]);
    let project = topology.project();
    project.configure("server", "{hold_after: 1m}");
    let service = Service::start(&project);
    let answer = service.post(PUBLISH, aliquot(7)).gives(422).json();
    assert!(
        answer["records"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("unroutable")
    );
    topology.declare(&[], &[]);
    assert_eq!(
        service
            .post("/v1/dead-letters/retry", json!({"all": true}))
            .gives(200)
            .counts(),
        [1, 0, 0, 0]
    );
    assert_eq!(topology.first_arrivals(), [7]);
}

/// What concurrent callers share.
#[derive(Default)]
struct Callers {
    port: AtomicU16,
    next: AtomicUsize,
    done: AtomicBool,
    /// What each aliquot was answered with, by its number.
    accepted: Mutex<HashMap<usize, Accepted>>,
}

#[derive(Debug)]
struct Accepted {
    status: u16,
    message_id: String,
}

impl Callers {
    /// A caller with a key repeats a call until it is answered. One without gives the call up.
    fn call(&self, size: usize, has_key: bool) {
        while !self.done.load(SeqCst) {
            let first = self.next.fetch_add(size, SeqCst);
            loop {
                let was_answered = self.try_call(first..first + size, has_key);
                if was_answered || !has_key || self.done.load(SeqCst) {
                    break;
                }
            }
        }
    }

    fn try_call(&self, numbers: std::ops::Range<usize>, has_key: bool) -> bool {
        thread::sleep(Duration::from_millis(30));
        let port = self.port.load(SeqCst);
        let call = Call::post(port, PUBLISH, aliquots(numbers.clone()));
        let call = if has_key {
            call.with("Idempotency-Key", numbers.start)
        } else {
            call
        };
        // The port is 0 while the service is being restarted.
        if port == 0 {
            return false;
        }
        let Ok(answer) = call.send() else {
            return false;
        };
        assert!(matches!(answer.status, 200 | 202), "{}", answer.body);
        let json = answer.json();
        let mut accepted = self.accepted.lock().unwrap();
        for (number, id) in numbers.zip(each(&json["records"], "message_id")) {
            let status = answer.status;
            let message_id = id.as_str().unwrap().to_owned();
            accepted.insert(number, Accepted { status, message_id });
        }
        true
    }

    fn wait_for_more(&self, status: u16) {
        let count = || {
            self.accepted
                .lock()
                .unwrap()
                .values()
                .filter(|answer| answer.status == status)
                .count()
        };
        let before = count();
        wait_until(&format!("more records are answered {status}"), || {
            count() >= before + 300
        });
    }
}

/// Ends the callers, also when the test fails.
struct Ending<'a>(&'a Callers);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.done.store(true, SeqCst);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn every_accepted_record_arrives_through_kills_of_the_broker_and_the_service() {
    let node = Node::start("");
    let topology = Topology::new(node.port);
    let callers = &Callers::default();
    node.save_declarations();
    let project = topology.project();
    let start = || {
        let service = Service::start(&project);
        callers.port.store(service.port, SeqCst);
        service
    };
    let kill_and_start = |service: Service| {
        service.process.signal("KILL");
        callers.port.store(0, SeqCst);
        drop(service);
        start()
    };
    let service = thread::scope(|scope| {
        let _ending = Ending(callers);
        let mut service = start();
        for caller in 0..16 {
            let size = if caller < 4 { 5 } else { 1 };
            let has_key = caller % 2 == 0;
            scope.spawn(move || callers.call(size, has_key));
        }
        callers.wait_for_more(200);
        service = kill_and_start(service);
        callers.wait_for_more(200);
        node.kill();
        callers.wait_for_more(202);
        service = kill_and_start(service);
        callers.wait_for_more(202);
        node.restart();
        wait_until("the outbox starts to drain", || {
            service.status()["confirmed"] != 0
        });
        service = kill_and_start(service);
        callers.wait_for_more(200);
        service
    });
    wait_until("the outbox drains", || service.status()["held"] == 0);
    assert_eq!(
        service.status()["dead_letters"],
        0,
        "the broker's bindings are:\n{}",
        node.control("list_bindings")
    );
    service.stop();

    let deliveries = topology.drain();
    let accepted = callers.accepted.lock().unwrap();
    let numbers: HashSet<usize> = first_arrivals(&deliveries).into_iter().collect();
    let ids: HashSet<_> = deliveries.iter().map(|one| one.message_id()).collect();
    let lost: Vec<_> = accepted
        .iter()
        .filter(|(number, answer)| !numbers.contains(number) || !ids.contains(&*answer.message_id))
        .collect();
    assert!(
        lost.is_empty(),
        "{} of {} were lost: {lost:?}",
        lost.len(),
        accepted.len()
    );
    let held = accepted
        .values()
        .filter(|answer| answer.status == 202)
        .count();
    println!(
        "{} accepted, {held} of them with 202; {} arrived twice",
        accepted.len(),
        deliveries.len() - ids.len()
    );
}
