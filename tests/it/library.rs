//! The publisher as a Rust program calls it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use avropub::model::Circuit;
use avropub::{Config, ErrorKind, Event, Filter, Outcome, Publisher, Skip};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use serde_json::json;

use crate::support::broker::{Topology, shared_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, aliquot, block_on, repository, wait_until};

fn open(config: Config) -> Publisher {
    block_on(Publisher::open(config)).unwrap()
}

fn recording_events(config: &mut Config) -> Arc<Mutex<Vec<Event>>> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let recorded = Arc::clone(&events);
    config.on_event(move |event| recorded.lock().unwrap().push(event));
    events
}

#[test]
fn each_record_gets_its_outcome_and_missing_config_is_a_value() {
    let project = Project::shipped();
    let publisher = open(project.config());
    block_on(async {
        assert!(matches!(
            publisher.publish(KEY, &aliquot(0)).await.unwrap(),
            Outcome::Confirmed {
                queues: Some(1),
                ..
            }
        ));
        assert!(matches!(
            publisher.publish("none", &aliquot(0)).await.unwrap(),
            Outcome::Skipped(Skip::MissingConfig(_))
        ));
        let mut records: Vec<_> = (0..6000).map(aliquot).collect();
        records[4321]["volume"] = json!("lots");
        let report = publisher.publish_all(KEY, &records).await.unwrap();
        assert_eq!(
            (report.counts().confirmed, report.outcomes[4321].name()),
            (5999, "dead")
        );

        publisher.clone().close().await.unwrap();
        assert_eq!(
            publisher
                .publish(KEY, &aliquot(0))
                .await
                .unwrap_err()
                .kind(),
            ErrorKind::Closed
        );
        publisher.close().await.unwrap();
    });
}

