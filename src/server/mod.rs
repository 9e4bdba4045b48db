//! The HTTP service, to mount in an axum application or to run on its own port.
//!
//! ```
//! use avropub::Publisher;
//! use avropub::server::{Options, Server};
//! use axum::{Router, routing::get};
//!
//! /// `serve` runs the application until it shuts down, with `axum::serve` for example.
//! async fn run(publisher: Publisher, serve: impl AsyncFnOnce(Router)) -> avropub::Result<()> {
//!     let server = Server::start(&publisher, Options::default())?;
//!     let app = Router::new()
//!         .route("/", get(async || "the application's own page"))
//!         .nest("/avropub", server.router());
//!     serve(app).await;
//!     server.stop().await;
//!     publisher.close().await
//! }
//! ```
//!
//! [`Server`] gives a router for a [`Publisher`](crate::Publisher) that the application has.
//! [`Standalone`] opens its own publisher and listens on its own port, as `avropub serve` does.
//! [`Monitor`] is a port with only the probes, metrics, status and reload, for a worker or a relay.
//! All take their settings from the config's `server` section.
//!
//! None installs anything global. The metrics recorder, the `tracing` subscriber and signal
//! handling are the application's.

// A request passes `connections` (if standalone), `guard` and `body` before a route acts on it.

mod answer;
mod body;
mod caller;
mod calls;
mod chart;
mod choice;
mod clock;
mod connections;
mod dead_letters;
mod exchanges;
mod grouped;
mod guard;
mod idempotency;
mod keys;
mod lifecycle;
mod listing;
mod loaded;
mod messages;
mod monitor;
mod openapi;
mod options;
mod page;
mod probes;
mod publish;
mod reasons;
mod refusal;
mod reload;
mod routes;
mod service;
mod standalone;
mod status;
mod stored;
mod storing;
mod telemetry;
mod trace;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

pub use lifecycle::Server;
pub use monitor::Monitor;
pub use options::Options;
pub use standalone::Standalone;

/// Compiles the Rust example of the manual's page.
#[cfg(doctest)]
#[doc = include_str!("../../docs/service.md")]
struct Manual;

/// Ignores poisoning, because no value that is locked here can be left half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The SHA-256 digest, in base64.
fn sha256(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
