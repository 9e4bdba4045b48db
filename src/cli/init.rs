//! `init`: starts a project from the shipped files or from the user's own schema.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use avropub::tools::Starter;
use avropub::{Config, SchemaTools};
use serde_json::json;

use super::exit::{Ended, Exit, Failure};
use super::global::{DEFAULT_CONFIG, Global};
use super::terminal;

/// A file of the repository that a new project gets, under the same path.
struct ShippedFile {
    path: &'static str,
    text: &'static str,
}

macro_rules! shipped {
    ($($path:literal),+ $(,)?) => {
        [$(ShippedFile { path: $path, text: include_str!(concat!("../../", $path)) }),+]
    };
}

const SHIPPED: [ShippedFile; 8] = shipped![
    "config/avropub.yml",
    "config/rabbitmq.yml",
    "config/pipelines/volumes.yml",
    "config/pipelines/pacbio.yml",
    "schemas/create-aliquot-in-mlwh/1.avsc",
    "schemas/create-aliquot-in-mlwh/2.avsc",
    "examples/aliquots.jsonl",
    "examples/pacbio-aliquots.jsonl",
];

#[derive(clap::Args)]
pub struct Options {
    /// The project's directory, which by default is the current one. After --schema, a file here is
    /// one more schema
    #[arg(value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Start from your own schemas: .avsc files, or a folder of them. A type that one file lacks is
    /// found in the others, or in those beside it
    #[arg(long, value_name = "PATH")]
    schema: Vec<PathBuf>,
    /// Start from the latest version of this subject in the registry. With --schema, this is the
    /// subject to give your schema
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
}

impl Options {
    /// Moves the files that a pattern such as `--schema *.avsc` gives to the schemas, and returns
    /// the project's directory.
    fn take_dir(&mut self) -> Result<PathBuf, Failure> {
        if !self.schema.is_empty() {
            let is_schema = |path: &mut PathBuf| {
                path.is_file() || path.extension().is_some_and(|ending| ending == "avsc")
            };
            self.schema.extend(self.paths.extract_if(.., is_schema));
        }
        match &self.paths[..] {
            [] => Ok(PathBuf::from(".")),
            [dir] => Ok(dir.clone()),
            [..] => Err(Failure::Other(
                "a project has one directory; give each folder of schemas its own --schema".into(),
            )),
        }
    }
}

pub async fn run(global: &Global, mut options: Options) -> Ended {
    let dir = &options.take_dir()?;
    let next_command = if !options.schema.is_empty() {
        let config = existing_config(global, dir)?;
        let schemas_dir = schemas_dir(dir, config.as_ref());
        let subject = options.subject.as_deref();
        let starters = Starter::from_files(&options.schema, subject, Some(&schemas_dir))?;
        write_starters(dir, config.as_ref(), &starters)?
    } else if let Some(subject) = &options.subject {
        let config = existing_config(global, dir)?;
        let starter = fetch_starter(config.as_ref(), subject).await?;
        write_starters(dir, config.as_ref(), &[starter])?
    } else {
        write_shipped(dir)?
    };

    let gitignore = dir.join(".gitignore");
    if !gitignore.exists() {
        create(&gitignore, ".avropub/\n")?;
    }
    if dir == Path::new(".") {
        terminal::print(format_args!("\nNext: {next_command}"))?;
    } else {
        let dir = quote_for_shell(&dir.display().to_string());
        terminal::print(format_args!("\nNext: cd {dir} && {next_command}"))?;
    }
    Ok(Exit::Fine)
}

/// The config that `--config` names, or else the project's own if it has one.
fn existing_config(global: &Global, dir: &Path) -> avropub::Result<Option<Config>> {
    if global.config.is_some() {
        return global.config().map(Some);
    }
    let path = dir.join(DEFAULT_CONFIG);
    if !path.exists() {
        return Ok(None);
    }
    Config::load_env(path, global.env.as_deref()).map(Some)
}

async fn fetch_starter(config: Option<&Config>, subject: &str) -> avropub::Result<Starter> {
    let tools = match config {
        Some(config) => SchemaTools::open(config)?,
        None => SchemaTools::open(&registry_only_config()?)?,
    };
    tools.starter(subject).await
}

/// With no config yet, only the variable can name a registry.
fn registry_only_config() -> avropub::Result<Config> {
    let registry_url = std::env::var("SCHEMA_REGISTRY_URL").ok();
    Config::from_value(&json!({
        "enabled": false,
        "amqp": {"schemas": {"registry_url": registry_url, "directory": "schemas"}},
    }))
}

