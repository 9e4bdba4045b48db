//! Finds schemas: in a registry, with a disk cache for its outages, or in a directory.

mod cache;
mod client;
mod connection;
mod directory;
mod entry;
mod exchange;
mod rules;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cache::Cache;
pub(crate) use client::{Client, Verdict};
pub(crate) use connection::refusal_status;
pub(crate) use directory::Directory;
pub(crate) use entry::{
    Bundle, Entry, Lookup, Reference, Registered, Source, bundle, complete, context_of,
};
pub(crate) use rules::{Activity, is_rule_refusal};

use crate::avro::Difference;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result, error};

/// How long a schema is used before it is asked for again.
pub(crate) const REFRESH: Duration = Duration::from_secs(300);
/// Producers choose what a consumer looks up, so the memory of ids is emptied at this size.
const REMEMBERED_IDS: usize = 1000;

/// The config's registry, or else its directory.
pub(crate) struct SchemaFinder {
    directory: Directory,
    remote: Option<Remote>,
    /// What each id of each context stood for when it was last seen.
    by_id: Mutex<HashMap<Lookup, Arc<Registered>>>,
}

struct Remote {
    client: Client,
    cache: Cache,
}

impl SchemaFinder {
    /// Unless it `may_store`, the disk cache is read but never written.
    pub fn new(config: &Config, may_store: bool) -> Result<SchemaFinder> {
        let mut remote = None;
        if let Some(registry) = &config.schemas.registry {
            let cache = Cache::new(&config.state_dir, registry, may_store);
            remote = Some(Remote {
                client: Client::new(registry)?,
                cache,
            });
        }
        Ok(SchemaFinder {
            directory: Directory::new(&config.schemas.directory),
            remote,
            by_id: Mutex::default(),
        })
    }

    /// Asks the source. Only when a registry cannot be reached does the disk cache answer.
    pub async fn get(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        let parse = |bundle| Registered::parse(bundle).map_err(|cause| cause.at(lookup));
        let Some(Remote { client, cache }) = &self.remote else {
            return parse(bundle(&self.directory, lookup).await?)
                .inspect(|found| self.watch_id(lookup, found));
        };
        match bundle(client, lookup).await {
            Ok(bundle) => {
                let found = parse(bundle)?;
                self.watch_id(lookup, &found);
                cache.put(lookup, &found.bundle);
                Ok(found)
            }
            Err(outage) if outage.kind() == ErrorKind::Registry => {
                let cached = cache
                    .get(lookup)
                    .ok_or_else(|| error!(Registry, "{outage}; no copy of {lookup} is cached"))?;
                tracing::warn!("{outage}; using the cached copy of {lookup}");
                parse(cached)
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// The subject's versions in ascending order, from where [`get`](SchemaFinder::get) would take them.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>> {
        let Some(Remote { client, cache }) = &self.remote else {
            return Ok(self.directory.versions(subject));
        };
        match client.versions(subject).await {
            Ok(versions) => {
                cache.put_versions(subject, &versions);
                Ok(versions)
            }
            Err(outage) if outage.kind() == ErrorKind::Registry => {
                cache.versions(subject).ok_or(outage)
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// Looks in the directory and then in the disk cache, and never at the network.
    pub async fn get_offline(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        let cached = || {
            self.remote
                .as_ref()
                .and_then(|remote| remote.cache.get(lookup))
        };
        let found = bundle(&self.directory, lookup)
            .await
            .or_else(|absent| cached().ok_or(absent))?;
        Registered::parse(found).map_err(|cause| cause.at(lookup))
    }

    /// The subject's versions in ascending order, from where [`get_offline`](SchemaFinder::get_offline) would take them.
    pub fn versions_offline(&self, subject: &str) -> Vec<u32> {
        let mut versions = self.directory.versions(subject);
        versions.extend(
            self.remote
                .as_ref()
                .and_then(|remote| remote.cache.versions(subject))
                .unwrap_or_default(),
        );
        versions.sort_unstable();
        versions.dedup();
        versions
    }

    /// A file of the directory whose schema has this fingerprint.
    pub async fn find_fingerprint(&self, fingerprint: u64) -> Option<Arc<Registered>> {
        self.directory
            .search(|found| found.schema.fingerprint == fingerprint)
            .await
    }

    /// Whether the registry refuses only the call that failed with `status`, and not every call of this account.
    /// `others` are lookups that are expected to work.
    pub async fn refuses_only_one(&self, status: u16, others: &[Lookup]) -> bool {
        let Some(Remote { client, .. }) = &self.remote else {
            return false;
        };
        let gets_through = |failure: Option<Error>| match failure {
            None => true,
            Some(cause) if cause.kind() == ErrorKind::Schema => true,
            Some(cause) => {
                refusal_status(&cause).is_some_and(|other| other == 404 && other != status)
            }
        };
        for lookup in others {
            if gets_through(client.entry(lookup).await.err()) {
                return true;
            }
        }
        gets_through(client.subjects().await.err())
    }

    /// Logs an error if an id now stands for another schema than it did, in this process or in the disk cache.
    fn watch_id(&self, lookup: &Lookup, found: &Arc<Registered>) {
        let Some(id) = found.bundle.entry.id else {
            return;
        };
        let key = Lookup::Id(id, lookup.subject().and_then(context_of).map(str::to_owned));
        let mut earlier = {
            let mut by_id = self.by_id.lock().unwrap_or_else(PoisonError::into_inner);
            if by_id.len() >= REMEMBERED_IDS {
                by_id.clear();
            }
            by_id.insert(key.clone(), Arc::clone(found))
        };
        if let Some(Remote { cache, .. }) = &self.remote {
            let mut anonymous = found.bundle.clone();
            (anonymous.entry.subject, anonymous.entry.version) = (None, None);
            if earlier.is_none() {
                let cached = cache.get(&key).or_else(|| cache.get(lookup));
                let differing =
                    cached.filter(|cached| cached.entry.id == Some(id) && *cached != anonymous);
                earlier = differing.and_then(|cached| Registered::parse(cached).ok());
            }
            cache.put(&key, &anonymous);
        }
        if earlier.is_some_and(|earlier| {
            !Difference::between(String::new(), &earlier.schema, &found.schema).is_empty()
        }) {
            tracing::error!(
                "schema id {id} has changed: it now stands for another schema than before ({lookup}). Messages that \
                 were written with the earlier one will be misread; check whether the registry was reset or replaced"
            );
        }
    }
}
