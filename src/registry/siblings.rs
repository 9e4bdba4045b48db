//! Finds the types that a schema lacks among the schemas beside it.

use std::collections::HashMap;

use crate::avro::{Outline, is_same_json};
use crate::error::{Error, Result, error};
use crate::support::names::{self, excerpt};

/// A schema in a file, which may define a type for another.
pub(crate) struct Sibling {
    /// Its file, as errors name it.
    pub place: String,
    pub text: String,
    pub outline: Outline,
}

/// Some schemas, by the types that they define.
#[derive(Default)]
pub(crate) struct Siblings {
    all: Vec<Sibling>,
    /// The positions of the schemas that define each type.
    definers: HashMap<String, Vec<usize>>,
    /// The files that could not be looked in.
    unreadable: Vec<String>,
}

/// A type that a schema lacks, and the position of the schema that defines it.
pub(crate) struct Found {
    pub name: String,
    pub position: usize,
}

/// The cause of the error of a type that no sibling defines, or that several do.
#[derive(Debug, thiserror::Error)]
#[error("a type has no single definition")]
struct Unresolved;

/// Whether the error is that of a type with no single definition.
pub(super) fn is_unresolved(error: &Error) -> bool {
    std::error::Error::source(error).is_some_and(|source| source.is::<Unresolved>())
}

impl Sibling {
    pub fn parse(place: String, text: String) -> Result<Sibling> {
        let outline = Outline::of(&text).map_err(|cause| cause.at(&place))?;
        Ok(Sibling {
            place,
            text,
            outline,
        })
    }
}

impl Siblings {
    /// Its position is the number of schemas that were added before it.
    pub fn add(&mut self, sibling: Sibling) {
        let position = self.all.len();
        for name in &sibling.outline.defined {
            let definers = self.definers.entry(name.clone()).or_default();
            definers.push(position);
        }
        self.all.push(sibling);
    }

    pub fn add_unreadable(&mut self, place: String) {
        self.unreadable.push(place);
    }

    pub fn get(&self, position: usize) -> &Sibling {
        &self.all[position]
    }

    /// Finds each type that `schema` lacks, but no schema twice. `searched` says in an error where
    /// the siblings are from.
    pub fn resolve(&self, schema: &Sibling, searched: &str) -> Result<Vec<Found>> {
        let mut all_found: Vec<Found> = Vec::new();
        for name in &schema.outline.lacking {
            let found = self
                .find(name, schema, searched)
                .map_err(|cause| cause.caused_by(Unresolved).at(&schema.place))?;
            if all_found.iter().all(|each| each.position != found.position) {
                all_found.push(found);
            }
        }
        Ok(all_found)
    }

    /// A file that is the type's own comes before one that defines it inside another type.
    fn find(&self, wanted: &str, schema: &Sibling, searched: &str) -> Result<Found> {
        // A short name is in the enclosing namespace, or else in none.
        let short_name = wanted.rsplit('.').next().unwrap_or(wanted);
        let found = [wanted, short_name]
            .into_iter()
            .find_map(|name| self.definers.get_key_value(name));
        let Some((name, definers)) = found else {
            return Err(self.undefined(wanted, schema, searched));
        };
        let is_own = |position: &usize| self.get(*position).outline.root.as_ref() == Some(name);
        let mut candidates = definers.clone();
        if candidates.iter().any(is_own) {
            candidates.retain(is_own);
        }
        let first = self.get(candidates[0]);
        let mut others = candidates[1..].iter().map(|position| self.get(*position));
        if let Some(other) = others.find(|other| !is_same_json(&other.text, &first.text)) {
            return Err(error!(
                Schema,
                "the type {:?} is defined in both {} and {}; give it one file of its own",
                excerpt(name),
                first.place,
                other.place
            ));
        }
        Ok(Found {
            name: name.clone(),
            position: candidates[0],
        })
    }

    fn undefined(&self, name: &str, schema: &Sibling, searched: &str) -> Error {
        let known = self.definers.keys().chain(&schema.outline.defined);
        let undefined = Outline::undefined(name, known.map(String::as_str));
        let mut message = format!("{undefined}; it was also looked for in {searched}");
        if !self.unreadable.is_empty() {
            let shown = &self.unreadable[..self.unreadable.len().min(names::LISTED)];
            message += &format!(", where these are not valid: {}", shown.join(", "));
        }
        error!(Schema, "{message}")
    }
}