/// Returns the command to run next.
fn write_shipped(dir: &Path) -> Result<String, Failure> {
    for file in SHIPPED {
        create(&dir.join(file.path), file.text)?;
    }
    Ok("avropub publish-volumes examples/aliquots.jsonl".to_owned())
}

fn schemas_dir(dir: &Path, config: Option<&Config>) -> PathBuf {
    match config {
        Some(config) => config.schemas_dir().to_owned(),
        None => dir.join("schemas"),
    }
}

/// Returns the command to run next. `config` is the one that the project already has, if any.
fn write_starters(
    dir: &Path,
    config: Option<&Config>,
    starters: &[Starter],
) -> Result<String, Failure> {
    let schemas_dir = schemas_dir(dir, config);
    let pipelines_dir = match config.and_then(Config::pipelines_dir) {
        Some(path) => path.to_owned(),
        None => dir.join("config/pipelines"),
    };
    let mut written = HashSet::new();
    let mut entries = ConfigEntries::default();
    for starter in starters {
        let key = &starter.key;
        for (path, text) in &starter.schema_files {
            if written.insert(path) {
                create(&schemas_dir.join(path), text)?;
            }
        }
        create(&pipelines_dir.join(format!("{key}.yml")), &starter.pipeline)?;
        create(&dir.join(format!("examples/{key}.jsonl")), &starter.sample)?;
        if !config.is_some_and(|config| has_key(config, key)) {
            entries.add(starter);
        }
    }
    match config {
        None => create(&dir.join(DEFAULT_CONFIG), &entries.whole_config())?,
        Some(_) if entries.subjects.is_empty() => {}
        Some(_) => terminal::print(entries.instructions())?,
    }
    let key = starters.first().map_or("KEY", |starter| &starter.key);
    Ok(format!("avropub publish {key} examples/{key}.jsonl"))
}

fn has_key(config: &Config, key: &str) -> bool {
    config.schema_keys().any(|(name, ..)| name == key)
}

/// The lines of YAML that a config needs for some starters.
#[derive(Default)]
struct ConfigEntries {
    subjects: Vec<String>,
    queues: Vec<String>,
}

impl ConfigEntries {
    fn add(&mut self, starter: &Starter) {
        // A JSON string is valid YAML whatever it holds.
        let key = json!(starter.key);
        let subject = json!(starter.subject.replace("${", "$${"));
        let version = starter.version;
        self.subjects
            .push(format!("{key}: {{subject: {subject}, version: {version}}}"));
        self.queues.push(format!(
            "{key}: {{bind: {{headers: {{subject: {subject}}}}}}}"
        ));
    }

    fn whole_config(&self) -> String {
        let subjects = self.subjects.join("\n      ");
        let queues = self.queues.join("\n    ");
        format!(
            r#"amqp:
  broker:
    url: "local:" # or amqp://user:password@host/vhost
    exchange: avropub
  schemas:
    directory: ../schemas
    # registry_url: https://registry.example.org
    subjects:
      {subjects}
  queues:
    {queues}
"#
        )
    }

    fn instructions(&self) -> String {
        let subjects = self.subjects.join("\n  ");
        let queues = self.queues.join("\n  ");
        format!(
            "
The config is left as it was. Before the next command, add to amqp.schemas.subjects:
  {subjects}
and, for a queue, to amqp.queues:
  {queues}"
        )
    }
}

/// Writes a file unless it exists, and says which it did.
fn create(path: &Path, text: &str) -> Result<(), Failure> {
    let cannot_write =
        |cause: io::Error| Failure::Other(format!("cannot write {}: {cause}", path.display()));
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent).map_err(cannot_write)?;
    }
    let verb = match File::create_new(path) {
        Ok(mut file) => {
            file.write_all(text.as_bytes()).map_err(cannot_write)?;
            "wrote"
        }
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => "kept ",
        Err(cause) => return Err(cannot_write(cause)),
    };
    let shown = relative_to_working_dir(path).unwrap_or_else(|| path.to_owned());
    terminal::print(format_args!("{verb} {}", shown.display()))?;
    Ok(())
}

/// Shortens a path such as `config/../schemas`. It is `None` outside the working directory.
fn relative_to_working_dir(path: &Path) -> Option<PathBuf> {
    let working_dir = Path::new(".").canonicalize().ok()?;
    let path = path.canonicalize().ok()?;
    Some(path.strip_prefix(working_dir).ok()?.to_owned())
}

fn quote_for_shell(word: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || "/._-".contains(c);
    if word.chars().all(is_safe) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
