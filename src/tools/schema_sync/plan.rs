//! Works out what `schema push` would do with each file, and finds every obstacle before anything is registered.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Difference, SchemaTools};
use crate::avro::is_same_json;
use crate::config::Version;
use crate::error::{ErrorKind, Result, error};
use crate::registry::{Entry, Lookup, Registered, Verdict};

/// The level that Confluent, Redpanda and Karapace start with.
const DEFAULT_LEVEL: &str = "BACKWARD";

/// One file of the directory.
pub(super) struct Planned {
    pub subject: String,
    pub version: u32,
    /// An error of the kind [`ErrorKind::Schema`] is an obstacle.
    pub action: Result<Action>,
}

pub(super) enum Action {
    /// The registry has this schema as this version. The entry is the file's, with the registry's id and rules.
    RecordId(Entry),
    Register(Arc<Registered>),
    /// The registry has deleted this version. Registering it again would make it the latest.
    LeaveWithdrawn,
}

/// A subject as it would be once the files that are planned so far were registered.
struct Projection {
    /// The versions that the registry has, without those that it has deleted.
    registered: Vec<u32>,
    /// The highest number that has been given out, be that version deleted or only planned.
    last_number: u32,
    planned: Vec<Arc<Registered>>,
}

struct Planner<'a> {
    tools: &'a SchemaTools,
    projections: BTreeMap<String, Projection>,
    plan: Vec<Planned>,
}

impl SchemaTools {
    /// Plans the files of some subjects, or of all, each after what it refers to. It changes nothing.
    pub(super) async fn plan(&self, subjects: &[String]) -> Result<Vec<Planned>> {
        self.client()?;
        let mut planner = Planner {
            tools: self,
            projections: BTreeMap::new(),
            plan: Vec::new(),
        };
        for (subject, version) in self.in_dependency_order(self.files(subjects)?).await {
            let action = match planner.action(&subject, version).await {
                Err(cause) if cause.kind() != ErrorKind::Schema => return Err(cause),
                action => action,
            };
            planner.plan.push(Planned {
                subject,
                version,
                action,
            });
        }
        Ok(planner.plan)
    }

    /// The files and all that they need. The registry numbers versions as they come, so a version also needs the
    /// earlier ones of its subject.
    async fn in_dependency_order(&self, files: Vec<(String, u32)>) -> Vec<(String, u32)> {
        let mut ordered = Vec::new();
        let mut expanded = HashSet::new();
        let mut placed = HashSet::new();
        let mut stack: Vec<(String, u32)> = files.into_iter().rev().collect();
        while let Some(file) = stack.pop() {
            if !expanded.insert(file.clone()) {
                if placed.insert(file.clone()) {
                    ordered.push(file);
                }
                continue;
            }
            let (subject, version) = &file;
            let earlier = self
                .directory
                .versions(subject)
                .into_iter()
                .filter(|other| other < version);
            let mut needed: Vec<(String, u32)> =
                earlier.map(|other| (subject.clone(), other)).collect();
            // A file that cannot be read is reported when its turn comes.
            if let Ok(local) = self.local(subject, Version::Number(*version)).await {
                needed.extend(super::references(&local));
            }
            needed.retain(|other| !expanded.contains(other));
            stack.push(file);
            stack.extend(needed.into_iter().rev());
        }
        ordered
    }
}

