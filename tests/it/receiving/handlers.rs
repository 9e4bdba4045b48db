//! Handlers that misbehave: they leave children behind, print too much, or take too long.

use std::time::Duration;

use avropub::worker::Polling;
use avropub::{Done, Job, Worker};
use serde_json::Value;

use super::Queue;
use crate::support::broker::Node;
use crate::support::bus::{Bus, Kind};
use crate::support::{Project, block_on, wait_until};

/// Prints the message's value, which ends its line.
const ECHO: &str = r#"sed -e "s/.*\"value\"://" -e "s/}$//""#;

#[test]
fn a_child_that_keeps_the_output_open_does_not_hold_up_the_worker() {
    let bus = Bus::new(Kind::Local, "@copies: {bind: {topic: copy}}");
    bus.publish(0..2);
    let command = format!("{ECHO}; (while [ -d config ]; do sleep 0.2; done) &");
    bus.run(&format!("work @in --to copy --limit 2 --exec '{command}'"))
        .exits(0);
    assert_eq!(bus.numbers("@copies"), [0, 1]);
}

#[test]
fn a_child_that_keeps_the_input_open_does_not_hold_up_the_worker() {
    let project = Project::empty();
    project.write("in.json", format!("\"{}\"", "x".repeat(500_000)));
    let command = "exec 3<&0; (while [ -e in.json ]; do sleep 0.2; done) >/dev/null 2>&1 & echo 1";
    project
        .run(&format!(
            "work --input in.json --output out.json --exec '{command}'"
        ))
        .exits(0);
    assert_eq!(project.read("out.json"), "[1]\n");
}

/// Whether the process exists and has not ended.
pub(super) fn is_running(pid: &str) -> bool {
    let state = std::process::Command::new("ps")
        .args(["-o", "stat=", "-p", pid])
        .output()
        .unwrap()
        .stdout;
    state
        .trim_ascii()
        .first()
        .is_some_and(|state| *state != b'Z')
}

#[test]
fn a_command_and_its_children_end_with_their_worker() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..1);
    let command =
        "(while [ -d config ]; do sleep 0.2; done) & echo $$ $! >pids; echo begun >&2; wait";
    for signal in ["KILL", "TERM"] {
        let running = bus.start(&format!("work @in --exec '{command}'"));
        running.wait_for_log("begun");
        running.signal(signal);
        if signal == "TERM" {
            wait_until("it gives in", || {
                running.signal("TERM");
                running.err().contains("second signal")
            });
        }
        running.wait();
        let pids = bus.project.read("pids");
        wait_until("the command has ended", || {
            !pids.split_whitespace().any(is_running)
        });
    }
}

#[test]
#[cfg(target_os = "linux")]
fn many_outputs_take_little_more_memory_than_their_text() {
    let project = Project::custom(r#""long""#, "fields: '{{n}}'");
    project.configure("consumer.retries", "0");
    project
        .pipe("publish k", "{\"n\": 1}\n{\"n\": 2}\n")
        .exits(0);
    // The last of the first message's outputs does not fit, so the test need not wait for them all to be stored.
    project.write("outputs", "{\"n\":1}\n".repeat(600_000) + "{}\n");
    let command = "if [ -e once ]; then grep VmHWM /proc/$PPID/status >peak; else touch once; cat outputs; fi";
    project
        .run(&format!("work q --to k --limit 2 --exec '{command}'"))
        .exits(1)
        .says("output 600001 does not fit");
    let peak: usize = project
        .read("peak")
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse()
        .unwrap();
    assert!(peak < 80 * 1024, "5 MB of outputs took {peak} KiB");
    assert_eq!(project.run("consume q --timeout 0").exits(0).out, "");
}

#[test]
fn many_outputs_are_published_in_order_with_ids_of_their_own() {
    let project = Project::custom(r#""long""#, "fields: '{{n}}'");
    project.pipe("publish k", "{\"n\": 0}\n").exits(0);
    project.write(
        "outputs",
        (0..12_000)
            .map(|n| format!("{{\"n\":{n}}}\n"))
            .collect::<String>(),
    );
    project
        .run("work q --to k --limit 1 --exec 'cat outputs'")
        .exits(0);
    let outputs = project.run("consume q --timeout 0").exits(0).lines();
    assert!(
        outputs
            .iter()
            .map(|output| output["value"].as_u64().unwrap())
            .eq(0..12_000)
    );
    let ids: std::collections::HashSet<_> = outputs
        .iter()
        .map(|output| output["message_id"].as_str())
        .collect();
    assert_eq!(ids.len(), 12_000);
}

#[test]
fn an_output_larger_than_any_record_fails_its_try() {
    let project = Project::custom(r#""string""#, "fields: '{{s}}'");
    project.configure("consumer.retries", "0");
    project.pipe("publish k", "{\"s\": \"\"}\n").exits(0);
    project.write("outputs", format!("{{\"s\":\"{}\"}}", "x".repeat(17 << 20)));
    project
        .run("work q --to k --limit 1 --exec 'cat outputs'")
        .exits(1)
        .says("output 1 is larger than 16 MiB");
}

#[test]
fn the_longest_durations_mean_for_ever() {
    let bus = Bus::new(Kind::Local, "");
    let polling = Polling {
        interval: Duration::MAX,
        jitter: Duration::MAX,
        batch: 10,
    };
    let worker = || {
        Worker::new(&bus.named("@in"))
            .idle_timeout(Duration::MAX)
            .handler_timeout(Duration::MAX)
            .limit(1)
    };
    let mut config = bus.project.config();
    config.consumer.max_in_flight = 5;
    for worker in [worker(), worker().limit(2).poll(polling)] {
        bus.publish(0..1);
        let handled = std::sync::Arc::new(tokio::sync::Notify::new());
        let stop = std::sync::Arc::clone(&handled).notified_owned();
        let worked = block_on(
            worker
                .until(stop)
                .run(config.clone(), move |_: Job<Value>| {
                    handled.notify_one();
                    async { Ok(Done::default()) }
                }),
        );
        assert_eq!(worked.unwrap().finished, 1);
    }
    bus.publish(0..1);
    let subscribe = bus
        .consumer()
        .queue(&bus.named("@in"))
        .timeout(Duration::MAX)
        .limit(1);
    assert_eq!(
        block_on(subscribe.for_each(async |_| Ok::<_, String>(()))),
        Ok(1)
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_handler_slower_than_the_consumer_timeout_runs_once_for_each_message() {
    let node = Node::start("consumer_timeout = 1000");
    node.control("eval application:set_env(rabbit,channel_tick_interval,100).");
    for (kind, in_flight) in [("classic", "1"), ("quorum", "3")] {
        let queue = Queue::declare(node.port, kind, &[]);
        queue.project.configure("consumer.max_in_flight", in_flight);
        queue.publish(0..2);
        let ran = queue
            .project
            .run(&queue.named("work @ --limit 2 --exec 'cat; sleep 3'"));
        let ran = ran.exits(0).says("2 finished");
        let mut handled = crate::support::bus::numbers(&ran.lines());
        handled.sort_unstable();
        assert_eq!(handled, [0, 1], "{kind}");
        assert_eq!(queue.recover(), Vec::<u64>::new(), "{kind}");
    }
}
