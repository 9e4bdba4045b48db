//! The keys of `amqp.schemas` that say how to reach the registry.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::deserialize::{Override, read_part, value_of};
use super::section::Section;
use super::tls::read_tls;
use super::variables::Variables;
use super::yaml::Yaml;
use crate::error::{Result, error};
use crate::support::secret::{Login, Secret, split_credentials, split_urls};
use crate::support::tls::Tls;

const URL_KEY: &str = "registry_url";
const URL_VARIABLE: &str = "SCHEMA_REGISTRY_URL";

#[derive(Clone, Debug)]
pub(crate) struct Registry {
    /// The nodes of one registry, of which there is at least one. No URL has credentials, or
    /// `/subjects` at the end of its path.
    pub urls: Vec<Url>,
    pub auth: Option<Auth>,
    /// Extra headers for each call, by their names in lower case. All are valid in HTTP.
    pub headers: BTreeMap<String, Secret>,
    pub tls: Tls,
}

#[derive(Clone, Debug)]
pub(crate) enum Auth {
    Basic {
        username: String,
        password: Option<Secret>,
    },
    Bearer(Secret),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RegistryKeys {
    registry_url: Vec<Option<Secret>>,
    username: Option<String>,
    password: Option<Secret>,
    token: Option<Secret>,
    headers: BTreeMap<String, Option<Secret>>,
}

impl Registry {
    /// Gives `None` if neither the section nor the variable names a registry.
    pub(super) fn read(
        section: &Section<'_>,
        base: &Path,
        variables: Variables<'_>,
    ) -> Result<Option<Registry>> {
        let url_override = variables(URL_VARIABLE).map(|text| Override {
            key: URL_KEY,
            variable: URL_VARIABLE.to_owned(),
            value: Yaml::Text(text),
        });
        let overrides = url_override.as_slice();
        let keys: RegistryKeys = read_part(section, overrides)?;
        let (urls, login) = keys.urls(&value_of(section, URL_KEY, overrides))?;
        if urls.is_empty() {
            return Ok(None);
        }
        let auth = keys.auth(login).map_err(|cause| section.error(cause))?;
        let headers = keys.headers(&section.at("headers"), auth.as_ref())?;
        Ok(Some(Registry {
            urls,
            auth,
            headers,
            tls: read_tls(section, base)?,
        }))
    }

    /// One of its URLs, to which a path that starts with `/` can be added.
    pub fn base(url: &Url) -> &str {
        url.as_str().trim_end_matches('/')
    }

    /// Its URLs, for a message.
    pub fn name(&self) -> String {
        let bases: Vec<&str> = self.urls.iter().map(Registry::base).collect();
        bases.join(", ")
    }
}

impl RegistryKeys {
    /// The URLs, and the credentials that they held. `place` is where the list stands.
    fn urls(&self, place: &Section<'_>) -> Result<(Vec<Url>, Login)> {
        let mut urls = Vec::new();
        let mut shared_login = Login::default();
        for (item, place) in self.registry_url.iter().zip(place.items()) {
            let Some(item) = item else { continue };
            // A variable holds its list as one text.
            for text in split_urls(item.expose(), &["http", "https"]) {
                let (url, login) = parse_url(text).map_err(|cause| place.error(cause))?;
                if shared_login.is_empty() {
                    shared_login = login;
                } else if !login.is_empty() && login != shared_login {
                    return Err(place.error(
                        "the URLs of one registry must have the same username and password",
                    ));
                }
                urls.push(url);
            }
        }
        Ok((urls, shared_login))
    }

    /// Credentials in the URL win over the keys.
    fn auth(&self, in_url: Login) -> Result<Option<Auth>> {
        let username = in_url.username.or(self.username.clone());
        let password = in_url.password.or(self.password.clone());
        match (username, password, self.token.clone()) {
            (Some(_), _, Some(_)) => Err(error!(Config, "give username or token, not both")),
            (None, Some(_), _) => Err(error!(Config, "password needs username")),
            (Some(username), password, None) => Ok(Some(Auth::Basic { username, password })),
            (None, None, token) => Ok(token.map(Auth::Bearer)),
        }
    }

    /// A header with no value, which is what an empty variable leaves, is not sent. No error shows
    /// a value.
    fn headers(
        &self,
        place: &Section<'_>,
        auth: Option<&Auth>,
    ) -> Result<BTreeMap<String, Secret>> {
        let mut headers = BTreeMap::new();
        for (key, value) in &self.headers {
            // With no space after its colon, `X-Key:secret` is one key, so a bad name is not shown.
            let Ok(name) = key.parse::<HeaderName>() else {
                return Err(place.error("one of its keys is not the name of an HTTP header"));
            };
            let Some(value) = value else { continue };
            let value = value.expose().trim();
            let place = place.at(key);
            if HeaderValue::from_str(value).is_err() {
                let message = "a header's value cannot hold a line break or a control character";
                return Err(place.error(message));
            }
            if name == AUTHORIZATION && auth.is_some() {
                return Err(place.error("give this header, or username or token, but not both"));
            }
            if headers.contains_key(name.as_str()) {
                return Err(place.error("this header is given twice"));
            }
            headers.insert(name.as_str().to_owned(), Secret::new(value));
        }
        Ok(headers)
    }
}

fn parse_url(text: &str) -> Result<(Url, Login)> {
    let (mut url, login) = split_credentials(text)?;
    let is_http = matches!(url.scheme(), "http" | "https");
    // A comma that is left means a list whose second URL lacks its scheme.
    let has_comma = url[url::Position::BeforeHost..].contains(',');
    if !is_http || has_comma || url.query().is_some() {
        return Err(error!(
            Config,
            "expected http://host or https://host, with a path but no query, or a list of those"
        ));
    }
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(path.strip_suffix("/subjects").unwrap_or(&path));
    Ok((url, login))
}
