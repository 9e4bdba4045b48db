//! Random schemas, values of them, and later versions of them.

use std::collections::HashMap;

use apache_avro::types::Value as Avro;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};

const PRIMITIVES: [&str; 8] = [
    "null", "boolean", "int", "long", "float", "double", "string", "bytes",
];
const LOGICAL: [(&str, &str); 7] = [
    ("int", "date"),
    ("int", "time-millis"),
    ("long", "time-micros"),
    ("long", "timestamp-millis"),
    ("long", "timestamp-nanos"),
    ("long", "local-timestamp-micros"),
    ("string", "uuid"),
];
/// Text that looks like a value of another type.
const LOOKALIKES: [&str; 9] = [
    "",
    "007",
    "1.500",
    "2,5",
    "true",
    "a",
    "null",
    "2026-08-25",
    "é\n\"\\",
];

pub struct Random {
    pub rng: Rng,
    /// The named types so far. A record that is still being made is null.
    named: HashMap<String, Value>,
    /// Its schemas use no name twice, and have no union with two branches that one type is promoted
    /// to: of those fastavro takes the first, where we and Java take the closest.
    will_evolve: bool,
}

/// The name that tags a union's branch.
fn tag(schema: &Value) -> &str {
    schema
        .as_str()
        .or(schema["name"].as_str())
        .or(schema["type"].as_str())
        .unwrap()
}

impl Random {
    fn clashes(&self, branches: &[Value], branch: &Value) -> bool {
        let families = [
            &["int", "long", "float", "double"][..],
            &["string", "bytes"],
        ];
        let are_kin = |a, b| {
            self.will_evolve
                && families
                    .iter()
                    .any(|family| family.contains(&a) && family.contains(&b))
        };
        branches
            .iter()
            .any(|known| tag(known) == tag(branch) || are_kin(tag(known), tag(branch)))
    }

    pub fn new(seed: u64, will_evolve: bool) -> Random {
        Random {
            rng: Rng::with_seed(seed),
            named: HashMap::new(),
            will_evolve,
        }
    }

    fn define(&mut self, make: impl FnOnce(&mut Random) -> Value) -> Value {
        let name = format!("T{}", self.named.len());
        self.named.insert(name.clone(), Value::Null);
        let mut schema = make(self);
        schema["name"] = json!(name);
        self.named.insert(name, schema.clone());
        schema
    }

    pub fn record(&mut self, depth: u8) -> Value {
        self.define(|random| {
            // A field may be named like a tag.
            let names = &["a", "string", "c", "d"][random.rng.usize(..2)..random.rng.usize(2..=4)];
            let fields: Vec<_> = names
                .iter()
                .map(|name| json!({"name": name, "type": random.schema(depth)}))
                .collect();
            json!({"type": "record", "fields": fields})
        })
    }

    fn schema(&mut self, depth: u8) -> Value {
        if self.rng.u8(..5) > 1 {
            return self.branch(depth);
        }
        let (mut branches, may_recur) = (Vec::new(), !self.will_evolve && self.rng.bool());
        for _ in 0..self.rng.usize(1..5) {
            // A branch that is left out takes the names that it defines with it.
            let (named, branch) = (self.named.clone(), self.branch(depth));
            match self.clashes(&branches, &branch) {
                true => self.named = named,
                false => branches.push(branch),
            }
        }
        for more in [
            json!("null"),
            json!(format!("T{}", self.rng.usize(..self.named.len()))),
        ] {
            if may_recur && !self.clashes(&branches, &more) {
                branches.push(more);
            }
        }
        branches.into()
    }

