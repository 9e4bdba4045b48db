//! Finds schemas: in a registry, with a disk cache for its outages, or in a directory.

mod cache;
mod directory;
mod http;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use cache::Cache;
pub(crate) use directory::Directory;
pub(crate) use http::Client;

use crate::avro::Schema;
use crate::config::{Config, Version};
use crate::error::{ErrorKind, Result, error};
use crate::limits;
use crate::names::excerpt;

/// How long a schema is used before it is asked for again.
pub(crate) const REFRESH: Duration = Duration::from_secs(300);
/// Where made-up ids start. Messages on the local bus hold them, so they never change.
const MADE_UP_IDS: u32 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Version(String, Version),
    /// Ids are per context, which the subject gives if it is known.
    Id(u32, Option<String>),
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Lookup::Version(subject, version) => write!(f, "subject {:?} version {version}", excerpt(subject)),
            Lookup::Id(id, _) => write!(f, "schema id {id}"),
        }
    }
}

/// One schema as a registry or a directory holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub subject: Option<String>,
    pub version: Option<u32>,
    /// `None` for a file whose id no registry has given.
    pub id: Option<u32>,
    pub schema: String,
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

/// An entry with all that it refers to, each after those that it refers to itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bundle {
    pub entry: Entry,
    pub referenced: Vec<(Reference, Entry)>,
}

#[derive(Debug)]
pub(crate) struct Registered {
    pub schema: Schema,
    pub bundle: Bundle,
}

impl Registered {
    pub fn parse(bundle: Bundle) -> Result<Arc<Registered>> {
        let referenced: Vec<&str> = bundle.referenced.iter().map(|(_, entry)| entry.schema.as_str()).collect();
        Ok(Arc::new(Registered { schema: Schema::parse(&bundle.entry.schema, &referenced)?, bundle }))
    }

    /// The registry's id, or else one made up from the fingerprint, far above those that registries give.
    pub fn id(&self) -> u32 {
        self.bundle.entry.id.unwrap_or(MADE_UP_IDS + self.schema.fingerprint as u32 % MADE_UP_IDS)
    }

    pub fn is_made_up(id: u32) -> bool {
        id >= MADE_UP_IDS
    }

    pub fn version(&self) -> u32 {
        self.bundle.entry.version.unwrap_or_default()
    }
}

/// Somewhere that holds entries.
pub(crate) trait Source {
    /// `is_reference` lets it find a version that was deleted while others still refer to it.
    fn entry(&self, lookup: &Lookup, is_reference: bool) -> impl Future<Output = Result<Entry>> + Send;
}

/// Fetches an entry and all that it refers to.
pub(crate) async fn bundle(source: &(impl Source + Sync), lookup: &Lookup) -> Result<Bundle> {
    complete(source, source.entry(lookup, false).await?).await
}

/// Fetches all that an entry refers to.
pub(crate) async fn complete(source: &(impl Source + Sync), entry: Entry) -> Result<Bundle> {
    let lookup = entry.subject.as_deref().map_or("the schema".into(), |subject| format!("{:?}", excerpt(subject)));
    let mut referenced = Vec::new();
    // Whether each one met is complete. One that is not is on the stack.
    let mut met = HashMap::new();
    let mut stack: Vec<(Reference, Option<Entry>)> =
        entry.references.iter().rev().map(|next| (next.clone(), None)).collect();
    while let Some((reference, fetched)) = stack.pop() {
        let key = Lookup::Version(reference.subject.clone(), Version::Number(reference.version));
        match (fetched, met.get(&key)) {
            (Some(fetched), _) => {
                met.insert(key, true);
                referenced.push((reference, fetched));
            }
            (None, Some(true)) => {}
            (None, Some(false)) => {
                return Err(error!(Schema, "{lookup}: its references go round in a circle at {key}"));
            }
            (None, None) if met.len() >= limits::REFERENCES => {
                return Err(error!(Schema, "{lookup} refers to more than {} schemas", limits::REFERENCES));
            }
            (None, None) => {
                let fetched = source
                    .entry(&key, true)
                    .await
                    .map_err(|cause| cause.at(format_args!("a reference of {lookup}")))?;
                let inner: Vec<_> = fetched.references.iter().rev().map(|next| (next.clone(), None)).collect();
                met.insert(key, false);
                stack.push((reference, Some(fetched)));
                stack.extend(inner);
            }
        }
    }
    Ok(Bundle { entry, referenced })
}

/// The config's registry, or else its directory.
pub(crate) struct Schemas {
    directory: Directory,
    remote: Option<(Client, Cache)>,
}

impl Schemas {
    /// Unless it `may_store`, the disk cache is read but never written.
    pub fn new(config: &Config, may_store: bool) -> Result<Schemas> {
        let remote =
            |registry| Result::<_>::Ok((Client::new(registry)?, Cache::new(&config.state_dir, registry, may_store)));
        Ok(Schemas {
            directory: Directory::new(&config.schemas.directory),
            remote: config.schemas.registry.as_ref().map(remote).transpose()?,
        })
    }

    /// Asks the source. Only when a registry cannot be reached does the disk cache answer.
    pub async fn get(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        let parse = |bundle| Registered::parse(bundle).map_err(|cause| cause.at(lookup));
        let Some((client, cache)) = &self.remote else { return parse(bundle(&self.directory, lookup).await?) };
        match bundle(client, lookup).await {
            Ok(bundle) => parse(bundle).inspect(|found| cache.put(lookup, &found.bundle)),
            Err(outage) if outage.kind() == ErrorKind::Registry => {
                let cached =
                    cache.get(lookup).ok_or_else(|| error!(Registry, "{outage}; no copy of {lookup} is cached"))?;
                tracing::warn!("{outage}; using the cached copy of {lookup}");
                parse(cached)
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// A file of the directory whose schema has this fingerprint.
    pub async fn find_fingerprint(&self, fingerprint: u64) -> Option<Arc<Registered>> {
        self.directory.search(|found| found.schema.fingerprint == fingerprint).await
    }

    /// Looks in the directory and then in the disk cache, and never at the network.
    pub async fn get_offline(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        let cached = || self.remote.as_ref().and_then(|(_, cache)| cache.get(lookup));
        let found = bundle(&self.directory, lookup).await.or_else(|absent| cached().ok_or(absent))?;
        Registered::parse(found).map_err(|cause| cause.at(lookup))
    }
}
