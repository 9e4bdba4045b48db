//! Loads a config: parses the YAML, picks the environment, expands variables, reads each section.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::Config;
use super::broker::Broker;
use super::environment::{self, FileKind};
use super::files_read::FilesRead;
use super::history::HistorySettings;
use super::reread::Origin;
use super::section::Section;
use super::server::ServerSettings;
use super::subjects::SchemaSettings;
use super::tuning::{ConsumerSettings, ProducerSettings};
use super::variables::{Expander, Variables, process_variable};
use super::yaml::Yaml;
use super::{deserialize, queues, sandbox, stray_templates};
use crate::database::{DatabaseUrl, Dialect};
use crate::error::{Error, Result, error};
use crate::model::event::Events;
use crate::support::names;
use crate::value::{Conventions, InputSettings};

/// The top-level keys that are avropub's. Any others belong to the host application, or name an
/// environment, so these must be known before anything is expanded or read.
const OWN_KEYS: [&str; 12] = [
    "enabled",
    "state_dir",
    "state_url",
    "pipelines_dir",
    "input",
    "amqp",
    "producer",
    "consumer",
    "circuit_breaker",
    "server",
    "relay",
    "history",
];

/// The top-level key by which Traction's `bunny.yml` is recognised. Its value is not used.
const TRACTION_KEY: &str = "broker_host";

const CONFIG_FILE: FileKind = FileKind {
    is_own: |key, _| OWN_KEYS.contains(&key),
    is_complete: |map| map.get("amqp").is_some() || map.get("enabled").is_some(),
};

/// What a config is loaded for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Use,
    /// Whatever names a broker or a database is not read.
    Sandbox,
}

impl Config {
    /// Reads a config file. `AVROPUB_ENV` picks its section, if it has one for each environment.
    pub fn load(path: impl AsRef<Path>) -> Result<Config> {
        Config::load_env(path, None)
    }

    /// Like [`load`](Config::load), with `environment` in place of `AVROPUB_ENV` if it is given.
    pub fn load_env(path: impl AsRef<Path>, environment: Option<&str>) -> Result<Config> {
        Config::load_for(Purpose::Use, path.as_ref(), environment)
    }

    pub(super) fn load_for(
        purpose: Purpose,
        path: &Path,
        environment: Option<&str>,
    ) -> Result<Config> {
        let files = FilesRead::default();
        let text = files.read(path).map_err(|cause| unreadable(path, cause))?;
        let environment = environment
            .map(str::to_owned)
            .or(process_variable("AVROPUB_ENV"))
            .filter(|name| !name.is_empty());
        Config::from_text(purpose, &text, path, files, environment, &process_variable)
            .map_err(|cause| cause.at(path.display()))
    }

    /// Builds a config with no file, from anything that serializes to the file's shape.
    ///
    /// Paths are relative to the working directory. No variable is expanded or overrides anything,
    /// and there is no pipelines directory unless one is named.
    pub fn from_value(value: &impl Serialize) -> Result<Config> {
        let text = serde_yaml::to_string(value).map_err(|cause| error!(Config, "{cause}"))?;
        let yaml = own_entries(&Yaml::parse(&text)?);
        let root = Section::root(&yaml);
        stray_templates::check_config(&root)?;
        let mut config = Config::read(&root, Path::new(""), &|_| None)?;
        if yaml.get("pipelines_dir").is_none() {
            config.pipelines_dir = None;
        }
        Ok(config)
    }

    /// `text` is that of the file at `path`. The files that it names are added to `files`.
    pub(super) fn from_text(
        purpose: Purpose,
        text: &str,
        path: &Path,
        files: FilesRead,
        environment: Option<String>,
        variables: Variables<'_>,
    ) -> Result<Config> {
        let base = path.parent().unwrap_or(Path::new(""));
        let file = Yaml::parse(text)?;
        let selected = CONFIG_FILE.select(&file, environment.as_deref())?;
        check_no_environment_is_ignored(&file)?;
        warn_of_misspelled_keys(&selected)?;

        let mut own = own_entries(selected.yaml);
        if purpose == Purpose::Sandbox {
            own = sandbox::without_servers(&own);
        }
        let written = Section {
            yaml: &own,
            path: selected.path,
        };
        stray_templates::check_config(&written)?;
        let settings = expand(&written, base, &files, variables)?;
        let expanded = Section {
            yaml: &settings,
            path: written.path,
        };

        let overrides = |name: &str| {
            if purpose == Purpose::Sandbox && sandbox::names_a_server(name) {
                return None;
            }
            // An empty variable overrides nothing.
            variables(name).filter(|value| !value.is_empty())
        };
        let mut config = Config::read(&expanded, base, &overrides)?;
        config.environment = environment;
        config.origin = Some(Arc::new(Origin {
            path: path.to_owned(),
            purpose,
            settings,
            enabled: config.enabled,
            input: config.input.clone(),
            files,
        }));
        Ok(config)
    }

