//! The disk cache of schemas, which serves only while their registry cannot be reached.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;

use super::{Bundle, Lookup};
use crate::config::{Registry, Version};
use crate::support::files;

pub(super) struct Cache {
    directory: PathBuf,
    /// Files are written under the first URL and found under any, so the list of URLs may change.
    urls: Vec<String>,
    may_store: bool,
}

impl Cache {
    pub fn new(state_dir: &Path, registry: &Registry, may_store: bool) -> Cache {
        let urls = registry
            .urls
            .iter()
            .map(|url| Registry::base(url).to_owned())
            .collect();
        Cache {
            directory: state_dir.join("schemas"),
            urls,
            may_store,
        }
    }

    pub fn get(&self, lookup: &Lookup) -> Option<Bundle> {
        match (self.read(&name_of(lookup)), lookup) {
            (None, Lookup::EvenDeleted(subject, number)) => {
                self.get(&Lookup::Version(subject.clone(), Version::Number(*number)))
            }
            (found, _) => found,
        }
    }

    pub fn put(&self, lookup: &Lookup, bundle: &Bundle) {
        if let (Lookup::Version(subject, Version::Latest), Some(number)) =
            (lookup, bundle.entry.version)
        {
            self.put(
                &Lookup::Version(subject.clone(), Version::Number(number)),
                bundle,
            );
        }
        self.write(&name_of(lookup), bundle);
    }

    pub fn versions(&self, subject: &str) -> Option<Vec<u32>> {
        self.read(&format!("versions\n{subject}"))
    }

    pub fn put_versions(&self, subject: &str, versions: &[u32]) {
        self.write(&format!("versions\n{subject}"), &versions);
    }

    fn path(&self, url: &str, name: &str) -> PathBuf {
        self.directory.join(format!(
            "{:032x}.json",
            xxh3_128(format!("{url}\n{name}").as_bytes())
        ))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.urls
            .iter()
            .find_map(|url| serde_json::from_slice(&std::fs::read(self.path(url, name)).ok()?).ok())
    }

    /// A cache that cannot be written costs only the cover for an outage, so it is no error.
    fn write(&self, name: &str, value: &impl Serialize) {
        let (true, Some(url), Ok(content)) =
            (self.may_store, self.urls.first(), serde_json::to_vec(value))
        else {
            return;
        };
        let path = self.path(url, name);
        if std::fs::read(&path).is_ok_and(|stored| stored == content) {
            return;
        }
        if let Err(cause) = files::create_private_dir(&self.directory)
            .and_then(|()| files::replace_private(&path, &content))
        {
            tracing::warn!(
                "cannot cache schemas in {}: {cause}",
                self.directory.display()
            );
        }
    }
}

/// A version that may be deleted has a name of its own, so that a publisher never gets it from a consumer.
fn name_of(lookup: &Lookup) -> String {
    match lookup {
        Lookup::Version(subject, version) => format!("version {version}\n{subject}"),
        Lookup::EvenDeleted(subject, number) => {
            format!("version {number}, even deleted\n{subject}")
        }
        Lookup::Id(id, subject) => format!("id {id}\n{}", subject.as_deref().unwrap_or_default()),
    }
}
