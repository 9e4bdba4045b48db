//! `avropub history`, `GET /v1/messages` and the library's `History`, on both stores.

use avropub::history::{Outcome, Query};
use avropub::{Header, Headers, Publisher};
use serde_json::{Value, json};

use crate::service::client::{Call, Service};
use crate::support::broker::{Topology, shared_port};
use crate::support::database::Database;
use crate::support::proxy::{Mode, Proxy};
use crate::support::registry::Registry;
use crate::support::{KEY, Project, QUEUE, aliquot, aliquots, block_on, json_lines, wait_until};

fn keeping_history(project: Project) -> Project {
    project.configure("history", "{keep: 14d}");
    project
}

fn found(project: &Project, options: &str) -> Vec<Value> {
    let command = format!("history --json {options}");
    project.run(&command).exits(0).lines()
}

/// The `insertSize` of each entry, which is the number of its aliquot.
fn numbers(entries: &[Value]) -> Vec<usize> {
    let number = |entry: &Value| entry["value"]["insertSize"].as_u64().unwrap() as usize;
    entries.iter().map(number).collect()
}

fn outcomes(entries: &[Value]) -> Vec<&str> {
    let outcomes = entries.iter().map(|entry| entry["outcome"].as_str());
    outcomes.map(Option::unwrap).collect()
}

/// Runs a scenario on a state directory and on PostgreSQL.
macro_rules! on_each_store {
    ($($scenario:ident),* $(,)?) => {
        mod in_a_directory {
            $(#[test]
            fn $scenario() {
                super::$scenario(&super::keeping_history(super::Project::shipped()));
            })*
        }

        #[cfg(feature = "postgres")]
        mod on_postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $scenario() {
                let database = super::Database::postgres();
                let project = super::keeping_history(super::Project::shipped());
                project.configure("state_url", &database.url());
                super::$scenario(&project);
            })*
        }
    };
}

on_each_store!(
    each_message_is_found_as_its_consumer_saw_it,
    the_filters_pick_entries,
    the_oldest_entries_make_room,
    expired_entries_are_hidden_and_then_deleted,
    pages_over_http_give_each_entry_once,
);

fn each_message_is_found_as_its_consumer_saw_it(project: &Project) {
    project.pipe("publish-volumes", aliquots(0..2500)).exits(0);
    let consume = format!("consume {QUEUE} --timeout 0");
    let mut consumed = project.run(&consume).exits(0).lines();
    consumed.reverse();

    let entries = found(project, "");
    assert_eq!(numbers(&entries), (0..2500).rev().collect::<Vec<_>>());
    for (entry, message) in entries.iter().zip(&consumed) {
        assert_eq!(entry["outcome"], "confirmed");
        for member in ["message_id", "value", "headers", "subject", "version"] {
            assert_eq!(entry[member], message[member], "{member}");
        }
    }
}

fn the_filters_pick_entries(project: &Project) {
    let mut odd = aliquot(7);
    odd["sample_name"] = json!("Straße \"É\" 50%_.*");
    let mut bad = aliquot(8);
    bad["volume"] = json!(-1);
    bad["source_barcode"] = json!("TRAC-2-BAD");
    project.pipe("publish-volumes", aliquots(0..3)).exits(0);
    project
        .pipe("publish-volumes", json_lines([odd, bad]))
        .exits(1);

    assert_eq!(numbers(&found(project, "--search 'SAMPLE 1'")), [1]);
    assert_eq!(numbers(&found(project, "--search '\"é\" 50%_.*'")), [7]);
    assert_eq!(found(project, "--search s.mple"), [] as [Value; 0]);
    assert_eq!(found(project, "--key other"), [] as [Value; 0]);
    assert_eq!(found(project, &format!("--key {KEY} --limit 4")).len(), 4);

    let dead = found(project, "--search trac-2-bad");
    assert_eq!(outcomes(&dead), ["dead"]);
    assert_eq!(dead[0]["value"], Value::Null);
    assert!(dead[0]["record"].as_str().unwrap().contains("TRAC-2-BAD"));
    assert!(dead[0]["error"].as_str().unwrap().contains("volume"));

    let last_of_first_run = found(project, "--search 'sample 2'").remove(0);
    let id = last_of_first_run["message_id"].as_str().unwrap();
    let time = last_of_first_run["time"].as_str().unwrap();
    assert_eq!(numbers(&found(project, &format!("--id {id}"))), [2]);
    assert_eq!(
        numbers(&found(project, &format!("--until {time}"))),
        [2, 1, 0]
    );
    assert_eq!(found(project, "--since 1h").len(), 5);
    assert_eq!(found(project, "--since 2999-01-01").len(), 0);
    assert_eq!(found(project, "--until 2020-01-01").len(), 0);
}

