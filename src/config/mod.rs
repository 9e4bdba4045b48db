//! The config file, read into checked settings.

mod broker;
pub(crate) mod destination;
mod environment;
mod queues;
mod registry;
mod secret;
mod section;
mod server;
mod stray_templates;
mod subjects;
mod tls;
mod tuning;
mod variables;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

pub use crate::model::breaker::BreakerSettings;
pub use crate::support::settings::parse_duration;
pub(crate) use broker::{Broker, Node};
pub(crate) use environment::FileKind;
pub(crate) use queues::{Queue, QueueKind};
pub(crate) use registry::{Auth, Registry};
pub(crate) use secret::Secret;
pub(crate) use section::Section;
pub use server::ServerSettings;
pub(crate) use stray_templates::check_keys;
pub use subjects::Version;
pub(crate) use subjects::{SchemaSettings, Subject};
pub(crate) use tls::{Tls, is_tls_refusal};
pub(crate) use tuning::is_rate;
pub use tuning::{ConsumerSettings, ProducerSettings};
pub(crate) use variables::{Expander, Variables, process_variable};
pub(crate) use yaml::Yaml;

use crate::error::{Result, error};
use crate::limits;
use crate::model::event::{Event, Events};
use crate::support::files::read_text;
use crate::support::names;
use crate::value::{Conventions, InputSettings};

/// The top-level keys that are ours. Any others belong to the host application.
const KEYS: [&str; 9] = [
    "enabled",
    "state_dir",
    "pipelines_dir",
    "input",
    "amqp",
    "producer",
    "consumer",
    "circuit_breaker",
    "server",
];

const CONFIG_FILE: FileKind = FileKind {
    is_own: |key, _| KEYS.contains(&key),
    is_complete: |map| map.get("amqp").is_some() || map.get("enabled").is_some(),
};

/// Everything that the config file says. Its `Debug` shows no secrets.
#[derive(Clone, Debug)]
pub struct Config {
    /// False skips every publish.
    pub enabled: bool,
    /// Where the outbox, dead letters, checkpoints, schema cache and local bus are kept.
    pub state_dir: PathBuf,
    /// How to read what an input leaves open.
    pub input: InputSettings,
    /// How messages are sent.
    pub producer: ProducerSettings,
    /// How workers handle messages.
    pub consumer: ConsumerSettings,
    /// When to stop trying a failing broker or handler.
    pub circuit_breaker: BreakerSettings,
    /// How `avropub serve` behaves.
    pub server: ServerSettings,
    pub(crate) events: Events,
    pub(crate) environment: Option<String>,
    pub(crate) pipelines_dir: Option<PathBuf>,
    /// The text of pipelines that are not files, by name.
    pub(crate) pipelines: BTreeMap<String, String>,
    /// `None` only in a config that is not enabled.
    pub(crate) broker: Option<Broker>,
    pub(crate) schemas: SchemaSettings,
    pub(crate) queues: Vec<Queue>,
}

impl Config {
    /// Reads a config file. `AVROPUB_ENV` picks its section, if it has one for each environment.
    pub fn load(path: impl AsRef<Path>) -> Result<Config> {
        Config::load_env(path, None)
    }

