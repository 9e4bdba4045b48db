//! What keeps a connection to RabbitMQ going, what ends it, and what other producers may put on it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tracing_subscriber::Layer;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::support::broker::{Node, Protocol, Topology, for_each_protocol, shared_port, text, url};
use crate::support::bus::{Bus, Kind, numbers};
use crate::support::proxy::{Mode, Proxy};
use crate::support::registry::Registry;
use crate::support::{aliquot, aliquots, block_on, json_lines, wait_until};

for_each_protocol! {
    heartbeats_keep_an_idle_connection,
    heartbeats_do_not_end_a_slow_connection,
    the_port_of_another_protocol_is_named_as_such,
}

fn with_heartbeats(url: &str) -> String {
    format!(
        "{url}{}heartbeat=1",
        if url.contains('?') { '&' } else { '?' }
    )
}

fn heartbeats_keep_an_idle_connection(protocol: Protocol) {
    let topology = Topology::of(protocol, shared_port());
    let (proxy, project) = (Proxy::to(topology.publishing_port()), topology.project());
    project.configure(
        "amqp.broker.url",
        &with_heartbeats(&topology.url_via(proxy.port)),
    );
    let mut running = project.start("publish-volumes --json");
    running.feed(aliquots(0..1));
    wait_until("the first arrives", || topology.drain().len() == 1);
    // Ten heartbeats of eight bytes take longer than the broker waits for one.
    proxy.set_after(80, Mode::Counted);
    proxy.wait_for(Mode::Counted);
    running.feed(aliquots(1..2));
    assert_eq!(
        (running.wait().exits(0).counts(), proxy.connections()),
        ([2, 0, 0, 0], 1)
    );
}

fn heartbeats_do_not_end_a_slow_connection(protocol: Protocol) {
    let topology = Topology::of(protocol, shared_port());
    let (proxy, project) = (Proxy::to(topology.publishing_port()), topology.project());
    project.configure(
        "amqp.broker.url",
        &with_heartbeats(&topology.url_via(proxy.port)),
    );
    proxy.set(Mode::Slow);
    // It takes several heartbeats to go through.
    let mut large = aliquot(0);
    large["sample_name"] = json!("x".repeat(250_000));
    assert_eq!(
        project
            .pipe("publish-volumes --json", json_lines([large]))
            .exits(0)
            .counts(),
        [1, 0, 0, 0]
    );
    assert_eq!((topology.drain().len(), proxy.connections()), (1, 1));
}

