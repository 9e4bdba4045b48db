//! A subject's compatibility level, for the checks that the registry cannot make itself.

use crate::avro::Difference;
use crate::error::{Error, Result, error};
use crate::registry::Registered;
use crate::support::names;

/// A level as registries name it, such as `BACKWARD` or `FULL_TRANSITIVE`.
pub(super) struct Level {
    name: String,
}

impl Level {
    /// With no `name`, it is the level that Confluent, Redpanda and Karapace start with.
    pub fn new(name: Option<String>) -> Level {
        Level {
            name: name.unwrap_or_else(|| "BACKWARD".to_owned()),
        }
    }

    /// How many earlier versions a new one must be compatible with.
    pub fn reach(&self) -> usize {
        if self.name.ends_with("_TRANSITIVE") {
            usize::MAX
        } else {
            1
        }
    }

    pub fn check(&self, older: &Registered, newer: &Registered) -> Result<()> {
        let difference = Difference::between(String::new(), &older.schema, &newer.schema);
        let reasons = match self.name.trim_end_matches("_TRANSITIVE") {
            "NONE" => Vec::new(),
            "FORWARD" => difference.breaks_forward,
            "FULL" => [difference.breaks_backward, difference.breaks_forward].concat(),
            _ => difference.breaks_backward,
        };
        if reasons.is_empty() {
            return Ok(());
        }
        let version = older.version();
        let verdict = format!(
            "it is incompatible with version {version} at the level {}",
            self.name
        );
        Err(incompatible(&verdict, &reasons))
    }
}

/// An error with the verdict, and a line for each of the first reasons.
pub(super) fn incompatible(verdict: &str, reasons: &[String]) -> Error {
    let mut lines = vec![verdict];
    lines.extend(reasons.iter().take(names::LISTED).map(String::as_str));
    error!(Schema, "{}", lines.join("\n"))
}
