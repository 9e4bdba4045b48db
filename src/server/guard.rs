//! Who may call: the bearer tokens, and the checks that keep other sites' pages out.

use std::collections::HashMap;
use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, AsHeaderName, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};

use super::caller::Caller;
use super::refusal::Refusal;
use super::sha256;
use crate::config::ServerSettings;
use crate::error::{Result, error};
use crate::pipeline::Resolver;

/// A token shorter than this can be guessed.
const SHORT_TOKEN: usize = 16;

/// Refuses an empty token, and warns of a short one.
pub fn check_token(settings: &ServerSettings) -> Result<()> {
    for token in &settings.tokens {
        let setting = match &token.name {
            Some(name) => format!("the token {name:?} in server.tokens"),
            None => "server.token".to_owned(),
        };
        let length = token.secret.expose().len();
        if length == 0 {
            return Err(error!(
                Config,
                "{setting} is empty; give a token, or remove the key to serve without one"
            ));
        }
        if length < SHORT_TOKEN {
            tracing::warn!(
                "{setting} is short enough to be guessed; `openssl rand -hex 32` gives a good one"
            );
        }
    }
    Ok(())
}

/// What a request asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// The page, which holds no data.
    Page,
    Api,
}

impl Target {
    /// In a nested router, axum has already removed the prefix from the path.
    pub fn of(request: &Request) -> Target {
        if request.method() == Method::GET && request.uri().path() == "/" {
            Target::Page
        } else {
            Target::Api
        }
    }
}

pub struct Guard {
    /// By their tokens' digests, so that the time that a search takes tells nothing about a token.
    callers: HashMap<String, Caller>,
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(resolver: &Resolver) -> Guard {
        let settings = &resolver.config.server;
        let mut callers = HashMap::new();
        for token in &settings.tokens {
            let digest = sha256(token.secret.expose().as_bytes());
            callers.insert(digest, Caller::holding(token, resolver));
        }
        Guard {
            callers,
            hosts: settings.hosts.clone(),
        }
    }

    /// Returns who is calling, if they may ask for this.
    pub fn admit(&self, request: &Request, target: Target) -> Result<Caller, Refusal> {
        let headers = request.headers();
        let host = host_of(request);
        self.check_host(host)?;
        self.check_origin(headers, host)?;
        // A link to the page from another site is harmless.
        if target == Target::Api {
            check_fetch_site(headers)?;
        }
        let caller = self.identify(headers)?;
        caller.check_path(request.uri().path())?;
        Ok(caller)
    }

    /// Stops DNS rebinding, in which a site points its own name at this machine to become the same
    /// origin. Such a site does not have the token, so with a token any host is fine.
    fn check_host(&self, host: &str) -> Result<(), Refusal> {
        if !self.callers.is_empty() || is_loopback(host) || self.is_listed(host) {
            return Ok(());
        }
        Err(forbidden(
            "the Host header names another site; call localhost, or list the name in server.hosts",
        ))
    }

    fn check_origin(&self, headers: &HeaderMap, host: &str) -> Result<(), Refusal> {
        let Some(origin) = header_text(headers, ORIGIN) else {
            return Ok(());
        };
        if let Some((_scheme, site)) = origin.split_once("://")
            && (site.eq_ignore_ascii_case(host) || self.is_listed(site))
        {
            return Ok(());
        }
        Err(forbidden(
            "the Origin header names another site; if that is your proxy, list it in server.hosts",
        ))
    }

    fn identify(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        if self.callers.is_empty() {
            return Ok(Caller::anyone());
        }
        let reason = match bearer_token(headers) {
            Some(token) => match self.callers.get(&sha256(token.as_bytes())) {
                Some(caller) => return Ok(caller.clone()),
                None => "the bearer token is wrong",
            },
            None => "a token is needed; send it as `Authorization: Bearer TOKEN`",
        };
        Err(Refusal::new(StatusCode::UNAUTHORIZED, reason))
    }

    fn is_listed(&self, site: &str) -> bool {
        self.hosts
            .iter()
            .any(|host| host.eq_ignore_ascii_case(site))
    }
}

/// Browsers fetch images and scripts with no `Origin`, but they do send `Sec-Fetch-Site`.
fn check_fetch_site(headers: &HeaderMap) -> Result<(), Refusal> {
    match header_text(headers, "sec-fetch-site") {
        None | Some("same-origin" | "none") => Ok(()),
        Some(_) => Err(forbidden("another site's page may not call this service")),
    }
}

fn forbidden(reason: &str) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, reason)
}

/// A header's value. One that is not ASCII is given as empty, which passes no check.
pub fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    let value = headers.get(name)?;
    Some(value.to_str().unwrap_or_default())
}

/// HTTP/2, which an application's server may speak, has the host in the URI and not in a header.
fn host_of(request: &Request) -> &str {
    if let Some(host) = header_text(request.headers(), HOST) {
        return host;
    }
    request.uri().authority().map_or("", Authority::as_str)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    match name.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => name.eq_ignore_ascii_case("localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_names_that_no_site_can_own_are_loopback() {
        for host in [
            "localhost",
            "LocalHost:8420",
            "127.0.0.1:8420",
            "127.8.8.8",
            "[::1]:8420",
        ] {
            assert!(is_loopback(host), "{host}");
        }
        for host in [
            "",
            "localhost.example",
            "127.0.0.1.example:8420",
            "localhost@site.example",
            "0.0.0.0:8420",
        ] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
