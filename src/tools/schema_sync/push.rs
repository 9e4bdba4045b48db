//! Registers the directory's schemas.

use super::plan::{Action, Planned};
use super::{SchemaTools, SubjectVersion};
use crate::error::{ErrorKind, Result};
use crate::registry::{Entry, Registered, refusal_status};
use crate::tools::finding::Finding;

impl SchemaTools {
    /// Registers the directory's versions of some subjects, or of all if `subjects` is empty, and
    /// records their ids. Each is registered after what it refers to. It is safe to run twice.
    ///
    /// Every file is checked first, and if one fails the checks, nothing is registered. There is a
    /// finding for each file, also for one that is skipped because of its name. An error means that
    /// nothing was registered.
    pub async fn push(&self, subjects: &[String], dry_run: bool) -> Result<Vec<Finding>> {
        let plan = self.plan(subjects).await?;
        let mut push = Push {
            tools: self,
            dry_run,
            stop: None,
            has_registered: false,
        };
        if plan.iter().any(|planned| planned.action.is_err()) {
            push.stop = Some(Stop::FileFailed);
        }
        let mut findings = Vec::new();
        for planned in plan {
            findings.push(push.carry_out(planned).await?);
        }
        for path in self.directory.stray_files(subjects) {
            let why = "passed over, as a schema's file must be <subject>/<version>.avsc, \
                       with a version from 1 up";
            findings.push(Finding::skipped(path.display().to_string(), why));
        }
        Ok(findings)
    }
}

/// Why no further file is registered.
#[derive(Clone, Copy)]
enum Stop {
    FileFailed,
    /// Someone else has pushed since the checks were made.
    RegistryChanged,
}

/// One run through a plan.
struct Push<'a> {
    tools: &'a SchemaTools,
    dry_run: bool,
    stop: Option<Stop>,
    has_registered: bool,
}

impl Push<'_> {
    async fn carry_out(&mut self, planned: Planned) -> Result<Finding> {
        let Planned { file, action } = planned;
        let name = file.to_string();
        Ok(match action {
            Err(obstacle) => Finding::failed(name, obstacle),
            Ok(Action::LeaveWithdrawn) => Finding::skipped(
                name,
                "the registry has withdrawn this version, so it is not registered again",
            ),
            Ok(Action::RecordId(entry)) => Finding::passed(format!("{name}: already registered"))
                .with_warnings(self.record_id(&file, &entry)),
            Ok(Action::Register(local)) => match self.stop {
                Some(Stop::FileFailed) => {
                    Finding::skipped(name, "not sent, as another file has failed")
                }
                Some(Stop::RegistryChanged) => Finding::failed(
                    name,
                    "not sent, as the registry has changed since it was checked",
                ),
                None if self.dry_run => Finding::passed(format!("{name}: would be registered")),
                None => self.register(&file, &local).await?,
            },
        })
    }

    async fn register(&mut self, file: &SubjectVersion, local: &Registered) -> Result<Finding> {
        let id = match self.send(file, local).await {
            Ok(id) => id,
            // Once a schema is registered, an error would hide that from the caller.
            Err(cause) if cause.kind() == ErrorKind::Config && !self.has_registered => {
                return Err(cause);
            }
            Err(cause) => {
                self.stop = Some(Stop::FileFailed);
                let mut problem = cause.to_string();
                if refusal_status(&cause).is_none() {
                    problem += "; it is not known whether the schema arrived, so push again";
                }
                return Ok(Finding::failed(file.to_string(), problem));
            }
        };
        self.has_registered = true;
        let finding = Finding::passed(format!("{file}: registered"));
        if let Some(warning) = self.check_number(file, id).await {
            self.stop = Some(Stop::RegistryChanged);
            return Ok(finding.with_warnings([warning]));
        }
        let entry = Entry {
            id: Some(id),
            ..local.bundle.entry.clone()
        };
        Ok(finding.with_warnings(self.record_id(file, &entry)))
    }

    /// Returns the schema's id, even if it was registered and only the reply was lost.
    async fn send(&self, file: &SubjectVersion, local: &Registered) -> Result<u32> {
        let client = self.tools.client()?;
        match client.register(&file.subject, &local.bundle.entry).await {
            Err(cause) if refusal_status(&cause).is_none() => {
                match self.tools.fetch_if_any(&file.lookup()).await {
                    Ok(Some(remote)) if local.is_same_schema(&remote) => Ok(remote.id()),
                    _ => Err(cause),
                }
            }
            answered => answered,
        }
    }

    /// Returns a warning unless the schema got its file's number. Someone else may have registered
    /// a version since the checks.
    async fn check_number(&self, file: &SubjectVersion, id: u32) -> Option<String> {
        match self.tools.fetch_if_any(&file.lookup()).await {
            Ok(Some(remote)) if remote.id() == id => None,
            Ok(_) => Some(format!(
                "it has the id {id}, but another version number; \
                 see `avropub schema list`, and rename the file"
            )),
            Err(cause) => Some(format!(
                "it has the id {id}, but its version number could not be confirmed: {cause}"
            )),
        }
    }

    /// Writes the id beside the schema, and returns a warning if it cannot.
    fn record_id(&self, file: &SubjectVersion, entry: &Entry) -> Option<String> {
        if self.dry_run {
            return None;
        }
        match self
            .tools
            .directory
            .record(&file.subject, file.version, entry)
        {
            Ok(()) => None,
            Err(cause) => Some(format!("its id is not recorded: {cause}")),
        }
    }
}
