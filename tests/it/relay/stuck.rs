//! Rows that cannot be sent stay in the table, are reported, and hold up no other key.

use serde_json::json;

use super::for_each_database;
use super::rig::{DRAIN, Listening, Rig, all, dead_letters, insert, local, series};
use crate::service::client::Call;
use crate::support::broker::{Topology, first_arrivals, text};
use crate::support::database::{Database, Kind};
use crate::support::proxy::{Mode, Proxy};
use crate::support::registry::Registry;
use crate::support::{KEY, Project, SUBJECT, aliquot, wait_until};

/// More rows than the relay ever lists at first, or has in flight.
const MANY: usize = 5000;

for_each_database! {
    rows_wait_for_their_config_until_a_reload_brings_it,
    trouble_with_a_queue_an_exchange_or_the_registry_holds_up_no_other_key,
    an_outage_of_the_broker_leaves_the_rows_in_the_table,
    a_row_stays_while_its_dead_letter_cannot_be_stored,
    serve_relays_beside_its_calls_and_holds_only_those,
    a_config_that_is_not_enabled_deletes_nothing,
}

/// Adds a key with the shipped builders. `settings` are its subject and exchange.
fn add_key(project: &Project, key: &str, settings: &str) {
    let builders = project.read("config/pipelines/volumes.yml");
    let path = format!("config/pipelines/{key}.yml");
    project.write(&path, builders.replace(KEY, key));
    project.configure(
        &format!("amqp.schemas.subjects.{key}"),
        &format!("{{version: 2, {settings}}}"),
    );
}

fn insert_copies(rig: &Rig, key: &str, count: usize) {
    rig.database.sql(&format!(
        "INSERT INTO avropub_outbox (schema_key, record) SELECT '{key}', '{}' FROM {}",
        aliquot(0),
        series(rig.database.kind, count)
    ));
}

fn held(project: &Project) -> usize {
    project.run("outbox list --json").lines().len()
}

fn rows_wait_for_their_config_until_a_reload_brings_it(kind: Kind) {
    let rig = Rig::new(kind);
    insert_copies(&rig, "never", 21_000);
    rig.database.sql(&format!(
        "INSERT INTO avropub_outbox (schema_key, record)
             SELECT CONCAT('typo ', seq), '{{}}' FROM {};
         UPDATE avropub_outbox SET inserted_at = inserted_at - INTERVAL '1' HOUR WHERE id = 1;",
        series(kind, 150)
    ));
    rig.database.sql(&insert("later", 3..5));
    rig.insert(0..3);
    let ran = rig.project.run(DRAIN).exits(3);
    let ran = ran.says("21000 row(s) of never are left in avropub_outbox: amqp.schemas.subjects");
    assert_eq!(ran.counts(), [3, 0, 0, 0]);

    let relay = Listening::start(&rig.project, "relay");
    let status = relay.wait_for("the table is counted", |status| {
        status["relay"]["backlog"] == 21_152 && status["relay"]["role"] == "active"
    });
    let status = &status["relay"];
    assert_eq!(status["waiting_for_config"], 21_152);
    assert_eq!(status["keys"].as_array().unwrap().len(), 100);
    assert!((3600.0..4000.0).contains(&status["oldest_age_seconds"].as_f64().unwrap()));
    let metrics = relay.get("/metrics").gives(200).body;
    for line in ["backlog 21152", "waiting_for_config 21152", "active 1"] {
        assert!(
            metrics.contains(&format!("avropub_relay_{line}\n")),
            "{metrics}"
        );
    }

    add_key(&rig.project, "later", &format!("subject: {SUBJECT}"));
    relay.process.signal("HUP");
    rig.wait_for_rows(21_150);
    assert_eq!(rig.topology.first_arrivals(), all(5));
}

