//! The state that the routes and the background tasks share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::body::Bodies;
use super::calls::Calls;
use super::chart::{Chart, Totals};
use super::clock::Clock;
use super::exchanges::MissingExchanges;
use super::idempotency::Idempotency;
use super::loaded::Loaded;
use super::lock;
use super::options::{CheckReady, Options, RenderMetrics};
use super::storing::Storing;
use super::telemetry;
use crate::config::ServerSettings;
use crate::error::Error;
use crate::model::outcome::Counts;
use crate::publisher::{Publisher, Status};
use crate::relay;

pub struct Service {
    pub publisher: Publisher,
    pub bodies: Bodies,
    pub calls: Calls,
    pub render_metrics: Option<RenderMetrics>,
    pub check_ready: Option<CheckReady>,
    /// The relay that runs beside it, if one does.
    pub relay: Mutex<Option<relay::Monitor>>,
    /// `None` when the config is not enabled, because nothing is accepted then.
    pub idempotency: Option<Idempotency>,
    /// Held during a retry or a purge, so that two clicks do not send a dead letter twice.
    pub changing_dead_letters: tokio::sync::Mutex<()>,
    pub clock: Clock,
    pub chart: Chart,
    pub storing: Storing,
    pub missing_exchanges: MissingExchanges,
    loaded: Mutex<Arc<Loaded>>,
    /// The outcomes that calls have been answered with.
    answered: Mutex<Counts>,
    refused_calls: AtomicU64,
}

impl Service {
    pub fn new(publisher: Publisher, options: Options) -> Service {
        let config = publisher.config();
        let idempotency = publisher
            .store()
            .map(|store| Idempotency::new(store.clone(), config.server.idempotency_life));
        Service {
            bodies: Bodies::new(&config.server),
            calls: Calls::default(),
            render_metrics: options.render_metrics,
            check_ready: options.check_ready,
            relay: Mutex::new(options.relay),
            idempotency,
            changing_dead_letters: tokio::sync::Mutex::default(),
            clock: Clock::start(),
            chart: Chart::new(Totals::of(&publisher.status())),
            storing: Storing::default(),
            missing_exchanges: MissingExchanges::default(),
            loaded: Mutex::new(Arc::new(Loaded::new(publisher.resolver()))),
            answered: Mutex::default(),
            refused_calls: AtomicU64::new(0),
            publisher,
        }
    }

    /// Its settings as they were at the start. Who may call is in [`loaded`](Service::loaded).
    pub fn settings(&self) -> &ServerSettings {
        &self.publisher.config().server
    }

    /// What is in force now, whoever has reloaded the publisher.
    pub fn loaded(&self) -> Arc<Loaded> {
        let mut loaded = lock(&self.loaded);
        let resolver = self.publisher.resolver();
        if !Arc::ptr_eq(loaded.resolver(), &resolver) {
            *loaded = Arc::new(Loaded::new(resolver));
        }
        Arc::clone(&loaded)
    }

    pub fn answered(&self) -> Counts {
        *lock(&self.answered)
    }

    pub fn add_answered(&self, counts: Counts) {
        *lock(&self.answered) += counts;
    }

    pub fn note_store_failure(&self, cause: &Error) {
        self.storing.note_failure(cause, &self.publisher.status());
    }

    pub fn count_refused_call(&self, key: &str) {
        self.refused_calls.fetch_add(1, Relaxed);
        telemetry::count_refused_call(self.publisher.config(), key);
    }

    pub fn totals(&self, status: &Status) -> Totals {
        let mut totals = Totals::of(status);
        totals.refused_calls = self.refused_calls.load(Relaxed);
        // A publisher that is not enabled counts nothing.
        if !self.publisher.config().enabled {
            totals.skipped = self.answered().skipped;
        }
        totals
    }
}
