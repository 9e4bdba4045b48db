//! Which keys of a record a builder's templates read.

use foldhash::HashSet;

use super::Node;
use crate::input::{Column, Columns};
use crate::names::fold;

#[derive(Debug, Default)]
pub(crate) struct Reads {
    /// Every key at any depth, as written and folded.
    keys: HashSet<String>,
    /// What a table must or may have.
    pub columns: Columns,
}

impl Reads {
    pub fn add(&mut self, template: &Node) {
        template.walk(0, &mut |node, depth| {
            let Node::Path(path) = node else { return };
            self.keys.extend(path.keys.iter().flat_map(|key| [key.name.clone(), fold(&key.name)]));
            if let Some(first) = path.keys.first().filter(|_| path.up == depth) {
                let whole = (path.keys.len() > 1).then(|| path.text.clone());
                self.columns.wanted.push(Column { name: first.name.clone(), or_name: whole, required: !path.optional });
            }
        });
    }

    pub fn has_exactly(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.contains(&fold(key))
    }
}
