//! `state_url`: the store in PostgreSQL, shared by replicas that have no disk.

mod database;
mod frozen;
mod kills;
mod moving;
mod outage;
mod sharing;
mod suite;

use serde_json::Value;

use crate::service::client::Service;
use crate::support::broker::{Topology, shared_port};
use crate::support::database::Database;
use crate::support::proxy::Proxy;
use crate::support::{Project, aliquot, wait_until};

const PUBLISH: &str = "/v1/publish/volume_tracking";
const KEY: &str = "Idempotency-Key";

/// A queue behind a proxy, and a database for the replicas that publish to it.
struct Site {
    topology: Topology,
    broker: Proxy,
    database: Database,
}

impl Site {
    fn new() -> Site {
        let topology = Topology::new(shared_port());
        Site {
            broker: Proxy::to(topology.port),
            topology,
            database: Database::postgres(),
        }
    }

    /// One machine's files. Nothing can be written to its state directory.
    fn machine(&self) -> Project {
        let project = self.topology.project_via(self.broker.port);
        project.configure("state_url", &self.database.url());
        project.configure("state_dir", "avropub.yml/state");
        project
    }

    /// A replica with these settings, by their paths in the config.
    fn replica(&self, settings: &[(&str, &str)]) -> Replica {
        let project = self.machine();
        for (path, yaml) in settings {
            project.configure(path, yaml);
        }
        Replica::start(project)
    }

    fn sql(&self, sql: &str) -> String {
        let in_schema = format!("SET search_path = avropub_state; {sql}");
        self.database.sql(&in_schema)
    }

    fn held(&self) -> usize {
        self.sql("SELECT count(*) FROM outbox").parse().unwrap()
    }

    fn wait_until_drained(&self) {
        wait_until("the outbox drains", || self.held() == 0);
    }
}

/// Dropping it kills the service and deletes its files.
struct Replica {
    service: Service,
    project: Project,
}

impl Replica {
    fn start(project: Project) -> Replica {
        Replica {
            service: Service::start(&project),
            project,
        }
    }
}

impl std::ops::Deref for Replica {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

/// A setting with which a busy machine does not make a call's messages held.
const PATIENT: (&str, &str) = ("server.hold_after", "1m");

/// An aliquot that the shipped template refuses.
fn negative(number: usize) -> Value {
    let mut record = aliquot(number);
    record["volume"] = (-3).into();
    record
}

/// Lets the shipped template take what [`negative`] gives.
fn mend_template(project: &Project) {
    let template = "config/pipelines/volumes.yml";
    let mended = project.read(template).replace("$min: 0", "$min: -9");
    project.write(template, mended);
}
