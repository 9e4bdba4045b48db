//! `amqp.schemas`: where schemas come from, and the subject of each schema key.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::broker::short_text;
use super::{Registry, Section, Tls, Variables, Yaml};
use crate::avro::Framing;
use crate::error::{Error, Result, error};

#[derive(Clone, Debug)]
pub(crate) struct SchemaSettings {
    pub directory: PathBuf,
    pub registry: Option<Registry>,
    pub subjects: BTreeMap<String, Subject>,
}

/// A version of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// Whichever is the newest when it is asked for.
    Latest,
    /// That one.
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
        match text.strip_suffix(".0").unwrap_or(text).parse::<i32>() {
            Ok(number @ 1..) => Ok(Version::Number(number.unsigned_abs())),
            _ if text.eq_ignore_ascii_case("latest") => Ok(Version::Latest),
            _ => Err(error!(
                Config,
                "expected a version from 1 up, or latest, got {:?}",
                crate::support::names::excerpt(text)
            )),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub subject: Option<String>,
    pub version: Option<Version>,
    pub framing: Framing,
    pub pipeline: Option<String>,
    pub exchange: Option<String>,
    /// The whole section, for the properties that are templates.
    yaml: Secretless,
    path: String,
}

/// Header values may come from variables that hold secrets, so `Debug` leaves them out.
#[derive(Clone)]
struct Secretless(Yaml);

impl fmt::Debug for Secretless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Subject {
    pub fn section(&self) -> Section<'_> {
        Section {
            yaml: &self.yaml.0,
            path: self.path.clone(),
        }
    }

    fn read(section: Section<'_>, must_state_framing: bool) -> Result<Subject> {
        let section = section.with_keys(&[
            "subject",
            "version",
            "framing",
            "pipeline",
            "exchange",
            "routing_key",
            "priority",
            "correlation_id",
            "expiration",
            "headers",
        ])?;
        let framing = section.at("framing").parse()?;
        if framing.is_none() && must_state_framing {
            return Err(section.error(
                "a Traction file (one with broker_host) must state framing; Traction's consumers need `framing: single-object`",
            ));
        }
        Ok(Subject {
            subject: section
                .at("subject")
                .text()?
                .map(|subject| subject.trim().to_owned()),
            version: section.at("version").parse()?,
            framing: framing.unwrap_or_default(),
            pipeline: section.at("pipeline").text()?,
            exchange: short_text(&section.at("exchange"))?,
            yaml: Secretless(section.yaml.clone()),
            path: section.path,
        })
    }
}

impl SchemaSettings {
    pub(super) fn read(
        section: Section<'_>,
        base: &Path,
        variables: Variables<'_>,
        must_state_framing: bool,
    ) -> Result<SchemaSettings> {
        let section = section
            .with_keys(&[&["directory", "subjects"][..], &Registry::KEYS, &Tls::KEYS].concat())?;
        let subject = |(key, subject): (&str, _)| {
            Ok((key.to_owned(), Subject::read(subject, must_state_framing)?))
        };
        Ok(SchemaSettings {
            directory: base.join(
                section
                    .at("directory")
                    .text()?
                    .unwrap_or("../schemas".into()),
            ),
            registry: Registry::read(&section, base, variables)?,
            subjects: section
                .at("subjects")
                .entries()?
                .into_iter()
                .map(subject)
                .collect::<Result<_>>()?,
        })
    }
}
