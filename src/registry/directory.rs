//! A directory of `<subject>/<version>.avsc` files that serves as a registry.
//!
//! `<version>.json` beside a schema holds its registry's id, its references and its rules. A
//! schema that has none of those refers to the latest versions that define the types it lacks.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Lookup, Reference, Registered, context_of};
use super::references::{Source, bundle};
use super::rules::Rule;
use super::siblings::{Sibling, Siblings};
use crate::config::Version;
use crate::error::{Error, Result, error};
use crate::limits;
use crate::support::files;
use crate::support::names::suggestion;

/// The characters that some system forbids in a folder's name. They are percent-encoded.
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

/// The content of `<version>.json`.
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

/// A file that is to be written.
pub(crate) struct NewFile {
    pub path: PathBuf,
    pub text: String,
}

pub(crate) struct Directory {
    root: PathBuf,
    latest: Mutex<Option<Latest>>,
}

/// How long the latest versions are remembered, so that reading many schemas that lack types does
/// not read the whole directory for each.
const LATEST_LIFE: Duration = Duration::from_secs(1);

/// The latest version of each subject.
struct Latest {
    siblings: Siblings,
    /// The subject and version of each sibling. Their names are empty.
    references: Vec<Reference>,
    read_at: Instant,
}

impl Directory {
    pub fn new(root: &Path) -> Directory {
        Directory {
            root: root.to_owned(),
            latest: Mutex::default(),
        }
    }

    fn folder(&self, subject: &str) -> PathBuf {
        let mut name = String::new();
        for (position, c) in subject.char_indices() {
            if position == 0 && c == '.' {
                // A leading dot is encoded too, so that no subject names a parent folder.
                name.push_str("%2E");
            } else if c.is_ascii() {
                name.extend(utf8_percent_encode(&c.to_string(), UNSAFE));
            } else {
                name.push(c);
            }
        }
        self.root.join(name)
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

    /// The files that are neither a schema nor its sidecar, in the folders of some subjects, or in
    /// the whole directory if `subjects` is empty.
    pub fn stray_files(&self, subjects: &[String]) -> Vec<PathBuf> {
        let is_visible = |name: &String| !name.starts_with('.');
        let folders: Vec<PathBuf> = if subjects.is_empty() {
            let names = names_in(&self.root).filter(is_visible);
            names.map(|name| self.root.join(name)).collect()
        } else {
            subjects.iter().map(|name| self.folder(name)).collect()
        };
        let subject_folders: HashSet<PathBuf> = self
            .subjects()
            .iter()
            .map(|name| self.folder(name))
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
                if !has_schema || !subject_folders.contains(&folder) {
                    strays.push(folder.join(name));
                }
            }
        }
        strays.sort();
        strays
    }

    pub fn read(&self, subject: &str, version: Version) -> Result<Entry> {
        let versions = self.versions(subject);
        let found = match version {
            Version::Latest => versions.last(),
            Version::Number(number) => versions.iter().find(|known| **known == number),
        };
        let Some(&number) = found else {
            return Err(self.no_such_version(subject, version));
        };
        let path = self.path(subject, number);
        let sidecar = Sidecar::read(&path.with_extension("json"))?;
        let schema = read_schema_file(&path)?;
        let mut references = sidecar.references;
        if sidecar.id.is_none() && references.is_empty() {
            references = self.find_references(&path, &schema)?;
        }
        Ok(Entry {
            subject: Some(subject.to_owned()),
            version: Some(number),
            id: sidecar.id,
            schema,
            references,
            rules: sidecar.rules,
        })
    }

    /// A reference for each type that a schema lacks.
    fn find_references(&self, path: &Path, text: &str) -> Result<Vec<Reference>> {
        // A schema that is not valid is reported when it is parsed.
        let schema = match Sibling::parse(path.display().to_string(), text.to_owned()) {
            Ok(schema) if !schema.outline.lacking.is_empty() => schema,
            _ => return Ok(Vec::new()),
        };
        let mut remembered = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        remembered.take_if(|latest| latest.read_at.elapsed() > LATEST_LIFE);
        let latest = remembered.get_or_insert_with(|| self.read_latest());
        let searched = format!(
            "the latest version of each subject in {}",
            self.root.display()
        );
        let mut references = Vec::new();
        for found in latest.siblings.resolve(&schema, &searched)? {
            references.push(Reference {
                name: found.name,
                ..latest.references[found.position].clone()
            });
        }
        Ok(references)
    }

    fn read_latest(&self) -> Latest {
        let mut siblings = Siblings::default();
        let mut references = Vec::new();
        for subject in self.subjects() {
            let Some(&version) = self.versions(&subject).last() else {
                continue;
            };
            let path = self.path(&subject, version);
            let place = path.display().to_string();
            match read_schema_file(&path).and_then(|text| Sibling::parse(place.clone(), text)) {
                Ok(sibling) => {
                    siblings.add(sibling);
                    references.push(Reference {
                        name: String::new(),
                        subject,
                        version,
                    });
                }
                Err(_) => siblings.add_unreadable(place),
            }
        }
        Latest {
            siblings,
            references,
            read_at: Instant::now(),
        }
    }

    fn no_such_version(&self, subject: &str, version: Version) -> Error {
        let mut hint = String::new();
        if self.versions(subject).is_empty() {
            hint = suggestion(subject, self.subjects().iter().map(String::as_str));
        }
        let lookup = Lookup::Version(subject.to_owned(), version);
        error!(Schema, "{} has no {lookup}{hint}", self.root.display())
    }

    /// The schema's file, and its sidecar if it needs one.
    pub fn files(&self, subject: &str, version: u32, entry: &Entry) -> Vec<NewFile> {
        // A registry gives a schema as one line, which is hard to read and to compare.
        let text = if entry.schema.trim().contains('\n') {
            entry.schema.clone()
        } else {
            pretty_json(&entry.schema) + "\n"
        };
        let path = self.path(subject, version);
        let mut files = vec![NewFile { path, text }];
        files.extend(self.sidecar_file(subject, version, entry));
        files
    }

    fn sidecar_file(&self, subject: &str, version: u32, entry: &Entry) -> Option<NewFile> {
        if entry.id.is_none() && entry.references.is_empty() {
            return None;
        }
        let sidecar = Sidecar {
            id: entry.id,
            references: entry.references.clone(),
            rules: entry.rules.clone(),
        };
        Some(NewFile {
            path: self.path(subject, version).with_extension("json"),
            text: serde_json::to_string_pretty(&sidecar).unwrap_or_default() + "\n",
        })
    }

    /// Writes a schema with its id and references.
    pub fn write(&self, subject: &str, version: u32, entry: &Entry) -> Result<()> {
        for file in self.files(subject, version, entry) {
            file.save()?;
        }
        Ok(())
    }

    /// Writes the id and references of a schema that is there already.
    pub fn record(&self, subject: &str, version: u32, entry: &Entry) -> Result<()> {
        match self.sidecar_file(subject, version, entry) {
            Some(file) => file.save(),
            None => Ok(()),
        }
    }

    /// The first file whose schema is `wanted`. Files that cannot be read are passed over.
    pub async fn search(&self, wanted: impl Fn(&Registered) -> bool) -> Option<Arc<Registered>> {
        for subject in self.subjects() {
            for version in self.versions(&subject) {
                let read = bundle(&ByVersion(self), &Lookup::numbered(&subject, version)).await;
                if let Ok(found) = read.and_then(Registered::parse)
                    && wanted(&found)
                {
                    return Some(found);
                }
            }
        }
        None
    }
}

