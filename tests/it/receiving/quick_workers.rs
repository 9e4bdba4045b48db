//! A quick worker takes messages ahead. That must not lose, reorder or hoard any.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use avropub::worker::{Halt, Worked};
use avropub::{Done, Job, Worker};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::{Queue, number, range};
use crate::support::broker::shared_port;
use crate::support::bus::{Bus, Kind};
use crate::support::{block_on, wait_until};

const COUNT: u64 = 1500;
/// By this message a worker has been running for long enough to take others ahead.
const PAUSE_AT: u64 = 300;

/// A worker that is quick until it gets to [`PAUSE_AT`], where it waits to be let go.
struct Paused {
    handled: Arc<Mutex<Vec<u64>>>,
    go: Arc<Notify>,
    stop: Arc<Notify>,
    task: JoinHandle<avropub::Result<Worked>>,
}

impl Paused {
    /// It returns once messages have been taken ahead.
    fn start(queue: &Queue) -> Paused {
        let paused = Paused::start_with(queue, COUNT);
        wait_until("it has taken messages ahead", || {
            ready(queue) < COUNT - PAUSE_AT - 2
        });
        paused
    }

    fn start_with(queue: &Queue, count: u64) -> Paused {
        queue.publish(0..count as usize);
        let handled = Arc::new(Mutex::new(Vec::new()));
        let (go, stop) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let (noted, may_go) = (Arc::clone(&handled), Arc::clone(&go));
        let handler = move |job: Job<Value>| {
            let number = number(&job.delivery);
            noted.lock().unwrap().push(number);
            let may_go = Arc::clone(&may_go);
            async move {
                if number < PAUSE_AT {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                } else if number == PAUSE_AT {
                    may_go.notified().await;
                }
                Ok(Done::default())
            }
        };
        let worker = Worker::new(queue.name()).until(Arc::clone(&stop).notified_owned());
        let running = worker.run(queue.project.config(), handler);
        let task = block_on(async { vec![tokio::spawn(running)] }).remove(0);
        let paused = Paused {
            handled,
            go,
            stop,
            task,
        };
        wait_until("it has paused", || paused.handled().contains(&PAUSE_AT));
        paused
    }

    fn handled(&self) -> Vec<u64> {
        self.handled.lock().unwrap().clone()
    }

    fn finish(self) -> Vec<u64> {
        self.stop.notify_one();
        self.go.notify_one();
        assert_eq!(block_on(self.task).unwrap().unwrap().stop, None);
        self.handled.lock().unwrap().clone()
    }
}

/// How many messages the queue has given to no consumer.
fn ready(queue: &Queue) -> u64 {
    let arguments = json!({"queue": queue.name(), "passive": true});
    let declared = queue.topology.call("queue_declare", arguments);
    declared["message_count"].as_u64().unwrap()
}

fn classic() -> Queue {
    Queue::declare(shared_port(), "classic", &[])
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_stop_finishes_what_was_taken_ahead_and_leaves_the_rest_in_order() {
    let queue = classic();
    let mut handled = Paused::start(&queue).finish();
    handled.extend(queue.take());
    assert_eq!(handled, range(0..COUNT));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_worker_that_turns_slow_lets_another_have_what_it_took_ahead() {
    let queue = classic();
    let paused = Paused::start(&queue);
    // It may keep the message that it is handling, and one more for each of its subscriptions.
    let others = COUNT - PAUSE_AT - 3;
    let ran = queue
        .project
        .run(&queue.named(&format!("consume @ --limit {others}")));
    let mut all = crate::support::bus::numbers(&ran.exits(0).lines());
    all.extend(paused.finish());
    all.extend(queue.take());
    all.sort_unstable();
    assert_eq!(all, range(0..COUNT));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_worker_that_is_cut_off_with_messages_taken_ahead_loses_none() {
    let queue = Queue::quorum(1);
    let paused = Paused::start(&queue);
    paused.task.abort();
    let left = queue.recover();
    assert!(left.ends_with(&range(PAUSE_AT..COUNT)), "{left:?}");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn outputs_keep_their_order_and_are_all_confirmed() {
    let bus = Bus::new(Kind::RabbitMq, "@copies: {bind: {topic: copy}}");
    bus.publish(0..3000);
    bus.run("work @in --to copy --limit 2900")
        .exits(0)
        .says("2900 finished")
        .says("2900 confirmed");
    assert_eq!(bus.numbers("@copies"), range(0..2900));
    assert_eq!(bus.numbers("@in"), range(2900..3000));
}

#[test]
fn a_halt_stops_the_worker_and_leaves_its_message_in_the_queue() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..3);
    let has_run = Arc::new(AtomicBool::new(false));
    let worker = Worker::new(&bus.named("@in"));
    let worked = block_on(worker.run(bus.project.config(), move |_: Job<Value>| {
        let is_second = has_run.swap(true, SeqCst);
        async move {
            if is_second {
                return Err(Halt::new("the licence has run out").into());
            }
            Ok(Done::default())
        }
    }));
    let worked = worked.unwrap();
    assert_eq!(worked.stop.unwrap().to_string(), "the licence has run out");
    assert_eq!((worked.finished, worked.dead), (1, 0));
    assert_eq!(bus.numbers("@in"), [1, 2]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn messages_that_come_after_a_slow_one_has_begun_go_to_another() {
    let queue = classic();
    let paused = Paused::start_with(&queue, PAUSE_AT + 1);
    // Until then, the last acknowledgements still wake the worker.
    std::thread::sleep(Duration::from_millis(200));
    let next = PAUSE_AT as usize + 1;
    queue.publish(next..next + 20);
    let consume = queue.named("consume @ --limit 17 --timeout 30s");
    assert_eq!(queue.project.run(&consume).exits(0).lines().len(), 17);
    paused.finish();
}
