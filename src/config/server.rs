//! The `server` section, for `avropub serve`.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer, Unexpected};

use super::deserialize;
use super::section::Section;
use crate::error::Result;
use crate::support::secret::Secret;
use crate::support::settings::{count, duration};

/// The `server` section.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub(crate) struct ServerSettings {
    #[serde(deserialize_with = "token")]
    token: Option<Secret>,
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
            token: None,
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
        let mut settings: ServerSettings = deserialize::read(section)?;
        // Other empty keys take their default. Here that would let an empty variable switch
        // authentication off.
        if settings.token.is_none() && section.yaml.get("token").is_some() {
            if enabled {
                let message = "it is empty; give a token, or remove the key to serve without one";
                return Err(section.at("token").error(message));
            }
            // A config that is switched off must load where its secrets are not set.
            settings.token = Some(Secret::new(""));
        }
        Ok(settings)
    }

    /// The bearer token that callers must give. It can be empty only in a config that is not
    /// enabled, and the service then does not start.
    #[cfg_attr(not(feature = "server"), allow(dead_code))]
    pub fn token(&self) -> Option<&str> {
        self.token.as_ref().map(Secret::expose)
    }
}

fn token<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Secret>, D::Error> {
    let token = Secret::deserialize(deserializer)?;
    if token.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
        Ok(Some(token))
    } else {
        // `invalid_value` would quote the token.
        Err(de::Error::custom(
            "expected ASCII letters, digits and punctuation, with no space",
        ))
    }
}

fn duration_above_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let time = duration(deserializer)?;
    if time.is_zero() {
        let found = Unexpected::Unsigned(0);
        return Err(de::Error::invalid_value(found, &"a time above zero"));
    }
    Ok(time)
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
