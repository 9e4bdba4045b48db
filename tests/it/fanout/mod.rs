//! One record that gives several messages, and several rows that give one.

mod each;
mod example;
mod groups;
mod library;
mod properties;
mod routes;
mod tools;

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::broker::{Topology, shared_port, url};
use crate::support::bus::Kind;
use crate::support::proxy::{Mode, Proxy};

/// A quantity or a volume above 100 is refused, until [`Shop::raise_limits`].
const PIPELINE: &str = r#"
line:
  any_version:
    each: "{{lines}}"
    when: "{{ne sku 'gift'}}"
    fields:
      text: "{{../id}}/{{@index}}/{{sku}}"
      number: {$value: "{{quantity}}", $max: 100}
      id: "{{@message_id}}"
labware:
  any_version:
    group_by: "{{plate}}"
    fields:
      text: "{{plate}}"
      number: "{{len @rows}}"
      id: "{{@message_id}}"
      wells: {$each: "{{@rows}}", $item: {position: "{{well}}", volume: {$value: "{{volume}}", $max: 100}}}
order:
  any_version:
    fields: {text: "order {{id}}", id: "{{@message_id}}"}
payment:
  any_version:
    fields: {text: "payment {{id}}", number: {$value: "{{amount}}", $max: 100}, id: "{{@message_id}}"}
audit:
  any_version:
    fields: {text: "audit {{id}}", id: "{{@message_id}}"}
events:
  route:
    $match: "{{type}}"
    $cases: {placed: [order, line], noted: audit, paid: [payment, audit], ping: null}
"#;

const SCHEMA: &str = r#"{"type": "record", "name": "Thing", "fields": [
    {"name": "text", "type": "string"},
    {"name": "number", "type": "long", "default": 0},
    {"name": "id", "type": "string"},
    {"name": "wells", "default": [], "type": {"type": "array", "items":
        {"type": "record", "name": "Well", "fields": [
            {"name": "position", "type": "string"}, {"name": "volume", "type": "double"}]}}}]}"#;

/// A project with the keys of [`PIPELINE`], whose messages all reach one queue.
pub struct Shop {
    pub project: Project,
    pub queue: String,
}

impl Shop {
    pub fn local() -> Shop {
        Shop::on(Kind::Local)
    }

    pub fn on(kind: Kind) -> Shop {
        let name = Topology::named(0).name;
        let url = match kind {
            Kind::Local => "local:".to_owned(),
            Kind::RabbitMq => url(shared_port()),
        };
        let mut subjects = json!({});
        for key in ["line", "labware", "order", "payment", "audit"] {
            subjects[key] = json!({
                "subject": "thing", "version": 1, "framing": "single-object",
                "routing_key": format!("shop.{key}"),
            });
        }
        let config = json!({"amqp": {
            "broker": {"url": url, "exchange": name},
            "schemas": {"subjects": subjects},
            "queues": {&name: {"type": "classic", "bind": {"topic": "shop.*"}}},
        }});
        let project = Project::empty();
        project.write("config/avropub.yml", config.to_string());
        project.write("config/pipelines/shop.yml", PIPELINE);
        project.write("schemas/thing/1.avsc", SCHEMA);
        project.run("setup").exits(0);
        Shop {
            project,
            queue: name,
        }
    }

    #[track_caller]
    pub fn edit_pipeline(&self, old: &str, new: &str) {
        let pipeline = self.project.read("config/pipelines/shop.yml");
        assert!(pipeline.contains(old), "the pipeline has no {old:?}");
        self.project
            .write("config/pipelines/shop.yml", pipeline.replace(old, new));
    }

    pub fn raise_limits(&self) {
        self.edit_pipeline("$max: 100", "$max: 1000");
    }

    /// Reaches RabbitMQ through a proxy that is down, so that messages are held at once.
    pub fn cut_off(&self) -> Proxy {
        let proxy = Proxy::to(shared_port());
        proxy.set(Mode::Down);
        self.project.configure("amqp.broker.url", &url(proxy.port));
        self.project.configure("producer.wait", "0s");
        proxy
    }

    /// Sets a key of one subject in the config.
    pub fn set(&self, key: &str, setting: &str, yaml: &str) {
        self.project
            .configure(&format!("amqp.schemas.subjects.{key}.{setting}"), yaml);
    }

    /// Takes all that has arrived. Each message's `@message_id` must be the id that it came with.
    #[track_caller]
    pub fn take(&self) -> Vec<Value> {
        let consume = format!("consume {} --timeout 0", self.queue);
        let messages = self.project.run(&consume).exits(0).lines();
        for message in &messages {
            assert_eq!(message["message_id"], message["value"]["id"]);
        }
        messages
    }

    /// Takes all that has arrived, and gives the field `text` of each.
    #[track_caller]
    pub fn texts(&self) -> Vec<String> {
        texts(&self.take())
    }

    pub fn letters(&self) -> Vec<Value> {
        self.project.run("dlq list --json").exits(0).lines()
    }
}

pub fn texts(messages: &[Value]) -> Vec<String> {
    let text = |message: &Value| message["value"]["text"].as_str().unwrap().to_owned();
    messages.iter().map(text).collect()
}

/// The `message_id` of each message, outcome or dead letter.
pub fn ids(items: &[Value]) -> Vec<String> {
    let id = |item: &Value| item["message_id"].as_str().unwrap().to_owned();
    items.iter().map(id).collect()
}

#[track_caller]
pub fn assert_distinct(ids: &[String]) {
    assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
}

#[track_caller]
pub fn assert_holds(text: &Value, part: &str) {
    assert!(text.as_str().unwrap().contains(part), "{text}");
}

/// An order with a line for each quantity. Their skus are `s0`, `s1` and so on.
pub fn order(id: &str, quantities: &[u32]) -> Value {
    let line = |(index, quantity)| json!({"sku": format!("s{index}"), "quantity": quantity});
    let lines: Vec<Value> = quantities.iter().enumerate().map(line).collect();
    json!({"type": "placed", "id": id, "lines": lines})
}

pub fn row(plate: &str, well: &str) -> Value {
    json!({"plate": plate, "well": well, "volume": 1})
}
