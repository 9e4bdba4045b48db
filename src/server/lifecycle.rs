//! Starts and stops a server, and owns its background tasks.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::task::JoinSet;

use super::options::Options;
use super::service::Service;
use super::{guard, routes, telemetry, watch};
use crate::error::{Result, error};
use crate::model::outcome::Counts;
use crate::pipeline::Resolver;
use crate::publisher::{Publisher, Requirement};

/// The HTTP service for one publisher, with routes to mount in an axum application.
///
/// It owns the background tasks that keep the broker connected and the schemas loaded. Keep it
/// for as long as its routes are served: stopping or dropping it ends those tasks, and every route
/// but `/healthz` then answers 503. It never closes the publisher.
///
/// To offer one publisher in several places, call [`router`](Server::router) for each. The routers
/// of one server share its limits, and take turns on an idempotency key.
#[must_use = "the routes answer 503 once the server is dropped"]
pub struct Server {
    pub(super) service: Arc<Service>,
    watchers: JoinSet<()>,
    _keeps_access_rules: Arc<Requirement>,
}

impl Server {
    /// Starts the background tasks. It needs neither the broker nor the registry to be up.
    ///
    /// A router cannot tell who can reach it, so this fails if the config has no `server.token`,
    /// unless [`Options::allow_no_token`] is set.
    pub fn start(publisher: &Publisher, options: Options) -> Result<Server> {
        let resolver = publisher.resolver();
        let settings = &resolver.config.server;
        if settings.tokens.is_empty() && !options.allows_no_token {
            return Err(error!(
                Config,
                "anyone who can reach the application could publish; set server.token, or use \
                 Options::allow_no_token if the application authenticates callers itself"
            ));
        }
        guard::check_token(settings)?;
        let runtime = tokio::runtime::Handle::try_current().map_err(|cause| {
            error!(Config, "a server must be started inside a Tokio runtime").caused_by(cause)
        })?;
        let service = Arc::new(Service::new(publisher.clone(), options));
        telemetry::start(publisher.config());

        let mut watchers = JoinSet::new();
        watchers.spawn_on(watch::broker(Arc::clone(&service)), &runtime);
        watchers.spawn_on(watch::store(Arc::clone(&service)), &runtime);
        watchers.spawn_on(watch::chart(Arc::clone(&service)), &runtime);
        watchers.spawn_on(watch::keys(Arc::clone(&service)), &runtime);
        let keeps_access_rules: Arc<Requirement> = Arc::new(check_access);
        publisher.require(&keeps_access_rules);
        Ok(Server {
            service,
            watchers,
            _keeps_access_rules: keeps_access_rules,
        })
    }

    /// The routes and the page, behind the token, `Host` and `Origin` checks and the body limits.
    ///
    /// Mount it under a prefix with `nest`, or serve it as it is. It has its own `/` and fallback,
    /// so it is not for `merge`. Connections belong to the application's HTTP server, so
    /// `server.max_connections` does not apply, and `server.client_timeout` applies only to bodies.
    pub fn router<S: Clone + Send + Sync + 'static>(&self) -> Router<S> {
        routes::all(&self.service)
    }

    /// Refuses new calls, waits for those under way, and ends the background tasks. Returns the
    /// outcomes of all the calls that it has answered.
    ///
    /// It waits for at most `server.client_timeout` plus `server.hold_after`. A call that takes
    /// longer, such as a long retry, goes on until it is done or the publisher is closed.
    pub async fn stop(self) -> Counts {
        let timeout = self.stop_timeout();
        self.stop_within(timeout).await
    }

    /// How long the calls that are under way get to finish.
    pub(super) fn stop_timeout(&self) -> Duration {
        let settings = self.service.settings();
        settings.client_timeout.saturating_add(settings.hold_after)
    }

    pub(super) async fn stop_within(mut self, timeout: Duration) -> Counts {
        let calls = &self.service.calls;
        calls.refuse_more();
        if tokio::time::timeout(timeout, calls.finished())
            .await
            .is_err()
        {
            tracing::warn!("the server stopped before all its calls had finished");
        }
        self.watchers.shutdown().await;
        self.service.answered()
    }
}

/// A reload may change the tokens, but never leaves a guarded service open to all.
fn check_access(old: &Resolver, new: &Resolver) -> Result<()> {
    if !old.config.server.tokens.is_empty() && new.config.server.tokens.is_empty() {
        return Err(error!(
            Config,
            "the service would be left with no token; keep one, or restart to serve without"
        ));
    }
    guard::check_token(&new.config.server)
}

impl Drop for Server {
    fn drop(&mut self) {
        // Dropping `watchers` aborts the background tasks.
        self.service.calls.refuse_more();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("publisher", &self.service.publisher)
            .finish_non_exhaustive()
    }
}
