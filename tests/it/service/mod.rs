//! `avropub serve`, called over HTTP as its users call it.

mod bounds;
mod callers;
pub mod client;
mod configuration;
mod correcting;
mod dead_letters;
mod guard;
mod idempotency;
mod monitor;
mod mounted;
mod outage;
mod page;
mod parts;
mod publish;
mod reload;
mod sandbox;
mod state;
mod status;
mod tokens;
mod tools;
mod traces;
mod truth;

use serde_json::Value;

use crate::support::broker::Topology;
use crate::support::proxy::Proxy;
use crate::support::{Project, QUEUE, aliquot};

const PUBLISH: &str = "/v1/publish/volume_tracking";
const TOKEN: &str = "a-token-for-the-tests-0123456789";

/// An aliquot that the shipped template refuses.
fn negative(number: usize) -> Value {
    let mut record = aliquot(number);
    record["volume"] = (-1 - number as i64).into();
    record
}

/// Takes what has reached the local bus's queue.
fn arrived(project: &Project) -> Vec<Value> {
    project
        .run(&format!("consume {QUEUE} --timeout 0"))
        .exits(0)
        .lines()
}

/// One member of each object of a list.
fn each<'a>(list: &'a Value, name: &str) -> Vec<&'a Value> {
    let items = list.as_array().unwrap();
    items.iter().map(|item| &item[name]).collect()
}

/// A project whose broker hangs up on every connection, for as long as the proxy lives.
fn with_broker_down() -> (Project, Proxy) {
    let proxy = Proxy::down();
    (Topology::named(proxy.port).project(), proxy)
}
