//! A port with the probes, the metrics and the status of a process that takes no records by HTTP.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use super::connections::{self, Routers};
use super::lifecycle::Server;
use super::options::Options;
use super::routes;
use crate::error::Result;
use crate::publisher::Publisher;

/// Serves `/healthz`, `/readyz`, `/metrics`, `/v1/status` and `/v1/reload` for a publisher, and
/// nothing else. This is what `--listen` adds to `avropub work` and `avropub relay`.
///
/// The config's `server` section applies as it does to a [`Standalone`](super::Standalone).
#[derive(Debug)]
pub struct Monitor {
    listener: TcpListener,
    address: SocketAddr,
    server: Server,
}

impl Monitor {
    /// Binds the port. An address that is not loopback needs `server.token`.
    pub async fn open(
        publisher: &Publisher,
        address: SocketAddr,
        options: Options,
    ) -> Result<Monitor> {
        let encoder = publisher.encoder();
        let (listener, address) = connections::listen(address, &encoder.config().server).await?;
        Ok(Monitor {
            listener,
            address,
            server: Server::start(publisher, options.allow_no_token())?,
        })
    }

    /// The address that it listens on. If port 0 was asked for, this has the port that was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes, and answers the requests that are under way. It leaves the
    /// publisher open.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let service = &self.server.service;
        let routers = Routers {
            usual: routes::for_monitor(service),
            when_full: routes::when_full(service),
        };
        let settings = service.settings();
        let open = connections::accept_until(self.listener, routers, settings, stop).await;
        let time_left = open.finish(self.server.stop_timeout()).await;
        self.server.stop_within(time_left).await;
    }
}
