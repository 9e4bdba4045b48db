//! Runs the `tests:` that are written beside a builder.

use bumpalo::Bump;

use crate::avro::{Frame, Schema, Type, TypeId, Writer, decode};
use crate::config::{Section, Yaml};
use crate::model::message::{Header, Message};
use crate::pipeline::compiled::{Compiled, Scratch};
use crate::pipeline::{Encoded, Encoder};
use crate::support::message_id::MessageId;
use crate::template::{Node, Stamp, literal};
use crate::tools::finding::Finding;
use crate::value::{Context, Conventions, InputSettings, Value};

/// What `@now` gives in a test: 2026-01-01T00:00:00Z.
const NOW: i64 = 1_767_225_600_000_000;
/// What `@message_id` gives in a test: 00000000-0000-4000-8000-000000000000.
const MESSAGE_ID: MessageId = MessageId([0, 0, 0, 0, 0, 0, 0x40, 0, 0x80, 0, 0, 0, 0, 0, 0, 0]);

impl Encoder {
    /// Runs every builder's `tests:`, offline, with the clock and the ids pinned.
    pub async fn test(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (builder, compiled) in self.0.compile_all().await {
            let cases = Section {
                yaml: &builder.tests,
                path: "tests".into(),
            }
            .items();
            match compiled {
                Ok(compiled) => findings.extend(cases.into_iter().map(|case| {
                    let name = case.at("name").yaml.text().unwrap_or(&case.path).to_owned();
                    Finding::new(
                        format!("{}: {name}", builder.place),
                        run(&compiled, case, &self.0.config.input),
                    )
                })),
                Err(finding) if !cases.is_empty() => findings.push(finding),
                Err(_) => {}
            }
        }
        findings
    }
}

fn run(
    compiled: &Compiled,
    case: Section<'_>,
    settings: &InputSettings,
) -> Result<(), Box<dyn std::error::Error>> {
    let case = case.with_keys(&[
        "name",
        "record",
        "fields",
        "routing_key",
        "headers",
        "skip",
        "error",
    ])?;
    let has = |key| case.yaml.get(key).is_some();
    let expects_skip = case.at("skip").flag()? == Some(true);
    let expectations = [
        has("fields") || has("routing_key") || has("headers"),
        expects_skip,
        has("error"),
    ];
    if !has("record") || expectations.iter().filter(|given| **given).count() != 1 {
        return Err(case
            .error("a test has a `record`, and one of `fields`, `skip: true` and `error`")
            .into());
    }
    let (record, fields) = (
        literal(case.at("record").yaml),
        literal(case.at("fields").yaml),
    );
    let (arena, conventions) = (Bump::new(), Conventions::alone(settings)?);
    let (context, stamp) = (
        Context {
            arena: &arena,
            conventions: &conventions,
        },
        Stamp::new(MESSAGE_ID, NOW),
    );
    let value = |node| Node::constant(node, context).map_err(|problem| problem.to_string());

    let result = compiled
        .encode_value(value(&record)?, context, &stamp, &Scratch::default())
        .map_err(|problem| problem.to_string());
    let words = case.at("error").items();
    let is_expected = |text: &str| {
        words.iter().all(|words| {
            *words.yaml == Yaml::Bool(true)
                || words.yaml.text().is_some_and(|words| text.contains(words))
        })
    };
    let message = match result {
        Err(text) if has("error") && is_expected(&text) => return Ok(()),
        Err(text) if has("error") => return Err(format!("the error is another: {text}").into()),
        Err(text) => return Err(text.into()),
        Ok(Encoded::Message(message)) if !expects_skip && !has("error") => message,
        Ok(Encoded::Message(_)) => {
            return Err(format!(
                "expected {}, got a message",
                if expects_skip { "a skip" } else { "an error" }
            )
            .into());
        }
        Ok(_) if expects_skip => return Ok(()),
        Ok(_) => return Err("the record was skipped".into()),
    };
    let mut differences = route_differences(&case, &message)?;
    if has("fields") {
        let schema = &compiled.registered.schema;
        let datum = compiled.frame.datum(schema, Frame::split(&message.body)?.1);
        // A test's `fields` are written as decoding prints them, whatever `input.bytes` says of its record.
        let conventions = conventions.for_decoded_values();
        let context = Context {
            conventions: &conventions,
            ..context
        };
        let actual = decode(schema, &datum, context).map_err(|problem| problem.to_string())?;
        compare(
            schema,
            schema.root,
            "",
            value(&fields)?,
            actual,
            context,
            &mut differences,
        );
    }
    if differences.is_empty() {
        Ok(())
    } else {
        Err(differences.join("; ").into())
    }
}

fn route_differences(case: &Section<'_>, message: &Message) -> crate::Result<Vec<String>> {
    let shown = |header: &Header| {
        header
            .as_str()
            .map_or_else(|| serde_json::json!(header).to_string(), str::to_owned)
    };
    let routing_key = case.yaml.get("routing_key").map(|_| {
        (
            case.at("routing_key"),
            Some(message.route.routing_key.clone()),
        )
    });
    let headers = case
        .at("headers")
        .entries()?
        .into_iter()
        .map(|(name, expected)| (expected, message.headers().get(name).map(shown)));
    let differing = routing_key
        .into_iter()
        .chain(headers)
        .filter(|(expected, actual)| expected.yaml.text() != actual.as_deref());
    Ok(differing
        .map(|(expected, actual)| {
            format!(
                "{}: expected {}, got {:?}",
                expected.path,
                expected.yaml.describe(),
                actual.unwrap_or_default()
            )
        })
        .collect())
}

/// Of a record, only the fields that the test names are compared. Values are compared as they
/// encode, so any spelling of the same number or time will do.
fn compare<'a>(
    schema: &'a Schema,
    ty: TypeId,
    path: &str,
    expected: Value<'a>,
    actual: Value<'a>,
    context: Context<'a>,
    differences: &mut Vec<String>,
) {
    match (
        schema.only_branch(ty).map(|only| &schema[only]),
        expected,
        actual,
    ) {
        (Some(Type::Record(record)), Value::Object(wanted), Value::Object(found))
            if found.len() == record.fields.len() =>
        {
            for (key, wanted) in wanted {
                let path = if path.is_empty() {
                    (*key).to_owned()
                } else {
                    format!("{path}.{key}")
                };
                match record.index.exact(key) {
                    Some(at) => compare(
                        schema,
                        record.fields[at].ty,
                        &path,
                        *wanted,
                        found[at].1,
                        context,
                        differences,
                    ),
                    None => differences.push(format!("{path}: the schema has no such field")),
                }
            }
        }
        (Some(Type::Array(inner)), Value::List(wanted), Value::List(found))
            if wanted.len() == found.len() =>
        {
            for (index, (wanted, found)) in wanted.iter().zip(found).enumerate() {
                compare(
                    schema,
                    *inner,
                    &format!("{path}[{index}]"),
                    *wanted,
                    *found,
                    context,
                    differences,
                );
            }
        }
        _ => {
            let bytes = |value| {
                let mut writer = Writer::new(schema, context, Vec::new());
                writer.write(ty, value).ok().map(|()| writer.out)
            };
            if expected.to_json() != actual.to_json()
                && bytes(expected).is_none_or(|wanted| Some(wanted) != bytes(actual))
            {
                differences.push(format!(
                    "{path}: expected {}, got {}",
                    expected.excerpt(),
                    actual.excerpt()
                ));
            }
        }
    }
}
