//! Real RabbitMQ nodes, and the exchanges and queues of tests, as pika sees them.

use std::collections::{HashMap, HashSet};
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::process::Command;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use serde_json::{Value, json};

pub use super::pika::Delivery;
use super::{Project, SUBJECT, pika, repository};

/// The port of the node that `scripts/test` runs for all tests. Its largest message is 1 MiB.
pub fn shared_port() -> u16 {
    std::env::var("AVROPUB_TEST_PORT")
        .expect("run this test through scripts/test")
        .parse()
        .unwrap()
}

/// A node of one test's own, to be killed or set up in its own way.
pub struct Node {
    pub folder: PathBuf,
    pub port: u16,
}

impl Node {
    pub fn start(extra_config: &str) -> Node {
        Node::start_with(|folder| std::fs::write(folder.join("extra.conf"), extra_config).unwrap())
    }

    /// The node that all tests share, for `control`. It is never killed.
    pub fn shared() -> ManuallyDrop<Node> {
        let nodes =
            std::env::var("AVROPUB_TEST_NODES").expect("run this test through scripts/test");
        ManuallyDrop::new(Node {
            folder: PathBuf::from(nodes).join("shared"),
            port: shared_port(),
        })
    }

    /// A second node of this one's cluster.
    pub fn join(&self) -> Node {
        Node::start_with(|folder| {
            for name in ["epmd", ".erlang.cookie"] {
                std::fs::copy(self.folder.join(name), folder.join(name)).unwrap();
            }
            let peer = format!(
                "cluster_formation.classic_config.nodes.1 = node{}@localhost",
                self.port
            );
            std::fs::write(folder.join("extra.conf"), peer).unwrap();
        })
    }

    fn start_with(prepare: impl FnOnce(&std::path::Path)) -> Node {
        let nodes =
            std::env::var("AVROPUB_TEST_NODES").expect("run this test through scripts/test");
        let mut node = Node {
            folder: tempfile::tempdir_in(nodes).unwrap().keep(),
            port: 0,
        };
        prepare(&node.folder);
        node.port = node.script("start", "").trim().parse().unwrap();
        node
    }

    fn script(&self, verb: &str, arguments: &str) -> String {
        let output = Command::new(repository("scripts/broker"))
            .arg(verb)
            .arg(&self.folder)
            .args(arguments.split_whitespace())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn kill(&self) {
        self.script("kill", "");
    }

    pub fn restart(&self) {
        self.script("start", "");
    }

    /// Makes sure, by a clean restart, that what has been declared is on disk and so will outlast a kill.
    pub fn save_declarations(&self) {
        self.control("stop_app");
        self.control("start_app");
    }

    /// Runs `rabbitmqctl`.
    pub fn control(&self, arguments: &str) -> String {
        self.script("ctl", arguments)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A headers exchange and a queue of one test's own, with the same name.
pub struct Topology {
    pub port: u16,
    pub name: String,
    pub protocol: Protocol,
}

/// How a test publishes. With `Stream` there is no exchange, and the queue is a stream.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Amqp,
    Stream,
}

/// Makes each scenario, a function of a [`Protocol`], a test for each protocol.
macro_rules! for_each_protocol {
    ($($scenario:ident),+ $(,)?) => {
        $(mod $scenario {
            #[test]
            #[ignore = "needs RabbitMQ"]
            fn amqp() {
                super::$scenario($crate::support::broker::Protocol::Amqp);
            }

            #[test]
            #[ignore = "needs RabbitMQ"]
            fn stream() {
                super::$scenario($crate::support::broker::Protocol::Stream);
            }
        })+
    };
}
pub(crate) use for_each_protocol;

impl Topology {
    /// Nothing is declared yet.
    pub fn named(port: u16) -> Topology {
        Topology {
            port,
            name: format!("test-{:016x}", fastrand::u64(..)),
            protocol: Protocol::Amqp,
        }
    }

    /// The queue takes the shipped subject.
    pub fn new(port: u16) -> Topology {
        Topology::of(Protocol::Amqp, port)
    }

    pub fn of(protocol: Protocol, port: u16) -> Topology {
        let topology = Topology {
            protocol,
            ..Topology::named(port)
        };
        topology.declare(&[], &[]);
        topology
    }

    /// The port that avropub publishes to.
    pub fn publishing_port(&self) -> u16 {
        if self.protocol == Protocol::Stream {
            self.port + 10_000
        } else {
            self.port
        }
    }

    /// The URL by which avropub publishes here by way of `port`.
    pub fn url_via(&self, port: u16) -> String {
        match self.protocol {
            Protocol::Amqp => url(port),
            Protocol::Stream => format!(
                "rabbitmq-stream://guest:guest@127.0.0.1:{port}/%2f?stream={}&amqp_port={}",
                self.name, self.port
            ),
        }
    }

    /// `binding` is the headers that a message needs besides the subject.
    pub fn declare(&self, arguments: &[(&str, Value)], binding: &[(&str, Value)]) {
        let binding = table(&[binding, &[("subject", text(SUBJECT))]].concat());
        let kind = [(
            "x-queue-type",
            text(if self.protocol == Protocol::Stream {
                "stream"
            } else {
                "classic"
            }),
        )];
        let arguments = table(&[&kind, arguments].concat());
        let name = &self.name;
        self.call(
            "exchange_declare",
            json!({"exchange": name, "exchange_type": "headers", "durable": true}),
        );
        self.call(
            "queue_declare",
            json!({"queue": name, "durable": true, "arguments": arguments}),
        );
        self.call(
            "queue_bind",
            json!({"queue": name, "exchange": name, "routing_key": "", "arguments": binding}),
        );
    }

    /// Calls a method of a pika channel with these keyword arguments, and gives the fields of the broker's reply.
    #[track_caller]
    pub fn call(&self, method: &str, arguments: Value) -> Value {
        match pika::try_call(self.port, method, arguments) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} failed: {error}"),
        }
    }

