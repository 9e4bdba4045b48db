//! Runs a call of schema_registry_converter's client with retries and failover, and explains how it failed.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use reqwest::redirect::Policy;
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::error::SRCError;
use url::Url;

use super::exchange::{Changes, Exchange, Failure, Refusal, layer};
use crate::config::{Auth, Registry};
use crate::error::{Error, ErrorKind, Result, error};
use crate::support::backoff::backoff;

const ATTEMPTS: u32 = 4;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// No further attempt starts after this long.
const PATIENCE: Duration = Duration::from_secs(8);
const REDIRECTS: usize = 5;

pub(super) struct Connection {
    registry: Registry,
    /// The converter always starts with its first URL, so there is a route that starts with each.
    routes: Vec<Route>,
    /// The route whose first URL answered last.
    preferred: AtomicUsize,
}

struct Route {
    urls: Vec<Url>,
    settings: SrSettings,
}

/// What the converter made of a reply, and the reply as it came.
pub(super) struct Answer<T> {
    pub value: T,
    pub body: Vec<u8>,
}

/// The HTTP status with which the registry refused a call, if that is what this error is.
pub(crate) fn refusal_status(error: &Error) -> Option<u16> {
    std::error::Error::source(error)?
        .downcast_ref::<Refusal>()
        .map(|refusal| refusal.status)
}

impl Connection {
    pub fn new(registry: &Registry) -> Result<Connection> {
        // Reading the system's certificates takes longer than a whole small run.
        let needs_tls = registry.urls.iter().any(|url| url.scheme() == "https");
        let tls = if needs_tls {
            registry.tls.client()?
        } else {
            registry.tls.client_trusting(Vec::new())?
        };
        let mut routes = Vec::new();
        for first in 0..registry.urls.len() {
            let mut urls = registry.urls.clone();
            urls.rotate_left(first);
            routes.push(Route {
                settings: settings(registry, &urls, tls.clone())?,
                urls,
            });
        }
        Ok(Connection {
            registry: registry.clone(),
            routes,
            preferred: AtomicUsize::new(0),
        })
    }