#[test]
fn a_config_needs_no_file_and_nan_never_becomes_null() {
    #[derive(serde::Serialize)]
    struct Reading {
        levels: Vec<Option<f64>>,
    }
    let project = Project::custom(
        r#"{"type": "array", "items": ["null", "double"]}"#,
        "fields: null",
    );
    let subjects = json!({"k": {"subject": "s", "version": "latest"}});
    let amqp = json!({"broker": {"url": "local:"}, "schemas": {"directory": project.path("schemas"), "subjects": subjects}, "queues": {"q": {"bind": {"topic": "#"}}}});
    let mut config =
        Config::from_value(&json!({"state_dir": project.path("state"), "amqp": amqp})).unwrap();
    config.add_pipeline("inline", r#"k: {any_version: {fields: "{{levels}}"}}"#);
    let publisher = open(config);
    block_on(async {
        assert!(
            publisher
                .publish(
                    "k",
                    &Reading {
                        levels: vec![Some(1.0), None]
                    }
                )
                .await
                .unwrap()
                .is_confirmed()
        );
        let outcome = publisher
            .publish(
                "k",
                &Reading {
                    levels: vec![None, Some(f64::NAN)],
                },
            )
            .await
            .unwrap();
        assert!(
            outcome
                .reason()
                .unwrap()
                .ends_with("field levels[1]: expected a finite number, got NaN"),
            "{outcome}"
        );
        assert_eq!(
            publisher
                .retry_dead_letters(&Filter::default())
                .await
                .unwrap()
                .counts
                .dead,
            1
        );
    });
}

#[test]
fn a_handler_that_stalls_or_panics_does_not_touch_publishing() {
    let project = Project::shipped();
    let (mut config, (called, calls)) = (project.config(), std::sync::mpsc::sync_channel(0));
    config.on_event(move |event| {
        called.send(event).unwrap();
        panic!("on purpose");
    });
    let report = block_on(open(config).publish_all(KEY, vec![json!({}); 5000])).unwrap();
    assert_eq!(report.counts().dead, 5000);
    assert!(matches!(
        [calls.recv().unwrap(), calls.recv().unwrap()],
        [Event::EncodeFailed { .. }, Event::DeadLettered { .. }]
    ));
}

#[test]
fn metrics_count_what_happened() {
    let (project, recorder) = (Project::shipped(), DebuggingRecorder::new());
    project.configure(
        "amqp.schemas.subjects.volume_tracking.headers",
        "{size: '{{insert_size}}'}",
    );
    project.configure(
        "amqp.queues.volume-tracking.bind",
        "[{headers: {size: 0}}, {headers: {size: 1}}]",
    );
    let _guard = metrics::set_default_local_recorder(&recorder);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let publisher = Publisher::open(project.config()).await.unwrap();
            assert_eq!(
                publisher
                    .publish_all(KEY, (0..3).map(aliquot))
                    .await
                    .unwrap()
                    .counts()
                    .dead,
                1
            );
            publisher
                .retry_dead_letters(&Filter {
                    key: Some("none".into()),
                    ..Filter::default()
                })
                .await
                .unwrap();
        });
    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &str| {
        let mut sum = None;
        for (key, _, _, value) in &snapshot {
            if key.key().name() == format!("avropub_{name}") {
                *sum.get_or_insert(0.0) += match value {
                    DebugValue::Counter(count) => *count as f64,
                    DebugValue::Gauge(level) => level.0,
                    DebugValue::Histogram(samples) => samples.len() as f64,
                };
            }
        }
        sum.unwrap()
    };
    let names = [
        "published_total",
        "delivered_total",
        "dropped_total",
        "dead_letter_depth",
        "outbox_depth",
        "open_circuits",
        "delivery_latency_seconds",
    ];
    assert_eq!(names.map(value), [3.0, 2.0, 1.0, 1.0, 0.0, 0.0, 2.0]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn concurrent_calls_share_one_connection() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    let publisher = open(project.config());
    let call = |number| {
        let publisher = publisher.clone();
        tokio::spawn(async move { publisher.publish(KEY, &aliquot(number)).await.unwrap() })
    };
    assert!(
        block_on(async { futures_util::future::try_join_all((0..3000).map(call)).await })
            .unwrap()
            .iter()
            .all(Outcome::is_confirmed)
    );
    assert_eq!(
        (topology.first_arrivals().len(), proxy.connections()),
        (3000, 1)
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_open_circuit_holds_calls_and_the_outbox_drains_by_itself() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    let mut config = project.config();
    config.circuit_breaker.recovery_timeout = Duration::from_secs(2);
    let events = recording_events(&mut config);
    proxy.set(Mode::Down);
    let publisher = open(config);
    let publish = |number| block_on(publisher.publish(KEY, &aliquot(number))).unwrap();
    assert!((0..50).all(|number| publish(number).name() == "held"));
    assert!(
        proxy.connections() < 25,
        "calls were tried on an open circuit"
    );

    proxy.set(Mode::Pass);
    assert!((50..100).all(|number| publish(number).name() != "dead"));
    wait_until("the outbox is empty", || {
        publisher.status().held == 0 && publisher.status().circuit == Circuit::Closed
    });
    assert!(publish(100).is_confirmed());
    assert_eq!(topology.first_arrivals(), (0..=100).collect::<Vec<_>>());
    wait_until("the events are in", || {
        matches!(
            events.lock().unwrap().last(),
            Some(Event::CircuitClosed { .. })
        )
    });
    let events = events.lock().unwrap();
    assert!(
        matches!(
            events[..5],
            [
                Event::SendFailed { .. },
                _,
                _,
                Event::CircuitOpened { .. },
                Event::CircuitHalfOpened { .. }
            ]
        ),
        "{events:?}"
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn bad_records_never_open_the_circuit() {
    let topology = Topology::new(shared_port());
    let project = topology.project();
    project.configure(
        "circuit_breaker",
        "{failure_threshold: 1, recovery_timeout: 1h}",
    );
    let (publisher, mut oversized) = (open(project.config()), aliquot(0));
    oversized["sample_name"] = json!("x".repeat(2_000_000));
    for record in [&oversized, &json!({}), &oversized] {
        assert_eq!(
            block_on(publisher.publish(KEY, record)).unwrap().name(),
            "dead"
        );
    }
    assert!(
        block_on(publisher.publish(KEY, &aliquot(1)))
            .unwrap()
            .is_confirmed()
    );
}

#[test]
fn the_shipped_config_for_rabbitmq_loads() {
    let config = Config::load(repository("config/rabbitmq.yml")).unwrap();
    assert_eq!(
        config
            .schema_keys()
            .map(|(key, ..)| key)
            .collect::<Vec<_>>(),
        [KEY]
    );
}
