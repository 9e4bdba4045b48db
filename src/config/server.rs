//! The `server` section, for `avropub serve`.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected};

use super::deserialize::{keys_of, read_part};
use super::section::Section;
use super::tokens::{self, Token};
use crate::error::Result;
use crate::support::settings::{count, duration_above_zero};

/// The `server` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub(crate) struct ServerSettings {
    /// `token` and `tokens` together. With none, anyone who can reach the service may call it.
    #[serde(skip)]
    pub tokens: Vec<Token>,
    /// The names, as `name` or `name:port`, under which a proxy offers the service.
    #[serde(deserialize_with = "hosts")]
    pub hosts: Vec<String>,
    /// How long a call waits for the broker's confirms before its messages are held.
    #[serde(deserialize_with = "duration_above_zero")]
    pub hold_after: Duration,
    /// How long the answer to an idempotency key is kept.
    #[serde(deserialize_with = "duration_above_zero")]
    pub idempotency_life: Duration,
    /// The largest body of a request, in MiB.
    #[serde(deserialize_with = "count::<1, 256, _, _>")]
    pub max_body_mib: usize,
    /// How many connections are served at once.
    #[serde(deserialize_with = "count::<1, 100_000, _, _>")]
    pub max_connections: usize,
    /// The timeout for each of these: sending a request's head, sending its body, and reading the
    /// answer.
    #[serde(deserialize_with = "duration_above_zero")]
    pub client_timeout: Duration,
}

impl Default for ServerSettings {
    fn default() -> Self {
        ServerSettings {
            tokens: Vec::new(),
            hosts: Vec::new(),
            hold_after: Duration::from_secs(1),
            idempotency_life: Duration::from_secs(24 * 3600),
            max_body_mib: 16,
            max_connections: 512,
            client_timeout: Duration::from_secs(15),
        }
    }
}

impl ServerSettings {
    pub(super) fn read(section: &Section<'_>, enabled: bool) -> Result<Self> {
        section.check_keys(&[&tokens::KEYS, keys_of::<ServerSettings>()].concat())?;
        Ok(ServerSettings {
            tokens: tokens::read(section, enabled)?,
            ..read_part(section, &[])?
        })
    }

    /// Takes the settings that say who may call, which a reload applies.
    pub(super) fn take_access_from(&mut self, fresh: &ServerSettings) {
        self.tokens.clone_from(&fresh.tokens);
        self.hosts.clone_from(&fresh.hosts);
    }
}

fn hosts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let hosts = Vec::<Option<Host>>::deserialize(deserializer)?;
    Ok(hosts.into_iter().flatten().map(|Host(host)| host).collect())
}

/// A name with or without a port, in lower case.
struct Host(String);

impl<'de> Deserialize<'de> for Host {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let host = String::deserialize(deserializer)?
            .trim()
            .to_ascii_lowercase();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
        if !host.chars().all(is_allowed) {
            return Err(de::Error::invalid_value(
                Unexpected::Str(&host),
                &"a host with no scheme or path, such as avropub.example.org or lab-3:8443",
            ));
        }
        Ok(Host(host))
    }
}
