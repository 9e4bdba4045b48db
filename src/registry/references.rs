//! Gathers all the schemas that a schema refers to.

use std::collections::HashMap;

use super::entry::{Bundle, Entry, Lookup, Reference, Referenced};
use crate::error::{Result, error};
use crate::limits;
use crate::support::names::excerpt;

/// A registry or a directory.
pub(crate) trait Source {
    fn entry(&self, lookup: &Lookup) -> impl Future<Output = Result<Entry>> + Send;
}

/// Fetches an entry and all that it refers to.
pub(crate) async fn bundle(source: &(impl Source + Sync), lookup: &Lookup) -> Result<Bundle> {
    complete(source, source.entry(lookup).await?).await
}

/// A step of the depth-first walk through the references.
enum Step {
    Fetch(Reference),
    /// All that this schema refers to has been gathered.
    Finish(Referenced),
}

enum Progress {
    Started,
    Finished,
}

/// Fetches all that an entry refers to.
pub(crate) async fn complete(source: &(impl Source + Sync), entry: Entry) -> Result<Bundle> {
    let parent = match &entry.subject {
        Some(subject) => format!("{:?}", excerpt(subject)),
        None => "the schema".to_owned(),
    };
    let mut referenced = Vec::new();
    let mut progress = HashMap::new();
    let mut stack = steps_for(&entry);
    while let Some(step) = stack.pop() {
        let reference = match step {
            Step::Fetch(reference) => reference,
            Step::Finish(finished) => {
                progress.insert(lookup_of(&finished.reference), Progress::Finished);
                referenced.push(finished);
                continue;
            }
        };
        let lookup = lookup_of(&reference);
        match progress.get(&lookup) {
            Some(Progress::Finished) => continue,
            Some(Progress::Started) => {
                return Err(error!(
                    Schema,
                    "{parent}: its references go round in a circle at {lookup}"
                ));
            }
            None if progress.len() >= limits::REFERENCES => {
                let limit = limits::REFERENCES;
                return Err(error!(
                    Schema,
                    "{parent} refers to more than {limit} schemas"
                ));
            }
            None => {}
        }
        let fetched = source
            .entry(&lookup)
            .await
            .map_err(|cause| cause.at(format_args!("a reference of {parent}")))?;
        progress.insert(lookup, Progress::Started);
        let inner_steps = steps_for(&fetched);
        stack.push(Step::Finish(Referenced {
            reference,
            entry: fetched,
        }));
        stack.extend(inner_steps);
    }
    Ok(Bundle { entry, referenced })
}

/// The steps that fetch an entry's references. They are reversed, so that a stack pops the first
/// reference first.
fn steps_for(entry: &Entry) -> Vec<Step> {
    let references = entry.qualified_references();
    references.into_iter().rev().map(Step::Fetch).collect()
}

fn lookup_of(reference: &Reference) -> Lookup {
    Lookup::EvenDeleted(reference.subject.clone(), reference.version)
}
