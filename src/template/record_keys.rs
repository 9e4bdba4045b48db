//! Which keys of a record a builder's templates read.

use std::sync::{Mutex, PoisonError};

use foldhash::{HashMap, HashSet};

use super::Node;
use crate::input::{Column, Columns};
use crate::support::names::{fold, is_typo};

/// Records choose their keys, so what is remembered of them is dropped at this many.
const REMEMBERED: usize = 20_000;

#[derive(Debug, Default)]
pub(crate) struct Reads {
    /// Every key at any depth, as written and folded.
    keys: HashSet<String>,
    near_misses: Mutex<HashMap<String, bool>>,
    /// What a table must or may have.
    pub columns: Columns,
}

impl Reads {
    pub fn add(&mut self, template: &Node) {
        template.walk(0, &mut |node, depth| {
            let Node::Path(path) = node else { return };
            self.keys.extend(
                path.keys
                    .iter()
                    .flat_map(|key| [key.name.clone(), fold(&key.name)]),
            );
            self.columns.is_read_whole |= path.keys.is_empty() && path.up == depth;
            if let Some(first) = path.keys.first().filter(|_| path.up == depth) {
                let whole = (path.keys.len() > 1).then(|| path.text.clone());
                self.columns.wanted.push(Column {
                    name: first.name.clone(),
                    or_name: whole,
                    required: !path.optional,
                });
            }
        });
    }

    /// Whether no template reads the key, and it could be a slip for `name`.
    pub fn is_slip_for(&self, key: &str, name: &str) -> bool {
        !self.keys.contains(key) && is_typo(key, name) && !self.keys.contains(&fold(key))
    }

    /// Whether the key could be a slip for any that is read.
    pub fn is_near_miss(&self, key: &str) -> bool {
        let mut known = self
            .near_misses
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = known.get(key) {
            return *answer;
        }
        let answer =
            !self.keys.contains(&fold(key)) && self.keys.iter().any(|name| is_typo(key, name));
        if known.len() >= REMEMBERED {
            known.clear();
        }
        if key.len() <= 255 {
            known.insert(key.to_owned(), answer);
        }
        answer
    }
}
