//! A registry with state, mocked at the wire after Confluent's: contexts, soft deletes, rules and compatibility.

use std::sync::{Arc, Mutex, MutexGuard};

use apache_avro::Schema;
use apache_avro::schema_compatibility::{Compatibility, SchemaCompatibility};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use wiremock::matchers::any;
use wiremock::{Mock, Request, ResponseTemplate};

use crate::support::Project;
use crate::support::registry::Registry;

pub struct Confluent {
    pub wire: Registry,
    state: Arc<Mutex<State>>,
}

pub struct State {
    pub versions: Vec<Stored>,
    /// `BACKWARD` or `NONE`.
    pub level: &'static str,
}

#[derive(Clone)]
pub struct Stored {
    pub subject: String,
    pub version: u64,
    pub id: u64,
    /// The registration's `schema`, and any `references` and `ruleSet`.
    pub body: Value,
    pub is_deleted: bool,
}

impl Confluent {
    pub fn start() -> Confluent {
        let state = Arc::new(Mutex::new(State {
            versions: Vec::new(),
            level: "BACKWARD",
        }));
        let (wire, shared) = (Registry::empty(), Arc::clone(&state));
        wire.mount(
            Mock::given(any())
                .respond_with(move |request: &Request| shared.lock().unwrap().answer(request)),
        );
        Confluent { wire, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Adds a version with no checks, and returns its id. `extras` may hold `references` and `ruleSet`.
    pub fn add_with(&self, subject: &str, schema: &Value, mut extras: Value) -> u8 {
        extras["schema"] = schema.to_string().into();
        self.state().add(subject, extras) as u8
    }

    pub fn add(&self, subject: &str, schema: &Value) -> u8 {
        self.add_with(subject, schema, json!({}))
    }

    pub fn soft_delete(&self, subject: &str, version: u64) {
        let mut state = self.state();
        let stored = state
            .versions
            .iter_mut()
            .find(|stored| stored.subject == subject && stored.version == version);
        stored.unwrap().is_deleted = true;
    }

    pub fn live_versions(&self, subject: &str) -> Vec<u64> {
        self.state()
            .of(subject, false)
            .iter()
            .map(|stored| stored.version)
            .collect()
    }

    /// A project that uses this registry, whose key `k` passes records through to this subject and version.
    pub fn project(&self, subject: &str, version: &str) -> Project {
        let project = super::for_subject(&self.wire, subject);
        project.configure("amqp.schemas.subjects.k.version", version);
        project.configure("amqp.queues.q.bind", "{topic: '#'}");
        std::fs::remove_dir_all(project.path("schemas/s")).unwrap();
        project
    }
}

/// A record schema whose fields are all `int`. A name that ends in `?` has the default 0.
pub fn ints(names: &[&str]) -> Value {
    let field = |name: &&str| match name.strip_suffix('?') {
        Some(name) => json!({"name": name, "type": "int", "default": 0}),
        None => json!({"name": name, "type": "int"}),
    };
    json!({"type": "record", "name": "R", "fields": names.iter().map(field).collect::<Vec<_>>()})
}

fn context(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    end.map_or("", |end| &subject[..end + 3])
}

fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn refusal(status: u16, code: u32) -> ResponseTemplate {
    ResponseTemplate::new(status)
        .set_body_json(json!({"error_code": code, "message": "refused by the mock"}))
}

impl Stored {
    fn reply(&self) -> Value {
        let mut reply = self.body.clone();
        reply["subject"] = json!(self.subject);
        reply["version"] = json!(self.version);
        reply["id"] = json!(self.id);
        reply
    }

    fn holds(&self, body: &Value) -> bool {
        let schema =
            |body: &Value| serde_json::from_str::<Value>(body["schema"].as_str().unwrap()).unwrap();
        schema(&self.body) == schema(body) && self.body["references"] == body["references"]
    }
}

impl State {
    fn of(&self, subject: &str, with_deleted: bool) -> Vec<Stored> {
        let is_wanted =
            |stored: &&Stored| stored.subject == subject && (with_deleted || !stored.is_deleted);
        self.versions.iter().filter(is_wanted).cloned().collect()
    }

    /// Each context counts its ids from 1, and gives one id to one schema.
    fn add(&mut self, subject: &str, body: Value) -> u64 {
        let neighbours = || {
            self.versions
                .iter()
                .filter(|stored| context(&stored.subject) == context(subject))
        };
        let next_id = neighbours().map(|stored| stored.id).max().unwrap_or(0) + 1;
        let id = neighbours()
            .find(|stored| stored.body == body)
            .map_or(next_id, |stored| stored.id);
        let version = self
            .of(subject, true)
            .last()
            .map_or(1, |stored| stored.version + 1);
        self.versions.push(Stored {
            subject: subject.to_owned(),
            version,
            id,
            body,
            is_deleted: false,
        });
        id
    }

    fn answer(&mut self, request: &Request) -> ResponseTemplate {
        let decode = |part| percent_decode_str(part).decode_utf8().unwrap().into_owned();
        let parts: Vec<String> = request.url.path().split('/').skip(1).map(decode).collect();
        let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
        let query = |name| {
            request
                .url
                .query_pairs()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        let with_deleted = query("deleted").as_deref() == Some("true");
        let body: Value = request.body_json().unwrap_or_default();
        match (request.method.as_str(), &parts[..]) {
            ("GET", ["subjects"]) => ok(self
                .versions
                .iter()
                .map(|stored| stored.subject.clone())
                .collect()),
            ("GET", ["subjects", subject, ..]) if self.of(subject, with_deleted).is_empty() => {
                refusal(404, 40401)
            }
            ("GET", ["subjects", subject, "versions"]) => ok(self
                .of(subject, with_deleted)
                .iter()
                .map(|stored| stored.version)
                .collect()),
            ("GET", ["subjects", subject, "versions", version]) => {
                let is_wanted = |stored: &Stored| {
                    *version == "latest" || stored.version.to_string() == *version
                };
                let found = self.of(subject, with_deleted).into_iter().rfind(is_wanted);
                found.map_or(refusal(404, 40402), |stored| ok(stored.reply()))
            }
            ("GET", ["schemas", "ids", id]) => {
                self.by_id(id, &query("subject").unwrap_or_default())
            }
            ("GET", ["config", ..]) => ok(json!({"compatibilityLevel": self.level})),
            ("POST", ["subjects", subject]) => {
                let found = self
                    .of(subject, false)
                    .into_iter()
                    .find(|stored| stored.holds(&body));
                found.map_or(refusal(404, 40403), |stored| ok(stored.reply()))
            }
            ("POST", ["subjects", subject, "versions"]) => self.register(subject, body),
            ("POST", ["compatibility", "subjects", subject, "versions", ..]) => {
                match self.accepts(subject, &body) {
                    true => ok(json!({"is_compatible": true})),
                    false => ok(
                        json!({"is_compatible": false, "messages": ["READER_FIELD_MISSING_DEFAULT_VALUE"]}),
                    ),
                }
            }
            _ => refusal(404, 404),
        }
    }

    /// `subject` gives the context, and if it has a name too, the id must be one of that subject's.
    fn by_id(&self, id: &str, subject: &str) -> ResponseTemplate {
        let is_wanted = |stored: &&Stored| {
            stored.id.to_string() == id
                && (stored.subject == subject || context(&stored.subject) == subject)
        };
        self.versions
            .iter()
            .find(is_wanted)
            .map_or(refusal(404, 40403), |stored| ok(stored.body.clone()))
    }

    fn register(&mut self, subject: &str, body: Value) -> ResponseTemplate {
        if let Some(known) = self
            .of(subject, false)
            .iter()
            .find(|stored| stored.holds(&body))
        {
            return ok(json!({"id": known.id}));
        }
        for reference in body["references"].as_array().into_iter().flatten() {
            let qualified = format!(
                "{}{}",
                context(subject),
                reference["subject"].as_str().unwrap()
            );
            if !self
                .of(&qualified, false)
                .iter()
                .any(|stored| reference["version"] == stored.version)
            {
                return refusal(422, 42201);
            }
        }
        if self.accepts(subject, &body) {
            ok(json!({"id": self.add(subject, body)}))
        } else {
            refusal(409, 409)
        }
    }

    /// apache-avro decides. A schema with references, which it cannot parse alone, is accepted.
    fn accepts(&self, subject: &str, body: &Value) -> bool {
        let parse = |body: &Value| Schema::parse_str(body["schema"].as_str().unwrap()).ok();
        let latest = self
            .of(subject, false)
            .pop()
            .and_then(|stored| parse(&stored.body));
        match (latest, parse(body)) {
            (Some(old), Some(new)) if self.level == "BACKWARD" => {
                matches!(
                    SchemaCompatibility::can_read(&old, &new),
                    Ok(Compatibility::Full)
                )
            }
            _ => true,
        }
    }
}
