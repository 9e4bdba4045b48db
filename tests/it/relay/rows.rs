//! What each column does, and what becomes of rows that are wrong.

use serde_json::{Value, json};
use uuid::Uuid;

use super::client::Client;
use super::for_each_database;
use super::rig::{DRAIN, Rig, consumed, dead_letters, local, wait_until_it_has_messages};
use crate::support::broker::first_arrivals;
use crate::support::database::{Database, Kind};
use crate::support::proxy::Mode;
use crate::support::{KEY, aliquot, wait_until};

const PASS_ON: &str = r#"fields: "{{this}}""#;
const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const INSERT: &str = "INSERT INTO avropub_outbox (schema_key, record, message_id, headers)";

for_each_database! {
    a_row_can_give_its_id_and_headers,
    a_row_that_cannot_be_read_is_a_dead_letter_and_the_rest_arrive,
    large_rows_arrive_in_order_and_huge_or_invalid_ones_are_dead,
    a_crash_before_the_delete_gives_one_letter_and_identical_copies,
    an_id_that_is_used_again_is_a_new_row,
    a_row_with_several_results_is_deleted_when_all_have_outcomes,
    a_group_is_one_row_that_holds_a_list,
    a_key_may_have_any_character,
}

fn numbers(messages: &[Value]) -> Vec<u64> {
    let number = |message: &Value| message["value"]["n"].as_u64().unwrap();
    messages.iter().map(number).collect()
}

fn a_row_can_give_its_id_and_headers(kind: Kind) {
    let rig = Rig::new(kind);
    let given = "5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1";
    let headers = json!({"traceparent": TRACE, "tries": 2, "urgent": true, "user": null});
    let [a, b, c, d] = [0, 1, 2, 3].map(aliquot);
    rig.database.sql(&format!(
        "{INSERT} VALUES ('{KEY}', '{a}', '{given}', '{headers}'),
             ('{KEY}', '{b}', 'order 7', '{{\"traceparent\": \"nonsense\"}}'),
             ('{KEY}', '{c}', NULL, NULL), ('{KEY}', '{d}', '', '');
         UPDATE avropub_outbox SET inserted_at = '2026-01-02 03:04:05{}'",
        if kind == Kind::Postgres { "Z" } else { "" }
    ));
    let own_ids = rig
        .database
        .sql("SELECT row_uuid FROM avropub_outbox WHERE id > 2 ORDER BY id");
    rig.project.run(DRAIN).exits(0);

    let arrived = rig.topology.drain();
    let ids: Vec<&str> = arrived.iter().map(|message| message.message_id()).collect();
    let named = Uuid::new_v5(&Uuid::NAMESPACE_URL, b"order 7").to_string();
    assert_eq!(ids.join("\n"), format!("{given}\n{named}\n{own_ids}"));
    assert_eq!(arrived[0].properties["timestamp"], 1_767_323_045);
    let sent = &arrived[0].properties["headers"];
    for name in ["traceparent", "tries", "urgent"] {
        assert_eq!(sent[name], headers[name]);
    }
    assert_eq!(sent.get("user"), None);
    assert_eq!(arrived[1].properties["headers"].get("traceparent"), None);
}

