//! The files that a config and its pipelines were read from, to tell when they have changed.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use xxhash_rust::xxh3::xxh3_128;

use crate::error::{Result, error};
use crate::limits;
use crate::support::files::read_text;

/// Contents are compared, and not times. A deployment may rewrite a file as it was, or give a new
/// one an old date.
#[derive(Default)]
pub(crate) struct FilesRead(Mutex<BTreeMap<PathBuf, Content>>);

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Digest(u128),
    /// It came from a pipe or a device, which does not give it a second time.
    Consumed,
}

impl FilesRead {
    /// Reads a file, and remembers what it held.
    pub fn read(&self, path: &Path) -> io::Result<String> {
        let text = read_text(path, limits::CONFIG_BYTES)?;
        let content = if path.is_file() {
            Content::of(&text)
        } else {
            Content::Consumed
        };
        self.contents().insert(path.to_owned(), content);
        Ok(text)
    }

    pub fn includes(&self, path: &Path) -> bool {
        self.contents().contains_key(path)
    }

    /// The files that now hold something else, or cannot be read.
    pub fn changed(&self) -> Vec<PathBuf> {
        let contents = self.contents().clone();
        let mut changed = Vec::new();
        for (path, content) in contents {
            if content != Content::Consumed && Content::on_disk(&path) != Some(content) {
                changed.push(path);
            }
        }
        changed
    }

    /// Fails if one of them was a pipe, since reading it again would give nothing or never end.
    pub fn check_can_be_read_again(&self) -> Result<()> {
        for (path, content) in self.contents().iter() {
            if *content == Content::Consumed {
                let path = path.display();
                return Err(error!(
                    Config,
                    "{path} is not a regular file, so it cannot be read again; restart instead"
                ));
            }
        }
        Ok(())
    }

    fn contents(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Content>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Content {
    fn of(text: &str) -> Content {
        Content::Digest(xxh3_128(text.as_bytes()))
    }

    fn on_disk(path: &Path) -> Option<Content> {
        if !path.is_file() {
            return None;
        }
        let text = read_text(path, limits::CONFIG_BYTES).ok()?;
        Some(Content::of(&text))
    }
}

/// A file may be a secret, so its digest is not shown.
impl fmt::Debug for FilesRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.contents().keys()).finish()
    }
}
