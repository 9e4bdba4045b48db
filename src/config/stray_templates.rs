//! Refuses `{{x}}` where nothing would fill it in, so that it is never sent as it is written.

use super::section::Section;
use super::subjects::TEMPLATE_KEYS;
use super::tags::looks_like_template;
use super::yaml::Yaml;
use crate::error::Result;

/// Checks a config. Its variables must not be expanded yet, since a password may hold `{{`.
pub(super) fn check_config(root: &Section<'_>) -> Result<()> {
    check_keys(root)?;
    check_values(root, &mut Vec::new())
}

/// Checks the keys of maps, at every depth.
fn check_keys(section: &Section<'_>) -> Result<()> {
    match section.yaml {
        Yaml::List(_) => {
            for item in section.items() {
                check_keys(&item)?;
            }
        }
        Yaml::Map(_) => {
            for (key, value) in section.entries()? {
                if looks_like_template(key) {
                    return Err(value.error("a key cannot be a template"));
                }
                check_keys(&value)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// `keys` lead from the top of the config to `section`.
fn check_values<'a>(section: &Section<'a>, keys: &mut Vec<&'a str>) -> Result<()> {
    if let ["amqp", "schemas", "subjects", _, key] = keys[..]
        && TEMPLATE_KEYS.contains(&key)
    {
        return Ok(());
    }
    match section.yaml {
        Yaml::Text(text) if looks_like_template(text) => {
            return Err(section.error(format!(
                "this value cannot be a template; only a subject's {} can. \
                 For a value from the environment, write ${{VAR}}",
                TEMPLATE_KEYS.join(", ")
            )));
        }
        Yaml::List(_) => {
            for item in section.items() {
                check_values(&item, keys)?;
            }
        }
        Yaml::Map(_) => {
            for (key, value) in section.entries()? {
                keys.push(key);
                check_values(&value, keys)?;
                keys.pop();
            }
        }
        _ => {}
    }
    Ok(())
}
