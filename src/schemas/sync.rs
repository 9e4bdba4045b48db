//! Pulls schemas from the registry into the directory, and pushes them the other way.

use std::collections::HashSet;

use super::{Difference, SchemaTools};
use crate::config::Version;
use crate::error::{ErrorKind, Result, error};
use crate::finding::Finding;
use crate::registry::{Entry, Lookup, Registered, bundle, complete};

/// Doc strings and layout do not count: registries rewrite a schema's text.
fn is_same(a: &Registered, b: &Registered) -> bool {
    Difference::between(String::new(), &a.schema, &b.schema).is_empty()
}

/// The subjects and versions of what a schema refers to, each after those that it needs.
fn references(schema: &Registered) -> impl Iterator<Item = (String, u32)> {
    schema.bundle.referenced.iter().map(|(reference, _)| (reference.subject.clone(), reference.version))
}

/// What is wrong with one schema is a finding. What is wrong with the registry or the disk ends the job.
fn finding(subject: &str, version: u32, result: Result<&str>) -> Result<Finding> {
    match result {
        Ok(done) => Ok(Finding::new(format!("{subject} version {version}: {done}"), Ok::<_, String>(()))),
        Err(cause) if cause.kind() == ErrorKind::Schema => {
            Ok(Finding::new(format!("{subject} version {version}"), Err(cause)))
        }
        Err(cause) => Err(cause),
    }
}

impl SchemaTools {
    /// Writes some subjects, or all the configured ones, to the directory with their ids and all
    /// that they refer to: one version, or else every one. A file that holds another schema is
    /// replaced only with `force`.
    pub async fn pull(&self, subjects: &[String], only: Option<Version>, force: bool) -> Result<Vec<Finding>> {
        let (mut findings, mut seen) = (Vec::new(), HashSet::new());
        for subject in if subjects.is_empty() { self.configured().into_iter().collect() } else { subjects.to_vec() } {
            let listed = if only.is_some() { Vec::new() } else { self.client()?.versions(&subject).await? };
            for version in if listed.is_empty() {
                vec![only.unwrap_or(Version::Latest)]
            } else {
                listed.into_iter().map(Version::Number).collect()
            } {
                let pulled =
                    Registered::parse(bundle(self.client()?, &Lookup::Version(subject.clone(), version)).await?)?;
                let entries = pulled.bundle.referenced.iter().map(|(_, entry)| entry).chain([&pulled.bundle.entry]);
                for ((subject, version), entry) in
                    references(&pulled).chain([(subject.clone(), pulled.version())]).zip(entries)
                {
                    if seen.insert((subject.clone(), version)) {
                        findings.push(finding(&subject, version, self.save(&subject, version, entry, force).await)?);
                    }
                }
            }
        }
        Ok(findings)
    }

    /// All that `entry` refers to is in the directory already.
    async fn save(&self, subject: &str, version: u32, entry: &Entry, force: bool) -> Result<&'static str> {
        let path = self.directory.path(subject, version);
        if path.exists() {
            let theirs = complete(&self.directory, entry.clone()).await.and_then(Registered::parse)?;
            let ours = self
                .directory
                .read(subject, Version::Number(version))
                .map(|file| Entry { references: entry.references.clone(), ..file })?;
            let ours = complete(&self.directory, ours).await.and_then(Registered::parse);
            if ours.is_ok_and(|ours| is_same(&ours, &theirs)) {
                return self.directory.record(subject, version, entry).map(|()| "the same; its id is recorded");
            } else if !force {
                return Err(error!(
                    Schema,
                    "{} is another schema than the registry's; see `avropub schema diff`, or replace it with --force",
                    path.display()
                ));
            }
        }
        self.directory.write(subject, version, entry).map(|()| "written")
    }

    /// Registers the directory's versions of some subjects, or of all, each after what it refers
    /// to, and records their ids. It stops at the first that fails. It can be run twice.
    pub async fn push(&self, subjects: &[String], dry_run: bool) -> Result<Vec<Finding>> {
        let (mut findings, mut seen, mut stack) = (Vec::new(), HashSet::new(), self.files(subjects)?);
        stack.reverse();
        self.client()?;
        let mut waiting = HashSet::new();
        while let Some((subject, version)) = stack.pop() {
            let local = self.local(&subject, Version::Number(version)).await?;
            // The registry numbers versions as they come, so a subject's earlier ones go first too.
            let earlier = self
                .directory
                .versions(&subject)
                .into_iter()
                .filter(|other| *other < version)
                .map(|other| (subject.clone(), other));
            let mut needed: Vec<_> = earlier
                .chain(references(&local))
                .filter(|next| !seen.contains(next) && !waiting.contains(next))
                .collect();
            if !needed.is_empty() && waiting.insert((subject.clone(), version)) {
                needed.reverse();
                stack.push((subject, version));
                stack.extend(needed);
            } else if seen.insert((subject.clone(), version)) {
                findings.push(finding(&subject, version, self.register(&subject, &local, dry_run).await)?);
                if findings.last().is_some_and(|last| last.problem.is_some()) {
                    break;
                }
            }
        }
        Ok(findings)
    }

    async fn register(&self, subject: &str, local: &Registered, dry_run: bool) -> Result<&'static str> {
        let version = Version::Number(local.version());
        let (id, done) = match self.remote(subject, version).await? {
            Some(remote) if is_same(local, &remote) => (remote.id(), "already registered"),
            Some(_) => {
                return Err(error!(
                    Schema,
                    "the registry has another schema as this version; save yours as the next version, or see `avropub schema diff`"
                ));
            }
            None if dry_run => return Ok("would be registered"),
            None => {
                let id = self.client()?.register(subject, &local.bundle.entry).await?;
                if self.remote(subject, version).await?.is_none_or(|remote| remote.id() != id) {
                    return Err(error!(
                        Schema,
                        "the registry has it with id {id}, but not under this version's number; see `avropub schema list`, and rename the file"
                    ));
                }
                (id, "registered")
            }
        };
        if !dry_run {
            self.directory.record(subject, local.version(), &Entry { id: Some(id), ..local.bundle.entry.clone() })?;
        }
        Ok(done)
    }
}
