//! A project with queues, set up by `avropub setup`, on whichever transport a scenario is run on.

use avropub::{Consumer, Headers, Publisher};
use serde_json::Value;

use super::broker::{Topology, shared_port};
use super::project::{Ran, Running};
use super::{Project, SUBJECT, aliquots, block_on};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Local,
    RabbitMq,
}

/// Makes each scenario, a function of a [`Kind`], a test on the local bus and one on RabbitMQ.
macro_rules! on_each_bus {
    ($($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            #[test]
            fn local() {
                super::$scenario($crate::support::bus::Kind::Local);
            }

            #[test]
            #[ignore = "needs RabbitMQ"]
            fn rabbitmq() {
                super::$scenario($crate::support::bus::Kind::RabbitMq);
            }
        })+
    };
}
pub(crate) use on_each_bus;

pub struct Bus {
    pub project: Project,
    /// What stands for `@` in the names of queues, so that tests do not share any.
    prefix: String,
}

impl Bus {
    /// The classic queue `@in` takes the shipped key's messages, whose routing key is `aliquot.<source type>`.
    /// `queues` are further entries of `amqp.queues`. The keys `copy` and `spare` publish aliquots under their own names.
    pub fn new(kind: Kind, queues: &str) -> Bus {
        let topology = Topology::named(if kind == Kind::Local {
            0
        } else {
            shared_port()
        });
        let bus = Bus {
            project: topology.project(),
            prefix: format!("{}-", topology.name),
        };
        let project = &bus.project;
        if kind == Kind::Local {
            project.configure("amqp.broker.url", "'local:'");
        }
        project.configure(
            "amqp.schemas.subjects.volume_tracking.routing_key",
            "'aliquot.{{source_type}}'",
        );
        for key in ["copy", "spare"] {
            project.configure(
                &format!("amqp.schemas.subjects.{key}"),
                &format!("{{subject: {SUBJECT}, version: 2, routing_key: {key}}}"),
            );
            project.write(
                &format!("config/pipelines/{key}.yml"),
                format!("{key}: {{any_version: {{fields: '{{{{this}}}}'}}}}"),
            );
        }
        project.configure(
            "amqp.queues",
            &bus.named(&format!(
                "{{@in: {{type: classic, bind: {{topic: 'aliquot.*'}}}}, {queues}}}"
            )),
        );
        project.run("setup").exits(0);
        bus
    }

    pub fn named(&self, text: &str) -> String {
        text.replace('@', &self.prefix)
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.project.start(&self.named(arguments))
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.start(arguments).wait()
    }

    pub fn publish(&self, numbers: std::ops::Range<usize>) {
        self.project
            .pipe("publish-volumes", aliquots(numbers))
            .exits(0);
    }

    pub fn publisher(&self) -> Publisher {
        block_on(Publisher::open(self.project.config())).unwrap()
    }

    pub fn consumer(&self) -> Consumer {
        Consumer::open(self.project.config()).unwrap()
    }

    /// Sends bodies as they are to where the shipped key's messages go.
    pub fn inject(&self, messages: impl IntoIterator<Item = (Value, Vec<u8>)>) {
        let publisher = self.publisher();
        for (headers, body) in messages {
            let headers: Headers = serde_json::from_value(headers).unwrap();
            assert!(
                block_on(publisher.publish_bytes("aliquot.raw", headers, None, body))
                    .unwrap()
                    .is_confirmed()
            );
        }
    }

    /// Takes all that a queue holds.
    pub fn take(&self, queue: &str) -> Vec<Value> {
        self.run(&format!("consume {queue} --timeout 0"))
            .exits(0)
            .lines()
    }

    /// Takes all that a queue holds, and gives the numbers of those aliquots.
    pub fn numbers(&self, queue: &str) -> Vec<u64> {
        numbers(&self.take(queue))
    }
}

pub fn numbers(messages: &[Value]) -> Vec<u64> {
    messages
        .iter()
        .map(|message| message["value"]["insertSize"].as_u64().unwrap())
        .collect()
}
