//! Tools for schemas: keeping the directory and the registry in step, and comparing versions.

mod compatibility;
mod diff;
mod plan;
mod pull;
mod push;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::starter::Starter;
use crate::config::{Config, Version};
use crate::error::{ErrorKind, Result, error};
use crate::registry::{
    Client, Directory, Lookup, Registered, Source, bundle, complete, refusal_status,
};

/// A config's schemas directory and its registry. Only [`push`](SchemaTools::push) changes the
/// registry.
pub struct SchemaTools {
    config: Config,
    directory: Directory,
    client: Option<Client>,
}

impl fmt::Debug for SchemaTools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchemaTools")
            .field("directory", &self.config.schemas.directory)
            .field("registry", &self.config.schemas.registry)
            .finish_non_exhaustive()
    }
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

/// One version of one subject, which is one file of the directory.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SubjectVersion {
    subject: String,
    version: u32,
}

impl SubjectVersion {
    fn new(subject: &str, version: u32) -> SubjectVersion {
        SubjectVersion {
            subject: subject.to_owned(),
            version,
        }
    }

    fn lookup(&self) -> Lookup {
        Lookup::numbered(&self.subject, self.version)
    }

    /// What a schema refers to, each after those that it needs.
    fn referenced_by(schema: &Registered) -> Vec<SubjectVersion> {
        let referenced = schema.bundle.referenced.iter();
        referenced
            .map(|each| SubjectVersion::new(&each.reference.subject, each.reference.version))
            .collect()
    }
}

impl fmt::Display for SubjectVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} version {}", self.subject, self.version)
    }
}

impl SchemaTools {
    /// It makes no call to the registry until it is used.
    pub fn open(config: &Config) -> Result<SchemaTools> {
        let registry = config.schemas.registry.as_ref();
        Ok(SchemaTools {
            config: config.clone(),
            directory: Directory::new(&config.schemas.directory),
            client: registry.map(Client::new).transpose()?,
        })
    }

    /// The subjects of the config and the directory, and with `all`, every one of the registry.
    pub async fn list(&self, all: bool) -> Result<Vec<Listed>> {
        let mut subjects = self.configured_subjects();
        subjects.extend(self.directory.subjects());
        if all {
            subjects.extend(self.client()?.subjects().await?);
        }
        let mut listed = Vec::new();
        for subject in subjects {
            let mut keys = Vec::new();
            for (key, entry) in &self.config.schemas.subjects {
                if entry.subject.as_ref() == Some(&subject) {
                    keys.push(key.clone());
                }
            }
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

    /// A starter for the latest version of a subject, from the registry or else from the directory.
    pub async fn starter(&self, subject: &str) -> Result<Starter> {
        let latest = self.fetch_or_read(subject, Version::Latest).await?;
        Starter::new(subject, &latest)
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_ref().ok_or_else(|| {
            error!(
                Config,
                "there is no registry; set amqp.schemas.registry_url or SCHEMA_REGISTRY_URL"
            )
        })
    }

    fn configured_subjects(&self) -> BTreeSet<String> {
        let entries = self.config.schemas.subjects.values();
        entries.filter_map(|entry| entry.subject.clone()).collect()
    }

    /// The directory's versions of some subjects, or of all if `subjects` is empty.
    fn files(&self, subjects: &[String]) -> Result<Vec<SubjectVersion>> {
        let subjects = match subjects {
            [] => self.directory.subjects(),
            named => named.to_vec(),
        };
        let mut files = Vec::new();
        for subject in subjects {
            let versions = self.directory.versions(&subject);
            if versions.is_empty() {
                let directory = self.config.schemas.directory.display();
                return Err(error!(Schema, "{directory} has no subject {subject:?}"));
            }
            for version in versions {
                files.push(SubjectVersion::new(&subject, version));
            }
        }
        Ok(files)
    }

    /// Reads a schema from the directory.
    async fn read(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        Registered::parse(bundle(&self.directory, lookup).await?).map_err(|cause| cause.at(lookup))
    }

    /// Fetches a schema from the registry.
    async fn fetch(&self, lookup: &Lookup) -> Result<Arc<Registered>> {
        Registered::parse(bundle(self.client()?, lookup).await?).map_err(|cause| cause.at(lookup))
    }

    /// Gives `None` if the registry says that it has no such subject or version.
    async fn fetch_if_any(&self, lookup: &Lookup) -> Result<Option<Arc<Registered>>> {
        let client = self.client()?;
        let entry = match client.entry(lookup).await {
            Ok(entry) => entry,
            Err(cause) if cause.kind() == ErrorKind::Schema && refusal_status(&cause).is_some() => {
                return Ok(None);
            }
            Err(cause) => return Err(cause),
        };
        let bundle = complete(client, entry).await?;
        let found = Registered::parse(bundle).map_err(|cause| cause.at(lookup))?;
        Ok(Some(found))
    }

    /// Takes a schema from the registry if there is one that has it, and else from the directory.
    async fn fetch_or_read(&self, subject: &str, version: Version) -> Result<Arc<Registered>> {
        let lookup = Lookup::Version(subject.to_owned(), version);
        if self.client.is_none() {
            return self.read(&lookup).await;
        }
        if let Some(found) = self.fetch_if_any(&lookup).await? {
            return Ok(found);
        }
        let read = self.read(&lookup).await;
        read.map_err(|cause| cause.at("it is not in the registry"))
    }
}
