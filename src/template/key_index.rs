//! Indexes a wide object whose keys are searched again and again, so that a template that reads
//! many absent, moved or respelled keys does not scan the object once for each.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use super::Reads;
use crate::support::names::Index;
use crate::value::Member;

/// Up to this many keys, a scan is as quick as a look-up.
const NARROW: usize = 64;
/// An index costs about as much as this many scans.
const SCANS: usize = 24;

/// The wide objects of one record, by their addresses.
#[derive(Default)]
pub(super) struct WideObjects(RefCell<Option<HashMap<usize, Searched>>>);

#[derive(Default)]
struct Searched {
    times: usize,
    keys: Option<Rc<Keys>>,
}

pub(super) struct Keys {
    pub index: Index,
    /// The positions of the keys that may be slips for keys that are read.
    pub suspects: Vec<usize>,
}

impl WideObjects {
    /// Counts a search of the object, and gives its index once that pays.
    pub fn keys(&self, members: &[Member<'_>], reads: &Reads) -> Option<Rc<Keys>> {
        if members.len() <= NARROW {
            return None;
        }
        let mut objects = self.0.borrow_mut();
        let searched = objects
            .get_or_insert_default()
            .entry(members.as_ptr().addr())
            .or_default();
        searched.times += 1;
        if searched.times == SCANS {
            let index = Index::new(members.iter().map(|(key, _)| *key));
            let suspects = (0..members.len())
                .filter(|at| reads.is_near_miss(members[*at].0))
                .collect();
            searched.keys = Some(Rc::new(Keys { index, suspects }));
        }
        searched.keys.clone()
    }
}
