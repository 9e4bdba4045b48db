//! The `server` section, for `avropub serve`.

use std::time::Duration;

use super::{Secret, Section};
use crate::error::Result;

const KEYS: [&str; 7] = [
    "token",
    "hosts",
    "hold_after",
    "idempotency_life",
    "max_body_mib",
    "max_connections",
    "client_timeout",
];

/// The `server` section.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerSettings {
    token: Option<Secret>,
    /// The names, as `name` or `name:port`, under which a proxy offers the service.
    pub hosts: Vec<String>,
    /// How long a call waits for the broker's confirms, before its messages are held.
    pub hold_after: Duration,
    /// How long the answer to an idempotency key is kept.
    pub idempotency_life: Duration,
    /// The largest body of a request, in MiB.
    pub max_body_mib: usize,
    /// How many connections are served at once.
    pub max_connections: usize,
    /// How long a client may take over each of a request's head, its body and its answer.
    pub client_timeout: Duration,
}

impl ServerSettings {
    pub(super) fn read(section: Section<'_>, enabled: bool) -> Result<Self> {
        let section = section.with_keys(&KEYS)?;
        let time = |key, default_seconds| match section.at(key).duration()? {
            Some(Duration::ZERO) => Err(section.at(key).expected("a time above zero")),
            given => Ok(given.unwrap_or(Duration::from_secs(default_seconds))),
        };
        Ok(ServerSettings {
            token: token(&section, enabled)?,
            hosts: section
                .at("hosts")
                .items()
                .iter()
                .filter_map(|item| host(item).transpose())
                .collect::<Result<_>>()?,
            hold_after: time("hold_after", 1)?,
            idempotency_life: time("idempotency_life", 24 * 3600)?,
            max_body_mib: section.at("max_body_mib").count(1..=256)?.unwrap_or(16),
            max_connections: section
                .at("max_connections")
                .count(1..=100_000)?
                .unwrap_or(512),
            client_timeout: time("client_timeout", 15)?,
        })
    }

    /// The bearer token that callers must give. Only in a config that is not enabled can it be empty, and the
    /// service then does not start.
    pub fn token(&self) -> Option<&str> {
        self.token.as_ref().map(|secret| secret.0.as_str())
    }
}

fn token(server: &Section<'_>, enabled: bool) -> Result<Option<Secret>> {
    if server.yaml.get("token").is_none() {
        return Ok(None);
    }
    let section = server.at("token");
    match section.text() {
        Ok(None) if enabled => {
            Err(section.error("it is empty; give a token, or remove the key to serve without one"))
        }
        // A config that is switched off must load where its secrets are not set.
        Ok(None) => Ok(Some(Secret(String::new()))),
        Ok(Some(text)) if text.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(Some(Secret(text)))
        }
        // The value is not shown.
        _ => Err(section.error("expected ASCII letters, digits and punctuation, with no space")),
    }
}

fn host(section: &Section<'_>) -> Result<Option<String>> {
    section.read(
        "a host with no scheme or path, such as avropub.example.org or lab-3:8443",
        |text| {
            let is_plain = text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c));
            is_plain.then(|| text.to_ascii_lowercase())
        },
    )
}
