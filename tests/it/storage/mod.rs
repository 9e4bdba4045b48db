//! The state directory: reruns, stored formats, damage and full disks.

mod causes;
mod changing_files;
mod damage;
mod formats;
#[cfg(unix)]
mod full_disk;
mod reruns;
mod safeguards;

use serde_json::Value;

use crate::support::broker::Topology;
use crate::support::proxy::Proxy;
use crate::support::{Project, QUEUE};

const STATE_DB: &str = "config/.avropub/state.db";

/// A project whose broker hangs up on every connection, for as long as the proxy lives.
fn with_broker_down() -> (Project, Proxy) {
    let proxy = Proxy::down();
    (Topology::named(proxy.port).project(), proxy)
}

/// Ends the outage without a real broker, by tying all that is stored to the local bus.
fn move_to_local_bus(project: &Project) {
    project.configure("amqp.broker", "{url: 'local:', exchange: traction}");
    project.configure(
        "amqp.queues",
        &format!("{{{QUEUE}: {{bind: {{topic: '#'}}}}}}"),
    );
    project.run("outbox retarget").exits(0);
}

/// Takes what has reached the local bus's queue.
fn arrived(project: &Project) -> Vec<Value> {
    project
        .run(&format!("consume {QUEUE} --timeout 0"))
        .exits(0)
        .lines()
}

/// The numbers of the aliquots in some messages.
fn numbers(messages: &[Value]) -> Vec<u64> {
    messages
        .iter()
        .map(|message| message["value"]["insertSize"].as_u64().unwrap())
        .collect()
}

fn held(project: &Project) -> Vec<Value> {
    project.run("outbox list --json").exits(0).lines()
}

fn dead_letters(project: &Project) -> Vec<Value> {
    project.run("dlq list --json").exits(0).lines()
}

/// Changes the stored state behind avropub's back.
fn execute(project: &Project, sql: &str) {
    if let Some(database) = &project.state_database {
        database.sql(&format!("SET search_path = avropub_state; {sql}"));
        return;
    }
    rusqlite::Connection::open(project.path(STATE_DB))
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

/// Reads one number of the stored state.
fn stored_number(project: &Project, query: &str) -> i64 {
    if let Some(database) = &project.state_database {
        let number = database.sql(&format!("SET search_path = avropub_state; {query}"));
        return number.parse().unwrap();
    }
    rusqlite::Connection::open(project.path(STATE_DB))
        .unwrap()
        .query_row(query, [], |row| row.get(0))
        .unwrap()
}