impl Planner<'_> {
    async fn action(&mut self, subject: &str, version: u32) -> Result<Action> {
        let tools = self.tools;
        let mut projection = match self.projections.remove(subject) {
            Some(projection) => projection,
            None => {
                let registered = tools.client()?.versions(subject).await?;
                let with_deleted = tools.client()?.versions_with_deleted(subject).await?;
                let last_number = registered
                    .iter()
                    .chain(&with_deleted)
                    .copied()
                    .max()
                    .unwrap_or(0);
                Projection {
                    registered,
                    last_number,
                    planned: Vec::new(),
                }
            }
        };
        let action = self.action_within(&projection, subject, version).await;
        // After an obstacle, the files that follow are checked as if it had been mended.
        projection.last_number = projection.last_number.max(version);
        if let Ok(Action::Register(local)) = &action {
            projection.planned.push(Arc::clone(local));
        }
        self.projections.insert(subject.to_owned(), projection);
        action
    }

    async fn action_within(
        &self,
        projection: &Projection,
        subject: &str,
        version: u32,
    ) -> Result<Action> {
        let local = self.tools.local(subject, Version::Number(version)).await?;
        let next = projection.last_number.saturating_add(1);
        if projection.registered.contains(&version) {
            let remote = self
                .tools
                .fetch(&Lookup::Version(
                    subject.to_owned(),
                    Version::Number(version),
                ))
                .await?;
            if !super::is_same(&local, &remote) {
                return Err(error!(
                    Schema,
                    "the registry has another schema as this version; save yours as version {next}, or see `avropub schema diff`"
                ));
            }
            let Entry { id, rules, .. } = remote.bundle.entry.clone();
            return Ok(Action::RecordId(Entry {
                id,
                rules,
                ..local.bundle.entry.clone()
            }));
        }
        // Not every registry lists its deleted versions, so this one is asked for by its number.
        match self
            .tools
            .fetch_if_any(&Lookup::EvenDeleted(subject.to_owned(), version))
            .await?
        {
            Some(deleted) if !super::is_same(&local, &deleted) => {
                let next = next.max(version + 1);
                return Err(error!(
                    Schema,
                    "the registry has withdrawn another schema with this version's number; save yours as version {next}"
                ));
            }
            Some(_) => return Ok(Action::LeaveWithdrawn),
            None if version < next => return Ok(Action::LeaveWithdrawn),
            None if version > next => {
                return Err(error!(
                    Schema,
                    "the registry would number it {next}; rename the file, or add the versions before it"
                ));
            }
            None => {}
        }
        if !local.bundle.entry.rules.is_empty() {
            return Err(error!(
                Schema,
                "it has rules, which `schema push` cannot register; use the registry's own tools"
            ));
        }
        let has_new_references = self.check_references(&local)?;
        self.check_is_new(projection, subject, &local, has_new_references)
            .await?;
        self.check_compatibility(projection, subject, &local, has_new_references)
            .await?;
        Ok(Action::Register(local))
    }

    /// Returns whether any of them has yet to be registered.
    fn check_references(&self, local: &Registered) -> Result<bool> {
        let mut has_new = false;
        for (subject, version) in super::references(local) {
            let planned = self
                .plan
                .iter()
                .find(|planned| planned.subject == subject && planned.version == version);
            match planned.map(|planned| &planned.action) {
                Some(Ok(Action::RecordId(_))) => {}
                Some(Ok(Action::Register(_))) => has_new = true,
                Some(Ok(Action::LeaveWithdrawn)) => {
                    return Err(error!(
                        Schema,
                        "it refers to {subject} version {version}, which the registry has withdrawn"
                    ));
                }
                Some(Err(_)) | None => {
                    return Err(error!(
                        Schema,
                        "it refers to {subject} version {version}, which cannot be registered before it"
                    ));
                }
            }
        }
        Ok(has_new)
    }

    /// A registry makes no new version of a schema that the subject has already.
    async fn check_is_new(
        &self,
        projection: &Projection,
        subject: &str,
        local: &Registered,
        has_new_references: bool,
    ) -> Result<()> {
        let entry = &local.bundle.entry;
        let is_twin = |other: &&Arc<Registered>| {
            other.bundle.entry.references == entry.references
                && is_same_json(&other.bundle.entry.schema, &entry.schema)
        };
        let mut twin = projection
            .planned
            .iter()
            .find(is_twin)
            .map(|twin| twin.version());
        if twin.is_none() && !projection.registered.is_empty() && !has_new_references {
            twin = self.tools.client()?.find_version(subject, entry).await?;
        }
        match twin {
            Some(twin) => Err(error!(
                Schema,
                "it is the same schema as version {twin}, so it would get no number of its own"
            )),
            None => Ok(()),
        }
    }

    /// The registry decides where it can. It cannot while the schema needs or follows one that it does not have yet.
    async fn check_compatibility(
        &self,
        projection: &Projection,
        subject: &str,
        local: &Registered,
        has_new_references: bool,
    ) -> Result<()> {
        if projection.registered.is_empty() && projection.planned.is_empty() {
            return Ok(());
        }
        let client = self.tools.client()?;
        if projection.planned.is_empty() && !has_new_references {
            match client
                .check_compatibility(subject, &local.bundle.entry)
                .await?
            {
                Verdict::Compatible => return Ok(()),
                Verdict::Incompatible(reasons) => {
                    return Err(error!(
                        Schema,
                        "the registry finds it incompatible{}",
                        lines(&reasons)
                    ));
                }
                Verdict::Unavailable => {}
            }
        }
        let level = client
            .compatibility_level(subject)
            .await?
            .unwrap_or_else(|| DEFAULT_LEVEL.to_owned());
        let count = if level.ends_with("_TRANSITIVE") {
            usize::MAX
        } else {
            1
        };
        let mut earlier: Vec<Arc<Registered>> = projection
            .planned
            .iter()
            .rev()
            .take(count)
            .cloned()
            .collect();
        for number in projection
            .registered
            .iter()
            .rev()
            .take(count - earlier.len())
        {
            earlier.push(
                self.tools
                    .fetch(&Lookup::Version(
                        subject.to_owned(),
                        Version::Number(*number),
                    ))
                    .await?,
            );
        }
        for older in earlier {
            let difference = Difference::between(String::new(), &older.schema, &local.schema);
            let reasons = match level.trim_end_matches("_TRANSITIVE") {
                "NONE" => Vec::new(),
                "FORWARD" => difference.breaks_forward,
                "FULL" => [difference.breaks_backward, difference.breaks_forward].concat(),
                _ => difference.breaks_backward,
            };
            if !reasons.is_empty() {
                let older = older.version();
                return Err(error!(
                    Schema,
                    "it is incompatible with version {older} at the level {level}{}",
                    lines(&reasons)
                ));
            }
        }
        Ok(())
    }
}

fn lines(reasons: &[String]) -> String {
    reasons
        .iter()
        .take(crate::support::names::LISTED)
        .map(|reason| format!("\n{reason}"))
        .collect()
}
