//! The page in a browser. The scenarios are in this folder's JavaScript, and ask for the steps here.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::client::Service;
use super::tools::tool;
use super::{PUBLISH, TOKEN, negative};
use crate::registry::confluent::Confluent;
use crate::relay::rig::Rig;
use crate::support::broker::{Topology, shared_port, text};
use crate::support::database::Kind;
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, aliquot, aliquots, json_lines, repository, wait_until};

const READER: &str = "a-token-that-may-only-read-0123456789";

/// Runs a scenario. `take_step` does what it asks for, and gives a reply of one line.
#[track_caller]
fn browse(scenario: &str, url: &str, mut take_step: impl FnMut(&str) -> String) {
    let mut node = Command::new("node")
        .arg(repository("tests/it/service/page/run.js"))
        .args([scenario, url])
        .env("NODE_PATH", tool("node_modules"))
        .env("no_proxy", "127.0.0.1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut replies = node.stdin.take().unwrap();
    for step in BufReader::new(node.stdout.take().unwrap()).lines() {
        writeln!(replies, "{}", take_step(&step.unwrap())).unwrap();
    }
    assert!(
        node.wait().unwrap().success(),
        "the scenario {scenario} failed"
    );
}

fn with(mut record: Value, key: &str, value: impl Into<Value>) -> Value {
    record[key] = value.into();
    record
}

/// 10,000 each of three causes, 60 dates with the month first, and two letters of their own.
fn make_dead_letters(project: &Project) {
    let mut records = vec![aliquot(99_999)];
    for number in 0..10_000 {
        records.push(negative(number));
        records.push(with(aliquot(number), "volume", format!("lots {number}")));
        records.push(with(aliquot(number), "aliquot_type", "spare"));
    }
    for number in 0..60 {
        let date = format!("{}/{}/2026 10:00", number % 12 + 1, number / 12 + 13);
        records.push(with(aliquot(number), "recorded_at", date));
    }
    let mut odd = with(aliquot(1), "sample_name", "<img src=x onerror=alert(1)>");
    odd["source_type"] = "tube".into();
    odd["insert_size"] = "big".into();
    odd["lims_id"] = 9_007_199_254_740_993_u64.into();
    records.push(odd);
    project.write("bad.jsonl", json_lines(records) + "{\"cut short\n");
    project
        .run("publish volume_tracking bad.jsonl --date-order dmy")
        .exits(1);
}

#[test]
#[ignore = "needs Chromium and RabbitMQ"]
fn dead_letters_are_counted_retried_corrected_and_deleted_by_keyboard() {
    let topology = Topology::new(shared_port());
    let project = topology.project();
    make_dead_letters(&project);
    let odd = project.run("dlq list --search onerror --json").lines();
    let template = "config/pipelines/volumes.yml";
    let lenient = project.read(template).replace("$min: 0", "$min: -10000");
    project.write(template, lenient);
    project.configure("server.hold_after", "1m");

    let service = Service::start(&project);
    browse("letters", &service.url(), |step| match step {
        "a record of the wrong type" => with(aliquot(0), "aliquot_type", "spare").to_string(),
        other => panic!("{other}"),
    });
    assert_eq!(service.status()["dead_letters"], 10_001 + 60);
    assert_eq!(topology.depth(), 1 + 10_000 + 1);
    let consume = format!("consume {} --limit 10002", topology.name);
    let corrected = project.run(&consume).exits(0).lines().pop().unwrap();
    assert_eq!(corrected["message_id"], odd[0]["message_id"]);
    assert_eq!(corrected["value"]["insertSize"], 88_888);
}

#[test]
#[ignore = "needs Chromium and RabbitMQ"]
fn every_kind_of_trouble_is_told_truly() {
    let topology = Topology::named(shared_port());
    let proxy = Proxy::to(shared_port());
    let project = topology.project_via(proxy.port);
    project.configure("circuit_breaker.failure_threshold", "1");
    project.configure("producer.max_outbox_mib", "1");
    let service = Service::start(&project);
    let mut frozen_at = Timestamp::now();

    browse("broker", &service.url(), |step| {
        match step {
            // Nothing is routed, so that held messages die once they are sent.
            "declare the exchange" => topology.declare(&[], &[("never", text("sent"))]),
            "stop the broker" => proxy.set(Mode::Down),
            "start the broker" => proxy.set(Mode::Pass),
            "stop the broker, and hold three messages" => {
                proxy.set(Mode::Down);
                service.post(PUBLISH, aliquots(0..3)).gives(202);
            }
            "a large record" => {
                return with(aliquot(3), "sample_name", "x".repeat(600_000)).to_string();
            }
            "freeze the service" => {
                service.process.signal("STOP");
                frozen_at = Timestamp::now();
            }
            "thaw the service after a while" => {
                wait_until("the chart must have a gap", || {
                    Timestamp::now().duration_since(frozen_at).as_secs() >= 4
                });
                service.process.signal("CONT");
            }
            "stop the service" => service.process.signal("KILL"),
            other => panic!("{other}"),
        }
        String::new()
    });
}

#[test]
#[ignore = "needs Chromium"]
fn keys_previews_reloads_and_history_are_shown() {
    let schema = |fields: Value| json!({"type": "record", "name": "r", "fields": fields});
    let registry = Confluent::start();
    registry.add("s", &schema(json!([])));
    let project = registry.project("s", "latest");
    let template = "k: {avro_schema_version_2: {fields: {big: '{{big}}'}}}";
    project.write("config/pipelines/p.yml", template);
    let service = Service::start(&project);
    let shipped = Project::shipped();
    let mut sandbox = None;

    browse("forms", &service.url(), |step| {
        match step {
            "register the version" => {
                let big = json!([{"name": "big", "type": "long", "default": 0}]);
                registry.add("s", &schema(big));
            }
            "edit the template" => {
                project.write(
                    "config/pipelines/p.yml",
                    template.replace("{{big}}", "{{large}}"),
                );
            }
            "start a sandbox" => {
                let process = shipped.start("serve --sandbox --listen 127.0.0.1:0 --json");
                return sandbox.insert(Service::listening(process)).url();
            }
            "25 records and a bad one" => {
                return Value::from_iter((0..25).map(aliquot).chain([negative(25)])).to_string();
            }
            other => panic!("{other}"),
        }
        String::new()
    });
    assert_eq!(service.status()["answered"]["read"], 0);
}

#[test]
#[ignore = "needs Chromium"]
fn a_search_of_history_says_what_it_cannot_find() {
    let project = Project::shipped();
    project.configure("history", "{keep: 14d}");
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    project.pipe("publish-volumes", aliquots(1..2)).exits(0);
    let state = rusqlite::Connection::open(project.config().state_dir.join("state.db")).unwrap();
    let damage = "UPDATE history SET entries = x'00' WHERE id = 2";
    state.execute_batch(damage).unwrap();
    let service = Service::start(&project);

    browse("gaps", &service.url(), |step| {
        match step {
            "refuse to store history, and publish" => {
                let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON history
                              BEGIN SELECT raise(ABORT, 'no room'); END";
                state.execute_batch(refuse).unwrap();
                service.post(PUBLISH, aliquot(2)).gives(200);
            }
            "store history again" => state.execute_batch("DROP TRIGGER refuse").unwrap(),
            other => panic!("{other}"),
        }
        String::new()
    });
}

#[test]
#[ignore = "needs Chromium, RabbitMQ and PostgreSQL"]
fn a_relays_backlog_is_shown() {
    let rig = Rig::new(Kind::Postgres);
    rig.insert(0..3);
    let broker = rig.broker_that_is_down();
    let database = Proxy::to(rig.database.port());
    let project = rig.project_via(database.port, broker.port);
    let service = Service::listening(project.start("serve --relay --listen 127.0.0.1:0 --json"));

    browse("backlog", &service.url(), |step| {
        match step {
            "start the broker" => broker.set(Mode::Pass),
            "stop the database" => database.set(Mode::Down),
            other => panic!("{other}"),
        }
        String::new()
    });
    assert_eq!(rig.topology.depth(), 3);
}

/// Gives the project two tokens and a circuit that stays open, for [`browse_with_tokens`].
pub fn configure_tokens(project: &Project) {
    project.configure("server.token", TOKEN);
    let reader = format!("[{{name: reader, token: {READER}, may: [read]}}]");
    project.configure("server.tokens", &reader);
    let breaker = "{failure_threshold: 1, recovery_timeout: 1h}";
    project.configure("circuit_breaker", breaker);
}

/// Its service's broker must be down.
#[track_caller]
pub fn browse_with_tokens(url: &str) {
    browse("tokens", url, |step| match step {
        "the token that may read" => READER.to_owned(),
        "the token that may do all" => TOKEN.to_owned(),
        "three records" => Value::from_iter((0..3).map(aliquot)).to_string(),
        other => panic!("{other}"),
    });
}
