//! Routing and receiving. Every scenario passes unchanged on the local bus and on RabbitMQ.

use std::time::Duration;

use avropub::{Delivery, Encoded, Encoder, Priority};
use futures_util::TryStreamExt;
use serde_json::{Value, json};

use crate::support::bus::{Bus, Kind, numbers, on_each_bus};
use crate::support::registry::Registry;
use crate::support::{KEY, SUBJECT, aliquot, block_on, json_lines, wait_until};

on_each_bus! {
    each_queue_whose_pattern_fits_gets_a_copy_and_no_route_is_dead,
    a_limit_and_a_peek_leave_the_rest_in_order,
    a_message_that_cannot_be_written_out_is_not_acknowledged,
    a_queue_with_priorities_gives_the_most_urgent_first,
    an_expired_message_is_gone,
    bad_bodies_are_dead_letters_that_return_to_their_own_queue,
    a_reader_version_resolves_what_it_can,
    a_registry_outage_delays_messages,
    a_run_of_unknown_schemas_pauses_the_consumer,
    a_callback_acknowledges_only_what_it_has_handled,
    a_topic_subscription_gets_raw_bytes_while_it_lasts,
    tail_watches_and_takes_nothing,
    a_queue_that_does_not_exist_is_an_error,
}

fn body(bus: &Bus, number: usize) -> Vec<u8> {
    match block_on(
        Encoder::open(bus.project.config())
            .unwrap()
            .encode(KEY, &aliquot(number)),
    )
    .unwrap()
    {
        Encoded::Message(message) => message.body().to_vec(),
        other => panic!("{other:?}"),
    }
}

fn number(delivery: &Delivery) -> u64 {
    delivery.value::<Value>().unwrap()["insertSize"]
        .as_u64()
        .unwrap()
}

fn with(number: usize, key: &str, value: Value) -> Value {
    let mut record = aliquot(number);
    record[key] = value;
    record
}

fn each_queue_whose_pattern_fits_gets_a_copy_and_no_route_is_dead(kind: Kind) {
    let bus = Bus::new(
        kind,
        "@one: {bind: {topic: '=.b'}}, @many: {bind: [{topic: 'a.+.c'}, {topic: '#.c'}]}",
    );
    bus.project.configure(
        "amqp.schemas.subjects.volume_tracking.routing_key",
        "'{{to}}'",
    );
    let records = ["aliquot.b", "a.c", "a.b.b.c", "x.b", "a.b.x"]
        .iter()
        .enumerate()
        .map(|(number, to)| with(number, "to", json!(to)));
    assert_eq!(
        bus.project
            .pipe("publish-volumes --json", json_lines(records))
            .exits(1)
            .says("unroutable")
            .counts(),
        [4, 0, 1, 0]
    );
    assert_eq!(
        ["@in", "@one", "@many"].map(|queue| bus.numbers(queue)),
        [vec![0], vec![0, 3], vec![1, 2]]
    );
}

fn a_limit_and_a_peek_leave_the_rest_in_order(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..1500);
    assert_eq!(
        numbers(&bus.run("consume @in --peek --limit 2").exits(0).lines()),
        [0, 1]
    );
    assert_eq!(
        numbers(&bus.run("consume @in --limit 1200").exits(0).lines()),
        (0..1200).collect::<Vec<_>>()
    );
    assert_eq!(
        numbers(&bus.run("consume @in --peek").exits(0).lines()),
        (1200..1500).collect::<Vec<_>>()
    );
    assert_eq!(
        numbers(&bus.run("consume @in --timeout 2s").exits(0).lines()),
        (1200..1500).collect::<Vec<_>>()
    );
    assert!(bus.take("@in").is_empty());
}

fn a_message_that_cannot_be_written_out_is_not_acknowledged(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..5);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(
        bus.project
            .command()
            .args(["consume", &bus.named("@in")])
            .stdout(writer)
            .status()
            .unwrap()
            .code(),
        Some(141)
    );
    assert_eq!(bus.numbers("@in"), [0, 1, 2, 3, 4]);
}