    /// Like [`load`](Config::load), with `environment` in place of `AVROPUB_ENV` if it is given.
    pub fn load_env(path: impl AsRef<Path>, environment: Option<&str>) -> Result<Config> {
        let path = path.as_ref();
        let text = read_text(path, limits::CONFIG_BYTES).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::NotFound => {
                error!(
                    Config,
                    "no config at {}; give one with --config, or write one with `avropub init`",
                    path.display()
                )
            }
            _ => error!(Config, "cannot read {}: {cause}", path.display()),
        })?;
        let environment = environment
            .map(str::to_owned)
            .or(process_variable("AVROPUB_ENV"))
            .filter(|name| !name.is_empty());
        let base = path.parent().unwrap_or(Path::new(""));
        Config::from_text(&text, base, environment, &process_variable)
            .map_err(|cause| cause.at(path.display()))
    }

    /// Builds a config with no file, from anything that serializes to the file's shape.
    ///
    /// Paths are relative to the working directory. No variable is expanded or overrides anything,
    /// and there is no pipelines directory unless one is named.
    pub fn from_value(value: &impl Serialize) -> Result<Config> {
        let text = serde_yaml::to_string(value).map_err(|cause| error!(Config, "{cause}"))?;
        let yaml = Yaml::parse(&text)?;
        stray_templates::check_config(&Section::root(&own_entries(&yaml)))?;
        let mut config = Config::read(&Section::root(&yaml), Path::new(""), &|_| None)?;
        config
            .pipelines_dir
            .take_if(|_| yaml.get("pipelines_dir").is_none());
        Ok(config)
    }

    /// Adds a pipeline, given as the text of its file. It takes the place of a file of that name.
    pub fn add_pipeline(&mut self, name: &str, yaml: &str) {
        self.pipelines.insert(name.to_owned(), yaml.to_owned());
    }

    /// Makes a schema key use the named pipeline, as `--pipeline` does.
    pub fn use_pipeline(&mut self, key: &str, pipeline: &str) {
        if let Some(subject) = self.schemas.subjects.get_mut(key) {
            subject.pipeline = Some(pipeline.to_owned());
        }
    }

    /// Has `handler` called with each event of whatever is opened with this config.
    ///
    /// It runs on a thread of its own, so it can neither stall nor crash publishing. If it falls
    /// thousands of events behind, further ones are dropped.
    pub fn on_event(&mut self, handler: impl FnMut(Event) + Send + 'static) {
        self.events = Events::with_handler(handler);
    }

    /// Each schema key, with its subject and version if they are configured.
    pub fn schema_keys(&self) -> impl Iterator<Item = (&str, Option<&str>, Option<Version>)> {
        self.schemas
            .subjects
            .iter()
            .map(|(key, entry)| (key.as_str(), entry.subject.as_deref(), entry.version))
    }

    /// The directory of schemas.
    pub fn schemas_dir(&self) -> &Path {
        &self.schemas.directory
    }

    /// The directory of pipeline files, if it has one.
    pub fn pipelines_dir(&self) -> Option<&Path> {
        self.pipelines_dir.as_deref()
    }

    /// Whether its broker is the local bus.
    pub fn uses_local_bus(&self) -> bool {
        self.broker.as_ref().is_some_and(Broker::is_local)
    }

    /// Where the messages of a schema key go, or with no key, the broker and its own exchange.
    /// It holds no credentials.
    pub fn destination(&self, key: Option<&str>) -> String {
        match &self.broker {
            None => "nowhere".into(),
            Some(broker) if broker.is_local() => {
                format!("the local bus in {}", self.state_dir.display())
            }
            Some(_) => crate::config::destination::Destination::of(self, key).to_string(),
        }
    }

    fn from_text(
        text: &str,
        base: &Path,
        environment: Option<String>,
        variables: Variables<'_>,
    ) -> Result<Config> {
        let file = Yaml::parse(text)?;
        let section = CONFIG_FILE.select(&file, environment.as_deref())?;
        check_no_section_is_ignored(&file)?;
        for (key, _) in section
            .entries()?
            .into_iter()
            .filter(|(key, _)| !KEYS.contains(key))
        {
            if let Some(near) = KEYS
                .iter()
                .find(|ours| names::is_typo(key, ours) && section.yaml.get(ours).is_none())
            {
                tracing::warn!(
                    "the config's key {:?} is ignored (did you mean {near:?}?)",
                    names::excerpt(key)
                );
            }
        }
        let written = Section {
            yaml: &own_entries(section.yaml),
            path: section.path,
        };
        stray_templates::check_config(&written)?;

        let strict = Expander {
            variables,
            base,
            allows_missing: false,
        };
        let flag = strict.expand(&written.at("enabled"))?;
        let enabled = written.child("enabled", &flag).flag()? != Some(false);
        // A config that is switched off must load where its secrets are not set.
        let expanded = Expander {
            allows_missing: !enabled,
            ..strict
        }
        .expand(&written)?;
        let section = Section {
            yaml: &expanded,
            path: written.path,
        };
        let config = Config::read(&section, base, &|name| {
            variables(name).filter(|value| !value.is_empty())
        })?;
        Ok(Config {
            environment,
            ..config
        })
    }

    fn read(root: &Section<'_>, base: &Path, variables: Variables<'_>) -> Result<Config> {
        let enabled = root.at("enabled").flag()?.unwrap_or(true);
        let amqp = root
            .at("amqp")
            .with_keys(&["broker", "schemas", "queues"])?;
        let broker = Broker::read(amqp.at("broker"), base, variables)?;
        if enabled && broker.is_none() {
            return Err(amqp.at("broker").error(
                r#"no broker is named; give a url or a host (url: "local:" is the local bus)"#,
            ));
        }
        let path = |key, default: &str| {
            Ok::<_, crate::Error>(base.join(root.at(key).text()?.unwrap_or(default.to_owned())))
        };
        let schemas = SchemaSettings::read(
            amqp.at("schemas"),
            base,
            variables,
            enabled && root.yaml.get("broker_host").is_some(),
        )?;
        let is_stream = broker.as_ref().is_some_and(Broker::is_stream);
        for subject in schemas
            .subjects
            .values()
            .map(Subject::section)
            .filter(|_| is_stream)
        {
            if let Some(key) = ["exchange", "routing_key", "priority", "expiration"]
                .into_iter()
                .find(|key| subject.at(key).yaml != &Yaml::Null)
            {
                return Err(subject.at(key).error(
                    "a stream has no exchange, routing, priorities or expiry; remove it, or publish over amqp://",
                ));
            }
        }
        Ok(Config {
            enabled,
            state_dir: variables("AVROPUB_STATE_DIR")
                .map_or(path("state_dir", ".avropub"), |dir| Ok(dir.into()))?,
            input: read_input(root.at("input"))?,
            producer: ProducerSettings::read(root.at("producer"), variables, is_stream)?,
            consumer: ConsumerSettings::read(root.at("consumer"), variables)?,
            circuit_breaker: BreakerSettings::read(root.at("circuit_breaker"))?,
            server: ServerSettings::read(root.at("server"), enabled)?,
            events: Events::default(),
            environment: None,
            pipelines_dir: Some(path("pipelines_dir", "pipelines")?),
            pipelines: BTreeMap::new(),
            broker,
            schemas,
            queues: queues::read(&amqp.at("queues"))?
                .into_iter()
                .filter(|_| !is_stream)
                .collect(),
        })
    }

    pub(crate) fn broker(&self) -> Result<&Broker> {
        self.broker
            .as_ref()
            .ok_or_else(|| error!(Config, "the config is not enabled and names no broker"))
    }

    /// The type that it gives this queue of RabbitMQ, if it names it.
    pub(crate) fn kind_of(&self, queue: &str) -> Option<QueueKind> {
        match self.broker.as_ref().filter(|broker| !broker.is_local())? {
            broker if broker.is_stream() => (broker.exchange == queue).then_some(QueueKind::Stream),
            _ => self
                .queues
                .iter()
                .find(|known| known.name == queue)
                .map(|known| known.kind),
        }
    }

    pub(crate) fn is_stream(&self, queue: &str) -> bool {
        self.kind_of(queue) == Some(QueueKind::Stream)
    }

    /// The exchange of a schema key's messages.
    pub(crate) fn exchange_of(&self, key: &str) -> &str {
        let own = self
            .schemas
            .subjects
            .get(key)
            .and_then(|subject| subject.exchange.as_deref());
        own.or(self.broker.as_ref().map(|broker| broker.exchange.as_str()))
            .unwrap_or_default()
    }
}

