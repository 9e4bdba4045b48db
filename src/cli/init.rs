//! `init`.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use avropub::tools::Starter;
use avropub::{Config, SchemaTools};
use serde_json::json;

use super::exit::{Ended, Exit, Failure};
use super::{Global, terminal};

const CONFIG: &str = "config/avropub.yml";

/// Each file by its path in the repository, which is also its path in a new project.
macro_rules! shipped {
    ($($path:literal),+ $(,)?) => { [$(($path, include_str!(concat!("../../", $path)))),+] };
}

const SHIPPED: [(&str, &str); 8] = shipped![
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
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Start from your own schema, in an .avsc file
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Start from the latest version of this subject in the registry; with --schema, the subject to give it
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
}

pub async fn run(global: &Global, options: Options) -> Ended {
    let (dir, own_path) = (&options.dir, options.dir.join(CONFIG));
    let existing = match &global.config {
        Some(_) => Some(global.config()),
        None => own_path
            .exists()
            .then(|| Config::load_env(&own_path, global.env.as_deref())),
    };
    let starter = match (&options.schema, &options.subject) {
        (Some(path), subject) => Some(Starter::from_file(path, subject.as_deref())?),
        (None, Some(subject)) => Some(
            SchemaTools::open(&existing.clone().unwrap_or_else(registry_only)?)?
                .starter(subject)
                .await?,
        ),
        (None, None) => None,
    };
    let next = match starter {
        None => {
            SHIPPED
                .iter()
                .try_for_each(|(path, text)| create(&dir.join(path), text))?;
            "publish-volumes examples/aliquots.jsonl".to_owned()
        }
        Some(starter) => start(dir, existing.transpose()?, &starter)?,
    };
    if !dir.join(".gitignore").exists() {
        create(&dir.join(".gitignore"), ".avropub/\n")?;
    }
    let quoted = |path: String| {
        if path.contains(|c: char| !c.is_alphanumeric() && !"/._-".contains(c)) {
            format!("'{}'", path.replace('\'', r"'\''"))
        } else {
            path
        }
    };
    let enter = if dir == Path::new(".") {
        String::new()
    } else {
        format!("cd {} && ", quoted(dir.display().to_string()))
    };
    terminal::print(format_args!("\nNext: {enter}avropub {next}"))?;
    Ok(Exit::Fine)
}

/// With no config yet, only the variable can name a registry.
fn registry_only() -> avropub::Result<Config> {
    let registry_url = std::env::var("SCHEMA_REGISTRY_URL").ok();
    Config::from_value(
        &json!({"enabled": false, "amqp": {"schemas": {"registry_url": registry_url, "directory": "schemas"}}}),
    )
}

/// Writes a starter's files, and returns the command to run next.
fn start(dir: &Path, existing: Option<Config>, starter: &Starter) -> Result<String, Failure> {
    let Starter { key, version, .. } = starter;
    let (schemas, pipelines) = existing.as_ref().map_or(
        (dir.join("schemas"), dir.join("config/pipelines")),
        |config| {
            (
                config.schemas_dir().to_owned(),
                config
                    .pipelines_dir()
                    .map_or(dir.join("config/pipelines"), Path::to_owned),
            )
        },
    );
    starter
        .schema_files
        .iter()
        .try_for_each(|(path, text)| create(&schemas.join(path), text))?;
    create(&pipelines.join(format!("{key}.yml")), &starter.pipeline)?;
    create(&dir.join(format!("examples/{key}.jsonl")), &starter.sample)?;
    // As JSON, the names are valid YAML whatever they hold.
    let (name, subject) = (json!(key), json!(starter.subject.replace("${", "$${")));
    let (entry, queue) = (
        format!("{name}: {{subject: {subject}, version: {version}}}"),
        format!("{name}: {{bind: {{headers: {{subject: {subject}}}}}}}"),
    );
    match existing {
        Some(config) if config.schema_keys().any(|(known, ..)| known == key) => {}
        Some(_) => terminal::print(format_args!(
            "\nThe config is left as it was. Before the next command, add to amqp.schemas.subjects:\n  {entry}\nand, for a queue, to amqp.queues:\n  {queue}"
        ))?,
        None => {
            let broker = "  broker:\n    url: \"local:\" # or amqp://user:password@host/vhost\n    exchange: avropub";
            let schemas = format!(
                "  schemas:\n    directory: ../schemas\n    # registry_url: https://registry.example.org\n    subjects:\n      {entry}"
            );
            create(
                &dir.join(CONFIG),
                &format!("amqp:\n{broker}\n{schemas}\n  queues:\n    {queue}\n"),
            )?;
        }
    }
    Ok(format!("publish {key} examples/{key}.jsonl"))
}

/// Never overwrites.
fn create(path: &Path, text: &str) -> Result<(), Failure> {
    let folder = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .map_err(std::io::Error::other);
    let verb = match folder
        .and_then(|()| std::fs::File::create_new(path))
        .and_then(|mut file| file.write_all(text.as_bytes()))
    {
        Ok(()) => "wrote",
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => "kept ",
        Err(cause) => {
            return Err(Failure::Other(format!(
                "cannot write {}: {cause}",
                path.display()
            )));
        }
    };
    // The config's own paths read `config/../schemas`.
    let inside = || {
        Some(
            path.canonicalize()
                .ok()?
                .strip_prefix(Path::new(".").canonicalize().ok()?)
                .ok()?
                .to_owned(),
        )
    };
    Ok(terminal::print(format_args!(
        "{verb} {}",
        inside().as_deref().unwrap_or(path).display()
    ))?)
}
