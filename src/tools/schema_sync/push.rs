//! Registers the directory's schemas.

use super::SchemaTools;
use super::plan::{Action, Planned};
use crate::config::Version;
use crate::error::{ErrorKind, Result};
use crate::registry::{Entry, Lookup, Registered, refusal_status};
use crate::tools::finding::Finding;

/// Whether the files that are still to come may be registered.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Register,
    DryRun,
    /// Another file has failed.
    Blocked,
    /// The registry has changed since it was checked.
    Overtaken,
}

impl SchemaTools {
    /// Registers the directory's versions of some subjects, or of all, each after what it refers to, and records
    /// their ids. It can be run twice.
    ///
    /// Every file is checked first, and if one fails the checks nothing is registered. Each file has a finding,
    /// as has anything in the directory that is passed over. An error means that nothing was registered.
    pub async fn push(&self, subjects: &[String], dry_run: bool) -> Result<Vec<Finding>> {
        let plan = self.plan(subjects).await?;
        let mut mode = match (dry_run, plan.iter().any(|planned| planned.action.is_err())) {
            (_, true) => Mode::Blocked,
            (true, false) => Mode::DryRun,
            (false, false) => Mode::Register,
        };
        let mut has_registered = false;
        let mut findings = Vec::new();
        for Planned {
            subject,
            version,
            action,
        } in plan
        {
            let name = format!("{subject} version {version}");
            findings.push(match (action, mode) {
                (Err(obstacle), _) => Finding::new(name, Err(obstacle)),
                (Ok(Action::LeaveWithdrawn), _) => Finding::skipped(
                    name,
                    "the registry has withdrawn this version, so it is not registered again",
                ),
                (Ok(Action::RecordId(entry)), _) => {
                    let warning = if dry_run {
                        None
                    } else {
                        self.record_id(&subject, version, &entry)
                    };
                    Finding::passed(format!("{name}: already registered"), warning.as_slice())
                }
                (Ok(Action::Register(_)), Mode::DryRun) => {
                    Finding::passed(format!("{name}: would be registered"), &[])
                }
                (Ok(Action::Register(_)), Mode::Blocked) => {
                    Finding::skipped(name, "not sent, as another file has failed")
                }
                (Ok(Action::Register(_)), Mode::Overtaken) => Finding::new(
                    name,
                    Err("not sent, as the registry has changed since it was checked"),
                ),
                (Ok(Action::Register(local)), Mode::Register) => match self
                    .register(&subject, &local)
                    .await
                {
                    Ok(id) => {
                        has_registered = true;
                        let warning = match self.check_number(&subject, &local, id).await {
                            Ok(()) => self.record_id(
                                &subject,
                                version,
                                &Entry {
                                    id: Some(id),
                                    ..local.bundle.entry.clone()
                                },
                            ),
                            Err(warning) => {
                                mode = Mode::Overtaken;
                                Some(warning)
                            }
                        };
                        Finding::passed(format!("{name}: registered"), warning.as_slice())
                    }
                    Err(cause) if cause.kind() == ErrorKind::Config && !has_registered => {
                        return Err(cause);
                    }
                    Err(cause) => {
                        mode = Mode::Blocked;
                        let doubt = match refusal_status(&cause) {
                            Some(_) => "",
                            None => "; it is not known whether the schema arrived, so push again",
                        };
                        Finding::new(name, Err(format!("{cause}{doubt}")))
                    }
                },
            });
        }
        for path in self.directory.stray_files(subjects) {
            let why = "passed over, as a schema's file must be <subject>/<version>.avsc, with a version from 1 up";
            findings.push(Finding::skipped(path.display().to_string(), why));
        }
        Ok(findings)
    }

    /// Returns the schema's id, also if it was registered and only the reply was lost.
    async fn register(&self, subject: &str, local: &Registered) -> Result<u32> {
        match self.client()?.register(subject, &local.bundle.entry).await {
            Err(cause) if refusal_status(&cause).is_none() => {
                match self.remote(subject, Version::Number(local.version())).await {
                    Ok(Some(remote)) if super::is_same(local, &remote) => Ok(remote.id()),
                    _ => Err(cause),
                }
            }
            answered => answered,
        }
    }

    /// Someone else may have registered a version between the checks and the registration. The error is a warning.
    async fn check_number(&self, subject: &str, local: &Registered, id: u32) -> Result<(), String> {
        match self
            .fetch_if_any(&Lookup::Version(
                subject.to_owned(),
                Version::Number(local.version()),
            ))
            .await
        {
            Ok(Some(remote)) if remote.id() == id => Ok(()),
            Ok(_) => Err(format!(
                "it has the id {id}, but another version number; see `avropub schema list`, and rename the file"
            )),
            Err(cause) => Err(format!(
                "it has the id {id}, but its version number could not be confirmed: {cause}"
            )),
        }
    }

    /// Returns a warning if the id cannot be written beside the schema.
    fn record_id(&self, subject: &str, version: u32, entry: &Entry) -> Option<String> {
        let failure = self.directory.record(subject, version, entry).err()?;
        Some(format!("its id is not recorded: {failure}"))
    }
}
