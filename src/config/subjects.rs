//! `amqp.schemas`: where schemas come from, and the subject of each schema key.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;

use super::deserialize::{keys_of, read_part};
use super::registry::{Registry, RegistryKeys};
use super::section::Section;
use super::table::exchange_name;
use super::tls::TlsKeys;
use super::variables::Variables;
use super::yaml::Yaml;
use crate::avro::Framing;
use crate::error::{Error, Result, error};
use crate::support::names::excerpt;
use crate::support::settings::parsed;

/// The keys of a subject whose values are templates. The pipeline compiles them.
pub(super) const TEMPLATE_KEYS: [&str; 8] = [
    "routing_key",
    "message_id",
    "type",
    "app_id",
    "correlation_id",
    "priority",
    "expiration",
    "headers",
];

/// The `amqp.schemas` section.
#[derive(Clone, Debug)]
pub(crate) struct SchemaSettings {
    pub directory: PathBuf,
    pub registry: Option<Registry>,
    /// The entry of each schema key.
    pub subjects: BTreeMap<String, Subject>,
}

#[derive(Deserialize)]
struct DirectoryKeys {
    directory: Option<PathBuf>,
}

impl SchemaSettings {
    pub(super) fn read(
        section: &Section<'_>,
        base: &Path,
        variables: Variables<'_>,
    ) -> Result<SchemaSettings> {
        let known = [
            keys_of::<DirectoryKeys>(),
            &["subjects"],
            keys_of::<RegistryKeys>(),
            keys_of::<TlsKeys>(),
        ];
        section.check_keys(&known.concat())?;
        let DirectoryKeys { directory } = read_part(section, &[])?;
        let registry = Registry::read(section, base, variables)?;
        let mut subjects = BTreeMap::new();
        for (key, entry) in section.at("subjects").entries()? {
            subjects.insert(key.to_owned(), Subject::read(&entry)?);
        }
        Ok(SchemaSettings {
            directory: base.join(directory.unwrap_or("../schemas".into())),
            registry,
            subjects,
        })
    }

    /// Traction's consumers cannot read the default framing, so its files must choose one.
    pub(super) fn check_framing_is_stated(&self) -> Result<()> {
        for subject in self.subjects.values() {
            let section = subject.section();
            if !section.at("framing").is_given() {
                return Err(section.error(
                    "a Traction file (one with broker_host) must state framing; \
                     Traction's consumers need `framing: single-object`",
                ));
            }
        }
        Ok(())
    }

    /// Refuses the keys that a stream would ignore.
    pub(super) fn check_fit_for_stream(&self) -> Result<()> {
        for subject in self.subjects.values() {
            for key in ["exchange", "routing_key", "priority", "expiration"] {
                let value = subject.section().at(key);
                if *value.yaml != Yaml::Null {
                    return Err(value.error(
                        "a stream has no exchange, routing, priorities or expiry; \
                         remove it, or publish over amqp://",
                    ));
                }
            }
        }
        Ok(())
    }
}

/// One entry of `amqp.schemas.subjects`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Subject {
    pub subject: Option<String>,
    #[serde(deserialize_with = "parsed::<Version, _, _>")]
    pub version: Option<Version>,
    #[serde(deserialize_with = "parsed::<Framing, _, _>")]
    pub framing: Framing,
    pub pipeline: Option<String>,
    #[serde(deserialize_with = "exchange_name")]
    pub exchange: Option<String>,
    #[serde(skip)]
    written: Written,
}

/// A subject's entry as the file has it, which is kept for its [`TEMPLATE_KEYS`].
#[derive(Clone, Default)]
struct Written {
    yaml: Yaml,
    path: String,
}

/// Header values may come from variables that hold secrets, so only the path is shown.
impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}

impl Subject {
    fn read(section: &Section<'_>) -> Result<Subject> {
        section.check_keys(&[keys_of::<Subject>(), &TEMPLATE_KEYS].concat())?;
        let mut entry: Subject = read_part(section, &[])?;
        entry.subject = entry.subject.map(|name| name.trim().to_owned());
        // Other empty keys count as not given, but this is the name of AMQP's default exchange.
        if section.at("exchange").yaml.text() == Some("") {
            entry.exchange = Some(String::new());
        }
        entry.written = Written {
            yaml: section.yaml.clone(),
            path: section.path.clone(),
        };
        Ok(entry)
    }

    /// The whole entry, with its templates.
    pub fn section(&self) -> Section<'_> {
        Section {
            yaml: &self.written.yaml,
            path: self.written.path.clone(),
        }
    }
}

/// A version of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// Whichever is the newest when it is asked for.
    Latest,
    /// The version with this number. Numbers start at 1.
    Number(u32),
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Version::Latest => f.write_str("latest"),
            Version::Number(number) => number.fmt(f),
        }
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Version> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("latest") {
            return Ok(Version::Latest);
        }
        // Registries keep a version in a signed 32-bit integer.
        match text.strip_suffix(".0").unwrap_or(text).parse::<i32>() {
            Ok(number @ 1..) => Ok(Version::Number(number.unsigned_abs())),
            _ => Err(error!(
                Config,
                "expected a version from 1 up, or latest, got {:?}",
                excerpt(text)
            )),
        }
    }
}