    fn branch(&mut self, depth: u8) -> Value {
        match self.rng.u8(..if depth == 0 { 8 } else { 13 }) {
            0..4 => json!(self.rng.choice(PRIMITIVES)),
            4 => self
                .rng
                .choice(LOGICAL)
                .map(|(ty, name)| json!({"type": ty, "logicalType": name}))
                .unwrap(),
            5 => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": self.rng.u8(..5)})
            }
            6 => self.define(|_| json!({"type": "enum", "symbols": ["a", "A", "true"]})),
            7 => self.define(|random| json!({"type": "fixed", "size": random.rng.u8(1..4)})),
            8 => json!({"type": "array", "items": self.schema(depth - 1)}),
            9 => json!({"type": "map", "values": self.schema(depth - 1)}),
            _ => self.record(depth - 1),
        }
    }

    fn integer(&mut self, bits: u32) -> i64 {
        self.rng.i64(..) >> (64 - self.rng.u32(1..=bits))
    }

    fn bytes(&mut self, size: usize) -> (Value, Vec<u8>) {
        let most = if self.rng.bool() { b'9' } else { 255 };
        let bytes: Vec<u8> = (0..size).map(|_| self.rng.u8(b'+'..=most)).collect();
        (json!({"$base64": BASE64_STANDARD.encode(&bytes)}), bytes)
    }

    /// A value as a record writes it, with every union tagged, and as apache-avro holds it.
    pub fn value(&mut self, schema: &Value, depth: u8) -> (Value, Avro) {
        if let Value::Array(branches) = schema {
            let null = branches
                .iter()
                .position(|branch| branch == "null")
                .filter(|_| depth > 5);
            let position = null.unwrap_or(self.rng.usize(..branches.len()));
            let (json, avro) = self.value(&branches[position], depth + 1);
            return (
                json!({tag(&branches[position]): json}),
                Avro::Union(position as u32, Box::new(avro)),
            );
        }
        let (int, long, count) = (self.integer(32), self.integer(64), self.rng.usize(..3));
        let (float, text) = (
            int as f32 / self.rng.choice([1.0, 10.0, 1e30]).unwrap(),
            self.rng.choice(LOOKALIKES).unwrap(),
        );
        match schema["logicalType"]
            .as_str()
            .or(schema["type"].as_str())
            .or(schema.as_str())
            .unwrap()
        {
            "null" => (Value::Null, Avro::Null),
            "boolean" => (json!(int < 0), Avro::Boolean(int < 0)),
            "int" => (json!(int), Avro::Int(int as i32)),
            "long" => (json!(long), Avro::Long(long)),
            "float" => (json!(float), Avro::Float(float)),
            "double" => (json!(long as f64 / 10.0), Avro::Double(long as f64 / 10.0)),
            "string" => (json!(text), Avro::String(text.to_owned())),
            "bytes" => Some(self.bytes(count))
                .map(|(json, bytes)| (json, Avro::Bytes(bytes)))
                .unwrap(),
            "fixed" => {
                let (json, bytes) = self.bytes(schema["size"].as_u64().unwrap() as usize);
                (json, Avro::Fixed(bytes.len(), bytes))
            }
            "enum" => {
                let symbol = &schema["symbols"][count];
                (
                    symbol.clone(),
                    Avro::Enum(count as u32, symbol.as_str().unwrap().to_owned()),
                )
            }
            "decimal" => (
                json!({"$decimal": format!("{long}e-{}", schema["scale"])}),
                Avro::Decimal(apache_avro::Decimal::new(long.to_be_bytes()).unwrap()),
            ),
            "uuid" => Some(uuid::Uuid::from_u128(self.rng.u128(..)))
                .map(|id| (json!(id.to_string()), Avro::Uuid(id)))
                .unwrap(),
            "array" => {
                let (json, avro) = (0..count)
                    .map(|_| self.value(&schema["items"], depth + 1))
                    .unzip();
                (Value::Array(json), Avro::Array(avro))
            }
            "map" => {
                let keys = &["a", "string", "$base64"][self.rng.usize(..=count)..=count];
                let (json, avro) =
                    self.members(keys.iter().map(|key| (*key, &schema["values"])), depth);
                (json, Avro::Map(avro.into_iter().collect()))
            }
            "record" => {
                let fields = schema["fields"].as_array().unwrap().iter();
                let (json, avro) =
                    self.members(fields.map(|field| (tag(field), &field["type"])), depth);
                (json, Avro::Record(avro))
            }
            name if name.starts_with('T') => self.value(&self.named[name].clone(), depth),
            clock => self.time(clock),
        }
    }

    fn members<'a>(
        &mut self,
        types: impl Iterator<Item = (&'a str, &'a Value)>,
        depth: u8,
    ) -> (Value, Vec<(String, Avro)>) {
        let member = |(key, ty): (&str, _)| {
            let (json, avro) = self.value(ty, depth + 1);
            ((key.to_owned(), json), (key.to_owned(), avro))
        };
        let (json, avro) = types.map(member).unzip();
        (Value::Object(json), avro)
    }

    /// jiff spells the time, so that the expected count does not come from our own calendar.
    fn time(&mut self, clock: &str) -> (Value, Avro) {
        let nanos = self.integer(64);
        let instant = jiff::Timestamp::from_nanosecond(nanos.into()).unwrap();
        let (civil, day) = (
            jiff::tz::TimeZone::UTC.to_datetime(instant),
            86_400_000_000_000,
        );
        let (text, avro) = match clock {
            "date" => (
                civil.date().to_string(),
                Avro::Date(nanos.div_euclid(day) as i32),
            ),
            "time-millis" => (
                civil.time().to_string(),
                Avro::TimeMillis((nanos.rem_euclid(day) / 1_000_000) as i32),
            ),
            "time-micros" => (
                civil.time().to_string(),
                Avro::TimeMicros(nanos.rem_euclid(day) / 1000),
            ),
            "timestamp-millis" => (
                instant.to_string(),
                Avro::TimestampMillis(nanos.div_euclid(1_000_000)),
            ),
            "timestamp-nanos" => (instant.to_string(), Avro::TimestampNanos(nanos)),
            _ => (
                civil.to_string(),
                Avro::LocalTimestampMicros(nanos.div_euclid(1000)),
            ),
        };
        (json!(text), avro)
    }

    /// A later version of a schema. It can read most values, but not all.
    pub fn evolve(&mut self, schema: &Value) -> Value {
        let (mut next, changes) = (schema.clone(), self.rng.u8(..3) == 0);
        if let Value::Array(branches) = schema {
            let kept = &branches[usize::from(changes && branches.len() > 1)..];
            let evolve = |ty: &Value| {
                if ty == "boolean" {
                    ty.clone()
                } else {
                    self.evolve(ty)
                }
            };
            return kept.iter().rev().map(evolve).collect();
        }
        match schema["type"].as_str().or(schema.as_str()).unwrap() {
            "int" if changes && schema.is_string() => {
                next = json!(self.rng.choice(["long", "double"]))
            }
            "long" | "float" if changes && schema.is_string() => next = json!("double"),
            "string" if changes && schema.is_string() => next = json!("bytes"),
            "boolean" if changes => next = json!(["null", "boolean"]),
            "enum" if changes => next["symbols"] = json!(["true", "a"]),
            "enum" => (next["symbols"], next["default"]) = (json!(["new", "A", "a"]), json!("new")),
            "array" => next["items"] = self.evolve(&schema["items"]),
            "map" => next["values"] = self.evolve(&schema["values"]),
            "record" => {
                let mut fields =
                    vec![json!({"name": "added", "type": ["long", "null"], "default": 7})];
                for field in &schema["fields"].as_array().unwrap()[usize::from(changes)..] {
                    let name = format!("{}{}", tag(field), self.rng.choice(["", "2"]).unwrap());
                    let ty = if changes && field["type"] == "double" {
                        json!("float")
                    } else {
                        self.evolve(&field["type"])
                    };
                    fields.push(json!({"name": name, "aliases": [tag(field)], "type": ty}));
                }
                self.rng.shuffle(&mut fields);
                next["fields"] = fields.into();
            }
            _ => {}
        }
        next
    }
}
