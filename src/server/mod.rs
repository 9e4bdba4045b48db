//! The HTTP service: its start, the state that its routes share, and its end.
//!
//! A request passes `connections`, `guard` and `body`, in that order, before a route acts on it.

mod answer;
mod body;
mod connections;
mod dead_letters;
mod guard;
mod idempotency;
mod page;
mod publish;
mod reasons;
mod refusal;
mod routes;
mod status;
mod telemetry;
mod watch;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use avropub::model::Counts;
use avropub::{Config, Decoder, Publisher};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use body::Bodies;
use guard::Guard;
use idempotency::Idempotency;
use telemetry::Telemetry;
use watch::Keys;

/// A token shorter than this can be guessed.
const SHORT_TOKEN: usize = 16;

/// Why the service could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "{0} is not a loopback address, so other machines could publish; set server.token, or listen on 127.0.0.1"
    )]
    Exposed(SocketAddr),
    #[error("server.token is empty; give a token, or remove the key to serve without one")]
    EmptyToken,
    #[error("cannot listen on {0}: {1}; --listen takes another address")]
    Listen(SocketAddr, io::Error),
    #[error("cannot record metrics: {0}")]
    Metrics(#[from] metrics_exporter_prometheus::BuildError),
    #[error(transparent)]
    Library(#[from] avropub::Error),
}

/// A service that has its port and its publisher.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    service: Arc<Service>,
}

/// What the routes share.
struct Service {
    publisher: Publisher,
    guard: Guard,
    bodies: Bodies,
    keys: Keys,
    telemetry: Telemetry,
    /// `None` when the config is not enabled, as nothing is then accepted.
    idempotency: Option<Idempotency>,
    /// Encodes dry runs when the config is not enabled, as the publisher's encoder then skips every record.
    dry_run_encoder: tokio::sync::OnceCell<avropub::Encoder>,
    /// Reads previews back as a consumer would.
    decoder: tokio::sync::Mutex<Decoder>,
    /// Held during a retry or a purge, so that two clicks do not send a dead letter twice.
    tending: tokio::sync::Mutex<()>,
    started: Instant,
    /// The outcomes that calls have been answered with.
    answered: Mutex<Counts>,
    /// When a call was last refused because its records could not be stored.
    store_failed: Mutex<Option<Instant>>,
}

impl Service {
    /// Fails once the state directory has been deleted or replaced.
    async fn check_state_dir(&self) -> avropub::Result<()> {
        match self.publisher.store() {
            Some(store) => store.check_in_place().await,
            None => Ok(()),
        }
    }
}

impl Server {
    /// Takes the port and opens the state directory. It needs neither the broker nor the registry.
    pub async fn open(mut config: Config, address: SocketAddr) -> Result<Server, StartError> {
        match config.server.token() {
            None if !address.ip().to_canonical().is_loopback() => {
                return Err(StartError::Exposed(address));
            }
            Some("") => return Err(StartError::EmptyToken),
            Some(token) if token.len() < SHORT_TOKEN => {
                tracing::warn!(
                    "server.token is short enough to be guessed; `openssl rand -hex 32` gives a good one"
                );
            }
            _ => {}
        }
        let bound = TcpListener::bind(address)
            .await
            .and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| StartError::Listen(address, cause))?;
        // That setting describes the site's files. Applied to a caller's UTF-8, it would garble it.
        config.input.encoding = None;
        // A retry of dead letters is a call too, and waits no longer than others for a broker in trouble.
        config.producer.wait = config.producer.wait.min(config.server.hold_after);

        let (telemetry, decoder) = (Telemetry::install()?, Decoder::open(&config)?);
        let publisher = Publisher::open(config).await?;
        let settings = &publisher.config().server;
        let service = Service {
            guard: Guard::new(settings),
            bodies: Bodies::new(settings),
            keys: Keys::new(publisher.config()),
            idempotency: publisher
                .store()
                .map(|store| Idempotency::new(store.clone(), settings.idempotency_life)),
            dry_run_encoder: tokio::sync::OnceCell::new(),
            decoder: decoder.into(),
            tending: tokio::sync::Mutex::default(),
            started: Instant::now(),
            answered: Mutex::default(),
            store_failed: Mutex::default(),
            telemetry,
            publisher,
        };
        Ok(Server {
            listener,
            address,
            service: Arc::new(service),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn publisher(&self) -> &Publisher {
        &self.service.publisher
    }

    /// Serves until `stop`, answers the calls that are under way, and closes the publisher.
    /// Returns the outcomes of all calls.
    pub async fn run(self, stop: impl Future<Output = ()>) -> avropub::Result<Counts> {
        let Server {
            listener, service, ..
        } = self;
        let mut chores = JoinSet::new();
        chores.spawn(service.telemetry.clone().keep_up());
        chores.spawn(watch::broker(service.publisher.clone()));
        chores.spawn(watch::state_dir(Arc::clone(&service)));
        for key in service.keys.names() {
            chores.spawn(watch::schema(Arc::clone(&service), key.to_owned()));
        }
        connections::serve(
            listener,
            routes::all(&service),
            &service.publisher.config().server,
            stop,
        )
        .await;
        chores.shutdown().await;
        service.publisher.close().await?;
        Ok(*lock(&service.answered))
    }
}

/// Nothing that is locked here can be left half changed, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn sha256(bytes: &[u8]) -> String {
    use base64::Engine;
    base64::prelude::BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
