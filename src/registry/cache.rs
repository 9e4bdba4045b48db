//! The disk cache of schemas, which serves only while their registry cannot be reached.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;

use super::entry::{Bundle, Lookup};
use crate::config::{Registry, Version};
use crate::support::files;

pub(super) struct Cache {
    directory: PathBuf,
    /// A file is written for the first URL and found for any, so the list of URLs may change.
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
        let found = self.read(&name_of(lookup));
        // A copy from before the version was deleted serves just as well.
        if found.is_none()
            && let Lookup::EvenDeleted(subject, number) = lookup
        {
            return self.get(&Lookup::numbered(subject, *number));
        }
        found
    }

    /// The latest version is stored under its number too.
    pub fn put(&self, lookup: &Lookup, bundle: &Bundle) {
        if let Lookup::Version(subject, Version::Latest) = lookup
            && let Some(number) = bundle.entry.version
        {
            self.put(&Lookup::numbered(subject, number), bundle);
        }
        self.write(&name_of(lookup), bundle);
    }

    pub fn versions(&self, subject: &str) -> Option<Vec<u32>> {
        self.read(&name_of_versions(subject))
    }

    pub fn put_versions(&self, subject: &str, versions: &[u32]) {
        self.write(&name_of_versions(subject), &versions);
    }

    fn path(&self, url: &str, name: &str) -> PathBuf {
        let hash = xxh3_128(format!("{url}\n{name}").as_bytes());
        self.directory.join(format!("{hash:032x}.json"))
    }

    /// A file that cannot be read or parsed counts as missing.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.urls.iter().find_map(|url| {
            let content = std::fs::read(self.path(url, name)).ok()?;
            serde_json::from_slice(&content).ok()
        })
    }

    /// The cache matters only during an outage, so a failure to write it is only a warning.
    fn write(&self, name: &str, value: &impl Serialize) {
        if self.may_store
            && let Some(url) = self.urls.first()
            && let Err(cause) = self.replace(&self.path(url, name), value)
        {
            let directory = self.directory.display();
            tracing::warn!("cannot cache schemas in {directory}: {cause}");
        }
    }

    fn replace(&self, path: &Path, value: &impl Serialize) -> std::io::Result<()> {
        let content = serde_json::to_vec(value)?;
        if std::fs::read(path).is_ok_and(|stored| stored == content) {
            return Ok(());
        }
        files::create_private_dir(&self.directory)?;
        files::replace_private(path, &content)
    }
}

/// A version that may be deleted has a name of its own, so that a publisher never gets a deleted
/// version that a consumer has cached.
fn name_of(lookup: &Lookup) -> String {
    match lookup {
        Lookup::Version(subject, version) => format!("version {version}\n{subject}"),
        Lookup::EvenDeleted(subject, number) => {
            format!("version {number}, even deleted\n{subject}")
        }
        Lookup::Id(id, subject) => format!("id {id}\n{}", subject.as_deref().unwrap_or_default()),
    }
}

fn name_of_versions(subject: &str) -> String {
    format!("versions\n{subject}")
}
