//! Tools for schemas: keeping the directory and the registry in step, and comparing versions.

mod plan;
mod pull;
mod push;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::Starter;
use crate::avro::Difference;
use crate::config::{Config, Version};
use crate::error::{ErrorKind, Result, error};
use crate::registry::{
    Client, Directory, Lookup, Registered, Source, bundle, complete, refusal_status,
};

/// A config's schemas directory and its registry. Only [`push`](SchemaTools::push) makes any call but GET.
pub struct SchemaTools {
    config: Config,
    directory: Directory,
    client: Option<Client>,
}

/// One subject, as [`SchemaTools::list`] finds it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// Its name.
    pub subject: String,
    /// The schema keys that use it.
    pub keys: Vec<String>,
    /// Its versions in the directory.
    pub directory: Vec<u32>,
    /// Its versions in the registry, if there is one.
    pub registry: Option<Vec<u32>>,
}

impl SchemaTools {
    /// It calls nothing until it is used.
    pub fn open(config: &Config) -> Result<SchemaTools> {
        let client = config
            .schemas
            .registry
            .as_ref()
            .map(Client::new)
            .transpose()?;
        Ok(SchemaTools {
            config: config.clone(),
            directory: Directory::new(&config.schemas.directory),
            client,
        })
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or_else(|| {
            error!(
                Config,
                "there is no registry; set amqp.schemas.registry_url or SCHEMA_REGISTRY_URL"
            )
        })
    }

    fn configured(&self) -> BTreeSet<String> {
        self.config
            .schema_keys()
            .filter_map(|(_, subject, _)| subject.map(str::to_owned))
            .collect()
    }

    async fn local(&self, subject: &str, version: Version) -> Result<Arc<Registered>> {
        let lookup = Lookup::Version(subject.to_owned(), version);
        Registered::parse(bundle(&self.directory, &lookup).await?).map_err(|cause| cause.at(lookup))
    }

    async fn fetch(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        Registered::parse(bundle(self.client()?, lookup).await?).map_err(|cause| cause.at(lookup))
    }

    /// `None` if the registry says that it has no such subject or version.
    async fn fetch_if_any(&self, lookup: &Lookup) -> Result<Option<Arc<Registered>>> {
        let client = self.client()?;
        match client.entry(lookup).await {
            Ok(entry) => Registered::parse(complete(client, entry).await?)
                .map(Some)
                .map_err(|cause| cause.at(lookup)),
            Err(cause) if cause.kind() == ErrorKind::Schema && refusal_status(&cause).is_some() => {
                Ok(None)
            }
            Err(cause) => Err(cause),
        }
    }

    async fn remote(&self, subject: &str, version: Version) -> Result<Option<Arc<Registered>>> {
        self.fetch_if_any(&Lookup::Version(subject.to_owned(), version))
            .await
    }

    /// From the registry if there is one and it has it, else from the directory.
    async fn either(&self, subject: &str, version: Version) -> Result<Arc<Registered>> {
        let remote = if self.client.is_some() {
            self.remote(subject, version).await?
        } else {
            None
        };
        match remote {
            Some(found) => Ok(found),
            None if self.client.is_some() => self
                .local(subject, version)
                .await
                .map_err(|cause| cause.at("it is not in the registry")),
            None => self.local(subject, version).await,
        }
    }

    /// The subjects of the config and the directory, and with `all`, every one of the registry.
    pub async fn list(&self, all: bool) -> Result<Vec<Listed>> {
        let mut subjects = self.configured();
        subjects.extend(self.directory.subjects());
        if all {
            subjects.extend(self.client()?.subjects().await?);
        }
        let mut listed = Vec::new();
        for subject in subjects {
            let keys = self
                .config
                .schema_keys()
                .filter(|(_, own, _)| *own == Some(&subject))
                .map(|(key, ..)| key.to_owned())
                .collect();
            let registry = match &self.client {
                Some(client) => Some(client.versions(&subject).await?),
                None => None,
            };
            listed.push(Listed {
                keys,
                directory: self.directory.versions(&subject),
                registry,
                subject,
            });
        }
        Ok(listed)
    }

