//! The background tasks, which check the broker, the state directory and the schemas.
//!
//! They keep the status true while nobody publishes, and let the first call find a connection and
//! a compiled template. Each runs until its server aborts it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::keys::KeyState;
use super::loaded::Loaded;
use super::service::Service;
use super::telemetry;
use crate::error::{Error, ErrorKind};
use crate::model::outcome::Skip;

const BROKER_INTERVAL: Duration = Duration::from_secs(1);
const STATE_DIR_INTERVAL: Duration = Duration::from_secs(1);
/// Most of these checks are answered from the publisher's cache, not by the registry.
const SCHEMA_INTERVAL: Duration = Duration::from_secs(3);
/// A key that is skipped is checked seldom, because each check of it is logged.
const SKIPPED_KEY_INTERVAL: Duration = Duration::from_secs(300);

/// Keeps a connection. The publisher's back-off and circuit decide when one is really tried.
pub async fn broker(service: Arc<Service>) {
    let publisher = &service.publisher;
    let mut last_failure = None;
    loop {
        let connected = publisher.connect().await;
        telemetry::set_connected(publisher.status().connected);
        let failure = connected.as_ref().err().map(Error::kind);
        if failure != last_failure {
            match connected {
                Ok(()) => tracing::info!("connected to the broker"),
                // The application has closed its publisher, and it never opens again.
                Err(cause) if cause.kind() == ErrorKind::Closed => {
                    service.calls.refuse_more();
                    return;
                }
                Err(cause) if cause.kind() == ErrorKind::Login => tracing::error!(
                    "the service is not ready, and holds messages until its login is fixed: {cause}"
                ),
                Err(cause) => {
                    tracing::warn!("messages are held until the broker takes them again: {cause}");
                }
            }
        }
        last_failure = failure;
        sleep(BROKER_INTERVAL).await;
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
        sleep(STATE_DIR_INTERVAL).await;
    }
}

/// Watches the keys of whichever config is in force.
pub async fn schemas(service: Arc<Service>) {
    let mut reloads = service.publisher.reloads();
    loop {
        let loaded = service.loaded();
        let watchers = join_all(loaded.keys.names().map(|key| schema(&loaded, key)));
        let watch_for_ever = async {
            watchers.await;
            pending().await
        };
        tokio::select! {
            () = watch_for_ever => {}
            _ = reloads.changed() => {}
        }
    }
}

/// Loads a key's schema and template, and keeps them fresh.
async fn schema(loaded: &Loaded, key: &str) {
    loop {
        let mut interval = SCHEMA_INTERVAL;
        match loaded.encoder.read(key, Vec::new()).await {
            Ok(batches) => {
                let state = match batches.skipping() {
                    Some(Skip::MissingConfig(reason)) => KeyState::Unusable {
                        problem: reason.to_string(),
                    },
                    _ => KeyState::Usable {
                        version: batches.version(),
                    },
                };
                loaded.keys.set_state(key, state);
                if batches.skipping().is_some() {
                    interval = SKIPPED_KEY_INTERVAL;
                }
            }
            Err(cause) => {
                let problem = cause.to_string();
                if loaded.keys.set_state(key, KeyState::Unusable { problem }) {
                    tracing::error!("calls for {key} are refused for now: {cause}");
                }
            }
        }
        sleep(interval).await;
    }
}
