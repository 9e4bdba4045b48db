//! What the service knows of each configured schema key.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::lock;
use crate::config::Config;

pub struct Keys {
    by_name: BTreeMap<String, Key>,
}

struct Key {
    destination: String,
    state: Mutex<KeyState>,
}

#[derive(Clone, PartialEq)]
pub enum KeyState {
    /// Its records are encoded as this version. There is none when the config is not enabled.
    Usable { version: Option<u32> },
    /// Its records cannot be published.
    Unusable { problem: String },
}

impl Keys {
    pub fn new(config: &Config) -> Keys {
        let mut by_name = BTreeMap::new();
        for name in config.schemas.subjects.keys() {
            let problem = "its schema is being fetched".to_owned();
            let key = Key {
                destination: config.destination(Some(name)),
                state: Mutex::new(KeyState::Unusable { problem }),
            };
            by_name.insert(name.clone(), key);
        }
        Keys { by_name }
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

    pub fn problem(&self, name: &str) -> Option<String> {
        match &*lock(&self.by_name.get(name)?.state) {
            KeyState::Usable { .. } => None,
            KeyState::Unusable { problem } => Some(problem.clone()),
        }
    }

    pub fn version(&self, name: &str) -> Option<u32> {
        match *lock(&self.by_name.get(name)?.state) {
            KeyState::Usable { version } => version,
            KeyState::Unusable { .. } => None,
        }
    }

    pub fn any_is_usable(&self) -> bool {
        self.names().any(|name| self.problem(name).is_none())
    }

    /// Returns whether the state has changed.
    pub fn set_state(&self, name: &str, new: KeyState) -> bool {
        let Some(key) = self.by_name.get(name) else {
            return false;
        };
        let mut state = lock(&key.state);
        let has_changed = *state != new;
        *state = new;
        has_changed
    }
}
