//! `setup`, `doctor`, and what keeps a relay from starting.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use super::client::Client;
use super::for_each_database;
use super::rig::{ACTIVE, DRAIN, Rig, consumed, create_table, local};
use crate::support::database::{Database, Kind};
use crate::support::proxy::{Mode, Proxy};
use crate::support::{Project, wait_until};

const PASS_ON: &str = r#"fields: "{{this}}""#;
const ROW: &str = r#"(schema_key, record) VALUES ('k', '{"n": 1}')"#;
const PASSWORD: &str = "hunter2hunter2";

for_each_database! {
    setup_creates_the_table_once_and_leaves_its_rows,
    a_table_that_would_lose_or_change_rows_is_refused,
    the_relay_needs_two_grants_and_shows_no_password,
    a_database_that_is_down_at_the_start_is_waited_for,
}

/// Both `doctor` and `relay` must fail, and give this reason.
#[track_caller]
fn assert_refused(project: &Project, reason: &str) {
    let doctor = project.run("doctor").exits(2);
    assert!(doctor.out.contains(reason), "{}", doctor.out);
    let relay = project.run("relay").exits(2).says(reason);
    assert!(!format!("{}{}{}", doctor.out, doctor.err, relay.err).contains(PASSWORD));
}

fn setup_creates_the_table_once_and_leaves_its_rows(kind: Kind) {
    let database = Database::fresh(kind);
    let project = local(&database, PASS_ON);
    // It is a reserved word, too.
    project.configure("relay.table", "Order");
    assert_refused(&project, "create it with `avropub setup`");
    assert!(project.run("setup").exits(0).out.contains("table Order in"));
    let table = match kind {
        Kind::Postgres => r#""Order""#,
        Kind::Mariadb => "`Order`",
    };

    // A second `setup` does not wait for the application's transaction.
    let mut application = Client::of(&database);
    application.run("BEGIN");
    application.run(&format!("INSERT INTO {table} {ROW}"));
    assert!(project.run("setup").exits(0).out.contains("as it was"));
    application.run("COMMIT");
    let doctor = project.run("doctor").exits(0).out;
    assert!(doctor.contains("table Order and grants") && !doctor.contains("warning"));
    assert_eq!(project.run(DRAIN).exits(0).counts(), [1, 0, 0, 0]);
}

fn a_table_that_would_lose_or_change_rows_is_refused(kind: Kind) {
    let database = Database::fresh(kind);
    let project = local(&database, PASS_ON);
    let no_column = (
        "ALTER TABLE avropub_outbox DROP COLUMN row_uuid",
        "row_uuid",
    );
    let flaws = match kind {
        Kind::Postgres => vec![
            no_column,
            ("ALTER TABLE avropub_outbox SET UNLOGGED", "not be unlogged"),
            ("DROP INDEX avropub_outbox_by_key", "lacks its index"),
            (
                "ALTER TABLE avropub_outbox ALTER record TYPE jsonb USING record::jsonb",
                "must be text",
            ),
        ],
        Kind::Mariadb => vec![
            no_column,
            ("ALTER TABLE avropub_outbox ENGINE = Aria", "use InnoDB"),
            (
                "DROP INDEX avropub_outbox_by_key ON avropub_outbox",
                "lacks its index",
            ),
        ],
    };
    for (change, reason) in flaws {
        database.sql(change);
        assert_refused(&project, reason);
        database.sql("DROP TABLE avropub_outbox");
        create_table(&project, &database);
    }
}

fn the_relay_needs_two_grants_and_shows_no_password(kind: Kind) {
    let database = Database::fresh(kind);
    let project = local(&database, PASS_ON);
    let name = &database.name;
    let user = match kind {
        Kind::Postgres => name.clone(),
        Kind::Mariadb => format!("{name}@'127.0.0.1'"),
    };
    let url = database.url();
    let url = url.replace("test:test", &format!("{name}:{PASSWORD}"));
    project.configure("relay.url", &url);
    assert_refused(&project, "cannot log in");

    database.sql(&match kind {
        Kind::Postgres => format!("CREATE USER {user} PASSWORD '{PASSWORD}'"),
        Kind::Mariadb => format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}'"),
    });
    database.sql(&format!("GRANT SELECT ON avropub_outbox TO {user}"));
    assert_refused(&project, "needs the grants SELECT and DELETE");
    database.sql(&format!(
        "GRANT DELETE ON avropub_outbox TO {user}; INSERT INTO avropub_outbox {ROW}"
    ));
    project.run("doctor").exits(0);
    assert_eq!(project.run(DRAIN).exits(0).counts(), [1, 0, 0, 0]);
    database.sql(&format!("DROP TABLE avropub_outbox; DROP USER {user}"));
}

