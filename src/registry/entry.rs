//! A schema as a registry or a directory holds it, and the ways to ask for one.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rules::{self, Activity, Rule};
use crate::avro::{Difference, Schema};
use crate::config::Version;
use crate::error::{Result, error};
use crate::model::writer_schema::WriterSchema;
use crate::support::names::excerpt;

/// Where made-up ids start. Messages on the local bus hold them, so they never change.
const MADE_UP_IDS: u32 = 1 << 30;

/// What a registry or a directory is asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lookup {
    /// A version of a subject.
    Version(String, Version),
    /// A version that may have been soft-deleted since a message or a reference named it.
    EvenDeleted(String, u32),
    /// An id, with a subject if one is known. Each context has its own ids, and the subject says
    /// which context is meant.
    Id(u32, Option<String>),
}

impl Lookup {
    pub fn numbered(subject: &str, number: u32) -> Lookup {
        Lookup::Version(subject.to_owned(), Version::Number(number))
    }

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
    if name_length == 0 {
        return None;
    }
    Some(&subject[..name_length + ":.:".len()])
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
    pub(super) fn qualified_references(&self) -> Vec<Reference> {
        self.references
            .iter()
            .map(|reference| reference.clone().in_context(self.context()))
            .collect()
    }
}

/// Where a type that a schema uses is defined.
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

/// An entry with all that it refers to. History stores it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bundle {
    pub entry: Entry,
    /// Each of these comes after those that it refers to itself.
    pub referenced: Vec<Referenced>,
}

/// A schema that another one refers to. The disk cache may hold one as a list of these two fields,
/// so their order must stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Referenced {
    /// Its subject includes its context.
    pub reference: Reference,
    pub entry: Entry,
}

/// A parsed schema, with the bundle that it came from.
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
            .map(|referenced| referenced.entry.schema.as_str())
            .collect();
        Ok(Arc::new(Registered {
            schema: Schema::parse(&bundle.entry.schema, &referenced)?,
            bundle,
        }))
    }

    /// The form in which history keeps it.
    pub fn for_history(&self) -> WriterSchema {
        WriterSchema::new(&serde_json::to_string(&self.bundle).unwrap_or_default())
    }

    /// Reads the text of [`for_history`](Self::for_history).
    pub fn from_history(text: &str) -> Result<Arc<Registered>> {
        let bundle = serde_json::from_str(text)
            .map_err(|cause| error!(Store, "cannot read a schema in the history: {cause}"))?;
        Registered::parse(bundle)
    }

    /// The registry's id, or else one made up from the fingerprint. Made-up ids are far above
    /// those that registries give.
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

    /// Doc strings and layout do not count, because registries rewrite a schema's text.
    pub fn is_same_schema(&self, other: &Registered) -> bool {
        Difference::between(String::new(), &self.schema, &other.schema).is_empty()
    }

    /// Fails if the registry demands that a rule is run. As in Confluent's serializers, the rules
    /// of references do not count.
    pub fn check_rules(&self, activity: Activity) -> Result<()> {
        let entry = &self.bundle.entry;
        rules::check(&entry.rules, activity).map_err(|cause| match &entry.subject {
            Some(subject) => cause.at(Lookup::EvenDeleted(subject.clone(), self.version())),
            None => cause.at(Lookup::Id(self.id(), None)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_bundle_may_hold_each_referenced_schema_as_a_pair() {
        let entry = r#"{"subject": "s", "version": 1, "id": 2, "schema": "x", "references": []}"#;
        let reference = r#"{"name": "n", "subject": "s", "version": 1}"#;
        let cached = format!(r#"{{"entry": {entry}, "referenced": [[{reference}, {entry}]]}}"#);
        let bundle: Bundle = serde_json::from_str(&cached).unwrap();
        assert_eq!(bundle.referenced[0].reference.name, "n");
        assert_eq!(bundle.referenced[0].entry, bundle.entry);
    }
}
