//! Reloading the config and templates of a running service.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::{Value, json};

use super::client::{Call, Service};
use super::{PUBLISH, TOKEN, each};
use crate::support::broker::{Topology, shared_port};
use crate::support::proxy::{Mode, Proxy};
use crate::support::registry::Registry;
use crate::support::{KEY, Project, SUBJECT, aliquot, aliquots, json_lines, wait_until};

const SCHEMA: &str = r#"{"type": "record", "name": "R", "fields": [
    {"name": "n", "type": "long"}, {"name": "edition", "type": "long"}]}"#;
const PIPELINE: &str = "config/pipelines/p.yml";
const PUBLISH_K: &str = "/v1/publish/k";

fn project() -> Project {
    let project = Project::custom(SCHEMA, "fields: {}");
    write_edition(&project, 0);
    project
}

/// The edition is in both the template and the config, so a message shows any mix of the two.
fn write_edition(project: &Project, edition: usize) {
    project.write(PIPELINE, builder("k", &format!("edition: {edition}")));
    let headers = format!("{{edition: {edition}}}");
    project.configure("amqp.schemas.subjects.k.headers", &headers);
}

fn builder(key: &str, field: &str) -> String {
    format!("{key}: {{any_version: {{fields: {{n: '{{{{n}}}}', {field}}}}}}}\n")
}

fn reload(service: &Service) -> Call {
    service.post("/v1/reload", "")
}

fn taken(project: &Project) -> Vec<Value> {
    project.run("consume q --timeout 0").exits(0).lines()
}

fn wait_until_ready(service: &Service) {
    wait_until("it is ready", || {
        service.get("/readyz").send().unwrap().status == 200
    });
}

#[test]
fn twenty_reloads_under_load_refuse_lose_and_mix_nothing() {
    const CALL: usize = 10;
    let project = project();
    let service = Service::start(&project);
    let port = service.port;
    let next = AtomicUsize::new(0);
    let is_done = AtomicBool::new(false);
    let keep_calling = || {
        while !is_done.load(SeqCst) {
            let first = next.fetch_add(CALL, SeqCst);
            let body = json_lines((first..first + CALL).map(|n| json!({"n": n})));
            let answer = Call::post(port, PUBLISH_K, body).gives(200);
            assert_eq!(answer.counts(), [CALL, 0, 0, 0]);
        }
    };
    thread::scope(|scope| {
        let callers: Vec<_> = (0..3).map(|_| scope.spawn(keep_calling)).collect();
        let reloader = scope.spawn(|| {
            for edition in 1..=20 {
                write_edition(&project, edition);
                if edition % 2 == 0 {
                    reload(&service).gives(200);
                } else {
                    service.process.signal("HUP");
                }
                wait_until("it has reloaded", || {
                    service.status()["reload"]["reloads"] == edition
                });
                // A caller that begins two more calls has finished one under this edition.
                let enough = next.load(SeqCst) + 4 * CALL;
                wait_until("more calls are made", || {
                    next.load(SeqCst) >= enough || is_done.load(SeqCst)
                });
            }
        });
        wait_until("the reloads end", || {
            reloader.is_finished() || callers.iter().any(|caller| caller.is_finished())
        });
        is_done.store(true, SeqCst);
    });
    assert_eq!(service.status()["totals"]["refused_calls"], 0);

    let mut editions = BTreeMap::new();
    for message in taken(&project) {
        let edition = message["value"]["edition"].as_u64().unwrap();
        assert_eq!(message["headers"]["edition"], edition, "{message}");
        let number = message["value"]["n"].as_u64().unwrap() as usize;
        assert_eq!(
            editions.insert(number, edition),
            None,
            "{number} came twice"
        );
    }
    assert_eq!(editions.len(), next.load(SeqCst));
    for (number, edition) in &editions {
        assert_eq!(*edition, editions[&(number / CALL * CALL)], "in one call");
    }
    let seen: BTreeSet<u64> = editions.into_values().collect();
    assert!((1..=20).all(|edition| seen.contains(&edition)), "{seen:?}");
}

