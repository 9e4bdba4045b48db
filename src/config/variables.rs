//! Expands `${VAR}`, `${VAR:-default}`, `${VAR:?message}` and `${file:PATH}` in parsed YAML.

use std::collections::HashSet;
use std::path::Path;

use super::files_read::FilesRead;
use super::section::Section;
use super::tags::{KEYED_HELPER, Place, TagScanner, escape_for_quotes, looks_like_template};
use super::yaml::Yaml;
use crate::error::{Error, ErrorKind, Result, error};
use crate::limits;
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
    pub files: &'a FilesRead,
    /// Whether a variable or a file that is missing gives empty text, and no error.
    pub allows_missing: bool,
}

impl Expander<'_> {
    /// Gives a copy with its keys and values expanded. What a variable or a file holds is not
    /// expanded again.
    pub fn expand(&self, section: &Section<'_>) -> Result<Yaml> {
        match section.yaml {
            Yaml::Text(text) => match self.text(text) {
                Ok(expanded) => Ok(Yaml::Text(expanded)),
                Err(cause) => Err(section.error(cause)),
            },
            Yaml::List(_) => {
                let mut items = Vec::new();
                for item in section.items() {
                    items.push(self.expand(&item)?);
                }
                Ok(Yaml::List(items))
            }
            Yaml::Map(entries) => self.expand_map(section, entries),
            scalar => Ok(scalar.clone()),
        }
    }

    fn expand_map(&self, section: &Section<'_>, entries: &[(Yaml, Yaml)]) -> Result<Yaml> {
        let mut expanded = Vec::new();
        let mut seen = HashSet::new();
        for (key, value) in entries {
            let name = key.text().unwrap_or("null");
            let key = self.expand(&section.child(name, key))?;
            if !seen.insert(key.clone()) {
                let name = excerpt(name);
                let message = format!("{name:?} expands to a key that is there already");
                return Err(section.error(message));
            }
            expanded.push((key, self.expand(&section.child(name, value))?));
        }
        Ok(Yaml::Map(expanded))
    }

    /// Expands one text. No error quotes it, as it may be a password.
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
        let is_template = depth == 0 && looks_like_template(text);
        let has_secret_key = text.contains(KEYED_HELPER);
        let mut scanner = TagScanner::default();
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            before.chars().for_each(|c| scanner.pass(c));
            if before.ends_with('$') {
                // `$${` is the escape for `${`, and its first `$` has just been added.
                expanded += "{";
                scanner.pass('{');
                rest = after;
                continue;
            }
            let end = closing_brace(after).ok_or_else(unknown_form)?;
            let value = self.value(&after[..end], depth)?;
            match scanner.place {
                Place::Quoted(_) if is_template => expanded += &escape_for_quotes(&value),
                // It would be taken for the name of a record's key, which errors show.
                Place::Tag if is_template && has_secret_key => {
                    return Err(error!(
                        Config,
                        "beside {KEYED_HELPER}, put each variable in quotes, as in '${{KEY}}'"
                    ));
                }
                _ => expanded += &value,
            }
            // The value stands between what is before it and what follows, whatever it holds.
            scanner.pass('$');
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    /// The value of what stands between `${` and its `}`.
    fn value(&self, inside: &str, depth: usize) -> Result<String> {
        let if_filled = |name| (self.variables)(name).filter(|value| !value.is_empty());
        let found = match Form::parse(inside).ok_or_else(unknown_form)? {
            Form::Plain { name } => (self.variables)(name)
                .ok_or_else(|| error!(Config, "the variable {name} is not set")),
            Form::WithDefault { name, default } => match if_filled(name) {
                Some(value) => Ok(value),
                None => Ok(self.nested_text(default, depth + 1)?),
            },
            Form::Required { name, message } => if_filled(name).ok_or_else(|| {
                let separator = if message.is_empty() { "" } else { ": " };
                error!(
                    Config,
                    "the variable {name} is empty or not set{separator}{message}"
                )
            }),
            Form::File { path } => self.file(&self.nested_text(path, depth + 1)?),
        };
        match found {
            Err(_) if self.allows_missing => Ok(String::new()),
            found => found,
        }
    }

    /// The file's content without its final line break.
    fn file(&self, path: &str) -> Result<String> {
        let path = self.base.join(path);
        let content = self.files.read(&path).map_err(|cause| {
            error!(Config, "cannot read {}: {cause}", path.display()).caused_by(cause)
        })?;
        let line = content.strip_suffix("\r\n").or(content.strip_suffix('\n'));
        Ok(line.unwrap_or(&content).to_owned())
    }
}

/// What stands between `${` and its `}`.
enum Form<'a> {
    /// `${VAR}`
    Plain { name: &'a str },
    /// `${VAR:-default}`
    WithDefault { name: &'a str, default: &'a str },
    /// `${VAR:?message}`
    Required { name: &'a str, message: &'a str },
    /// `${file:PATH}`
    File { path: &'a str },
}

impl Form<'_> {
    fn parse(inside: &str) -> Option<Form<'_>> {
        let name_length = inside
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(inside.len());
        let (name, rest) = inside.split_at(name_length);
        if name.is_empty() {
            None
        } else if rest.is_empty() {
            Some(Form::Plain { name })
        } else if let Some(default) = rest.strip_prefix(":-") {
            Some(Form::WithDefault { name, default })
        } else if let Some(message) = rest.strip_prefix(":?") {
            Some(Form::Required { name, message })
        } else {
            match inside.strip_prefix("file:") {
                None | Some("") => None,
                Some(path) => Some(Form::File { path }),
            }
        }
    }
}

/// The position of the `}` that closes a `${` just before `text`. A default may hold braces in
/// pairs.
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

fn unknown_form() -> Error {
    ErrorKind::Config.error(
        "`${` must start ${VAR}, ${VAR:-default}, ${VAR:?message} or ${file:PATH}; \
         for a plain `${`, write `$${`",
    )
}
