//! The disk cache of schemas, which serves only while their registry cannot be reached.

use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

use super::{Bundle, Lookup};
use crate::config::{Registry, Version};
use crate::files;

pub(super) struct Cache {
    directory: PathBuf,
    registry: String,
    may_store: bool,
}

impl Cache {
    pub fn new(state_dir: &Path, registry: &Registry, may_store: bool) -> Cache {
        Cache { directory: state_dir.join("schemas"), registry: registry.base().to_owned(), may_store }
    }

    fn path(&self, lookup: &Lookup) -> PathBuf {
        let name = match lookup {
            Lookup::Version(subject, version) => format!("{}\nversion {version}\n{subject}", self.registry),
            Lookup::Id(id, subject) => {
                format!("{}\nid {id}\n{}", self.registry, subject.as_deref().unwrap_or_default())
            }
        };
        self.directory.join(format!("{:032x}.json", xxh3_128(name.as_bytes())))
    }

    pub fn get(&self, lookup: &Lookup) -> Option<Bundle> {
        serde_json::from_slice(&std::fs::read(self.path(lookup)).ok()?).ok()
    }

    /// A cache that cannot be written costs only the cover for an outage, so it is no error.
    pub fn put(&self, lookup: &Lookup, bundle: &Bundle) {
        if let (Lookup::Version(subject, Version::Latest), Some(number)) = (lookup, bundle.entry.version) {
            self.put(&Lookup::Version(subject.clone(), Version::Number(number)), bundle);
        }
        if self.may_store && self.get(lookup).as_ref() != Some(bundle) {
            let written = files::create_private_dir(&self.directory)
                .and_then(|()| files::replace_private(&self.path(lookup), &serde_json::to_vec(bundle)?));
            if let Err(cause) = written {
                tracing::warn!("cannot cache {lookup} in {}: {cause}", self.directory.display());
            }
        }
    }
}
