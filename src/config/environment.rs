//! Picks the section of a file that applies to an environment.

use super::{Section, Yaml};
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
    /// The file itself, or its section for `environment`. It is an error if the file is partly the one and
    /// partly the other, since either part would be ignored.
    pub fn select<'a>(&self, file: &'a Yaml, environment: Option<&str>) -> Result<Section<'a>> {
        let is_flat = (self.is_complete)(file);
        let mut sections = Vec::new();
        for (name, entry) in file
            .entries()
            .filter(|(name, entry)| !(self.is_own)(name, entry))
        {
            // Beside a flat file's own keys, a map may be the host application's, or be there to hold anchors.
            let is_chosen = Some(name) == environment && self.first_own_key(entry).is_some();
            if is_chosen || (!is_flat && (self.is_complete)(entry)) {
                sections.push(name);
            }
        }
        let root = Section::root(file);
        if sections.is_empty() {
            return Ok(root);
        }
        if let Some(key) = self.first_own_key(file) {
            return Err(beside_sections(key, &sections));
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
                "it has a section for each environment ({sections}); pick one with --env or AVROPUB_ENV"
            )),
        }
    }

    fn first_own_key<'a>(&self, map: &'a Yaml) -> Option<&'a str> {
        map.entries()
            .find(|(name, entry)| (self.is_own)(name, entry))
            .map(|(name, _)| name)
    }
}

pub(super) fn beside_sections(key: &str, sections: &[&str]) -> Error {
    error!(
        Config,
        "{} is at the top of a file that has a section for each environment ({}); move it into the sections, \
         which can share it with an anchor",
        excerpt(key),
        names::list(sections)
    )
}
