//! Works out what `schema push` would do with each file, before anything is registered.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::compatibility::{Level, incompatible};
use super::{SchemaTools, SubjectVersion};
use crate::avro::is_same_json;
use crate::error::{ErrorKind, Result, error};
use crate::registry::{Client, Entry, Lookup, Registered, Verdict};

/// One file of the directory.
pub(super) struct Planned {
    pub file: SubjectVersion,
    /// The error says why the file cannot be registered.
    pub action: Result<Action>,
}

pub(super) enum Action {
    /// The registry has this schema as this version. The entry is the file's, with the registry's
    /// id and rules.
    RecordId(Entry),
    Register(Arc<Registered>),
    /// The registry has deleted this version. Registering it again would make it the latest.
    LeaveWithdrawn,
}

/// A subject as it would be once the files that are planned so far were registered.
struct History {
    /// The versions that the registry has, without those that it has deleted.
    registered: Vec<u32>,
    /// The highest number that is taken, even by a version that is deleted or only planned.
    last_number: u32,
    planned: Vec<Arc<Registered>>,
}

impl History {
    async fn fetch(client: &Client, subject: &str) -> Result<History> {
        let registered = client.versions(subject).await?;
        let with_deleted = client.versions_with_deleted(subject).await?;
        let last_number = registered.iter().chain(&with_deleted).copied().max();
        Ok(History {
            registered,
            last_number: last_number.unwrap_or(0),
            planned: Vec::new(),
        })
    }

    fn next_number(&self) -> u32 {
        self.last_number.saturating_add(1)
    }
}

impl SchemaTools {
    /// Plans the files of some subjects, or of all, each after what it refers to. It changes
    /// nothing.
    pub(super) async fn plan(&self, subjects: &[String]) -> Result<Vec<Planned>> {
        let client = self.client()?;
        let mut histories = BTreeMap::new();
        let mut plan = Vec::new();
        for file in self.in_dependency_order(self.files(subjects)?).await {
            let action = self.plan_file(client, &file, &mut histories, &plan).await;
            match action {
                // This is trouble with the registry, and not with the file.
                Err(cause) if cause.kind() != ErrorKind::Schema => return Err(cause),
                action => plan.push(Planned { file, action }),
            }
        }
        Ok(plan)
    }

    /// Plans one file, and adds it to the history of its subject.
    async fn plan_file(
        &self,
        client: &Client,
        file: &SubjectVersion,
        histories: &mut BTreeMap<String, History>,
        earlier_files: &[Planned],
    ) -> Result<Action> {
        let mut history = match histories.remove(&file.subject) {
            Some(history) => history,
            None => History::fetch(client, &file.subject).await?,
        };
        let check = FileCheck {
            tools: self,
            client,
            file,
            history: &history,
            earlier_files,
        };
        let action = check.action().await;
        // After a file that fails, the next ones are checked as if it had been fixed.
        history.last_number = history.last_number.max(file.version);
        if let Ok(Action::Register(local)) = &action {
            history.planned.push(Arc::clone(local));
        }
        histories.insert(file.subject.clone(), history);
        action
    }

    /// The files and all that they need, each after what it needs.
    async fn in_dependency_order(&self, files: Vec<SubjectVersion>) -> Vec<SubjectVersion> {
        let mut ordered = Vec::new();
        let mut visited = HashSet::new();
        let mut placed = HashSet::new();
        let mut stack: Vec<SubjectVersion> = files.into_iter().rev().collect();
        while let Some(file) = stack.pop() {
            if visited.insert(file.clone()) {
                // On its first visit a file goes back on the stack, below what it needs.
                let mut needed = self.needed_by(&file).await;
                needed.retain(|other| !visited.contains(other));
                stack.push(file);
                stack.extend(needed.into_iter().rev());
            } else if placed.insert(file.clone()) {
                ordered.push(file);
            }
        }
        ordered
    }

    /// A file needs its references. The registry numbers versions as they come, so it also needs
    /// the earlier versions of its subject.
    async fn needed_by(&self, file: &SubjectVersion) -> Vec<SubjectVersion> {
        let mut needed = Vec::new();
        for version in self.directory.versions(&file.subject) {
            if version < file.version {
                needed.push(SubjectVersion::new(&file.subject, version));
            }
        }
        // A file that cannot be read is reported when its turn comes.
        if let Ok(local) = self.read(&file.lookup()).await {
            needed.extend(SubjectVersion::referenced_by(&local));
        }
        needed
    }
}

/// Whether the registry already has all that a schema refers to. Until it does, it cannot be asked
/// about the schema.
#[derive(Clone, Copy, PartialEq)]
enum References {
    Registered,
    OnlyPlanned,
}

/// The checks of one file.
struct FileCheck<'a> {
    tools: &'a SchemaTools,
    client: &'a Client,
    file: &'a SubjectVersion,
    history: &'a History,
    earlier_files: &'a [Planned],
}

