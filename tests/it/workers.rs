//! Workers, in the library and as `work`. Most scenarios run on the local bus and on RabbitMQ.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use avropub::worker::Polling;
use avropub::{Done, Event, Job, Worker};
use serde_json::{Value, json};

use crate::support::broker::{Topology, shared_port};
use crate::support::bus::{Bus, Kind, numbers, on_each_bus};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, aliquots, block_on, wait_until};

on_each_bus! {
    outputs_reach_their_keys_and_feedback_tells_of_each_message,
    failures_panics_and_time_outs_are_retried_and_then_dead,
    as_many_run_at_once_as_max_in_flight_allows,
    an_open_circuit_leaves_messages_in_the_queue,
    an_output_key_without_config_never_acknowledges_an_input,
    a_worker_killed_mid_message_loses_nothing_unless_it_acks_early,
    sigterm_finishes_what_was_begun,
    a_time_out_of_zero_handles_what_is_there,
    a_command_gets_messages_on_standard_input_only,
}

/// Prints the message's value, which ends its line.
pub const ECHO: &str = r#"sed -e "s/.*\"value\"://" -e "s/}$//""#;

#[derive(serde::Deserialize)]
struct Numbered {
    #[serde(rename = "insertSize")]
    number: usize,
}

fn outputs_reach_their_keys_and_feedback_tells_of_each_message(kind: Kind) {
    let bus = Bus::new(
        kind,
        "@copies: {bind: {topic: copy}}, @spares: {bind: {topic: spare}}, @feedback: {}",
    );
    bus.project.configure(
        "amqp.schemas.subjects.volume_tracking.headers",
        "{job_id: 'job-{{insert_size}}'}",
    );
    bus.project.configure("consumer.retries", "0");
    bus.publish(0..4);
    let worker = Worker::new(&bus.named("@in"))
        .name("copier")
        .to("copy")
        .to("spare")
        .feedback(&bus.named("@feedback"))
        .limit(4);
    let worked = block_on(
        worker.run(bus.project.config(), |job: Job<Value>| async move {
            Ok(match job.value["insertSize"].as_u64() {
                Some(0) => Done::default(),
                Some(1) => Done::default().output(&job.value),
                Some(2) => Done::default().output_to("spare", &job.value),
                _ => Done::default()
                    .output(&job.value)
                    .output(&json!({"not": "an aliquot"})),
            })
        }),
    );
    let worked = worked.unwrap();
    assert_eq!(
        (
            worked.finished,
            worked.dead,
            worked.outputs.confirmed,
            worked.stop
        ),
        (3, 1, 3, None)
    );
    assert_eq!(
        ["@in", "@copies", "@spares"].map(|queue| bus.numbers(queue)),
        [vec![], vec![1], vec![1, 2]]
    );

    let feedback: Vec<Value> = bus
        .take("@feedback")
        .iter()
        .map(|message| message["value"].clone())
        .collect();
    assert_eq!(
        feedback
            .iter()
            .map(|told| told["event"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" "),
        "start complete start complete start complete start error"
    );
    let last = &feedback[7];
    assert_eq!(
        json!([
            last["worker"],
            last["queue"],
            last["job_id"],
            last["message_id"]
        ]),
        json!([
            "copier",
            bus.named("@in"),
            "job-3",
            feedback[6]["message_id"].as_str().unwrap()
        ])
    );
    assert!(
        last["error"]
            .as_str()
            .unwrap()
            .contains("output 2 does not fit copy")
    );
}

fn failures_panics_and_time_outs_are_retried_and_then_dead(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..5);
    let (mut config, events) = (bus.project.config(), Arc::new(Mutex::new(Vec::new())));
    (
        config.consumer.retries,
        config.circuit_breaker.failure_threshold,
    ) = (1, 9);
    let recorded = Arc::clone(&events);
    config.on_event(move |event| {
        recorded
            .lock()
            .unwrap()
            .extend(if let Event::HandlerFailed { reason, .. } = event {
                Some(reason)
            } else {
                None
            })
    });
    let worker = Worker::new(&bus.named("@in"))
        .handler_timeout(Duration::from_millis(300))
        .limit(5);
    let worked = block_on(worker.run(config, |job: Job<Numbered>| async move {
        match (job.value.number, job.attempt) {
            (0, _) | (3, 1) => Err("no luck".into()),
            (1, _) => panic!("on purpose"),
            (2, _) => std::future::pending().await,
            _ => Ok(Done::default()),
        }
    }));
    assert_eq!(
        worked.map(|worked| (worked.finished, worked.dead)),
        Ok((2, 3))
    );
    let errors: Vec<Value> = bus
        .run("dlq list --json")
        .lines()
        .iter()
        .map(|letter| letter["error"].clone())
        .collect();
    assert_eq!(
        errors,
        [
            "no luck",
            "the handler panicked: on purpose",
            "the handler did not finish in 300ms"
        ]
        .map(|reason| format!("{reason} (tried 2 time(s))"))
    );
    wait_until("the events are in", || events.lock().unwrap().len() == 3);

    bus.run("dlq retry --all").exits(0);
    assert_eq!(bus.numbers("@in"), [0, 1, 2]);
}

