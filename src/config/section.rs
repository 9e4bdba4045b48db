//! Reads the keys of one YAML map, naming the key's whole path in every error.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::Yaml;
use crate::error::{Error, Result, error};
use crate::support::names::{self, suggestion};
use crate::support::settings::parse_duration;
use crate::value::Value;

#[derive(Clone)]
pub(crate) struct Section<'a> {
    pub yaml: &'a Yaml,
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

    pub fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, got {}", self.yaml.describe()))
    }

    pub fn child(&self, key: &str, yaml: &'a Yaml) -> Self {
        let key = names::excerpt(key);
        Section {
            yaml,
            path: if self.path.is_empty() {
                key
            } else {
                format!("{}.{key}", self.path)
            },
        }
    }

    /// The value at `key`, which is null if there is none.
    pub fn at(&self, key: &str) -> Self {
        self.child(key, self.yaml.get(key).unwrap_or(&Yaml::Null))
    }

    /// Itself, unless it is null or empty text, which is what an empty variable leaves.
    pub fn given(self) -> Option<Self> {
        Some(self).filter(|section| {
            !matches!(section.yaml, Yaml::Null) && section.yaml.text() != Some("")
        })
    }

    pub fn entries(&self) -> Result<Vec<(&'a str, Section<'a>)>> {
        match self.yaml {
            Yaml::Null | Yaml::Map(_) => Ok(self
                .yaml
                .entries()
                .map(|(key, value)| (key, self.child(key, value)))
                .collect()),
            // The value is not shown, as a URL with its password is a likely mistake here.
            _ => Err(self.error("expected keys and values")),
        }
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

    /// Itself, if it is a map with no keys but `known`.
    pub fn with_keys(self, known: &[&str]) -> Result<Self> {
        let Some((key, _)) = self
            .entries()?
            .into_iter()
            .find(|(key, _)| !known.contains(key))
        else {
            return Ok(self);
        };
        // With no space after its colon, `password:secret` is one key.
        let key = key.split([':', '=']).next().unwrap_or_default();
        let hint = match suggestion(key, known.iter().copied()) {
            nearest if nearest.is_empty() => format!(" (the keys here are {})", known.join(", ")),
            nearest => nearest,
        };
        Err(self.error(format!("unknown key {:?}{hint}", names::excerpt(key))))
    }

    pub fn text(&self) -> Result<Option<String>> {
        match self.yaml {
            Yaml::List(_) | Yaml::Map(_) => Err(self.expected("text")),
            scalar => Ok(scalar
                .text()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)),
        }
    }

    /// Reads a scalar with `read`, which gives `None` for what is not `what`.
    pub fn read<T>(&self, what: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(given) = self.clone().given() else {
            return Ok(None);
        };
        given
            .yaml
            .text()
            .and_then(|text| read(text.trim()))
            .map(Some)
            .ok_or_else(|| self.expected(what))
    }

    pub fn parse<T: FromStr<Err = Error>>(&self) -> Result<Option<T>> {
        self.text()?
            .map(|text| text.parse().map_err(|cause| self.error(cause)))
            .transpose()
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

    pub fn count<T: TryFrom<u64>>(
        &self,
        range: std::ops::RangeInclusive<u64>,
    ) -> Result<Option<T>> {
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(&what, |text| {
            let digits = text.strip_suffix(".0").unwrap_or(text).replace('_', "");
            digits
                .parse()
                .ok()
                .filter(|count| range.contains(count))?
                .try_into()
                .ok()
        })
    }

    pub fn duration(&self) -> Result<Option<Duration>> {
        self.text()?
            .map(|text| parse_duration(&text).map_err(|cause| self.error(cause)))
            .transpose()
    }
}
