//! What is particular to the local bus, and `decode`.

use avropub::Outcome;
use base64::Engine;
use serde_json::json;

use crate::support::bus::{Bus, Kind, numbers};
use crate::support::{KEY, Project, QUEUE, SUBJECT, aliquot, aliquots, block_on, wait_until};

#[test]
fn the_publisher_hears_how_many_queues_were_reached() {
    let bus = Bus::new(
        Kind::Local,
        &format!(
            "@a: {{bind: {{headers: {{subject: {SUBJECT}, version: 2}}}}}}, @b: {{bind: {{headers: {{version: 1}}}}}}"
        ),
    );
    assert!(matches!(
        block_on(bus.publisher().publish(KEY, &aliquot(0))),
        Ok(Outcome::Confirmed {
            queues: Some(2),
            ..
        })
    ));
}

#[test]
fn tail_is_no_route_here_and_needs_leave_to_bind_elsewhere() {
    let mut project = Project::shipped();
    project.configure("amqp.queues", "{}");
    let running = project.start(&format!("tail {SUBJECT} --limit 1"));
    running.wait_for_log("watching");
    project
        .pipe("publish-volumes", aliquots(0..1))
        .exits(1)
        .says("unroutable");
    assert_eq!(numbers(&running.wait().exits(0).lines()), [0]);

    project.set_variable("RABBITMQ_URL", "amqp://127.0.0.1:1");
    project.run("tail").exits(2).says("--bind");
}

#[test]
fn dead_subscriptions_are_listed_and_cleaned() {
    let project = Project::shipped();
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    let (live, dying) = (
        project.start("tail"),
        project.start(&format!(
            "work {QUEUE} --exec 'echo begun >&2; while [ -d config ]; do sleep 0.1; done'"
        )),
    );
    live.wait_for_log("watching");
    dying.wait_for_log("begun");
    drop(dying);
    let listed = || {
        let mut listed: Vec<_> = project
            .run("bus list --json")
            .exits(0)
            .lines()
            .iter()
            .map(|found| (found["alive"] == true, found["unacked"].clone()))
            .collect();
        listed.sort_by_key(|(alive, _)| *alive);
        listed
    };
    assert_eq!(listed(), [(false, json!(1)), (true, json!(0))]);
    project.run("bus clean").exits(0).says("removed 1");
    assert_eq!(listed(), [(true, json!(0))]);
    assert_eq!(
        numbers(&project.run(&format!("consume {QUEUE} --timeout 0")).lines()),
        [0]
    );
}

#[test]
fn processes_that_share_a_new_state_directory_get_each_message_once() {
    let project = Project::shipped();
    (0..3).for_each(|part| {
        project.write(
            &format!("{part}.jsonl"),
            aliquots(part * 2000..(part + 1) * 2000),
        )
    });
    let consumers = [(); 3].map(|()| project.start(&format!("consume {QUEUE}")));
    for publisher in [0, 1, 2].map(|part| project.start(&format!("publish-volumes {part}.jsonl"))) {
        publisher.wait().exits(0);
    }
    wait_until("all are consumed", || {
        consumers
            .iter()
            .map(|consumer| consumer.out().matches('\n').count())
            .sum::<usize>()
            >= 6000
    });
    consumers.iter().for_each(|consumer| consumer.signal("INT"));
    let mut all = consumers
        .map(|consumer| numbers(&consumer.wait().exits(0).lines()))
        .concat();
    all.sort_unstable();
    assert_eq!(all, (0..6000).collect::<Vec<_>>());
}

#[test]
fn decode_takes_a_stream_or_one_body_in_any_spelling() {
    let project = Project::shipped();
    let stream = project
        .pipe(&format!("encode {KEY}"), aliquots(0..2))
        .exits(0)
        .bytes;
    let expected = project.pipe("decode", &stream).exits(0).lines();
    assert_eq!(numbers(&expected), [0, 1]);
    assert_eq!(
        numbers(
            &project
                .pipe("decode", &stream[..stream.len() - 1])
                .exits(2)
                .says("message 2: the PMSG stream ends")
                .lines()
        ),
        [0]
    );

    let body = avropub::Envelope::read(&mut &stream[..])
        .unwrap()
        .unwrap()
        .body;
    let hex: String = body.iter().map(|byte| format!("{byte:02X} ")).collect();
    for spelled in [
        body.clone(),
        hex.into(),
        (base64::prelude::BASE64_STANDARD.encode(&body) + "\n").into(),
    ] {
        let read = &project.pipe("decode", spelled).exits(0).lines()[0];
        assert_eq!(
            (&read["subject"], &read["version"], &read["value"]),
            (&json!(SUBJECT), &json!(2), &expected[0]["value"])
        );
    }
    project
        .pipe(&format!("decode --subject {SUBJECT} --version 1"), &body)
        .exits(1)
        .says("the headers name version 1");
    project
        .pipe("decode", "{\"not\": \"a body\"}")
        .exits(2)
        .says("expected a PMSG stream");
}
