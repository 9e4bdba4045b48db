//! The keys that a builder's templates read from a record.
//!
//! They say which columns a table needs, and whether a key that nothing reads may be a typo.

use std::sync::{Mutex, PoisonError};

use foldhash::{HashMap, HashSet};

use super::node::{Builtin, Node};
use super::path::Path;
use super::sight::Sight;
use crate::input::{Column, Columns};
use crate::support::names::{fold, is_typo};

// The input decides what keys its records have, so what is remembered of them is bounded.
const MOST_REMEMBERED_KEYS: usize = 20_000;
const LONGEST_REMEMBERED_KEY: usize = 255;

#[derive(Debug, Default)]
pub(crate) struct RecordKeys {
    /// Every key at any depth, both as it is written and folded.
    names: HashSet<String>,
    /// The answers that [`RecordKeys::is_typo_for_any`] has given.
    known_typos: Mutex<HashMap<String, bool>>,
    /// The columns that a table must or may have.
    pub columns: Columns,
}

impl RecordKeys {
    pub fn add(&mut self, template: &Node, sight: Sight) {
        template.walk(sight.depth(), &mut |node, depth| match node {
            Node::Path(path) => self.add_path(path, depth),
            // Each of a group's rows is a row of the table.
            Node::Each(each) if matches!(each.list, Node::Builtin(Builtin::Rows)) => {
                for of_row in each.filter.iter().chain([&each.item]) {
                    self.add_paths(of_row);
                }
            }
            _ => {}
        });
    }

    fn add_paths(&mut self, of_row: &Node) {
        of_row.walk(0, &mut |node, depth| {
            if let Node::Path(path) = node {
                self.add_path(path, depth);
            }
        });
    }

    /// `depth` is the number of `$each`es around the path.
    fn add_path(&mut self, path: &Path, depth: usize) {
        for key in &path.keys {
            self.names.insert(key.name.clone());
            self.names.insert(fold(&key.name));
        }
        let starts_at_record = path.levels_up == depth;
        if !starts_at_record {
            return;
        }
        let Some(first) = path.keys.first() else {
            self.columns.is_read_whole = true;
            return;
        };
        // A nested path may also be the name of one column.
        let or_name = if path.keys.len() > 1 {
            Some(path.text.clone())
        } else {
            None
        };
        self.columns.wanted.push(Column {
            name: first.name.clone(),
            or_name,
            required: !path.is_optional,
        });
    }

    /// Whether no template reads the key, and it could be a typo for `name`.
    pub(super) fn is_typo_for(&self, key: &str, name: &str) -> bool {
        !self.names.contains(key) && is_typo(key, name) && !self.names.contains(&fold(key))
    }

    /// Whether no template reads the key, and it could be a typo for one that is read.
    pub(super) fn is_typo_for_any(&self, key: &str) -> bool {
        let mut known = self
            .known_typos
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = known.get(key) {
            return *answer;
        }
        let is_read = self.names.contains(&fold(key));
        let answer = !is_read && self.names.iter().any(|name| is_typo(key, name));
        if known.len() >= MOST_REMEMBERED_KEYS {
            known.clear();
        }
        if key.len() <= LONGEST_REMEMBERED_KEY {
            known.insert(key.to_owned(), answer);
        }
        answer
    }
}
