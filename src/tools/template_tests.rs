//! Runs the `tests:` that are written beside a builder or a route.

use std::sync::Arc;

use bumpalo::Bump;

use super::check::{CheckedBuilder, compile_all};
use super::finding::Finding;
use crate::avro::{Frame, Schema, Type, TypeId, Writer, decode};
use crate::config::{Section, Yaml};
use crate::input::Layout;
use crate::model::message::{Header, Message};
use crate::pipeline::compiled::Compiled;
use crate::pipeline::routing::{Routing, keys_given};
use crate::pipeline::{Encoded, Encoder, RecordEncoder, Target};
use crate::support::message_id::MessageId;
use crate::template::{RecordKeys, Scope, Stamp, literal};
use crate::value::{Context, Conventions, InputSettings, Lean, Value};

/// What `@now` gives in a test: 2026-01-01T00:00:00Z.
const NOW: i64 = 1_767_225_600_000_000;
/// What `@message_id` gives in a test: 00000000-0000-4000-8000-000000000000.
const MESSAGE_ID: MessageId = MessageId([0, 0, 0, 0, 0, 0, 0x40, 0, 0x80, 0, 0, 0, 0, 0, 0, 0]);

/// Why a test failed.
type Failure = Box<dyn std::error::Error>;

impl Encoder {
    /// Runs the `tests:` of every builder and route, offline, with the clock and the ids pinned.
    pub async fn test(&self) -> Vec<Finding> {
        let Encoder(resolver) = self;
        let settings = &resolver.config.input;
        let mut findings = Vec::new();
        for CheckedBuilder { builder, compiled } in compile_all(resolver).await {
            let cases = cases_in(&builder.tests);
            if cases.is_empty() {
                continue;
            }
            let compiled = match compiled {
                Ok(compiled) => Arc::new(compiled),
                Err(finding) => {
                    findings.push(finding);
                    continue;
                }
            };
            for case in cases {
                let test = BuilderTest {
                    compiled: &compiled,
                    settings,
                };
                let result = test.run(&case);
                findings.push(Finding::new(name_of(&case, &builder.place), result));
            }
        }
        let entries = resolver.pipelines.all.iter();
        for routing in entries.filter_map(|entry| entry.routing.as_ref()) {
            for case in cases_in(&routing.tests) {
                let result = run_route(routing, &case, settings);
                findings.push(Finding::new(name_of(&case, &routing.place), result));
            }
        }
        findings
    }
}

fn cases_in(tests: &Yaml) -> Vec<Section<'_>> {
    let tests = Section {
        yaml: tests,
        path: "tests".into(),
    };
    tests.items()
}

fn name_of(case: &Section<'_>, place: &str) -> String {
    let name = case.at("name").yaml.text().unwrap_or(&case.path);
    format!("{place}: {name}")
}

/// The keys of a test that say what a message must have.
const MESSAGE_KEYS: [&str; 6] = [
    "fields",
    "routing_key",
    "headers",
    "message_id",
    "type",
    "app_id",
];

/// What a test expects of its record, or of one of the record's items.
#[derive(Clone, Copy, PartialEq)]
enum Expectation {
    /// A message, or from a route some keys.
    Result,
    /// There is an expectation for each item.
    Items,
    Skip,
    Error,
}

impl Expectation {
    /// `result_keys` are those that describe a result, and `other_keys` any others that may be
    /// there. They are read from the YAML as it is, because a null counts here.
    fn of(
        case: &Section<'_>,
        result_keys: &[&str],
        other_keys: &[&str],
    ) -> Result<Expectation, Failure> {
        case.check_keys(&[other_keys, result_keys, &["skip", "error"]].concat())?;
        let mut stated = Vec::new();
        if result_keys.iter().any(|key| has(case, key)) {
            stated.push(Expectation::Result);
        }
        if has(case, "items") {
            stated.push(Expectation::Items);
        }
        if case.at("skip").flag()? == Some(true) {
            stated.push(Expectation::Skip);
        }
        if has(case, "error") {
            stated.push(Expectation::Error);
        }
        let lacks_record = other_keys.contains(&"record") && !has(case, "record");
        match stated[..] {
            [only] if !lacks_record => Ok(only),
            _ => {
                let result = result_keys[0];
                let rule = format!(
                    "a test has a `record`, and one of `{result}`, `skip: true` and `error`"
                );
                Err(case.error(rule).into())
            }
        }
    }
}

fn has(case: &Section<'_>, key: &str) -> bool {
    case.yaml.get(key).is_some()
}

/// Calls `read` with the value of some YAML, in which nothing is taken for a template.
fn with_value<T>(
    yaml: &Yaml,
    conventions: &Conventions,
    read: impl for<'a> FnOnce(Value<'a>, Context<'a>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let written = literal(yaml);
    let context = Context {
        arena: &Bump::new(),
        conventions,
    };
    let value = written.constant(context);
    read(value.map_err(|problem| problem.to_string())?, context)
}

