//! The exchanges that the config names and the broker lacks, found before any message needs them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Instant;

use super::lock;
use crate::config::Config;
use crate::publisher::{KeyTrouble, TroubleKind};

#[derive(Default)]
pub struct MissingExchanges {
    /// When each was first found missing.
    since: Mutex<BTreeMap<String, Instant>>,
}

/// The exchanges of the config's schema keys. AMQP's default exchange is always there.
pub fn named_by(config: &Config) -> Vec<String> {
    let mut exchanges = BTreeSet::new();
    for key in config.schemas.subjects.keys() {
        exchanges.insert(config.exchange_of(key));
    }
    exchanges.remove("");
    exchanges.into_iter().map(str::to_owned).collect()
}

impl MissingExchanges {
    pub fn set(&self, missing: Vec<String>) {
        let mut since = lock(&self.since);
        since.retain(|exchange, _| missing.contains(exchange));
        for exchange in missing {
            since.entry(exchange).or_insert_with_key(|exchange| {
                tracing::warn!("the broker has no exchange {exchange:?}; its messages are held");
                Instant::now()
            });
        }
    }

    pub fn trouble_of(&self, config: &Config, key: &str) -> Option<KeyTrouble> {
        // A route has no exchange of its own.
        config.schemas.subjects.get(key)?;
        let exchange = config.exchange_of(key);
        let since = *lock(&self.since).get(exchange)?;
        Some(KeyTrouble {
            key: key.to_owned(),
            kind: TroubleKind::Destination,
            reason: format!(
                "the broker has no exchange {exchange:?}, so messages of {key} cannot be sent; \
                 `avropub setup` declares the broker's own exchange"
            ),
            since,
        })
    }
}
