//! The background tasks, which check the broker, the store and the schema keys.
//!
//! They keep the status true while nobody publishes, and let the first call find a connection and
//! a compiled template. Each runs until its server aborts it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::chart::SAMPLE_INTERVAL;
use super::keys::KeyState;
use super::loaded::Loaded;
use super::service::Service;
use super::storing::Obstacle;
use super::{exchanges, telemetry};
use crate::config::Config;
use crate::error::{Error, ErrorKind, error};
use crate::registry::is_rule_refusal;
use crate::transport;

const BROKER_INTERVAL: Duration = Duration::from_secs(1);
const STORE_INTERVAL: Duration = Duration::from_secs(1);
/// A store that is silent for this long counts as down.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// The check of a key that works is answered from the publisher's cache, not by the registry.
const SCHEMA_INTERVAL: Duration = Duration::from_secs(2);
/// A key that passes over a version still works, and may go on so for weeks.
const PASSED_OVER_INTERVAL: Duration = Duration::from_secs(10);
const EXCHANGE_INTERVAL: Duration = Duration::from_secs(3);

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

/// Finds out when records begin to be refused, and when that ends.
pub async fn store(service: Arc<Service>) {
    loop {
        let check = service.storing.check(&service.publisher);
        if timeout(STORE_TIMEOUT, check).await.is_err() {
            let cause = error!(Store, "the store has not answered in {STORE_TIMEOUT:?}");
            service.storing.set(Some(Obstacle::StoreDown(cause)));
        }
        sleep(STORE_INTERVAL).await;
    }
}

pub async fn chart(service: Arc<Service>) {
    loop {
        sleep(SAMPLE_INTERVAL).await;
        let status = service.publisher.status();
        service.chart.sample(service.totals(&status), &status);
    }
}

/// Watches the keys of whichever config is in force.
pub async fn keys(service: Arc<Service>) {
    let mut reloads = service.publisher.reloads();
    loop {
        let loaded = service.loaded();
        let watch_for_ever = async {
            let schemas = join_all(loaded.keys.names().map(|key| schema(&loaded, key)));
            tokio::join!(schemas, exchanges(&service, loaded.config()));
            pending().await
        };
        tokio::select! {
            () = watch_for_ever => {}
            _ = reloads.changed() => telemetry::start(service.publisher.config()),
        }
    }
}

/// Loads a key's schema and template, and keeps them fresh.
async fn schema(loaded: &Loaded, key: &str) {
    let resolver = loaded.resolver();
    loop {
        let answer = resolver.cached_or_resolved(key).await;
        let state = KeyState::of(&answer);
        if loaded.keys.note(key, &state)
            && let KeyState::Unusable { problem, .. } = &state
        {
            tracing::warn!("calls for {key} are refused for now: {problem}");
        }

        // These answers are kept for minutes, but a new version in the registry can mend them.
        let is_kept_problem = match &answer {
            Ok(_) => !state.is_usable(),
            Err(cause) => is_rule_refusal(cause),
        };
        let passes_over = resolver.passed_over(key).is_some();
        if passes_over && !is_kept_problem {
            sleep(PASSED_OVER_INTERVAL).await;
        } else {
            sleep(SCHEMA_INTERVAL).await;
        }
        if is_kept_problem || passes_over {
            Arc::clone(resolver).refresh(key.to_owned()).await;
        }
    }
}

/// Looks for the keys' exchanges whenever the publisher is connected. An outage is the publisher's
/// to report, so failures here are not.
async fn exchanges(service: &Service, config: &Config) {
    let names = exchanges::named_by(config);
    if names.is_empty() || !config.enabled || config.uses_local_bus() {
        return;
    }
    // A transport of its own leaves the publisher's choice of a node alone.
    let Ok(transport) = transport::open(config) else {
        return;
    };
    loop {
        if !service.publisher.status().connected {
            sleep(BROKER_INTERVAL).await;
            continue;
        }
        match Arc::clone(&transport)
            .missing_exchanges(names.clone())
            .await
        {
            Ok(missing) => service.missing_exchanges.set(missing),
            Err(fault) => tracing::debug!("cannot look for exchanges: {}", fault.reason),
        }
        sleep(EXCHANGE_INTERVAL).await;
    }
}