/// A route's test gives the keys of that route alone, without following them.
fn run_route(
    routing: &Routing,
    case: &Section<'_>,
    settings: &InputSettings,
) -> Result<(), Failure> {
    let expectation = Expectation::of(case, &["keys"], &["name", "record"])?;
    let conventions = Conventions::alone(settings)?;
    with_value(case.at("record").yaml, &conventions, |record, context| {
        let stamp = Stamp::new(MESSAGE_ID, NOW);
        let record_keys = RecordKeys::default();
        let scope = Scope::new(record, context, &record_keys, &stamp);
        let given = match (keys_given(&routing.template, &scope), expectation) {
            (Err(problem), Expectation::Error) => {
                return check_error(&case.at("error"), &problem.to_string());
            }
            (Err(problem), _) => return Err(problem.to_string().into()),
            (Ok(given), Expectation::Error) => {
                return Err(format!("expected an error, got the keys {given:?}").into());
            }
            (Ok(given), _) => given,
        };
        let expected = case.at("keys").items();
        let expected: Vec<&str> = expected.iter().filter_map(|key| key.yaml.text()).collect();
        if given != expected {
            return Err(format!("keys: expected {expected:?}, got {given:?}").into());
        }
        Ok(())
    })
}

struct BuilderTest<'a> {
    compiled: &'a Arc<Compiled>,
    settings: &'a InputSettings,
}

impl BuilderTest<'_> {
    fn run(&self, case: &Section<'_>) -> Result<(), Failure> {
        let expectation = Expectation::of(case, &MESSAGE_KEYS, &["name", "record", "items"])?;
        let parts = self.encode(case.at("record").yaml)?;
        match (expectation, &parts[..]) {
            (Expectation::Items, _) => self.check_items(&case.at("items"), &parts),
            (_, [only]) => self.check(case, expectation, only),
            (Expectation::Skip, _) => parts
                .iter()
                .try_for_each(|part| self.check(case, expectation, part)),
            (Expectation::Error, _) => {
                let mut parts = parts.iter();
                match parts.find(|part| matches!(part, Encoded::Invalid(_))) {
                    Some(first) => self.check(case, expectation, first),
                    None => Err("expected an error, and no item has one".into()),
                }
            }
            (Expectation::Result, _) => {
                let count = parts.len();
                let advice = "list what each must give under `items`";
                Err(format!("the record has {count} items; {advice}").into())
            }
        }
    }

    fn encode(&self, record: &Yaml) -> Result<Vec<Encoded>, Failure> {
        let target = Target::Ready(Arc::clone(self.compiled));
        let mut encoder = RecordEncoder::new(target, self.settings, Lean::Point)?;
        encoder.fix_now(NOW);
        let conventions = Conventions::alone(self.settings)?;
        let json = with_value(record, &conventions, |value, _| match value {
            Value::Object(_) if encoder.is_grouped() => Ok(Value::List(&[value]).to_json()),
            _ => Ok(value.to_json()),
        })?;
        Ok(encoder.encode_text(json.as_bytes(), &Layout::Json, MESSAGE_ID))
    }

    fn check_items(&self, items: &Section<'_>, parts: &[Encoded]) -> Result<(), Failure> {
        let items = items.items();
        if items.len() != parts.len() {
            let mut text = format!("expected {} items, got {}", items.len(), parts.len());
            if let [Encoded::Invalid(letter)] = parts {
                text += &format!(": {}", letter.error);
            }
            return Err(text.into());
        }
        for (item, part) in items.iter().zip(parts) {
            let expectation = Expectation::of(item, &MESSAGE_KEYS, &[])?;
            let checked = self.check(item, expectation, part);
            checked.map_err(|failure| item.error(failure))?;
        }
        Ok(())
    }

    fn check(
        &self,
        case: &Section<'_>,
        expectation: Expectation,
        part: &Encoded,
    ) -> Result<(), Failure> {
        match (part, expectation) {
            (Encoded::Invalid(letter), Expectation::Error) => {
                check_error(&case.at("error"), &letter.error)
            }
            (Encoded::Invalid(letter), _) => Err(letter.error.clone().into()),
            (Encoded::Message(_), Expectation::Skip) => {
                Err("expected a skip, got a message".into())
            }
            (Encoded::Message(_), Expectation::Error) => {
                Err("expected an error, got a message".into())
            }
            (Encoded::Message(message), _) => self.check_message(case, message),
            (Encoded::Skipped(_), Expectation::Skip) => Ok(()),
            (Encoded::Skipped(_), _) => Err("the record was skipped".into()),
        }
    }

    fn check_message(&self, case: &Section<'_>, message: &Message) -> Result<(), Failure> {
        let mut differences = route_differences(case, message)?;
        if has(case, "fields") {
            differences.extend(self.field_differences(case.at("fields").yaml, message)?);
        }
        if differences.is_empty() {
            Ok(())
        } else {
            Err(differences.join("; ").into())
        }
    }

    fn field_differences(&self, fields: &Yaml, message: &Message) -> Result<Vec<String>, Failure> {
        let schema = &self.compiled.registered.schema;
        let (_frame, rest) = Frame::split(&message.body)?;
        let datum = self.compiled.frame.datum(schema, rest);
        // A test's `fields` are written as decoding prints them, whatever `input.bytes` says.
        let conventions = Conventions::alone(self.settings)?.for_decoded_values();
        with_value(fields, &conventions, |expected, context| {
            let actual = decode(schema, &datum, context).map_err(|problem| problem.to_string())?;
            let mut comparison = Comparison {
                schema,
                context,
                differences: Vec::new(),
            };
            comparison.compare(schema.root, "", expected, actual);
            Ok(comparison.differences)
        })
    }
}