fn the_oldest_entries_make_room(project: &Project) {
    project.configure("history.max_mib", "1");
    project.pipe("publish-volumes", aliquots(0..9000)).exits(0);
    let kept = numbers(&found(project, ""));
    assert!((3000..7000).contains(&kept.len()), "{}", kept.len());
    assert_eq!(kept, (9000 - kept.len()..9000).rev().collect::<Vec<_>>());
}

fn expired_entries_are_hidden_and_then_deleted(project: &Project) {
    project.pipe("publish-volumes", aliquots(0..3)).exits(0);
    project.configure("history.keep", "1ms");
    assert_eq!(found(project, "").len(), 0);
    project.configure("history.keep", "14d");
    assert_eq!(found(project, "").len(), 3);

    project.configure("history.keep", "1ms");
    project.pipe("publish-volumes", aliquots(3..4)).exits(0);
    project.configure("history.keep", "14d");
    assert!(numbers(&found(project, "")).iter().all(|kept| *kept == 3));
}

fn pages_over_http_give_each_entry_once(project: &Project) {
    let service = Service::start(project);
    let publish = service.post(&format!("/v1/publish/{KEY}"), aliquots(0..1500));
    publish
        .with("Content-Type", "application/x-ndjson")
        .gives(200);

    let mut seen = Vec::new();
    let mut path = "/v1/messages?limit=333".to_owned();
    loop {
        let page = service.get(&path).gives(200).json();
        assert_eq!(page["left_out"], 0);
        seen.extend(numbers(page["messages"].as_array().unwrap()));
        let Some(next) = page["next"].as_str() else {
            break;
        };
        path = format!("/v1/messages?limit=333&before={next}");
    }
    assert_eq!(seen, (0..1500).rev().collect::<Vec<_>>());

    let one = service.get("/v1/messages?search=sample%201499").gives(200);
    assert_eq!(numbers(one.json()["messages"].as_array().unwrap()), [1499]);
    for (query, named) in [("since=tuesday", "since"), ("before=x", "before")] {
        let path = format!("/v1/messages?{query}");
        service.get(&path).gives(400).says(named);
    }
    Call::new(service.port, "DELETE", "/v1/messages").gives(405);
}

#[test]
fn history_is_off_unless_it_is_set() {
    let project = Project::shipped();
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    project.run("history").exits(3).says("history: {keep: 14d}");
    let service = Service::start(&project);
    service.get("/v1/messages").gives(404).says("no history");
    assert_eq!(service.status()["history"], Value::Null);

    let project = keeping_history(project);
    assert_eq!(found(&project, "").len(), 0);
}

#[test]
fn keep_needs_a_unit_so_that_days_are_not_taken_for_seconds() {
    let project = Project::shipped();
    project.configure("history.keep", "14");
    project.run("history").exits(2).says("such as 14d");
}

