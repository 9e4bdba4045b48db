//! Held messages: what they are tied to, their order, and the limits of the outbox.

use std::time::Duration;

use serde_json::json;

use crate::support::broker::{Topology, shared_port, url};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, QUEUE, aliquot, aliquots, block_on, json_lines, repository};

/// A project whose broker is down, and which holds three messages for it.
fn holding() -> (Proxy, Project) {
    let broker = Proxy::down();
    let project = Topology::named(broker.port).project();
    project.configure(
        "amqp.broker.url",
        &url(broker.port).replace(":guest@", ":hunter2@"),
    );
    assert_eq!(
        project
            .pipe("publish-volumes --json --wait 0", aliquots(0..3))
            .exits(75)
            .says("cannot connect")
            .counts(),
        [0, 3, 0, 0]
    );
    (broker, project)
}

#[test]
fn held_messages_are_listed_and_purged_only_on_purpose() {
    let (_broker, project) = holding();
    assert_eq!(
        project
            .run("outbox flush --json --wait 200ms")
            .exits(75)
            .counts(),
        [0, 3, 0, 0]
    );
    project.run("outbox purge").exits(2).says("--all");
    project.run("outbox purge 2").exits(0).says("purged 1");
    let held = project.run("outbox list --json").exits(0).lines();
    assert_eq!(
        held.iter()
            .map(|held| (&held["id"], &held["reachable"]))
            .collect::<Vec<_>>(),
        [(&json!(1), &json!(true)), (&json!(3), &json!(true))]
    );
    project.run("outbox purge --all").exits(0).says("purged 2");
    assert_eq!(project.run("outbox flush --json").exits(0).counts(), [0; 4]);
}

#[test]
fn the_state_directory_is_private_and_holds_no_password() {
    let (_broker, project) = holding();
    for file in std::fs::read_dir(project.path("config/.avropub")).unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                .contains("hunter2")
        );
    }
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&project.path("config/.avropub").metadata().unwrap())
            & 0o077,
        0
    );
}

#[test]
fn held_messages_go_to_no_other_destination_until_they_are_retargeted() {
    let (broker, project) = holding();
    let reachable = || project.run("outbox list --json").lines()[0]["reachable"] == true;
    let other = Proxy::down();
    project.configure(
        "amqp.broker.url",
        &json!([url(other.port), url(broker.port)]).to_string(),
    );
    assert!(
        reachable(),
        "a shared host with other credentials is the same broker"
    );
    project.configure("amqp.broker.vhost", "other");
    assert!(!reachable());

    project.configure("amqp.broker", "{url: 'local:', exchange: traction}");
    project.configure(
        "amqp.queues",
        &format!("{{{QUEUE}: {{bind: {{topic: '#'}}}}}}"),
    );
    project
        .pipe("publish-volumes", aliquots(9..10))
        .exits(0)
        .says("3 held message(s) are for")
        .says("does not reach");
    project.run("outbox retarget").exits(0).says("moved 3 held");
    assert_eq!(
        project.run("outbox flush --json").exits(0).counts(),
        [3, 0, 0, 0]
    );
    let arrived = project.run(&format!("consume {QUEUE} --timeout 0")).lines();
    assert_eq!(
        arrived
            .iter()
            .map(|message| message["value"]["insertSize"].clone())
            .collect::<Vec<_>>(),
        [9, 0, 1, 2]
    );
}

#[test]
fn messages_with_made_up_ids_cannot_be_retargeted_to_a_real_broker() {
    let (broker, project) = (Proxy::down(), Project::shipped());
    project.configure("amqp.queues", "{}");
    project
        .pipe("publish-volumes", aliquots(0..1))
        .exits(1)
        .says("unroutable");
    project.configure("amqp.broker.url", &url(broker.port));
    project
        .run("dlq retry --all")
        .exits(1)
        .says("does not reach");
    project
        .run("outbox retarget")
        .exits(2)
        .says("no registry gave");
}

