//! Runs the `tests:` that are written beside a builder.

use bumpalo::Bump;

use super::check::{CheckedBuilder, compile_all};
use super::finding::Finding;
use crate::avro::{Frame, Schema, Type, TypeId, Writer, decode};
use crate::config::{Section, Yaml};
use crate::model::message::{Header, Message};
use crate::pipeline::compiled::{Compiled, Scratch};
use crate::pipeline::{Encoded, Encoder};
use crate::support::message_id::MessageId;
use crate::template::{Node, Stamp, literal};
use crate::value::{Context, Conventions, InputSettings, Value};

/// What `@now` gives in a test: 2026-01-01T00:00:00Z.
const NOW: i64 = 1_767_225_600_000_000;
/// What `@message_id` gives in a test: 00000000-0000-4000-8000-000000000000.
const MESSAGE_ID: MessageId = MessageId([0, 0, 0, 0, 0, 0, 0x40, 0, 0x80, 0, 0, 0, 0, 0, 0, 0]);

/// Why a test failed.
type Failure = Box<dyn std::error::Error>;

impl Encoder {
    /// Runs every builder's `tests:`, offline, with the clock and the ids pinned.
    pub async fn test(&self) -> Vec<Finding> {
        let Encoder(resolver) = self;
        let mut findings = Vec::new();
        for CheckedBuilder { builder, compiled } in compile_all(resolver).await {
            let tests = Section {
                yaml: &builder.tests,
                path: "tests".into(),
            };
            let cases = tests.items();
            if cases.is_empty() {
                continue;
            }
            let compiled = match compiled {
                Ok(compiled) => compiled,
                Err(finding) => {
                    findings.push(finding);
                    continue;
                }
            };
            for case in cases {
                let name = case.at("name").yaml.text().unwrap_or(&case.path);
                let result = run(&compiled, &case, &resolver.config.input);
                findings.push(Finding::new(format!("{}: {name}", builder.place), result));
            }
        }
        findings
    }
}

/// What a test expects its record to give.
#[derive(Clone, Copy, PartialEq)]
enum Expectation {
    Message,
    Skip,
    Error,
}

impl Expectation {
    /// Checks a test's keys. They are read from the YAML as it is, because a null counts here:
    /// `record: null` is a record.
    fn of(case: &Section<'_>) -> Result<Expectation, Failure> {
        case.check_keys(&[
            "name",
            "record",
            "fields",
            "routing_key",
            "headers",
            "skip",
            "error",
        ])?;
        let mut stated = Vec::new();
        if has(case, "fields") || has(case, "routing_key") || has(case, "headers") {
            stated.push(Expectation::Message);
        }
        if case.at("skip").flag()? == Some(true) {
            stated.push(Expectation::Skip);
        }
        if has(case, "error") {
            stated.push(Expectation::Error);
        }
        match stated[..] {
            [only] if has(case, "record") => Ok(only),
            _ => {
                let rule = "a test has a `record`, and one of `fields`, `skip: true` and `error`";
                Err(case.error(rule).into())
            }
        }
    }
}

fn has(case: &Section<'_>, key: &str) -> bool {
    case.yaml.get(key).is_some()
}

fn run(compiled: &Compiled, case: &Section<'_>, settings: &InputSettings) -> Result<(), Failure> {
    let expectation = Expectation::of(case)?;
    let written_record = literal(case.at("record").yaml);
    let written_fields = literal(case.at("fields").yaml);
    let arena = Bump::new();
    let conventions = Conventions::alone(settings)?;
    let context = Context {
        arena: &arena,
        conventions: &conventions,
    };
    let value_of = |node| Node::constant(node, context).map_err(|problem| problem.to_string());

    let stamp = Stamp::new(MESSAGE_ID, NOW);
    let encoded = compiled
        .encode_value(
            value_of(&written_record)?,
            context,
            &stamp,
            &Scratch::default(),
        )
        .map_err(|problem| problem.to_string());
    let message = match (encoded, expectation) {
        (Err(text), Expectation::Error) => return check_error(&case.at("error"), &text),
        (Err(text), _) => return Err(text.into()),
        (Ok(Encoded::Message(message)), Expectation::Message) => message,
        (Ok(Encoded::Message(_)), Expectation::Skip) => {
            return Err("expected a skip, got a message".into());
        }
        (Ok(Encoded::Message(_)), Expectation::Error) => {
            return Err("expected an error, got a message".into());
        }
        (Ok(_), Expectation::Skip) => return Ok(()),
        (Ok(_), _) => return Err("the record was skipped".into()),
    };

    let mut differences = route_differences(case, &message)?;
    if has(case, "fields") {
        let schema = &compiled.registered.schema;
        let (_frame, rest) = Frame::split(&message.body)?;
        let datum = compiled.frame.datum(schema, rest);
        // A test's `fields` are written as decoding prints them, whatever `input.bytes` says.
        let conventions = conventions.for_decoded_values();
        let context = Context {
            conventions: &conventions,
            ..context
        };
        let actual = decode(schema, &datum, context).map_err(|problem| problem.to_string())?;
        let mut comparison = Comparison {
            schema,
            context,
            differences: Vec::new(),
        };
        comparison.compare(schema.root, "", value_of(&written_fields)?, actual);
        differences.extend(comparison.differences);
    }
    if differences.is_empty() {
        Ok(())
    } else {
        Err(differences.join("; ").into())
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

/// Compares the routing key and the headers that the test names. Null expects a header's absence.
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
    if has(case, "routing_key") {
        compare(
            case.at("routing_key"),
            Some(message.route.routing_key.clone()),
        );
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