#[test]
fn a_bad_config_or_template_changes_nothing_and_the_status_says_why() {
    let project = project();
    let service = Service::start(&project);
    wait_until_ready(&service);
    let config = project.read("config/avropub.yml");
    let check_refused = |reason: &str| {
        reload(&service).gives(422).says(reason);
        let status = service.status();
        let shown = status["reload"]["failure"]["reason"].as_str().unwrap();
        assert!(shown.contains(reason), "{shown}");
        assert_eq!(status["usable_keys"], 1);
        service.post(PUBLISH_K, json!({"n": 1})).gives(200);
        project.write("config/avropub.yml", &config);
        write_edition(&project, 1);
    };

    project.write("config/avropub.yml", "amqp: [");
    check_refused("avropub.yml");
    project.write(PIPELINE, builder("k", "edition: '{{#if'"));
    check_refused("p.yml");
    project.write(PIPELINE, builder("k", "edition: 1, extra: 2"));
    check_refused("does not fit");
    std::fs::remove_file(project.path(PIPELINE)).unwrap();
    check_refused("the schema key k would stop working");
    project.configure("amqp.schemas.subjects.k.version", "7");
    check_refused("the schema key k would stop working");
    project.configure("amqp.schemas.subjects.new", "{subject: s, version: 1}");
    project.write(
        PIPELINE,
        builder("k", "edition: 1") + &builder("new", "x: 1"),
    );
    check_refused("the schema key new");
    project.configure("enabled", "false");
    check_refused("needs a restart");
    for message in taken(&project) {
        assert_eq!(message["value"]["edition"], 0);
        assert_eq!(message["headers"]["edition"], 0);
    }

    assert_eq!(reload(&service).gives(200).json()["failure"], Value::Null);
    let metrics = service.get("/metrics").gives(200).body;
    assert!(metrics.contains("avropub_reloads_total{result=\"failed\"} 7"));
}

#[test]
fn a_failed_sighup_is_logged_and_the_service_goes_on() {
    let project = project();
    let service = Service::start(&project);
    project.write(PIPELINE, "k: [");
    service.process.signal("HUP");
    service.process.wait_for_log("nothing was reloaded");
    service.post(PUBLISH_K, json!({"n": 1})).gives(200);
    service.stop();
}

#[test]
fn a_key_that_was_broken_before_does_not_block_a_reload() {
    let project = project();
    project.configure("amqp.schemas.subjects.bad", "{subject: s, version: 1}");
    project.write("config/pipelines/bad.yml", builder("bad", "x: 1"));
    let service = Service::start(&project);
    write_edition(&project, 1);
    reload(&service).gives(200);
    assert_eq!(service.status()["schema_keys"][0]["problem_kind"], "config");
    service.post(PUBLISH_K, json!({"n": 1})).gives(200);
    assert_eq!(taken(&project)[0]["value"]["edition"], 1);
}

#[test]
fn keys_are_added_and_removed() {
    let project = project();
    let service = Service::start(&project);
    service.post("/v1/publish/new", json!({"n": 1})).gives(404);
    project.configure("amqp.schemas.subjects", "{new: {subject: s, version: 1}}");
    project.write(PIPELINE, builder("new", "edition: 5"));
    reload(&service).gives(200);

    let status = service.status();
    assert_eq!(each(&status["schema_keys"], "key"), ["new"]);
    assert_eq!(status["schema_keys"][0]["resolved_version"], 1);
    let metrics = service.get("/metrics").gives(200).body;
    assert!(metrics.contains("avropub_delivered_total{key=\"new\"} 0"));
    service.post("/v1/publish/new", json!({"n": 1})).gives(200);
    service.post(PUBLISH_K, json!({"n": 1})).gives(404);
}

#[test]
fn the_status_names_changed_files_and_settings_that_need_a_restart() {
    let project = project();
    project.write("config/site", "north\n");
    project.configure("amqp.schemas.subjects.k.headers", "{site: '${file:site}'}");
    let service = Service::start(&project);
    let changed = || service.status()["reload"]["changed_files"].clone();
    project.write(PIPELINE, project.read(PIPELINE));
    assert_eq!(changed(), json!([]));

    project.write("config/site", "south\n");
    project.write("config/pipelines/more.yml", builder("more", "edition: 1"));
    project.configure("producer.rate", "5");
    project.configure("server.max_body_mib", "1");
    project.configure("amqp.broker.url", "'amqp://127.0.0.1:1'");
    project.configure("input.timezone", "UTC");
    let files = [
        "config/avropub.yml",
        "config/pipelines/more.yml",
        "config/site",
    ];
    assert_eq!(changed(), json!(files));

    let reloaded = reload(&service).gives(200).json();
    assert_eq!(reloaded["changed_files"], json!([]));
    let settings = ["amqp.broker.url", "server.max_body_mib", "producer.rate"];
    assert_eq!(reloaded["needs_restart"], json!(settings));
    assert_eq!(
        reload(&service).gives(200).json()["needs_restart"],
        json!(settings)
    );
    service.post(PUBLISH_K, json!({"n": 1})).gives(200);

    project.configure("amqp.broker.url", "'local:'");
    project.configure("server.max_body_mib", "null");
    assert_eq!(
        reload(&service).gives(200).json()["needs_restart"],
        json!(["producer.rate"])
    );
    assert_eq!(taken(&project)[0]["headers"]["site"], "south");
}