impl FileCheck<'_> {
    async fn action(&self) -> Result<Action> {
        let local = self.tools.read(&self.file.lookup()).await?;
        if self.history.registered.contains(&self.file.version) {
            return self.match_registered(&local).await;
        }
        if self.is_withdrawn(&local).await? {
            return Ok(Action::LeaveWithdrawn);
        }
        let next = self.history.next_number();
        if self.file.version > next {
            return Err(error!(
                Schema,
                "the registry would number it {next}; \
                 rename the file, or add the versions before it"
            ));
        }
        if !local.bundle.entry.rules.is_empty() {
            return Err(error!(
                Schema,
                "it has rules, which `schema push` cannot register; use the registry's own tools"
            ));
        }
        let references = self.check_references(&local)?;
        self.check_is_new(&local, references).await?;
        self.check_compatibility(&local, references).await?;
        Ok(Action::Register(local))
    }

    /// The registry has this version, so it must be the file's schema.
    async fn match_registered(&self, local: &Registered) -> Result<Action> {
        let remote = self.tools.fetch(&self.file.lookup()).await?;
        if !local.is_same_schema(&remote) {
            return Err(error!(
                Schema,
                "the registry has another schema as this version; \
                 save yours as version {}, or see `avropub schema diff`",
                self.history.next_number()
            ));
        }
        Ok(Action::RecordId(Entry {
            id: remote.bundle.entry.id,
            rules: remote.bundle.entry.rules.clone(),
            ..local.bundle.entry.clone()
        }))
    }

    /// Whether the registry once had this version. It fails if that was another schema.
    async fn is_withdrawn(&self, local: &Registered) -> Result<bool> {
        let version = self.file.version;
        let next = self.history.next_number();
        // Not every registry lists its deleted versions, so this one is asked for by its number.
        let lookup = Lookup::EvenDeleted(self.file.subject.clone(), version);
        match self.tools.fetch_if_any(&lookup).await? {
            Some(deleted) if local.is_same_schema(&deleted) => Ok(true),
            Some(_) => Err(error!(
                Schema,
                "the registry has withdrawn another schema with this version's number; \
                 save yours as version {}",
                next.max(version + 1)
            )),
            // A version that is deleted for good leaves only a gap in the numbers.
            None => Ok(version < next),
        }
    }

    fn check_references(&self, local: &Registered) -> Result<References> {
        let mut references = References::Registered;
        for needed in SubjectVersion::referenced_by(local) {
            let planned = self.earlier_files.iter().find(|each| each.file == needed);
            match planned.map(|planned| &planned.action) {
                Some(Ok(Action::RecordId(_))) => {}
                Some(Ok(Action::Register(_))) => references = References::OnlyPlanned,
                Some(Ok(Action::LeaveWithdrawn)) => {
                    return Err(error!(
                        Schema,
                        "it refers to {needed}, which the registry has withdrawn"
                    ));
                }
                Some(Err(_)) | None => {
                    return Err(error!(
                        Schema,
                        "it refers to {needed}, which cannot be registered before it"
                    ));
                }
            }
        }
        Ok(references)
    }

    /// A registry makes no new version of a schema that the subject has already.
    async fn check_is_new(&self, local: &Registered, references: References) -> Result<()> {
        match self.find_duplicate(&local.bundle.entry, references).await? {
            Some(version) => Err(error!(
                Schema,
                "it is the same schema as version {version}, so it would get no number of its own"
            )),
            None => Ok(()),
        }
    }

    async fn find_duplicate(&self, entry: &Entry, references: References) -> Result<Option<u32>> {
        for planned in &self.history.planned {
            let other = &planned.bundle.entry;
            if other.references == entry.references && is_same_json(&other.schema, &entry.schema) {
                return Ok(Some(planned.version()));
            }
        }
        if self.history.registered.is_empty() || references == References::OnlyPlanned {
            return Ok(None);
        }
        self.client.find_version(&self.file.subject, entry).await
    }

    /// The registry decides where it can. It cannot if the schema refers to or follows one that it
    /// does not have yet, and then the subject's level is applied here.
    async fn check_compatibility(&self, local: &Registered, references: References) -> Result<()> {
        let subject = &self.file.subject;
        let History {
            registered,
            planned,
            ..
        } = self.history;
        if registered.is_empty() && planned.is_empty() {
            return Ok(());
        }
        if planned.is_empty() && references == References::Registered {
            match self
                .client
                .check_compatibility(subject, &local.bundle.entry)
                .await?
            {
                Verdict::Compatible => return Ok(()),
                Verdict::Incompatible(reasons) => {
                    return Err(incompatible("the registry finds it incompatible", &reasons));
                }
                Verdict::Unavailable => {}
            }
        }
        let level = Level::new(self.client.compatibility_level(subject).await?);
        for older in self.newest_versions(level.reach()).await? {
            level.check(&older, local)?;
        }
        Ok(())
    }

    /// At most `count` of the subject's planned and registered versions, the newest first.
    async fn newest_versions(&self, count: usize) -> Result<Vec<Arc<Registered>>> {
        let planned = self.history.planned.iter().rev().take(count);
        let mut versions: Vec<Arc<Registered>> = planned.cloned().collect();
        for number in self
            .history
            .registered
            .iter()
            .rev()
            .take(count - versions.len())
        {
            let lookup = Lookup::numbered(&self.file.subject, *number);
            versions.push(self.tools.fetch(&lookup).await?);
        }
        Ok(versions)
    }
}
