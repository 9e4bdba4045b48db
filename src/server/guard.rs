//! Who may call: the bearer token, and the checks that keep other sites' pages out.

use std::net::IpAddr;
use std::sync::Arc;

use avropub::config::ServerSettings;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, AsHeaderName, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::refusal::Refusal;
use super::{Service, page, sha256};

pub struct Guard {
    /// Digests are compared, so that the time it takes tells nothing of the token.
    token_digest: Option<String>,
    hosts: Vec<String>,
}

pub async fn check(State(service): State<Arc<Service>>, request: Request, next: Next) -> Response {
    let is_page = request.method() == Method::GET && request.uri().path() == "/";
    match service.guard.admit(request.headers(), is_page) {
        Ok(()) => next.run(request).await,
        // A browser cannot put a token in its address bar. The page holds no data, and asks for one.
        Err(refusal) if is_page && refusal.status() == StatusCode::UNAUTHORIZED => (
            refusal.status(),
            [("www-authenticate", "Bearer")],
            page::page().await,
        )
            .into_response(),
        Err(refusal) => refusal.into_response(),
    }
}

impl Guard {
    pub fn new(settings: &ServerSettings) -> Guard {
        Guard {
            token_digest: settings.token().map(|token| sha256(token.as_bytes())),
            hosts: settings.hosts.clone(),
        }
    }

    fn admit(&self, headers: &HeaderMap, is_page: bool) -> Result<(), Refusal> {
        let forbidden = |why: &str| Err(Refusal::new(StatusCode::FORBIDDEN, why));
        let host = text(headers, HOST).unwrap_or_default();
        // A site can point its own name at this machine, and is then the same origin. It has no token, though.
        if self.token_digest.is_none() && !is_loopback(host) && !self.is_listed(host) {
            return forbidden(
                "the Host header names another site; call localhost, or list the name in server.hosts",
            );
        }
        let is_ours = |origin: &str| {
            origin
                .split_once("://")
                .is_some_and(|(_, site)| site.eq_ignore_ascii_case(host) || self.is_listed(site))
        };
        if !text(headers, ORIGIN).is_none_or(is_ours) {
            return forbidden(
                "the Origin header names another site; if that is your proxy, list it in server.hosts",
            );
        }
        // Images and scripts are fetched with no Origin. A link to the page is harmless.
        if !is_page
            && !matches!(
                text(headers, "sec-fetch-site"),
                None | Some("same-origin" | "none")
            )
        {
            return forbidden("another site's page may not call this service");
        }
        let Some(expected) = &self.token_digest else {
            return Ok(());
        };
        let given = text(headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
        let why = match given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) if sha256(token.trim().as_bytes()) == *expected => return Ok(()),
            Some(_) => "the bearer token is wrong",
            None => "a token is needed; send it as `Authorization: Bearer TOKEN`",
        };
        Err(Refusal::new(StatusCode::UNAUTHORIZED, why))
    }

    fn is_listed(&self, site: &str) -> bool {
        self.hosts
            .iter()
            .any(|host| host.eq_ignore_ascii_case(site))
    }
}

/// A header's value. One that is not ASCII is given as empty, which passes no check.
pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name
                .parse()
                .is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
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
