//! A server with its own port and its own publisher.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use super::connections::{self, Routers};
use super::lifecycle::Server;
use super::options::Options;
use super::{lock, routes};
use crate::config::Config;
use crate::error::Result;
use crate::model::outcome::Counts;
use crate::publisher::Publisher;
use crate::relay::Relay;

/// The HTTP service on its own port, with its own publisher. This is what `avropub serve` runs.
///
/// Unlike a mounted [`Server`], it also limits the number of connections and how slow a client
/// may be.
#[derive(Debug)]
pub struct Standalone {
    listener: TcpListener,
    address: SocketAddr,
    server: Server,
}

impl Standalone {
    /// Binds the port and opens a publisher. It needs neither the broker nor the registry to be
    /// up. An address that is not loopback needs `server.token`.
    pub async fn open(
        mut config: Config,
        address: SocketAddr,
        options: Options,
    ) -> Result<Standalone> {
        let (listener, address) = connections::listen(address, &config.server).await?;

        // Every user of this publisher is an HTTP call, even a retry of dead letters, so none
        // should wait longer than `hold_after` for a broker that is in trouble.
        config.producer.wait = config.producer.wait.min(config.server.hold_after);
        let publisher = Publisher::open(config).await?;
        match Server::start(&publisher, options.allow_no_token()) {
            Ok(server) => Ok(Standalone {
                listener,
                address,
                server,
            }),
            Err(cause) => {
                publisher.close().await?;
                Err(cause)
            }
        }
    }

    /// The address that it listens on. If port 0 was asked for, this has the port that was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its publisher, which [`run`](Standalone::run) closes at the end.
    pub fn publisher(&self) -> &Publisher {
        &self.server.service.publisher
    }

    /// Opens a relay on its publisher, and has `/v1/status` report on it. The caller runs the
    /// relay, and should let it end before the server does.
    pub async fn open_relay(&self) -> Result<Relay> {
        let relay = Relay::open(self.publisher()).await?;
        *lock(&self.server.service.relay) = Some(relay.monitor());
        Ok(relay)
    }

    /// Serves until `stop` completes, answers the calls that are under way, and closes the
    /// publisher. Returns the outcomes of all calls. Held messages stay in the outbox.
    ///
    /// If the future is dropped, open connections are closed without an answer.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<Counts> {
        let publisher = self.publisher().clone();
        let routers = Routers {
            usual: self.server.router(),
            when_full: routes::when_full(&self.server.service),
        };
        let settings = &publisher.config().server;
        let open = connections::accept_until(self.listener, routers, settings, stop).await;

        tracing::info!("stopping: the calls that are under way are answered first");
        let time_left = open.finish(self.server.stop_timeout()).await;
        let counts = self.server.stop_within(time_left).await;
        publisher.close().await?;
        Ok(counts)
    }
}