fn as_many_run_at_once_as_max_in_flight_allows(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.project.configure("consumer.max_in_flight", "4");
    for polling in [
        None,
        Some(Polling {
            interval: Duration::from_millis(20),
            jitter: Duration::from_millis(5),
            batch: 3,
        }),
    ] {
        bus.publish(0..41);
        // No handler ends until four are running.
        let (barrier, running) = (
            Arc::new(tokio::sync::Barrier::new(4)),
            Arc::new(AtomicUsize::new(0)),
        );
        let worker = polling
            .into_iter()
            .fold(Worker::new(&bus.named("@in")).limit(40), Worker::poll);
        let worked = block_on(worker.run(bus.project.config(), move |_: Job<Numbered>| {
            let (barrier, running) = (Arc::clone(&barrier), Arc::clone(&running));
            async move {
                assert!(running.fetch_add(1, SeqCst) < 4);
                barrier.wait().await;
                running.fetch_sub(1, SeqCst);
                Ok(Done::default())
            }
        }));
        assert_eq!(
            (worked.unwrap().finished, bus.numbers("@in")),
            (40, vec![40])
        );
    }
}

fn an_open_circuit_leaves_messages_in_the_queue(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.project.configure("consumer.retries", "0");
    bus.project
        .configure("circuit_breaker.recovery_timeout", "1h");
    bus.publish(0..10);
    let running = bus.start("work @in --exec false");
    running.wait_for_log("is open");
    wait_until("it has given back what it held", || {
        bus.run("consume @in --peek").lines().len() == 7
    });
    running.signal("TERM");
    running.wait().exits(1).says("0 finished, 3 dead");

    // Once its cause is gone, probes close it again.
    bus.project
        .configure("circuit_breaker.recovery_timeout", "100ms");
    bus.run(r#"work @in --limit 7 --exec 'grep -q "sample [6-9]"'"#)
        .exits(1)
        .says("closed again")
        .says("4 finished, 3 dead");
}

fn an_output_key_without_config_never_acknowledges_an_input(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..1);
    bus.run("work @in --exec cat --to nowhere")
        .exits(3)
        .says("nowhere");
    bus.project.configure("enabled", "false");
    bus.run("work @in --exec cat --to copy")
        .exits(3)
        .says("disabled");
    assert_eq!(bus.numbers("@in"), [0]);
}

/// Starts a worker on a command that says when it has begun, and goes on once the file `go` exists.
fn held_up(bus: &Bus) -> crate::support::project::Running {
    let _ = std::fs::remove_file(bus.project.path("go"));
    let running = bus.start(&format!(
        "work @in --to copy --exec 'echo begun >&2; while [ -d config -a ! -e go ]; do sleep 0.02; done; {ECHO}'"
    ));
    running.wait_for_log("begun");
    running
}

fn a_worker_killed_mid_message_loses_nothing_unless_it_acks_early(kind: Kind) {
    let bus = Bus::new(kind, "@copies: {bind: {topic: copy}}");
    bus.publish(0..3);
    drop(held_up(&bus));
    wait_until("the message is back", || {
        bus.run("consume @in --peek").lines().len() == 3
    });
    bus.run(&format!("work @in --to copy --limit 1 --exec '{ECHO}'"))
        .exits(0);
    assert_eq!(bus.numbers("@copies"), [0]);

    bus.project.configure("consumer.late_ack", "false");
    drop(held_up(&bus));
    assert_eq!(numbers(&bus.run("consume @in --limit 1").lines()), [2]);
}