fn a_database_that_is_down_at_the_start_is_waited_for(kind: Kind) {
    let rig = Rig::new(kind);
    rig.insert(0..3);
    let database = Proxy::to(rig.database.port());
    database.set(Mode::Down);
    let project = rig.project_via(database.port, rig.topology.port);
    let gives_up = format!("{DRAIN} --wait 0");
    project.run(&gives_up).exits(2).says("cannot connect to");

    let relay = project.start(DRAIN);
    relay.wait_for_log("not relaying");
    database.set(Mode::Pass);
    assert_eq!(relay.wait().exits(0).counts(), [3, 0, 0, 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_policy_that_would_hide_rows_from_the_relay_is_refused() {
    let database = Database::postgres();
    let project = local(&database, PASS_ON);
    let user = &database.name;
    database.sql(&format!(
        "CREATE USER {user} PASSWORD '{PASSWORD}';
         GRANT SELECT, DELETE ON avropub_outbox TO {user};
         ALTER TABLE avropub_outbox ENABLE ROW LEVEL SECURITY;
         INSERT INTO avropub_outbox {ROW}"
    ));
    let login = format!("{user}:{PASSWORD}");
    project.configure("relay.url", &database.url().replace("test:test", &login));
    assert_refused(&project, "row-level security");

    database.sql(&format!("ALTER USER {user} BYPASSRLS"));
    assert_eq!(project.run(DRAIN).exits(0).counts(), [1, 0, 0, 0]);
    database.sql(&format!("DROP TABLE avropub_outbox; DROP USER {user}"));
}

#[test]
fn the_config_must_name_a_database_and_a_plain_table() {
    let project = Project::shipped();
    project.run("relay").exits(2).says("relay.url is not set");
    project.configure("relay", "{url: 'postgres://db/lims', table: 'a; DROP b'}");
    project.run("relay --sql").exits(2).says("relay.table: ");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_insert_notifies_and_without_the_trigger_the_relay_polls() {
    let database = Database::postgres();
    let project = local(&database, PASS_ON);
    let heard = database.sql(&format!(
        "LISTEN avropub_outbox; INSERT INTO avropub_outbox {ROW};"
    ));
    assert!(heard.contains("notification"), "{heard}");

    database.sql("DROP TRIGGER avropub_notify ON avropub_outbox");
    let doctor = project.run("doctor").exits(0).out;
    assert!(doctor.contains("lacks the trigger"), "{doctor}");
    let relay = project.start("relay");
    relay.wait_for_log(ACTIVE);
    let mut client = Client::of(&database);
    for _ in 0..2 {
        wait_until("the row is sent", || client.count("avropub_outbox") == 0);
        client.run(&format!("INSERT INTO avropub_outbox {ROW}"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_that_a_trigger_keeps_from_being_deleted_is_sent_once() {
    let database = Database::postgres();
    let project = local(&database, PASS_ON);
    database.sql(&format!(
        "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER keep BEFORE DELETE ON avropub_outbox FOR EACH ROW EXECUTE FUNCTION keep();
         INSERT INTO avropub_outbox {ROW}"
    ));
    let relay = project.start("relay");
    relay.wait_for_log("rows stay in the table avropub_outbox when they are deleted");
    wait_until("it has tried again", || {
        relay.err().matches(ACTIVE).count() > 2
    });
    assert_eq!(consumed(&project).len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn statistics_of_an_empty_table_do_not_make_each_delete_scan_an_index() {
    let database = Database::postgres();
    let project = local(&database, &format!("when: false\n{PASS_ON}"));
    let fill = "INSERT INTO avropub_outbox (schema_key, record)
                SELECT 'k', '{}' FROM generate_series(1, 5000);";
    database.sql(&format!(
        "ALTER TABLE avropub_outbox SET (autovacuum_enabled = false);
         {fill} DELETE FROM avropub_outbox; VACUUM ANALYZE avropub_outbox; {fill}"
    ));
    assert_eq!(project.run(DRAIN).exits(0).counts(), [0, 0, 0, 5000]);
    wait_until("the server has counted the deletes", || {
        database.sql("SELECT n_tup_del FROM pg_stat_user_tables") == "10000"
    });
    let scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname LIKE '%by_key'";
    assert!(database.sql(scans).parse::<u32>().unwrap() < 2500);
}

/// A PgBouncer on loopback, with a pool of each mode on one database.
struct Pooler {
    process: Child,
    port: u16,
    _folder: tempfile::TempDir,
}

impl Pooler {
    fn start(database: &Database) -> Pooler {
        let folder = tempfile::tempdir().unwrap();
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let port = free.unwrap().port();
        let server = format!(
            "host=127.0.0.1 port={} dbname={} user=test password=test",
            database.port(),
            database.name
        );
        // It does not agree to run as root.
        let is_root = rustix::process::geteuid().is_root();
        let user = if is_root { "user = nobody" } else { "" };
        let config = format!(
            "[databases]\nsession = {server} pool_mode=session\n\
             transaction = {server} pool_mode=transaction\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\n{user}\n"
        );
        let path = folder.path().join("pgbouncer.ini");
        std::fs::write(&path, config).unwrap();
        let programs = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let mut command = Command::new("pgbouncer");
        command
            .env("PATH", programs)
            .arg(path)
            .stderr(Stdio::null());
        let pooler = Pooler {
            process: command.spawn().unwrap(),
            port,
            _folder: folder,
        };
        wait_until("the pooler listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        pooler
    }

    fn url(&self, pool: &str) -> String {
        format!("postgres://test@127.0.0.1:{}/{pool}", self.port)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_is_refused_unless_it_is_in_session_mode() {
    let database = Database::postgres();
    let project = local(&database, PASS_ON);
    database.sql(&format!("INSERT INTO avropub_outbox {ROW}"));
    let pooler = Pooler::start(&database);
    project.configure("relay.url", &pooler.url("transaction"));
    assert_refused(&project, "a pooler that shares sessions");
    project.configure("relay.url", &pooler.url("session"));
    assert_eq!(project.run(DRAIN).exits(0).counts(), [1, 0, 0, 0]);
}
