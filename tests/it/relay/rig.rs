//! A database with the outbox table, a queue, and a project that joins them.

use serde_json::Value;

use super::client::Client;
use crate::service::client::Call;
use crate::support::broker::{Topology, shared_port};
use crate::support::database::{Database, Kind};
use crate::support::project::Running;
use crate::support::proxy::{Mode, Proxy};
use crate::support::{KEY, Project, aliquot, wait_until};

pub const DRAIN: &str = "relay --timeout 0 --json";
pub const ACTIVE: &str = "active: publishing";
pub const STANDBY: &str = "standby: another relay";

pub struct Rig {
    pub database: Database,
    pub topology: Topology,
    pub project: Project,
}

impl Rig {
    pub fn new(kind: Kind) -> Rig {
        Rig::on(Database::fresh(kind), shared_port())
    }

    pub fn on(database: Database, broker: u16) -> Rig {
        let topology = Topology::new(broker);
        let project = topology.project();
        project.configure("relay.url", &database.url());
        create_table(&project, &database);
        Rig {
            database,
            topology,
            project,
        }
    }

    /// The project of a relay on another machine, which reaches the two servers by these ports.
    pub fn project_via(&self, database: u16, broker: u16) -> Project {
        let project = self.topology.project_via(broker);
        project.configure("relay.url", &self.database.url_via(database));
        project
    }

    /// A way to the broker that works once it is set to pass.
    pub fn broker_that_is_down(&self) -> Proxy {
        let proxy = Proxy::to(self.topology.port);
        proxy.set(Mode::Down);
        proxy
    }

    pub fn insert(&self, numbers: impl IntoIterator<Item = usize>) {
        self.database.sql(&insert(KEY, numbers));
    }

    pub fn wait_for_rows(&self, count: usize) {
        let mut client = Client::of(&self.database);
        wait_until(&format!("the table has {count} rows"), || {
            client.count("avropub_outbox") == count
        });
    }
}

/// After its start, a relay tries to reach a broker that is down only if it has messages for it.
pub fn wait_until_it_has_messages(relay: &Running, broker: &Proxy) {
    relay.wait_for_log(ACTIVE);
    let attempts = broker.connections();
    wait_until("the relay has messages", || broker.connections() > attempts);
}

/// Creates it as an application's migration would.
pub fn create_table(project: &Project, database: &Database) {
    database.sql(&project.run("relay --sql").exits(0).out);
}

/// A project on the local bus, with the key `k` whose records are `{"n": 1}`.
pub fn local(database: &Database, builder: &str) -> Project {
    let schema = r#"{"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]}"#;
    let project = Project::custom(schema, builder);
    project.configure("relay.url", &database.url());
    project.run("setup").exits(0);
    project
}

/// The messages that have reached the queue of a [`local`] project.
pub fn consumed(project: &Project) -> Vec<Value> {
    project.run("consume q --timeout 100ms").exits(0).lines()
}

pub fn dead_letters(project: &Project) -> Vec<Value> {
    project.run("dlq list --json").exits(0).lines()
}

/// One statement that inserts an aliquot for each number.
pub fn insert(key: &str, numbers: impl IntoIterator<Item = usize>) -> String {
    let row = |number| format!("('{key}', '{}')", aliquot(number));
    let rows: Vec<String> = numbers.into_iter().map(row).collect();
    format!(
        "INSERT INTO avropub_outbox (schema_key, record) VALUES {};",
        rows.join(",")
    )
}

/// A table of the numbers from 1 to `count`, in the column `seq`.
pub fn series(kind: Kind, count: usize) -> String {
    match kind {
        Kind::Postgres => format!("generate_series(1, {count}) AS seq"),
        Kind::Mariadb => format!("seq_1_to_{count}"),
    }
}

pub fn all(count: usize) -> Vec<usize> {
    (0..count).collect()
}

/// A relay with a port for its status.
pub struct Listening {
    pub process: Running,
    pub port: u16,
}

impl Listening {
    pub fn start(project: &Project, command: &str) -> Listening {
        const SAID: &str = "listening on http://127.0.0.1:";
        let process = project.start(&format!("{command} --listen 127.0.0.1:0"));
        wait_until("the relay listens", || {
            let log = process.err();
            assert!(!log.contains("error:"), "{log}");
            log.contains(SAID) && log.ends_with('\n')
        });
        let log = process.err();
        let (_, rest) = log.split_once(SAID).unwrap();
        let port = rest.split(|c: char| !c.is_ascii_digit()).next().unwrap();
        Listening {
            port: port.parse().unwrap(),
            process,
        }
    }

    pub fn get(&self, path: &str) -> Call {
        Call::new(self.port, "GET", path)
    }

    /// Returns the first status of which `holds` is true.
    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        wait_until(what, || {
            status = self.get("/v1/status").gives(200).json();
            holds(&status)
        });
        status
    }
}
