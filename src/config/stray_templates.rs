//! Refuses `{{x}}` where nothing would fill it in, so that it is never sent as it is written.

use super::{Section, Yaml};
use crate::error::Result;

/// The keys of a subject whose values are templates.
const SUBJECT_TEMPLATES: [&str; 5] = [
    "routing_key",
    "correlation_id",
    "priority",
    "expiration",
    "headers",
];

/// Checks a config before its variables are expanded, as a variable may hold a password with any characters.
pub(super) fn check_config(root: &Section<'_>) -> Result<()> {
    check_keys(root)?;
    check_values(root, &mut Vec::new())
}

/// Checks the keys of maps, at every depth.
pub(crate) fn check_keys(section: &Section<'_>) -> Result<()> {
    match section.yaml {
        Yaml::List(_) => section.items().iter().try_for_each(check_keys),
        Yaml::Map(_) => {
            for (key, value) in section.entries()? {
                if looks_like_template(key) {
                    return Err(value.error("a key cannot be a template"));
                }
                check_keys(&value)?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// `keys` lead from the top of the config to `section`.
fn check_values<'a>(section: &Section<'a>, keys: &mut Vec<&'a str>) -> Result<()> {
    if let ["amqp", "schemas", "subjects", _, key] = keys[..]
        && SUBJECT_TEMPLATES.contains(&key)
    {
        return Ok(());
    }
    match section.yaml {
        Yaml::Text(text) if looks_like_template(text) => Err(section.error(format!(
            "this value cannot be a template; only a subject's {} can. For a value from the environment, write ${{VAR}}",
            SUBJECT_TEMPLATES.join(", ")
        ))),
        Yaml::List(_) => section.items().iter().try_for_each(|item| check_values(item, keys)),
        Yaml::Map(_) => {
            for (key, value) in section.entries()? {
                keys.push(key);
                check_values(&value, keys)?;
                keys.pop();
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

fn looks_like_template(text: &str) -> bool {
    text.split_once("{{")
        .is_some_and(|(_, rest)| rest.contains("}}"))
}