fn sigterm_finishes_what_was_begun(kind: Kind) {
    let bus = Bus::new(kind, "@copies: {bind: {topic: copy}}");
    bus.publish(0..3);
    let running = held_up(&bus);
    running.signal("TERM");
    running.wait_for_log("finishing 1");
    bus.project.write("go", "");
    running.wait().exits(0).says("1 finished");
    assert_eq!(
        (bus.numbers("@copies"), bus.numbers("@in")),
        (vec![0], vec![1, 2])
    );
}

fn a_time_out_of_zero_handles_what_is_there(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..3);
    // What a command leaves running does not hold the worker up.
    bus.run("work @in --timeout 0 --exec '(while [ -d config ]; do sleep 0.1; done) >/dev/null &'")
        .exits(0)
        .says("3 finished");
}

#[test]
fn a_second_signal_ends_a_worker_that_is_waiting_for_its_command() {
    let bus = Bus::new(Kind::Local, "");
    bus.publish(0..1);
    let running = bus.start(
        "work @in --limit 1 --exec 'echo begun >&2; while [ -d config ]; do sleep 0.1; done'",
    );
    running.wait_for_log("begun");
    wait_until("it gives in", || {
        running.signal("TERM");
        running.err().contains("second signal")
    });
    running.wait().exits(130);
}

fn a_command_gets_messages_on_standard_input_only(kind: Kind) {
    let bus = Bus::new(kind, "@copies: {bind: {topic: copy}}");
    bus.project.configure("consumer.retries", "0");
    bus.project
        .pipe(
            "publish-volumes",
            aliquots(0..4).replace("sample 0", "$(touch made); `touch made`"),
        )
        .exits(0);
    bus.run(&format!("work @in --to copy --limit 1 --exec '{ECHO}'"))
        .exits(0);
    assert_eq!(
        (
            &bus.take("@copies")[0]["value"]["sampleName"],
            bus.project.path("made").exists()
        ),
        (&json!("$(touch made); `touch made`"), false)
    );

    bus.run("work @in --to copy --limit 1 --exec 'echo too warm >&2; exit 7'")
        .exits(1)
        .says("exit status: 7: too warm");
    bus.run("work @in --to copy --limit 1 --exec 'echo nonsense'")
        .exits(1)
        .says("not JSON Lines");
    bus.run("work @in --limit 1 --handler-timeout 100ms --exec 'sleep 600 & wait'")
        .exits(1)
        .says("did not finish");
    assert!(bus.take("@copies").is_empty());
}

#[test]
fn file_mode_runs_the_handler_once_with_no_config() {
    let project = Project::empty();
    for input in [
        r#"{"n": 9007199254740993}"#,
        "{\n  \"message_id\": \"m\",\n  \"value\": {\"n\": 9007199254740993}\n}",
    ] {
        project.write("in.json", input);
        project
            .run(&format!(
                "work --input in.json --output out.json --exec '{ECHO}; echo 2'"
            ))
            .exits(0);
        assert_eq!(project.read("out.json"), "[{\"n\":9007199254740993},2]\n");
    }
    project
        .run("work --input in.json --output failed.json --exec false")
        .exits(1);
    assert!(!project.path("failed.json").exists());
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_worker_reconnects_and_subscribes_again_after_a_cancel() {
    let topology = Topology::new(shared_port());
    let (proxy, direct) = (Proxy::to(topology.port), topology.project());
    let project = topology.project_via(proxy.port);
    proxy.set(Mode::Down);
    let running = project.start(&format!(
        "work {} --exec 'cat; while [ -e hold ]; do sleep 0.02; done'",
        topology.name
    ));
    running.wait_for_log("cannot connect");
    proxy.set(Mode::Pass);
    let handles = |number: usize, times| {
        wait_until("the message is handled", || {
            running
                .out()
                .matches(&format!("\"sample {number}\""))
                .count()
                == times
        });
    };
    project.write("hold", "");
    direct.pipe("publish-volumes", aliquots(0..1)).exits(0);
    handles(0, 1);

    // The connection goes while the message is being handled, so it comes again, and is only acknowledged.
    proxy.set(Mode::Down);
    std::fs::remove_file(project.path("hold")).unwrap();
    running.wait_for_log("trying again");
    proxy.set(Mode::Pass);
    direct.pipe("publish-volumes", aliquots(1..2)).exits(0);
    handles(1, 1);
    handles(0, 1);

    topology.delete_queue();
    running.wait_for_log("cancelled the subscription");
    topology.declare(&[], &[]);
    direct.pipe("publish-volumes", aliquots(2..3)).exits(0);
    handles(2, 1);
}
