//! Decides where a schema is taken from: the registry, its disk cache, or the directory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::cache::Cache;
use super::client::Client;
use super::connection::refusal_status;
use super::directory::Directory;
use super::entry::{Lookup, Registered, context_of};
use super::references::{Source, bundle};
use super::siblings::is_unresolved;
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result, error};

/// How long a schema is used before it is asked for again.
pub(crate) const REFRESH: Duration = Duration::from_secs(300);
/// Producers choose what a consumer looks up, so the memory of ids is emptied at this size.
const REMEMBERED_IDS: usize = 1000;

/// Finds schemas in the config's registry, or in its directory if it has no registry.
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
        let remote = match &config.schemas.registry {
            Some(registry) => Some(Remote {
                client: Client::new(registry)?,
                cache: Cache::new(&config.state_dir, registry, may_store),
            }),
            None => None,
        };
        Ok(SchemaFinder {
            directory: Directory::new(&config.schemas.directory),
            remote,
            by_id: Mutex::default(),
        })
    }

    fn cache(&self) -> Option<&Cache> {
        self.remote.as_ref().map(|remote| &remote.cache)
    }

    /// Asks the registry or the directory. The disk cache answers only if the registry cannot be
    /// reached.
    pub async fn get(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        let parse = |bundle| Registered::parse(bundle).map_err(|cause| cause.at(lookup));
        let Some(Remote { client, cache }) = &self.remote else {
            let found = parse(bundle(&self.directory, lookup).await?)?;
            self.watch_id(lookup, &found);
            return Ok(found);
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

    /// The subject's versions in ascending order, from the same place as [`get`](Self::get).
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

    /// Looks in the directory and then in the disk cache. It never uses the network.
    pub async fn get_offline(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        let found = match bundle(&self.directory, lookup).await {
            Ok(found) => found,
            Err(cause) if is_unresolved(&cause) => return Err(cause),
            Err(absent) => self
                .cache()
                .and_then(|cache| cache.get(lookup))
                .ok_or(absent)?,
        };
        Registered::parse(found).map_err(|cause| cause.at(lookup))
    }

    /// The subject's versions in the directory and the disk cache, in ascending order.
    pub fn versions_offline(&self, subject: &str) -> Vec<u32> {
        let mut versions = self.directory.versions(subject);
        if let Some(cache) = self.cache() {
            versions.extend(cache.versions(subject).unwrap_or_default());
        }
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

    /// Whether the registry refuses only the call that failed with `status`, and not every call of
    /// this account. `others` are lookups that are expected to work.
    pub async fn refuses_only_one(&self, status: u16, others: &[Lookup]) -> bool {
        let Some(Remote { client, .. }) = &self.remote else {
            return false;
        };
        for lookup in others {
            if got_through(client.entry(lookup).await.err(), status) {
                return true;
            }
        }
        got_through(client.subjects().await.err(), status)
    }

    /// Logs an error if an id now stands for another schema than it did, in this process or in the
    /// disk cache.
    fn watch_id(&self, lookup: &Lookup, found: &Arc<Registered>) {
        let Some(id) = found.bundle.entry.id else {
            return;
        };
        let context = lookup.subject().and_then(context_of);
        let by_id = Lookup::Id(id, context.map(str::to_owned));
        let mut earlier = self.remember(by_id.clone(), found);

        if let Some(cache) = self.cache() {
            // Several subjects can share an id, so its cached copy names none of them.
            let mut anonymous = found.bundle.clone();
            anonymous.entry.subject = None;
            anonymous.entry.version = None;
            if earlier.is_none()
                && let Some(cached) = cache.get(&by_id).or_else(|| cache.get(lookup))
                && cached.entry.id == Some(id)
                && cached != anonymous
            {
                earlier = Registered::parse(cached).ok();
            }
            cache.put(&by_id, &anonymous);
        }

        if earlier.is_some_and(|earlier| !earlier.is_same_schema(found)) {
            tracing::error!(
                "schema id {id} has changed: it now stands for another schema than before \
                 ({lookup}). Messages that were written with the earlier one will be misread; \
                 check whether the registry was reset or replaced"
            );
        }
    }

    /// Notes what an id stands for, and returns what it stood for before.
    fn remember(&self, id: Lookup, found: &Arc<Registered>) -> Option<Arc<Registered>> {
        let mut by_id = self.by_id.lock().unwrap_or_else(PoisonError::into_inner);
        if by_id.len() >= REMEMBERED_IDS {
            by_id.clear();
        }
        by_id.insert(id, Arc::clone(found))
    }
}

/// Whether a call's result shows that the registry lets this account in, after an earlier call was
/// refused with `refused_status`.
fn got_through(failure: Option<Error>, refused_status: u16) -> bool {
    match failure {
        None => true,
        Some(cause) if cause.kind() == ErrorKind::Schema => true,
        Some(cause) => refusal_status(&cause) == Some(404) && refused_status != 404,
    }
}
