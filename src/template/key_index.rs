//! Indexes the keys of a wide object that is searched again and again.
//!
//! Without an index, a template that reads many absent, moved or respelled keys would scan the
//! object once for each of them, which takes quadratic time.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::record_keys::RecordKeys;
use crate::support::names::Index;
use crate::value::Member;

/// For an object of up to this many keys, a scan is as quick as a look-up.
const MOST_KEYS_TO_SCAN: usize = 64;
/// Building an index costs about as much as this many scans.
const SCANS_BEFORE_INDEXING: usize = 24;

/// The indexes of one record's objects.
#[derive(Default)]
pub(super) struct KeyIndexes {
    /// Most records have no wide object, so the map is made when it is first needed.
    by_address: RefCell<Option<HashMap<usize, WideObject>>>,
}

#[derive(Default)]
struct WideObject {
    searches: usize,
    index: Option<Rc<KeyIndex>>,
}

pub(super) struct KeyIndex {
    pub keys: Index,
    /// The positions of the keys that may be typos for keys that a template reads.
    pub possible_typos: Vec<usize>,
}

impl KeyIndexes {
    /// Counts a search of the object, and gives its index once there have been enough searches.
    pub fn for_search(
        &self,
        members: &[Member<'_>],
        record_keys: &RecordKeys,
    ) -> Option<Rc<KeyIndex>> {
        if members.len() <= MOST_KEYS_TO_SCAN {
            return None;
        }
        let mut by_address = self.by_address.borrow_mut();
        let objects = by_address.get_or_insert_default();
        let object = objects.entry(members.as_ptr().addr()).or_default();
        object.searches += 1;
        if object.searches == SCANS_BEFORE_INDEXING {
            object.index = Some(Rc::new(KeyIndex::new(members, record_keys)));
        }
        object.index.clone()
    }
}

impl KeyIndex {
    fn new(members: &[Member<'_>], record_keys: &RecordKeys) -> KeyIndex {
        let mut possible_typos = Vec::new();
        for (position, (key, _)) in members.iter().enumerate() {
            if record_keys.is_typo_for_any(key) {
                possible_typos.push(position);
            }
        }
        KeyIndex {
            keys: Index::new(members.iter().map(|(key, _)| *key)),
            possible_typos,
        }
    }
}
