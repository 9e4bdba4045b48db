//! A query from its start to its end, or to whatever cuts it short.

use std::collections::HashSet;

use avropub::{Encoder, ErrorKind};

use super::{LONG_TIMESTAMP, column_gives, numbers, numbers_project, query, run, start};
use crate::records::rig::{Rig, record};
use crate::support::database::{Database, Kind};
use crate::support::{block_on, wait_until};

/// More rows than any test reads.
const ENDLESS: usize = 1_000_000_000;

/// A query whose rows come at once and go on for as long as they are read.
fn endless(kind: Kind) -> String {
    match kind {
        Kind::Postgres => {
            format!("SELECT generate_series(1, {ENDLESS}) AS n, repeat('x', 1000) AS pad")
        }
        Kind::Mariadb => numbers(kind, ENDLESS, 1000),
    }
}

/// The ids of the sessions in the database that are running such a query.
fn sessions(database: &Database) -> String {
    database.sql(match database.kind {
        Kind::Postgres => {
            "SELECT pid FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'avropub'"
        }
        Kind::Mariadb => {
            "SELECT id FROM information_schema.processlist
             WHERE db = database() AND id <> connection_id() AND info LIKE '% AS pad%'"
        }
    })
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn each_command_sends_the_rows_in_order_and_a_rerun_sends_them_again() {
    for kind in Kind::BOTH {
        let database = Database::fresh(kind);
        let project = numbers_project();
        let sql = format!("-- a comment\n{};\n", numbers(kind, 1500, 100));
        run(&project, "publish k", &sql)
            .exits(2)
            .says("--from")
            .says("relay.url");
        let from = format!("--from {}", database.url());
        let published = run(&project, &format!("publish k --json {from}"), &sql);
        assert_eq!(published.exits(0).counts(), [1500, 0, 0, 0]);

        project.configure("relay.url", &database.url());
        run(&project, "publish k --resume", &sql)
            .exits(2)
            .says("cannot resume the query");
        run(&project, "publish k --dry-run", &sql)
            .exits(0)
            .says("1500 encoded");
        run(&project, "publish k", &sql).exits(0);
        let received = project.run("consume q --timeout 0 --json").exits(0).lines();
        let found: Vec<u64> = received
            .iter()
            .map(|m| m["value"]["n"].as_u64().unwrap())
            .collect();
        assert_eq!(found, (1..=1500).chain(1..=1500).collect::<Vec<_>>());
        let ids: HashSet<_> = received.iter().map(|m| m["message_id"].as_str()).collect();
        assert_eq!(ids.len(), 3000);

        let encoded = run(&project, "encode k", &sql).exits(0).bytes;
        assert_eq!(project.pipe("decode", encoded).exits(0).lines().len(), 1500);
        let none = run(
            &project,
            "publish k --json",
            "SELECT 1 AS n, 'a' AS pad LIMIT 0",
        );
        assert_eq!(none.exits(0).counts(), [0; 4]);
        run(&project, "publish k rows.csv", &sql)
            .exits(2)
            .says("cannot be used with");
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_bad_row_is_a_dead_letter_that_is_retried_with_its_types() {
    for kind in Kind::BOTH {
        let database = Database::fresh(kind);
        let project = Rig::field("string", "{$match: '{{v}}', $cases: {a: a}}").project;
        project.configure("relay.url", &database.url());
        let sql = "SELECT 'a' AS v UNION ALL SELECT ''";
        let published = run(&project, "publish k --json", sql)
            .exits(1)
            .says("the query line 2");
        assert_eq!(published.counts(), [1, 0, 1, 0]);
        project.write(
            "config/pipelines/p.yml",
            "k: {any_version: {fields: {v: '{{v}}'}}}",
        );
        project.run("dlq retry --all").exits(0);
        let received = project.run("consume q --timeout 0 --json").exits(0).lines();
        assert_eq!(received[1]["value"]["v"], "");
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_wrong_statement_is_refused_and_changes_nothing() {
    for kind in Kind::BOTH {
        let database = Database::fresh(kind);
        database.sql("CREATE TABLE t (v int); INSERT INTO t VALUES (7)");
        let placeholder = if kind == Kind::Postgres {
            "$1::int"
        } else {
            "?"
        };
        for (sql, refusal) in [
            ("DELETE FROM t RETURNING v", "stop: transaction"),
            ("DROP TABLE t", "stop: "),
            (
                "COMMIT; DELETE FROM t RETURNING v",
                "stop: the database says",
            ),
            ("SELECT v FROM missing", "stop: missing"),
            ("", "stop: "),
            (&format!("SELECT {placeholder} AS v"), "stop: placeholder"),
            ("SELECT v AS w FROM t", "stop: no column v"),
            (
                "SELECT v, 8 AS v FROM t",
                "stop: columns 1 and 2 are both named",
            ),
            ("SELECT v, 1 AS id, 2 AS id FROM t", "7"),
        ] {
            column_gives(&database, "long", sql, &[refusal]);
        }
        assert_eq!(database.sql("SELECT v FROM t"), "7");
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_query_that_is_cut_in_any_way_is_never_a_clean_end() {
    for kind in Kind::BOTH {
        let database = Database::private(kind);
        let statements = match kind {
            Kind::Postgres => [
                "SELECT pg_cancel_backend(ID)",
                "SELECT pg_terminate_backend(ID)",
            ],
            Kind::Mariadb => ["KILL QUERY ID", "KILL ID"],
        };
        let project = numbers_project();
        let encoder = Encoder::open(project.config()).unwrap();
        for statement in statements.map(Some).into_iter().chain([None]) {
            let rows = query(&database, &endless(kind));
            let mut batches = block_on(encoder.read("k", vec![rows])).unwrap();
            assert!(!batches.next().unwrap().unwrap().records.is_empty());
            match statement {
                Some(sql) => drop(database.sql(&sql.replace("ID", &sessions(&database)))),
                None => database.kill(),
            }
            let error = batches.find_map(Result::err).expect("it ended cleanly");
            assert_eq!(error.kind(), ErrorKind::Database, "{error}");
            assert!(error.to_string().contains("broke off after row"), "{error}");
            if statement.is_some() {
                wait_until("the session ends", || sessions(&database).is_empty());
            }
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_before_an_error_are_sent_but_a_group_that_it_cuts_is_not() {
    let database = Database::postgres();
    let builder = "group_by: '{{plate}}'\nfields: {v: {$each: '{{@rows}}', $item: '{{n}}'}}";
    let schema = record("R", &[("v", r#"{"type": "array", "items": "int"}"#)]);
    let sql = "SELECT n, n / 3 AS plate, 1 / (5 - n) FROM generate_series(0, 8) AS n";
    Rig::new(&schema, builder).reads(
        query(&database, sql),
        &[
            "[0,1,2]",
            "dead: it may lack rows",
            "stop: division by zero",
        ],
    );
}

#[test]
#[ignore = "needs MariaDB"]
fn the_servers_own_limits_cut_neither_a_slow_reader_nor_a_long_result() {
    let limits = "net_write_timeout = 1\ngroup_concat_max_len = 10\ndefault_time_zone = '+09:00'";
    let database = Database::private_with(Kind::Mariadb, |folder| {
        std::fs::write(folder.join("extra.conf"), limits).unwrap();
    });
    let joined = "SELECT LENGTH(GROUP_CONCAT(seq)) AS v FROM seq_1_to_9";
    column_gives(&database, "long", joined, &["17"]);
    database.sql("CREATE TABLE t (v TIMESTAMP); INSERT INTO t VALUES ('2026-01-01 09:00')");
    let midnight = r#""2026-01-01T00:00:00Z""#;
    column_gives(&database, LONG_TIMESTAMP, "SELECT v FROM t", &[midnight]);

    let project = numbers_project();
    let encoder = Encoder::open(project.config()).unwrap();
    let rows = query(&database, &numbers(Kind::Mariadb, 500, 100_000));
    let mut batches = block_on(encoder.read("k", vec![rows])).unwrap();
    let mut count = batches.next().unwrap().unwrap().records.len();
    // The statement would have ended long ago if its rows were being read into memory.
    let waiting = "SELECT COUNT(*) FROM information_schema.processlist
        WHERE state = 'Writing to net' AND time >= 3";
    wait_until("the server has waited past its limit", || {
        database.sql(waiting) == "1"
    });
    for batch in batches {
        count += batch.unwrap().records.len();
    }
    assert_eq!(count, 500);
}

#[test]
#[ignore = "needs MariaDB"]
fn a_result_that_the_server_cuts_with_only_a_warning_is_no_clean_end() {
    let database = Database::mariadb();
    let project = numbers_project();
    let encode = format!("publish k --dry-run --from {}", database.url());
    // The warning that matters comes after more than the server keeps by default.
    let recursion = "WITH RECURSIVE steps (n) AS
            (SELECT 1 UNION ALL SELECT n + 1 FROM steps WHERE n < 5000)
        SELECT seq AS n, IFNULL(seq DIV (seq - seq), '') AS pad FROM seq_1_to_100
        UNION ALL SELECT n, '' FROM steps";
    let too_long = "SELECT 1 AS n, IFNULL(REPEAT('x', 2000000000), '') AS pad";
    for (sql, limit) in [
        (recursion, "max_recursive_iterations"),
        (too_long, "max_allowed_packet"),
    ] {
        run(&project, &encode, sql).exits(2).says(limit);
    }
    let harmless = "SELECT IFNULL(1 DIV 0, 0) AS n, '' AS pad";
    run(&project, &encode, harmless)
        .exits(0)
        .says("Division by 0");
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn a_signal_stops_a_query_that_has_not_given_a_row() {
    for kind in Kind::BOTH {
        let database = Database::fresh(kind);
        let sql = match kind {
            Kind::Postgres => "SELECT 1 AS n, pg_sleep(600)::text AS pad",
            Kind::Mariadb => "SELECT SLEEP(600) AS n, 'x' AS pad",
        };
        let project = numbers_project();
        let running = start(
            &project,
            &format!("publish k --json --from {}", database.url()),
            sql,
        );
        wait_until("the query runs", || !sessions(&database).is_empty());
        running.signal("INT");
        assert_eq!(running.wait().exits(2).says("interrupted").counts(), [0; 4]);
    }
}