/// `expected` is `true` for any error, or the words that the error must contain, or a list of them.
fn check_error(expected: &Section<'_>, actual: &str) -> Result<(), Failure> {
    for item in expected.items() {
        let matches = match item.yaml {
            Yaml::Bool(true) => true,
            words => words.text().is_some_and(|words| actual.contains(words)),
        };
        if !matches {
            return Err(format!("the error is another: {actual}").into());
        }
    }
    Ok(())
}

/// Compares the properties and the headers that the test names. Null expects one's absence.
fn route_differences(case: &Section<'_>, message: &Message) -> Result<Vec<String>, Failure> {
    let mut differences = Vec::new();
    let mut compare = |expected: Section<'_>, actual: Option<String>| {
        if expected.yaml.text() != actual.as_deref() {
            differences.push(format!(
                "{}: expected {}, got {:?}",
                expected.path,
                expected.yaml.describe(),
                actual.unwrap_or_default()
            ));
        }
    };
    let route = &message.route;
    for (key, actual) in [
        ("routing_key", Some(route.routing_key.clone())),
        ("message_id", Some(message.wire_id())),
        ("type", route.message_type.clone()),
        ("app_id", route.app_id.clone()),
    ] {
        if has(case, key) {
            compare(case.at(key), actual);
        }
    }
    for (name, expected) in case.at("headers").entries()? {
        compare(expected, message.headers().get(name).map(header_text));
    }
    Ok(differences)
}

fn header_text(header: &Header) -> String {
    match header.as_str() {
        Some(text) => text.to_owned(),
        None => serde_json::json!(header).to_string(),
    }
}

/// Compares a test's `fields` with the decoded message.
struct Comparison<'a> {
    schema: &'a Schema,
    context: Context<'a>,
    differences: Vec<String>,
}

impl<'a> Comparison<'a> {
    /// Of a record, only the fields that the test names are compared.
    fn compare(&mut self, ty: TypeId, path: &str, expected: Value<'a>, actual: Value<'a>) {
        let schema = self.schema;
        let only_branch = schema.only_branch(ty).map(|only| &schema[only]);
        match (only_branch, expected, actual) {
            (Some(Type::Record(record)), Value::Object(wanted), Value::Object(found))
                if found.len() == record.fields.len() =>
            {
                for &(key, wanted) in wanted {
                    let path = if path.is_empty() {
                        key.to_owned()
                    } else {
                        format!("{path}.{key}")
                    };
                    let Some(index) = record.index.exact(key) else {
                        self.differences
                            .push(format!("{path}: the schema has no such field"));
                        continue;
                    };
                    let (_name, found) = found[index];
                    self.compare(record.fields[index].ty, &path, wanted, found);
                }
            }
            (Some(Type::Array(item)), Value::List(wanted), Value::List(found))
                if wanted.len() == found.len() =>
            {
                for (index, (wanted, found)) in wanted.iter().zip(found).enumerate() {
                    self.compare(*item, &format!("{path}[{index}]"), *wanted, *found);
                }
            }
            _ if self.are_same(ty, expected, actual) => {}
            _ => self.differences.push(format!(
                "{path}: expected {}, got {}",
                expected.excerpt(),
                actual.excerpt()
            )),
        }
    }

    /// Values that encode to the same bytes are the same, so any spelling of a number or a time
    /// will do.
    fn are_same(&self, ty: TypeId, expected: Value<'a>, actual: Value<'a>) -> bool {
        if expected.to_json() == actual.to_json() {
            return true;
        }
        match (self.encode(ty, expected), self.encode(ty, actual)) {
            (Some(expected), Some(actual)) => expected == actual,
            _ => false,
        }
    }

    fn encode(&self, ty: TypeId, value: Value<'a>) -> Option<Vec<u8>> {
        let mut writer = Writer::new(self.schema, self.context, Vec::new());
        writer.write(ty, value).ok()?;
        Some(writer.out)
    }
}
