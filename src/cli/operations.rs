//! What the commands that run for days have in common: reload on SIGHUP, and a port for probes.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use avropub::{Publisher, relay};
use tokio::task::JoinHandle;

use super::exit::Failure;
use super::probes::{Planned, Serving};
use super::signals::Hangups;

#[derive(clap::Args)]
pub struct Listen {
    /// Serve /healthz, /readyz, /metrics, /v1/status and /v1/reload. A port alone is on 127.0.0.1.
    /// An address that is not loopback needs server.token
    #[arg(long, value_name = "[HOST:]PORT", value_parser = resolve)]
    listen: Option<SocketAddr>,
}

/// A port alone is on loopback. If a name has several addresses, IPv4 is preferred.
pub fn resolve(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.parse() {
        return Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    }
    let addresses = text
        .to_socket_addrs()
        .map_err(|cause| format!("{cause}; write it as 127.0.0.1:8420"))?;
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| "the name has no address".to_owned())
}

impl Listen {
    /// Call it before the publisher is opened, so that no measurement and no signal is missed.
    pub fn prepare(&self) -> Result<Prepared, Failure> {
        Ok(Prepared {
            hangups: Hangups::listen()?,
            probes: self.listen.map(Planned::at).transpose()?,
        })
    }
}

pub struct Prepared {
    hangups: Hangups,
    probes: Option<Planned>,
}

impl Prepared {
    /// Has `/v1/status` report on a relay.
    pub fn with_relay(mut self, monitor: relay::Monitor) -> Prepared {
        self.probes = self.probes.map(|planned| planned.with_relay(monitor));
        self
    }

    /// `ready` decides on `/readyz`. That needs no token, so its error must name no setting's value.
    pub async fn start(
        self,
        publisher: &Publisher,
        ready: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) -> Result<Running, Failure> {
        let probes = match self.probes {
            Some(planned) => Some(planned.serve(publisher, ready).await?),
            None => None,
        };
        Ok(Running {
            reloading: self.hangups.reload(publisher),
            probes,
        })
    }
}

pub struct Running {
    reloading: JoinHandle<()>,
    probes: Option<Serving>,
}

impl Running {
    pub async fn stop(self) {
        self.reloading.abort();
        if let Some(probes) = self.probes {
            probes.stop().await;
        }
    }
}