/// The entries that are ours, and the key by which a Traction file is known.
fn own_entries(map: &Yaml) -> Yaml {
    let mut entries = Vec::new();
    for (key, value) in map.entries() {
        if KEYS.contains(&key) {
            entries.push((Yaml::Text(key.to_owned()), value.clone()));
        } else if key == "broker_host" {
            entries.push((Yaml::Text(key.to_owned()), Yaml::Null));
        }
    }
    Yaml::Map(entries)
}

/// A map with an `amqp` section of its own is an environment's, whichever environment is picked. One with the same
/// section as the top of the file only holds the anchor.
fn check_no_section_is_ignored(file: &Yaml) -> Result<()> {
    let Some((key, _)) = file.entries().find(|(key, _)| KEYS.contains(key)) else {
        return Ok(());
    };
    let mut sections = Vec::new();
    for (name, entry) in file.entries() {
        let Some(amqp) = entry.get("amqp") else {
            continue;
        };
        if (amqp.get("broker").is_some() || amqp.get("schemas").is_some())
            && Some(amqp) != file.get("amqp")
        {
            sections.push(name);
        }
    }
    if sections.is_empty() {
        Ok(())
    } else {
        Err(environment::beside_sections(key, &sections))
    }
}

fn read_input(section: Section<'_>) -> Result<InputSettings> {
    let section = section.with_keys(&[
        "timezone",
        "date_order",
        "decimal_mark",
        "null_values",
        "encoding",
        "backslash",
        "bytes",
    ])?;
    let word = |item: &Section<'_>| match item.yaml {
        Yaml::Null => Err(item
            .error(r#"put it in quotes, as in "NULL"; YAML does not keep how a null was spelled"#)),
        _ => Ok(item.text()?.unwrap_or_default()),
    };
    let null_values = section
        .at("null_values")
        .given()
        .map(|list| list.items().iter().map(word).collect::<Result<_>>());
    let settings = InputSettings {
        timezone: section.at("timezone").text()?,
        date_order: section.at("date_order").parse()?,
        decimal_mark: section.at("decimal_mark").parse()?,
        null_values: null_values.transpose()?,
        encoding: section.at("encoding").text()?,
        backslash: section.at("backslash").parse()?,
        bytes: section.at("bytes").parse()?,
    };
    Conventions::alone(&settings)?;
    settings.text_encoding()?;
    Ok(settings)
}

#[cfg(test)]
mod tests;
