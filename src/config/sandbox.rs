//! Turns a config into that of a sandbox, which reaches no broker and no database.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Config;
use super::broker::Broker;
use super::load::Purpose;
use super::relay::RelaySettings;
use super::yaml::Yaml;
use crate::error::{Result, error};

/// The top-level keys that a sandbox does not read.
const UNUSED_KEYS: [&str; 3] = ["state_dir", "state_url", "relay"];
/// A test on a busy machine should get `confirmed`, and not `held`.
const HOLD_AFTER: Duration = Duration::from_secs(60);

impl Config {
    /// Reads a config file for a [sandbox](crate::Publisher::sandbox). Unlike
    /// [`load_env`](Config::load_env), it does not need the variables and secrets of the broker
    /// and the databases.
    pub fn load_sandbox(path: impl AsRef<Path>, environment: Option<&str>) -> Result<Config> {
        Config::load_for(Purpose::Sandbox, path.as_ref(), environment)?.into_sandbox()
    }

    /// Whether it is a sandbox's.
    pub fn is_sandbox(&self) -> bool {
        self.sandbox.is_some()
    }

    /// The same templates and schemas, with a new temporary folder for the state, and history.
    pub(crate) fn into_sandbox(mut self) -> Result<Config> {
        let folder = tempfile::TempDir::with_prefix("avropub-sandbox-").map_err(|cause| {
            error!(Store, "cannot make a folder for the sandbox: {cause}").caused_by(cause)
        })?;
        self.enabled = true;
        self.state_dir = folder.path().to_owned();
        self.state_url = None;
        self.relay = RelaySettings::default();
        self.broker = Some(Broker::default());
        self.producer.rate = None;
        self.server.hold_after = HOLD_AFTER;
        self.history.get_or_insert_default();
        self.sandbox = Some(Arc::new(folder));
        Ok(self)
    }
}

/// Whether an environment variable names a broker or a database, or says how to log in to one.
pub(super) fn names_a_server(variable: &str) -> bool {
    variable.starts_with("RABBITMQ_") || variable == "AVROPUB_STATE_URL"
}

/// A file's own entries, with the local bus as its broker and with no database.
pub(super) fn without_servers(own: &Yaml) -> Yaml {
    let text = |text: &str| Yaml::Text(text.to_owned());
    let local_bus = Yaml::Map(vec![(text("url"), text("local:"))]);
    let mut amqp = vec![(text("broker"), local_bus)];
    let mut entries = Vec::new();
    for (key, value) in own.entries() {
        if key == "amqp" {
            let others = value.entries().filter(|(key, _)| *key != "broker");
            amqp.extend(others.map(|(key, value)| (text(key), value.clone())));
        } else if !UNUSED_KEYS.contains(&key) {
            entries.push((text(key), value.clone()));
        }
    }
    entries.push((text("amqp"), Yaml::Map(amqp)));
    Yaml::Map(entries)
}
