//! The keys of `amqp.schemas` that say how to reach the registry.

use std::path::Path;

use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use url::Url;

use super::secret::split_credentials;
use super::{Secret, Section, Tls, Variables, Yaml};
use crate::error::Result;

const URL_VARIABLE: &str = "SCHEMA_REGISTRY_URL";

#[derive(Clone, Debug)]
pub(crate) struct Registry {
    /// The nodes of one registry, at least one. None has credentials, or `/subjects` at the end of its path.
    pub urls: Vec<Url>,
    pub auth: Option<Auth>,
    /// Further headers of each call. Their names and values are valid in HTTP.
    pub headers: Vec<(String, Secret)>,
    pub tls: Tls,
}

#[derive(Clone, Debug)]
pub(crate) enum Auth {
    Basic(String, Option<Secret>),
    Bearer(Secret),
}

#[derive(Default, PartialEq)]
struct Login {
    username: Option<String>,
    password: Option<Secret>,
}

impl Registry {
    pub(super) const KEYS: [&str; 5] = ["registry_url", "username", "password", "token", "headers"];

    /// `None` if neither the section nor the variable names a registry.
    pub(super) fn read(
        section: &Section<'_>,
        base: &Path,
        variables: Variables<'_>,
    ) -> Result<Option<Registry>> {
        let variable = variables(URL_VARIABLE).map(Yaml::Text);
        let list = match &variable {
            Some(yaml) => Section {
                yaml,
                path: URL_VARIABLE.to_owned(),
            },
            None => section.at("registry_url"),
        };
        let mut urls = Vec::new();
        let mut login = Login::default();
        for item in list.items() {
            for text in split_list(&item.text()?.unwrap_or_default()) {
                let (url, own) = read_url(&item, text)?;
                if login == Login::default() {
                    login = own;
                } else if own != login && own != Login::default() {
                    return Err(item.error(
                        "the URLs of one registry must have the same username and password",
                    ));
                }
                urls.push(url);
            }
        }
        if urls.is_empty() {
            return Ok(None);
        }
        let auth = read_auth(section, login)?;
        let headers = read_headers(&section.at("headers"), auth.is_some())?;
        Ok(Some(Registry {
            urls,
            auth,
            headers,
            tls: Tls::read(section, base)?,
        }))
    }

    /// One of its URLs, to which a path that starts with `/` can be added.
    pub fn base(url: &Url) -> &str {
        url.as_str().trim_end_matches('/')
    }

    /// Its URLs, for a message.
    pub fn name(&self) -> String {
        self.urls
            .iter()
            .map(Registry::base)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// A variable holds its list as one text. Only a comma before a scheme splits it, as a password may hold one.
fn split_list(text: &str) -> Vec<&str> {
    let mut urls = Vec::new();
    let mut start = 0;
    for (comma, _) in text.match_indices(',') {
        let next = text[comma + 1..].trim_start();
        let scheme = next.split_once("://").map_or("", |(scheme, _)| scheme);
        if next.is_empty()
            || scheme.eq_ignore_ascii_case("http")
            || scheme.eq_ignore_ascii_case("https")
        {
            urls.push(text[start..comma].trim());
            start = comma + 1;
        }
    }
    urls.push(text[start..].trim());
    urls.retain(|url| !url.is_empty());
    urls
}

fn read_url(item: &Section<'_>, text: &str) -> Result<(Url, Login)> {
    let (mut url, username, password) =
        split_credentials(text).map_err(|cause| item.error(cause))?;
    let has_comma = url[url::Position::BeforeHost..].contains(',');
    if !matches!(url.scheme(), "http" | "https") || url.query().is_some() || has_comma {
        return Err(item.error(
            "expected http://host or https://host, with a path but no query, or a list of those",
        ));
    }
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(path.strip_suffix("/subjects").unwrap_or(&path));
    Ok((url, Login { username, password }))
}

fn read_auth(section: &Section<'_>, in_url: Login) -> Result<Option<Auth>> {
    let username = in_url.username.or(section.at("username").text()?);
    let password = in_url
        .password
        .or(section.at("password").text()?.map(Secret));
    let token = section.at("token").text()?.map(Secret);
    match (username, password, token) {
        (Some(_), _, Some(_)) => Err(section.error("give username or token, not both")),
        (None, Some(_), _) => Err(section.error("password needs username")),
        (Some(username), password, None) => Ok(Some(Auth::Basic(username, password))),
        (None, None, token) => Ok(token.map(Auth::Bearer)),
    }
}

/// A header with no value, which is what an empty variable leaves, is not sent. No error shows a value.
fn read_headers(section: &Section<'_>, has_auth: bool) -> Result<Vec<(String, Secret)>> {
    let mut headers: Vec<(String, Secret)> = Vec::new();
    for (key, value) in section.entries()? {
        // With no space after its colon, `X-Key:secret` is one key, so a name that is not valid is not shown either.
        let name: HeaderName = key
            .parse()
            .map_err(|_| section.error("one of its keys is not the name of an HTTP header"))?;
        let Some(text) = value.text()? else { continue };
        if HeaderValue::from_str(text.trim()).is_err() {
            return Err(
                value.error("a header's value cannot hold a line break or a control character")
            );
        }
        if name == AUTHORIZATION && has_auth {
            return Err(value.error("give this header, or username or token, but not both"));
        }
        if headers.iter().any(|(known, _)| known == name.as_str()) {
            return Err(value.error("this header is given twice"));
        }
        headers.push((name.as_str().to_owned(), Secret(text.trim().to_owned())));
    }
    Ok(headers)
}