fn a_queue_with_priorities_gives_the_most_urgent_first(kind: Kind) {
    let bus = Bus::new(
        kind,
        "@urgent: {bind: {topic: '#'}, type: classic, priorities: true}",
    );
    bus.project.configure(
        "amqp.schemas.subjects.volume_tracking.priority",
        "'{{urgency}}'",
    );
    let records = ["low", "normal", "critical", "low", "high"]
        .iter()
        .enumerate()
        .map(|(number, urgency)| with(number, "urgency", json!(urgency)));
    bus.project
        .pipe("publish-volumes", json_lines(records))
        .exits(0);
    assert_eq!(bus.numbers("@urgent"), [2, 4, 1, 0, 3]);

    let low = bus
        .consumer()
        .queue(&bus.named("@in"))
        .priorities([Priority::LOW])
        .timeout(Duration::ZERO);
    let low: Vec<Delivery> =
        block_on(async { low.start().await?.into_stream().try_collect().await }).unwrap();
    assert_eq!(
        (
            low.iter().map(number).collect::<Vec<_>>(),
            bus.numbers("@in")
        ),
        (vec![0, 3], vec![1, 2, 4])
    );
}

fn an_expired_message_is_gone(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.project.configure(
        "amqp.schemas.subjects.volume_tracking.expiration",
        "'{{life}}'",
    );
    bus.project
        .pipe(
            "publish-volumes",
            json_lines([with(0, "life", json!(0)), with(1, "life", json!("1h"))]),
        )
        .exits(0);
    assert_eq!(bus.numbers("@in"), [1]);
}

fn bad_bodies_are_dead_letters_that_return_to_their_own_queue(kind: Kind) {
    let bus = Bus::new(kind, "@other: {type: classic, bind: {topic: '#'}}");
    let (good, headers) = (body(&bus, 7), json!({"subject": SUBJECT, "version": "2"}));
    let bad = [
        (
            json!({"subject": SUBJECT, "version": 1}),
            good.clone(),
            "the body names schema id 15",
        ),
        (
            json!({"subject": SUBJECT, "version": "two", "encoder_type": "binary"}),
            good.clone(),
            "not a version",
        ),
        (headers.clone(), good[..40].to_vec(), "ends too soon"),
        (headers.clone(), [&good[..], b"x"].concat(), "left over"),
        (
            headers.clone(),
            [
                &good[..5],
                &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f],
            ]
            .concat(),
            "ends too soon",
        ),
        (
            headers.clone(),
            [&[0xc3, 1, 1, 2, 3, 4, 5, 6, 7, 8], &good[5..]].concat(),
            "fingerprint",
        ),
        (headers.clone(), Vec::new(), "neither"),
        (
            json!({"subject": "%".repeat(22_000), "version": 2, "encoder_type": "binary"}),
            good.clone(),
            "at most 1000 bytes",
        ),
        (json!({}), vec![0, 255, 255, 255, 255], "no registry gives"),
    ];
    bus.inject(
        bad.iter()
            .map(|(headers, body, _)| (headers.clone(), body.clone()))
            .chain([(headers, good)]),
    );
    assert_eq!(
        bus.run("consume @in --peek")
            .exits(0)
            .lines()
            .iter()
            .filter(|message| message["error"].is_string())
            .count(),
        9
    );
    assert_eq!(
        numbers(
            &bus.run("consume @in --limit 10")
                .exits(1)
                .says("9 dead")
                .lines()
        ),
        [7]
    );
    let letters = bus.run("dlq list --json").lines();
    assert_eq!(letters.len(), 9);
    letters.iter().zip(&bad).for_each(|(letter, (.., words))| {
        assert!(
            letter["error"].as_str().unwrap().contains(words),
            "{letter}"
        )
    });

    assert_eq!(
        bus.run("dlq retry --all --json").exits(0).counts(),
        [9, 0, 0, 0]
    );
    assert_eq!(bus.run("consume @other --peek").lines().len(), 10);
    bus.run("consume @in --timeout 0").exits(1).says("9 dead");
    assert!(
        bus.run("dlq list --json")
            .lines()
            .iter()
            .all(|letter| letter["retries"] == 1)
    );
}

