//! A directory of `<subject>/<version>.avsc` files that serves as a registry.
//!
//! `<version>.json` beside a schema holds its registry's id, its references and its rules.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::rules::Rule;
use super::{Entry, Lookup, Reference, Registered, Source, bundle, context_of};
use crate::config::Version;
use crate::error::{Result, error};
use crate::limits;
use crate::support::files::read_text;
use crate::support::names::suggestion;

/// What a subject's name may hold and a folder's may not, on any system.
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b'/')
    .add(b'\\')
    .add(b'%')
    .add(b':')
    .add(b'*')
    .add(b'?')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'|');

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sidecar {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    references: Vec<Reference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<Rule>,
}

pub(crate) struct Directory {
    root: PathBuf,
}

impl Directory {
    pub fn new(root: &Path) -> Directory {
        Directory {
            root: root.to_owned(),
        }
    }

    fn folder(&self, subject: &str) -> PathBuf {
        // A leading dot is encoded too, so that no subject names a parent folder.
        let (dot, rest) = subject
            .strip_prefix('.')
            .map_or(("", subject), |rest| ("%2E", rest));
        let name: String = rest
            .chars()
            .map(|c| {
                if c.is_ascii() {
                    utf8_percent_encode(&c.to_string(), UNSAFE).to_string()
                } else {
                    c.into()
                }
            })
            .collect();
        self.root.join(format!("{dot}{name}"))
    }

    pub fn path(&self, subject: &str, version: u32) -> PathBuf {
        self.folder(subject).join(format!("{version}.avsc"))
    }

    pub fn subjects(&self) -> Vec<String> {
        let decode = |name: String| percent_decode_str(&name).decode_utf8_lossy().into_owned();
        let mut subjects: Vec<String> = names_in(&self.root)
            .map(decode)
            .filter(|subject| !self.versions(subject).is_empty())
            .collect();
        subjects.sort();
        subjects
    }

    pub fn versions(&self, subject: &str) -> Vec<u32> {
        let mut versions: Vec<u32> = names_in(&self.folder(subject))
            .filter_map(|name| version_in(&name, ".avsc"))
            .collect();
        versions.sort_unstable();
        versions
    }

    /// What is in the folders of some subjects, or in the whole directory, that is neither a schema nor its sidecar.
    pub fn stray_files(&self, subjects: &[String]) -> Vec<PathBuf> {
        let is_visible = |name: &String| !name.starts_with('.');
        let mut folders: Vec<PathBuf> = subjects
            .iter()
            .map(|subject| self.folder(subject))
            .collect();
        if subjects.is_empty() {
            folders = names_in(&self.root)
                .filter(is_visible)
                .map(|name| self.root.join(name))
                .collect();
        }
        let known: HashSet<PathBuf> = self
            .subjects()
            .iter()
            .map(|subject| self.folder(subject))
            .collect();
        let mut strays = Vec::new();
        for folder in folders {
            if !folder.is_dir() {
                strays.push(folder);
                continue;
            }
            for name in names_in(&folder).filter(is_visible) {
                let version = version_in(&name, ".avsc").or(version_in(&name, ".json"));
                let has_schema =
                    version.is_some_and(|version| folder.join(format!("{version}.avsc")).exists());
                if !has_schema || !known.contains(&folder) {
                    strays.push(folder.join(name));
                }
            }
        }
        strays.sort();
        strays
    }

    pub fn read(&self, subject: &str, version: Version) -> Result<Entry> {
        let versions = self.versions(subject);
        let found = versions
            .iter()
            .rev()
            .find(|number| [Version::Latest, Version::Number(**number)].contains(&version));
        let Some(&number) = found else {
            let hint = if versions.is_empty() {
                suggestion(subject, self.subjects().iter().map(String::as_str))
            } else {
                String::new()
            };
            return Err(error!(
                Schema,
                "{} has no {}{hint}",
                self.root.display(),
                Lookup::Version(subject.to_owned(), version)
            ));
        };
        let text = |path: &Path| {
            read_text(path, limits::SCHEMA_BYTES)
                .map_err(|cause| error!(Schema, "cannot read {}: {cause}", path.display()))
        };
        let path = self.path(subject, number);
        let beside = path.with_extension("json");
        let sidecar = match beside.exists() {
            true => serde_json::from_str(&text(&beside)?)
                .map_err(|cause| error!(Schema, "{}: {cause}", beside.display()))?,
            false => Sidecar::default(),
        };
        Ok(Entry {
            subject: Some(subject.to_owned()),
            version: Some(number),
            id: sidecar.id,
            schema: text(&path)?,
            references: sidecar.references,
            rules: sidecar.rules,
        })
    }

