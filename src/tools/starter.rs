//! Writes a first pipeline, sample record and test for a schema.

use std::path::{Path, PathBuf};

use bumpalo::Bump;

use crate::avro::{BinaryKind, Field, Schema, Type, TypeId, Writer, decode, write_long};
use crate::error::{Result, error};
use crate::limits;
use crate::registry::{Bundle, Directory, Entry, Registered};
use crate::support::files::read_text;
use crate::value::{Context, Conventions, InputSettings, Value};

/// The files that get one schema going, with a template that reads each field from a key of its name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Starter {
    /// A schema key for it, made from the subject.
    pub key: String,
    /// Its subject.
    pub subject: String,
    /// Its version.
    pub version: u32,
    /// The text of its pipeline file.
    pub pipeline: String,
    /// A record that the pipeline takes, as a line of JSON.
    pub sample: String,
    /// The schema and all that it refers to, each with its path in a schemas directory.
    pub schema_files: Vec<(PathBuf, String)>,
}

impl Starter {
    /// For a schema in a file, as version 1 of `subject`, or else of a subject named after the file.
    pub fn from_file(path: &Path, subject: Option<&str>) -> Result<Starter> {
        let schema = read_text(path, limits::SCHEMA_BYTES)
            .map_err(|cause| error!(Schema, "cannot read {}: {cause}", path.display()))?;
        let entry = Entry {
            version: Some(1),
            schema,
            ..Entry::default()
        };
        let registered = Registered::parse(Bundle {
            entry,
            referenced: Vec::new(),
        })
        .map_err(|cause| cause.at(path.display()))?;
        let stem = path
            .file_stem()
            .and_then(|stem| stem.to_str())
            .filter(|stem| stem.parse::<u32>().is_err());
        Starter::new(
            subject
                .or(stem)
                .unwrap_or(registered.schema[registered.schema.root].name()),
            &registered,
        )
    }

    pub(super) fn new(subject: &str, registered: &Registered) -> Result<Starter> {
        let (schema, version) = (&registered.schema, registered.version());
        let words: Vec<&str> = subject
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let key = if words.is_empty() {
            "messages".into()
        } else {
            words.join("_").to_ascii_lowercase()
        };
        let sample = sample(schema)?.ok_or_else(|| {
            error!(
                Schema,
                "no value of a usual size fits the schema of {subject}"
            )
        })?;
        let fields = match &schema[schema.root] {
            Type::Record(record)
                if !record.fields.is_empty() && record.fields.iter().all(can_be_named) =>
            {
                record
                    .fields
                    .iter()
                    .map(|field| {
                        format!(
                            "\n      {}: \"{{{{{}}}}}\"",
                            yaml_key(&field.name),
                            template_path(&field.name)
                        )
                    })
                    .collect()
            }
            _ => String::from(" \"{{this}}\""),
        };
        let pipeline = format!(
            "# Each of the schema's fields, and the record's key that it comes from. Change the right-hand sides to fit your records.\n\
             {}:\n  avro_schema_version_{version}:\n    fields:{fields}\n    tests:\n      - name: the sample record\n        record: {sample}\n        fields: {sample}\n",
            yaml_key(&key)
        );
        let (directory, Bundle { entry, referenced }) =
            (Directory::new(Path::new("")), &registered.bundle);
        let all = referenced
            .iter()
            .map(|(reference, entry)| (reference.subject.as_str(), reference.version, entry))
            .chain([(subject, version, entry)]);
        let schema_files = all
            .flat_map(|(subject, version, entry)| directory.files(subject, version, entry))
            .collect();
        Ok(Starter {
            key,
            subject: subject.to_owned(),
            version,
            pipeline,
            sample: sample + "\n",
            schema_files,
        })
    }
}

