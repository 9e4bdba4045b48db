//! Writes a first pipeline, sample record and test for a schema.

mod schema_files;

use std::path::{Path, PathBuf};

use super::sample::sample;
use crate::avro::{Field, Schema, Type};
use crate::error::{Result, error};
use crate::registry::{Directory, Registered};

/// The files that get one schema going. Its template reads each field from the record's key of the
/// same name.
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
    /// Makes a starter for the schema in a file, as version 1 of `subject`. With no `subject`, the
    /// file's name is used. A type that the file lacks is looked for in the files beside it.
    pub fn from_file(path: &Path, subject: Option<&str>) -> Result<Starter> {
        let starters = Starter::from_files(&[path.to_owned()], subject, None)?;
        match <[Starter; 1]>::try_from(starters) {
            Ok([starter]) => Ok(starter),
            Err(_) => Err(error!(Schema, "{} holds several schemas", path.display())),
        }
    }

    /// Makes a starter for each schema in these files and folders that no other of them uses. A
    /// type that a file lacks is looked for in the others and in those beside them, and becomes a
    /// subject of its own that the file refers to.
    ///
    /// A `subject` may be given if there is only one such schema. If `schemas_dir` has another
    /// schema under the subject of a type that is referred to, that type gets the next version.
    pub fn from_files(
        paths: &[PathBuf],
        subject: Option<&str>,
        schemas_dir: Option<&Path>,
    ) -> Result<Vec<Starter>> {
        let directory = schemas_dir.map(Directory::new);
        let mut starters = Vec::new();
        for root in schema_files::roots(paths, subject, directory.as_ref())? {
            let subject = root.bundle.entry.subject.clone().unwrap_or_default();
            let registered =
                Registered::parse(root.bundle).map_err(|cause| cause.at(&root.place))?;
            starters.push(Starter::new(&subject, &registered)?);
        }
        Ok(starters)
    }

    pub(super) fn new(subject: &str, registered: &Registered) -> Result<Starter> {
        let Some(sample) = sample(&registered.schema)? else {
            return Err(error!(
                Schema,
                "no value of a usual size fits the schema of {subject}"
            ));
        };
        let key = schema_key(subject);
        Ok(Starter {
            subject: subject.to_owned(),
            version: registered.version(),
            pipeline: pipeline_text(&key, registered, &sample),
            sample: sample + "\n",
            schema_files: files_of(subject, registered),
            key,
        })
    }
}

/// Joins the words of a subject, so that `Lab.order-value` gives `lab_order_value`.
fn schema_key(subject: &str) -> String {
    let words: Vec<&str> = subject
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        "messages".into()
    } else {
        words.join("_").to_ascii_lowercase()
    }
}

fn pipeline_text(key: &str, registered: &Registered, sample: &str) -> String {
    let key = yaml_key(key);
    let version = registered.version();
    let fields = fields_text(&registered.schema);
    format!(
        "\
# Each of the schema's fields, and the record's key that it comes from.
# Change the right-hand sides to fit your records.
{key}:
  avro_schema_version_{version}:
    fields:{fields}
    tests:
      - name: the sample record
        record: {sample}
        fields: {sample}
"
    )
}

/// What follows `fields:`. It is a line for each field, or else the whole record as it is.
fn fields_text(schema: &Schema) -> String {
    let fields = match &schema[schema.root] {
        Type::Record(record) => &record.fields[..],
        _ => &[],
    };
    if fields.is_empty() || !fields.iter().all(can_be_named) {
        return r#" "{{this}}""#.to_owned();
    }
    let mut text = String::new();
    for field in fields {
        let template = ["{{", &template_path(&field.name), "}}"].concat();
        text += &format!("\n      {}: \"{template}\"", yaml_key(&field.name));
    }
    text
}

fn files_of(subject: &str, registered: &Registered) -> Vec<(PathBuf, String)> {
    let directory = Directory::new(Path::new(""));
    let mut files = Vec::new();
    for referenced in &registered.bundle.referenced {
        let reference = &referenced.reference;
        files.extend(directory.files(&reference.subject, reference.version, &referenced.entry));
    }
    files.extend(directory.files(subject, registered.version(), &registered.bundle.entry));
    files
        .into_iter()
        .map(|file| (file.path, file.text))
        .collect()
}

/// Quotes a name that YAML might read as something other than text.
fn yaml_key(name: &str) -> String {
    let is_keyword = matches!(
        name.to_ascii_lowercase().as_str(),
        "null" | "true" | "false"
    );
    if is_keyword
        || name.starts_with(|c: char| c.is_ascii_digit())
        || name.contains([' ', '.', '-'])
    {
        format!("\"{name}\"")
    } else {
        name.to_owned()
    }
}

/// Puts brackets around a name that Handlebars would not read as one key.
fn template_path(name: &str) -> String {
    let is_plain =
        name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !name.contains([' ', '.']);
    // Handlebars cannot parse `{{elsewhere}}`.
    if is_plain && !name.starts_with("else") {
        name.to_owned()
    } else {
        format!("[{name}]")
    }
}

/// Whether a template can name the field with no escapes. Handlebars has no way to name a key
/// `this`.
fn can_be_named(field: &Field) -> bool {
    let name = field.name.as_str();
    !name.is_empty()
        && name != "this"
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-. ".contains(c))
}
