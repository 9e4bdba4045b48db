//! Expands `${VAR}`, `${VAR:-default}`, `${VAR:?message}` and `${file:PATH}` in parsed YAML.

use std::collections::HashSet;
use std::path::Path;

use super::{Section, Yaml};
use crate::error::{Result, error};
use crate::limits;
use crate::support::files::read_text;
use crate::support::names::excerpt;

/// Looks a variable up.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn process_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Where the values of `${...}` come from.
#[derive(Clone, Copy)]
pub(crate) struct Expander<'a> {
    pub variables: Variables<'a>,
    /// The directory that the path of `${file:PATH}` is relative to.
    pub base: &'a Path,
    /// Whether a variable or a file that is missing gives empty text, and no error.
    pub allows_missing: bool,
}

impl Expander<'_> {
    /// A copy with its keys and values expanded. What a variable or a file holds is not expanded again.
    pub fn expand(&self, section: &Section<'_>) -> Result<Yaml> {
        match section.yaml {
            Yaml::Text(text) => self
                .text(text)
                .map(Yaml::Text)
                .map_err(|cause| section.error(cause)),
            Yaml::List(_) => section
                .items()
                .iter()
                .map(|item| self.expand(item))
                .collect::<Result<_>>()
                .map(Yaml::List),
            Yaml::Map(entries) => {
                let mut expanded = Vec::new();
                let mut keys = HashSet::new();
                for (key, value) in entries {
                    let name = key.text().unwrap_or("null");
                    let key = self.expand(&section.child(name, key))?;
                    if !keys.insert(key.clone()) {
                        return Err(section.error(format!(
                            "{:?} expands to a key that is there already",
                            excerpt(name)
                        )));
                    }
                    expanded.push((key, self.expand(&section.child(name, value))?));
                }
                Ok(Yaml::Map(expanded))
            }
            scalar => Ok(scalar.clone()),
        }
    }

    /// No error quotes the text, which may be a password.
    pub fn text(&self, text: &str) -> Result<String> {
        if text.starts_with("<%") || text.contains("<%=") {
            return Err(error!(Config, "ERB is not run here; write ${{VAR}}"));
        }
        self.nested_text(text, 0)
    }

    fn nested_text(&self, text: &str, depth: usize) -> Result<String> {
        if depth > limits::CONFIG_DEPTH {
            return Err(error!(
                Config,
                "its variables are nested more than {} levels deep",
                limits::CONFIG_DEPTH
            ));
        }
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                expanded += "{";
                rest = after;
            } else {
                let end = closing_brace(after).ok_or_else(unknown_form)?;
                expanded += &self.value(&after[..end], depth)?;
                rest = &after[end + 1..];
            }
        }
        Ok(expanded + rest)
    }

    /// The value of what stands between `${` and its `}`.
    fn value(&self, inside: &str, depth: usize) -> Result<String> {
        let name_length = inside
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(inside.len());
        let (name, operator) = inside.split_at(name_length);
        if name.is_empty() {
            return Err(unknown_form());
        }
        let value = (self.variables)(name);
        let filled = value.clone().filter(|value| !value.is_empty());
        let found = if operator.is_empty() {
            value.ok_or_else(|| error!(Config, "the variable {name} is not set"))
        } else if let Some(default) = operator.strip_prefix(":-") {
            return filled.map_or_else(|| self.nested_text(default, depth + 1), Ok);
        } else if let Some(message) = operator.strip_prefix(":?") {
            let separator = if message.is_empty() { "" } else { ": " };
            filled.ok_or_else(|| {
                error!(
                    Config,
                    "the variable {name} is empty or not set{separator}{message}"
                )
            })
        } else if let Some(path) = inside.strip_prefix("file:").filter(|path| !path.is_empty()) {
            self.file(&self.nested_text(path, depth + 1)?)
        } else {
            return Err(unknown_form());
        };
        if self.allows_missing {
            Ok(found.unwrap_or_default())
        } else {
            found
        }
    }

    /// The file's content, less one final line break.
    fn file(&self, path: &str) -> Result<String> {
        let path = self.base.join(path);
        let content = read_text(&path, limits::CONFIG_BYTES).map_err(|cause| {
            error!(Config, "cannot read {}: {cause}", path.display()).caused_by(cause)
        })?;
        let line = content.strip_suffix("\r\n").or(content.strip_suffix('\n'));
        Ok(line.unwrap_or(&content).to_owned())
    }
}

/// The position of the `}` that closes a `${` just before `text`. A default may hold braces in pairs.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            b'{' => open += 1,
            b'}' if open == 0 => return Some(position),
            b'}' => open -= 1,
            _ => {}
        }
    }
    None
}

fn unknown_form() -> crate::Error {
    crate::ErrorKind::Config.error(
        "`${` must start ${VAR}, ${VAR:-default}, ${VAR:?message} or ${file:PATH}; for a plain `${`, write `$${`",
    )
}
