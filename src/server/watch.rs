//! Looks at the broker and the schemas between calls, so that the status is true when nobody publishes
//! and the first call finds a connection and a compiled template.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use avropub::{Config, Publisher, Skip};
use tokio::time::sleep;

use super::{Service, lock};

const BROKER_PAUSE: Duration = Duration::from_secs(1);
const FAILED_SCHEMA_PAUSE: Duration = Duration::from_secs(3);
const SCHEMA_PAUSE: Duration = Duration::from_secs(300);

/// What is known of each configured schema key.
pub struct Keys(BTreeMap<String, Key>);

struct Key {
    destination: Arc<str>,
    /// Why its records cannot be published.
    problem: Mutex<Option<String>>,
}

impl Keys {
    pub fn new(config: &Config) -> Keys {
        let unseen = |name| Key {
            destination: config.destination(Some(name)).into(),
            problem: Mutex::new(Some("its schema is being fetched".to_owned())),
        };
        Keys(config.schema_keys().map(|(name, ..)| (name.to_owned(), unseen(name))).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn destination(&self, name: &str) -> Arc<str> {
        self.0.get(name).map_or_else(|| "nowhere".into(), |key| Arc::clone(&key.destination))
    }

    pub fn problem(&self, name: &str) -> Option<String> {
        self.0.get(name).and_then(|key| lock(&key.problem).clone())
    }

    /// Returns whether that is news.
    fn note(&self, name: &str, problem: Option<String>) -> bool {
        self.0.get(name).is_some_and(|key| std::mem::replace(&mut *lock(&key.problem), problem.clone()) != problem)
    }
}

/// Keeps a connection. The publisher's back-off and circuit decide when one is really tried.
pub async fn broker(publisher: Publisher) {
    let mut was_connected = true;
    loop {
        let connected = publisher.connect().await;
        match (&connected, was_connected) {
            (Err(cause), true) => tracing::warn!("messages are held until the broker takes them again: {cause}"),
            (Ok(()), false) => tracing::info!("connected to the broker"),
            _ => {}
        }
        was_connected = connected.is_ok();
        sleep(BROKER_PAUSE).await;
    }
}

/// Loads a key's schema and template, and keeps them fresh.
pub async fn schema(service: Arc<Service>, key: String) {
    loop {
        let pause = match service.publisher.encoder().read(&key, Vec::new()).await {
            Ok(batches) => {
                let missing = batches.skipping().filter(|skip| matches!(skip, Skip::MissingConfig(_)));
                service.keys.note(&key, missing.map(|skip| skip.reason().to_owned()));
                SCHEMA_PAUSE
            }
            Err(cause) => {
                if service.keys.note(&key, Some(cause.to_string())) {
                    tracing::error!("calls for {key} are refused for now: {cause}");
                }
                FAILED_SCHEMA_PAUSE
            }
        };
        sleep(pause).await;
    }
}