#[test]
fn tokens_follow_a_reload_but_the_last_one_cannot_go() {
    const NEW_TOKEN: &str = "another-token-for-the-tests-0123";
    let project = project();
    project.write("config/token", TOKEN);
    project.configure("server.token", "'${file:token}'");
    let service = Service::start(&project);
    let as_holder = |call: Call, token: &str| call.with("Authorization", format!("Bearer {token}"));
    reload(&service).gives(401);

    project.write("config/token", NEW_TOKEN);
    as_holder(reload(&service), TOKEN).gives(200);
    as_holder(service.get("/v1/status"), TOKEN).gives(401);
    as_holder(service.get("/v1/status"), NEW_TOKEN).gives(200);

    project.configure("server", "{}");
    as_holder(reload(&service), NEW_TOKEN)
        .gives(422)
        .says("no token");
    service.get("/v1/status").gives(401);

    let limited = format!("[{{name: one, token: {TOKEN}, may: [operate], keys: [k]}}]");
    project.configure("server.tokens", &limited);
    as_holder(reload(&service), NEW_TOKEN).gives(200);
    as_holder(reload(&service), TOKEN).gives(403);
    assert!(!service.stop().err.contains(NEW_TOKEN));
}

#[test]
fn a_registry_that_is_down_leaves_working_keys_working() {
    let project = Project::shipped();
    let registry = Registry::start();
    registry.serve(&project);
    let service = Service::start(&project);
    service.post(PUBLISH, aliquot(0)).gives(200);
    let _outage = registry.outage();

    let pipeline = "config/pipelines/volumes.yml";
    let edited = project.read(pipeline).replace("Traction\n", "Edited\n");
    project.write(pipeline, edited);
    reload(&service).gives(200);
    let preview = service
        .post(&format!("{PUBLISH}?dry_run=true"), aliquot(1))
        .gives(200);
    assert_eq!(preview.json()["preview"][0]["value"]["limsId"], "Edited");

    // With no copy of the schema the template cannot be checked, so the old one stays.
    std::fs::remove_dir_all(project.path("config/.avropub/schemas")).unwrap();
    reload(&service).gives(422).says("would stop working");
    service.post(PUBLISH, aliquot(2)).gives(200);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn held_messages_drain_to_their_own_exchange_after_their_key_has_moved_or_gone() {
    let [old, of_removed_key, new] = [(); 3].map(|()| Topology::new(shared_port()));
    let proxy = Proxy::to(shared_port());
    proxy.set(Mode::Down);
    let project = old.project_via(proxy.port);
    let kept = format!("{{subject: {SUBJECT}, version: 2, pipeline: volumes}}");
    let exchange = &of_removed_key.name;
    project.configure(
        "amqp.schemas.subjects.removed",
        &format!("{{subject: {SUBJECT}, version: 2, exchange: {exchange}}}"),
    );
    let pipeline = project.read("config/pipelines/volumes.yml");
    project.write(
        "config/pipelines/removed.yml",
        pipeline.replace(KEY, "removed"),
    );
    let service = Service::start(&project);
    service.post(PUBLISH, aliquots(0..3)).gives(202);
    service.post("/v1/publish/removed", aliquot(9)).gives(202);

    project.configure("amqp.broker.exchange", &new.name);
    project.configure("amqp.schemas.subjects", &format!("{{{KEY}: {kept}}}"));
    let reloaded = reload(&service).gives(200).json();
    assert_eq!(reloaded["needs_restart"], json!([]));
    service.post(PUBLISH, aliquots(3..5)).gives(202);
    assert_eq!(service.status()["held"], 6);

    proxy.set(Mode::Pass);
    wait_until("the outbox drains", || service.status()["confirmed"] == 6);
    assert_eq!(old.first_arrivals(), [0, 1, 2]);
    assert_eq!(of_removed_key.first_arrivals(), [9]);
    assert_eq!(new.first_arrivals(), [3, 4]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn messages_held_for_a_misspelt_exchange_follow_its_correction_in_order() {
    let topology = Topology::new(shared_port());
    let project = topology.project();
    project.configure("amqp.broker.exchange", &format!("{}-typo", topology.name));
    let service = Service::start(&project);
    service.post(PUBLISH, aliquots(0..3)).gives(202);

    project.configure("amqp.broker.exchange", &topology.name);
    reload(&service).gives(200);
    let status = service.post(PUBLISH, aliquots(3..5)).send().unwrap().status;
    assert!(matches!(status, 200 | 202));
    wait_until("the outbox drains", || service.status()["confirmed"] == 5);
    assert_eq!(topology.first_arrivals(), [0, 1, 2, 3, 4]);
    assert_eq!(service.status()["trouble"], Value::Null);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_corrected_password_is_used_and_a_wrong_one_is_refused() {
    let topology = Topology::new(shared_port());
    let project = topology.project();
    project.write("config/password", "not-the-password");
    project.configure("amqp.broker.password", "'${file:password}'");
    let service = Service::start(&project);
    service.post(PUBLISH, aliquot(0)).gives(202);
    wait_until("the login is refused", || {
        service.status()["trouble_kind"] == "login"
    });

    project.write("config/password", "guest");
    reload(&service).gives(200);
    wait_until("the outbox drains", || service.status()["confirmed"] == 1);
    assert_eq!(topology.first_arrivals(), [0]);

    project.write("config/password", "not-the-password");
    let refusal = reload(&service).gives(422).says("refused the login");
    assert!(!refusal.body.contains("not-the-password"));
}
