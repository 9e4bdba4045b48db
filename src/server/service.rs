//! The state that the routes and the background tasks share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::body::Bodies;
use super::calls::Calls;
use super::idempotency::Idempotency;
use super::loaded::Loaded;
use super::lock;
use super::options::RenderMetrics;
use crate::config::ServerSettings;
use crate::error::{Error, Result};
use crate::model::outcome::Counts;
use crate::publisher::Publisher;

/// How long a failure to store counts against readiness. It has to lapse by itself, because only
/// a call can show that storing works again, and a service that is not ready gets no calls.
const UNREADY_FOR: Duration = Duration::from_secs(5);

pub struct Service {
    pub publisher: Publisher,
    pub bodies: Bodies,
    pub calls: Calls,
    pub render_metrics: Option<RenderMetrics>,
    /// `None` when the config is not enabled, because nothing is accepted then.
    pub idempotency: Option<Idempotency>,
    /// Held during a retry or a purge, so that two clicks do not send a dead letter twice.
    pub changing_dead_letters: tokio::sync::Mutex<()>,
    pub started: Instant,
    loaded: Mutex<Arc<Loaded>>,
    /// The outcomes that calls have been answered with.
    answered: Mutex<Counts>,
    /// When a call was last refused because its records could not be stored.
    last_store_failure: Mutex<Option<Instant>>,
}

impl Service {
    pub fn new(publisher: Publisher, render_metrics: Option<RenderMetrics>) -> Result<Service> {
        let config = publisher.config();
        let idempotency = publisher
            .store()
            .map(|store| Idempotency::new(store.clone(), config.server.idempotency_life));
        Ok(Service {
            bodies: Bodies::new(&config.server),
            calls: Calls::default(),
            render_metrics,
            idempotency,
            changing_dead_letters: tokio::sync::Mutex::default(),
            started: Instant::now(),
            loaded: Mutex::new(Arc::new(Loaded::new(publisher.resolver()))),
            answered: Mutex::default(),
            last_store_failure: Mutex::default(),
            publisher,
        })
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

    /// Fails once the state directory has been deleted or replaced.
    pub async fn check_state_dir(&self) -> Result<()> {
        match self.publisher.store() {
            Some(store) => store.check_in_place().await,
            None => Ok(()),
        }
    }

    pub fn answered(&self) -> Counts {
        *lock(&self.answered)
    }

    pub fn add_answered(&self, counts: Counts) {
        *lock(&self.answered) += counts;
    }

    pub fn has_just_failed_to_store(&self) -> bool {
        lock(&self.last_store_failure).is_some_and(|time| time.elapsed() < UNREADY_FOR)
    }

    /// Only the first failure of a series is logged.
    pub fn note_store_failure(&self, cause: &Error) {
        if !self.has_just_failed_to_store() {
            tracing::error!("records are being refused: {cause}");
        }
        *lock(&self.last_store_failure) = Some(Instant::now());
    }
}
