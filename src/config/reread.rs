//! Reads a config's file again, and takes from it the settings that can change while running.
//!
//! The new config starts as a copy of the running one, and only what is named here is replaced. Any
//! other difference between the files is reported as needing a restart. So a new setting is never
//! ignored in silence, and what a program has added to its config survives.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value as Json;

use super::Config;
use super::destination::Destination;
use super::files_read::FilesRead;
use super::load::Purpose;
use super::yaml::Yaml;
use crate::error::{Result, error};
use crate::value::InputSettings;

/// The settings that a reload always applies, each with all that is under it.
const ALWAYS_APPLIED: [&str; 7] = [
    "input",
    "pipelines_dir",
    "amqp.schemas.directory",
    "amqp.schemas.subjects",
    "server.token",
    "server.tokens",
    "server.hosts",
];

/// These are applied too, unless the file names another broker. The registry then stays with the
/// broker, whose consumers look schema ids up in it.
const APPLIED_WITH_BROKER: [&str; 2] = ["amqp.broker", "amqp.schemas"];

/// The file that a config was loaded from, and what it said before the program changed anything.
pub(super) struct Origin {
    pub path: PathBuf,
    pub purpose: Purpose,
    /// With its variables expanded, so it holds secrets.
    pub settings: Yaml,
    pub enabled: bool,
    pub input: InputSettings,
    pub files: FilesRead,
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

/// The config to go on with.
pub(crate) struct Reread {
    pub config: Config,
    /// The settings that differ from those at the start, and are not in `config`.
    pub needs_restart: Vec<String>,
}

impl Config {
    /// Reads the file again. `self` is the config in force, and `opened` the one at the start. A
    /// config that has no file stays as it is.
    pub(crate) fn reread(&self, opened: &Config) -> Result<Reread> {
        let mut config = self.clone();
        let (Some(first), Some(last)) = (&opened.origin, &self.origin) else {
            return Ok(Reread {
                config,
                needs_restart: Vec::new(),
            });
        };
        last.files.check_can_be_read_again()?;
        let fresh = Config::load_for(first.purpose, &first.path, opened.environment.as_deref())?;
        // Such a file loads without its secrets, so nothing else in it can be trusted.
        if first.enabled && !fresh.enabled {
            return Err(error!(Config, "`enabled: false` needs a restart"));
        }

        let mut applied = ALWAYS_APPLIED.to_vec();
        config.input = with_overrides(&fresh.input, &first.input, &opened.input)?;
        config.pipelines_dir.clone_from(&fresh.pipelines_dir);
        config.server.take_access_from(&fresh.server);
        config.schemas.directory = fresh.schemas.directory.clone();
        config.schemas.subjects = fresh.schemas.subjects.clone();
        for (key, pipeline) in &opened.chosen_pipelines {
            config.use_pipeline(key, pipeline);
        }
        if names_same_broker(self, &fresh) {
            applied.extend(APPLIED_WITH_BROKER);
            config.broker.clone_from(&fresh.broker);
            config.schemas.registry.clone_from(&fresh.schemas.registry);
        } else if Destination::of(self, None).is_stream {
            config.schemas.check_fit_for_stream()?;
        }
        config.remember_exchanges_of(self);

        let mut needs_restart = Vec::new();
        if let Some(now) = &fresh.origin {
            find_changes(&first.settings, &now.settings, "", &mut needs_restart);
        }
        needs_restart.retain(|setting| !applied.iter().any(|name| is_within(setting, name)));
        config.origin = fresh.origin.as_ref().map(Arc::clone);
        Ok(Reread {
            config,
            needs_restart,
        })
    }

    /// The config's file and its `${file:...}` files, if they differ from what was read.
    pub(crate) fn changed_files(&self) -> Vec<PathBuf> {
        match &self.origin {
            Some(origin) => origin.files.changed(),
            None => Vec::new(),
        }
    }

    /// Whether a new connection to the broker may differ from one that `earlier` would make. A
    /// certificate is renewed under the same name, so any TLS counts.
    pub(crate) fn may_connect_differently_from(&self, earlier: &Config) -> bool {
        match (&earlier.broker, &self.broker) {
            (Some(old), Some(new)) => {
                old.nodes != new.nodes || new.nodes.iter().any(|node| node.tls)
            }
            _ => false,
        }
    }

    /// Whether a reload has kept this key, and given it another exchange in place of `exchange`.
    pub(crate) fn has_moved_key_from(&self, key: &str, exchange: &str) -> bool {
        self.schemas.subjects.contains_key(key)
            && self.former_exchanges.contains(exchange)
            && self.exchange_of(key) != exchange
    }

    /// Keeps within reach what is stored for the exchanges that `earlier` used and this one does
    /// not use for the same key.
    fn remember_exchanges_of(&mut self, earlier: &Config) {
        let keys = earlier.schemas.subjects.keys().map(String::as_str);
        // No schema key is empty, so that name gives the broker's own exchange.
        for key in keys.chain([""]) {
            let exchange = earlier.exchange_of(key);
            if exchange != self.exchange_of(key) {
                self.former_exchanges.insert(exchange.to_owned());
            }
        }
    }
}

/// Whether the nodes, the vhost and any stream are the same. The login and the exchange may differ.
fn names_same_broker(running: &Config, fresh: &Config) -> bool {
    let old = Destination::of(running, None);
    let mut new = Destination::of(fresh, None);
    if !new.is_stream {
        new.exchange.clone_from(&old.exchange);
    }
    old == new && running.broker.is_some() == fresh.broker.is_some()
}

/// The file's settings now, except for those that the program changed after it first loaded them.
fn with_overrides(
    fresh: &InputSettings,
    as_loaded: &InputSettings,
    as_opened: &InputSettings,
) -> Result<InputSettings> {
    let merge = || {
        let mut merged = serde_json::to_value(fresh)?;
        let as_loaded = serde_json::to_value(as_loaded)?;
        if let Json::Object(settings) = serde_json::to_value(as_opened)? {
            for (name, value) in settings {
                if as_loaded[&name] != value {
                    merged[&name] = value;
                }
            }
        }
        serde_json::from_value(merged)
    };
    merge().map_err(|cause| error!(Config, "input: {cause}").caused_by(cause))
}

/// Adds the path of each setting under `path` that is not the same in both.
fn find_changes(old: &Yaml, new: &Yaml, path: &str, changes: &mut Vec<String>) {
    let is_section = |yaml: &Yaml| matches!(yaml, Yaml::Map(_) | Yaml::Null);
    if !is_section(old) || !is_section(new) {
        let is_same_text = old.text().is_some() && old.text() == new.text();
        if old != new && !is_same_text {
            changes.push(path.to_owned());
        }
        return;
    }
    let added = new.entries().filter(|(name, _)| old.get(name).is_none());
    for (name, _) in old.entries().chain(added) {
        let inner_path = match path {
            "" => name.to_owned(),
            _ => format!("{path}.{name}"),
        };
        let old = old.get(name).unwrap_or(&Yaml::Null);
        let new = new.get(name).unwrap_or(&Yaml::Null);
        find_changes(old, new, &inner_path, changes);
    }
}

fn is_within(setting: &str, section: &str) -> bool {
    match setting.strip_prefix(section) {
        Some(rest) => rest.is_empty() || rest.starts_with('.'),
        None => false,
    }
}
