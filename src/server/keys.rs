//! What the service knows of each schema key of one loaded config.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use tokio::runtime::Handle;
use utoipa::ToSchema;

use super::lock;
use crate::error::{ErrorKind, Result};
use crate::model::outcome::Skip;
use crate::pipeline::{Resolver, Target};

pub struct Keys {
    resolver: Arc<Resolver>,
    by_name: BTreeMap<String, Key>,
}

struct Key {
    destination: String,
    /// What its watcher last found. The resolver forgets a failure after a moment.
    last_found: Mutex<KeyState>,
}

#[derive(Clone, PartialEq)]
pub enum KeyState {
    /// Its records are encoded as this version. A route has none, and nor has a disabled config.
    Usable { version: Option<u32> },
    /// Its records cannot be published.
    Unusable { kind: ProblemKind, problem: String },
}

/// Why a key's records cannot be published.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProblemKind {
    /// The first answer has not come yet.
    Loading,
    /// The config or the template is incomplete or wrong.
    Config,
    /// The schema does not exist, or the registry cannot be reached.
    Schema,
}

impl KeyState {
    pub fn of(answer: &Result<Target>) -> KeyState {
        match answer {
            Ok(Target::Ready(compiled)) => KeyState::Usable {
                version: Some(compiled.registered.version()),
            },
            Ok(Target::Skip(Skip::MissingConfig(reason))) => KeyState::Unusable {
                kind: ProblemKind::Config,
                problem: reason.to_string(),
            },
            Ok(_) => KeyState::Usable { version: None },
            Err(cause) => KeyState::Unusable {
                kind: match cause.kind() {
                    ErrorKind::Schema | ErrorKind::Registry => ProblemKind::Schema,
                    _ => ProblemKind::Config,
                },
                problem: cause.to_string(),
            },
        }
    }

    pub fn is_usable(&self) -> bool {
        matches!(self, KeyState::Usable { .. })
    }

    fn loading() -> KeyState {
        KeyState::Unusable {
            kind: ProblemKind::Loading,
            problem: "its schema is being fetched".to_owned(),
        }
    }
}

impl Keys {
    pub fn new(resolver: Arc<Resolver>) -> Keys {
        let mut by_name = BTreeMap::new();
        for name in resolver.key_names() {
            let key = Key {
                destination: resolver.destination(name),
                last_found: Mutex::new(KeyState::loading()),
            };
            by_name.insert(name.to_owned(), key);
        }
        Keys { resolver, by_name }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub fn destination(&self, name: &str) -> &str {
        match self.by_name.get(name) {
            Some(key) => &key.destination,
            None => "nowhere",
        }
    }

    /// What a call for this key would find now.
    pub fn state(&self, name: &str) -> KeyState {
        if let Some(answer) = self.resolver.current(name, &Handle::current()) {
            return KeyState::of(&answer);
        }
        match self.by_name.get(name) {
            Some(key) => lock(&key.last_found).clone(),
            None => KeyState::loading(),
        }
    }

    pub fn any_is_usable(&self) -> bool {
        self.names().any(|name| self.state(name).is_usable())
    }

    /// Notes what a key's watcher has found, and returns whether that is news.
    pub fn note(&self, name: &str, found: &KeyState) -> bool {
        let Some(key) = self.by_name.get(name) else {
            return false;
        };
        let earlier = std::mem::replace(&mut *lock(&key.last_found), found.clone());
        earlier != *found
    }
}