    /// Puts a message straight into any queue. `properties` has pika's names, with `headers` among them.
    pub fn publish(&self, queue: &str, body: &[u8], properties: Value) {
        let body = pika::bytes(body);
        self.call(
            "publish",
            json!({"exchange": "", "routing_key": queue, "body": body, "properties": properties}),
        );
    }

    pub fn delete_queue(&self) {
        self.call("queue_delete", json!({"queue": self.name}));
    }

    /// The shipped project, sending here by way of `port`, with the ids that the mocked registry gives.
    pub fn project_via(&self, port: u16) -> Project {
        let project = Project::shipped();
        project.configure(
            "amqp.broker",
            &format!("{{url: '{}', exchange: {}}}", self.url_via(port), self.name),
        );
        project.configure("amqp.queues", "{}");
        project.configure("circuit_breaker", "{recovery_timeout: 200ms}");
        project.write(&format!("schemas/{SUBJECT}/1.json"), r#"{"id": 14}"#);
        project.write(&format!("schemas/{SUBJECT}/2.json"), r#"{"id": 15}"#);
        project
    }

    pub fn project(&self) -> Project {
        self.project_via(self.publishing_port())
    }

    /// The messages that are ready for a consumer.
    pub fn depth(&self) -> usize {
        let queue = self.call(
            "queue_declare",
            json!({"queue": self.name, "passive": true}),
        );
        queue["message_count"].as_u64().unwrap() as usize
    }

    /// Takes all that the queue holds, or reads a stream from its start.
    pub fn drain(&self) -> Vec<Delivery> {
        let method = if self.protocol == Protocol::Stream {
            "read_stream"
        } else {
            "drain"
        };
        let Value::Array(messages) = self.call(method, json!({"queue": self.name})) else {
            panic!("not a list")
        };
        messages.into_iter().map(Delivery::from_json).collect()
    }

    /// Drains the queue. See [`first_arrivals`].
    pub fn first_arrivals(&self) -> Vec<usize> {
        first_arrivals(&self.drain())
    }
}

/// The numbers of the aliquots in the order in which each first arrived, as apache-avro reads them.
/// One that arrived again must have the same message id.
pub fn first_arrivals(deliveries: &[Delivery]) -> Vec<usize> {
    let schema = apache_avro::Schema::parse_str(
        &std::fs::read_to_string(repository(&format!("schemas/{SUBJECT}/2.avsc"))).unwrap(),
    )
    .unwrap();
    let reader = GenericDatumReader::builder(&schema).build().unwrap();
    let (mut numbers, mut ids) = (Vec::new(), HashMap::new());
    for delivery in deliveries {
        let Avro::Record(fields) = reader.read_value(&mut &delivery.data[5..]).unwrap() else {
            panic!("not a record")
        };
        let Avro::Union(_, size) = &fields[12].1 else {
            panic!("not a union")
        };
        let Avro::Int(number) = **size else {
            panic!("not an int")
        };
        let id = delivery.message_id().to_owned();
        match ids.insert(number, id.clone()) {
            Some(first) => assert_eq!(first, id, "aliquot {number} came again with another id"),
            None => numbers.push(number as usize),
        }
    }
    assert_eq!(
        ids.values().collect::<HashSet<_>>().len(),
        numbers.len(),
        "two aliquots share an id"
    );
    numbers
}

pub fn url(port: u16) -> String {
    format!("amqp://guest:guest@127.0.0.1:{port}/%2f")
}

pub fn text(text: &str) -> Value {
    json!(text)
}

pub fn table(entries: &[(&str, Value)]) -> Value {
    entries.iter().cloned().collect()
}
