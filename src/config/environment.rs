//! Picks the section of a file that applies to an environment.

use super::section::Section;
use super::yaml::Yaml;
use crate::error::{Error, Result, error};
use crate::support::names::{self, excerpt};

/// How one kind of file tells its own content from a section for an environment.
pub(crate) struct FileKind {
    /// Whether an entry is one that avropub reads.
    pub is_own: fn(&str, &Yaml) -> bool,
    /// Whether a map has what a whole file, or a whole section, needs.
    pub is_complete: fn(&Yaml) -> bool,
}

impl FileKind {
    /// The file's section for `environment`, or the whole file if it has no such sections. A file
    /// that mixes the two forms is an error, since one part would be ignored.
    pub fn select<'a>(&self, file: &'a Yaml, environment: Option<&str>) -> Result<Section<'a>> {
        let root = Section::root(file);
        let sections = self.environments(file, environment);
        if sections.is_empty() {
            return Ok(root);
        }
        if let Some(key) = self.first_own_key(file) {
            return Err(key_outside_sections(key, &sections));
        }
        let sections = names::list(sections);
        match environment {
            Some(name) if file.get(name).is_some() => Ok(root.at(name)),
            Some(name) => Err(error!(
                Config,
                "it has no section for the environment {name:?}; it has {sections}"
            )),
            None => Err(error!(
                Config,
                "it has a section for each environment ({sections}); \
                 pick one with --env or AVROPUB_ENV"
            )),
        }
    }

    /// The top-level keys that name environments.
    fn environments<'a>(&self, file: &'a Yaml, chosen: Option<&str>) -> Vec<&'a str> {
        // In a file that is complete by itself, other maps may be the host application's, or only
        // hold anchors. There, only the environment that was asked for counts.
        let is_flat = (self.is_complete)(file);
        let mut found = Vec::new();
        for (name, entry) in file.entries() {
            if (self.is_own)(name, entry) {
                continue;
            }
            let is_chosen = Some(name) == chosen && self.first_own_key(entry).is_some();
            let stands_alone = !is_flat && (self.is_complete)(entry);
            if is_chosen || stands_alone {
                found.push(name);
            }
        }
        found
    }

    fn first_own_key<'a>(&self, map: &'a Yaml) -> Option<&'a str> {
        map.entries()
            .find(|(name, entry)| (self.is_own)(name, entry))
            .map(|(name, _)| name)
    }
}

pub(super) fn key_outside_sections(key: &str, sections: &[&str]) -> Error {
    error!(
        Config,
        "{} is at the top of a file that has a section for each environment ({}); \
         move it into the sections, which can share it with an anchor",
        excerpt(key),
        names::list(sections)
    )
}
