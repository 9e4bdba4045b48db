//! Pulls schemas from the registry into the directory.

use std::collections::HashSet;

use super::{SchemaTools, SubjectVersion};
use crate::config::Version;
use crate::error::{ErrorKind, Result, error};
use crate::registry::{Entry, Lookup, Registered, complete};
use crate::tools::finding::Finding;

impl SchemaTools {
    /// Writes subjects to the directory, with their ids and all that they refer to. If `subjects`
    /// is empty, it takes all the configured ones. It takes every version, unless `only` names one.
    /// A file that holds another schema is replaced only with `force`.
    pub async fn pull(
        &self,
        subjects: &[String],
        only: Option<Version>,
        force: bool,
    ) -> Result<Vec<Finding>> {
        let subjects = match subjects {
            [] => self.configured_subjects().into_iter().collect(),
            named => named.to_vec(),
        };
        let mut findings = Vec::new();
        let mut seen = HashSet::new();
        for subject in subjects {
            for version in self.versions_to_pull(&subject, only).await? {
                let lookup = Lookup::Version(subject.clone(), version);
                let pulled = self.fetch(&lookup).await?;
                let referenced = pulled.bundle.referenced.iter().map(|each| &each.entry);
                for entry in referenced.chain([&pulled.bundle.entry]) {
                    let file = SubjectVersion {
                        subject: entry.subject.clone().unwrap_or_default(),
                        version: entry.version.unwrap_or_default(),
                    };
                    if !seen.insert(file.clone()) {
                        continue;
                    }
                    // A problem with one schema is a finding. A problem with the disk ends the job.
                    findings.push(match self.save(&file, entry, force).await {
                        Ok(done) => Finding::passed(format!("{file}: {done}")),
                        Err(cause) if cause.kind() == ErrorKind::Schema => {
                            Finding::failed(file.to_string(), cause)
                        }
                        Err(cause) => return Err(cause),
                    });
                }
            }
        }
        Ok(findings)
    }

    async fn versions_to_pull(&self, subject: &str, only: Option<Version>) -> Result<Vec<Version>> {
        if let Some(version) = only {
            return Ok(vec![version]);
        }
        let listed = self.client()?.versions(subject).await?;
        if listed.is_empty() {
            // Asking for the latest gives the registry's own error for an unknown subject.
            return Ok(vec![Version::Latest]);
        }
        Ok(listed.into_iter().map(Version::Number).collect())
    }

    /// Saves an entry, and says what was done. All that it refers to must be saved already.
    async fn save(&self, file: &SubjectVersion, entry: &Entry, force: bool) -> Result<&str> {
        let path = self.directory.path(&file.subject, file.version);
        if path.exists() {
            if self.holds_same_schema(file, entry).await? {
                self.directory.record(&file.subject, file.version, entry)?;
                return Ok("the same; its id is recorded");
            }
            if !force {
                return Err(error!(
                    Schema,
                    "{} is another schema than the registry's; \
                     see `avropub schema diff`, or replace it with --force",
                    path.display()
                ));
            }
        }
        self.directory.write(&file.subject, file.version, entry)?;
        Ok("written")
    }

    /// Whether a file holds the registry's schema. It is read with the registry's references, since
    /// its own may not have been recorded yet.
    async fn holds_same_schema(&self, file: &SubjectVersion, remote: &Entry) -> Result<bool> {
        let theirs = Registered::parse(complete(&self.directory, remote.clone()).await?)?;
        let mut local = self
            .directory
            .read(&file.subject, Version::Number(file.version))?;
        local.references = remote.references.clone();
        let ours = complete(&self.directory, local)
            .await
            .and_then(Registered::parse);
        Ok(ours.is_ok_and(|ours| ours.is_same_schema(&theirs)))
    }
}