fn trouble_with_a_queue_an_exchange_or_the_registry_holds_up_no_other_key(kind: Kind) {
    let rig = Rig::new(kind);
    let small = Topology::named(rig.topology.port);
    let limits = [
        ("x-max-length", json!(5)),
        ("x-overflow", text("reject-publish")),
    ];
    small.declare(&limits, &[]);
    let to_exchange = |name: &str| format!("subject: {SUBJECT}, exchange: {name}");
    add_key(&rig.project, "full", &to_exchange(&small.name));
    add_key(&rig.project, "astray", &to_exchange("no-such-exchange"));
    rig.project.configure("producer.wait", "0");
    rig.project.configure("producer.max_in_flight", "100");
    rig.database.sql(&insert("full", 0..20));
    rig.database.sql(&insert("astray", 300..302));

    let relay = Listening::start(&rig.project, "relay");
    // The five that fit are deleted, although later rows of their key are stuck.
    rig.wait_for_rows(17);
    insert_copies(&rig, "full", MANY);
    rig.insert(0..300);
    rig.wait_for_rows(17 + MANY);
    relay.wait_for("the status has the trouble", |status| {
        !status["trouble"].is_null() && status["relay"]["waiting_for_config"] == 0
    });
    assert_eq!(held(&rig.project), 0);
    assert_eq!(small.first_arrivals()[..5], all(5));

    // A reload takes the stuck messages back, so that they follow the mended config.
    add_key(&rig.project, "astray", &to_exchange(&rig.topology.name));
    relay.process.signal("HUP");
    wait_until("the mended key is sent", || {
        let sql = "SELECT id FROM avropub_outbox WHERE schema_key = 'astray'";
        rig.database.sql(sql).is_empty()
    });
    assert_eq!(rig.topology.first_arrivals(), all(302));
    drop(relay);

    // The mocked registry answers 503 for this subject.
    let registry = Registry::start();
    rig.project
        .configure("amqp.schemas.registry_url", &registry.url());
    add_key(&rig.project, "full", "subject: error-unavailable");
    rig.insert([7]);
    let ran = rig.project.run(DRAIN).exits(75);
    assert_eq!(ran.says("of full are left").counts(), [1, 0, 0, 0]);
}

fn an_outage_of_the_broker_leaves_the_rows_in_the_table(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..600);
    let broker = rig.broker_that_is_down();
    let project = rig.project_via(rig.database.port(), broker.port);
    let ran = project.run(&format!("{DRAIN} --wait 0")).exits(75);
    assert_eq!(ran.says("600 row(s)").counts(), [0, 0, 0, 0]);
    assert_eq!(held(&project), 0);

    broker.set(Mode::Pass);
    broker.set_after(100_000, Mode::Down);
    let relay = project.start(DRAIN);
    broker.wait_for(Mode::Down);
    broker.set(Mode::Pass);
    assert_eq!(relay.wait().exits(0).counts(), [600, 0, 0, 0]);
    assert_eq!(rig.topology.first_arrivals(), all(600));
}

fn a_row_stays_while_its_dead_letter_cannot_be_stored(kind: Kind) {
    let rig = Rig::new(kind);
    rig.project.run(DRAIN).exits(0);
    let state = rusqlite::Connection::open(rig.project.path("config/.avropub/state.db")).unwrap();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON dead_letters
                  BEGIN SELECT RAISE(ABORT, 'no room'); END";
    state.execute_batch(refuse).unwrap();
    rig.database.sql(&format!(
        "INSERT INTO avropub_outbox (schema_key, record) VALUES ('{KEY}', 'broken')"
    ));
    rig.insert([0]);

    let relay = rig.project.start("relay");
    relay.wait_for_log("stay in the table");
    rig.wait_for_rows(1);
    assert_eq!(
        rig.database.sql("SELECT record FROM avropub_outbox"),
        "broken"
    );
    state.execute_batch("DROP TRIGGER refuse").unwrap();
    rig.wait_for_rows(0);
    assert_eq!(dead_letters(&rig.project).len(), 1);
}

