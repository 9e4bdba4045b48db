//! What an application decides about its server, beyond the config.

use std::fmt;
use std::sync::Arc;

use crate::relay;

pub(super) type RenderMetrics = Arc<dyn Fn() -> String + Send + Sync>;
pub(super) type CheckReady = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

/// What an application decides about its server. The other settings are in the config.
#[derive(Clone, Default)]
pub struct Options {
    pub(super) render_metrics: Option<RenderMetrics>,
    pub(super) check_ready: Option<CheckReady>,
    pub(super) relay: Option<relay::Monitor>,
    pub(super) allows_no_token: bool,
}

impl Options {
    /// Adds the route `/metrics`, which answers with the text that `render` returns.
    ///
    /// `render` should give Prometheus's text format. Install the `metrics` recorder before
    /// opening the publisher, because earlier measurements are lost.
    #[must_use]
    pub fn metrics(mut self, render: impl Fn() -> String + Send + Sync + 'static) -> Options {
        self.render_metrics = Some(Arc::new(render));
        self
    }

    /// Has `/readyz` ask `check`, in place of asking whether any schema key can be used.
    ///
    /// Its error is the answer's text. The route needs no token, so keep settings out of it.
    #[must_use]
    pub fn ready_when(
        mut self,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Options {
        self.check_ready = Some(Arc::new(check));
        self
    }

    /// Has `/v1/status` report on a relay that the application runs.
    #[must_use]
    pub fn relay(mut self, monitor: relay::Monitor) -> Options {
        self.relay = Some(monitor);
        self
    }

    /// Lets a mounted server start without `server.token`.
    ///
    /// Use it only if the application authenticates callers itself, or listens on loopback alone.
    /// A token in the config is still checked. [`Standalone`](super::Standalone) ignores this
    /// option, because it knows its own address.
    #[must_use]
    pub fn allow_no_token(mut self) -> Options {
        self.allows_no_token = true;
        self
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("metrics", &self.render_metrics.is_some())
            .field("ready_when", &self.check_ready.is_some())
            .field("relay", &self.relay.is_some())
            .field("allow_no_token", &self.allows_no_token)
            .finish()
    }
}
