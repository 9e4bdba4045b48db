//! `amqp.schemas`: where schemas come from, and the subject of each schema key.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use url::Url;

use super::broker::short_text;
use super::secret::split_credentials;
use super::{Secret, Section, Tls, Variables, Yaml};
use crate::avro::Framing;
use crate::error::{Error, Result, error};

#[derive(Clone, Debug)]
pub(crate) struct Schemas {
    pub directory: PathBuf,
    pub registry: Option<Registry>,
    pub subjects: BTreeMap<String, Subject>,
}

#[derive(Clone, Debug)]
pub(crate) struct Registry {
    /// With no credentials, and no `/subjects` or `/` at the end of its path.
    pub url: Url,
    pub auth: Option<Auth>,
    pub tls: Tls,
}

#[derive(Clone, Debug)]
pub(crate) enum Auth {
    Basic(String, Option<Secret>),
    Bearer(Secret),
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
            _ => Err(error!(Config, "expected a version from 1 up, or latest, got {:?}", crate::names::excerpt(text))),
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
        Section { yaml: &self.yaml.0, path: self.path.clone() }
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
            subject: section.at("subject").text()?.map(|subject| subject.trim().to_owned()),
            version: section.at("version").parse()?,
            framing: framing.unwrap_or_default(),
            pipeline: section.at("pipeline").text()?,
            exchange: short_text(&section.at("exchange"))?,
            yaml: Secretless(section.yaml.clone()),
            path: section.path,
        })
    }
}

impl Schemas {
    pub(super) fn read(
        section: Section<'_>,
        base: &Path,
        variables: Variables<'_>,
        must_state_framing: bool,
    ) -> Result<Schemas> {
        let keys = ["directory", "registry_url", "username", "password", "token", "subjects"];
        let section = section.with_keys(&[&keys[..], &Tls::KEYS].concat())?;
        let url = match variables("SCHEMA_REGISTRY_URL") {
            Some(url) => Some(("SCHEMA_REGISTRY_URL".to_owned(), url)),
            None => section.at("registry_url").text()?.map(|url| (section.at("registry_url").path, url)),
        };
        let subject = |(key, subject): (&str, _)| Ok((key.to_owned(), Subject::read(subject, must_state_framing)?));
        Ok(Schemas {
            directory: base.join(section.at("directory").text()?.unwrap_or("../schemas".into())),
            registry: url.map(|(place, url)| Registry::read(&section, base, &place, &url)).transpose()?,
            subjects: section.at("subjects").entries()?.into_iter().map(subject).collect::<Result<_>>()?,
        })
    }
}

impl Registry {
    fn read(section: &Section<'_>, base: &Path, place: &str, url: &str) -> Result<Registry> {
        let (mut url, username, password) = split_credentials(url).map_err(|cause| cause.at(place))?;
        if !matches!(url.scheme(), "http" | "https") || url.query().is_some() {
            return Err(error!(Config, "{place}: expected http://host or https://host, with a path but no query"));
        }
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(path.strip_suffix("/subjects").unwrap_or(&path));
        let secret = |key| Ok::<_, Error>(section.at(key).text()?.map(Secret));
        let auth =
            match (username.or(section.at("username").text()?), password.or(secret("password")?), secret("token")?) {
                (Some(_), _, Some(_)) => return Err(section.error("give username or token, not both")),
                (None, Some(_), _) => return Err(section.error("password needs username")),
                (Some(username), password, None) => Some(Auth::Basic(username, password)),
                (None, None, token) => token.map(Auth::Bearer),
            };
        Ok(Registry { url, auth, tls: Tls::read(section, base)? })
    }

    /// Its URL, to which a path that starts with `/` can be added.
    pub fn base(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }
}