    /// Makes a call until one of the URLs answers. `what` is what it is about, for errors.
    pub async fn call<'a, T, Call>(
        &'a self,
        what: &str,
        changes: Changes,
        call: impl Fn(&'a SrSettings) -> Call,
    ) -> Result<Answer<T>>
    where
        Call: Future<Output = Result<T, SRCError>>,
    {
        let start = Instant::now();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let first = self.preferred.load(Ordering::Relaxed);
            let route = &self.routes[first];
            let (result, mut replies) =
                Exchange::run(route.urls.clone(), changes.clone(), call(&route.settings)).await;
            let outage = replies.iter().rev().find_map(|reply| match reply {
                Err(Failure::Outage {
                    reason,
                    retry_after,
                }) => Some((reason.clone(), *retry_after)),
                _ => None,
            });
            let last = replies.pop();
            let prefer_last = || {
                self.preferred.store(
                    (first + replies.len()) % self.routes.len(),
                    Ordering::Relaxed,
                )
            };
            match (result, last, outage) {
                (Ok(value), Some(Ok(body)), _) => {
                    prefer_last();
                    return Ok(Answer { value, body });
                }
                (_, Some(Err(Failure::Refused(refusal))), _) => {
                    prefer_last();
                    return Err(self.explain(&refusal, what).caused_by(refusal));
                }
                (_, _, Some((reason, retry_after))) => {
                    if attempts == ATTEMPTS || start.elapsed() > PATIENCE {
                        let place = self.registry.name();
                        return Err(error!(
                            Registry,
                            "cannot reach the registry at {place} ({attempts} attempts): {reason}"
                        ));
                    }
                    tokio::time::sleep(backoff(attempts).max(retry_after)).await;
                }
                (_, Some(Err(failure)), None) => {
                    return Err(self.misconfigured(&failure).caused_by(failure));
                }
                (_, Some(Ok(_)), None) => {
                    return Err(self.misconfigured(format!(
                        "did not answer as a registry does for {what}; check registry_url"
                    )));
                }
                (_, None, None) => {
                    return Err(self
                        .misconfigured("cannot be called with that username, password or token"));
                }
            }
        }
    }

    fn explain(&self, refusal: &Refusal, what: &str) -> Error {
        // Karapace answers 404 to a read that is denied.
        let denied = if self.registry.auth.is_some() {
            ", or this account may not read it"
        } else {
            ""
        };
        let message = refusal.message.as_deref().unwrap_or("no reason given");
        match (refusal.status, refusal.error_code) {
            (404, Some(40401 | 40404)) => self.lacks(format!("has no such subject{denied} ({what})")),
            (404, Some(40402 | 40406)) => self.lacks(format!("has no such version ({what})")),
            (404, Some(40403)) => self.lacks(format!("has no {what}{denied}")),
            (404, _) => self
                .misconfigured(format!("answered HTTP 404 with no registry error code for {what}; check registry_url")),
            (status @ (401 | 403), _) => self.misconfigured(format!(
                "refused the credentials for {what} (HTTP {status}); check username and password, or token"
            )),
            (300..=399, _) => {
                let target = refusal.redirect.as_deref().unwrap_or("another place");
                self.misconfigured(format!(
                    "redirects to {target}, which is not followed; set registry_url to the final address"
                ))
            }
            (status @ (400 | 409 | 414 | 422), _) => {
                self.lacks(format!("answered HTTP {status} for {what}: {message}"))
            }
            (status, _) => self.misconfigured(format!("answered HTTP {status} for {what}: {message}")),
        }
    }

    /// The registry is not the right one, or does not let us in.
    pub fn misconfigured(&self, what: impl Display) -> Error {
        ErrorKind::Config.error(format!("the registry at {} {what}", self.registry.name()))
    }

    /// The registry is sound, and the trouble is with this one schema.
    pub fn lacks(&self, what: impl Display) -> Error {
        ErrorKind::Schema.error(format!("the registry at {} {what}", self.registry.name()))
    }
}

fn settings(registry: &Registry, urls: &[Url], tls: rustls::ClientConfig) -> Result<SrSettings> {
    let mut bases = urls.iter().map(|url| Registry::base(url).to_owned());
    let mut builder = SrSettings::new_builder(bases.next().unwrap_or_default());
    for base in bases {
        builder.add_url(base);
    }
    match &registry.auth {
        None => {}
        Some(Auth::Basic { username, password }) => {
            builder
                .set_basic_authorization(username, password.as_ref().map(|secret| secret.expose()));
        }
        Some(Auth::Bearer(token)) => {
            builder.set_token_authorization(token.expose().trim());
        }
    }
    for (name, value) in &registry.headers {
        builder.add_header(name, value.expose());
    }
    let http = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(redirects(registry))
        .user_agent(concat!("avropub/", env!("CARGO_PKG_VERSION")));
    let built = builder
        .set_timeout(CALL_TIMEOUT)
        .with_middleware(layer)
        .build_with(http);
    built.map_err(|cause| {
        error!(
            Config,
            "cannot set up the registry's client: {}", cause.error
        )
        .caused_by(cause)
    })
}

/// reqwest keeps the Authorization header from other hosts, but would show them a client certificate or our own headers.
fn redirects(registry: &Registry) -> Policy {
    let must_stay = registry.tls.has_identity() || !registry.headers.is_empty();
    Policy::custom(move |attempt| {
        let Some(first) = attempt.previous().first() else {
            return attempt.stop();
        };
        let leaves = attempt.url().origin() != first.origin();
        let changes_scheme = attempt.url().scheme() != first.scheme();
        if attempt.previous().len() > REDIRECTS || changes_scheme || (leaves && must_stay) {
            attempt.stop()
        } else {
            attempt.follow()
        }
    })
}