#[test]
fn a_message_is_found_by_the_text_that_its_id_was_made_of() {
    let project = keeping_history(Project::shipped());
    let setting = format!("amqp.schemas.subjects.{KEY}.message_id");
    project.configure(&setting, "'size-{{insert_size}}'");
    project.pipe("publish-volumes", aliquots(0..3)).exits(0);
    assert_eq!(numbers(&found(&project, "--id size-1")), [1]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_went_to_another_broker_says_so() {
    let topology = Topology::new(shared_port());
    let real = keeping_history(topology.project());
    let local = keeping_history(Project::shipped());
    local.configure("state_dir", real.config().state_dir.to_str().unwrap());
    local.pipe("publish-volumes", aliquots(0..2)).exits(0);
    real.pipe("publish-volumes", aliquots(2..4)).exits(0);

    let broker = real.config().destination(Some(KEY));
    let entries = found(&real, "");
    assert_eq!(numbers(&entries), [3, 2, 1, 0]);
    for entry in &entries[..2] {
        assert_eq!(entry["destination"], broker);
        assert_eq!(entry["elsewhere"], false);
    }
    for entry in &entries[2..] {
        assert_eq!(entry["destination"], "the local bus");
        assert_eq!(entry["elsewhere"], true);
    }
    let lines = real.run("history").exits(0).out;
    assert_eq!(lines.matches("for the local bus").count(), 2);
    assert!(!lines.contains(&broker));
}

#[test]
fn an_entry_is_decoded_with_its_own_schema_after_the_file_is_edited() {
    let schema = |scale: u8| {
        let price =
            json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale});
        json!({"type": "record", "name": "r", "fields": [{"name": "price", "type": price}]})
    };
    let builder = "fields: {price: '{{price}}'}";
    let project = keeping_history(Project::custom(&schema(2).to_string(), builder));
    project.pipe("publish k", r#"{"price": 17.61}"#).exits(0);
    // A scale is not part of a schema's fingerprint, so both messages name the same id.
    project.write("schemas/s/1.avsc", schema(3).to_string());
    project.pipe("publish k", r#"{"price": 1.255}"#).exits(0);

    let entries = found(&project, "");
    assert_eq!(entries[0]["value"]["price"], "1.255");
    assert_eq!(entries[1]["value"]["price"], "17.61");
}

#[test]
fn an_entry_is_decoded_when_its_registry_is_gone() {
    let project = keeping_history(Project::shipped());
    let registry = Registry::start();
    registry.serve(&project);
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    Registry::empty().serve(&project);
    std::fs::remove_dir_all(project.path("schemas")).unwrap();
    assert_eq!(numbers(&found(&project, "")), [0]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_held_message_has_an_entry_for_each_outcome() {
    let topology = Topology::new(shared_port());
    let proxy = Proxy::to(shared_port());
    let project = topology.project_via(proxy.port);
    proxy.set(Mode::Down);
    project
        .pipe("publish-volumes --wait 0", aliquots(0..1))
        .exits(75);
    let project = keeping_history(project);
    project
        .pipe("publish-volumes --wait 0", aliquots(1..2))
        .exits(75);
    assert_eq!(outcomes(&found(&project, "")), ["held"]);

    proxy.set(Mode::Pass);
    project.run("outbox flush").exits(0);
    topology.delete_queue();
    project.pipe("publish-volumes", aliquots(2..3)).exits(1);

    let entries = found(&project, "");
    assert_eq!(numbers(&entries), [2, 1, 0, 1]);
    assert_eq!(
        outcomes(&entries),
        ["dead", "confirmed", "confirmed", "held"]
    );
    assert!(entries[0]["error"].as_str().unwrap().contains("unroutable"));
    assert_eq!(entries[1]["message_id"], entries[3]["message_id"]);
}

#[test]
fn a_history_that_cannot_be_written_stops_no_publish_and_says_what_it_lacks() {
    const RECORDS: usize = 300;
    let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "a", "type": "string"}]}"#;
    let project = keeping_history(Project::custom(schema, "fields: {a: '{{a}}'}"));
    let publisher = block_on(Publisher::open(project.config())).unwrap();
    let state = rusqlite::Connection::open(project.config().state_dir.join("state.db")).unwrap();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON history
                  BEGIN SELECT raise(ABORT, 'no room'); END";
    state.execute_batch(refuse).unwrap();

    let record = json!({"a": "x".repeat(100_000)});
    for _ in 0..RECORDS / 10 {
        let report = block_on(publisher.publish_all("k", [&record; 10])).unwrap();
        assert_eq!(report.counts().confirmed, 10);
    }
    let history = publisher.history().unwrap();
    let during = block_on(history.search(&Query::default(), 10)).unwrap();
    assert_eq!(during.left_out, RECORDS as u64);

    state.execute_batch("DROP TRIGGER refuse").unwrap();
    block_on(publisher.close()).unwrap();
    let mut query = Query::default();
    let mut kept = 0;
    let mut left_out = 0;
    loop {
        let page = block_on(history.search(&query, 1000)).unwrap();
        kept += page.entries.len();
        left_out += page.left_out as usize;
        query.before = page.next;
        if page.next.is_none() {
            break;
        }
    }
    assert!(kept >= 80 && left_out > 0, "{kept} and {left_out}");
    assert_eq!(kept + left_out, RECORDS);
    project.run("history --search none").exits(0).says("lacks");
}

#[test]
fn headers_count_towards_the_memory_of_entries_that_cannot_be_written() {
    let publisher = block_on(Publisher::sandbox(Project::shipped().config())).unwrap();
    let state = rusqlite::Connection::open(publisher.config().state_dir.join("state.db")).unwrap();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON history
                  BEGIN SELECT raise(ABORT, 'no room'); END";
    state.execute_batch(refuse).unwrap();
    for number in 0..400 {
        let text = format!("{number} {}", "x".repeat(50_000));
        let headers = Headers::from([("note".to_owned(), Header::Text(text))]);
        let publish = publisher.publish_bytes("note", headers, None, Vec::new());
        assert_eq!(block_on(publish).unwrap().name(), "confirmed");
    }

    state.execute_batch("DROP TRIGGER refuse").unwrap();
    block_on(publisher.close()).unwrap();
    let query = Query {
        key: Some("none".into()),
        ..Query::default()
    };
    let page = block_on(publisher.history().unwrap().search(&query, 1)).unwrap();
    assert!((1..300).contains(&page.left_out), "{}", page.left_out);
}

#[test]
fn a_damaged_batch_is_reported_and_the_others_are_read() {
    let project = keeping_history(Project::shipped());
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    project.pipe("publish-volumes", aliquots(1..2)).exits(0);
    let state = rusqlite::Connection::open(project.config().state_dir.join("state.db")).unwrap();
    let mut entries: Vec<u8> = state
        .query_row("SELECT entries FROM history WHERE id = 2", [], |row| {
            row.get(0)
        })
        .unwrap();
    *entries.iter_mut().nth_back(12).unwrap() ^= 1;
    let damage = "UPDATE history SET entries = ? WHERE id = 2";
    state.execute(damage, [entries]).unwrap();

    let ran = project
        .run("history --json")
        .exits(0)
        .says("lacks 1 or more");
    assert_eq!(numbers(&ran.lines()), [0]);
}

#[test]
fn another_process_sees_what_a_running_service_has_sent() {
    let project = keeping_history(Project::shipped());
    let service = Service::start(&project);
    let publish = format!("/v1/publish/{KEY}");
    service.post(&publish, aliquot(5)).gives(200);
    wait_until("the entry is stored", || {
        numbers(&found(&project, "")) == [5]
    });
}

#[test]
fn a_token_sees_only_the_history_of_its_keys() {
    let project = keeping_history(Project::shipped());
    project.pipe("publish-volumes", aliquots(0..1)).exits(0);
    project.configure("amqp.schemas.subjects.other", "{subject: s, version: 1}");
    let token = |name: &str| format!("{name}-0123456789-0123456789");
    let tokens = json!([
        {"name": "own", "token": token("own"), "may": ["operate"], "keys": [KEY]},
        {"name": "other", "token": token("other"), "may": ["operate"], "keys": ["other"]},
        {"name": "lims", "token": token("lims"), "may": ["publish", "read"]},
    ]);
    project.configure("server.tokens", &tokens.to_string());
    let service = Service::start(&project);
    let search = |name: &str| {
        let call = service.get(&format!("/v1/messages?key={KEY}"));
        call.with("Authorization", format!("Bearer {}", token(name)))
    };
    assert_eq!(search("own").gives(200).json()["messages"][0]["key"], KEY);
    assert_eq!(search("other").gives(200).json()["messages"], json!([]));
    search("lims").gives(403);
}

#[test]
fn bytes_that_were_published_as_they_are_keep_their_body() {
    let publisher = block_on(Publisher::sandbox(Project::shipped().config())).unwrap();
    let publish = publisher.publish_bytes("note", Default::default(), None, b"Hello".to_vec());
    assert_eq!(block_on(publish).unwrap().name(), "confirmed");
    let query = Query {
        search: Some("hello".into()),
        ..Query::default()
    };
    let history = publisher.history().unwrap();
    let entries = block_on(history.search(&query, 10)).unwrap().entries;
    assert_eq!(entries[0].outcome, Outcome::Confirmed);
    assert_eq!(entries[0].message().unwrap().body(), b"Hello");
    assert_eq!(json!(entries[0])["body_base64"], "SGVsbG8=");
}