    fn read(root: &Section<'_>, base: &Path, overrides: Variables<'_>) -> Result<Config> {
        let enabled = root.at("enabled").flag()?.unwrap_or(true);
        let [broker_section, schemas_section, queues_section] =
            root.at("amqp").split(["broker", "schemas", "queues"])?;

        let broker = Broker::read(&broker_section, base, overrides)?;
        if enabled && broker.is_none() {
            return Err(broker_section.error(
                r#"no broker is named; give a url or a host (url: "local:" is the local bus)"#,
            ));
        }
        let schemas = SchemaSettings::read(&schemas_section, base, overrides)?;
        if enabled && root.yaml.get(TRACTION_KEY).is_some() {
            schemas.check_framing_is_stated()?;
        }
        let mut queues = queues::read(&queues_section)?;
        let is_stream = broker.as_ref().is_some_and(Broker::is_stream);
        if is_stream {
            schemas.check_fit_for_stream()?;
            // A stream is its own queue, and no other can be bound to it.
            queues.clear();
        }

        let mut state_dir = read_path(&root.at("state_dir"), base, ".avropub")?;
        if let Some(directory) = overrides("AVROPUB_STATE_DIR") {
            state_dir = directory.into();
        }
        Ok(Config {
            enabled,
            state_dir,
            state_url: read_state_url(&root.at("state_url"), overrides)?,
            input: read_input(&root.at("input"))?,
            producer: ProducerSettings::read(&root.at("producer"), overrides, is_stream)?,
            consumer: ConsumerSettings::read(&root.at("consumer"), overrides)?,
            circuit_breaker: deserialize::read(&root.at("circuit_breaker"))?,
            server: ServerSettings::read(&root.at("server"), enabled)?,
            relay: deserialize::read(&root.at("relay"))?,
            history: HistorySettings::read(&root.at("history"))?,
            sandbox: None,
            events: Events::default(),
            environment: None,
            origin: None,
            chosen_pipelines: BTreeMap::new(),
            former_exchanges: BTreeSet::new(),
            pipelines_dir: Some(read_path(&root.at("pipelines_dir"), base, "pipelines")?),
            pipelines: BTreeMap::new(),
            helpers: BTreeMap::new(),
            broker,
            schemas,
            queues,
        })
    }
}

/// An empty URL is none, so that `${STATE_URL:-}` leaves a developer's machine with its directory.
fn read_state_url(section: &Section<'_>, overrides: Variables<'_>) -> Result<Option<DatabaseUrl>> {
    const VARIABLE: &str = "AVROPUB_STATE_URL";
    let parse = |text: &str| {
        let url: DatabaseUrl = text.parse()?;
        if url.dialect() != Dialect::Postgres {
            return Err(error!(Config, "expected a postgres:// URL, got {url}"));
        }
        Ok(Some(url))
    };
    if let Some(text) = overrides(VARIABLE) {
        return parse(&text).map_err(|cause| cause.at(VARIABLE));
    }
    match section.text()? {
        Some(text) if !text.is_empty() => parse(&text).map_err(|cause| section.error(cause)),
        _ => Ok(None),
    }
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    let path = path.display();
    let error = match cause.kind() {
        io::ErrorKind::NotFound => error!(
            Config,
            "no config at {path}; give one with --config, or write one with `avropub init`"
        ),
        _ => error!(Config, "cannot read {path}: {cause}"),
    };
    error.caused_by(cause)
}

/// Copies avropub's entries, and the key that marks a Traction file.
fn own_entries(map: &Yaml) -> Yaml {
    let mut entries = Vec::new();
    for (key, value) in map.entries() {
        if OWN_KEYS.contains(&key) {
            entries.push((Yaml::Text(key.to_owned()), value.clone()));
        } else if key == TRACTION_KEY {
            entries.push((Yaml::Text(key.to_owned()), Yaml::Null));
        }
    }
    Yaml::Map(entries)
}

/// Expands variables. `enabled` goes first, because a config that is switched off must load where
/// its secrets are not set.
fn expand(
    written: &Section<'_>,
    base: &Path,
    files: &FilesRead,
    variables: Variables<'_>,
) -> Result<Yaml> {
    let mut expander = Expander {
        variables,
        base,
        files,
        allows_missing: false,
    };
    let enabled = expander.expand(&written.at("enabled"))?;
    expander.allows_missing = written.child("enabled", &enabled).flag()? == Some(false);
    expander.expand(written)
}

/// An unknown top-level key may be the host application's, so a likely typo is only a warning.
fn warn_of_misspelled_keys(root: &Section<'_>) -> Result<()> {
    for (key, _) in root.entries()? {
        if OWN_KEYS.contains(&key) {
            continue;
        }
        let mut absent = OWN_KEYS.iter().filter(|own| root.yaml.get(own).is_none());
        if let Some(meant) = absent.find(|own| names::is_typo(key, own)) {
            let key = names::excerpt(key);
            tracing::warn!("the config's key {key:?} is ignored (did you mean {meant:?}?)");
        }
    }
    Ok(())
}

/// Refuses a file that has avropub's keys at the top and also sections for environments, even if
/// none of those is picked.
fn check_no_environment_is_ignored(file: &Yaml) -> Result<()> {
    let Some((own_key, _)) = file.entries().find(|(key, _)| OWN_KEYS.contains(key)) else {
        return Ok(());
    };
    let mut environments = Vec::new();
    for (name, entry) in file.entries() {
        let Some(amqp) = entry.get("amqp") else {
            continue;
        };
        let is_ours = amqp.get("broker").is_some() || amqp.get("schemas").is_some();
        // A map with the same `amqp` as the top of the file is only there to hold the anchor.
        let holds_anchor = Some(amqp) == file.get("amqp");
        if is_ours && !holds_anchor {
            environments.push(name);
        }
    }
    if environments.is_empty() {
        Ok(())
    } else {
        Err(environment::key_outside_sections(own_key, &environments))
    }
}

fn read_path(section: &Section<'_>, base: &Path, default: &str) -> Result<PathBuf> {
    Ok(base.join(section.text()?.as_deref().unwrap_or(default)))
}

fn read_input(section: &Section<'_>) -> Result<InputSettings> {
    let settings: InputSettings = deserialize::read(section)?;
    // Looking the zone and the encoding up now makes a wrong name an error at load.
    Conventions::alone(&settings)?;
    settings.text_encoding()?;
    Ok(settings)
}
