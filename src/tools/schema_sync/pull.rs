//! Pulls schemas from the registry into the directory.

use std::collections::HashSet;

use super::{SchemaTools, is_same};
use crate::config::Version;
use crate::error::{ErrorKind, Result, error};
use crate::registry::{Entry, Lookup, Registered, complete};
use crate::tools::finding::Finding;

impl SchemaTools {
    /// Writes some subjects, or all the configured ones, to the directory with their ids and all
    /// that they refer to: one version, or else every one. A file that holds another schema is
    /// replaced only with `force`.
    pub async fn pull(
        &self,
        subjects: &[String],
        only: Option<Version>,
        force: bool,
    ) -> Result<Vec<Finding>> {
        let subjects = if subjects.is_empty() {
            self.configured().into_iter().collect()
        } else {
            subjects.to_vec()
        };
        let mut findings = Vec::new();
        let mut seen = HashSet::new();
        for subject in subjects {
            for version in self.versions_to_pull(&subject, only).await? {
                let pulled = self
                    .fetch(&Lookup::Version(subject.clone(), version))
                    .await?;
                let referenced = pulled.bundle.referenced.iter().map(|(_, entry)| entry);
                for entry in referenced.chain([&pulled.bundle.entry]) {
                    let subject = entry.subject.as_deref().unwrap_or_default();
                    let version = entry.version.unwrap_or_default();
                    if !seen.insert((subject.to_owned(), version)) {
                        continue;
                    }
                    // What is wrong with one schema is a finding. What is wrong with the disk ends the job.
                    let name = format!("{subject} version {version}");
                    findings.push(match self.save(subject, version, entry, force).await {
                        Ok(done) => Finding::passed(format!("{name}: {done}"), &[]),
                        Err(cause) if cause.kind() == ErrorKind::Schema => {
                            Finding::new(name, Err(cause))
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
        // Asking for the latest of a subject with no versions gives the error that says so.
        Ok(if listed.is_empty() {
            vec![Version::Latest]
        } else {
            listed.into_iter().map(Version::Number).collect()
        })
    }

    /// All that `entry` refers to is in the directory already.
    async fn save(
        &self,
        subject: &str,
        version: u32,
        entry: &Entry,
        force: bool,
    ) -> Result<&'static str> {
        let path = self.directory.path(subject, version);
        if path.exists() {
            let theirs = complete(&self.directory, entry.clone())
                .await
                .and_then(Registered::parse)?;
            let file = self.directory.read(subject, Version::Number(version))?;
            let ours = complete(
                &self.directory,
                Entry {
                    references: entry.references.clone(),
                    ..file
                },
            )
            .await;
            if ours
                .and_then(Registered::parse)
                .is_ok_and(|ours| is_same(&ours, &theirs))
            {
                return self
                    .directory
                    .record(subject, version, entry)
                    .map(|()| "the same; its id is recorded");
            } else if !force {
                return Err(error!(
                    Schema,
                    "{} is another schema than the registry's; see `avropub schema diff`, or replace it with --force",
                    path.display()
                ));
            }
        }
        self.directory
            .write(subject, version, entry)
            .map(|()| "written")
    }
}