fn yaml_key(name: &str) -> String {
    let is_special = ["null", "true", "false"]
        .iter()
        .any(|word| name.eq_ignore_ascii_case(word))
        || name.starts_with(|c: char| c.is_ascii_digit())
        || name.contains([' ', '.', '-']);
    if is_special {
        format!("\"{name}\"")
    } else {
        name.to_owned()
    }
}

fn template_path(name: &str) -> String {
    let is_plain =
        name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !name.contains([' ', '.']);
    if is_plain && !name.starts_with("else") {
        name.to_owned()
    } else {
        format!("[{name}]")
    }
}

/// Whether a template can name the field with no escapes. Handlebars has no way to name a key `this`.
fn can_be_named(field: &Field) -> bool {
    let name = field.name.as_str();
    !name.is_empty()
        && name != "this"
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-. ".contains(c))
}

/// A record with one of everything, short of going round a recursive type. It is encoded and then
/// decoded, so that it has a tag wherever it needs one.
fn sample(schema: &Schema) -> Result<Option<String>> {
    let (arena, conventions) = (Bump::new(), Conventions::alone(&InputSettings::default())?);
    let context = Context {
        arena: &arena,
        conventions: &conventions,
    };
    let mut writer = Writer::new(schema, context, Vec::new());
    let written = write_sample(&mut writer, schema.root, &mut Vec::new());
    Ok(written
        .and_then(|()| decode(schema, &writer.out, context).ok())
        .map(Value::to_json))
}

/// `open` are the records around the value.
fn write_sample(writer: &mut Writer<'_>, id: TypeId, open: &mut Vec<TypeId>) -> Option<()> {
    /// The first that a type takes is its sample.
    const SCALARS: [&str; 10] = [
        "text",
        "1.5",
        "2026-01-01T12:00:00Z",
        "2026-01-01T12:00:00",
        "2026-01-01",
        "12:00:00",
        "00000000-0000-4000-8000-000000000001",
        "1",
        "0",
        "{}",
    ];
    let (schema, start) = (writer.schema, writer.out.len());
    match &schema[id] {
        _ if start > limits::CONFIG_BYTES / 16
            || open.len() > limits::CONFIG_DEPTH / 4
            || open.contains(&id) =>
        {
            return None;
        }
        Type::Null => {}
        Type::Binary(Some(fixed), BinaryKind::InvalidDecimal) => {
            writer.out.resize(start + fixed.size, 0)
        }
        Type::Binary(None, BinaryKind::InvalidDecimal) => writer.out.extend_from_slice(b"\x02\x00"),
        Type::Enum(symbols) => writer.out.push(symbols.symbols.first().map(|_| 0)?),
        ty @ (Type::Array(inner) | Type::Map(inner)) => {
            writer.out.extend_from_slice(if matches!(ty, Type::Map(_)) {
                b"\x02\x06key"
            } else {
                b"\x02"
            });
            if write_sample(writer, *inner, open).is_none() {
                writer.out.truncate(start);
            }
            writer.out.push(0);
        }
        Type::Record(record) => {
            open.push(id);
            let written = record
                .fields
                .iter()
                .try_for_each(|field| write_sample(writer, field.ty, open));
            open.pop();
            written?;
        }
        Type::Union(branches) => {
            // Null comes last, or first once records are well inside each other.
            let mut order: Vec<usize> = (0..branches.len()).collect();
            order.sort_by_key(|position| {
                matches!(schema[branches[*position]], Type::Null) == (open.len() < 4)
            });
            order.into_iter().find_map(|position| {
                writer.out.truncate(start);
                write_long(&mut writer.out, position as i64);
                write_sample(writer, branches[position], open)
            })?;
        }
        ty => {
            let size = if let Type::Binary(Some(fixed), _) = ty {
                fixed.size
            } else {
                0
            };
            let filler = &*writer.context.arena.alloc_str(&"x".repeat(size));
            [filler]
                .into_iter()
                .filter(|_| size > 0)
                .chain(SCALARS)
                .find(|text| writer.write(id, Value::Cell(text)).is_ok())?;
        }
    }
    Some(())
}
