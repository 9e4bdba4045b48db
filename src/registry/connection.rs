//! Runs a call of schema_registry_converter with retries and failover, and explains its failure.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use reqwest::redirect::Policy;
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::error::SRCError;
use url::Url;

use super::middleware::{Call, Changes, Failure, Observed, Outage, Refusal, layer};
use crate::config::{Auth, Registry};
use crate::error::{Error, ErrorKind, Result, error};
use crate::support::backoff::backoff;

const ATTEMPTS: u32 = 4;
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// No further attempt starts after this long.
const RETRY_DEADLINE: Duration = Duration::from_secs(8);
const REDIRECTS: usize = 5;

pub(super) struct Connection {
    registry: Registry,
    /// The converter always starts with its first URL, so there is a route that starts with each.
    routes: Vec<Route>,
    /// The index of the route that starts with the URL that answered most recently.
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

/// How one round through the registry's URLs ended.
enum Attempt<T> {
    Finished(Result<Answer<T>>),
    Retry(Outage),
}

/// The HTTP status with which the registry refused a call, if that is what this error is.
pub(crate) fn refusal_status(error: &Error) -> Option<u16> {
    std::error::Error::source(error)?
        .downcast_ref::<Refusal>()
        .map(|refusal| refusal.status)
}

impl Connection {
    pub fn new(registry: &Registry) -> Result<Connection> {
        // Reading the system's certificates takes longer than a whole small run, so plain HTTP
        // does without them.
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

    /// Makes a call, and retries it until one of the URLs answers. Errors name it as `what`.
    pub async fn call<'a, T, F>(
        &'a self,
        what: &str,
        changes: Changes,
        call: impl Fn(&'a SrSettings) -> F,
    ) -> Result<Answer<T>>
    where
        F: Future<Output = Result<T, SRCError>>,
    {
        let start = Instant::now();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let first = self.preferred.load(Ordering::Relaxed);
            let route = &self.routes[first];
            let observed = Call::run(route.urls.clone(), changes.clone(), call(&route.settings));
            let outage = match self.judge(observed.await, first, what) {
                Attempt::Finished(result) => return result,
                Attempt::Retry(outage) => outage,
            };
            if attempts == ATTEMPTS || start.elapsed() > RETRY_DEADLINE {
                return Err(error!(
                    Registry,
                    "cannot reach the registry at {} ({attempts} attempts): {}",
                    self.registry.name(),
                    outage.reason
                ));
            }
            tokio::time::sleep(backoff(attempts).max(outage.retry_after)).await;
        }
    }

    /// Decides what a round that started at the URL with the index `first` has come to. A URL that
    /// answered, even with a refusal, is tried first from now on.
    fn judge<T>(
        &self,
        observed: Observed<Result<T, SRCError>>,
        first: usize,
        what: &str,
    ) -> Attempt<T> {
        let Observed {
            result,
            mut replies,
        } = observed;
        let outage = replies.iter().rev().find_map(|reply| match reply {
            Err(Failure::Outage(outage)) => Some(outage.clone()),
            _ => None,
        });
        let Some(last_reply) = replies.pop() else {
            // The converter could not even build a request.
            let reason = "cannot be called with that username, password or token";
            return Attempt::Finished(Err(self.misconfigured(reason)));
        };
        let last_url = (first + replies.len()) % self.routes.len();

        let unusable = match (last_reply, result) {
            (Ok(body), Ok(value)) => {
                self.preferred.store(last_url, Ordering::Relaxed);
                return Attempt::Finished(Ok(Answer { value, body }));
            }
            (Err(Failure::Refused(refusal)), _) => {
                self.preferred.store(last_url, Ordering::Relaxed);
                return Attempt::Finished(Err(self.explain(&refusal, what).caused_by(refusal)));
            }
            (Err(failure), _) => self.misconfigured(&failure).caused_by(failure),
            (Ok(_), Err(_)) => self.misconfigured(format!(
                "did not answer as a registry does for {what}; check registry_url"
            )),
        };
        // If any URL was only down, it may still give a proper answer.
        match outage {
            Some(outage) => Attempt::Retry(outage),
            None => Attempt::Finished(Err(unusable)),
        }
    }

    fn explain(&self, refusal: &Refusal, what: &str) -> Error {
        // Karapace answers 404 to a read that is denied.
        let or_denied = match self.registry.auth {
            Some(_) => ", or this account may not read it",
            None => "",
        };
        let status = refusal.status;
        let message = refusal.message.as_deref().unwrap_or("no reason given");
        let quoted = || format!("answered HTTP {status} for {what}: {message}");
        match (status, refusal.error_code) {
            (404, Some(40401 | 40404)) => {
                self.schema_error(format!("has no such subject{or_denied} ({what})"))
            }
            (404, Some(40402 | 40406)) => {
                self.schema_error(format!("has no such version ({what})"))
            }
            (404, Some(40403)) => self.schema_error(format!("has no {what}{or_denied}")),
            (404, _) => self.misconfigured(format!(
                "answered HTTP 404 with no registry error code for {what}; check registry_url"
            )),
            (401 | 403, _) => self.misconfigured(format!(
                "refused the credentials for {what} (HTTP {status}); \
                 check username and password, or token"
            )),
            (300..=399, _) => {
                let target = refusal.redirect.as_deref().unwrap_or("another place");
                self.misconfigured(format!(
                    "redirects to {target}, which is not followed; \
                     set registry_url to the final address"
                ))
            }
            (400 | 409 | 414 | 422, _) => self.schema_error(quoted()),
            _ => self.misconfigured(quoted()),
        }
    }

    /// The error for a registry that is not the right one, or that refuses this account.
    pub fn misconfigured(&self, what: impl Display) -> Error {
        ErrorKind::Config.error(format!("the registry at {} {what}", self.registry.name()))
    }

    /// The error for a registry that works, but cannot give or take this one schema.
    pub fn schema_error(&self, what: impl Display) -> Error {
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

/// After a redirect to another host, reqwest drops the Authorization header. It would still send a
/// client certificate and the config's own headers, so with those no such redirect is followed.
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
