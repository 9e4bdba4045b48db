//! Format 3 of `state.db` and format 1 in PostgreSQL open whole. Their dumps in `tests/stores` never
//! change.
//!
//! Each was written with history on. First `held-file.jsonl` was published with the broker down, and
//! then `call.jsonl` was posted to a service on the local bus, with the idempotency key `first`.

use std::time::Duration;

use avropub::history::{History, Query};
use serde_json::json;

use super::{PUBLISH, mend_template};
use crate::service::client::Service;
use crate::support::database::Database;
use crate::support::{Project, QUEUE, SUBJECT, block_on, repository};

fn stored(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("tests/stores/{name}"))).unwrap()
}

/// The project that the dumps were written in.
fn project() -> Project {
    let project = Project::shipped();
    project.configure("state_url", "null");
    project.configure("history", "{keep: 14d}");
    project.write("a.jsonl", stored("held-file.jsonl"));
    project.write(&format!("schemas/{SUBJECT}/2.json"), r#"{"id": 15}"#);
    project
}

/// SQL that names the file's new path, and keeps the answer from having expired.
fn bring_up_to_date(project: &Project) -> String {
    let path = project.path("a.jsonl").canonicalize().unwrap();
    format!(
        "UPDATE checkpoints SET path = '{}'; UPDATE answers SET time = {}",
        path.display(),
        i64::MAX
    )
}

fn with_state_db() -> Project {
    let project = project();
    std::fs::create_dir(project.path("config/.avropub")).unwrap();
    let file = rusqlite::Connection::open(project.path("config/.avropub/state.db")).unwrap();
    file.execute_batch(&stored("state-v3.sql")).unwrap();
    file.execute_batch(&bring_up_to_date(&project)).unwrap();
    project
}

fn assert_history_is_whole(project: &Project) {
    let mut config = project.config();
    // No config file can keep entries for as long as a dump is kept.
    config.history.as_mut().unwrap().keep = Duration::MAX;
    let page = block_on(async {
        let history = History::open(&config).await?;
        history.search(&Query::default(), 100).await
    });
    let mut seen = Vec::new();
    for entry in page.unwrap().entries {
        let number = match entry.record() {
            Some(record) => {
                serde_json::from_str::<serde_json::Value>(record).unwrap()["insert_size"].take()
            }
            None => entry.value::<serde_json::Value>().unwrap()["insertSize"].take(),
        };
        seen.push(format!("{number} {}", entry.outcome.name()));
    }
    seen.sort();
    let expected = [
        "0 held",
        "1 held",
        "2 held",
        "3 dead",
        "4 confirmed",
        "5 dead",
    ];
    assert_eq!(seen, expected);
}

fn assert_answer_is_replayed(project: &Project) {
    let service = Service::start(project);
    let call = service.post(PUBLISH, stored("call.jsonl"));
    let answer = call.with(super::KEY, "first").gives(422);
    assert_eq!(answer.header("idempotent-replayed"), Some("true"));
    assert_eq!(answer.json()["confirmed"], 1);
}

fn assert_opens_whole(project: &Project) {
    assert_history_is_whole(project);
    assert_answer_is_replayed(project);

    let letters = project.run("dlq list --json").exits(0).lines();
    let causes: Vec<_> = letters.iter().map(|letter| &letter["cause"]).collect();
    assert_eq!(causes, [&json!("invalid_value"); 2]);
    let problems = letters[1]["problems"].as_array().unwrap();
    let fields: Vec<_> = problems.iter().map(|problem| &problem["field"]).collect();
    assert_eq!(fields, ["aliquotType", "volume"]);

    let held = project.run("outbox list --json").exits(0).lines();
    project.run("outbox retarget").exits(0);
    let rerun = project.run("publish-volumes a.jsonl --json");
    assert_eq!(rerun.exits(0).counts(), [0; 4]);
    mend_template(project);
    project.run("dlq retry 1").exits(0);

    let consume = format!("consume {QUEUE} --timeout 0");
    let arrived = project.run(&consume).exits(0).lines();
    assert_eq!(arrived.len(), 4);
    for (number, (message, kept)) in arrived.iter().zip(held.iter().chain(&letters)).enumerate() {
        assert_eq!(message["value"]["insertSize"], number);
        assert_eq!(message["message_id"], kept["message_id"]);
    }
}

#[test]
fn format_3_of_state_db_opens_whole() {
    assert_opens_whole(&with_state_db());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn format_3_of_state_db_is_whole_after_a_move() {
    let database = Database::postgres();
    let project = with_state_db();
    project.configure("state_url", &database.url());
    project.run("state move").exits(0);
    std::fs::remove_dir_all(project.path("config/.avropub")).unwrap();
    assert_opens_whole(&project);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn format_1_in_postgres_opens_whole() {
    let database = Database::postgres();
    database.sql(&stored("postgres-v1.sql"));
    let project = project();
    let update = bring_up_to_date(&project);
    database.sql(&format!("SET search_path = avropub_state; {update}"));
    project.configure("state_url", &database.url());
    assert_opens_whole(&project);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn format_1_in_postgres_ends_with_the_tables_of_a_new_store() {
    let definitions = |database: &Database| {
        let project = project();
        project.configure("state_url", &database.url());
        project.run("outbox list").exits(0);
        database.sql(
            "SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
             FROM information_schema.columns WHERE table_schema = 'avropub_state'
             UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'avropub_state'
             ORDER BY 1",
        )
    };
    let restored = Database::postgres();
    restored.sql(&stored("postgres-v1.sql"));
    let of_new_store = definitions(&Database::postgres());
    assert!(of_new_store.contains("outbox_by_lane"));
    assert_eq!(definitions(&restored), of_new_store);
}
