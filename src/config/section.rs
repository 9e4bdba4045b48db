//! A YAML value together with its path in the file, which every error about it names.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::tags::shown;
use super::yaml::Yaml;
use crate::error::{Error, Result, error};
use crate::support::names::suggestion;
use crate::value::Value;

#[derive(Clone)]
pub(crate) struct Section<'a> {
    pub yaml: &'a Yaml,
    /// The keys that lead to it, as in `amqp.queues.orders.bind[0]`. The root's path is empty.
    pub path: String,
}

impl<'a> Section<'a> {
    pub fn root(yaml: &'a Yaml) -> Self {
        Section {
            yaml,
            path: String::new(),
        }
    }

    pub fn error(&self, message: impl Display) -> Error {
        if self.path.is_empty() {
            error!(Config, "{message}")
        } else {
            error!(Config, "{}: {message}", self.path)
        }
    }

    /// An error that quotes the value, so it is not for secrets.
    pub fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, got {}", self.yaml.describe()))
    }

    /// Gives `yaml` the path of this section's `key`.
    pub fn child(&self, key: &str, yaml: &'a Yaml) -> Self {
        let path = if self.path.is_empty() {
            shown(key)
        } else {
            format!("{}.{}", self.path, shown(key))
        };
        Section { yaml, path }
    }

    /// The value at `key`, which is null if there is none.
    pub fn at(&self, key: &str) -> Self {
        self.child(key, self.yaml.get(key).unwrap_or(&Yaml::Null))
    }

    /// False for null, and for empty text, which is what an empty variable leaves.
    pub fn is_given(&self) -> bool {
        *self.yaml != Yaml::Null && self.yaml.text() != Some("")
    }

    /// Itself, if it [is given](Section::is_given).
    pub fn given(self) -> Option<Self> {
        if self.is_given() { Some(self) } else { None }
    }

    /// The keys and values of a map. Null is a map with none.
    pub fn entries(&self) -> Result<Vec<(&'a str, Section<'a>)>> {
        if !matches!(self.yaml, Yaml::Null | Yaml::Map(_)) {
            // The value is not shown, as a URL with its password is a likely mistake here.
            return Err(self.error("expected keys and values"));
        }
        let entries = self.yaml.entries();
        Ok(entries
            .map(|(key, value)| (key, self.child(key, value)))
            .collect())
    }

    /// The items of a list. Any other value is a list of one, and null is a list of none.
    pub fn items(&self) -> Vec<Section<'a>> {
        match self.yaml {
            Yaml::Null => Vec::new(),
            Yaml::List(items) => {
                let item = |(index, yaml)| Section {
                    yaml,
                    path: format!("{}[{index}]", self.path),
                };
                items.iter().enumerate().map(item).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// Fails unless it is a map with no keys but `known`.
    pub fn check_keys(&self, known: &[&str]) -> Result<()> {
        for (key, _) in self.entries()? {
            if known.contains(&key) {
                continue;
            }
            // With no space after its colon, `password:secret` is one key. Only its start is shown.
            let key = key.split([':', '=']).next().unwrap_or_default();
            let mut hint = suggestion(key, known.iter().copied());
            if hint.is_empty() {
                hint = format!(" (the keys here are {})", known.join(", "));
            }
            return Err(self.error(format!("unknown key {:?}{hint}", shown(key))));
        }
        Ok(())
    }

    /// Itself, if it is a map with no keys but `known`.
    pub fn with_keys(self, known: &[&str]) -> Result<Self> {
        self.check_keys(known)?;
        Ok(self)
    }

    /// The value of each of `keys`, in a map that has no others.
    pub fn split<const N: usize>(&self, keys: [&str; N]) -> Result<[Section<'a>; N]> {
        self.check_keys(&keys)?;
        Ok(keys.map(|key| self.at(key)))
    }

    /// The text of a scalar, if it is given.
    pub fn text(&self) -> Result<Option<String>> {
        if !self.is_given() {
            return Ok(None);
        }
        match self.yaml.text() {
            Some(text) => Ok(Some(text.to_owned())),
            None => Err(self.expected("text")),
        }
    }

    /// Reads a scalar, if it is given. Where `parse` gives `None`, the error says that `what` was
    /// expected.
    pub fn read<T>(&self, what: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        if !self.is_given() {
            return Ok(None);
        }
        match self.yaml.text().and_then(|text| parse(text.trim())) {
            Some(value) => Ok(Some(value)),
            None => Err(self.expected(what)),
        }
    }

    pub fn flag(&self) -> Result<Option<bool>> {
        self.read("true or false", |text| {
            match text.to_ascii_lowercase().as_str() {
                "on" => Some(true),
                "off" => Some(false),
                _ => Value::Text(text).boolean(),
            }
        })
    }

    pub fn count<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Result<Option<T>> {
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(&what, |_| match self.whole_number() {
            Some(count) if range.contains(&count) => count.try_into().ok(),
            _ => None,
        })
    }

    /// The number that it spells as `1000`, `1_000` or `1000.0`.
    pub(super) fn whole_number(&self) -> Option<u64> {
        let text = self.yaml.text()?.trim();
        let digits = text.strip_suffix(".0").unwrap_or(text).replace('_', "");
        digits.parse().ok()
    }
}