    /// Compares two versions of a subject. Each comes from the registry, or else from the directory.
    pub async fn compare(&self, subject: &str, old: Version, new: Version) -> Result<Difference> {
        let (old, new) = (
            self.either(subject, old).await?,
            self.either(subject, new).await?,
        );
        Ok(Difference::between(
            format!(
                "{subject}: version {} to version {}",
                old.version(),
                new.version()
            ),
            &old.schema,
            &new.schema,
        ))
    }

    /// Compares each version in the directory with the registry's, for some subjects or for all.
    /// One that the registry lacks is compared with the registry's latest, which it would follow.
    pub async fn drift(&self, subjects: &[String]) -> Result<Vec<Difference>> {
        self.client()?;
        let mut differences = Vec::new();
        for (subject, version) in self.files(subjects)? {
            let local = self.local(&subject, Version::Number(version)).await?;
            differences.push(
                match self.remote(&subject, Version::Number(version)).await? {
                    Some(remote) => drift(&subject, &remote, &local),
                    None => {
                        let latest = self.remote(&subject, Version::Latest).await?;
                        let mut difference =
                            drift(&subject, latest.as_ref().unwrap_or(&local), &local);
                        let basis = latest.map(|latest| {
                            format!(", compared here with its version {}", latest.version())
                        });
                        difference.added.insert(
                            0,
                            format!(
                                "the whole version, which the registry lacks{}",
                                basis.unwrap_or_default()
                            ),
                        );
                        difference
                    }
                },
            );
        }
        Ok(differences)
    }

    /// How the directory differs from the registry in one version, if both have it.
    pub(crate) async fn drift_of(
        &self,
        subject: &str,
        version: Version,
    ) -> Result<Option<Difference>> {
        let remote = match self
            .fetch(&Lookup::Version(subject.to_owned(), version))
            .await
        {
            Ok(remote) => remote,
            Err(cause) if cause.kind() == ErrorKind::Schema => return Ok(None),
            Err(cause) => return Err(cause),
        };
        Ok(self
            .local(subject, Version::Number(remote.version()))
            .await
            .ok()
            .map(|local| drift(subject, &remote, &local)))
    }

    /// The directory's versions of some subjects, or of all.
    fn files(&self, subjects: &[String]) -> Result<Vec<(String, u32)>> {
        let mut files = Vec::new();
        for subject in if subjects.is_empty() {
            self.directory.subjects()
        } else {
            subjects.to_vec()
        } {
            let versions = self.directory.versions(&subject);
            if versions.is_empty() {
                return Err(error!(
                    Schema,
                    "{} has no subject {subject:?}",
                    self.config.schemas.directory.display()
                ));
            }
            files.extend(
                versions
                    .into_iter()
                    .map(|version| (subject.clone(), version)),
            );
        }
        Ok(files)
    }

    /// A starter for the latest version of a subject, from the registry or else from the directory.
    pub async fn starter(&self, subject: &str) -> Result<Starter> {
        Starter::new(subject, &*self.either(subject, Version::Latest).await?)
    }
}

/// Doc strings and layout do not count: registries rewrite a schema's text.
fn is_same(a: &Registered, b: &Registered) -> bool {
    Difference::between(String::new(), &a.schema, &b.schema).is_empty()
}

/// The subjects and versions of what a schema refers to, each after those that it needs.
fn references(schema: &Registered) -> impl Iterator<Item = (String, u32)> {
    schema
        .bundle
        .referenced
        .iter()
        .map(|(reference, _)| (reference.subject.clone(), reference.version))
}

fn drift(subject: &str, remote: &Registered, local: &Registered) -> Difference {
    let mut difference = Difference::between(
        format!(
            "{subject} version {}: registry to directory",
            local.version()
        ),
        &remote.schema,
        &local.schema,
    );
    if let Some(id) = local
        .bundle
        .entry
        .id
        .filter(|id| *id != remote.id() && local.version() == remote.version())
    {
        difference
            .changed
            .push(format!("the id: {} to {id}", remote.id()));
    }
    difference
}
