//! The store's tables, and the settings of the database around them.

use avropub::tools::Finding;
use avropub::{Filter, Publisher, Store};

use super::{PUBLISH, Site, mend_template, negative};
use crate::support::database::{Database, Kind};
use crate::support::proxy::Mode;
use crate::support::{Project, aliquot, aliquots, block_on, repository};

fn on_local_bus(url: &str) -> Project {
    let project = Project::shipped();
    project.configure("state_url", url);
    project
}

fn diagnosis(project: &Project) -> Finding {
    let findings = block_on(Publisher::doctor(&project.config()));
    let is_of_database = |finding: &Finding| finding.name.starts_with("state database");
    findings.into_iter().find(is_of_database).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stores_that_open_together_create_the_tables_once_in_their_own_schema() {
    let database = Database::postgres();
    let config = on_local_bus(&database.url()).config();
    for _ in 0..3 {
        let opening = (0..8).map(|_| async {
            let store = Store::open(&config).await?;
            store.count_dead_letters(&Filter::default()).await
        });
        let counts = block_on(futures_util::future::try_join_all(opening));
        assert_eq!(counts, Ok(vec![0; 8]));
        let schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE tableowner = 'test'
                       AND schemaname NOT IN ('pg_catalog', 'information_schema')";
        assert_eq!(database.sql(schemas), "avropub_state");
        assert_eq!(database.sql("TABLE avropub_state.format"), "1");
        database.sql("DROP SCHEMA avropub_state CASCADE");
    }
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_newer_format_is_refused_also_by_a_replica_that_is_running() {
    let site = Site::new();
    let replica = site.replica(&[]);
    replica.post(PUBLISH, negative(0)).gives(422);
    site.sql("UPDATE format SET version = 99");
    let refused = replica.post(PUBLISH, negative(1)).gives(503);
    refused.says("format version is 99");
    for command in ["outbox list", "serve --listen 127.0.0.1:0"] {
        let ran = replica.project.run(command);
        ran.exits(2).says("format version is 99");
    }
    assert_eq!(site.sql("SELECT count(*) FROM dead_letters"), "1");
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_commit_is_synchronous_whatever_the_default() {
    let site = Site::new();
    site.broker.set(Mode::Down);
    let project = site.machine();
    project.run("outbox list").exits(0);
    let name = &site.database.name;
    site.sql(&format!(
        "ALTER DATABASE {name} SET synchronous_commit = off;
         ALTER DATABASE {name} SET default_transaction_isolation = serializable;
         ALTER TABLE outbox
             ADD commits text DEFAULT current_setting('synchronous_commit'),
             ADD isolation text DEFAULT current_setting('transaction_isolation')"
    ));
    let held = project.pipe("publish-volumes --wait 0", aliquots(0..1));
    held.exits(75);
    assert_eq!(site.sql("SHOW synchronous_commit"), "off");
    let settings = site.sql("SELECT commits, isolation FROM outbox");
    assert_eq!(settings, "on\tread committed");
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn text_with_nul_bytes_is_stored_whole() {
    let site = Site::new();
    site.broker.set(Mode::Down);
    let project = site.machine();
    let mut dead = negative(1);
    dead["sample_name"] = "before\0after".into();
    let mut held = aliquot(0);
    held["sample_name"] = "before\0after".into();
    let broken = "{\"raw\0\": é}";
    let input = format!("{held}\n{dead}\n{broken}\n");
    project.pipe("publish-volumes --wait 0", input).exits(1);
    let letters = project.run("dlq list --json").exits(0).lines();
    assert_eq!(letters[1]["record"], broken);

    // Errors and keys are text columns, and so are the filters on them.
    site.sql("UPDATE dead_letters SET error = 'one\\000two' WHERE id = 2");
    let store = block_on(Store::open(&project.config())).unwrap();
    let filter = Filter {
        error: Some("e\0t".into()),
        ..Filter::default()
    };
    let found = block_on(store.dead_letters(&filter, 9)).unwrap();
    assert_eq!(found[0].error, "one\0two");

    site.broker.set(Mode::Pass);
    mend_template(&project);
    project.run("outbox flush").exits(0);
    project.run("dlq retry 1").exits(0);
    let deliveries = site.topology.drain();
    assert_eq!(deliveries.len(), 2);
    for delivery in deliveries {
        let mut parts = delivery.data.windows(12);
        assert!(parts.any(|part| part == b"before\0after"));
    }
}

#[test]
#[ignore = "needs RabbitMQ and PostgreSQL"]
fn a_damaged_message_is_found_by_doctor_and_never_sent() {
    let site = Site::new();
    site.broker.set(Mode::Down);
    let project = site.machine();
    let held = project.pipe("publish-volumes --wait 0", aliquots(0..3));
    held.exits(75);
    assert!(diagnosis(&project).name.ends_with("(3 held, 0 dead)"));
    site.sql("UPDATE outbox SET body = body || 'x' WHERE id = 2");
    let problem = diagnosis(&project).problem.unwrap();
    assert!(problem.contains("1 held message(s) and 0 dead letter(s) are damaged"));
    site.broker.set(Mode::Pass);
    project.run("outbox flush").exits(1).says("damaged");
    assert_eq!(site.topology.first_arrivals(), [0, 2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_user_needs_only_the_schema_and_doctor_says_so_without_creating_it() {
    let database = Database::private(Kind::Postgres);
    let found = diagnosis(&on_local_bus(&database.url()));
    assert!(found.name.ends_with("(no tables yet)"), "{found:?}");

    database.sql("CREATE USER plain PASSWORD 'hunter2'");
    let url = database.url().replace("test:test", "plain:hunter2");
    let project = on_local_bus(&url);
    let advice = "CREATE SCHEMA avropub_state AUTHORIZATION";
    assert!(diagnosis(&project).problem.unwrap().contains(advice));
    project.run("dlq list").exits(2).says(advice);
    database.sql(&format!("{advice} plain"));
    project.pipe("publish-volumes", "{}").exits(1);
    assert!(diagnosis(&project).name.ends_with("(0 held, 1 dead)"));

    database.sql("ALTER USER plain PASSWORD 'another'");
    let refused = project.run("serve --listen 127.0.0.1:0");
    let refused = refused.exits(2).says("cannot log in");
    assert!(!refused.err.contains("hunter2"));
}

#[test]
fn the_url_must_be_postgres_and_the_variable_overrides_the_file() {
    let mut project = on_local_bus("mysql://app:hunter2@127.0.0.1/app");
    let refused = project.run("check").exits(2).says("state_url");
    assert!(!refused.says("postgres://").err.contains("hunter2"));
    project.set_variable("AVROPUB_STATE_URL", "postgres://app@127.0.0.1/app");
    project.run("check").exits(0);

    let unset = on_local_bus("'${AVROPUB_NO_SUCH_VARIABLE:-}'");
    assert_eq!(unset.config().state_url, None);
}

#[test]
fn the_config_in_the_kubernetes_manifests_loads_and_needs_the_database() {
    let manifests = std::fs::read_to_string(repository("deploy/kubernetes.yml")).unwrap();
    let documents: Vec<serde_yaml::Value> = manifests
        .split("\n---\n")
        .map(|document| serde_yaml::from_str(document).unwrap())
        .collect();
    assert_eq!(documents[1]["spec"]["replicas"], 2);
    let mut project = Project::shipped();
    std::fs::rename(project.path("config/pipelines"), project.path("pipelines")).unwrap();
    let config = documents[0]["data"]["avropub.yml"].as_str().unwrap();
    project.write("config/avropub.yml", config);
    project.set_variable("AVROPUB_TOKEN", "a-token-for-the-tests-0123456789");
    project.set_variable("RABBITMQ_URL", "amqp://127.0.0.1:1/%2F");
    project.run("check").exits(2).says("need a database");
    project.set_variable(
        "AVROPUB_STATE_URL",
        "postgres://avropub@127.0.0.1:1/avropub",
    );
    project.run("check").exits(0);
}
