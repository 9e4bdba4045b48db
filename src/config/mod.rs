//! The config: the checked settings that the rest of the library runs on.
//!
//! To add a key, add a field to the struct of its section. Each of those structs derives
//! `Deserialize`, and the module `deserialize` supplies the rules that all keys share. A key at the
//! top of the file must also be in `OWN_KEYS` in `load.rs`.

mod broker;
mod deserialize;
pub(crate) mod destination;
mod environment;
mod files_read;
mod helper;
mod history;
mod load;
mod node;
mod queues;
mod registry;
mod relay;
mod reread;
mod sandbox;
mod section;
mod server;
mod stray_templates;
mod subjects;
mod table;
mod tags;
mod tls;
mod tokens;
mod tuning;
mod variables;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use crate::model::breaker::BreakerSettings;
pub use crate::support::settings::parse_duration;
pub(crate) use broker::Broker;
pub(crate) use environment::FileKind;
pub(crate) use files_read::FilesRead;
pub(crate) use helper::Helpers;
pub use helper::{Helper, HelperKind};
pub use history::HistorySettings;
pub(crate) use node::Node;
pub(crate) use queues::{Queue, QueueKind};
pub(crate) use registry::{Auth, Registry};
pub(crate) use relay::{RelaySettings, TableName};
pub(crate) use reread::Reread;
pub(crate) use section::Section;
pub(crate) use server::ServerSettings;
pub use subjects::Version;
pub(crate) use subjects::{SchemaSettings, Subject};
pub(crate) use tags::{KEYED_HELPER, Place, TagScanner, looks_like_template};
#[cfg(feature = "server")]
pub(crate) use tokens::{Permission, Token};
pub(crate) use tuning::is_rate;
pub use tuning::{ConsumerSettings, ProducerSettings};
pub(crate) use variables::{Expander, process_variable};
pub(crate) use yaml::Yaml;

use crate::database::DatabaseUrl;
use crate::error::{Result, error};
use crate::model::event::{Event, Events};
use crate::support::secret::Secret;
use crate::value::InputSettings;
use destination::Destination;
use reread::Origin;

/// Everything that the config file says. Its `Debug` shows no secrets.
#[derive(Clone, Debug)]
pub struct Config {
    /// False skips every publish.
    pub enabled: bool,
    /// Where the outbox, dead letters, checkpoints, schema cache and local bus are kept.
    pub state_dir: PathBuf,
    /// A PostgreSQL database that takes the place of `state_dir` for all but the schema cache and
    /// the local bus, so that several machines can share it.
    pub state_url: Option<DatabaseUrl>,
    /// How to read ambiguous input, such as the date `12/08/2024`.
    pub input: InputSettings,
    /// How messages are sent.
    pub producer: ProducerSettings,
    /// How workers handle messages.
    pub consumer: ConsumerSettings,
    /// When to stop trying a failing broker or handler.
    pub circuit_breaker: BreakerSettings,
    /// How long the outcomes of messages are kept. With `None` they are not recorded.
    pub history: Option<HistorySettings>,
    /// How `avropub serve` behaves.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    pub(crate) server: ServerSettings,
    pub(crate) relay: RelaySettings,
    pub(crate) events: Events,
    pub(crate) environment: Option<String>,
    /// The state directory of a sandbox, which is deleted with the last copy of the config.
    sandbox: Option<Arc<tempfile::TempDir>>,
    /// It is `None` in a config that has no file.
    origin: Option<Arc<Origin>>,
    /// The pipeline that the program chose for a schema key, which a reload keeps.
    chosen_pipelines: BTreeMap<String, String>,
    /// The exchanges that keys had before a reload. What is stored for them is still sent there.
    former_exchanges: BTreeSet<String>,
    pub(crate) pipelines_dir: Option<PathBuf>,
    /// The text of pipelines that are not files, by name. It may hold a secret key.
    pub(crate) pipelines: BTreeMap<String, Secret>,
    pub(crate) helpers: Helpers,
    /// It is `None` only in a config that is not enabled.
    pub(crate) broker: Option<Broker>,
    pub(crate) schemas: SchemaSettings,
    pub(crate) queues: Vec<Queue>,
}

impl Config {
    /// Adds a pipeline, given as the text of its file. It takes the place of a file of that name.
    pub fn add_pipeline(&mut self, name: &str, yaml: &str) {
        self.pipelines.insert(name.to_owned(), Secret::new(yaml));
    }

    /// Makes a schema key use the named pipeline, as `--pipeline` does.
    pub fn use_pipeline(&mut self, key: &str, pipeline: &str) {
        if let Some(subject) = self.schemas.subjects.get_mut(key) {
            subject.pipeline = Some(pipeline.to_owned());
        }
        self.chosen_pipelines
            .insert(key.to_owned(), pipeline.to_owned());
    }

    /// The pipeline that a schema key must use, if one is named. A route may have no entry.
    pub(crate) fn pipeline_of(&self, key: &str) -> Option<&str> {
        match self.schemas.subjects.get(key) {
            Some(subject) => subject.pipeline.as_deref(),
            None => self.chosen_pipelines.get(key).map(String::as_str),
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

    /// Describes where the messages of a schema key go. With no key, it describes the broker and
    /// its own exchange. The text holds no credentials.
    pub fn destination(&self, key: Option<&str>) -> String {
        match &self.broker {
            None => "nowhere".into(),
            Some(_) if self.is_sandbox() => "the sandbox".into(),
            Some(broker) if broker.is_local() => {
                format!("the local bus in {}", self.state_dir.display())
            }
            Some(_) => Destination::of(self, key).to_string(),
        }
    }

    pub(crate) fn broker(&self) -> Result<&Broker> {
        self.broker
            .as_ref()
            .ok_or_else(|| error!(Config, "the config is not enabled and names no broker"))
    }

    /// The type of a RabbitMQ queue, if the config names that queue.
    pub(crate) fn kind_of(&self, queue: &str) -> Option<QueueKind> {
        let broker = self.broker.as_ref()?;
        if broker.is_local() {
            return None;
        }
        if broker.is_stream() && broker.exchange == queue {
            return Some(QueueKind::Stream);
        }
        let configured = self.queues.iter().find(|known| known.name == queue)?;
        Some(configured.kind)
    }

    pub(crate) fn is_stream(&self, queue: &str) -> bool {
        self.kind_of(queue) == Some(QueueKind::Stream)
    }

    /// The exchange of a schema key's messages: the key's own, or else the broker's.
    pub(crate) fn exchange_of(&self, key: &str) -> &str {
        if let Some(subject) = self.schemas.subjects.get(key)
            && let Some(exchange) = &subject.exchange
        {
            return exchange;
        }
        match &self.broker {
            Some(broker) => &broker.exchange,
            None => "",
        }
    }
}

#[cfg(test)]
mod tests;