impl Sidecar {
    /// A missing file is an empty sidecar.
    fn read(path: &Path) -> Result<Sidecar> {
        if !path.exists() {
            return Ok(Sidecar::default());
        }
        serde_json::from_str(&read_schema_file(path)?)
            .map_err(|cause| error!(Schema, "{}: {cause}", path.display()))
    }
}

impl NewFile {
    fn save(&self) -> Result<()> {
        let failed = |cause| error!(Store, "cannot write {}: {cause}", self.path.display());
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder).map_err(failed)?;
        }
        files::replace(&self.path, self.text.as_bytes()).map_err(failed)
    }
}

/// Reads a schema or a sidecar.
pub(crate) fn read_schema_file(path: &Path) -> Result<String> {
    files::read_text(path, limits::SCHEMA_BYTES)
        .map_err(|cause| error!(Schema, "cannot read {}: {cause}", path.display()))
}

/// Spreads JSON over many lines. It goes through YAML's value, which keeps the order of keys.
fn pretty_json(json: &str) -> String {
    serde_json::from_str::<serde_yaml::Value>(json)
        .and_then(|value| serde_json::to_string_pretty(&value))
        .unwrap_or_else(|_| json.to_owned())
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

/// The directory as a source that knows no ids. The search for an id reads files through it, so
/// that the search does not call itself.
struct ByVersion<'a>(&'a Directory);

impl Source for ByVersion<'_> {
    async fn entry(&self, lookup: &Lookup) -> Result<Entry> {
        let ByVersion(directory) = self;
        match lookup {
            Lookup::Version(subject, version) => directory.read(subject, *version),
            Lookup::EvenDeleted(subject, number) => {
                directory.read(subject, Version::Number(*number))
            }
            Lookup::Id(..) => Err(error!(
                Schema,
                "{} has no {lookup}",
                directory.root.display()
            )),
        }
    }
}

impl Source for Directory {
    async fn entry(&self, lookup: &Lookup) -> Result<Entry> {
        if let Lookup::Id(id, subject) = lookup {
            // Each context has its own ids. As in a registry, a lookup that names no context may
            // find the id in any.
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
        ByVersion(self).entry(lookup).await
    }
}
