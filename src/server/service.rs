//! The state that the routes and the background tasks share.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::body::Bodies;
use super::calls::Calls;
use super::guard::Guard;
use super::idempotency::Idempotency;
use super::keys::Keys;
use super::lock;
use super::options::RenderMetrics;
use crate::config::ServerSettings;
use crate::consumer::Decoder;
use crate::error::{Error, Result};
use crate::model::outcome::Counts;
use crate::pipeline::Encoder;
use crate::publisher::Publisher;

/// How long a failure to store counts against readiness. It has to lapse by itself, because only
/// a call can show that storing works again, and a service that is not ready gets no calls.
const UNREADY_FOR: Duration = Duration::from_secs(5);

pub struct Service {
    pub publisher: Publisher,
    pub guard: Guard,
    pub bodies: Bodies,
    pub calls: Calls,
    pub keys: Keys,
    pub render_metrics: Option<RenderMetrics>,
    /// `None` when the config is not enabled, because nothing is accepted then.
    pub idempotency: Option<Idempotency>,
    /// Decodes the previews of a dry run, as a consumer would.
    pub decoder: tokio::sync::Mutex<Decoder>,
    /// Held during a retry or a purge, so that two clicks do not send a dead letter twice.
    pub changing_dead_letters: tokio::sync::Mutex<()>,
    pub started: Instant,
    /// Encodes dry runs when the config is not enabled, because the publisher's own encoder then
    /// skips every record.
    dry_run_encoder: OnceCell<Encoder>,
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
            guard: Guard::new(&config.server),
            bodies: Bodies::new(&config.server),
            calls: Calls::default(),
            keys: Keys::new(config),
            render_metrics,
            idempotency,
            decoder: tokio::sync::Mutex::new(Decoder::open(config)?),
            changing_dead_letters: tokio::sync::Mutex::default(),
            started: Instant::now(),
            dry_run_encoder: OnceCell::new(),
            answered: Mutex::default(),
            last_store_failure: Mutex::default(),
            publisher,
        })
    }

    pub fn settings(&self) -> &ServerSettings {
        &self.publisher.config().server
    }

    pub async fn dry_run_encoder(&self) -> Result<Encoder> {
        let config = self.publisher.config();
        if config.enabled {
            return Ok(self.publisher.encoder());
        }
        let open = async || Encoder::dry_run(config.clone());
        self.dry_run_encoder.get_or_try_init(open).await.cloned()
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