fn serve_relays_beside_its_calls_and_holds_only_those(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(1..4);
    let broker = rig.broker_that_is_down();
    let project = rig.project_via(rig.database.port(), broker.port);
    let service = Listening::start(&project, "serve --relay");
    service.wait_for("the rows are counted", |status| {
        status["relay"]["backlog"] == 3 && status["relay"]["role"] == "active"
    });
    Call::post(service.port, &format!("/v1/publish/{KEY}"), aliquot(0)).gives(202);
    assert_eq!(held(&project), 1);

    broker.set(Mode::Pass);
    service.wait_for("the table is empty", |status| {
        status["relay"]["backlog"] == 0
    });
    service.process.signal("TERM");
    service
        .process
        .wait()
        .exits(0)
        .says("relayed 3 read: 3 confirmed");
    let arrived = rig.topology.drain();
    assert_eq!((arrived.len(), first_arrivals(&arrived)), (4, all(4)));
}

fn a_config_that_is_not_enabled_deletes_nothing(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..3);
    rig.project.configure("enabled", "false");
    let ran = rig.project.run("relay --timeout 200ms --json").exits(0);
    assert_eq!(ran.says("no row is relayed").counts(), [0, 0, 0, 0]);
    assert_eq!(rig.database.sql("SELECT COUNT(*) FROM avropub_outbox"), "3");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs PostgreSQL"]
fn the_backlogs_of_many_keys_share_one_amount_of_memory() {
    const KEYS: usize = 50;
    let database = Database::postgres();
    let project = local(&database, "fields: {n: 1}");
    let mut subjects = serde_json::Map::new();
    let mut builders = serde_json::Map::new();
    for key in (0..KEYS).map(|number| format!("k{number}")) {
        subjects.insert(key.clone(), json!({"subject": "s", "version": 1}));
        builders.insert(key, json!({"any_version": {"fields": {"n": "{{n}}"}}}));
    }
    project.write("config/pipelines/p.yml", json!(builders).to_string());
    project.configure("amqp.schemas.subjects", &json!(subjects).to_string());
    // At this rate every key keeps a page of its rows waiting.
    let relay = Listening::start(&project, "relay --rate 100");
    relay.wait_for("it is active", |status| status["relay"]["role"] == "active");
    let idle = relay.process.peak_memory();

    database.sql(&format!(
        r#"INSERT INTO avropub_outbox (schema_key, record)
           SELECT 'k' || seq % {KEYS}, '{{"n": 1}}' || repeat(' ', 4000) FROM {}"#,
        series(Kind::Postgres, 500 * KEYS)
    ));
    let untouched = "SELECT schema_key FROM avropub_outbox GROUP BY 1 HAVING COUNT(*) = 500";
    wait_until("every key has sent a row", || {
        database.sql(untouched).is_empty()
    });
    // The rows are 100 MB in all.
    let growth = relay.process.peak_memory() - idle;
    assert!(growth < 40 * 1024, "{growth} KiB");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_age_of_the_last_counted_rows_grows_while_the_database_is_away() {
    let database = Database::postgres();
    let project = local(&database, "fields: {n: 1}");
    database.sql("INSERT INTO avropub_outbox (schema_key, record) VALUES ('unknown', '{}')");
    let proxy = Proxy::to(database.port());
    project.configure("relay.url", &database.url_via(proxy.port));
    let relay = Listening::start(&project, "relay");
    relay.wait_for("the row is counted", |status| {
        status["relay"]["backlog"] == 1
    });
    proxy.set(Mode::Down);
    relay.wait_for("the connection is lost", |status| {
        status["relay"]["role"] == "connecting"
    });

    let age = || {
        let metrics = relay.get("/metrics").gives(200).body;
        let (_, rest) = metrics
            .split_once("\navropub_relay_oldest_age_seconds ")
            .unwrap();
        rest.lines().next().unwrap().parse::<f64>().unwrap()
    };
    let earlier = age();
    wait_until("the age has grown", || age() > earlier);
}
