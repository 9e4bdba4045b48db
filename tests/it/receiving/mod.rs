//! What a consumer or a worker must never do: lose a message, hang, or upset the queue's other consumers.

mod contents;
mod delivery_limit;
mod failing_storage;
mod handlers;
mod library;
mod persistent;
mod quick_workers;
mod subscribing;

use std::ops::Range;

use serde_json::{Value, json};

use crate::support::broker::{Topology, shared_port};
use crate::support::{Project, aliquots, wait_until};

/// A queue that the project's config says nothing about.
struct Queue {
    topology: Topology,
    project: Project,
}

impl Queue {
    fn declare(port: u16, kind: &str, arguments: &[(&str, Value)]) -> Queue {
        let topology = Topology::named(port);
        topology.declare(&[arguments, &[("x-queue-type", json!(kind))]].concat(), &[]);
        Queue {
            project: topology.project(),
            topology,
        }
    }

    /// A quorum queue that deletes a message once it has been given back more than `limit` times.
    fn quorum(limit: i64) -> Queue {
        Queue::declare(
            shared_port(),
            "quorum",
            &[("x-delivery-limit", json!(limit))],
        )
    }

    fn name(&self) -> &str {
        &self.topology.name
    }

    fn publish(&self, numbers: Range<usize>) {
        self.project
            .pipe("publish-volumes", aliquots(numbers))
            .exits(0);
    }

    /// The command's arguments, with `@` for the queue's name.
    fn named(&self, arguments: &str) -> String {
        arguments.replace('@', self.name())
    }

    fn dead_letters(&self) -> Vec<Value> {
        self.project.run("dlq list --json").exits(0).lines()
    }

    fn consumers(&self) -> u64 {
        let queue = self.topology.call(
            "queue_declare",
            json!({"queue": self.name(), "passive": true}),
        );
        queue["consumer_count"].as_u64().unwrap()
    }

    fn wait_for_consumers(&self, count: u64) {
        wait_until("the queue has that many consumers", || {
            self.consumers() == count
        });
    }

    /// Takes the numbers of all the aliquots that the queue holds, in its order.
    fn take(&self) -> Vec<u64> {
        self.wait_for_consumers(0);
        crate::support::bus::numbers(
            &self
                .project
                .run(&self.named("consume @ --timeout 0"))
                .exits(0)
                .lines(),
        )
    }

    /// Takes the numbers of all the aliquots that are in the queue or among the dead letters, sorted.
    fn recover(&self) -> Vec<u64> {
        let mut numbers = self.take();
        self.project.run("dlq retry --all").exits(0);
        numbers.extend(self.take());
        numbers.sort_unstable();
        numbers
    }
}

fn range(numbers: Range<u64>) -> Vec<u64> {
    numbers.collect()
}

fn number(delivery: &avropub::Delivery) -> u64 {
    delivery.value::<Value>().unwrap()["insertSize"]
        .as_u64()
        .unwrap()
}
