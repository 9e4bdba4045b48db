//! Looks at the broker, the state directory and the schemas between calls, so that the status is true when nobody
//! publishes and the first call finds a connection and a compiled template.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use avropub::{Config, ErrorKind, Publisher, Skip};
use tokio::time::sleep;

use super::{Service, lock};

const BROKER_PAUSE: Duration = Duration::from_secs(1);
const STATE_DIR_PAUSE: Duration = Duration::from_secs(1);
/// The publisher decides when the registry is really asked.
const SCHEMA_PAUSE: Duration = Duration::from_secs(3);
/// Each look at a key that is skipped is logged.
const SKIPPED_PAUSE: Duration = Duration::from_secs(300);

/// What is known of each configured schema key.
pub struct Keys(BTreeMap<String, Key>);

struct Key {
    destination: Arc<str>,
    /// The version that its records are encoded as, or why they cannot be published.
    state: Mutex<Result<Option<u32>, String>>,
}

impl Keys {
    pub fn new(config: &Config) -> Keys {
        let unseen = |name| Key {
            destination: config.destination(Some(name)).into(),
            state: Mutex::new(Err("its schema is being fetched".to_owned())),
        };
        Keys(
            config
                .schema_keys()
                .map(|(name, ..)| (name.to_owned(), unseen(name)))
                .collect(),
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn destination(&self, name: &str) -> Arc<str> {
        self.0
            .get(name)
            .map_or_else(|| "nowhere".into(), |key| Arc::clone(&key.destination))
    }

    pub fn problem(&self, name: &str) -> Option<String> {
        lock(&self.0.get(name)?.state).clone().err()
    }

    pub fn version(&self, name: &str) -> Option<u32> {
        *lock(&self.0.get(name)?.state).as_ref().ok()?
    }

    /// Returns whether that is news.
    fn note(&self, name: &str, state: Result<Option<u32>, String>) -> bool {
        self.0
            .get(name)
            .is_some_and(|key| std::mem::replace(&mut *lock(&key.state), state.clone()) != state)
    }
}

/// Keeps a connection. The publisher's back-off and circuit decide when one is really tried.
pub async fn broker(publisher: Publisher) {
    let mut last_failure = None;
    loop {
        let connected = publisher.connect().await;
        let failure = connected.as_ref().err().map(avropub::Error::kind);
        if failure != last_failure {
            match connected {
                Ok(()) => tracing::info!("connected to the broker"),
                Err(cause) if cause.kind() == ErrorKind::Login => {
                    tracing::error!(
                        "the service is not ready, and holds messages until its login is fixed: {cause}"
                    );
                }
                Err(cause) => {
                    tracing::warn!("messages are held until the broker takes them again: {cause}")
                }
            }
        }
        last_failure = failure;
        sleep(BROKER_PAUSE).await;
    }
}

/// Logs why the service is not ready once its state directory has gone.
pub async fn state_dir(service: Arc<Service>) {
    let mut was_in_place = true;
    loop {
        let checked = service.check_state_dir().await;
        if was_in_place && let Err(cause) = &checked {
            tracing::error!("the service is not ready: {cause}");
        }
        was_in_place = checked.is_ok();
        sleep(STATE_DIR_PAUSE).await;
    }
}

/// Loads a key's schema and template, and keeps them fresh.
pub async fn schema(service: Arc<Service>, key: String) {
    loop {
        let pause = match service.publisher.encoder().read(&key, Vec::new()).await {
            Ok(batches) => {
                let missing = batches
                    .skipping()
                    .filter(|skip| matches!(skip, Skip::MissingConfig(_)));
                service.keys.note(
                    &key,
                    missing.map_or(Ok(batches.version()), |skip| Err(skip.reason().to_owned())),
                );
                batches.skipping().map_or(SCHEMA_PAUSE, |_| SKIPPED_PAUSE)
            }
            Err(cause) => {
                if service.keys.note(&key, Err(cause.to_string())) {
                    tracing::error!("calls for {key} are refused for now: {cause}");
                }
                SCHEMA_PAUSE
            }
        };
        sleep(pause).await;
    }
}