    /// The schema's file, and its sidecar if there is anything to put in one. A registry's single line is laid out.
    pub fn files(&self, subject: &str, version: u32, entry: &Entry) -> Vec<(PathBuf, String)> {
        let path = self.path(subject, version);
        let sidecar = Sidecar {
            id: entry.id,
            references: entry.references.clone(),
            rules: entry.rules.clone(),
        };
        let sidecar = (entry.id.is_some() || !entry.references.is_empty())
            .then(|| serde_json::to_string_pretty(&sidecar).unwrap_or_default() + "\n");
        let schema = if entry.schema.trim().contains('\n') {
            entry.schema.clone()
        } else {
            laid_out(&entry.schema)
        };
        [(path.clone(), schema)]
            .into_iter()
            .chain(sidecar.map(|text| (path.with_extension("json"), text)))
            .collect()
    }

    /// Writes a schema with its id and references.
    pub fn write(&self, subject: &str, version: u32, entry: &Entry) -> Result<()> {
        self.files(subject, version, entry)
            .iter()
            .try_for_each(save)
    }

    /// Writes the id and references of a schema that is there already.
    pub fn record(&self, subject: &str, version: u32, entry: &Entry) -> Result<()> {
        self.files(subject, version, entry)
            .iter()
            .skip(1)
            .try_for_each(save)
    }

    /// The first file whose schema is `wanted`.
    pub async fn search(&self, wanted: impl Fn(&Registered) -> bool) -> Option<Arc<Registered>> {
        for subject in self.subjects() {
            for version in self.versions(&subject) {
                let found = bundle(
                    &Files(self),
                    &Lookup::Version(subject.clone(), Version::Number(version)),
                )
                .await;
                if let Some(found) = found
                    .and_then(Registered::parse)
                    .ok()
                    .filter(|found| wanted(found))
                {
                    return Some(found);
                }
            }
        }
        None
    }
}

fn save((path, text): &(PathBuf, String)) -> Result<()> {
    let saved = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| crate::support::files::replace(path, text.as_bytes()));
    saved.map_err(|cause| error!(Store, "cannot write {}: {cause}", path.display()))
}

/// JSON over many lines, with its keys in their order.
fn laid_out(json: &str) -> String {
    let ordered = serde_json::from_str::<serde_yaml::Value>(json).ok();
    ordered
        .and_then(|value| serde_json::to_string_pretty(&value).ok())
        .unwrap_or_else(|| json.to_owned())
        + "\n"
}

/// The version that a file's name gives, such as 2 for `2.avsc`. `02.avsc` and `0.avsc` give none.
fn version_in(name: &str, ending: &str) -> Option<u32> {
    let digits = name.strip_suffix(ending)?;
    let version: i32 = digits.parse().ok()?;
    (version > 0 && version.to_string() == digits).then_some(version.unsigned_abs())
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// The directory as a source of versions alone, on which the search for an id is built.
struct Files<'a>(&'a Directory);

impl Source for Files<'_> {
    async fn entry(&self, lookup: &Lookup) -> Result<Entry> {
        match lookup {
            Lookup::Version(subject, version) => self.0.read(subject, *version),
            Lookup::EvenDeleted(subject, number) => self.0.read(subject, Version::Number(*number)),
            Lookup::Id(..) => Err(error!(Schema, "{} has no {lookup}", self.0.root.display())),
        }
    }
}

impl Source for Directory {
    async fn entry(&self, lookup: &Lookup) -> Result<Entry> {
        if let Lookup::Id(id, subject) = lookup {
            // Each context gives its own ids. As in a registry, a lookup that names none may find an id in any.
            let context = subject.as_deref().and_then(context_of);
            let mut found = self
                .search(|schema| schema.id() == *id && schema.bundle.entry.context() == context)
                .await;
            if found.is_none() && context.is_none() {
                found = self.search(|schema| schema.id() == *id).await;
            }
            if let Some(found) = found {
                return Ok(found.bundle.entry.clone());
            }
        }
        Files(self).entry(lookup).await
    }
}
