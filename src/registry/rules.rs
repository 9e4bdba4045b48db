//! The rules that a registry attaches to a schema, such as field encryption. None is run here.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result, error};
use crate::support::names::excerpt;

/// A rule that is switched on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("the {} rule {:?}", excerpt(.executor), excerpt(.name))]
pub(crate) struct Rule {
    name: String,
    /// What runs it, such as `ENCRYPT` or `CEL`.
    #[serde(rename = "type")]
    executor: String,
    /// When it runs, such as `WRITEREAD`.
    mode: String,
}

/// What a schema is about to be used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    Writing,
    Reading,
    /// Reading a message as another version than the one that wrote it.
    Migrating,
}

impl Rule {
    fn applies_to(&self, activity: Activity) -> bool {
        match self.mode.to_ascii_uppercase().as_str() {
            "WRITE" => activity == Activity::Writing,
            "READ" => activity != Activity::Writing,
            "UPGRADE" | "DOWNGRADE" | "UPDOWN" => activity == Activity::Migrating,
            _ => true,
        }
    }
}

/// The enabled rules of a reply's `ruleSet`. It has the lists `domainRules`, `encodingRules` and
/// `migrationRules`, and any other list that it gains is read too.
pub(super) fn in_rule_set(rule_set: &Value) -> Vec<Rule> {
    let Some(lists) = rule_set.as_object() else {
        return Vec::new();
    };
    let mut rules = Vec::new();
    for rule in lists.values().filter_map(Value::as_array).flatten() {
        if rule["disabled"] == true {
            continue;
        }
        let text = |key: &str, default: &str| rule[key].as_str().unwrap_or(default).to_owned();
        rules.push(Rule {
            name: text("name", ""),
            executor: text("type", "unknown"),
            mode: text("mode", "WRITEREAD"),
        });
    }
    rules
}

/// Fails if any of the rules would have to run.
pub(super) fn check(rules: &[Rule], activity: Activity) -> Result<()> {
    let Some(rule) = rules.iter().find(|rule| rule.applies_to(activity)) else {
        return Ok(());
    };
    let consequence = match activity {
        Activity::Writing => "no message is written with it",
        Activity::Reading | Activity::Migrating => "its messages cannot be read",
    };
    Err(error!(
        Schema,
        "the schema has {rule}, which avropub does not run, so {consequence}"
    )
    .caused_by(rule.clone()))
}

/// Whether a schema was refused because of a rule.
pub(crate) fn is_rule_refusal(error: &Error) -> bool {
    std::error::Error::source(error).is_some_and(|source| source.is::<Rule>())
}