#[test]
fn a_full_outbox_is_an_error_and_the_counts_stay_true() {
    let (_broker, project) = holding();
    project.configure("producer.max_outbox_mib", "1");
    project.write("in.jsonl", aliquots(3..20_000));
    let [_, held, ..] = project
        .run("publish-volumes in.jsonl --json --wait 0")
        .exits(2)
        .says("the outbox is full")
        .says("not counted")
        .counts();
    assert_eq!(project.run("outbox list --json").lines().len(), held + 3);

    project.configure("producer.max_outbox_mib", "100");
    project
        .run("publish-volumes in.jsonl --wait 0 --resume")
        .exits(75);
    let ids: std::collections::HashSet<_> = project
        .run("outbox list --json")
        .lines()
        .iter()
        .map(|held| held["message_id"].to_string())
        .collect();
    assert_eq!(ids.len(), 20_000);
}

#[test]
fn a_store_of_a_newer_format_is_left_alone() {
    let (_broker, project) = holding();
    rusqlite::Connection::open(project.path("config/.avropub/state.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    project
        .run("outbox flush")
        .exits(2)
        .says("format version is 99");
}

/// The fixtures are dumps of what format version 1 wrote. They never change.
#[test]
fn stores_of_format_version_1_open_whole() {
    let project = Project::shipped();
    std::fs::create_dir(project.path("config/.avropub")).unwrap();
    for name in ["state", "bus"] {
        let dump =
            std::fs::read_to_string(repository(&format!("tests/stores/{name}-v1.sql"))).unwrap();
        rusqlite::Connection::open(project.path(&format!("config/.avropub/{name}.db")))
            .unwrap()
            .execute_batch(&dump)
            .unwrap();
    }
    project.write(
        &format!("schemas/{}/1.json", crate::support::SUBJECT),
        r#"{"id": 14}"#,
    );
    project
        .run("outbox retarget")
        .exits(0)
        .says("moved 1 held message(s), 0 dead letter(s) and 1 checkpoint(s)");
    project.run("outbox flush").exits(0);
    project.write(
        "config/pipelines/volumes.yml",
        project
            .read("config/pipelines/volumes.yml")
            .replace("$min: 0", "$min: -9"),
    );
    assert_eq!(
        project.run("dlq retry --all --json").exits(0).counts(),
        [2, 0, 0, 0]
    );
    let arrived = project
        .run(&format!("consume {QUEUE} --timeout 0"))
        .exits(0)
        .lines();
    assert_eq!(
        arrived
            .iter()
            .map(|message| message["value"]["volume"].clone())
            .collect::<Vec<_>>(),
        [48.5, 12.25, -1.5, 6.0]
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_outbox_drains_by_priority_and_the_wire_counts_the_other_way() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(topology.port);
    let project = topology.project_via(proxy.port);
    project.configure(
        "amqp.schemas.subjects.volume_tracking.priority",
        "'{{urgency}}'",
    );
    let urgencies = [
        json!("low"),
        json!(null),
        json!(0),
        json!("background"),
        json!("critical"),
        json!(3),
        json!("HIGH"),
    ];
    let mut records: Vec<_> = (0..7).map(aliquot).collect();
    records
        .iter_mut()
        .zip(urgencies)
        .for_each(|(record, urgency)| record["urgency"] = urgency);
    proxy.set(Mode::Down);
    project
        .pipe("publish-volumes --wait 0", json_lines(records))
        .exits(75);
    proxy.set(Mode::Pass);
    project.run("outbox flush").exits(0);
    let arrived = topology.drain();
    assert_eq!(
        crate::support::broker::first_arrivals(&arrived),
        [2, 4, 6, 1, 5, 0, 3]
    );
    assert_eq!(
        arrived
            .iter()
            .map(|delivery| delivery.properties["priority"].clone())
            .collect::<Vec<_>>(),
        [9, 9, 8, 4, 4, 2, 0]
    );
}

#[test]
fn what_is_stored_for_a_key_does_not_follow_it_to_another_exchange() {
    let (_broker, project) = holding();
    project.write("in.jsonl", aliquots(0..2) + "{}\n");
    project.run("publish-volumes in.jsonl --wait 0").exits(1);
    project.configure("amqp.schemas.subjects.volume_tracking.exchange", "other");
    assert_eq!(
        project
            .run("dlq retry --all --json --wait 0")
            .exits(1)
            .says("does not reach")
            .counts(),
        [0; 4]
    );
    assert!(
        project
            .run("outbox list --json")
            .lines()
            .iter()
            .all(|held| held["reachable"] == false)
    );

    project
        .run("outbox retarget")
        .exits(0)
        .says("moved 5 held message(s), 1 dead letter(s) and 1 checkpoint(s)");
    assert_eq!(
        project
            .run("publish-volumes in.jsonl --json --wait 0 --resume")
            .exits(0)
            .counts(),
        [0; 4]
    );
    project.configure("amqp.schemas.subjects.volume_tracking.exchange", "third");
    assert_eq!(
        project
            .run("publish-volumes in.jsonl --json --wait 0 --resume")
            .exits(1)
            .counts(),
        [0, 2, 1, 0]
    );
}

#[test]
fn a_run_in_which_held_messages_die_says_so() {
    let (_broker, project) = holding();
    project.configure("amqp.broker.url", "'local:'");
    project.run("outbox retarget").exits(0);
    project
        .pipe("publish-volumes", "")
        .exits(1)
        .says("3 message(s) that were held before are now dead");
}

#[test]
fn a_filter_or_an_id_that_fits_no_held_message_purges_none() {
    let (_broker, project) = holding();
    let store = block_on(avropub::Store::open(&project.config())).unwrap();
    let filter = avropub::Filter {
        error: Some("unroutable".into()),
        ..Default::default()
    };
    assert_eq!(
        (
            block_on(store.held(&filter, 9)).unwrap().len(),
            block_on(store.purge_held(&filter)).unwrap()
        ),
        (0, 0)
    );
    project
        .run("outbox purge 1 999")
        .exits(2)
        .says("no held message 999");
    assert_eq!(project.run("outbox list --json").lines().len(), 3);
}

#[test]
fn an_interrupted_flush_counts_what_has_become_dead() {
    let (_broker, project) = holding();
    project
        .pipe("publish-volumes --wait 0", aliquots(3..200))
        .exits(75);
    // The local bus has no queue for them.
    project.configure("amqp.broker.url", "'local:'");
    project.run("outbox retarget").exits(0);
    let running = project.start("outbox flush --json --rate 5");
    running.wait_for_log("unroutable");
    running.signal("INT");
    let [_, held, dead, _] = running.wait().exits(1).counts();
    assert_eq!(
        (held + dead, dead),
        (200, project.run("dlq list --json").lines().len())
    );
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_has_been_sent_is_held_even_if_the_outbox_is_full() {
    for fault in [Mode::Silent, Mode::Down] {
        let topology = Topology::new(shared_port());
        let proxy = Proxy::to(topology.port);
        let project = topology.project_via(proxy.port);
        project.configure("producer.max_outbox_mib", "1");
        let publisher = block_on(avropub::Publisher::open(project.config())).unwrap();
        block_on(publisher.connect()).unwrap();
        proxy.set_after(1000, fault);
        let mut large = aliquot(0);
        large["sample_name"] = "x".repeat(2 << 20).into();
        let publish = || {
            let encoded = block_on(publisher.encoder().encode(KEY, &large)).unwrap();
            block_on(publisher.publish_encoded(vec![encoded], Some(Duration::from_millis(500))))
                .unwrap()
                .remove(0)
        };
        assert_eq!(publish().unwrap().name(), "held");
        assert!(
            publish()
                .unwrap_err()
                .to_string()
                .contains("the outbox is full")
        );
        assert_eq!(project.run("outbox list --json").lines().len(), 1);
    }
}
