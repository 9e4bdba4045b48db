//! What one count of the table has found.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::reading::missing_config;
use super::table::Counted;
use crate::error::Error;
use crate::pipeline::Resolver;

/// How many schema keys that the config lacks are named. An application can write any number.
const NAMED_UNKNOWN_KEYS: usize = 100;

pub(super) struct Census {
    pub began: Instant,
    pub all: Tally,
    pub keys: BTreeMap<String, Tally>,
    /// The keys in `keys` that the config lacks, each with the reason in words.
    pub unknown_keys: BTreeMap<String, Option<Error>>,
    /// The rows of further keys that it lacks.
    pub unnamed_rows: u64,
    known_keys: BTreeSet<String>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub rows: u64,
    pub oldest_age: Duration,
}

impl Tally {
    fn add(&mut self, counted: &Counted) {
        self.rows += counted.rows;
        let age = Duration::from_micros(counted.oldest_age_micros);
        self.oldest_age = self.oldest_age.max(age);
    }
}

impl Census {
    pub fn new<'a>(known_keys: impl Iterator<Item = &'a str>) -> Census {
        Census {
            began: Instant::now(),
            all: Tally::default(),
            keys: BTreeMap::new(),
            unknown_keys: BTreeMap::new(),
            unnamed_rows: 0,
            known_keys: known_keys.map(String::from).collect(),
        }
    }

    pub fn add(&mut self, counted: Counted) {
        self.all.add(&counted);
        let key = &counted.key;
        if !self.known_keys.contains(key) && !self.unknown_keys.contains_key(key) {
            if self.unknown_keys.len() == NAMED_UNKNOWN_KEYS {
                self.unnamed_rows += counted.rows;
                return;
            }
            self.unknown_keys.insert(key.clone(), None);
        }
        self.keys.entry(key.clone()).or_default().add(&counted);
    }

    /// This asks no registry, since the config has none of these keys.
    pub async fn explain_unknown_keys(&mut self, resolver: &Resolver) {
        for (key, reason) in &mut self.unknown_keys {
            *reason = match resolver.resolve(key, None).await {
                Ok(target) => target.skip().map(missing_config),
                Err(cause) => Some(cause),
            };
        }
    }
}