fn a_reader_version_resolves_what_it_can(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.project
        .pipe(
            "publish-volumes",
            json_lines([aliquot(0), with(1, "source_type", json!("request"))]),
        )
        .exits(0);
    let read = bus
        .run("consume @in --reader-version 1 --limit 2")
        .exits(1)
        .says("no symbol request")
        .lines();
    assert_eq!(
        (read.len(), &read[0]["value"]["sourceType"]),
        (1, &json!("pool"))
    );
}

fn a_registry_outage_delays_messages(kind: Kind) {
    let (bus, registry) = (Bus::new(kind, ""), Registry::start());
    bus.publish(0..3);
    registry.serve(&bus.project);
    let outage = registry.outage();
    assert_eq!(bus.run("consume @in --timeout 1s").exits(2).out, "");
    bus.run("work @in --exec true --timeout 1s").exits(2);
    let running = bus.start("consume @in --limit 3");
    running.wait_for_log("cannot reach the registry");
    drop(outage);
    assert_eq!(numbers(&running.wait().exits(0).lines()), [0, 1, 2]);
    assert!(bus.run("dlq list --json").lines().is_empty());
}

fn a_run_of_unknown_schemas_pauses_the_consumer(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.project
        .configure("circuit_breaker.recovery_timeout", "1h");
    bus.inject((100..120).map(|id| (json!({}), vec![0, 0, 0, 0, id, 0])));
    bus.run("consume @in --timeout 2s").exits(2).says("paused");
    assert_eq!(
        (
            bus.run("dlq list --json").lines().len(),
            bus.run("consume @in --peek").lines().len()
        ),
        (3, 17)
    );
}

fn a_callback_acknowledges_only_what_it_has_handled(kind: Kind) {
    let bus = Bus::new(kind, "");
    bus.publish(0..5);
    let callback = async |delivery: Delivery| {
        if number(&delivery) < 2 {
            Ok(())
        } else {
            Err("not this one")
        }
    };
    assert_eq!(
        block_on(bus.consumer().queue(&bus.named("@in")).for_each(callback))
            .unwrap_err()
            .to_string(),
        "not this one"
    );
    assert_eq!(
        block_on(
            bus.consumer()
                .queue(&bus.named("@in"))
                .limit(2)
                .for_each(async |_| Ok::<_, String>(()))
        )
        .unwrap(),
        2
    );
    assert_eq!(bus.numbers("@in"), [4]);
}

fn a_topic_subscription_gets_raw_bytes_while_it_lasts(kind: Kind) {
    let bus = Bus::new(kind, "");
    let (publisher, headers) = (
        bus.publisher(),
        avropub::Headers::from([("n".into(), avropub::Header::Float(0.5))]),
    );
    let send =
        |topic| block_on(publisher.publish_bytes(topic, headers.clone(), None, b"plain".to_vec()));
    assert!(
        send("logs.*")
            .unwrap_err()
            .to_string()
            .contains("not a topic")
    );
    let mut subscription = block_on(bus.consumer().topic("logs.+").raw().limit(1).start()).unwrap();
    assert!(send("logs.a.b").unwrap().is_confirmed());
    let delivery = block_on(subscription.next()).unwrap().unwrap();
    assert_eq!(
        (delivery.topic(), delivery.headers(), delivery.body()),
        ("logs.a.b", &headers, &b"plain"[..])
    );
    block_on(subscription.close()).unwrap();
    wait_until("its queue is gone", || {
        send("logs.a").unwrap().name() == "dead"
    });
}

fn tail_watches_and_takes_nothing(kind: Kind) {
    let bus = Bus::new(kind, "");
    let running = bus.start("tail aliquot.# --bind --limit 2");
    running.wait_for_log("watching");
    bus.publish(0..2);
    assert_eq!(
        (
            numbers(&running.wait().exits(0).lines()),
            bus.numbers("@in")
        ),
        (vec![0, 1], vec![0, 1])
    );
}

fn a_queue_that_does_not_exist_is_an_error(kind: Kind) {
    let bus = Bus::new(kind, "");
    for command in [
        "consume @none",
        "consume @none --peek",
        "work @none --exec true",
        "work @in --exec true --feedback @none",
    ] {
        bus.run(command).exits(2).says(&bus.named("@none"));
    }
}
