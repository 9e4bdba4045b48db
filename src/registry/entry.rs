//! A schema as a registry or a directory holds it, and the gathering of all that it refers to.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rules::{self, Activity, Rule};
use crate::avro::Schema;
use crate::config::Version;
use crate::error::{Result, error};
use crate::limits;
use crate::support::names::excerpt;

/// Where made-up ids start. Messages on the local bus hold them, so they never change.
const MADE_UP_IDS: u32 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    Version(String, Version),
    /// A version that may have been soft-deleted since a message or a reference named it.
    EvenDeleted(String, u32),
    /// Ids are per context, which the subject gives if it is known.
    Id(u32, Option<String>),
}

impl Lookup {
    pub fn subject(&self) -> Option<&str> {
        match self {
            Lookup::Version(subject, _) | Lookup::EvenDeleted(subject, _) => Some(subject),
            Lookup::Id(_, subject) => subject.as_deref(),
        }
    }

    /// The version that it names by number, if it does.
    pub fn number(&self) -> Option<u32> {
        match self {
            Lookup::Version(_, Version::Number(number)) | Lookup::EvenDeleted(_, number) => {
                Some(*number)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Lookup::Version(subject, version) => {
                write!(f, "subject {:?} version {version}", excerpt(subject))
            }
            Lookup::EvenDeleted(subject, number) => {
                write!(f, "subject {:?} version {number}", excerpt(subject))
            }
            Lookup::Id(id, _) => write!(f, "schema id {id}"),
        }
    }
}

/// The `:.prod:` of the subject `:.prod:sample`. A subject of the default context has none.
pub(crate) fn context_of(subject: &str) -> Option<&str> {
    let name_length = subject.strip_prefix(":.")?.find(':')?;
    Some(&subject[..name_length + ":.:".len()]).filter(|_| name_length > 0)
}

/// One schema as a registry or a directory holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub subject: Option<String>,
    pub version: Option<u32>,
    /// `None` for a file whose id no registry has given.
    pub id: Option<u32>,
    pub schema: String,
    pub references: Vec<Reference>,
    #[serde(default)]
    pub rules: Vec<Rule>,
}

impl Entry {
    pub fn context(&self) -> Option<&str> {
        context_of(self.subject.as_deref()?)
    }

    /// Its references, each with the subject under which it is really found.
    fn qualified_references(&self) -> Vec<Reference> {
        self.references
            .iter()
            .map(|reference| reference.clone().in_context(self.context()))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub name: String,
    pub subject: String,
    pub version: u32,
}

impl Reference {
    /// A reference that names no context is in that of the schema that makes it.
    pub(super) fn in_context(self, context: Option<&str>) -> Reference {
        match context {
            Some(context) if !self.subject.starts_with(":.") => Reference {
                subject: format!("{context}{}", self.subject),
                ..self
            },
            _ => self,
        }
    }
}

/// An entry with all that it refers to, each after those that it refers to itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bundle {
    pub entry: Entry,
    /// Each reference has its context in its subject.
    pub referenced: Vec<(Reference, Entry)>,
}

#[derive(Debug)]
pub(crate) struct Registered {
    pub schema: Schema,
    pub bundle: Bundle,
}

impl Registered {
    pub fn parse(bundle: Bundle) -> Result<Arc<Registered>> {
        let referenced: Vec<&str> = bundle
            .referenced
            .iter()
            .map(|(_, entry)| entry.schema.as_str())
            .collect();
        Ok(Arc::new(Registered {
            schema: Schema::parse(&bundle.entry.schema, &referenced)?,
            bundle,
        }))
    }

    /// The registry's id, or else one made up from the fingerprint, far above those that registries give.
    pub fn id(&self) -> u32 {
        self.bundle
            .entry
            .id
            .unwrap_or(MADE_UP_IDS + self.schema.fingerprint as u32 % MADE_UP_IDS)
    }

    pub fn is_made_up(id: u32) -> bool {
        id >= MADE_UP_IDS
    }

    pub fn version(&self) -> u32 {
        self.bundle.entry.version.unwrap_or_default()
    }

    /// Fails if the registry demands that a rule is run. As in Confluent's serializers, those of references do not count.
    pub fn check_rules(&self, activity: Activity) -> Result<()> {
        let entry = &self.bundle.entry;
        rules::check(&entry.rules, activity).map_err(|cause| match &entry.subject {
            Some(subject) => cause.at(Lookup::EvenDeleted(subject.clone(), self.version())),
            None => cause.at(Lookup::Id(self.id(), None)),
        })
    }
}

/// Somewhere that holds entries.
pub(crate) trait Source {
    fn entry(&self, lookup: &Lookup) -> impl Future<Output = Result<Entry>> + Send;
}

/// Fetches an entry and all that it refers to.
pub(crate) async fn bundle(source: &(impl Source + Sync), lookup: &Lookup) -> Result<Bundle> {
    complete(source, source.entry(lookup).await?).await
}

enum Step {
    Fetch(Reference),
    /// All that this entry refers to has been gathered.
    Finish(Reference, Entry),
}

enum Progress {
    Started,
    Finished,
}

/// Fetches all that an entry refers to.
pub(crate) async fn complete(source: &(impl Source + Sync), entry: Entry) -> Result<Bundle> {
    let parent = entry
        .subject
        .as_deref()
        .map_or("the schema".into(), |subject| {
            format!("{:?}", excerpt(subject))
        });
    let lookup_of =
        |reference: &Reference| Lookup::EvenDeleted(reference.subject.clone(), reference.version);
    let steps_of = |entry: &Entry| {
        entry
            .qualified_references()
            .into_iter()
            .rev()
            .map(Step::Fetch)
    };
    let mut referenced = Vec::new();
    let mut progress = HashMap::new();
    let mut stack: Vec<Step> = steps_of(&entry).collect();
    while let Some(step) = stack.pop() {
        let reference = match step {
            Step::Fetch(reference) => reference,
            Step::Finish(reference, fetched) => {
                progress.insert(lookup_of(&reference), Progress::Finished);
                referenced.push((reference, fetched));
                continue;
            }
        };
        let lookup = lookup_of(&reference);
        match progress.get(&lookup) {
            Some(Progress::Finished) => continue,
            Some(Progress::Started) => {
                return Err(error!(
                    Schema,
                    "{parent}: its references go round in a circle at {lookup}"
                ));
            }
            None if progress.len() >= limits::REFERENCES => {
                return Err(error!(
                    Schema,
                    "{parent} refers to more than {} schemas",
                    limits::REFERENCES
                ));
            }
            None => {}
        }
        let fetched = source
            .entry(&lookup)
            .await
            .map_err(|cause| cause.at(format_args!("a reference of {parent}")))?;
        let inner = steps_of(&fetched);
        progress.insert(lookup, Progress::Started);
        stack.push(Step::Finish(reference, fetched));
        stack.extend(inner);
    }
    Ok(Bundle { entry, referenced })
}