fn the_port_of_another_protocol_is_named_as_such(protocol: Protocol) {
    let (topology, web) = (Topology::of(protocol, shared_port()), Registry::start());
    let project = topology.project_via(web.url().rsplit(':').next().unwrap().parse().unwrap());
    let ran = project
        .pipe("publish-volumes --json --wait 0", aliquots(0..1))
        .exits(75)
        .says("not its port for");
    assert_eq!(ran.counts(), [0, 1, 0, 0]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn an_idle_consumer_gives_up_a_silent_broker_and_subscribes_again() {
    let topology = Topology::new(shared_port());
    let (proxy, sender, receiver) = (
        Proxy::to(topology.port),
        topology.project(),
        topology.project(),
    );
    receiver.configure("amqp.broker.url", &with_heartbeats(&url(proxy.port)));
    let running = receiver.start(&format!("consume {}", topology.name));
    sender.pipe("publish-volumes", aliquots(0..1)).exits(0);
    wait_until("the first is printed", || {
        running.out().contains("sample 0")
    });
    proxy.set(Mode::Silent);
    running.wait_for_log("silent for 2 s");
    proxy.set(Mode::Pass);
    sender.pipe("publish-volumes", aliquots(1..2)).exits(0);
    wait_until("the second is printed", || {
        running.out().contains("sample 1")
    });
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_subscriber_that_stalls_its_runtime_keeps_its_connection() {
    let node =
        Node::start("tcp_listen_options.send_timeout = 3000\ntcp_listen_options.sndbuf = 65536");
    let topology = Topology::new(node.port);
    let (proxy, project) = (Proxy::to(topology.port), topology.project());
    // The first eight are pushed at once, and are more than the sockets hold.
    for _ in 0..8 {
        topology.publish(&topology.name, &vec![0; 4_000_000], json!({}));
    }
    wait_until("all are queued", || topology.depth() == 8);
    project.configure("amqp.broker.url", &with_heartbeats(&url(proxy.port)));
    let (mut config, events) = (project.config(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&events);
    config.on_event(move |event| seen.lock().unwrap().push(format!("{event:?}")));

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let subscribe = avropub::Consumer::open(config)
        .unwrap()
        .queue(&topology.name)
        .raw()
        .limit(8);
    let mut subscription = runtime
        .block_on(subscribe.timeout(Duration::from_secs(60)).start())
        .unwrap();
    // Twelve heartbeats take longer than the broker waits for one, or for room to write.
    proxy.set_after(96, Mode::Counted);
    proxy.wait_for(Mode::Counted);
    for _ in 0..8 {
        assert!(
            !runtime
                .block_on(subscription.next())
                .unwrap()
                .unwrap()
                .redelivered()
        );
    }
    runtime.block_on(subscription.close()).unwrap();
    assert_eq!(
        (
            proxy.connections(),
            topology.depth(),
            events.lock().unwrap().clone()
        ),
        (1, 0, Vec::new())
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn every_kind_of_queue_is_read_in_order_while_the_prefetch_follows_the_size_of_its_messages() {
    let queues =
        "@quorum: {type: quorum, bind: {topic: '#'}}, @stream: {type: stream, bind: {topic: '#'}}";
    let bus = Bus::new(Kind::RabbitMq, queues);
    let mut records: Vec<_> = (0..3000).map(aliquot).collect();
    (records[..20].iter_mut())
        .for_each(|record| record["sample_name"] = json!("x".repeat(900_000)));
    bus.project
        .pipe("publish-volumes", json_lines(records))
        .exits(0);
    assert_eq!(
        numbers(&bus.run("consume @quorum --peek --limit 1").exits(0).lines()),
        [0]
    );
    for queue in ["@in", "@quorum", "@stream --offset first"] {
        let read = bus
            .run(&format!("consume {queue} --limit 2900"))
            .exits(0)
            .lines();
        assert_eq!(numbers(&read), (0..2900).collect::<Vec<_>>(), "{queue}");
    }
    for queue in ["@in", "@quorum"] {
        let mut rest = bus.numbers(queue);
        rest.sort_unstable();
        assert_eq!(rest, (2900..3000).collect::<Vec<_>>(), "{queue}");
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn of_retried_messages_that_share_another_producers_id_only_the_unroutable_stay_dead() {
    let (kept, deleted) = (Topology::named(shared_port()), Topology::new(shared_port()));
    kept.declare(&[], &[("never", text("bound"))]);
    let project = kept.project();
    for round in 0..3_u8 {
        for topology in [&kept, &deleted] {
            topology.publish(&topology.name, &[round], json!({"message_id": "twin"}));
            project
                .run(&format!("consume {} --limit 1", topology.name))
                .exits(1);
        }
    }
    deleted.delete_queue();
    assert_eq!(
        project.run("dlq retry --all --json").exits(1).counts(),
        [3, 0, 3, 0]
    );
    assert_eq!(
        kept.drain()
            .iter()
            .map(|delivery| delivery.data[0])
            .collect::<Vec<_>>(),
        [0, 1, 2]
    );
    let dead = project.run("dlq list --json").lines();
    assert!(
        dead.len() == 3 && dead.iter().all(|letter| letter["key"] == deleted.name),
        "{dead:?}"
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_json_message_whose_job_id_no_double_holds_gets_its_feedback() {
    let bus = Bus::new(Kind::RabbitMq, "@feedback: {}");
    let properties = json!({"content_type": "application/json"});
    Topology::named(shared_port()).publish(&bus.named("@in"), br#"{"job_id": 1e400}"#, properties);
    bus.run("work @in --exec true --feedback @feedback --limit 1")
        .exits(0);
    assert_eq!(bus.take("@feedback")[1]["value"]["event"], "complete");
}

/// Writes down every field of every span and event, as an application's own subscriber might.
struct Transcript(Arc<Mutex<String>>);

impl Transcript {
    fn visitor(&self) -> impl tracing::field::Visit {
        |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            let text = format!("{field}={value:?}\n");
            self.0.lock().unwrap().push_str(&text);
        }
    }
}

impl<S: tracing::Subscriber> Layer<S> for Transcript {
    fn on_new_span(
        &self,
        span: &tracing::span::Attributes<'_>,
        _: &tracing::Id,
        _: Context<'_, S>,
    ) {
        span.record(&mut self.visitor());
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        event.record(&mut self.visitor());
    }
}

/// lapin logs from threads of its own, which only a global subscriber hears. So the test runs again in a process of its own.
#[test]
#[ignore = "needs RabbitMQ"]
fn an_applications_trace_log_and_errors_hold_no_password() {
    const ALONE: &str = "AVROPUB_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        let output = alone
            .args(["--ignored", "an_applications_trace_log"])
            .env(ALONE, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains("1 passed"), "{report}");
        return;
    }
    let transcript = Arc::new(Mutex::new(String::new()));
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Transcript(Arc::clone(&transcript))),
    )
    .unwrap();
    let topology = Topology::new(shared_port());
    let user = &topology.name;
    Node::shared().control(&format!("add_user {user} hunter2"));
    Node::shared().control(&format!("set_permissions {user} .* .* .*"));
    let mut errors = Vec::new();
    for (password, vhost) in [
        ("hunter2", "%2f"),
        ("hunter3", "%2f"),
        ("hunter2", "elsewhere"),
    ] {
        let project = topology.project();
        project.configure(
            "amqp.broker.url",
            &format!(
                "amqp://{user}:{password}@127.0.0.1:{}/{vhost}",
                topology.port
            ),
        );
        errors.push(block_on(avropub::Consumer::open(project.config()).unwrap().set_up()).err());
    }
    let kinds: Vec<_> = errors
        .iter()
        .map(|error| error.as_ref().map(avropub::Error::kind))
        .collect();
    assert_eq!(
        kinds,
        [
            None,
            Some(avropub::ErrorKind::Login),
            Some(avropub::ErrorKind::Login)
        ]
    );
    assert!(
        errors
            .iter()
            .flatten()
            .all(|error| std::error::Error::source(error).is_some())
    );
    let seen = format!("{}{errors:?}", transcript.lock().unwrap());
    assert!(seen.contains("io_loop"), "lapin's trace was not heard");
    assert!(
        !seen.contains("hunter") && !seen.contains("104, 117, 110"),
        "{seen}"
    );
}
