//! Stores of every format version open whole. The dumps in `tests/stores` are what each version wrote, and never change.

use rusqlite::Connection;
use rusqlite::types::Value;
use serde_json::json;

use super::{STATE_DB, arrived, dead_letters, execute, held, numbers};
use crate::support::{Project, repository};

fn restored(dump: &str) -> Project {
    let project = Project::shipped();
    std::fs::create_dir(project.path("config/.avropub")).unwrap();
    execute(
        &project,
        &std::fs::read_to_string(repository(&format!("tests/stores/{dump}.sql"))).unwrap(),
    );
    project
}

/// A store that holds the first three records of `held-file.jsonl` for a broker, and has its fourth as a dead letter.
fn with_held_file(dump: &str) -> Project {
    let project = restored(dump);
    project.write(
        "a.jsonl",
        std::fs::read(repository("tests/stores/held-file.jsonl")).unwrap(),
    );
    let path = project.path("a.jsonl").canonicalize().unwrap();
    execute(
        &project,
        &format!("UPDATE checkpoints SET path = '{}'", path.display()),
    );
    project.write(
        &format!("schemas/{}/2.json", crate::support::SUBJECT),
        r#"{"id": 15}"#,
    );
    project
}

fn rows(database: &Connection, sql: &str) -> Vec<Vec<Value>> {
    let mut statement = database.prepare(sql).unwrap();
    let width = statement.column_count();
    let rows = statement.query_map([], |row| (0..width).map(|column| row.get(column)).collect());
    rows.unwrap().map(Result::unwrap).collect()
}

/// The tables and indexes, without the line breaks and spaces of their definitions.
fn definitions(project: &Project) -> Vec<String> {
    let database = Connection::open(project.path(STATE_DB)).unwrap();
    let mut statement = database
        .prepare("SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name")
        .unwrap();
    let definitions = statement
        .query_map([], |row| row.get::<_, String>(0))
        .unwrap();
    definitions
        .map(|sql| sql.unwrap().split_whitespace().collect())
        .collect()
}

#[test]
fn the_migration_from_version_1_keeps_every_value() {
    for dump in ["state-v1", "state-v1-held-file"] {
        let project = restored(dump);
        let tables = [
            "destinations",
            "lanes",
            "outbox",
            "dead_letters",
            "checkpoints",
            "answers",
            "sqlite_sequence",
        ];
        let read_all = || {
            let database = Connection::open(project.path(STATE_DB)).unwrap();
            tables.map(|table| rows(&database, &format!("SELECT * FROM {table}")))
        };
        let before = read_all();
        for letter in dead_letters(&project) {
            assert_eq!(
                (&letter["cause"], &letter["field"]),
                (&json!("unknown"), &json!(null))
            );
        }
        for (old_rows, new_rows) in before.iter().zip(read_all()) {
            assert_eq!(old_rows.len(), new_rows.len());
            assert!(
                old_rows
                    .iter()
                    .zip(new_rows)
                    .all(|(old, new)| new.starts_with(old))
            );
        }
        assert!(held(&project).iter().all(|held| held["damaged"] == false));
    }
}

#[test]
fn every_version_ends_with_the_tables_of_a_new_store() {
    let new = Project::shipped();
    new.run("outbox list").exits(0);
    for dump in ["state-v1", "state-v2", "state-v3"] {
        let project = restored(dump);
        project.run("outbox list").exits(0);
        assert_eq!(definitions(&project), definitions(&new), "{dump}");
    }
}

#[test]
fn a_file_that_any_version_left_held_is_delivered_once_by_a_rerun() {
    for (dump, cause) in [
        ("state-v1-held-file", "unknown"),
        ("state-v2", "invalid_value"),
    ] {
        let project = with_held_file(dump);
        let ids: Vec<_> = held(&project)
            .iter()
            .map(|held| held["message_id"].clone())
            .collect();
        assert_eq!(dead_letters(&project)[0]["cause"], cause);
        project.run("outbox retarget").exits(0);
        assert_eq!(
            project
                .run("publish-volumes a.jsonl --json")
                .exits(0)
                .counts(),
            [0; 4],
            "{dump}"
        );
        let messages = arrived(&project);
        assert_eq!(
            messages
                .iter()
                .map(|message| message["message_id"].clone())
                .collect::<Vec<_>>(),
            ids
        );
        assert_eq!(numbers(&messages), [0, 1, 2]);

        let template = "config/pipelines/volumes.yml";
        project.write(
            template,
            project.read(template).replace("$min: 0", "$min: -9"),
        );
        assert_eq!(
            project.run("dlq retry 1 --json").exits(0).counts(),
            [1, 0, 0, 0]
        );
    }
}

#[test]
fn the_checksums_of_version_2_are_still_read() {
    let project = restored("state-v2");
    let causes: Vec<_> = dead_letters(&project)
        .iter()
        .map(|letter| letter["cause"].clone())
        .collect();
    assert_eq!(causes, [json!("invalid_value"), json!("unroutable")]);
}