fn a_row_that_cannot_be_read_is_a_dead_letter_and_the_rest_arrive(kind: Kind) {
    let database = Database::fresh(kind);
    let project = local(&database, &format!("when: '{{{{ne n 9}}}}'\n{PASS_ON}"));
    database.sql(&format!(
        r#"{INSERT} VALUES ('k', '{{"n": 1}}', NULL, NULL),
            ('k', '{{"n": ', NULL, NULL),
            ('k', '', NULL, NULL),
            ('k', '{{"n": 3, "n": 4}}', NULL, NULL),
            ('k', '{{"n": 2.5}}', NULL, '{{"tenant": "a"}}'),
            ('k', '{{"n": 5}}', NULL, '{{"subject": "other"}}'),
            ('k', '{{"n": 6}}', NULL, '[1]'),
            ('k', '{{"n": 7}}', NULL, '{{"a": [1]}}'),
            ('k', '{{"n": 8}}', REPEAT('x', 70000), NULL),
            ('k', '{{"n": 9}}', NULL, NULL),
            ('k', '{{"n": 9007199254740993}}', NULL, 'null')"#
    ));
    assert_eq!(project.run(DRAIN).exits(1).counts(), [2, 0, 8, 1]);
    assert_eq!(numbers(&consumed(&project)), [1, 9_007_199_254_740_993]);
    assert_eq!(database.sql("SELECT id FROM avropub_outbox"), "");

    let letters = dead_letters(&project);
    assert_eq!(letters[0]["source"], "avropub_outbox row 2");
    assert_eq!(letters[0]["record"], r#"{"n": "#);
    let reasons = [
        "the header subject is reserved",
        "expected a JSON object",
        "the header a must be text",
        "the column message_id is larger than 64 KiB",
    ];
    for (letter, reason) in letters[4..].iter().zip(reasons) {
        let error = letter["error"].as_str().unwrap();
        assert!(error.contains(reason), "{error}");
    }

    // A retry keeps the row's id and headers, and sends no row without the headers that it gave.
    let mended = "k: {any_version: {fields: {n: 2}}}";
    project.write("config/pipelines/p.yml", mended);
    project.run("dlq retry --all").exits(1);
    let retried = consumed(&project);
    assert_eq!(numbers(&retried), [2]);
    assert_eq!(retried[0]["message_id"], letters[3]["message_id"]);
    assert_eq!(retried[0]["headers"]["tenant"], "a");
}

fn large_rows_arrive_in_order_and_huge_or_invalid_ones_are_dead(kind: Kind) {
    let (database, invalid) = match kind {
        Kind::Postgres => {
            let database = Database::fresh(kind);
            let name = &database.name;
            database.sql(&format!(
                "\\c test\nDROP DATABASE {name};
                 CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0"
            ));
            (database, r"convert_from('\x22eda08022', 'SQL_ASCII')")
        }
        Kind::Mariadb => {
            let database = Database::private_with(kind, |folder| {
                std::fs::write(folder.join("extra.conf"), "max_allowed_packet = 64M").unwrap();
            });
            (database, "_utf8mb4 X'22eda08022'")
        }
    };
    let project = local(&database, r#"fields: {n: "{{n}}"}"#);
    let padded = |number: usize, bytes: usize| {
        let padding = bytes - r#"{"n": 1}"#.len();
        format!(r#"('k', CONCAT('{{"n": {number}}}', REPEAT(' ', {padding})), NULL, NULL)"#)
    };
    let limit = 16 << 20;
    let rows = [
        padded(1, 8),
        padded(2, 700_000),
        padded(3, 4097),
        padded(0, limit + 1),
        padded(4, 700_000),
        format!("('k', {invalid}, NULL, NULL)"),
        padded(5, limit),
        padded(6, 4096),
    ];
    database.sql(&format!("{INSERT} VALUES {}", rows.join(",")));
    if kind == Kind::Mariadb {
        database.sql("SET GLOBAL max_allowed_packet = 1048576");
    }

    assert_eq!(project.run(DRAIN).exits(1).counts(), [6, 0, 2, 0]);
    assert_eq!(numbers(&consumed(&project)), [1, 2, 3, 4, 5, 6]);
    let letters = dead_letters(&project);
    assert_eq!(letters[0]["error"], "the record is larger than 16 MiB");
    assert_eq!(letters[0]["record"].as_str().unwrap().len(), 256);
    assert_eq!(letters[1]["record_base64"], "Iu2ggCI=");
}

fn a_crash_before_the_delete_gives_one_letter_and_identical_copies(kind: Kind) {
    let rig = Rig::new(kind);
    rig.database
        .sql(&format!("{INSERT} VALUES ('{KEY}', 'broken', NULL, NULL)"));
    rig.insert([0]);
    let mut locker = Client::of(&rig.database);
    locker.run("BEGIN");
    locker.run("SELECT id FROM avropub_outbox FOR UPDATE");

    // The rows cannot be deleted, so each relay settles both of them.
    for copies in 1..=2 {
        let _relay = rig.project.start("relay");
        wait_until("the rows are settled", || {
            let letters = dead_letters(&rig.project);
            let times = letters
                .first()
                .and_then(|letter| letter["retries"].as_u64());
            times == Some(copies as u64 - 1) && rig.topology.depth() == copies
        });
    }
    locker.run("COMMIT");
    rig.project.run(DRAIN);
    rig.wait_for_rows(0);

    assert_eq!(dead_letters(&rig.project).len(), 1);
    let arrived = rig.topology.drain();
    assert_eq!(arrived[0].data, arrived[1].data);
    assert_eq!(arrived[0].properties, arrived[1].properties);
}

fn an_id_that_is_used_again_is_a_new_row(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert([0]);
    let broker = rig.broker_that_is_down();
    let project = rig.project_via(rig.database.port(), broker.port);
    let relay = project.start("relay");
    wait_until_it_has_messages(&relay, &broker);

    rig.database.sql(match kind {
        Kind::Postgres => "TRUNCATE avropub_outbox RESTART IDENTITY",
        Kind::Mariadb => "TRUNCATE avropub_outbox",
    });
    rig.insert([1]);
    assert_eq!(rig.database.sql("SELECT id FROM avropub_outbox"), "1");
    broker.set(Mode::Pass);
    rig.wait_for_rows(0);
    // The confirm of the old row has not deleted the new one, and their message ids differ.
    assert_eq!(first_arrivals(&rig.topology.drain()), [0, 1]);
}

fn a_row_with_several_results_is_deleted_when_all_have_outcomes(kind: Kind) {
    let database = Database::fresh(kind);
    let project = local(&database, "each: '{{items}}'\nfields: {n: '{{this}}'}");
    let route = "mixed: {route: {$match: '{{type}}', $cases: {list: k, ping: null}}}";
    project.write("config/pipelines/mixed.yml", route);
    database.sql(&format!(
        r#"{INSERT} VALUES ('mixed', '{{"type": "list", "items": [1, "x", 2]}}', NULL, NULL),
            ('mixed', '{{"type": "ping"}}', NULL, NULL),
            ('mixed', '{{"type": "list", "items": [3]}}', NULL, NULL)"#
    ));
    assert_eq!(project.run(DRAIN).exits(1).counts(), [3, 0, 1, 1]);
    assert_eq!(numbers(&consumed(&project)), [1, 2, 3]);
    assert_eq!(database.sql("SELECT id FROM avropub_outbox"), "");

    // A route to a key that lacks its config keeps its rows.
    project.configure("amqp.schemas.subjects.k", "{subject: s}");
    database.sql(&format!(
        r#"{INSERT} VALUES ('mixed', '{{"type": "list", "items": [4]}}', NULL, NULL)"#
    ));
    project.run(DRAIN).exits(3).says("has no version");
    assert_eq!(database.sql("SELECT COUNT(*) FROM avropub_outbox"), "1");
}

fn a_group_is_one_row_that_holds_a_list(kind: Kind) {
    let database = Database::fresh(kind);
    let builder = "group_by: '{{plate}}'\nfields: {n: '{{len @rows}}'}";
    let project = local(&database, builder);
    database.sql(&format!(
        r#"{INSERT} VALUES ('k', '[{{"plate": "a"}}, {{"plate": "a"}}]', NULL, NULL),
            ('k', '{{"plate": "b"}}', NULL, NULL)"#
    ));
    assert_eq!(project.run(DRAIN).exits(1).counts(), [1, 0, 1, 0]);
    assert_eq!(numbers(&consumed(&project)), [2]);
}

fn a_key_may_have_any_character(kind: Kind) {
    let database = Database::fresh(kind);
    let project = local(&database, PASS_ON);
    let key = r"é's \ key";
    let subjects =
        json!({"k": {"subject": "s", "version": 1}, key: {"subject": "s", "version": 1}});
    project.configure("amqp.schemas.subjects", &subjects.to_string());
    let builders = json!({key: {"any_version": {"fields": "{{this}}"}}});
    project.write("config/pipelines/other.yml", builders.to_string());
    let literal = match kind {
        Kind::Postgres => r"'é''s \ key'",
        Kind::Mariadb => r"'é''s \\ key'",
    };
    database.sql(&format!(
        r#"{INSERT} VALUES ({literal}, '{{"n": 1}}', NULL, NULL), ('K', '{{"n": 2}}', NULL, NULL)"#
    ));
    assert_eq!(project.run(DRAIN).exits(3).counts(), [1, 0, 0, 0]);
    assert_eq!(database.sql("SELECT schema_key FROM avropub_outbox"), "K");
}
