//! What the process's environment decides: which section of a file applies, and `${VAR}` values.

use super::{Section, Yaml};
use crate::error::{Result, error};
use crate::names;

/// Looks a variable up. An empty variable counts as unset, except in `${VAR}`.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// The file itself if it `is_content`, else its section for `environment`.
pub(crate) fn select<'a>(
    file: &'a Yaml,
    environment: Option<&str>,
    is_content: fn(&Yaml) -> bool,
) -> Result<Section<'a>> {
    let root = Section::root(file);
    let sections: Vec<&str> = file.entries().filter(|(_, section)| is_content(section)).map(|(name, _)| name).collect();
    if is_content(file) || sections.is_empty() {
        return Ok(root);
    }
    let sections = names::list(sections);
    match environment {
        Some(name) if file.get(name).is_some() => Ok(root.at(name)),
        Some(name) => Err(error!(Config, "it has no section for the environment {name:?}; it has {sections}")),
        None => Err(error!(
            Config,
            "it has a section for each environment ({sections}); pick one with --env or AVROPUB_ENV"
        )),
    }
}

/// A copy with `${VAR}` and `${VAR:-default}` replaced inside its values. `$${` gives `${`.
pub(crate) fn expand(section: &Section<'_>, variables: Variables<'_>) -> Result<Yaml> {
    Ok(match section.yaml {
        Yaml::Text(text) if text.starts_with("<%") => return Err(section.error("ERB is not run here; write ${VAR}")),
        Yaml::Text(text) => Yaml::Text(expand_text(text, variables).map_err(|cause| section.error(cause))?),
        Yaml::List(_) => Yaml::List(section.items().iter().map(|item| expand(item, variables)).collect::<Result<_>>()?),
        Yaml::Map(entries) => Yaml::Map(
            (entries.iter().zip(section.entries()?))
                .map(|((key, _), (_, value))| Ok((key.clone(), expand(&value, variables)?)))
                .collect::<Result<_>>()?,
        ),
        other => other.clone(),
    })
}

fn expand_text(text: &str, variables: Variables<'_>) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        expanded += before;
        let name = &after[..after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(after.len())];
        let closed = match &after[name.len()..] {
            _ if name.is_empty() || before.ends_with('$') => None,
            tail if tail.starts_with('}') => Some((None, &tail[1..])),
            tail => tail
                .strip_prefix(":-")
                .and_then(|tail| tail.split_once('}'))
                .map(|(default, tail)| (Some(default), tail)),
        };
        let Some((default, tail)) = closed else {
            expanded += if before.ends_with('$') { "{" } else { "${" };
            rest = after;
            continue;
        };
        match (variables(name), default) {
            (Some(value), default) if !value.is_empty() || default.is_none() => expanded += &value,
            (_, Some(default)) => expanded += default,
            _ => return Err(error!(Config, "the variable {name} is not set")),
        }
        rest = tail;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_once_and_other_dollars_stay() {
        let variables = |name: &str| match name {
            "A" => Some("${B}".to_owned()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        let expanded = expand_text("${A} ${B:-b} ${EMPTY:-e}${EMPTY} $${A} ${{price}} $5", &variables).unwrap();
        assert_eq!(expanded, "${B} b e ${A} ${{price}} $5");
        assert_eq!(expand_text("${B}", &variables).unwrap_err().to_string(), "the variable B is not set");
    }
}
