//! Runs records through a project's encoder and decoder in this process.

use std::io::{Cursor, Read};

use avropub::model::Message;
use avropub::{Config, Decoder, Encoded, Encoder, Input};
use serde_json::{Value, json};

use crate::support::{Project, block_on};

pub const THROUGH: &str = r#"fields: "{{this}}""#;
/// A type that shows what kind of value a template gave.
pub const ANY: &str = r#"["null", "boolean", "long", "double", "string",
    {"type": "array", "items": ["null", "long", "string"]}]"#;
pub const TIMESTAMP: &str = r#"{"type": "long", "logicalType": "timestamp-millis"}"#;
pub const DATE: &str = r#"{"type": "int", "logicalType": "date"}"#;

/// A record schema with these names and types for its fields. A type that is one word needs no
/// quotes. Any other is JSON, and may be followed by `, "default": ...`.
pub fn record(name: &str, fields: &[(&str, &str)]) -> String {
    let field = |(name, ty): &(&str, &str)| {
        if ty.starts_with(char::is_alphabetic) {
            format!(r#"{{"name": "{name}", "type": "{ty}"}}"#)
        } else {
            format!(r#"{{"name": "{name}", "type": {ty}}}"#)
        }
    };
    let fields: Vec<_> = fields.iter().map(field).collect();
    format!(
        r#"{{"type": "record", "name": "{name}", "fields": [{}]}}"#,
        fields.join(", ")
    )
}

/// A project, and the schema key that its records are encoded with.
pub struct Rig {
    pub project: Project,
    pub key: &'static str,
}

/// A pipe that delivers one byte at a time.
struct Trickle {
    bytes: Cursor<Vec<u8>>,
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.bytes.by_ref().take(1).read(buffer)
    }
}

pub fn file(bytes: impl AsRef<[u8]>) -> Input {
    Input::bytes("in", bytes.as_ref().to_vec())
}

pub fn pipe(bytes: impl AsRef<[u8]>) -> Input {
    let bytes = Cursor::new(bytes.as_ref().to_vec());
    Input::reader("in", Trickle { bytes })
}

impl Rig {
    pub fn new(schema: &str, builder: &str) -> Rig {
        Rig {
            project: Project::custom(schema, builder),
            key: "k",
        }
    }

    /// Passes records with these fields through.
    pub fn through(fields: &[(&str, &str)]) -> Rig {
        Rig::new(&record("R", fields), THROUGH)
    }

    /// A record whose one field `v` has this type, and this YAML for its template.
    pub fn field(ty: &str, template: &str) -> Rig {
        Rig::new(
            &record("R", &[("v", ty)]),
            &format!("fields:\n  v: {template}"),
        )
    }

    pub fn set(self, path: &str, yaml: &str) -> Rig {
        self.project.configure(path, yaml);
        self
    }

    pub fn config(&self) -> Config {
        self.project.config()
    }

    /// What each record gave, and the error that stopped the run.
    pub fn encode(&self, input: Input) -> (Vec<Encoded>, Option<String>) {
        let mut records = Vec::new();
        let read_all = || -> avropub::Result<()> {
            let encoder = Encoder::open(self.config())?;
            for batch in block_on(encoder.read(self.key, vec![input]))? {
                records.extend(batch?.records);
            }
            Ok(())
        };
        let stop = read_all().err().map(|cause| cause.to_string());
        (records, stop)
    }

    /// The message of each record. It panics if one gives none.
    #[track_caller]
    pub fn messages(&self, text: impl AsRef<[u8]>) -> Vec<Message> {
        let (records, stop) = self.encode(file(text));
        assert_eq!(stop, None);
        let message = |record| match record {
            Encoded::Message(message) => message,
            Encoded::Invalid(letter) => panic!("{letter}, in {:?}", letter.record()),
            Encoded::Skipped(skip) => panic!("{}", skip.reason()),
        };
        records.into_iter().map(message).collect()
    }

    /// For each record its decoded JSON, `skip` or `dead: why`, and at the end any `stop: why`.
    pub fn outcomes(&self, input: Input) -> Vec<String> {
        let (records, stop) = self.encode(input);
        let mut decoder = Decoder::open(&self.config()).unwrap();
        let show = |record| match record {
            Encoded::Message(message) => {
                block_on(decoder.decode(message.headers(), message.body()))
                    .unwrap()
                    .json
            }
            Encoded::Invalid(letter) => format!("dead: {letter}"),
            Encoded::Skipped(_) => "skip".to_owned(),
        };
        let mut outcomes: Vec<String> = records.into_iter().map(show).collect();
        if let Some(why) = stop {
            outcomes.push(format!("stop: {why}"));
        }
        outcomes
    }

    /// Asserts the outcomes of the text, both as a file and as a slow pipe.
    #[track_caller]
    pub fn gives(&self, text: impl AsRef<[u8]>, expected: &[&str]) -> &Rig {
        self.reads(file(&text), expected);
        self.reads(pipe(&text), expected)
    }

    /// An expected `dead: ` or `stop: ` needs only some words of the reason. A record's only field
    /// `v` stands for the record.
    #[track_caller]
    pub fn reads(&self, input: Input, expected: &[&str]) -> &Rig {
        let kind = if input.size().is_some() {
            "file"
        } else {
            "pipe"
        };
        let found = self.outcomes(input);
        let fits = |(found, expected): (&String, &&str)| is_expected(found, expected);
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(fits),
            "from a {kind}, expected {expected:#?}\nbut got {:.3000}\nwith {:.600}",
            format!("{found:#?}"),
            self.project.read("config/pipelines/p.yml")
        );
        self
    }
}

fn is_expected(outcome: &str, expected: &str) -> bool {
    for label in ["dead: ", "stop: "] {
        if let Some(words) = expected.strip_prefix(label) {
            return outcome.starts_with(label) && outcome.contains(words);
        }
    }
    outcome == expected || outcome == format!(r#"{{"v":{expected}}}"#)
}

/// Asserts what each template string gives for one record.
#[track_caller]
pub fn templates_give(ty: &str, record: &str, cases: &[(&str, &str)]) {
    for (template, expected) in cases {
        Rig::field(ty, &json!(template).to_string()).reads(file(record), &[expected]);
    }
}

pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| panic!("not JSON: {json}"))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The body of a message, less its Confluent frame.
pub fn datum(message: &Message) -> &[u8] {
    &message.body()[5..]
}
